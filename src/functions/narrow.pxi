# Contiguous rows of a few entries, as a classifier's logits are.
#
# Loops over so few classes cost as much as their arithmetic, so each length has code of its own.
# A tile's steps each wait for the one before, so they are staggered: while one tile is read, the
# three before it are summed, normalised and written.
#
# Needs: common, transposing, copying, tiles, exponentials, maps, targets, cross_entropy, job.

cdef enum:
    IN_FLIGHT = 4  # tiles


cdef struct NarrowPanel:
    const real* x
    real* out  # NULL if there is none
    Py_ssize_t n_rows
    vec last[NARROW]  # stands in for x and out, in a last tile that is not full
    PanelTargets targets


cdef inline void _read_narrow(const real* x, int n, vec* tile, Summary* s) noexcept nogil:
    cdef vec v[NARROW]
    cdef int j
    for j in range(n):
        v[j] = load(x + j * LANES)
        if j * LANES * REAL_SIZE % CACHE_LINE == 0:
            prefetch_near(<size_t>(x + j * LANES) + FETCH_AHEAD)
    riffle(v, n, True)
    s.peak = find_peak(Tile(LANES, n, True), View(<real*>v, LANES))
    for j in range(n):
        tile[j] = v[j]


cdef inline void _write_narrow(vec* v, int n, real* out) noexcept nogil:
    cdef int j
    riffle(v, n, False)
    for j in range(n):
        store(out + j * LANES, v[j])
        if j * LANES * REAL_SIZE % CACHE_LINE == 0:
            prefetch_near(<size_t>(out + j * LANES) + FETCH_AHEAD)


cdef inline void _sum_narrow(
    Operation operation, Tile tile, View z, Summary* s, Temperature t
) noexcept nogil:
    if operation == SOFTMAX and all_finite(s.peak, LANES):
        exponentiate_tiles(tile, 1, z, s, t, KEEP_ROUGHLY, z, Prefetch(0, 0))
    elif keeps_exponentials(operation):
        exponentiate_tiles(tile, 1, z, s, t, KEEP, z, Prefetch(0, 0))
    else:
        exponentiate_tiles(tile, 1, z, s, t, SUM, z, Prefetch(0, 0))


cdef inline void _run_narrow(const Job* job, NarrowPanel* panel, Summary* s, int n) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Temperature temperature = job.temperature
    cdef Tile tile = Tile(LANES, n, True)
    cdef vec tiles[IN_FLIGHT * NARROW]
    cdef vec norms[IN_FLIGHT]
    cdef vec results[NARROW]
    cdef View z, y = View(<real*>results, LANES)
    cdef TileTargets q
    cdef int j
    cdef size_t step, t, n_whole = <size_t>panel.n_rows // LANES
    cdef size_t count = <size_t>(panel.n_rows + LANES - 1) // LANES
    for step in range(count + IN_FLIGHT - 1):
        t = step
        if t < count:
            _read_narrow(
                panel.x + t * n * LANES if t < n_whole else <real*>panel.last, n,
                tiles + t % IN_FLIGHT * n, s + t,
            )
        t = step - 2  # which is unsigned, so before the first tile it is past the last
        if t < count and operation == SOFTMAX:
            norms[t % IN_FLIGHT] = possible(s + t) / (splat(1) + s[t].rest)
        elif t < count and operation == LOG_SOFTMAX:
            norms[t % IN_FLIGHT] = log_total(s + t)
        t = step - 1
        if t < count:
            z = View(<real*>(tiles + t % IN_FLIGHT * n), LANES)
            if has_targets(operation):
                q = tile_targets(&panel.targets, t * LANES, View(NULL, 0), True)
                compare_with_targets(tile, z, &q, s + t, True)
            _sum_narrow(operation, tile, z, s + t, temperature)
        t = step - 3
        if t < count and panel.out != NULL:
            for j in range(n):
                results[j] = tiles[t % IN_FLIGHT * n + j]
            if operation == SOFTMAX:
                rescale(tile, y, norms[t % IN_FLIGHT])
            elif operation == LOG_SOFTMAX:
                shift_rows(tile, y, s[t].peak, temperature, norms[t % IN_FLIGHT], y)
            else:
                q = tile_targets(&panel.targets, t * LANES, View(NULL, 0), True)
                write_loss_gradient(tile, y, possible(s + t), &q, s + t, temperature, True)
            _write_narrow(
                results, n, panel.out + t * n * LANES if t < n_whole else <real*>panel.last
            )


cdef void run_narrow(const Job* job, Py_ssize_t number, Summary* s) noexcept nogil:
    """Survey and finish a panel."""
    cdef Py_ssize_t j, n = job.layout.classes.size, first = number * job.panel_rows
    cdef NarrowPanel panel
    panel.n_rows = min(job.panel_rows, job.layout.rows.size - first)
    panel.x = <real*>job.layout.operands[X].data + first * n
    panel.out = advanced(<real*>job.layout.operands[OUT].data, first * n)
    cdef Py_ssize_t n_left = panel.n_rows % LANES * n, n_whole = panel.n_rows * n - n_left
    if n_left:
        for j in range(n):
            panel.last[j] = load_part(panel.x + n_whole + j * LANES, max(n_left - j * LANES, 0), 0)
    if has_targets(job.operation):
        read_panel_targets(&job.targets, first, NULL, panel.n_rows, 0, n, &panel.targets)
    if n == 2:
        _run_narrow(job, &panel, s, 2)
    elif n == 3:
        _run_narrow(job, &panel, s, 3)
    elif n == 4:
        _run_narrow(job, &panel, s, 4)
    elif n == 5:
        _run_narrow(job, &panel, s, 5)
    elif n == 6:
        _run_narrow(job, &panel, s, 6)
    elif n == 7:
        _run_narrow(job, &panel, s, 7)
    elif n == 8:
        _run_narrow(job, &panel, s, 8)
    elif n == 9:
        _run_narrow(job, &panel, s, 9)
    elif n == 10:
        _run_narrow(job, &panel, s, 10)
    elif n == 11:
        _run_narrow(job, &panel, s, 11)
    elif n == 12:
        _run_narrow(job, &panel, s, 12)
    elif n == 13:
        _run_narrow(job, &panel, s, 13)
    elif n == 14:
        _run_narrow(job, &panel, s, 14)
    else:
        _run_narrow(job, &panel, s, 15)
    if panel.out != NULL:
        copy_reals(<real*>panel.last, panel.out + n_whole, n_left)
