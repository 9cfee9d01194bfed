# Sums over the columns and the rows of X.
# Needs: common, copying, rows.

cdef enum:
    READ_ROWS = 32  # whose sums stay in registers
    MAX_PARTS = 16
    # A part must repay a thread, and its own sums for every column.
    PART_VALUES = 30000
    DENSE_VALUES_PER_COLUMN = 64
    SPARSE_VALUES_PER_COLUMN = 6


cdef struct PartSums:
    real* total
    real* squares
    real* low
    real* high


cdef struct Survey:
    CRows x
    const double* weights  # NULL for ones
    const real* centre
    const real* scale
    real* out
    real* scratch
    Py_ssize_t first, n_rows, n_parts, stride


cdef inline PartSums sums_of(const Survey* s, Py_ssize_t part) noexcept nogil:
    cdef real* first = s.out + 4 * part * s.stride
    return PartSums(first, first + s.stride, first + 2 * s.stride, first + 3 * s.stride)


cdef void column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef PartSums out = sums_of(s, part)
    cdef real* scratch = s.scratch + thread * READ_ROWS * s.stride
    cdef Py_ssize_t i, j, first, n, stop = s.first + share(s.n_rows, part + 1, s.n_parts)
    cdef real weights[READ_ROWS]
    cdef vec total, squares, low, high, value, origin
    cdef View x
    for first from s.first + share(s.n_rows, part, s.n_parts) <= first < stop by READ_ROWS:
        n = min(<Py_ssize_t>READ_ROWS, stop - first)
        x = view_rows(&s.x, first, n, scratch)
        for i in range(n):
            weights[i] = 1 if s.weights == NULL else <real>s.weights[row_at(s.x.index, first + i)]
        for j from 0 <= j < s.x.n_features by LANES:
            total = squares = splat(0)
            low, high = load(out.low + j), load(out.high + j)
            origin = load_part(s.centre + j, s.x.n_features - j, 0)
            for i in range(n):
                if weights[i] != 0:
                    value = load(x.data + i * x.stride + j) - origin
                    low, high = smaller(low, value), larger(high, value)
                    total = total + splat(weights[i]) * value
                    squares = squares + splat(weights[i]) * value * value
            store(out.total + j, load(out.total + j) + total)
            store(out.squares + j, load(out.squares + j) + squares)
            store(out.low + j, low)
            store(out.high + j, high)


cdef void sparse_column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef PartSums out = sums_of(s, part)
    cdef real* row = s.scratch + thread * s.stride  # all zeros between rows
    cdef Py_ssize_t i, j, p, start, stop
    cdef real weight, value
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        weight = 1 if s.weights == NULL else <real>s.weights[row_at(s.x.index, s.first + i)]
        if weight == 0:
            continue
        start, stop = stored_range(&s.x, s.first + i)
        for p in range(start, stop):  # repeated columns add up
            row[column_at(&s.x, p)] += value_at(&s.x, p)
        for p in range(start, stop):
            j = column_at(&s.x, p)
            value, row[j] = row[j], 0
            out.total[j] += weight * value
            out.squares[j] += weight * value * value
            out.low[j] = min(out.low[j], value)
            out.high[j] = max(out.high[j], value)


cdef int run_survey(Survey* s, Task task, Py_ssize_t scratch_rows, list owner) except -1:
    cdef double value_cost = SPARSE_SURVEY_COST if s.x.sparse else SURVEY_COST
    cdef double row_nanoseconds = SHORT_ROW_COST + s.x.per_row * value_cost
    cdef Py_ssize_t wave = max(<Py_ssize_t>(2 * BETWEEN_SIGNALS / row_nanoseconds), s.n_parts)
    cdef Py_ssize_t first
    cdef int n_threads = team.size(s.x.n_rows * row_nanoseconds, s.n_parts)
    s.scratch = <real*>allocate_zeros(owner, n_threads * scratch_rows * s.stride * REAL_SIZE)
    for first from 0 <= first < s.x.n_rows by wave:
        s.first, s.n_rows = first, min(wave, s.x.n_rows - first)
        PyErr_CheckSignals()
        with nogil:
            team.run(task, s, s.n_parts, n_threads, s.n_rows * row_nanoseconds)
    return 0


cdef Survey start_survey(Rows rows, list owner) except *:
    cdef Survey s
    s.x = unpack_rows(rows, owner)
    s.stride = padded(s.x.n_features)
    cdef double n_values = s.x.n_rows * s.x.per_row
    cdef int per_column = SPARSE_VALUES_PER_COLUMN if s.x.sparse else DENSE_VALUES_PER_COLUMN
    cdef double worth_a_part = max(<Py_ssize_t>PART_VALUES, per_column * s.stride)
    s.n_parts = 1
    while s.n_parts < MAX_PARTS and n_values > s.n_parts * worth_a_part:
        s.n_parts *= 2
    return s


cdef void merge_parts(const Survey* s) noexcept nogil:
    """Leave the whole survey's sums in the first part's."""
    cdef PartSums whole = sums_of(s, 0), other
    cdef Py_ssize_t part, j
    for part in range(1, s.n_parts):
        other = sums_of(s, part)
        for j in range(s.x.n_features):
            whole.total[j] += other.total[j]
            whole.squares[j] += other.squares[j]
            whole.low[j] = min(whole.low[j], other.low[j])
            whole.high[j] = max(whole.high[j], other.high[j])


def column_sums(Rows rows not None, weights, origin):
    """For X - origin, over rows of some weight: weighted sums and sums of squares, and bounds.

    The bounds include 0. Sparse products ignore the origin.
    """
    cdef list owner = []
    cdef Survey s = start_survey(rows, owner)
    cdef cnp.npy_intp[3] shape = [s.n_parts, 4, s.stride]
    out = cnp.PyArray_ZEROS(3, shape, REAL_TYPE, 0)
    s.weights, s.centre = <double*>data_of(weights), as_reals(origin, owner)
    s.out = <real*>data_of(out)
    if s.x.sparse:
        run_survey(&s, sparse_column_task, 1, owner)
    else:
        run_survey(&s, column_task, READ_ROWS, owner)
    merge_parts(&s)
    total, squares, low, high = out[0, :, :s.x.n_features]
    return ColumnSums(total=total, squares=squares, low=low, high=high)


cdef void norm_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef real* scratch = s.scratch + thread * READ_ROWS * s.stride
    cdef Py_ssize_t i, j, p, first, start, end, n, d = s.x.n_features
    cdef Py_ssize_t stop = s.first + share(s.n_rows, part + 1, s.n_parts)
    cdef vec sums[LANES]
    cdef vec value
    cdef real scaled
    cdef View x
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
                value = value - load_part(s.centre + j, d - j, 0)
                value = value * load_part(s.scale + j, d - j, 0)
                sums[i] = sums[i] + value * value
        store_part(s.out + first, sum_each(sums) + splat(1), n)


cdef inline vec norms_at(const real* norms, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
    return splat(1) if norms == NULL else load_part(norms + row, stop - row, 0)


def row_norms(Rows rows not None, centre, scale, cnp.ndarray out):
    """out[i] = 1 + the squared length of (X[i] - centre) * scale; sparse rows are not centred."""
    cdef list owner = []
    cdef Survey s = start_survey(rows, owner)
    s.centre, s.scale, s.out = as_reals(centre, owner), as_reals(scale, owner), <real*>data_of(out)
    run_survey(&s, norm_task, 0 if s.x.sparse else READ_ROWS, owner)
    return out
