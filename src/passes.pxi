# Sharing out a pass of a linear layer over the rows of X.
#
# The rows are cut into waves, between which Ctrl-C is heard; each wave into blocks, which
# threads share; and each block into tiles. Each block adds to partial sums of its own. The cuts
# depend only on the shape.

cdef inline Ahead rows_ahead(const Rows* x, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Matrix m = x.values
    cdef Py_ssize_t row_bytes = x.n_features * m.column_stride
    if not 0 < row_bytes <= m.row_stride:
        return Ahead(NULL, NULL, 0, 0, 0, 0, 0)
    if x.index == NULL and row_bytes == m.row_stride:  # as good as one long row
        row_bytes *= stop - first
        stop = min(first + 1, stop)
        return Ahead(m.data, NULL, first, stop, m.row_stride, row_bytes, 0)
    return Ahead(m.data, x.index, first, stop, m.row_stride, row_bytes + CACHE_LINE - REAL_SIZE, 0)


cdef inline Dense held_rows(const Pass* s) noexcept nogil:
    if readable_in_place(&s.x, s.first + s.n_rows):
        return view_rows(&s.x, s.first, s.n_rows, NULL)
    return Dense(s.held_x, padded(s.x.n_features))


cdef void run_block(const Pass* s, Py_ssize_t block, int thread) noexcept nogil:
    cdef Py_ssize_t n_groups = ceil_div(s.n_rows, GROUP)
    cdef Py_ssize_t start = s.first + GROUP * share(n_groups, block, s.n_active)
    cdef Py_ssize_t stop = s.first + min(GROUP * share(n_groups, block + 1, s.n_active), s.n_rows)
    cdef Py_ssize_t next_first, upcoming
    cdef Tally* tally = s.tallies + block
    cdef float* cache
    cdef Work w
    w.z = s.scratch + thread * s.scratch_size
    w.other = w.z + s.z_size
    w.cached = <float*>(w.other + s.z_size)
    w.spare = w.other + 2 * s.z_size
    w.staged = w.spare + s.spare_size
    if s.fresh:
        memset(tally, 0, sizeof(Tally))
        memset(s.class_sums + 2 * block * s.n_classes, 0, 2 * s.n_classes * sizeof(vec))
    w.first = start
    while w.first < stop:
        w.n_rows = min(s.tile_rows, stop - w.first)
        next_first = upcoming = w.first + w.n_rows
        if next_first == stop and (block + 1) % s.bundle == 0:
            # This thread is likely to have the same share of the next batch.
            upcoming = GROUP * share(n_groups, block + 1 - s.bundle, s.n_active)
            upcoming += s.first + s.n_rows
        w.ahead = rows_ahead(&s.x, upcoming, min(upcoming + s.tile_rows, s.x.n_rows))
        if s.held_z != NULL:
            w.z, w.x = s.held_z + w.first - s.first, held_rows(s)
            w.x.data += (w.first - s.first) * w.x.stride
            if not readable_in_place(&s.x, s.first + s.n_rows):
                copy_rows(&s.x, w.first, w.n_rows, <real*>w.x.data, w.x.stride)
        elif not s.x.sparse:
            w.x = view_rows(&s.x, w.first, w.n_rows, w.staged)
        cache = NULL if s.cache == NULL else cached_at(s.cache, s.n_classes, w.first)
        if s.mode >= CURVATURE and cache == NULL:
            cache = w.cached
            forward(s, &w, s.layer, w.z)
            loss_tile(s, &w, block, cache)
        if s.mode == CENTROIDS:
            centroid_tile(s, &w, cache)
        elif s.mode == CURVATURE:
            forward(s, &w, s.direction, w.z)
            curvature_tile(s, &w, tally, cache)
        else:
            forward(s, &w, s.layer, w.z)
            check_finite(s, &w, tally)
            if s.largest_coef != NULL:
                weigh_terms(s, &w, tally)
            if s.mode == LOSS:
                loss_tile(s, &w, block, w.cached if cache == NULL and s.sums_variance else cache)
            else:
                predict_tile(s, &w)
        if s.mode >= LOSS:
            backward(s, &w, w.z, block, w.first > start or not s.fresh)
        w.first = next_first


cdef void add_blocks(
    const Pass* s, real* sums, Py_ssize_t n, Py_ssize_t gap, Py_ssize_t n_blocks
) noexcept nogil:
    """Add n entries of every gap-th block into the first, in pairs, then pairs of pairs.

    Whoever does the first rounds, the order of the additions is the same.
    """
    cdef Py_ssize_t j, block
    cdef real* total
    cdef const real* other
    while gap < n_blocks:
        for block from 0 <= block < n_blocks by 2 * gap:
            total, other = sums + block * s.partial_size, sums + (block + gap) * s.partial_size
            for j from 0 <= j < n by LANES:
                store(total + j, load(total + j) + load(other + j))
        gap *= 2


cdef void bundle_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Pass* s = <Pass*>shared
    cdef Py_ssize_t block, first = task * s.bundle
    for block in range(first, first + s.bundle):
        run_block(s, block, thread)
    if s.partials != NULL and s.held_z == NULL and not s.x.sparse:
        add_blocks(
            s, s.partials + first * s.partial_size, s.n_outputs * s.partial_stride, 1, s.bundle
        )


cdef inline Py_ssize_t count_blocks(const Pass* s, Py_ssize_t n_rows) noexcept nogil:
    """A power of two, so that common thread counts share them evenly."""
    cdef Py_ssize_t count = 1
    while count < s.n_blocks and 2 * count * s.block_rows <= n_rows:
        count *= 2
    return count


cdef int plan(Pass* s, Py_ssize_t n_rows, bint with_gradient, bint holds, list owner) except -1:
    """Prepare for runs of up to n_rows rows. With `holds`, see Pass.held_z."""
    choose_cuts(s, n_rows, with_gradient, holds)
    return allocate_pass(s, n_rows, with_gradient, holds, owner)


cdef void choose_cuts(Pass* s, Py_ssize_t n_rows, bint with_gradient, bint holds) noexcept:
    cdef Py_ssize_t d = s.x.n_features, n_products = 2 if with_gradient else 1
    s.by_dots = s.n_outputs * (LANES + 8) < 3 * d or n_rows * 4 <= LANES < d
    s.partial_stride = round_up(d, LANES)
    s.partial_size = round_up(s.n_outputs * s.partial_stride, 16)
    s.scatter.stride = s.n_outputs if s.n_outputs < 2 * LANES else round_up(s.n_outputs, LANES)
    cdef double per_value = (s.n_outputs + LANES) * 0.8 if s.x.sparse else (s.n_outputs + 3) * 0.15
    s.row_nanoseconds = (s.x.per_row * n_products * per_value + 3 * (s.n_classes + 4)) / LANES
    # A block must pay for a thread, and for adding its partial sums to the others.
    s.block_rows = max(<Py_ssize_t>(3e3 / s.row_nanoseconds), 48 if with_gradient else GROUP)
    if s.x.sparse and with_gradient:  # and for the coefficients' passing from core to core
        s.block_rows = max(s.block_rows, <Py_ssize_t>(2e4 / s.row_nanoseconds))
    s.n_blocks = MAX_BLOCKS
    while with_gradient and not (s.x.sparse or holds) and s.n_blocks > 2 and (
        s.n_blocks * s.partial_size * REAL_SIZE > 64 << 20
        or s.n_blocks > 4 and s.n_blocks * 4 * s.block_rows > n_rows
    ):
        s.n_blocks //= 2
    while s.n_blocks > 2 and s.n_blocks * s.n_classes > 1 << 17:  # each has sums for every class
        s.n_blocks //= 2
    s.n_blocks = count_blocks(s, n_rows)
    s.wave_rows = <Py_ssize_t>(1e8 / s.row_nanoseconds)
    if s.x.sparse and with_gradient:
        s.wave_rows = min(s.wave_rows, (4 << 20) // (s.scatter.stride * REAL_SIZE))
    s.wave_rows = round_up((n_rows if holds else s.wave_rows) + 1, s.n_blocks * TILE_ROWS)
    if s.by_column.n_rows:
        s.wave_rows = s.by_column.n_features
    s.n_threads = min(<Py_ssize_t>team.most(), s.n_blocks)

    # Long rows get short tiles, to stay in cache; many classes need tall ones, to reuse coef.
    s.tile_rows = TILE_ROWS
    while s.tile_rows > GROUP and not s.x.sparse and s.tile_rows * d * REAL_SIZE > (
        768 << 10 if 4 * s.n_outputs <= s.tile_rows else 8 << 20
    ):
        s.tile_rows //= 2


cdef int allocate_pass(
    Pass* s, Py_ssize_t n_rows, bint with_gradient, bint holds, list owner
) except -1:
    cdef Py_ssize_t n_held, d = s.x.n_features
    cdef Py_ssize_t tile_rows = round_up(min(n_rows, s.tile_rows), GROUP)
    s.z_stride = (round_up(n_rows, GROUP) if holds else tile_rows) | GROUP
    s.z_size = (s.n_classes + 2) * s.z_stride
    s.spare_size = (
        tile_rows * s.scatter.stride if s.x.sparse
        else 0 if s.by_dots else d * BLOCK_VECTORS * LANES
    )
    s.scratch_size = 3 * s.z_size + s.spare_size
    s.scratch_size += 0 if s.x.sparse else min(n_rows, tile_rows) * padded(d)
    s.scratch_size = round_up(s.scratch_size, 32)
    s.scratch = <real*>allocate(owner, REAL_SIZE * s.n_threads * s.scratch_size)
    s.tallies = <Tally*>allocate(
        owner, s.n_blocks * (sizeof(Tally) + 2 * s.n_classes * sizeof(vec))
    )
    s.class_sums = <vec*>(s.tallies + s.n_blocks)
    if with_gradient and s.x.sparse:
        n_held = min(n_rows, s.wave_rows)
        s.scatter.residuals = <real*>allocate(owner, REAL_SIZE * n_held * s.scatter.stride)
        s.scatter.x, s.scatter.n, s.scatter.factor = &s.x, s.n_outputs, 1
    elif with_gradient:
        n_held = 1 if holds else s.n_blocks
        s.partials = <real*>allocate(owner, REAL_SIZE * n_held * s.partial_size)
    if holds:
        s.held_z = <real*>allocate(owner, REAL_SIZE * s.z_size)
        s.held_x = <real*>allocate(owner, REAL_SIZE * n_rows * padded(d))
    return 0


cdef void run_wave(Pass* s, Py_ssize_t first, Py_ssize_t n_rows, bint fresh) noexcept nogil:
    cdef double nanoseconds = n_rows * s.row_nanoseconds
    s.first, s.n_rows, s.fresh = first, n_rows, fresh
    s.n_active = count_blocks(s, n_rows)
    s.scatter.first, s.scatter.n_rows = first, n_rows
    cdef int n_threads = min(team.size(nanoseconds, s.n_active), s.n_threads)
    s.bundle = 1
    if fresh and n_rows < s.wave_rows and nanoseconds < 2e6 and s.n_active % n_threads == 0:
        s.bundle = s.n_active // n_threads
    team.run(bundle_task, s, s.n_active // s.bundle, n_threads, nanoseconds)


cdef Py_ssize_t run_pass(Pass* s, Py_ssize_t first, Py_ssize_t n_rows) except -1 nogil:
    """Run over some rows, which must be at least one. Returns the number of blocks used."""
    cdef Py_ssize_t start, n_used = 0
    for start from first <= start < first + n_rows by s.wave_rows:
        if start > first:
            with gil:
                PyErr_CheckSignals()
        run_wave(s, start, min(s.wave_rows, first + n_rows - start), start == first)
        n_used = max(n_used, s.n_active)
        s.scatter.out = s.partials
        if s.partials != NULL and s.by_column.n_rows:
            gather_by_column(&s.scatter, &s.by_column, start // s.wave_rows)
        elif s.partials != NULL and s.x.sparse:
            scatter(&s.scatter)
    return n_used


cdef Tally total_tally(const Pass* s, Py_ssize_t n_used) noexcept nogil:
    cdef Tally total = s.tallies[0]
    cdef Py_ssize_t block
    for block in range(1, n_used):
        add_to(&total.loss, value_of(s.tallies[block].loss))
        total.correct = total.correct + s.tallies[block].correct
        total.mass = total.mass + s.tallies[block].mass
        total.non_finite = total.non_finite + s.tallies[block].non_finite
        total.reach = larger(total.reach, s.tallies[block].reach)
        total.term_sizes = larger(total.term_sizes, s.tallies[block].term_sizes)
    return total


cdef real class_total(const Pass* s, Py_ssize_t n_used, Py_ssize_t k) noexcept nogil:
    """Entry k of the class sums, over all blocks."""
    cdef vec total = s.class_sums[k]
    cdef Py_ssize_t block
    for block in range(1, n_used):
        total = total + s.class_sums[2 * block * s.n_classes + k]
    return sum_lanes(total)


cdef real* add_partials(const Pass* s, Py_ssize_t n_used, Py_ssize_t k) noexcept nogil:
    """Add up the blocks' gradients for output k, and return where the sum is."""
    cdef real* row = s.partials + k * s.partial_stride
    add_blocks(s, row, s.x.n_features, s.bundle, n_used)
    return row
