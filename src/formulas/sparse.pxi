# Products with CSR rows. The coefficients lie feature by feature, so that each stored value
# meets one short contiguous run of them. Columns may come in any order, and may repeat.
#
# Needs: common, rows.

cdef enum:
    RUN_VECTORS = 6  # classes handled on one visit to a row
    # Rows to look ahead. A row's bounds must have arrived before its values can be asked for.
    BOUNDS_AHEAD = 12
    VALUES_AHEAD = 5
    LINES_AHEAD = 24  # stored values, whose coefficients are fetched early
    CACHED_BYTES = 2 << 20  # of coefficients, up to which that is not worth it


cdef inline bint lies_far(Py_ssize_t n_lines, Py_ssize_t stride) noexcept nogil:
    return n_lines * stride * REAL_SIZE > CACHED_BYTES


cdef inline void prefetch_line(const real* line, Py_ssize_t n) noexcept nogil:
    """Its two ends. The processor finds whatever lies between."""
    prefetch_near(<size_t>line)
    prefetch_near(<size_t>(line + n - 1))


cdef inline Py_ssize_t _place(int j, Py_ssize_t n, int width) noexcept nogil:
    return n - LANES if 0 < j == width - 1 else j * LANES


cdef inline void _add_stored(
    const CRows* x, Py_ssize_t p, const real* coef, Py_ssize_t stride, Py_ssize_t n, int width,
    vec* sums,
) noexcept nogil:
    """A width of 0 is half a vector. The last of several overlaps, to touch no needless line."""
    cdef vec value = splat(value_at(x, p))
    cdef const real* line = coef + column_at(x, p) * stride
    cdef int j
    if width < 2:
        sums[0] = sums[0] + value * (load_part(line, n, 0) if width else load_few(line, n))
        return
    for j in range(width):
        sums[j] = sums[j] + value * load(line + _place(j, n, width))


cdef inline void _gather(
    const CRows* x, Py_ssize_t p, Py_ssize_t stop, const real* coef, Py_ssize_t stride,
    const real* bias, real* out, Py_ssize_t n, int width,
) noexcept nogil:
    """Two sets of sums take turns, so that neither waits for its last addition."""
    cdef vec sums[RUN_VECTORS]
    cdef vec others[RUN_VECTORS]
    cdef Py_ssize_t count = n if width < 2 else LANES, fetched_until = 0
    cdef int j
    if lies_far(x.n_features, stride):
        fetched_until = entry_of(x.starts, x.wide, x.n_stored) - LINES_AHEAD - 1
    for j in range(max(width, 1)):
        sums[j] = splat(0) if bias == NULL else load_part(bias + _place(j, n, width), count, 0)
        others[j] = splat(0)
    while p + 1 < stop:
        prefetch_stream(x, p)
        if p < fetched_until:
            prefetch_line(coef + column_at(x, p + LINES_AHEAD) * stride, n)
            prefetch_line(coef + column_at(x, p + LINES_AHEAD + 1) * stride, n)
        _add_stored(x, p, coef, stride, n, width, sums)
        _add_stored(x, p + 1, coef, stride, n, width, others)
        p += 2
    if p < stop:
        _add_stored(x, p, coef, stride, n, width, sums)
    for j in range(max(width, 1)):
        store_part(out + _place(j, n, width), sums[j] + others[j], count)


cdef inline void add_multiple(real* out, real factor, const real* x, Py_ssize_t n) noexcept nogil:
    """out += factor * x, whose last vector likewise overlaps."""
    cdef Py_ssize_t k, last = n - LANES
    if last < 0:
        store_part(out, load_part(out, n, 0) + splat(factor) * load_part(x, n, 0), n)
        return
    cdef vec end = load(out + last) + splat(factor) * load(x + last)
    for k from 0 <= k < last by LANES:
        store(out + k, load(out + k) + splat(factor) * load(x + k))
    store(out + last, end)


cdef inline void prefetch_stored(const CRows* x, Py_ssize_t i) noexcept nogil:
    """Shuffled rows come in no order that the processor could guess."""
    cdef Py_ssize_t p, start, stop, index_size = 8 if x.wide else 4
    cdef Py_ssize_t value_size = 4 if x.values.type == Stored.FLOAT32 else 8
    if i + BOUNDS_AHEAD < x.n_rows:
        prefetch(<size_t>x.starts + x.index[i + BOUNDS_AHEAD] * index_size)
        start, stop = stored_range(x, i + VALUES_AHEAD)
        for p in range(start, min(stop + 7, start + 48), 8):
            prefetch(<size_t>x.columns + p * index_size)
            prefetch(<size_t>x.values.data + p * value_size)


cdef inline real _dot_stored(
    const CRows* x, Py_ssize_t p, Py_ssize_t stop, const real* coef
) noexcept nogil:
    """Two sums, since one would spend its time waiting for the last addition."""
    cdef real even = 0, odd = 0
    while p + 1 < stop:
        prefetch_stream(x, p)
        even += value_at(x, p) * coef[column_at(x, p)]
        odd += value_at(x, p + 1) * coef[column_at(x, p + 1)]
        p = keep_scalar(p + 2)  # GCC's own gathers take twice as long
    if p < stop:
        even += value_at(x, p) * coef[column_at(x, p)]
    return even + odd


cdef void add_sparse_rows(
    const CRows* rows, Py_ssize_t first, Py_ssize_t n_rows, const real* weights, real* out
) noexcept nogil:
    """out += the sum of weights[i] * row i."""
    cdef CRows x = rows[0]
    cdef Py_ssize_t i, p, start, stop
    cdef real weight
    for i in range(n_rows):
        weight = weights[i]
        start, stop = stored_range(&x, first + i)
        for p in range(start, stop):
            out[column_at(&x, p)] += weight * value_at(&x, p)


cdef inline void _sparse_multiply(
    CRows x, Py_ssize_t first, Py_ssize_t n_rows, const real* coef, Py_ssize_t step,
    const real* biases, Py_ssize_t bias_step, Py_ssize_t n, real* out, Py_ssize_t stride,
) noexcept nogil:
    cdef Py_ssize_t i, k, start, stop, count, width
    cdef real* bias
    cdef const real* b
    for i in range(n_rows):
        if x.index != NULL:
            prefetch_stored(&x, first + i)
        start, stop = stored_range(&x, first + i)
        bias = advanced(<real*>biases, i * bias_step)
        if n == 1:
            out[i * stride] = _dot_stored(&x, start, stop, coef) + first_or_zero(bias)
            continue
        for k from 0 <= k < n by RUN_VECTORS * LANES:
            count = min(n - k, <Py_ssize_t>(RUN_VECTORS * LANES))
            width, b = ceil_div(count, LANES), advanced(bias, k)
            if 2 * count <= LANES:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 0)
            elif width == 1:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 1)
            elif width == 2:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 2)
            elif width == 3:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 3)
            elif width == 4:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 4)
            elif width == 5:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 5)
            else:
                _gather(&x, start, stop, coef + k, step, b, out + i * stride + k, count, 6)


cdef void sparse_multiply(
    const CRows* rows, Py_ssize_t first, Py_ssize_t n_rows, const real* coef, Py_ssize_t step,
    const real* biases, Py_ssize_t bias_step, Py_ssize_t n, real* out, Py_ssize_t stride,
) noexcept nogil:
    """out[i] = biases[i] + row i times coef, (features, n), whose rows are `step` apart."""
    cdef CRows x = rows[0]
    if x.wide:
        _sparse_multiply(x, first, n_rows, coef, step, biases, bias_step, n, out, stride)
    elif x.values.type == Stored.FLOAT32:
        x = stored_as(x, Stored.FLOAT32)
        _sparse_multiply(x, first, n_rows, coef, step, biases, bias_step, n, out, stride)
    else:
        x = stored_as(x, Stored.FLOAT64)
        _sparse_multiply(x, first, n_rows, coef, step, biases, bias_step, n, out, stride)
