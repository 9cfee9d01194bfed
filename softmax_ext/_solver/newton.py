"""The outer loop: step, search along the step, and decide whether the optimum is near enough."""

import math
from collections.abc import Generator
from enum import Enum, auto

import numpy as np

from .objective import Objective, Point, combine, dot
from .preconditioners import Ladder
from .steps import Smooth, Step, conjugate_gradients

ROUNDING = 4e-15  # the objective's own relative error

# A badly misclassified row has slope but no curvature, and sends Newton's step far astray.
# Until the optimum is near, the Hessian takes its probabilities part of the way to the targets.
FIRST_DAMPING = 0.5


class Outcome(Enum):
    CONVERGED = auto()
    SEPARABLE = auto()  # there is no optimum
    OUT_OF_STEPS = auto()
    STALLED = auto()  # rounding errors hide any further progress


Iterates = Generator[tuple[np.ndarray, float], None, Outcome]


def minimise(objective: Objective, point: Point, tol: float, least_loss: float) -> Iterates:
    """Yield each new theta and its value. A loss under least_loss proves the classes separable."""
    ladder, penalised = Ladder(objective, objective.step_precision(point)), objective.ridge > 0
    # Without a penalty, only a far smaller gain tells a minimum from a slope that never ends.
    close = tol if penalised else min(tol, 1e-10)
    if penalised and objective.row_square * point.variances.max() > 1e20 * objective.ridge:
        close = min(tol, 1e-12)  # curvatures this far apart can hide a direction from the model
    within = False  # whether the model has put the gap well within tol, if not within `close`
    while objective.gap_bound(point) > tol * point.value:
        if not penalised and point.value < least_loss:
            return Outcome.SEPARABLE
        ladder.update(point)
        target = close * point.value
        step = conjugate_gradients(objective, point, ladder, ladder.inverse(), 0.25 * target)
        faithful = step.complete and not point.at.damping  # damping understates the gain
        near = faithful and step.gain <= 0.5 * target
        within |= penalised and faithful and step.gain < 1e-3 * tol * point.value
        # A step that shrinks no probability by much has a feasible dual point, whose gap is
        # the model's gain. Otherwise a few rows may be lending curvature that will vanish.
        proven = calm = near and objective.reach(point, step.direction) <= 0.5
        moved = line_search(objective, point, step, 16 if penalised else 2)
        if moved is not None:
            # A gain well beyond the model's shows that rounding errors have spoilt the model.
            proven &= point.value - moved.value <= 1.5 * step.gain + 10 * ROUNDING * point.value
            point = moved
            yield point.theta, point.value
        if proven:
            break
        if near and not calm and not penalised:
            return Outcome.SEPARABLE
        if near and (moved is None or step.gain < 0.1 * ROUNDING * point.value):
            break
        if moved is None and point.at.damping:
            point = objective.evaluate(point.theta)
        elif moved is None:
            return Outcome.CONVERGED if within else Outcome.STALLED
    return Outcome.CONVERGED


def line_search(objective: Smooth, start: Point, step: Step, longest: float) -> Point | None:
    """A point along the step that is lower by enough and where the slope has eased, if any."""
    if not step.slope < 0:
        return None
    progress = step.gain / start.value
    wanted = min(FIRST_DAMPING, 0.5 * math.sqrt(progress)) if progress > 1e-4 else 0.0
    noise = ROUNDING * start.value
    best, length = None, 1.0
    low, high = (0.0, start.value, step.slope), None  # (length, value, slope) around the minimum
    for _ in range(40):
        damping = wanted if start.at.damping or length < 1 else 0.0  # none while steps hold good
        point = objective.evaluate(combine(1, start.theta, length, step.direction), damping)
        slope = dot(point.gradient, step.direction)
        lower = point.value <= min(start.value + 1e-4 * length * step.slope, low[1]) + noise
        if lower:
            best = point
            # Far out the loss is exponential, and Newton's steps are too short.
            steep = slope < (0.3 if high is None else 0.7) * step.slope
            if not steep or -step.slope < 1e3 * noise or (high is None and length >= longest):
                break
            low = length, point.value, slope
        elif best is not None and low[0] >= 1:
            break
        else:
            high = length, point.value, slope
        length = 2 * length if high is None else _between(low, high)
    return best


def _between(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """Where the two tangents cross. Along a long step the loss is nearly made of straight lines."""
    width, bend = high[0] - low[0], high[2] - low[2]
    share = (high[2] - (high[1] - low[1]) / width) / bend if bend > 0 else 0.5
    return low[0] + width * (min(share, 0.9) if share > 0.02 else 0.02)
