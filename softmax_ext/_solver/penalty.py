"""The penalty on the coefficients, and its part of the duality gap."""

import math
from typing import NamedTuple

import numpy as np

from .._compiled import vectors
from .._data.dense import combine, dot, norm


class Penalty(NamedTuple):
    """ridge / 2 * |coef|² + lasso * |coef|₁.

    A *slope* here is that of the loss and the ridge together: of all but the L1 term.
    """

    ridge: float
    lasso: float

    @property
    def strength(self) -> float:
        """A curvature to compare the loss's with, for rows of about unit weight."""
        return self.ridge + self.lasso * min(self.lasso, 1)

    @property
    def has_corner(self) -> bool:
        return self.lasso > 0

    def ridges(self, n_features: int) -> np.ndarray:
        """The curvature of all but the L1 term, for each feature."""
        return np.full(n_features, self.ridge)

    def add_slope(self, slope: np.ndarray, coef: np.ndarray) -> None:
        """That of all but the L1 term. It is linear, so it is also the Hessian's product."""
        if self.ridge:
            combine(1, slope, self.ridge, coef, slope)

    def value(self, coef: np.ndarray) -> float:
        value = self.ridge / 2 * dot(coef, coef) if self.ridge else 0.0
        return value + self.lasso * vectors[coef.dtype].total_size(coef) if self.lasso else value

    def steepest(self, coef: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The objective's subgradient that is nearest to zero."""
        if not self.lasso:
            return slope
        held = -slope.clip(-self.lasso, self.lasso)
        return slope + np.where(coef, self.lasso * np.sign(coef), held)

    def cost(self, error: np.ndarray, length: float, largest: float, value: float) -> float:
        """About what `gap` charges for a slope that is off by `error`, and a little more."""
        cost = math.inf
        if self.ridge:
            cost = (norm(error) + length) ** 2 / (2 * self.ridge)
        if self.lasso:
            cost = min(cost, 2 * value * (np.abs(error).max(initial=0) + largest) / self.lasso)
        return cost

    def tolerable(self, share: float, value: float) -> float:
        """The error in one slope that costs this share of the value."""
        return max(math.sqrt(2 * self.ridge * share * value), share * self.lasso)

    def gap(
        self, coef: np.ndarray, slope: np.ndarray, errors: np.ndarray, error: float, value: float
    ) -> float:
        """The most that the penalty and a plane of this slope can fall from coef to the optimum.

        The true slope may be off by `errors` in each entry, and by `error` in length. `value` is
        the objective's, which no penalty at the optimum can exceed.
        """
        if not self.lasso:
            length = norm(slope) + error
            return length * length / (2 * self.ridge)
        excess = np.maximum(np.abs(slope) + errors - self.lasso, 0)
        slack = (self.lasso + errors) * np.abs(coef) + slope * coef
        gap = float(slack.sum()) + value * float(excess.max(initial=0)) / self.lasso
        if not self.ridge:
            return gap
        # The ridge bounds what each coefficient gains from its excess, or from its whole slope.
        by_excess = slack + excess * (np.abs(coef) + excess / (2 * self.ridge))
        by_slope = (np.abs(self.steepest(coef, slope)) + errors) ** 2 / (2 * self.ridge)
        return min(gap, float(np.minimum(by_excess, by_slope).sum()))
