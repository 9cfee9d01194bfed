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
    vec dot  # for a loss, the sum of target * (peak - logit)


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
    powers_of_two(&x, 1, t.rate, &t.rate_error if t.corrects else NULL, t.lowest)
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


cdef inline vec find_peak(Tile tile, View x) noexcept nogil:
    cdef vec peaks[LANES]
    cdef Py_ssize_t i, skip, n = tile.n_classes
    cdef const real* row
    if tile.across:
        return line_peak(x.data + x.stride, n - 1, x.stride, load(x.data))
    for i in range(tile.n_rows):
        row = x.data + i * x.stride
        peaks[i] = load_part(row, n, -INFINITY)
        if n > LANES:  # vectors may overlap, so the inner ones can be aligned
            skip = to_boundary(row) if n >= LONG_ROW else LANES
            peaks[i] = line_peak(
                row + skip, <size_t>(n - skip - 1) // LANES, LANES,
                larger(peaks[i], load(row + n - LANES)),
            )
    return per_row(tile, peaks, True)


cdef enum Exponentiation:
    SUM  # just find Summary.rest
    KEEP  # and write out the exponentials
    KEEP_ROUGHLY  # the same for finite peaks, where only 1 + rest has to be accurate


cdef struct Prefetch:
    # Where the next reads and writes are expected. They are fetched during the slow loop.
    size_t read, write


cdef struct Line:
    # On its way through `exponentiate`.
    View x, out
    Py_ssize_t number
    vec peak, rest, n_lower
    Prefetch ahead


cdef inline void _exponentiate(
    Tile tile, Line* s, Temperature t, Exponentiation how, Py_ssize_t j, int count, bint to_end
) noexcept nogil:
    cdef vec e[4]
    cdef mask lower[4]
    cdef int i
    for i in range(count):
        if i * LANES * REAL_SIZE % CACHE_LINE == 0 and s.ahead.read:
            prefetch(s.ahead.read + i * LANES * REAL_SIZE)
            prefetch(s.ahead.write + i * LANES * REAL_SIZE)
        if to_end and i == count - 1:
            e[i] = get(tile, s.x, s.number, j + i, -INFINITY)
        else:
            e[i] = load(whole_at(tile, s.x, s.number, j + i))
        lower[i] = differ(e[i], s.peak)
        e[i] = e[i] - s.peak if how == KEEP_ROUGHLY else only(lower[i], e[i] - s.peak)
    if s.ahead.read:
        s.ahead.read += count * LANES * REAL_SIZE
        s.ahead.write += count * LANES * REAL_SIZE
    powers_of_two(e, count, t.rate, &t.rate_error if t.corrects else NULL, t.lowest)
    for i in range(count):
        if how == KEEP_ROUGHLY:
            s.rest = s.rest + e[i]
        else:
            s.rest = add_where(lower[i], s.rest, e[i])
            s.n_lower = add_where(lower[i], s.n_lower, splat(1))
        if how != SUM and to_end and i == count - 1:
            put(tile, s.out, s.number, j + i, e[i])
        elif how != SUM:
            store(whole_at(tile, s.out, s.number, j + i), e[i])


cdef inline vec exponentiate(
    Tile tile, View x, const vec* peak, Temperature t, Exponentiation how, View out,
    Prefetch ahead,
) noexcept nogil:
    """Return Summary.rest, and maybe write exp(x - peak) to out, which may be x."""
    cdef vec rests[LANES]
    cdef vec ties[LANES]
    cdef Line s
    cdef Sum total
    cdef Py_ssize_t i, j, n = n_vectors(tile)
    s.x, s.out, s.ahead = x, out, ahead
    for i in range(n_lines(tile)):
        s.number, s.peak = i, for_line(tile, peak, i)
        s.rest = s.n_lower = splat(0)
        total, j = empty_sum(), 0
        while n - j > 4:
            _exponentiate(tile, &s, t, how, j, 4, False)
            j += 4
            if j % RUN == 0:
                add_to(&total, s.rest)
                s.rest = splat(0)
        if n - j == 4:
            _exponentiate(tile, &s, t, how, j, 4, True)
        elif n - j == 3:
            _exponentiate(tile, &s, t, how, j, 3, True)
        elif n - j == 2:
            _exponentiate(tile, &s, t, how, j, 2, True)
        else:
            _exponentiate(tile, &s, t, how, j, 1, True)
        rests[i] = s.rest if n <= RUN else total.rounded + (total.lost + s.rest)
        ties[i] = splat(n) - s.n_lower
    if how == KEEP_ROUGHLY:
        return per_row(tile, rests, False) - splat(1)
    return per_row(tile, rests, False) + (per_row(tile, ties, False) - splat(1))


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
