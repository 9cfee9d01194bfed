# How kernel modules reach the threads of threads.pyx.

cdef enum:
    # Estimated times on one thread, in nanoseconds. costs.pxi has those of the work itself.
    WORTH_A_THREAD = 4000  # the share that pays for handing it to a waiting thread
    WORTH_WAKING = 500000  # the job that pays for waking threads that sleep
    UNEVEN = 2000000  # the job long enough for cores to drift apart

ctypedef void (*Task)(void* job, Py_ssize_t index, int thread) noexcept nogil

cdef struct Team:
    int (*most)() noexcept nogil
    int (*size)(double nanoseconds, Py_ssize_t n_tasks) noexcept nogil
    void (*run)(
        Task task, void* job, Py_ssize_t n_tasks, int n_threads, double nanoseconds
    ) noexcept nogil
    bint (*set_flushing)(bint on) noexcept nogil  # of subnormals; returns the mode before
