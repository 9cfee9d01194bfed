"""Newton steps, by preconditioned conjugate gradients, and the search along them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .._compiled import FLOAT64
from .._data.dense import combine, copy_as, dot
from .basis import Basis
from .penalty import Penalty
from .point import Point
from .preconditioners import Inverse

ROUNDING = 4e-15  # the objective's own relative error, where nothing cancels
ROUGH_ROUNDING = 3e-7  # the same in float32

# A badly misclassified row has slope but no curvature, and sends Newton's step far astray.
# Until the optimum is near, the Hessian takes its probabilities part of the way to the targets.
FIRST_DAMPING = 0.5

# Shares of its first residual that CG may leave: at most, and with a sampled Hessian at least.
LOOSEST, SAMPLING_ERROR = 0.15, 0.06

#: From a residual, and its squared length by the preconditioner, to the gap that it would leave.
Shortfall = Callable[[np.ndarray, float], float]


def never_enough(residual: np.ndarray, size: float) -> float:
    return math.inf


def models_gain(residual: np.ndarray, size: float) -> float:
    """What is left to gain in the quadratic model, if the preconditioner is its inverse."""
    return size / 2


class Step(NamedTuple):
    direction: np.ndarray
    slope: float  # what the objective would change by without its curvature
    gain: float  # what the quadratic model gains
    complete: bool  # whether the shortfall is at most `enough`

    def kept(self, start: Point, end: Point | None) -> float:
        """The share of its gain that the search along it has realised."""
        return (start.value - end.value) / self.gain if end is not None and self.gain > 0 else 0


class Smooth(Protocol):
    """What Newton's method needs of an objective."""

    basis: Basis
    mass: float

    def evaluate(self, theta: np.ndarray, damping: float, rough: bool) -> Point: ...
    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray: ...
    def value_error(self, point: Point) -> float: ...


class Effort(Protocol):
    """What CG needs of a `Ladder`."""

    dtype: np.dtype

    @property
    def exact(self) -> bool: ...
    def patience(self) -> int: ...
    def charge(self) -> None: ...


def conjugate_gradients(
    objective: Smooth,
    point: Point,
    ladder: Effort,
    inverse: Inverse,
    enough: float,
    shortfall: Shortfall,
    accuracy: float | None = None,
    laxity: float = 1.0,
) -> Step:
    """Minimise the quadratic model, as closely as this far from the optimum deserves.

    A gap of `enough` may be left. `accuracy` fixes the share of the residual to leave, and
    `laxity` scales the usual one.
    """
    residual = copy_as(point.gradient, ladder.dtype)
    search = inverse(residual)
    size = first_size = dot(residual, search)
    if ladder.exact and not point.tether and size > 100 * enough:
        return Step(np.negative(search, dtype=FLOAT64), -size, size / 2, False)
    x, gain, shortest, complete = np.zeros(residual.shape, ladder.dtype), 0.0, math.inf, False
    for _ in range(ladder.patience()):
        if size <= 2 * enough:
            complete = size <= 0 or shortfall(residual, size) <= enough
            if complete and (gain or size <= 0):
                break
        if gain > 2 * enough:
            if accuracy is not None and size <= accuracy * first_size:
                break
            if accuracy is None and size <= laxity * _tolerable_share(point, gain) * first_size:
                # The next direction is free, and its length much like the earlier ones'.
                combine(1, x, -0.8 * shortest, search, x)
                gain += 0.4 * shortest * size
                break
        product = objective.hessian_times(point, search)
        ladder.charge()
        curvature = dot(search, product)
        if not 0 < curvature < math.inf:
            break
        length = size / curvature
        gain += length * size / 2
        shortest = min(shortest, length)
        combine(1, x, -length, search, x)
        combine(1, residual, -length, product, residual)
        smoothed = inverse(residual)
        size, previous = dot(residual, smoothed), size
        combine(1, smoothed, size / previous, search, search)
    x = x if x.dtype is FLOAT64 else copy_as(x, FLOAT64)
    return Step(x, dot(point.gradient, x), gain, complete)


def _tolerable_share(point: Point, gain: float) -> float:
    """Of the first residual. Newton's own error falls with the square of the gain."""
    share = min(LOOSEST, 60 * gain / point.value)
    return share if point.sample is None else max(share, SAMPLING_ERROR)


def next_tether(start: Point, step: Step, end: Point | None, penalty: Penalty) -> float:
    """Levenberg's rule, for a weak penalty on classes that are all but separable.

    There a long step wakes rows that had no curvature, and only a sliver of it can be taken.
    """
    kept, tether, coef = step.kept(start, end), start.tether, step.direction[:-1]
    if end is None or step.gain < 1e-5 * start.value or (kept >= 0.5 and not tether):
        return 0.0
    if kept < 0.5:  # add the step's own curvature, which would about halve it
        tether = max(2 * tether, -step.slope / (penalty.square(coef) or math.inf))
    elif kept > 0.8:
        tether /= 2
    # It may not hold the steps to a small share of coef, as outliers would have it do.
    tether = min(tether, 10 * step.gain / (penalty.square(start.theta[:-1]) or 1))
    return tether if tether > penalty.ridge / 2 else 0.0


def damping_for(progress: float) -> float:
    """For a point that this share of the objective has just been gained to reach."""
    return min(FIRST_DAMPING, 0.5 * math.sqrt(progress)) if progress > 3e-3 else 0.0


def line_search(
    objective: Smooth, start: Point, step: Step, longest: float, rough: bool = False
) -> Point | None:
    """A point along the step that is lower by enough and where the slope has eased, if any.

    If `rough`, it is evaluated in float32.
    """
    if not step.slope < 0:
        return None
    wanted = damping_for(step.gain / start.value)
    noise = (ROUGH_ROUNDING if rough or start.at.rough else ROUNDING) * start.value
    best, move = None, objective.basis.as_move(step.direction)
    length = _first_length(objective, start, step)
    low, high = (0.0, start.value, step.slope), None  # (length, value, slope) around the minimum
    for _ in range(40):
        damping = wanted if start.at.damping or length < 1 else 0.0  # none while steps hold good
        point = objective.evaluate(combine(1, start.theta, length, move), damping, rough)
        slope = dot(point.gradient, step.direction)
        rise = point.value - min(start.value + 1e-4 * length * step.slope, low[1])
        if noise < rise < 1e-5 * start.value and slope < -0.5 * step.slope:
            noise = max(noise, objective.value_error(point))  # the slope says that it is no rise
        if rise <= noise:
            best = point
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


def _first_length(objective: Smooth, start: Point, step: Step) -> float:
    """Far out the loss is exponential, and Newton's steps are too short.

    They are shorter still while the rows' own classes are unlikely, as at the start with many
    classes. The constants saved about a step in ten on tables, text and embeddings.
    """
    if not start.at.damping:
        return 1.0
    stretch = min(max(0.5, start.loss / objective.mass - 1.5), 10)
    return 1 + stretch * min(step.gain / start.value, 1)


def _between(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """Where the two tangents cross. Along a long step the loss is nearly made of straight lines."""
    width, bend = high[0] - low[0], high[2] - low[2]
    share = (high[2] - (high[1] - low[1]) / width) / bend if bend > 0 else 0.5
    return low[0] + width * (min(share, 0.9) if share > 0.02 else 0.02)
