"""Softmax, its logarithm and normaliser, and their backward passes."""

from typing import Any

from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.checks import Axes, as_logits, check_pair, check_weighted
from .._compiled import COMPUTED_IN, functions
from .._compiled.checks import deliver, is_like, is_readable, usable_output

# Each function hands a usual call straight to its kernel, which checks the axis and temperature.
# Keywords would add a tenth to a small call's time, so those calls have none.


def softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Turn logits into probabilities: ``exp(x / temperature)``, scaled to sum to 1.

    Parameters
    ----------
    x : array_like
        Logits. float32 and float16 give float32; other types give float64.
    axis : int, tuple of int or None, default -1
        The axes that sum to 1. None means all of them.
    temperature : float, default 1.0
        A positive divisor of the logits.
    where : array_like of bool, optional
        Broadcast against `x`. False entries count as ``-inf``.
    out : ndarray, optional
        Receives the result, and may be `x`.

    Returns
    -------
    ndarray
        The shape of `x`. A row of only ``-inf`` gives zeros.

    Examples
    --------
    >>> sx.softmax([1000.0, 1001.0, 1002.0])
    array([0.09003057, 0.24472847, 0.66524096])
    >>> sx.softmax([1.0, 5.0, 1.0], where=[True, False, True])
    array([0.5, 0. , 0.5])
    """
    if where is None and out is None and is_readable(x):
        return functions[x.dtype].softmax(x, axis, temperature, False)
    return _normalise(x, axis, temperature, where, out, log=False)


def log_softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """The logarithm of `softmax`, accurate for probabilities near 0 and near 1.

    Parameters
    ----------
    x, axis, temperature, where, out
        As for `softmax`.

    Returns
    -------
    ndarray
        The shape of `x`.

    Examples
    --------
    >>> sx.log_softmax([0.0, -40.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    if where is None and out is None and is_readable(x):
        return functions[x.dtype].softmax(x, axis, temperature, True)
    return _normalise(x, axis, temperature, where, out, log=True)


def logsumexp(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    b: ArrayLike | None = None,
    return_sign: bool = False,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """``log(sum(b * exp(x)))``, without overflow.

    Parameters
    ----------
    x, axis, where
        As for `softmax`.
    b : array_like, optional
        Weights of either sign, broadcast together with `x`. A weight of 0 hides its entry.
    return_sign : bool, default False
        Take the logarithm of the sum's absolute value, and return its sign too. Otherwise a
        negative sum gives NaN.
    keepdims : bool, default False
        Keep the summed axes, with length 1.

    Returns
    -------
    ndarray or scalar
        The shape of `x` without `axis`. The sum of nothing gives ``-inf``.
    sign : ndarray or scalar
        Only with `return_sign`: 1, -1, 0 or NaN, in the same shape.

    Examples
    --------
    >>> sx.logsumexp([[0.0, 0.0], [1000.0, 0.0]]).round(4).tolist()
    [0.6931, 1000.0]
    >>> size, sign = sx.logsumexp([1000.0, 1000.0], b=[1, -2], return_sign=True)
    >>> float(size), float(sign)
    (1000.0, -1.0)
    """
    if b is None and not return_sign:
        if where is None and is_readable(x):
            return functions[x.dtype].logsumexp(x, axis, keepdims)
        x, where = as_logits(x, "x", where)
        return functions[x.dtype].logsumexp(x, axis, keepdims, where)
    x, b, where, dtype = check_weighted(x, b, where)
    return functions[dtype].logsumexp(x, axis, keepdims, where, b, return_sign)


def softmax_backward(
    grad: ArrayLike,
    probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Carry a gradient back through `softmax`.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the probabilities.
    probs : array_like
        What `softmax` returned, of the same shape.
    axis, temperature, where
        As they were given to `softmax`; `axis` is one integer. Hidden entries add nothing,
        whatever they hold, and get 0.
    out : ndarray, optional
        Receives the result, and may be either input.

    Returns
    -------
    ndarray
        The gradient with respect to the logits.

    Examples
    --------
    >>> sx.softmax_backward([1.0, 0.0], [0.5, 0.5])
    array([ 0.25, -0.25])
    """
    if where is None and out is None and is_readable(grad) and is_like(probs, grad):
        return functions[grad.dtype].backward(grad, probs, axis, temperature, False)
    return _backward(grad, probs, axis, temperature, where, out, log=False)


def log_softmax_backward(
    grad: ArrayLike,
    log_probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Carry a gradient back through `log_softmax`.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the log-probabilities.
    log_probs : array_like
        What `log_softmax` returned, of the same shape.
    axis, temperature, where, out
        As for `softmax_backward`.

    Returns
    -------
    ndarray
        The gradient with respect to the logits.

    Examples
    --------
    >>> sx.log_softmax_backward([1.0, 0.0], sx.log_softmax([3.0, 3.0]))
    array([ 0.5, -0.5])
    """
    if where is None and out is None and is_readable(grad) and is_like(log_probs, grad):
        return functions[grad.dtype].backward(grad, log_probs, axis, temperature, True)
    return _backward(grad, log_probs, axis, temperature, where, out, log=True)


def _normalise(
    x: ArrayLike,
    axis: Axes,
    temperature: float,
    where: ArrayLike | None,
    out: ndarray | None,
    log: bool,
) -> ndarray:
    x, where = as_logits(x, "x", where)
    direct = usable_output(out, COMPUTED_IN[x.dtype], (x,), (where,))
    return deliver(functions[x.dtype].softmax(x, axis, temperature, log, where, direct), out)


def _backward(
    grad: ArrayLike,
    y: ArrayLike,
    axis: int,
    temperature: float,
    where: ArrayLike | None,
    out: ndarray | None,
    log: bool,
) -> ndarray:
    grad, y, where, dtype = check_pair(grad, y, "log_probs" if log else "probs", where)
    direct = usable_output(out, dtype, (grad, y), (where,))
    return deliver(functions[dtype].backward(grad, y, axis, temperature, log, where, direct), out)
