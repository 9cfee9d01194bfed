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


cdef enum:
    TARGET_ROWS = 256


cdef struct TargetRows:
    # A run of rows, read in loops long enough for the compiler to vectorise.
    const Loss* loss
    const real* class_weight
    real weights[TARGET_ROWS]  # 0 to the end of the last vector
    real labels[TARGET_ROWS]  # -1 if in another piece of the row
    real sums[TARGET_ROWS]


cdef inline void _read_targets(
    const Loss* shared, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, TargetRows* out,
) noexcept nogil:
    cdef Loss loss = shared[0]
    cdef real scale = <real>loss.scale
    cdef Py_ssize_t i, last = (n_rows - 1) // LANES * LANES
    cdef int64_t label
    cdef int place
    out.loss, out.class_weight = shared, offset(<real*>loss.class_weight, first_class)
    for i from 0 <= i < n_rows by LANES:
        store(out.weights + i, splat(scale))
    store(out.weights + last, only(first_lanes(n_rows - last), splat(scale)))
    store(out.labels + last, splat(-1))
    store(out.sums + last, splat(0))
    for i in range(0 if loss.sample_weight == NULL else n_rows):
        out.weights[i] = <real>(loss.scale * loss.sample_weight[row_at(index, first_row + i)])
    for i in range(0 if loss.labels == NULL else n_rows):
        label = loss.labels[row_at(index, first_row + i)]
        place = <int>(label - first_class)
        out.labels[i] = place if <size_t>(label - first_class) < <size_t>n_classes else -1
        out.weights[i] = 0 if label == loss.ignore_index else out.weights[i]
    for i in range(n_rows if loss.plain and loss.class_weight != NULL else 0):
        if out.labels[i] >= 0:
            out.weights[i] *= loss.class_weight[loss.labels[row_at(index, first_row + i)]]
    for i in range(0 if loss.row_sums == NULL else n_rows):
        out.sums[i] = loss.row_sums[row_at(index, first_row + i)]


cdef void read_targets(
    const Loss* loss, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, TargetRows* out,
) noexcept nogil:
    if index == NULL:
        _read_targets(loss, first_row, NULL, n_rows, first_class, n_classes, out)
    else:
        _read_targets(loss, first_row, index, n_rows, first_class, n_classes, out)


cdef inline Targets targets_at(
    const TargetRows* rows, Py_ssize_t i, Block table, bint plain
) noexcept nogil:
    """The tile that starts at row i of the run."""
    cdef const Loss* loss = rows.loss
    cdef Targets q
    q.label, q.table, q.class_weight = load(rows.labels + i), table, rows.class_weight
    q.weight = q.row_weight = load(rows.weights + i)
    q.floor = splat(0)
    if not plain:
        q.floor = q.weight * splat(<real>(loss.smoothing / loss.n_classes))
        if loss.row_sums != NULL:
            q.floor = q.floor * load(rows.sums + i)
        q.weight = q.weight * splat(<real>(1 - loss.smoothing))
    return q
