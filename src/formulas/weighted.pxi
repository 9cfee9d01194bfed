# The logarithm of a sum of weighted exponentials, whose weights may be negative.
#
# Summary.mass is the weight at the peak and Summary.dot the sum of the other terms, which the mass
# would swamp if they are small.
#
# Needs: common, copying, tiles, exponentials.

cdef inline void _add_weighted(
    vec x, vec e, vec weight, vec peak, vec size, vec* mass, vec* dot
) noexcept nogil:
    mass[0] = add_where(equal(x, peak), mass[0], weight * size)
    dot[0] = add_where(differ(x, peak), dot[0], weight * e)


cdef inline void sum_weighted(Tile tile, View x, View e, View weights, Summary* s) noexcept nogil:
    """Given s.peak, and e as exp(x - peak) wherever x is below it."""
    cdef vec masses[LANES]
    cdef vec dots[LANES]
    cdef vec peak, size, run_mass, run_dot
    cdef Sum mass, dot
    cdef Py_ssize_t i, j, last = n_vectors(tile) - 1
    for i in range(n_lines(tile)):
        peak, mass, dot = for_line(tile, &s.peak, i), empty_sum(), empty_sum()
        size = choose(equal(peak, splat(INFINITY)), peak, splat(1))  # so that inf - inf is NaN
        run_mass = run_dot = splat(0)
        for j in range(last):
            _add_weighted(
                load(whole_at(tile, x, i, j)), load(whole_at(tile, e, i, j)),
                load(whole_at(tile, weights, i, j)), peak, size, &run_mass, &run_dot,
            )
            if <size_t>j % RUN == RUN - 1:
                add_to(&mass, run_mass)
                add_to(&dot, run_dot)
                run_mass = run_dot = splat(0)
        _add_weighted(
            get(tile, x, i, last, 0), get(tile, e, i, last, 0), get(tile, weights, i, last, 0),
            peak, size, &run_mass, &run_dot,
        )
        masses[i], dots[i] = value_of(mass) + run_mass, value_of(dot) + run_dot
    s.mass, s.dot = per_row(tile, masses, False), per_row(tile, dots, False)


cdef inline void merge_weighted(
    const Summary* pieces, Py_ssize_t n_pieces, Py_ssize_t stride, Temperature t, Summary* whole
) noexcept nogil:
    """Set whole.mass and whole.dot, given its peak."""
    cdef Sum mass = empty_sum(), dot = empty_sum()
    cdef const Summary* piece
    cdef mask at_peak
    cdef Py_ssize_t i
    for i in range(n_pieces):
        piece = pieces + i * stride
        at_peak = equal(piece.peak, whole.peak)
        add_to(&mass, only(at_peak, piece.mass))
        add_to(&dot, choose(
            at_peak, piece.dot, exp_of(piece.peak - whole.peak, t) * (piece.mass + piece.dot)
        ))
    whole.mass, whole.dot = value_of(mass), value_of(dot)


cdef inline vec sign_of(const Summary* s) noexcept nogil:
    """1, -1, 0 or NaN."""
    cdef vec total = (s.mass + s.dot) * possible(s), zero = splat(0)
    return choose(less(zero, total), splat(1), choose(less(total, zero), splat(-1), total + zero))


cdef inline vec log_size(const Summary* s, vec sign) noexcept nogil:
    """The logarithm of the sum's absolute value."""
    cdef vec size = sign * (s.mass + s.dot) + splat(0)  # never -0
    cdef vec excess = (sign * s.mass - splat(1)) + sign * s.dot
    cdef mask small = less(excess, splat(0))
    cdef vec ratio = choose(small, -excess / size, excess)  # log(size) is -log(1 / size)
    cdef vec result = choose(equal(ratio, splat(INFINITY)), ratio, log_one_plus(ratio))
    return s.peak + choose(small, -result, result)
