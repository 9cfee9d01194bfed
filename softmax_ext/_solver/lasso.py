"""The L1 penalty, by Newton steps on ever sharper roundings of its corner.

|w| is replaced by sqrt(w² + width²), whose curvature acts as a ridge of its own on each
coefficient, so the steps, preconditioners and line search are those of the L2 penalty. That
curvature is taken from a dual estimate of each sign (the primal-dual Newton method), which keeps
the steps whole as the width shrinks. At the end, the coefficients that the penalty holds down are
set to exactly 0.
"""

import math
from collections.abc import Generator

import numpy as np

from .._compiled import FLOAT64
from .newton import Iterates, Outcome, line_search
from .objective import Objective, Point
from .preconditioners import Ladder
from .steps import conjugate_gradients

FIRST_FEATURES = 200  # in the first working set
ROUGH = 2e-3  # the tolerance for a working set that is likely to grow


class Rounded:
    """An objective with the corner of its L1 term rounded off."""

    def __init__(self, objective: Objective, width: float, point: Point, signs: np.ndarray) -> None:
        self.objective, self.width, self.lasso = objective, width, objective.lasso
        self.length = np.hypot(point.theta[:-1], width)
        self.slopes = point.theta[:-1] / self.length
        self.ridges = np.zeros(objective.shape)
        self.ridges[:-1] = self.lasso * (1 - signs * self.slopes) / self.length

    def soften(self, point: Point) -> Point:
        coef, gradient = point.theta[:-1], point.gradient.copy()
        length = np.sqrt(coef * coef + self.width**2)
        gradient[:-1] += self.lasso * coef / length
        value = point.value + self.lasso * float((length - np.abs(coef)).sum())
        return Point(point.at, value, gradient, point.variances, point)

    def evaluate(self, theta: np.ndarray, damping: float) -> Point:
        return self.soften(self.objective.evaluate(theta, damping))

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        product = self.objective.hessian_times(point, direction)
        product += self.ridges * direction
        return product

    def ridge_bound(self, point: Point, slope: np.ndarray) -> float:
        return math.inf

    def signs_after(self, move: np.ndarray) -> np.ndarray:
        return (self.slopes + self.ridges[:-1] * move[:-1] / self.lasso).clip(-1, 1)


def _with_zeros(objective: Objective, point: Point, width: float) -> np.ndarray:
    """theta with exact zeros where its size comes only from the rounding."""
    theta = point.theta.copy()
    coef = theta[:-1]
    # A slope within the penalty's holds a coefficient at a few widths, however large its column.
    slack = 1 - (point.gradient[:-1] / objective.lasso) ** 2
    pull = np.outer(objective.variance, point.variances) * np.abs(coef) / objective.lasso
    coef[(np.abs(coef) < 1e4 * width) & (pull < slack)] = 0
    if not objective.ridge and coef.shape[1] % 2 == 0:
        # With an even number of classes, any shift between the middle two is as good.
        middle = np.sort(coef, axis=1)[:, coef.shape[1] // 2 - 1 :][:, :2]
        coef -= np.take_along_axis(middle, np.abs(middle).argmin(axis=1)[:, None], 1)
    return theta


def _is_optimal(objective: Objective, point: Point, tol: float) -> bool:
    """Within tol, and with no slope to speak of beside the penalty's, so the zeros are right."""
    if objective.gap_bound(point) > tol * point.value:
        return False
    slope = objective.steepest_slope(point.theta, point.gradient)[:-1]
    return bool(np.abs(slope).max() <= 1e-4 * objective.lasso)


def _sharpen(
    objective: Objective, point: Point, tol: float, gap: float, rough: bool = False
) -> Iterates:
    """Minimise over all of the objective's features, from about `gap` above the least value."""
    ladder, n_coefs = Ladder(objective, FLOAT64), point.theta[:-1].size
    per_width = n_coefs * objective.lasso  # the most that a unit of width can cost
    width = 0.3 * gap / per_width
    signs = np.where(point.theta[:-1], np.sign(point.theta[:-1]), 0)
    while True:
        rounded = Rounded(objective, width, point, signs)
        soft, floor = rounded.soften(point), 1e-8 * min(tol, 1e-6) * point.value / per_width
        ladder.update(point)
        inverse, noise = ladder.inverse(rounded.ridges), 1e-17 * point.value
        step = conjugate_gradients(rounded, soft, ladder, inverse, noise, accuracy=0.01)
        signs = rounded.signs_after(step.direction)
        moved = line_search(rounded, soft, step, 1)
        if moved is not None and moved.exact is not None:
            point = moved.exact
        elif point.at.damping:
            point = objective.evaluate(point.theta)
            continue
        if rough:
            settled = max(step.gain, per_width * width) < tol * point.value
        else:  # where rounding errors hide the bound, Newton's own estimate has to do
            settled = width <= floor and step.gain <= 1e-15 * point.value
        if settled or max(per_width * width, 1e3 * step.gain) < tol * point.value:
            final = objective.evaluate(_with_zeros(objective, point, width))
            if settled or _is_optimal(objective, final, tol):
                yield final.theta, final.value
                return Outcome.CONVERGED
        yield point.theta, point.value
        if moved is None and width <= floor:
            return Outcome.STALLED
        width = max(min(width, 0.3 * step.gain / per_width), 0.03 * width, floor)


def minimise_l1(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out."""
    data, solved = objective.data, np.zeros(objective.data.n_features, bool)
    gap = point.value
    while not _is_optimal(objective, point, tol):
        used = point.theta[:-1].any(axis=1)
        excess = np.abs(point.gradient[:-1]).max(axis=1) / objective.lasso - 1
        wanted = (excess > 0) & ~used
        if solved.any() and not (wanted & ~solved).any():
            break
        n_used, n_wanted = int(used.sum()), int(wanted.sum())
        room = 2 * n_used + FIRST_FEATURES * (10 if data.sparse else 1)  # sparse ones are cheap
        size = n_used + min(2 * n_wanted + n_used // 4 + 10, room)
        copy = 0 if data.sparse else size * data.n_rows * data.dtype.itemsize
        if size > data.n_features / 2 or copy > objective.budget / 4:
            return (yield from _sharpen(objective, point, tol, gap))
        features = np.sort(np.argsort(-np.where(used, np.inf, excess), kind="stable")[:size])
        rough = n_wanted > 0.05 * n_used + 3  # more will follow, so there is no use in polishing
        part, rows, before = objective.select(features), np.append(features, -1), point
        start = part.evaluate(point.theta[rows], point.at.damping)
        iterates = _sharpen(part, start, max(tol, ROUGH) if rough else tol, gap, rough)
        theta, outcome = yield from _in_all_features(iterates, rows, objective.shape)
        if outcome is not Outcome.CONVERGED:
            return outcome
        solved[:] = False
        solved[features] = not rough
        point = objective.evaluate(theta)
        gap = max(0.1 * (before.value - point.value), 1e-6 * point.value)
    return Outcome.CONVERGED


def _in_all_features(
    iterates: Iterates, rows: np.ndarray, shape: tuple[int, int]
) -> Generator[tuple[np.ndarray, float], None, tuple[np.ndarray, Outcome]]:
    theta = np.zeros(shape)
    while True:
        try:
            found, value = next(iterates)
        except StopIteration as end:
            return theta, end.value
        theta = np.zeros(shape)
        theta[rows] = found
        yield theta, value
