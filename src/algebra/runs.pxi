# Weighted sums of [X, 1] over runs of rows, such as the gradient of each cluster.
# Needs: common, rows, products, statistics.

cdef struct Runs:
    CRows x
    const real* factors  # (rows, n_factors)
    const int64_t* bounds
    Py_ssize_t n_factors, n_runs, n_tasks, stride
    real* out
    real* scratch


cdef void run_sums_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    # A run is never split between tasks, so its sum does not depend on how many there are.
    cdef const Runs* s = <Runs*>shared
    cdef Py_ssize_t run = share(s.n_runs, task, s.n_tasks), size = s.x.n_features + 1
    cdef Py_ssize_t first, row, end, stop = s.bounds[share(s.n_runs, task + 1, s.n_tasks)]
    cdef real* rows = s.scratch + thread * READ_ROWS * s.stride
    cdef Product p = Product(NULL, 1, s.n_factors, NULL, s.stride, NULL, size, 0, False, NULL)
    for first from s.bounds[run] <= first < stop by READ_ROWS:
        end = min(first + READ_ROWS, stop)
        copy_rows(&s.x, first, end - first, rows, s.stride)
        for row in range(end - first):
            rows[row * s.stride + size - 1] = 1
        row = first
        while row < end:
            while s.bounds[run + 1] <= row:
                run += 1
            p.left, p.right = s.factors + row * s.n_factors, rows + (row - first) * s.stride
            p.out, p.add = s.out + run * s.n_factors * size, row > s.bounds[run]
            p.depth = min(end, <Py_ssize_t>s.bounds[run + 1]) - row
            multiply(&p, s.n_factors, size, NULL)
            row += p.depth


def run_sums(Rows rows not None, cnp.ndarray factors, cnp.ndarray bounds):
    """factors.T @ [X, 1] on the rows between each pair of bounds: (runs, factors, features + 1).

    `factors` has a line for each row in use, in C order. `bounds` are int64, and never fall.
    """
    cdef list owner = []
    cdef Runs s
    s.x, s.factors = unpack_rows(rows, owner), as_reals(factors, owner)
    s.bounds, s.n_runs = <int64_t*>data_of(bounds), length(bounds, 0) - 1
    s.n_factors, s.stride = length(factors, 1), padded(s.x.n_features + 1)
    cdef cnp.npy_intp[3] shape = [s.n_runs, s.n_factors, s.x.n_features + 1]
    out = cnp.PyArray_ZEROS(3, shape, REAL_TYPE, 0)
    cdef double each = ROW_COST + s.stride * (READ_COST + MULTIPLY_ADD_COST * s.n_factors)
    cdef double nanoseconds = each * s.x.n_rows
    s.n_tasks = min(s.n_runs, 1 + <Py_ssize_t>(nanoseconds / WORTH_A_BLOCK))
    cdef int n_threads = team.size(nanoseconds, s.n_tasks)
    s.out = <real*>data_of(out)
    s.scratch = <real*>allocate_zeros(owner, n_threads * READ_ROWS * s.stride * REAL_SIZE)
    with nogil:
        team.run(run_sums_task, &s, s.n_tasks, n_threads, nanoseconds)
    return out
