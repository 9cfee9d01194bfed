# Cholesky factors of one matrix.
#
# LAPACK's results change with its thread count, which belongs to the user, and Ctrl-C cannot stop
# it. Here the shape alone fixes the order of every sum, whichever threads do the work.
#
# A = UᵀU, with U upper triangular and stored by rows, and 1 / U[i, i] in place of U[i, i].
# `multiply` can only add, so entries are held negated until they are final. A *strip* is a
# copy of some columns, one square wide.
#
# Needs: common, products, crew.

from libc.math cimport sqrt, sqrtf

cdef enum:
    SQUARE = 96  # the side of a task's square: a multiple of REGISTER_ROWS and of LANES
    STRIP_STRIDE = SQUARE | LANES  # as `padded` gives
    PANEL = 2 * SQUARE  # rows finished at a time, and so the depth of most products


cdef struct Factor:
    # Each row is initialised from the start of its diagonal square to the end of its last vector.
    # What lies below the diagonal is computed along with the rest, and never used.
    real* upper
    Py_ssize_t n, stride
    Py_ssize_t first, stop  # the rows of the panel in hand
    real* strips  # columns of a panel or of U⁻ᵀ, copied together a square's width at a time
    real* out  # a right-hand side or the inverse
    bint failed


cdef inline real* entry(const Factor* f, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return f.upper + row * f.stride + column


cdef inline Py_ssize_t square_width(const Factor* f, Py_ssize_t column) noexcept nogil:
    return min(<Py_ssize_t>SQUARE, f.n - column)


cdef inline void take_panel(Factor* f, Py_ssize_t first) noexcept nogil:
    f.first, f.stop = first, min(first + PANEL, f.n)


cdef inline Py_ssize_t count_pairs(Py_ssize_t n_squares) noexcept nogil:
    return n_squares * (n_squares + 1) // 2


cdef inline (Py_ssize_t, Py_ssize_t) pair_at(Py_ssize_t index, Py_ssize_t n_squares) noexcept nogil:
    """The row and column of a square, counting along the rows of the upper triangle."""
    cdef Py_ssize_t row = 0
    while index >= n_squares - row:
        index -= n_squares - row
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
    cdef vec rows[REGISTER_ROWS]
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
    cdef const real* corner
    cdef Py_ssize_t i, height
    for i from 0 <= i < f.stop - first by REGISTER_ROWS:
        height = min(<Py_ssize_t>REGISTER_ROWS, f.stop - first - i)
        rows, corner = x + i * STRIP_STRIDE, upper + i * f.stride + i
        add_product(
            upper + i, f.stride, x, STRIP_STRIDE, i, rows, STRIP_STRIDE, height, width, NULL
        )
        if height == REGISTER_ROWS:
            _substitute_group(corner, f.stride, REGISTER_ROWS, rows, STRIP_STRIDE, width)
        else:
            _substitute_group(corner, f.stride, height, rows, STRIP_STRIDE, width)


cdef inline bint _factor_group(real* upper, Py_ssize_t stride, int height) noexcept nogil:
    cdef real rows[REGISTER_ROWS][REGISTER_ROWS]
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


cdef void corner_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    """Factor the panel's square on the diagonal."""
    cdef Factor* f = <Factor*>shared
    cdef real* upper = entry(f, f.first, f.first)
    cdef real* corner
    cdef Py_ssize_t i, j, height, n = f.stop - f.first, stride = f.stride
    for i from 0 <= i < n by REGISTER_ROWS:
        height, j = min(<Py_ssize_t>REGISTER_ROWS, n - i), i - i % LANES
        add_product(
            upper + i, stride, upper + j, stride, i, upper + i * stride + j, stride, height, n - j,
            NULL,
        )
        corner = upper + i * stride + i
        if height < REGISTER_ROWS:
            f.failed = not _factor_group(corner, stride, height)
        elif _factor_group(corner, stride, REGISTER_ROWS):
            _substitute_group(
                corner, stride, REGISTER_ROWS, corner + height, stride, n - i - height
            )
        else:
            f.failed = True
            return


cdef inline Py_ssize_t strips_size(Py_ssize_t n) noexcept nogil:
    """The reals of scratch memory that `decompose` needs."""
    return ceil_div(max(n - PANEL, 0), SQUARE) * PANEL * STRIP_STRIDE


cdef inline real* panel_strip(const Factor* f, Py_ssize_t square) noexcept nogil:
    return f.strips + square * PANEL * STRIP_STRIDE


cdef void strip_task(void* shared, Py_ssize_t square, int thread) noexcept nogil:
    """Finish some columns of the panel, and leave a copy for the updates."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, column = f.stop + square * SQUARE
    cdef Py_ssize_t width = round_up(square_width(f, column), LANES)
    cdef real* strip = panel_strip(f, square)
    for i in range(PANEL):
        copy_reals(entry(f, f.first + i, column), strip + i * STRIP_STRIDE, width)
    substitute(f, f.first, strip, width)
    for i in range(PANEL):
        copy_reals(strip + i * STRIP_STRIDE, entry(f, f.first + i, column), width)


cdef void update_task(void* shared, Py_ssize_t pair, int thread) noexcept nogil:
    """Take the panel's part out of one square below it."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, j, start, step, byte
    i, j = pair_at(pair, ceil_div(f.n - f.stop, SQUARE))
    cdef Py_ssize_t row = f.stop + i * SQUARE, column = f.stop + j * SQUARE
    cdef Py_ssize_t height = square_width(f, row), width = square_width(f, column)
    # The next task's strip, in runs as long as one step of a product fetches.
    cdef Py_ssize_t following = j + 1 if column + SQUARE < f.n else i
    cdef Ahead ahead = Ahead(
        <char*>panel_strip(f, following), NULL, 0, STRIP_STRIDE * REAL_SIZE // CACHE_LINE,
        PANEL * CACHE_LINE, PANEL * CACHE_LINE, 0, CACHE_LINE,
    )
    for start in range(height):
        for byte from 0 <= byte < width * REAL_SIZE by CACHE_LINE:
            prefetch(<size_t>entry(f, row + start, column) + byte)
    step = SQUARE >> 1 if i == j else SQUARE  # one on the diagonal skips its lower left quarter
    for start from 0 <= start < height by step:
        add_product(
            panel_strip(f, i) + start, STRIP_STRIDE, panel_strip(f, j) + start, STRIP_STRIDE, PANEL,
            entry(f, row + start, column + start), f.stride, min(step, height - start),
            width - start, &ahead,
        )


cdef int decompose(Factor* f, Crew* crew) except -1 nogil:
    """Turn -A into U. Sets `failed` at the first pivot that is not positive and finite."""
    cdef Py_ssize_t first, n_squares
    cdef double each = MULTIPLY_ADD_COST * PANEL * SQUARE * SQUARE
    f.failed = False
    for first from 0 <= first < f.n by PANEL:
        take_panel(f, first)
        run_step(crew, corner_task, f, 1, each)
        if f.failed:
            break
        n_squares = ceil_div(f.n - f.stop, SQUARE)
        run_step(crew, strip_task, f, n_squares, each)
        run_step(crew, update_task, f, count_pairs(n_squares), each)
    return 0
