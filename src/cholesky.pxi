# Cholesky factors, solves and inverses of one matrix. Needs copying, rows and products.
#
# LAPACK's results change with its thread count, which belongs to the user, and Ctrl-C cannot stop
# it. Here the shape alone fixes the order of every sum, whichever threads do the work.
#
# A = UᵀU, with U upper triangular and stored by rows, and 1 / U[i, i] in place of U[i, i].
# `multiply` can only add, so entries are held negated until they are final.

from libc.math cimport sqrt, sqrtf

cdef enum:
    TILE = 96  # the side of a task's square: a multiple of BLOCK_ROWS and of LANES
    TILE_STRIDE = TILE | LANES  # as `padded` gives
    PANEL = 2 * TILE  # rows finished at a time, and so the depth of most products
    SOLVE_ROWS = 8 << (LANES >> 4)  # at least a vector


cdef double MULTIPLY_ADD = 0.15 / LANES  # nanoseconds
cdef double BETWEEN_SIGNALS = 1e8  # nanoseconds of work for each thread


cdef struct Crew:
    # Runs the steps of a long job, and listens for Ctrl-C. Inside a task, pass NULL for it.
    int n_threads
    double unheard  # nanoseconds of work since it last listened
    Task task
    void* job
    Py_ssize_t first


cdef inline Crew new_crew(int n_threads) noexcept nogil:
    return Crew(n_threads, 0, NULL, NULL, 0)


cdef void wave_task(void* shared, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Crew* crew = <Crew*>shared
    crew.task(crew.job, crew.first + index, thread)


cdef int run_step(
    Crew* crew, Task task, void* job, Py_ssize_t n_tasks, double each
) except -1 nogil:
    """Run tasks that take `each` nanoseconds."""
    cdef Py_ssize_t index, count, wave
    if crew == NULL:
        for index in range(n_tasks):
            task(job, index, 0)
        return 0
    wave = crew.n_threads * (1 + <Py_ssize_t>(BETWEEN_SIGNALS / (2 * each + 1)))
    crew.task, crew.job = task, job
    for index from 0 <= index < n_tasks by wave:
        crew.first, count = index, min(wave, n_tasks - index)
        team.run(wave_task, crew, count, crew.n_threads, count * each)
        crew.unheard += ceil_div(count, crew.n_threads) * each
        if crew.unheard > BETWEEN_SIGNALS / 2:
            crew.unheard = 0
            with gil:
                PyErr_CheckSignals()
    return 0


cdef struct Factor:
    # Each row is initialised from the start of its diagonal tile to the end of its last vector.
    # What lies below the diagonal is computed along with the rest, and never used.
    real* upper
    Py_ssize_t n, stride
    Py_ssize_t first, stop  # the rows of the panel in hand
    real* strips  # columns of a panel or of U⁻ᵀ, copied together a tile's width at a time
    real* out  # a right-hand side or the inverse
    bint failed


cdef inline real* entry(const Factor* f, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return f.upper + row * f.stride + column


cdef inline Py_ssize_t tile_width(const Factor* f, Py_ssize_t column) noexcept nogil:
    return min(<Py_ssize_t>TILE, f.n - column)


cdef inline void take_panel(Factor* f, Py_ssize_t first) noexcept nogil:
    f.first, f.stop = first, min(first + PANEL, f.n)


cdef inline Py_ssize_t count_pairs(Py_ssize_t n_tiles) noexcept nogil:
    return n_tiles * (n_tiles + 1) // 2


cdef inline (Py_ssize_t, Py_ssize_t) pair_at(Py_ssize_t index, Py_ssize_t n_tiles) noexcept nogil:
    """The row and column of a tile, counting along the rows of the upper triangle."""
    cdef Py_ssize_t row = 0
    while index >= n_tiles - row:
        index -= n_tiles - row
        row += 1
    return row, row + index


cdef inline void add_product(
    const real* left, Py_ssize_t left_stride, const real* right, Py_ssize_t right_stride,
    Py_ssize_t depth, real* out, Py_ssize_t stride, Py_ssize_t height, Py_ssize_t width,
    Ahead* ahead,
) noexcept nogil:
    """out += leftᵀ right."""
    cdef Product p = Product(left, 1, left_stride, right, right_stride, out, stride, depth, 1, NULL)
    if depth:
        multiply(&p, height, width, ahead)


cdef inline void _substitute_group(
    const real* upper, Py_ssize_t stride, int height, real* x, Py_ssize_t x_stride, Py_ssize_t width
) noexcept nogil:
    cdef vec rows[BLOCK_ROWS]
    cdef Py_ssize_t j
    cdef int i, p
    for j from 0 <= j < width by LANES:
        for i in range(height):
            rows[i] = load_part(x + i * x_stride + j, width - j, 0)
            for p in range(i):
                rows[i] = rows[i] + splat(upper[p * stride + i]) * rows[p]
            rows[i] = rows[i] * splat(-upper[i * stride + i])
        for i in range(height):
            store_part(x + i * x_stride + j, rows[i], width - j)


cdef void substitute(const Factor* f, Py_ssize_t first, real* x, Py_ssize_t width) noexcept nogil:
    """Replace a strip x by -U⁻ᵀ x, for the square of U from `first` to the end of the panel."""
    cdef const real* upper = entry(f, first, first)
    cdef real* rows
    cdef const real* square
    cdef Py_ssize_t i, height
    for i from 0 <= i < f.stop - first by BLOCK_ROWS:
        height = min(<Py_ssize_t>BLOCK_ROWS, f.stop - first - i)
        rows, square = x + i * TILE_STRIDE, upper + i * f.stride + i
        add_product(upper + i, f.stride, x, TILE_STRIDE, i, rows, TILE_STRIDE, height, width, NULL)
        if height == BLOCK_ROWS:
            _substitute_group(square, f.stride, BLOCK_ROWS, rows, TILE_STRIDE, width)
        else:
            _substitute_group(square, f.stride, height, rows, TILE_STRIDE, width)


cdef inline bint _factor_group(real* upper, Py_ssize_t stride, int height) noexcept nogil:
    cdef real rows[BLOCK_ROWS][BLOCK_ROWS]
    cdef real pivot, scale
    cdef int i, j, p
    for i in range(height):
        for j in range(i, height):
            rows[i][j] = upper[i * stride + j]
            for p in range(i):
                rows[i][j] += rows[p][i] * rows[p][j]
        pivot = -rows[i][i]
        if not 0 < pivot < INFINITY:
            return False
        scale = <real>1 / (<real>sqrtf(pivot) if REAL_BITS == 32 else <real>sqrt(pivot))
        upper[i * stride + i] = scale
        for j in range(i + 1, height):
            upper[i * stride + j] = rows[i][j] = -scale * rows[i][j]
    return True


cdef void square_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    """Factor the panel's square on the diagonal."""
    cdef Factor* f = <Factor*>shared
    cdef real* upper = entry(f, f.first, f.first)
    cdef real* square
    cdef Py_ssize_t i, j, height, n = f.stop - f.first, stride = f.stride
    for i from 0 <= i < n by BLOCK_ROWS:
        height, j = min(<Py_ssize_t>BLOCK_ROWS, n - i), i - i % LANES
        add_product(
            upper + i, stride, upper + j, stride, i, upper + i * stride + j, stride, height, n - j,
            NULL,
        )
        square = upper + i * stride + i
        if height < BLOCK_ROWS:
            f.failed = not _factor_group(square, stride, height)
        elif _factor_group(square, stride, BLOCK_ROWS):
            _substitute_group(square, stride, BLOCK_ROWS, square + height, stride, n - i - height)
        else:
            f.failed = True
            return


cdef inline Py_ssize_t strips_size(Py_ssize_t n) noexcept nogil:
    """The reals of scratch memory that `decompose` needs."""
    return ceil_div(max(n - PANEL, 0), TILE) * PANEL * TILE_STRIDE


cdef inline real* panel_strip(const Factor* f, Py_ssize_t tile) noexcept nogil:
    return f.strips + tile * PANEL * TILE_STRIDE


cdef void strip_task(void* shared, Py_ssize_t tile, int thread) noexcept nogil:
    """Finish some columns of the panel, and leave a copy for the updates."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, column = f.stop + tile * TILE
    cdef Py_ssize_t width = round_up(tile_width(f, column), LANES)
    cdef real* strip = panel_strip(f, tile)
    for i in range(PANEL):
        copy_reals(entry(f, f.first + i, column), strip + i * TILE_STRIDE, width)
    substitute(f, f.first, strip, width)
    for i in range(PANEL):
        copy_reals(strip + i * TILE_STRIDE, entry(f, f.first + i, column), width)


cdef void update_task(void* shared, Py_ssize_t pair, int thread) noexcept nogil:
    """Take the panel's part out of one tile below it."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, j, start, step, byte
    i, j = pair_at(pair, ceil_div(f.n - f.stop, TILE))
    cdef Py_ssize_t row = f.stop + i * TILE, column = f.stop + j * TILE
    cdef Py_ssize_t height = tile_width(f, row), width = tile_width(f, column)
    # The next task's strip, in runs as long as one block of a product fetches.
    cdef Py_ssize_t following = j + 1 if column + TILE < f.n else i
    cdef Ahead ahead = Ahead(
        <char*>panel_strip(f, following), NULL, 0, TILE_STRIDE * REAL_SIZE // CACHE_LINE,
        PANEL * CACHE_LINE, PANEL * CACHE_LINE, 0,
    )
    for start in range(height):
        for byte from 0 <= byte < width * REAL_SIZE by CACHE_LINE:
            prefetch(<size_t>entry(f, row + start, column) + byte)
    step = TILE >> 1 if i == j else TILE  # a tile on the diagonal skips its lower left quarter
    for start from 0 <= start < height by step:
        add_product(
            panel_strip(f, i) + start, TILE_STRIDE, panel_strip(f, j) + start, TILE_STRIDE, PANEL,
            entry(f, row + start, column + start), f.stride, min(step, height - start),
            width - start, &ahead,
        )


cdef int decompose(Factor* f, Crew* crew) except -1 nogil:
    """Turn -A into U. Sets `failed` at the first pivot that is not positive and finite."""
    cdef Py_ssize_t first, n_tiles
    cdef double each = MULTIPLY_ADD * PANEL * TILE * TILE
    f.failed = False
    for first from 0 <= first < f.n by PANEL:
        take_panel(f, first)
        run_step(crew, square_task, f, 1, each)
        if f.failed:
            break
        n_tiles = ceil_div(f.n - f.stop, TILE)
        run_step(crew, strip_task, f, n_tiles, each)
        run_step(crew, update_task, f, count_pairs(n_tiles), each)
    return 0


cdef void _spread(
    const Factor* f, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """x[start:stop] -= x[rows] U[rows, start:stop], for SOLVE_ROWS rows."""
    cdef const real* upper = entry(f, row, 0)
    cdef real* x = f.out
    cdef vec known[SOLVE_ROWS]
    cdef vec total
    cdef Py_ssize_t j, stride = f.stride
    cdef int i
    for i in range(SOLVE_ROWS):
        known[i] = splat(x[row + i])
    for j from start <= j < stop by LANES:
        total = load(x + j)
        for i in range(SOLVE_ROWS):
            total = total - known[i] * load(upper + i * stride + j)
        store(x + j, total)


cdef void _collect(
    const Factor* f, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """x[rows] -= U[rows, start:stop] x[start:stop], for SOLVE_ROWS rows."""
    cdef const real* upper = entry(f, row, 0)
    cdef real* x = f.out
    cdef vec sums[SOLVE_ROWS]
    cdef Py_ssize_t j, stride = f.stride
    cdef int i
    for i in range(SOLVE_ROWS):
        sums[i] = splat(0)
    for j from start <= j < stop by LANES:
        for i in range(SOLVE_ROWS):
            sums[i] = sums[i] + load(upper + i * stride + j) * load(x + j)
    for i from 0 <= i < SOLVE_ROWS by LANES:
        store(x + row + i, load(x + row + i) - sum_each(sums + i))


cdef inline void _forward_group(const Factor* f, Py_ssize_t row, int height) noexcept nogil:
    cdef const real* upper = entry(f, row, row)
    cdef real total
    cdef int i, p
    for i in range(height):
        total = f.out[row + i]
        for p in range(i):
            total -= upper[p * f.stride + i] * f.out[row + p]
        f.out[row + i] = total * upper[i * f.stride + i]


cdef inline void _backward_group(const Factor* f, Py_ssize_t row, int height) noexcept nogil:
    cdef const real* upper = entry(f, row, row)
    cdef real total
    cdef int i, j
    for i in reversed(range(height)):
        total = f.out[row + i]
        for j in reversed(range(i + 1, height)):
            total -= upper[i * f.stride + j] * f.out[row + j]
        f.out[row + i] = total * upper[i * f.stride + i]


cdef void forward_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row
    for row from f.first <= row < f.stop by SOLVE_ROWS:
        if row + SOLVE_ROWS < f.stop:
            _forward_group(f, row, SOLVE_ROWS)
            _spread(f, row, row + SOLVE_ROWS, f.stop)
        else:
            _forward_group(f, row, f.stop - row)


cdef void backward_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row = round_up(f.stop, SOLVE_ROWS) - SOLVE_ROWS
    _backward_group(f, row, f.stop - row)
    while row > f.first:
        row -= SOLVE_ROWS
        _collect(f, row, row + SOLVE_ROWS, f.stop)
        _backward_group(f, row, SOLVE_ROWS)


cdef struct Spread:
    const Factor* factor
    Py_ssize_t n_parts


cdef void spread_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Spread* s = <Spread*>shared
    cdef const Factor* f = s.factor
    cdef Py_ssize_t row, n_vectors = ceil_div(f.n - f.stop, LANES)
    cdef Py_ssize_t start = f.stop + LANES * share(n_vectors, part, s.n_parts)
    cdef Py_ssize_t stop = f.stop + LANES * share(n_vectors, part + 1, s.n_parts)
    for row from f.first <= row < f.stop by SOLVE_ROWS:
        _spread(f, row, start, stop)


cdef void collect_task(void* shared, Py_ssize_t group, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    _collect(f, f.first + group * SOLVE_ROWS, f.stop, f.n)


cdef int solve_in_place(Factor* f, Crew* crew) except -1 nogil:
    """Replace `out` by A⁻¹ out. It must end in zeros, up to a whole vector."""
    # No sum is split between parts, so their number may follow the threads'.
    cdef Spread spread = Spread(f, 1 if crew == NULL else crew.n_threads)
    cdef Py_ssize_t panel, n_panels = ceil_div(f.n, PANEL)
    cdef double each_row
    for panel in range(n_panels):
        take_panel(f, panel * PANEL)
        run_step(crew, forward_task, f, 1, 0)
        if f.stop < f.n:
            each_row = 0.02 * REAL_SIZE * (f.n - f.stop)
            run_step(crew, spread_task, &spread, spread.n_parts, PANEL * each_row / spread.n_parts)
    for panel in reversed(range(n_panels)):
        take_panel(f, panel * PANEL)
        if f.stop < f.n:
            each_row = 0.02 * REAL_SIZE * (f.n - f.stop)
            run_step(crew, collect_task, f, ceil_div(PANEL, SOLVE_ROWS), SOLVE_ROWS * each_row)
        run_step(crew, backward_task, f, 1, 0)
    return 0


cdef inline Py_ssize_t inverse_offset(Py_ssize_t n, Py_ssize_t tile) noexcept nogil:
    """Where a strip of U⁻ᵀ begins. Each leaves out the zeros above its diagonal tile."""
    return (tile * n - TILE * count_pairs(tile - 1)) * TILE_STRIDE


cdef inline real* inverse_strip(const Factor* f, Py_ssize_t tile, Py_ssize_t row) noexcept nogil:
    return f.strips + inverse_offset(f.n, tile) + (row - tile * TILE) * TILE_STRIDE


cdef void invert_task(void* shared, Py_ssize_t tile, int thread) noexcept nogil:
    """Finish the panel's rows in one strip of U⁻ᵀ, and take their part out of the rows below."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row, column = tile * TILE, first = max(f.first, column)
    cdef Py_ssize_t width = tile_width(f, column)
    cdef real* strip = inverse_strip(f, tile, first)
    if first == column:
        # The result too is cleared by parts, as to touch all its pages at once would delay Ctrl-C.
        memset(f.out + first * f.n, 0, width * f.n * REAL_SIZE)
        memset(strip, 0, (f.n - first) * TILE_STRIDE * REAL_SIZE)
        for row in range(width):
            strip[row * TILE_STRIDE + row] = -1
    substitute(f, first, strip, width)
    for row from f.stop <= row < f.n by TILE:
        add_product(
            entry(f, first, row), f.stride, strip, TILE_STRIDE, f.stop - first,
            inverse_strip(f, tile, row), TILE_STRIDE, tile_width(f, row), width, NULL,
        )


cdef void inverse_tile_task(void* shared, Py_ssize_t pair, int thread) noexcept nogil:
    """One tile of U⁻¹ U⁻ᵀ, and its mirror image."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, j, start
    i, j = pair_at(pair, ceil_div(f.n, TILE))
    cdef Py_ssize_t row = i * TILE, column = j * TILE
    cdef Py_ssize_t height = tile_width(f, row), width = tile_width(f, column)
    cdef real* out = f.out + row * f.n + column
    for start from column <= start < f.n by PANEL:
        add_product(
            inverse_strip(f, i, start), TILE_STRIDE, inverse_strip(f, j, start), TILE_STRIDE,
            min(<Py_ssize_t>PANEL, f.n - start), out, f.n, height, width, NULL,
        )
    if i != j:
        transpose(out, f.n, height, width, f.out + column * f.n + row, f.n)


cdef int invert(Factor* f, Crew* crew) except -1 nogil:
    """Fill `out`, which is n by n, with A⁻¹."""
    cdef Py_ssize_t first
    cdef double each_row = MULTIPLY_ADD * TILE * TILE
    for first from 0 <= first < f.n by PANEL:
        take_panel(f, first)
        run_step(crew, invert_task, f, ceil_div(f.stop, TILE), 2 * each_row * (f.n - first))
    run_step(crew, inverse_tile_task, f, count_pairs(ceil_div(f.n, TILE)), each_row * f.n / 2)
    return 0
