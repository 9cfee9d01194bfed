"""Newton steps under an L1 penalty.

Once every coefficient is given a sign or held at zero, the penalty is linear, and the quadratic
model can be minimised by the same conjugate gradients as without it. This searches the signs.
"""

import numpy as np

from .._compiled import FLOAT64
from .objective import Objective, Point, dot
from .preconditioners import Ladder
from .steps import Step, conjugate_gradients

MAX_ROUNDS = 30
MAX_PINS = 6


class Model:
    """The objective's quadratic model about a point, and the best theta found for it."""

    def __init__(self, objective: Objective, point: Point, ladder: Ladder, enough: float) -> None:
        self.objective, self.point, self.ladder, self.enough = objective, point, ladder, enough
        self.theta, self.gradient, self.gain = point.theta.copy(), point.gradient.copy(), 0.0
        self.curvature = np.outer(objective.variance, point.variances) + objective.ridge + 1e-300

    def hessian_times(self, move: np.ndarray) -> np.ndarray:
        self.ladder.charge(1)
        product = self.objective.hessian_times(self.point, move.astype(self.ladder.dtype))
        return product.astype(FLOAT64, copy=False)

    def centre(self) -> None:
        """Take each feature's median over the classes off it: the same loss, the least penalty."""
        coef = self.theta[:-1]
        if not self.objective.ridge and coef.shape[1] > 1:
            ranked = np.sort(coef, axis=1)
            lower, upper = ranked[:, (coef.shape[1] - 1) // 2], ranked[:, coef.shape[1] // 2]
            before = np.abs(coef).sum()
            coef -= np.where(lower > 0, lower, np.minimum(upper, 0))[:, None]
            self.gain += self.objective.lasso * (before - np.abs(coef).sum())

    def choose_free(self, slope: np.ndarray) -> tuple[np.ndarray, bool]:
        """The coefficients in use and the most promising others, and whether that is all of them."""
        free, objective = self.theta != 0, self.objective
        promise = np.where(free[:-1], 0, slope[:-1] ** 2 / self.curvature)
        quota = np.count_nonzero(free) // 2 + 2 * objective.shape[1] + 10
        if crowded := np.count_nonzero(promise) > quota:
            promise[promise < np.partition(promise, -quota, axis=None)[-quota]] = 0
        free[:-1] |= promise > 0
        free[-1] = objective.fit_intercept
        if objective.shape[1] > 1:  # moving all classes at once has no curvature
            free[-1, self.point.variances.argmax()] = False
            if not objective.ridge:
                full = np.flatnonzero(free[:-1].all(axis=1))
                free[full, np.where(promise[full] > 0, promise[full], np.inf).argmin(axis=1)] = False
        return free, not crowded

    def solve(self, slope: np.ndarray, free: np.ndarray) -> Step:
        inverse = self.ladder.inverse(free)
        return conjugate_gradients(
            self.objective, self.point, self.ladder, inverse, slope * free, self.enough, free
        )

    def try_move(
        self, slope: np.ndarray, move: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The best part of a move that flips no sign: its gain, itself and its Hessian product."""
        product = self.hessian_times(move)
        rate, curvature = dot(slope, move), dot(move, product)
        # The whole move leaves exact zeros, which is worth a little of the gain.
        length = 0.0 if rate >= 0 else 1.0 if -rate >= 0.7 * curvature else -rate / curvature
        return -length * (rate + length * curvature / 2), length * move, length * product

    def improve(self) -> tuple[float, bool]:
        """Move to better signs. Returns the gain, and whether the model's minimum is reached."""
        self.centre()
        theta, slope = self.theta, self.objective.steepest_slope(self.theta, self.gradient)
        free, all_entered = self.choose_free(slope)
        signs = np.where(theta, np.sign(theta), -np.sign(slope))
        signs[-1] = 0
        step = self.solve(slope, free)
        first = move = step.direction
        flips = signs * (theta + move) < 0
        settled = not flips.any()
        for _ in range(MAX_PINS):
            if not flips.any():
                break
            # Stop those that changed sign at zero, and let the others make up for it.
            free &= ~flips
            move = np.where(flips, -theta, move)
            move += self.solve(slope + self.hessian_times(move), free).direction
            flips = signs * (theta + move) < 0
        best = self.try_move(slope, np.where(flips, -theta, move))
        if not settled and best[0] < 0.1 * step.gain:
            best = max(best, self.try_move(slope, to_first_zero(theta, first, signs)), key=lambda b: b[0])
        gain, move, product = best
        self.theta, self.gain = theta + move, self.gain + gain
        self.gradient += product
        return gain, all_entered and step.complete and step.gain <= self.enough


def to_first_zero(theta: np.ndarray, move: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """As much of a move as flips no sign. Slow progress, but certain."""
    move = np.where((theta == 0) & (signs * move < 0), 0, move)
    flips = signs * (theta + move) < 0
    lengths = np.divide(-theta, move, out=np.ones_like(theta), where=flips)
    return np.where(flips & (lengths == lengths.min()), -theta, lengths.min() * move)


def proximal_step(objective: Objective, point: Point, ladder: Ladder, enough: float) -> Step:
    model, complete = Model(objective, point, ladder, enough), False
    for _ in range(MAX_ROUNDS):
        gain, complete = model.improve()
        if complete or gain <= 0 or (model.gain > 2 * enough and gain < 0.1 * model.gain):
            break
    model.centre()
    direction = model.theta - point.theta
    penalty_change = (np.abs(model.theta[:-1]) - np.abs(point.theta[:-1])).sum()
    slope = dot(point.gradient, direction) + objective.lasso * float(penalty_change)
    return Step(direction, slope, model.gain, complete)
