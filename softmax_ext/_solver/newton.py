"""The outer loop: step, search along the step, and decide whether the optimum is near enough."""

import math
from collections.abc import Generator
from enum import Enum, auto

import numpy as np

from .objective import Objective, Point, combine, dot
from .preconditioners import Ladder
from .proximal import proximal_step
from .steps import Step, newton_step

ROUNDING = 4e-15  # the objective's own relative error
FIRST_FEATURES = 100  # in the first working set

# A badly misclassified row has slope but no curvature, and sends Newton's step far astray.
# Until the optimum is near, the Hessian takes its probabilities part of the way to the targets.
FIRST_DAMPING = 0.5


class Outcome(Enum):
    CONVERGED = auto()
    SEPARABLE = auto()  # there is no optimum
    STALLED = auto()  # rounding errors hide any further progress


Iterates = Generator[tuple[np.ndarray, float], None, Outcome]


def minimise(objective: Objective, point: Point, tol: float, least_loss: float) -> Iterates:
    """Yield each new theta and its value. A loss under least_loss proves the classes separable."""
    if objective.lasso and objective.data.n_features > 4 * FIRST_FEATURES:
        return (yield from _on_working_sets(objective, point, tol))
    return (yield from _newton(objective, point, tol, least_loss))


def _newton(objective: Objective, point: Point, tol: float, least_loss: float) -> Iterates:
    ladder = Ladder(objective, objective.step_precision(point))
    find_step = proximal_step if objective.lasso else newton_step
    penalised = objective.ridge or objective.lasso
    # The model's gain is the distance only once it is small enough to tell a minimum from a
    # slope that never ends. Under L1 it is a last resort, for when rounding hides the bound.
    close = min(tol, 1e-10) if not penalised else min(tol, 1e-13) if objective.lasso else tol
    while objective.gap_bound(point) > tol * point.value:
        if not penalised and point.value < least_loss:
            return Outcome.SEPARABLE
        ladder.update(point)
        target = close * point.value
        step = find_step(objective, point, ladder, 0.25 * target)
        near = step.complete and not point.at.damping and step.gain <= 0.5 * target
        # A step that shrinks no probability by much has a feasible dual point, whose gap is
        # the model's gain. Otherwise a few rows may be lending curvature that will vanish.
        proven = near and objective.reach(point, step.direction) <= 0.5
        moved = _search(objective, point, step, 16 if penalised else 2)
        if moved is not None:
            point = moved
            yield point.theta, point.value
        if proven:
            break
        if near and not penalised:
            return Outcome.SEPARABLE
        if near and (moved is None or step.gain < 1e-3 * ROUNDING * point.value):
            break
        if moved is None and point.at.damping:
            point = objective.evaluate(point.theta)
        elif moved is None:
            return Outcome.STALLED
    return Outcome.CONVERGED


def _search(objective: Objective, start: Point, step: Step, longest: float) -> Point | None:
    """A point along the step that is lower by enough, if there is one."""
    progress = step.gain / start.value
    damping = min(FIRST_DAMPING, 0.5 * math.sqrt(progress)) if progress > 1e-4 else 0.0
    length, noise = 1.0, ROUNDING * start.value
    while True:
        if not step.slope < 0 or length < 1e-18:
            return None
        point = objective.evaluate(combine(1, start.theta, length, step.direction), damping)
        rise = point.value - start.value
        if rise <= 1e-4 * length * step.slope + noise:
            break
        parabola = -step.slope * length / (2 * (rise - step.slope * length))
        length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    # Far out the loss is exponential, and Newton's steps are too short.
    while (
        1 <= length < longest
        and not objective.lasso
        and -step.slope > 1e3 * noise
        and dot(point.gradient, step.direction) < 0.3 * step.slope
    ):
        length *= 2
        further = objective.evaluate(combine(1, start.theta, length, step.direction), damping)
        if not further.value < point.value:
            break
        point = further
    return point


def _on_working_sets(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out."""
    data = objective.data
    solved = np.zeros(data.n_features, bool)
    while objective.gap_bound(point) > tol * point.value:
        used = point.theta[:-1].any(axis=1)
        excess = np.abs(point.gradient[:-1]).max(axis=1) - objective.lasso
        wanted = (excess > 0) & ~used
        if solved.any() and not (wanted & ~solved).any():
            break
        size = 2 * np.count_nonzero(used) + FIRST_FEATURES
        if not data.sparse and (
            size > data.n_features / 2 or size * data.n_rows * data.dtype.itemsize > objective.budget / 4
        ):
            return (yield from _newton(objective, point, tol, 0))
        promise = np.where(used, np.inf, excess / np.sqrt(objective.variance + 1e-300))
        features = np.sort(np.argsort(-promise, kind="stable")[:size])
        features = features[: max(1, len(features))]
        wanted[features] = False
        rough = wanted.any()  # more features will follow, so there is no use in polishing
        part, rows = objective.select(features), np.append(features, -1)
        theta = point.theta
        iterates = _newton(part, part.evaluate(theta[rows]), max(tol, 0.1) if rough else tol, 0)
        try:
            while True:
                found, value = next(iterates)
                theta = np.zeros_like(theta)
                theta[rows] = found
                yield theta, value
        except StopIteration as end:
            if end.value is not Outcome.CONVERGED:
                return end.value
        solved[:] = False
        solved[features] = not rough
        point = objective.evaluate(theta)
    return Outcome.CONVERGED
