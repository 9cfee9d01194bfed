# How kernel modules reach the threads of threads.pyx.

ctypedef void (*Task)(void* job, Py_ssize_t index, int thread) noexcept nogil

cdef struct Team:
    int (*most)() noexcept nogil
    int (*size)(double nanoseconds, Py_ssize_t n_tasks) noexcept nogil
    void (*run)(
        Task task, void* job, Py_ssize_t n_tasks, int n_threads, double nanoseconds
    ) noexcept nogil
