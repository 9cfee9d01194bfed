# Bringing one piece of one panel to a thread, and writing its results back.
# Needs: common, copying, layout, tiles, exponentials, targets, job.

cdef struct Panel:
    Window window
    View x, other, out
    bint out_is_scratch
    real* scratch
    Prefetch ahead
    PanelTargets targets


cdef inline Py_ssize_t n_tiles(Window w) noexcept nogil:
    return <size_t>(w.n_rows + LANES - 1) // LANES


cdef inline Tile tile_of(Window w, Py_ssize_t t, bint across) noexcept nogil:
    return Tile(min(<Py_ssize_t>LANES, w.n_rows - t * LANES), w.n_classes, across)


cdef inline View part_of(View x, Py_ssize_t t, bint across) noexcept nogil:
    if x.data != NULL:
        x.data += t * LANES * (1 if across else x.stride)
    return x


cdef inline View scratch_for(const Job* job, const Panel* panel, int k) noexcept nogil:
    return View(panel.scratch + k * job.view_size, job.view_stride)


cdef View view_operand(const Job* job, const Panel* panel, int k, bint read) noexcept nogil:
    """Operand k where it lies, if the tiles can work there, and otherwise in scratch."""
    cdef Window w = panel.window
    cdef View scratch = scratch_for(job, panel, k)
    cdef Matrix m
    if job.layout.operands[k].data == NULL:
        return View(NULL, 0)
    if not job.across and in_place(&job.layout, k, w):
        m = locate(&job.layout, k, w.first_row, w.first_class)
        return View(<real*>m.data, m.row_stride // REAL_SIZE)
    if read:
        copy_window(&job.layout, k, w, scratch, job.across, True)
    return scratch


cdef View masked(
    const Job* job, Window w, View x, View shown, real fill, View out
) noexcept nogil:
    """Returns out, which may be x, after writing x to it, but `fill` wherever `shown` is 0."""
    cdef Tile lines = Tile(w.n_rows, w.n_classes, False)
    cdef Py_ssize_t i, j
    cdef mask hidden
    if job.across:
        lines = Tile(w.n_classes, w.n_rows, False)
    cdef Py_ssize_t last = n_vectors(lines) - 1
    for i in range(lines.n_rows):
        for j in range(last):
            hidden = equal(load(whole_at(lines, shown, i, j)), splat(0))
            store(
                whole_at(lines, out, i, j),
                choose(hidden, splat(fill), load(whole_at(lines, x, i, j))),
            )
        hidden = equal(get(lines, shown, i, last, 0), splat(0))
        put(lines, out, i, last, choose(hidden, splat(fill), get(lines, x, i, last, 0)))
    return out


cdef void _hide(const Job* job, Panel* panel) noexcept nogil:
    """Replace the inputs, wherever the mask is false, by values that add nothing."""
    cdef View shown = view_operand(job, panel, WHERE, True)
    cdef real fill = 0 if is_backward(job.operation) else -INFINITY
    panel.x = masked(job, panel.window, panel.x, shown, fill, scratch_for(job, panel, X))
    if panel.other.data != NULL and not has_targets(job.operation):
        panel.other = masked(
            job, panel.window, panel.other, shown, fill if job.operation == DIVERGENCE else 0,
            scratch_for(job, panel, OTHER),
        )


cdef inline size_t following(const Job* job, int k, Window w) noexcept nogil:
    """Where the window after this one starts, which may be past the array's end."""
    if w.first_class + w.n_classes == job.layout.classes.size:
        return <size_t>locate(&job.layout, k, w.first_row + w.n_rows, 0).data
    return <size_t>locate(&job.layout, k, w.first_row, w.first_class + w.n_classes).data


cdef void open_panel(
    const Job* job, Panel* panel, Py_ssize_t number, Py_ssize_t piece, bint resume
) noexcept nogil:
    """Point at a piece of a panel. With resume, the survey has been here already."""
    cdef Window w
    cdef bint from_out = resume and keeps_exponentials(job.operation)
    w.first_row, w.first_class = number * job.panel_rows, piece * job.piece_classes
    w.n_rows = min(job.panel_rows, job.layout.rows.size - w.first_row)
    w.n_classes = min(job.piece_classes, job.layout.classes.size - w.first_class)
    panel.window = w
    panel.other = view_operand(job, panel, OTHER, True)
    if not from_out:
        panel.x = view_operand(job, panel, X, True)
        if job.layout.operands[WHERE].data != NULL:
            _hide(job, panel)
    panel.out = view_operand(job, panel, OUT, from_out)
    panel.out_is_scratch = panel.out.data == scratch_for(job, panel, OUT).data
    if panel.out_is_scratch and job.across and not from_out:
        panel.out = panel.x  # also scratch, so work in place and use less cache
    panel.ahead.read = panel.ahead.write = following(job, X, w)
    if panel.out_is_scratch or job.operation == LOG_SOFTMAX:
        panel.ahead.write = <size_t>locate(&job.layout, OUT, w.first_row, w.first_class).data
    elif keeps_exponentials(job.operation):
        panel.ahead.write = <size_t>panel.out.data + FETCH_AHEAD
    elif job.layout.operands[OTHER].data != NULL:
        panel.ahead.write = following(job, OTHER, w)
    if has_targets(job.operation):
        read_panel_targets(
            &job.targets, w.first_row, NULL, w.n_rows, w.first_class, w.n_classes, &panel.targets
        )


cdef inline TileTargets targets_of(
    const Panel* panel, Py_ssize_t t, bint across, bint one_hot
) noexcept nogil:
    return tile_targets(&panel.targets, t * LANES, part_of(panel.other, t, across), one_hot)


cdef inline void close_panel(const Job* job, const Panel* panel) noexcept nogil:
    if is_backward(job.operation) and job.layout.operands[WHERE].data != NULL:
        masked(job, panel.window, panel.out, scratch_for(job, panel, WHERE), 0, panel.out)
    if panel.out_is_scratch:
        copy_window(&job.layout, OUT, panel.window, panel.out, job.across, False)
