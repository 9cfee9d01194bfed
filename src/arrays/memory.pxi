# NumPy's arrays, and scratch memory that lives as long as a list that owns it.

cdef extern from "numpy/arrayobject.h":
    void* new_descr "PyArray_DescrFromType"(int type)  # not an object: the next call steals it
    object PyArray_NewLikeArray(cnp.ndarray like, cnp.NPY_ORDER order, void* descr, int subclass)

cnp.import_array()

cdef int REAL_TYPE = cnp.NPY_FLOAT32 if REAL_BITS == 32 else cnp.NPY_FLOAT64

cdef enum:
    CACHE_LINE = 64
    REAL_SIZE = REAL_BITS >> 3
    LOG2_REAL_SIZE = 1 + (REAL_BITS >> 5)


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    """A stride for n reals: an odd count of vectors, which spreads over the cache's sets."""
    return round_up(n, LANES) | LANES


cdef inline void copy_reals(const real* source, real* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        store_part(out + j, load_part(source + j, n - j, 0), n - j)


cdef inline Py_ssize_t row_at(const Py_ssize_t* index, Py_ssize_t position) noexcept nogil:
    return position if index == NULL else index[position]


cdef inline real* advanced(real* p, Py_ssize_t n) noexcept nogil:
    """p + n, where NULL stays NULL."""
    return NULL if p == NULL else p + n


cdef inline real first_or_zero(const real* p) noexcept nogil:
    return 0 if p == NULL else p[0]


cdef inline void* data_of(array):
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline Py_ssize_t length(array, int axis):
    return cnp.PyArray_DIM(<cnp.ndarray>array, axis)


cdef object new_like(cnp.ndarray x):
    """Reals in the shape of x, and the same order in memory, unless broadcast."""
    cdef cnp.NPY_ORDER order = cnp.NPY_KEEPORDER
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(x)):
        if cnp.PyArray_STRIDE(x, axis) == 0 and length(x, axis) > 1:
            order = cnp.NPY_CORDER
    return PyArray_NewLikeArray(x, order, new_descr(REAL_TYPE), 0)


cdef void* allocate(list owner, Py_ssize_t n_bytes) except NULL:
    """Uninitialised memory on a cache line of its own, which lives as long as owner."""
    cdef cnp.npy_intp size = n_bytes + 2 * CACHE_LINE
    owner.append(cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0))
    return <void*>((<size_t>data_of(owner[len(owner) - 1]) | (CACHE_LINE - 1)) + 1)


cdef real* allocate_reals(list owner, Py_ssize_t n) except NULL:
    return <real*>allocate(owner, n * REAL_SIZE)


cdef void* allocate_zeros(list owner, Py_ssize_t n_bytes) except NULL:
    return memset(allocate(owner, n_bytes), 0, n_bytes)


cdef real* as_reals(array, list owner) except? NULL:
    """The data of an array, converted if it is not contiguous reals. NULL for None.

    Reals in Fortran order stay so, as the results for each row of such an x are.
    """
    if array is None:
        return NULL
    if cnp.PyArray_TYPE(array) != REAL_TYPE or not cnp.PyArray_ISONESEGMENT(array):
        array = cnp.PyArray_Cast(array, REAL_TYPE)
        owner.append(array)
    return <real*>data_of(array)
