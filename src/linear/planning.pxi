# Choosing how a pass is cut, and allocating its memory.
#
# The limits are reasoned from what each trades off, for caches of about 32 KB (L1), 1 MB (L2) and
# 32 MB (L3). Those that decide waves and blocks also decide the last bits of the sums.
#
# Needs: common, copying, rows, products, listed, pass.

cdef enum:
    MAX_BLOCKS = 64  # and so the most threads that a pass can use
    ENOUGH_BLOCKS = 16  # for most machines
    LONG_PASS = 1000000  # estimated nanoseconds, from which a pass should have enough
    TALLEST_PANEL = 64  # rows: whole vectors and groups on any tier, with logits that fit in L1
    MANY_CLASSES = 48  # whose gradient is cheaper to share out than to add up from blocks
    MOST_LISTED_OUTPUTS = 24  # past which a copy of the rows was measured to cost nothing
    GRADIENT_BLOCK_ROWS = 48  # the fewest that repay adding a block's gradient to the others
    # Measured: what makes a block's gradient, which is cleared and added to the rest, cheap.
    ROWS_FOR_A_SUM = 192  # of dense X, given many outputs
    READ_AS_OUTPUTS = 8  # that take as long as reading a row from memory
    STORED_FOR_A_SUM = 2  # values in each column of sparse X
    TILE_DEPTH = 128  # rows of a strip as wide as the registers, which fill L1
    MOST_HELD_BYTES = 16 << 20  # of the residuals of a wave that is summed by tile, for L3
    MOST_GRADIENT_BYTES = 64 << 20  # for all of the blocks together
    MOST_CLASS_SUMS = 1 << 17  # likewise; each takes two vectors
    MOST_RESIDUAL_BYTES = 4 << 20  # of a sparse wave, to be still cached when they are scattered
    PANEL_BYTES = 768 << 10  # of X, to stay in L2 between the forward and the backward product
    STRIP_BYTES = 4096  # of a long row, so that a few outputs' part of coef stays in L1
    NEAR_PANEL_BYTES = 20 << 10  # with one output, to stay in L1 beside the next panel
    WIDE_PANEL_BYTES = 8 << 20  # with many classes it is better to reuse coef, and keep X in L3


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


cdef bint needs_view(const Plan* plan, const Inputs* given) noexcept:
    cdef const CRows* x = &given.x
    if not has_float_rows(x.values) or x.n_replaced or given.largest_coef != NULL:
        return True
    if given.n_outputs == 1:
        return False
    if not plan.by_dots or plan.summing == BY_CLASS or x.shift != NULL:
        return True
    if x.values.column_stride > REAL_SIZE:  # narrowing is too slow to be done twice
        return True
    return readable_in_place(x, 0) or given.n_outputs > MOST_LISTED_OUTPUTS


cdef double rows_to_repay_gradient(const Inputs* given) noexcept:
    """In a block, for its own gradient to add about a tenth to its time."""
    if given.x.sparse:
        return STORED_FOR_A_SUM * given.x.n_features / (given.x.per_row + 1)
    return ROWS_FOR_A_SUM * given.n_outputs / <double>(given.n_outputs + READ_AS_OUTPUTS)


cdef inline bint is_long(const Plan* plan, Py_ssize_t n_rows) noexcept:
    return n_rows * plan.row_nanoseconds > LONG_PASS


cdef Py_ssize_t ideal_wave(const Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    """Its rows, before they are rounded up to whole panels for every block."""
    cdef Py_ssize_t count = <Py_ssize_t>(BETWEEN_SIGNALS / plan.row_nanoseconds)
    if plan.summing == SCATTERED:
        return min(count, MOST_RESIDUAL_BYTES // (plan.sparse_stride * REAL_SIZE))
    if plan.summing == BY_TILE:
        return min(count, MOST_HELD_BYTES // (given.n_outputs * REAL_SIZE))
    return n_rows if plan.summing == BY_CLASS else count


cdef bint too_many_blocks(const Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    cdef double rows_each = <double>n_rows / plan.n_blocks
    if plan.n_blocks * given.n_classes > MOST_CLASS_SUMS:
        return True
    if plan.n_blocks > ENOUGH_BLOCKS:  # more are taken only where they cost next to nothing
        rows_each /= 2
        if min(rows_each, ideal_wave(plan, given, n_rows) // plan.n_blocks) < TALLEST_PANEL:
            return True
    elif is_long(plan, n_rows) and given.n_outputs < MANY_CLASSES and not given.x.sparse:
        rows_each *= 2  # such a pass has no other way to use many cores
    if plan.summing != BY_BLOCK:
        return False
    if plan.n_blocks * plan.gradient_size * REAL_SIZE > MOST_GRADIENT_BYTES:
        return True
    return plan.n_blocks > 4 and rows_each < rows_to_repay_gradient(given)


cdef void cut_blocks(Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    cdef double worth = WORTH_SHARING if is_sparse_sum(plan.summing) else WORTH_A_BLOCK
    cdef double fewest = GRADIENT_BLOCK_ROWS
    if plan.summing in (NO_GRADIENT, BY_TILE):
        fewest = <int>GROUP
    elif plan.summing == BY_BLOCK and given.n_outputs == 1:
        fewest = max(<double>GROUP, rows_to_repay_gradient(given) / 2)
    plan.block_rows = <Py_ssize_t>max(worth / plan.row_nanoseconds, fewest)
    plan.n_blocks = MAX_BLOCKS
    while plan.n_blocks > 2 and too_many_blocks(plan, given, n_rows):
        plan.n_blocks //= 2
    plan.n_blocks = count_blocks(plan, n_rows)


cdef Py_ssize_t rows_in_wave(const Plan* plan, const Inputs* given, Py_ssize_t n_rows) noexcept:
    if plan.summing == BY_COLUMN:
        return given.by_column.n_features
    return round_up(ideal_wave(plan, given, n_rows) + 1, plan.n_blocks * TALLEST_PANEL)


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


cdef Py_ssize_t columns_in_strip(const Inputs* given) noexcept:
    """Strips pay only where the rows are read several times, once for every few outputs."""
    cdef Py_ssize_t d = given.x.n_features
    if given.n_outputs <= 2 * DOT_OUTPUTS or d * REAL_SIZE <= 2 * STRIP_BYTES:
        return d
    return round_up(ceil_div(d, ceil_div(d * REAL_SIZE, STRIP_BYTES)), GROUP)


cdef Py_ssize_t pace_of_prefetching(const Plan* plan, const Inputs* given) noexcept:
    """So that fetching the next panel lasts as long as the products with this one."""
    cdef Py_ssize_t n_outputs = given.n_outputs, n_vectors = ceil_div(given.x.n_features, LANES)
    cdef double visits = ceil_div(n_outputs, REGISTER_ROWS)
    cdef double steps = visits * given.x.n_features / <double>REGISTER_COLUMNS  # for a row
    if plan.by_dots:
        steps = ceil_div(n_outputs, DOT_OUTPUTS) * (given.x.n_features // LANES) / <double>DOT_ROWS
    if plan.summing == BY_BLOCK:
        steps += visits * ceil_div(n_vectors, REGISTER_VECTORS)
    cdef Py_ssize_t row_bytes = given.x.n_features * given.x.values.column_stride
    steps = max(steps, 0.1)
    if given.x.index == NULL:  # the processor fetches what a line for each step leaves
        return min(1 + <Py_ssize_t>(row_bytes / steps), <Py_ssize_t>CACHE_LINE)
    return 1 + <Py_ssize_t>((row_bytes + CACHE_LINE) / steps)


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
    plan.residual_stride = round_up(min(n_rows, plan.wave_rows), GROUP) | GROUP
    if plan.summing == BY_TILE:
        plan.scratch_size = max(plan.scratch_size, <Py_ssize_t>(TILE_DEPTH * REGISTER_COLUMNS))


cdef Plan make_plan(const Inputs* given, Py_ssize_t n_rows, Summing summing) noexcept:
    cdef Plan plan
    plan.summing, plan.by_dots = summing, prefers_dots(given, n_rows)
    plan.views = needs_view(&plan, given)
    plan.row_nanoseconds = cost_of_row(given, summing)
    plan.gradient_stride = round_up(given.x.n_features, LANES)
    plan.gradient_size = round_up(given.n_outputs * plan.gradient_stride, 16)
    plan.sparse_stride = given.n_outputs
    if given.n_outputs >= 2 * LANES:  # where padding wastes little
        plan.sparse_stride = round_up(given.n_outputs, LANES)
    cut_blocks(&plan, given, n_rows)
    plan.wave_rows, plan.panel_rows = rows_in_wave(&plan, given, n_rows), rows_in_panel(given)
    plan.n_threads = min(team.most(), MAX_BLOCKS if summing == BY_TILE else <int>plan.n_blocks)
    plan.strip_width = columns_in_strip(given)
    plan.pace = pace_of_prefetching(&plan, given)
    size_scratch(&plan, given, n_rows)
    return plan


cdef Summing usual_summing(const Inputs* given) noexcept:
    """For a pass over all of the rows."""
    cdef const CRows* x = &given.x
    if given.n_outputs == 1:
        return BY_BLOCK
    if x.sparse:
        return BY_COLUMN if given.by_column.n_rows else SCATTERED
    if given.n_outputs < MANY_CLASSES or x.columns != NULL or x.n_replaced:
        return BY_BLOCK
    cdef Plan plan = make_plan(given, x.n_rows, BY_BLOCK)
    return BY_TILE if plan.n_blocks < ENOUGH_BLOCKS and is_long(&plan, x.n_rows) else BY_BLOCK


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
    elif summing == BY_TILE:
        space.gradients = allocate_reals(owner, plan.gradient_size)
        space.residuals = allocate_reals(owner, s.given.n_outputs * plan.residual_stride)
    elif summing == BY_CLASS:
        space.gradients = allocate_reals(owner, plan.gradient_size)
        space.residuals = allocate_reals(owner, plan.z_size)
        space.batch = allocate_reals(owner, n_rows * padded(s.given.x.n_features))
    elif is_sparse_sum(summing):
        space.residuals = allocate_reals(owner, min(n_rows, plan.wave_rows) * plan.sparse_stride)
        space.scatter.residuals, space.scatter.stride = space.residuals, plan.sparse_stride
        space.scatter.x, space.scatter.n, space.scatter.factor = &s.given.x, s.given.n_outputs, 1
    return 0
