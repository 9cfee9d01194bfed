"""The penalty on the coefficients, and its part of the duality gap."""

import math
from typing import NamedTuple

import numpy as np

from .._compiled import vectors
from .._data.dense import combine, dot, norm
from .emphasis import EVEN, Emphasis, scaled

INTERCEPT_LINE = np.array([-1])


class Penalty(NamedTuple):
    """ridge / 2 * |coef|² + lasso * |coef|₁, with each feature's part as its emphasis has it.

    A *slope* here is that of the loss and the ridge together: of all but the L1 term. The *length*
    of some slopes, or of their errors, is taken in the terms of an even ridge.
    """

    ridge: float
    lasso: float
    emphasis: Emphasis = EVEN

    @property
    def strength(self) -> float:
        """A curvature to compare the loss's with, for rows of about unit weight."""
        return self.ridge + self.lasso * min(self.lasso, 1)

    @property
    def has_corner(self) -> bool:
        return self.lasso > 0

    @property
    def free(self) -> np.ndarray:
        """The features that have no penalty, though others do."""
        return self.emphasis.free

    @property
    def free_lines(self) -> np.ndarray:
        """Of theta: those of the free features, and the intercept's."""
        return np.append(self.free, -1) if len(self.free) else INTERCEPT_LINE

    def select(self, features: np.ndarray) -> "Penalty":
        return self._replace(emphasis=self.emphasis.select(features))

    def ridges(self, n_features: int) -> np.ndarray:
        """The curvature of all but the L1 term, for each feature."""
        return scaled(np.full(n_features, float(self.ridge)), self.emphasis.ridge)

    @property
    def lassos(self) -> float | np.ndarray:
        """The L1 term's weights, in a shape that broadcasts against coef."""
        factors = self.emphasis.lasso
        return self.lasso if factors is None else self.lasso * factors[:, None]

    def add_slope(self, slope: np.ndarray, coef: np.ndarray, tether: float = 0.0) -> None:
        """That of all but the L1 term. It is linear, so it is also the Hessian's product."""
        if ridge := self.ridge + tether:
            combine(1, slope, ridge, scaled(coef, self.emphasis.ridge), slope)

    def square(self, coef: np.ndarray) -> float:
        """What the ridge is charged on."""
        return dot(coef, scaled(coef, self.emphasis.ridge))

    def value(self, coef: np.ndarray) -> float:
        value = self.ridge / 2 * self.square(coef) if self.ridge else 0.0
        if self.lasso:
            value += self.lasso * vectors[coef.dtype].total_size(scaled(coef, self.emphasis.lasso))
        return value

    def length(self, slopes: np.ndarray) -> float:
        return norm(scaled(slopes, self.emphasis.per_root_ridge))

    def share_of_lasso(self, slopes: np.ndarray) -> np.ndarray:
        """Each slope over that of its feature's L1 term, or 0 if it has none."""
        return scaled(slopes, self.emphasis.per_lasso) / self.lasso

    def steepest(self, coef: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The objective's subgradient that is nearest to zero."""
        if not self.lasso:
            return slope
        lassos = self.lassos
        return slope + np.where(coef, lassos * np.sign(coef), -slope.clip(-lassos, lassos))

    def cost(self, error: np.ndarray, length: float, share: float, value: float) -> float:
        """About what `gap` charges for a slope that is off by `error`, and a little more.

        That is by a further `length`, and a further `share` of the L1 term's slope.
        """
        cost = math.inf
        if self.ridge:
            cost = (self.length(error) + length) ** 2 / (2 * self.ridge)
        if self.lasso:
            share += np.abs(self.share_of_lasso(error)).max(initial=0)
            cost = min(cost, 2 * value * share)
        return cost

    def tolerable(self, share: float, value: float) -> float:
        """The error in one slope that costs this share of the value, under an even emphasis."""
        return max(math.sqrt(2 * self.ridge * share * value), share * self.lasso)

    def gap(
        self, coef: np.ndarray, slope: np.ndarray, errors: np.ndarray, error: float, value: float
    ) -> float:
        """The most that the penalty and a plane of this slope can fall from coef to the optimum.

        The true slope may be off by `errors` in each entry, and by `error` in length. `value` is
        the objective's, which no penalty at the optimum can exceed. The free features' slopes are
        taken to be 0: the caller must have cancelled them.
        """
        if not self.lasso:
            length = self.length(slope) + error
            return length * length / (2 * self.ridge)
        lassos, per_ridge = self.lassos, self.emphasis.per_ridge
        excess = np.maximum(np.abs(slope) + errors - lassos, 0)
        slack = (lassos + errors) * np.abs(coef) + slope * coef
        slack[self.free] = 0
        gap = float(slack.sum()) + value * float(self.share_of_lasso(excess).max(initial=0))
        if not self.ridge:
            return gap
        # The ridge bounds what each coefficient gains from its excess, or from its whole slope.
        by_excess = slack + excess * (np.abs(coef) + scaled(excess, per_ridge) / (2 * self.ridge))
        squares = (np.abs(self.steepest(coef, slope)) + errors) ** 2
        by_slope = scaled(squares, per_ridge) / (2 * self.ridge)
        return min(gap, float(np.minimum(by_excess, by_slope).sum()))
