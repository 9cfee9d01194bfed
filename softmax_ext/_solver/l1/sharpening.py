"""The L1 penalty: Newton steps on ever sharper roundings of its corner, and then exact zeros.

It is the point with the zeros that is proven. Wide data is solved on a growing set of features.
"""

import math
from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from ..._compiled import FLOAT64
from ..newton import Iterate, Iterates, Stagnation, prove_relaxed
from ..objective import Objective
from ..point import Point
from ..preconditioners import Inverse, Ladder
from ..proof.certificate import MOST_REACH, NO_PROOF, Certificate, Proof, carried, relative
from ..steps import ROUNDING, Step, line_search, never_enough
from .barrier import Barrier

FIRST_FEATURES = 200  # in the first working set
ROUGH = 2e-3  # the tolerance for a working set that is likely to grow
LEVEL = 1e-4  # the slope to leave, as a share of the penalty's, so that the zeros are right
POLISHES = 6  # the steps to spend on that after a proof

Sharpening = Generator[Iterate, None, tuple[Point, Proof]]


def _with_zeros(objective: Objective, point: Point, width: float) -> Point:
    """The point with exact zeros where a coefficient's size comes only from the rounding."""
    theta, (ridge, lasso) = point.theta.copy(), objective.penalty
    coef = theta[:-1]
    # A slope within the penalty's holds a coefficient at a few widths, however large its column.
    slack = 1 - (objective.basis.as_slopes(point.gradient)[:-1] / lasso) ** 2
    variance = objective.design.columns.spread(objective.fit_intercept)[1]
    pull = np.outer(variance, point.variances) * np.abs(coef) / lasso
    coef[(np.abs(coef) < 1e4 * width) & (pull < slack)] = 0
    if not ridge and coef.shape[1] > 1:
        coef -= _least_shift(coef)
    return objective.evaluate(theta)


def _least_shift(coef: np.ndarray) -> np.ndarray:
    """What to take from every class's coefficient, which changes no probability.

    The median leaves the least L1 penalty. With an even number of classes so does anything
    between the middle two, and of those the nearest to the mean leaves the least sum of squares.
    """
    ordered, n_classes = np.sort(coef, axis=1), coef.shape[1]
    low, high = ordered[:, (n_classes - 1) // 2], ordered[:, n_classes // 2]
    return coef.mean(axis=1).clip(low, high)[:, None]


def _is_level(objective: Objective, point: Point) -> bool:
    penalty = objective.penalty
    slope = penalty.steepest(point.theta[:-1], objective.basis.as_slopes(point.gradient)[:-1])
    return bool(np.abs(slope).max() <= LEVEL * penalty.lasso)


class _Sharpener:
    """Minimises over all of an objective's features, from about `gap` above the least value."""

    inverse: Inverse

    def __init__(self, objective: Objective, point: Point, tol: float, gap: float) -> None:
        self.tol, self.accuracy = tol, 0.01
        self._adopt(objective, point)
        self.per_width = point.theta[:-1].size * objective.penalty.lasso  # its part of the gap
        self.width, self.signs = 0.3 * gap / self.per_width, np.sign(point.theta[:-1])

    def _adopt(self, objective: Objective, point: Point) -> None:
        self.objective, self.point = objective, point
        self.ladder, self.certificate = Ladder(objective, FLOAT64), Certificate(objective, self.tol)

    def run(self, rough: bool, widen: Callable[[np.ndarray], np.ndarray]) -> Sharpening:
        """If `rough`, it ends on a guess in place of a proof. Iterates are given to `widen`."""
        watch, n_polishes = Stagnation(), 0
        proven: tuple[Point, Proof] | None = None
        while True:
            step, gained, waiting = self._advance()
            waiting &= gained > 0
            target = self.tol * self.point.value * (1 if rough else 0.3)
            near = not waiting and max(self.per_width * self.width, step.gain) < target
            stuck = (near or gained <= 0) and watch.is_stuck(self.point.value, step)
            if near or stuck:
                final = _with_zeros(self.objective, self.point, self.width)
                if rough:
                    return final, NO_PROOF
                n_polishes += proven is not None
                if proven:
                    proof = carried(self.objective, *proven, final.value)
                else:
                    proof = self._prove(final)
                if relative(proof.gap, final.value) <= self.tol:
                    proven = final, proof
                if stuck or n_polishes == POLISHES:
                    return proven or (final, proof)
                if proven and _is_level(self.objective, proven[0]):
                    return proven
            yield Iterate(widen(self.point.theta), self.point.value)
            looks = watch.is_time_to_look(near and not proven)
            if looks and (other := self.objective.untangled(self.point)) is not self.objective:
                self._adopt(other, other.evaluate(self.point.theta))
            # The width follows what is left to gain, and grows again if that was underestimated.
            cost, least = self.per_width * self.width, target * (1e-8 if proven else 3e-3)
            shrunk = cost if waiting else max(min(cost, 0.3 * step.gain), 0.03 * cost)
            self.width = max(shrunk, 0.01 * gained, least) / self.per_width

    def _advance(self) -> tuple[Step, float, bool]:
        """Take a step. Returns it, what it gained, and whether the width should wait."""
        objective, point = self.objective, self.point
        barrier = Barrier(objective, self.width, point, self.signs)
        self.ladder.update(point)
        self.inverse = self.ladder.inverse(objective.basis.as_curvatures(barrier.ridges))
        enough = 1e-17 * point.value
        step = barrier.step(point, self.ladder, self.inverse, enough, never_enough, self.accuracy)
        # An outlier's row can hide a large gain for many steps, which a narrow rounding would
        # then be slow to follow. The sign is a step that gains little but reaches far.
        waiting = (
            not self.certificate.plain
            and ROUNDING * point.value < step.gain < self.per_width * self.width < point.value / 50
            and objective.response(point, step.direction).reach > MOST_REACH
        )
        self.signs, soft = barrier.signs_after(step.direction), barrier.soften(point)
        moved = line_search(barrier, soft, step, 2)
        if moved is None or moved.exact is None:
            self.point = objective.evaluate(point.theta)  # with no damping
            return step, 0.0, waiting
        self.point = moved.exact
        return step, soft.value - moved.value, waiting

    def _prove(self, final: Point) -> Proof:
        prove = partial(self._prove_by, Barrier(self.objective, self.width, self.point))
        if (proof := prove(final)) is NO_PROOF:
            proof = prove_relaxed(self.certificate, final, prove)
        self.accuracy = max(self.accuracy / 10, 1e-8)
        return proof

    def _prove_by(self, barrier: Barrier, final: Point) -> Proof:
        """For a point with zeros, by way of the rounding that led to it."""
        certificate, enough = self.certificate, self.tol * final.value / 4
        shortfall = certificate.shortfall(final)
        # What a block cancels must fit in the room that the rounding leaves each slope.
        room = barrier.lasso * barrier.width / (100 * certificate.caution)

        def left(residual: np.ndarray, size: float) -> float:
            return shortfall(residual, size) if certificate.plain or size < room else math.inf

        step = barrier.step(final, self.ladder, self.inverse, enough, left, accuracy=math.inf)
        if step.gain > 2 * enough:
            return NO_PROOF
        return certificate.prove(final, step.direction, barrier)


def minimise_l1(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out."""
    certificate, proof, gap = Certificate(objective, tol), NO_PROOF, point.value
    if _is_level(objective, point):
        point = _with_zeros(objective, point, 0)
        proof = certificate.prove(point)
    excess, kept = _excess(objective, point), _in_use(point)
    while relative(proof.gap, point.value) > tol:
        features, rough = _working_set(objective, excess, kept)
        if features is None:
            point, proof = yield from _Sharpener(objective, point, tol, gap).run(False, np.asarray)
            break
        part, lines, before = objective.select(features), np.append(features, -1), point
        start = part.evaluate(point.theta[lines], point.at.damping)
        widen, aim = partial(_widened, objective.shape, lines), max(tol, ROUGH) if rough else tol
        found, proof = yield from _Sharpener(part, start, aim, gap).run(rough, widen)
        point = objective.evaluate(widen(found.theta))
        gap = max(0.1 * (before.value - point.value), 1e-6 * point.value)
        excess, kept = _excess(objective, point), _in_use(point)
        if proof.gap < math.inf:  # it covers the other features if its dual point is within bounds
            near = objective.relaxed(point, proof.cutoff) if proof.cutoff else point
            drift = certificate.drift(near, proof)[:-1] / objective.penalty.lasso
            excess = _excess(objective, near) + drift
        if not rough:
            excess[features], kept[features] = -1, True
            if not (excess > 0).any():
                break
        proof = NO_PROOF
        yield Iterate(point.theta, point.value)
    yield Iterate(point.theta, point.value, proof.gap)


def _working_set(
    objective: Objective, excess: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """The features to solve for, or None for all; and whether more are likely to follow."""
    data = objective.data
    kept[objective.basis.features] = True  # whose slopes are not each a feature's own
    n_kept, n_wanted = int(kept.sum()), int(((excess > 0) & ~kept).sum())
    room = 2 * n_kept + FIRST_FEATURES * (10 if data.sparse else 1)  # sparse ones are cheap
    size = n_kept + min(2 * n_wanted + n_kept // 4 + 10, room)
    copy = 0 if data.sparse else size * data.n_rows * data.dtype.itemsize
    if size > data.n_features / 2 or copy > objective.budget / 4:
        return None, False
    features = np.sort(np.argsort(-np.where(kept, np.inf, excess), kind="stable")[:size])
    return features, n_wanted > 0.05 * n_kept + 3


def _excess(objective: Objective, point: Point) -> np.ndarray:
    """By what share each feature's steepest slope passes the penalty's."""
    return np.abs(point.gradient[:-1]).max(axis=1) / objective.penalty.lasso - 1


def _in_use(point: Point) -> np.ndarray:
    return np.count_nonzero(point.theta[:-1], axis=1) > 0


def _widened(shape: tuple[int, int], lines: np.ndarray, part: np.ndarray) -> np.ndarray:
    theta = np.zeros(shape)
    theta[lines] = part
    return theta
