# The gradient for sparse rows: Xᵀ times the residuals of a wave, shared out by feature.
# Needs: common, rows, sparse.

from libc.stdlib cimport qsort

cdef enum:
    MAX_SHARES = 64
    N_SAMPLED = 128  # stored values whose columns decide where the shares end
    COLUMN_OVERHEAD = 4  # of starting on a column, counted in stored values


cdef struct Scatter:
    # out[j] += factor * scale[j] * sum over i of X[i, j] * residuals[i]
    const CRows* x
    Py_ssize_t first, n_rows
    const real* residuals
    Py_ssize_t stride
    real* out  # (features, n)
    Py_ssize_t n
    real factor
    bint clears  # whether to start from zeros, this once
    const real* scale  # NULL for ones
    Py_ssize_t bounds[MAX_SHARES + 1]


cdef void scatter_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    # Each task owns a range of columns and adds to each in row order, so where the ranges
    # end has no effect on the result.
    cdef const Scatter* s = <Scatter*>shared
    cdef CRows x = s.x[0]
    cdef size_t low = s.bounds[task], span = s.bounds[task + 1] - s.bounds[task]
    cdef Py_ssize_t mine[256]
    cdef Py_ssize_t i, p, q, column, start, stop, count, n = s.n
    cdef const real* residual
    cdef real* line
    cdef real value
    if s.clears:
        memset(s.out + low * n, 0, span * n * REAL_SIZE)
    for i in range(s.n_rows):
        start, stop = stored_range(&x, s.first + i)
        residual = s.residuals + i * s.stride
        while start < stop:
            count = 0
            for p in range(start, min(start + 256, stop)):  # without a branch to mispredict
                mine[count] = p
                count += <size_t>column_at(&x, p) - low < span
            start += 256
            if n > 1 and lies_far(x.n_features, n):
                for q in range(count):
                    prefetch_line(s.out + column_at(&x, mine[q]) * n, n)
            for q in range(count):
                column = column_at(&x, mine[q])
                value = s.factor * value_at(&x, mine[q])
                if s.scale != NULL:
                    value *= s.scale[column]
                line = s.out + column * n
                if n == 1:
                    line[0] += value * residual[0]
                else:
                    add_multiple(line, value, residual, n)


cdef int _ascending(const void* a, const void* b) noexcept nogil:
    return ((<Py_ssize_t*>a)[0] > (<Py_ssize_t*>b)[0]) - ((<Py_ssize_t*>a)[0] < (<Py_ssize_t*>b)[0])


cdef void scatter(Scatter* s) noexcept nogil:
    cdef Py_ssize_t sampled[N_SAMPLED]
    cdef Py_ssize_t i, start, stop, n_sampled = 0
    cdef double nanoseconds = s.n_rows * s.x.per_row * SCATTER_COST * (1 + <double>s.n / LANES)
    cdef int n_shares = team.size(nanoseconds / 4, MAX_SHARES)  # each reads all of the columns
    if n_shares > 1:
        for i in range(N_SAMPLED):
            start, stop = stored_range(s.x, s.first + share(s.n_rows, i, N_SAMPLED))
            if start < stop:  # 37 is coprime to 64, so this takes from every part of the rows
                sampled[n_sampled] = column_at(s.x, start + share(stop - start, i * 37 % 64, 64))
                n_sampled += 1
    qsort(sampled, n_sampled, sizeof(Py_ssize_t), _ascending)
    for i in range(n_shares):
        s.bounds[i] = sampled[share(n_sampled, i, n_shares)] if i and n_sampled else 0
    s.bounds[n_shares] = s.x.n_features
    team.run(scatter_task, s, n_shares, n_shares, nanoseconds)
    s.clears = False


cdef void transposed_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Scatter* s = <Scatter*>shared
    cdef Py_ssize_t first = s.bounds[task]
    cdef real* out = s.out + first * s.n
    sparse_multiply(
        s.x, s.first + first, s.bounds[task + 1] - first, s.residuals, s.stride,
        NULL if s.clears else out, s.n, s.n, out, s.n,
    )


cdef inline Py_ssize_t stored_start(const CRows* columns, Py_ssize_t j) noexcept nogil:
    return entry_of(columns.starts, columns.wide, j)


cdef void gather_by_column(
    const Scatter* job, const CRows* columns, Py_ssize_t wave
) noexcept nogil:
    """What `scatter` gives, but several times faster, from a transposed copy of the wave."""
    cdef Scatter s = job[0]
    cdef Py_ssize_t i, before, j = 0, d = s.x.n_features
    s.x, s.first, s.clears = columns, wave * d, wave == 0
    cdef Py_ssize_t start = stored_start(columns, s.first)
    cdef Py_ssize_t work = stored_start(columns, s.first + d) - start + COLUMN_OVERHEAD * d
    for i in range(MAX_SHARES):
        before = start + share(work, i, MAX_SHARES)
        while j < d and stored_start(columns, s.first + j) + COLUMN_OVERHEAD * j < before:
            j = min(j + 16, d)
        s.bounds[i] = j
    s.bounds[MAX_SHARES] = d
    run_tasks(transposed_task, &s, MAX_SHARES, work * SCATTER_COST * (1 + <double>s.n / LANES))
