# The heart of every softmax: each row's peak, and the sum of its exponentials.
# Needs: common, copying, tiles.

cdef struct Temperature:
    vec inverse
    vec rate  # log2(e) / temperature
    vec rate_error  # what rounding took from it
    bint corrects  # whether that can matter; at temperature 1 it is under 1.4e-8 of the rate
    vec lowest  # the logit gap at which exp becomes 0


cdef struct Summary:
    # All that the rest of the work needs to know about each row.
    vec peak  # the largest logit
    vec rest  # sum of exp(logit - peak), less the 1 of the peak, which would swamp a small sum
    vec mass  # sum of the targets
    vec dot  # for a loss, the sum of target * (peak - logit); other formulas give their own


cdef inline Temperature make_temperature(double temperature) noexcept nogil:
    cdef double log2_e = 1.4426950408889634, log2_e_error = 2.0355273740931033e-17
    cdef double rate = <real>(log2_e / temperature)
    return Temperature(
        splat(<real>(1 / temperature)),
        splat(<real>rate),
        splat(<real>((fma(-rate, temperature, log2_e) + log2_e_error) / temperature)),
        temperature != 1,
        splat(<real>(-EXPONENT_BIAS / rate)),
    )


cdef inline vec exp_of(vec x, Temperature t) noexcept nogil:
    powers_of_two(&x, 1, t.rate, t.corrects, t.rate_error, t.lowest)
    return x


cdef inline vec line_peak(const real* x, Py_ssize_t n, Py_ssize_t step, vec a) noexcept nogil:
    """Four running maxima, so that no comparison waits for the one before."""
    cdef vec b = a, c = a, d = a
    while n >= 4:
        a, b = larger(a, load(x)), larger(b, load(x + step))
        c, d = larger(c, load(x + 2 * step)), larger(d, load(x + 3 * step))
        x += 4 * step
        n -= 4
    if n >= 2:
        a, b = larger(a, load(x)), larger(b, load(x + step))
    if n % 2:
        c = larger(c, load(x + (n - 1) * step))
    return larger(larger(a, b), larger(c, d))


cdef inline void peaks_abreast(Tile tile, View x, Py_ssize_t line, vec* peaks) noexcept nogil:
    """Each lane's maximum, for BAND lines from this one on."""
    cdef vec running[BAND]
    cdef Py_ssize_t j, last = n_vectors(tile) - 1
    cdef int i
    for i in range(BAND):
        running[i] = get(tile, x, line + i, last, -INFINITY)
    for j in range(last):
        for i in range(BAND):
            running[i] = larger(running[i], load(whole_at(tile, x, line + i, j)))
    for i in range(BAND):
        peaks[i] = running[i]


cdef inline vec find_peak(Tile tile, View x) noexcept nogil:
    cdef vec peaks[LANES + BAND]
    cdef Py_ssize_t i, skip, n = tile.n_classes
    cdef const real* row
    if tile.across:
        return line_peak(x.data + x.stride, n - 1, x.stride, load(x.data))
    for i from 0 <= i < rows_abreast(tile) by BAND:
        peaks_abreast(tile, x, i, peaks + i)
    for i in range(rows_abreast(tile), tile.n_rows):
        row = x.data + i * x.stride
        peaks[i] = load_part(row, n, -INFINITY)
        if n > LANES:  # vectors may overlap, so the inner ones can be aligned
            skip = to_boundary(row)
            peaks[i] = line_peak(
                row + skip, <size_t>(n - skip - 1) // LANES, LANES,
                larger(peaks[i], load(row + n - LANES)),
            )
    return per_row(tile, peaks, True)


cdef enum Exponentiation:
    SUM  # just find Summary.rest
    SUM_GAPS  # and as Summary.dot, the sum of gap * exp(-gap) over the gaps below the peak
    SUM_WEIGHTED  # find Summary.mass and dot for weighted.pxi, with the weights in place of `out`
    KEEP  # find Summary.rest, and write out the exponentials
    KEEP_ROUGHLY  # the same for finite peaks, where only 1 + rest has to be accurate


cdef struct Prefetch:
    # Where the next reads and writes are expected. They are fetched during the slow loop.
    size_t read, write


cdef struct Lines:
    # One line, or BAND of them, on their way through `_exponentiate_lines`.
    vec peak[BAND]
    vec rest[BAND]  # or with weights, the mass
    vec n_lower[BAND]
    vec dot[BAND]
    size_t fetched  # bytes


cdef inline vec _read(
    Tile tile, View x, Py_ssize_t line, Py_ssize_t j, bint is_last, real fill
) noexcept nogil:
    return get(tile, x, line, j, fill) if is_last else load(whole_at(tile, x, line, j))


cdef inline void _exponentiate(
    Tile tile, View x, View out, Py_ssize_t line, int height, Py_ssize_t j, int width, bint to_end,
    Lines* s, Temperature t, Exponentiation how, Prefetch ahead,
) noexcept nogil:
    """Take `width` vectors from j on, in each of `height` lines: four at most."""
    cdef vec e[4]
    cdef vec gap[4]
    cdef vec kept, weight, size
    cdef mask lower[4]
    cdef int k, i
    cdef bint is_last
    for k in range(height * width):
        i, is_last = k // width, to_end and k % width == width - 1
        if k * LANES * REAL_SIZE % CACHE_LINE == 0 and ahead.read:
            prefetch_near(ahead.read + s.fetched + k * LANES * REAL_SIZE)
            prefetch_near(ahead.write + s.fetched + k * LANES * REAL_SIZE)
        e[k] = _read(tile, x, line + i, j + k % width, is_last, -INFINITY)
        lower[k] = differ(e[k], s.peak[i])
        e[k] = e[k] - s.peak[i]  # NaN at an infinite peak, but only the lower entries are used
        gap[k] = larger(t.lowest, e[k]) * -t.inverse
    s.fetched += height * REAL_SIZE * (
        tile.n_classes - j * LANES if to_end and not tile.across else width * LANES
    )
    powers_of_two(e, height * width, t.rate, t.corrects, t.rate_error, t.lowest)
    for k in range(height * width):
        i, is_last = k // width, to_end and k % width == width - 1
        kept = choose(lower[k], e[k], splat(1)) if how == KEEP else e[k]
        if how in (KEEP, KEEP_ROUGHLY) and is_last:
            put(tile, out, line + i, j + k % width, kept)
        elif how in (KEEP, KEEP_ROUGHLY):
            store(whole_at(tile, out, line + i, j + k % width), kept)
        if how == KEEP_ROUGHLY:
            s.rest[i] = s.rest[i] + e[k]
        elif how == SUM_WEIGHTED:
            weight = _read(tile, out, line + i, j + k % width, is_last, 0)
            # Infinite terms stay infinite, so that those of opposite signs give NaN.
            size = choose(equal(s.peak[i], splat(INFINITY)), s.peak[i], splat(1))
            s.rest[i] = choose(lower[k], s.rest[i], s.rest[i] + weight * size)
            s.dot[i] = add_where(lower[k], s.dot[i], weight * e[k])
        else:
            s.rest[i] = add_where(lower[k], s.rest[i], e[k])
            s.n_lower[i] = add_where(lower[k], s.n_lower[i], splat(1))
            s.dot[i] = add_where(lower[k], s.dot[i], e[k] * gap[k])


cdef inline void _exponentiate_lines(
    Tile tile, View x, View out, Py_ssize_t line, int height, const Summary* summaries,
    Temperature t, Exponentiation how, Prefetch ahead, vec* rests, vec* ties, vec* dots,
) noexcept nogil:
    """Set the sums of each lane, for one line or BAND of them."""
    cdef Lines s
    cdef Sum rest[BAND]
    cdef Sum dot[BAND]
    cdef Py_ssize_t j = 0, n = n_vectors(tile)
    cdef int i, width = BAND // height
    if not tile.across:  # or GCC keeps dozens of addresses up to date on the stack
        line = keep_scalar(line)
    s.fetched = line * REAL_SIZE * tile.n_classes * (LANES if tile.across else 1)
    for i in range(height):
        s.peak[i] = for_line(tile, &summaries[i if tile.across else 0].peak, line + i)
        s.rest[i] = s.n_lower[i] = s.dot[i] = splat(0)
        rest[i] = dot[i] = empty_sum()
    while n - j > width:
        _exponentiate(tile, x, out, line, height, j, width, False, &s, t, how, ahead)
        j += width
        if j % RUN == 0 and (tile.across or height == 1):
            for i in range(height):
                add_to(rest + i, s.rest[i])
                add_to(dot + i, s.dot[i])
                s.rest[i] = s.dot[i] = splat(0)
    if height > 1 or n - j == 1:
        _exponentiate(tile, x, out, line, height, j, 1, True, &s, t, how, ahead)
    elif n - j == 2:
        _exponentiate(tile, x, out, line, 1, j, 2, True, &s, t, how, ahead)
    elif n - j == 3:
        _exponentiate(tile, x, out, line, 1, j, 3, True, &s, t, how, ahead)
    else:
        _exponentiate(tile, x, out, line, 1, j, 4, True, &s, t, how, ahead)
    if n > RUN and (tile.across or height == 1):
        for i in range(height):
            s.rest[i], s.dot[i] = value_of(rest[i]) + s.rest[i], value_of(dot[i]) + s.dot[i]
    for i in range(height):
        rests[line + i] = s.rest[i]
        if how not in (KEEP_ROUGHLY, SUM_WEIGHTED):
            ties[line + i] = splat(n) - s.n_lower[i]
        if how in (SUM_GAPS, SUM_WEIGHTED):
            dots[line + i] = s.dot[i]


cdef inline void exponentiate_tiles(
    Tile tile, int count, View x, Summary* s, Temperature t, Exponentiation how, View out,
    Prefetch ahead,
) noexcept nogil:
    """Given the peaks, find the sums, and maybe write exp(x - peak) to out, which may be x.

    The count of tiles is 1, or may be BAND if they lie across.
    """
    cdef vec rests[LANES + BAND]
    cdef vec ties[LANES + BAND]
    cdef vec dots[LANES + BAND]
    cdef vec total
    cdef Py_ssize_t i
    if tile.across:
        _exponentiate_lines(tile, x, out, 0, count, s, t, how, ahead, rests, ties, dots)
    else:
        for i from 0 <= i < rows_abreast(tile) by BAND:
            _exponentiate_lines(tile, x, out, i, BAND, s, t, how, ahead, rests, ties, dots)
        for i in range(rows_abreast(tile), tile.n_rows):
            _exponentiate_lines(tile, x, out, i, 1, s, t, how, ahead, rests, ties, dots)
    for i in range(count):
        total = per_row(tile, rests + i, False)
        if how == SUM_WEIGHTED:
            s[i].mass = total
        elif how == KEEP_ROUGHLY:
            s[i].rest = total - splat(1)
        else:
            s[i].rest = total + (per_row(tile, ties + i, False) - splat(1))
        if how in (SUM_GAPS, SUM_WEIGHTED):
            s[i].dot = per_row(tile, dots + i, False)


cdef inline vec exponentiate(
    Tile tile, View x, const vec* peak, Temperature t, Exponentiation how, View out,
    Prefetch ahead,
) noexcept nogil:
    """Return Summary.rest for one tile."""
    cdef Summary s
    s.peak = peak[0]
    exponentiate_tiles(tile, 1, x, &s, t, how, out, ahead)
    return s.rest


cdef inline vec log_total(const Summary* s) noexcept nogil:
    """log of the sum of exp(logit - peak); +inf for a row of only -inf."""
    return log_one_plus(s.rest) + only(equal(s.peak, splat(-INFINITY)), splat(INFINITY))


cdef inline vec possible(const Summary* s) noexcept nogil:
    """1, but 0 for a row of only -inf, which has no probability to share out."""
    return only(differ(s.peak, splat(-INFINITY)), splat(1))


cdef inline Summary merge(
    const Summary* pieces, Py_ssize_t n_pieces, Py_ssize_t stride, Temperature t, bint has_peak
) noexcept nogil:
    """The summary of whole rows from those of their pieces."""
    cdef vec peak = pieces[0].peak, n_peaks = splat(-1), gap, factor
    cdef Sum rest = empty_sum(), mass = empty_sum(), dot = empty_sum()
    cdef const Summary* piece
    cdef Py_ssize_t p
    for p in range(1, n_pieces):
        peak = larger(peak, pieces[p * stride].peak)
    for p in range(n_pieces):
        piece = pieces + p * stride
        add_to(&mass, piece.mass)
        add_to(&dot, piece.dot)
        if has_peak:
            gap = below(piece.peak, peak)
            factor = exp_of(gap, t)
            add_to(&rest, piece.rest * factor + only(differ(piece.peak, peak), factor))
            n_peaks = n_peaks + only(equal(piece.peak, peak), splat(1))
            add_to(&dot, weigh(piece.mass, -gap))
    return Summary(peak, value_of(rest) + n_peaks, value_of(mass), value_of(dot))
