# Choosing how a pass is cut, and allocating its memory.
#
# The limits are reasoned from what each trades off, for caches of about 32 KB (L1), 1 MB (L2) and
# 32 MB (L3). Those that decide waves and blocks also decide the last bits of the sums.
#
# Needs: common, products, pass.

cdef enum:
    MAX_BLOCKS = 32  # and so the most threads that a pass can use
    TALLEST_PANEL = 64  # rows: whole vectors and groups on any tier, with logits that fit in L1
    GRADIENT_BLOCK_ROWS = 48  # the fewest that repay adding a block's gradient to the others
    MOST_GRADIENT_BYTES = 64 << 20  # for all of the blocks together
    MOST_CLASS_SUMS = 1 << 17  # likewise; each takes two vectors
    MOST_RESIDUAL_BYTES = 4 << 20  # of a sparse wave, to be still cached when they are scattered
    PANEL_BYTES = 768 << 10  # of X, to stay in L2 between the forward and the backward product
    NEAR_PANEL_BYTES = 20 << 10  # with one output, to stay in L1 beside the next panel
    WIDE_PANEL_BYTES = 8 << 20  # with many classes it is better to reuse coef, and keep X in L3


cdef Summing usual_summing(const Inputs* given) noexcept:
    if not given.x.sparse or given.n_outputs == 1:
        return BY_BLOCK
    return BY_COLUMN if given.by_column.n_rows else SCATTERED


cdef inline bint is_sparse_sum(Summing summing) noexcept nogil:
    return summing in (SCATTERED, BY_COLUMN)


cdef inline Py_ssize_t count_blocks(const Plan* plan, Py_ssize_t n_rows) noexcept nogil:
    """A power of two, so that common thread counts share them evenly."""
    cdef Py_ssize_t count = 1
    while count < plan.n_blocks and 2 * count * plan.block_rows <= n_rows:
        count *= 2
    return count


cdef double cost_of_row(const Inputs* given, Summing summing) noexcept:
    cdef int n_products = 1 if summing == NO_GRADIENT else 2
    # Reading a value costs as much as a vector of outputs if it is sparse, and else as three.
    cdef double value_cost = (given.n_outputs + 3) * MULTIPLY_ADD_COST
    if given.x.sparse:
        value_cost = (given.n_outputs + LANES) * SPARSE_MULTIPLY_ADD_COST
    cdef double softmax_cost = LOSS_COST * (given.n_classes + ROW_OVERHEAD)
    return given.x.per_row * n_products * value_cost + softmax_cost


cdef bint prefers_dots(const Inputs* given, Py_ssize_t n_rows) noexcept:
    """Dot products sum the lanes of each logit. The other way transposes X, and pads its rows."""
    cdef Py_ssize_t d = given.x.n_features
    cdef bint few_outputs = given.n_outputs * (LANES + 8) < 3 * d
    return given.n_outputs == 1 or few_outputs or 4 * n_rows <= LANES < d


cdef bint too_many_gradients(const Plan* plan, Py_ssize_t n_rows) noexcept:
    """Whether they take too much memory, or past four, too much of the time to add up."""
    if plan.n_blocks * plan.gradient_size * REAL_SIZE > MOST_GRADIENT_BYTES:
        return True
    return plan.n_blocks > 4 and plan.n_blocks * 4 * plan.block_rows > n_rows


cdef void cut_blocks(Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    cdef double worth = WORTH_SHARING if is_sparse_sum(plan.summing) else WORTH_A_BLOCK
    cdef Py_ssize_t fewest = <int>GROUP if plan.summing == NO_GRADIENT else GRADIENT_BLOCK_ROWS
    if plan.summing == BY_BLOCK and given.x.sparse:
        fewest = <Py_ssize_t>(given.x.n_features / (given.x.per_row + 1)) + GROUP
    plan.block_rows = max(<Py_ssize_t>(worth / plan.row_nanoseconds), fewest)
    plan.n_blocks = MAX_BLOCKS
    while plan.n_blocks > 2 and (
        plan.n_blocks * given.n_classes > MOST_CLASS_SUMS
        or (plan.summing == BY_BLOCK and too_many_gradients(plan, n_rows))
    ):
        plan.n_blocks //= 2
    plan.n_blocks = count_blocks(plan, n_rows)


cdef Py_ssize_t rows_in_wave(const Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    cdef Py_ssize_t count = <Py_ssize_t>(BETWEEN_SIGNALS / plan.row_nanoseconds)
    if plan.summing == BY_COLUMN:
        return given.by_column.n_features
    if plan.summing == SCATTERED:
        count = min(count, MOST_RESIDUAL_BYTES // (plan.sparse_stride * REAL_SIZE))
    elif plan.summing == BY_CLASS:
        count = n_rows
    return round_up(count + 1, plan.n_blocks * TALLEST_PANEL)


cdef Py_ssize_t rows_in_panel(const Inputs* given) noexcept:
    """Long rows get short panels, to stay in cache; many classes need tall ones, to reuse coef."""
    cdef Py_ssize_t most_bytes, count = TALLEST_PANEL
    while count > GROUP and not given.x.sparse:
        most_bytes = PANEL_BYTES if 4 * given.n_outputs <= count else WIDE_PANEL_BYTES
        if given.n_outputs == 1:
            most_bytes = NEAR_PANEL_BYTES
        if count * given.x.n_features * REAL_SIZE <= most_bytes:
            break
        count //= 2
    return count


cdef void size_scratch(Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    cdef Py_ssize_t d = given.x.n_features, copied_size = 0
    cdef Py_ssize_t height = round_up(min(n_rows, plan.panel_rows), GROUP)
    plan.z_stride = round_up(n_rows, GROUP) if plan.summing == BY_CLASS else height
    plan.z_stride |= GROUP  # an odd count spreads over the cache's sets
    plan.z_size = (given.n_classes + CACHED_TOTALS) * plan.z_stride
    if given.x.sparse:
        plan.spare_size = height * plan.sparse_stride
    else:
        plan.spare_size = 0 if plan.by_dots else d * REGISTER_COLUMNS
        copied_size = min(n_rows, height) * padded(d)
    plan.scratch_size = round_up(3 * plan.z_size + plan.spare_size + copied_size, 32)


cdef Plan make_plan(const Inputs* given, Py_ssize_t n_rows, Summing summing) noexcept:
    cdef Plan plan
    plan.summing, plan.by_dots = summing, prefers_dots(given, n_rows)
    plan.row_nanoseconds = cost_of_row(given, summing)
    plan.gradient_stride = round_up(given.x.n_features, LANES)
    plan.gradient_size = round_up(given.n_outputs * plan.gradient_stride, 16)
    plan.sparse_stride = given.n_outputs
    if given.n_outputs >= 2 * LANES:  # where padding wastes little
        plan.sparse_stride = round_up(given.n_outputs, LANES)
    cut_blocks(&plan, given, n_rows)
    plan.wave_rows, plan.panel_rows = rows_in_wave(&plan, given, n_rows), rows_in_panel(given)
    plan.n_threads = min(<Py_ssize_t>team.most(), plan.n_blocks)
    size_scratch(&plan, given, n_rows)
    return plan


cdef int prepare(Pass* s, Py_ssize_t n_rows, Summing summing, list owner) except -1:
    """Plan and allocate for runs of up to n_rows rows."""
    s.plan = make_plan(&s.given, n_rows, summing)
    cdef const Plan* plan = &s.plan
    cdef Workspace* space = &s.space
    cdef Py_ssize_t sums_bytes = sizeof(Tally) + 2 * s.given.n_classes * sizeof(vec)
    space.scratch = allocate_reals(owner, plan.n_threads * plan.scratch_size)
    space.tallies = <Tally*>allocate(owner, plan.n_blocks * sums_bytes)
    space.class_sums = <vec*>(space.tallies + plan.n_blocks)
    if summing == BY_BLOCK:
        space.gradients = allocate_reals(owner, plan.n_blocks * plan.gradient_size)
    elif summing == BY_CLASS:
        space.gradients = allocate_reals(owner, plan.gradient_size)
        space.residuals = allocate_reals(owner, plan.z_size)
        space.batch = allocate_reals(owner, n_rows * padded(s.given.x.n_features))
    elif is_sparse_sum(summing):
        space.residuals = allocate_reals(owner, min(n_rows, plan.wave_rows) * plan.sparse_stride)
        space.scatter.residuals, space.scatter.stride = space.residuals, plan.sparse_stride
        space.scatter.x, space.scatter.n, space.scatter.factor = &s.given.x, s.given.n_outputs, 1
    return 0
