# Class indices: their total weight, and their one-hot rows.
# Needs: common, labels, sweep.

cdef enum:
    CLEARED_BYTES = 4096  # at a time, so that the ones are written while those are in L1


cdef struct Labels:
    const int64_t* labels
    const double* sample_weight
    const double* class_weight
    size_t n_classes
    int64_t ignore_index


cdef double mass_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Labels t = (<Labels*>job)[0]
    cdef Py_ssize_t i, count
    cdef double weight, total = 0, lost = 0, rounded
    count = count_labels(t.labels + start, stop - start, t.n_classes, t.ignore_index)
    if count < 0:
        return NAN
    if t.sample_weight == NULL and t.class_weight == NULL:
        return count
    for i in range(start, stop):
        if t.labels[i] != t.ignore_index:
            weight = 1 if t.sample_weight == NULL else t.sample_weight[i]
            weight *= 1 if t.class_weight == NULL else t.class_weight[t.labels[i]]
            rounded = total + weight
            lost += (total - rounded) + weight
            total = rounded
    return total + lost


def label_mass(Targets targets not None, size_t n_classes):
    """The total weight of the labels that count, or NaN if one is out of range."""
    cdef Labels t = Labels(
        <int64_t*>data_of(targets.labels), <double*>data_of(targets.sample_weight),
        <double*>data_of(targets.class_weight), n_classes, targets.ignore_index,
    )
    cdef bint weighted = t.sample_weight != NULL or t.class_weight != NULL
    cdef double cost = WEIGH_LABEL_COST if weighted else COUNT_LABEL_COST
    return sweep(mass_loop, &t, cnp.PyArray_SIZE(targets.labels), cost)


cdef struct OneHot:
    const int64_t* labels
    char* out
    Py_ssize_t item_size, row_size
    const char* one


cdef double one_hot_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef OneHot t = (<OneHot*>job)[0]
    cdef Py_ssize_t i, first, run = CLEARED_BYTES // t.row_size + 1
    cdef char* entry
    for first from start <= first < stop by run:
        memset(t.out + first * t.row_size, 0, min(run, stop - first) * t.row_size)
        for i in range(first, min(first + run, stop)):
            entry = t.out + i * t.row_size + t.labels[i] * t.item_size
            if t.item_size == 8:  # a constant size compiles to one move
                memcpy(entry, t.one, 8)
            elif t.item_size == 4:
                memcpy(entry, t.one, 4)
            else:
                memcpy(entry, t.one, t.item_size)
    return 0


def one_hot(cnp.ndarray labels, cnp.ndarray one, cnp.ndarray out):
    """Fill out with zeros, and the value `one` at each row's label."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(out), n = cnp.PyArray_SIZE(labels)
    cdef OneHot t = OneHot(
        <int64_t*>data_of(labels), <char*>data_of(out), size,
        size * length(out, out.ndim - 1), <char*>data_of(one),
    )
    if n:
        sweep(one_hot_loop, &t, n, COPY_COST + FILL_BYTE_COST * t.row_size)
    return out
