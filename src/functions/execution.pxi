# Sharing out a job's panels and pieces among the threads.
# Needs: common, copying, layout, exponentials, targets, ranking, job, panels, narrow,
# selection, operations.

cdef enum:
    SMALL_SCRATCH = 32768  # bytes on the stack, since to allocate takes as long as a small call
    WORTH_RELEASING = 1000  # nanoseconds of work, beside which releasing the GIL costs little


cdef inline Summary* summaries_of(const Job* job, Py_ssize_t slot, Py_ssize_t piece) noexcept nogil:
    """Those of a piece, or for piece n_pieces, of the whole rows."""
    return job.summaries + (slot * (job.n_pieces + 1) + piece) * job.panel_summaries


cdef void survey_piece(
    const Job* job, Py_ssize_t number, Py_ssize_t piece, Py_ssize_t slot, int thread
) noexcept nogil:
    cdef Panel panel
    panel.scratch = job.scratch + thread * N_OPERANDS * job.view_size
    open_panel(job, &panel, number, piece, False)
    survey(job, &panel, summaries_of(job, slot, piece))
    if job.operation == TOP_K:
        select_best(job, &panel, summaries_of(job, slot, piece), thread)
    elif job.n_pieces == 1 and panel.out.data != NULL:
        finish(job, &panel, summaries_of(job, slot, 0), summaries_of(job, slot, 0))
    elif keeps_exponentials(job.operation):
        close_panel(job, &panel)


cdef void finish_piece(
    const Job* job, Py_ssize_t number, Py_ssize_t piece, Py_ssize_t slot, int thread
) noexcept nogil:
    cdef Panel panel
    panel.scratch = job.scratch + thread * N_OPERANDS * job.view_size
    open_panel(job, &panel, number, piece, True)
    finish(job, &panel, summaries_of(job, slot, piece), summaries_of(job, slot, job.n_pieces))


cdef void merge_pieces(
    const Job* job, Py_ssize_t number, Py_ssize_t slot, Sum* total
) noexcept nogil:
    cdef Summary* whole = summaries_of(job, slot, job.n_pieces if job.n_pieces > 1 else 0)
    cdef Py_ssize_t first = number * job.panel_rows
    cdef Py_ssize_t n_rows = min(job.panel_rows, job.layout.rows.size - first)
    if job.n_pieces > 1:
        merge_summaries(job, summaries_of(job, slot, 0), n_rows, whole)
    report(job, first, n_rows, whole, total)


cdef void whole_rows_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>shared
    cdef Sum total = empty_sum()
    cdef Py_ssize_t number, piece
    for number in range(
        share(job.n_panels, task, job.n_tasks), share(job.n_panels, task + 1, job.n_tasks)
    ):
        if job.narrow:
            run_narrow(job, number, summaries_of(job, thread, 0))
        else:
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
    """nll_loss for one-hot targets, which reads one entry of each row and nothing else."""
    cdef const Job* job = <Job*>shared
    cdef Summary summaries[MAX_TILES]
    cdef Sum total = empty_sum()
    cdef PanelTargets q
    cdef Py_ssize_t number, i, n_rows, first
    cdef Matrix entry, x = job.layout.operands[X]
    cdef const int64_t* labels = job.targets.labels
    cdef bint is_matrix = job.layout.rows.count == 1
    for number in range(
        share(job.n_panels, task, job.n_tasks), share(job.n_panels, task + 1, job.n_tasks)
    ):
        first = number * job.panel_rows
        n_rows = min(job.panel_rows, job.layout.rows.size - first)
        read_panel_targets(&job.targets, first, NULL, n_rows, 0, job.targets.n_classes, &q)
        for i in range(n_rows):
            if q.weights[i] != 0:
                entry = (
                    corner(x, first + i, labels[first + i]) if is_matrix
                    else locate(&job.layout, X, first + i, labels[first + i])
                )
                q.weights[i] *= -(<real*>entry.data)[0]
        for i from 0 <= i < n_rows by LANES:
            summaries[i // LANES].dot = load(q.weights + i)
        report(job, first, n_rows, summaries, &total)
    job.totals[task] = total


cdef list allocate_scratch(Job* job, int n_threads, void* small):
    """Returns the memory's owner, or None if `small`, of SMALL_SCRATCH bytes, is enough."""
    cdef Py_ssize_t n_slots = job.n_panels if job.split else n_threads
    cdef Py_ssize_t n_summaries = n_slots * (job.n_pieces + 1) * job.panel_summaries
    cdef Py_ssize_t n_reals = n_threads * N_OPERANDS * job.view_size
    job.n_candidates = max(job.piece_classes, job.k) + LANES if job.operation == TOP_K else 0
    cdef Py_ssize_t n_entries = 2 * n_threads * job.n_candidates
    cdef Py_ssize_t n_bytes = (
        n_summaries * sizeof(Summary) + n_reals * REAL_SIZE + n_entries * ENTRY_SIZE
    )
    cdef list owner = [] if n_bytes > SMALL_SCRATCH else None
    job.summaries = <Summary*>(small if owner is None else allocate(owner, n_bytes))
    job.scratch = <real*>(job.summaries + n_summaries)
    job.candidates.indices = <int64_t*>(job.scratch + n_reals)
    job.candidates.values = <real*>(job.candidates.indices + n_entries)
    return owner


cdef void run_job(Job* job, bint pick, int n_threads, double nanoseconds) noexcept nogil:
    cdef Py_ssize_t n_pieces = job.n_panels * job.n_pieces
    if job.split:
        team.run(survey_task, job, n_pieces, n_threads, nanoseconds)
        team.run(merge_task, job, job.n_panels, 1, 0)
        if job.layout.operands[OUT].data != NULL:
            team.run(finish_task, job, n_pieces, n_threads, nanoseconds)
    else:
        team.run(pick_task if pick else whole_rows_task, job, job.n_tasks, n_threads, nanoseconds)


cdef double execute(
    Job* job, Operation operation, x, other, where, out, uint64_t reduced, double temperature,
    row_results,
) except? -1:
    """Run an operation on arrays that are not empty. With targets, returns the rows' total.

    The caller sets the job's targets, signs, k and best, if the operation has them.
    """
    cdef Sum totals[MAX_TASKS]
    cdef Sum total = empty_sum()
    cdef vec small_scratch[SMALL_SCRATCH >> (LOG2_LANES + LOG2_REAL_SIZE)]
    cdef Py_ssize_t task
    describe(&job.layout, (x, other, where, out), reduced)
    job.operation = operation
    # The usual one is worked out by the compiler.
    job.temperature = make_temperature(1) if temperature == 1 else make_temperature(temperature)
    job.row_results, job.totals = <real*>data_of(row_results), totals
    cut(job)

    cdef double nanoseconds = SOFTMAX_COST * job.layout.rows.size * (
        job.layout.classes.size + ROW_OVERHEAD
    ) * (3 if operation == DIVERGENCE else 1)  # two exponentials and a series
    cdef bint pick = (
        operation == NLL_LOSS and job.targets.one_hot
        and holds_reals(job.layout.operands[X]) and where is None
    )
    if pick:
        nanoseconds = PICK_COST * job.layout.rows.size
        cut_rows(job, MAX_TILES * LANES)
    cdef Py_ssize_t n_pieces = job.n_panels * job.n_pieces
    cdef bint in_order = operation == TOP_K  # a row's pieces, which then stay with one thread
    cdef int n_threads = team.size(nanoseconds, job.n_panels if in_order else n_pieces)
    job.split = (
        n_threads > 1 and not pick and not in_order and job.n_pieces > 1
        and job.n_panels % n_threads != 0
        and job.n_panels < min(EVEN_PANELS * n_threads, <int>MAX_TASKS)
    )
    _owner = allocate_scratch(job, n_threads, small_scratch)

    if nanoseconds < WORTH_RELEASING:
        run_job(job, pick, n_threads, nanoseconds)
    else:
        with nogil:
            run_job(job, pick, n_threads, nanoseconds)
    if not has_targets(operation):
        return 0
    for task in range(job.n_tasks):
        add_to(&total, value_of(totals[task]))
    return sum_lanes(value_of(total))
