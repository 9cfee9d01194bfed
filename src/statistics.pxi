# Sums over the columns and the rows of X.

cdef enum:
    READ_ROWS = 32
    N_PARTS = 16


cdef struct Survey:
    Rows x
    const double* weights  # NULL for ones
    const real* center
    const real* scale
    real* out
    real* scratch
    Py_ssize_t first, n_rows, n_parts, stride


cdef void column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef real* out = s.out + 4 * part * s.stride
    cdef real* scratch = s.scratch + thread * READ_ROWS * s.stride
    cdef Py_ssize_t i, j, first, n, stop = s.first + share(s.n_rows, part + 1, s.n_parts)
    cdef real weights[READ_ROWS]
    cdef vec total, squares, low, high, value, origin
    cdef Dense x
    for first from s.first + share(s.n_rows, part, s.n_parts) <= first < stop by READ_ROWS:
        n = min(<Py_ssize_t>READ_ROWS, stop - first)
        x = view_rows(&s.x, first, n, scratch)
        for i in range(n):
            weights[i] = 1 if s.weights == NULL else <real>s.weights[row_at(s.x.index, first + i)]
        for j from 0 <= j < s.x.n_features by LANES:
            total = squares = splat(0)
            low, high = load(out + 2 * s.stride + j), load(out + 3 * s.stride + j)
            origin = load_part(s.center + j, s.x.n_features - j, 0)
            for i in range(n):
                if weights[i] != 0:
                    value = load(x.data + i * x.stride + j) - origin
                    low, high = smaller(low, value), larger(high, value)
                    total = total + splat(weights[i]) * value
                    squares = squares + splat(weights[i]) * value * value
            store(out + j, load(out + j) + total)
            store(out + s.stride + j, load(out + s.stride + j) + squares)
            store(out + 2 * s.stride + j, low)
            store(out + 3 * s.stride + j, high)


cdef void sparse_column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef real* out = s.out + 4 * part * s.stride
    cdef real* row = s.scratch + thread * s.stride  # all zeros between rows
    cdef Py_ssize_t i, j, p, start, stop
    cdef real weight, value
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        weight = 1 if s.weights == NULL else <real>s.weights[row_at(s.x.index, s.first + i)]
        start, stop = stored_range(&s.x, s.first + i)
        for p in range(start, stop if weight != 0 else 0):  # repeated columns add up
            row[column_at(&s.x, p)] += value_at(&s.x, p)
        for p in range(start, stop if weight != 0 else 0):
            j = column_at(&s.x, p)
            value, row[j] = row[j], 0
            out[j] += weight * value
            out[s.stride + j] += weight * value * value
            out[2 * s.stride + j] = min(out[2 * s.stride + j], value)
            out[3 * s.stride + j] = max(out[3 * s.stride + j], value)


cdef int run_survey(Survey* s, Task task, Py_ssize_t scratch_rows, list owner) except -1:
    cdef double row_nanoseconds = 3 + s.x.per_row * (3 if s.x.sparse else 1.5 / LANES)
    cdef Py_ssize_t first, wave = max(<Py_ssize_t>(2e8 / row_nanoseconds), s.n_parts)
    cdef int n_threads = team.size(s.x.n_rows * row_nanoseconds, s.n_parts)
    s.scratch = <real*>allocate_zeros(owner, n_threads * scratch_rows * s.stride * REAL_SIZE)
    for first from 0 <= first < s.x.n_rows by wave:
        s.first, s.n_rows = first, min(wave, s.x.n_rows - first)
        PyErr_CheckSignals()
        with nogil:
            team.run(task, s, s.n_parts, n_threads, s.n_rows * row_nanoseconds)
    return 0


cdef Survey start_survey(rows, list owner) except *:
    cdef Survey s
    s.x = read_rows(rows, owner)
    s.stride = padded(s.x.n_features)
    cdef double n_values = s.x.n_rows * s.x.per_row
    cdef double worth_a_part = max(3e4, (6 if s.x.sparse else 64) * s.stride)
    s.n_parts = 1
    while s.n_parts < N_PARTS and n_values > s.n_parts * worth_a_part:
        s.n_parts *= 2
    return s


def column_sums(rows, weights, origin):
    """For X - origin, over rows of some weight: weighted sums and sums of squares, and bounds.

    The bounds include 0. Sparse products ignore the origin. Returns (parts, 4, features).
    """
    cdef list owner = []
    cdef Survey s = start_survey(rows, owner)
    cdef cnp.npy_intp[3] shape = [s.n_parts, 4, s.stride]
    out = cnp.PyArray_ZEROS(3, shape, REAL_TYPE, 0)
    s.weights, s.center = <double*>data_of(weights), as_reals(origin, owner)
    s.out = <real*>data_of(out)
    if s.x.sparse:
        run_survey(&s, sparse_column_task, 1, owner)
    else:
        run_survey(&s, column_task, READ_ROWS, owner)
    return out[:, :, :s.x.n_features]


cdef void norm_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef real* scratch = s.scratch + thread * READ_ROWS * s.stride
    cdef Py_ssize_t i, j, p, first, start, end, n, d = s.x.n_features
    cdef Py_ssize_t stop = s.first + share(s.n_rows, part + 1, s.n_parts)
    cdef vec sums[LANES]
    cdef vec value
    cdef real scaled
    cdef Dense x
    for first from s.first + share(s.n_rows, part, s.n_parts) <= first < stop by LANES:
        n = min(<Py_ssize_t>LANES, stop - first)
        if not s.x.sparse:
            x = view_rows(&s.x, first, n, scratch)
        for i in range(LANES):
            sums[i] = splat(0)
        for i in range(n):
            if s.x.sparse:
                start, end = stored_range(&s.x, first + i)
                for p in range(start, end):
                    scaled = value_at(&s.x, p) * s.scale[column_at(&s.x, p)]
                    sums[i] = sums[i] + splat(scaled * scaled / LANES)
                continue
            for j from 0 <= j < d by LANES:
                value = load_part(x.data + i * x.stride + j, d - j, 0)
                value = value - load_part(s.center + j, d - j, 0)
                value = value * load_part(s.scale + j, d - j, 0)
                sums[i] = sums[i] + value * value
        store_part(s.out + first, sum_each(sums) + splat(1), n)


def row_norms(rows, center, scale, cnp.ndarray out):
    """out[i] = 1 + the squared length of (X[i] - center) * scale; sparse rows are not centred."""
    cdef list owner = []
    cdef Survey s = start_survey(rows, owner)
    s.center, s.scale, s.out = as_reals(center, owner), as_reals(scale, owner), <real*>data_of(out)
    run_survey(&s, norm_task, 0 if s.x.sparse else READ_ROWS, owner)
    return out
