# Matrices with a row for each row of X and a column for each class: tables, and offsets.
# Needs: common, copying, rows, pass.

cdef void read_by_class(
    const Pass* s, const Panel* panel, Matrix m, Py_ssize_t n_columns
) noexcept nogil:
    """Lay out the panel's rows of a matrix in panel.table, as its logits are."""
    cdef Py_ssize_t k, n_rows = panel.n_rows, stride = s.plan.z_stride
    cdef View gathered = View(<real*>panel.cached, n_columns)  # which is not in use yet
    cdef CRows chosen
    if n_rows % LANES:
        for k in range(n_columns):
            store(panel.table + k * stride + n_rows - n_rows % LANES, splat(0))
    if s.given.x.index == NULL:
        m = corner(m, panel.first, 0)
    else:
        memset(&chosen, 0, sizeof(chosen))
        chosen.values, chosen.n_features, chosen.index = m, n_columns, s.given.x.index
        copy_rows(&chosen, panel.first, n_rows, gathered.data, gathered.stride)
        m = matrix_in(gathered)
    read_matrix(transposed(m), n_columns, n_rows, panel.table, stride)


cdef void add_offset(const Pass* s, const Panel* panel) noexcept nogil:
    cdef Py_ssize_t i, k, n_columns = s.given.n_offsets, stride = s.plan.z_stride
    cdef real* z = panel.z + (s.given.n_classes - n_columns) * stride
    read_by_class(s, panel, s.given.offset, n_columns)
    for k in range(n_columns):
        for i from k * stride <= i < k * stride + panel.n_rows by LANES:
            store(z + i, load(z + i) + load(panel.table + i))
