# Filling a panel's part of the curvature cache, and what is computed from it.
# Needs: common, copying, tiles, exponentials, targets, cache, pass.

cdef inline void remember(
    const Pass* s, Tile tile, View e, const TileTargets* q, const Summary* summary, float* cached,
    vec* variances, bint one_hot,
) noexcept nogil:
    """Keep what the Hessian needs of a tile, given its exponentials.

    Damping moves the probabilities part of the way to the targets: less for a row that is very
    wrong, so that one step can still put it right.
    """
    cdef vec damping = splat(<real>s.given.damping)
    cdef vec pull = damping / (summary.mass + damping * summary.dot)
    cdef vec scale = (splat(1) - pull * summary.mass) / (splat(1) + summary.rest)
    cdef vec p, others = splat(0)
    cdef Py_ssize_t k
    for k in range(tile.n_classes):
        p = get(tile, e, 0, k, 0) * scale + pull * target_at(tile, q, 0, k, splat(k), one_hot)
        others = choose(less(splat(<real>0.5), p), others, others + p)
        cache_probability(cached, k, p)
    cache_totals(cached, tile.n_classes, others, summary.mass)
    if s.wanted.variances:
        for k in range(tile.n_classes):
            p = cached_probability(cached, k)
            variances[k] = variances[k] + weigh(summary.mass, p * complement(p, others))


cdef inline void _multiply_by_hessian(
    const Pass* s, Panel* panel, float* cache, Py_ssize_t n_classes
) noexcept nogil:
    cdef Py_ssize_t i, k, stride = s.plan.z_stride
    cdef Tally* tally = s.space.tallies + panel.block
    cdef vec mean, error, total, mass, p, u, lowest
    cdef const float* cached
    cdef real* z
    for i from 0 <= i < panel.n_rows by LANES:
        z, cached = panel.z + i, cached_at(cache, n_classes, i)
        mean = error = total = lowest = splat(0)
        for k in range(n_classes):
            p = cached_probability(cached, k)
            mean, total = mean + p * load(z + k * stride), total + p
        if REAL_BITS == 64:  # the cache's probabilities add up to 1 only in float32
            mean = mean / total
        # Where one probability rounds to 1, the true answer is all in the first mean's error.
        for k in range(n_classes):
            error = error + cached_probability(cached, k) * (load(z + k * stride) - mean)
        mass = cached_mass(cached, n_classes)
        for k in range(n_classes):
            p, u = cached_probability(cached, k), (load(z + k * stride) - mean) - error
            lowest = smaller(lowest, only(less(splat(0), p), u))
            store(z + k * stride, weigh(mass, p * u))
        tally.reach = larger(tally.reach, only(differ(mass, splat(0)), -lowest))


cdef void multiply_by_hessian(const Pass* s, Panel* panel, float* cache) noexcept nogil:
    """Multiply the direction's logits u by each row's Hessian: mass * p * (u - p·u).

    Also tracks the *reach*: the largest share of a cached probability that the direction takes
    away, to first order. While that is below 1, the probabilities so moved are a dual point.
    """
    if s.given.n_classes == 2:
        _multiply_by_hessian(s, panel, cache, 2)
    else:
        _multiply_by_hessian(s, panel, cache, s.given.n_classes)


cdef void write_variances(const Pass* s, Panel* panel, float* cache) noexcept nogil:
    """Fill panel.z with mass * p (1 - p)."""
    cdef Py_ssize_t i, k, n_classes = s.given.n_classes
    cdef vec mass, others, p
    cdef const float* cached
    for i from 0 <= i < panel.n_rows by LANES:
        cached = cached_at(cache, n_classes, i)
        others, mass = cached_others(cached, n_classes), cached_mass(cached, n_classes)
        for k in range(n_classes):
            p = cached_probability(cached, k)
            store(panel.z + k * s.plan.z_stride + i, weigh(mass, p * complement(p, others)))
