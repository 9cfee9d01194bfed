"""Proves how far a point is from the optimum, by a duality gap. docs/solver.md has the argument.

The dual point is the point's own probabilities, moved to first order along a step. That may be
any step: a good one gives a small gap, and a bad one cannot give a false one. The slope that is
left is charged to the penalty. The intercept has none, and a huge column's is too weak even for
its rounding errors, so their slopes are first cancelled by a further move, found exactly.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .._compiled import FLOAT64, algebra
from .._data import Shard
from .objective import Objective, Point, Sizes
from .preconditioners import Whole, class_pairs, pass_cost
from .steps import Shortfall
from .vectors import EPSILON, dot, norm, row_norms

MOST_REACH = 0.9  # at 1, a probability would become negative
INTERCEPT = np.empty(0, np.intp)  # as the features of a block that has none


class Corner(Protocol):
    """A quadratic stand-in for the L1 term, which says how its slopes should follow a step."""

    slopes: np.ndarray
    ridges: np.ndarray


class Proof(NamedTuple):
    gap: float  # the objective is at most this far above its least value
    distance: float = math.inf  # to the dual point, in the norm of the loss's Hessian
    cutoff: float = 0.0  # of the loss that the dual point is near


NO_PROOF = Proof(math.inf)


class Dual(NamedTuple):
    """Probabilities, moved from a point's along a step."""

    point: Point
    step: np.ndarray | None
    slope: np.ndarray  # what the point's gradient becomes, if only the loss's part moves
    distance: float
    reach: float


class Correction(NamedTuple):
    """Bounds on the further move that cancels some slopes."""

    distance: float
    reach: float
    charge: float = 0.0  # for slopes that it left, being no more than rounding errors


def relative(gap: float, value: float) -> float:
    """A gap as a share of the least value, which is no more exact than float64."""
    return max(gap / (value - gap), EPSILON) if gap < value else math.inf


class Certificate:
    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.caution = objective, tol, 1.0
        data, penalty, n_outputs = objective.data, objective.penalty, objective.shape[1]
        # A sum of n terms is taken to be right to √n ε times the sum of their sizes.
        self.rounding = EPSILON * math.sqrt(data.n_rows + data.n_features)
        error = self.rounding * objective.mass  # of a slope, for each unit of a column's size
        self.bearable = (penalty.tolerable(1e-3 * tol, objective.mass) / error) ** 2
        self.most = objective.largest_matrix // n_outputs - 1
        #: The features to cancel exactly, with the intercept. None if that is too large a job.
        self.block: np.ndarray | None = None
        if self.most >= 0 and penalty.strength:
            self.block = objective.features_above(self.bearable, self.most)
            if len(self.block):  # a block's own errors reach the columns left out of it
                self._widen(1e6)
        elif self.most >= data.n_features:
            affordable = max(2000 * pass_cost(objective, FLOAT64), 2e9)
            if Whole(objective, FLOAT64, exact=True).cost <= affordable:
                self.block = np.arange(data.n_features)

    def _widen(self, factor: float) -> None:
        objective = self.objective
        if self.block is not None and objective.penalty.strength:
            least = 0 if objective.penalty.lasso else 1e6 * objective.penalty.ridge / objective.mass
            self.bearable = min(self.bearable, max(self.bearable / factor, least))
            self.block = objective.features_above(self.bearable, self.most)

    @property
    def plain(self) -> bool:
        """Whether the penalty can bear the slopes of every feature."""
        return self.block is not None and not len(self.block)

    def sizes(self, point: Point) -> Sizes:
        return self.objective.sizes(point, measured=not self.plain)

    def errors(self, sizes: Sizes) -> np.ndarray:
        """What rounding may have done to each column's slopes."""
        return self.rounding * sizes.total

    def springs(self, point: Point, sizes: Sizes) -> np.ndarray:
        """The most that each column's slopes change for each unit of distance."""
        return np.minimum(sizes.heft, math.sqrt(point.variances.max()) * sizes.extent)

    def noise(self, point: Point, sizes: Sizes) -> float:
        """The distance from the computed probabilities to the true ones."""
        return 2 * self.rounding * dot(sizes.heft, row_norms(point.at.theta))

    def drift(self, point: Point, proof: Proof) -> np.ndarray:
        """The most that each column's slopes can differ between a point and a proof's dual one."""
        sizes = self.sizes(point)
        distance = proof.distance + self.noise(point, sizes)
        return self.errors(sizes) + distance * self.springs(point, sizes)

    def shortfall(self, point: Point) -> Shortfall:
        """A guess at the gap that a step's residual would leave, to tell CG when to stop."""
        penalty, block, known = self.objective.penalty, self.block, list[float]()

        def guess(residual: np.ndarray, size: float) -> float:
            if block is None:
                lines = slice(-1 if penalty.strength else 0, None)
                errors = self.errors(self.sizes(point))[lines, None]
                if (np.abs(residual[lines]) > errors / (2 * self.caution)).any():
                    return math.inf
            if not penalty.strength:
                return 10 * self.caution * size
            if not known:
                springs = self.springs(point, self.objective.sizes(point, False))[:-1]
                springs[block if block is not None else INTERCEPT] = 0
                known.extend([2**0.5 * norm(springs), springs.max() if penalty.lasso else 0])
            if self.plain or block is None:
                size = float((residual[-1] ** 2 / point.variances).sum())
            else:
                residual = residual.copy()
                residual[block] = 0
            distance = math.sqrt(2 * size)
            spread = distance * known[0], distance * known[1]
            return self.caution * (size + penalty.cost(residual[:-1], *spread, point.value))

        return guess

    def prove(
        self,
        point: Point,
        step: np.ndarray | None = None,
        corner: Corner | None = None,
        forgiving: bool = True,
    ) -> Proof:
        """The best proof that the step gives, or the first that is within tol.

        Unless `forgiving`, no slope of an unpenalised coefficient passes for a rounding error.
        """
        if point.at.damping:
            return NO_PROOF
        dual = Dual(point, None, point.gradient, 0.0, 0.0)
        if step is not None:
            change, reach = self.objective.response(point, step)
            distance = math.sqrt(max(dot(step, change), 0))
            dual = Dual(point, step, point.gradient + change, distance, reach)
            if not reach < MOST_REACH:
                return NO_PROOF
        best, sizes = NO_PROOF, self.sizes(point)
        for proof in self._proofs(dual, sizes, corner, forgiving):
            best = proof if proof.gap < best.gap else best
            if relative(best.gap, point.value) <= self.tol:
                return best
        if step is not None:
            self._widen(1e4)
            self.caution = min(30 * self.caution, 1e12 if self.block is not None else 30)
        return best

    def _proofs(
        self, dual: Dual, sizes: Sizes, corner: Corner | None, forgiving: bool
    ) -> Iterator[Proof]:
        """From the cheapest on."""
        objective, block = self.objective, self.block
        penalised = bool(objective.penalty.strength)
        if block is None:
            if forgiving:
                yield self._conclude(dual, sizes, self._forgive(dual, sizes))
            return
        blocks = [INTERCEPT] if penalised else []
        if len(block) and (corner is not None or not objective.penalty.lasso):
            blocks.append(block)
        for features in blocks or [INTERCEPT]:
            exact = _Block(self, dual, sizes, features, corner)
            for forgives in (False, True) if forgiving else (False,):
                yield self._conclude(dual, sizes, exact.correction(forgives), exact)

    def _forgive(self, dual: Dual, sizes: Sizes) -> Correction | None:
        """No further move, if the unpenalised coefficients' slopes are only rounding errors."""
        lines = slice(-1 if self.objective.penalty.strength else 0, None)
        errors = self.errors(sizes)[lines, None]
        if not (np.abs(dual.slope[lines]) <= errors).all():
            return None
        return Correction(0, 0, _charge(errors, dual.point.at.theta[lines], sizes.extent[lines]))

    def _conclude(
        self, dual: Dual, sizes: Sizes, correction: Correction | None, block: "_Block | None" = None
    ) -> Proof:
        if correction is None or not (reach := dual.reach + correction.reach) < MOST_REACH:
            return NO_PROOF
        objective, point = self.objective, dual.point
        distance = dual.distance + correction.distance + self.noise(point, sizes)
        # The divergence from the true probabilities. The cached ones are float32.
        gap = (1 + reach) / 2 * (distance * (1 + 1e-6)) ** 2 + correction.charge
        if not objective.penalty.strength:
            return Proof(gap, distance)
        slope, rounded = dual.slope, self.errors(sizes)
        sprung = correction.distance * self.springs(point, sizes)
        rounded[-1] = sprung[-1] = 0
        if block is None or not len(block.features):
            errors = (rounded + sprung)[:, None]
            error = math.sqrt(objective.shape[1]) * norm(rounded) + math.sqrt(2) * norm(sprung)
        else:
            slope, errors = slope.copy(), np.repeat((rounded + sprung)[:, None], slope.shape[1], 1)
            slope[block.features], errors[block.features] = block.slopes(correction.distance)
            error = norm(errors)
        if objective.basis is not None:
            slope = slope.copy()
            slope[-1] = 0
            errors[-1] = self.errors(sizes)[-1] if correction.charge else 0
            slope, errors = objective.as_slopes(slope), objective.basis.old_errors(errors)
            error = norm(errors) * math.sqrt(objective.shape[1] / errors.shape[1])
        gap += objective.penalty.gap(point.theta[:-1], slope[:-1], errors[:-1], error, point.value)
        return Proof(gap, distance)


def _charge(errors: np.ndarray, theta: np.ndarray, extent: np.ndarray) -> float:
    """What slopes of this size gain, over a move as long as theta or a unit of the logits."""
    unit = np.divide(1, extent, out=np.zeros_like(extent), where=extent > 0)[:, None]
    return 2 * float((errors * (np.abs(theta) + unit)).sum())


class _Block:
    """The exact Hessian for the intercept and some features, and the slopes it is to cancel."""

    def __init__(
        self,
        certificate: Certificate,
        dual: Dual,
        sizes: Sizes,
        features: np.ndarray,
        corner: Corner | None,
    ) -> None:
        objective = self.objective = certificate.objective
        self.point, self.features = dual.point, features
        self.lines = np.append(features, -1) if objective.fit_intercept else features
        self.errors = certificate.errors(sizes)[self.lines, None]
        self.extent = sizes.extent[self.lines]
        self.unwanted = dual.slope[self.lines]
        self.ridges = np.zeros_like(self.unwanted)  # through which the penalty takes a share
        if len(features) and objective.penalty.strength:
            wanted, ridges = _penalty_slopes(objective, dual, corner)
            self.wanted, self.ridges = wanted[features], ridges[self.lines]
            self.unwanted[: len(features)] -= self.wanted
        self.hessian = self._hessian()[: self.ridges.size, : self.ridges.size]
        self.curvatures = self.hessian.diagonal().reshape(self.ridges.shape) + self.ridges
        # Summing and factoring it may lose this share of its diagonal.
        self.margin = certificate.rounding * math.sqrt(4 * self.ridges.size)
        # Moving all classes at once has no curvature, so one class of each line is held still.
        ranks = self.ridges if corner is not None and len(features) else self.curvatures
        self.held = np.zeros(self.ridges.shape, bool)
        if objective.shape[1] > 1 and len(self.lines):
            self.held[range(len(self.lines)), ranks.argmax(axis=1)] = True

    def _hessian(self) -> np.ndarray:
        objective, n_outputs = self.objective, self.objective.shape[1]
        if not len(self.lines):
            return np.empty((0, 0))
        if len(self.features):
            pairs = class_pairs(objective.data.n_classes)
            features = self.features if len(self.features) < objective.data.n_features else None
            grams = objective.grams(self.point, pairs, math.inf, FLOAT64, features)
            return algebra[FLOAT64].assemble(grams, n_outputs, 0, False)[0]
        links = objective.data.gather(Shard.class_links, self.point.at)
        np.fill_diagonal(links, 0)
        links += links.T
        return (np.diag(links.sum(axis=1)) - links)[-n_outputs:, -n_outputs:]

    def correction(self, forgives: bool) -> Correction | None:
        if not len(self.lines):
            return Correction(0, 0)
        objective, curvatures = self.objective, self.curvatures
        diagonal = curvatures * (1 - self.margin)
        if forgives:  # a curvature no larger than its own errors takes up what they hide
            diagonal = curvatures * (1 + self.margin) + self.errors * self.extent[:, None]
        diagonal += self.held * curvatures.max(axis=1, keepdims=True)
        if not objective.penalty.strength:
            diagonal[: len(self.features)][objective.columns.extent[self.features] == 0] = 1
        np.fill_diagonal(self.hessian, diagonal.ravel())
        try:
            inverse = algebra[FLOAT64].inverse(self.hessian)
        except ValueError:
            return None
        move = -np.einsum("ij,j->i", inverse, self.unwanted.ravel()).reshape(diagonal.shape)
        distance = math.sqrt(max(-dot(move, self.unwanted), 0))
        freedom, charge = np.sqrt(inverse.diagonal()).reshape(diagonal.shape), 0.0
        if forgives:
            theta = self.point.at.theta[self.lines]
            largest_logit = 1 + dot(self.extent, row_norms(theta))
            if not (np.abs(move) * self.extent[:, None] <= largest_logit).all():
                return None
            left = np.abs(move) * (self.errors * self.extent[:, None] + self.margin * curvatures)
            charge = _charge(self.errors + left, np.abs(theta) + np.abs(move), self.extent)
        else:
            distance += float((self.errors * freedom).sum())
        reach = 2 * distance * dot(self.extent, freedom.max(axis=1))
        if reach > 0.1 and len(self.features):
            step = np.zeros(objective.shape)
            step[self.lines] = move
            reach = objective.response(self.point, step)[1]
        return Correction(distance, reach, charge)

    def slopes(self, distance: float) -> tuple[np.ndarray, np.ndarray]:
        """The features' slopes after a correction this long, and bounds on their errors."""
        held, ridges = self.held[: len(self.features)], self.ridges[: len(self.features)]
        errors = distance * np.sqrt(ridges) * ~held
        return self.wanted, errors + held * errors.sum(axis=1, keepdims=True)


def _penalty_slopes(
    objective: Objective, dual: Dual, corner: Corner | None
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes that the penalty would balance after the step, and the penalty's curvature there."""
    ridge, lasso = objective.penalty
    move = np.zeros(objective.shape) if dual.step is None else objective.as_move(dual.step)
    ridges = np.full(objective.shape, ridge) + (0 if corner is None else corner.ridges)
    slopes = -(ridges * move)[:-1] - (0 if corner is None else lasso * corner.slopes)
    # The loss's own slopes sum to zero over the classes, and must not outgrow the penalty's.
    pull = ridge * dual.point.theta[:-1]
    if objective.shape[1] > 1:
        shares = ridges[:-1] / ridges[:-1].sum(axis=1, keepdims=True)
        slopes -= shares * (slopes - pull).sum(axis=1, keepdims=True)
    if lasso:
        limit = lasso + ridge * np.abs(move[:-1]).max(axis=1, keepdims=True)
        kept = limit / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), limit)
        slopes = kept * slopes + (1 - kept) * pull
    ridges[-1] = 0
    slopes = np.vstack([slopes, ridges[-1]])
    return objective.as_gradient(slopes), objective.as_curvatures(ridges)
