"""Newton steps on ever sharper roundings of the L1 term's corner, and then exact zeros.

It is the point with the zeros that is proven. This is slower than `proximal`, but huge and nearly
repeated columns do not hold it up.
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from ..._compiled import FLOAT64
from ..emphasis import scaled
from ..ladder import Ladder
from ..newton import Iterate, Stagnation, prove_relaxed
from ..objective import Objective
from ..point import Point
from ..preconditioners import Inverse
from ..proof.certificate import MOST_REACH, NO_PROOF, Certificate, Proof, carried, relative
from ..steps import ROUNDING, Step, line_search, never_enough
from .barrier import Barrier
from .optimum import LEVEL, Widen, settle

POLISHES = 6  # the steps to spend after a proof, on making the slopes level


def _with_zeros(objective: Objective, point: Point, width: float) -> Point:
    """The point with exact zeros where a coefficient's size comes only from the rounding."""
    theta, penalty = point.theta.copy(), objective.penalty
    coef, parts = theta[:-1], penalty.parts
    slopes = objective.basis.as_slopes(point.gradient)[:-1]
    # A slope within the penalty's holds a coefficient at a few widths, however large its column.
    slack = 1 - parts.lengths(penalty.share_of_lasso(slopes)) ** 2
    variance = objective.design.columns.spread(objective.fit_intercept)[1]
    pull = parts.lengths(penalty.share_of_lasso(np.outer(variance, point.variances) * coef))
    sizes = parts.lengths(scaled(coef, penalty.emphasis.lasso))  # which are 0 for free features
    np.copyto(coef, 0, where=parts.spread((sizes > 0) & (sizes < 1e4 * width) & (pull < slack)))
    return objective.evaluate(settle(objective, theta))


def _is_level(objective: Objective, point: Point) -> bool:
    penalty = objective.penalty
    slope = penalty.steepest(point.theta[:-1], objective.basis.as_slopes(point.gradient)[:-1])
    return bool(penalty.pulls(slope).max() <= LEVEL)


class Sharpener:
    """Minimises over all of an objective's features, from about `gap` above the least value."""

    inverse: Inverse

    def __init__(self, objective: Objective, point: Point, tol: float, gap: float) -> None:
        self.tol, self.accuracy = tol, 0.01
        self._adopt(objective, point)
        penalty, coef = objective.penalty, point.theta[:-1]
        self.per_width = penalty.parts.lengths(coef).size * penalty.lasso  # its part of the gap
        self.width, self.signs = 0.3 * gap / self.per_width, penalty.signs(coef)

    def _adopt(self, objective: Objective, point: Point) -> None:
        self.objective, self.point = objective, point
        self.ladder, self.certificate = Ladder(objective, FLOAT64), Certificate(objective, self.tol)

    def run(self, provisional: bool, widen: Widen) -> Generator[Iterate, None, tuple[Point, Proof]]:
        """If `provisional`, it ends on a guess, not a proof. Iterates are given to `widen`."""
        watch, n_polishes = Stagnation(), 0
        proven: tuple[Point, Proof] | None = None
        while True:
            step, gained, waiting = self._advance()
            waiting &= gained > 0
            target = self.tol * self.point.value * (1 if provisional else 0.3)
            near = not waiting and max(self.per_width * self.width, step.gain) < target
            stuck = (near or gained <= 0) and watch.is_stuck(self.point.value, step)
            if near or stuck:
                final = _with_zeros(self.objective, self.point, self.width)
                if provisional:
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
        self.inverse = self.ladder.inverse(objective.basis.as_curvatures(barrier.diagonal()))
        enough = 1e-17 * point.value
        step = barrier.step(point, self.ladder, self.inverse, enough, never_enough, self.accuracy)
        # An outlier's row can hide a large gain for many steps, which a narrow rounding would
        # then be slow to follow. The sign is a step that gains little but reaches far.
        waiting = (
            not self.certificate.penalty_suffices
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
            return (
                shortfall(residual, size)
                if certificate.penalty_suffices or size < room
                else math.inf
            )

        step = barrier.step(final, self.ladder, self.inverse, enough, left, accuracy=math.inf)
        if step.gain > 2 * enough:
            return NO_PROOF
        return certificate.prove(final, step.direction, barrier)
