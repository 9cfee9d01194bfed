# Runs the steps of a long job in waves, between which Ctrl-C is heard.
# Needs: common.

cdef struct Crew:
    # Inside a task, pass NULL for it.
    int n_threads
    double unheard  # nanoseconds of work since it last listened
    Task task
    void* job
    Py_ssize_t first


cdef inline Crew new_crew(int n_threads) noexcept nogil:
    return Crew(n_threads, 0, NULL, NULL, 0)


cdef void wave_task(void* shared, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Crew* crew = <Crew*>shared
    crew.task(crew.job, crew.first + index, thread)


cdef int run_step(
    Crew* crew, Task task, void* job, Py_ssize_t n_tasks, double each
) except -1 nogil:
    """Run tasks that take `each` nanoseconds."""
    cdef Py_ssize_t index, count, wave
    if crew == NULL:
        for index in range(n_tasks):
            task(job, index, 0)
        return 0
    wave = crew.n_threads * (1 + <Py_ssize_t>(BETWEEN_SIGNALS / (2 * each + 1)))
    crew.task, crew.job = task, job
    for index from 0 <= index < n_tasks by wave:
        crew.first, count = index, min(wave, n_tasks - index)
        team.run(wave_task, crew, count, crew.n_threads, count * each)
        crew.unheard += ceil_div(count, crew.n_threads) * each
        if crew.unheard > BETWEEN_SIGNALS / 2:
            crew.unheard = 0
            with gil:
                PyErr_CheckSignals()
    return 0
