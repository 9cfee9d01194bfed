"""What a fit with an L1 term leaves for the next, on the same rows at another C."""

import math
import sys

import numpy as np

from ..._data.curvature_cache import cache_row_bytes
from ..objective import Design, Objective
from .hessians import Hessians

REMEMBERED = 4  # optima: those nearest to the last


class Workplace:
    """Some features, or None for all, and what has been prepared for solving on them."""

    def __init__(self, features: np.ndarray | None) -> None:
        self.features = features
        self.design: Design | None = None
        self.hessians: Hessians | None = None

    def objective(self, whole: Objective) -> Objective:
        if self.features is None:
            return whole
        if self.design is not None:
            return Objective(self.design, whole.penalty.select(self.features)).untangled()
        part = whole.select(self.features)
        self.design = part.design
        return part

    def narrow(self, theta: np.ndarray) -> np.ndarray:
        return theta if self.features is None else theta[np.append(self.features, -1)]

    def widen(self, theta: np.ndarray, n_lines: int) -> np.ndarray:
        if self.features is None:
            return theta
        wide = np.zeros((n_lines, theta.shape[1]))
        wide[self.features], wide[-1] = theta[:-1], theta[-1]
        return wide

    @property
    def n_bytes(self) -> float:
        held = 0.0 if self.hessians is None else self.hessians.n_bytes
        if self.design is None:
            return held
        data = self.design.data  # sparse values come with indices, and a transposed copy
        values = sys.getsizeof(data) * (4 if data.sparse else 1)
        return held + values + data.n_rows * cache_row_bytes(data.n_classes)


class Trail:
    """A fit that goes on from here needs no pass over all of X until its proof."""

    def __init__(self) -> None:
        #: By the logarithm of the L1 term's weight: the lines of theta in use, and their values.
        self.optima: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self.pulls = np.empty(0)  # at the last, the weight that would just hold each feature at 0
        self.progress = 1.0  # the share of the value that the last fit had to gain
        self.workplace: Workplace | None = None

    def record(
        self,
        lasso: float,
        theta: np.ndarray,
        in_use: np.ndarray,
        pulls: np.ndarray,
        progress: float,
    ) -> None:
        self.pulls, self.progress = pulls, progress
        lines = np.append(np.flatnonzero(in_use), -1)
        self.optima[math.log(lasso)] = lines, theta[lines]
        if len(self.optima) > REMEMBERED:
            del self.optima[self._by_distance(lasso)[-1]]

    def keep_within(self, n_bytes: float) -> None:
        if self.workplace is not None and self.workplace.n_bytes >= n_bytes:
            self.workplace = None

    def guess(self, lasso: float, shape: tuple[int, int]) -> np.ndarray:
        """On the line through the nearest two optima, but with the nearest one's signs."""
        nearest, *others = self._by_distance(lasso)
        theta, (lines, values) = np.zeros(shape), self.optima[nearest]
        if others:
            other_lines, other_values = self.optima[others[0]]
            theta[other_lines] = other_values
            onward = min((math.log(lasso) - nearest) / (nearest - others[0]), 1)
            signs, values = np.sign(values[:-1]), values + onward * (values - theta[lines])
            values[:-1][values[:-1] * signs <= 0] = 0
            theta[other_lines] = 0
        theta[lines] = values
        return theta

    def _by_distance(self, lasso: float) -> list[float]:
        return sorted(self.optima, key=lambda known: abs(known - math.log(lasso)))
