# Products with single columns of sparse X, within a block of rows.
# Needs: common.

cdef struct SparseColumn:
    const real* values
    const int32_t* places  # their rows in the block; NULL for a column of ones
    Py_ssize_t n


cdef inline void prefetch_sparse(SparseColumn x) noexcept nogil:
    cdef int i
    for i in range(3):
        prefetch_near(<size_t>x.values + i * CACHE_LINE)
        prefetch_near(<size_t>x.places + i * CACHE_LINE)


cdef inline void add_sparse(SparseColumn x, real factor, real* out) noexcept nogil:
    cdef Py_ssize_t p, i
    if x.places == NULL:
        for p in range(x.n):
            out[p] += factor
        return
    for p from 0 <= p < x.n - 3 by 4:
        for i in range(4):
            out[x.places[p + i]] += factor * x.values[p + i]
    for p in range(x.n & -4, x.n):
        out[x.places[p]] += factor * x.values[p]


cdef inline real _term(
    SparseColumn x, Py_ssize_t p, const real* weights, bint squared
) noexcept nogil:
    cdef real value = x.values[keep_scalar(p)]
    return weights[x.places[p]] * (value * value if squared else value)


cdef inline real sparse_dot(SparseColumn x, const real* weights, bint squared) noexcept nogil:
    """The weighted sum of the values, or of their squares."""
    cdef real[4] sums = [0, 0, 0, 0]
    cdef vec total = splat(0)
    cdef Py_ssize_t p, i
    if x.places == NULL:
        for p from 0 <= p < x.n by LANES:
            total = total + load(weights + p)
        return sum_lanes(total)
    for p from 0 <= p < x.n - 3 by 4:
        for i in range(4):
            sums[i] += _term(x, p + i, weights, squared)
    for p in range(x.n & -4, x.n):
        sums[0] += _term(x, p, weights, squared)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])
