# One pass of a linear layer over rows of X. Each tile of rows goes through logits, softmax
# and gradient while it is in cache, so X is read once and the logit matrix never exists.
#
# The rows are cut into waves, between which Ctrl-C is heard, and each wave into blocks, which
# threads share. Each block adds to partial sums of its own. The cuts depend only on the shape.

cdef enum Mode:
    LOGITS
    PROBABILITIES
    LOG_PROBABILITIES
    CLASSES
    LOSS
    CURVATURE  # the Hessian's product with a direction
    CENTROIDS  # the rows' sum for each class, weighted by its p (1 - p)

cdef enum:
    TILE_ROWS = 64
    MAX_BLOCKS = 32


cdef struct Layer:
    const real* coef  # (outputs, features); for sparse products, (features, outputs) unpadded
    Py_ssize_t stride
    const real* intercept  # NULL for none


cdef struct Tally:
    Sum loss
    vec correct
    vec mass
    vec non_finite  # stays 0 while X is finite
    vec reach  # see curvature_tile


cdef struct Pass:
    Mode mode
    Rows x
    Rows by_column  # the transpose of sparse X; n_rows is 0 without one
    Py_ssize_t n_classes
    Py_ssize_t n_outputs  # one fewer for the sigmoid model, whose first logit is 0
    Layer layer, direction
    Loss loss
    Matrix table
    bint counts_correct
    double damping  # of the curvature; see `remember`

    # Results; each may be NULL.
    Matrix out
    int64_t* classes
    real* row_losses
    Matrix grad_x
    float* cache  # written by LOSS and read by CURVATURE
    real* partials  # the gradient, for each block; for sparse products, just one
    vec* class_sums  # for each block: the intercept's gradient, then p (1 - p)
    Tally* tallies
    bint sums_variance

    Py_ssize_t partial_stride, partial_size
    bint by_dots
    Py_ssize_t n_blocks, wave_rows, block_rows, tile_rows
    double row_nanoseconds
    int n_threads
    real* scratch
    Py_ssize_t scratch_size, z_size, spare_size, z_stride
    Scatter scatter  # sparse products hold a wave's residuals, then scatter them

    # A batch's gradient for many classes is cheaper to share out by class than to add up from
    # blocks. The pass then just holds the logits' gradient, and the rows if they need copying.
    real* held_z
    real* held_x

    Py_ssize_t first, n_rows, n_active  # of the current wave
    Py_ssize_t bundle  # blocks that one task runs, and then adds up while they are in its cache
    bint fresh  # whether it starts the sums


cdef struct Work:
    # A thread's scratch memory, and the tile that it holds.
    Py_ssize_t first, n_rows
    Dense x
    real* z  # (classes, rows), so that the tiles lie across
    real* other  # the same, for a table of targets or the direction's logits
    real* spare  # features by rows, or for sparse products, rows by outputs
    float* cached
    real* staged
    Ahead ahead


cdef void forward(const Pass* s, Work* w, Layer layer, real* z) noexcept nogil:
    cdef Py_ssize_t i, stride = s.scatter.stride
    cdef Product p
    if s.n_outputs < s.n_classes:
        memset(z, 0, s.z_stride * REAL_SIZE)
        z += s.z_stride
    p = Product(layer.coef, layer.stride, 1, w.x.data, w.x.stride, z, s.z_stride,
                s.x.n_features, False, layer.intercept)
    if s.x.sparse:
        sparse_multiply(
            &s.x, w.first, w.n_rows, layer.coef, s.n_outputs, layer.intercept, s.n_outputs,
            w.spare, stride,
        )
        transpose(w.spare, stride, w.n_rows, s.n_outputs, z, s.z_stride)
    elif s.by_dots:
        multiply_transposed(&p, s.n_outputs, w.n_rows, &w.ahead)
    else:
        # As wide as the registers hold, so that the transposed rows are used from L1.
        for i from 0 <= i < w.n_rows by BLOCK_VECTORS * LANES:
            p.b, p.b_row, p.c = w.spare, BLOCK_VECTORS * LANES, z + i
            transpose(
                w.x.data + i * w.x.stride, w.x.stride, min(w.n_rows - i, p.b_row),
                s.x.n_features, w.spare, p.b_row,
            )
            multiply(&p, s.n_outputs, round_up(min(w.n_rows - i, p.b_row), LANES), &w.ahead)


cdef void backward(const Pass* s, Work* w, real* z, Py_ssize_t block, bint add) noexcept nogil:
    """Carry the gradient with respect to the logits, z, back to the layer and to X."""
    cdef vec* sums = s.class_sums + 2 * block * s.n_classes
    cdef Py_ssize_t i, k
    cdef Product p
    cdef vec total
    z += (s.n_classes - s.n_outputs) * s.z_stride
    if s.grad_x.data != NULL:
        p = Product(z, 1, s.z_stride, s.layer.coef, s.layer.stride,
                    <real*>corner(s.grad_x, w.first, 0).data, s.x.n_features, s.n_outputs, False, NULL)
        multiply(&p, w.n_rows, s.x.n_features, NULL)
    if s.partials == NULL:
        return
    for k in range(s.n_outputs):
        total = sums[k]
        for i from 0 <= i < w.n_rows by LANES:
            total = total + load(z + k * s.z_stride + i)
        sums[k] = total
    if s.held_z != NULL:
        return
    if s.x.sparse:
        transpose(
            z, s.z_stride, s.n_outputs, w.n_rows,
            <real*>s.scatter.residuals + (w.first - s.scatter.first) * s.scatter.stride, s.scatter.stride,
        )
    else:
        p = Product(z, s.z_stride, 1, w.x.data, w.x.stride, s.partials + block * s.partial_size,
                    s.partial_stride, w.n_rows, add, NULL)
        multiply(&p, s.n_outputs, s.x.n_features, &w.ahead)


cdef inline vec first_peak(Tile tile, Block z, vec peak) noexcept nogil:
    """The first class of each row that has the largest logit."""
    cdef vec best = splat(0)
    cdef Py_ssize_t k
    for k in range(tile.n_classes - 1, -1, -1):
        best = choose(equal(get(tile, z, 0, k, 0), peak), splat(k), best)
    return best


cdef void predict_tile(const Pass* s, Work* w) noexcept nogil:
    cdef Temperature unit = make_temperature(1)
    cdef Py_ssize_t i, r, n_skipped = s.n_classes - s.n_outputs if s.mode == LOGITS else 0
    cdef Summary summary
    cdef Tile tile
    cdef Block z
    cdef vec best
    for i from 0 <= i < (0 if s.mode == LOGITS else w.n_rows) by LANES:
        tile = Tile(min(<Py_ssize_t>LANES, w.n_rows - i), s.n_classes, True)
        z = Block(w.z + i, s.z_stride)
        summary.peak = find_peak(tile, z)
        if s.mode == CLASSES:
            best = first_peak(tile, z, summary.peak)
            for r in range(tile.n_rows):
                s.classes[w.first + i + r] = <int64_t>lane(&best, r)
        elif s.mode == PROBABILITIES:
            summary.rest = exponentiate(tile, z, &summary.peak, unit, KEEP, z, Prefetch(0, 0))
            rescale(tile, z, splat(1) / (splat(1) + summary.rest))
        else:
            summary.rest = exponentiate(tile, z, &summary.peak, unit, SUM, z, Prefetch(0, 0))
            # scikit-learn asks for exactly 0 wherever the probability rounds to 1.
            summary.rest = only(differ(splat(1) + summary.rest, splat(1)), summary.rest)
            write_log_probabilities(tile, z, &summary, unit, z)
    if s.mode != CLASSES:
        write_block(
            transposed(corner(s.out, w.first, 0)), s.n_classes - n_skipped, w.n_rows,
            w.z + n_skipped * s.z_stride, s.z_stride,
        )


cdef inline vec mass_of_class(
    Tile tile, const Targets* q, vec chosen, vec* total, bint plain
) noexcept nogil:
    """The unsmoothed target of each row's chosen class. Adds all of the targets to total."""
    cdef Targets sharp = q[0]
    cdef vec target, result = splat(0)
    cdef Py_ssize_t k
    if plain:
        total[0] = total[0] + q.weight
        return only(equal(chosen, q.label), q.weight)
    sharp.weight, sharp.floor = q.row_weight, splat(0)
    for k in range(tile.n_classes):
        target = target_at(tile, &sharp, 0, k, splat(k), False)
        total[0] = total[0] + target
        result = result + only(equal(chosen, splat(k)), target)
    return result


cdef inline void remember(
    const Pass* s, Tile tile, Block e, const Targets* q, const Summary* summary, float* cache,
    vec* variances, bint plain,
) noexcept nogil:
    """Keep what the Hessian needs of a tile, given its exponentials.

    Damping moves the probabilities part of the way to the targets: less for a row that is very
    wrong, so that one step can still put it right.
    """
    cdef vec damping = splat(<real>s.damping)
    cdef vec pull = damping / (summary.mass + damping * summary.dot)
    cdef vec scale = (splat(1) - pull * summary.mass) / (splat(1) + summary.rest)
    cdef vec p, others = splat(0)
    cdef Py_ssize_t k
    for k in range(s.n_classes):
        p = get(tile, e, 0, k, 0) * scale + pull * target_at(tile, q, 0, k, splat(k), plain)
        others = choose(less(splat(<real>0.5), p), others, others + p)
        store_floats(cache + k * GROUP, p)
    store_floats(cache + s.n_classes * GROUP, others)
    store_floats(cache + (s.n_classes + 1) * GROUP, summary.mass)
    for k in range(s.n_classes if s.sums_variance else 0):
        p = load_floats(cache + k * GROUP)
        variances[k] = variances[k] + weigh(summary.mass, p * complement(p, others))


cdef inline void _loss_tile(
    const Pass* s, Work* w, Py_ssize_t block, float* cache, bint plain
) noexcept nogil:
    cdef Temperature unit = make_temperature(1)
    cdef Tally* tally = s.tallies + block
    cdef Summary summary
    cdef Targets q
    cdef Tile tile
    cdef Block z, table
    cdef vec losses
    cdef Py_ssize_t i
    cdef TargetRows rows
    read_targets(&s.loss, w.first, s.x.index, w.n_rows, 0, s.n_classes, &rows)
    for i from 0 <= i < w.n_rows by LANES:
        tile = Tile(min(<Py_ssize_t>LANES, w.n_rows - i), s.n_classes, True)
        z = Block(w.z + i, s.z_stride)
        table.data, table.stride = NULL if s.table.data == NULL else w.other + i, s.z_stride
        q = targets_at(&rows, i, table, plain)
        summary.peak = find_peak(tile, z)
        if s.counts_correct:
            tally.correct = tally.correct + mass_of_class(
                tile, &q, first_peak(tile, z, summary.peak), &tally.mass, plain
            )
        compare_with_targets(tile, z, &q, &summary, plain)
        summary.rest = exponentiate(tile, z, &summary.peak, unit, KEEP, z, Prefetch(0, 0))
        losses = loss_of(&summary, unit)
        add_to(&tally.loss, losses)
        if s.row_losses != NULL:
            store_part(s.row_losses + w.first + i, losses, tile.n_rows)
        if cache != NULL:
            remember(
                s, tile, z, &q, &summary, cached_at(cache, s.n_classes, i),
                s.class_sums + (2 * block + 1) * s.n_classes, plain,
            )
        if s.mode == LOSS and (s.partials != NULL or s.grad_x.data != NULL):
            write_loss_gradient(tile, z, possible(&summary), &q, &summary, unit, plain)


cdef void loss_tile(const Pass* s, Work* w, Py_ssize_t block, float* cache) noexcept nogil:
    cdef Py_ssize_t i, k
    if s.table.data != NULL:
        for k in range(s.n_classes if w.n_rows % LANES else 0):
            store(w.other + k * s.z_stride + w.n_rows - w.n_rows % LANES, splat(0))
        if s.x.index == NULL:
            read_block(
                transposed(corner(s.table, w.first, 0)), s.n_classes, w.n_rows, w.other, s.z_stride
            )
        for i in range(0 if s.x.index == NULL else w.n_rows):
            read_block(
                transposed(corner(s.table, s.x.index[w.first + i], 0)), s.n_classes, 1,
                w.other + i, s.z_stride,
            )
    if s.loss.plain:
        _loss_tile(s, w, block, cache, True)
    else:
        _loss_tile(s, w, block, cache, False)


cdef void curvature_tile(const Pass* s, Work* w, Tally* tally, float* cache) noexcept nogil:
    """Multiply the direction's logits u by each row's Hessian: mass * p * (u - p·u).

    Also tracks the *reach*: the most that the direction lowers the log of any probability
    that still counts. Newton's quadratic model can be trusted only while that is below 1.
    """
    cdef Py_ssize_t i, k
    cdef vec mean, error, total, mass, p, u, lowest
    cdef const float* cached
    cdef real* z
    for i from 0 <= i < w.n_rows by LANES:
        z, cached = w.z + i, cached_at(cache, s.n_classes, i)
        mean = error = total = lowest = splat(0)
        for k in range(s.n_classes):
            p = load_floats(cached + k * GROUP)
            mean, total = mean + p * load(z + k * s.z_stride), total + p
        if REAL_BITS == 64:  # the cache's probabilities add up to 1 only in float32
            mean = mean / total
        # Where one probability rounds to 1, the true answer is all in the first mean's error.
        for k in range(s.n_classes):
            error = error + load_floats(cached + k * GROUP) * (load(z + k * s.z_stride) - mean)
        mass = load_floats(cached + (s.n_classes + 1) * GROUP)
        for k in range(s.n_classes):
            p, u = load_floats(cached + k * GROUP), (load(z + k * s.z_stride) - mean) - error
            lowest = smaller(lowest, only(less(splat(<real>1e-30), p), u))
            store(z + k * s.z_stride, weigh(mass, p * u))
        tally.reach = larger(tally.reach, only(differ(mass, splat(0)), -lowest))


cdef void centroid_tile(const Pass* s, Work* w, float* cache) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef vec mass, others, p
    cdef const float* cached
    for i from 0 <= i < w.n_rows by LANES:
        cached = cached_at(cache, s.n_classes, i)
        others = load_floats(cached + s.n_classes * GROUP)
        mass = load_floats(cached + (s.n_classes + 1) * GROUP)
        for k in range(s.n_classes):
            p = load_floats(cached + k * GROUP)
            store(w.z + k * s.z_stride + i, weigh(mass, p * complement(p, others)))


cdef inline void check_finite(const Pass* s, const Work* w, Tally* tally) noexcept nogil:
    # NaN or inf anywhere in a row of X reaches all of its logits, and survives times 0.
    cdef const real* z = w.z + (s.n_classes - 1) * s.z_stride
    cdef Py_ssize_t i
    for i from 0 <= i < w.n_rows by LANES:
        tally.non_finite = tally.non_finite + splat(0) * load_part(z + i, w.n_rows - i, 0)


cdef inline Ahead rows_ahead(const Rows* x, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Matrix m = x.values
    cdef Py_ssize_t row_bytes = x.n_features * m.column_stride
    if not 0 < row_bytes <= m.row_stride:
        return Ahead(NULL, NULL, 0, 0, 0, 0, 0)
    if x.index == NULL and row_bytes == m.row_stride:  # as good as one long row
        return Ahead(m.data, NULL, first, min(first + 1, stop), row_bytes, (stop - first) * row_bytes, 0)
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
            upcoming = s.first + s.n_rows + GROUP * share(n_groups, block + 1 - s.bundle, s.n_active)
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
        add_blocks(s, s.partials + first * s.partial_size, s.n_outputs * s.partial_stride, 1, s.bundle)


cdef inline Py_ssize_t count_blocks(const Pass* s, Py_ssize_t n_rows) noexcept nogil:
    """A power of two, so that common thread counts share them evenly."""
    cdef Py_ssize_t count = 1
    while count < s.n_blocks and 2 * count * s.block_rows <= n_rows:
        count *= 2
    return count


cdef int plan(Pass* s, Py_ssize_t n_rows, bint with_gradient, bint holds, list owner) except -1:
    """Choose the cuts and allocate the scratch memory for runs of up to n_rows rows."""
    cdef Py_ssize_t d = s.x.n_features, n_products = 2 if with_gradient else 1
    s.by_dots = s.n_outputs * (LANES + 8) < 3 * d or n_rows * 4 <= LANES < d
    s.partial_stride = round_up(d, LANES)
    s.partial_size = round_up(s.n_outputs * s.partial_stride, 16)
    s.scatter.stride = round_up(s.n_outputs, LANES)
    s.row_nanoseconds = (
        s.x.per_row * n_products * ((s.n_outputs + LANES) * 0.8 if s.x.sparse else (s.n_outputs + 3) * 0.15)
        + 3 * (s.n_classes + 4)
    ) / LANES
    # A block must pay for a thread, and for adding its partial sums to the others.
    s.block_rows = max(<Py_ssize_t>(3e3 / s.row_nanoseconds), 48 if with_gradient else GROUP)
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
    if s.x.sparse and with_gradient and not s.by_column.n_rows:
        s.wave_rows = min(s.wave_rows, (4 << 20) // (s.scatter.stride * REAL_SIZE))
    s.wave_rows = round_up((n_rows if holds else s.wave_rows) + 1, s.n_blocks * TILE_ROWS)
    s.n_threads = min(<Py_ssize_t>team.most(), s.n_blocks)

    # Long rows get short tiles, to stay in cache; many classes need tall ones, to reuse coef.
    s.tile_rows = TILE_ROWS
    while s.tile_rows > GROUP and not s.x.sparse and s.tile_rows * d * REAL_SIZE > (
        768 << 10 if 4 * s.n_outputs <= s.tile_rows else 8 << 20
    ):
        s.tile_rows //= 2
    cdef Py_ssize_t tile_rows = round_up(min(n_rows, s.tile_rows), GROUP)
    s.z_stride = (round_up(n_rows, GROUP) if holds else tile_rows) | GROUP
    s.z_size = (s.n_classes + 2) * s.z_stride
    s.spare_size = (
        tile_rows * s.scatter.stride if s.x.sparse else 0 if s.by_dots else d * BLOCK_VECTORS * LANES
    )
    s.scratch_size = 3 * s.z_size + s.spare_size
    s.scratch_size += 0 if s.x.sparse else min(n_rows, tile_rows) * padded(d)
    s.scratch_size = round_up(s.scratch_size, 32)
    s.scratch = <real*>allocate(owner, REAL_SIZE * s.n_threads * s.scratch_size)
    s.tallies = <Tally*>allocate(owner, s.n_blocks * (sizeof(Tally) + 2 * s.n_classes * sizeof(vec)))
    s.class_sums = <vec*>(s.tallies + s.n_blocks)
    if with_gradient and s.x.sparse:
        s.scatter.residuals = <real*>allocate(
            owner, REAL_SIZE * (n_rows if s.by_column.n_rows else min(n_rows, s.wave_rows)) * s.scatter.stride
        )
        s.scatter.x, s.scatter.n, s.scatter.factor = &s.x, s.n_outputs, 1
    elif with_gradient:
        s.partials = <real*>allocate(owner, REAL_SIZE * (1 if holds else s.n_blocks) * s.partial_size)
    if holds:
        s.held_z = <real*>allocate(owner, REAL_SIZE * s.z_size)
        s.held_x = <real*>allocate(owner, REAL_SIZE * n_rows * padded(d))
    return 0


cdef void run_wave(Pass* s, Py_ssize_t first, Py_ssize_t n_rows, bint fresh) noexcept nogil:
    cdef double nanoseconds = n_rows * s.row_nanoseconds
    s.first, s.n_rows, s.fresh = first, n_rows, fresh
    s.n_active = count_blocks(s, n_rows)
    s.scatter.first, s.scatter.n_rows = 0 if s.by_column.n_rows else first, n_rows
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
        if s.x.sparse and s.partials != NULL and not s.by_column.n_rows:
            scatter(&s.scatter)
    if s.partials != NULL and s.by_column.n_rows:
        gather_by_column(s.scatter, &s.by_column)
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
