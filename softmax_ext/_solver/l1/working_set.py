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
from .proximal import ProximalNewton, plain_certificate
from .sharpening import Sharpener

FIRST_FEATURES = 400  # in the first working set; five times as many if they are sparse
VALUES_EACH = 4  # of sparse X for each entry of theta, from which theta counts as small
PROVISIONAL = 2e-3  # the tolerance for a working set that is likely to grow


def minimise_l1(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out.

    The steps are proximal ones; and from when those first fail, the barrier's.
    """
    excess, kept = _excess(objective, point), _in_use(point)
    hard, gap = False, math.inf  # a guess at how far the barrier starts above the least value
    proof: Proof | None
    while True:
        features, provisional = _working_set(objective, excess, kept, hard)
        part, start, before = objective, point, point.value
        if features is not None:
            part = objective.select(features)
            start = part.evaluate(point.theta[np.append(features, -1)], point.at.damping)
        widen = partial(_widened, objective.shape, features)
        aim = max(tol, PROVISIONAL) if provisional else tol
        if hard:
            point, proof = yield from Sharpener(part, start, aim, gap).run(provisional, widen)
        else:
            newton = ProximalNewton(part, start, aim)
            proof, point = (yield from newton.run(provisional, widen)), newton.point
        if features is not None:
            point = objective.evaluate(widen(point.theta), point.at.damping)
        if proof is None:
            hard, gap = True, point.value * min(max(10 * newton.progress, 1e-6), 1)
            excess, kept = _excess(objective, point), _in_use(point)
            continue
        if features is None:
            break
        gap = max(0.1 * (before - point.value), 1e-6 * point.value)
        certificate = Certificate(objective, tol) if hard else plain_certificate(objective, tol)
        excess, kept = _dual_excess(certificate, point, proof), _in_use(point)
        if not provisional:
            excess[features], kept[features] = -1, True
            if not (excess > 0).any():
                break
        yield Iterate(point.theta, point.value)
    yield Iterate(point.theta, point.value, proof.gap)


def _working_set(
    objective: Objective, excess: np.ndarray, kept: np.ndarray, hard: bool
) -> tuple[np.ndarray | None, bool]:
    """The features to solve for, or None for all; and whether more are likely to follow."""
    data = objective.data
    kept[objective.basis.features] = True  # whose slopes are not each a feature's own
    kept[objective.penalty.free] = True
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
    if crowded and dear and not hard and columns_fit(objective):
        return None, False
    features = np.sort(np.argpartition(np.where(kept, -np.inf, -excess), size)[:size])
    if len(features := objective.penalty.parts.whole(features)) > most:
        return None, False
    return features, bool(crowded or 0 < n_kept < 5 * (n_wanted - 3))


def _excess(objective: Objective, point: Point) -> np.ndarray:
    """By what share each feature's steepest slope passes the penalty's."""
    return objective.penalty.pulls(point.gradient[:-1]) - 1


def _dual_excess(certificate: Certificate, point: Point, proof: Proof) -> np.ndarray:
    """The most that this can be at a proof's dual point. It covers the features that have none."""
    objective = certificate.objective
    if proof.gap == math.inf:
        return _excess(objective, point)
    near = objective.relaxed(point, proof.cutoff) if proof.cutoff else point
    drift = objective.penalty.share_of_lasso(certificate.drift(near, proof)[:-1])
    return _excess(objective, near) + objective.penalty.parts.longest_within(
        drift, objective.shape[1]
    )


def _in_use(point: Point) -> np.ndarray:
    return vectors[FLOAT64].row_peaks(point.theta[:-1]) > 0


def _widened(shape: tuple[int, int], features: np.ndarray | None, part: np.ndarray) -> np.ndarray:
    if features is None:
        return part
    theta = np.zeros(shape)
    theta[features], theta[-1] = part[:-1], part[-1]
    return theta
