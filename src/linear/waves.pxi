# Running a pass: its waves, their blocks and their panels.
# Needs: common, copying, rows, products, listed, cache, scatter, pass, planning, layer,
# predictions, curvature, losses, sums, by_tile.

cdef inline Ahead rows_ahead(const Pass* s, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const CRows* x = &s.given.x
    cdef Py_ssize_t pace = s.plan.pace
    cdef Matrix m = x.values
    cdef Py_ssize_t row_bytes = x.n_features * m.column_stride
    if not 0 < row_bytes <= m.row_stride:
        return Ahead(NULL, NULL, 0, 0, 0, 0, 0, 0)
    if x.index == NULL and row_bytes == m.row_stride:  # as good as one long row
        row_bytes *= stop - first
        stop = min(first + 1, stop)
        return Ahead(m.data, NULL, first, stop, m.row_stride, row_bytes, 0, pace)
    row_bytes += CACHE_LINE - REAL_SIZE  # since a row may start anywhere in a line
    return Ahead(m.data, x.index, first, stop, m.row_stride, row_bytes, 0, pace)


cdef inline View batch_rows(const Pass* s) noexcept nogil:
    """BY_CLASS: where all of the wave's rows can be read, once its blocks have run."""
    if readable_in_place(&s.given.x, s.wave.first + s.wave.n_rows):
        return view_rows(&s.given.x, s.wave.first, s.wave.n_rows, NULL)
    return View(s.space.batch, padded(s.given.x.n_features))


cdef inline void view_panel(const Pass* s, Panel* panel) noexcept nogil:
    cdef const CRows* x = &s.given.x
    cdef Py_ssize_t before = panel.first - s.wave.first
    if s.plan.summing != BY_CLASS:
        panel.x = view_rows(x, panel.first, panel.n_rows, panel.copied)
        return
    panel.z, panel.x = s.space.residuals + before, batch_rows(s)
    panel.x.data += before * panel.x.stride
    if not readable_in_place(x, s.wave.first + s.wave.n_rows):
        copy_rows(x, panel.first, panel.n_rows, panel.x.data, panel.x.stride)


cdef inline void list_panel(const Pass* s, Panel* panel) noexcept nogil:
    cdef const CRows* x = &s.given.x
    cdef RowList* listed = &panel.listed
    listed.n_rows, listed.n_features = panel.n_rows, x.n_features
    if s.plan.views:
        listed.shift, listed.converts = NULL, False
        list_rows(matrix_in(panel.x), NULL, 0, panel.n_rows, listed.rows)
    else:
        listed.shift, listed.converts = x.shift, not holds_reals(x.values)
        list_rows(x.values, x.index, panel.first, panel.n_rows, listed.rows)


cdef inline void open_panel(const Pass* s, Panel* panel, Py_ssize_t upcoming) noexcept nogil:
    """Bring dense rows to where the products can read them, and note which come next."""
    cdef const CRows* x = &s.given.x
    if s.plan.views:
        view_panel(s, panel)
    if s.plan.by_dots:
        list_panel(s, panel)
    if s.given.n_outputs == 1:
        upcoming = min(upcoming, x.n_rows - panel.n_rows)
        list_rows(x.values, x.index, upcoming, panel.n_rows, panel.listed.ahead)
    else:
        panel.ahead = rows_ahead(s, upcoming, min(upcoming + s.plan.panel_rows, x.n_rows))


cdef inline void run_panel(const Pass* s, Panel* panel, bint add) noexcept nogil:
    cdef Mode mode = s.given.mode
    cdef bint has_cache = s.wanted.cache != NULL
    cdef float* cache = NULL
    if mode == PREDICT:
        compute_logits(s, panel)
        write_predictions(s, panel)
        return
    if has_cache:
        cache = cached_at(s.wanted.cache, s.given.n_classes, panel.first)
    elif mode != LOSS or s.wanted.variances:
        cache = panel.cached
    if mode == LOSS or not has_cache:
        compute_logits(s, panel)
        take_loss(s, panel, cache)
    if mode == CURVATURE:
        forward(s, panel, s.given.direction)
        multiply_by_hessian(s, panel, cache)
    elif mode == CENTROIDS:
        write_variances(s, panel, cache)
    backward(s, panel, add)


cdef inline Py_ssize_t block_start(const Wave* wave, Py_ssize_t block) noexcept nogil:
    cdef Py_ssize_t n_groups = ceil_div(wave.n_rows, GROUP)
    return wave.first + min(GROUP * share(n_groups, block, wave.n_blocks), wave.n_rows)


cdef void run_block(const Pass* s, Py_ssize_t block, int thread) noexcept nogil:
    cdef const Plan* plan = &s.plan
    cdef const Wave* wave = &s.wave
    cdef Py_ssize_t start = block_start(wave, block), stop = block_start(wave, block + 1)
    cdef Py_ssize_t first, upcoming
    cdef const char* addresses[2][TALLEST_PANEL]
    cdef Panel panel
    panel.listed.rows, panel.listed.ahead = addresses[0], addresses[1]
    panel.block, panel.x = block, View(NULL, 0)
    panel.z = s.space.scratch + thread * plan.scratch_size
    panel.table = panel.z + plan.z_size
    panel.cached = <float*>(panel.z + 2 * plan.z_size)
    panel.spare = panel.z + 3 * plan.z_size
    panel.copied = panel.spare + plan.spare_size
    if wave.fresh:
        memset(s.space.tallies + block, 0, sizeof(Tally))
        memset(intercept_sums(s, block), 0, 2 * s.given.n_classes * sizeof(vec))
    for first from start <= first < stop by plan.panel_rows:
        panel.first, panel.n_rows = first, min(plan.panel_rows, stop - first)
        upcoming = first + panel.n_rows
        if upcoming == stop and (block + 1) % wave.task_blocks == 0:
            # This thread is likely to have the same share of the next batch.
            upcoming = block_start(wave, block + 1 - wave.task_blocks) + wave.n_rows
        if not s.given.x.sparse:
            open_panel(s, &panel, upcoming)
        run_panel(s, &panel, first > start or not wave.fresh)


cdef void blocks_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Pass* s = <Pass*>shared
    cdef Py_ssize_t block, count = s.wave.task_blocks, first = task * count
    for block in range(first, first + count):
        run_block(s, block, thread)
    if s.plan.summing == BY_BLOCK:
        add_blocks(
            s, block_gradient(s, first), s.given.n_outputs * s.plan.gradient_stride, 1, count
        )


cdef inline void run_stage(
    const Pass* s, Task task, void* job, Py_ssize_t n_tasks, int n_threads, double nanoseconds
) noexcept nogil:
    """`team.run`, whose look at the floating-point mode is a tenth of the smallest step."""
    if s.given.flushing and n_tasks == 1 and nanoseconds < WORTH_A_THREAD:
        task(job, 0, 0)
    else:
        team.run(task, job, n_tasks, n_threads, nanoseconds)


cdef void run_wave(Pass* s, Py_ssize_t first, Py_ssize_t n_rows, bint fresh) noexcept nogil:
    """Run the blocks. Sparse residuals are left for the caller to scatter."""
    cdef double nanoseconds = n_rows * s.plan.row_nanoseconds
    cdef Py_ssize_t n_blocks = count_blocks(&s.plan, n_rows)
    cdef int n_threads = min(team.size(nanoseconds, n_blocks), s.plan.n_threads)
    cdef bint only_wave = fresh and n_rows < s.plan.wave_rows
    s.wave = Wave(first=first, n_rows=n_rows, n_blocks=n_blocks, task_blocks=1, fresh=fresh)
    if only_wave and nanoseconds < UNEVEN and n_blocks % n_threads == 0:
        s.wave.task_blocks = n_blocks // n_threads
    s.space.scatter.first, s.space.scatter.n_rows = first, n_rows
    run_stage(s, blocks_task, s, n_blocks // s.wave.task_blocks, n_threads, nanoseconds)


cdef Py_ssize_t run_pass(Pass* s, Py_ssize_t first, Py_ssize_t n_rows) except -1 nogil:
    """Run over some rows, which must be at least one. Returns the number of blocks used."""
    cdef Py_ssize_t start, n_blocks = 0, wave_rows = s.plan.wave_rows
    for start from first <= start < first + n_rows by wave_rows:
        if start > first:
            with gil:
                PyErr_CheckSignals()
        run_wave(s, start, min(wave_rows, first + n_rows - start), start == first)
        n_blocks = max(n_blocks, s.wave.n_blocks)
        if s.plan.summing == BY_COLUMN:
            gather_by_column(&s.space.scatter, &s.given.by_column, start // wave_rows)
        elif s.plan.summing == SCATTERED:
            scatter(&s.space.scatter)
        elif s.plan.summing == BY_TILE:
            sum_by_tile(s)
    return n_blocks
