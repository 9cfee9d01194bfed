# Products with CSR rows. The coefficients lie feature by feature, so that each stored value
# meets one short contiguous run of them. Columns may come in any order, and may repeat.

from libc.stdlib cimport qsort

cdef enum:
    RUN_VECTORS = 6  # classes handled on one visit to a row
    MAX_SHARES = 64
    N_SAMPLED = 128


cdef inline void _gather(
    const Rows* x, Py_ssize_t start, Py_ssize_t stop, const real* coef, Py_ssize_t stride,
    const real* bias, real* out, Py_ssize_t n, int width,
) noexcept nogil:
    cdef vec sums[RUN_VECTORS]
    cdef vec value
    cdef const real* line
    cdef Py_ssize_t p, count, last = n - (width - 1) * LANES
    cdef int j
    for j in range(width):
        sums[j] = splat(0) if bias == NULL else load_part(bias + j * LANES, n - j * LANES, 0)
    for p in range(start, stop):
        value, line = splat(value_at(x, p)), coef + column_at(x, p) * stride
        for j in range(width):
            count = LANES if j < width - 1 else last
            sums[j] = sums[j] + value * load_part(line + j * LANES, count, 0)
    for j in range(width):
        store_part(out + j * LANES, sums[j], LANES if j < width - 1 else last)


cdef inline void prefetch_stored(const Rows* x, Py_ssize_t i) noexcept nogil:
    """Shuffled rows come in no order that the processor could guess."""
    cdef Py_ssize_t p, start, stop, index_size = 8 if x.wide else 4
    cdef Py_ssize_t value_size = 4 if x.values.type == cnp.NPY_FLOAT else 8
    if i + 12 < x.n_rows:
        prefetch(<size_t>x.starts + x.index[i + 12] * index_size)
        start, stop = stored_range(x, i + 5)
        for p in range(start, min(stop + 7, start + 48), 8):
            prefetch(<size_t>x.columns + p * index_size)
            prefetch(<size_t>x.values.data + p * value_size)


cdef void sparse_multiply(
    const Rows* rows, Py_ssize_t first, Py_ssize_t n_rows, const real* coef, Py_ssize_t step,
    const real* biases, Py_ssize_t bias_step, Py_ssize_t n, real* out, Py_ssize_t stride,
) noexcept nogil:
    """out[i] = biases[i] + row i times coef, (features, n), whose rows are `step` apart."""
    cdef Rows x = rows[0]
    cdef Py_ssize_t i, k, p, start, stop, width
    cdef real total
    cdef real* bias
    cdef const real* b
    for i in range(n_rows):
        if x.index != NULL:
            prefetch_stored(&x, first + i)
        start, stop = stored_range(&x, first + i)
        bias = offset(<real*>biases, i * bias_step)
        if n == 1:
            total = 0 if bias == NULL else bias[0]
            for p in range(start, stop):
                total += value_at(&x, p) * coef[column_at(&x, p) * step]
            out[i * stride] = total
            continue
        for k from 0 <= k < n by RUN_VECTORS * LANES:
            width, b = ceil_div(n - k, LANES), offset(bias, k)
            if width == 1:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 1)
            elif width == 2:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 2)
            elif width == 3:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 3)
            elif width == 4:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 4)
            elif width == 5:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 5)
            else:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, n - k, 6)


cdef struct Scatter:
    # out[j] += factor * scale[j] * sum over i of X[i, j] * residuals[i]
    const Rows* x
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
    cdef Rows x = s.x[0]
    cdef size_t low = s.bounds[task], span = s.bounds[task + 1] - s.bounds[task]
    cdef Py_ssize_t mine[256]
    cdef Py_ssize_t i, k, p, q, column, start, stop, count, n = s.n
    cdef const real* residual
    cdef real* line
    cdef real value
    cdef vec term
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
            for q in range(count):
                column = column_at(&x, mine[q])
                value = s.factor * value_at(&x, mine[q])
                if s.scale != NULL:
                    value *= s.scale[column]
                line = s.out + column * n
                if n == 1:
                    line[0] += value * residual[0]
                    continue
                for k from 0 <= k < n by LANES:
                    term = splat(value) * load_part(residual + k, n - k, 0)
                    store_part(line + k, load_part(line + k, n - k, 0) + term, n - k)


cdef int _ascending(const void* a, const void* b) noexcept nogil:
    return ((<Py_ssize_t*>a)[0] > (<Py_ssize_t*>b)[0]) - ((<Py_ssize_t*>a)[0] < (<Py_ssize_t*>b)[0])


cdef void scatter(Scatter* s) noexcept nogil:
    cdef Py_ssize_t sampled[N_SAMPLED]
    cdef Py_ssize_t i, start, stop, n_sampled = 0
    cdef double nanoseconds = s.n_rows * s.x.per_row * (1 + <double>s.n / LANES)
    cdef int n_shares = team.size(nanoseconds / 4, MAX_SHARES)  # each reads all of the columns
    for i in range(N_SAMPLED if n_shares > 1 else 0):
        start, stop = stored_range(s.x, s.first + share(s.n_rows, i, N_SAMPLED))
        if start < stop:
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


cdef void gather_by_column(const Scatter* job, const Rows* columns, Py_ssize_t wave) noexcept nogil:
    """What `scatter` gives, but several times faster, from a transposed copy of the wave."""
    cdef Scatter s = job[0]
    cdef Py_ssize_t i, before, j = 0, d = s.x.n_features
    s.x, s.first, s.clears = columns, wave * d, wave == 0
    cdef Py_ssize_t start = stored_range(columns, s.first)[0]
    cdef Py_ssize_t work = stored_range(columns, s.first + d - 1)[1] - start + 4 * d
    for i in range(MAX_SHARES):
        before = start + share(work, i, MAX_SHARES)
        while j < d and stored_range(columns, s.first + j)[0] + 4 * j < before:
            j = min(j + 16, d)
        s.bounds[i] = j
    s.bounds[MAX_SHARES] = d
    run_tasks(transposed_task, &s, MAX_SHARES, work * (1 + <double>s.n / LANES))
