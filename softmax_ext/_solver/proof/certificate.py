"""Proves how far a point is from the optimum, by a duality gap. docs/solver.md has the argument.

The dual point is the point's own probabilities, moved to first order along a step. That may be
any step: a good one gives a small gap, and a bad one cannot give a false one. The slope that is
left is charged to the penalty. The intercept and the free features have none, and a huge column's
is too weak even for its rounding errors, so their slopes are first cancelled by a further move.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._compiled import FLOAT64
from ..._data.dense import EPSILON, dot
from ..basis import AS_GIVEN
from ..costs import pass_cost
from ..objective import Objective
from ..point import Point
from ..preconditioners import Whole
from ..rounding import Sizes
from ..steps import Shortfall
from .cancelling import Block, Corner, Correction, Dual, forgiven

MOST_REACH = 0.9  # at 1, a probability would become negative
STIFFEST = 1e14  # a column's curvature over the penalty's, past which CG toils to suit the penalty
FAILURES = 3  # of the proof, after which free features get all the care that huge ones do


class Proof(NamedTuple):
    gap: float  # the objective is at most this far above its least value
    distance: float = math.inf  # to the dual point, in the norm of the loss's Hessian
    cutoff: float = 0.0  # of the relaxed loss, if the dual point is near that one's


NO_PROOF = Proof(math.inf)


def relative(gap: float, value: float) -> float:
    """A gap as a share of the least value, which is no more exact than float64."""
    return max(gap / (value - gap), EPSILON) if gap < value else math.inf


def carried(objective: Objective, point: Point, proof: Proof, value: float) -> Proof:
    """The proof for another point close by, of this value."""
    gap = max(proof.gap + value - point.value, 0) + 2 * objective.value_error(point)
    return Proof(gap, proof.distance, proof.cutoff)


class Certificate:
    """Chooses what to cancel exactly, and asks more of each step after a proof has fallen short."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.caution = objective, tol, 1.0
        self.n_failures = 0
        data, penalty = objective.data, objective.penalty
        # The load of the largest column whose slopes can be left to the penalty.
        tolerable = penalty.tolerable(1e-3 * tol, objective.mass)
        self.bearable = min(
            min(tolerable / (objective.rounding.unit * objective.mass), 1e150) ** 2,
            STIFFEST * penalty.strength / objective.mass,
        )
        self.most = objective.largest_matrix // objective.shape[1] - 1
        #: The features to cancel exactly, with the intercept. None if that is too large a job.
        self.block: np.ndarray | None = None
        self.has_huge = True  # for the penalty that they have
        if self.most >= len(penalty.free) and penalty.strength:
            self._choose_block(self.most)
            if not self.penalty_suffices:  # a block's own errors reach the columns left out of it
                self._widen(1e6)
        elif self.most >= data.n_features:
            affordable = max(2000 * pass_cost(objective, FLOAT64), 2e9)
            if Whole(objective, FLOAT64, exact=True).cost <= affordable:
                self.block = np.arange(data.n_features)

    def _widen(self, factor: float) -> None:
        if self.block is not None and self.objective.penalty.strength:
            self.bearable /= factor
            self._choose_block(min(2 * len(self.block) + 64, self.most))  # which costs its cube

    def _choose_block(self, most: int) -> None:
        objective = self.objective
        huge = objective.features_above(self.bearable, most - len(objective.penalty.free))
        self.block, self.has_huge = objective.with_free_features(huge), len(huge) > 0

    def leave_all_to_the_penalty(self) -> None:
        """But for the free features, which have none."""
        if self.block is not None:
            self.block, self.has_huge = self.objective.penalty.free, False

    @property
    def penalty_suffices(self) -> bool:
        """Whether the penalty can bear all of its features' slopes, and any others are ordinary."""
        troubled = self.n_failures >= FAILURES and len(self.objective.penalty.free)
        return not (self.has_huge or troubled)

    def has_no_optimum(self) -> bool:
        """Whether the free features separate the classes, which takes a search to tell."""
        search = self.objective.design.separation
        return bool(len(self.objective.penalty.free) and search and search())

    def sizes(self, point: Point) -> Sizes:
        return self.objective.rounding.at(
            point, measured=not (self.penalty_suffices or self._is_routine())
        )

    def _is_routine(self) -> bool:
        """Whether this is a first try at an unpenalised fit with no outliers to discount."""
        if self.objective.penalty.strength or self.block is None or self.n_failures:
            return False
        return self.objective.standard is None

    def drift(self, point: Point, proof: Proof) -> np.ndarray:
        """The most that each column's slopes can differ between a point and a proof's dual one."""
        sizes = self.sizes(point)
        return sizes.errors + (proof.distance + self._noise(sizes)) * sizes.springs

    def _noise(self, sizes: Sizes) -> float:
        """The distance from the computed probabilities to the true ones."""
        return 2 * self.objective.rounding.unit * dot(sizes.heft, sizes.coefficients)

    def shortfall(self, point: Point) -> Shortfall:
        """A guess at the gap that a step's residual would leave, to tell CG when to stop."""
        objective, block = self.objective, self.block

        def guess(residual: np.ndarray, size: float) -> float:
            if block is None and not forgiven(objective, self.sizes(point), residual, 0.1):
                return math.inf
            if not objective.penalty.strength:
                return 10 * self.caution * size
            springs = objective.rounding.at(point, measured=False).springs[:-1]
            if block is None or self.penalty_suffices:
                size = _free_size(objective, point, residual)
            else:
                residual, springs = residual.copy(), springs.copy()
                residual[block] = springs[block] = 0
            distance, penalty = math.sqrt(2 * size), objective.penalty
            length = distance * objective.rounding.longest_spring(point, springs, penalty)
            share = distance * penalty.share_of_lasso(springs).max() if penalty.has_corner else 0
            cost = penalty.cost(residual[:-1], length, share, point.value)
            return self.caution * (size + cost) / point.boost

        return guess

    def prove(
        self,
        point: Point,
        step: np.ndarray | None = None,
        corner: Corner | None = None,
        forgiving: bool = True,
    ) -> Proof:
        """The best proof that the step gives, or the first that is within tol.

        Unless `forgiving`, no slope is let pass for being within its own rounding error.
        """
        if not point.at.provable:
            return NO_PROOF
        exact = point._replace(sample=None)  # any cells may move, but corrections need them all
        dual = Dual(exact, None, corner, point.gradient, 0.0, 0.0)
        if step is not None:
            change, distance, reach = self.objective.move(point, step)
            if not reach < MOST_REACH:
                self.n_failures += 1
                return NO_PROOF
            change += point.gradient
            dual = Dual(exact, step, corner, change, distance, reach)
        best, sizes, too_narrow = NO_PROOF, self.sizes(point), False
        for correction in self._corrections(dual, sizes, forgiving):
            if correction is not None and dual.reach + correction.reach < MOST_REACH:
                proof = self._conclude(dual, sizes, correction)
                best = proof if proof.gap < best.gap else best
                if relative(best.gap, point.value) <= self.tol:
                    return best
                widest = self.penalty_suffices or correction.slopes is not None
                too_narrow |= widest and proof.distance**2 < self.tol * point.value
        if step is not None:
            self.n_failures += 1
            if too_narrow and self.caution > 1:  # the first time, the step is the likelier cause
                self._widen(1e4)
            self.caution = min(30 * self.caution, 1e12)
        return best

    def _corrections(
        self, dual: Dual, sizes: Sizes, forgiving: bool
    ) -> Iterator[Correction | None]:
        """From the cheapest on."""
        objective, block, penalty = self.objective, self.block, self.objective.penalty
        if block is None:
            if forgiving and not self.has_no_optimum():
                yield forgiven(objective, sizes, dual.slope)
            return
        sound = False  # whether there is a dual point, which proves that there is an optimum
        for features, exact in (penalty.free, False), (block, True):
            if not exact:
                wanted = bool(penalty.strength)
            elif len(block) > len(penalty.free):
                wanted = dual.corner is not None or not penalty.has_corner
            else:
                wanted = len(block) > 0 and not (sound and self.penalty_suffices)
            if wanted:
                system = Block(objective, dual, sizes, features, exact)
                yield (strict := system.strict())
                sound |= strict is not None and dual.reach + strict.reach < MOST_REACH
                if forgiving and (sound or not self.has_no_optimum()):
                    yield system.forgiving()

    def _conclude(self, dual: Dual, sizes: Sizes, correction: Correction) -> Proof:
        objective, point = self.objective, dual.point
        distance = dual.distance + correction.distance + self._noise(sizes)
        # The divergence from the true probabilities. The cached ones are float32.
        divergence = (1 + dual.reach + correction.reach) / 2 * (distance * (1 + 1e-6)) ** 2
        gap = divergence + correction.charge
        if not objective.penalty.strength:
            return Proof(gap, distance)
        # The slopes at the dual point, with bounds on each one's error and on the errors' length.
        slope, n_outputs = dual.slope, objective.shape[1]
        errors = (sizes.errors + correction.distance * sizes.springs)[:, None]
        penalty, length = objective.penalty, 0.0
        if correction.slopes is not None or objective.basis is not AS_GIVEN:
            slope, errors, free = slope.copy(), errors.repeat(n_outputs, axis=1), penalty.free_lines
            if correction.slopes is not None:
                features, slope[features], errors[features] = correction.slopes
            slope[free] = 0
            errors[free] = sizes.errors[free, None] if correction.charge else 0
            if objective.basis is not AS_GIVEN:
                slope, errors = objective.basis.as_slopes(slope), objective.basis.old_errors(errors)
            length = penalty.length(errors[:-1])
        elif not penalty.has_corner:
            spring = objective.rounding.longest_spring(point, sizes.springs[:-1], penalty)
            length = math.sqrt(n_outputs) * penalty.length(sizes.errors[:-1])
            length += correction.distance * spring
        gap += penalty.gap(point.theta[:-1], slope[:-1], errors[:-1], length, point.value)
        return Proof(gap, distance)


def _free_size(objective: Objective, point: Point, slopes: np.ndarray) -> float:
    """About the squared distance of the move that would cancel the unpenalised slopes."""
    squares, free = slopes[-1] ** 2, objective.penalty.free
    if len(free):
        centred = slopes[free] - objective.mean[free, None] * slopes[-1]
        squares = squares + (centred**2 / objective.variance[free, None]).sum(axis=0)
    return float((squares / point.variances).sum())
