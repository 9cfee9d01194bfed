# A threaded product of whole matrices, for layers too large for each block to have a gradient.
# Needs: common, copying, products.

cdef enum:
    # A task copies this much of `left`, 384 KB in float32, to stay in L2 while `right` goes by.
    PANEL_ROWS = 384
    PANEL_DEPTH = 256
    TASK_COLUMNS = 768  # enough to repay that copy
    # In a task, when the threads would otherwise be idle.
    FEWEST_ROWS = 24
    FEWEST_COLUMNS = 64


cdef struct MatrixProduct:
    Matrix left, right, out
    Py_ssize_t m, n, depth, row_tasks, column_tasks, scratch_size
    bint add
    real* scratch


cdef void matmul_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const MatrixProduct* g = <MatrixProduct*>shared
    cdef Py_ssize_t i = share(g.m, task // g.column_tasks, g.row_tasks)
    cdef Py_ssize_t height = share(g.m, task // g.column_tasks + 1, g.row_tasks) - i
    cdef Py_ssize_t width = REGISTER_COLUMNS, n_slices = ceil_div(g.n, width), j, n, start
    cdef real* left = g.scratch + thread * g.scratch_size
    cdef real* right = left + PANEL_ROWS * padded(PANEL_DEPTH)
    cdef Product p = Product(
        left, padded(PANEL_DEPTH), 1, right, width, NULL, g.out.row_stride // REAL_SIZE,
        0, False, NULL,
    )
    for start from 0 <= start < g.depth by PANEL_DEPTH:
        p.depth, p.add = min(<Py_ssize_t>PANEL_DEPTH, g.depth - start), g.add or start > 0
        read_matrix(corner(g.left, i, start), height, p.depth, left, p.left_row)
        for j in range(
            share(n_slices, task % g.column_tasks, g.column_tasks),
            share(n_slices, task % g.column_tasks + 1, g.column_tasks),
        ):
            n = min(width, g.n - j * width)
            read_matrix(corner(g.right, start, j * width), p.depth, n, right, width)
            p.out = <real*>corner(g.out, i, j * width).data
            multiply(&p, height, n, NULL)


def matmul(cnp.ndarray left, cnp.ndarray right, cnp.ndarray out, bint add=False):
    """out = left @ right, or += with add, where out has contiguous rows.

    Unlike BLAS, it takes any type and layout without a whole copy, runs on our own threads,
    and gives the same bits for any number of them.
    """
    cdef list owner = []
    cdef MatrixProduct g
    g.left, g.right, g.out, g.add = matrix_of(left), matrix_of(right), matrix_of(out), add
    g.m, g.n, g.depth = length(left, 0), length(right, 1), length(left, 1)
    g.row_tasks, g.column_tasks = ceil_div(g.m, PANEL_ROWS), ceil_div(g.n, TASK_COLUMNS)
    cdef double nanoseconds = (MULTIPLY_ADD_COST * round_up(g.n, LANES) + READ_COST) * g.m * g.depth
    cdef Py_ssize_t most_rows = ceil_div(g.m, FEWEST_ROWS)
    cdef Py_ssize_t most_columns = ceil_div(g.n, FEWEST_COLUMNS)
    cdef int n_threads = team.size(nanoseconds, most_rows * most_columns)
    if g.row_tasks * g.column_tasks < 4 * n_threads:
        if g.m > g.n:  # cut the longer side, so that what every task copies is the smaller operand
            g.row_tasks = min(round_up(g.row_tasks, n_threads), most_rows)
        if g.row_tasks % n_threads:
            g.column_tasks = min(round_up(g.column_tasks, n_threads), most_columns)
    g.scratch_size = PANEL_ROWS * padded(PANEL_DEPTH) + PANEL_DEPTH * REGISTER_COLUMNS
    g.scratch = <real*>allocate(owner, n_threads * g.scratch_size * REAL_SIZE)
    with nogil:
        team.run(matmul_task, &g, g.row_tasks * g.column_tasks, n_threads, nanoseconds)
    return out
