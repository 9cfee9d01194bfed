# Cutting work into tasks, and handing them to the threads.

from cpython.pycapsule cimport PyCapsule_GetPointer

from threads.team cimport UNEVEN, WORTH_A_THREAD, Task, Team

from softmax_ext._compiled.threads import TEAM

cdef Team team = (<Team*>PyCapsule_GetPointer(TEAM, "softmax_ext team"))[0]


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Py_ssize_t share(Py_ssize_t total, Py_ssize_t part, Py_ssize_t n_parts) noexcept nogil:
    """Where a part begins when total is cut evenly."""
    return total * part // n_parts


cdef void run_tasks(Task task, void* job, Py_ssize_t n_tasks, double nanoseconds) noexcept nogil:
    """Run tasks that need no scratch memory for each thread."""
    team.run(task, job, n_tasks, team.size(nanoseconds, n_tasks), nanoseconds)
