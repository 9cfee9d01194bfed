"""What a fit with an L1 term promises besides its gap: the right zeros, and one of many optima."""

from collections.abc import Callable

import numpy as np

from ..._compiled import FLOAT64, vectors
from ..emphasis import scaled
from ..objective import Objective
from ..penalty import Penalty

LEVEL = 1e-4  # the slope to leave, as a share of the penalty's, so that the zeros are right

Widen = Callable[[np.ndarray], np.ndarray]  # from a working set's theta to that of all features


def settle(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The same probabilities at the least penalty, in place."""
    if not (pools := objective.design.pools).several:
        return _settle_pool(objective.penalty, theta)
    for outputs in np.split(pools.order, pools.starts[1:]):
        theta[:, outputs] = _settle_pool(objective.penalty, theta.take(outputs, axis=1))
    return theta


def _settle_pool(penalty: Penalty, theta: np.ndarray) -> np.ndarray:
    """Take from each feature's coefficients the best constant, which changes no probability.

    The median leaves the least L1 penalty. With an even number of classes so does anything
    between the middle two, and of those the nearest to the mean leaves the least sum of squares.
    That sum is all that counts for a free feature, or one in a group.
    """
    if (n_classes := theta.shape[1]) == 1:
        return theta
    centred = penalty.free
    if penalty.parts.labels is not None:
        [centred] = vectors[FLOAT64].row_peaks(theta[:-1]).nonzero()
    elif not penalty.ridge:
        peaks = vectors[FLOAT64].row_peaks(theta[:-1])
        [used] = scaled(peaks, penalty.emphasis.lasso).nonzero()
        ordered = np.sort(theta[used], axis=1)
        low, high = ordered[:, (n_classes - 1) // 2], ordered[:, n_classes // 2]
        theta[used] -= (low if n_classes % 2 else ordered.mean(axis=1).clip(low, high))[:, None]
    if len(centred):
        theta[centred] -= theta[centred].mean(axis=1, keepdims=True)
    return theta
