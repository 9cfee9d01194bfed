"""A linear layer followed by softmax: predictions, loss, derivatives and training.

`rows` is a softmax_ext._rows.Rows and `targets` a softmax_ext._targets.Targets. `coef` is
(outputs, features), of any type and layout. With one output and two classes, the model is
the sigmoid one.
"""

include "common.pxi"
include "copying.pxi"
include "rows.pxi"
include "products.pxi"
include "sparse.pxi"
include "tiles.pxi"
include "targets.pxi"
include "cache.pxi"
include "layer.pxi"
include "passes.pxi"
include "updates.pxi"
include "training.pxi"
include "matmul.pxi"

cdef enum:
    LARGEST_TERMS = 1024  # the sum of a logit's |terms| at which float32 rounds by 6e-5


cdef real* pack(cnp.ndarray matrix, list owner) except NULL:
    """A copy in reals, with each row padded to whole vectors."""
    cdef Py_ssize_t n_rows = length(matrix, 0), stride = round_up(length(matrix, 1), LANES)
    cdef real* packed = <real*>allocate(owner, n_rows * stride * REAL_SIZE)
    cdef Py_ssize_t i
    for i in range(n_rows if stride else 0):
        store(packed + (i + 1) * stride - LANES, splat(0))
    read_block(matrix_of(matrix), n_rows, length(matrix, 1), packed, stride)
    return packed


cdef Layer read_layer(const Pass* s, cnp.ndarray coef, intercept, list owner) except *:
    cdef Py_ssize_t d = s.x.n_features
    cdef Layer layer = Layer(<real*>data_of(coef), d, as_reals(intercept, owner))
    cdef bint is_real = cnp.PyArray_TYPE(coef) == REAL_TYPE
    if s.x.sparse:
        if not (is_real and cnp.PyArray_IS_F_CONTIGUOUS(coef)):
            layer.coef = <real*>allocate(owner, s.n_outputs * d * REAL_SIZE)
            read_block(transposed(matrix_of(coef)), d, s.n_outputs, <real*>layer.coef, s.n_outputs)
    elif not (is_real and cnp.PyArray_IS_C_CONTIGUOUS(coef)) or s.x.n_rows > 256 or s.grad_x.data:
        layer.coef, layer.stride = pack(coef, owner), round_up(d, LANES)
    return layer


cdef int start_pass(
    Pass* s, Mode mode, rows, targets, Py_ssize_t n_classes, Py_ssize_t n_outputs, double scale,
    list owner,
) except -1:
    memset(s, 0, sizeof(Pass))
    s.mode, s.x, s.n_classes, s.n_outputs = mode, read_rows(rows, owner), n_classes, n_outputs
    if rows[7] is not None:
        s.by_column = read_rows(rows[7], owner)
    if targets is not None:
        s.loss = read_loss(targets, n_classes, scale, owner)
        if targets[1] is not None:
            s.table = matrix_of(targets[1])
    return 0


cdef struct Collect:
    const Pass* s
    Py_ssize_t n_used
    Matrix out


cdef void collect_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    """Add up the partial gradients of LANES outputs, and write them out."""
    cdef const Collect* c = <Collect*>shared
    cdef Py_ssize_t k, first = task * LANES, n = min(<Py_ssize_t>LANES, c.s.n_outputs - first)
    for k in range(first, first + n):
        add_partials(c.s, c.n_used, k)
    write_block(
        corner(c.out, first, 0), n, c.s.x.n_features,
        c.s.partials + first * c.s.partial_stride, c.s.partial_stride,
    )


cdef Tally finish_pass(Pass* s, grad_coef, grad_intercept, variances, list owner) except *:
    """Run a pass over all of the rows, and write out the sums that were asked for."""
    cdef Py_ssize_t k, n_used
    cdef Collect collect
    plan(s, s.x.n_rows, grad_coef is not None, False, owner)
    if grad_coef is not None:
        collect.s, collect.out = s, matrix_of(grad_coef)
        if s.x.sparse:
            s.partials, s.scatter.clears = <real*>collect.out.data, True
    with nogil:
        n_used = collect.n_used = run_pass(s, 0, s.x.n_rows)
        if s.partials != NULL and not s.x.sparse:
            run_tasks(
                collect_task, &collect, ceil_div(s.n_outputs, LANES),
                0.03 * REAL_SIZE * (n_used + 2) * s.partial_size,
            )
    for k in range(0 if grad_intercept is None else s.n_outputs):
        (<real*>data_of(grad_intercept))[k] = class_total(s, n_used, k)
    for k in range(0 if variances is None else s.n_classes):
        (<double*>data_of(variances))[k] = class_total(s, n_used, s.n_classes + k)
    return total_tally(s, n_used)


cdef int watch_terms(Pass* s, list owner) except -1:
    """Have a float32 pass over dense rows measure the terms of its logits, for `is_sound`."""
    if REAL_BITS == 64 or s.x.sparse:
        return 0
    cdef Py_ssize_t j, k, d = s.x.n_features
    cdef real* largest = <real*>allocate_zeros(owner, round_up(d, LANES) * REAL_SIZE)
    cdef vec coef
    for k in range(s.n_outputs):
        for j from 0 <= j < d by LANES:
            coef = load_part(s.layer.coef + k * s.layer.stride + j, d - j, 0)
            store(largest + j, larger(load(largest + j), larger(coef, -coef)))
    s.largest_coef = largest
    return 0


cdef bint is_sound(const Pass* s, const Tally* tally) noexcept:
    """Whether the logits were finite and, if watched, made of terms small enough for float32."""
    cdef double intercept = 0
    cdef Py_ssize_t k
    if sum_lanes(tally.non_finite) != 0:
        return False
    if s.largest_coef == NULL:
        return True
    for k in range(s.n_outputs):
        intercept = max(intercept, s.layer.intercept[k], -s.layer.intercept[k])
    return sum_lanes(tally.term_sizes) + intercept < LARGEST_TERMS


def predict(int mode, rows, cnp.ndarray coef, intercept, Py_ssize_t n_classes, cnp.ndarray out):
    """Fill out with one of the first four modes' results. Says whether the logits were sound."""
    cdef list owner = []
    cdef Pass s
    start_pass(&s, <Mode>mode, rows, None, n_classes, length(coef, 0), 1, owner)
    s.layer = read_layer(&s, coef, intercept, owner)
    watch_terms(&s, owner)
    if mode == CLASSES:
        s.classes = <int64_t*>data_of(out)
    else:
        s.out = matrix_of(out)
    cdef Tally tally = finish_pass(&s, None, None, None, owner)
    return is_sound(&s, &tally)


def loss(
    rows, targets, cnp.ndarray coef, intercept, Py_ssize_t n_classes, double scale=1,
    grad_coef=None, grad_intercept=None, grad_X=None, row_losses=None, cache=None, variances=None,
    double damping=0, double cutoff=0, bint accuracy=False,
):
    """Return (loss, correct mass, mass, whether the logits were sound); fill the arrays given.

    The masses are counted, and the logits' terms watched, only if `accuracy`.
    For sparse products, grad_coef is in Fortran order, and there is no grad_X.
    """
    cdef list owner = []
    cdef Pass s
    start_pass(&s, LOSS, rows, targets, n_classes, length(coef, 0), scale, owner)
    if grad_X is not None:
        s.grad_x = matrix_of(grad_X)
    s.layer = read_layer(&s, coef, intercept, owner)
    s.row_losses, s.cache = <real*>data_of(row_losses), <float*>data_of(cache)
    s.damping, s.cutoff = damping, cutoff
    s.sums_variance, s.counts_correct = variances is not None, accuracy
    if accuracy:
        watch_terms(&s, owner)
    cdef Tally tally = finish_pass(&s, grad_coef, grad_intercept, variances, owner)
    return (
        sum_lanes(value_of(tally.loss)),
        sum_lanes(tally.correct),
        sum_lanes(tally.mass),
        is_sound(&s, &tally),
    )


def curvature(
    rows, targets, coef, intercept, Py_ssize_t n_classes, double scale, double damping,
    double cutoff, cache, direction, direction_intercept, out_coef, out_intercept,
):
    """Write the Hessian's product with a direction, if out_coef is given, and return its reach.

    The Hessian is that of the cache, or without one, that at coef and intercept.
    With no direction, write the CENTROIDS sums instead.
    """
    cdef list owner = []
    cdef Pass s
    start_pass(&s, CENTROIDS, rows, targets, n_classes, length(coef, 0), scale, owner)
    if direction is not None:
        s.mode, s.direction = CURVATURE, read_layer(&s, direction, direction_intercept, owner)
    s.cache = <float*>data_of(cache)
    s.damping, s.cutoff = damping, cutoff
    if cache is None:
        s.layer = read_layer(&s, coef, intercept, owner)
    cdef vec reach = finish_pass(&s, out_coef, out_intercept, None, owner).reach
    return max([lane(&reach, i) for i in range(LANES)])
