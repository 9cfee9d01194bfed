# The total weight of each class's labels.
# Needs: common, parts.

cdef enum:
    MAX_MASS_PARTS = 32
    LABELS_PER_SUM = 64  # in a part, to repay its own sum for each class


cdef struct Masses:
    const int64_t* labels
    const double* weights  # NULL for ones
    const Py_ssize_t* index
    Py_ssize_t n_rows, n_parts, stride
    real* sums  # (parts, stride)


cdef void mass_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef Masses s = (<Masses*>shared)[0]
    cdef real* sums = s.sums + part * s.stride
    cdef Py_ssize_t i, row
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        row = row_at(s.index, i)
        if s.labels[row] >= 0:
            sums[s.labels[row]] += 1 if s.weights == NULL else <real>s.weights[row]


def label_masses(cnp.ndarray labels, weights, chosen, cnp.npy_intp n_classes):
    """`np.bincount` for the chosen rows, or for all. A negative label is ignored."""
    cdef list owner = []
    cdef Masses s
    s.labels, s.weights = <int64_t*>data_of(labels), <double*>data_of(weights)
    s.index = <Py_ssize_t*>data_of(chosen)
    s.n_rows, s.stride = length(labels if chosen is None else chosen, 0), round_up(n_classes, 16)
    s.n_parts = min(<Py_ssize_t>MAX_MASS_PARTS, 1 + s.n_rows // (LABELS_PER_SUM * s.stride + 1))
    s.sums = <real*>allocate_zeros(owner, s.n_parts * s.stride * REAL_SIZE)
    out = cnp.PyArray_EMPTY(1, &n_classes, REAL_TYPE, 0)
    cdef Parts parts = Parts(s.sums, s.n_parts, s.stride, n_classes, <real*>data_of(out))
    with nogil:
        run_tasks(mass_task, &s, s.n_parts, s.n_rows * WEIGH_LABEL_COST)
        add_parts(&parts)
    return out
