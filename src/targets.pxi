# From the arrays that describe a loss to the Targets of one tile.

cdef struct Loss:
    const int64_t* labels  # NULL when the targets are a table
    const double* sample_weight  # NULL for ones
    const real* class_weight  # NULL for ones
    const real* row_sums  # of the table; NULL where smoothing does not need them
    int64_t ignore_index
    Py_ssize_t n_classes
    double smoothing
    double scale
    bint plain  # labels and no smoothing, so that a row has one target and one weight


cdef Loss read_loss(targets, Py_ssize_t n_classes, double scale, list owner) except *:
    """Unpack a softmax_ext._targets.Targets. Its table is the caller's to read."""
    labels, _, sample_weight, class_weight, row_sums, smoothing, ignore_index = <tuple>targets
    return Loss(
        <int64_t*>data_of(labels),
        <double*>data_of(sample_weight),
        as_reals(class_weight, owner),
        as_reals(row_sums, owner),
        ignore_index,
        n_classes,
        smoothing,
        scale,
        labels is not None and smoothing == 0,
    )


cdef inline void _read_targets(
    const Loss* loss, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, Targets* q,
) noexcept nogil:
    cdef real* weights = <real*>&q.weight
    cdef real* labels = <real*>&q.label
    cdef real* floors = <real*>&q.floor
    cdef Py_ssize_t i
    cdef int64_t label
    q.weight = only(first_lanes(n_rows), splat(<real>loss.scale))
    q.label = splat(-1)
    q.floor = splat(1)
    if loss.sample_weight != NULL:
        for i in range(n_rows):
            weights[i] = <real>(loss.scale * loss.sample_weight[row_at(index, first_row + i)])
    if loss.labels != NULL:
        for i in range(n_rows):
            label = loss.labels[row_at(index, first_row + i)]
            # -2 marks an ignored row, and -1 a label in another piece of the row.
            labels[i] = <int>(
                -2 if label == loss.ignore_index
                else label - first_class if <size_t>(label - first_class) < <size_t>n_classes
                else -1
            )
        q.weight = only(differ(q.label, splat(-2)), q.weight)
    q.class_weight = loss.class_weight
    if loss.class_weight != NULL:
        q.class_weight += first_class
        if loss.plain:
            for i in range(n_rows):
                weights[i] *= q.class_weight[<int>labels[i]] if labels[i] >= 0 else 0
    if loss.row_sums != NULL:
        for i in range(n_rows):
            floors[i] = loss.row_sums[row_at(index, first_row + i)]
    q.floor = q.floor * q.weight * splat(<real>(loss.smoothing / loss.n_classes))
    q.row_weight = q.weight
    q.weight = q.weight * splat(<real>(1 - loss.smoothing))


cdef void read_targets(
    const Loss* loss, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, Targets* q,
) noexcept nogil:
    """Fill in q, but for its table, for up to LANES rows and a range of classes."""
    if n_rows == LANES and index == NULL:  # as constants, these let the loops vectorise
        _read_targets(loss, first_row, NULL, LANES, first_class, n_classes, q)
    else:
        _read_targets(loss, first_row, index, n_rows, first_class, n_classes, q)
