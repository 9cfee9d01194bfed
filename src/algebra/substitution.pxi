# Solving with a Cholesky factor, for one right-hand side.
# Needs: common, crew, cholesky.

cdef enum:
    SOLVE_ROWS = 8 << (LANES >> 4)  # at least a vector


cdef void _spread(
    const Factor* f, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """x[start:stop] -= x[rows] U[rows, start:stop], for SOLVE_ROWS rows."""
    cdef const real* upper = entry(f, row, 0)
    cdef real* x = f.out
    cdef vec known[SOLVE_ROWS]
    cdef vec total
    cdef Py_ssize_t j, stride = f.stride
    cdef int i
    for i in range(SOLVE_ROWS):
        known[i] = splat(x[row + i])
    for j from start <= j < stop by LANES:
        total = load(x + j)
        for i in range(SOLVE_ROWS):
            total = total - known[i] * load(upper + i * stride + j)
        store(x + j, total)


cdef void _collect(
    const Factor* f, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """x[rows] -= U[rows, start:stop] x[start:stop], for SOLVE_ROWS rows."""
    cdef const real* upper = entry(f, row, 0)
    cdef real* x = f.out
    cdef vec sums[SOLVE_ROWS]
    cdef Py_ssize_t j, stride = f.stride
    cdef int i
    for i in range(SOLVE_ROWS):
        sums[i] = splat(0)
    for j from start <= j < stop by LANES:
        for i in range(SOLVE_ROWS):
            sums[i] = sums[i] + load(upper + i * stride + j) * load(x + j)
    for i from 0 <= i < SOLVE_ROWS by LANES:
        store(x + row + i, load(x + row + i) - sum_each(sums + i))


cdef inline void _forward_group(const Factor* f, Py_ssize_t row, int height) noexcept nogil:
    cdef const real* upper = entry(f, row, row)
    cdef real total
    cdef int i, p
    for i in range(height):
        total = f.out[row + i]
        for p in range(i):
            total -= upper[p * f.stride + i] * f.out[row + p]
        f.out[row + i] = total * upper[i * f.stride + i]


cdef inline void _backward_group(const Factor* f, Py_ssize_t row, int height) noexcept nogil:
    cdef const real* upper = entry(f, row, row)
    cdef real total
    cdef int i, j
    for i in reversed(range(height)):
        total = f.out[row + i]
        for j in reversed(range(i + 1, height)):
            total -= upper[i * f.stride + j] * f.out[row + j]
        f.out[row + i] = total * upper[i * f.stride + i]


cdef void forward_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row
    for row from f.first <= row < f.stop by SOLVE_ROWS:
        if row + SOLVE_ROWS < f.stop:
            _forward_group(f, row, SOLVE_ROWS)
            _spread(f, row, row + SOLVE_ROWS, f.stop)
        else:
            _forward_group(f, row, f.stop - row)


cdef void backward_task(void* shared, Py_ssize_t _task, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    cdef Py_ssize_t row = round_up(f.stop, SOLVE_ROWS) - SOLVE_ROWS
    _backward_group(f, row, f.stop - row)
    while row > f.first:
        row -= SOLVE_ROWS
        _collect(f, row, row + SOLVE_ROWS, f.stop)
        _backward_group(f, row, SOLVE_ROWS)


cdef struct Spread:
    const Factor* factor
    Py_ssize_t n_parts


cdef void spread_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Spread* s = <Spread*>shared
    cdef const Factor* f = s.factor
    cdef Py_ssize_t row, n_vectors = ceil_div(f.n - f.stop, LANES)
    cdef Py_ssize_t start = f.stop + LANES * share(n_vectors, part, s.n_parts)
    cdef Py_ssize_t stop = f.stop + LANES * share(n_vectors, part + 1, s.n_parts)
    for row from f.first <= row < f.stop by SOLVE_ROWS:
        _spread(f, row, start, stop)


cdef void collect_task(void* shared, Py_ssize_t group, int thread) noexcept nogil:
    cdef const Factor* f = <Factor*>shared
    _collect(f, f.first + group * SOLVE_ROWS, f.stop, f.n)


cdef int solve_in_place(Factor* f, Crew* crew) except -1 nogil:
    """Replace `out` by A⁻¹ out. It must end in zeros, up to a whole vector."""
    # No sum is split between parts, so their number may follow the threads'.
    cdef Spread spread = Spread(f, 1 if crew == NULL else crew.n_threads)
    cdef Py_ssize_t panel, n_panels = ceil_div(f.n, PANEL)
    cdef double each_row
    for panel in range(n_panels):
        take_panel(f, panel * PANEL)
        run_step(crew, forward_task, f, 1, 0)
        if f.stop < f.n:
            each_row = READ_COST * (f.n - f.stop)
            run_step(crew, spread_task, &spread, spread.n_parts, PANEL * each_row / spread.n_parts)
    for panel in reversed(range(n_panels)):
        take_panel(f, panel * PANEL)
        if f.stop < f.n:
            each_row = READ_COST * (f.n - f.stop)
            run_step(crew, collect_task, f, ceil_div(PANEL, SOLVE_ROWS), SOLVE_ROWS * each_row)
        run_step(crew, backward_task, f, 1, 0)
    return 0
