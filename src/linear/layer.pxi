# A panel's two products: forward from X to the logits, and backward from their gradient.
# Needs: common, transposing, copying, products, listed, one_output, sparse, pass, planning,
# per_class, soundness.

cdef void dot_by_strips(const Pass* s, Panel* panel, Product p) noexcept nogil:
    """`dot_listed`, a strip of the columns at a time."""
    cdef const char* rows[TALLEST_PANEL]
    cdef RowList strip = panel.listed
    cdef Py_ssize_t i, j, d = strip.n_features, width = s.plan.strip_width
    cdef Py_ssize_t size = sizeof(other_real) if strip.converts else sizeof(real)
    strip.rows = rows
    for j from 0 <= j < d by width:
        strip.n_features = min(width, d - j)
        for i in range(round_up(strip.n_rows, GROUP)):
            rows[i] = panel.listed.rows[i] + j * size
        dot_listed(&p, &strip, s.given.n_outputs, &panel.ahead)
        p.left, p.add = p.left + width, True


cdef void forward(const Pass* s, Panel* panel, CLayer layer) noexcept nogil:
    """Fill panel.z with the rows times a layer."""
    cdef Py_ssize_t i, height, n_outputs = s.given.n_outputs, d = s.given.x.n_features
    cdef Py_ssize_t z_stride = s.plan.z_stride, stride = s.plan.sparse_stride
    cdef const View* x = &panel.x
    cdef real* z = panel.z
    if n_outputs < s.given.n_classes:
        memset(z, 0, z_stride * REAL_SIZE)
        z += z_stride
    cdef Product p = Product(
        layer.coef, layer.stride, 1, x.data, x.stride, z, z_stride, d, False, layer.intercept
    )
    if s.given.x.sparse:
        sparse_multiply(
            &s.given.x, panel.first, panel.n_rows, layer.coef, n_outputs, layer.intercept, 0,
            n_outputs, panel.spare, stride,
        )
        transpose(panel.spare, stride, panel.n_rows, n_outputs, z, z_stride)
    elif n_outputs == 1:
        dot_each_row(&panel.listed, layer.coef, first_or_zero(layer.intercept), z)
    elif s.plan.by_dots and s.plan.strip_width < d:
        dot_by_strips(s, panel, p)
    elif s.plan.by_dots:
        dot_listed(&p, &panel.listed, n_outputs, &panel.ahead)
    else:
        # As wide as the registers hold, so that the transposed rows are used from L1.
        for i from 0 <= i < panel.n_rows by REGISTER_COLUMNS:
            p.right, p.right_row, p.out = panel.spare, REGISTER_COLUMNS, z + i
            height = min(panel.n_rows - i, p.right_row)
            transpose(x.data + i * x.stride, x.stride, height, d, panel.spare, p.right_row)
            multiply(&p, n_outputs, round_up(height, LANES), &panel.ahead)


cdef inline void compute_logits(const Pass* s, Panel* panel) noexcept nogil:
    """Every logit of the model is made here, so a term of any other kind is added at the end."""
    cdef Tally* tally = s.space.tallies + panel.block
    forward(s, panel, s.given.layer)
    check_finite(s, panel, tally)
    if s.given.largest_coef != NULL:
        weigh_terms(&s.given, panel, tally)
    if s.given.n_offsets:
        add_offset(s, panel)


cdef inline void add_to_gradient(
    const Pass* s, Panel* panel, const real* residuals, bint add
) noexcept nogil:
    cdef real* gradient = block_gradient(s, panel.block)
    cdef Product p = Product(
        residuals, s.plan.z_stride, 1, panel.x.data, panel.x.stride, gradient,
        s.plan.gradient_stride, panel.n_rows, add, NULL,
    )
    if s.given.n_outputs > 1:
        if panel.x.data == NULL:
            multiply_listed(&p, &panel.listed, s.given.n_outputs, &panel.ahead)
        else:
            multiply(&p, s.given.n_outputs, s.given.x.n_features, &panel.ahead)
        return
    if not add:
        memset(gradient, 0, s.plan.gradient_size * REAL_SIZE)
    if s.given.x.sparse:
        add_sparse_rows(&s.given.x, panel.first, panel.n_rows, residuals, gradient)
    else:
        add_rows(&panel.listed, residuals, gradient)


cdef void backward(const Pass* s, Panel* panel, bint add) noexcept nogil:
    """Carry the logits' gradient back to X, and to the block's sums, which it starts or adds to."""
    cdef Py_ssize_t i, k, n_outputs = s.given.n_outputs, d = s.given.x.n_features
    cdef Py_ssize_t z_stride = s.plan.z_stride, stride = s.plan.sparse_stride
    cdef const real* z = panel.z + (s.given.n_classes - n_outputs) * z_stride
    cdef vec* sums = intercept_sums(s, panel.block)
    cdef Product p
    cdef vec total
    if s.wanted.grad_x.data != NULL:
        p = Product(
            z, 1, z_stride, s.given.layer.coef, s.given.layer.stride,
            <real*>corner(s.wanted.grad_x, panel.first, 0).data, d, n_outputs, False, NULL,
        )
        multiply(&p, panel.n_rows, d, NULL)
    if s.plan.summing == NO_GRADIENT:
        return
    for k in range(n_outputs):
        total = sums[k]
        for i from 0 <= i < panel.n_rows by LANES:
            total = total + load(z + k * z_stride + i)
        sums[k] = total
    if s.plan.summing == BY_BLOCK:
        add_to_gradient(s, panel, z, add)
    elif s.plan.summing == BY_TILE:
        for k in range(n_outputs):
            i = k * s.plan.residual_stride + panel.first - s.wave.first
            copy_reals(z + k * z_stride, s.space.residuals + i, panel.n_rows)
    elif is_sparse_sum(s.plan.summing):
        transpose(
            z, z_stride, n_outputs, panel.n_rows,
            s.space.residuals + (panel.first - s.wave.first) * stride, stride,
        )
