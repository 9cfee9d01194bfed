# The inverse of a matrix, from its Cholesky factor.
# Needs: common, transposing, crew, cholesky.

cdef inline Py_ssize_t inverse_offset(Py_ssize_t n, Py_ssize_t square) noexcept nogil:
    """Where a strip of U⁻ᵀ begins. Each leaves out the zeros above its diagonal square."""
    return (square * n - SQUARE * count_pairs(square - 1)) * STRIP_STRIDE


cdef inline real* inverse_strip(const Factor* f, Py_ssize_t square, Py_ssize_t row) noexcept nogil:
    return f.strips + inverse_offset(f.n, square) + (row - square * SQUARE) * STRIP_STRIDE


cdef void invert_task(void* shared, Py_ssize_t square, int thread) noexcept nogil:
    """Finish the panel's rows in one strip of U⁻ᵀ, and take their part out of the rows below."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row, column = square * SQUARE, first = max(f.first, column)
    cdef Py_ssize_t width = square_width(f, column)
    cdef real* strip = inverse_strip(f, square, first)
    if first == column:
        # The result too is cleared by parts, as to touch all its pages at once would delay Ctrl-C.
        memset(f.out + first * f.n, 0, width * f.n * REAL_SIZE)
        memset(strip, 0, (f.n - first) * STRIP_STRIDE * REAL_SIZE)
        for row in range(width):
            strip[row * STRIP_STRIDE + row] = -1
    substitute(f, first, strip, width)
    for row from f.stop <= row < f.n by SQUARE:
        add_product(
            entry(f, first, row), f.stride, strip, STRIP_STRIDE, f.stop - first,
            inverse_strip(f, square, row), STRIP_STRIDE, square_width(f, row), width, NULL,
        )


cdef void inverse_square_task(void* shared, Py_ssize_t pair, int thread) noexcept nogil:
    """One square of U⁻¹ U⁻ᵀ, and its mirror image."""
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t i, j, start
    i, j = pair_at(pair, ceil_div(f.n, SQUARE))
    cdef Py_ssize_t row = i * SQUARE, column = j * SQUARE
    cdef Py_ssize_t height = square_width(f, row), width = square_width(f, column)
    cdef real* out = f.out + row * f.n + column
    for start from column <= start < f.n by PANEL:
        add_product(
            inverse_strip(f, i, start), STRIP_STRIDE, inverse_strip(f, j, start), STRIP_STRIDE,
            min(<Py_ssize_t>PANEL, f.n - start), out, f.n, height, width, NULL,
        )
    if i != j:
        transpose(out, f.n, height, width, f.out + column * f.n + row, f.n)


cdef int invert(Factor* f, Crew* crew) except -1 nogil:
    """Fill `out`, which is n by n, with A⁻¹."""
    cdef Py_ssize_t first
    cdef double each_row = MULTIPLY_ADD_COST * SQUARE * SQUARE
    for first from 0 <= first < f.n by PANEL:
        take_panel(f, first)
        run_step(crew, invert_task, f, ceil_div(f.stop, SQUARE), 2 * each_row * (f.n - first))
    run_step(crew, inverse_square_task, f, count_pairs(ceil_div(f.n, SQUARE)), each_row * f.n / 2)
    return 0
