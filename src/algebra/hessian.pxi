# Whole Hessians: a few features' from the cache, and every coefficient's from Gram matrices.
# Needs: common, cache, parts.

cdef enum:
    MAX_LINK_PARTS = 32
    ROWS_PER_LINE = 8  # in a part, to repay its own sums
    DENSE_COLUMNS = 8  # up to which it is quicker to multiply by a dummy's zeros than to skip them


cdef struct Links:
    float* cache
    const real* values  # (rows, size - 1)
    Py_ssize_t n_groups, n_classes, size, n_parts, stride
    real* sums  # for each part, `stride` apart: (pairs, size, size)


cdef inline void add_square(real* gram, const real* x, Py_ssize_t n, real weight) noexcept nogil:
    """To the upper triangle, that of [x, 1] times its transpose."""
    cdef Py_ssize_t a, b
    cdef real factor
    for a in range(n):
        if n > DENSE_COLUMNS and x[a] == 0:
            continue
        factor = weight * x[a]
        for b in range(a, n):
            gram[a * (n + 1) + b] += factor * x[b]
        gram[a * (n + 1) + n] += factor
    gram[n * (n + 2)] += weight


cdef inline void link_row(
    const Links* s, real* links, Py_ssize_t row, Py_ssize_t n, Py_ssize_t top, real weight
) noexcept nogil:
    cdef const float* cached = cached_at(s.cache, s.n_classes, row)
    cdef Py_ssize_t k, pair = top - 1, area = (n + 1) * (n + 1)
    for k in range(top):
        add_square(links + pair * area, s.values + row * n, n, weight * cached[k * GROUP])
        pair += s.n_classes - 2 - k
    for k in range(top + 1, s.n_classes):
        pair += 1
        add_square(links + pair * area, s.values + row * n, n, weight * cached[k * GROUP])


cdef void link_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef Links s = (<Links*>shared)[0]
    cdef Py_ssize_t row, i, k, top, stop = GROUP * share(s.n_groups, part + 1, s.n_parts)
    cdef real* links = s.sums + part * s.stride
    cdef const float* cached
    cdef vec p, peak, likeliest, weight
    memset(links, 0, s.stride * REAL_SIZE)
    for row from GROUP * share(s.n_groups, part, s.n_parts) <= row < stop by LANES:
        cached, peak, likeliest = cached_at(s.cache, s.n_classes, row), splat(0), splat(0)
        for k in range(s.n_classes):
            p = cached_probability(cached, k)
            likeliest, peak = choose(less(peak, p), splat(k), likeliest), larger(peak, p)
        weight = peak * cached_mass(cached, s.n_classes)
        if s.n_classes == 2:  # the one pair is the same from either end, which saves a branch
            weight = cached_probability(cached, 0) * cached_mass(cached, 2)
            likeliest = splat(0)
        for i in range(LANES):
            if lane(&weight, i) > 0:
                top = <Py_ssize_t>lane(&likeliest, i)
                if s.size == 1:
                    link_row(&s, links, row + i, 0, top, lane(&weight, i))
                else:
                    link_row(&s, links, row + i, s.size - 1, top, lane(&weight, i))


def class_links(cnp.ndarray cache, cnp.ndarray values):
    """For each pair of classes, the Gram matrix of [values, 1] weighted by mass * p[k] * p[m].

    A row counts only for the pairs that have its likeliest class. That is the larger part of the
    Hessian, at 2 / classes of its cost. `values` is C-contiguous, or None for no columns.
    """
    cdef list owner = []
    cdef Links s
    s.cache, s.n_groups = <float*>data_of(cache), length(cache, 0)
    s.n_classes = cached_classes(cache)
    s.values, s.size = <real*>s.cache, 1  # never read, but a valid address to add 0 to
    if values is not None:
        s.values, s.size = <real*>data_of(values), length(values, 1) + 1
    cdef Py_ssize_t n_rows = s.n_groups * GROUP, area = s.size * s.size
    cdef double nanoseconds = n_rows * (SHORT_ROW_COST + COPY_COST * s.n_classes * area)
    s.n_parts = 1 + min(
        <Py_ssize_t>MAX_LINK_PARTS - 1, <Py_ssize_t>(nanoseconds / WORTH_SHARING),
        n_rows // (ROWS_PER_LINE * s.n_classes * area),
    )
    cdef cnp.npy_intp[3] shape = [s.n_classes * (s.n_classes - 1) // 2, s.size, s.size]
    s.stride = round_up(shape[0] * area, 16)
    s.sums = allocate_reals(owner, s.n_parts * s.stride)
    out = cnp.PyArray_EMPTY(3, shape, REAL_TYPE, 0)
    cdef Parts parts = Parts(s.sums, s.n_parts, s.stride, out.size, <real*>data_of(out))
    with nogil:
        run_tasks(link_task, &s, s.n_parts, nanoseconds)
        add_parts(&parts)
    return out


cdef struct Assembly:
    const real* grams
    const double* ridges  # NULL for none
    real* out
    Py_ssize_t size, n_outputs


cdef void assemble_row(const Assembly* job, Py_ssize_t i) noexcept nogil:
    """One feature's blocks, from the diagonal on."""
    cdef Py_ssize_t j, k, m, size = job.size, n_outputs = job.n_outputs, width = size * n_outputs
    cdef const real* gram
    cdef real* block
    cdef double ridge
    cdef real value, shared
    for j in range(i, size):
        block, gram = job.out + (i * width + j) * n_outputs, job.grams + i * size + j
        ridge = job.ridges[i] if job.ridges != NULL and i == j < size - 1 else 0
        shared = <real>(ridge / n_outputs)
        for k in range(n_outputs):
            block[k * width + k] = <real>ridge - shared
        for k in range(n_outputs):
            for m in range(k + 1, n_outputs):
                value = gram[0]
                gram += size * size
                block[k * width + k] += value
                block[m * width + m] += value
                block[k * width + m] = block[m * width + k] = -value - shared


cdef void assemble_task(void* shared, Py_ssize_t i, int thread) noexcept nogil:
    """A long row and a short one, so that all tasks take as long."""
    cdef const Assembly* job = <Assembly*>shared
    assemble_row(job, i)
    if i < job.size - 1 - i:
        assemble_row(job, job.size - 1 - i)


def assemble(cnp.ndarray pair_grams, Py_ssize_t n_outputs, ridges):
    """The upper triangle of the Hessian for a flattened (features + 1, outputs), as (1, n, n).

    pair_grams has the pairs k < m in order. Each adds to blocks (k, k) and (m, m), and is taken
    from (k, m) and (m, k). Each feature may have a ridge, in float64. That is on its
    coefficients less their mean, so that holding one class at 0 can stand for centring them.
    """
    cdef Py_ssize_t i, size = length(pair_grams, 1), width = size * n_outputs
    cdef const double* given = <double*>data_of(ridges)
    if n_outputs == 1:
        if given != NULL:
            for i in range(size - 1):
                (<real*>data_of(pair_grams))[i * (size + 1)] += <real>given[i]
        return pair_grams
    cdef cnp.npy_intp[3] shape = [1, width, width]
    out = cnp.PyArray_EMPTY(3, shape, REAL_TYPE, 0)
    cdef Assembly job = Assembly(
        <real*>data_of(pair_grams), given, <real*>data_of(out), size, n_outputs
    )
    with nogil:
        run_tasks(assemble_task, &job, ceil_div(size, 2), width * width * COPY_COST)
    return out
