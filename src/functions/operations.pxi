# What each operation sums (`survey`), writes for each entry (`finish`) and for each row (`report`).
# Needs: common, copying, layout, tiles, exponentials, maps, targets, cross_entropy, job, panels,
# selection.

cdef inline vec _has_negative(Tile tile, View x) noexcept nogil:
    """NaN for each row with a negative entry, and 0 for the others."""
    cdef vec flags[LANES]
    cdef Py_ssize_t i, j
    for i in range(n_lines(tile)):
        flags[i] = splat(0)
        for j in range(n_vectors(tile)):
            flags[i] = choose(less(get(tile, x, i, j, 0), splat(0)), splat(NAN), flags[i])
    return per_row(tile, flags, False)


cdef inline void _survey(const Job* job, Panel* panel, Summary* out, bint across) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Temperature temperature = job.temperature
    cdef Window w = panel.window
    cdef Py_ssize_t t, n_tiles = ceil_div(w.n_rows, LANES)
    cdef Prefetch ahead = panel.ahead
    cdef Tile tile
    cdef View x, e
    cdef TileTargets q
    ahead.read |= 1  # so that the compiler knows it is not 0
    # One short loop for each step lets the processor overlap the tiles' long latencies.
    for t in range(n_tiles):
        tile, x = tile_of(w, t, across), part_of(panel.x, t, across)
        out[t] = Summary(splat(0), splat(0), splat(0), splat(0))
        if has_peak(operation):
            out[t].peak = find_peak(tile, x)
        elif operation == SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, part_of(panel.other, t, across), True)
        elif operation == LOG_SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, x, False)
        if has_targets(operation) and job.targets.one_hot:
            q = targets_of(panel, t, across, True)
            compare_with_targets(tile, x, &q, out + t, True)
        elif has_targets(operation):
            q = targets_of(panel, t, across, False)
            compare_with_targets(tile, x, &q, out + t, False)
        if operation == TARGET_MASS:
            out[t].mass = out[t].mass + _has_negative(tile, x)
    if has_peak(operation):
        for t in range(n_tiles):
            tile, x = tile_of(w, t, across), part_of(panel.x, t, across)
            e = part_of(panel.out, t, across)
            if operation == SOFTMAX and all_finite(out[t].peak, tile.n_rows):
                out[t].rest = exponentiate(
                    tile, x, &out[t].peak, temperature, KEEP_ROUGHLY, e, ahead
                )
            elif keeps_exponentials(operation):
                out[t].rest = exponentiate(tile, x, &out[t].peak, temperature, KEEP, e, ahead)
            else:
                out[t].rest = exponentiate(tile, x, &out[t].peak, temperature, SUM, e, ahead)
            ahead.read += LANES * w.n_classes * REAL_SIZE
            ahead.write += LANES * w.n_classes * REAL_SIZE


cdef void survey(const Job* job, Panel* panel, Summary* out) noexcept nogil:
    if job.across:
        _survey(job, panel, out, True)
    else:
        _survey(job, panel, out, False)


cdef inline void _finish(
    const Job* job, Panel* panel, const Summary* piece, const Summary* whole, bint across
) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Temperature temperature = job.temperature
    cdef Py_ssize_t t
    cdef Tile tile
    cdef View out, x, y
    cdef vec factor
    cdef TileTargets q
    cdef const Summary* s
    for t in range(ceil_div(panel.window.n_rows, LANES)):
        tile, out, s = tile_of(panel.window, t, across), part_of(panel.out, t, across), whole + t
        if keeps_exponentials(operation):
            factor = possible(s)
            if piece != whole:
                factor = factor * exp_of(below(piece[t].peak, s.peak), temperature)
            if operation == SOFTMAX:
                rescale(tile, out, factor / (splat(1) + s.rest))
            elif job.targets.one_hot:
                q = targets_of(panel, t, across, True)
                write_loss_gradient(tile, out, factor, &q, s, temperature, True)
            else:
                q = targets_of(panel, t, across, False)
                write_loss_gradient(tile, out, factor, &q, s, temperature, False)
            continue
        x, y = part_of(panel.x, t, across), part_of(panel.other, t, across)
        if operation == LOG_SOFTMAX:
            write_log_probabilities(tile, x, s, temperature, out)
        elif operation == SOFTMAX_BACKWARD:
            write_backward(tile, BACKWARD, x, y, s, temperature, out)
        else:
            write_backward(tile, LOG_BACKWARD, x, y, s, temperature, out)


cdef void finish(
    const Job* job, Panel* panel, const Summary* piece, const Summary* whole
) noexcept nogil:
    if job.across:
        _finish(job, panel, piece, whole, True)
    else:
        _finish(job, panel, piece, whole, False)
    close_panel(job, panel)


cdef void report(const Job* job, Py_ssize_t number, const Summary* s, Sum* total) noexcept nogil:
    """Store and add up the one result of each row in a panel."""
    cdef Py_ssize_t row, first = number * job.panel_rows
    cdef Py_ssize_t stop = min(first + job.panel_rows, job.layout.rows.size)
    cdef vec result
    if job.operation not in (LOGSUMEXP, TOP_K) and not has_targets(job.operation):
        return
    for row from first <= row < stop by LANES:
        if job.operation == TOP_K:
            report_best(job, row, min(stop - row, <Py_ssize_t>LANES), s)
            s += 1
            continue
        if job.operation == LOGSUMEXP:
            result = s.peak + log_one_plus(s.rest)
        elif job.operation == NLL_LOSS:
            result = s.dot
        elif job.operation == TARGET_MASS:
            result = s.mass
        else:
            result = loss_of(s, job.temperature)
        if job.row_results != NULL:
            store_part(job.row_results + row, result, stop - row)
        else:
            add_to(total, only(first_lanes(min(stop - row, <Py_ssize_t>LANES)), result))
        s += 1
