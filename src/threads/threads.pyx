"""The only place that starts threads. Built once, and shared by every kernel module."""

from cpython.pycapsule cimport PyCapsule_New
from cython.parallel cimport prange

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
    int count_off(int* counter) nogil
    unsigned int get_flush_mode() nogil
    void set_flush_mode(unsigned int mode) nogil

include "threads/regions.pxi"
include "threads/rehearsal.pxi"
include "threads/crowding.pxi"

cdef enum:
    KEEP_THREADS = 10_000_000  # nanoseconds, about as long as idle ones spin

cdef int n_processors = start_openmp()
cdef int default_limit = n_processors
cdef bint forked = False

# Time recently spent in kernels, less time spent outside them. Python threads race on these
# two, which can only change a thread count, and no result depends on that.
cdef double busy_lately = 0
cdef double last_seen = 0

# The threads that regions lately needed, and when one last needed them all.
cdef int pool_size = 1
cdef double pool_needed = 0


cdef inline double read_clock() noexcept nogil:
    return 1e9 * omp_get_wtime()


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
    cdef double now = read_clock()
    busy_lately = max(0.0, min(busy_lately, 4.0 * WORTH_WAKING) - (now - last_seen))
    last_seen = now
    if busy_lately + nanoseconds < WORTH_WAKING:
        return 1
    cdef double most = uncrowded(available(), now)
    return <int>min(most, <double>n_tasks, nanoseconds / WORTH_A_THREAD)


cdef int threads_to_call(int n_threads, double now) noexcept nogil:
    """libgomp ends the threads that a region leaves out, so call them too, for a while."""
    global pool_size, pool_needed
    cdef int size = min(pool_size, uncrowded(available(), now))
    if n_threads >= size or now - pool_needed > KEEP_THREADS:
        size, pool_needed = n_threads, now
    pool_size = size
    return size


cdef void take_turns(Region* region, int thread, int n_threads) noexcept nogil:
    cdef Py_ssize_t turn = thread
    cdef double start = read_clock() if thread == 0 else 0
    while turn < region.n_turns:
        run_turn(region, turn, thread)
        turn = count_off(&region.next_turn) if region.n_turns > n_threads else region.n_turns
    if thread == 0:
        region.own_time = read_clock() - start


cdef void share_out(Region* region, int n_threads, double nanoseconds, double start) noexcept nogil:
    cdef int thread, n_called = threads_to_call(n_threads, start)
    region.next_turn = n_threads
    for thread in prange(n_threads, num_threads=n_called, schedule="static", chunksize=1):
        take_turns(region, thread, n_threads)
    judge_region(start, read_clock(), region.own_time, nanoseconds, n_called)


cdef void run(
    Task task, void* job, Py_ssize_t n_tasks, int n_threads, double nanoseconds
) noexcept nogil:
    """Call task(job, index, thread) for every index below n_tasks."""
    global busy_lately, last_seen
    cdef Region region = Region(task, job, n_tasks, 1, 0, 0)
    if nanoseconds < 2 * WORTH_A_THREAD and n_threads == 1:  # too short to repay reading the clock
        run_turn(&region, 0, 0)
        return
    cdef double start = read_clock()
    n_threads = <int>min(<Py_ssize_t>uncrowded(n_threads, start), n_tasks)
    if n_threads <= 1:
        run_turn(&region, 0, 0)
    else:
        # With one turn each, the same rows go to the same core each time, and stay in its cache.
        region.n_turns = n_tasks if nanoseconds > UNEVEN else n_threads
        if rehearsed_cores:
            rehearse_region(&region, n_threads)
        else:
            share_out(&region, n_threads, nanoseconds, start)
    last_seen = read_clock()
    busy_lately += last_seen - start


cdef Team team
team.most, team.size, team.run, team.set_flushing = available, team_size, run, set_flushing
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
