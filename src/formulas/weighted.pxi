# The logarithm of a sum of weighted exponentials, whose weights may be negative.
#
# Summary.mass is the weight at the peak and Summary.dot the sum of the other terms, which the mass
# would swamp if they are small.
#
# Needs: common, exponentials.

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
