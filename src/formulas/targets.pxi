# From the arrays that describe a loss's targets to those of a panel, and then of one tile.
# Needs: common, copying, tiles.

cdef struct CTargets:
    const int64_t* labels  # NULL when the targets are a table, which the caller reads
    const double* sample_weight  # NULL for ones
    const real* class_weight  # NULL for ones
    const real* row_sums  # of the table; NULL where smoothing does not need them
    int64_t ignore_index
    Py_ssize_t n_classes
    double smoothing
    double scale
    bint one_hot  # labels and no smoothing, so that a row has one target and one weight


cdef CTargets unpack_targets(
    Targets targets, Py_ssize_t n_classes, double scale, list owner
) except *:
    return CTargets(
        labels=<int64_t*>data_of(targets.labels),
        sample_weight=<double*>data_of(targets.sample_weight),
        class_weight=as_reals(targets.class_weight, owner),
        row_sums=as_reals(targets.row_sums, owner),
        ignore_index=targets.ignore_index,
        n_classes=n_classes,
        smoothing=targets.smoothing,
        scale=scale,
        one_hot=targets.labels is not None and targets.smoothing == 0,
    )


cdef enum:
    MAX_PANEL_ROWS = 256


cdef struct PanelTargets:
    # Read in loops long enough for the compiler to vectorise.
    const CTargets* targets
    const real* class_weight
    real weights[MAX_PANEL_ROWS]  # 0 to the end of the last vector
    real labels[MAX_PANEL_ROWS]  # -1 if in another piece of the row
    real sums[MAX_PANEL_ROWS]


cdef inline void _read_panel_targets(
    const CTargets* shared, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, PanelTargets* out,
) noexcept nogil:
    cdef CTargets targets = shared[0]
    cdef real scale = <real>targets.scale
    cdef Py_ssize_t i, last = (n_rows - 1) // LANES * LANES
    cdef int64_t label
    cdef int place
    cdef double weight
    out.targets, out.class_weight = shared, advanced(<real*>targets.class_weight, first_class)
    for i from 0 <= i < n_rows by LANES:
        store(out.weights + i, splat(scale))
    store(out.weights + last, only(first_lanes(n_rows - last), splat(scale)))
    store(out.labels + last, splat(-1))
    store(out.sums + last, splat(0))
    if targets.sample_weight != NULL:
        for i in range(n_rows):
            weight = targets.sample_weight[row_at(index, first_row + i)]
            out.weights[i] = <real>(targets.scale * weight)
    if targets.labels != NULL:
        for i in range(n_rows):
            label = targets.labels[row_at(index, first_row + i)]
            place = <int>(label - first_class)
            out.labels[i] = place if <size_t>(label - first_class) < <size_t>n_classes else -1
            out.weights[i] = 0 if label == targets.ignore_index else out.weights[i]
    if targets.one_hot and targets.class_weight != NULL:
        for i in range(n_rows):
            if out.labels[i] >= 0:
                out.weights[i] *= targets.class_weight[targets.labels[row_at(index, first_row + i)]]
    if targets.row_sums != NULL:
        for i in range(n_rows):
            out.sums[i] = targets.row_sums[row_at(index, first_row + i)]


cdef void read_panel_targets(
    const CTargets* targets, Py_ssize_t first_row, const Py_ssize_t* index, Py_ssize_t n_rows,
    Py_ssize_t first_class, Py_ssize_t n_classes, PanelTargets* out,
) noexcept nogil:
    if index == NULL:
        _read_panel_targets(targets, first_row, NULL, n_rows, first_class, n_classes, out)
    else:
        _read_panel_targets(targets, first_row, index, n_rows, first_class, n_classes, out)


cdef struct TileTargets:
    # The weighted, smoothed target of class k is
    # class_weight[k] * (weight * (table[k] or k == label) + floor).
    vec weight
    vec floor
    vec label
    vec row_weight  # `weight` before smoothing took its share
    View table  # NULL for labels
    const real* class_weight  # NULL for ones


cdef inline TileTargets tile_targets(
    const PanelTargets* rows, Py_ssize_t i, View table, bint one_hot
) noexcept nogil:
    """The tile that starts at row i of the panel."""
    cdef const CTargets* targets = rows.targets
    cdef TileTargets q
    q.label, q.table, q.class_weight = load(rows.labels + i), table, rows.class_weight
    q.weight = q.row_weight = load(rows.weights + i)
    q.floor = splat(0)
    if not one_hot:
        q.floor = q.weight * splat(<real>(targets.smoothing / targets.n_classes))
        if targets.row_sums != NULL:
            q.floor = q.floor * load(rows.sums + i)
        q.weight = q.weight * splat(<real>(1 - targets.smoothing))
    return q


cdef inline vec target_at(
    Tile tile, const TileTargets* q, Py_ssize_t line, Py_ssize_t j, vec classes, bint one_hot
) noexcept nogil:
    """Vector j of a line's targets. `classes` numbers the class in each lane."""
    cdef vec target = for_line(tile, &q.weight, line)
    if one_hot or q.table.data == NULL:
        target = only(equal(classes, for_line(tile, &q.label, line)), target)
    else:
        target = target * get(tile, q.table, line, j, 0)
    if one_hot:
        return target
    target = target + for_line(tile, &q.floor, line)
    if q.class_weight != NULL and tile.across:
        target = target * splat(q.class_weight[j])
    elif q.class_weight != NULL:
        target = target * load_part(q.class_weight + j * LANES, tile.n_classes - j * LANES, 0)
    return target if tile.across else only(less(classes, splat(tile.n_classes)), target)
