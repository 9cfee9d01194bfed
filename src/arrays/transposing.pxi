# Transposes of small matrices of reals, by shuffles.
# Needs: common.

cdef inline void riffle(vec* v, int n, bint to_columns) noexcept nogil:
    """Turn LANES packed rows of n entries into n columns of LANES entries, or back.

    A perfect shuffle doubles each entry's position modulo n * LANES - 1, so LOG2_LANES of
    them multiply it by LANES, which is the transpose. With n of 2, so does one inverse shuffle.
    """
    cdef vec shuffled[16]
    cdef int _stage, j, even, odd
    for _stage in range(1 if n == 2 else LOG2_LANES):
        for j in range(n):
            if to_columns != (n == 2):
                shuffled[j] = zip_(v[j // 2], j % 2, v[(n + j) // 2], (n + j) % 2)
            else:
                even = 2 * j
                odd = even + 1
                shuffled[j] = unzip(v[even % n], even // n, v[odd % n], odd // n)
        for j in range(n):
            v[j] = shuffled[j]


cdef inline void _transpose_packed(
    real* packed, real* columns, Py_ssize_t stride, Py_ssize_t n_rows, int n, bint to_columns
) noexcept nogil:
    cdef vec v[16]
    cdef Py_ssize_t i
    cdef int j
    for i from 0 <= i < n_rows by LANES:
        for j in range(n):
            v[j] = load(packed + i * n + j * LANES if to_columns else columns + j * stride + i)
        riffle(v, n, to_columns)
        for j in range(n):
            store(columns + j * stride + i if to_columns else packed + i * n + j * LANES, v[j])


cdef inline Py_ssize_t _transpose_narrow(
    real* packed, real* columns, Py_ssize_t stride, Py_ssize_t n_rows, Py_ssize_t n, bint to_columns
) noexcept nogil:
    """Do the whole vectors of rows, if n is a width with its own code. Returns how many."""
    n_rows -= n_rows % LANES
    if n == 1:
        _transpose_packed(packed, columns, stride, n_rows, 1, to_columns)
    elif n == 2:
        _transpose_packed(packed, columns, stride, n_rows, 2, to_columns)
    elif n == 3:
        _transpose_packed(packed, columns, stride, n_rows, 3, to_columns)
    elif n == 4:
        _transpose_packed(packed, columns, stride, n_rows, 4, to_columns)
    elif n == 5:
        _transpose_packed(packed, columns, stride, n_rows, 5, to_columns)
    elif n == 6:
        _transpose_packed(packed, columns, stride, n_rows, 6, to_columns)
    elif n == 7:
        _transpose_packed(packed, columns, stride, n_rows, 7, to_columns)
    elif n == 8:
        _transpose_packed(packed, columns, stride, n_rows, 8, to_columns)
    elif n == 9:
        _transpose_packed(packed, columns, stride, n_rows, 9, to_columns)
    elif n == 10:
        _transpose_packed(packed, columns, stride, n_rows, 10, to_columns)
    elif n == 11:
        _transpose_packed(packed, columns, stride, n_rows, 11, to_columns)
    elif n == 12:
        _transpose_packed(packed, columns, stride, n_rows, 12, to_columns)
    elif n == 13:
        _transpose_packed(packed, columns, stride, n_rows, 13, to_columns)
    elif n == 14:
        _transpose_packed(packed, columns, stride, n_rows, 14, to_columns)
    elif n == 15:
        _transpose_packed(packed, columns, stride, n_rows, 15, to_columns)
    else:
        return 0
    return n_rows


cdef inline real* _next_line(const real* line, Py_ssize_t stride) noexcept nogil:
    """GCC would work out every line's address before the loops, which outlasts a small matrix."""
    return <real*>keep_scalar(<Py_ssize_t>(line + stride))


cdef inline void _transpose_square(
    const real* source, Py_ssize_t source_stride, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec v[LANES]
    cdef vec dealt[LANES]
    cdef int i, stage, half = LANES // 2
    for i in range(LANES):
        v[i] = load_part(source, n_columns, 0) if i < n_rows else splat(0)
        source = _next_line(source, source_stride)
    for stage in range(LOG2_LANES):  # each trades a bit of the row for one of the column
        for i in range(half):
            dealt[i] = deal(v[2 * i], v[2 * i + 1], 0, stage)
            dealt[half + i] = deal(v[2 * i], v[2 * i + 1], 1, stage)
        for i in range(LANES):
            v[i] = dealt[i]
    for i in range(LANES):
        if i < n_columns:
            store_part(out, v[i], n_rows)
        out = _next_line(out, stride)


cdef void transpose(
    const real* source, Py_ssize_t source_stride, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    """out[j, i] = source[i, j], with strides in entries."""
    cdef Py_ssize_t i, j, first_row = 0, first_column = 0
    cdef const real* square
    cdef real* target
    if source_stride == n_columns:
        first_row = _transpose_narrow(<real*>source, out, stride, n_rows, n_columns, True)
    if stride == n_rows and first_row == 0:
        first_column = _transpose_narrow(
            out, <real*>source, source_stride, n_columns, n_rows, False
        )
    for i from first_row <= i < n_rows by LANES:
        for j from first_column <= j < n_columns by LANES:
            square = source + i * source_stride + j
            target = out + j * stride + i
            if i + LANES <= n_rows and j + LANES <= n_columns:
                _transpose_square(square, source_stride, LANES, LANES, target, stride)
            elif i + LANES <= n_rows:
                _transpose_square(square, source_stride, LANES, n_columns - j, target, stride)
            else:
                _transpose_square(square, source_stride, n_rows - i, n_columns - j, target, stride)
