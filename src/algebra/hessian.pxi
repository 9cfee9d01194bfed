# Whole Hessians: the intercept's from the cache, and every coefficient's from Gram matrices.
# Needs: common, cache, parts.

cdef enum:
    MAX_LINK_PARTS = 32
    ROWS_PER_LINE = 8  # in a part, to repay its own sums


cdef struct Links:
    float* cache
    Py_ssize_t n_groups, n_classes, n_parts, stride
    real* sums  # for each part, `stride` apart: (classes, classes)


cdef void link_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef Links s = (<Links*>shared)[0]
    cdef Py_ssize_t row, i, k, stop = GROUP * share(s.n_groups, part + 1, s.n_parts)
    cdef real* links = s.sums + part * s.stride
    cdef const float* cached
    cdef real* line
    cdef vec p, peak, likeliest, weight
    memset(links, 0, s.stride * REAL_SIZE)
    for row from GROUP * share(s.n_groups, part, s.n_parts) <= row < stop by LANES:
        cached, peak, likeliest = cached_at(s.cache, s.n_classes, row), splat(0), splat(0)
        for k in range(s.n_classes):
            p = cached_probability(cached, k)
            likeliest, peak = choose(less(peak, p), splat(k), likeliest), larger(peak, p)
        weight = peak * cached_mass(cached, s.n_classes)
        for i in range(LANES):
            if lane(&weight, i) > 0:
                line = links + <Py_ssize_t>lane(&likeliest, i) * s.n_classes
                for k in range(s.n_classes):
                    line[k] += lane(&weight, i) * cached[k * GROUP + i]


def class_links(cnp.ndarray cache, Py_ssize_t n_classes):
    """links[k, m] sums mass * p[k] * p[m] over the rows whose likeliest class is k.

    Off the diagonal, that is the larger part of the intercept's Hessian, at 1/classes of its cost.
    """
    cdef list owner = []
    cdef Links s
    s.cache, s.n_groups, s.n_classes = <float*>data_of(cache), length(cache, 0), n_classes
    cdef double nanoseconds = s.n_groups * GROUP * (SHORT_ROW_COST + COPY_COST * n_classes)
    s.n_parts = 1 + min(
        <Py_ssize_t>MAX_LINK_PARTS - 1, <Py_ssize_t>(nanoseconds / WORTH_SHARING),
        s.n_groups * GROUP // (ROWS_PER_LINE * n_classes),
    )
    s.stride = round_up(n_classes * n_classes, 16)
    s.sums = allocate_reals(owner, s.n_parts * s.stride)
    cdef cnp.npy_intp[2] shape = [n_classes, n_classes]
    out = cnp.PyArray_EMPTY(2, shape, REAL_TYPE, 0)
    cdef Parts parts = Parts(s.sums, s.n_parts, s.stride, out.size, <real*>data_of(out))
    with nogil:
        run_tasks(link_task, &s, s.n_parts, nanoseconds)
        add_parts(&parts)
    return out


def assemble(cnp.ndarray pair_grams, Py_ssize_t n_outputs, ridges):
    """The upper triangle of the Hessian for a flattened (features + 1, outputs), as (1, n, n).

    pair_grams has the pairs k < m in order. Each adds to blocks (k, k) and (m, m), and is taken
    from (k, m) and (m, k). Each feature may have a ridge, in float64. That is on its
    coefficients less their mean, so that holding one class at 0 can stand for centring them.
    """
    cdef Py_ssize_t size = length(pair_grams, 1), width = size * n_outputs, i, j, k, m
    cdef const real* gram
    cdef real* block
    cdef const double* given = <double*>data_of(ridges)
    cdef double ridge
    cdef real value, shared
    if n_outputs == 1:
        if given != NULL:
            for i in range(size - 1):
                (<real*>data_of(pair_grams))[i * (size + 1)] += <real>given[i]
        return pair_grams
    cdef cnp.npy_intp[3] shape = [1, width, width]
    out = cnp.PyArray_EMPTY(3, shape, REAL_TYPE, 0)
    for i in range(size):
        for j in range(i, size):
            block = <real*>data_of(out) + (i * width + j) * n_outputs
            gram = <real*>data_of(pair_grams) + i * size + j
            ridge = given[i] if given != NULL and i == j < size - 1 else 0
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
    return out
