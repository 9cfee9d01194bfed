"""The softmax family, over any axes of arrays of any layout.

The rows are cut into panels and long rows into pieces, both small enough to stay in cache.
Each operation *surveys* a piece to get its Summary, merges the summaries of a row's pieces,
and *finishes* each piece by writing its results. The cuts depend only on the shape, so the
results do not depend on the number of threads.
"""

include "common.pxi"
include "copying.pxi"
include "layout.pxi"
include "tiles.pxi"
include "targets.pxi"

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* value, cnp.dtype descr, object base)

cdef cnp.dtype REAL_DTYPE = cnp.PyArray_DescrFromType(REAL_TYPE)

cdef enum Operation:
    SOFTMAX
    LOG_SOFTMAX
    LOGSUMEXP
    CROSS_ENTROPY
    CROSS_ENTROPY_GRAD
    NLL_LOSS
    TARGET_MASS
    SOFTMAX_BACKWARD
    LOG_SOFTMAX_BACKWARD

cdef enum:  # operands
    X
    OTHER  # a table of targets, or the forward pass's result
    WHERE
    OUT

cdef enum:
    PANEL = 16384 >> LOG2_REAL_SIZE  # entries in a panel of short rows
    PIECE = 32768 >> LOG2_REAL_SIZE  # entries in a piece of a long row
    MAX_TILES = 16  # in a panel
    SHORT_ROW = 2 * LANES + 8
    MAX_TASKS = 128


cdef struct Job:
    Layout layout
    Operation operation
    Temperature temperature
    Loss loss
    real* row_results  # NULL if not wanted
    bint across
    bint split  # whether threads share the pieces of a row
    Py_ssize_t panel_rows, n_panels, panel_tiles
    Py_ssize_t piece_classes, n_pieces
    Py_ssize_t n_tasks
    Py_ssize_t block_stride, block_size
    real* scratch  # N_OPERANDS blocks for each thread
    Summary* summaries  # for each thread, or each panel if split: (pieces + 1, tiles)
    Sum* totals  # of the row results, for each task


cdef struct Panel:
    # One piece of one panel, as a thread holds it.
    Window window
    Block x, other, out
    bint out_is_scratch
    real* scratch
    Prefetch ahead
    TargetRows targets


cdef inline bint has_peak(Operation operation) noexcept nogil:
    return operation <= CROSS_ENTROPY_GRAD


cdef inline bint has_targets(Operation operation) noexcept nogil:
    return CROSS_ENTROPY <= operation <= TARGET_MASS


cdef inline bint keeps_exponentials(Operation operation) noexcept nogil:
    return operation == SOFTMAX or operation == CROSS_ENTROPY_GRAD


cdef inline Tile tile_of(Window w, Py_ssize_t t, bint across) noexcept nogil:
    return Tile(min(<Py_ssize_t>LANES, w.n_rows - t * LANES), w.n_classes, across)


cdef inline Block part_of(Block b, Py_ssize_t t, bint across) noexcept nogil:
    if b.data != NULL:
        b.data += t * LANES * (1 if across else b.stride)
    return b


cdef inline Block scratch_for(const Job* job, const Panel* panel, int k) noexcept nogil:
    return Block(panel.scratch + k * job.block_size, job.block_stride)


cdef Block view(const Job* job, const Panel* panel, int k, bint read) noexcept nogil:
    """Operand k where it lies, if the tiles can work there, and otherwise in scratch."""
    cdef Window w = panel.window
    cdef Block block = scratch_for(job, panel, k)
    cdef Matrix m
    if job.layout.operands[k].data == NULL:
        return Block(NULL, 0)
    if not job.across and in_place(&job.layout, k, w):
        m = locate(&job.layout, k, w.first_row, w.first_class)
        return Block(<real*>m.data, m.row_stride // REAL_SIZE)
    if read:
        copy_window(&job.layout, k, w, block, job.across, True)
    return block


cdef void hide(const Job* job, Panel* panel) noexcept nogil:
    """Set x to -inf wherever the mask is false."""
    cdef Block shown = view(job, panel, WHERE, True), x = panel.x
    cdef Window w = panel.window
    cdef Py_ssize_t i, j, n = w.n_rows if job.across else w.n_classes
    for i in range(w.n_classes if job.across else w.n_rows):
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
        panel.x = view(job, panel, X, True)
        if job.layout.operands[WHERE].data != NULL:
            hide(job, panel)
    panel.other = view(job, panel, OTHER, True)
    panel.out = view(job, panel, OUT, from_out)
    panel.out_is_scratch = panel.out.data == scratch_for(job, panel, OUT).data
    if panel.out_is_scratch and job.across and not from_out:
        panel.out = panel.x  # also scratch, so work in place and use less cache
    panel.ahead.read = panel.ahead.write = following(job, X, w)
    if panel.out_is_scratch or (job.operation == LOG_SOFTMAX and job.n_pieces == 1):
        panel.ahead.write = <size_t>locate(&job.layout, OUT, w.first_row, w.first_class).data
    elif keeps_exponentials(job.operation) and not job.split:  # another core may be there
        panel.ahead.write = following(job, OUT, w)
    if has_targets(job.operation):
        read_targets(
            &job.loss, w.first_row, NULL, w.n_rows, w.first_class, w.n_classes, &panel.targets
        )


cdef inline Targets targets_of(
    const Panel* panel, Py_ssize_t t, bint across, bint plain
) noexcept nogil:
    return targets_at(&panel.targets, t * LANES, part_of(panel.other, t, across), plain)


cdef inline void close_panel(const Job* job, const Panel* panel) noexcept nogil:
    if panel.out_is_scratch:
        copy_window(&job.layout, OUT, panel.window, panel.out, job.across, False)


cdef inline vec _has_negative(Tile tile, Block x) noexcept nogil:
    """NaN for each row with a negative entry, and 0 for the others."""
    cdef vec flags[LANES]
    cdef Py_ssize_t i, j
    for i in range(n_strips(tile)):
        flags[i] = splat(0)
        for j in range(n_vectors(tile)):
            flags[i] = choose(less(get(tile, x, i, j, 0), splat(0)), splat(NAN), flags[i])
    return per_row(tile, flags, False)


cdef inline void _survey(const Job* job, Panel* panel, Summary* out, bint across) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Temperature temperature = job.temperature
    cdef Window w = panel.window
    cdef Py_ssize_t t, n_tiles = ceil_div(w.n_rows, LANES)
    cdef Prefetch ahead = panel.ahead
    cdef Tile tile
    cdef Block x, e
    cdef Targets q
    ahead.read |= 1  # so that the compiler knows it is not 0
    # One short loop for each step lets the processor overlap the tiles' long latencies.
    for t in range(n_tiles):
        tile, x = tile_of(w, t, across), part_of(panel.x, t, across)
        out[t] = Summary(splat(0), splat(0), splat(0), splat(0))
        if has_peak(operation):
            out[t].peak = find_peak(tile, x)
        elif operation == SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, part_of(panel.other, t, across), True)
        elif operation == LOG_SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, x, False)
        if has_targets(operation) and job.loss.plain:
            q = targets_of(panel, t, across, True)
            compare_with_targets(tile, x, &q, out + t, True)
        elif has_targets(operation):
            q = targets_of(panel, t, across, False)
            compare_with_targets(tile, x, &q, out + t, False)
        if operation == TARGET_MASS:
            out[t].mass = out[t].mass + _has_negative(tile, x)
    if has_peak(operation):
        for t in range(n_tiles):
            tile, x = tile_of(w, t, across), part_of(panel.x, t, across)
            e = part_of(panel.out, t, across)
            if operation == SOFTMAX and all_finite(out[t].peak, tile.n_rows):
                out[t].rest = exponentiate(
                    tile, x, &out[t].peak, temperature, KEEP_ROUGHLY, e, ahead
                )
            elif keeps_exponentials(operation):
                out[t].rest = exponentiate(tile, x, &out[t].peak, temperature, KEEP, e, ahead)
            else:
                out[t].rest = exponentiate(tile, x, &out[t].peak, temperature, SUM, e, ahead)
            ahead.read += LANES * w.n_classes * REAL_SIZE
            ahead.write += LANES * w.n_classes * REAL_SIZE


cdef void survey(const Job* job, Panel* panel, Summary* out) noexcept nogil:
    if job.across:
        _survey(job, panel, out, True)
    else:
        _survey(job, panel, out, False)


cdef inline void _finish(
    const Job* job, Panel* panel, const Summary* piece, const Summary* whole, bint across
) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Temperature temperature = job.temperature
    cdef Py_ssize_t t
    cdef Tile tile
    cdef Block out, x, y
    cdef vec factor
    cdef Targets q
    cdef const Summary* s
    for t in range(ceil_div(panel.window.n_rows, LANES)):
        tile, out, s = tile_of(panel.window, t, across), part_of(panel.out, t, across), whole + t
        if keeps_exponentials(operation):
            factor = possible(s)
            if piece != whole:
                factor = factor * exp_of(below(piece[t].peak, s.peak), temperature)
            if operation == SOFTMAX:
                rescale(tile, out, factor / (splat(1) + s.rest))
            elif job.loss.plain:
                q = targets_of(panel, t, across, True)
                write_loss_gradient(tile, out, factor, &q, s, temperature, True)
            else:
                q = targets_of(panel, t, across, False)
                write_loss_gradient(tile, out, factor, &q, s, temperature, False)
            continue
        x, y = part_of(panel.x, t, across), part_of(panel.other, t, across)
        if operation == LOG_SOFTMAX:
            write_log_probabilities(tile, x, s, temperature, out)
        elif operation == SOFTMAX_BACKWARD:
            map_rows(tile, BACKWARD, x, y, temperature.inverse, s.dot, s.dot, out)
        else:
            map_rows(tile, LOG_BACKWARD, x, y, temperature.inverse, s.dot, s.dot, out)


cdef void finish(
    const Job* job, Panel* panel, const Summary* piece, const Summary* whole
) noexcept nogil:
    if job.across:
        _finish(job, panel, piece, whole, True)
    else:
        _finish(job, panel, piece, whole, False)
    close_panel(job, panel)


cdef void report(const Job* job, Py_ssize_t number, const Summary* s, Sum* total) noexcept nogil:
    """Store and add up the one result of each row in a panel."""
    cdef Py_ssize_t row, first = number * job.panel_rows
    cdef Py_ssize_t stop = min(first + job.panel_rows, job.layout.rows.size)
    cdef vec result
    if job.operation != LOGSUMEXP and not has_targets(job.operation):
        return
    for row from first <= row < stop by LANES:
        if job.operation == LOGSUMEXP:
            result = s.peak + log_one_plus(s.rest)
        elif job.operation == NLL_LOSS:
            result = s.dot
        elif job.operation == TARGET_MASS:
            result = s.mass
        else:
            result = loss_of(s, job.temperature)
        if job.row_results != NULL:
            store_part(job.row_results + row, result, stop - row)
        else:
            add_to(total, only(first_lanes(min(stop - row, <Py_ssize_t>LANES)), result))
        s += 1


cdef inline Summary* summaries_of(const Job* job, Py_ssize_t slot, Py_ssize_t piece) noexcept nogil:
    """Those of a piece, or for piece n_pieces, of the whole rows."""
    return job.summaries + (slot * (job.n_pieces + 1) + piece) * job.panel_tiles


cdef void survey_piece(
    const Job* job, Py_ssize_t number, Py_ssize_t piece, Py_ssize_t slot, int thread
) noexcept nogil:
    cdef Panel panel
    panel.scratch = job.scratch + thread * N_OPERANDS * job.block_size
    open_panel(job, &panel, number, piece, False)
    survey(job, &panel, summaries_of(job, slot, piece))
    if job.n_pieces == 1 and panel.out.data != NULL:
        finish(job, &panel, summaries_of(job, slot, 0), summaries_of(job, slot, 0))
    elif keeps_exponentials(job.operation):
        close_panel(job, &panel)


cdef void finish_piece(
    const Job* job, Py_ssize_t number, Py_ssize_t piece, Py_ssize_t slot, int thread
) noexcept nogil:
    cdef Panel panel
    panel.scratch = job.scratch + thread * N_OPERANDS * job.block_size
    open_panel(job, &panel, number, piece, True)
    finish(job, &panel, summaries_of(job, slot, piece), summaries_of(job, slot, job.n_pieces))


cdef void merge_pieces(
    const Job* job, Py_ssize_t number, Py_ssize_t slot, Sum* total
) noexcept nogil:
    cdef Summary* whole = summaries_of(job, slot, job.n_pieces if job.n_pieces > 1 else 0)
    cdef Py_ssize_t t, n_rows = min(job.panel_rows, job.layout.rows.size - number * job.panel_rows)
    if job.n_pieces > 1:
        for t in range(ceil_div(n_rows, LANES)):
            whole[t] = merge(
                summaries_of(job, slot, 0) + t, job.n_pieces, job.panel_tiles,
                job.temperature, has_peak(job.operation),
            )
    report(job, number, whole, total)


cdef void whole_rows_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>shared
    cdef Sum total = empty_sum()
    cdef Py_ssize_t number, piece
    for number in range(
        share(job.n_panels, task, job.n_tasks), share(job.n_panels, task + 1, job.n_tasks)
    ):
        for piece in range(job.n_pieces):
            survey_piece(job, number, piece, thread, thread)
        merge_pieces(job, number, thread, &total)
        if job.n_pieces > 1 and job.layout.operands[OUT].data != NULL:
            for piece in range(job.n_pieces - 1, -1, -1):  # the latest are still in cache
                finish_piece(job, number, piece, thread, thread)
    job.totals[task] = total


# With too few rows to go round, threads share the pieces, in three rounds.

cdef void survey_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>shared
    survey_piece(job, task // job.n_pieces, task % job.n_pieces, task // job.n_pieces, thread)


cdef void merge_task(void* shared, Py_ssize_t number, int thread) noexcept nogil:
    cdef const Job* job = <Job*>shared
    job.totals[number] = empty_sum()
    merge_pieces(job, number, number, job.totals + number)


cdef void finish_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>shared
    finish_piece(job, task // job.n_pieces, task % job.n_pieces, task // job.n_pieces, thread)


cdef void pick_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    """nll_loss for plain labels, which reads one entry of each row and nothing else."""
    cdef const Job* job = <Job*>shared
    cdef Summary summaries[MAX_TILES]
    cdef Sum total = empty_sum()
    cdef TargetRows q
    cdef Py_ssize_t number, i, n_rows, first
    cdef Matrix entry, x = job.layout.operands[X]
    cdef const int64_t* labels = job.loss.labels
    cdef bint is_matrix = job.layout.rows.count == 1
    for number in range(
        share(job.n_panels, task, job.n_tasks), share(job.n_panels, task + 1, job.n_tasks)
    ):
        first = number * job.panel_rows
        n_rows = min(job.panel_rows, job.layout.rows.size - first)
        read_targets(&job.loss, first, NULL, n_rows, 0, job.loss.n_classes, &q)
        for i in range(n_rows):
            if q.weights[i] != 0:
                entry = (
                    corner(x, first + i, labels[first + i]) if is_matrix
                    else locate(&job.layout, X, first + i, labels[first + i])
                )
                q.weights[i] *= -(<real*>entry.data)[0]
        for i from 0 <= i < n_rows by LANES:
            summaries[i // LANES].dot = load(q.weights + i)
        report(job, number, summaries, &total)
    job.totals[task] = total


cdef void cut(Job* job) noexcept nogil:
    """Choose the way the tiles lie and the sizes of panels and pieces."""
    cdef Py_ssize_t n_rows = job.layout.rows.size, n_classes = job.layout.classes.size
    cdef Matrix x = job.layout.operands[X]
    cdef bint other_axis = by_columns(x, n_rows, n_classes)
    job.across = other_axis or (n_classes < SHORT_ROW and n_rows * LANES > 2 * n_classes)
    if job.across:
        # Along another axis, a panel's width is all that is read at a stretch.
        job.panel_rows = max(PANEL // n_classes, 4 * 16 if other_axis else LANES)
        job.panel_rows = min(job.panel_rows // LANES, <Py_ssize_t>MAX_TILES) * LANES
        job.panel_rows = min(job.panel_rows, round_up(n_rows, LANES))
        job.n_pieces = ceil_div(n_classes, 8 * PIECE // max(job.panel_rows, 64))
        job.piece_classes = ceil_div(n_classes, job.n_pieces)
        job.block_stride = job.panel_rows | LANES  # an odd count spreads over the cache's sets
        job.block_size = job.block_stride * job.piece_classes
    else:
        job.panel_rows = min(max(PANEL // n_classes, 1), <Py_ssize_t>MAX_TILES * LANES, n_rows)
        if LANES < job.panel_rows < n_rows:
            job.panel_rows -= job.panel_rows % LANES
        job.n_pieces = ceil_div(n_classes, PIECE)
        job.piece_classes = job.block_stride = round_up(ceil_div(n_classes, job.n_pieces), LANES)
        job.block_size = job.block_stride * job.panel_rows
    job.block_size = round_up(job.block_size, CACHE_LINE)
    job.n_pieces = ceil_div(n_classes, job.piece_classes)
    cut_rows(job, job.panel_rows)


cdef inline void cut_rows(Job* job, Py_ssize_t panel_rows) noexcept nogil:
    job.panel_rows, job.panel_tiles = panel_rows, ceil_div(panel_rows, LANES)
    job.n_panels = ceil_div(job.layout.rows.size, panel_rows)
    job.n_tasks = min(job.n_panels, <Py_ssize_t>MAX_TASKS)


cdef double execute(
    Job* job, Operation operation, tuple operands, unsigned long long reduced,
    double temperature, row_results,
) except? -1:
    """Run an operation on arrays that are not empty. Returns the sum of its row results."""
    cdef Sum totals[MAX_TASKS]
    cdef Sum total = empty_sum()
    cdef vec small_scratch[512]
    cdef Py_ssize_t task
    cdef list owner
    describe(&job.layout, operands, reduced)
    job.operation, job.temperature = operation, make_temperature(temperature)
    job.row_results, job.totals = <real*>data_of(row_results), totals
    cut(job)

    cdef double nanoseconds = (1.6 / LANES) * job.layout.rows.size * (job.layout.classes.size + 4)
    cdef bint pick = (
        operation == NLL_LOSS and job.loss.plain
        and job.layout.operands[X].type == REAL_TYPE and operands[WHERE] is None
    )
    if pick:
        nanoseconds = 2.0 * job.layout.rows.size
        cut_rows(job, MAX_TILES * LANES)
    cdef Py_ssize_t n_pieces = job.n_panels * job.n_pieces
    cdef int n_threads = team.size(nanoseconds, n_pieces)
    job.split = (
        n_threads > 1 and not pick and job.n_pieces > 1 and job.n_panels % n_threads != 0
        and job.n_panels < min(4 * n_threads, <int>MAX_TASKS)
    )
    cdef Py_ssize_t block_bytes = n_threads * N_OPERANDS * job.block_size * REAL_SIZE
    cdef Py_ssize_t n_bytes = block_bytes + sizeof(Summary) * (
        (job.n_panels if job.split else n_threads) * (job.n_pieces + 1) * job.panel_tiles
    )
    job.scratch = <real*>small_scratch
    if n_bytes > <Py_ssize_t>sizeof(small_scratch):
        owner = []
        job.scratch = <real*>allocate(owner, n_bytes)
    job.summaries = <Summary*>(<char*>job.scratch + block_bytes)

    with nogil:
        if pick:
            team.run(pick_task, job, job.n_tasks, n_threads, nanoseconds)
        elif job.split:
            team.run(survey_task, job, n_pieces, n_threads, nanoseconds)
            team.run(merge_task, job, job.n_panels, 1, 0)
            if job.layout.operands[OUT].data != NULL:
                team.run(finish_task, job, n_pieces, n_threads, nanoseconds)
        else:
            team.run(whole_rows_task, job, job.n_tasks, n_threads, nanoseconds)
    for task in range(job.n_tasks):
        add_to(&total, value_of(totals[task]))
    return sum_lanes(value_of(total))


cpdef softmax(cnp.ndarray x, unsigned long long reduced, bint log, double temperature, where, out):
    cdef Job job
    if out is None:
        out = new_like(x)
    if cnp.PyArray_SIZE(x):
        execute(&job, LOG_SOFTMAX if log else SOFTMAX, (x, None, where, out), reduced,
                temperature, None)
    return out


cpdef logsumexp(cnp.ndarray x, unsigned long long reduced, where):
    cdef Job job
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef int axis, ndim = 0
    for axis in range(cnp.PyArray_NDIM(x)):
        if not reduced >> axis & 1:
            shape[ndim] = length(x, axis)
            ndim += 1
    result = cnp.PyArray_EMPTY(ndim, shape, REAL_TYPE, cnp.PyArray_ISFORTRAN(x))
    if cnp.PyArray_SIZE(x):
        execute(&job, LOGSUMEXP, (x, None, where, None), reduced, 1, result)
    else:
        result.fill(-INFINITY)
    return result if ndim else result[()]


cpdef backward(cnp.ndarray grad, y, int axis, bint log, double temperature, out):
    cdef Job job
    if out is None:
        out = new_like(grad)
    if cnp.PyArray_SIZE(grad):
        execute(&job, LOG_SOFTMAX_BACKWARD if log else SOFTMAX_BACKWARD, (grad, y, None, out),
                1ULL << axis, temperature, None)
    return out


cpdef loss(
    cnp.ndarray x, int axis, bint x_is_log, double temperature, where, targets,
    double scale, row_losses, out,
):
    """Fill row_losses, or else return their sum, and write the gradient to out, if given."""
    cdef Job job
    cdef list owner = []
    cdef real total = 0
    if cnp.PyArray_SIZE(x):
        job.loss = read_loss(targets, length(x, axis), scale, owner)
        total = <real>execute(
            &job, NLL_LOSS if x_is_log else CROSS_ENTROPY if out is None else CROSS_ENTROPY_GRAD,
            (x, targets[1], where, out), 1ULL << axis, temperature, row_losses,
        )
    return PyArray_Scalar(&total, REAL_DTYPE, None)


def table_mass(cnp.ndarray table, int axis, sample_weight, class_weight, row_masses):
    """Fill row_masses with the weighted row sums of a table, or else return their sum.

    A negative entry makes its row NaN.
    """
    cdef Job job
    cdef list owner = []
    if not cnp.PyArray_SIZE(table):
        return 0.0
    job.loss = read_loss(
        (None, table, sample_weight, class_weight, None, 0, 0), length(table, axis), 1, owner
    )
    return execute(&job, TARGET_MASS, (table, table, None, None), 1ULL << axis, 1, row_masses)


# Short cuts for the usual calls, which the package's full checks would outlast when small.
# Each returns None if its arguments need that closer look.

cdef inline bint is_plain(x):
    return (
        cnp.PyArray_CheckExact(x) and cnp.PyArray_TYPE(<cnp.ndarray>x) == REAL_TYPE
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>x)
    )


def plain(int operation, cnp.ndarray x, y, axis, temperature):
    """SOFTMAX, LOG_SOFTMAX or LOGSUMEXP of x; or given its result y, the backward pass."""
    cdef int ndim = cnp.PyArray_NDIM(x)
    if not (
        is_plain(x) and type(axis) is int and -ndim <= axis < ndim
        and type(temperature) is float and 1e-30 < <double>temperature < 1e30
        and (y is None or is_plain(y) and cnp.PyArray_SAMESHAPE(x, y))
    ):
        return None
    cdef int position = (<int>axis + ndim) % ndim
    if y is not None:
        return backward(x, y, position, operation == LOG_SOFTMAX, temperature, None)
    if operation == LOGSUMEXP:
        return logsumexp(x, 1ULL << position, None)
    return softmax(x, 1ULL << position, operation == LOG_SOFTMAX, temperature, None, None)


def plain_loss(cnp.ndarray x, target, int operation):
    """The mean loss of a small batch with int64 labels. operation counts from CROSS_ENTROPY."""
    if not (
        is_plain(x) and cnp.PyArray_NDIM(x) == 2 and 0 < length(x, 0) <= 4096 and length(x, 1) > 1
        and cnp.PyArray_CheckExact(target) and cnp.PyArray_TYPE(target) == cnp.NPY_INT64
        and cnp.PyArray_ISCARRAY_RO(target) and cnp.PyArray_NDIM(target) == 1
        and length(target, 0) == length(x, 0)
    ):
        return None
    cdef const uint64_t* labels = <uint64_t*>data_of(target)
    cdef uint64_t highest = 0
    cdef Py_ssize_t i, n_rows = length(x, 0)
    for i in range(n_rows):
        highest = max(highest, labels[i])
    if highest >= <uint64_t>length(x, 1):
        return None
    operation += CROSS_ENTROPY
    out = new_like(x) if operation == CROSS_ENTROPY_GRAD else None
    targets = target, None, None, None, None, 0.0, -1
    total = loss(x, 1, operation == NLL_LOSS, 1, None, targets, 1.0 / n_rows, None, out)
    return total if out is None else (total, out)
