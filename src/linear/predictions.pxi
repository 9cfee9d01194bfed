# From a panel's logits to its predictions.
# Needs: common, copying, tiles, exponentials, maps, pass.

cdef inline vec first_peak(Tile tile, View z, vec peak) noexcept nogil:
    """The first class of each row that has the largest logit."""
    cdef vec best = splat(0), classes = splat(tile.n_classes)
    cdef Py_ssize_t k
    for k in range(tile.n_classes - 1, -1, -1):
        classes = classes - splat(1)
        best = choose(equal(get(tile, z, 0, k, 0), peak), classes, best)
    return best


cdef inline void write_classes(const Pass* s, const Panel* panel) noexcept nogil:
    cdef Py_ssize_t i, row
    cdef Tile tile
    cdef View z
    cdef vec best
    for i from 0 <= i < panel.n_rows by LANES:
        tile, z = tile_at(s, panel, i), View(panel.z + i, s.plan.z_stride)
        best = first_peak(tile, z, find_peak(tile, z))
        for row in range(tile.n_rows):
            s.wanted.classes[panel.first + i + row] = <int64_t>lane(&best, row)


cdef inline void normalise(const Pass* s, const Panel* panel) noexcept nogil:
    """Replace the logits by probabilities, or by their logarithms."""
    cdef Temperature unit = make_temperature(1)
    cdef Py_ssize_t i
    cdef Summary summary
    cdef Tile tile
    cdef View z
    for i from 0 <= i < panel.n_rows by LANES:
        tile, z = tile_at(s, panel, i), View(panel.z + i, s.plan.z_stride)
        summary.peak = find_peak(tile, z)
        if s.given.prediction == PROBABILITIES:
            summary.rest = exponentiate(tile, z, &summary.peak, unit, KEEP, z, Prefetch(0, 0))
            rescale(tile, z, splat(1) / (splat(1) + summary.rest))
        else:
            summary.rest = exponentiate(tile, z, &summary.peak, unit, SUM, z, Prefetch(0, 0))
            # scikit-learn asks for exactly 0 wherever the probability rounds to 1.
            summary.rest = only(differ(splat(1) + summary.rest, splat(1)), summary.rest)
            write_log_probabilities(tile, z, &summary, unit, z)


cdef inline void subtract_first_logit(const Pass* s, const Panel* panel) noexcept nogil:
    """From the second. The sigmoid model has only that one to show."""
    cdef real* second = panel.z + s.plan.z_stride
    cdef Py_ssize_t i
    for i from 0 <= i < panel.n_rows by LANES:
        store(second + i, load(second + i) - load(panel.z + i))


cdef void write_predictions(const Pass* s, const Panel* panel) noexcept nogil:
    cdef Py_ssize_t n_columns = s.given.n_classes
    if s.given.prediction == CLASSES:
        write_classes(s, panel)
        return
    if s.given.prediction == LOGITS:
        n_columns = s.given.n_outputs
        if s.given.n_offsets > n_columns:
            subtract_first_logit(s, panel)
    else:
        normalise(s, panel)
    write_matrix(
        transposed(corner(s.wanted.predictions, panel.first, 0)), n_columns, panel.n_rows,
        panel.z + (s.given.n_classes - n_columns) * s.plan.z_stride, s.plan.z_stride,
    )
