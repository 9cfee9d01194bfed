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


cdef inline void map_rows(
    Tile tile, Formula formula, View x, View y, vec factor, vec centre, vec constant, View out
) noexcept nogil:
    """Write a formula's result for every entry. out may be x or y."""
    cdef Py_ssize_t i, j, n = tile.n_classes
    cdef Terms terms
    cdef vec head, tail
    cdef const real* xs
    cdef const real* ys
    cdef real* row
    for i in range(n_lines(tile)):
        terms.factor, terms.centre = for_line(tile, &factor, i), for_line(tile, &centre, i)
        terms.constant = for_line(tile, &constant, i)
        if tile.across or n < LANES:
            for j in range(n_vectors(tile)):
                head = _apply(formula, get(tile, x, i, j, 0), get(tile, y, i, j, 0), terms)
                put(tile, out, i, j, head)
            continue
        # The ends are read first and written last, so they may overlap the aligned middle.
        xs, ys, row = x.data + i * x.stride, y.data + i * y.stride, out.data + i * out.stride
        head = _apply(formula, load(xs), load(ys), terms)
        tail = _apply(formula, load(xs + n - LANES), load(ys + n - LANES), terms)
        for j from (to_boundary(row) if n >= LONG_ROW else LANES) <= j < n - LANES by LANES:
            store(row + j, _apply(formula, load(xs + j), load(ys + j), terms))
        store(row, head)
        store(row + n - LANES, tail)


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
