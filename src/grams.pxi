# Blocks of the Hessian: weighted Gram matrices of [X, 1], from all rows or from a sample.
#
# A pair (k, m) of classes names a row's weight: its mass times p[k] p[m]; or for m = k,
# p[k] (1 - p[k]).

cdef enum:
    GRAM_ROWS = 128


cdef struct Grams:
    Rows x
    float* cache
    const double* weights  # used if there are no classes; NULL for ones
    const real* norms
    Py_ssize_t n_classes, n_parts, size
    const int64_t* pairs
    double n_samples
    real* out
    real* scratch
    Py_ssize_t scratch_size


cdef inline vec pair_weight(const Grams* g, Py_ssize_t row, int64_t k, int64_t m) noexcept nogil:
    cdef vec given = splat(1)
    cdef Py_ssize_t i
    if g.n_classes == 0:
        for i in range(0 if g.weights == NULL else min(<Py_ssize_t>LANES, g.x.n_rows - row)):
            (<real*>&given)[i] = <real>g.weights[row_at(g.x.index, row + i)]
        return given
    cdef const float* cached = cached_at(g.cache, g.n_classes, row)
    cdef vec others = load_floats(cached + g.n_classes * GROUP), p = load_floats(cached + k * GROUP)
    cdef vec mass = load_floats(cached + (g.n_classes + 1) * GROUP)
    cdef vec weight = p * (complement(p, others) if k == m else load_floats(cached + m * GROUP))
    return only(differ(mass, splat(0)), mass * weight)


cdef void add_gram(
    const Grams* g, const Py_ssize_t* index, const real* roots, Py_ssize_t n, real* rows, real* out
) noexcept nogil:
    """Add the outer products of some rows, scaled by roots, to the upper triangle of out."""
    cdef Rows x = g.x
    cdef Py_ssize_t i, j, stride = padded(g.size), width = BLOCK_VECTORS * LANES
    cdef Product p = Product(rows, 1, stride, NULL, stride, NULL, g.size, n, True, NULL)
    x.index = index
    copy_rows(&x, 0, n, rows, stride)
    for i in range(n):
        for j from 0 <= j < x.n_features by LANES:
            store(rows + i * stride + j, load(rows + i * stride + j) * splat(roots[i]))
        rows[i * stride + x.n_features] = roots[i]
    for j from 0 <= j < g.size by width:
        p.b, p.c = rows + j, out + j
        multiply(&p, min(j + width, g.size), min(width, g.size - j), NULL)


cdef void gram_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    # Rows are drawn in proportion to their share of the trace and reweighted to match. Each
    # lane adds up its rows' chances and takes a row whenever the sum passes a whole number.
    cdef const Grams* g = <Grams*>shared
    cdef int64_t k = g.pairs[task // g.n_parts * 2], m = g.pairs[task // g.n_parts * 2 + 1]
    cdef Py_ssize_t n_groups = ceil_div(g.x.n_rows, GROUP), row, n = 0
    cdef Py_ssize_t first = GROUP * share(n_groups, task % g.n_parts, g.n_parts)
    cdef Py_ssize_t stop = min(GROUP * share(n_groups, task % g.n_parts + 1, g.n_parts), g.x.n_rows)
    cdef real* out = g.out + task * g.size * g.size
    cdef real* rows = g.scratch + thread * g.scratch_size
    cdef real* weights = rows + (GRAM_ROWS + LANES) * padded(g.size)
    cdef Py_ssize_t index[GRAM_ROWS + LANES]
    cdef real roots[GRAM_ROWS + LANES]
    cdef vec weight, chance = splat(1), total = splat(0), rate
    cdef vec credit = (lane_numbers() + splat(<real>0.5)) / splat(LANES)
    cdef mask taken
    cdef unsigned int bits
    memset(out, 0, g.size * g.size * REAL_SIZE)
    for row from first <= row < stop by LANES:
        weight = only(first_lanes(min(stop - row, <Py_ssize_t>LANES)), pair_weight(g, row, k, m))
        store(weights + row - first, weight)
        if g.norms != NULL:
            total = total + weight * load_part(g.norms + row, stop - row, 0)
    rate = splat(<real>min(g.n_samples / g.n_parts / sum_lanes(total), 1e35))
    for row from first <= row < stop by LANES:
        weight = load(weights + row - first)
        taken = less(splat(0), weight)
        if g.norms != NULL:
            chance = smaller(weight * load_part(g.norms + row, stop - row, 0) * rate, splat(1))
            credit = credit + chance
            taken = less(splat(1), credit)
            credit = credit - only(taken, splat(1))
        bits = lane_bits(taken)
        if bits:
            weight = vsqrt(weight / chance)
        while bits:
            index[n] = row_at(g.x.index, row + lowest_bit(bits))
            roots[n] = lane(&weight, lowest_bit(bits))
            bits &= bits - 1
            n += 1
        if n >= GRAM_ROWS or (n and row + LANES >= stop):
            add_gram(g, index, roots, n, rows, out)
            n = 0


def grams(
    rows, cache, Py_ssize_t n_classes, cnp.ndarray pairs, norms, double share_of_rows,
):
    """The upper triangles of the pairs' Gram matrices: (pairs, features + 1, features + 1).

    With the rows' norms, about that share of the rows stands for all of them; without, every row
    is used. With no classes, cache holds the rows' weights.
    """
    cdef list owner = []
    cdef Grams g
    g.x, g.cache, g.n_classes = read_rows(rows, owner), <float*>data_of(cache), n_classes
    g.weights, g.norms = <double*>data_of(cache), as_reals(norms, owner)
    g.n_samples, g.size = min(share_of_rows, 1.0) * g.x.n_rows, g.x.n_features + 1
    cdef Py_ssize_t n_pairs = length(pairs, 0), area = g.size * g.size, first, n_tasks
    cdef double each = g.n_samples * (10 + 0.1 / LANES * area) + 2.0 / LANES * g.x.n_rows
    # With few pairs, threads share the rows of each. Every part costs a matrix of its own.
    g.n_parts = 1
    while (
        g.n_parts * n_pairs <= 8 and 1024 * g.n_parts <= g.n_samples and 2e4 * g.n_parts < each
        and (g.n_parts == 1 or g.n_parts * n_pairs * area <= 1 << 20)
    ):
        g.n_parts *= 2
    cdef cnp.npy_intp[4] shape = [n_pairs, g.n_parts, g.size, g.size]
    out = cnp.PyArray_EMPTY(4, shape, REAL_TYPE, 0)
    cdef int n_threads = team.size(n_pairs * each, n_pairs * g.n_parts)
    g.scratch_size = (GRAM_ROWS + LANES) * padded(g.size)
    g.scratch_size += round_up(g.x.n_rows // g.n_parts + 2 * GROUP, GROUP)
    g.scratch = <real*>allocate(owner, n_threads * g.scratch_size * REAL_SIZE)
    cdef Py_ssize_t wave = n_threads * (1 + <Py_ssize_t>(1e8 / each))
    for first from 0 <= first < n_pairs by wave:
        PyErr_CheckSignals()
        g.pairs = <int64_t*>data_of(pairs) + 2 * first
        g.out = <real*>data_of(out) + first * g.n_parts * area
        n_tasks = min(wave, n_pairs - first) * g.n_parts
        with nogil:
            team.run(gram_task, &g, n_tasks, n_threads, n_tasks * each / g.n_parts)
    return out[:, 0] if g.n_parts == 1 else out.sum(axis=1)


def class_links(cnp.ndarray cache, Py_ssize_t n_classes):
    """links[k, m] sums mass * p[k] * p[m] over the rows whose likeliest class is k.

    Off the diagonal, that is the larger part of the intercept's Hessian, at 1/classes of its cost.
    """
    cdef cnp.npy_intp[2] shape = [n_classes, n_classes]
    out = cnp.PyArray_ZEROS(2, shape, REAL_TYPE, 0)
    cdef real* links = <real*>data_of(out)
    cdef float* groups = <float*>data_of(cache)
    cdef Py_ssize_t row, i, k, n_rows = length(cache, 0) * GROUP
    cdef const float* cached
    cdef real* line
    cdef vec p, peak, likeliest, weight
    with nogil:
        for row from 0 <= row < n_rows by LANES:
            cached, peak, likeliest = cached_at(groups, n_classes, row), splat(0), splat(0)
            for k in range(n_classes):
                p = load_floats(cached + k * GROUP)
                likeliest, peak = choose(less(peak, p), splat(k), likeliest), larger(peak, p)
            weight = peak * load_floats(cached + (n_classes + 1) * GROUP)
            for i in range(LANES):
                if lane(&weight, i) > 0:
                    line = links + <Py_ssize_t>lane(&likeliest, i) * n_classes
                    for k in range(n_classes):
                        line[k] += lane(&weight, i) * cached[k * GROUP + i]
    return out


def assemble(cnp.ndarray pair_grams, Py_ssize_t n_outputs, double ridge, bint centred):
    """The upper triangle of the Hessian for a flattened (features + 1, outputs), as (1, n, n).

    pair_grams has the pairs k < m in order. Each adds to blocks (k, k) and (m, m), and is taken
    from (k, m) and (m, k). With `centred`, the ridge is on coefficients less their mean over the
    classes, so that holding one class at 0 can stand for centring them.
    """
    cdef Py_ssize_t size = length(pair_grams, 1), width = size * n_outputs, i, j, k, m
    cdef const real* gram
    cdef real* block
    cdef real value, own, shared = <real>(ridge / n_outputs if centred else 0)
    if n_outputs == 1:
        for i in range(size - 1):
            (<real*>data_of(pair_grams))[i * (size + 1)] += <real>ridge
        return pair_grams
    cdef cnp.npy_intp[3] shape = [1, width, width]
    out = cnp.PyArray_EMPTY(3, shape, REAL_TYPE, 0)
    for i in range(size):
        for j in range(i, size):
            block = <real*>data_of(out) + (i * width + j) * n_outputs
            gram = <real*>data_of(pair_grams) + i * size + j
            own = i == j < size - 1
            for k in range(n_outputs):
                block[k * width + k] = own * (<real>ridge - shared)
            for k in range(n_outputs):
                for m in range(k + 1, n_outputs):
                    value = gram[0]
                    gram += size * size
                    block[k * width + k] += value
                    block[m * width + m] += value
                    block[k * width + m] = block[m * width + k] = -value - own * shared
    return out
