# Rehearsing for more cores than the machine has, for benchmarks/cores.py.
#
# Work is cut as it would be for those cores, but runs on one thread. Each turn is timed and put
# down to the core that would be free first. Handing over costs nothing, and memory keeps up.

from libc.time cimport CLOCKS_PER_SEC, clock

cdef enum:
    MOST_CORES = 1024

cdef int rehearsed_cores = 0  # none outside a rehearsal
cdef double ticks_saved = 0


cdef void rehearse_region(const Region* region, int n_threads) noexcept nogil:
    global ticks_saved
    cdef double[MOST_CORES] busy_until
    cdef double start = clock(), last = start, now, critical_path = 0
    cdef Py_ssize_t turn
    cdef int core, first_free
    for core in range(n_threads):
        busy_until[core] = 0
    for turn in range(region.n_turns):
        first_free = 0
        for core in range(n_threads):
            if busy_until[core] < busy_until[first_free]:
                first_free = core
        run_turn(region, turn, 0)
        now = clock()
        busy_until[first_free] += now - last
        critical_path, last = max(critical_path, busy_until[first_free]), now
    ticks_saved += last - start - critical_path


def rehearse(int n_cores):
    """Rehearse for this many cores from now on, or stop with 0. For one Python thread only."""
    global rehearsed_cores
    if not 0 <= n_cores <= MOST_CORES:
        raise ValueError(f"n_cores is {n_cores}, but must be from 0 to {MOST_CORES}")
    rehearsed_cores = n_cores


def rehearsal_clock():
    """The processor's time in seconds, less what the rehearsed cores would have saved."""
    return (clock() - ticks_saved) / CLOCKS_PER_SEC
