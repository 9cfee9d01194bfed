# Telling labels of any type apart, without sorting them.

from libc.string cimport memcmp, memcpy

cdef enum:
    SMALL_LABELS = 1 << 16  # which can index a table that stays in the cache

cdef double MATCH_COST = 1  # nanoseconds for a label, and again for each 8 bytes of it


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
    cdef cnp.npy_intp i, size = table_size(wide)
    if not size:
        return None
    cdef cnp.ndarray marks = cnp.PyArray_ZEROS(1, &size, cnp.NPY_BOOL, 0)
    cdef const int64_t* values = <int64_t*>cnp.PyArray_DATA(wide)
    cdef char* seen = <char*>cnp.PyArray_DATA(marks)
    for i in range(len(wide)):
        seen[values[i]] = True
    return cnp.PyArray_Nonzero(marks)[0].astype(labels.dtype)


cdef struct Placing:
    const uint64_t* labels
    int64_t* places  # of each label below `size`
    uint64_t size
    int64_t* out


cdef double place_loop(const void* shared, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Placing job = (<Placing*>shared)[0]
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.out[i] = job.places[job.labels[i]] if job.labels[i] < job.size else -1
    return 0


def small_places(cnp.ndarray labels, cnp.ndarray classes):
    """Each label's place among the classes, or -1, if those are small integers."""
    if not (is_index(labels) and is_index(classes)):
        return None
    cdef cnp.ndarray given = as_int64(labels), known = as_int64(classes)
    cdef cnp.npy_intp i, size = table_size(known), n = len(given)
    if not size:
        return None
    cdef cnp.ndarray table = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT64, 0)
    cdef Placing job = Placing(
        <uint64_t*>cnp.PyArray_DATA(given), <int64_t*>cnp.PyArray_DATA(table), size,
        <int64_t*>cnp.PyArray_DATA(out),
    )
    for i in range(size):
        job.places[i] = -1
    for i in range(len(known)):
        job.places[(<int64_t*>cnp.PyArray_DATA(known))[i]] = i
    sweep(place_loop, &job, n, MATCH_COST / 2)
    return out


cdef struct Matching:
    const char* labels
    Py_ssize_t stride, size  # in bytes
    const char** keys  # a hash table of the sampled labels, with NULL for none
    int64_t* values  # one for each of its slots
    int n_bits
    int64_t* out


cdef inline uint64_t slot_of(const Matching* m, const char* label, Py_ssize_t size) noexcept nogil:
    """Where these bytes are in the table, or else would go."""
    cdef uint64_t word = 0, mixed = 0, slot
    cdef Py_ssize_t at
    for at from 0 <= at <= size - 8 by 8:
        memcpy(&word, label + at, 8)
        mixed = (mixed ^ word) * GOLDEN
    for at in range(size & ~7, size):
        mixed = (mixed ^ <unsigned char>label[at]) * GOLDEN
    slot = mixed >> (64 - m.n_bits)
    while m.keys[slot] != NULL and memcmp(m.keys[slot], label, size):
        slot = (slot + 1) & ((1ULL << m.n_bits) - 1)
    return slot


cdef inline Py_ssize_t _match(
    Matching m, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, n_missed = 0
    cdef uint64_t slot
    for i in range(start, stop):
        slot = slot_of(&m, m.labels + i * m.stride, size)
        m.out[i] = -1 if m.keys[slot] == NULL else m.values[slot]
        n_missed += m.keys[slot] == NULL
    return n_missed


cdef double match_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Matching* m = <Matching*>job
    if m.size == 8:  # a constant size needs no call to compare
        return _match(m[0], start, stop, 8)
    if m.size == 4:
        return _match(m[0], start, stop, 4)
    if m.size == 1:
        return _match(m[0], start, stop, 1)
    return _match(m[0], start, stop, m.size)


def match_sample(cnp.ndarray labels, Py_ssize_t step, cnp.ndarray values):
    """Give each label the int64 value of one in labels[::step] that has the same bytes, or else -1.

    Also returns how many had no match. Objects match only if they are one and the same.
    """
    cdef Py_ssize_t i, n = len(labels), size = cnp.PyArray_ITEMSIZE(labels)
    cdef int n_bits = (SLOTS_PER_VALUE * <object>len(values)).bit_length()
    cdef cnp.ndarray keys = np.zeros(1 << <object>n_bits, np.uintp), out = np.empty(n, np.int64)
    cdef cnp.ndarray found = np.empty(len(keys), np.int64)
    cdef Matching m = Matching(
        <char*>cnp.PyArray_DATA(labels), cnp.PyArray_STRIDE(labels, 0), size,
        <const char**>cnp.PyArray_DATA(keys), <int64_t*>cnp.PyArray_DATA(found), n_bits,
        <int64_t*>cnp.PyArray_DATA(out),
    )
    cdef uint64_t slot
    for i in range(len(values)):
        slot = slot_of(&m, m.labels + i * step * m.stride, size)
        m.keys[slot] = m.labels + i * step * m.stride
        m.values[slot] = (<int64_t*>cnp.PyArray_DATA(values))[i]
    return out, <Py_ssize_t>sweep(match_loop, &m, n, MATCH_COST * (1 + size / 8.0))
