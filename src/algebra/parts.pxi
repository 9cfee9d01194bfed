# Adds up the sums that parts of a job have kept apart, in a fixed order.
# Needs: common.

cdef enum:
    ADDED_RUN = 2048  # entries in a task


cdef struct Parts:
    const real* sums
    Py_ssize_t count, stride, size
    real* out


cdef void add_parts_task(void* shared, Py_ssize_t run, int thread) noexcept nogil:
    cdef Parts s = (<Parts*>shared)[0]
    cdef Py_ssize_t j, part, stop = min((run + 1) * ADDED_RUN, s.size)
    cdef vec total
    for j from run * ADDED_RUN <= j < stop by LANES:
        total = splat(0)
        for part in range(s.count):
            total = total + load_part(s.sums + part * s.stride + j, stop - j, 0)
        store_part(s.out + j, total, stop - j)


cdef void add_parts(Parts* s) noexcept nogil:
    run_tasks(add_parts_task, s, ceil_div(s.size, ADDED_RUN), s.count * s.size * READ_COST)
