# Sharing out a loop over a flat array.
# Needs: common.

cdef enum:
    MAX_SWEEP_TASKS = 64

cdef double SHORTEST_TASK = 500  # nanoseconds; long enough to hide the cost of calling it

# Works on the entries from start to stop, and returns their sum if there is one to take.
ctypedef double (*Loop)(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil


cdef struct Sweep:
    Loop loop
    const void* job
    Py_ssize_t n, n_tasks
    double sums[MAX_SWEEP_TASKS]


cdef inline Py_ssize_t task_start(const Sweep* s, Py_ssize_t task) noexcept nogil:
    """A multiple of 16, so that tasks have whole vectors and cache lines."""
    return s.n if task == s.n_tasks else share(s.n, task, s.n_tasks) & -16


cdef void sweep_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>shared
    s.sums[task] = s.loop(s.job, task_start(s, task), task_start(s, task + 1))


cdef double sweep(Loop loop, const void* job, Py_ssize_t n, double entry_cost) noexcept:
    """Run a loop over range(n), and add up what its parts return."""
    cdef Sweep s
    cdef double total = 0
    cdef Py_ssize_t task
    s.loop, s.job, s.n = loop, job, n
    s.n_tasks = min(<Py_ssize_t>(n * entry_cost / SHORTEST_TASK) + 1, <Py_ssize_t>MAX_SWEEP_TASKS)
    with nogil:
        run_tasks(sweep_task, &s, s.n_tasks, n * entry_cost)
    for task in range(s.n_tasks):
        total += s.sums[task]
    return total
