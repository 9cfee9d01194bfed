# Matrix products on operands that are in cache, on one thread.
# Needs: common.

cdef enum:
    REGISTER_ROWS = 6
    REGISTER_VECTORS = N_REGISTERS >> 3  # so that the sums and a row of `right` fill them
    REGISTER_COLUMNS = REGISTER_VECTORS * LANES
    DOT_ROWS = 4
    DOT_COLUMNS = 3 * (N_REGISTERS >> 4)


cdef struct Ahead:
    # Rows that will be needed next, to be prefetched a cache line at a time while we multiply.
    const char* data
    const Py_ssize_t* index
    Py_ssize_t row, stop, row_stride, row_bytes, done


cdef struct Product:
    # out = start + left right, where start is out itself if `add`, or else bias[i] in row i, or 0.
    # The rows of `right` are read to the end of their last vector.
    const real* left
    Py_ssize_t left_row, left_step  # left[i, p] is at i * left_row + p * left_step
    const real* right
    Py_ssize_t right_row
    real* out
    Py_ssize_t out_row
    Py_ssize_t depth
    bint add
    const real* bias


cdef inline size_t take_lines(Ahead* ahead, Py_ssize_t n_lines, const void* idle) noexcept nogil:
    """Where to prefetch the next n_lines from: `idle`, already cached, once all are done."""
    if ahead == NULL or ahead.row >= ahead.stop:
        return <size_t>idle
    cdef Py_ssize_t row = ahead.row if ahead.index == NULL else ahead.index[ahead.row]
    cdef size_t address = <size_t>ahead.data + row * ahead.row_stride + ahead.done
    ahead.done += n_lines * CACHE_LINE
    if ahead.done >= ahead.row_bytes:
        ahead.row += 1
        ahead.done = 0
    return address


cdef inline void _multiply_in_registers(
    const Product* p, Py_ssize_t i0, Py_ssize_t j0, Py_ssize_t n, Ahead* ahead,
    int n_rows, int width,
) noexcept nogil:
    """n_rows rows by `width` vectors of out, with the sums held in registers."""
    cdef vec sums[REGISTER_ROWS][REGISTER_VECTORS]
    cdef vec row[REGISTER_VECTORS]
    cdef vec factor
    cdef const real* left = p.left + i0 * p.left_row
    cdef const real* right = p.right + j0
    cdef real* out = p.out + i0 * p.out_row + j0
    cdef Py_ssize_t _step, remaining, left_row = p.left_row, left_step = p.left_step
    cdef Py_ssize_t right_row = p.right_row, out_row = p.out_row, depth = p.depth
    cdef bint add = p.add
    cdef size_t line = take_lines(ahead, depth, left)
    cdef Py_ssize_t line_step = 0 if line == <size_t>left else CACHE_LINE
    cdef int i, j
    for i in range(n_rows):
        for j in range(width):
            sums[i][j] = splat(0 if p.bias == NULL else p.bias[i0 + i])
    for _step in range(depth):
        prefetch(line)
        line += line_step
        for j in range(width):
            row[j] = load(right + j * LANES)
        for i in range(n_rows):
            factor = splat(left[i * left_row])
            for j in range(width):
                sums[i][j] = sums[i][j] + factor * row[j]
        left += left_step
        right += right_row
    for i in range(n_rows):
        for j in range(width):
            remaining = LANES if j < width - 1 else n - j0 - j * LANES
            if add:
                sums[i][j] = sums[i][j] + load_part(out + i * out_row + j * LANES, remaining, 0)
            store_part(out + i * out_row + j * LANES, sums[i][j], remaining)


cdef inline Py_ssize_t next_size(Py_ssize_t remaining, Py_ssize_t most) noexcept nogil:
    """The last two steps share what is left, since a thin one would idle the multipliers."""
    if remaining <= most:
        return remaining
    return (remaining + 1) // 2 if remaining < 2 * most else most


cdef inline void _multiply_columns(
    const Product* p, Py_ssize_t m, Py_ssize_t j, Py_ssize_t n, Ahead* ahead, int width
) noexcept nogil:
    cdef Py_ssize_t i = 0, height
    while i < m:
        height = next_size(m - i, REGISTER_ROWS)
        if height == 6:
            _multiply_in_registers(p, i, j, n, ahead, 6, width)
        elif height == 5:
            _multiply_in_registers(p, i, j, n, ahead, 5, width)
        elif height == 4:
            _multiply_in_registers(p, i, j, n, ahead, 4, width)
        elif height == 3:
            _multiply_in_registers(p, i, j, n, ahead, 3, width)
        elif height == 2:
            _multiply_in_registers(p, i, j, n, ahead, 2, width)
        else:
            _multiply_in_registers(p, i, j, n, ahead, 1, width)
        i += height


cdef void multiply(const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead) noexcept nogil:
    """Compute m rows and n columns of out. Some columns of right stay cached while left goes by."""
    cdef Py_ssize_t j = 0, width
    while j < n:
        width = next_size(ceil_div(n - j, LANES), REGISTER_VECTORS)
        if width == REGISTER_VECTORS:
            _multiply_columns(p, m, j, n, ahead, REGISTER_VECTORS)
        elif width == 1:
            _multiply_columns(p, m, j, n, ahead, 1)
        elif REGISTER_VECTORS > 2 and width == 2:
            _multiply_columns(p, m, j, n, ahead, 2)
        elif REGISTER_VECTORS > 2:
            _multiply_columns(p, m, j, n, ahead, 3)
        j += width * LANES


cdef inline void _dot_step(
    vec* sums, const real** rows, const real* left, Py_ssize_t left_row, Py_ssize_t j,
    Py_ssize_t remaining, int height,
) noexcept nogil:
    cdef vec entries[DOT_ROWS]
    cdef vec factor
    cdef int i, r
    for r in range(DOT_ROWS):
        entries[r] = load_part(rows[r] + j, remaining, 0)
    for i in range(height):
        factor = load_part(left + i * left_row + j, remaining, 0)
        for r in range(DOT_ROWS):
            sums[i * DOT_ROWS + r] = sums[i * DOT_ROWS + r] + factor * entries[r]


cdef inline void _dot_rows(
    const Product* p, Py_ssize_t i0, Py_ssize_t j0, Py_ssize_t n, Ahead* ahead, int height
) noexcept nogil:
    """`height` rows by up to 16 columns of out."""
    cdef vec results[DOT_COLUMNS][16]
    cdef vec sums[DOT_COLUMNS * DOT_ROWS]
    cdef const real* rows[DOT_ROWS]
    cdef const real* left = p.left + i0 * p.left_row
    cdef Py_ssize_t j, first, left_row = p.left_row, depth = p.depth, line_step
    cdef Py_ssize_t whole = depth - depth % LANES, count = min(16, n - j0)
    cdef size_t line
    cdef int i, r
    for first from 0 <= first < round_up(count, LANES) by DOT_ROWS:
        for i in range(height * DOT_ROWS):
            sums[i] = splat(0)
        if first < count:
            for r in range(DOT_ROWS):
                rows[r] = p.right + min(j0 + first + r, n - 1) * p.right_row
            line = take_lines(ahead, ceil_div(whole * REAL_SIZE, CACHE_LINE), left)
            line_step = 0 if line == <size_t>left else LANES * REAL_SIZE
            for j from 0 <= j < whole by LANES:
                prefetch(line)
                line += line_step
                _dot_step(sums, rows, left, left_row, j, LANES, height)
            if whole < depth:
                _dot_step(sums, rows, left, left_row, whole, depth % LANES, height)
        for i in range(height):
            for r in range(DOT_ROWS):
                results[i][first + r] = sums[i * DOT_ROWS + r]
    for i in range(height):
        for j from 0 <= j < count by LANES:
            store(
                p.out + (i0 + i) * p.out_row + j0 + j,
                sum_each(&results[i][j]) + splat(0 if p.bias == NULL else p.bias[i0 + i]),
            )


cdef void multiply_transposed(
    const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead
) noexcept nogil:
    """out = bias + left rightᵀ by dot products, for long contiguous rows. Writes whole vectors."""
    cdef Py_ssize_t i = 0, j, height
    while i < m:
        height = next_size(m - i, DOT_COLUMNS)
        for j in range(0, n, 16):
            if height == 1:
                _dot_rows(p, i, j, n, ahead, 1)
            elif height == 2:
                _dot_rows(p, i, j, n, ahead, 2)
            elif height == 3:
                _dot_rows(p, i, j, n, ahead, 3)
            elif DOT_COLUMNS > 3 and height == 4:
                _dot_rows(p, i, j, n, ahead, 4)
            elif DOT_COLUMNS > 3 and height == 5:
                _dot_rows(p, i, j, n, ahead, 5)
            elif DOT_COLUMNS > 3:
                _dot_rows(p, i, j, n, ahead, 6)
        i += height
