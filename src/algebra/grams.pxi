# Parts of the Hessian: weighted Gram matrices of [X, 1], from all rows or from a sample.
#
# A pair (k, m) of classes names a row's weight: its mass times p[k] p[m]; or for m = k,
# p[k] (1 - p[k]); or for k = -1, the sum of that over all classes.
#
# Needs: common, copying, rows, products, cache, parts, crew, statistics.

from libc.math cimport sqrt

cdef enum:
    GRAM_ROWS = 128  # in one product: enough to repay loading and storing the matrix
    # Limits on cutting the rows into parts. Past enough of them, each must be four times as long.
    ENOUGH_GRAM_TASKS = 32
    MAX_GRAM_TASKS = 128
    PART_ROWS = 512
    MOST_PART_ENTRIES = 1 << 22
    SHARED_SIZE = 384  # of a matrix, from which GRAM_ROWS rows are work enough for many threads
    BAND_ROWS = 256  # of a matrix, at most on average, so that their columns of X stay in L2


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


cdef struct GramPart:
    # One pair's sum over some rows, which are drawn, copied and multiplied a few at a time.
    const Grams* g
    int64_t k, m
    Py_ssize_t first, row, stop  # `row` is the next that may be drawn
    real* weights
    vec rate, credit
    Py_ssize_t n_drawn
    Py_ssize_t index[GRAM_ROWS + LANES]
    real roots[GRAM_ROWS + LANES]
    real* rows  # those drawn, times their roots
    real* out
    Py_ssize_t n_shares, n_bands  # of those rows, and of out. No sum is split between them.


cdef inline vec pair_weight(const Grams* g, Py_ssize_t row, int64_t k, int64_t m) noexcept nogil:
    cdef vec given = splat(1)
    cdef Py_ssize_t i
    if g.cache == NULL:
        if g.weights != NULL:
            for i in range(min(<Py_ssize_t>LANES, g.x.n_rows - row)):
                (<real*>&given)[i] = <real>g.weights[row_at(g.x.index, row + i)]
        return given
    cdef const float* cached = cached_at(g.cache, g.n_classes, row)
    cdef vec others = cached_others(cached, g.n_classes), mass = cached_mass(cached, g.n_classes)
    cdef vec p, weight = splat(0)
    if k < 0:
        for i in range(g.n_classes):
            p = cached_probability(cached, i)
            weight = weight + p * complement(p, others)
    else:
        p = cached_probability(cached, k)
        weight = p * (complement(p, others) if k == m else cached_probability(cached, m))
    return only(differ(mass, splat(0)), mass * weight)


cdef void weigh_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    cdef GramPart* part = <GramPart*>shared
    cdef const Grams* g = part.g
    cdef Py_ssize_t row, first = part.first, stop = part.stop
    cdef vec weight, total = splat(0)
    for row from first <= row < stop by LANES:
        weight = pair_weight(g, row, part.k, part.m)
        weight = only(first_lanes(min(stop - row, <Py_ssize_t>LANES)), weight)
        store(part.weights + row - first, weight)
        total = total + weight * norms_at(g.norms, row, stop)
    part.rate = splat(<real>min(g.n_samples / g.n_parts / sum_lanes(total), 1e35))
    part.row, part.credit = first, (lane_numbers() + splat(<real>0.5)) / splat(LANES)


cdef void choose_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    # Rows are drawn in proportion to their share of the trace and reweighted to match. Each
    # lane adds up its rows' chances and takes a row whenever the sum passes a whole number.
    cdef GramPart* part = <GramPart*>shared
    cdef const Grams* g = part.g
    cdef Py_ssize_t row = part.row, stop = part.stop, n = 0
    cdef vec weight, chance = splat(1), credit = part.credit
    cdef mask taken
    cdef unsigned int bits
    while row < stop and n < GRAM_ROWS:
        weight = load(part.weights + row - part.first)
        taken = less(splat(0), weight)
        if g.n_samples < g.x.n_rows:
            chance = smaller(weight * norms_at(g.norms, row, stop) * part.rate, splat(1))
            credit = credit + chance
            taken = less(splat(1), credit)
            credit = credit - only(taken, splat(1))
        bits = lane_bits(taken)
        if bits:
            weight = vsqrt(weight / chance)
        while bits:
            part.index[n] = row_at(g.x.index, row + lowest_bit(bits))
            part.roots[n] = lane(&weight, lowest_bit(bits))
            bits &= bits - 1
            n += 1
        row += LANES
    part.row, part.credit, part.n_drawn = row, credit, n


cdef void copy_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const GramPart* part = <GramPart*>shared
    cdef CRows x = part.g.x
    cdef Py_ssize_t i, j, stride = padded(part.g.size)
    cdef Py_ssize_t first = share(part.n_drawn, task, part.n_shares)
    cdef Py_ssize_t n = share(part.n_drawn, task + 1, part.n_shares) - first
    cdef const Py_ssize_t* index = part.index + first
    cdef real* row = part.rows + first * stride
    cdef real root
    if n and x.index == NULL and index[n - 1] - index[0] == n - 1:  # which may lie by columns
        copy_rows(&x, index[0], n, row, stride)
    else:
        x.index = index
        copy_rows(&x, 0, n, row, stride)
    for i in range(n):
        root = part.roots[first + i]
        for j from 0 <= j < x.n_features by LANES:
            store(row + j, load(row + j) * splat(root))
        row[x.n_features] = root
        row += stride


cdef inline Py_ssize_t band_start(const GramPart* part, Py_ssize_t band) noexcept nogil:
    """The bands have equal shares of the upper triangle, and of what strips overhang it by."""
    cdef double side = part.g.size + REGISTER_COLUMNS // 2
    return min(<Py_ssize_t>(side * (1 - sqrt(1 - <double>band / part.n_bands))), part.g.size)


cdef void clear_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const GramPart* part = <GramPart*>shared
    cdef Py_ssize_t area = part.g.size * part.g.size, first = share(area, task, part.n_shares)
    memset(part.out + first, 0, (share(area, task + 1, part.n_shares) - first) * REAL_SIZE)


cdef void band_task(void* shared, Py_ssize_t band, int thread) noexcept nogil:
    """Add the rows' outer products to a band of the upper triangle."""
    cdef const GramPart* part = <GramPart*>shared
    cdef Py_ssize_t j, size = part.g.size, stride = padded(size), width = REGISTER_COLUMNS
    cdef Py_ssize_t first = band_start(part, band), stop = band_start(part, band + 1)
    cdef Product p = Product(
        part.rows + first, 1, stride, NULL, stride, NULL, size, part.n_drawn, True, NULL
    )
    for j from first - first % width <= j < size by width:
        p.right, p.out = part.rows + j, part.out + first * size + j
        multiply(&p, min(j + width, stop) - first, min(width, size - j), NULL)


cdef int sum_part(const Grams* g, Py_ssize_t task, int thread, Crew* crew) except -1 nogil:
    cdef GramPart part
    cdef Py_ssize_t pair = task // g.n_parts, n_groups = ceil_div(g.x.n_rows, GROUP)
    cdef double area = g.size * g.size
    part.g, part.k, part.m = g, g.pairs[2 * pair], g.pairs[2 * pair + 1]
    part.first = GROUP * share(n_groups, task % g.n_parts, g.n_parts)
    part.stop = min(GROUP * share(n_groups, task % g.n_parts + 1, g.n_parts), g.x.n_rows)
    part.out, part.rows = g.out + task * g.size * g.size, g.scratch + thread * g.scratch_size
    part.weights = part.rows + (GRAM_ROWS + LANES) * padded(g.size)
    part.n_shares = 1 if crew == NULL else crew.n_threads
    part.n_bands = round_up(ceil_div(g.size, BAND_ROWS), part.n_shares)
    run_step(crew, clear_task, &part, part.n_shares, area * READ_COST / part.n_shares)
    run_step(crew, weigh_task, &part, 1, 0)
    while part.row < part.stop:
        run_step(crew, choose_task, &part, 1, 0)
        if part.n_drawn:
            run_step(
                crew, copy_task, &part, part.n_shares,
                part.n_drawn * g.size * READ_WRITE_COST / part.n_shares,
            )
            run_step(
                crew, band_task, &part, part.n_bands, part.n_drawn * area * GRAM_COST / part.n_bands
            )
    return 0


cdef void gram_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    sum_part(<Grams*>shared, task, thread, NULL)


cdef Py_ssize_t count_parts(const Grams* g, Py_ssize_t n_pairs, double each) noexcept:
    """With few pairs, threads share the rows of each. Every part costs a matrix of its own."""
    cdef Py_ssize_t n_parts = 1, n_rows = PART_ROWS
    while 2 * n_parts * n_pairs <= MAX_GRAM_TASKS:
        if 2 * n_parts * n_pairs > ENOUGH_GRAM_TASKS:
            n_rows = 4 * PART_ROWS
        if (
            n_rows * n_parts > g.n_samples or WORTH_SHARING * n_parts > each
            or n_parts * n_pairs * g.size * g.size > MOST_PART_ENTRIES
        ):
            break
        n_parts *= 2
    return n_parts


cdef object sum_grams(Grams* g, const int64_t* pairs, Py_ssize_t n_pairs, norms, double row_share):
    cdef list owner = []
    g.norms = as_reals(norms, owner)
    g.n_samples, g.size = min(row_share, 1.0) * g.x.n_rows, g.x.n_features + 1
    cdef Py_ssize_t task, area = g.size * g.size
    cdef double each = g.n_samples * (ROW_COST + GRAM_COST * area) + DIVIDE_COST * g.x.n_rows
    g.pairs, g.n_parts = pairs, count_parts(g, n_pairs, each)
    cdef cnp.npy_intp[4] shape = [n_pairs, g.n_parts, g.size, g.size]
    out = cnp.PyArray_EMPTY(4, shape, REAL_TYPE, 0)
    g.out = <real*>data_of(out)
    cdef Py_ssize_t n_tasks = n_pairs * g.n_parts, n_whole = n_tasks
    cdef Py_ssize_t most_bands = g.size // (4 * REGISTER_ROWS) if g.size >= SHARED_SIZE else 1
    cdef Crew crew = new_crew(team.size(n_pairs * each, max(n_tasks, most_bands)))
    if most_bands > 1:  # threads share a part if some would be idle, or Ctrl-C would go unheard
        n_whole = 0 if each > g.n_parts * BETWEEN_SIGNALS else n_tasks - n_tasks % crew.n_threads
    g.scratch_size = (GRAM_ROWS + LANES) * padded(g.size)
    g.scratch_size += round_up(g.x.n_rows // g.n_parts + 2 * GROUP, GROUP)
    g.scratch = allocate_reals(owner, (crew.n_threads if n_whole else 1) * g.scratch_size)
    with nogil:
        run_step(&crew, gram_task, g, n_whole, each / g.n_parts)
        for task in range(n_whole, n_tasks):
            sum_part(g, task, 0, &crew)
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


cdef struct Mirror:
    Matrix upper
    real* out
    Py_ssize_t size


cdef void mirror_task(void* shared, Py_ssize_t band, int thread) noexcept nogil:
    cdef Mirror s = (<Mirror*>shared)[0]
    cdef Py_ssize_t i, j, first = band * GROUP, height = min(<Py_ssize_t>GROUP, s.size - first)
    cdef real* out = s.out + first * s.size
    read_matrix(transposed(corner(s.upper, 0, first)), height, first, out, s.size)
    out += first
    read_matrix(corner(s.upper, first, first), height, s.size - first, out, s.size)
    for i in range(height):
        for j in range(i):
            out[i * s.size + j] = out[j * s.size + i]


def symmetric(cnp.ndarray upper):
    """The matrix with this upper triangle."""
    out = cnp.PyArray_EMPTY(2, cnp.PyArray_DIMS(upper), REAL_TYPE, 0)
    cdef Mirror s = Mirror(matrix_of(upper), <real*>data_of(out), length(upper, 0))
    with nogil:
        run_tasks(mirror_task, &s, ceil_div(s.size, GROUP), s.size * s.size * COPY_COST)
    return out
