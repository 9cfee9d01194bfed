"""An L2 penalty on far fewer rows than columns, where CG proves slow, as it does on spectra.

The optimum lies in the span of the rows. Rotated onto that, X has no more columns than rows, and
the upper rungs of the ladder are within reach. The proof there is carried back to X itself.
"""

import math

import numpy as np

from ..._arrays.rows import rows_of
from ..._data.dense import EPSILON, norm, orthonormal, product, row_norms
from ..._data.shard import Shard
from ..costs import MULTIPLY_ADD
from ..emphasis import EVEN, Emphasis, scaled
from ..ladder import Handover, dominant_features
from ..newton import Iterate, Iterates, minimise
from ..objective import FIRST_LOOK, Objective
from ..point import Point

BATCH = 32  # rows to orthogonalise against all earlier ones at once
SET_UP = 2e6  # nanoseconds that the move to the span takes, however small X is


def minimise_l2(
    objective: Objective, point: Point, tol: float, handover: Handover | None
) -> Iterates:
    """`minimise`, moving to the rows' span once CG has cost as much as that would."""
    data = objective.design.data
    n_values = data.n_rows * data.n_features
    wide = 2 * data.n_rows <= data.n_features and 32 * n_values <= objective.budget
    if wide and isinstance(data, Shard) and not data.sparse:
        theta, cost = point.theta, SET_UP + 200 * MULTIPLY_ADD * n_values * (data.n_rows + 200)
        for iterate in minimise(objective, point, tol, allowance=cost):
            theta = iterate.theta
            yield iterate
        span = RowSpan(objective, data)
        point, floor = span.objective.evaluate(span.rotated(theta)), 0.0
        for iterate in minimise(span.objective, point, tol / 2):
            theta, floor = span.unrotated(iterate.theta), span.floor(iterate)
            if floor <= 0:
                yield Iterate(theta, iterate.value)
        point = objective.evaluate(theta)
        gap = max(point.value - floor, 0) + objective.value_error(point)
        yield Iterate(theta, point.value, gap)
    yield from minimise(objective, point, tol, handover=handover)


class RowSpan:
    """X as Z Q + E, where Q has orthonormal rows and E is rounding. Some columns stay out."""

    def __init__(self, objective: Objective, data: Shard) -> None:
        self.shape, self.ridge = objective.shape, objective.penalty.ridge
        self.kept = objective.with_free_features(dominant_features(objective))
        if len(objective.basis.features) < FIRST_LOOK:
            self.kept = np.union1d(self.kept, objective.basis.features)
        self.others = np.setdiff1d(np.arange(data.n_features), self.kept)
        emphasis = objective.penalty.emphasis
        self.scales = emphasis.select(self.others).per_root_ridge  # which make the ridge even
        X = data.rows.take(slice(None), self.others)
        if self.scales is not None:
            X *= self.scales
        self.axes = _axes_of(X)
        Z = product(X, self.axes.T)
        self.skew = norm(product(self.axes, self.axes.T) - np.eye(len(self.axes)))
        lost = row_norms(X - product(Z, self.axes)) + 4 * EPSILON * row_norms(X)
        self.lost = float(lost.max())  # the longest row of E
        values = np.zeros((data.rows.n_stored, len(self.kept) + Z.shape[1]))
        values[data.rows.positions] = np.c_[data.rows.take(slice(None), self.kept), Z]
        rows = rows_of(values)._replace(chosen=data.rows.chosen)
        if emphasis is not EVEN:
            kept, ones = emphasis.select(self.kept), np.ones(Z.shape[1])
            emphasis = Emphasis(np.r_[kept.factors, ones], np.r_[kept.units, ones])
        self.objective = objective.for_columns(data.with_rows(rows), emphasis)

    def rotated(self, theta: np.ndarray) -> np.ndarray:
        others = scaled(theta[self.others], None if self.scales is None else 1 / self.scales)
        return np.r_[theta[self.kept], product(self.axes, others), theta[-1:]]

    def unrotated(self, rotated: np.ndarray) -> np.ndarray:
        theta, n_kept = np.empty(self.shape), len(self.kept)
        theta[self.kept], theta[-1] = rotated[:n_kept], rotated[-1]
        theta[self.others] = scaled(product(self.axes.T, rotated[n_kept:-1]), self.scales)
        return theta

    def floor(self, iterate: Iterate) -> float:
        """What a proof in the span says of the least value on X itself."""
        # Moving a row's logits by at most t changes its loss by a factor of at most exp(2 t).
        moved = self.lost * math.sqrt(2 * iterate.value / self.ridge)
        return max(iterate.value - iterate.gap, 0) * max(1 - 2 * moved - self.skew, 0)


def _axes_of(X: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span X's, by Gram-Schmidt in batches, each done twice."""
    axes, count = np.empty_like(X), 0
    for start in range(0, len(X), BATCH):
        batch = X[start : start + BATCH]
        for least in 0, 0.5:  # a unit vector that loses half its length again was only rounding
            batch = batch - product(product(batch, axes[:count].T), axes[:count])
            batch = orthonormal(batch, least)
            batch = batch[batch.any(axis=1)]
        axes[count : count + len(batch)] = batch
        count += len(batch)
    return axes[:count]
