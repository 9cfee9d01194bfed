# From the descriptors to the Inputs of a pass.
# Needs: common, copying, rows, targets, pass, rewriting.

cdef enum:
    ROWS_WORTH_PACKING = 256  # which read coef often enough to repay an aligned copy


cdef int start_pass(
    Pass* s, Mode mode, Rows rows, Layer layer, Py_ssize_t n_classes, list owner
) except -1:
    """A pass with no targets and no coefficients yet, of which nothing is wanted."""
    memset(s, 0, sizeof(Pass))
    s.given.mode, s.given.x = mode, unpack_rows(rows, owner)
    s.given.n_classes, s.given.n_outputs = n_classes, length(layer.coef, 0)
    if rows.by_column is not None:
        s.given.by_column = unpack_rows(rows.by_column, owner)
    return 0


cdef int give_offset(Inputs* given, cnp.ndarray offset) except -1:
    if offset is not None:
        given.offset, given.n_offsets = matrix_of(offset), length(offset, 1)
    return 0


cdef int give_targets(Inputs* given, Targets targets, double scale, list owner) except -1:
    given.targets = unpack_targets(targets, given.n_classes, scale, owner)
    if targets.table is not None:
        given.table = matrix_of(targets.table)
    return give_offset(given, targets.offset)


cdef real* pack(cnp.ndarray matrix, list owner) except NULL:
    """A copy in reals, with each row padded to whole vectors."""
    cdef Py_ssize_t n_rows = length(matrix, 0), stride = round_up(length(matrix, 1), LANES)
    cdef real* packed = <real*>allocate(owner, n_rows * stride * REAL_SIZE)
    cdef Py_ssize_t i
    if stride:
        for i in range(n_rows):
            store(packed + (i + 1) * stride - LANES, splat(0))
    rewrite(matrix_of(matrix), n_rows, length(matrix, 1), View(packed, stride))
    return packed


cdef CLayer unpack_layer(const Pass* s, Layer layer, list owner) except *:
    cdef cnp.ndarray coef = layer.coef
    cdef Py_ssize_t d = s.given.x.n_features, n_outputs = s.given.n_outputs
    cdef CLayer result = CLayer(<real*>data_of(coef), d, as_reals(layer.intercept, owner))
    cdef bint is_real = cnp.PyArray_TYPE(coef) == REAL_TYPE
    if s.given.x.sparse:
        if not (is_real and cnp.PyArray_IS_F_CONTIGUOUS(coef)):
            result.coef = <real*>allocate(owner, n_outputs * d * REAL_SIZE)
            rewrite(transposed(matrix_of(coef)), d, n_outputs, View(<real*>result.coef, n_outputs))
    elif (
        not (is_real and cnp.PyArray_IS_C_CONTIGUOUS(coef))
        or s.given.x.n_rows > ROWS_WORTH_PACKING
        or s.wanted.grad_x.data != NULL  # whose product reads whole vectors of coef
    ):
        result.coef, result.stride = pack(coef, owner), round_up(d, LANES)
    return result
