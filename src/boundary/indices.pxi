# Checks of integers that are about to be used as positions: sparse matrices' indices, and labels.

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t

ctypedef fused bits_t:
    uint32_t
    uint64_t

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    SMALL_LABELS = 1 << 16  # which can index a table that stays in the cache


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


cpdef bint all_below(cnp.ndarray indices, int64_t limit, count=None) except -1:
    """Whether all of the indices, or the first `count`, are from 0 to limit - 1."""
    cdef Py_ssize_t n = len(indices) if count is None else count
    indices = as_index(indices)
    if cnp.PyArray_ITEMSIZE(indices) == 4:
        return _all_up_to(
            <uint32_t*>cnp.PyArray_DATA(indices), n, <uint32_t>min(limit - 1, INT32_MAX)
        )
    return _all_up_to(<uint64_t*>cnp.PyArray_DATA(indices), n, <uint64_t>(limit - 1))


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


cdef Py_ssize_t table_size(cnp.ndarray labels) noexcept:
    """For int64 labels, a number above them all; or 0, if any is negative or not small."""
    cdef const int64_t* values = <int64_t*>cnp.PyArray_DATA(labels)
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(labels)):
        bits |= values[i]
    return bits + 1 if bits < SMALL_LABELS else 0


def small_classes(cnp.ndarray labels):
    """The distinct labels in order, if they are small integers, which are quicker counted."""
    if not is_index(labels):
        return None
    cdef cnp.ndarray wide = as_int64(labels)
    cdef Py_ssize_t i, size = table_size(wide)
    if not size:
        return None
    cdef cnp.ndarray seen = np.zeros(size, np.bool_)
    for i in range(len(wide)):
        (<char*>cnp.PyArray_DATA(seen))[(<int64_t*>cnp.PyArray_DATA(wide))[i]] = True
    return seen.nonzero()[0].astype(labels.dtype)


def small_places(cnp.ndarray labels, cnp.ndarray classes):
    """Each label's place among the classes, or -1, if those are small integers."""
    if not (is_index(labels) and is_index(classes)):
        return None
    cdef cnp.ndarray given = as_int64(labels), known = as_int64(classes)
    cdef Py_ssize_t i, size = table_size(known), n = len(given)
    if not size:
        return None
    cdef cnp.ndarray table = np.empty(size, np.int64), out = np.empty(n, np.int64)
    cdef int64_t* places = <int64_t*>cnp.PyArray_DATA(table)
    cdef uint64_t label
    for i in range(size):
        places[i] = -1
    for i in range(len(known)):
        places[(<int64_t*>cnp.PyArray_DATA(known))[i]] = i
    for i in range(n):
        label = (<int64_t*>cnp.PyArray_DATA(given))[i]
        (<int64_t*>cnp.PyArray_DATA(out))[i] = places[label] if label < <uint64_t>size else -1
    return out
