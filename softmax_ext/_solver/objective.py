"""The penalised loss, its derivatives, and bounds on the distance to its minimum."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._compiled import FLOAT32, FLOAT64, vectors
from .._data import Columns, Data, Position, Shard


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return vectors[a.dtype].dot(a, b)


def combine(
    alpha: float, a: np.ndarray, beta: float, b: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """alpha * a + beta * b."""
    return vectors[a.dtype].combine(alpha, a, beta, b, np.empty_like(a) if out is None else out)


class Point(NamedTuple):
    at: Position
    value: float
    gradient: np.ndarray  # of all but the L1 term
    variances: np.ndarray  # each output's sum of weight * p (1 - p)
    exact: "Point | None" = None  # the true one, if this is of a rounded objective

    @property
    def theta(self) -> np.ndarray:
        return self.at.theta


class Objective:
    """scale * summed cross-entropy + ridge / 2 * |coef|² + lasso * |coef|₁."""

    def __init__(
        self,
        data: Data,
        columns: Columns,
        n_outputs: int,
        fit_intercept: bool,
        scale: float,
        ridge: float,
        lasso: float,
        budget: float,
        offset_square: float,
    ) -> None:
        self.data, self.columns, self.fit_intercept = data, columns, fit_intercept
        self.scale, self.ridge, self.lasso, self.budget = scale, ridge, lasso, budget
        self.offset_square = offset_square
        self.shape = data.n_features + 1, n_outputs
        # Adding one vector to every class changes no probability. Without an L1 term the
        # optimum has rows that sum to zero, so steps keep to that.
        self.sums_to_zero = n_outputs > 1 and not lasso
        self.mean, self.variance = columns.spread(fit_intercept)
        self.row_square = float(self.variance.sum() + self.mean @ self.mean)

    def select(self, features: np.ndarray) -> "Objective":
        """The objective with all other features held at 0."""
        return Objective(
            self.data.map(Shard.with_features, features), self.columns.select(features),
            self.shape[1], self.fit_intercept, self.scale, self.ridge, self.lasso, self.budget,
            self.offset_square,
        )  # fmt: skip

    def evaluate(self, theta: np.ndarray, damping: float = 0.0) -> Point:
        at = Position(theta, self.scale, damping)
        value, gradient, variances = self.data.gather(Shard.evaluate, at)
        coef = theta[:-1]
        if self.ridge:
            value += self.ridge / 2 * dot(coef, coef)
        if self.lasso:
            value += self.lasso * float(np.abs(coef).sum())
        variances = np.maximum(variances[-self.shape[1] :], 1e-30)
        return Point(at, value, self._with_ridge(gradient, theta), variances)

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        product = self.data.gather(Shard.curvature, point.at, direction)
        return self._with_ridge(product, direction)

    def reach(self, point: Point, step: np.ndarray) -> float:
        return self.data.gather(Shard.reach, point.at, step, merge=max)

    def centroids(self, point: Point, dtype: np.dtype) -> np.ndarray:
        """For each output, the mean of the rows that give it curvature: (features, outputs)."""
        if not self.fit_intercept:
            return np.zeros((self.shape[0] - 1, self.shape[1]), dtype)
        sums = self.data.gather(Shard.centroid_sums, point.at, dtype)
        sums[:-1] /= np.maximum(sums[-1], 1e-30)
        return sums[:-1]

    def diagonal(self, point: Point, centroids: np.ndarray) -> np.ndarray:
        """The Hessian's diagonal for features measured from the centroids: exact for sparse X."""
        rough = np.outer(self.variance, point.variances)
        if self.data.sparse:
            squares = self.data.gather(Shard.square_sums, point.at, centroids.dtype)
            if squares is not None:
                rough = np.maximum(
                    squares[:-1] - point.variances * centroids**2, 1e-6 * squares[:-1]
                )
        return rough + self.ridge

    def grams(
        self, point: Point, pairs: np.ndarray, n_samples: float, dtype: np.dtype
    ) -> np.ndarray:
        share = n_samples / self.data.n_rows
        standard = self._standard if share < 1 else None
        return self.data.gather(Shard.grams, point.at, pairs, share, standard, dtype)

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        # A column too small to outweigh the ridge does not make a row matter.
        floor = self.ridge / self.data.n_rows + 1e-300
        return self.mean, (self.variance > 0) / np.sqrt(self.variance + floor)

    def _with_ridge(self, derivative: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self.ridge:
            combine(1, derivative[:-1], self.ridge, theta[:-1], derivative[:-1])
        if not self.fit_intercept:
            derivative[-1] = 0
        return derivative

    def step_precision(self, point: Point) -> np.dtype:
        """float32 where it saves time and the ridge is well above its rounding errors.

        Only Newton's equations are solved in it. Values and gradients are always float64.
        """
        data = self.data
        worthwhile = data.n_rows * (data.per_row + 20) * self.shape[1] > 2e6
        length = self.row_square + self.offset_square  # rows are rounded before they are shifted
        in_range = 1e-12 < self.ridge < 1e12 and length < 1e12
        conditioned = point.variances.max() * length < 1e7 * self.ridge
        return FLOAT32 if worthwhile and in_range and conditioned else FLOAT64

    def steepest_slope(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The subgradient nearest to zero."""
        slope = gradient.copy()
        coef, part = theta[:-1], slope[:-1]
        part += np.where(coef, self.lasso * np.sign(coef), -part.clip(-self.lasso, self.lasso))
        return slope

    def ridge_bound(self, point: Point, slope: np.ndarray) -> float:
        """The most that any move can gain where the objective has this slope.

        The ridge alone curves the objective by enough to give it. The intercept has no ridge,
        so its slope is charged as if it acted through the longest rows, and for its own curvature.
        """
        if not self.ridge:
            return math.inf
        on_coef, on_intercept = slope[:-1], slope[-1].astype(FLOAT64, copy=False)
        length = math.sqrt(dot(on_coef, on_coef))
        length += math.sqrt(self.row_square * dot(on_intercept, on_intercept))
        return length * length / (2 * self.ridge) + 2 * dot(
            on_intercept, on_intercept / point.variances
        )

    def gap_bound(self, point: Point) -> float:
        """An upper bound on the distance to the least value."""
        if not self.lasso:
            return self.ridge_bound(point, point.gradient)
        # The tangent plane lies below the smooth part, and lasso * |optimum|₁ <= value.
        coef, gradient = point.theta[:-1], point.gradient[:-1]
        excess = max(gradient.max(initial=0), -gradient.min(initial=0)) / self.lasso - 1
        bound = dot(gradient, coef) + self.lasso * np.abs(coef).sum() + point.value * max(excess, 0)
        bound += np.abs(point.gradient[-1]).sum() * (1 + np.abs(point.theta[-1]).max())
        if self.ridge:
            return min(
                bound, self.ridge_bound(point, self.steepest_slope(point.theta, point.gradient))
            )
        return float(bound)
