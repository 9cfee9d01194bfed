# Copying coefficients into the type and order that a pass needs, on every thread.
# Needs: common, copying.

cdef enum:
    REWRITTEN_AT_ONCE = 4096  # entries, so that a transpose reads and writes within L1
    NARROWEST_STRIP = 64  # so that strips are whole vectors and cache lines


cdef struct Rewriting:
    Matrix source
    Py_ssize_t n_rows, n_columns
    View out
    Py_ssize_t strip  # how many a task takes of the rows, or of the columns if those are more


cdef void rewrite_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Rewriting* r = <Rewriting*>shared
    cdef Py_ssize_t first = task * r.strip, stride = r.out.stride
    cdef Py_ssize_t count = min(r.strip, max(r.n_rows, r.n_columns) - first)
    cdef real* out = r.out.data
    if r.n_columns > r.n_rows:
        read_matrix(corner(r.source, 0, first), r.n_rows, count, out + first, stride)
    else:
        read_matrix(corner(r.source, first, 0), count, r.n_columns, out + first * stride, stride)


cdef void rewrite(Matrix source, Py_ssize_t n_rows, Py_ssize_t n_columns, View out) noexcept:
    """`read_matrix`, shared out."""
    cdef Py_ssize_t strip = round_up(
        REWRITTEN_AT_ONCE // (min(n_rows, n_columns) + 1) + 1, NARROWEST_STRIP
    )
    cdef Rewriting r = Rewriting(source, n_rows, n_columns, out, strip)
    cdef double nanoseconds = 2 * READ_WRITE_COST * n_rows * n_columns
    with nogil:
        run_tasks(rewrite_task, &r, ceil_div(max(n_rows, n_columns), strip), nanoseconds)
