"""A linear layer followed by softmax: predictions, loss, derivatives and training.

With one output and two classes, the model is the sigmoid one.
"""

include "common.pxi"
include "arrays/transposing.pxi"
include "arrays/copying.pxi"
include "arrays/rows.pxi"
include "formulas/products.pxi"
include "formulas/listed.pxi"
include "formulas/one_output.pxi"
include "formulas/sparse.pxi"
include "formulas/tiles.pxi"
include "formulas/exponentials.pxi"
include "formulas/maps.pxi"
include "formulas/targets.pxi"
include "formulas/cross_entropy.pxi"
include "formulas/cache.pxi"
include "formulas/updates.pxi"
include "linear/scatter.pxi"
include "linear/pass.pxi"
include "linear/rewriting.pxi"
include "linear/inputs.pxi"
include "linear/few_rows.pxi"
include "linear/planning.pxi"
include "linear/per_class.pxi"
include "linear/soundness.pxi"
include "linear/layer.pxi"
include "linear/predictions.pxi"
include "linear/curvature.pxi"
include "linear/losses.pxi"
include "linear/sums.pxi"
include "linear/by_tile.pxi"
include "linear/waves.pxi"
include "linear/descent.pxi"
include "linear/epochs.pxi"
include "linear/matmul.pxi"


cdef Tally run_all(Pass* s, Layer gradient, variances, list owner) except *:
    """Run a pass over all of the rows, and fill those of the sums that are not None."""
    cdef Py_ssize_t k, n_blocks, n_rows = s.given.x.n_rows
    cdef Matrix out = Matrix(NULL, Stored.UNREADABLE, 0, 0)
    cdef real* totals
    if gradient is None:
        prepare(s, n_rows, NO_GRADIENT, owner)
    else:
        prepare(s, n_rows, usual_summing(&s.given), owner)
        out = matrix_of(gradient.coef)
        s.space.scatter.out, s.space.scatter.clears = <real*>out.data, True
    with nogil:
        n_blocks = run_pass(s, 0, n_rows)
        if s.plan.summing in (BY_BLOCK, BY_TILE):
            collect_gradient(s, n_blocks, out)
    if gradient is not None and gradient.intercept is not None:
        totals = <real*>data_of(gradient.intercept)
        total_by_class(s, intercept_sums(s, 0), n_blocks, s.given.n_outputs, totals)
    if variances is not None:
        totals = s.space.scratch  # which the blocks are done with
        total_by_class(s, variance_sums(s, 0), n_blocks, s.given.n_classes, totals)
        for k in range(s.given.n_classes):
            (<double*>data_of(variances))[k] = totals[k]
    return total_tally(s, n_blocks)


def predict(
    Rows rows not None, Layer layer not None, Py_ssize_t n_classes, *, Prediction what,
    cnp.ndarray out, cnp.ndarray offset=None,
):
    """Fill out, and say whether the logits were sound before the offset, which is as in Targets."""
    cdef list owner = []
    cdef Pass s
    start_pass(&s, PREDICT, rows, layer, n_classes, owner)
    give_offset(&s.given, offset)
    s.given.prediction, s.given.layer = what, layer_to_predict(&s, layer, owner)
    watch_terms(&s.given, owner)
    if what == CLASSES:
        s.wanted.classes = <int64_t*>data_of(out)
    else:
        s.wanted.predictions = matrix_of(out)
    cdef Tally tally = run_all(&s, None, None, owner)
    return is_sound(&s.given, &tally)


def loss(
    Rows rows not None, Targets targets not None, Layer layer not None, Py_ssize_t n_classes, *,
    double scale=1, double damping=0, double cutoff=0, bint accuracy=False, Layer gradient=None,
    grad_X=None, row_losses=None, cache=None, variances=None,
):
    """Return the Totals, and fill the arrays that are given.

    The masses are counted, and the logits' terms watched, only if `accuracy`.
    For sparse products, the gradient's coef is in Fortran order, and there is no grad_X.
    """
    cdef list owner = []
    cdef Pass s
    start_pass(&s, LOSS, rows, layer, n_classes, owner)
    s.wanted.row_losses, s.wanted.cache = <real*>data_of(row_losses), <float*>data_of(cache)
    s.wanted.variances, s.wanted.accuracy = variances is not None, accuracy
    if grad_X is not None:
        s.wanted.grad_x = matrix_of(grad_X)
    give_targets(&s.given, targets, scale, owner)
    s.given.layer, s.given.damping, s.given.cutoff = unpack_layer(&s, layer, owner), damping, cutoff
    if accuracy:
        watch_terms(&s.given, owner)
    cdef Tally tally = run_all(&s, gradient, variances, owner)
    cdef Totals totals = Totals.__new__(Totals)
    totals.loss, totals.sound = sum_lanes(value_of(tally.loss)), is_sound(&s.given, &tally)
    totals.correct, totals.mass = sum_lanes(tally.correct), sum_lanes(tally.mass)
    return totals


def curvature(
    Rows rows not None, Targets targets not None, Layer layer not None, Py_ssize_t n_classes, *,
    double scale, double damping, double cutoff, cache, Layer direction, Layer out,
):
    """Write the Hessian's product with a direction, if out is given, and return its reach.

    The Hessian is that of the cache, or without one, that at the layer.
    With no direction, write the CENTROIDS sums instead.
    """
    cdef list owner = []
    cdef Pass s
    start_pass(&s, CENTROIDS if direction is None else CURVATURE, rows, layer, n_classes, owner)
    give_targets(&s.given, targets, scale, owner)
    s.given.damping, s.given.cutoff, s.wanted.cache = damping, cutoff, <float*>data_of(cache)
    if direction is not None:
        s.given.direction = unpack_layer(&s, direction, owner)
    if cache is None:
        s.given.layer = unpack_layer(&s, layer, owner)
    cdef vec reach = run_all(&s, out, None, owner).reach
    return max([lane(&reach, i) for i in range(LANES)])
