# Moving blocks between arrays of any type and layout and our own scratch memory.

cdef struct Matrix:
    char* data
    int type  # from stored_type
    Py_ssize_t row_stride  # in bytes, as in NumPy
    Py_ssize_t column_stride


ctypedef fused number:
    signed char
    unsigned char
    short
    unsigned short
    int
    unsigned int
    long
    unsigned long
    long long
    unsigned long long
    float
    double


cdef int stored_type(cnp.ndarray array) except -1:
    """NumPy's number for the array's type, which must be one that _read_rows has a branch for."""
    cdef int kind = cnp.PyArray_TYPE(array)
    if cnp.NPY_BOOL <= kind <= cnp.NPY_DOUBLE or kind == cnp.NPY_FLOAT16:
        return kind
    if kind == cnp.NPY_LONGDOUBLE and cnp.PyArray_ITEMSIZE(array) == sizeof(double):
        return cnp.NPY_DOUBLE  # as on Windows and Apple silicon, where the two dtypes are equal
    raise TypeError(f"The kernels cannot read dtype {array.dtype}")


cdef Matrix matrix_of(cnp.ndarray array) except *:
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    return Matrix(cnp.PyArray_BYTES(array), stored_type(array), strides[0], strides[1])


cdef inline Matrix corner(Matrix m, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    m.data += row * m.row_stride + column * m.column_stride
    return m


cdef inline Matrix transposed(Matrix m) noexcept nogil:
    return Matrix(m.data, m.type, m.column_stride, m.row_stride)


cdef inline void _convert(
    const number* source, Matrix m, Py_ssize_t n_rows, Py_ssize_t n, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const number* row
    for i in range(n_rows):
        row = <const number*>(<const char*>source + i * m.row_stride)
        if m.column_stride == sizeof(number):
            for j in range(n):
                out[i * stride + j] = <real>row[j]
        else:
            for j in range(n):
                out[i * stride + j] = <real>(<const number*>(<char*>row + j * m.column_stride))[0]


cdef void _read_booleans(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n, real* out, Py_ssize_t stride
) noexcept nogil:
    """Any byte but 0 is True, as in NumPy. Pillow's 1-bit images hold 255."""
    cdef Py_ssize_t i, j
    cdef const unsigned char* row
    for i in range(n_rows):
        row = <const unsigned char*>corner(m, i, 0).data
        if m.column_stride == 1:
            for j in range(n):
                out[i * stride + j] = row[j] != 0
        else:
            for j in range(n):
                out[i * stride + j] = row[j * m.column_stride] != 0


cdef void _read_halves(const char* source, Py_ssize_t step, Py_ssize_t n, real* out) noexcept nogil:
    cdef unsigned short packed[64]
    cdef Py_ssize_t start, j
    if step == 2:
        load_halves(<const unsigned short*>source, out, n)
        return
    for start in range(0, n, 64):
        for j in range(min(64, n - start)):
            packed[j] = (<const unsigned short*>(source + (start + j) * step))[0]
        load_halves(packed, out + start, min(64, n - start))


cdef inline void copy_reals(const real* source, real* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        store_part(out + j, load_part(source + j, n - j, 0), n - j)


cdef void _read_rows(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i
    if m.type == REAL_TYPE and m.column_stride == REAL_SIZE:
        for i in range(n_rows):
            copy_reals(<const real*>corner(m, i, 0).data, out + i * stride, n)
    elif m.type == cnp.NPY_FLOAT:
        _convert(<const float*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_DOUBLE:
        _convert(<const double*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_FLOAT16:
        for i in range(n_rows):
            _read_halves(corner(m, i, 0).data, m.column_stride, n, out + i * stride)
    elif m.type == cnp.NPY_BOOL:
        _read_booleans(m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_UBYTE:
        _convert(<const unsigned char*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_BYTE:
        _convert(<const signed char*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_SHORT:
        _convert(<const short*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_USHORT:
        _convert(<const unsigned short*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_INT:
        _convert(<const int*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_UINT:
        _convert(<const unsigned int*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_LONG:
        _convert(<const long*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_ULONG:
        _convert(<const unsigned long*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_LONGLONG:
        _convert(<const long long*>m.data, m, n_rows, n, out, stride)
    elif m.type == cnp.NPY_ULONGLONG:
        _convert(<const unsigned long long*>m.data, m, n_rows, n, out, stride)


cdef inline void _riffle(vec* v, int n, bint to_columns) noexcept nogil:
    """Turn LANES packed rows of n entries into n columns of LANES entries, or back.

    A perfect shuffle doubles each entry's position modulo n * LANES - 1, so LOG2_LANES of
    them multiply it by LANES, which is the transpose.
    """
    cdef vec shuffled[16]
    cdef int _stage, j, a, b
    for _stage in range(LOG2_LANES):
        for j in range(n):
            if to_columns:
                shuffled[j] = zip_(v[j // 2], j % 2, v[(n + j) // 2], (n + j) % 2)
            else:
                a = 2 * j
                b = a + 1
                shuffled[j] = unzip(v[a % n], a // n, v[b % n], b // n)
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
        _riffle(v, n, to_columns)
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


cdef inline void _transpose_square(
    const real* source, Py_ssize_t source_stride, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec v[LANES]
    cdef int i
    for i in range(LANES):
        v[i] = load_part(source + i * source_stride, n_columns, 0) if i < n_rows else splat(0)
    _riffle(v, LANES, True)
    for i in range(LANES):
        if i < n_columns:
            store_part(out + i * stride, v[i], n_rows)


cdef void transpose(
    const real* source, Py_ssize_t source_stride, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    """out[j, i] = source[i, j], with strides in entries."""
    cdef Py_ssize_t i, j, first_row = 0, first_column = 0
    cdef const real* a
    cdef real* b
    if source_stride == n_columns:
        first_row = _transpose_narrow(<real*>source, out, stride, n_rows, n_columns, True)
    if stride == n_rows and first_row == 0:
        first_column = _transpose_narrow(
            out, <real*>source, source_stride, n_columns, n_rows, False
        )
    for i from first_row <= i < n_rows by LANES:
        for j from first_column <= j < n_columns by LANES:
            a = source + i * source_stride + j
            b = out + j * stride + i
            if i + LANES <= n_rows and j + LANES <= n_columns:
                _transpose_square(a, source_stride, LANES, LANES, b, stride)
            else:
                _transpose_square(a, source_stride, n_rows - i, n_columns - j, b, stride)


cdef inline bint by_columns(Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns) noexcept nogil:
    """Whether walking down a column is the short way through memory."""
    return n_rows > 1 and (n_columns == 1 or 0 < llabs(m.row_stride) < llabs(m.column_stride))


cdef void read_block(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns, real* out, Py_ssize_t stride
) noexcept nogil:
    """out[i * stride + j] = m[i, j]."""
    cdef real converted[32 * 64]
    cdef Py_ssize_t i, j, height, width
    if not by_columns(m, n_rows, n_columns):
        _read_rows(m, n_rows, n_columns, out, stride)
    elif m.type == REAL_TYPE and m.row_stride == REAL_SIZE:
        transpose(<real*>m.data, m.column_stride // REAL_SIZE, n_columns, n_rows, out, stride)
    else:
        for j in range(0, n_columns, 32):
            for i in range(0, n_rows, 64):
                height, width = min(64, n_rows - i), min(32, n_columns - j)
                if m.column_stride == height * m.row_stride:  # one run, however short its columns
                    _read_rows(transposed(corner(m, i, j)), 1, width * height, converted, 0)
                else:
                    _read_rows(transposed(corner(m, i, j)), width, height, converted, height)
                transpose(converted, height, width, height, out + i * stride + j, stride)


cdef void write_block(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns, const real* source, Py_ssize_t stride
) noexcept nogil:
    """m[i, j] = source[i * stride + j], where m holds reals or float32."""
    cdef Py_ssize_t i, j
    if m.type != REAL_TYPE:
        for j in range(n_columns):
            for i in range(n_rows):
                (<float*>corner(m, i, j).data)[0] = <float>source[i * stride + j]
    elif m.row_stride == REAL_SIZE and by_columns(m, n_rows, n_columns):
        transpose(source, stride, n_rows, n_columns, <real*>m.data, m.column_stride // REAL_SIZE)
    elif m.column_stride == REAL_SIZE:
        for i in range(n_rows):
            copy_reals(source + i * stride, <real*>corner(m, i, 0).data, n_columns)
    else:
        for i in range(n_rows):
            for j in range(n_columns):
                (<real*>corner(m, i, j).data)[0] = source[i * stride + j]
