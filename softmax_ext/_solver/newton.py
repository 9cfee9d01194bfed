"""The outer loop for smooth objectives: step, search along the step, and try for a proof."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._compiled import FLOAT32, FLOAT64
from .._data.dense import combine
from .costs import SMALL, pass_cost
from .ladder import Handover, Ladder
from .objective import Objective
from .point import Point
from .proof.certificate import NO_PROOF, Certificate, Proof, carried, relative
from .sampling import Sampler
from .steps import ROUGH_ROUNDING, ROUNDING, Step, conjugate_gradients, line_search, next_tether

PATIENCE = 6  # steps in a row that gain nothing, and prove nothing better, before giving up


class Iterate(NamedTuple):
    theta: np.ndarray
    value: float
    gap: float = math.inf  # proven: value is at most this far above the least
    expand: Callable[[np.ndarray], np.ndarray] | None = None  # if theta is in other terms

    def whole_theta(self) -> np.ndarray:
        return self.theta if self.expand is None else self.expand(self.theta)


Iterates = Iterator[Iterate]

#: Told of each point and the number of steps so far, and whether a proof has failed there.
#: A true result ends the search: the classes are separable.
SeparationCheck = Callable[[Objective, Point, int, bool], bool]


def minimise(
    objective: Objective,
    point: Point,
    tol: float,
    separable: SeparationCheck | None = None,
    allowance: float = math.inf,
    handover: Handover | None = None,
) -> Iterates:
    """Yield each new point, until one has a gap within tol or CG has cost the allowance."""
    # People quote unpenalised coefficients to many digits, which takes one more step.
    aim = tol if objective.penalty.strength else min(tol, 1e-10)
    ladder = Ladder(objective, _precision(objective, point), allowance, handover)
    certificate, watch = Certificate(objective, tol), Stagnation()
    sampler = Sampler(objective, certificate.penalty_suffices and not separable)
    tether = 0.0
    while True:
        if ladder.dtype is FLOAT32 and _precision(objective, point) is FLOAT64:
            ladder = ladder.in_float64()
        point = sampler.sampled(point._replace(tether=tether) if tether else point, ladder.dtype)
        target = aim * point.value / point.boost
        ladder.update(point, ending=watch.is_early and watch.last_gain < 200 * target)
        # After an exact step the gradient alone usually gives a proof, so it needs no checking.
        hasty = (
            ladder.exact
            and point.sample is None
            and certificate.penalty_suffices
            and watch.is_early
        )
        step = _newton_step(
            certificate, ladder, point, 0 if hasty else target / 2, laxity=watch.laxity
        )
        near = step.gain <= 0.45 * target and point.at.provable and not tether
        watch.n_near += near
        tried, proof = near and not hasty, NO_PROOF
        if tried:
            proof = _prove_by_step(certificate, point, step, ladder, forgiving=not separable)
        if separable and relative(proof.gap, point.value) > tol:
            if separable(objective, point, watch.n_steps, tried):
                return
            if tried:
                proof = _prove_by_step(certificate, point, step, ladder, forgiving=True)
        if relative(proof.gap, point.value) <= tol:
            yield _one_step_on(objective, point, proof, step, tol)
            return

        far = step.gain > max(100 * target, 30 * ROUGH_ROUNDING * point.value)
        rough = far and objective.may_be_rough(ladder.dtype)
        moved = line_search(objective, point, step, 2 if separable else 16, rough)
        if certificate.penalty_suffices and objective.penalty.ridge:
            tether = next_tether(point, step, moved, objective.penalty)
        sampler.judge(point, step, moved, tried)
        point = moved or objective.evaluate(point.theta)
        if moved is not None:
            gap = gap_by_gradient(certificate, point, aim * point.value)
            yield Iterate(point.theta, point.value, gap)
            if relative(gap, point.value) <= tol:
                return
        if watch.is_stuck(point.value, step) or ladder.allowance < 0:
            if separable:
                separable(objective, point, watch.n_steps, True)
            return
        if watch.is_time_to_look(tried) and (other := objective.untangled(point)) is not objective:
            objective, point = other, other.evaluate(point.theta)
            ladder, certificate = Ladder(other, FLOAT64, ladder.allowance), Certificate(other, tol)
            sampler = Sampler(other, False)
            tether = 0.0


class Stagnation:
    """Counts the steps, and tells when they have stopped leading anywhere."""

    def __init__(self) -> None:
        self.n_steps = self.n_idle = self.n_near = 0
        self.least_value, self.least_gain, self.next_look = math.inf, math.inf, 4
        self.last_gain, self.laxity = math.inf, 1.0

    @property
    def is_early(self) -> bool:
        return self.n_steps < 20 and not self.n_near

    def is_stuck(self, value: float, step: Step) -> bool:
        # A step that gains more than the last shows that the last was not solved closely enough.
        if step.gain > self.last_gain:
            self.laxity = max(self.laxity / 5, 1e-2)
        self.last_gain = step.gain
        # An outlier's row can hold everything else back, for steps that gain next to nothing.
        # But each then gains a fraction of what the last did.
        moving = min(self.least_value - value, step.gain) > 10 * ROUNDING * value
        self.least_value = min(self.least_value, value)
        self.n_idle = 0 if moving or 0 < step.gain < self.least_gain / 2 else self.n_idle + 1
        self.least_gain = math.inf if moving else min(self.least_gain, step.gain)
        return self.n_idle >= PATIENCE

    def is_time_to_look(self, proof_failed: bool) -> bool:
        """After each step: whether to look for a better basis, which pays only now and then."""
        self.n_steps += 1
        troubled = proof_failed or self.n_idle > 0 or self.n_steps >= self.next_look + 20
        if due := troubled and self.n_steps >= self.next_look:
            self.next_look = self.n_steps + 3 + self.n_steps // 4
        return due


def _precision(objective: Objective, point: Point) -> np.dtype:
    return objective.step_precision(point.variances.max(), point.at.damping)


def _newton_step(
    certificate: Certificate,
    ladder: Ladder,
    point: Point,
    enough: float,
    accuracy: float | None = None,
    laxity: float = 1.0,
) -> Step:
    objective, shortfall = certificate.objective, certificate.shortfall(point)
    if objective.sums_to_zero and not certificate.penalty_suffices:
        # What the classes' slopes share is rounding, which no step can lower but CG would chase.
        point = point._replace(gradient=point.gradient - point.gradient.mean(axis=1, keepdims=True))
    ridges = None
    if point.tether:
        ridges = np.zeros(objective.shape)
        ridges[:-1] = objective.ridges[:, None] * (point.tether / objective.penalty.ridge)
    inverse = ladder.inverse(ridges)
    return conjugate_gradients(
        objective, point, ladder, inverse, enough, shortfall, accuracy, laxity
    )


def _prove_by_step(
    certificate: Certificate, point: Point, step: Step, ladder: Ladder, forgiving: bool
) -> Proof:
    proof = NO_PROOF
    if step.complete:
        proof = certificate.prove(point, step.direction, forgiving=forgiving)
    if relative(proof.gap, point.value) > certificate.tol and step.gain < ROUNDING * point.value:
        proof = min(proof, certificate.prove(point, forgiving=forgiving))  # the step may be noise
    if proof is NO_PROOF and forgiving:
        proof = prove_relaxed(certificate, point, partial(_prove_smooth, certificate, ladder))
    return proof


def _prove_smooth(certificate: Certificate, ladder: Ladder, point: Point) -> Proof:
    step = _newton_step(certificate, ladder, point, certificate.tol * point.value / 4, math.inf)
    return certificate.prove(point, step.direction) if step.complete else NO_PROOF


def prove_relaxed(certificate: Certificate, point: Point, prove: Callable[[Point], Proof]) -> Proof:
    """A proof that ignores the least likely classes of each row.

    Huge columns can part classes at next to no cost. Their probabilities then fall by a constant
    factor at each step, which is more than a dual point may take, for dozens of steps.
    """
    if certificate.penalty_suffices or certificate.has_no_optimum():
        return NO_PROOF
    allowed = certificate.tol * point.value / 2
    for n_closed in 3, 100, 3000:  # a guess at how many lie just past the cutoff
        relaxed = certificate.objective.relaxed(point, max(math.log(n_closed / allowed), 1))
        dropped = point.loss - relaxed.loss + ROUNDING * point.loss
        if dropped <= allowed:
            proof = prove(relaxed)
            return Proof(proof.gap + dropped, proof.distance, relaxed.at.cutoff)
    return NO_PROOF


def gap_by_gradient(certificate: Certificate, point: Point, target: float) -> float:
    """Often the ridge alone proves a point, which saves finding a step."""
    least = certificate.objective.penalty.cost_of_gradient(point.gradient, point.value)
    if certificate.penalty_suffices and least < target / 2:
        return certificate.prove(point, forgiving=False).gap
    return math.inf


def _one_step_on(
    objective: Objective, point: Point, proof: Proof, step: Step, tol: float
) -> Iterate:
    """The step that gave a proof also gives a far better point, if the proof carries over.

    That takes a pass, which only small fits and unpenalised ones spend on it.
    """
    if objective.penalty.strength and pass_cost(objective, FLOAT64) > SMALL:
        return Iterate(point.theta, point.value, proof.gap)
    theta = combine(1, point.theta, 1, objective.basis.as_move(step.direction))
    value = objective.value(theta)
    gap = carried(objective, point, proof, value).gap
    if value <= point.value * (1 + ROUNDING) and relative(gap, value) <= tol:
        return Iterate(theta, value, gap)
    return Iterate(point.theta, point.value, proof.gap)


def best_effort(objective: Objective, theta: np.ndarray, tol: float) -> Iterate:
    """What can be proven of a point at which the search has ended early."""
    point, certificate = objective.evaluate(theta), Certificate(objective, tol)
    forgiving = bool(objective.penalty.strength)
    gap = certificate.prove(point, forgiving=forgiving).gap
    if relative(gap, point.value) > tol and not objective.penalty.has_corner:
        ladder = Ladder(objective, _precision(objective, point))
        ladder.update(point)
        step = _newton_step(certificate, ladder, point, 0.01 * point.value, accuracy=0)
        gap = min(gap, certificate.prove(point, step.direction, forgiving=forgiving).gap)
    return Iterate(theta, point.value, gap)
