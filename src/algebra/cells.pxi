# The Hessian's product, from some cells of dense rows. A row whose cells have weights w, and whose
# logits a direction moves by u, adds x times w (u - the mean of u by w) to their classes' lines.
#
# The cells of a panel of rows are taken class by class, so that a class's line is fetched once for
# all of them, and its sums stay in registers.
#
# Needs: common, sweep, transposing, rows, cache, crew.

cdef enum:
    MAX_CELL_PARTS = 32
    CELLS_PER_LINE = 24  # in a part, to repay clearing and adding up its own sums
    HELD_VECTORS = 12  # of a line's sums, in registers
    CELL_PANEL_BYTES = 1 << 18  # rows that stay in L2 while the classes' lines go by
    MOST_CELL_ROWS = 256


cdef struct Moved:
    # What a direction does to the true probabilities, if they make the cells' move.
    double square  # of the distance, in the Hessian's norm
    double reach


cdef struct CellPass:
    CRows x
    const Py_ssize_t* starts
    const int32_t* classes
    const float* weights
    const float* boosts
    Py_ssize_t n_classes, n_outputs, n_parts, panel_rows, panel_cells
    Py_ssize_t width, stride  # of [x, 1], and of a class's line
    const real* given  # the direction, (width, outputs); NULL for the centroids' sums
    real* direction  # (classes, stride)
    real* sums  # (parts, classes, stride)
    real* out  # (width, outputs)
    Moved* moved  # for each part
    real* scratch
    Py_ssize_t scratch_size


cdef struct ByClass:
    # A panel's rows, and its cells in order of class.
    real* rows
    int32_t* starts  # where each class's cells begin, and then their number
    int32_t* places  # where each cell went, in the order of the rows
    int32_t* offsets  # of each one's row in `rows`
    int32_t* classes
    real* values  # its logit's move, and then its factor on the row


cdef inline ByClass panel_in(const CellPass* s, real* scratch) noexcept nogil:
    cdef ByClass p
    p.rows, p.values = scratch, scratch + s.panel_rows * s.stride
    p.places = <int32_t*>(p.values + s.panel_cells + LANES + s.n_classes)
    p.offsets, p.classes = p.places + s.panel_cells, p.places + 2 * s.panel_cells
    p.starts = p.places + 3 * s.panel_cells
    return p


cdef inline void sort_cells(
    const CellPass* s, const Py_ssize_t* starts, Py_ssize_t n_rows, ByClass p
) noexcept nogil:
    cdef const int32_t* classes = s.classes
    cdef Py_ssize_t i, c, k, at, first = starts[0]
    memset(p.starts, 0, (s.n_classes + 2) * sizeof(int32_t))
    for c in range(first, starts[n_rows]):
        p.starts[classes[c] + 2] += 1
    for k in range(s.n_classes):
        p.starts[k + 2] += p.starts[k + 1]
    for i in range(n_rows):
        for c in range(starts[i], starts[i + 1]):
            k = classes[c]
            at = p.starts[k + 1]
            p.starts[k + 1], p.places[c - first] = <int32_t>(at + 1), <int32_t>at
            p.offsets[at], p.classes[at] = <int32_t>(i * s.stride), <int32_t>k


cdef inline void dot_cells(const CellPass* s, ByClass p) noexcept nogil:
    """Four at a time, so that each sum's chain of additions hides behind the others'."""
    cdef vec sums[LANES + 4]
    cdef vec four[4]
    cdef const real* x[4]
    cdef const real* line[4]
    cdef Py_ssize_t first, c, j, at, n_cells = p.starts[s.n_classes]
    cdef Py_ssize_t n_idle = p.starts[s.n_classes - s.n_outputs]  # of the first of two classes
    cdef int i
    memset(p.values, 0, n_idle * REAL_SIZE)
    for first from n_idle <= first < n_cells by LANES:
        for c from 0 <= c < LANES by 4:
            for i in range(4):
                at = min(first + c + i, n_cells - 1)
                x[i], line[i] = p.rows + p.offsets[at], s.direction + p.classes[at] * s.stride
                four[i] = splat(0)
            for j from 0 <= j < (s.width if first + c < n_cells else 0) by LANES:
                for i in range(4):
                    four[i] = four[i] + load(x[i] + j) * load(line[i] + j)
            for i in range(4):
                sums[c + i] = four[i]
        store(p.values + first, sum_each(sums))


cdef inline void add_rows(
    ByClass p, Py_ssize_t k, const real* x, real* line, Py_ssize_t n_vectors
) noexcept nogil:
    """To some vectors of a class's line, those of its cells' rows times their factors."""
    cdef vec held[HELD_VECTORS]
    cdef vec factor
    cdef const real* row
    cdef Py_ssize_t c
    cdef int i
    for i in range(HELD_VECTORS):
        held[i] = load(line + i * LANES) if i < n_vectors else splat(0)
    for c in range(p.starts[k], p.starts[k + 1]):
        row, factor = x + p.offsets[c], splat(p.values[c])
        for i in range(HELD_VECTORS):
            if i >= n_vectors:
                break
            held[i] = held[i] + factor * load(row + i * LANES)
    for i in range(HELD_VECTORS):
        if i < n_vectors:
            store(line + i * LANES, held[i])


cdef inline void move_row(
    const float* weights, const float* boosts, Py_ssize_t n, real* u, Moved* moved
) noexcept nogil:
    """From logits' moves to probabilities'. Measuring from the likeliest avoids cancellation."""
    cdef real origin = u[0], total = weights[0], mean = 0, change, share
    cdef Py_ssize_t c
    for c in range(1, n):
        total += weights[c]
        mean += weights[c] * (u[c] - origin)
    mean = mean / total if total > 0 else 0
    for c in range(n):
        change = (u[c] - origin) - mean
        u[c], share = weights[c] * change, boosts[c] * change
        moved.square += u[c] * share
        moved.reach = max(moved.reach, -share)


cdef inline void write_row_variances(const float* weights, Py_ssize_t n, real* u) noexcept nogil:
    cdef real others = 0
    cdef Py_ssize_t c
    for c in range(1, n):
        others += weights[c]
    cdef real total = max(weights[0] + others, <real>1e-37)
    u[0] = weights[0] * (others / total)
    for c in range(1, n):
        u[c] = weights[c] * (1 - weights[c] / total)


cdef inline void prefetch_rows(const CRows* x, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t i, j, n_bytes = x.n_features * x.values.column_stride
    if x.columns == NULL and 0 < x.values.column_stride <= 8:
        for i in range(first, stop):
            for j from 0 <= j < n_bytes + CACHE_LINE - 1 by CACHE_LINE:
                prefetch(<size_t>x.values.data + row_at(x.index, i) * x.values.row_stride + j)


cdef inline void find_factors(
    const CellPass* s, const Py_ssize_t* starts, Py_ssize_t n_rows, ByClass p, Moved* moved
) noexcept nogil:
    cdef real* u = p.values + s.panel_cells + LANES  # for one row
    cdef const int32_t* places
    cdef Py_ssize_t i, c, n
    for i in range(n_rows):
        places, n = p.places + (starts[i] - starts[0]), starts[i + 1] - starts[i]
        if s.given == NULL:
            write_row_variances(s.weights + starts[i], n, u)
        else:
            for c in range(n):
                u[c] = p.values[places[c]]
            move_row(s.weights + starts[i], s.boosts + starts[i], n, u, moved)
        for c in range(n):
            p.values[places[c]] = u[c]


cdef inline Py_ssize_t rows_that_fit(
    const CellPass* s, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    stop = min(stop, first + s.panel_rows)
    while s.starts[stop] - s.starts[first] > s.panel_cells:
        stop -= 1
    return stop - first


cdef void cell_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const CellPass* s = <CellPass*>shared
    cdef ByClass p = panel_in(s, s.scratch + thread * s.scratch_size)
    cdef real* sums = s.sums + part * s.n_classes * s.stride
    cdef Py_ssize_t first = share(s.x.n_rows, part, s.n_parts)
    cdef Py_ssize_t stop = share(s.x.n_rows, part + 1, s.n_parts)
    cdef Py_ssize_t n_vectors = ceil_div(s.width, LANES)
    cdef Py_ssize_t n_strips = ceil_div(n_vectors, HELD_VECTORS)
    cdef Py_ssize_t held = ceil_div(n_vectors, n_strips)
    cdef Py_ssize_t n_rows, i, j, k, fetched, due
    cdef Moved moved = Moved(0, 0)
    memset(sums, 0, s.n_classes * s.stride * REAL_SIZE)
    while first < stop:
        n_rows = rows_that_fit(s, first, stop)
        copy_rows(&s.x, first, n_rows, p.rows, s.stride)
        for i in range(n_rows):
            p.rows[i * s.stride + s.width - 1] = 1
        sort_cells(s, s.starts + first, n_rows, p)
        if s.given != NULL:
            dot_cells(s, p)
        find_factors(s, s.starts + first, n_rows, p, &moved)
        first = fetched = first + n_rows
        due = 0
        for j from 0 <= j < n_vectors by held:
            for k in range(s.n_classes - s.n_outputs, s.n_classes):
                due += n_rows  # the next panel's rows are fetched at an even pace
                while due >= n_strips * s.n_outputs and fetched < stop:
                    prefetch_rows(&s.x, fetched, fetched + 1)
                    fetched, due = fetched + 1, due - n_strips * s.n_outputs
                if p.starts[k] < p.starts[k + 1]:
                    add_rows(
                        p, k, p.rows + j * LANES, sums + k * s.stride + j * LANES,
                        min(held, n_vectors - j),
                    )
    s.moved[part] = moved


cdef void lay_out_task(void* shared, Py_ssize_t strip, int thread) noexcept nogil:
    """Turn a vector's width of the direction into lines."""
    cdef const CellPass* s = <CellPass*>shared
    cdef Py_ssize_t k, j = strip * LANES
    for k in range(s.n_classes):
        store(s.direction + k * s.stride + j, splat(0))
    transpose(
        s.given + j * s.n_outputs, s.n_outputs, min(<Py_ssize_t>LANES, s.width - j), s.n_outputs,
        s.direction + (s.n_classes - s.n_outputs) * s.stride + j, s.stride,
    )


cdef void collect_cells_task(void* shared, Py_ssize_t group, int thread) noexcept nogil:
    """Add up the parts' lines for a vector's width of outputs."""
    cdef const CellPass* s = <CellPass*>shared
    cdef Py_ssize_t part, j, first = group * LANES, n = min(<Py_ssize_t>LANES, s.n_outputs - first)
    cdef real* sums = s.sums + (s.n_classes - s.n_outputs + first) * s.stride
    for part in range(1, s.n_parts):
        for j from 0 <= j < n * s.stride by LANES:
            store(sums + j, load(sums + j) + load(sums + part * s.n_classes * s.stride + j))
    transpose(sums, s.stride, n, s.width, s.out + first, s.n_outputs)


def cell_curvature(
    Rows rows not None, Cells cells not None, Py_ssize_t n_classes, *, direction, cnp.ndarray out
):
    """Write the product with a direction, and return the move's squared distance and its reach.

    With no direction, write each output's sum of [x, 1] times its curvature. The rows in use are
    the cells', in order.
    """
    cdef list owner = []
    cdef CellPass s
    s.x, s.starts = unpack_rows(rows, owner), <Py_ssize_t*>data_of(cells.starts)
    s.classes = <int32_t*>data_of(cells.classes)
    s.weights, s.boosts = <float*>data_of(cells.weights), <float*>data_of(cells.boosts)
    s.given, s.out = <real*>data_of(direction), <real*>data_of(out)
    s.n_classes, s.width, s.n_outputs = n_classes, length(out, 0), length(out, 1)
    s.stride = padded(s.width)
    s.panel_rows = min(<Py_ssize_t>MOST_CELL_ROWS, 1 + CELL_PANEL_BYTES // (s.stride * REAL_SIZE))
    cdef Py_ssize_t part, n_cells = s.starts[s.x.n_rows], area = n_classes * s.stride
    cdef double nanoseconds = n_cells * (ROW_COST + SPARSE_MULTIPLY_ADD_COST * s.width)
    s.n_parts = 1
    while (
        s.n_parts < MAX_CELL_PARTS and n_cells > s.n_parts * CELLS_PER_LINE * n_classes
        and nanoseconds > s.n_parts * WORTH_SHARING
    ):
        s.n_parts *= 2
    cdef Crew crew = new_crew(team.size(nanoseconds, s.n_parts))
    s.direction, s.sums = allocate_reals(owner, area), allocate_reals(owner, s.n_parts * area)
    s.moved = <Moved*>allocate(owner, s.n_parts * sizeof(Moved))
    s.panel_cells = s.panel_rows * min(n_classes, 2 + 2 * n_cells // (s.x.n_rows + 1)) + n_classes
    s.scratch_size = round_up(
        s.panel_rows * s.stride + 4 * s.panel_cells + 2 * n_classes + LANES + 2, 16
    )
    s.scratch = <real*>allocate_zeros(owner, crew.n_threads * s.scratch_size * REAL_SIZE)
    with nogil:
        if s.given != NULL:
            run_tasks(lay_out_task, &s, ceil_div(s.width, LANES), area * READ_WRITE_COST)
        run_step(&crew, cell_task, &s, s.n_parts, nanoseconds / s.n_parts)
        run_tasks(
            collect_cells_task, &s, ceil_div(s.n_outputs, LANES), s.n_parts * area * READ_COST
        )
    cdef Moved moved = Moved(0, 0)
    for part in range(s.n_parts):
        moved = Moved(moved.square + s.moved[part].square, max(moved.reach, s.moved[part].reach))
    return moved.square, moved.reach


cdef struct CellCache:
    const Py_ssize_t* starts
    const int32_t* classes
    const float* weights
    Py_ssize_t n_classes
    float* cache


cdef double cache_cells_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef CellCache s = (<CellCache*>job)[0]
    cdef Py_ssize_t row, c
    cdef float* cached
    cdef float p, mass, others
    for row in range(start, stop):
        cached, mass, others = cached_at(s.cache, s.n_classes, row), 1e-37, 0
        for c in range(s.starts[row], s.starts[row + 1]):
            mass += s.weights[c]
        for c in range(s.starts[row], s.starts[row + 1]):
            p = cached[s.classes[c] * GROUP] = s.weights[c] / mass
            others += 0 if p > 0.5 else p
        cached[s.n_classes * GROUP], cached[(s.n_classes + 1) * GROUP] = others, mass
    return 0


def cache_of_cells(Cells cells not None, Py_ssize_t n_classes):
    """The curvature cache of the cells' rows, in which the other cells have no probability."""
    cdef Py_ssize_t n_rows = length(cells.rows, 0)
    cdef cnp.npy_intp[3] shape = [ceil_div(n_rows, GROUP), n_classes + CACHED_TOTALS, GROUP]
    cache = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT32, 0)
    cdef CellCache s = CellCache(
        <Py_ssize_t*>data_of(cells.starts), <int32_t*>data_of(cells.classes),
        <float*>data_of(cells.weights), n_classes, <float*>data_of(cache),
    )
    sweep(cache_cells_loop, &s, n_rows, ROW_COST)
    return cache
