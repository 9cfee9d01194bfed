"""Newton steps, by preconditioned conjugate gradients."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from .._compiled import FLOAT64
from .objective import Point, combine, dot
from .preconditioners import Inverse, Ladder

# Where the ridge gives no useful bound, the preconditioner's own estimate of what is left to
# gain is believed only with this much to spare. It is too low along directions that it
# takes to be more curved than they are, as when two groups of classes are almost separable.
DISTRUST = 1e6


class Step(NamedTuple):
    direction: np.ndarray
    slope: float  # what the objective would change by without its curvature
    gain: float  # what the quadratic model gains
    complete: bool  # whether that is all the model has to gain, give or take `enough`


class Smooth(Protocol):
    """What Newton's method needs of an objective."""

    def evaluate(self, theta: np.ndarray, damping: float) -> Point: ...
    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray: ...
    def ridge_bound(self, point: Point, slope: np.ndarray) -> float: ...


def conjugate_gradients(
    objective: Smooth,
    point: Point,
    ladder: Ladder,
    inverse: Inverse,
    enough: float,
    accuracy: float | None = None,
) -> Step:
    """Minimise the quadratic model, as closely as this far from the optimum deserves.

    A gain of `enough` may be left unclaimed. `accuracy` fixes the share of the residual to leave.
    """
    residual = point.gradient.astype(ladder.dtype)
    search = inverse(residual)
    size = first_size = dot(residual, search)
    if ladder.exact and size > 100 * enough:
        return Step(np.negative(search, dtype=FLOAT64), -size, size / 2, False)
    x, gain, complete = np.zeros_like(residual), 0.0, False
    for _ in range(ladder.patience()):
        if size <= 2 * enough:
            left = min(DISTRUST * size / 2, objective.ridge_bound(point, residual))
            if (complete := left <= enough) and (gain or size <= 0):
                break
        # Newton's error falls with the square of the gain, so solve to match.
        wanted = accuracy or min(0.05, 10 * gain / point.value)
        if gain > 2 * enough and size <= wanted * first_size:
            break
        product = objective.hessian_times(point, search)
        ladder.charge(1)
        curvature = dot(search, product)
        if not 0 < curvature < math.inf:
            break
        length = size / curvature
        gain += length * size / 2
        combine(1, x, -length, search, x)
        combine(1, residual, -length, product, residual)
        smoothed = inverse(residual)
        size, previous = dot(residual, smoothed), size
        combine(1, smoothed, size / previous, search, search)
    x = x.astype(FLOAT64, copy=False)
    return Step(x, dot(point.gradient, x), gain, complete)
