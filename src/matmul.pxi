# A threaded product of whole matrices, for layers too large for each block to have a gradient.

cdef enum:
    PANEL_DEPTH = 256
    PANEL_ROWS = 384
    PANEL_COLUMNS = 768


cdef struct MatrixProduct:
    Matrix a, b, c
    Py_ssize_t m, n, depth, row_tasks, column_tasks, scratch_size
    bint add
    real* scratch


cdef void matmul_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const MatrixProduct* g = <MatrixProduct*>shared
    cdef Py_ssize_t i = share(g.m, task // g.column_tasks, g.row_tasks)
    cdef Py_ssize_t height = share(g.m, task // g.column_tasks + 1, g.row_tasks) - i
    cdef Py_ssize_t width = BLOCK_VECTORS * LANES, n_panels = ceil_div(g.n, width), j, n, start
    cdef real* a = g.scratch + thread * g.scratch_size
    cdef real* b = a + PANEL_ROWS * padded(PANEL_DEPTH)
    cdef Product p = Product(a, padded(PANEL_DEPTH), 1, b, width, NULL, g.c.row_stride // REAL_SIZE,
                             0, False, NULL)
    for start from 0 <= start < g.depth by PANEL_DEPTH:
        p.depth, p.add = min(<Py_ssize_t>PANEL_DEPTH, g.depth - start), g.add or start > 0
        read_block(corner(g.a, i, start), height, p.depth, a, p.a_row)
        for j in range(
            share(n_panels, task % g.column_tasks, g.column_tasks),
            share(n_panels, task % g.column_tasks + 1, g.column_tasks),
        ):
            n = min(width, g.n - j * width)
            read_block(corner(g.b, start, j * width), p.depth, n, b, width)
            p.c = <real*>corner(g.c, i, j * width).data
            multiply(&p, height, n, NULL)


def matmul(cnp.ndarray a, cnp.ndarray b, cnp.ndarray out, bint add=False):
    """out = a @ b, or += with add, where out has contiguous rows.

    Unlike BLAS, it takes any type and layout without a whole copy, runs on our own threads,
    and gives the same bits for any number of them.
    """
    cdef list owner = []
    cdef MatrixProduct g
    g.a, g.b, g.c, g.add = matrix_of(a), matrix_of(b), matrix_of(out), add
    g.m, g.n, g.depth = length(a, 0), length(b, 1), length(a, 1)
    cdef double nanoseconds = 0.15 / LANES * g.m * g.n * g.depth
    cdef int n_threads = team.size(nanoseconds, ceil_div(g.m, PANEL_ROWS) * ceil_div(g.n, 64))
    g.row_tasks, g.column_tasks = ceil_div(g.m, PANEL_ROWS), ceil_div(g.n, PANEL_COLUMNS)
    if g.row_tasks * g.column_tasks < 4 * n_threads:
        g.column_tasks = min(round_up(g.column_tasks, n_threads), ceil_div(g.n, 64))
    g.scratch_size = PANEL_ROWS * padded(PANEL_DEPTH) + PANEL_DEPTH * BLOCK_VECTORS * LANES
    g.scratch = <real*>allocate(owner, n_threads * g.scratch_size * REAL_SIZE)
    with nogil:
        team.run(matmul_task, &g, g.row_tasks * g.column_tasks, n_threads, nanoseconds)
    return out
