# From a panel's logits to its loss, its accuracy and the logits' gradient.
# Needs: common, copying, tiles, exponentials, targets, cross_entropy, cache, pass, planning,
# per_class, predictions, curvature.

cdef inline vec mass_of_class(
    Tile tile, const TileTargets* q, vec chosen, vec* total, bint one_hot
) noexcept nogil:
    """The unsmoothed target of each row's chosen class. Adds all of the targets to total."""
    cdef TileTargets unsmoothed = q[0]
    cdef vec target, result = splat(0)
    cdef Py_ssize_t k
    if one_hot:
        total[0] = total[0] + q.weight
        return only(equal(chosen, q.label), q.weight)
    unsmoothed.weight, unsmoothed.floor = q.row_weight, splat(0)
    for k in range(tile.n_classes):
        target = target_at(tile, &unsmoothed, 0, k, splat(k), False)
        total[0] = total[0] + target
        result = result + only(equal(chosen, splat(k)), target)
    return result


cdef inline void close_far_classes(
    Tile tile, View z, const TileTargets* q, vec lowest, bint one_hot
) noexcept nogil:
    """Give no probability to a class that has no target, and a logit below the lowest."""
    cdef vec logit, target
    cdef Py_ssize_t k
    for k in range(tile.n_classes):
        logit, target = get(tile, z, 0, k, 0), target_at(tile, q, 0, k, splat(k), one_hot)
        put(tile, z, 0, k, choose(
            less(logit, lowest), choose(equal(target, splat(0)), splat(-INFINITY), logit), logit
        ))


cdef inline Summary summarise(
    const Pass* s, Tile tile, View z, const TileTargets* q, Tally* tally, bint one_hot
) noexcept nogil:
    """Also replaces the logits by their exponentials."""
    cdef Summary summary
    summary.peak = find_peak(tile, z)
    if s.given.cutoff:
        close_far_classes(tile, z, q, summary.peak - splat(<real>s.given.cutoff), one_hot)
    if s.wanted.accuracy:
        tally.correct = tally.correct + mass_of_class(
            tile, q, first_peak(tile, z, summary.peak), &tally.mass, one_hot
        )
    compare_with_targets(tile, z, q, &summary, one_hot)
    summary.rest = exponentiate(
        tile, z, &summary.peak, make_temperature(1), KEEP, z, Prefetch(0, 0)
    )
    return summary


cdef inline void tally_losses(
    const Pass* s, const Panel* panel, const Summary* summaries
) noexcept nogil:
    cdef Sum total = s.space.tallies[panel.block].loss
    cdef vec losses
    cdef Py_ssize_t i
    for i from 0 <= i < panel.n_rows by LANES:
        losses = loss_of(summaries + i // LANES, make_temperature(1))
        add_to(&total, losses)
        if s.wanted.row_losses != NULL:
            store_part(s.wanted.row_losses + panel.first + i, losses, panel.n_rows - i)
    s.space.tallies[panel.block].loss = total


cdef inline void _take_loss(
    const Pass* s, Panel* panel, float* cache, Py_ssize_t n_classes, bint one_hot
) noexcept nogil:
    """In three loops, since with few classes one would be a single chain of dependent steps."""
    cdef const Inputs* given = &s.given
    cdef bint with_gradient = given.mode == LOSS and (
        s.plan.summing != NO_GRADIENT or s.wanted.grad_x.data != NULL
    )
    cdef real* table = NULL if given.table.data == NULL else panel.table
    cdef Summary summaries[TALLEST_PANEL >> LOG2_LANES]
    cdef Summary* summary
    cdef PanelTargets rows
    cdef TileTargets q
    cdef Tile tile = Tile(LANES, n_classes, True)
    cdef View z
    cdef Py_ssize_t i
    read_panel_targets(
        &given.targets, panel.first, given.x.index, panel.n_rows, 0, n_classes, &rows
    )
    for i from 0 <= i < panel.n_rows by LANES:
        z = View(panel.z + i, s.plan.z_stride)
        q = tile_targets(&rows, i, View(advanced(table, i), z.stride), one_hot)
        summaries[i // LANES] = summarise(s, tile, z, &q, s.space.tallies + panel.block, one_hot)
    tally_losses(s, panel, summaries)
    for i from 0 <= i < panel.n_rows by LANES:
        z, summary = View(panel.z + i, s.plan.z_stride), summaries + i // LANES
        q = tile_targets(&rows, i, View(advanced(table, i), z.stride), one_hot)
        if cache != NULL:
            remember(
                s, tile, z, &q, summary, cached_at(cache, n_classes, i),
                variance_sums(s, panel.block), one_hot,
            )
        if with_gradient:
            write_loss_gradient(
                tile, z, possible(summary), &q, summary, make_temperature(1), one_hot
            )


cdef void take_loss(const Pass* s, Panel* panel, float* cache) noexcept nogil:
    """Add to the block's tally, fill the cache if given, and leave any gradient in panel.z."""
    if s.given.table.data != NULL:
        read_by_class(s, panel, s.given.table, s.given.n_classes)
    if not s.given.targets.one_hot:
        _take_loss(s, panel, cache, s.given.n_classes, False)
    elif s.given.n_classes == 2:
        _take_loss(s, panel, cache, 2, True)
    else:
        _take_loss(s, panel, cache, s.given.n_classes, True)
