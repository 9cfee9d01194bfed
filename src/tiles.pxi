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


cdef inline Temperature make_temperature(double temperature) noexcept nogil:
    cdef double rate = 1.4426950408889634 / temperature
    return Temperature(
        splat(<real>(1 / temperature)),
        splat(<real>rate),
        splat(<real>(rate - <real>rate)),
        splat(<real>(-EXPONENT_BIAS / rate)),
    )


cdef inline vec exp_of(vec x, Temperature t) noexcept nogil:
    return power_of_two(x, t.rate, t.rate_error, t.lowest)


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


cdef inline vec find_peak(Tile tile, Block x) noexcept nogil:
    cdef vec peaks[LANES]
    cdef vec a, b, c, d
    cdef Py_ssize_t i, j, n = n_vectors(tile)
    for i in range(n_strips(tile)):
        a = b = c = d = get(tile, x, i, n - 1, -INFINITY)
        j = 0
        while j + 4 < n:
            a = larger(a, get(tile, x, i, j, -INFINITY))
            b = larger(b, get(tile, x, i, j + 1, -INFINITY))
            c = larger(c, get(tile, x, i, j + 2, -INFINITY))
            d = larger(d, get(tile, x, i, j + 3, -INFINITY))
            j += 4
        while j + 1 < n:
            a = larger(a, get(tile, x, i, j, -INFINITY))
            j += 1
        peaks[i] = larger(larger(a, b), larger(c, d))
    return per_row(tile, peaks, True)


cdef inline vec exponentiate(
    Tile tile, Block x, const vec* peak, Temperature t, Block out, bint keep, size_t ahead
) noexcept nogil:
    """Return Summary.rest and, if keep, write exp(x - peak) to out, which may be x.

    This is the slow loop, so it also prefetches the next tile's memory, from `ahead` on.
    """
    cdef vec rests[LANES]
    cdef vec ties[LANES]
    cdef vec top, value, e, run, n_peaks
    cdef mask lower
    cdef Sum total
    cdef Py_ssize_t i, j, start, n = n_vectors(tile)
    for i in range(n_strips(tile)):
        top = for_strip(tile, peak, i)
        total = empty_sum()
        run = n_peaks = splat(0)
        for start from 0 <= start < n by RUN:
            if start:
                add_to(&total, run)
                run = splat(0)
            for j in range(start, min(start + RUN, n)):
                prefetch(ahead)
                ahead += LANES * REAL_SIZE
                value = get(tile, x, i, j, -INFINITY)
                lower = differ(value, top)
                e = exp_of(only(lower, value - top), t)
                run = choose(lower, run + e, run)
                n_peaks = choose(lower, n_peaks, n_peaks + e)
                if keep:
                    put(tile, out, i, j, e)
        rests[i] = run if n <= RUN else total.rounded + (total.lost + run)
        ties[i] = n_peaks
    return per_row(tile, rests, False) + (per_row(tile, ties, False) - splat(1))


cdef inline vec log_total(const Summary* s) noexcept nogil:
    """log of the sum of exp(logit - peak); +inf for a row of only -inf."""
    return log_one_plus(s.rest) + only(equal(s.peak, splat(-INFINITY)), splat(INFINITY))


cdef inline vec possible(const Summary* s) noexcept nogil:
    """1, but 0 for a row of only -inf, which has no probability to share out."""
    return only(differ(s.peak, splat(-INFINITY)), splat(1))


cdef inline void rescale(Tile tile, Block x, vec factor) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef vec f
    for i in range(n_strips(tile)):
        f = for_strip(tile, &factor, i)
        for j in range(n_vectors(tile)):
            put(tile, x, i, j, get(tile, x, i, j, 0) * f)


cdef inline void write_log_probabilities(
    Tile tile, Block x, const Summary* s, Temperature t, Block out
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef vec top, offset, offsets = log_total(s)
    for i in range(n_strips(tile)):
        top, offset = for_strip(tile, &s.peak, i), for_strip(tile, &offsets, i)
        for j in range(n_vectors(tile)):
            put(tile, out, i, j, below(get(tile, x, i, j, 0), top) * t.inverse - offset)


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
        for i in range(tile.n_rows):
            if lane(&q.label, i) >= 0:
                (<real*>&picked)[i] = x.data[i * x.stride + <Py_ssize_t>lane(&q.label, i)]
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


cdef inline vec sum_products(Tile tile, Block a, Block b) noexcept nogil:
    """Each row's sum of a * b, or of a alone if b is NULL."""
    cdef vec sums[LANES]
    cdef vec run, term
    cdef Sum total
    cdef Py_ssize_t i, j, start, n = n_vectors(tile)
    for i in range(n_strips(tile)):
        total = empty_sum()
        for start from 0 <= start < n by RUN:
            run = splat(0)
            for j in range(start, min(start + RUN, n)):
                term = get(tile, a, i, j, 0)
                run = run + (term if b.data == NULL else term * get(tile, b, i, j, 0))
            add_to(&total, run)
        sums[i] = value_of(total)
    return per_row(tile, sums, False)


cdef inline void write_backward(
    Tile tile, Block grad, Block y, vec sums, vec factors, bint y_is_log, Block out
) noexcept nogil:
    """factor * y * (grad - sum), or with y_is_log, factor * (grad - exp(y) * sum)."""
    cdef Temperature unit = make_temperature(1)
    cdef vec g, p, total, factor
    cdef Py_ssize_t i, j
    for i in range(n_strips(tile)):
        total, factor = for_strip(tile, &sums, i), for_strip(tile, &factors, i)
        for j in range(n_vectors(tile)):
            g, p = get(tile, grad, i, j, 0), get(tile, y, i, j, 0)
            if y_is_log:
                p = exp_of(smaller(-unit.lowest, p), unit)
                put(tile, out, i, j, (g - p * total) * factor)
            else:
                put(tile, out, i, j, p * (g - total) * factor)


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
