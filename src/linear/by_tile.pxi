# The gradient of a large dense layer: a wave's residuals times its rows, shared out by tile.
#
# There is a single gradient, so nothing is left to add up, however many threads there are.
# Each entry is summed in the same order wherever the tiles end.
#
# Needs: common, rows, products, pass, planning.

cdef enum:
    # A tile and its residuals stay in L2, and it has outputs enough to repay copying the rows.
    TILE_OUTPUTS = 192
    TILE_FEATURES = 256
    TILES_FOR_A_THREAD = 8  # if there are that many, so that all finish together


cdef struct Tiling:
    const Pass* s
    Py_ssize_t n_output_parts, n_feature_parts, n_strips


cdef void tile_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Tiling* tiling = <Tiling*>shared
    cdef const Pass* s = tiling.s
    cdef Py_ssize_t down = task // tiling.n_feature_parts, across = task % tiling.n_feature_parts
    cdef Py_ssize_t first = share(s.given.n_outputs, down, tiling.n_output_parts)
    cdef Py_ssize_t height = share(s.given.n_outputs, down + 1, tiling.n_output_parts) - first
    cdef Py_ssize_t i, j, strip, stride = s.plan.residual_stride
    cdef real* copied = s.space.scratch + thread * s.plan.scratch_size
    cdef Product p = Product(
        NULL, stride, 1, copied, REGISTER_COLUMNS, NULL, s.plan.gradient_stride, 0, False, NULL
    )
    cdef CRows columns
    for i from 0 <= i < s.wave.n_rows by TILE_DEPTH:
        p.left, p.add = s.space.residuals + first * stride + i, i > 0 or not s.wave.fresh
        p.depth = min(<Py_ssize_t>TILE_DEPTH, s.wave.n_rows - i)
        for strip in range(
            share(tiling.n_strips, across, tiling.n_feature_parts),
            share(tiling.n_strips, across + 1, tiling.n_feature_parts),
        ):
            j = strip * REGISTER_COLUMNS
            columns = some_columns(&s.given.x, j, REGISTER_COLUMNS)
            copy_rows(&columns, s.wave.first + i, p.depth, copied, REGISTER_COLUMNS)
            p.out = s.space.gradients + first * p.out_row + j
            multiply(&p, height, columns.n_features, NULL)


cdef void sum_by_tile(const Pass* s) noexcept nogil:
    cdef Py_ssize_t n_outputs = s.given.n_outputs, d = s.given.x.n_features
    cdef Tiling tiling = Tiling(
        s, ceil_div(n_outputs, TILE_OUTPUTS), ceil_div(d, TILE_FEATURES),
        ceil_div(d, REGISTER_COLUMNS),
    )
    cdef double nanoseconds = s.wave.n_rows * s.plan.row_nanoseconds / 2
    cdef int n_threads = team.size(nanoseconds, s.plan.n_threads)
    cdef Py_ssize_t wanted = TILES_FOR_A_THREAD * n_threads
    tiling.n_feature_parts = min(
        max(tiling.n_feature_parts, ceil_div(wanted, tiling.n_output_parts)), tiling.n_strips
    )
    tiling.n_output_parts = max(tiling.n_output_parts, min(
        ceil_div(wanted, tiling.n_feature_parts), n_outputs // (4 * REGISTER_ROWS)
    ))
    team.run(
        tile_task, &tiling, tiling.n_output_parts * tiling.n_feature_parts, n_threads, nanoseconds
    )
