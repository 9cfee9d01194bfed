# What every kernel module starts with: NumPy, the threads, scratch memory and sums.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, NAN, fma, isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from simd cimport *
from team cimport Task, Team

from softmax_ext._compiled.threads import TEAM

cdef extern from "numpy/arrayobject.h":
    void* new_descr "PyArray_DescrFromType"(int type)  # not an object: the next call steals it
    object PyArray_NewLikeArray(cnp.ndarray like, cnp.NPY_ORDER order, void* descr, int subclass)

cnp.import_array()

cdef Team team = (<Team*>PyCapsule_GetPointer(TEAM, "softmax_ext team"))[0]
cdef int REAL_TYPE = cnp.NPY_FLOAT32 if REAL_BITS == 32 else cnp.NPY_FLOAT64

VECTOR_LANES = LANES

cdef enum:
    CACHE_LINE = 64
    REAL_SIZE = REAL_BITS >> 3
    LOG2_REAL_SIZE = 1 + (REAL_BITS >> 5)


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Py_ssize_t share(Py_ssize_t total, Py_ssize_t part, Py_ssize_t n_parts) noexcept nogil:
    """Where a part begins when total is cut evenly."""
    return total * part // n_parts


cdef inline Py_ssize_t row_at(const Py_ssize_t* index, Py_ssize_t position) noexcept nogil:
    return position if index == NULL else index[position]


cdef inline real* offset(real* p, Py_ssize_t n) noexcept nogil:
    return NULL if p == NULL else p + n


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


cdef void* allocate_zeros(list owner, Py_ssize_t n_bytes) except NULL:
    return memset(allocate(owner, n_bytes), 0, n_bytes)


cdef real* as_reals(array, list owner) except? NULL:
    """The data of an array, converted if it is not contiguous reals. NULL for None."""
    if array is None:
        return NULL
    if cnp.PyArray_TYPE(array) != REAL_TYPE or not cnp.PyArray_ISONESEGMENT(array):
        array = cnp.PyArray_Cast(array, REAL_TYPE)
        owner.append(array)
    return <real*>data_of(array)


cdef void run_tasks(Task task, void* job, Py_ssize_t n_tasks, double nanoseconds) noexcept nogil:
    """Run tasks that need no scratch memory for each thread."""
    team.run(task, job, n_tasks, team.size(nanoseconds, n_tasks), nanoseconds)


cdef inline real lane(const vec* v, Py_ssize_t i) noexcept nogil:
    return (<const real*>v)[i]


cdef inline vec sum_each(vec* v) noexcept nogil:
    """Lane i of the result is the sum of the lanes of v[i]. Overwrites v[:LANES]."""
    return _fold(v, False)


cdef inline vec max_each(vec* v) noexcept nogil:
    return _fold(v, True)


cdef inline vec _fold(vec* v, bint take_max) noexcept nogil:
    cdef int _stage, i, n = LANES
    cdef vec even, odd
    for _stage in range(LOG2_LANES):
        n //= 2
        for i in range(n):
            even = unzip(v[2 * i], 0, v[2 * i + 1], 0)
            odd = unzip(v[2 * i], 1, v[2 * i + 1], 1)
            v[i] = larger(even, odd) if take_max else even + odd
    return v[0]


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
