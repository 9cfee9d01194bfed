# Bringing one piece of one panel to a thread, and writing its results back.
# Needs: common, copying, layout, tiles, exponentials, targets, job.

cdef struct Panel:
    Window window
    View x, other, out
    bint out_is_scratch
    real* scratch
    Prefetch ahead
    PanelTargets targets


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


cdef void hide(const Job* job, Panel* panel) noexcept nogil:
    """Set x to -inf wherever the mask is false."""
    cdef View shown = view_operand(job, panel, WHERE, True), x = panel.x
    cdef Window w = panel.window
    cdef Py_ssize_t i, j, n = w.n_rows if job.across else w.n_classes
    cdef Py_ssize_t n_outer = w.n_classes if job.across else w.n_rows
    for i in range(n_outer):
        for j from 0 <= j < n by LANES:
            store(shown.data + i * shown.stride + j, choose(
                equal(load(shown.data + i * shown.stride + j), splat(0)),
                splat(-INFINITY),
                load_part(x.data + i * x.stride + j, n - j, 0),
            ))
    panel.x = shown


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
    if not from_out:
        panel.x = view_operand(job, panel, X, True)
        if job.layout.operands[WHERE].data != NULL:
            hide(job, panel)
    panel.other = view_operand(job, panel, OTHER, True)
    panel.out = view_operand(job, panel, OUT, from_out)
    panel.out_is_scratch = panel.out.data == scratch_for(job, panel, OUT).data
    if panel.out_is_scratch and job.across and not from_out:
        panel.out = panel.x  # also scratch, so work in place and use less cache
    panel.ahead.read = panel.ahead.write = following(job, X, w)
    if panel.out_is_scratch or (job.operation == LOG_SOFTMAX and job.n_pieces == 1):
        panel.ahead.write = <size_t>locate(&job.layout, OUT, w.first_row, w.first_class).data
    elif keeps_exponentials(job.operation) and not job.split:  # another core may be there
        panel.ahead.write = following(job, OUT, w)
    if has_targets(job.operation):
        read_panel_targets(
            &job.targets, w.first_row, NULL, w.n_rows, w.first_class, w.n_classes, &panel.targets
        )


cdef inline TileTargets targets_of(
    const Panel* panel, Py_ssize_t t, bint across, bint one_hot
) noexcept nogil:
    return tile_targets(&panel.targets, t * LANES, part_of(panel.other, t, across), one_hot)


cdef inline void close_panel(const Job* job, const Panel* panel) noexcept nogil:
    if panel.out_is_scratch:
        copy_window(&job.layout, OUT, panel.window, panel.out, job.across, False)
