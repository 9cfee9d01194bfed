"""The only place that starts threads. Built once, and shared by every kernel module."""

from cpython.pycapsule cimport PyCapsule_New
from cython.parallel cimport prange, threadid

from threads.team cimport UNEVEN, WORTH_A_THREAD, WORTH_WAKING, Task, Team

cdef extern from *:
    const char* BUILT_TIERS  # from setup.py

cdef extern from "threads/runtime.h":
    size_t runtime_address "RUNTIME_ADDRESS"
    bint HAS_OPENMP
    unsigned int _MM_FLUSH_ZERO_ON
    int omp_get_max_threads() nogil
    int start_openmp()
    double omp_get_wtime() nogil
    unsigned int get_flush_mode() nogil
    void set_flush_mode(unsigned int mode) nogil

include "threads/regions.pxi"
include "threads/rehearsal.pxi"

cdef int n_processors = start_openmp()
cdef int default_limit = n_processors
cdef bint forked = False

# Time recently spent in kernels, less time spent outside them. Python threads race on these
# two, which can only change a thread count, and no result depends on that.
cdef double busy_lately = 0
cdef double last_seen = 0


cdef int available() noexcept nogil:
    if rehearsed_cores:
        return rehearsed_cores
    if forked:
        return 1
    cdef int count = omp_get_max_threads()
    return min(count, default_limit) if count == n_processors else count


cdef int team_size(double nanoseconds, Py_ssize_t n_tasks) noexcept nogil:
    """How many threads a job of this estimated length should use.

    A short job gets threads only while kernels fill most of the program's time. Between
    other work, our idle threads would spin on the cores that the caller's BLAS needs.
    """
    global busy_lately, last_seen
    if n_tasks < 2 or nanoseconds < 2 * WORTH_A_THREAD:
        return 1
    cdef double now = 1e9 * omp_get_wtime()
    busy_lately = max(0.0, min(busy_lately, 4.0 * WORTH_WAKING) - (now - last_seen))
    last_seen = now
    if busy_lately + nanoseconds < WORTH_WAKING:
        return 1
    return <int>min(<double>available(), <double>n_tasks, nanoseconds / WORTH_A_THREAD)


cdef void run(
    Task task, void* job, Py_ssize_t n_tasks, int n_threads, double nanoseconds
) noexcept nogil:
    """Call task(job, index, thread) for every index below n_tasks."""
    global busy_lately, last_seen
    cdef Py_ssize_t turn
    cdef bint timed = nanoseconds >= 2 * WORTH_A_THREAD
    cdef double start = 1e9 * omp_get_wtime() if timed else 0
    cdef Region region = Region(task, job, n_tasks, n_tasks if nanoseconds > UNEVEN else n_threads)
    if n_threads == 1 or n_tasks <= 1:
        region.n_turns = 1
        run_turn(&region, 0, 0)
    elif rehearsed_cores:
        rehearse_region(&region, n_threads)
    elif nanoseconds > UNEVEN:
        for turn in prange(region.n_turns, num_threads=n_threads, schedule="dynamic"):
            run_turn(&region, turn, threadid())
    else:  # the same rows go to the same core each time, and stay in its cache
        for turn in prange(region.n_turns, num_threads=n_threads, schedule="static"):
            run_turn(&region, turn, threadid())
    if timed:
        last_seen = 1e9 * omp_get_wtime()
        busy_lately += last_seen - start


cdef Team team
team.most, team.size, team.run = available, team_size, run
TEAM = PyCapsule_New(&team, "softmax_ext team", NULL)
OPENMP, N_PROCESSORS = HAS_OPENMP, n_processors
RUNTIME_ADDRESS = runtime_address  # within the copy of OpenMP that our calls reach
TIERS = BUILT_TIERS.decode().split()


def count():
    """The most threads that a kernel called now would use."""
    return available()


def limit_default(int n_threads):
    """Cap the count for as long as OpenMP's own setting is one thread per processor."""
    global default_limit
    default_limit = n_threads


def after_fork():
    """libgomp hangs in a forked child, whose copy of the pool has no threads behind it."""
    global forked
    forked = True
