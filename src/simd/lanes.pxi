# Sums and maxima over the lanes of vectors, and compensated sums.

cdef inline real lane(const vec* v, Py_ssize_t i) noexcept nogil:
    return (<const real*>v)[i]


cdef inline vec _fold(vec* v, bint take_max) noexcept nogil:
    """Both loops have constant lengths, or GCC would not unroll them."""
    cdef vec folded[LANES]
    cdef vec even, odd
    cdef int stage, i
    for i in range(LANES):
        folded[i] = v[i]
    for stage in range(LOG2_LANES):
        for i in range(LANES >> 1):
            if i < LANES >> (stage + 1):
                even = deal(folded[2 * i], folded[2 * i + 1], 0, stage)
                odd = deal(folded[2 * i], folded[2 * i + 1], 1, stage)
                folded[i] = larger(even, odd) if take_max else even + odd
    return folded[0]


cdef inline vec sum_each(vec* v) noexcept nogil:
    """Lane i of the result is the sum of the lanes of v[i]."""
    return _fold(v, False)


cdef inline vec max_each(vec* v) noexcept nogil:
    return _fold(v, True)


cdef inline real sum_lanes(vec v) noexcept nogil:
    cdef int _stage
    for _stage in range(LOG2_LANES):
        v = unzip(v, 0, v, 0) + unzip(v, 1, v, 1)
    return lane(&v, 0)


cdef struct Sum:
    # A compensated sum, whose error does not grow with the number of terms.
    vec rounded
    vec lost


cdef inline Sum empty_sum() noexcept nogil:
    return Sum(splat(0), splat(0))


cdef inline void add_to(Sum* total, vec term) noexcept nogil:
    cdef vec rounded = total.rounded + term
    total.lost = total.lost + ((total.rounded - rounded) + term)
    total.rounded = rounded


cdef inline vec value_of(Sum total) noexcept nogil:
    # An infinite term leaves NaN as the part that was lost.
    return total.rounded + only(equal(total.lost, total.lost), total.lost)
