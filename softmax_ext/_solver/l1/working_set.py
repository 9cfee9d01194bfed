"""Fits with an L1 term, on a growing set of features. The proof is extended to the others."""

import math
from functools import partial

import numpy as np

from ..._compiled import FLOAT64, vectors
from ..newton import Iterate, Iterates
from ..objective import Objective
from ..point import Point
from ..proof.certificate import Certificate, Proof
from .hessians import columns_fit
from .optimum import settle
from .proximal import ProximalNewton, certificate_by_penalty
from .sharpening import Sharpener
from .trail import Trail, Workplace

FIRST_FEATURES = 400  # in the first working set; five times as many if they are sparse
VALUES_EACH = 4  # of sparse X for each entry of theta, from which theta counts as small
PROVISIONAL = 2e-3  # the tolerance for a working set that is likely to grow
FAR = 1e-3  # the share of the value left to gain, below which a working set is unlikely to grow


def minimise_l1(
    objective: Objective, point: Point | None, tol: float, trail: Trail | None = None
) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out.

    The steps are proximal ones; and from when those first fail, the barrier's. Without a point,
    they go on from the trail.
    """
    trail, lasso = trail or Trail(), objective.penalty.lasso
    if point is None:
        theta = settle(objective, trail.guess(lasso, objective.shape))
        excess, progress = trail.pulls / lasso - 1, trail.progress
    else:
        theta, excess, progress = point.theta, _excess(objective, point), 1.0
    by_barrier = False
    gap = math.inf  # a guess at how far the barrier starts above the least value
    kept, first_value = _in_use(theta), 0.0
    proof: Proof | None
    while True:
        workplace, provisional = _workplace(objective, trail, excess, kept, by_barrier)
        provisional &= progress > FAR
        part, features, start = workplace.objective(objective), workplace.features, point
        if start is None or features is not None:
            start = part.evaluate(workplace.narrow(theta), 0 if point is None else point.at.damping)
        first_value = first_value or start.value
        widen = partial(workplace.widen, n_lines=len(theta))
        aim = max(tol, PROVISIONAL) if provisional else tol
        if by_barrier:
            point, proof = yield from Sharpener(part, start, aim, gap).run(provisional, widen)
        else:
            newton = ProximalNewton(part, start, aim, workplace.hessians, progress)
            proof, point = (yield from newton.run(provisional, widen)), newton.point
            workplace.hessians = None if proof is None else newton.hessians
            progress = 1.0
        if features is not None:
            point = objective.evaluate(widen(point.theta), point.at.damping)
        theta, kept, excess = point.theta, _in_use(point.theta), _excess(objective, point)
        if proof is None:
            by_barrier, gap = True, point.value * min(max(10 * newton.progress, 1e-6), 1)
            continue
        gained = 1.0 if by_barrier else max(first_value / point.value - 1, 2 * tol)
        trail.record(lasso, theta, kept, lasso * (excess + 1), gained)
        if features is None:
            break
        gap = max(0.1 * (start.value - point.value), 1e-6 * point.value)
        certificate = (
            Certificate(objective, tol) if by_barrier else certificate_by_penalty(objective, tol)
        )
        excess = _dual_excess(certificate, point, proof, excess)
        if not provisional:
            excess[features], kept[features] = -1, True
            if not (excess > 0).any():
                break
        yield Iterate(theta, point.value)
    yield Iterate(theta, point.value, proof.gap)


def _workplace(
    objective: Objective, trail: Trail, excess: np.ndarray, kept: np.ndarray, by_barrier: bool
) -> tuple[Workplace, bool]:
    """The last one, if it has every feature that is needed; and whether more may follow."""
    kept[objective.basis.features] = True  # whose slopes are not each a feature's own
    kept[objective.penalty.free] = True
    if (last := trail.workplace) and last.features is not None:
        lacking = kept | (excess > 0)
        lacking[last.features] = False
        if not lacking.any():
            return last, False
    features, provisional = _working_set(objective, excess, kept, by_barrier)
    if last and last.features is None and features is None:
        return last, False
    trail.workplace = Workplace(features)
    return trail.workplace, provisional


def _working_set(
    objective: Objective, excess: np.ndarray, kept: np.ndarray, by_barrier: bool
) -> tuple[np.ndarray | None, bool]:
    """The features to solve for, or None for all; and whether more are likely to follow."""
    data = objective.data
    n_kept, n_wanted = np.count_nonzero(kept), np.count_nonzero((excess > 0) & ~kept)
    room = 2 * n_kept + FIRST_FEATURES * (5 if data.sparse else 1)
    size, crowded = n_kept + min(2 * n_wanted + room // 4, room), n_wanted > room / 2
    most = data.n_features / 2
    if not data.sparse:
        most = min(most, objective.budget / 4 / (data.n_rows * data.dtype.itemsize))
    if not n_kept + n_wanted or size > most:
        return None, False
    # Picking sparse columns costs passes over X, which only a single round or a large theta repays.
    dear = data.sparse and data.n_rows * data.per_row > VALUES_EACH * math.prod(objective.shape)
    if crowded and dear and not by_barrier and columns_fit(objective):
        return None, False
    features = np.sort(np.argpartition(np.where(kept, -np.inf, -excess), size)[:size])
    if len(features := objective.penalty.parts.whole(features)) > most:
        return None, False
    return features, bool(crowded or 0 < n_kept < 5 * (n_wanted - 3))


def _excess(objective: Objective, point: Point) -> np.ndarray:
    """By what share each feature's steepest slope passes the penalty's."""
    return objective.penalty.pulls(point.gradient[:-1]) - 1


def _dual_excess(
    certificate: Certificate, point: Point, proof: Proof, excess: np.ndarray
) -> np.ndarray:
    """The most that a point's excess can be at a proof's dual point."""
    objective, penalty = certificate.objective, certificate.objective.penalty
    if proof.gap == math.inf:
        return excess
    if proof.cutoff:
        point = objective.relaxed(point, proof.cutoff)
        excess = _excess(objective, point)
    drift = penalty.share_of_lasso(certificate.drift(point, proof)[:-1])
    return excess + penalty.parts.longest_within(drift, objective.shape[1])


def _in_use(theta: np.ndarray) -> np.ndarray:
    return vectors[FLOAT64].row_peaks(theta[:-1]) > 0
