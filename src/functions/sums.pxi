# The peaks and the sums of exponentials of a whole panel, which is where most of the time goes.
# Needs: common, copying, layout, tiles, exponentials, job, panels.

cdef inline Py_ssize_t _tiles_abreast(Window w, bint across) noexcept nogil:
    """How many of a panel's first tiles go BAND at a time."""
    return n_tiles(w) & -BAND if across else 0


cdef inline void _find_peaks(Window w, View x, Summary* out, bint across) noexcept nogil:
    cdef vec peaks[BAND]
    cdef Py_ssize_t t, i
    for t from 0 <= t < _tiles_abreast(w, across) by BAND:
        peaks_abreast(tile_of(w, t, across), x, t, peaks)
        for i in range(BAND):
            out[t + i].peak = peaks[i]
    for t in range(_tiles_abreast(w, across), n_tiles(w)):
        out[t].peak = find_peak(tile_of(w, t, across), part_of(x, t, across))


cdef void find_peaks(const Job* job, Window w, View x, Summary* out) noexcept nogil:
    if job.across:
        _find_peaks(w, x, out, True)
    else:
        _find_peaks(w, x, out, False)


cdef inline bint peaks_are_finite(Window w, const Summary* s) noexcept nogil:
    cdef Py_ssize_t t, last = n_tiles(w) - 1
    cdef vec zeros = splat(0)
    for t in range(last):
        zeros = zeros + (s[t].peak - s[t].peak)
    return all_finite(zeros, LANES) and all_finite(s[last].peak, w.n_rows - last * LANES)


cdef inline void _sum_tiles(
    const Job* job, Window w, View x, Summary* out, Exponentiation how, View e, Prefetch start,
    bint across,
) noexcept nogil:
    cdef Temperature temperature = job.temperature
    cdef Prefetch ahead
    cdef Py_ssize_t t = 0, n_bytes
    while t < n_tiles(w):
        t = keep_scalar(t)  # as for a line
        n_bytes = t * LANES * w.n_classes * REAL_SIZE
        # With the 1, the compiler knows that there is something to fetch.
        ahead = Prefetch((start.read + n_bytes) | 1, start.write + n_bytes)
        if t < _tiles_abreast(w, across):
            exponentiate_tiles(
                tile_of(w, t, across), BAND, part_of(x, t, across), out + t, temperature, how,
                part_of(e, t, across), ahead,
            )
            t += BAND
        else:
            exponentiate_tiles(
                tile_of(w, t, across), 1, part_of(x, t, across), out + t, temperature, how,
                part_of(e, t, across), ahead,
            )
            t += 1


cdef inline void _sum_exponentials(
    const Job* job, Window w, View x, Summary* out, Exponentiation how, View e, Prefetch ahead,
    bint across,
) noexcept nogil:
    if how == SUM:
        _sum_tiles(job, w, x, out, SUM, e, ahead, across)
    elif how == SUM_GAPS:
        _sum_tiles(job, w, x, out, SUM_GAPS, e, ahead, across)
    elif how == SUM_WEIGHTED:
        _sum_tiles(job, w, x, out, SUM_WEIGHTED, e, ahead, across)
    elif how == KEEP:
        _sum_tiles(job, w, x, out, KEEP, e, ahead, across)
    else:
        _sum_tiles(job, w, x, out, KEEP_ROUGHLY, e, ahead, across)


cdef void sum_exponentials(
    const Job* job, Window w, View x, Summary* out, Exponentiation how, View e, Prefetch ahead
) noexcept nogil:
    """`exponentiate_tiles` for a panel whose peaks have been found."""
    if job.across:
        _sum_exponentials(job, w, x, out, how, e, ahead, True)
    else:
        _sum_exponentials(job, w, x, out, how, e, ahead, False)
