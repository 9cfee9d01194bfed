# Predicting from a few rows without first rewriting all of coef, which would take far longer.
#
# Sparse products need coef feature by feature, and dense ones class by class. A fit leaves it as
# its own rows needed it. Nothing is kept between calls, since users may write to it.
#
# Needs: common, copying, rows, pass, inputs.

cdef enum:
    PICKS_PER_COPY = 4  # features that are rewritten in the time that one is picked out
    MOST_ROWS_AS_SPARSE = 4  # each reads all of coef, where rewriting it costs about five reads


cdef void* counting(
    Py_ssize_t n, Py_ssize_t step, Py_ssize_t period, bint wide, list owner
) except NULL:
    """0, step, 2 * step and so on, from the start again after each period."""
    cdef void* out = allocate(owner, n * (8 if wide else 4))
    cdef Py_ssize_t i, start
    for start from 0 <= start < n by period:
        for i in range(min(period, n - start)):
            if wide:
                (<int64_t*>out)[start + i] = i * step
            else:
                (<int32_t*>out)[start + i] = <int32_t>(i * step)
    return out


cdef real* pick_lines(CRows* x, cnp.ndarray coef, Py_ssize_t n_values, list owner) except NULL:
    """Give each stored value a column of its own, and return those columns' coefficients."""
    cdef Py_ssize_t p, n_outputs = length(coef, 0)
    cdef real* lines = allocate_reals(owner, n_values * n_outputs)
    cdef Matrix by_feature = transposed(matrix_of(coef))
    for p in range(n_values):
        read_matrix(corner(by_feature, column_at(x, p), 0), 1, n_outputs, lines + p * n_outputs, 0)
    x.columns, x.n_features = counting(n_values, 1, n_values + 1, x.wide, owner), n_values
    return lines


cdef int store_every_value(CRows* x, list owner) except -1:
    """Make sparse rows of dense ones."""
    cdef Py_ssize_t n = x.n_rows, d = x.n_features
    cdef real* values = allocate_reals(owner, n * padded(d))
    cdef Py_ssize_t i
    for i in range(n):  # whose padding the next overwrites
        copy_rows(x, i, 1, values + i * d, d)
    x.values, x.index, x.n_stored = matrix_in(View(values, 0)), NULL, n
    x.columns, x.starts = counting(n * d, 1, d, True, owner), counting(n + 1, d, n + 1, True, owner)
    x.sparse = x.wide = True
    return 0


cdef CLayer layer_to_predict(Pass* s, Layer layer, list owner) except *:
    """`unpack_layer`, unless it is quicker to fit the pass's rows to the coefficients."""
    cdef CRows* x = &s.given.x
    cdef cnp.ndarray coef = layer.coef
    cdef bint by_feature = cnp.PyArray_TYPE(coef) == REAL_TYPE and cnp.PyArray_IS_F_CONTIGUOUS(coef)
    cdef Py_ssize_t n_values
    if x.sparse and not by_feature:
        n_values = entry_of(x.starts, x.wide, x.n_stored)
        if PICKS_PER_COPY * n_values < x.n_features:
            return CLayer(pick_lines(x, coef, n_values, owner), 0, as_reals(layer.intercept, owner))
    # Sparse products do not watch their terms, as float32 must for dense rows.
    elif REAL_BITS == 64 and by_feature and not x.sparse and s.given.n_outputs >= LANES:
        if x.n_rows <= MOST_ROWS_AS_SPARSE:
            store_every_value(x, owner)
    return unpack_layer(s, layer, owner)
