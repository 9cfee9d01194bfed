# The preconditioners' linear algebra. LAPACK must be held to one thread by the caller.

from scipy.linalg.cython_blas cimport dtrsv, strsv
from scipy.linalg.cython_lapack cimport dpotrf, spotrf


cdef struct Blocks:
    # Symmetric matrices, each restricted to its free coordinates.
    Py_ssize_t count, size, first
    const real* matrices
    const real* ridge  # (size, count), added to the diagonals; NULL for none
    const unsigned char* free  # (size, count)
    real* factors
    double jitter
    const real* right  # (size, count)
    real* out
    real* scratch


cdef void factor_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Blocks* b = <Blocks*>shared
    cdef Py_ssize_t block = b.first + task
    cdef const real* matrix = b.matrices + block * b.size * b.size
    cdef real* factor = b.factors + block * b.size * b.size
    cdef Py_ssize_t* kept = <Py_ssize_t*>b.scratch + thread * b.size
    cdef double jitter = b.jitter
    cdef Py_ssize_t i, j
    cdef int n = 0, failed = 1
    cdef real diagonal
    for i in range(b.size):
        kept[n] = i
        n += b.free[i * b.count + block] != 0
    while n and failed:  # collinear columns make it singular, so lean on the diagonal until not
        for i in range(n):
            for j in range(i + 1, n):
                factor[i * n + j] = matrix[kept[i] * b.size + kept[j]] if jitter < 1 else 0
            diagonal = matrix[kept[i] * (b.size + 1)]
            diagonal += 0 if b.ridge == NULL else b.ridge[kept[i] * b.count + block]
            factor[i * n + i] = <real>(diagonal * (1 + jitter)) if 0 < diagonal < INFINITY else 1
        if REAL_BITS == 32:
            spotrf("L", &n, <float*>factor, &n, &failed)
        else:
            dpotrf("L", &n, <double*>factor, &n, &failed)
        failed = failed and jitter < 1
        jitter *= 30


cdef void solve_task(void* shared, Py_ssize_t block, int thread) noexcept nogil:
    cdef const Blocks* b = <Blocks*>shared
    cdef real* factor = b.factors + block * b.size * b.size
    cdef real* x = b.scratch + thread * padded(b.size)
    cdef Py_ssize_t i
    cdef int n = 0, one = 1
    for i from block <= i < b.size * b.count by b.count:
        x[n] = b.right[i]
        n += b.free[i] != 0
    if n and REAL_BITS == 32:
        strsv("L", "N", "N", &n, <float*>factor, &n, <float*>x, &one)
        strsv("L", "T", "N", &n, <float*>factor, &n, <float*>x, &one)
    elif n:
        dtrsv("L", "N", "N", &n, <double*>factor, &n, <double*>x, &one)
        dtrsv("L", "T", "N", &n, <double*>factor, &n, <double*>x, &one)
    n = 0
    for i from block <= i < b.size * b.count by b.count:
        b.out[i] = x[n] if b.free[i] else 0
        n += b.free[i] != 0


cdef Blocks read_blocks(cnp.ndarray factors, cnp.ndarray free) noexcept:
    cdef Blocks b
    b.count, b.size = length(factors, 0), length(factors, 1)
    b.factors, b.free = <real*>data_of(factors), <unsigned char*>data_of(free)
    return b


def factor(cnp.ndarray matrices, ridge, cnp.ndarray free, double jitter):
    """Cholesky factors of matrices + diag(ridge), given by their upper triangles."""
    cdef list owner = []
    factors = new_like(matrices)
    cdef Blocks b = read_blocks(factors, free)
    b.matrices, b.ridge, b.jitter = <real*>data_of(matrices), as_reals(ridge, owner), jitter
    cdef double each = (0.5 + 0.05 / LANES * b.size) * b.size * b.size
    cdef int n_threads = team.size(b.count * each, b.count)
    cdef Py_ssize_t first, n_tasks, wave = n_threads * (1 + <Py_ssize_t>(1e8 / each))
    b.scratch = <real*>allocate(owner, n_threads * b.size * sizeof(Py_ssize_t))
    for first from 0 <= first < b.count by wave:
        PyErr_CheckSignals()
        b.first, n_tasks = first, min(wave, b.count - first)
        with nogil:
            team.run(factor_task, &b, n_tasks, n_threads, n_tasks * each)
    return factors


def solve(cnp.ndarray factors, cnp.ndarray free, bint centred, cnp.ndarray right):
    """Solve with what `factor` made. Coordinates that are not free get 0.

    With `centred`, each row of the result is then made to sum to zero.
    """
    cdef list owner = []
    cdef Blocks b = read_blocks(factors, free)
    out = new_like(right)
    b.right, b.out = <real*>data_of(right), <real*>data_of(out)
    cdef double nanoseconds = b.count * b.size * (10 + 0.02 * REAL_SIZE * b.size)
    cdef int n_threads = team.size(nanoseconds, b.count)
    b.scratch = <real*>allocate(owner, n_threads * padded(b.size) * REAL_SIZE)
    with nogil:
        team.run(solve_task, &b, b.count, n_threads, nanoseconds)
    cdef Py_ssize_t i, n = length(right, 1)
    for i in range(length(right, 0) if centred else 0):
        centre(b.out + i * n, n)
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
