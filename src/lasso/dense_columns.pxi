# A copy of dense columns and a column of ones, in blocks of rows that fit in registers.
# Needs: common, transposing, copying, rows.

cdef enum:
    DENSE_VECTORS = 8
    DENSE_HEIGHT = DENSE_VECTORS * LANES


cdef struct Blocking:
    CRows x
    real* out
    real* scratch  # LANES rows for each thread


cdef void block_task(void* shared, Py_ssize_t block, int thread) noexcept nogil:
    cdef const Blocking* s = <Blocking*>shared
    cdef Py_ssize_t i, height, n = s.x.n_features, first = block * DENSE_HEIGHT
    cdef real* out = s.out + first * (n + 1)
    cdef View rows
    if first + DENSE_HEIGHT > s.x.n_rows:
        memset(out, 0, (n + 1) * DENSE_HEIGHT * REAL_SIZE)
    for i from 0 <= i < min(<Py_ssize_t>DENSE_HEIGHT, s.x.n_rows - first) by LANES:
        height = min(<Py_ssize_t>LANES, s.x.n_rows - first - i)
        rows = view_rows(&s.x, first + i, height, s.scratch + thread * LANES * padded(n))
        transpose(rows.data, rows.stride, height, n, out + i, DENSE_HEIGHT)
        store(out + n * DENSE_HEIGHT + i, splat(1))


cdef real* in_blocks(CRows x, list owner) except NULL:
    """The values, as (blocks, features + 1, DENSE_HEIGHT)."""
    cdef list temporary = []
    cdef Py_ssize_t n_blocks = ceil_div(x.n_rows, DENSE_HEIGHT)
    cdef double nanoseconds = x.n_rows * x.n_features * COPY_COST
    cdef int n_threads = team.size(nanoseconds, n_blocks)
    cdef Blocking s = Blocking(
        x,
        allocate_reals(owner, n_blocks * (x.n_features + 1) * DENSE_HEIGHT),
        allocate_reals(temporary, n_threads * LANES * padded(x.n_features)),
    )
    with nogil:
        team.run(block_task, &s, n_blocks, n_threads, nanoseconds)
    return s.out


cdef inline void combine_dense(
    const real* block, const Py_ssize_t* lines, const Py_ssize_t* used, const real* factors,
    Py_ssize_t n_used, real* out,
) noexcept nogil:
    """Add to out the sum of factors[p] times column lines[used[p]]."""
    cdef vec sums[DENSE_VECTORS]
    cdef const real* column
    cdef Py_ssize_t p
    cdef int i
    for i in range(DENSE_VECTORS):
        sums[i] = load(out + i * LANES)
    for p in range(n_used):
        column = block + lines[used[p]] * DENSE_HEIGHT
        for i in range(DENSE_VECTORS):
            sums[i] = sums[i] + splat(factors[p]) * load(column + i * LANES)
    for i in range(DENSE_VECTORS):
        store(out + i * LANES, sums[i])


cdef inline void add_dense_dots(
    const real* block, const Py_ssize_t* lines, Py_ssize_t n, const real* weights, real* out,
    bint squared,
) noexcept nogil:
    """Add to out[c] the weighted sum of column lines[c], or of its squares."""
    cdef vec held[DENSE_VECTORS]
    cdef vec sums[LANES]
    cdef vec total, x
    cdef const real* column
    cdef Py_ssize_t first, c
    cdef int i
    for i in range(DENSE_VECTORS):
        held[i] = load(weights + i * LANES)
    for first from 0 <= first < n by LANES:
        for c in range(LANES):
            total = splat(0)
            if first + c < n:
                column = block + lines[first + c] * DENSE_HEIGHT
                for i in range(DENSE_VECTORS):
                    x = load(column + i * LANES)
                    total = total + held[i] * (x * x if squared else x)
            sums[c] = total
        store_part(out + first, load_part(out + first, n - first, 0) + sum_each(sums), n - first)
