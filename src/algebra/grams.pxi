# Parts of the Hessian: weighted Gram matrices of [X, 1], from all rows or from a sample.
#
# A pair (k, m) of classes names a row's weight: its mass times p[k] p[m]; or for m = k,
# p[k] (1 - p[k]).
#
# Needs: common, rows, products, cache, parts, statistics.

cdef enum:
    GRAM_ROWS = 128  # in one product: enough to repay loading and storing the matrix
    # Limits on cutting the rows into parts.
    MAX_GRAM_TASKS = 32
    PART_ROWS = 512
    MOST_PART_ENTRIES = 1 << 22


cdef struct Grams:
    CRows x
    float* cache
    const double* weights  # used if there is no cache; NULL for ones
    const real* norms  # NULL for ones
    Py_ssize_t n_classes, n_parts, size
    const int64_t* pairs
    double n_samples
    real* out
    real* scratch
    Py_ssize_t scratch_size


cdef inline vec pair_weight(const Grams* g, Py_ssize_t row, int64_t k, int64_t m) noexcept nogil:
    cdef vec given = splat(1)
    cdef Py_ssize_t i
    if g.cache == NULL:
        if g.weights != NULL:
            for i in range(min(<Py_ssize_t>LANES, g.x.n_rows - row)):
                (<real*>&given)[i] = <real>g.weights[row_at(g.x.index, row + i)]
        return given
    cdef const float* cached = cached_at(g.cache, g.n_classes, row)
    cdef vec others = cached_others(cached, g.n_classes), p = cached_probability(cached, k)
    cdef vec mass = cached_mass(cached, g.n_classes)
    cdef vec weight = p * (complement(p, others) if k == m else cached_probability(cached, m))
    return only(differ(mass, splat(0)), mass * weight)


cdef void add_gram(
    const Grams* g, const Py_ssize_t* index, const real* roots, Py_ssize_t n, real* rows, real* out
) noexcept nogil:
    """Add the outer products of some rows, scaled by roots, to the upper triangle of out."""
    cdef CRows x = g.x
    cdef Py_ssize_t i, j, stride = padded(g.size), width = REGISTER_COLUMNS
    cdef Product p = Product(rows, 1, stride, NULL, stride, NULL, g.size, n, True, NULL)
    if x.index == NULL and index[n - 1] - index[0] == n - 1:  # a run, which may lie by columns
        copy_rows(&x, index[0], n, rows, stride)
    else:
        x.index = index
        copy_rows(&x, 0, n, rows, stride)
    for i in range(n):
        for j from 0 <= j < x.n_features by LANES:
            store(rows + i * stride + j, load(rows + i * stride + j) * splat(roots[i]))
        rows[i * stride + x.n_features] = roots[i]
    for j from 0 <= j < g.size by width:
        p.right, p.out = rows + j, out + j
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
        total = total + weight * norms_at(g.norms, row, stop)
    rate = splat(<real>min(g.n_samples / g.n_parts / sum_lanes(total), 1e35))
    for row from first <= row < stop by LANES:
        weight = load(weights + row - first)
        taken = less(splat(0), weight)
        if g.n_samples < g.x.n_rows:
            chance = smaller(weight * norms_at(g.norms, row, stop) * rate, splat(1))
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


cdef Py_ssize_t count_parts(const Grams* g, Py_ssize_t n_pairs, double each) noexcept:
    """With few pairs, threads share the rows of each. Every part costs a matrix of its own."""
    cdef Py_ssize_t n_parts = 1
    while (
        2 * n_parts * n_pairs <= MAX_GRAM_TASKS
        and PART_ROWS * n_parts <= g.n_samples and WORTH_SHARING * n_parts < each
        and (n_parts == 1 or n_parts * n_pairs * g.size * g.size <= MOST_PART_ENTRIES)
    ):
        n_parts *= 2
    return n_parts


cdef object sum_grams(Grams* g, const int64_t* pairs, Py_ssize_t n_pairs, norms, double row_share):
    cdef list owner = []
    g.norms = as_reals(norms, owner)
    g.n_samples, g.size = min(row_share, 1.0) * g.x.n_rows, g.x.n_features + 1
    cdef Py_ssize_t area = g.size * g.size, first, n_tasks
    cdef double each = g.n_samples * (ROW_COST + GRAM_COST * area) + DIVIDE_COST * g.x.n_rows
    g.n_parts = count_parts(g, n_pairs, each)
    cdef cnp.npy_intp[4] shape = [n_pairs, g.n_parts, g.size, g.size]
    out = cnp.PyArray_EMPTY(4, shape, REAL_TYPE, 0)
    cdef int n_threads = team.size(n_pairs * each, n_pairs * g.n_parts)
    g.scratch_size = (GRAM_ROWS + LANES) * padded(g.size)
    g.scratch_size += round_up(g.x.n_rows // g.n_parts + 2 * GROUP, GROUP)
    g.scratch = <real*>allocate(owner, n_threads * g.scratch_size * REAL_SIZE)
    cdef Py_ssize_t wave = n_threads * (1 + <Py_ssize_t>(BETWEEN_SIGNALS / each))
    for first from 0 <= first < n_pairs by wave:
        PyErr_CheckSignals()
        g.pairs = pairs + 2 * first
        g.out = <real*>data_of(out) + first * g.n_parts * area
        n_tasks = min(wave, n_pairs - first) * g.n_parts
        with nogil:
            team.run(gram_task, g, n_tasks, n_threads, n_tasks * each / g.n_parts)
    if g.n_parts == 1:
        return out[:, 0]
    shape[1] = n_pairs
    total = cnp.PyArray_EMPTY(3, &shape[1], REAL_TYPE, 0)
    cdef Parts parts = Parts(<real*>data_of(out), g.n_parts, area, area, <real*>data_of(total))
    for _ in range(n_pairs):
        add_parts(&parts)
        parts.sums, parts.out = parts.sums + g.n_parts * area, parts.out + area
    return total


def grams(
    Rows rows not None, cnp.ndarray cache, cnp.ndarray pairs, *, norms=None, double row_share=1
):
    """The upper triangles of the pairs' Gram matrices: (pairs, features + 1, features + 1).

    About that share of the rows stands for all, drawn by their weights and any norms.
    """
    cdef list owner = []
    cdef Grams g
    g.x, g.weights = unpack_rows(rows, owner), NULL
    g.cache, g.n_classes = <float*>data_of(cache), cached_classes(cache)
    return sum_grams(&g, <int64_t*>data_of(pairs), length(pairs, 0), norms, row_share)


def gram(Rows rows not None, weights, *, norms=None, double row_share=1):
    """As `grams`, but one matrix, with a float64 weight for each stored row, or None for ones."""
    cdef list owner = []
    cdef Grams g
    cdef int64_t[2] unused_pair = [0, 0]
    g.x, g.weights = unpack_rows(rows, owner), <double*>data_of(weights)
    g.cache, g.n_classes = NULL, 0
    return sum_grams(&g, unused_pair, 1, norms, row_share)[0]
