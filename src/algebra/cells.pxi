# The Hessian's product, from some cells of dense rows. A row whose cells have weights w, and whose
# logits a direction moves by u, adds x times w (u - the mean of u by w) to their classes' lines.
#
# Needs: common, sweep, transposing, rows, cache, crew.

cdef enum:
    MAX_CELL_PARTS = 32
    CELLS_PER_LINE = 24  # in a part, to repay clearing and adding up its own sums
    CELL_PANEL_BYTES = 12288  # rows that stay in L1 while the classes' lines go by
    MOST_CELL_ROWS = 64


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
    Py_ssize_t n_classes, n_outputs, n_parts, panel_rows
    Py_ssize_t width, stride  # of [x, 1], and of a class's line
    const real* given  # the direction, (width, outputs); NULL for the centroids' sums
    real* direction  # (classes, stride)
    real* sums  # (parts, classes, stride)
    real* out  # (width, outputs)
    Moved* moved  # for each part
    real* scratch
    Py_ssize_t scratch_size


cdef inline void dot_cells(
    const CellPass* s, const real* rows, const int32_t* row_of, const int32_t* classes,
    Py_ssize_t n_cells, real* u,
) noexcept nogil:
    """Four at a time, so that each sum's chain of additions hides behind the others'."""
    cdef vec sums[LANES + 4]
    cdef vec four[4]
    cdef const real* x[4]
    cdef const real* line[4]
    cdef Py_ssize_t first, c, j, at
    cdef int i
    for first from 0 <= first < n_cells by LANES:
        for c from 0 <= c < LANES by 4:
            for i in range(4):
                at = min(first + c + i, n_cells - 1)
                x[i], line[i] = rows + row_of[at] * s.stride, s.direction + classes[at] * s.stride
                four[i] = splat(0)
            for j from 0 <= j < (s.width if first + c < n_cells else 0) by LANES:
                for i in range(4):
                    four[i] = four[i] + load(x[i] + j) * load(line[i] + j)
            for i in range(4):
                sums[c + i] = four[i]
        store(u + first, sum_each(sums))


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


cdef void cell_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const CellPass* s = <CellPass*>shared
    cdef real* rows = s.scratch + thread * s.scratch_size
    cdef real* u = rows + s.panel_rows * s.stride
    cdef int32_t* row_of = <int32_t*>(u + s.panel_rows * s.n_classes + LANES)
    cdef real* sums = s.sums + part * s.n_classes * s.stride
    cdef Py_ssize_t stop = share(s.x.n_rows, part + 1, s.n_parts), stride = s.stride
    cdef Py_ssize_t first, n_rows, start, i, c, j, n, width = s.width
    cdef Py_ssize_t first_output = s.n_classes - s.n_outputs
    cdef Moved moved = Moved(0, 0)
    cdef const real* x
    cdef real* line
    cdef vec factor
    memset(sums, 0, s.n_classes * stride * REAL_SIZE)
    for first from share(s.x.n_rows, part, s.n_parts) <= first < stop by s.panel_rows:
        n_rows, start = min(s.panel_rows, stop - first), s.starts[first]
        copy_rows(&s.x, first, n_rows, rows, stride)
        for i in range(n_rows):
            rows[i * stride + width - 1] = 1
            for c in range(s.starts[first + i], s.starts[first + i + 1]):
                row_of[c - start] = <int32_t>i
        if s.given != NULL:
            dot_cells(s, rows, row_of, s.classes + start, s.starts[first + n_rows] - start, u)
        for i in range(n_rows):
            c, n = s.starts[first + i], s.starts[first + i + 1] - s.starts[first + i]
            if s.given != NULL:
                move_row(s.weights + c, s.boosts + c, n, u + c - start, &moved)
            else:
                write_row_variances(s.weights + c, n, u + c - start)
        for i in range(n_rows):
            prefetch_rows(&s.x, first + n_rows + i, min(first + n_rows + i + 1, stop))
            x = rows + i * stride
            for c in range(s.starts[first + i], s.starts[first + i + 1]):
                if s.classes[c] >= first_output:
                    line, factor = sums + s.classes[c] * stride, splat(u[c - start])
                    for j from 0 <= j < width by LANES:
                        store(line + j, load(line + j) + factor * load(x + j))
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
    s.panel_rows = min(<Py_ssize_t>MOST_CELL_ROWS, 2 + CELL_PANEL_BYTES // (s.stride * REAL_SIZE))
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
    s.scratch_size = round_up(s.panel_rows * (s.stride + 2 * n_classes) + LANES, 16)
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
