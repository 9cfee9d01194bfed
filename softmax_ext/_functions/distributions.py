"""What is asked of softmax's distribution, answered without building it."""

from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.checks import as_logits
from .._compiled import functions
from .._compiled.checks import check_axis, check_integer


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
