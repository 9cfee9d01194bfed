"""Softmax, its logarithm and normaliser, and their backward passes."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ._checks import (
    Axes,
    as_logits,
    axis_bits,
    check_axis,
    check_pair,
    check_temperature,
    check_writable,
)
from ._compiled import COMPUTED_IN, FLOAT32, FLOAT64, functions

# These take an ndarray of their own type, an int axis and a float temperature straight to the
# kernel, and return None for anything else. The full checks would outlast a small call.
_PLAIN = functions[FLOAT32].plain, functions[FLOAT64].plain
_SOFTMAX, _LOG_SOFTMAX, _LOGSUMEXP = range(3)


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
    return _normalise(_SOFTMAX, x, axis, temperature, where, out)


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
    return _normalise(_LOG_SOFTMAX, x, axis, temperature, where, out)


def logsumexp(
    x: ArrayLike, axis: Axes = -1, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Any:
    """``log(sum(exp(x)))``, without overflow.

    Parameters
    ----------
    x, axis, where
        As for `softmax`.
    keepdims : bool, default False
        Keep the summed axes, with length 1.

    Returns
    -------
    ndarray or scalar
        The shape of `x` without `axis`. The sum of nothing gives ``-inf``.

    Examples
    --------
    >>> sx.logsumexp([[0.0, 0.0], [1000.0, 0.0]]).round(4).tolist()
    [0.6931, 1000.0]
    """
    if where is None and not keepdims and type(x) is ndarray:
        result = _PLAIN[x.itemsize == 8](_LOGSUMEXP, x, None, axis, 1.0)
        if result is not None:
            return result
    x, where = as_logits(x, "x", where)
    reduced = axis_bits(axis, x.ndim)
    result = functions[x.dtype].logsumexp(x, reduced, where)
    if keepdims:
        return result.reshape([1 if reduced >> i & 1 else n for i, n in enumerate(x.shape)])
    return result


def softmax_backward(
    grad: ArrayLike,
    probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    out: ndarray | None = None,
) -> ndarray:
    """Carry a gradient back through `softmax`.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the probabilities.
    probs : array_like
        What `softmax` returned, of the same shape.
    axis, temperature
        As they were given to `softmax`; `axis` is one integer.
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
    return _backward(grad, probs, "probs", axis, False, temperature, out)


def log_softmax_backward(
    grad: ArrayLike,
    log_probs: ArrayLike,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    out: ndarray | None = None,
) -> ndarray:
    """Carry a gradient back through `log_softmax`.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the log-probabilities.
    log_probs : array_like
        What `log_softmax` returned, of the same shape.
    axis, temperature, out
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
    return _backward(grad, log_probs, "log_probs", axis, True, temperature, out)


def _normalise(
    operation: int, x: Any, axis: Axes, temperature: float, where: Any, out: ndarray | None
) -> ndarray:
    if where is None and out is None and type(x) is ndarray:
        result: ndarray = _PLAIN[x.itemsize == 8](operation, x, None, axis, temperature)
        if result is not None:
            return result
    x, where = as_logits(x, "x", where)
    reduced, temperature = axis_bits(axis, x.ndim), check_temperature(temperature, x.dtype)
    direct = usable_output(out, COMPUTED_IN[x.dtype], (x,), (where,))
    result = functions[x.dtype].softmax(x, reduced, operation, temperature, where, direct)
    return deliver(result, out)


def _backward(
    grad: Any, y: Any, name: str, axis: int, log: bool, temperature: float, out: ndarray | None
) -> ndarray:
    if out is None and type(grad) is type(y) is ndarray:
        result: ndarray = _PLAIN[grad.itemsize == 8](log, grad, y, axis, temperature)
        if result is not None:
            return result
    grad, y, dtype = check_pair(grad, y, name)
    axis, temperature = check_axis(axis, y.ndim), check_temperature(temperature, dtype)
    direct = usable_output(out, dtype, (grad, y), ())
    return deliver(functions[dtype].backward(grad, y, axis, log, temperature, direct), out)


def usable_output(
    out: ndarray | None, dtype: np.dtype, replaceable: tuple[Any, ...], needed: tuple[Any, ...]
) -> ndarray | None:
    """Check `out`, and return it if a kernel may write there as it goes.

    A kernel may overwrite a `replaceable` input entry for entry, but must leave the rest.
    """
    if out is None:
        return None
    check_writable(out, "out", replaceable[0].shape, dtype)
    for array in (*(a for a in replaceable if not _same_entries(a, out)), *needed):
        if array is not None and np.may_share_memory(array, out):
            return None
    return out if out.flags.aligned else None


def _same_entries(a: ndarray, b: ndarray) -> bool:
    return a is b or (np.may_share_memory(a, b) and a.__array_interface__ == b.__array_interface__)


def deliver(result: ndarray, out: ndarray | None) -> ndarray:
    if out is None or out is result:
        return result
    out[...] = result
    return out
