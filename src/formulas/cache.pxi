# What the Hessian needs to know about each row, kept between passes.
#
# For each GROUP of rows the cache has n_classes + 2 lines of GROUP floats: the probabilities,
# one minus the largest of them, and the rows' weights. Single precision changes each row's
# share of the Hessian by one part in ten million, which no Newton step notices.
#
# Needs: common.

cdef inline Py_ssize_t cached_classes(cnp.ndarray cache):
    return length(cache, 1) - CACHED_TOTALS


cdef inline float* cached_at(float* cache, Py_ssize_t n_classes, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t group_size = (n_classes + CACHED_TOTALS) * GROUP
    return cache + <size_t>row // GROUP * group_size + <size_t>row % GROUP


cdef inline vec cached_probability(const float* cached, Py_ssize_t k) noexcept nogil:
    return load_floats(cached + k * GROUP)


cdef inline vec cached_others(const float* cached, Py_ssize_t n_classes) noexcept nogil:
    return load_floats(cached + n_classes * GROUP)


cdef inline vec cached_mass(const float* cached, Py_ssize_t n_classes) noexcept nogil:
    return load_floats(cached + (n_classes + 1) * GROUP)


cdef inline void cache_probability(float* cached, Py_ssize_t k, vec p) noexcept nogil:
    store_floats(cached + k * GROUP, p)


cdef inline void cache_totals(
    float* cached, Py_ssize_t n_classes, vec others, vec mass
) noexcept nogil:
    store_floats(cached + n_classes * GROUP, others)
    store_floats(cached + (n_classes + 1) * GROUP, mass)


cdef inline vec complement(vec p, vec one_minus_largest) noexcept nogil:
    """1 - p, without the cancellation near 1."""
    return choose(less(splat(<real>0.5), p), one_minus_largest, splat(1) - p)
