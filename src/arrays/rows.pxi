# Reading the rows of X, however it is stored, as dense rows of reals.
# Needs: common, copying.

cdef enum:
    STREAM_AHEAD = 256  # stored values


cdef struct CRows:
    Py_ssize_t n_rows  # how many are used
    Py_ssize_t n_stored
    Py_ssize_t n_features
    const Py_ssize_t* index  # which, and in what order; NULL for all
    const real* shift  # taken from each dense row as it is read; NULL for none
    Py_ssize_t n_replaced  # dense columns that are then overwritten
    const Py_ssize_t* replaced
    const double* replacements  # (stored rows, n_replaced)
    Matrix values  # for CSR, one row that holds the stored values
    const void* columns  # CSR only
    const void* starts
    bint wide  # whether those two are 64-bit
    bint sparse  # multiply by the stored values alone, instead of by dense copies
    double per_row  # values that a product visits in a row


cdef CRows unpack_rows(Rows rows, list owner) except *:
    cdef CRows x
    memset(&x, 0, sizeof(x))
    x.n_features, x.sparse, x.shift = rows.n_features, rows.sparse, as_reals(rows.shift, owner)
    x.index = <Py_ssize_t*>data_of(rows.chosen)
    if rows.replaced is not None:
        x.n_replaced = len(rows.replaced.features)
        x.replaced = <Py_ssize_t*>data_of(rows.replaced.features)
        x.replacements = <double*>data_of(rows.replaced.values)
    if rows.columns is None:
        x.values, x.n_stored = matrix_of(rows.values), length(rows.values, 0)
    else:
        x.values = Matrix(<char*>data_of(rows.values), type_of(rows.values), 0, 0)
        x.columns, x.starts = data_of(rows.columns), data_of(rows.starts)
        x.n_stored, x.wide = length(rows.starts, 0) - 1, cnp.PyArray_ITEMSIZE(rows.starts) == 8
    x.n_rows = x.n_stored if rows.chosen is None else length(rows.chosen, 0)
    x.per_row = length(rows.values, 0) / (x.n_stored + 1.0) if x.sparse else x.n_features
    return x


cdef inline CRows some_columns(const CRows* x, Py_ssize_t first, Py_ssize_t most) noexcept nogil:
    """Of dense rows, none of whose columns is replaced."""
    cdef CRows part = x[0]
    part.values, part.shift = corner(x.values, 0, first), advanced(<real*>x.shift, first)
    part.n_features = min(most, x.n_features - first)
    return part


cdef inline Py_ssize_t entry_of(const void* integers, bint wide, Py_ssize_t i) noexcept nogil:
    return (<const int64_t*>integers)[i] if wide else (<const int*>integers)[i]


cdef inline (Py_ssize_t, Py_ssize_t) stored_range(const CRows* x, Py_ssize_t i) noexcept nogil:
    i = row_at(x.index, i)
    return entry_of(x.starts, x.wide, i), entry_of(x.starts, x.wide, i + 1)


cdef inline Py_ssize_t column_at(const CRows* x, Py_ssize_t p) noexcept nogil:
    return entry_of(x.columns, x.wide, p)


cdef inline real value_at(const CRows* x, Py_ssize_t p) noexcept nogil:
    if x.values.type == Stored.FLOAT32:
        return <real>(<const float*>x.values.data)[p]
    return <real>(<const double*>x.values.data)[p]


cdef inline CRows stored_as(CRows x, Stored type) noexcept nogil:
    """Rows known to have this type and 32-bit indices, so that loops on them need not ask."""
    x.values.type, x.wide = type, False
    return x


cdef inline void prefetch_stream(const CRows* x, Py_ssize_t p) noexcept nogil:
    """Beside scattered reads, the processor fetches even values that come in order too late."""
    p += STREAM_AHEAD if x.index == NULL else 0
    prefetch_near(<size_t>x.values.data + p * (4 if x.values.type == Stored.FLOAT32 else 8))
    prefetch_near(<size_t>x.columns + p * (8 if x.wide else 4))


cdef inline vec shifted(vec entries, const real* shift, Py_ssize_t j, Py_ssize_t n) noexcept nogil:
    return entries if shift == NULL else entries - load_part(shift + j, n, 0)


cdef inline void _copy_float_rows(
    const CRows* rows, Py_ssize_t first, Py_ssize_t n_rows, real* out, Py_ssize_t stride,
    bint converts,
) noexcept nogil:
    cdef CRows x = rows[0]
    cdef Py_ssize_t i, j, rest = <size_t>x.n_features % LANES, whole = x.n_features - rest
    cdef const char* row
    for i in range(n_rows):
        row = corner(x.values, row_at(x.index, first + i), 0).data
        for j from 0 <= j < whole by LANES:
            store(out + j, shifted(load_float_row(row, j, LANES, converts), x.shift, j, LANES))
        if rest:
            store(out + j, shifted(load_float_row(row, j, rest, converts), x.shift, j, rest))
        out += stride


cdef void _copy_any_rows(
    const CRows* x, Py_ssize_t first, Py_ssize_t n_rows, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j, p, start, stop, n = x.n_features
    if x.columns == NULL:
        if n % LANES:
            for i in range(n_rows):
                store(out + i * stride + n - n % LANES, splat(0))
        gather_rows(x.values, x.index, first, n_rows, n, out, stride)
    else:
        memset(out, 0, n_rows * stride * REAL_SIZE)
        for i in range(n_rows):
            start, stop = stored_range(x, first + i)
            for p in range(start, stop):
                out[i * stride + column_at(x, p)] += value_at(x, p)
    if x.shift != NULL:
        for i in range(n_rows):
            for j from 0 <= j < n by LANES:
                p = i * stride + j
                store(out + p, shifted(load(out + p), x.shift, j, n - j))


cdef void copy_rows(
    const CRows* x, Py_ssize_t first, Py_ssize_t n_rows, real* out, Py_ssize_t stride
) noexcept nogil:
    """Copy rows as they are to be seen, with zeros to the end of each one's last vector."""
    cdef Py_ssize_t i, j, p
    if not has_float_rows(x.values):
        _copy_any_rows(x, first, n_rows, out, stride)
    elif holds_reals(x.values):
        _copy_float_rows(x, first, n_rows, out, stride, False)
    else:
        _copy_float_rows(x, first, n_rows, out, stride, True)
    if x.n_replaced:
        for i in range(n_rows):
            p = row_at(x.index, first + i) * x.n_replaced
            for j in range(x.n_replaced):
                out[i * stride + x.replaced[j]] = <real>x.replacements[p + j]


cdef inline bint readable_in_place(const CRows* x, Py_ssize_t stop) noexcept nogil:
    """Whether rows before `stop` are reals that may be read to the end of their last vector."""
    cdef Py_ssize_t row_stride = x.values.row_stride
    return (
        x.columns == NULL and x.index == NULL and x.shift == NULL and not x.n_replaced
        and holds_reals(x.values) and x.values.column_stride == REAL_SIZE
        and row_stride >= x.n_features * REAL_SIZE
        and (x.n_stored - stop) * row_stride >= (-x.n_features & (LANES - 1)) * REAL_SIZE
    )


cdef inline View view_rows(
    const CRows* x, Py_ssize_t first, Py_ssize_t n_rows, real* scratch
) noexcept nogil:
    """Rows that may be read to the end of their last vector: in place, or else in scratch."""
    cdef Py_ssize_t stride = x.values.row_stride // REAL_SIZE
    if readable_in_place(x, first + n_rows):
        return View(<real*>x.values.data + first * stride, stride)
    copy_rows(x, first, n_rows, scratch, padded(x.n_features))
    return View(scratch, padded(x.n_features))
