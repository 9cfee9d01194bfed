# The formulas of softmax and cross-entropy, on a tile of up to LANES rows.
#
# Anything known per row is a vec with one lane for each row. The rows themselves lie one
# of two ways. *Along*: each row is contiguous and is its own strip of vectors. *Across*:
# each vector holds one class of all the rows, and the tile is a single strip. `across` is
# a constant wherever these routines are inlined, so each formula serves both at full speed.

cdef struct Tile:
    Py_ssize_t n_rows
    Py_ssize_t n_classes
    bint across


cdef struct Block:
    real* data
    Py_ssize_t stride  # from one row to the next (along), or one class to the next (across)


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


cdef struct Targets:
    # The weighted, smoothed target of class k is
    # class_weight[k] * (weight * (table[k] or k == label) + floor).
    vec weight
    vec floor
    vec label
    vec row_weight  # `weight` before smoothing took its share
    Block table  # NULL for labels
    const real* class_weight  # NULL for ones


cdef enum:
    RUN = 32  # vectors added plainly before the sum is compensated
    LONG_ROW = 12 * LANES  # from which it pays to keep vectors within cache lines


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


cdef inline vec below(vec x, vec peak) noexcept nogil:
    """x - peak, but 0 where they are the same infinity."""
    return only(differ(x, peak), x - peak)


cdef inline vec weigh(vec weight, vec x) noexcept nogil:
    """weight * x, but 0 for no weight whatever x is."""
    return only(differ(weight, splat(0)), weight * x)


cdef inline Py_ssize_t n_strips(Tile tile) noexcept nogil:
    return 1 if tile.across else tile.n_rows


cdef inline Py_ssize_t n_vectors(Tile tile) noexcept nogil:
    return tile.n_classes if tile.across else <size_t>(tile.n_classes + LANES - 1) // LANES


cdef inline vec get(Tile tile, Block b, Py_ssize_t strip, Py_ssize_t j, real fill) noexcept nogil:
    if tile.across:
        return load(b.data + j * b.stride)
    return load_part(b.data + strip * b.stride + j * LANES, tile.n_classes - j * LANES, fill)


cdef inline real* whole_at(Tile tile, Block b, Py_ssize_t strip, Py_ssize_t j) noexcept nogil:
    """Where vector j is, which must not be a strip's last."""
    return b.data + (j * b.stride if tile.across else strip * b.stride + j * LANES)


cdef inline void put(Tile tile, Block b, Py_ssize_t strip, Py_ssize_t j, vec v) noexcept nogil:
    if tile.across:
        store(b.data + j * b.stride, v)
    else:
        store_part(b.data + strip * b.stride + j * LANES, v, tile.n_classes - j * LANES)


cdef inline vec for_strip(Tile tile, const vec* per_row, Py_ssize_t strip) noexcept nogil:
    return per_row[0] if tile.across else splat(lane(per_row, strip))


cdef inline vec per_row(Tile tile, vec* strips, bint take_max) noexcept nogil:
    """Reduce one vector for each strip to one lane for each row."""
    cdef Py_ssize_t i
    if tile.across:
        return strips[0]
    for i in range(tile.n_rows, LANES):
        strips[i] = strips[0]
    return max_each(strips) if take_max else sum_each(strips)


cdef inline Py_ssize_t to_boundary(const real* p) noexcept nogil:
    """Entries from p to the next aligned vector, from 1 to LANES."""
    return LANES - <size_t>p // REAL_SIZE % LANES


cdef inline vec _strip_peak(const real* x, Py_ssize_t n, Py_ssize_t step, vec a) noexcept nogil:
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


cdef inline vec find_peak(Tile tile, Block x) noexcept nogil:
    cdef vec peaks[LANES]
    cdef Py_ssize_t i, skip, n = tile.n_classes
    cdef const real* row
    if tile.across:
        return _strip_peak(x.data + x.stride, n - 1, x.stride, load(x.data))
    for i in range(tile.n_rows):
        row = x.data + i * x.stride
        peaks[i] = load_part(row, n, -INFINITY)
        if n > LANES:  # vectors may overlap, so the inner ones can be aligned
            skip = to_boundary(row) if n >= LONG_ROW else LANES
            peaks[i] = _strip_peak(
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


cdef struct Strip:
    # On its way through `exponentiate`.
    Block x, out
    Py_ssize_t number
    vec peak, rest, n_lower
    Prefetch ahead


cdef inline void _exponentiate(
    Tile tile, Strip* s, Temperature t, Exponentiation how, Py_ssize_t j, int count, bint to_end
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
    Tile tile, Block x, const vec* peak, Temperature t, Exponentiation how, Block out,
    Prefetch ahead,
) noexcept nogil:
    """Return Summary.rest, and maybe write exp(x - peak) to out, which may be x."""
    cdef vec rests[LANES]
    cdef vec ties[LANES]
    cdef Strip s
    cdef Sum total
    cdef Py_ssize_t i, j, n = n_vectors(tile)
    s.x, s.out, s.ahead = x, out, ahead
    for i in range(n_strips(tile)):
        s.number, s.peak = i, for_strip(tile, peak, i)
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


cdef inline bint all_finite(vec v, Py_ssize_t n) noexcept nogil:
    return lane_bits(differ(v - v, splat(0))) & ((1U << n) - 1) == 0


cdef inline vec log_total(const Summary* s) noexcept nogil:
    """log of the sum of exp(logit - peak); +inf for a row of only -inf."""
    return log_one_plus(s.rest) + only(equal(s.peak, splat(-INFINITY)), splat(INFINITY))


cdef inline vec possible(const Summary* s) noexcept nogil:
    """1, but 0 for a row of only -inf, which has no probability to share out."""
    return only(differ(s.peak, splat(-INFINITY)), splat(1))


cdef enum Formula:
    # Of entries x and y, and of a, b and c, which are known for each row.
    SCALED  # x a
    SHIFTED  # (x - b) a - c
    BACKWARD  # y (x - b) a
    LOG_BACKWARD  # (x - exp(y) b) a


cdef inline vec _apply(Formula formula, vec x, vec y, vec a, vec b, vec c) noexcept nogil:
    cdef Temperature unit = make_temperature(1)
    if formula == SCALED:
        return x * a
    if formula == SHIFTED:
        return below(x, b) * a - c
    if formula == BACKWARD:
        return y * (x - b) * a
    return (x - exp_of(smaller(-unit.lowest, y), unit) * b) * a


cdef inline void map_rows(
    Tile tile, Formula formula, Block x, Block y, vec per_a, vec per_b, vec per_c, Block out
) noexcept nogil:
    """Write a formula's result for every entry. out may be x or y."""
    cdef Py_ssize_t i, j, n = tile.n_classes
    cdef vec a, b, c, head, tail
    cdef const real* xs
    cdef const real* ys
    cdef real* row
    for i in range(n_strips(tile)):
        a, b, c = for_strip(tile, &per_a, i), for_strip(tile, &per_b, i), for_strip(tile, &per_c, i)
        if tile.across or n < LANES:
            for j in range(n_vectors(tile)):
                head = _apply(formula, get(tile, x, i, j, 0), get(tile, y, i, j, 0), a, b, c)
                put(tile, out, i, j, head)
            continue
        # The ends are read first and written last, so they may overlap the aligned middle.
        xs, ys, row = x.data + i * x.stride, y.data + i * y.stride, out.data + i * out.stride
        head = _apply(formula, load(xs), load(ys), a, b, c)
        tail = _apply(formula, load(xs + n - LANES), load(ys + n - LANES), a, b, c)
        for j from (to_boundary(row) if n >= LONG_ROW else LANES) <= j < n - LANES by LANES:
            store(row + j, _apply(formula, load(xs + j), load(ys + j), a, b, c))
        store(row, head)
        store(row + n - LANES, tail)


cdef inline void rescale(Tile tile, Block x, vec factor) noexcept nogil:
    map_rows(tile, SCALED, x, x, factor, factor, factor, x)


cdef inline void write_log_probabilities(
    Tile tile, Block x, const Summary* s, Temperature t, Block out
) noexcept nogil:
    map_rows(tile, SHIFTED, x, x, t.inverse, s.peak, log_total(s), out)


cdef inline vec target_at(
    Tile tile, const Targets* q, Py_ssize_t strip, Py_ssize_t j, vec classes, bint plain
) noexcept nogil:
    """Vector j of a strip's targets. `classes` numbers the class in each lane."""
    cdef vec target = for_strip(tile, &q.weight, strip)
    if plain or q.table.data == NULL:
        target = only(equal(classes, for_strip(tile, &q.label, strip)), target)
    else:
        target = target * get(tile, q.table, strip, j, 0)
    if plain:
        return target
    target = target + for_strip(tile, &q.floor, strip)
    if q.class_weight != NULL and tile.across:
        target = target * splat(q.class_weight[j])
    elif q.class_weight != NULL:
        target = target * load_part(q.class_weight + j * LANES, tile.n_classes - j * LANES, 0)
    return target if tile.across else only(less(classes, splat(tile.n_classes)), target)


cdef inline vec first_classes(Tile tile) noexcept nogil:
    return splat(0) if tile.across else lane_numbers()


cdef inline vec class_step(Tile tile) noexcept nogil:
    return splat(1 if tile.across else LANES)


cdef inline void _pick(Tile tile, Block x, vec labels, vec* values, bint put_back) noexcept nogil:
    """Read, or write, the entry at each label that is in a tile lying along."""
    cdef Py_ssize_t i
    cdef real* entry
    for i in range(tile.n_rows):
        if lane(&labels, i) >= 0:
            entry = x.data + i * x.stride + <Py_ssize_t>lane(&labels, i)
            if put_back:
                entry[0] = lane(values, i)
            else:
                (<real*>values)[i] = entry[0]


cdef inline void compare_with_targets(
    Tile tile, Block x, const Targets* q, Summary* s, bint plain
) noexcept nogil:
    """Fill in s.mass and s.dot, given s.peak."""
    cdef vec masses[LANES]
    cdef vec dots[LANES]
    cdef vec top, target, classes, picked, run_mass, run_dot
    cdef Sum mass, dot
    cdef Py_ssize_t i, j, start, n = n_vectors(tile)
    if plain and not tile.across:  # a row's one logit is quicker fetched than searched for
        picked = s.peak
        _pick(tile, x, q.label, &picked, False)
        s.mass = only(less(splat(-1), q.label), q.weight)
        s.dot = weigh(s.mass, below(s.peak, picked))
        return
    for i in range(n_strips(tile)):
        top, classes = for_strip(tile, &s.peak, i), first_classes(tile)
        mass = dot = empty_sum()
        for start from 0 <= start < n by RUN:
            run_mass = run_dot = splat(0)
            for j in range(start, min(start + RUN, n)):
                target = target_at(tile, q, i, j, classes, plain)
                run_mass = run_mass + target
                run_dot = run_dot + weigh(target, below(top, get(tile, x, i, j, 0)))
                classes = classes + class_step(tile)
            if plain:  # only one term is not zero
                mass.rounded = mass.rounded + run_mass
                dot.rounded = dot.rounded + run_dot
            else:
                add_to(&mass, run_mass)
                add_to(&dot, run_dot)
        masses[i] = mass.rounded if plain else value_of(mass)
        dots[i] = dot.rounded if plain else value_of(dot)
    s.mass, s.dot = per_row(tile, masses, False), per_row(tile, dots, False)


cdef inline vec loss_of(const Summary* s, Temperature t) noexcept nogil:
    """Cross-entropy as a sum of terms that are never negative, so nothing cancels."""
    return s.dot * t.inverse + weigh(s.mass, log_total(s))


cdef inline void write_loss_gradient(
    Tile tile, Block e, vec e_factor, const Targets* q, const Summary* s, Temperature t, bint plain
) noexcept nogil:
    """Replace e, for which e * e_factor is exp(logit - peak), by mass * softmax - target."""
    cdef vec scales = t.inverse / (splat(1) + s.rest), gains = s.mass * e_factor
    cdef vec target, classes, scale, gain, rest, gradient
    cdef mask counts
    cdef Py_ssize_t i, j
    cdef vec picked = splat(0)
    if plain and not tile.across and all_finite(s.rest, tile.n_rows):
        # All but one entry of a row are just scaled, and that one is quicker mended.
        _pick(tile, e, q.label, &picked, False)
        target = only(less(splat(-1), q.label), q.weight)
        picked = ((gains * picked - target) - target * s.rest) * scales
        rescale(tile, e, gains * scales)
        _pick(tile, e, q.label, &picked, True)
        return
    for i in range(n_strips(tile)):
        scale, gain = for_strip(tile, &scales, i), for_strip(tile, &gains, i)
        rest, classes = for_strip(tile, &s.rest, i), first_classes(tile)
        counts = differ(for_strip(tile, &s.mass, i), splat(0))
        for j in range(n_vectors(tile)):
            target = target_at(tile, q, i, j, classes, plain)
            # In this order, a confident and correct row keeps its tiny gradient.
            gradient = ((gain * get(tile, e, i, j, 0) - target) - target * rest) * scale
            put(tile, e, i, j, only(counts, gradient))
            classes = classes + class_step(tile)


cdef inline vec sum_products(Tile tile, Block a, Block b, bint with_b) noexcept nogil:
    """Each row's sum of a * b, or of a alone."""
    cdef vec sums[LANES]
    cdef vec run, term
    cdef Sum total
    cdef Py_ssize_t i, j, last = n_vectors(tile) - 1
    for i in range(n_strips(tile)):
        total, run = empty_sum(), get(tile, a, i, last, 0)
        run = run * get(tile, b, i, last, 0) if with_b else run
        for j in range(last):
            term = load(whole_at(tile, a, i, j))
            run = run + (term * load(whole_at(tile, b, i, j)) if with_b else term)
            if <size_t>j % RUN == RUN - 1:
                add_to(&total, run)
                run = splat(0)
        sums[i] = run if last < RUN else value_of(total) + run
    return per_row(tile, sums, False)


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
