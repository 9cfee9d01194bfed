# Checks of integers that are about to be used as positions, such as sparse matrices' indices.

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t

ctypedef fused bits_t:
    uint32_t
    uint64_t

ctypedef fused index_t:
    int32_t
    int64_t

cdef double INDEX_BYTE_COST = 0.02  # nanoseconds


cdef cnp.ndarray as_index(cnp.ndarray array):
    """Contiguous int32 or int64. An unsigned value that is too large becomes negative."""
    if cnp.PyArray_TYPE(array) == cnp.NPY_INT32 and cnp.PyArray_ISCARRAY_RO(array):
        return array
    return as_int64(array)


cdef cnp.ndarray as_int64(cnp.ndarray array):
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_INT64, flags)


cpdef bint is_index(array) except -1:
    return (
        isinstance(array, cnp.ndarray) and cnp.PyArray_NDIM(array) == 1
        and cnp.PyArray_ISINTEGER(array)
    )


cdef bint _all_up_to(const bits_t* indices, Py_ssize_t n, bits_t last) noexcept nogil:
    """By the sign bits of each index and of last - index, which any instruction set vectorises."""
    cdef bits_t signs = 0
    cdef Py_ssize_t i
    for i in range(n):
        signs |= indices[i] | (last - indices[i])
    return not signs >> (8 * sizeof(bits_t) - 1)


cdef struct Indices:
    const char* data
    bint wide
    int64_t last


cdef double range_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Indices* given = <Indices*>job
    if given.wide:
        return not _all_up_to(<uint64_t*>given.data + start, stop - start, <uint64_t>given.last)
    return not _all_up_to(
        <uint32_t*>given.data + start, stop - start, <uint32_t>min(given.last, INT32_MAX)
    )


cpdef bint all_below(cnp.ndarray indices, int64_t limit, count=None) except -1:
    """Whether all of the indices, or the first `count`, are from 0 to limit - 1."""
    cdef Py_ssize_t n = len(indices) if count is None else count
    indices = as_index(indices)
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(indices)
    cdef Indices given = Indices(<char*>cnp.PyArray_DATA(indices), size == 8, limit - 1)
    return not sweep(range_loop, &given, n, INDEX_BYTE_COST * size)


cdef bint _never_falls(const index_t* values, Py_ssize_t n) noexcept nogil:
    cdef bint falls = False
    cdef Py_ssize_t i
    for i in range(1, n):
        falls |= values[i] < values[i - 1]
    return not falls


def compressed_fits(values, indices, starts, Py_ssize_t n_runs, int64_t limit):
    """Whether these are the arrays of a CSR, CSC or BSR matrix with so many runs of indices."""
    if not (is_index(indices) and is_index(starts) and len(starts) == n_runs + 1):
        return False
    cdef cnp.ndarray bounds = as_index(starts)
    cdef bint ordered
    if cnp.PyArray_ITEMSIZE(bounds) == 4:
        ordered = _never_falls(<int32_t*>cnp.PyArray_DATA(bounds), n_runs + 1)
    else:
        ordered = _never_falls(<int64_t*>cnp.PyArray_DATA(bounds), n_runs + 1)
    n_stored = bounds.item(n_runs)
    return (
        ordered and bounds.item(0) == 0 and n_stored <= min(len(values), len(indices))
        and all_below(indices, limit, n_stored)
    )
