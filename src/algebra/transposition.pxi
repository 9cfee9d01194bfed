# A copy of sparse rows that goes column by column, within each run of rows.
# Needs: common, rows.

cdef struct Transposition:
    CRows x
    Py_ssize_t run
    int64_t* cursors  # for each run and column: first its count, and then where its next value goes
    real* values
    void* places
    bint wide


cdef void count_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Transposition t = (<Transposition*>shared)[0]
    cdef int64_t* counts = t.cursors + task * t.x.n_features
    cdef Py_ssize_t i, p, start, stop
    for i in range(task * t.run, min((task + 1) * t.run, t.x.n_rows)):
        start, stop = stored_range(&t.x, i)
        for p in range(start, stop):
            counts[column_at(&t.x, p)] += 1


cdef void fill_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Transposition t = (<Transposition*>shared)[0]
    cdef int64_t* cursors = t.cursors + task * t.x.n_features
    cdef Py_ssize_t i, p, start, stop, place, first = task * t.run
    for i in range(min(t.run, t.x.n_rows - first)):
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
    cdef Py_ssize_t n_runs = ceil_div(t.x.n_rows, run)
    cdef double nanoseconds = t.x.n_rows * t.x.per_row * PICK_COST
    cdef cnp.npy_intp size = n_runs * t.x.n_features + 1
    starts = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
    t.cursors = <int64_t*>data_of(starts) + 1
    with nogil:
        run_tasks(count_task, &t, n_runs, nanoseconds)
    cursors = starts.cumsum(out=starts)
    size = cursors[size - 1]
    t.wide = max(size, run) >= 1LL << 31
    starts = cursors.astype("i8" if t.wide else "i4")
    values = cnp.PyArray_EMPTY(1, &size, REAL_TYPE, 0)
    places = cnp.PyArray_EMPTY(1, &size, cnp.PyArray_TYPE(starts), 0)
    t.cursors = <int64_t*>data_of(cursors)
    t.values, t.places = <real*>data_of(values), data_of(places)
    with nogil:
        run_tasks(fill_task, &t, n_runs, nanoseconds)
    return values, places, starts
