"""The penalty on the coefficients, and its part of the duality gap."""

import math
from typing import NamedTuple

import numpy as np

from .._data.dense import combine, dot, norm
from .emphasis import EVEN, Emphasis, scaled
from .parts import Parts

INTERCEPT_LINE = np.array([-1])


class Penalty(NamedTuple):
    """ridge / 2 * |coef|² + lasso * |coef|₁, with each feature's part as its emphasis has it.

    The L1 term is a sum of the lengths of its `parts`, which are single coefficients or groups.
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

    @property
    def parts(self) -> Parts:
        return self.emphasis.parts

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
            value += self.lasso * self.parts.total_length(scaled(coef, self.emphasis.lasso))
        return value

    def length(self, slopes: np.ndarray) -> float:
        return norm(scaled(slopes, self.emphasis.per_root_ridge))

    def share_of_lasso(self, slopes: np.ndarray) -> np.ndarray:
        """Each slope over that of its feature's L1 term, or 0 if it has none."""
        return scaled(slopes, self.emphasis.per_lasso) / self.lasso

    def pulls(self, slopes: np.ndarray) -> np.ndarray:
        """For each feature, the share of the L1 term that would just hold it at 0."""
        return self.parts.longest(scaled(slopes, self.emphasis.per_lasso)) / self.lasso

    def signs(self, coef: np.ndarray) -> np.ndarray:
        """What the L1 term sees of coef, with each part's length made 1, or left at 0."""
        seen = scaled(coef, self.emphasis.lasso)
        lengths = self.parts.lengths(seen)
        return seen / self.parts.spread(np.where(lengths, lengths, 1))

    def excess(self, slopes: np.ndarray) -> np.ndarray:
        """What is left of each part's slopes once the L1 term has balanced all that it can."""
        pulls = self.parts.lengths(self.share_of_lasso(slopes))
        return slopes * self.parts.spread(1 - 1 / np.maximum(pulls, 1))

    def steepest(self, coef: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The subgradient that is nearest to zero, for the features that have an L1 term."""
        signs = self.signs(coef)
        in_use = self.parts.spread(self.parts.lengths(signs))
        return np.where(in_use, slope + self.lassos * signs, self.excess(slope))

    def cost(self, error: np.ndarray, length: float, share: float, value: float) -> float:
        """About what `gap` charges for a slope that is off by `error`, and a little more.

        That is by a further `length`, and a further `share` of the L1 term's slope.
        """
        cost = math.inf
        if self.ridge:
            cost = (self.length(error) + length) ** 2 / (2 * self.ridge)
        if self.lasso:
            share += self.pulls(error).max(initial=0)
            cost = min(cost, 2 * value * share)
        return cost

    def cost_of_gradient(self, gradient: np.ndarray, value: float) -> float:
        """The same for a whole gradient, whose last line is the intercept's."""
        return self.cost(gradient[:-1], norm(gradient[-1]), 0, value)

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
        parts, per_ridge = self.parts, self.emphasis.per_ridge
        sizes, bounds = np.abs(coef), np.abs(slope) + errors
        plane = errors * sizes + slope * coef
        plane[self.free] = 0
        slack = parts.lengths(self.lassos * coef) + parts.sums(plane)
        gap = float(slack.sum()) + value * (float(self.pulls(bounds).max(initial=1)) - 1)
        if not self.ridge:
            return gap
        # The ridge bounds what each part gains from its excess, or from its whole slope.
        excess = self.excess(bounds)
        by_excess = parts.sums(excess * (sizes + scaled(excess, per_ridge) / (2 * self.ridge)))
        squares = (np.abs(self.steepest(coef, slope)) + errors) ** 2
        by_slope = parts.sums(scaled(squares, per_ridge)) / (2 * self.ridge)
        return min(gap, float(np.minimum(slack + by_excess, by_slope).sum()))
