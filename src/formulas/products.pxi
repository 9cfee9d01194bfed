# Matrix products on operands that are in cache, on one thread.
# Needs: common, copying.

cdef enum:
    REGISTER_ROWS = 6
    NARROW_ROWS = 10  # for one vector of columns, where six sums would each wait for the last step
    REGISTER_VECTORS = N_REGISTERS >> 3  # so that the sums and a row of `right` fill them
    REGISTER_COLUMNS = REGISTER_VECTORS * LANES


cdef enum Reading:
    # How a product finds the rows of its right operand.
    STRIDED
    LISTED  # by their addresses, and to their ends alone
    CONVERTED  # the same, from the other float type


cdef struct Ahead:
    # Rows that will be needed next, to be prefetched a cache line at a time while we multiply.
    const char* data
    const Py_ssize_t* index
    Py_ssize_t row, stop, row_stride, row_bytes, done
    Py_ssize_t pace  # bytes for each step of a product's inner loop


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


cdef struct Stream:
    # What a loop prefetches: one address on each of its steps.
    size_t address
    Py_ssize_t step


cdef inline (size_t, Py_ssize_t) _take_bytes(Ahead* ahead, Py_ssize_t most) noexcept nogil:
    """The next run that lies within a row, and its length."""
    cdef size_t address = <size_t>ahead.data + row_at(ahead.index, ahead.row) * ahead.row_stride
    cdef Py_ssize_t start = ahead.done, count = min(most, ahead.row_bytes - start)
    ahead.done += count
    if ahead.done == ahead.row_bytes:
        ahead.row, ahead.done = ahead.row + 1, 0
    return address + start, count


cdef inline Py_ssize_t _fetch_at_once(Ahead* ahead, Py_ssize_t most) noexcept nogil:
    """The next run that lies within a row. Returns its length."""
    cdef Py_ssize_t i, count
    cdef size_t address
    address, count = _take_bytes(ahead, most)
    for i from 0 <= i < count by CACHE_LINE:
        prefetch(address + i)
    return count


cdef Stream _take_stream(Ahead* ahead, Py_ssize_t n_steps) noexcept nogil:
    """A stream stays within one row, so whatever else is due is fetched at once, which stalls."""
    cdef Py_ssize_t count, due = n_steps * ahead.pace
    cdef Py_ssize_t step = min(<Py_ssize_t>CACHE_LINE, ahead.pace), room = n_steps * step
    cdef size_t address
    cdef bint nearly_done = 2 * (ahead.row_bytes - ahead.done) < min(room, ahead.row_bytes)
    if nearly_done and ahead.row + 1 < ahead.stop:  # the next row makes a longer stream
        due -= _fetch_at_once(ahead, due)
    address, count = _take_bytes(ahead, min(due, room))
    due -= count
    while due > 0 and ahead.row < ahead.stop:
        due -= _fetch_at_once(ahead, due)
    return Stream(address, step if count == room else count // n_steps + 1)


cdef inline Stream take_stream(Ahead* ahead, Py_ssize_t n_steps, const void* idle) noexcept nogil:
    """What to prefetch during a loop: `idle`, which is already cached, once all is done."""
    if ahead == NULL or ahead.row >= ahead.stop or n_steps == 0:
        return Stream(<size_t>idle, 0)
    return _take_stream(ahead, n_steps)


cdef inline void _multiply_in_registers(
    const Product* p, Py_ssize_t i0, Py_ssize_t j0, Py_ssize_t n, Ahead* ahead,
    const char** listed, Reading reading, int n_rows, int width,
) noexcept nogil:
    """n_rows rows by `width` vectors of out, with the sums held in registers."""
    cdef vec sums[NARROW_ROWS][REGISTER_VECTORS]
    cdef vec row[REGISTER_VECTORS]
    cdef vec factor
    cdef const real* left = p.left + i0 * p.left_row
    cdef const real* right = p.right + j0
    cdef real* out = p.out + i0 * p.out_row + j0
    cdef Py_ssize_t step, remaining, left_row = p.left_row, left_step = p.left_step
    cdef Py_ssize_t right_row = p.right_row, out_row = p.out_row, depth = p.depth
    cdef bint add = p.add
    cdef Stream stream = take_stream(ahead, depth, left)
    cdef int i, j, last = width - 1
    cdef Py_ssize_t rest = n - j0 - last * LANES
    for i in range(n_rows):
        factor = splat(0 if p.bias == NULL else p.bias[i0 + i])
        for j in range(width):
            sums[i][j] = factor
    for step in range(depth):
        prefetch(stream.address)
        stream.address += stream.step
        for j in range(width):
            if reading == STRIDED:
                row[j] = held(load(right + j * LANES))
            else:
                remaining = LANES if j < last else rest
                row[j] = held(
                    load_float_row(listed[step], j0 + j * LANES, remaining, reading == CONVERTED)
                )
        for i in range(n_rows):
            factor = splat(left[i * left_row])
            for j in range(width):
                sums[i][j] = sums[i][j] + factor * row[j]
        left += left_step
        right += right_row
    # In loops simple enough to be unrolled, or the sums would be kept in memory.
    if add:
        for i in range(n_rows):
            for j in range(last):
                sums[i][j] = sums[i][j] + load(out + i * out_row + j * LANES)
        for i in range(n_rows):
            sums[i][last] = sums[i][last] + load_part(out + i * out_row + last * LANES, rest, 0)
    for i in range(n_rows):
        for j in range(last):
            store(out + i * out_row + j * LANES, sums[i][j])
    for i in range(n_rows):
        store_part(out + i * out_row + last * LANES, sums[i][last], rest)


cdef inline Py_ssize_t next_size(Py_ssize_t remaining, Py_ssize_t most) noexcept nogil:
    """The last two steps share what is left, since a thin one would idle the multipliers."""
    if remaining <= most:
        return remaining
    return (remaining + 1) // 2 if remaining < 2 * most else most


cdef inline void _multiply_columns(
    const Product* p, Py_ssize_t m, Py_ssize_t j, Py_ssize_t n, Ahead* ahead,
    const char** listed, Reading reading, int width,
) noexcept nogil:
    cdef Py_ssize_t i = 0, height
    while i < m:
        height = next_size(m - i, REGISTER_ROWS)
        if width == 1 and m - i >= NARROW_ROWS:
            height = NARROW_ROWS
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, NARROW_ROWS, width)
        elif height == 6:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 6, width)
        elif height == 5:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 5, width)
        elif height == 4:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 4, width)
        elif height == 3:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 3, width)
        elif height == 2:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 2, width)
        else:
            _multiply_in_registers(p, i, j, n, ahead, listed, reading, 1, width)
        i += height


cdef inline void multiply_reading(
    const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead, const char** listed, Reading reading
) noexcept nogil:
    """Some columns of right stay cached while left goes by."""
    cdef Py_ssize_t j = 0, width
    while j < n:
        width = next_size(ceil_div(n - j, LANES), REGISTER_VECTORS)
        if width == REGISTER_VECTORS:
            _multiply_columns(p, m, j, n, ahead, listed, reading, REGISTER_VECTORS)
        elif width == 1:
            _multiply_columns(p, m, j, n, ahead, listed, reading, 1)
        elif REGISTER_VECTORS > 2 and width == 2:
            _multiply_columns(p, m, j, n, ahead, listed, reading, 2)
        elif REGISTER_VECTORS > 2:
            _multiply_columns(p, m, j, n, ahead, listed, reading, 3)
        j += width * LANES


cdef void multiply(const Product* p, Py_ssize_t m, Py_ssize_t n, Ahead* ahead) noexcept nogil:
    """Compute m rows and n columns of out."""
    multiply_reading(p, m, n, ahead, NULL, STRIDED)
