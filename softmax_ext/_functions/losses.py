"""Cross-entropy from logits or log-probabilities, and one-hot rows."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from .._arrays.checks import as_logits
from .._arrays.targets import Order, Reduction, check_labels, check_targets
from .._compiled import COMPUTED_IN, FLOAT64, functions, vectors
from .._compiled.checks import check_axis, deliver, is_bfloat16, is_readable, usable_output

_IGNORED = -100
_DEFAULTS = -1, 1.0, 0.0, _IGNORED, "mean"


def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    class_weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Any:
    """The cross-entropy between ``softmax(logits)`` and the targets.

    Parameters
    ----------
    logits : array_like
        Scores, with the classes along `axis`.
    target : array_like
        Class indices, in the shape of `logits` without `axis`; or a table in the shape of
        `logits`, of one-hot rows, probabilities or counts.
    axis : int, default -1
        The class axis.
    temperature : float, default 1.0
        A positive divisor of the logits.
    class_weight, sample_weight : array_like, optional
        A non-negative weight for each class, and for each row.
    label_smoothing : float, default 0.0
        The share of each target that is spread evenly over the classes.
    ignore_index : int, default -100
        Rows with this class index count for nothing.
    reduction : {"mean", "sum", "none"}, default "mean"
        The mean divides by the total weight of the unsmoothed targets.

    Returns
    -------
    scalar or ndarray
        The loss, or with ``"none"`` each row's loss.

    Examples
    --------
    >>> sx.cross_entropy([[2.0, 0.0], [0.0, 0.0]], [0, 1], reduction="none")
    array([0.12692801, 0.69314718])
    """
    return _loss(
        logits, target, axis, temperature, None,
        class_weight, sample_weight, label_smoothing, ignore_index, reduction,
    )  # fmt: skip


def cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    out: ndarray | None = None,
    class_weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> tuple[Any, ndarray]:
    """`cross_entropy` and its gradient with respect to the logits, in one pass.

    Parameters
    ----------
    out : ndarray, optional
        Receives the gradient, and may be `logits`. The other parameters are those of
        `cross_entropy`.

    Returns
    -------
    loss : scalar or ndarray
    grad : ndarray
        The shape of `logits`. With ``reduction="none"``, the gradient of the sum.

    Examples
    --------
    >>> loss, grad = sx.cross_entropy_grad([[0.0, 0.0]], [1])
    >>> round(float(loss), 4), grad
    (0.6931, array([[ 0.5, -0.5]]))
    """
    return _loss(
        logits, target, axis, temperature, out,
        class_weight, sample_weight, label_smoothing, ignore_index, reduction, with_gradient=True,
    )  # fmt: skip


def nll_loss(
    log_probs: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    class_weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Any:
    """The negative log-likelihood of the targets.

    Parameters
    ----------
    log_probs : array_like
        Log-probabilities, as from `log_softmax`. The other parameters are those of
        `cross_entropy`.

    Returns
    -------
    scalar or ndarray
        The loss, or with ``"none"`` each row's loss.

    Examples
    --------
    >>> float(sx.nll_loss([[-0.5, -1.0], [-2.0, -0.1]], [0, 0]))
    1.25
    """
    return _loss(
        log_probs, target, axis, 1.0, None,
        class_weight, sample_weight, label_smoothing, ignore_index, reduction, x_is_log=True,
    )  # fmt: skip


def one_hot(
    labels: ArrayLike, n_classes: int | None = None, *, dtype: DTypeLike = np.float64
) -> ndarray:
    """Rows of zeros with a 1 at each label.

    Parameters
    ----------
    labels : array_like
        Class indices. A column of shape ``(n, 1)`` is read as ``(n,)``.
    n_classes : int, optional
        By default, one more than the largest label.
    dtype : data-type, default float64
        Any numeric or boolean type.

    Returns
    -------
    ndarray
        The shape of `labels`, with a last axis of length `n_classes` added.

    Examples
    --------
    >>> sx.one_hot([2, 0], dtype=int)
    array([[0, 0, 1],
           [1, 0, 0]])
    """
    labels, n_classes = check_labels(labels, n_classes)
    one = np.array(1, dtype)
    if one.dtype.kind not in "biufc" and not is_bfloat16(one.dtype):
        raise TypeError(f"dtype must be numeric or boolean, not {one.dtype}")
    return vectors[FLOAT64].one_hot(labels, one, np.empty((*labels.shape, n_classes), one.dtype))


def _loss(
    x: ArrayLike,
    target: ArrayLike,
    axis: int,
    temperature: float,
    out: ndarray | None,
    class_weight: ArrayLike | None,
    sample_weight: ArrayLike | None,
    smoothing: float,
    ignore_index: int,
    reduction: str,
    x_is_log: bool = False,
    with_gradient: bool = False,
) -> Any:
    if (
        out is class_weight is sample_weight is None
        and (axis, temperature, smoothing, ignore_index, reduction) == _DEFAULTS
        and is_readable(x)
    ):  # a short cut for the usual small call, which the full checks would outlast
        result = functions[x.dtype].try_mean_loss(x, target, _IGNORED, x_is_log, with_gradient)
        if result is not None:
            return result
    x, where = as_logits(x, "log_probs" if x_is_log else "logits")
    shape, dtype = x.shape, COMPUTED_IN[x.dtype]
    axis = check_axis(axis, len(shape))
    order: Order = "F" if x.flags.fnc else "C"
    targets, scale = check_targets(
        target, shape, axis, order, dtype,
        class_weight, sample_weight, smoothing, ignore_index, reduction,
    )  # fmt: skip
    row_losses = gradient = None
    if reduction == "none":
        row_losses = np.zeros(shape[:axis] + shape[axis + 1 :], dtype, order)
    if out is not None:
        needed = targets.labels, targets.table, targets.sample_weight, targets.class_weight
        gradient = usable_output(out, dtype, (x,), needed)
    if with_gradient and gradient is None:
        gradient = np.empty_like(x, dtype, "C" if 0 in x.strides and order == "C" else "K")
    total = functions[dtype].loss(
        x, targets, axis, scale=scale, temperature=temperature, x_is_log=x_is_log, where=where,
        row_losses=row_losses, gradient=gradient,
    )  # fmt: skip
    loss = total if row_losses is None else row_losses[()]
    return loss if gradient is None else (loss, deliver(gradient, out))
