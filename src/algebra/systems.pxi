# Factoring and solving several symmetric systems, such as one for each class.
# Needs: common, crew, cholesky, substitution, inverse.

cdef double SHARING_EFFICIENCY = 0.8  # a guess, for threads that wait for each other at every step


cdef struct Systems:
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


cdef void centre(real* values, Py_ssize_t n) noexcept nogil:
    cdef real mean = 0
    cdef Py_ssize_t k
    for k in range(n):
        mean += values[k] / n
    for k in range(n):
        values[k] -= mean


cdef struct Attempt:
    # One try at factoring one of the systems.
    const Systems* systems
    Py_ssize_t system
    const Py_ssize_t* kept  # its free coordinates
    double jitter
    Factor factor


cdef inline Factor factor_of(const Systems* s, Py_ssize_t system, Py_ssize_t n) noexcept nogil:
    return Factor(s.factors + system * s.size * padded(s.size), n, padded(n), 0, 0, NULL, NULL, 0)


cdef inline real diagonal_entry(const Attempt* a, Py_ssize_t i) noexcept nogil:
    cdef const Systems* s = a.systems
    cdef double value = s.matrices[(a.system * s.size + i) * s.size + i]
    if s.ridge != NULL:
        value += s.ridge[i * s.count + a.system]
    cdef real leaning = <real>(value * (1 + a.jitter))
    if value > 0 and 0 < leaning < INFINITY:
        return leaning
    return 0 if s.strict else 1


cdef void negate_task(void* shared, Py_ssize_t square, int thread) noexcept nogil:
    """Lay out a square's height of rows as `decompose` takes them."""
    cdef const Attempt* a = <Attempt*>shared
    cdef const Systems* s = a.systems
    cdef const real* source
    cdef real* row
    cdef Py_ssize_t i, j, n = a.factor.n, first = square * SQUARE
    cdef bint diagonal_only = a.jitter >= 1 and not s.strict
    for i in range(first, min(first + SQUARE, n)):
        source, row = s.matrices + (a.system * s.size + a.kept[i]) * s.size, entry(&a.factor, i, 0)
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


cdef int factor_system(Systems* s, Py_ssize_t system, int thread, Crew* crew) except -1 nogil:
    cdef real* strips = <real*>(s.scratch + thread * s.scratch_bytes)
    cdef Py_ssize_t* kept = <Py_ssize_t*>(strips + strips_size(s.size))
    cdef Py_ssize_t i, n = 0
    for i in range(s.size):
        kept[n] = i
        n += s.free == NULL or s.free[i * s.count + system] != 0
    cdef Attempt a = Attempt(s, system, kept, s.jitter, factor_of(s, system, n))
    a.factor.strips = strips
    while True:
        run_step(crew, negate_task, &a, ceil_div(n, SQUARE), COPY_COST * SQUARE * n)
        decompose(&a.factor, crew)
        if not a.factor.failed:
            return 0
        if s.strict:
            s.failed = True
            return 0
        # Collinear columns make it singular, so lean on the diagonal until it is not.
        a.jitter = max(30 * a.jitter, 1e-15)


cdef void factor_task(void* shared, Py_ssize_t system, int thread) noexcept nogil:
    factor_system(<Systems*>shared, system, thread, NULL)


cdef int solve_system(Systems* s, Py_ssize_t system, int thread, Crew* crew) except -1 nogil:
    cdef real* x = <real*>(s.scratch + thread * s.scratch_bytes)
    cdef Py_ssize_t i, n = 0
    for i from system <= i < s.size * s.count by s.count:
        x[n] = s.right[i]
        n += s.free[i] != 0
    store(x + n, splat(0))
    cdef Factor f = factor_of(s, system, n)
    f.out = x
    solve_in_place(&f, crew)
    n = 0
    for i from system <= i < s.size * s.count by s.count:
        s.out[i] = x[n] if s.free[i] else 0
        n += s.free[i] != 0
    return 0


cdef void solve_task(void* shared, Py_ssize_t system, int thread) noexcept nogil:
    solve_system(<Systems*>shared, system, thread, NULL)


ctypedef int (*SystemJob)(Systems* s, Py_ssize_t system, int thread, Crew* crew) except -1 nogil


cdef int run_systems(
    Systems* s, SystemJob job, Task task, double each, Py_ssize_t most_busy
) except -1:
    """Give each thread whole systems, or else share each one, which keeps so many threads busy."""
    cdef list owner = []
    cdef Py_ssize_t system
    cdef Crew crew = new_crew(team.size(s.count * each, max(s.count, most_busy)))
    cdef double gain_if_whole = <double>s.count / max(ceil_div(s.count, crew.n_threads), 1)
    cdef double gain_if_shared = SHARING_EFFICIENCY * min(most_busy, <Py_ssize_t>crew.n_threads)
    cdef bint shared = each > BETWEEN_SIGNALS or gain_if_shared > gain_if_whole
    s.scratch_bytes = round_up(s.scratch_bytes, CACHE_LINE)
    cdef Py_ssize_t n_bytes = s.scratch_bytes * (1 if shared else crew.n_threads)
    cdef vec small[32]  # to allocate takes as long as a tiny factor does
    s.scratch = <char*>small
    if n_bytes > <Py_ssize_t>sizeof(small):
        s.scratch = <char*>allocate(owner, n_bytes)
    with nogil:
        if shared:
            for system in range(s.count):
                job(s, system, 0, &crew)
        else:
            run_step(&crew, task, s, s.count, each)
    return 0


cdef object factor_systems(Systems* s):
    cdef list owner = []
    cdef cnp.npy_intp[3] shape = [s.count, s.size, padded(s.size)]
    s.factors = <real*>allocate(owner, shape[0] * shape[1] * shape[2] * REAL_SIZE)
    factors = cnp.PyArray_SimpleNewFromData(3, shape, REAL_TYPE, s.factors)
    cnp.set_array_base(factors, owner[0])
    s.scratch_bytes = strips_size(s.size) * REAL_SIZE + s.size * sizeof(Py_ssize_t)
    s.failed = False
    cdef double each = (COPY_COST + MULTIPLY_ADD_COST * s.size / 6) * s.size * s.size
    # Each panel's corner and strips come before its updates, and take as long as a dozen of them.
    run_systems(s, factor_system, factor_task, each, count_pairs(s.size // SQUARE) // 6)
    return None if s.failed else factors


def factor(cnp.ndarray matrices, ridge, cnp.ndarray free, double jitter, bint strict=False):
    """Cholesky factors, for `solve`, of matrices + diag(ridge), given by their upper triangles.

    Each diagonal is multiplied by 1 + jitter, and the jitter grows until the matrix has a factor.
    With `strict` there is one attempt, and the result is None unless every pivot is positive and
    finite. If it is not None, then UᵀU = A + E, where |E| <= γ(n + 3) |Uᵀ| |U| barring underflow,
    γ(k) = k u / (1 - k u), and A has the new diagonal as computed, within three roundings.
    """
    cdef list owner = []
    cdef Systems s
    s.count, s.size = length(matrices, 0), length(matrices, 1)
    s.matrices, s.ridge = <real*>data_of(matrices), as_reals(ridge, owner)
    s.free, s.jitter, s.strict = <unsigned char*>data_of(free), jitter, strict
    return factor_systems(&s)


def solve(cnp.ndarray factors, cnp.ndarray free, bint centred, cnp.ndarray right):
    """Solve with what `factor` made. Coordinates that are not free get 0.

    With `centred`, each row of the result is then made to sum to zero.
    """
    cdef Systems s
    out = new_like(right)
    s.count, s.size = length(factors, 0), length(factors, 1)
    s.factors, s.free = <real*>data_of(factors), <unsigned char*>data_of(free)
    s.right, s.out = <real*>data_of(right), <real*>data_of(out)
    s.scratch_bytes = (s.size + LANES) * REAL_SIZE
    cdef double each = s.size * (ROW_COST + READ_COST * s.size)
    run_systems(&s, solve_system, solve_task, each, s.size // (2 * PANEL))
    cdef Py_ssize_t i, n = length(right, 1)
    if centred:
        for i in range(length(right, 0)):
            centre(s.out + i * n, n)
    return out


def inverse(matrix):
    """The whole inverse of a positive definite matrix, given by its upper triangle."""
    cdef list owner = []
    matrix = cnp.PyArray_FROMANY(
        matrix, REAL_TYPE, 2, 2, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    )
    cdef Py_ssize_t n = length(matrix, 0), n_squares = ceil_div(n, SQUARE)
    if length(matrix, 1) != n:
        raise ValueError(f"matrix must be square, but has shape {matrix.shape}")
    cdef Systems s
    s.count, s.size, s.matrices = 1, n, <real*>data_of(matrix)
    s.ridge, s.free, s.jitter, s.strict = NULL, NULL, 0, True
    owner.append(factor_systems(&s))
    if s.failed:
        raise ValueError("matrix is not positive definite")
    out = cnp.PyArray_EMPTY(2, cnp.PyArray_DIMS(matrix), REAL_TYPE, 0)
    cdef Factor f = factor_of(&s, 0, n)
    f.strips = <real*>allocate(owner, inverse_offset(n, n_squares) * REAL_SIZE)
    f.out = <real*>data_of(out)
    cdef Crew crew = new_crew(team.size(MULTIPLY_ADD_COST * n * n * n / 3, n_squares))
    with nogil:
        invert(&f, &crew)
    return out
