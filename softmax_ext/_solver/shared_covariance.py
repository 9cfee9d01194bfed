"""The ladder's second rung: one covariance of the features for all classes."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._compiled import algebra, linear
from .._data.dense import norm
from .._data.sample import ALL_CLASSES
from .costs import MULTIPLY_ADD
from .objective import Objective
from .preconditioners import Diagonal, Inverse

BAND = 8  # the ratio of curvatures within which classes share an inverse
# These were chosen on embeddings, images and tables.
SAMPLES = 4  # rows drawn for each feature
TALL = 8  # rows for each feature, below which each class sees too few to share a covariance
FLOOR = 0.4  # of each variance, added since a class's own covariance is not the shared one
CORRELATED = 8  # the least eigenvalue, over the diagonal, that is worth undoing
EAGERNESS = 0.5  # the share of its cost that CG must have spent first
DRIFT = 3  # the change in the ridge's weight that calls for new inverses


class Band(NamedTuple):
    """Classes of like curvature."""

    classes: np.ndarray
    diagonal: float  # of their matrix, in units of the variances
    inverse: np.ndarray


class SharedCovariance(Diagonal):
    """Each class's curvature times one covariance, about the class's own centroid.

    Correlated features are often the same trouble to every class, and this undoes it for the cost
    of one of `Blocks`' matrices. Where there is little to undo, it is the `Diagonal` rung.
    """

    def __init__(self, objective: Objective, dtype: np.dtype, upkeep: float) -> None:
        n_rows, (size, n_outputs) = objective.data.n_rows, objective.shape
        self.n_samples = SAMPLES * size + 256
        if size < 4 * n_outputs or n_rows < 3 * self.n_samples:  # all rows then cost little more
            self.n_samples = n_rows
        matrix_cost = dtype.itemsize * MULTIPLY_ADD * size**2 * (self.n_samples / 2 + size)
        super().__init__(objective, dtype, upkeep + EAGERNESS * matrix_cost)
        self.upkeep, self.floor = upkeep, math.inf
        self.bands: list[Band] = []

    @staticmethod
    def suits(objective: Objective) -> bool:
        most = min(objective.largest_matrix / 2, objective.data.n_rows / TALL)
        ridged = objective.sums_to_zero and objective.penalty.ridge > 0
        return ridged and objective.shape[0] <= most

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        curvatures = self.point.variances
        all_ridges = self.objective.ridges + (0 if ridges is None else ridges[:-1].mean(axis=1))
        ridge = float((all_ridges / self.variance).mean())  # in units of the variances
        floor = FLOOR + ridge / _typical(curvatures)
        if not 1 / DRIFT < floor / self.floor < DRIFT:
            self.bands = []  # so that the old and the new are not both held
            self.bands, self.floor, self.cost = self._bands(all_ridges, ridge), floor, self.upkeep
        if not self.bands:
            return super().inverse(ridges)
        divisors = (curvatures + ridge).astype(self.dtype)
        for band in self.bands:
            divisors[band.classes] /= band.diagonal
        ones = np.ones(len(self.centroids), self.dtype)
        divide = partial(
            algebra[self.dtype].solve_diagonal, centroids=self.centroids, variance=ones,
            ridges=0 * ones, diagonal=None,
        )  # fmt: skip
        scale = partial(divide, curvature=divisors, centred=False)
        finish = partial(divide, curvature=np.ones_like(divisors), centred=True)
        return partial(_solve, self.bands, scale, finish, curvatures.astype(self.dtype))

    def _bands(self, ridges: np.ndarray, ridge: float) -> list[Band]:
        covariance, curvatures = self._covariance(), self.point.variances
        typical = _typical(curvatures)
        if _top_eigenvalue(covariance, self.variance + ridges / typical) < CORRELATED:
            return []
        levels, bands = np.round(np.log(curvatures / typical) / math.log(BAND)).clip(-2, 2), []
        for level in np.unique(levels):
            [classes] = (levels == level).nonzero()
            curvature = _typical(curvatures[classes])
            matrix = covariance * curvature
            matrix.flat[:: len(matrix) + 1] += ridges
            try:
                bands.append(Band(classes, curvature + ridge, algebra[self.dtype].inverse(matrix)))
            except ValueError:  # rounding has left it indefinite
                return []
        return bands

    def _covariance(self) -> np.ndarray:
        """With the rows weighted by their curvature."""
        objective, dtype = self.objective, self.dtype
        [upper] = objective.grams(self.point, ALL_CLASSES, self.n_samples, dtype)
        gram = algebra[dtype].symmetric(upper) / max(upper[-1, -1], 1e-30)
        # A sample's rows do not have the classes' centroids, so they are measured from their mean.
        centres = gram[:-1, -1:] * objective.fit_intercept
        if self.n_samples == objective.data.n_rows:
            sums = objective.centroids(self.point, dtype)
            centres = sums[:-1] * np.sqrt(sums[-1] / max(sums[-1].sum(), 1e-30))
        covariance = gram[:-1, :-1]
        # The second term covers the rounding errors of taking the centres away.
        floors = FLOOR * self.variance + 1e-3 * covariance.diagonal()
        covariance.flat[:: len(covariance) + 1] += floors
        return linear[dtype].matmul(-centres, centres.T, covariance, add=True)


def _typical(curvatures: np.ndarray) -> float:
    return math.exp(np.log(curvatures).mean())


def _top_eigenvalue(matrix: np.ndarray, diagonal: np.ndarray) -> float:
    """Roughly, of the matrix over the diagonal."""
    scales = (diagonal**-0.5).astype(matrix.dtype)
    vector, length = np.cos(np.arange(len(matrix), dtype=matrix.dtype) ** 2), 1.0
    for _ in range(5):
        vector = scales * np.einsum("ij,j->i", matrix, scales * vector) / length
        length = norm(vector)
    return length


def _solve(
    bands: list[Band], scale: Inverse, finish: Inverse, curvatures: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`scale` measures the slopes from the centroids, and `finish` moves the intercept to match."""
    slopes, moves, matmul = scale(right)[:-1], np.empty_like(right), linear[right.dtype].matmul
    if len(bands) == 1:
        matmul(bands[0].inverse, slopes, moves[:-1])
    else:
        for band in bands:
            some = slopes[:, band.classes]
            moves[:-1, band.classes] = matmul(band.inverse, some, np.empty(some.shape, some.dtype))
    moves[-1] = 0
    out, own = finish(moves), right[-1] / curvatures
    out[-1] += own - own.sum() / len(own)
    return out
