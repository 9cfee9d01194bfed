"""The numeric functions in plain NumPy: the definition that the kernels are tested against.

Everything is computed in float64 and rounded at the end. The argument checks are those of the
compiled functions. This module is for reading and testing, and is not a stable API.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import checks as _checks
from ._arrays import targets as _targets
from ._arrays.checks import Axes
from ._arrays.rows import rows_of
from ._compiled import COMPUTED_IN, FLOAT64
from ._compiled.checks import (
    axis_bits,
    check_axis,
    check_temperature,
    check_writable,
    deliver,
    widened,
)
from ._functions import updates as _updates
from ._functions.distributions import check_k
from ._functions.linear_loss import LinearCrossEntropy, check_layer

Mask = ArrayLike | None
Out = ndarray | None
Floats = ndarray | np.floating  # a scalar, where no axis is left

_quiet = np.errstate(all="ignore")


def _masked(x: ndarray, where: ndarray | None, fill: float) -> ndarray:
    """In float64, with `fill` for each hidden entry."""
    wide = widened(np.asarray(x)).astype(FLOAT64)
    return wide if where is None else np.where(where, wide, fill)


def _logits(x: ArrayLike, name: str, where: Mask = None) -> tuple[ndarray, np.dtype]:
    x, where = _checks.as_logits(x, name, where)
    return _masked(x, where, -np.inf), COMPUTED_IN[x.dtype]


def _axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    bits = axis_bits(axis, ndim)
    return tuple(i for i in range(ndim) if bits >> i & 1)


def _result(wide: ArrayLike, dtype: np.dtype, out: Out) -> ndarray:
    if out is not None:
        check_writable(out, "out", np.shape(wide), dtype)
    return deliver(np.asarray(wide, dtype), out)


def _reduced(
    wide: ArrayLike, axes: tuple[int, ...], dtype: np.dtype, keepdims: bool = False
) -> Floats:
    result = np.asarray(wide, dtype)
    return (result if keepdims else result.squeeze(axes))[()]


def _split(x: ndarray, axes: tuple[int, ...], temperature: float) -> tuple[ndarray, ...]:
    """Each row's peak, each logit's gap below it, and log(sum(exp(gap)))."""
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    at_peak = x == peak
    gap = np.where(at_peak, 0, x - peak) / temperature  # inf - inf is a tie, not NaN
    # The peak's own 1 stays out of the sum, so that log1p sees the small terms whole.
    rest = np.exp(gap).sum(axes, keepdims=True, where=~at_peak)
    return peak, gap, np.log1p(rest + np.maximum(at_peak.sum(axes, keepdims=True) - 1, 0))


def _log_probabilities(x: ndarray, axis: Axes, temperature: float, dtype: np.dtype) -> ndarray:
    temperature = check_temperature(temperature, dtype.itemsize)
    peak, gap, log_total = _split(x, _axes(axis, x.ndim), temperature)
    return np.where(peak == -np.inf, -np.inf, gap - log_total)


@_quiet
def softmax(
    x: ArrayLike, axis: Axes = -1, *, temperature: float = 1.0, where: Mask = None, out: Out = None
) -> ndarray:
    x, dtype = _logits(x, "x", where)
    result = _result(np.exp(_log_probabilities(x, axis, temperature, dtype)), dtype, out)
    return result[()] if out is None else out


@_quiet
def log_softmax(
    x: ArrayLike, axis: Axes = -1, *, temperature: float = 1.0, where: Mask = None, out: Out = None
) -> ndarray:
    x, dtype = _logits(x, "x", where)
    result = _result(_log_probabilities(x, axis, temperature, dtype), dtype, out)
    return result[()] if out is None else out


@_quiet
def logsumexp(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    b: ArrayLike | None = None,
    return_sign: bool = False,
    keepdims: bool = False,
    where: Mask = None,
) -> Floats | tuple[Floats, Floats]:
    x, b, where, dtype = _checks.check_weighted(x, b, where)
    b, axes = _masked(b, where, 0), _axes(axis, x.ndim)
    x = _masked(x, b != 0, -np.inf)
    peak, gap, _ = _split(x, axes, 1.0)
    terms = b * np.where(x == np.inf, np.inf, np.exp(gap)) * (peak != -np.inf)
    top, rest = (terms.sum(axes, keepdims=True, where=part) for part in (x == peak, x != peak))
    sign = np.sign(top + rest)
    excess = (sign * top - 1) + sign * rest
    size = peak + np.where(abs(excess) < 0.5, np.log1p(excess), np.log(abs(top + rest)))
    if return_sign:
        return _reduced(size, axes, dtype, keepdims), _reduced(sign, axes, dtype, keepdims)
    return _reduced(np.where(sign < 0, np.nan, size), axes, dtype, keepdims)


@_quiet
def entropy(
    logits: ArrayLike, axis: Axes = -1, *, temperature: float = 1.0, where: Mask = None
) -> Floats:
    x, dtype = _logits(logits, "logits", where)
    log_p, axes = _log_probabilities(x, axis, temperature, dtype), _axes(axis, x.ndim)
    terms = np.where(log_p == -np.inf, 0, -np.exp(log_p) * log_p)
    return _reduced(terms.sum(axes, keepdims=True), axes, dtype)


@_quiet
def kl_divergence(
    p_logits: ArrayLike,
    q_logits: ArrayLike,
    axis: Axes = -1,
    *,
    temperature: float = 1.0,
    where: Mask = None,
) -> Floats:
    x, y, where, dtype = _checks.broadcast_pair(p_logits, q_logits, ("p_logits", "q_logits"), where)
    log_p, log_q = (
        _log_probabilities(_masked(each, where, -np.inf), axis, temperature, dtype)
        for each in (x, y)
    )
    p, q, d, axes = np.exp(log_p), np.exp(log_q), log_q - log_p, _axes(axis, x.ndim)
    # The terms -p d would cancel. With q - p, which sums to 0, none is negative.
    terms = np.where(d < 1, p * (np.expm1(d) - d), q - p - np.where(p == 0, 0, p * d))
    terms = np.where(d == -np.inf, np.inf, terms)
    total = terms.sum(axes, keepdims=True) * (p != 0).any(axes, keepdims=True)
    return _reduced(total, axes, dtype)


@_quiet
def top_k(
    logits: ArrayLike, k: int, axis: int = -1, *, temperature: float = 1.0, where: Mask = None
) -> tuple[ndarray, ndarray]:
    x, dtype = _logits(logits, "logits", where)
    k, axis = check_k(k, x, axis)
    x = np.atleast_1d(x)
    log_probs = _log_probabilities(x, axis, temperature, dtype)
    order = np.argsort(np.where(np.isnan(log_probs), 0, -x), axis, kind="stable")
    indices = order.take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(log_probs, indices, axis).astype(dtype), indices


@_quiet
def softmax_backward(
    grad: ArrayLike,
    probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    where: Mask = None,
    out: Out = None,
) -> ndarray:
    grad, probs, where, dtype = _checks.check_pair(grad, probs, "probs", where)
    grad = _masked(grad, where, 0) / check_temperature(temperature, dtype.itemsize)
    probs = _masked(probs, where, 0)
    mean = (grad * probs).sum(check_axis(axis, grad.ndim), keepdims=True)
    return _result(_masked(probs * (grad - mean), where, 0), dtype, out)


@_quiet
def log_softmax_backward(
    grad: ArrayLike,
    log_probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    where: Mask = None,
    out: Out = None,
) -> ndarray:
    grad, log_probs, where, dtype = _checks.check_pair(grad, log_probs, "log_probs", where)
    grad = _masked(grad, where, 0) / check_temperature(temperature, dtype.itemsize)
    probs = np.exp(_masked(log_probs, where, -np.inf))
    total = grad.sum(check_axis(axis, grad.ndim), keepdims=True)
    return _result(_masked(grad - probs * total, where, 0), dtype, out)


def one_hot(
    labels: ArrayLike, n_classes: int | None = None, *, dtype: DTypeLike = np.float64
) -> ndarray:
    labels, n_classes = _targets.check_labels(labels, n_classes)
    return (labels[..., None] == np.arange(n_classes)).astype(dtype)


def _weighted_targets(
    target: ArrayLike,
    shape: tuple[int, ...],
    axis: int,
    class_weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> ndarray:
    """A table with every option folded in: the loss is the sum of -table * log_probs."""
    checked, scale = _targets.check_targets(
        target, shape, axis, "C", FLOAT64,
        class_weight, sample_weight, label_smoothing, ignore_index, reduction,
    )  # fmt: skip
    if checked.table is not None:
        table = np.moveaxis(widened(checked.table), axis, -1).astype(FLOAT64)
    else:
        labels = np.asarray(checked.labels)[..., None]
        table = 1.0 * ((labels == np.arange(shape[axis])) & (labels != ignore_index))
    weight = 1.0 if checked.class_weight is None else checked.class_weight
    if checked.sample_weight is not None:
        weight = weight * checked.sample_weight[..., None]
    if reduction == "mean":
        total = (weight * table).sum()
        scale = 1 / total if total else 0.0
    even = table.sum(-1, keepdims=True) / shape[axis]
    return np.moveaxis(scale * weight * (table + label_smoothing * (even - table)), -1, axis)


def _loss(
    log_probs: ndarray, target: ArrayLike, axis: int, dtype: np.dtype, options: dict[str, Any]
) -> tuple[Floats, ndarray]:
    axis = check_axis(axis, log_probs.ndim)
    table = _weighted_targets(target, log_probs.shape, axis, **options)
    losses = np.where(table == 0, 0, -table * log_probs).sum(axis)
    loss = losses if options.get("reduction") == "none" else losses.sum()
    return np.asarray(loss, dtype)[()], table


@_quiet
def nll_loss(log_probs: ArrayLike, target: ArrayLike, *, axis: int = -1, **options: Any) -> Floats:
    log_probs, dtype = _logits(log_probs, "log_probs")
    loss, _ = _loss(log_probs, target, axis, dtype, options)
    return loss


def cross_entropy(logits: ArrayLike, target: ArrayLike, **options: Any) -> Floats:
    loss, _ = cross_entropy_grad(logits, target, **options)
    return loss


@_quiet
def cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    out: Out = None,
    **options: Any,
) -> tuple[Floats, ndarray]:
    logits, dtype = _logits(logits, "logits")
    log_probs = _log_probabilities(logits, axis, temperature, dtype)
    loss, table = _loss(log_probs, target, axis, dtype, options)
    mass = table.sum(axis, keepdims=True)
    grad = np.where(mass == 0, 0, mass * np.exp(log_probs) - table) / temperature
    return loss, _result(grad, dtype, out)


@_quiet
def linear_cross_entropy(
    X: Any,
    coef: ArrayLike,
    target: ArrayLike,
    *,
    intercept: ArrayLike | None = None,
    grad_coef: bool = True,
    grad_X: bool = False,
    **options: Any,
) -> LinearCrossEntropy:
    X, coef, intercept, dtype = check_layer(X, coef, intercept)
    X = widened(X) if isinstance(X, ndarray) else rows_of(X).matrix()
    coef = widened(coef).astype(FLOAT64)
    logits = X @ coef.T + (0 if intercept is None else intercept)
    loss, grad = cross_entropy_grad(logits, target, **options)
    counted = grad.any(axis=-1)  # an ignored row adds nothing, even if it holds NaN
    return LinearCrossEntropy(
        loss.astype(dtype),
        (grad[counted].T @ X[counted]).astype(dtype) if grad_coef else None,
        grad[counted].sum(axis=0).astype(dtype) if grad_coef and intercept is not None else None,
        (grad @ coef).astype(dtype) if grad_X else None,
    )


def sgd_step(
    param: ndarray,
    grad: Any,
    lr: float,
    *,
    velocity: ndarray | None = None,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> None:
    _updates.sgd_rule(lr, velocity, momentum, nesterov, weight_decay)
    state = {} if velocity is None else {"velocity": velocity}
    grad = _updates.check_step(param, grad, state)
    grad = grad + weight_decay * param if weight_decay else grad.copy()
    if velocity is not None:
        velocity[...] = momentum * velocity + grad
        grad = grad + momentum * velocity if nesterov else velocity
    param -= lr * grad


def adam_step(
    param: ndarray,
    grad: ArrayLike,
    m: ndarray,
    v: ndarray,
    step: int,
    lr: float = 1e-3,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled: bool = False,
) -> None:
    _updates.adam_rule(step, lr, betas, eps, weight_decay, decoupled)
    grad = _updates.check_step(param, grad, {"m": m, "v": v}).copy()
    mean_decay, square_decay = betas
    if decoupled:
        param *= 1 - lr * weight_decay
    elif weight_decay:
        grad += weight_decay * param
    m += (1 - mean_decay) * (grad - m)
    v += (1 - square_decay) * (grad**2 - v)
    least = np.sqrt(np.finfo(param.dtype).tiny / (1 - square_decay))  # below this, v underflows
    divisor = np.maximum(np.sqrt(v / (1 - square_decay**step)) + eps, least)
    param -= lr * (m / (1 - mean_decay**step)) / divisor


def gradient_descent(
    X: ndarray,
    labels: ndarray,
    learning_rate: float,
    epochs: int,
    *,
    batch_size: int | None = None,
    fit_intercept: bool = True,
) -> tuple[ndarray, ndarray, ndarray]:
    """Train from zeros, taking the rows in order. Returns coef, intercept and each epoch's loss."""
    n_samples, n_features = X.shape
    coef = np.zeros((labels.max() + 1, n_features), COMPUTED_IN[X.dtype])
    intercept, losses = np.zeros(len(coef), coef.dtype), np.zeros(epochs)
    batch_size = batch_size or n_samples
    for epoch in range(epochs):
        for start in range(0, n_samples, batch_size):
            rows = slice(start, start + batch_size)
            step = linear_cross_entropy(X[rows], coef, labels[rows], intercept=intercept)
            losses[epoch] += step.loss * len(labels[rows]) / n_samples
            sgd_step(coef, step.grad_coef, learning_rate)
            if fit_intercept:
                sgd_step(intercept, step.grad_intercept, learning_rate)
    return coef, intercept, losses
