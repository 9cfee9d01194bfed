"""What is asked of softmax's distribution, answered without building it."""

from typing import Any

from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.checks import Axes, as_logits, broadcast_pair
from .._compiled import functions
from .._compiled.checks import check_axis, check_integer, is_like, is_readable


def entropy(
    logits: ArrayLike, axis: Axes = -1, *, temperature: float = 1.0, where: ArrayLike | None = None
) -> Any:
    """The entropy of ``softmax(logits)`` in nats, accurate even for a near-certain row.

    Parameters
    ----------
    logits, axis, temperature, where
        As for `softmax`.

    Returns
    -------
    ndarray or scalar
        The shape of `logits` without `axis`. A row of only ``-inf`` gives 0.

    Examples
    --------
    >>> sx.entropy([[0.0, 0.0], [0.0, -40.0]])
    array([6.93147181e-01, 1.74182524e-16])
    """
    x, where = as_logits(logits, "logits", where)
    return functions[x.dtype].information(x, None, axis, temperature, where)


def kl_divergence(
    p_logits: ArrayLike,
    q_logits: ArrayLike,
    axis: Axes = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
) -> Any:
    """``sum(p * log(p / q))`` for each row, where p and q are the softmax of these logits.

    It is never negative, is 0 for equal rows, and stays accurate when they are close.

    Parameters
    ----------
    p_logits, q_logits : array_like
        Logits or log-probabilities, broadcast together. The result has the wider of their types.
    axis, temperature, where
        As for `softmax`, and applied to both.

    Returns
    -------
    ndarray or scalar
        The shape of the logits without `axis`, in nats. It is ``inf`` where q excludes a class
        that p allows.

    Examples
    --------
    >>> sx.kl_divergence([[0.0, 0.0], [0.0, -np.inf]], [0.0, 2e-6])
    array([5.00000000e-13, 6.93148181e-01])
    """
    if where is None and is_readable(p_logits) and is_like(q_logits, p_logits):
        return functions[p_logits.dtype].information(p_logits, q_logits, axis, temperature, None)
    p, q, where, dtype = broadcast_pair(p_logits, q_logits, ("p_logits", "q_logits"), where)
    return functions[dtype].information(p, q, axis, temperature, where)


def top_k(
    logits: ArrayLike,
    k: int,
    axis: int = -1,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
) -> tuple[ndarray, ndarray]:
    """The `k` likeliest classes of each row, best first. Ties go to the lowest index.

    Parameters
    ----------
    logits, temperature, where
        As for `softmax`.
    k : int
        From 0 to the length of the axis.
    axis : int, default -1
        The axis of the classes.

    Returns
    -------
    log_probs : ndarray
        Their entries in the `log_softmax` of the whole row. The shape of `logits`, with `k`
        along `axis`. Hidden classes come last, with ``-inf``.
    indices : ndarray of int64
        Their positions along `axis`, in the same shape.

    Examples
    --------
    >>> log_probs, indices = sx.top_k(np.log([0.1, 0.6, 0.3]), 2)
    >>> np.exp(log_probs), indices.tolist()
    (array([0.6, 0.3]), [1, 2])
    """
    x, where = as_logits(logits, "logits", where)
    k, axis = check_k(k, x, axis)
    return functions[x.dtype].top_k(x if x.ndim else x[None], k, axis, temperature, where)


def check_k(k: int, x: ndarray, axis: int) -> tuple[int, int]:
    """`k`, and the axis counted from the front."""
    k, axis = check_integer(k, "k", 0), check_axis(axis, x.ndim)
    n_classes = x.shape[axis] if x.ndim else 1
    if k > n_classes:
        raise ValueError(f"k is {k}, but logits has only {n_classes} entries along axis {axis}")
    return k, axis
