# Arrays of any shape, seen as a matrix: the kept axes number its rows, the reduced axes
# its classes. Nothing is copied to get this view.
#
# Needs: common, copying.

cdef enum:
    MAX_AXES = 64
    N_OPERANDS = 4


cdef struct Axes:
    # Innermost first, and merged wherever every operand allows.
    int count
    Py_ssize_t size
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES][N_OPERANDS]


cdef struct Layout:
    Axes rows
    Axes classes
    Matrix operands[N_OPERANDS]  # with the strides of the innermost axes; data may be NULL


cdef struct Window:
    Py_ssize_t first_row
    Py_ssize_t n_rows
    Py_ssize_t first_class
    Py_ssize_t n_classes


cdef void _append_axis(Axes* axes, Py_ssize_t size, const Py_ssize_t* strides) noexcept:
    cdef int k, last = axes.count - 1
    cdef bint continues = axes.count > 0
    for k in range(N_OPERANDS):
        continues = continues and strides[k] == axes.strides[last][k] * axes.shape[last]
    axes.size *= size
    if continues:
        axes.shape[last] *= size
    else:
        axes.shape[axes.count] = size
        memcpy(axes.strides[axes.count], strides, N_OPERANDS * sizeof(Py_ssize_t))
        axes.count += 1


cdef int describe(Layout* layout, tuple arrays, unsigned long long reduced) except -1:
    """Lay out arrays of one shape. Bit i of `reduced` is set if axis i is reduced.

    Rows are numbered in Fortran order if the first array is only so contiguous, else in C order.
    """
    cdef cnp.ndarray first = <cnp.ndarray>arrays[0]
    cdef Py_ssize_t strides[N_OPERANDS]
    cdef int i, k, axis, ndim = cnp.PyArray_NDIM(first)
    cdef bint fortran = cnp.PyArray_ISFORTRAN(first)
    layout.rows.count = layout.classes.count = 0
    layout.rows.size = layout.classes.size = 1
    for i in range(ndim):
        axis = i if fortran else ndim - 1 - i
        if length(first, axis) != 1:
            for k in range(N_OPERANDS):
                array = arrays[k]
                strides[k] = 0 if array is None else cnp.PyArray_STRIDE(<cnp.ndarray>array, axis)
            _append_axis(
                &layout.classes if reduced >> axis & 1 else &layout.rows,
                length(first, axis),
                strides,
            )
    for k in range(N_OPERANDS):
        strides[k] = 0
    if layout.rows.count == 0:
        _append_axis(&layout.rows, 1, strides)
    if layout.classes.count == 0:
        _append_axis(&layout.classes, 1, strides)
    for k in range(N_OPERANDS):
        array = arrays[k]
        layout.operands[k] = Matrix(
            <char*>data_of(array),
            Stored.UNREADABLE if array is None else type_of(<cnp.ndarray>array),
            layout.rows.strides[0][k],
            layout.classes.strides[0][k],
        )
    return 0


cdef inline Py_ssize_t _offset(const Axes* axes, int k, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t offset = 0
    cdef int i
    for i in range(axes.count - 1):
        offset += position % axes.shape[i] * axes.strides[i][k]
        position //= axes.shape[i]
    return offset + position * axes.strides[axes.count - 1][k]


cdef inline Py_ssize_t _run_from(const Axes* axes, Py_ssize_t position) noexcept nogil:
    """How many entries are evenly spaced from this position on."""
    return axes.shape[0] - (position if axes.count == 1 else position % axes.shape[0])


cdef inline Matrix locate(
    const Layout* layout, int k, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Matrix m = layout.operands[k]
    m.data += _offset(&layout.rows, k, row) + _offset(&layout.classes, k, column)
    return m


cdef inline bint in_place(const Layout* layout, int k, Window w) noexcept nogil:
    """Whether a window of operand k is already a View whose rows lie along."""
    return (
        holds_reals(layout.operands[k])
        and layout.operands[k].column_stride == REAL_SIZE
        and w.n_rows <= _run_from(&layout.rows, w.first_row)
        and w.n_classes <= _run_from(&layout.classes, w.first_class)
    )


cdef void copy_window(
    const Layout* layout, int k, Window w, View view, bint across, bint to_view
) noexcept nogil:
    """Copy a window of operand k to a view, or back."""
    cdef Py_ssize_t i = 0, j, height, width
    cdef Matrix m
    cdef real* part
    while i < w.n_rows:
        height = min(w.n_rows - i, _run_from(&layout.rows, w.first_row + i))
        j = 0
        while j < w.n_classes:
            width = min(w.n_classes - j, _run_from(&layout.classes, w.first_class + j))
            m = locate(layout, k, w.first_row + i, w.first_class + j)
            part = view.data + (j * view.stride + i if across else i * view.stride + j)
            if across and to_view:
                read_matrix(transposed(m), width, height, part, view.stride)
            elif across:
                write_matrix(transposed(m), width, height, part, view.stride)
            elif to_view:
                read_matrix(m, height, width, part, view.stride)
            else:
                write_matrix(m, height, width, part, view.stride)
            j += width
        i += height
