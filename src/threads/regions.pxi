# A region is the tasks of one call to `run`. A turn is those that a thread takes at once.

cdef struct Region:
    Task task
    void* job
    Py_ssize_t n_tasks
    Py_ssize_t n_turns
    int next_turn  # after each thread's first
    double own_time  # that the calling thread's turns took


cdef inline bint set_flushing(bint on) noexcept nogil:
    """Subnormal results cost x86 up to a hundred cycles each, so tasks flush them to zero.

    Returns whether this thread did so already.
    """
    cdef bint before = get_flush_mode() != 0
    if on != before:
        set_flush_mode(_MM_FLUSH_ZERO_ON if on else 0)
    return before


cdef inline void run_turn(const Region* region, Py_ssize_t turn, int thread) noexcept nogil:
    cdef Py_ssize_t start = region.n_tasks * turn // region.n_turns
    cdef Py_ssize_t index, stop = region.n_tasks * (turn + 1) // region.n_turns
    cdef bint was_flushing = set_flushing(True)
    for index in range(start, stop):
        region.task(region.job, index, thread)
    if not was_flushing:
        set_flushing(False)
