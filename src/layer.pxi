# What a linear layer does to one tile of rows. The tile goes through logits, softmax and
# gradient while it is in cache, so X is read once and the logit matrix never exists.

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
    vec term_sizes  # see weigh_terms


cdef struct Pass:
    Mode mode
    Rows x
    Rows by_column  # the stacked transposes of the waves of sparse X; n_rows is 0 without one
    Py_ssize_t n_classes
    Py_ssize_t n_outputs  # one fewer for the sigmoid model, whose first logit is 0
    Layer layer, direction
    Loss loss
    Matrix table
    const real* largest_coef  # of each feature, for weigh_terms; NULL if that is not wanted
    bint counts_correct
    double damping  # of the curvature; see `remember`
    double cutoff  # see close_far_classes; 0 for none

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
            &s.x, w.first, w.n_rows, layer.coef, s.n_outputs, layer.intercept, 0, s.n_outputs,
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
                    <real*>corner(s.grad_x, w.first, 0).data, s.x.n_features,
                    s.n_outputs, False, NULL)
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
            <real*>s.scatter.residuals + (w.first - s.scatter.first) * s.scatter.stride,
            s.scatter.stride,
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


cdef inline void close_far_classes(
    Tile tile, Block z, const Targets* q, vec lowest, bint plain
) noexcept nogil:
    """Give no probability to a class that has no target, and a logit below the lowest."""
    cdef vec logit, target
    cdef Py_ssize_t k
    for k in range(tile.n_classes):
        logit, target = get(tile, z, 0, k, 0), target_at(tile, q, 0, k, splat(k), plain)
        put(tile, z, 0, k, choose(
            less(logit, lowest), choose(equal(target, splat(0)), splat(-INFINITY), logit), logit
        ))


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
        if s.cutoff:
            close_far_classes(tile, z, &q, summary.peak - splat(<real>s.cutoff), plain)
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

    Also tracks the *reach*: the largest share of a cached probability that the direction takes
    away, to first order. While that is below 1, the probabilities so moved are a dual point.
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
            lowest = smaller(lowest, only(less(splat(0), p), u))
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


cdef void weigh_terms(const Pass* s, const Work* w, Tally* tally) noexcept nogil:
    """Keep lanes whose sum is at least any logit's sum of |x * coef|, which sets its error."""
    cdef Py_ssize_t i, j, d = s.x.n_features, whole = d - d % LANES
    cdef const real* row
    cdef vec x, total, largest = tally.term_sizes
    for i in range(w.n_rows):
        row = w.x.data + i * w.x.stride
        x = load_part(row + whole, d - whole, 0)
        total = larger(x, -x) * load_part(s.largest_coef + whole, d - whole, 0)
        for j from 0 <= j < whole by LANES:
            x = load(row + j)
            total = total + larger(x, -x) * load(s.largest_coef + j)
        largest = larger(largest, total)
    tally.term_sizes = largest
