"""Fits with an L1 term, on a growing set of features. The proof is extended to the others."""

import math
from functools import partial

import numpy as np

from ..._compiled import FLOAT64, vectors
from ..newton import Iterate, Iterates
from ..objective import Objective
from ..point import Point
from ..proof.certificate import Certificate, Proof
from .optimum import Search, Widen
from .proximal import ProximalNewton, plain_certificate
from .sharpening import Sharpener

FIRST_FEATURES = 400  # in the first working set; five times as many if they are sparse
ROUGH = 2e-3  # the tolerance for a working set that is likely to grow


class _Method:
    """Proximal steps; and from when those first fail, the barrier's."""

    def __init__(self) -> None:
        self.failed = False
        self.gap = math.inf  # a guess at how far the barrier starts above the least value

    def run(
        self, objective: Objective, point: Point, tol: float, rough: bool, widen: Widen
    ) -> Search:
        if not self.failed:
            newton = ProximalNewton(objective, point, tol)
            if (proof := (yield from newton.run(rough, widen))) is not None:
                return newton.point, proof
            point, self.failed = newton.point, True
            self.gap = point.value * (1e-6 if newton.progress < 1e-6 else 1)
        return (yield from Sharpener(objective, point, tol, self.gap).run(rough, widen))

    def excess(self, objective: Objective, point: Point, proof: Proof, tol: float) -> np.ndarray:
        """The most that each feature's can be at the proof's dual point, if there is one."""
        if proof.gap == math.inf:
            return _excess(objective, point)
        certificate = (Certificate if self.failed else plain_certificate)(objective, tol)
        near = objective.relaxed(point, proof.cutoff) if proof.cutoff else point
        drift = certificate.drift(near, proof)[:-1] / objective.penalty.lasso
        return _excess(objective, near) + drift


def minimise_l1(objective: Objective, point: Point, tol: float) -> Iterates:
    """Solve on the features in use and the most promising others, until none is left out."""
    method, excess, kept = _Method(), _excess(objective, point), _in_use(point)
    while True:
        features, rough = _working_set(objective, excess, kept)
        if features is None:
            point, proof = yield from method.run(objective, point, tol, False, np.asarray)
            break
        part, lines, before = objective.select(features), np.append(features, -1), point
        start = part.evaluate(point.theta[lines], point.at.damping)
        widen, aim = partial(_widened, objective.shape, lines), max(tol, ROUGH) if rough else tol
        found, proof = yield from method.run(part, start, aim, rough, widen)
        point = objective.evaluate(widen(found.theta), found.at.damping)
        method.gap = max(0.1 * (before.value - point.value), 1e-6 * point.value)
        excess, kept = method.excess(objective, point, proof, tol), _in_use(point)
        if not rough:
            excess[features], kept[features] = -1, True
            if not (excess > 0).any():
                break
        yield Iterate(point.theta, point.value)
    yield Iterate(point.theta, point.value, proof.gap)


def _working_set(
    objective: Objective, excess: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """The features to solve for, or None for all; and whether more are likely to follow."""
    data = objective.data
    if data.n_features < FIRST_FEATURES / 2:
        return None, False
    kept[objective.basis.features] = True  # whose slopes are not each a feature's own
    n_kept, n_wanted = np.count_nonzero(kept), np.count_nonzero((excess > 0) & ~kept)
    room = 2 * n_kept + FIRST_FEATURES * (5 if data.sparse else 1)
    size, crowded = n_kept + min(2 * n_wanted + room // 4, room), n_wanted > room / 2
    copy = 0 if data.sparse else size * data.n_rows * data.dtype.itemsize
    # Picking sparse columns costs several passes for one output, so it must be done only once.
    dear = crowded and data.sparse and objective.shape[1] == 1
    if dear or not n_kept + n_wanted or size > data.n_features / 2 or copy > objective.budget / 4:
        return None, False
    features = np.sort(np.argpartition(np.where(kept, -np.inf, -excess), size)[:size])
    return features, bool(crowded or 0 < n_kept < 5 * (n_wanted - 3))


def _excess(objective: Objective, point: Point) -> np.ndarray:
    """By what share each feature's steepest slope passes the penalty's."""
    return vectors[FLOAT64].row_peaks(point.gradient[:-1]) / objective.penalty.lasso - 1


def _in_use(point: Point) -> np.ndarray:
    return vectors[FLOAT64].row_peaks(point.theta[:-1]) > 0


def _widened(shape: tuple[int, int], lines: np.ndarray, part: np.ndarray) -> np.ndarray:
    theta = np.zeros(shape)
    theta[lines] = part
    return theta
