"""The outer loop for smooth objectives: step, search along the step, and try for a proof."""

import math
from collections.abc import Callable, Generator
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from .certificate import NO_PROOF, Certificate, Proof, relative
from .objective import Objective, Point
from .preconditioners import Ladder
from .steps import ROUNDING, Step, conjugate_gradients, line_search

PATIENCE = 6  # steps in a row that gain nothing, and prove nothing better, before giving up


class Outcome(Enum):
    PROVEN = auto()
    SEPARABLE = auto()  # there is no optimum
    OUT_OF_STEPS = auto()
    STALLED = auto()  # rounding errors hide any further progress
    ROUNDED = auto()  # solved, but float64 cannot hold the intercept closely enough
    STOPPED = auto()  # by the caller


class Iterate(NamedTuple):
    theta: np.ndarray
    value: float
    gap: float = math.inf  # proven: value is at most this far above the least


Iterates = Generator[Iterate, None, Outcome]

#: Told of each point and the number of steps so far, and whether a proof has failed there.
#: A true result ends the search: the classes are separable.
Lookout = Callable[[Objective, Point, int, bool], bool]


def minimise(
    objective: Objective, point: Point, tol: float, separable: Lookout | None = None
) -> Iterates:
    """Yield each new point. Only the last can have a gap within tol."""
    # People quote unpenalised coefficients to many digits, which takes one more step.
    aim = tol if objective.penalty.strength else min(tol, 1e-10)
    ladder, certificate = Ladder(objective, objective.step_precision(point)), None
    watch, n_steps = Stagnation(), 0
    while True:
        certificate = certificate or Certificate(objective, tol)
        ladder.update(point)
        target = aim * point.value
        shortfall = certificate.shortfall(point)
        step = conjugate_gradients(
            objective, point, ladder, ladder.inverse(), target / 4, shortfall
        )
        gap = math.inf
        if tried := step.gain <= target / 2 and not point.at.damping:
            gap = _gap_by_step(certificate, point, step, ladder, forgiving=not separable)
        proven = relative(gap, point.value) <= tol
        if separable and not proven:
            if separable(objective, point, n_steps, tried):
                return Outcome.SEPARABLE
            if tried:
                gap = _gap_by_step(certificate, point, step, ladder, forgiving=True)
                proven = relative(gap, point.value) <= tol
        moved = line_search(objective, point, step, 1 if proven else 2 if separable else 16)
        if proven:
            yield _better_of(objective, Iterate(point.theta, point.value, gap), point, moved, tol)
            return Outcome.PROVEN

        n_steps += 1
        before, point = point, moved or objective.evaluate(point.theta)
        if moved is not None:
            gap = _gap_by_gradient(certificate, point, step, aim)
            yield Iterate(point.theta, point.value, gap)
            if relative(gap, point.value) <= tol:
                return Outcome.PROVEN
        if watch.is_stuck(before, point, step):
            return Outcome.STALLED
        if (
            watch.is_suspicious(n_steps, tried)
            and (other := objective.untangled(point)) != objective
        ):
            objective, point = other, other.evaluate(point.theta)
            ladder, certificate = Ladder(objective, objective.step_precision(point)), None


class Stagnation:
    """Tells when steps have stopped leading anywhere."""

    def __init__(self) -> None:
        self.idle, self.least_gain, self.next_look = 0, math.inf, 4

    def is_stuck(self, before: Point, after: Point, step: Step) -> bool:
        # An outlier's row can hold everything else back, for steps that gain next to nothing.
        # But each then gains a fraction of what the last did.
        gained = min(before.value - after.value, step.gain) > 10 * ROUNDING * before.value
        self.idle = 0 if gained or 0 < step.gain < self.least_gain / 2 else self.idle + 1
        self.least_gain = math.inf if gained else min(self.least_gain, step.gain)
        return self.idle >= PATIENCE

    def is_suspicious(self, n_steps: int, proof_failed: bool) -> bool:
        """Whether to look for a better basis, which is worth doing only now and then."""
        troubled = proof_failed or self.idle or n_steps >= self.next_look + 12
        if due := bool(troubled) and n_steps >= self.next_look:
            self.next_look = n_steps + 3 + n_steps // 4
        return due


def _gap_by_step(
    certificate: Certificate, point: Point, step: Step, ladder: Ladder, forgiving: bool
) -> float:
    gap, tol = math.inf, certificate.tol
    if step.complete:
        gap = certificate.prove(point, step.direction, forgiving=forgiving).gap
    if relative(gap, point.value) > tol and step.gain < ROUNDING * point.value:
        # The step may be all rounding errors.
        gap = min(gap, certificate.prove(point, forgiving=forgiving).gap)
    if gap == math.inf and certificate.objective.penalty.strength:
        gap = prove_relaxed(certificate, point, partial(_prove_smooth, certificate, ladder)).gap
    return gap


def _prove_smooth(certificate: Certificate, ladder: Ladder, point: Point) -> Proof:
    enough, shortfall = certificate.tol * point.value / 4, certificate.shortfall(point)
    objective = certificate.objective
    step = conjugate_gradients(objective, point, ladder, ladder.inverse(), enough, shortfall)
    return certificate.prove(point, step.direction) if step.complete else NO_PROOF


def prove_relaxed(certificate: Certificate, point: Point, prove: Callable[[Point], Proof]) -> Proof:
    """A proof that ignores the least likely classes of each row.

    Huge columns can part classes at next to no cost. Their probabilities then fall by a constant
    factor at each step, which is more than a dual point may take, for dozens of steps.
    """
    if certificate.plain:
        return NO_PROOF
    allowed = certificate.tol * point.value / 2
    for n_closed in 3, 100, 3000:  # a guess at how many lie just past the cutoff
        relaxed = certificate.objective.relaxed(point, max(math.log(n_closed / allowed), 1))
        dropped = point.loss - relaxed.loss + ROUNDING * point.loss
        if dropped <= allowed:
            proof = prove(relaxed)
            return Proof(proof.gap + dropped, proof.distance, relaxed.at.cutoff)
    return NO_PROOF


def _gap_by_gradient(certificate: Certificate, point: Point, last: Step, aim: float) -> float:
    """Often the ridge alone proves a point, which saves finding a step."""
    promising = certificate.plain and last.gain < 100 * math.sqrt(aim) * point.value
    if promising and certificate.shortfall(point)(point.gradient, 0) < aim * point.value:
        return certificate.prove(point).gap
    return math.inf


def _better_of(
    objective: Objective, proven: Iterate, point: Point, moved: Point | None, tol: float
) -> Iterate:
    """The step that gave a proof also gives a far better point, if the proof carries over."""
    if moved is None:
        return proven
    gap = max(proven.gap + moved.value - point.value, 0) + 2 * objective.value_error(moved)
    return Iterate(moved.theta, moved.value, gap) if relative(gap, moved.value) <= tol else proven


def best_effort(objective: Objective, theta: np.ndarray, tol: float) -> float:
    """What can be proven of a point at which the search has ended early."""
    point, certificate = objective.evaluate(theta), Certificate(objective, tol)
    forgiving = bool(objective.penalty.strength)
    gap = certificate.prove(point, forgiving=forgiving).gap
    if relative(gap, point.value) > tol and not objective.penalty.lasso:
        ladder = Ladder(objective, objective.step_precision(point))
        ladder.update(point)
        enough, shortfall = 0.01 * point.value, certificate.shortfall(point)
        step = conjugate_gradients(objective, point, ladder, ladder.inverse(), enough, shortfall, 0)
        gap = min(gap, certificate.prove(point, step.direction, forgiving=forgiving).gap)
    return gap
