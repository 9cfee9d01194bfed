# Formulas that give one result for each entry of a tile.
# Needs: common, copying, tiles, exponentials.

cdef enum Formula:
    # Of entries x and y, and of the Terms of their row.
    SCALED  # x factor
    SHIFTED  # (x - centre) factor - constant
    BACKWARD  # y (x - centre) factor
    LOG_BACKWARD  # (x - exp(y) centre) factor


cdef struct Terms:
    vec factor, centre, constant


cdef inline vec _apply(Formula formula, vec x, vec y, Terms terms) noexcept nogil:
    cdef Temperature unit = make_temperature(1)
    if formula == SCALED:
        return x * terms.factor
    if formula == SHIFTED:
        return below(x, terms.centre) * terms.factor - terms.constant
    if formula == BACKWARD:
        return y * (x - terms.centre) * terms.factor
    return (x - exp_of(smaller(-unit.lowest, y), unit) * terms.centre) * terms.factor


cdef inline Terms _terms_of(Tile tile, const Terms* rows, Py_ssize_t line) noexcept nogil:
    return Terms(
        for_line(tile, &rows.factor, line), for_line(tile, &rows.centre, line),
        for_line(tile, &rows.constant, line),
    )


cdef inline vec _apply_at(
    Formula formula, View x, View y, Terms terms, Py_ssize_t row, Py_ssize_t j
) noexcept nogil:
    return _apply(
        formula, load(x.data + row * x.stride + j), load(y.data + row * y.stride + j), terms
    )


cdef inline void _map_along(
    Tile tile, Formula formula, View x, View y, const Terms* rows, Py_ssize_t first, int height,
    View out,
) noexcept nogil:
    """One row of a vector or more, or BAND of them.

    The ends are read first and written last, so they may overlap the middle, which is aligned if
    it is long.
    """
    cdef Terms terms[BAND]
    cdef vec heads[BAND]
    cdef vec tails[BAND]
    cdef real* row = out.data + first * out.stride
    cdef Py_ssize_t j, start = LANES, last = tile.n_classes - LANES
    cdef int i
    if height == 1 and tile.n_classes >= LONG_ROW:
        start = to_boundary(row)
    for i in range(height):
        terms[i] = _terms_of(tile, rows, first + i)
        heads[i] = _apply_at(formula, x, y, terms[i], first + i, 0)
        tails[i] = _apply_at(formula, x, y, terms[i], first + i, last)
    for j from start <= j < last by LANES:
        for i in range(height):
            store(row + i * out.stride + j, _apply_at(formula, x, y, terms[i], first + i, j))
    for i in range(height):
        store(row + i * out.stride, heads[i])
        store(row + i * out.stride + last, tails[i])


cdef inline void map_rows(
    Tile tile, Formula formula, View x, View y, vec factor, vec centre, vec constant, View out
) noexcept nogil:
    """Write a formula's result for every entry. out may be x or y."""
    cdef Terms terms, rows = Terms(factor, centre, constant)
    cdef Py_ssize_t i, j
    cdef vec result
    if tile.across or tile.n_classes < LANES:
        for i in range(n_lines(tile)):
            terms = _terms_of(tile, &rows, i)
            for j in range(n_vectors(tile)):
                result = _apply(formula, get(tile, x, i, j, 0), get(tile, y, i, j, 0), terms)
                put(tile, out, i, j, result)
        return
    for i from 0 <= i < rows_abreast(tile) by BAND:
        _map_along(tile, formula, x, y, &rows, keep_scalar(i), BAND, out)
    for i in range(rows_abreast(tile), tile.n_rows):
        _map_along(tile, formula, x, y, &rows, i, 1, out)


cdef inline void rescale(Tile tile, View x, vec factor) noexcept nogil:
    map_rows(tile, SCALED, x, x, factor, splat(0), splat(0), x)


cdef inline void shift_rows(
    Tile tile, View x, vec peak, Temperature t, vec log_sum, View out
) noexcept nogil:
    map_rows(tile, SHIFTED, x, x, t.inverse, peak, log_sum, out)


cdef inline void write_log_probabilities(
    Tile tile, View x, const Summary* s, Temperature t, View out
) noexcept nogil:
    shift_rows(tile, x, s.peak, t, log_total(s), out)


cdef inline void write_backward(
    Tile tile, Formula formula, View grad, View result, const Summary* s, Temperature t, View out
) noexcept nogil:
    map_rows(tile, formula, grad, result, t.inverse, s.dot, splat(0), out)
