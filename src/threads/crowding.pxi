# Using fewer threads while other programs hold the cores.
#
# A region ends when its last thread does, and one that has lost its core is gone for milliseconds.
# Once such stalls have cost more than the threads gained, regions get half as many, for many times
# as long as was lost. So stalls take a small share of the time, however busy the machine.
# Python threads race on this state, which can only change a thread count.

cdef enum:
    # In nanoseconds. Waking a thread takes 0.1 ms, but at times 6 ms even on an idle machine.
    SHORTEST_STALL = 300_000
    FORGIVEN = 7_000_000
    LONGEST_REST = 1_000_000_000
    # How many times longer. A lone stall is more often fresh memory than a busy machine.
    REST_PER_LOSS = 25
    FIRST_REST_PER_LOSS = 2
    SOON = 150_000_000  # after the last rest

cdef double lost = 0, lost_at = 0  # to stalls since the last rest, less gains; and as of when
cdef double rest_until = 0
cdef int resting_threads = 1


cdef inline int uncrowded(int n_threads, double now) noexcept nogil:
    if now < rest_until and not rehearsed_cores:
        return min(n_threads, resting_threads)
    return n_threads


cdef void judge_region(
    double start, double now, double own_time, double estimate, int n_threads
) noexcept nogil:
    """Half of the threads would have taken about twice our own time, and one the estimate.

    Either may be far out, so a loss or a gain counts only as far as both agree.
    """
    global lost, lost_at, rest_until, resting_threads
    cdef int factor
    cdef double stall = now - start - max(estimate, 2 * own_time)
    cdef double gain = max(min(estimate, 2 * own_time) - (now - start), 0.0)
    lost, lost_at = max(lost - gain - (now - lost_at) / <double>REST_PER_LOSS, 0.0), now
    if stall > SHORTEST_STALL:
        lost += stall
    if lost > FORGIVEN:
        factor = REST_PER_LOSS if now - lost - rest_until < SOON else FIRST_REST_PER_LOSS
        rest_until = now + min(factor * lost, <double>LONGEST_REST)
        resting_threads, lost = n_threads // 2, 0
