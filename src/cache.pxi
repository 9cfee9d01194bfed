# What the Hessian needs to know about each row, kept between passes.
#
# For each GROUP of rows the cache has n_classes + 2 lines of GROUP floats: the probabilities,
# one minus the largest of them, and the rows' weights. Single precision changes each row's
# share of the Hessian by one part in ten million, which no Newton step notices.

cdef enum:
    GROUP = 16


cdef inline float* cached_at(float* cache, Py_ssize_t n_classes, Py_ssize_t row) noexcept nogil:
    return cache + <size_t>row // GROUP * (n_classes + 2) * GROUP + <size_t>row % GROUP


cdef inline vec complement(vec p, vec one_minus_largest) noexcept nogil:
    """1 - p, without the cancellation near 1."""
    return choose(less(splat(<real>0.5), p), one_minus_largest, splat(1) - p)
