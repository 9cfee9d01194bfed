# Adding up what the blocks of a pass have summed, in an order that the threads do not affect.
# Needs: common, copying, pass.

cdef enum:
    # Of the features, which threads share out as they collect a gradient.
    SHORTEST_RUN = 128
    MOST_RUNS = 256


cdef void add_blocks(
    const Pass* s, real* sums, Py_ssize_t n, Py_ssize_t gap, Py_ssize_t n_blocks
) noexcept nogil:
    """Add n entries of every gap-th block's gradient into the first, in pairs, then their pairs.

    Whoever does the first rounds, the order of the additions is the same.
    """
    cdef Py_ssize_t j, block, size = s.plan.gradient_size
    cdef real* total
    cdef const real* other
    while gap < n_blocks:
        for block from 0 <= block < n_blocks by 2 * gap:
            total, other = sums + block * size, sums + (block + gap) * size
            for j from 0 <= j < n by LANES:
                store(total + j, load(total + j) + load(other + j))
        gap *= 2


cdef inline real* total_gradient(const Pass* s, Py_ssize_t n_blocks, Py_ssize_t k) noexcept nogil:
    """Finish output k's row of a dense gradient, and return where it is."""
    cdef real* row = s.space.gradients + k * s.plan.gradient_stride
    if s.plan.summing == BY_BLOCK and n_blocks > s.wave.task_blocks:
        add_blocks(s, row, s.given.x.n_features, s.wave.task_blocks, n_blocks)
    return row


cdef void total_by_class(
    const Pass* s, const vec* first, Py_ssize_t n_blocks, Py_ssize_t n, real* out
) noexcept nogil:
    """n of the class sums over all blocks, given where the first block's are."""
    cdef vec totals[LANES]
    cdef Py_ssize_t i, k, block
    for k from 0 <= k < n by LANES:
        for i in range(LANES):
            totals[i] = first[min(k + i, n - 1)]
        for block in range(1, n_blocks):
            for i in range(LANES):
                totals[i] = totals[i] + first[2 * block * s.given.n_classes + min(k + i, n - 1)]
        store_part(out + k, sum_each(totals), n - k)


cdef Tally total_tally(const Pass* s, Py_ssize_t n_blocks) noexcept nogil:
    cdef Tally total = s.space.tallies[0]
    cdef const Tally* other
    cdef Py_ssize_t block
    for block in range(1, n_blocks):
        other = s.space.tallies + block
        add_to(&total.loss, value_of(other.loss))
        total.correct = total.correct + other.correct
        total.mass = total.mass + other.mass
        total.non_finite = total.non_finite + other.non_finite
        total.reach = larger(total.reach, other.reach)
        total.term_sizes = larger(total.term_sizes, other.term_sizes)
    return total


cdef struct Collect:
    const Pass* s
    Py_ssize_t n_blocks, n_runs
    Matrix out


cdef void collect_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    """Finish a run of the gradients of LANES outputs, and write it out."""
    cdef const Collect* job = <Collect*>shared
    cdef const Pass* s = job.s
    cdef Py_ssize_t k, first = task // job.n_runs * LANES, stride = s.plan.gradient_stride
    cdef Py_ssize_t height = min(<Py_ssize_t>LANES, s.given.n_outputs - first)
    cdef Py_ssize_t start = LANES * share(stride // LANES, task % job.n_runs, job.n_runs)
    cdef Py_ssize_t stop = LANES * share(stride // LANES, task % job.n_runs + 1, job.n_runs)
    cdef real* sums = s.space.gradients + first * stride + start
    if s.plan.summing == BY_BLOCK:
        for k in range(height):
            add_blocks(s, sums + k * stride, stop - start, s.wave.task_blocks, job.n_blocks)
    stop = min(stop, s.given.x.n_features)
    write_matrix(corner(job.out, first, start), height, stop - start, sums, stride)


cdef void collect_gradient(const Pass* s, Py_ssize_t n_blocks, Matrix out) noexcept nogil:
    cdef Py_ssize_t n_gradients = n_blocks if s.plan.summing == BY_BLOCK else 1
    cdef Py_ssize_t d = s.given.x.n_features
    cdef Collect job = Collect(s, n_blocks, ceil_div(d, max(SHORTEST_RUN, d // MOST_RUNS)), out)
    cdef double nanoseconds = READ_WRITE_COST * (n_gradients + 2) * s.plan.gradient_size
    run_tasks(collect_task, &job, ceil_div(s.given.n_outputs, LANES) * job.n_runs, nanoseconds)
