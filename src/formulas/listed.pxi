# Products with rows that are listed by address, and may hold either float type.
#
# With few outputs, a copy of chosen or converted rows would take as long as the products.
#
# Needs: common, copying, products.

cdef enum:
    DOT_ROWS = 4
    DOT_OUTPUTS = 3 * (N_REGISTERS >> 4)  # so that the sums, their coef and one entry fill them


cdef struct RowList:
    const char** rows  # the last is repeated to the end of its GROUP
    const char** ahead  # as many to prefetch, for one output
    Py_ssize_t n_rows, n_features
    const real* shift  # NULL for none, as it must be for several outputs
    bint converts  # whether they hold the other float type; for several outputs, only float32


cdef inline void list_rows(
    Matrix m, const Py_ssize_t* index, Py_ssize_t first, Py_ssize_t n_rows, const char** out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_rows):
        out[i] = corner(m, row_at(index, first + i), 0).data
    for i in range(n_rows, round_up(n_rows, GROUP)):
        out[i] = out[n_rows - 1]


cdef inline void _dot_step(
    vec* sums, const char** rows, const real* coef, Py_ssize_t stride, Py_ssize_t j,
    Py_ssize_t remaining, bint converts, int height,
) noexcept nogil:
    cdef vec factors[DOT_OUTPUTS]
    cdef vec entry
    cdef int k, r
    for k in range(height):
        factors[k] = held(load_part(coef + k * stride + j, remaining, 0))
    for r in range(DOT_ROWS):
        entry = held(load_float_row(rows[r], j, remaining, converts))
        for k in range(height):
            sums[k * DOT_ROWS + r] = sums[k * DOT_ROWS + r] + factors[k] * entry


cdef inline void _dot_group(
    const Product* p, const RowList* x, Py_ssize_t k0, Py_ssize_t i0, Ahead* ahead, bint converts,
    int height,
) noexcept nogil:
    """`height` outputs of a GROUP of rows."""
    cdef vec results[DOT_OUTPUTS][GROUP]
    cdef vec sums[DOT_OUTPUTS * DOT_ROWS]
    cdef const char* rows[DOT_ROWS]
    cdef const real* coef = p.left + k0 * p.left_row
    cdef Py_ssize_t j, first, stride = p.left_row, d = x.n_features, rest = <size_t>d % LANES
    cdef Py_ssize_t count = min(<Py_ssize_t>GROUP, x.n_rows - i0)
    cdef vec zero = held(splat(0))  # or GCC calls memset, and keeps the sums in memory
    cdef vec start
    cdef real* out
    cdef Stream stream
    cdef int k, r
    for first from 0 <= first < round_up(count, LANES) by DOT_ROWS:
        for k in range(height):  # in loops short enough to be unrolled
            for r in range(DOT_ROWS):
                sums[k * DOT_ROWS + r] = zero
        if first < count:
            for r in range(DOT_ROWS):
                rows[r] = x.rows[i0 + first + r]
            stream = take_stream(ahead, d // LANES, coef)
            for j from 0 <= j < d - rest by LANES:
                prefetch(stream.address)
                stream.address += stream.step
                _dot_step(sums, rows, coef, stride, j, LANES, converts, height)
            if rest:
                _dot_step(sums, rows, coef, stride, d - rest, rest, converts, height)
        for k in range(height):
            for r in range(DOT_ROWS):
                results[k][first + r] = sums[k * DOT_ROWS + r]
    for k in range(height):
        for j from 0 <= j < count by LANES:
            out = p.out + (k0 + k) * p.out_row + i0 + j
            start = load(out) if p.add else splat(0 if p.bias == NULL else p.bias[k0 + k])
            store(out, sum_each(&results[k][j]) + start)


cdef inline void _dot_listed(
    const Product* p, const RowList* x, Py_ssize_t m, Ahead* ahead, bint converts
) noexcept nogil:
    cdef Py_ssize_t i, height, k = 0
    while k < m:
        height = next_size(m - k, DOT_OUTPUTS)
        for i from 0 <= i < x.n_rows by GROUP:
            if height == 2:
                _dot_group(p, x, k, i, ahead, converts, 2)
            elif height == 3:
                _dot_group(p, x, k, i, ahead, converts, 3)
            elif DOT_OUTPUTS > 3 and height == 4:
                _dot_group(p, x, k, i, ahead, converts, 4)
            elif DOT_OUTPUTS > 3 and height == 5:
                _dot_group(p, x, k, i, ahead, converts, 5)
            elif DOT_OUTPUTS > 3:
                _dot_group(p, x, k, i, ahead, converts, 6)
        k += height


cdef void dot_listed(const Product* p, const RowList* x, Py_ssize_t m, Ahead* ahead) noexcept nogil:
    """out = start + left xᵀ by dot products, for m > 1 rows of left. Writes whole vectors."""
    if REAL_BITS == 64 and x.converts:
        _dot_listed(p, x, m, ahead, True)
    else:
        _dot_listed(p, x, m, ahead, False)


cdef void multiply_listed(
    const Product* p, const RowList* x, Py_ssize_t m, Ahead* ahead
) noexcept nogil:
    """`multiply`, with x as the right operand."""
    if REAL_BITS == 64 and x.converts:
        multiply_reading(p, m, x.n_features, ahead, x.rows, CONVERTED)
    else:
        multiply_reading(p, m, x.n_features, ahead, x.rows, LISTED)
