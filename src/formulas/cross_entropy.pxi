# The loss of a tile, and its gradient. `one_hot` is CTargets.one_hot, as a constant.
# Needs: common, copying, tiles, exponentials, maps, targets.

cdef inline void _pick(Tile tile, View x, vec labels, vec* values, bint put_back) noexcept nogil:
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


cdef inline vec _at_labels(Tile tile, View x, vec labels, vec otherwise) noexcept nogil:
    cdef vec picked = otherwise, classes = splat(0)
    cdef Py_ssize_t k
    if not tile.across:  # a row's one logit is quicker fetched than searched for
        _pick(tile, x, labels, &picked, False)
        return picked
    for k in range(tile.n_classes):
        picked = choose(equal(classes, labels), get(tile, x, 0, k, 0), picked)
        classes = classes + splat(1)
    return picked


cdef inline void compare_with_targets(
    Tile tile, View x, const TileTargets* q, Summary* s, bint one_hot
) noexcept nogil:
    """Fill in s.mass and s.dot, given s.peak."""
    cdef vec masses[LANES]
    cdef vec dots[LANES]
    cdef vec top, target, classes, picked, run_mass, run_dot
    cdef Sum mass, dot
    cdef Py_ssize_t i, j, start, n = n_vectors(tile)
    if one_hot:
        picked = _at_labels(tile, x, q.label, s.peak)
        s.mass = only(less(splat(-1), q.label), q.weight)
        s.dot = weigh(s.mass, below(s.peak, picked))
        return
    for i in range(n_lines(tile)):
        top, classes = for_line(tile, &s.peak, i), first_classes(tile)
        mass = dot = empty_sum()
        for start from 0 <= start < n by RUN:
            run_mass = run_dot = splat(0)
            for j in range(start, min(start + RUN, n)):
                target = target_at(tile, q, i, j, classes, one_hot)
                run_mass = run_mass + target
                run_dot = run_dot + weigh(target, below(top, get(tile, x, i, j, 0)))
                classes = classes + class_step(tile)
            add_to(&mass, run_mass)
            add_to(&dot, run_dot)
        masses[i], dots[i] = value_of(mass), value_of(dot)
    s.mass, s.dot = per_row(tile, masses, False), per_row(tile, dots, False)


cdef inline vec loss_of(const Summary* s, Temperature t) noexcept nogil:
    """Cross-entropy as a sum of terms that are never negative, so nothing cancels."""
    return s.dot * t.inverse + weigh(s.mass, log_total(s))


cdef inline void write_loss_gradient(
    Tile tile, View e, vec e_factor, const TileTargets* q, const Summary* s, Temperature t,
    bint one_hot,
) noexcept nogil:
    """Replace e, for which e * e_factor is exp(logit - peak), by mass * softmax - target."""
    cdef vec scales = t.inverse / (splat(1) + s.rest), gains = s.mass * e_factor
    cdef vec target, classes, scale, gain, rest, gradient
    cdef mask counts
    cdef Py_ssize_t i, j
    cdef vec picked = splat(0)
    if one_hot and not tile.across and all_finite(s.rest, tile.n_rows):
        # All but one entry of a row are just scaled, and that one is quicker mended.
        _pick(tile, e, q.label, &picked, False)
        target = only(less(splat(-1), q.label), q.weight)
        picked = ((gains * picked - target) - target * s.rest) * scales
        rescale(tile, e, gains * scales)
        _pick(tile, e, q.label, &picked, True)
        return
    for i in range(n_lines(tile)):
        scale, gain = for_line(tile, &scales, i), for_line(tile, &gains, i)
        rest, classes = for_line(tile, &s.rest, i), first_classes(tile)
        counts = differ(for_line(tile, &s.mass, i), splat(0))
        for j in range(n_vectors(tile)):
            target = target_at(tile, q, i, j, classes, one_hot)
            # In this order, a confident and correct row keeps its tiny gradient.
            gradient = ((gain * get(tile, e, i, j, 0) - target) - target * rest) * scale
            put(tile, e, i, j, only(counts, gradient))
            classes = classes + class_step(tile)
