"""The last move to a dual point, which cancels the slopes that the penalty cannot take.

The move is never made. It solves a small dense system, so it exists, and the certificate needs
only bounds on it.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ..._compiled import FLOAT64, algebra
from ..._data.dense import dot
from ..._data.shard import Shard
from ..objective import Objective
from ..point import Point
from ..preconditioners import class_pairs
from ..rounding import Sizes


class Corner(Protocol):
    """A quadratic stand-in for the L1 term, which says how its slopes should follow a step."""

    ridges: np.ndarray  # for each coefficient, no more than its part's least curvature

    def slopes_after(self, move: np.ndarray) -> np.ndarray: ...


class Dual(NamedTuple):
    """Probabilities, moved from a point's along a step."""

    point: Point
    step: np.ndarray | None
    corner: Corner | None
    slope: np.ndarray  # what the point's gradient becomes, if only the loss's part moves
    distance: float
    reach: float


class Slopes(NamedTuple):
    """What some features' slopes are after a correction, and bounds on their errors."""

    features: np.ndarray
    values: np.ndarray
    errors: np.ndarray


class Correction(NamedTuple):
    """Bounds on the move."""

    distance: float
    reach: float
    charge: float = 0.0  # for slopes that it left, being no more than rounding errors
    slopes: Slopes | None = None


def forgiven(
    objective: Objective, sizes: Sizes, slope: np.ndarray, share: float = 1.0
) -> Correction | None:
    """No move at all, if every unpenalised slope is within this share of its rounding error."""
    lines = objective.penalty.free_lines if objective.penalty.strength else slice(None)
    errors = sizes.errors[lines, None]
    if not (np.abs(slope[lines]) <= share * errors).all():
        return None
    lengths = sizes.coefficients[lines, None].repeat(slope.shape[1], axis=1)
    return Correction(0, 0, _charge(errors, lengths, sizes.extent[lines]))


def _charge(slopes: np.ndarray, lengths: np.ndarray, extent: np.ndarray) -> float:
    """What slopes of this size gain, over a move of these lengths and a unit of the logits."""
    unit = np.divide(1, extent, out=np.zeros_like(extent), where=extent > 0)[:, None]
    return 2 * float((slopes * (lengths + unit)).sum())


class Block:
    """The Hessian for some features and the intercept, and the slopes that it must cancel.

    Unless it is `exact`, probability moves only to and from each row's likeliest class.
    """

    def __init__(
        self, objective: Objective, dual: Dual, sizes: Sizes, features: np.ndarray, exact: bool
    ) -> None:
        self.objective, self.point, self.features = objective, dual.point, features
        self.exact = exact
        self.lines: np.ndarray | slice = features
        if objective.fit_intercept:
            self.lines = np.append(features, -1) if len(features) else slice(-1, None)
        self.errors, self.extent = sizes.errors[self.lines, None], sizes.extent[self.lines]
        self.unwanted = dual.slope[self.lines]
        shape, size = self.unwanted.shape, self.unwanted.size
        self.hessian = self._hessian()[:size, :size] if size else np.empty((0, 0))
        self.curvatures = self.hessian.diagonal().reshape(shape).copy()
        self.wanted = None  # the features' slopes, if they have a penalty to take them
        if len(features) > len(objective.penalty.free) and objective.penalty.strength:
            slopes, ridges = _penalty_slopes(objective, dual)
            self.wanted, self.ridges = slopes[features], ridges[features]
            self.unwanted[: len(features)] -= self.wanted
            self.curvatures[: len(features)] += self.ridges
        elif len(features):  # an empty column has no slope to cancel
            self.curvatures[: len(features)][objective.columns.extent[features] == 0] = 1
        # Summing and factoring the Hessian may lose this share of its diagonal.
        self.margin = objective.rounding.unit * math.sqrt(4 * size)
        # Moving a pool's classes at once has no curvature, so its stiffest in each line is held.
        self.held = np.zeros(shape)
        if shape[1] > 1:
            self.held[objective.design.pools.largest(self.curvatures)] = 1

    def _hessian(self) -> np.ndarray:
        objective = self.objective
        if self.exact:
            pairs = class_pairs(objective.data.n_classes)
            features = self.features if len(self.features) < objective.data.n_features else None
            grams = objective.grams(self.point, pairs, math.inf, FLOAT64, features)
        else:
            grams = objective.data.gather(Shard.class_links, self.point.at, self.features)
        return algebra[FLOAT64].assemble(grams, objective.shape[1], None)[0]

    def strict(self) -> Correction | None:
        """Cancels the true slopes, whatever their rounding errors are."""
        if (solved := self._solve(self.curvatures * (self.held + (1 - self.margin)))) is None:
            return None
        move, distance, freedom = solved
        return self._bounds(move, distance + float((self.errors * freedom).sum()), freedom, 0.0)

    def forgiving(self) -> Correction | None:
        """For a Hessian that float64 cannot tell from a singular one. It leaves what that hides."""
        hidden = self.margin * self.curvatures + self.errors * self.extent[:, None]
        idle = (hidden == 0) & (self.unwanted == 0)  # a column that no row in doubt has
        if (solved := self._solve(self.curvatures * (self.held + 1) + hidden + idle)) is None:
            return None
        move, distance, freedom = solved
        theta, length = np.abs(self.point.at.theta[self.lines]), np.abs(move)
        if not (length * self.extent[:, None] <= 1 + dot(self.extent, theta.max(axis=1))).all():
            return None
        charge = _charge(self.errors + hidden * length, theta + length, self.extent)
        return self._bounds(move, distance, freedom, charge)

    def _solve(self, diagonal: np.ndarray) -> tuple[np.ndarray, float, np.ndarray] | None:
        """The move, its distance, and the most that each entry can be for a unit of distance."""
        if not diagonal.size:
            return diagonal, 0.0, diagonal
        self.hessian.flat[:: diagonal.size + 1] = diagonal.ravel()
        try:
            inverse = algebra[FLOAT64].inverse(self.hessian)
        except ValueError:
            return None
        move = -(inverse * self.unwanted.ravel()).sum(axis=1).reshape(diagonal.shape)
        distance = math.sqrt(max(-dot(move, self.unwanted), 0))
        return move, distance, np.sqrt(inverse.diagonal()).reshape(diagonal.shape)

    def _bounds(
        self, move: np.ndarray, distance: float, freedom: np.ndarray, charge: float
    ) -> Correction:
        reach = 2 * distance * dot(self.extent, freedom.max(axis=1))
        if reach > 0.1 and self.exact:  # that bound counts rows that have no curvature
            step = np.zeros(self.objective.shape)
            step[self.lines] = move
            reach = self.objective.response(self.point, step).reach
        if self.wanted is None:
            return Correction(distance, reach, charge)
        # The penalty's curvature takes a share of the move, and the held class their sum.
        held = self.held[: len(self.features)]
        errors = distance * np.sqrt(self.ridges) * (1 - held)
        errors += held * self.objective.design.pools.sums(errors)
        return Correction(distance, reach, charge, Slopes(self.features, self.wanted, errors))


def _penalty_slopes(objective: Objective, dual: Dual) -> tuple[np.ndarray, np.ndarray]:
    """Slopes that the penalty would balance after the step, and a curvature for it there."""
    penalty, corner, free = objective.penalty, dual.corner, objective.penalty.free_lines
    move = np.zeros(objective.shape) if dual.step is None else objective.basis.as_move(dual.step)
    ridge = np.append(objective.ridges, 0)[:, None]
    ridges = np.zeros(objective.shape) + ridge + (0 if corner is None else corner.ridges)
    ridges[free] = 1
    slopes = -ridge * move - (0 if corner is None else corner.slopes_after(move))
    # The loss's own slopes sum to zero over a pool, and must not outgrow the penalty's.
    pull = ridge * dual.point.theta
    if objective.shape[1] > 1:
        sums = objective.design.pools.sums
        slopes -= ridges / sums(ridges) * sums(slopes - pull)
    if penalty.has_corner:
        limit = 1 + penalty.pulls((ridge * move)[:-1])
        kept = (limit / np.maximum(penalty.pulls(slopes[:-1]), limit))[:, None]
        slopes[:-1] = kept * slopes[:-1] + (1 - kept) * pull[:-1]
    ridges[:] = ridges.min(axis=1, keepdims=True)  # the slope with the least room may take it all
    slopes[free] = ridges[free] = 0
    return objective.basis.as_gradient(slopes), objective.basis.as_curvatures(ridges)
