# Cutting a problem down to the few columns that some sparse rows use, and putting it back.

from libc.string cimport memcpy

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) nogil

cdef enum:
    SLOTS_PER_VALUE = 4  # at least, so that few columns meet in the hash table
    LINES_AHEAD = 64  # to fetch early; with 16, lines far apart took twice as long

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL  # whose multiples have well-mixed top bits


cdef Py_ssize_t number_columns(
    const index_t* columns, Py_ssize_t n, int32_t* slots, int n_bits, int64_t* features,
    index_t* places,
) noexcept nogil:
    cdef uint64_t slot, last = (1ULL << n_bits) - 1
    cdef Py_ssize_t p
    cdef int32_t place, count = 1
    features[0] = 0  # an empty slot points here, so column 0 needs no slot
    for p in range(n):
        slot = <uint64_t>columns[p] * GOLDEN >> (64 - n_bits)
        while (slots[slot] != 0) & (features[slots[slot]] != columns[p]):
            slot = (slot + 1) & last
        place = slots[slot]
        features[count] = columns[p]
        place += count * ((place == 0) & (columns[p] != 0))  # without a branch to mispredict
        count += place == count
        places[p] = slots[slot] = place
    return count


def narrow_columns(cnp.ndarray columns):
    """Column 0 and the others in use, as they first appear; and each entry's place among them.

    There must be fewer than 2³¹ entries.
    """
    cdef cnp.npy_intp count, n = len(columns), room = n + 1
    cdef int n_bits = (SLOTS_PER_VALUE * <object>room).bit_length()
    cdef cnp.npy_intp n_slots = <cnp.npy_intp>1 << n_bits
    cdef cnp.ndarray table = cnp.PyArray_ZEROS(1, &n_slots, cnp.NPY_INT32, 0)
    cdef cnp.ndarray features = cnp.PyArray_EMPTY(1, &room, cnp.NPY_INT64, 0)
    cdef cnp.ndarray places = cnp.PyArray_EMPTY(1, &n, cnp.PyArray_TYPE(columns), 0)
    cdef int32_t* slots = <int32_t*>cnp.PyArray_DATA(table)
    cdef int64_t* found = <int64_t*>cnp.PyArray_DATA(features)
    cdef void* given = cnp.PyArray_DATA(columns)
    cdef void* out = cnp.PyArray_DATA(places)
    if cnp.PyArray_ITEMSIZE(columns) == 4:
        count = number_columns(<int32_t*>given, n, slots, n_bits, found, <int32_t*>out)
    else:
        count = number_columns(<int64_t*>given, n, slots, n_bits, found, <int64_t*>out)
    return features[:count], places


cdef inline void move_lines(
    cnp.ndarray whole, cnp.ndarray features, cnp.ndarray part, Py_ssize_t itemsize, bint back
) noexcept:
    cdef const int64_t* chosen = <int64_t*>cnp.PyArray_DATA(features)
    cdef Py_ssize_t i, k, n = cnp.PyArray_SIZE(features), width = cnp.PyArray_DIM(whole, 1)
    cdef Py_ssize_t line_step = cnp.PyArray_STRIDE(part, 0), step = cnp.PyArray_STRIDE(part, 1)
    cdef char* lines = <char*>cnp.PyArray_DATA(whole)
    cdef char* near = <char*>cnp.PyArray_DATA(part)
    cdef char* far
    for i in range(n):
        far = lines + chosen[min(i + LINES_AHEAD, n - 1)] * width * itemsize
        prefetch(far)
        prefetch(far + width * itemsize - 1)
        far = lines + chosen[i] * width * itemsize
        for k in range(width):
            if back:
                memcpy(far + k * itemsize, near + k * step, itemsize)
            else:
                memcpy(near + k * step, far + k * itemsize, itemsize)
        near += line_step


def take_lines(cnp.ndarray whole, cnp.ndarray features, bint fortran=False):
    """whole[features], for a matrix of floats in C order, several times quicker than NumPy."""
    cdef cnp.npy_intp[2] shape = [len(features), cnp.PyArray_DIM(whole, 1)]
    part = cnp.PyArray_EMPTY(2, shape, cnp.PyArray_TYPE(whole), fortran)
    if cnp.PyArray_ITEMSIZE(whole) == 4:
        move_lines(whole, features, part, 4, False)
    else:
        move_lines(whole, features, part, 8, False)
    return part


def put_lines(cnp.ndarray whole, cnp.ndarray features, cnp.ndarray part):
    """whole[features] = part, for the same; part has its type, in any order."""
    if cnp.PyArray_ITEMSIZE(whole) == 4:
        move_lines(whole, features, part, 4, True)
    else:
        move_lines(whole, features, part, 8, True)
