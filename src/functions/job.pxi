# One call of a function: what it is to do, and how its rows are cut.
# Needs: common, copying, layout, exponentials, targets, ranking.

cdef enum Operation:
    SOFTMAX
    LOG_SOFTMAX
    LOGSUMEXP
    WEIGHTED_LOGSUMEXP
    ENTROPY
    DIVERGENCE
    CROSS_ENTROPY
    CROSS_ENTROPY_GRAD
    NLL_LOSS
    TARGET_MASS
    SOFTMAX_BACKWARD
    LOG_SOFTMAX_BACKWARD
    TOP_K

cdef enum:  # operands
    X
    OTHER  # a table of targets, weights, q's logits, or the forward pass's result
    WHERE
    OUT

cdef enum:
    # Entries in a panel of short rows: 16 KB, so that input and output fit in a 32 KB L1 cache.
    PANEL = 16384 >> LOG2_REAL_SIZE
    PIECE = 65536 >> LOG2_REAL_SIZE  # in a piece of a long row: its set-up is 5% of its time
    ACROSS_PIECE = 4 * PIECE  # the same for all of a panel's rows when they lie across
    MAX_TILES = MAX_PANEL_ROWS >> LOG2_LANES  # in a panel
    SHORT_ROW = 4 * LANES + 8  # below this, to transpose costs less than to leave lanes empty
    SHORT_BACKWARD_ROW = LANES  # the same with three arrays to transpose, and little to compute
    FETCH_AHEAD = 2048  # bytes: what a loop gets through while a line comes from memory
    NARROW = 16  # rows shorter than this have code for their own length
    WIDE_PANEL = 64  # rows of a panel that lies along another axis: several whole cache lines
    MAX_TASKS = 128  # enough to keep many cores even, and few enough for the stack
    EVEN_PANELS = 4  # for each thread, from which whole panels share out evenly enough
    PIECE_FOR_EACH_BEST = 16  # top_k's pieces are at least this many times k, or merging dominates
    LONGEST_PIECE = 1 << 24  # whose entries a float32 can still count


cdef struct Job:
    Layout layout
    Operation operation
    Temperature temperature
    CTargets targets
    real* row_results  # NULL if not wanted
    real* signs  # of WEIGHTED_LOGSUMEXP's sums, or NULL if a negative one gives NaN
    Py_ssize_t k  # this and the next three are top_k's
    Entries best  # (rows, k)
    Entries candidates  # scratch: two lists for each thread
    Py_ssize_t n_candidates  # in a list
    bint across
    bint narrow  # whether narrow.pxi runs the panels
    bint split  # whether threads share the pieces of a row
    Py_ssize_t panel_rows, n_panels, panel_tiles
    Py_ssize_t panel_summaries  # one for each tile, and for a divergence then q's
    Py_ssize_t piece_classes, n_pieces
    Py_ssize_t n_tasks
    Py_ssize_t view_stride, view_size
    real* scratch  # N_OPERANDS views for each thread
    Summary* summaries  # for each thread, or each panel if split: (pieces + 1, panel_summaries)
    Sum* totals  # of the row results, for each task


cdef inline bint has_peak(Operation operation) noexcept nogil:
    return operation not in (NLL_LOSS, TARGET_MASS, SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD)


cdef inline bint has_targets(Operation operation) noexcept nogil:
    return operation in (CROSS_ENTROPY, CROSS_ENTROPY_GRAD, NLL_LOSS, TARGET_MASS)


cdef inline bint is_backward(Operation operation) noexcept nogil:
    return operation in (SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD)


cdef inline bint keeps_exponentials(Operation operation) noexcept nogil:
    return operation in (SOFTMAX, CROSS_ENTROPY_GRAD)


cdef inline void cut_rows(Job* job, Py_ssize_t panel_rows) noexcept nogil:
    job.panel_rows, job.panel_tiles = panel_rows, ceil_div(panel_rows, LANES)
    job.panel_summaries = job.panel_tiles * (2 if job.operation == DIVERGENCE else 1)
    job.n_panels = ceil_div(job.layout.rows.size, panel_rows)
    job.n_tasks = min(job.n_panels, <Py_ssize_t>MAX_TASKS)


cdef inline bint _is_packed(const Layout* layout, int k) noexcept nogil:
    cdef Matrix m = layout.operands[k]
    return m.data == NULL or (
        holds_reals(m) and m.column_stride == REAL_SIZE
        and (layout.rows.size == 1 or m.row_stride == layout.classes.size * REAL_SIZE)
    )


cdef inline bint _is_narrow(const Job* job) noexcept nogil:
    cdef const Layout* layout = &job.layout
    return (
        2 <= layout.classes.size < NARROW and layout.rows.count == layout.classes.count == 1
        and _is_packed(layout, X) and _is_packed(layout, OUT)
        and layout.operands[WHERE].data == NULL
        and (
            job.operation in (SOFTMAX, LOG_SOFTMAX, LOGSUMEXP)
            or (job.operation in (CROSS_ENTROPY, CROSS_ENTROPY_GRAD) and job.targets.one_hot)
        )
    )


cdef void cut(Job* job) noexcept nogil:
    """Choose the way the tiles lie and the sizes of panels and pieces."""
    cdef Py_ssize_t n_rows = job.layout.rows.size, n_classes = job.layout.classes.size
    cdef Matrix x = job.layout.operands[X]
    cdef Py_ssize_t piece = PIECE
    job.narrow = _is_narrow(job)
    if job.narrow:
        job.n_pieces, job.piece_classes, job.view_size = 1, n_classes, 0
        cut_rows(job, min(round_up(n_rows, LANES), <Py_ssize_t>MAX_PANEL_ROWS))
        return
    if job.operation == TOP_K:
        piece = min(max(piece, PIECE_FOR_EACH_BEST * job.k), <Py_ssize_t>LONGEST_PIECE)
    cdef bint other_axis = by_columns(x, n_rows, n_classes) and piece == PIECE
    cdef Py_ssize_t short_row = SHORT_BACKWARD_ROW if is_backward(job.operation) else SHORT_ROW
    job.across = other_axis or (n_classes < short_row and n_rows * LANES > 2 * n_classes)
    if job.across:
        # Along another axis, a panel's width is all that is read at a stretch.
        job.panel_rows = max(PANEL // n_classes, WIDE_PANEL if other_axis else LANES)
        job.panel_rows = min(job.panel_rows // LANES, <Py_ssize_t>MAX_TILES) * LANES
        job.panel_rows = min(job.panel_rows, round_up(n_rows, LANES))
        job.n_pieces = ceil_div(n_classes, ACROSS_PIECE // max(job.panel_rows, <int>WIDE_PANEL))
        job.piece_classes = ceil_div(n_classes, job.n_pieces)
        job.view_stride = job.panel_rows | LANES  # an odd count spreads over the cache's sets
        job.view_size = job.view_stride * job.piece_classes
    else:
        job.panel_rows = min(max(PANEL // n_classes, 1), <Py_ssize_t>MAX_TILES * LANES, n_rows)
        if LANES < job.panel_rows < n_rows:
            job.panel_rows -= job.panel_rows % LANES
        job.n_pieces = ceil_div(n_classes, piece)
        if job.n_pieces > 1:
            job.n_pieces = round_up(job.n_pieces, 2)  # as the number of cores is
        job.piece_classes = job.view_stride = round_up(ceil_div(n_classes, job.n_pieces), LANES)
        job.view_size = job.view_stride * job.panel_rows
    job.view_size = round_up(job.view_size, CACHE_LINE)
    job.n_pieces = ceil_div(n_classes, job.piece_classes)
    cut_rows(job, job.panel_rows)
