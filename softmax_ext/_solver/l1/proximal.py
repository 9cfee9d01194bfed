"""Proximal Newton steps, each of which minimises the loss's quadratic model plus the L1 term.

Only the coefficients in use and the most promising others take part, and zeros are exact
throughout. The steps go on until the slopes alone give a proof.
"""

import math
from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from ..._compiled import FLOAT64, lasso
from ..basis import AS_GIVEN
from ..newton import Iterate
from ..objective import Objective
from ..point import Point
from ..proof.certificate import NO_PROOF, Certificate, Proof, relative
from ..steps import ROUNDING, damping_for
from .hessians import Chosen, Hessians, precision
from .optimum import LEVEL, Widen, settle

if TYPE_CHECKING:
    from ..._compiled.kernels import Quadratic

FIRST_COEFFICIENTS = 200  # times √outputs may leave 0 in a step, besides as many as are in use
NEAR = 1e-5  # the share of the value that a step gains once the quadratic model holds good
# A column may have slope but no curvature, if a sample has missed its rows or they are far wrong.
# It is given enough to keep it from moving a logit by more than this.
STRIDE = 50
# Signs of columns that are better left to the barrier. Ordinary fits need under half of each.
MOST_STEPS, MOST_PRODUCTS = 50, 2000
PATIENCE = 3  # steps at the optimum that do not halve the steepest slope


def certificate_by_penalty(objective: Objective, tol: float) -> Certificate:
    """One that leaves even huge features' slopes to the penalty, and so needs no pass over X."""
    certificate = Certificate(objective, tol)
    certificate.leave_all_to_the_penalty()
    return certificate


def _terms(objective: Objective) -> np.ndarray:
    """For each line: its lasso, its ridge, what its slopes are compared with, and its stride."""
    penalty, extent = objective.penalty, objective.columns.extent
    terms = lassos, ridges, nominal, strides = np.empty((4, objective.shape[0]))
    lassos[:-1, None], ridges[:-1] = penalty.lassos, objective.ridges
    nominal[:-1], strides[:-1] = lassos[:-1], STRIDE / np.where(extent, extent, 1e30)
    if len(penalty.free):
        nominal[penalty.free] = penalty.lasso * penalty.emphasis.units[penalty.free]
    terms[:, -1] = 0, 0, penalty.lasso, STRIDE
    return terms


def _choose(objective: Objective, point: Point, lassos: np.ndarray, share: float) -> Chosen:
    """Those in use, and the most promising whose slopes pass this share of the lassos."""
    penalty, n_outputs = objective.penalty, objective.shape[1]
    theta, first = point.theta, int(FIRST_COEFFICIENTS * n_outputs**0.5)

    def above(bars: np.ndarray) -> Chosen:
        """A bar of -1 lets a whole line in, and one of inf keeps its zeros out."""
        bars[penalty.free] = -1
        bars[-1] = -1 if objective.fit_intercept else math.inf
        return Chosen(*lasso[FLOAT64].select(theta, point.gradient, bars))

    if penalty.parts.labels is not None:
        used, pulls = penalty.parts.longest(theta[:-1]) > 0, penalty.pulls(point.gradient[:-1])
        wanted = pulls[(pulls > share) & ~used]
        share = _least_of_best(wanted, int(used.sum()) + first // n_outputs + 1, share)
        return above(np.where(np.append(used | (pulls > share), False), -1, math.inf))
    chosen = above(share * lassos)
    if len(chosen.places) <= first:
        return chosen
    held = (theta.take(chosen.places) == 0) & (lassos[chosen.lines] > 0)
    wanted = np.abs(point.gradient.take(chosen.places[held])) / lassos[chosen.lines[held]]
    least = _least_of_best(wanted, len(held) - len(wanted) + first, share)
    return chosen if least == share else above(least * lassos)


def _least_of_best(pulls: np.ndarray, room: int, share: float) -> float:
    """A bar that lets in the strongest, and their equals. It is `share` if all have room."""
    return share if len(pulls) <= room else np.partition(pulls, -room)[-room] * (1 - ROUNDING)


class ProximalNewton:
    """Minimises over all of an objective's features, or gives up and leaves its best point.

    A slope that passes the L1 term's by some share costs the proof that share of the whole value,
    but one that falls short costs only that share of the penalty. So the steps aim short, by a
    `margin`, which also leaves room for rounding errors.
    """

    def __init__(
        self, objective: Objective, point: Point, tol: float, hessians: Hessians | None,
        progress: float,
    ) -> None:  # fmt: skip
        """`hessians` may be an earlier fit's. `progress` is a guess at the first step's."""
        self.objective, self.point, self.tol = objective, point, tol
        self.certificate = certificate_by_penalty(objective, tol)
        self.progress = progress  # the share of the value that the last step gained
        self.hessians = hessians
        if hessians is not None:
            hessians.resume(point)
        self.margin = 0.0
        self.terms, self.kernels = _terms(objective), lasso[precision(objective)]
        labels = objective.penalty.parts.labels
        self.labels = None if labels is None else np.append(labels, len(labels))

    def run(self, provisional: bool, widen: Widen) -> Generator[Iterate, None, Proof | None]:
        """If `provisional`, it ends early, with no proof. Iterates are given to `widen`."""
        objective, tol = self.objective, self.tol
        violations, n_idle = list[float](), 0
        while objective.basis is AS_GIVEN and len(violations) < MOST_STEPS:
            if self.progress > NEAR or not violations:
                penalty_share = max(1 - self.point.loss / self.point.value, ROUNDING)
                self.margin = min(LEVEL, tol / penalty_share) / 3
            point, share = self.point, 1 - self.margin
            chosen = _choose(objective, point, self.terms[0], share)
            model = self.kernels.quadratic(
                point.theta, point.gradient, chosen, self.terms, share, self.labels
            )
            violation = model.violation
            may_end = provisional and len(violations) > 0
            if may_end and (self.progress < tol or violation < violations[0] / 10):
                return NO_PROOF
            bearable = math.inf if objective.penalty.ridge else tol + self.margin
            if (surplus := violation / min(0.6 * LEVEL, bearable)) < 1:
                proof = self._prove()
                if (surplus := relative(proof.gap, self.point.value) / tol) <= 1:
                    return proof
            hessians = self.hessians = self.hessians or Hessians(objective)
            if violations:
                yield Iterate(widen(self.point.theta), self.point.value)
                if self.progress < NEAR and violation > 0.15 * violations[-1]:
                    hessians.improve()
            if self.progress < tol:
                n_idle += violation > min(violations, default=math.inf) / 2
                if n_idle > PATIENCE or (violation < 1 and self._is_past_proof()):
                    break
            violations.append(violation)
            if not self._step(hessians, chosen, model, surplus):
                break
        return None

    def _prove(self) -> Proof:
        if self.point.at.damping:
            self.point = self.objective.evaluate(self.point.theta)
        return self.certificate.prove(self.point)

    def _is_past_proof(self) -> bool:
        """Whether the slopes' rounding errors alone would cost more than tol."""
        penalty, value = self.objective.penalty, self.point.value
        errors = self.certificate.sizes(self.point).errors[:-1, None]
        errors = errors - self.margin * penalty.lassos / 2
        return penalty.cost(np.maximum(errors, 0), 0, 0, value) > self.tol * value

    def _step(self, hessians: Hessians, chosen: Chosen, model: "Quadratic", surplus: float) -> bool:
        """`surplus` is the factor by which the slopes must still fall. False if it fails."""
        if (hessian := hessians.at(self.point, chosen, self.progress)) is None:
            return False
        # Newton's error falls with the square of the step, so solve to match.
        accuracy = max(min(0.1, 3 * math.sqrt(self.progress)), min(0.1 / surplus, 0.3), 1e-3)
        solved, cost = model.minimise(
            hessian, has_intercept=self.objective.fit_intercept, most_products=MOST_PRODUCTS,
            accuracy=accuracy if hessians.columns else accuracy / 10,  # a matrix's are cheap
            loadings=hessians.loadings,
        )  # fmt: skip
        hessians.charge(cost, len(chosen.lines), model.n_products)
        length = self._search(model)
        if length < 1:
            hessians.improve()
        return length > 0 and (solved or hessians.columns is not None)

    def _search(self, model: "Quadratic") -> float:
        """Take as much of the model's step as lowers the value. Returns that share, or 0."""
        objective, start, slope, growth = self.objective, self.point, model.slope, model.growth
        # Only rounding can make it rise, unless the model's own search has diverged.
        if slope == 0 or not -math.inf < slope < NEAR * start.value:
            return 0
        progress, length = abs(slope) / 2 / start.value, 1.0
        allowed = 1e-4 * slope + growth * self.margin / (1 - self.margin)  # values have no margin
        while length > 1e-3:
            damping = damping_for(progress) if start.at.damping or length < 1 else 0.0
            point = objective.evaluate(settle(objective, model.moved(length)), damping)
            if point.value - start.value <= length * allowed + 10 * ROUNDING * start.value:
                self.point, self.progress = point, progress
                return length
            length /= 2
        return 0
