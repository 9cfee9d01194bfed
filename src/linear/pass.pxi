# A *pass* of a linear layer over the rows of X: its inputs, its outputs and its plan.
#
# The rows are cut into waves, between which Ctrl-C is heard; each wave into blocks, which
# threads share; and each block into panels. A panel goes through logits, softmax and gradient
# while it is in cache, so X is read once and the matrix of logits never exists.
#
# Needs: common, copying, rows, products, listed, tiles, targets, scatter.

cdef enum Mode:
    PREDICT
    LOSS
    CURVATURE  # the Hessian's product with a direction
    CENTROIDS  # the rows' sum for each class, weighted by its p (1 - p)


cdef enum Summing:
    # How the coefficients' gradient is summed over the rows.
    NO_GRADIENT
    BY_BLOCK  # each block of rows has a gradient of its own, and those are added up
    BY_TILE  # a wave's residuals are held, and then threads share out one gradient
    BY_CLASS  # a batch's residuals are held, and the update shares out the classes
    SCATTERED  # a wave's residuals are held, and then spread over the sparse rows' columns
    BY_COLUMN  # the same, from a transposed copy of X


cdef struct CLayer:
    const real* coef  # (outputs, features); for sparse products, (features, outputs) unpadded
    Py_ssize_t stride
    const real* intercept  # NULL for none


cdef struct Inputs:
    # These stay constant while the pass runs.
    Mode mode
    Prediction prediction
    CRows x
    CRows by_column  # the stacked transposes of the waves of sparse X; n_rows is 0 without one
    Py_ssize_t n_classes
    Py_ssize_t n_outputs  # one fewer for the sigmoid model, whose first logit is 0
    CLayer layer, direction
    CTargets targets
    Matrix table  # of targets; its data is NULL for labels
    Matrix offset  # added to the last n_offsets logits of each row
    Py_ssize_t n_offsets
    const real* largest_coef  # of each feature, for weigh_terms; NULL if that is not wanted
    double damping  # of the curvature; see `remember`
    bint flushing  # whether the caller has had its thread flush subnormals, as tasks do
    double cutoff  # see close_far_classes; 0 for none


cdef struct Outputs:
    # What is wanted of each row, where the pointer is not NULL.
    Matrix predictions
    int64_t* classes
    real* row_losses
    Matrix grad_x
    float* cache  # written by LOSS, and read back by CURVATURE and CENTROIDS
    # Sums that are taken only if wanted.
    bint accuracy
    bint variances


cdef struct Plan:
    # All but n_threads follow from the shapes alone.
    Summing summing
    bint by_dots  # whether logits are dot products of rows, instead of coming from their transpose
    bint views  # whether dense rows are made evenly spaced reals, instead of only being listed
    double row_nanoseconds
    Py_ssize_t wave_rows, n_blocks, block_rows, panel_rows
    int n_threads
    Py_ssize_t strip_width  # the columns that dot products take at a time
    Py_ssize_t pace  # see Ahead
    # Strides and sizes, in reals.
    Py_ssize_t gradient_stride, gradient_size  # of one dense gradient
    Py_ssize_t sparse_stride  # of the (rows, outputs) that sparse products read and write
    Py_ssize_t residual_stride  # BY_TILE
    Py_ssize_t z_stride, z_size, spare_size, scratch_size  # see Panel


cdef struct Tally:
    Sum loss
    vec correct
    vec mass
    vec non_finite  # stays 0 while X is finite
    vec reach  # see multiply_by_hessian
    vec term_sizes  # see weigh_terms


cdef struct Workspace:
    real* scratch  # for each thread
    Tally* tallies  # for each block
    vec* class_sums  # for each block: the intercept's gradient, then the variances
    real* gradients  # BY_BLOCK: one for each block. Otherwise one in all
    real* residuals  # the logits' gradient. Dense: (outputs, rows). Sparse: the transpose
    real* batch  # BY_CLASS: the rows, if they need copying
    Scatter scatter  # for sparse products; the caller says where to


cdef struct Wave:
    Py_ssize_t first, n_rows, n_blocks
    Py_ssize_t task_blocks  # how many one task runs, and then adds up while they are in its cache
    bint fresh  # whether it starts the sums


cdef struct Pass:
    Inputs given
    Outputs wanted
    Plan plan
    Workspace space
    Wave wave  # the one in hand


cdef struct Panel:
    # The rows that a thread holds, and its scratch memory.
    Py_ssize_t first, n_rows, block
    View x  # its data is NULL unless the plan views the rows
    RowList listed  # for dot products
    real* z  # the logits, and then their gradient: (classes, rows), so that the tiles lie across
    real* table  # the same, for the offset and then for a table of targets
    float* cached  # the panel's own curvature cache, if the pass has none
    real* spare  # features by rows, or for sparse products, rows by outputs
    real* copied  # the rows, if they cannot be read in place
    Ahead ahead


cdef inline Tile tile_at(const Pass* s, const Panel* panel, Py_ssize_t i) noexcept nogil:
    return Tile(min(<Py_ssize_t>LANES, panel.n_rows - i), s.given.n_classes, True)


cdef inline vec* intercept_sums(const Pass* s, Py_ssize_t block) noexcept nogil:
    return s.space.class_sums + 2 * block * s.given.n_classes


cdef inline vec* variance_sums(const Pass* s, Py_ssize_t block) noexcept nogil:
    return intercept_sums(s, block) + s.given.n_classes


cdef inline real* block_gradient(const Pass* s, Py_ssize_t block) noexcept nogil:
    return s.space.gradients + block * s.plan.gradient_size
