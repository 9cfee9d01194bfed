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
from ..newton import Iterate
from ..objective import Objective
from ..point import Point
from ..proof.certificate import INTERCEPT, NO_PROOF, Certificate, Proof, relative
from ..steps import FIRST_DAMPING, ROUNDING
from .hessians import Chosen, Hessians
from .optimum import LEVEL, Widen, settle

FIRST_COEFFICIENTS = 200  # that may leave 0 in a step, besides as many as are in use
# Signs of columns that are better left to the barrier. Ordinary fits need under half of each.
MOST_STEPS, MOST_PRODUCTS = 50, 2000
PATIENCE = 3  # steps at the optimum that do not halve the steepest slope


def plain_certificate(objective: Objective, tol: float) -> Certificate:
    """One that leaves every feature's slopes to the penalty, and so needs no pass over X."""
    certificate = Certificate(objective, tol)
    if certificate.block is not None:
        certificate.block = INTERCEPT
    return certificate


class _Face:
    """The coefficients that a step may move, as flat arrays."""

    def __init__(self, objective: Objective, point: Point) -> None:
        penalty, self.chosen = objective.penalty, _choose(objective, point)
        self.where = self.chosen.lines, self.chosen.outputs
        self.coef, self.slopes = point.theta[self.where], point.gradient[self.where]
        penalised = self.chosen.lines < objective.shape[0] - 1
        self.lassos, self.ridges = penalty.lasso * penalised, penalty.ridge * penalised
        steepest = np.where(penalised, penalty.steepest(self.coef, self.slopes), self.slopes)
        #: The steepest slope of the whole objective, as a share of the L1 term's.
        self.violation = float(np.abs(steepest).max(initial=0)) / penalty.lasso


def _choose(objective: Objective, point: Point) -> Chosen:
    n_outputs, pulls, used = objective.shape[1], np.abs(point.gradient), point.theta != 0
    used[-1] = objective.fit_intercept
    pulls[used] = math.inf
    [entries] = (pulls.ravel() > objective.penalty.lasso).nonzero()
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
    """Minimises over all of an objective's features, or gives up and leaves its best point."""

    def __init__(self, objective: Objective, point: Point, tol: float) -> None:
        self.objective, self.point, self.tol = objective, point, tol
        self.certificate = plain_certificate(objective, tol)
        self.progress = 1.0  # the share of the value that the last step gained

    def run(self, rough: bool, widen: Widen) -> Generator[Iterate, None, Proof | None]:
        """If `rough`, it ends early, with no proof. Iterates are given to `widen`."""
        objective, tol, hessians = self.objective, self.tol, None
        if objective.basis is not AS_GIVEN:
            return None
        violations, n_idle = list[float](), 0
        while len(violations) < MOST_STEPS:
            face = _Face(objective, self.point)
            if (
                rough
                and violations
                and (self.progress < tol or face.violation < violations[0] / 10)
            ):
                return NO_PROOF
            # Without a ridge, the gap is about the violation itself.
            surplus = face.violation / (LEVEL if objective.penalty.ridge else min(LEVEL, 2 * tol))
            if surplus < 1:
                proof = self._prove(settled=bool(violations))
                surplus = relative(proof.gap, self.point.value) / tol
                if surplus <= 1:
                    return proof
            hessians = hessians or Hessians(objective)
            if violations:
                yield Iterate(widen(self.point.theta), self.point.value)
                if self.progress < 1e-5 and face.violation > 0.15 * violations[-1]:
                    hessians.improve()
            if self.progress < tol:
                n_idle += face.violation > min(violations, default=math.inf) / 2
                if n_idle > PATIENCE or self._is_past_proof():
                    return None
            violations.append(face.violation)
            if not self._step(hessians, face, surplus):
                return None
        return None

    def _prove(self, settled: bool) -> Proof:
        if self.point.at.damping or not settled:
            theta = settle(self.objective.penalty, self.point.theta.copy())
            self.point = self.objective.evaluate(theta)
        return self.certificate.prove(self.point)

    def _is_past_proof(self) -> bool:
        """Whether the slopes' rounding errors alone would cost more than tol."""
        value, errors = self.point.value, self.certificate.sizes(self.point).errors
        return self.objective.penalty.cost(errors[:-1], 0, 0, value) > self.tol * value

    def _step(self, hessians: Hessians, face: _Face, surplus: float) -> bool:
        """`surplus` is the factor by which the slopes must still fall. False if it fails."""
        if (hessian := hessians.at(self.point, face.chosen, self.progress)) is None:
            return False
        # Newton's error falls with the square of the step, so solve to match.
        accuracy = max(min(0.1, math.sqrt(self.progress)), min(0.1 / surplus, 0.3), 1e-3)
        end, solved, cost = lasso[hessians.dtype].minimise(
            hessian, face.coef, face.slopes, lassos=face.lassos, ridges=face.ridges,
            has_intercept=self.objective.fit_intercept, accuracy=accuracy,
            most_products=MOST_PRODUCTS,
        )  # fmt: skip
        hessians.charge(cost)
        length = self._search(face, end)
        if length < 1:
            hessians.improve()
        return length > 0 and (solved or hessians.columns is not None)

    def _search(self, face: _Face, end: np.ndarray) -> float:
        """Move towards the end for as far as lowers the value. Returns that share, or 0."""
        objective, start, move = self.objective, self.point, end - face.coef
        slope = dot(face.slopes, move) + dot(face.lassos, np.abs(end) - np.abs(face.coef))
        if not 0 < abs(slope) < math.inf:
            return 0
        progress, length = abs(slope) / 2 / start.value, 1.0
        wanted = min(FIRST_DAMPING, 0.5 * math.sqrt(progress)) if progress > 3e-3 else 0.0
        while length > 1e-3:
            theta = start.theta.copy()
            theta[face.where] = end + (length - 1) * move
            damping = wanted if start.at.damping or length < 1 else 0.0
            point = objective.evaluate(settle(objective.penalty, theta), damping)
            if point.value - start.value <= 1e-4 * length * slope + 10 * ROUNDING * start.value:
                self.point, self.progress = point, progress
                return length
            length /= 2
        return 0
