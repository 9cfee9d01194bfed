# A region is the tasks of one call to `run`. A turn is those that a thread takes at once.

cdef struct Region:
    Task task
    void* job
    Py_ssize_t n_tasks
    Py_ssize_t n_turns
    int next_turn  # after each thread's first
    double own_time  # that the calling thread's turns took


cdef inline void run_turn(const Region* region, Py_ssize_t turn, int thread) noexcept nogil:
    cdef Py_ssize_t start = region.n_tasks * turn // region.n_turns
    cdef Py_ssize_t index, stop = region.n_tasks * (turn + 1) // region.n_turns
    # Subnormal results cost x86 up to a hundred cycles each, so tasks flush them to zero.
    cdef unsigned int mode = get_flush_mode()
    set_flush_mode(_MM_FLUSH_ZERO_ON)
    for index in range(start, stop):
        region.task(region.job, index, thread)
    set_flush_mode(mode)
