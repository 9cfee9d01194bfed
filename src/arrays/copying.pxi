# Copying between matrices of any stored type and layout, and reals in our own scratch memory.
# Needs: common, transposing.

cdef enum:
    # What is converted at a time before a transpose: 16 KB at most, to stay in L1.
    CONVERTED_ROWS = 64
    CONVERTED_COLUMNS = 32


cdef struct Matrix:
    char* data
    Stored type
    Py_ssize_t row_stride  # in bytes, as in NumPy
    Py_ssize_t column_stride


cdef struct View:
    # Reals in contiguous lines, which are `stride` entries apart.
    real* data
    Py_ssize_t stride


ctypedef fused number:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double


cdef inline bint holds_reals(Matrix m) noexcept nogil:
    return m.type == (Stored.FLOAT32 if REAL_BITS == 32 else Stored.FLOAT64)


cdef inline bint has_float_rows(Matrix m) noexcept nogil:
    """Whether the rows are contiguous, and hold either float type."""
    if m.type == Stored.FLOAT32:
        return m.column_stride == sizeof(float)
    return m.type == Stored.FLOAT64 and m.column_stride == sizeof(double)


cdef inline vec load_float_row(
    const char* row, Py_ssize_t j, Py_ssize_t n, bint converts
) noexcept nogil:
    """Up to n entries of such a row, from j on, and then zeros."""
    if converts:
        return load_other(<const other_real*>row + j, n)
    return load_part(<const real*>row + j, n, 0)


cdef Stored type_of(cnp.ndarray array) except Stored.UNREADABLE:
    cdef Stored stored = stored_type(array)
    if stored == Stored.UNREADABLE:
        raise TypeError(f"The kernels cannot read dtype {array.dtype}")
    return stored


cdef Matrix matrix_of(cnp.ndarray array) except *:
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    return Matrix(cnp.PyArray_BYTES(array), type_of(array), strides[0], strides[1])


cdef inline Matrix matrix_in(View view) noexcept nogil:
    cdef Stored stored = Stored.FLOAT32 if REAL_BITS == 32 else Stored.FLOAT64
    return Matrix(<char*>view.data, stored, view.stride * REAL_SIZE, REAL_SIZE)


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


cdef inline void _widen_bfloats(const uint16_t* source, real* out, Py_ssize_t n) noexcept nogil:
    cdef uint16_t few[LANES]
    cdef Py_ssize_t j
    if n < LANES:
        for j in range(LANES):
            few[j] = source[j] if j < n else 0
        store_part(out, load_bfloats(few), n)
        return
    for j from 0 <= j < n - LANES by LANES:
        store(out + j, load_bfloats(source + j))
    store(out + n - LANES, load_bfloats(source + n - LANES))  # which may overlap the one before


cdef inline void _widen(
    const uint16_t* source, Stored stored, real* out, Py_ssize_t n
) noexcept nogil:
    if stored == Stored.BFLOAT16:
        _widen_bfloats(source, out, n)
    else:
        load_halves(source, out, n)


cdef void _read_halves(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n, real* out, Py_ssize_t stride
) noexcept nogil:
    """Of either 16-bit float type."""
    cdef uint16_t packed[64]
    cdef Py_ssize_t i, j, start
    for i in range(n_rows):
        if m.column_stride == 2:
            _widen(<const uint16_t*>corner(m, i, 0).data, m.type, out + i * stride, n)
            continue
        for start in range(0, n, 64):
            for j in range(min(64, n - start)):
                packed[j] = (<const uint16_t*>corner(m, i, start + j).data)[0]
            _widen(packed, m.type, out + i * stride + start, min(64, n - start))


cdef void _read_rows(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i
    if holds_reals(m) and m.column_stride == REAL_SIZE:
        for i in range(n_rows):
            copy_reals(<const real*>corner(m, i, 0).data, out + i * stride, n)
    elif m.type == Stored.FLOAT32:
        _convert(<const float*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.FLOAT64:
        _convert(<const double*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.FLOAT16 or m.type == Stored.BFLOAT16:
        _read_halves(m, n_rows, n, out, stride)
    elif m.type == Stored.BOOL:
        _read_booleans(m, n_rows, n, out, stride)
    elif m.type == Stored.INT8:
        _convert(<const int8_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.UINT8:
        _convert(<const uint8_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.INT16:
        _convert(<const int16_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.UINT16:
        _convert(<const uint16_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.INT32:
        _convert(<const int32_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.UINT32:
        _convert(<const uint32_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.INT64:
        _convert(<const int64_t*>m.data, m, n_rows, n, out, stride)
    elif m.type == Stored.UINT64:
        _convert(<const uint64_t*>m.data, m, n_rows, n, out, stride)


cdef inline bint by_columns(Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns) noexcept nogil:
    """Whether walking down a column is the short way through memory."""
    return n_rows > 1 and (n_columns == 1 or 0 < llabs(m.row_stride) < llabs(m.column_stride))


cdef void read_matrix(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns, real* out, Py_ssize_t stride
) noexcept nogil:
    """out[i * stride + j] = m[i, j]."""
    cdef real converted[CONVERTED_ROWS * CONVERTED_COLUMNS]
    cdef Py_ssize_t i, j, height, width
    if not by_columns(m, n_rows, n_columns):
        _read_rows(m, n_rows, n_columns, out, stride)
    elif holds_reals(m) and m.row_stride == REAL_SIZE:
        transpose(<real*>m.data, m.column_stride // REAL_SIZE, n_columns, n_rows, out, stride)
    else:
        for j from 0 <= j < n_columns by CONVERTED_COLUMNS:
            for i from 0 <= i < n_rows by CONVERTED_ROWS:
                height = min(<Py_ssize_t>CONVERTED_ROWS, n_rows - i)
                width = min(<Py_ssize_t>CONVERTED_COLUMNS, n_columns - j)
                if m.column_stride == height * m.row_stride:  # one run, however short its columns
                    _read_rows(transposed(corner(m, i, j)), 1, width * height, converted, 0)
                else:
                    _read_rows(transposed(corner(m, i, j)), width, height, converted, height)
                transpose(converted, height, width, height, out + i * stride + j, stride)


cdef void write_matrix(
    Matrix m, Py_ssize_t n_rows, Py_ssize_t n_columns, const real* source, Py_ssize_t stride
) noexcept nogil:
    """m[i, j] = source[i * stride + j], where m holds reals or float32."""
    cdef Py_ssize_t i, j
    if not holds_reals(m):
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


cdef void gather_rows(
    Matrix m, const Py_ssize_t* index, Py_ssize_t first, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    """`read_matrix` for the rows that an index names, from its entry `first` on."""
    cdef Py_ssize_t i
    if index == NULL:
        read_matrix(corner(m, first, 0), n_rows, n_columns, out, stride)
    elif holds_reals(m) and m.column_stride == REAL_SIZE:
        for i in range(n_rows):
            copy_reals(<real*>corner(m, index[first + i], 0).data, out + i * stride, n_columns)
    else:
        for i in range(n_rows):
            read_matrix(corner(m, index[first + i], 0), 1, n_columns, out + i * stride, stride)
