"""Proximal Newton steps, each of which minimises the loss's quadratic model plus the L1 term.

Only the coefficients in use and the most promising others take part, and zeros are exact
throughout. The steps go on until the slopes alone give a proof.
"""

import math
from collections.abc import Generator

import numpy as np

from ..._compiled import lasso
from ..._data.dense import dot
from ..basis import AS_GIVEN
from ..emphasis import EVEN, scaled
from ..newton import Iterate
from ..objective import Objective
from ..point import Point
from ..proof.certificate import NO_PROOF, Certificate, Proof, relative
from ..steps import ROUNDING, damping_for
from .hessians import Chosen, Hessians
from .optimum import LEVEL, Widen, settle

FIRST_COEFFICIENTS = 200  # times √outputs may leave 0 in a step, besides as many as are in use
NEAR = 1e-5  # the share of the value that a step gains once the quadratic model holds good
# A column may have slope but no curvature, if a sample has missed its rows or they are far wrong.
# It is given enough to keep it from moving a logit by more than this.
STRIDE = 50
# Signs of columns that are better left to the barrier. Ordinary fits need under half of each.
MOST_STEPS, MOST_PRODUCTS = 50, 2000
PATIENCE = 3  # steps at the optimum that do not halve the steepest slope


def plain_certificate(objective: Objective, tol: float) -> Certificate:
    """One that leaves even huge features' slopes to the penalty, and so needs no pass over X."""
    certificate = Certificate(objective, tol)
    certificate.leave_all_to_the_penalty()
    return certificate


class _Moving:
    """The coefficients that a step may move, as flat arrays, for an L1 term of this weight."""

    def __init__(self, objective: Objective, point: Point, weight: float) -> None:
        self.chosen = lines, outputs, _ = _choose(objective, point, weight)
        self.entries = lines * objective.shape[1] + outputs
        self.coef, self.slopes = point.theta.take(self.entries), point.gradient.take(self.entries)
        penalised = lines < objective.shape[0] - 1
        self.lassos, self.ridges = weight * penalised, objective.penalty.ridge * penalised
        nominal: float | np.ndarray = weight  # what each slope is compared with
        if (emphasis := objective.penalty.emphasis) is not EVEN:
            own = emphasis.select(lines * penalised)
            self.lassos, self.ridges = (
                scaled(self.lassos, own.lasso),
                scaled(self.ridges, own.ridge),
            )
            nominal = np.where(self.lassos, self.lassos, weight * np.where(penalised, own.units, 1))
        # One that is at 0 was chosen because its slope is the stronger.
        signs = np.sign(np.where(self.coef, self.coef, -self.slopes))
        self.steepness = np.abs(self.slopes + self.lassos * signs)
        #: The steepest slope of the whole objective, as a share of the L1 term's.
        self.violation = float((self.steepness / nominal).max(initial=0))


def _choose(objective: Objective, point: Point, weight: float) -> Chosen:
    n_outputs, pulls, used = objective.shape[1], np.abs(point.gradient), point.theta != 0
    if (per_lasso := objective.penalty.emphasis.per_lasso) is not None:
        pulls[:-1] = scaled(pulls[:-1], per_lasso)
    used[objective.penalty.free], used[-1] = True, objective.fit_intercept
    pulls[used] = math.inf
    [entries] = (pulls.ravel() > weight).nonzero()
    room = 2 * np.count_nonzero(used) + int(FIRST_COEFFICIENTS * n_outputs**0.5)
    if len(entries) > room:
        pulls = pulls.take(entries)
        entries = entries[pulls >= np.partition(pulls, -room)[-room]]
    lines, outputs = np.divmod(entries, n_outputs)
    if n_outputs > 1:
        order = outputs.argsort(kind="stable")
        lines, outputs = lines[order], outputs[order]
    return Chosen(lines, outputs, outputs.searchsorted(np.arange(n_outputs + 1)))


class ProximalNewton:
    """Minimises over all of an objective's features, or gives up and leaves its best point.

    A slope that passes the L1 term's by some share costs the proof that share of the whole value,
    but one that falls short costs only that share of the penalty. So the steps aim short, by a
    `margin`, which also leaves room for rounding errors.
    """

    def __init__(self, objective: Objective, point: Point, tol: float) -> None:
        self.objective, self.point, self.tol = objective, point, tol
        self.certificate = plain_certificate(objective, tol)
        self.progress = 1.0  # the share of the value that the last step gained
        self.margin = 0.0
        extent = np.append(objective.columns.extent, 1)
        self.strides = STRIDE / np.where(extent, extent, 1e30)

    def run(self, provisional: bool, widen: Widen) -> Generator[Iterate, None, Proof | None]:
        """If `provisional`, it ends early, with no proof. Iterates are given to `widen`."""
        objective, tol, hessians = self.objective, self.tol, None
        violations, n_idle = list[float](), 0
        while objective.basis is AS_GIVEN and len(violations) < MOST_STEPS:
            if self.progress > NEAR:
                penalty_share = max(1 - self.point.loss / self.point.value, ROUNDING)
                self.margin = min(LEVEL, tol / penalty_share) / 3
            moving = _Moving(objective, self.point, objective.penalty.lasso * (1 - self.margin))
            violation = moving.violation
            if (
                provisional
                and violations
                and (self.progress < tol or violation < violations[0] / 10)
            ):
                return NO_PROOF
            bearable = math.inf if objective.penalty.ridge else tol + self.margin
            if (surplus := violation / min(0.6 * LEVEL, bearable)) < 1:
                proof = self._prove(settled=bool(violations))
                if (surplus := relative(proof.gap, self.point.value) / tol) <= 1:
                    return proof
            hessians = hessians or Hessians(objective)
            if violations:
                yield Iterate(widen(self.point.theta), self.point.value)
                if self.progress < NEAR and violation > 0.15 * violations[-1]:
                    hessians.improve()
            if self.progress < tol:
                n_idle += violation > min(violations, default=math.inf) / 2
                if n_idle > PATIENCE or (violation < 1 and self._is_past_proof()):
                    break
            violations.append(violation)
            if not self._step(hessians, moving, surplus):
                break
        return None

    def _prove(self, settled: bool) -> Proof:
        point = self.point
        theta = point.theta if settled else settle(self.objective.penalty, point.theta.copy())
        if point.at.damping or not (settled or np.array_equal(theta, point.theta)):
            self.point = self.objective.evaluate(theta)
        return self.certificate.prove(self.point)

    def _is_past_proof(self) -> bool:
        """Whether the slopes' rounding errors alone would cost more than tol."""
        penalty, value = self.objective.penalty, self.point.value
        errors = self.certificate.sizes(self.point).errors[:-1, None]
        errors = errors - self.margin * penalty.lassos / 2
        return penalty.cost(np.maximum(errors, 0), 0, 0, value) > self.tol * value

    def _step(self, hessians: Hessians, moving: _Moving, surplus: float) -> bool:
        """`surplus` is the factor by which the slopes must still fall. False if it fails."""
        if (hessian := hessians.at(self.point, moving.chosen, self.progress)) is None:
            return False
        floors = moving.steepness / (2 * np.abs(moving.coef) + self.strides[moving.chosen.lines])
        # Newton's error falls with the square of the step, so solve to match.
        accuracy = max(min(0.1, 3 * math.sqrt(self.progress)), min(0.1 / surplus, 0.3), 1e-3)
        end, solved, cost = lasso[hessians.dtype].minimise(
            hessian, moving.coef, moving.slopes, lassos=moving.lassos, ridges=moving.ridges,
            floors=floors, has_intercept=self.objective.fit_intercept, most_products=MOST_PRODUCTS,
            accuracy=accuracy if hessians.columns else accuracy / 10,  # a matrix's are cheap
        )  # fmt: skip
        hessians.charge(cost)
        length = self._search(moving, end)
        if length < 1:
            hessians.improve()
        return length > 0 and (solved or hessians.columns is not None)

    def _search(self, moving: _Moving, end: np.ndarray) -> float:
        """Move towards the end for as far as lowers the value. Returns that share, or 0."""
        objective, start, move = self.objective, self.point, end - moving.coef
        growth = dot(moving.lassos, np.abs(end) - np.abs(moving.coef))
        slope = dot(moving.slopes, move) + growth
        # Only rounding can make it rise, unless the model's own search has diverged.
        if slope == 0 or not -math.inf < slope < NEAR * start.value:
            return 0
        progress, length = abs(slope) / 2 / start.value, 1.0
        allowed = 1e-4 * slope + growth * self.margin / (1 - self.margin)  # values have no margin
        while length > 1e-3:
            theta = start.theta.copy()
            theta.put(moving.entries, end + (length - 1) * move)
            damping = damping_for(progress) if start.at.damping or length < 1 else 0.0
            point = objective.evaluate(settle(objective.penalty, theta), damping)
            if point.value - start.value <= length * allowed + 10 * ROUNDING * start.value:
                self.point, self.progress = point, progress
                return length
            length /= 2
        return 0
