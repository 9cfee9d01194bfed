"""The L1 penalty, by Newton steps on ever sharper roundings of its corner.

|w| is replaced by sqrt(w² + width²), whose curvature acts as a ridge of its own on each
coefficient, so the steps, preconditioners and line search are those of the L2 penalty. That
curvature is taken from a dual estimate of each sign (the primal-dual Newton method), which keeps
the steps whole as the width shrinks. At the end, the coefficients that the penalty holds down are
set to exactly 0, and it is that point which is proven.
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from .._compiled import FLOAT64
from .certificate import NO_PROOF, Certificate, Proof, relative
from .newton import Iterate, Iterates, Outcome, Stagnation, prove_relaxed
from .objective import Objective, Point
from .preconditioners import Inverse, Ladder
from .steps import Shortfall, Step, conjugate_gradients, line_search, never_enough

FIRST_FEATURES = 200  # in the first working set
ROUGH = 2e-3  # the tolerance for a working set that is likely to grow
POLISHES, REGROW = 6, 0.003

Sharpening = Generator[Iterate, None, tuple[Point, Proof]]


class Rounded:
    """An objective whose L1 term has its corner rounded off, and that term's model at a point.

    Moving all of a feature's coefficients alike changes only the penalty, whose curvature can be
    far below the rounding errors of the loss's. So CG sees the model with that move already made,
    which takes one division for each feature, and `whole` adds the move to its step.
    """

    def __init__(self, objective: Objective, width: float, point: Point, signs: np.ndarray) -> None:
        self.objective, self.width, self.lasso = objective, width, objective.penalty.lasso
        self.as_move, self.value_error = objective.as_move, objective.value_error
        coef = point.theta[:-1]
        length = np.hypot(coef, width)
        self.slopes = coef / (length + width)
        # 1 - signs * coef / length, with no cancellation, and never far below its central value.
        bend = np.maximum(1 - signs * coef / length, 0.1 * width / length)
        self.ridges = np.zeros(objective.shape)
        self.ridges[:-1] = self.lasso * bend / (length + width)
        self.shares = None
        if objective.shape[1] > 1:
            curvatures = self.ridges[:-1] + objective.penalty.ridge
            self.total = curvatures.sum(axis=1, keepdims=True)
            self.shares = curvatures / self.total

    def _as_gradient(self, slopes: np.ndarray) -> np.ndarray:
        padded = np.zeros(self.objective.shape)
        padded[:-1] = slopes
        return self.objective.as_gradient(padded)

    def soften(self, point: Point) -> Point:
        coef, width = point.theta[:-1], self.width
        size, length = np.abs(coef), np.hypot(coef, width)
        rounding = width / (length + size) - np.log1p((length / width - 1) / 2)
        value = point.value + self.lasso * width * float(rounding.sum())
        gradient = point.gradient + self._as_gradient(self.lasso * coef / (length + width))
        return Point(point.theta, point.at, value, point.loss, gradient, point.variances, point)

    def evaluate(self, theta: np.ndarray, damping: float) -> Point:
        return self.soften(self.objective.evaluate(theta, damping))

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        move = self.as_move(direction)[:-1]
        pull = self.ridges[:-1] * move
        if self.shares is not None:
            pull -= self.shares * (self.total * (self.shares * move).sum(axis=1, keepdims=True))
        return self.objective.hessian_times(point, direction) + self._as_gradient(pull)

    def step(
        self, point: Point, ladder: Ladder, inverse: Inverse, enough: float, shortfall: Shortfall,
        accuracy: float,
    ) -> Step:  # fmt: skip
        """Newton's step for the model, from this point or one like it."""
        pull = self.lasso * self.slopes
        if self.shares is None:
            model = point._replace(gradient=point.gradient + self._as_gradient(pull))
            return conjugate_gradients(self, model, ladder, inverse, enough, shortfall, accuracy)
        tilt = (pull + self.objective.penalty.ridge * point.theta[:-1]).sum(axis=1, keepdims=True)
        gradient = point.gradient + self._as_gradient(pull - self.shares * tilt)
        gradient -= gradient.mean(axis=1, keepdims=True)  # which is only rounding errors
        model = point._replace(gradient=gradient)
        step = conjugate_gradients(self, model, ladder, inverse, enough, shortfall, accuracy)
        move = self.as_move(step.direction)[:-1]
        together = np.zeros(self.objective.shape)
        together[:-1] = -tilt / self.total - (self.shares * move).sum(axis=1, keepdims=True)
        gain = float((tilt**2 / self.total).sum()) / 2
        direction = step.direction + self.objective.as_direction(together)
        return Step(direction, step.slope - 2 * gain, step.gain + gain, step.complete)

    def signs_after(self, direction: np.ndarray) -> np.ndarray:
        move = self.as_move(direction)[:-1]
        return (self.slopes + self.ridges[:-1] * move / self.lasso).clip(-1, 1)


def _with_zeros(objective: Objective, point: Point, width: float) -> np.ndarray:
    """theta with exact zeros where its size comes only from the rounding."""
    theta, (ridge, lasso) = point.theta.copy(), objective.penalty
    coef = theta[:-1]
    # A slope within the penalty's holds a coefficient at a few widths, however large its column.
    slack = 1 - (objective.as_slopes(point.gradient)[:-1] / lasso) ** 2
    variance = objective.given[1].spread(objective.fit_intercept)[1]
    pull = np.outer(variance, point.variances) * np.abs(coef) / lasso
    coef[(np.abs(coef) < 1e4 * width) & (pull < slack)] = 0
    if not ridge and coef.shape[1] > 1:
        coef -= _least_shift(coef)
    return theta


def _least_shift(coef: np.ndarray) -> np.ndarray:
    """What to take from every class's coefficient, which changes no probability.

    The median leaves the least L1 penalty. With an even number of classes so does anything
    between the middle two, and the one nearest the mean leaves the least sum of squares.
    """
    ordered, n_classes = np.sort(coef, axis=1), coef.shape[1]
    low, high = ordered[:, (n_classes - 1) // 2], ordered[:, n_classes // 2]
    return coef.mean(axis=1).clip(low, high)[:, None]


def _is_level(objective: Objective, point: Point) -> bool:
    """Whether there is no slope to speak of beside the penalty's, so that the zeros are right."""
    penalty = objective.penalty
    slope = penalty.steepest(point.theta[:-1], objective.as_slopes(point.gradient)[:-1])
    return bool(np.abs(slope).max() <= 1e-4 * penalty.lasso)


def _prove(
    certificate: Certificate, rounded: Rounded, ladder: Ladder, inverse: Inverse, point: Point
) -> Proof:
    """For a point with zeros, by way of the rounding that led to it."""
    enough, shortfall = certificate.tol * point.value / 4, certificate.shortfall(point)
    # What a block cancels must fit in the room that the rounding leaves each slope.
    room = rounded.lasso * rounded.width / (100 * certificate.caution)

    def left(residual: np.ndarray, size: float) -> float:
        return shortfall(residual, size) if certificate.plain or size < room else math.inf

    step = rounded.step(point, ladder, inverse, enough, left, accuracy=0)
    return certificate.prove(point, step.direction, rounded)


def _sharpen(objective: Objective, point: Point, tol: float, gap: float, rough: bool) -> Sharpening:
    """Minimise over all of the objective's features, from about `gap` above the least value."""
    ladder, certificate = Ladder(objective, FLOAT64), Certificate(objective, tol)
    per_width = point.theta[:-1].size * objective.penalty.lasso  # what a unit of it adds to the gap
    width, signs = 0.3 * gap / per_width, np.sign(point.theta[:-1])
    watch, n_steps, proven, n_polishes = Stagnation(), 0, None, 0
    while True:
        rounded = Rounded(objective, width, point, signs)
        ladder.update(point)
        inverse = ladder.inverse(objective.as_curvatures(rounded.ridges))
        step = rounded.step(point, ladder, inverse, 1e-17 * point.value, never_enough, 0.01)
        signs, soft = rounded.signs_after(step.direction), rounded.soften(point)
        moved = line_search(rounded, soft, step, 1)
        if moved is not None and moved.exact is not None:
            point = moved.exact
        elif point.at.damping:
            point = objective.evaluate(point.theta)
            continue
        n_steps += 1
        near = max(per_width * width, step.gain) < (1 if rough else 0.3) * tol * point.value
        if near and rough:
            return objective.evaluate(_with_zeros(objective, point, width)), NO_PROOF
        floor = (1e-8 if proven else 1e-3) * tol * point.value / per_width
        stuck = (near or moved is None) and watch.is_stuck(soft, moved or soft, step)
        if near or stuck:
            final = objective.evaluate(_with_zeros(objective, point, width))
            if proven is None:
                centred = Rounded(objective, width, point, signs)
                prove = partial(_prove, certificate, centred, ladder, inverse)
                if (proof := prove(final)) is NO_PROOF:
                    proof = prove_relaxed(certificate, final, prove)
            else:
                proof = _carried(objective, *proven, final)
                n_polishes += 1
            if relative(proof.gap, final.value) <= tol:
                proven = final, proof
            if proven and (stuck or n_polishes >= POLISHES or _is_level(objective, proven[0])):
                return proven
            if stuck:
                return final, proof
        yield Iterate(point.theta, point.value)
        if watch.is_suspicious(n_steps, near and not proven):
            if (other := objective.untangled(point)) is not objective:
                objective, point = other, other.evaluate(point.theta)
                ladder, certificate = Ladder(objective, FLOAT64), Certificate(objective, tol)
        fitting = step.gain / per_width
        width = max(
            min(width, 0.3 * fitting), 0.03 * width, min(REGROW * fitting, 10 * width), floor
        )


def _carried(objective: Objective, old: Point, proof: Proof, new: Point) -> Proof:
    gap = max(proof.gap + new.value - old.value, 0) + 2 * objective.value_error(new)
    return proof._replace(gap=gap)


def minimise_l1(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out."""
    data, certificate, gap = objective.data, Certificate(objective, tol), point.value
    if _is_level(objective, point):
        point = objective.evaluate(_with_zeros(objective, point, 0))
        if relative(proven := certificate.prove(point).gap, point.value) <= tol:
            yield Iterate(point.theta, point.value, proven)
            return Outcome.PROVEN
    excess, kept = _excess(objective, point), point.theta[:-1].any(axis=1)
    while True:
        if objective.basis is not None:  # whose slopes are not each a feature's own
            kept[objective.basis.features] = True
        n_kept, n_wanted = int(kept.sum()), int(((excess > 0) & ~kept).sum())
        room = 2 * n_kept + FIRST_FEATURES * (10 if data.sparse else 1)  # sparse ones are cheap
        size = n_kept + min(2 * n_wanted + n_kept // 4 + 10, room)
        copy = 0 if data.sparse else size * data.n_rows * data.dtype.itemsize
        if size > data.n_features / 2 or copy > objective.budget / 4:
            point, proof = yield from _sharpen(objective, point, tol, gap, rough=False)
            break
        features = np.sort(np.argsort(-np.where(kept, np.inf, excess), kind="stable")[:size])
        rough = n_wanted > 0.05 * n_kept + 3  # more will follow, so there is no use in polishing
        part, lines, before = objective.select(features), np.append(features, -1), point
        start = part.evaluate(point.theta[lines], point.at.damping)
        steps = _sharpen(part, start, max(tol, ROUGH) if rough else tol, gap, rough)
        found, proof = yield from _in_all_features(steps, lines, objective.shape)
        point = objective.evaluate(_widened(found.theta, lines, objective.shape))
        gap = max(0.1 * (before.value - point.value), 1e-6 * point.value)
        excess, kept = _excess(objective, point), point.theta[:-1].any(axis=1)
        if not rough:
            # The proof holds for all features if the dual point is within bounds on the others.
            if proof is not NO_PROOF:
                excess += certificate.drift(point, proof)[:-1] / objective.penalty.lasso
            excess[features] = np.minimum(excess[features], 0)
            if not (excess > 0).any():
                break
            kept[features] = True
        yield Iterate(point.theta, point.value)
    yield Iterate(point.theta, point.value, proof.gap)
    return Outcome.PROVEN if relative(proof.gap, point.value) <= tol else Outcome.STALLED


def _excess(objective: Objective, point: Point) -> np.ndarray:
    """By what share each feature's steepest slope passes the penalty's."""
    return np.abs(point.gradient[:-1]).max(axis=1) / objective.penalty.lasso - 1


def _widened(part: np.ndarray, lines: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    theta = np.zeros(shape)
    theta[lines] = part
    return theta


def _in_all_features(steps: Sharpening, lines: np.ndarray, shape: tuple[int, int]) -> Sharpening:
    while True:
        try:
            iterate = next(steps)
        except StopIteration as end:
            return end.value
        yield Iterate(_widened(iterate.theta, lines, shape), iterate.value)
