"""The softmax family, over any axes of arrays of any layout.

The rows are cut into panels and long rows into pieces, both small enough to stay in cache.
Each operation *surveys* a piece to get its Summary, merges the summaries of a row's pieces,
and *finishes* each piece by writing its results. The cuts depend only on the shape, so the
results do not depend on the number of threads. Narrow rows take both steps at once.

Axes and temperatures are checked here, where that is quickest. Arrays are the caller's to check.
"""

include "common.pxi"
include "arrays/transposing.pxi"
include "arrays/copying.pxi"
include "arrays/layout.pxi"
include "formulas/tiles.pxi"
include "formulas/exponentials.pxi"
include "formulas/maps.pxi"
include "formulas/labels.pxi"
include "formulas/targets.pxi"
include "formulas/cross_entropy.pxi"
include "formulas/information.pxi"
include "formulas/weighted.pxi"
include "formulas/ranking.pxi"
include "functions/job.pxi"
include "functions/panels.pxi"
include "functions/sums.pxi"
include "functions/narrow.pxi"
include "functions/selection.pxi"
include "functions/operations.pxi"
include "functions/execution.pxi"

from softmax_ext._compiled.checks cimport axis_bits, check_axis, check_temperature

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* value, cnp.dtype descr, object base)

cdef cnp.dtype REAL_DTYPE = cnp.PyArray_DescrFromType(REAL_TYPE)

cdef enum:
    FEW_LABELS = 4096  # beyond which the short cuts save nothing, and threads may count faster


cdef object as_scalar(double value):
    cdef real rounded = <real>value
    return PyArray_Scalar(&rounded, REAL_DTYPE, None)


cdef inline object unwrapped(cnp.ndarray result):
    """A scalar if no axis is left, as NumPy's functions give."""
    return result if result.ndim else result[()]


def softmax(cnp.ndarray x, axis, temperature, bint log, where=None, out=None):
    cdef Job job
    cdef uint64_t reduced = axis_bits(axis, x.ndim)
    cdef double checked = check_temperature(temperature, REAL_SIZE)
    cdef Operation operation = LOG_SOFTMAX if log else SOFTMAX
    result = new_like(x) if out is None else out
    if cnp.PyArray_SIZE(x):
        execute(&job, operation, x, None, where, result, reduced, checked, None)
    return unwrapped(result) if out is None else out


cdef cnp.ndarray new_row_results(cnp.ndarray x, uint64_t reduced, double of_nothing):
    """The shape of x without the reduced axes. It is filled only if x is empty."""
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef int i, ndim = 0
    for i in range(x.ndim):
        if not reduced >> i & 1:
            shape[ndim] = length(x, i)
            ndim += 1
    result = cnp.PyArray_EMPTY(ndim, shape, REAL_TYPE, cnp.PyArray_ISFORTRAN(x))
    if not cnp.PyArray_SIZE(x):
        result.fill(of_nothing)
    return result


cdef object as_reduction(cnp.ndarray result, cnp.ndarray x, uint64_t reduced, bint keepdims):
    """Row results as NumPy's reductions return them."""
    if keepdims and x.ndim:
        return result.reshape([1 if reduced >> i & 1 else length(x, i) for i in range(x.ndim)])
    return unwrapped(result)


def logsumexp(cnp.ndarray x, axis, bint keepdims, where=None, b=None, bint return_sign=False):
    """b has the shape of x, and is needed for return_sign."""
    cdef Job job
    cdef uint64_t reduced = axis_bits(axis, x.ndim)
    cdef Operation operation = LOGSUMEXP if b is None else WEIGHTED_LOGSUMEXP
    result = new_row_results(x, reduced, -INFINITY)
    signs = new_row_results(x, reduced, 0) if return_sign else None
    if cnp.PyArray_SIZE(x):
        job.signs = <real*>data_of(signs)
        execute(&job, operation, x, b, where, None, reduced, 1, result)
    shaped = as_reduction(result, x, reduced, keepdims)
    return (shaped, as_reduction(signs, x, reduced, keepdims)) if return_sign else shaped


def information(cnp.ndarray x, y, axis, temperature, where):
    """The entropy of softmax(x) if y is None, and otherwise its divergence from softmax(y)."""
    cdef Job job
    cdef uint64_t reduced = axis_bits(axis, x.ndim)
    cdef double checked = check_temperature(temperature, REAL_SIZE)
    cdef Operation operation = ENTROPY if y is None else DIVERGENCE
    result = new_row_results(x, reduced, 0)
    if cnp.PyArray_SIZE(x):
        execute(&job, operation, x, y, where, None, reduced, checked, result)
    return as_reduction(result, x, reduced, False)


def top_k(cnp.ndarray x, Py_ssize_t k, int axis, temperature, where):
    """The caller checks k and the axis."""
    cdef Job job
    cdef double checked = check_temperature(temperature, REAL_SIZE)
    cdef bint fortran = cnp.PyArray_ISFORTRAN(x)
    cdef int i, inner = 0 if fortran else x.ndim - 1  # each row's results lie together
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef list order = [i for i in range(x.ndim) if i != inner]
    order.insert(axis, inner)
    for i in range(x.ndim):
        shape[<int>order[i]] = k if i == axis else length(x, i)
    values = cnp.PyArray_EMPTY(x.ndim, shape, REAL_TYPE, fortran)
    indices = cnp.PyArray_EMPTY(x.ndim, shape, cnp.NPY_INT64, fortran)
    if cnp.PyArray_SIZE(values):
        job.k, job.best = k, Entries(<real*>data_of(values), <int64_t*>data_of(indices))
        execute(&job, TOP_K, x, None, where, None, 1ULL << axis, checked, None)
    if axis == inner:
        return values, indices
    return values.transpose(order), indices.transpose(order)


def backward(
    cnp.ndarray grad, cnp.ndarray result, axis, temperature, bint log, where=None, out=None
):
    """Carry grad back through the call of `softmax` that gave this result."""
    cdef Job job
    cdef uint64_t reduced = 1ULL << check_axis(axis, grad.ndim)
    cdef double checked = check_temperature(temperature, REAL_SIZE)
    cdef Operation operation = LOG_SOFTMAX_BACKWARD if log else SOFTMAX_BACKWARD
    if out is None:
        out = new_like(grad)
    if cnp.PyArray_SIZE(grad):
        execute(&job, operation, grad, result, where, out, reduced, checked, None)
    return out


cdef Operation loss_operation(bint x_is_log, bint with_gradient) noexcept:
    if x_is_log:
        return NLL_LOSS
    return CROSS_ENTROPY_GRAD if with_gradient else CROSS_ENTROPY


def loss(
    cnp.ndarray x, Targets targets not None, int axis, *, double scale, temperature=1.0,
    bint x_is_log=False, where=None, row_losses=None, gradient=None,
):
    """Fill row_losses, or else return their sum, and fill the gradient, if given."""
    cdef Job job
    cdef list owner = []
    cdef double total = 0, checked = check_temperature(temperature, REAL_SIZE)
    if cnp.PyArray_SIZE(x):
        job.targets = unpack_targets(targets, length(x, axis), scale, owner)
        total = execute(
            &job, loss_operation(x_is_log, gradient is not None), x, targets.table, where,
            gradient, 1ULL << axis, checked, row_losses,
        )
    return as_scalar(total)


def try_mean_loss(cnp.ndarray x, labels, int64_t ignore_index, bint x_is_log, bint with_gradient):
    """What the public function returns, for a small batch whose labels need no converting.

    Otherwise None, and the full checks convert the arguments or say what is wrong with them.
    """
    if not (
        x.ndim == 2 and length(x, 0) <= FEW_LABELS and length(x, 1) > 1
        and cnp.PyArray_CheckExact(labels) and cnp.PyArray_TYPE(labels) == cnp.NPY_INT64
        and cnp.PyArray_ISCARRAY_RO(labels) and cnp.PyArray_NDIM(labels) == 1
        and length(labels, 0) == length(x, 0)
    ):
        return None
    cdef Job job
    cdef const int64_t* values = <int64_t*>data_of(labels)
    cdef Py_ssize_t n_counted = count_labels(values, length(x, 0), length(x, 1), ignore_index)
    if n_counted <= 0:
        return None
    job.targets = CTargets(
        labels=values, sample_weight=NULL, class_weight=NULL, row_sums=NULL, smoothing=0,
        ignore_index=ignore_index, n_classes=length(x, 1), scale=1.0 / n_counted, one_hot=True,
    )
    gradient = new_like(x) if with_gradient else None
    total = as_scalar(execute(
        &job, loss_operation(x_is_log, with_gradient), x, None, None, gradient, 1 << 1, 1, None
    ))
    return (total, gradient) if with_gradient else total


def table_mass(
    cnp.ndarray table, int axis, *, sample_weight=None, class_weight=None, row_masses=None
):
    """Fill row_masses with the weighted row sums of a table, or else return their sum.

    A negative entry makes its row NaN.
    """
    cdef Job job
    cdef list owner = []
    if not cnp.PyArray_SIZE(table):
        return 0.0
    targets = Targets(table=table, sample_weight=sample_weight, class_weight=class_weight)
    job.targets = unpack_targets(targets, length(table, axis), 1, owner)
    return execute(&job, TARGET_MASS, table, table, None, None, 1ULL << axis, 1, row_masses)
