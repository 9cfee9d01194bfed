# The preconditioners' linear algebra. Needs cholesky.

cdef struct Blocks:
    # Symmetric matrices, each restricted to its free coordinates.
    Py_ssize_t count, size
    const real* matrices
    const real* ridge  # (size, count), added to the diagonals; NULL for none
    const unsigned char* free  # (size, count); NULL for all
    real* factors  # (count, size, padded(size))
    double jitter
    bint strict, failed
    const real* right  # (size, count)
    real* out
    char* scratch
    Py_ssize_t scratch_bytes  # for each thread


cdef struct Attempt:
    # One try at factoring one of the blocks.
    const Blocks* blocks
    Py_ssize_t block
    const Py_ssize_t* kept  # its free coordinates
    double jitter
    Factor factor


cdef inline Factor factor_of(const Blocks* b, Py_ssize_t block, Py_ssize_t n) noexcept nogil:
    return Factor(b.factors + block * b.size * padded(b.size), n, padded(n), 0, 0, NULL, NULL, 0)


cdef inline real diagonal_entry(const Attempt* a, Py_ssize_t i) noexcept nogil:
    cdef const Blocks* b = a.blocks
    cdef double plain = b.matrices[(a.block * b.size + i) * b.size + i]
    if b.ridge != NULL:
        plain += b.ridge[i * b.count + a.block]
    cdef real leaning = <real>(plain * (1 + a.jitter))
    if plain > 0 and 0 < leaning < INFINITY:
        return leaning
    return 0 if b.strict else 1


cdef void negate_task(void* shared, Py_ssize_t tile, int thread) noexcept nogil:
    """Lay out a tile's height of rows as `decompose` takes them."""
    cdef const Attempt* a = <Attempt*>shared
    cdef const Blocks* b = a.blocks
    cdef const real* source
    cdef real* row
    cdef Py_ssize_t i, j, n = a.factor.n, first = tile * TILE
    cdef bint diagonal_only = a.jitter >= 1 and not b.strict
    for i in range(first, min(first + TILE, n)):
        source, row = b.matrices + (a.block * b.size + a.kept[i]) * b.size, entry(&a.factor, i, 0)
        for j from first <= j < (n if diagonal_only else i) by LANES:
            store(row + j, splat(0))
        store(row + round_up(n, LANES) - LANES, splat(0))
        row[i] = -diagonal_entry(a, a.kept[i])
        if diagonal_only:
            continue
        if n - i > 16 and a.kept[n - 1] - a.kept[i] == n - 1 - i:  # a long run with no gaps
            source += a.kept[i] - i
            for j from i + 1 <= j < n by LANES:
                store_part(row + j, -load_part(source + j, n - j, 0), n - j)
        else:
            for j in range(i + 1, n):
                row[j] = -source[a.kept[j]]


cdef int factor_block(Blocks* b, Py_ssize_t block, int thread, Crew* crew) except -1 nogil:
    cdef real* strips = <real*>(b.scratch + thread * b.scratch_bytes)
    cdef Py_ssize_t* kept = <Py_ssize_t*>(strips + strips_size(b.size))
    cdef Py_ssize_t i, n = 0
    for i in range(b.size):
        kept[n] = i
        n += b.free == NULL or b.free[i * b.count + block] != 0
    cdef Attempt a = Attempt(b, block, kept, b.jitter, factor_of(b, block, n))
    a.factor.strips = strips
    while True:
        run_step(crew, negate_task, &a, ceil_div(n, TILE), 0.5 * TILE * n)
        decompose(&a.factor, crew)
        if not a.factor.failed:
            return 0
        if b.strict:
            b.failed = True
            return 0
        # Collinear columns make it singular, so lean on the diagonal until it is not.
        a.jitter = max(30 * a.jitter, 1e-15)


cdef void factor_task(void* shared, Py_ssize_t block, int thread) noexcept nogil:
    factor_block(<Blocks*>shared, block, thread, NULL)


cdef int solve_block(Blocks* b, Py_ssize_t block, int thread, Crew* crew) except -1 nogil:
    cdef real* x = <real*>(b.scratch + thread * b.scratch_bytes)
    cdef Py_ssize_t i, n = 0
    for i from block <= i < b.size * b.count by b.count:
        x[n] = b.right[i]
        n += b.free[i] != 0
    store(x + n, splat(0))
    cdef Factor f = factor_of(b, block, n)
    f.out = x
    solve_in_place(&f, crew)
    n = 0
    for i from block <= i < b.size * b.count by b.count:
        b.out[i] = x[n] if b.free[i] else 0
        n += b.free[i] != 0
    return 0


cdef void solve_task(void* shared, Py_ssize_t block, int thread) noexcept nogil:
    solve_block(<Blocks*>shared, block, thread, NULL)


ctypedef int (*BlockJob)(Blocks* b, Py_ssize_t block, int thread, Crew* crew) except -1 nogil


cdef int run_blocks(Blocks* b, BlockJob job, Task task, double each, Py_ssize_t n_parts) except -1:
    """Give each thread whole blocks, or else share each block, which has up to n_parts tasks."""
    cdef list owner = []
    cdef Py_ssize_t block
    cdef Crew crew = new_crew(team.size(b.count * each, max(b.count, n_parts)))
    cdef bint shared = each > BETWEEN_SIGNALS or (n_parts > 1 and b.count < 2 * crew.n_threads)
    b.scratch_bytes = round_up(b.scratch_bytes, CACHE_LINE)
    cdef Py_ssize_t n_bytes = b.scratch_bytes * (1 if shared else crew.n_threads)
    cdef vec small[32]  # to allocate takes as long as a tiny factor does
    b.scratch = <char*>small
    if n_bytes > <Py_ssize_t>sizeof(small):
        b.scratch = <char*>allocate(owner, n_bytes)
    with nogil:
        if shared:
            for block in range(b.count):
                job(b, block, 0, &crew)
        else:
            run_step(&crew, task, b, b.count, each)
    return 0


cdef object factor_blocks(Blocks* b):
    cdef list owner = []
    cdef cnp.npy_intp[3] shape = [b.count, b.size, padded(b.size)]
    b.factors = <real*>allocate(owner, shape[0] * shape[1] * shape[2] * REAL_SIZE)
    factors = cnp.PyArray_SimpleNewFromData(3, shape, REAL_TYPE, b.factors)
    cnp.set_array_base(factors, owner[0])
    b.scratch_bytes = strips_size(b.size) * REAL_SIZE + b.size * sizeof(Py_ssize_t)
    b.failed = False
    cdef double each = (0.5 + MULTIPLY_ADD * b.size / 6) * b.size * b.size
    run_blocks(b, factor_block, factor_task, each, count_pairs(b.size // TILE - 1))
    return None if b.failed else factors


def factor(cnp.ndarray matrices, ridge, cnp.ndarray free, double jitter, bint strict=False):
    """Cholesky factors, for `solve`, of matrices + diag(ridge), given by their upper triangles.

    Each diagonal is multiplied by 1 + jitter, and the jitter grows until the matrix has a factor.
    With `strict` there is one attempt, and the result is None unless every pivot is positive and
    finite. If it is not None, then UᵀU = A + E, where |E| <= γ(n + 3) |Uᵀ| |U| barring underflow,
    γ(k) = k u / (1 - k u), and A has the new diagonal as computed, within three roundings.
    """
    cdef list owner = []
    cdef Blocks b
    b.count, b.size = length(matrices, 0), length(matrices, 1)
    b.matrices, b.ridge = <real*>data_of(matrices), as_reals(ridge, owner)
    b.free, b.jitter, b.strict = <unsigned char*>data_of(free), jitter, strict
    return factor_blocks(&b)


def solve(cnp.ndarray factors, cnp.ndarray free, bint centred, cnp.ndarray right):
    """Solve with what `factor` made. Coordinates that are not free get 0.

    With `centred`, each row of the result is then made to sum to zero.
    """
    cdef Blocks b
    out = new_like(right)
    b.count, b.size = length(factors, 0), length(factors, 1)
    b.factors, b.free = <real*>data_of(factors), <unsigned char*>data_of(free)
    b.right, b.out = <real*>data_of(right), <real*>data_of(out)
    b.scratch_bytes = (b.size + LANES) * REAL_SIZE
    cdef double each = b.size * (10 + 0.02 * REAL_SIZE * b.size)
    run_blocks(&b, solve_block, solve_task, each, b.size // (2 * PANEL))
    cdef Py_ssize_t i, n = length(right, 1)
    if centred:
        for i in range(length(right, 0)):
            centre(b.out + i * n, n)
    return out


def inverse(matrix):
    """The whole inverse of a positive definite matrix, given by its upper triangle."""
    cdef list owner = []
    matrix = cnp.PyArray_FROMANY(
        matrix, REAL_TYPE, 2, 2, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    )
    cdef Py_ssize_t n = length(matrix, 0), n_tiles = ceil_div(n, TILE)
    if length(matrix, 1) != n:
        raise ValueError(f"matrix must be square, but has shape {matrix.shape}")
    cdef Blocks b
    b.count, b.size, b.matrices = 1, n, <real*>data_of(matrix)
    b.ridge, b.free, b.jitter, b.strict = NULL, NULL, 0, True
    owner.append(factor_blocks(&b))
    if b.failed:
        raise ValueError("matrix is not positive definite")
    out = cnp.PyArray_EMPTY(2, cnp.PyArray_DIMS(matrix), REAL_TYPE, 0)
    cdef Factor f = factor_of(&b, 0, n)
    f.strips = <real*>allocate(owner, inverse_offset(n, n_tiles) * REAL_SIZE)
    f.out = <real*>data_of(out)
    cdef Crew crew = new_crew(team.size(MULTIPLY_ADD * n * n * n / 3, n_tiles))
    with nogil:
        invert(&f, &crew)
    return out


cdef void centre(real* values, Py_ssize_t n) noexcept nogil:
    cdef real mean = 0
    cdef Py_ssize_t k
    for k in range(n):
        mean += values[k] / n
    for k in range(n):
        values[k] -= mean


cdef struct Diagonal:
    Py_ssize_t n_features, n_columns, n_parts
    const real* centroids  # (features, columns)
    const real* variance
    const real* curvature  # for each column
    real ridge
    const real* diagonal  # (features, columns), in place of the last three; NULL for none
    bint centred
    const real* right
    real* out
    real* moved  # for each part, the sum over its features of centroid * out


cdef void diagonal_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef Diagonal s = (<Diagonal*>shared)[0]
    cdef Py_ssize_t j, k, n = s.n_columns
    cdef const real* last = s.right + s.n_features * n
    cdef real* moved = s.moved + part * round_up(n, 16)
    cdef real* z = moved + s.n_parts * round_up(n, 16)
    cdef const real* centroid
    cdef vec value, total
    for j in range(share(s.n_features, part, s.n_parts), share(s.n_features, part + 1, s.n_parts)):
        centroid, total = s.centroids + j * n, splat(0)
        for k from 0 <= k < n by LANES:
            value = load_part(s.right + j * n + k, n - k, 0)
            value = value - load_part(centroid + k, n - k, 0) * load_part(last + k, n - k, 0)
            if s.diagonal != NULL:
                value = value / load_part(s.diagonal + j * n + k, n - k, 1)
            else:
                value = value / (
                    splat(s.variance[j]) * load_part(s.curvature + k, n - k, 1) + splat(s.ridge)
                )
            store(z + k, value)
            store(moved + k, load(moved + k) + load_part(centroid + k, n - k, 0) * value)
            total = total + value
        total = splat(sum_lanes(total) * (<real>1 / n) if s.centred else 0)
        for k from 0 <= k < n by LANES:
            store_part(s.out + j * n + k, load(z + k) - total, n - k)


def solve_diagonal(centroids, variance, curvature, double ridge, diagonal, bint centred, right):
    """Solve with `diagonal`, or else curvature[k] * variance[j] + ridge, about the centroids.

    right and the result are (features + 1, columns), with the intercept last. With `centred`, each
    row of the result is made to sum to zero.
    """
    cdef list owner = []
    cdef Diagonal s
    out = new_like(right)
    cdef Py_ssize_t k, part, n = length(right, 1), d = length(right, 0) - 1
    s = Diagonal(
        d, n, min(<Py_ssize_t>N_PARTS, 1 + d * n // 8192), as_reals(centroids, owner),
        as_reals(variance, owner), as_reals(curvature, owner), <real>ridge,
        as_reals(diagonal, owner), centred, <real*>data_of(right), <real*>data_of(out), NULL,
    )
    s.moved = <real*>allocate_zeros(owner, 2 * s.n_parts * round_up(n, 16) * REAL_SIZE)
    with nogil:
        run_tasks(diagonal_task, &s, s.n_parts, d * (3 + 2.0 * n / LANES))
    for k in range(n):
        s.out[d * n + k] = s.right[d * n + k] / s.curvature[k]
        for part in range(s.n_parts):
            s.out[d * n + k] -= s.moved[part * round_up(n, 16) + k]
    if n > 1:
        centre(s.out + d * n, n)
    return out
