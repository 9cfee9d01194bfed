# Matrix products on blocks that are in cache, on one thread.

cdef enum:
    BLOCK_ROWS = 6
    BLOCK_VECTORS = N_REGISTERS >> 3  # so that the sums and one row of B fill the registers
    DOT_ROWS = 4
    DOT_COLUMNS = 3 * (N_REGISTERS >> 4)


cdef struct Ahead:
    # Rows that will be needed next, to be prefetched a cache line at a time while we multiply.
    const char* data
    const Py_ssize_t* index
    Py_ssize_t row, stop, row_stride, row_bytes, done


cdef struct Product:
    # C = start + A B, where start is C itself if `add`, or else bias[i] in row i, or 0.
    # B's rows are read to the end of their last vector.
    const real* a
    Py_ssize_t a_row, a_step  # A[i, p] is a[i * a_row + p * a_step]
    const real* b
    Py_ssize_t b_row
    real* c
    Py_ssize_t c_row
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


cdef inline void _multiply_block(
    const Product* p, Py_ssize_t i0, Py_ssize_t j0, Py_ssize_t n, Ahead* ahead,
    int n_rows, int width,
) noexcept nogil:
    """n_rows rows by `width` vectors of C, with the sums held in registers."""
    cdef vec sums[BLOCK_ROWS][BLOCK_VECTORS]
    cdef vec row[BLOCK_VECTORS]
    cdef vec factor
    cdef const real* a = p.a + i0 * p.a_row
    cdef const real* b = p.b + j0
    cdef real* c = p.c + i0 * p.c_row + j0
    cdef Py_ssize_t _step, left, a_row = p.a_row, a_step = p.a_step, b_row = p.b_row
    cdef Py_ssize_t c_row = p.c_row, depth = p.depth
    cdef bint add = p.add
    cdef size_t line = take_lines(ahead, depth, a)
    cdef Py_ssize_t line_step = 0 if line == <size_t>a else CACHE_LINE
    cdef int i, j
    for i in range(n_rows):
        for j in range(width):
            sums[i][j] = splat(0 if p.bias == NULL else p.bias[i0 + i])
    for _step in range(depth):
        prefetch(line)
        line += line_step
        for j in range(width):
            row[j] = load(b + j * LANES)
        for i in range(n_rows):
            factor = splat(a[i * a_row])
            for j in range(width):
                sums[i][j] = sums[i][j] + factor * row[j]
        a += a_step
        b += b_row
    for i in range(n_rows):
        for j in range(width):
            left = LANES if j < width - 1 else n - j0 - j * LANES
            if add:
                sums[i][j] = sums[i][j] + load_part(c + i * c_row + j * LANES, left, 0)
            store_part(c + i * c_row + j * LANES, sums[i][j], left)


cdef inline void _multiply_panel(
    const Product* p, Py_ssize_t m, Py_ssize_t j, Py_ssize_t n, Ahead* ahead, int width
) noexcept nogil:
    cdef Py_ssize_t i = 0, height
    while i < m:
        height = next_block(m - i, BLOCK_ROWS)
        if height == 6:
            _multiply_block(p, i, j, n, ahead, 6, width)
        elif height == 5:
            _multiply_block(p, i, j, n, ahead, 5, width)
        elif height == 4:
            _multiply_block(p, i, j, n, ahead, 4, width)
        elif height == 3:
            _multiply_block(p, i, j, n, ahead, 3, width)
        elif height == 2:
            _multiply_block(p, i, j, n, ahead, 2, width)
        else:
            _multiply_block(p, i, j, n, ahead, 1, width)
        i += height


cdef inline Py_ssize_t next_block(Py_ssize_t left, Py_ssize_t most) noexcept nogil:
    """The last two blocks share what is left, since a thin one would idle the multipliers."""
    return left if left <= most else (left + 1) // 2 if left < 2 * most else most


cdef void multiply(const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead) noexcept nogil:
    """Compute m rows and n columns of C. A panel of B stays in cache while A goes by."""
    cdef Py_ssize_t j = 0, width
    while j < n:
        width = next_block(ceil_div(n - j, LANES), BLOCK_VECTORS)
        if width == BLOCK_VECTORS:
            _multiply_panel(p, m, j, n, ahead, BLOCK_VECTORS)
        elif width == 1:
            _multiply_panel(p, m, j, n, ahead, 1)
        elif BLOCK_VECTORS > 2 and width == 2:
            _multiply_panel(p, m, j, n, ahead, 2)
        elif BLOCK_VECTORS > 2:
            _multiply_panel(p, m, j, n, ahead, 3)
        j += width * LANES


cdef inline void _dot_step(
    vec* sums, const real** rows, const real* a, Py_ssize_t a_row, Py_ssize_t j, Py_ssize_t left,
    int height,
) noexcept nogil:
    cdef vec entries[DOT_ROWS]
    cdef vec factor
    cdef int i, r
    for r in range(DOT_ROWS):
        entries[r] = load_part(rows[r] + j, left, 0)
    for i in range(height):
        factor = load_part(a + i * a_row + j, left, 0)
        for r in range(DOT_ROWS):
            sums[i * DOT_ROWS + r] = sums[i * DOT_ROWS + r] + factor * entries[r]


cdef inline void _dot_block(
    const Product* p, Py_ssize_t i0, Py_ssize_t j0, Py_ssize_t n, Ahead* ahead, int height
) noexcept nogil:
    """`height` rows by up to 16 columns of C."""
    cdef vec results[DOT_COLUMNS][16]
    cdef vec sums[DOT_COLUMNS * DOT_ROWS]
    cdef const real* rows[DOT_ROWS]
    cdef const real* a = p.a + i0 * p.a_row
    cdef Py_ssize_t j, first, a_row = p.a_row, depth = p.depth, line_step
    cdef Py_ssize_t whole = depth - depth % LANES, count = min(16, n - j0)
    cdef size_t line
    cdef int i, r
    for first from 0 <= first < round_up(count, LANES) by DOT_ROWS:
        for i in range(height * DOT_ROWS):
            sums[i] = splat(0)
        if first < count:
            for r in range(DOT_ROWS):
                rows[r] = p.b + min(j0 + first + r, n - 1) * p.b_row
            line = take_lines(ahead, ceil_div(whole * REAL_SIZE, CACHE_LINE), a)
            line_step = 0 if line == <size_t>a else LANES * REAL_SIZE
            for j from 0 <= j < whole by LANES:
                prefetch(line)
                line += line_step
                _dot_step(sums, rows, a, a_row, j, LANES, height)
            if whole < depth:
                _dot_step(sums, rows, a, a_row, whole, depth % LANES, height)
        for i in range(height):
            for r in range(DOT_ROWS):
                results[i][first + r] = sums[i * DOT_ROWS + r]
    for i in range(height):
        for j from 0 <= j < count by LANES:
            store(
                p.c + (i0 + i) * p.c_row + j0 + j,
                sum_each(&results[i][j]) + splat(0 if p.bias == NULL else p.bias[i0 + i]),
            )


cdef void multiply_transposed(
    const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead
) noexcept nogil:
    """C = bias + A Bᵀ by dot products, for long contiguous rows. Writes whole vectors of C."""
    cdef Py_ssize_t i = 0, j, height
    while i < m:
        height = next_block(m - i, DOT_COLUMNS)
        for j in range(0, n, 16):
            if height == 1:
                _dot_block(p, i, j, n, ahead, 1)
            elif height == 2:
                _dot_block(p, i, j, n, ahead, 2)
            elif height == 3:
                _dot_block(p, i, j, n, ahead, 3)
            elif DOT_COLUMNS > 3 and height == 4:
                _dot_block(p, i, j, n, ahead, 4)
            elif DOT_COLUMNS > 3 and height == 5:
                _dot_block(p, i, j, n, ahead, 5)
            elif DOT_COLUMNS > 3:
                _dot_block(p, i, j, n, ahead, 6)
        i += height
