# A copy of sparse rows that goes column by column, within each run of rows.
# Needs: common, sweep, rows.

cdef enum:
    VALUES_PER_CURSOR = 2  # at least, to repay a part's own cursors


cdef struct Transposition:
    # Threads share a run by cutting its rows into parts, which has no effect on the result.
    CRows x
    Py_ssize_t run, n_parts
    int64_t* starts  # for each run and column
    int64_t* cursors  # for each part and column: first its count, and then where its values go
    real* values
    void* places
    bint wide


cdef inline (Py_ssize_t, Py_ssize_t) rows_of_part(
    const Transposition* t, Py_ssize_t task
) noexcept nogil:
    """Counted from the start of its run."""
    cdef Py_ssize_t part = task % t.n_parts, n = min(t.run, t.x.n_rows - task // t.n_parts * t.run)
    return share(n, part, t.n_parts), share(n, part + 1, t.n_parts)


cdef void count_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Transposition t = (<Transposition*>shared)[0]
    cdef int64_t* counts = t.cursors + task * t.x.n_features
    cdef Py_ssize_t i, p, start, stop, low, high, first = task // t.n_parts * t.run
    low, high = rows_of_part(&t, task)
    memset(counts, 0, t.x.n_features * sizeof(int64_t))
    for i in range(low, high):
        start, stop = stored_range(&t.x, first + i)
        for p in range(start, stop):
            counts[column_at(&t.x, p)] += 1


cdef double line_up_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """In some columns, put each part's values after the last one's, and leave each run's count."""
    cdef Transposition t = (<Transposition*>job)[0]
    cdef Py_ssize_t task, j, d = t.x.n_features
    cdef int64_t* totals
    cdef int64_t* counts
    for task in range(ceil_div(t.x.n_rows, t.run) * t.n_parts):
        totals, counts = t.starts + 1 + task // t.n_parts * d, t.cursors + task * d
        for j in range(start, stop):
            counts[j], totals[j] = totals[j], totals[j] + counts[j]
    return 0


cdef void fill_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Transposition t = (<Transposition*>shared)[0]
    cdef int64_t* cursors = t.cursors + task * t.x.n_features
    cdef const int64_t* starts = t.starts + task // t.n_parts * t.x.n_features
    cdef Py_ssize_t i, j, p, start, stop, low, high, place, first = task // t.n_parts * t.run
    low, high = rows_of_part(&t, task)
    for j in range(t.x.n_features):
        cursors[j] += starts[j]
    for i in range(low, high):
        start, stop = stored_range(&t.x, first + i)
        for p in range(start, stop):
            place = cursors[column_at(&t.x, p)]
            cursors[column_at(&t.x, p)] = place + 1
            t.values[place] = value_at(&t.x, p)
            if t.wide:
                (<int64_t*>t.places)[place] = i
            else:
                (<int32_t*>t.places)[place] = <int32_t>i


def transpose_runs(Rows rows not None, Py_ssize_t run):
    """The values, columns and row starts of a CSR matrix: the runs' transposes, stacked."""
    cdef list owner = []
    cdef Transposition t
    t.x, t.run = unpack_rows(rows, owner), run
    cdef Py_ssize_t n_runs = ceil_div(t.x.n_rows, run), d = t.x.n_features
    cdef double n_values = t.x.n_rows * t.x.per_row, nanoseconds = n_values * PICK_COST
    t.n_parts = max(1, min(
        ceil_div(4 * (team.most() - 1), max(n_runs, 1)),  # so that the threads finish together
        <Py_ssize_t>(n_values / (VALUES_PER_CURSOR * n_runs * d + 1)),
    ))
    cdef Py_ssize_t n_tasks = n_runs * t.n_parts
    cdef cnp.npy_intp size = n_runs * d + 1
    starts = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
    t.starts = <int64_t*>data_of(starts)
    t.cursors = <int64_t*>allocate(owner, n_tasks * d * sizeof(int64_t))
    with nogil:
        run_tasks(count_task, &t, n_tasks, nanoseconds)
    sweep(line_up_loop, &t, d, n_tasks * COPY_COST)
    size = starts.cumsum(out=starts)[size - 1]
    t.wide = max(size, run) >= 1LL << 31
    values = cnp.PyArray_EMPTY(1, &size, REAL_TYPE, 0)
    places = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64 if t.wide else cnp.NPY_INT32, 0)
    t.values, t.places = <real*>data_of(values), data_of(places)
    with nogil:
        run_tasks(fill_task, &t, n_tasks, nanoseconds)
    del owner[:]  # the cursors, to make room for a narrower copy of the starts
    return values, places, starts.astype(places.dtype, copy=False)
