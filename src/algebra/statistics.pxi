# Sums over the columns and the rows of X.
# Needs: common, copying, rows.

cdef enum:
    READ_ROWS = 32  # whose sums stay in registers
    MAX_PARTS = 32
    # A part must repay a thread, and its own sums for every column.
    PART_VALUES = 30000
    DENSE_VALUES_PER_COLUMN = 32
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
    real* merged  # (4, features)
    real* longest  # for each part, the largest square length of a sparse row
    real* scratch
    Py_ssize_t first, n_rows, n_parts, stride


cdef inline PartSums sums_of(const Survey* s, Py_ssize_t part) noexcept nogil:
    cdef real* first = s.out + 4 * part * s.stride
    return PartSums(first, first + s.stride, first + 2 * s.stride, first + 3 * s.stride)


cdef inline PartSums open_sums(const Survey* s, Py_ssize_t part) noexcept nogil:
    """The same, cleared if this is the first wave."""
    cdef PartSums sums = sums_of(s, part)
    if s.first == 0:
        memset(sums.total, 0, 4 * s.stride * REAL_SIZE)
    return sums


cdef void column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef PartSums out = open_sums(s, part)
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


cdef struct ColumnTally:
    # Sparse rows visit columns at random, so each one's sums share a cache line.
    real total, squares, low, high


cdef inline void tally_value(ColumnTally* tally, real value, real weight) noexcept nogil:
    tally[0] = ColumnTally(
        tally.total + weight * value, tally.squares + weight * value * value,
        min(tally.low, value), max(tally.high, value),
    )


cdef void sparse_column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Survey* s = <Survey*>shared
    cdef CRows x = s.x
    cdef ColumnTally* tallies = <ColumnTally*>open_sums(s, part).total
    cdef real* row = s.scratch + thread * s.stride
    cdef Py_ssize_t i, j, p, start, stop, n_rises
    cdef bint may_repeat
    cdef real weight, value, square, longest = s.longest[part]
    for i in range(share(s.n_rows, part, s.n_parts), share(s.n_rows, part + 1, s.n_parts)):
        weight = 1 if s.weights == NULL else <real>s.weights[row_at(x.index, s.first + i)]
        if weight == 0:
            continue
        start, stop = stored_range(&x, s.first + i)
        n_rises, square = 0, 0
        for p in range(start + 1, stop):
            n_rises += column_at(&x, p - 1) < column_at(&x, p)
        may_repeat = n_rises < stop - start - 1
        if may_repeat:  # and then the values add up
            for p in range(start, stop):
                row[column_at(&x, p)] = 0
            for p in range(start, stop):
                row[column_at(&x, p)] += value_at(&x, p)
        for p in range(start, stop):
            j, value = column_at(&x, p), value_at(&x, p)
            if may_repeat:
                value, row[j] = row[j], 0
            tally_value(tallies + j, value, weight)
            square += value * value
        longest = max(longest, square)
    s.longest[part] = longest


cdef int run_survey(Survey* s, Task task, Py_ssize_t scratch_rows, list owner) except -1:
    cdef double value_cost = SPARSE_SURVEY_COST if s.x.sparse else SURVEY_COST
    cdef double row_nanoseconds = SHORT_ROW_COST + s.x.per_row * value_cost
    cdef Py_ssize_t wave = max(<Py_ssize_t>(2 * BETWEEN_SIGNALS / row_nanoseconds), s.n_parts)
    cdef Py_ssize_t first
    cdef int n_threads = team.size(s.x.n_rows * row_nanoseconds, s.n_parts)
    s.scratch = allocate_reals(owner, n_threads * scratch_rows * s.stride)
    for first from 0 <= first < max(s.x.n_rows, 1) by wave:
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


cdef void merge_task(void* shared, Py_ssize_t strip, int thread) noexcept nogil:
    """Add up the parts' sums for some columns."""
    cdef const Survey* s = <Survey*>shared
    cdef Py_ssize_t part, j, d = s.x.n_features
    cdef ColumnTally whole, other
    cdef PartSums sums
    for j in range(share(d, strip, s.n_parts), share(d, strip + 1, s.n_parts)):
        whole = ColumnTally(0, 0, 0, 0)
        for part in range(s.n_parts):
            sums = sums_of(s, part)
            if s.x.sparse:
                other = (<ColumnTally*>sums.total)[j]
            else:
                other = ColumnTally(sums.total[j], sums.squares[j], sums.low[j], sums.high[j])
            whole = ColumnTally(
                whole.total + other.total, whole.squares + other.squares,
                min(whole.low, other.low), max(whole.high, other.high),
            )
        s.merged[j], s.merged[d + j] = whole.total, whole.squares
        s.merged[2 * d + j], s.merged[3 * d + j] = whole.low, whole.high


def column_sums(Rows rows not None, weights, origin):
    """For X - origin, over rows of some weight: weighted sums and sums of squares, and bounds.

    The bounds include 0. Sparse products ignore the origin.
    """
    cdef list owner = []
    cdef Survey s = start_survey(rows, owner)
    cdef cnp.npy_intp[2] shape = [4, s.x.n_features]
    out = cnp.PyArray_EMPTY(2, shape, REAL_TYPE, 0)
    s.weights, s.centre = <double*>data_of(weights), as_reals(origin, owner)
    s.out = allocate_reals(owner, 4 * s.n_parts * s.stride)
    s.merged, s.longest = <real*>data_of(out), <real*>allocate_zeros(owner, s.n_parts * REAL_SIZE)
    if s.x.sparse:
        run_survey(&s, sparse_column_task, 1, owner)
    else:
        run_survey(&s, column_task, READ_ROWS, owner)
    with nogil:
        run_tasks(merge_task, &s, s.n_parts, 4 * s.n_parts * s.stride * COPY_COST)
    total, squares, low, high = out
    longest = max([s.longest[part] for part in range(s.n_parts)]) if s.x.sparse else INFINITY
    return ColumnSums(total=total, squares=squares, low=low, high=high, longest=longest)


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
