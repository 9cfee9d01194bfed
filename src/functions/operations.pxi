# What each operation sums (`survey`), writes for each entry (`finish`) and for each row (`report`).
# Needs: common, copying, layout, tiles, exponentials, maps, targets, cross_entropy, information,
# weighted, job, panels, sums, selection.

cdef inline vec _has_negative(Tile tile, View x) noexcept nogil:
    """NaN for each row with a negative entry, and 0 for the others."""
    cdef vec flags[LANES]
    cdef Py_ssize_t i, j
    for i in range(n_lines(tile)):
        flags[i] = splat(0)
        for j in range(n_vectors(tile)):
            flags[i] = choose(less(get(tile, x, i, j, 0), splat(0)), splat(NAN), flags[i])
    return per_row(tile, flags, False)


cdef inline void _sum_others(
    const Job* job, const Panel* panel, Summary* out, bint across
) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Window w = panel.window
    cdef View x, y
    cdef Py_ssize_t t
    cdef Tile tile
    cdef TileTargets q
    for t in range(n_tiles(w)):
        tile, x = tile_of(w, t, across), part_of(panel.x, t, across)
        if has_targets(operation) and job.targets.one_hot:
            q = targets_of(panel, t, across, True)
            compare_with_targets(tile, x, &q, out + t, True)
            continue
        y = part_of(panel.other, t, across)
        if operation == SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, y, True)
        elif operation == LOG_SOFTMAX_BACKWARD:
            out[t].dot = sum_products(tile, x, x, False)
        else:
            q = targets_of(panel, t, across, False)
            compare_with_targets(tile, x, &q, out + t, False)
        if operation == TARGET_MASS:
            out[t].mass = out[t].mass + _has_negative(tile, x)


cdef void sum_others(const Job* job, const Panel* panel, Summary* out) noexcept nogil:
    """Whatever the operation sums besides exponentials."""
    if job.across:
        _sum_others(job, panel, out, True)
    else:
        _sum_others(job, panel, out, False)


cdef inline void _survey_pair(
    const Job* job, const Panel* panel, Summary* p, bint across
) noexcept nogil:
    """Both rows go the same way, so that equal ones have equal sums."""
    cdef Window w = panel.window
    cdef Summary* q = p + job.panel_tiles
    cdef Exponentiation how = KEEP
    # The mask has been applied, so its scratch is free.
    cdef View exp_x = scratch_for(job, panel, OUT), exp_y = scratch_for(job, panel, WHERE)
    cdef Pair pairs[MAX_TILES]
    cdef Py_ssize_t t
    find_peaks(job, w, panel.other, q)
    if peaks_are_finite(w, p) and peaks_are_finite(w, q):
        how = KEEP_ROUGHLY
    sum_exponentials(job, w, panel.other, q, how, exp_y, panel.ahead)
    sum_exponentials(job, w, panel.x, p, how, exp_x, panel.ahead)
    for t in range(n_tiles(w)):
        pairs[t] = pair_of(p + t, q + t, job.temperature)
    for t in range(n_tiles(w)):
        p[t].dot = whole_divergence(sum_divergence(
            tile_of(w, t, across), part_of(panel.x, t, across), part_of(panel.other, t, across),
            part_of(exp_x, t, across), part_of(exp_y, t, across), pairs + t,
            job.temperature.inverse,
        ), p + t, q + t)


cdef void survey_pair(const Job* job, const Panel* panel, Summary* p) noexcept nogil:
    if job.across:
        _survey_pair(job, panel, p, True)
    else:
        _survey_pair(job, panel, p, False)


cdef inline bint _weights_were_safe(Window w, const Summary* s) noexcept nogil:
    """Whether no weight of 0 can have stood at a peak, or beside an inf or NaN."""
    cdef Py_ssize_t t
    cdef vec sums
    for t in range(n_tiles(w)):
        sums = choose(equal(s[t].mass, splat(0)), splat(NAN), s[t].mass + s[t].dot)
        if not all_finite(sums, tile_of(w, t, False).n_rows):
            return False
    return True


cdef void survey_weighted(const Job* job, Panel* panel, Summary* out) noexcept nogil:
    """A weight of 0 hides its entry, but that is slow, and seldom makes a difference."""
    cdef Window w = panel.window
    sum_exponentials(job, w, panel.x, out, SUM_WEIGHTED, panel.other, panel.ahead)
    if not _weights_were_safe(w, out):
        panel.x = masked(job, w, panel.x, panel.other, -INFINITY, scratch_for(job, panel, X))
        find_peaks(job, w, panel.x, out)
        sum_exponentials(job, w, panel.x, out, SUM_WEIGHTED, panel.other, panel.ahead)


cdef void survey(const Job* job, Panel* panel, Summary* out) noexcept nogil:
    """One short loop for each step lets the processor overlap the tiles' long latencies."""
    cdef Operation operation = job.operation
    cdef Window w = panel.window
    cdef Exponentiation how = SUM_GAPS if operation == ENTROPY else SUM
    if job.n_pieces > 1 or not has_peak(operation):
        memset(out, 0, job.panel_summaries * sizeof(Summary))
    if not has_peak(operation):
        sum_others(job, panel, out)
        return
    find_peaks(job, w, panel.x, out)
    if operation == DIVERGENCE:
        survey_pair(job, panel, out)
    elif operation == WEIGHTED_LOGSUMEXP:
        survey_weighted(job, panel, out)
    else:
        if has_targets(operation):  # first, since the exponentials may replace the logits
            sum_others(job, panel, out)
        if keeps_exponentials(operation):
            how = KEEP_ROUGHLY if operation == SOFTMAX and peaks_are_finite(w, out) else KEEP
        sum_exponentials(job, w, panel.x, out, how, panel.out, panel.ahead)


cdef void merge_summaries(
    const Job* job, const Summary* pieces, Py_ssize_t n_rows, Summary* whole
) noexcept nogil:
    """Those of a panel's whole rows, from those of their pieces."""
    cdef Py_ssize_t t, q, n = job.n_pieces, stride = job.panel_summaries
    cdef Temperature temperature = job.temperature
    for t in range(ceil_div(n_rows, LANES)):
        whole[t] = merge(pieces + t, n, stride, temperature, has_peak(job.operation))
        if job.operation == WEIGHTED_LOGSUMEXP:
            merge_weighted(pieces + t, n, stride, temperature, whole + t)
        elif job.operation == ENTROPY:
            merge_entropy(pieces + t, n, stride, temperature, whole + t)
        elif job.operation == DIVERGENCE:
            q = job.panel_tiles + t
            whole[q] = merge(pieces + q, n, stride, temperature, True)
            merge_divergence(pieces + t, pieces + q, n, stride, temperature, whole + t, whole + q)


cdef inline void _finish_tiles(
    const Job* job, const Panel* panel, const Summary* piece, const Summary* whole,
    Operation operation, bint across,
) noexcept nogil:
    cdef Temperature temperature = job.temperature
    cdef Window w = panel.window
    cdef View all_x = panel.x, all_y = panel.other, all_out = panel.out, out, x, y
    cdef Py_ssize_t t
    cdef Tile tile
    cdef vec factor
    cdef TileTargets q
    cdef const Summary* s
    for t in range(n_tiles(w)):
        tile, out, s = tile_of(w, t, across), part_of(all_out, t, across), whole + t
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
        x, y = part_of(all_x, t, across), part_of(all_y, t, across)
        if operation == LOG_SOFTMAX:
            write_log_probabilities(tile, x, s, temperature, out)
        elif operation == SOFTMAX_BACKWARD:
            write_backward(tile, BACKWARD, x, y, s, temperature, out)
        else:
            write_backward(tile, LOG_BACKWARD, x, y, s, temperature, out)


cdef inline void _finish(
    const Job* job, const Panel* panel, const Summary* piece, const Summary* whole, bint across
) noexcept nogil:
    if job.operation == SOFTMAX:
        _finish_tiles(job, panel, piece, whole, SOFTMAX, across)
    elif job.operation == LOG_SOFTMAX:
        _finish_tiles(job, panel, piece, whole, LOG_SOFTMAX, across)
    else:
        _finish_tiles(job, panel, piece, whole, job.operation, across)


cdef void finish(
    const Job* job, Panel* panel, const Summary* piece, const Summary* whole
) noexcept nogil:
    if job.across:
        _finish(job, panel, piece, whole, True)
    else:
        _finish(job, panel, piece, whole, False)
    close_panel(job, panel)


cdef vec _report_sign(
    const Job* job, Py_ssize_t row, Py_ssize_t n_rows, const Summary* s
) noexcept nogil:
    """Returns the weighted logsumexp of a tile."""
    cdef vec sign = sign_of(s)
    if job.signs == NULL:
        return choose(less(sign, splat(0)), splat(NAN), log_size(s, sign))
    store_part(job.signs + row, sign, n_rows)
    return log_size(s, sign)


cdef void report(
    const Job* job, Py_ssize_t first, Py_ssize_t n_rows, const Summary* summaries, Sum* total
) noexcept nogil:
    """Store, or else add up, the one result of each row in a panel."""
    cdef Operation operation = job.operation
    cdef real* results = job.row_results
    cdef Sum running = total[0]
    cdef const Summary* s
    cdef Py_ssize_t i, n
    cdef vec result
    if operation in (SOFTMAX, LOG_SOFTMAX) or is_backward(operation):
        return
    for i from 0 <= i < n_rows by LANES:
        s, n = summaries + <size_t>i // LANES, min(n_rows - i, <Py_ssize_t>LANES)
        if operation == LOGSUMEXP:
            result = s.peak + log_one_plus(s.rest)
        elif operation in (CROSS_ENTROPY, CROSS_ENTROPY_GRAD):
            result = loss_of(s, job.temperature)
        elif operation == TOP_K:
            report_best(job, first + i, n, s)
            continue
        elif operation == WEIGHTED_LOGSUMEXP:
            result = _report_sign(job, first + i, n, s)
        elif operation == ENTROPY:
            result = entropy_of(s)
        else:
            result = s.mass if operation == TARGET_MASS else s.dot
        if results != NULL:
            store_part(results + first + i, result, n)
        else:
            add_to(&running, only(first_lanes(n), result))
    total[0] = running
