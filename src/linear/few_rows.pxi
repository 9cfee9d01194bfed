# Predicting from a few rows without first rewriting all of coef, which would take far longer.
#
# Sparse products need coef feature by feature, and dense ones class by class. A fit leaves it as
# its own rows needed it. Nothing is kept between calls, since users may write to it.
#
# Needs: common, copying, rows, pass, inputs.

cdef enum:
    PICKS_PER_COPY = 4  # features that are rewritten in the time that one is picked out
    MOST_ROWS_AS_SPARSE = 4  # each reads all of coef, where rewriting it costs about five reads
    FEWEST_COEFS = 20_000  # that take long enough to repay looking for zeros in a dense row
    READS_PER_PICK = 32  # features that a dense product reads in the time that one is picked out


cdef real* pick_lines(CRows* x, cnp.ndarray coef, Py_ssize_t n_values, list owner) except NULL:
    """Give each stored value a column of its own, and return those columns' coefficients."""
    cdef Py_ssize_t p, n_outputs = length(coef, 0)
    cdef real* lines = allocate_reals(owner, n_values * n_outputs)
    cdef void* columns = allocate(owner, n_values * sizeof(int64_t))
    cdef Matrix by_feature = transposed(matrix_of(coef))
    for p in range(n_values):
        read_matrix(corner(by_feature, column_at(x, p), 0), 1, n_outputs, lines + p * n_outputs, 0)
        if x.wide:
            (<int64_t*>columns)[p] = p
        else:
            (<int32_t*>columns)[p] = <int32_t>p
    x.columns, x.n_features = columns, n_values
    return lines


cdef int drop_zeros(CRows* x, Py_ssize_t most, list owner) except -1:
    """Make sparse rows of dense ones, unless those would store more values than `most`."""
    cdef Py_ssize_t i, j, count = 0, d = x.n_features
    cdef real* scratch = allocate_reals(owner, padded(d) + most + LANES)
    cdef real* values = scratch + padded(d)
    cdef int64_t* starts = <int64_t*>allocate(owner, (x.n_rows + 1 + most + LANES) * 8)
    cdef int64_t* columns = starts + x.n_rows + 1
    cdef const real* row
    cdef unsigned int bits
    for i in range(x.n_rows):
        row, starts[i] = view_rows(x, i, 1, scratch).data, count
        for j from 0 <= j < d by LANES:
            bits = lane_bits(differ(load_part(row + j, d - j, 0), splat(0)))
            while bits:
                columns[count], values[count] = j + lowest_bit(bits), row[j + lowest_bit(bits)]
                count, bits = count + 1, bits & (bits - 1)
            if count > most:
                return 0
    starts[x.n_rows] = count
    x.values, x.columns, x.starts = matrix_in(View(values, 0)), columns, starts
    x.index, x.n_stored, x.per_row = NULL, x.n_rows, <double>count / x.n_rows
    x.sparse = x.wide = True
    return 0


cdef CLayer layer_to_predict(Pass* s, Layer layer, list owner) except *:
    """`unpack_layer`, unless it is quicker to fit the pass's rows to the coefficients."""
    cdef CRows* x = &s.given.x
    cdef cnp.ndarray coef = layer.coef
    cdef bint by_feature = cnp.PyArray_TYPE(coef) == REAL_TYPE and cnp.PyArray_IS_F_CONTIGUOUS(coef)
    cdef Py_ssize_t n_values = x.n_rows * x.n_features
    cdef bint needs_index = x.index != NULL and s.given.n_offsets > 0  # to find the offset's rows
    # Sparse products do not watch their terms, as float32 must for dense rows.
    if REAL_BITS == 64 and not (x.sparse or needs_index) and x.n_rows <= MOST_ROWS_AS_SPARSE:
        if s.given.n_outputs > 1 and cnp.PyArray_SIZE(coef) >= FEWEST_COEFS:
            drop_zeros(x, n_values if by_feature else x.n_features // READS_PER_PICK, owner)
    if x.sparse and not by_feature:
        n_values = entry_of(x.starts, x.wide, x.n_stored)
        if PICKS_PER_COPY * n_values < x.n_features:
            return CLayer(pick_lines(x, coef, n_values, owner), 0, as_reals(layer.intercept, owner))
    return unpack_layer(s, layer, owner)
