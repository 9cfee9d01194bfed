"""The L1 term with its corner rounded off, as an interior-point method sees it.

|w| becomes r - width * log(r + width), where r = sqrt(w² + width²). Its slope stays inside ±1,
and its minimum is within `width` times the L1 weight of the true one, for each coefficient. Its
curvature acts as a ridge of each coefficient's own, so Newton's method for L2 applies. That
curvature comes from a running estimate of the slopes (the primal-dual method), which keeps the
steps whole as the width shrinks. Under an emphasis, w is what the L1 term sees of a coefficient.

For a group, |w| is its length. That ridge is then the curvature along w, and there is more across.
"""

import numpy as np

from ..._data.dense import dot
from ..emphasis import scaled
from ..ladder import Ladder
from ..objective import Objective
from ..point import Point
from ..preconditioners import Inverse
from ..steps import Shortfall, Step, conjugate_gradients


class Barrier:
    """The rounded objective, and a quadratic model of its L1 term at one point.

    Moving all of a feature's coefficients alike changes only the penalty, whose curvature can be
    far below the rounding errors of the loss's. So CG sees the model with that move already made,
    which takes one division for each feature, and `step` adds the move afterwards.
    """

    def __init__(
        self, objective: Objective, width: float, point: Point, signs: np.ndarray | None = None
    ) -> None:
        """Without `signs`, the curvature is the barrier's own, which keeps the slopes inside."""
        self.objective, self.width, self.lasso = objective, width, objective.penalty.lasso
        self.basis, self.mass = objective.basis, objective.mass
        self.value_error = objective.value_error
        self.factors, self.free = objective.penalty.emphasis.lasso, objective.penalty.free_lines
        self.parts = parts = objective.penalty.parts
        coef = scaled(point.theta[:-1], self.factors)
        radius = np.sqrt(parts.sums(coef * coef) + width**2)
        bend = width / radius
        if signs is not None:
            bend = np.maximum(1 - parts.sums(signs * coef) / radius, 0.1 * bend)
        gain, bend = parts.spread(self.lasso / (radius + width)), parts.spread(bend)
        self.slopes, self.ridges = np.zeros((2, *objective.shape))  # with 0 for the intercept
        self.slopes[:-1] = scaled(gain * coef, self.factors)
        self.ridges[:-1] = scaled(scaled(gain * bend, self.factors), self.factors)
        self.widest = self.ridges  # the curvature in any direction that is square to `signs`
        self.across, self.signs = None, objective.penalty.signs(point.theta[:-1])
        if parts.labels is not None:
            self.across, self.widest = gain * np.maximum(1 - bend, 0), self.ridges.copy()
            self.widest[:-1] += scaled(scaled(self.across, self.factors), self.factors)
        self.shares = None  # of each feature's curvature, by class
        if objective.shape[1] > 1:
            self.curvatures = self.widest + np.append(objective.ridges, 0)[:, None]
            self.curvatures[self.free] = 1
            self.totals = self.curvatures.sum(axis=1, keepdims=True)
            self.shares = self.curvatures / self.totals
            self.shares[self.free] = 0

    def soften(self, point: Point) -> Point:
        """The rounded objective's point for the true one's."""
        coef, width = scaled(point.theta[:-1], self.factors), self.width
        sizes, slopes = self.parts.lengths(coef), np.zeros(point.theta.shape)
        radius = np.sqrt(sizes * sizes + width**2)
        rounding = width / (radius + sizes) - np.log(radius / (2 * width) + 0.5)
        value = point.value + self.lasso * width * float(rounding.sum())
        slopes[:-1] = scaled(self.lasso * coef / self.parts.spread(radius + width), self.factors)
        gradient = point.gradient + self.basis.as_gradient(slopes)
        return Point(point.theta, point.at, value, point.loss, gradient, point.variances, point)

    def evaluate(self, theta: np.ndarray, damping: float, rough: bool) -> Point:
        return self.soften(self.objective.evaluate(theta, damping, rough))

    def diagonal(self) -> np.ndarray:
        diagonal = self.ridges.copy()
        diagonal[:-1] += (self.widest - self.ridges)[:-1] * np.maximum(1 - self.signs**2, 0)
        return diagonal

    def _pull(self, move: np.ndarray) -> np.ndarray:
        """The product of the L1 term's Hessian and a move."""
        pull = self.ridges * move
        if self.across is not None:
            turn = scaled(move[:-1], self.factors)
            turn = turn - self.signs * self.parts.spread(self.parts.sums(self.signs * turn))
            pull[:-1] += scaled(self.across * turn, self.factors)
        return pull

    def slopes_after(self, move: np.ndarray) -> np.ndarray:
        return self.slopes + self._pull(move)

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        move = self.basis.as_move(direction)
        pull = self._pull(move)
        if self.shares is not None:
            pull -= self.curvatures * _row_dots(self.shares, move)
        return self.objective.hessian_times(point, direction) + self.basis.as_gradient(pull)

    def step(
        self,
        point: Point,
        ladder: Ladder,
        inverse: Inverse,
        enough: float,
        shortfall: Shortfall,
        accuracy: float,
    ) -> Step:
        """Newton's step for the model, from its own point or one near it."""
        objective, shares = self.objective, self.shares
        if shares is None:
            model = point._replace(gradient=point.gradient + self.basis.as_gradient(self.slopes))
            return conjugate_gradients(self, model, ladder, inverse, enough, shortfall, accuracy)
        slopes = self.slopes.copy()
        objective.penalty.add_slope(slopes[:-1], point.theta[:-1])
        tilts = slopes.sum(axis=1, keepdims=True)
        gradient = point.gradient + self.basis.as_gradient(self.slopes - shares * tilts)
        gradient -= gradient.sum(axis=1, keepdims=True) / shares.shape[1]  # only rounding errors
        model = point._replace(gradient=gradient)
        step = conjugate_gradients(self, model, ladder, inverse, enough, shortfall, accuracy)
        levelling = tilts / self.totals
        together = levelling + _row_dots(shares, self.basis.as_move(step.direction))
        gain = dot(tilts, levelling) / 2
        direction = step.direction - self.basis.as_direction(together)
        return Step(direction, step.slope - 2 * gain, step.gain + gain, step.complete)

    def signs_after(self, direction: np.ndarray) -> np.ndarray:
        slopes = self.slopes_after(self.basis.as_move(direction))
        signs = self.objective.penalty.share_of_lasso(slopes[:-1])
        return signs / self.parts.spread(np.maximum(self.parts.lengths(signs), 1))


def _row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("jk,jk->j", a, b)[:, None]
