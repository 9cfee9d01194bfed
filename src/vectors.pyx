"""Threaded loops over flat arrays: optimiser steps, label checks and the solver's algebra."""

include "common.pxi"
include "updates.pxi"
include "shears.pxi"

cdef enum:
    MAX_CHUNKS = 64
    CHUNK = 4096


cdef struct Sweep:
    Py_ssize_t n, n_chunks
    real* a
    real* b
    real* c
    real* d
    double alpha, beta
    const void* extra
    double sums[MAX_CHUNKS]


cdef inline Py_ssize_t chunk_start(const Sweep* s, Py_ssize_t chunk) noexcept nogil:
    return s.n if chunk == s.n_chunks else share(s.n, chunk, s.n_chunks) & -16


cdef double sweep(Task task, Sweep* s, Py_ssize_t n, double nanoseconds_each) noexcept:
    """Run a task on every chunk of range(n), and add up the sums that they leave."""
    cdef double total = 0
    cdef Py_ssize_t chunk
    s.n, s.n_chunks = n, min(<Py_ssize_t>(n * nanoseconds_each / 500) + 1, <Py_ssize_t>MAX_CHUNKS)
    memset(s.sums, 0, s.n_chunks * sizeof(double))
    with nogil:
        run_tasks(task, s, s.n_chunks, n * nanoseconds_each)
    for chunk in range(s.n_chunks):
        total += s.sums[chunk]
    return total


cdef void step_task(void* shared, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const Sweep* s = <Sweep*>shared
    cdef Py_ssize_t i = chunk_start(s, chunk), n = chunk_start(s, chunk + 1) - i
    cdef const Rule* rule = <Rule*>s.extra
    update(rule, rule.weight_decay, s.a + i, s.b + i, offset(s.c, i), offset(s.d, i), n)


cdef bint lines_up(array, cnp.ndarray param, bint written) noexcept:
    """Whether an array holds reals as one run, in the same order as param."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray a = <cnp.ndarray>array
    return (
        cnp.PyArray_TYPE(a) == REAL_TYPE
        and cnp.PyArray_SAMESHAPE(a, param)
        and (cnp.PyArray_ISBEHAVED(a) if written else cnp.PyArray_ISBEHAVED_RO(a))
        and (cnp.PyArray_IS_C_CONTIGUOUS(a) if cnp.PyArray_IS_C_CONTIGUOUS(param)
             else cnp.PyArray_IS_F_CONTIGUOUS(a))
    )


def try_step(tuple arrays, tuple rule):
    """Update (param, grad, *state) in place, if they line up and lie apart. Says whether."""
    cdef cnp.ndarray param = arrays[0]
    cdef Py_ssize_t i, j, n = cnp.PyArray_SIZE(param)
    cdef real* data[4]
    cdef Sweep s
    cdef Rule r = read_rule(rule)
    data[2] = data[3] = NULL
    for i in range(len(arrays)):
        if not lines_up(arrays[i], param, i != 1):
            return False
        data[i] = <real*>data_of(arrays[i])
        for j in range(i):
            if data[i] < data[j] + n and data[j] < data[i] + n:
                return False
    s.a, s.b, s.c, s.d, s.extra = data[0], data[1], data[2], data[3], &r
    sweep(step_task, &s, n, REAL_SIZE * (0.05 if r.adam else 0.02))
    return True


cdef struct Labels:
    const int64_t* labels
    const double* sample_weight
    const double* class_weight
    size_t n_classes
    int64_t ignore_index


cdef void label_task(void* shared, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>shared
    cdef Labels t = (<Labels*>s.extra)[0]
    cdef Py_ssize_t i, start = chunk_start(s, chunk), stop = chunk_start(s, chunk + 1)
    cdef Py_ssize_t n_counted = 0, n_bad = 0
    cdef double weight, total = 0, lost = 0, rounded
    for i in range(start, stop):
        n_counted += t.labels[i] != t.ignore_index
        n_bad += (t.labels[i] != t.ignore_index) & (<size_t>t.labels[i] >= t.n_classes)
    if n_bad or (t.sample_weight == NULL and t.class_weight == NULL):
        s.sums[chunk] = NAN if n_bad else n_counted
        return
    for i in range(start, stop):
        if t.labels[i] != t.ignore_index:
            weight = 1 if t.sample_weight == NULL else t.sample_weight[i]
            weight *= 1 if t.class_weight == NULL else t.class_weight[t.labels[i]]
            rounded = total + weight
            lost += (total - rounded) + weight
            total = rounded
    s.sums[chunk] = total + lost


def label_mass(
    cnp.ndarray labels, size_t n_classes, int64_t ignore_index, sample_weight, class_weight
):
    """The total weight of the labels that count, or NaN if one is out of range."""
    cdef Sweep s
    cdef Labels t = Labels(
        <int64_t*>data_of(labels), <double*>data_of(sample_weight), <double*>data_of(class_weight),
        n_classes, ignore_index,
    )
    s.extra = &t
    cdef bint weighted = sample_weight is not None or class_weight is not None
    return sweep(label_task, &s, cnp.PyArray_SIZE(labels), 1 if weighted else 0.15)


cdef struct OneHot:
    const int64_t* labels
    char* out
    Py_ssize_t item_size, row_size
    const char* one


cdef void one_hot_task(void* shared, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const Sweep* s = <Sweep*>shared
    cdef OneHot t = (<OneHot*>s.extra)[0]
    cdef Py_ssize_t i, start, stop = chunk_start(s, chunk + 1), run = CHUNK // t.row_size + 1
    cdef char* entry
    for start from chunk_start(s, chunk) <= start < stop by run:
        memset(t.out + start * t.row_size, 0, min(run, stop - start) * t.row_size)
        for i in range(start, min(start + run, stop)):
            entry = t.out + i * t.row_size + t.labels[i] * t.item_size
            if t.item_size == 8:  # a constant size compiles to one move
                memcpy(entry, t.one, 8)
            elif t.item_size == 4:
                memcpy(entry, t.one, 4)
            else:
                memcpy(entry, t.one, t.item_size)


def one_hot(cnp.ndarray labels, cnp.ndarray one, cnp.ndarray out):
    """Fill out with zeros, and the value `one` at each row's label."""
    cdef Sweep s
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(out), n = cnp.PyArray_SIZE(labels)
    cdef OneHot t = OneHot(
        <int64_t*>data_of(labels), <char*>data_of(out), size,
        size * length(out, cnp.PyArray_NDIM(out) - 1), <char*>data_of(one),
    )
    s.extra = &t
    if n:
        sweep(one_hot_task, &s, n, 0.5 + 0.02 * t.row_size)
    return out


# The rest take C-contiguous arrays of reals, of one shape.

cdef void dot_task(void* shared, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>shared
    cdef Py_ssize_t start, j, stop = chunk_start(s, chunk + 1)
    cdef vec total
    for start from chunk_start(s, chunk) <= start < stop by CHUNK:
        total = splat(0)
        for j from start <= j < min(start + CHUNK, stop) by LANES:
            total = total + load_part(s.a + j, stop - j, 0) * load_part(s.b + j, stop - j, 0)
        s.sums[chunk] += sum_lanes(total)


def dot(cnp.ndarray a, cnp.ndarray b):
    cdef Sweep s
    s.a, s.b = <real*>data_of(a), <real*>data_of(b)
    return sweep(dot_task, &s, cnp.PyArray_SIZE(a), 0.02 * REAL_SIZE)


cdef void combine_task(void* shared, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>shared
    cdef Py_ssize_t j, stop = chunk_start(s, chunk + 1)
    cdef vec alpha = splat(<real>s.alpha), beta = splat(<real>s.beta)
    cdef real* a = s.a
    cdef real* b = s.b
    cdef real* out = s.c
    for j from chunk_start(s, chunk) <= j < stop by LANES:
        store_part(
            out + j, alpha * load_part(a + j, stop - j, 0) + beta * load_part(b + j, stop - j, 0),
            stop - j,
        )


def combine(double alpha, cnp.ndarray a, double beta, cnp.ndarray b, cnp.ndarray out):
    """out = alpha * a + beta * b. Returns out, which may be a or b."""
    cdef Sweep s
    s.alpha, s.a, s.beta, s.b = alpha, <real*>data_of(a), beta, <real*>data_of(b)
    s.c = <real*>data_of(out)
    sweep(combine_task, &s, cnp.PyArray_SIZE(a), 0.03 * REAL_SIZE)
    return out
