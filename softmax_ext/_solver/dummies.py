"""Whole sets of dummies, as one-hot encoding makes them, each of which adds up to the intercept.

Raising a set's coefficients and lowering the intercept changes no logit. Only the ridge gives that
move any curvature, which a diagonal overstates by about the number of rows.
"""

import numpy as np
from numpy import ndarray

from .._data.classes import few_weighted_rows
from .._data.shard import Shard
from .objective import Objective
from .preconditioners import Inverse

CLOSE = 1e-7  # for sums over rows that would be equal but for rounding
CHECKED_ROWS = 16  # columns that add up only by chance pass each with a chance of about 1/e


class Dummies:
    """The exact inverse of the Hessian along those moves, to add to a preconditioner."""

    def __init__(self, objective: Objective, members: ndarray, sizes: ndarray) -> None:
        """`members` are the features of each set in turn, and `sizes` their numbers."""
        columns = objective.columns
        self.members, self.sizes, self.starts = members, sizes, sizes.cumsum() - sizes
        self.moves = 1 / (columns.high - columns.low)[members, None]
        self.intercepts = -self._sums(self.moves * columns.mean[members, None])
        self.ridges = objective.ridges[members, None]

    def _sums(self, lines: ndarray) -> ndarray:
        return np.add.reduceat(lines, self.starts)

    def solve_with(self, rest: Inverse, ridges: ndarray | None, right: ndarray) -> ndarray:
        """`ridges` are any further ones, on each coefficient."""
        all_ridges = self.ridges if ridges is None else self.ridges + ridges[self.members]
        slopes = self._sums(self.moves * right[self.members]) + self.intercepts * right[-1]
        lengths = slopes / self._sums(self.moves**2 * all_ridges)
        out = rest(right)
        out[self.members] += self.moves * lengths.repeat(self.sizes, axis=0)
        out[-1] += (self.intercepts * lengths).sum(axis=0)
        return out


def find_dummies(objective: Objective) -> Dummies | None:
    """Runs of two-valued columns whose shares of the rows add up to 1. A miss only costs time."""
    mean, variance, low, high, _ = objective.columns
    widest = (mean - low) * (high - mean)  # the variance of a column with only those two values
    [features] = ((widest > 0) & (variance > (1 - CLOSE) * widest)).nonzero()
    totals = np.append(0, ((mean - low)[features] / (high - low)[features]).cumsum())
    ends = totals.searchsorted(totals + (1 - CLOSE)).clip(max=len(features))
    [starts] = (np.abs(totals[ends] - totals - 1) < CLOSE).nonzero()
    if not len(starts):
        return None
    rows = objective.data.gather(_some_rows, features, merge=lambda a, b: a if len(a) else b)
    ones = np.zeros((len(rows), len(totals)), np.int32)
    np.cumsum(rows > ((low + high) / 2)[features], axis=1, out=ones[:, 1:])
    sets, taken = [], 0
    for start in starts[(ones[:, ends[starts]] - ones[:, starts] == 1).all(axis=0)]:
        members = features[start : ends[start]]
        if start >= taken and objective.ridges[members].any():
            sets.append(members)
            taken = ends[start]
    if not sets:
        return None
    return Dummies(objective, np.concatenate(sets), np.array([len(each) for each in sets]))


def _some_rows(shard: Shard, features: ndarray) -> ndarray:
    return few_weighted_rows(shard, CHECKED_ROWS).take(slice(None), features)
