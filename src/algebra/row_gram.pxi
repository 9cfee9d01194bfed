# X Xᵀ times a matrix, for sparse X. Each column gathers from its rows and scatters back to them,
# so nothing as large as the coefficients is ever stored.
#
# Needs: common, rows, crew.

cdef enum:
    MAX_ROW_GRAM_TASKS = 32
    VALUES_PER_ROW = 16  # in a part, to repay clearing and adding up its own sums


cdef struct RowGram:
    CRows by_column  # the stacked transposes of runs of rows
    Py_ssize_t n_rows, n_features, n_outputs, n_parts
    Py_ssize_t* cuts  # each part's first column
    const real* given  # (rows, outputs)
    const double* weights  # for each feature, or NULL for 1
    real* strips  # the same as (strips, rows, LANES): a strip is a vector's width of outputs
    real* sums  # (strips, parts, rows, LANES)
    real* coef  # (features, outputs). Unless NULL, Xᵀ times the matrix is all that is wanted.
    real* out


cdef inline void _through_columns(RowGram s, CRows x, Py_ssize_t task) noexcept nogil:
    cdef Py_ssize_t k = task // s.n_parts * LANES, part = task % s.n_parts, d = s.n_features
    cdef Py_ssize_t j, run, p, start, stop, n_runs = x.n_rows // d, run_size = x.n_features * LANES
    cdef const real* given
    cdef real* sums = s.sums + task * s.n_rows * LANES
    cdef real* line
    cdef vec total, other
    x.index = NULL  # which lets the compiler drop the test
    if s.coef == NULL:
        memset(sums, 0, s.n_rows * LANES * REAL_SIZE)
    for j in range(s.cuts[part], s.cuts[part + 1]):
        total = other = splat(0)
        for run in range(n_runs):
            start, stop = stored_range(&x, run * d + j)
            given = s.strips + k * s.n_rows + run * run_size
            for p in range(start, stop):  # the two sums take turns, so that neither waits
                prefetch_stream(&x, p)
                total, other = other, total + splat(value_at(&x, p)) * load(
                    given + column_at(&x, p) * LANES
                )
        total = total + other
        if s.weights != NULL:
            total = total * splat(<real>s.weights[j])
        if s.coef != NULL:
            store_part(s.coef + j * s.n_outputs + k, total, s.n_outputs - k)
            continue
        for run in range(n_runs):
            start, stop = stored_range(&x, run * d + j)
            for p in range(start, stop):
                line = sums + run * run_size + column_at(&x, p) * LANES
                store(line, load(line) + splat(value_at(&x, p)) * total)


cdef void through_columns_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef RowGram s = (<RowGram*>shared)[0]
    if s.by_column.wide:
        _through_columns(s, s.by_column, task)
    elif s.by_column.values.type == Stored.FLOAT32:
        _through_columns(s, stored_as(s.by_column, Stored.FLOAT32), task)
    else:
        _through_columns(s, stored_as(s.by_column, Stored.FLOAT64), task)


cdef void to_strips_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const RowGram* s = <RowGram*>shared
    cdef Py_ssize_t i, k, n = s.n_outputs
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        for k from 0 <= k < n by LANES:
            store(s.strips + k * s.n_rows + i * LANES, load_part(s.given + i * n + k, n - k, 0))


cdef void from_strips_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const RowGram* s = <RowGram*>shared
    cdef Py_ssize_t i, k, other, n = s.n_outputs
    cdef const real* sums
    cdef vec total
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        for k from 0 <= k < n by LANES:
            sums, total = s.sums + k * s.n_parts * s.n_rows + i * LANES, splat(0)
            for other in range(s.n_parts):
                total = total + load(sums + other * s.n_rows * LANES)
            store_part(s.out + i * n + k, total, n - k)


cdef void cut_columns(RowGram* s) noexcept nogil:
    """Into parts with equal shares of the first run's values."""
    cdef const CRows* x = &s.by_column
    cdef Py_ssize_t part, low, high, middle, total = entry_of(x.starts, x.wide, s.n_features)
    for part in range(s.n_parts):
        low, high = 0, s.n_features
        while low < high:
            middle = (low + high) // 2
            if entry_of(x.starts, x.wide, middle) < share(total, part, s.n_parts):
                low = middle + 1
            else:
                high = middle
        s.cuts[part] = low
    s.cuts[s.n_parts] = s.n_features


def through_columns(
    Rows rows not None, cnp.ndarray given, cnp.ndarray out, *, cnp.ndarray weights, bint back
):
    """out = W Xᵀ given, or if `back`, X W Xᵀ given. The rows must have `by_column`.

    W is the diagonal of the weights, which are float64, or None for 1.
    """
    cdef list owner = []
    cdef RowGram s
    s.by_column, s.n_features = unpack_rows(rows.by_column, owner), rows.n_features
    s.n_rows, s.n_outputs = length(given, 0), length(given, 1)
    s.given, s.out = <real*>data_of(given), <real*>data_of(out)
    s.weights = <double*>data_of(weights)
    s.coef = NULL if back else s.out
    cdef Py_ssize_t n_strips = ceil_div(s.n_outputs, LANES), size = s.n_rows * LANES
    cdef double n_values = length(rows.by_column.values, 0)
    s.n_parts = 1
    while (
        2 * s.n_parts * n_strips <= MAX_ROW_GRAM_TASKS
        and 2 * s.n_parts * VALUES_PER_ROW * s.n_rows <= n_values
    ):
        s.n_parts *= 2
    cdef Py_ssize_t n_tasks = n_strips * s.n_parts
    cdef double nanoseconds = n_strips * (2 * n_values * SCATTER_COST + s.n_features * ROW_COST)
    s.cuts = <Py_ssize_t*>allocate(owner, (s.n_parts + 1) * sizeof(Py_ssize_t))
    s.strips, s.sums = allocate_reals(owner, n_strips * size), allocate_reals(owner, n_tasks * size)
    cdef Crew crew = new_crew(team.size(nanoseconds, n_tasks))
    with nogil:
        cut_columns(&s)
        run_tasks(to_strips_task, &s, s.n_parts, n_strips * s.n_rows * SHORT_ROW_COST)
        run_step(&crew, through_columns_task, &s, n_tasks, nanoseconds / n_tasks)
        if back:
            run_tasks(from_strips_task, &s, s.n_parts, n_tasks * size * READ_COST)
    return out
