# top_k. Each row's best so far are kept in the results, as logits until the row's sum is known.
# Needs: common, transposing, copying, layout, tiles, exponentials, maps, ranking, job, panels.

cdef inline bint _sorts_across(const Job* job) noexcept nogil:
    return job.across and job.layout.classes.size < SHORT_ROW


cdef inline Entries _best_of(const Job* job, Py_ssize_t row) noexcept nogil:
    return entries_from(job.best, row * job.k)


cdef void _select_short(
    const Job* job, Tile tile, View x, const Summary* s, Entries best
) noexcept nogil:
    cdef vec values[SHORT_ROW]
    cdef vec classes[SHORT_ROW]
    cdef real by_row[SHORT_ROW * LANES]
    cdef View ranked = View(<real*>values, LANES)
    cdef Py_ssize_t i, k = job.k
    sort_across(Tile(tile.n_rows, tile.n_classes, True), x, k, values, classes)
    write_log_probabilities(Tile(tile.n_rows, k, True), ranked, s, job.temperature, ranked)
    transpose(ranked.data, LANES, k, tile.n_rows, best.values, k)
    transpose(<real*>classes, LANES, k, tile.n_rows, by_row, k)
    for i in range(tile.n_rows * k):
        best.indices[i] = <int>by_row[i]


cdef void select_best(
    const Job* job, const Panel* panel, const Summary* summaries, int thread
) noexcept nogil:
    cdef Window w = panel.window
    cdef Entries found = entries_from(job.candidates, 2 * thread * job.n_candidates)
    cdef Py_ssize_t t, i
    cdef Tile tile
    cdef View x
    for t in range(ceil_div(w.n_rows, LANES)):
        tile, x = tile_of(w, t, job.across), part_of(panel.x, t, job.across)
        if _sorts_across(job):
            _select_short(job, tile, x, summaries + t, _best_of(job, w.first_row + t * LANES))
            continue
        if job.across:
            transpose(
                x.data, x.stride, w.n_classes, tile.n_rows, scratch_for(job, panel, OUT).data,
                w.n_classes,
            )
            x = View(scratch_for(job, panel, OUT).data, w.n_classes)
        for i in range(tile.n_rows):
            if isfinite(lane(&summaries[t].rest, i)):
                keep_best(
                    x.data + i * x.stride, w.first_class, w.n_classes, job.k,
                    _best_of(job, w.first_row + t * LANES + i), found,
                    entries_from(found, job.n_candidates),
                )


cdef void report_best(
    const Job* job, Py_ssize_t row, Py_ssize_t n_rows, const Summary* s
) noexcept nogil:
    """Finish a tile. A row that holds NaN is NaN throughout, which is a tie."""
    cdef View values = View(_best_of(job, row).values, job.k)
    cdef Py_ssize_t i, j
    if not _sorts_across(job):
        write_log_probabilities(Tile(n_rows, job.k, False), values, s, job.temperature, values)
    if all_finite(s.rest, n_rows):
        return
    for i in range(n_rows):
        if not isfinite(lane(&s.rest, i)):
            for j in range(job.k):
                _best_of(job, row + i).indices[j] = j
