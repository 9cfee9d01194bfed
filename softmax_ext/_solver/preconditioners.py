"""Approximate inverses of the Hessian, from the cheapest to the exact one.

No rule can tell beforehand how hard a problem is, so the `Ladder` starts low and pays for a
better or fresher approximation whenever the conjugate gradients since the last one have cost
as much as that would. Costs are estimates from the shape, never timings, so fits repeat exactly.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from .._compiled import FLOAT32, algebra
from .objective import Objective, Point

Inverse = Callable[[np.ndarray], np.ndarray]

# Nanoseconds on one core, for each byte of the type in use.
MULTIPLY_ADD, MOVE = 0.0025, 0.05
SMALL = 4e5  # a cost too small to save on
LARGEST = 3500  # the size of the largest matrix to factor: Ctrl-C cannot interrupt LAPACK
SAMPLES = 6  # rows drawn for each dimension of a block


class Diagonal:
    """Each class's curvature times each feature's variance, about the class's own centroid.

    The rows that give a class curvature lie together, so their centroid is by far the stiffest
    direction of its block. Measuring from there takes that direction out.
    """

    exact = False
    memory = 0.0

    def __init__(self, objective: Objective, dtype: np.dtype, cost: float) -> None:
        self.objective, self.dtype, self.cost = objective, dtype, cost

    @cached_property
    def variance(self) -> np.ndarray:
        # With few rows the optimum lies in their span, and so does every step unless the columns
        # are rescaled. Only those that outweigh the rest are worth leaving it for.
        variance = self.objective.variance
        usual = np.median(variance[variance > 0]) if variance.any() else 1.0
        total = max(np.minimum(variance, 1000 * usual).sum(), usual)
        return variance + 30 * total / self.objective.data.n_rows

    def build(self, point: Point) -> None:
        centroids = self.objective.centroids(point, self.dtype)
        self.terms = centroids, self.variance.astype(self.dtype), point.variances.astype(self.dtype)
        self.diagonal = self.objective.diagonal(point, centroids) if self.objective.lasso else None

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        objective, kernel = self.objective, algebra[self.dtype].solve_diagonal
        diagonal = None if ridges is None else self.diagonal + ridges[:-1] + 1e-300
        return partial(kernel, *self.terms, objective.ridge, diagonal, objective.sums_to_zero)


class Blocks:
    """A matrix for each class, which ignores how classes interact."""

    exact = False
    matrices: Any
    n_samples: float

    def __init__(self, objective: Objective, dtype: np.dtype) -> None:
        size, count = objective.shape
        self.objective, self.dtype, self.n_samples = objective, dtype, SAMPLES * size + 256
        self.pairs = np.arange(count, dtype=np.int64).repeat(2).reshape(-1, 2)
        self.cost = self._gram_cost() + self._factor_cost(size, count)
        self.memory = 2 * count * size**2 * dtype.itemsize if size <= LARGEST else math.inf

    def _gram_cost(self) -> float:
        size, data = self.objective.shape[0], self.objective.data
        each_sample = 10 + self.dtype.itemsize * size * (MULTIPLY_ADD * (size + 32) / 2 + MOVE)
        n_samples = min(self.n_samples, data.n_rows)
        return (
            len(self.pairs) * (n_samples * each_sample + 0.3 * data.n_rows + size**2 / 2)
            + data.latency
        )

    def _factor_cost(self, size: int, count: int) -> float:
        return max(count, 2) * size**2 * (1 + self.dtype.itemsize * MULTIPLY_ADD * size / 3)

    def build(self, point: Point) -> None:
        self.matrices = None  # so that the old and the new are not both held
        self.matrices = self.objective.grams(point, self.pairs, self.n_samples, self.dtype)

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        ridges = np.zeros(self.objective.shape) if ridges is None else ridges.copy()
        ridges[:-1] += self.objective.ridge
        return self._solver(ridges, self._all_free())

    def _all_free(self) -> np.ndarray:
        free = np.ones(self.objective.shape, bool)
        free[-1] = self.objective.fit_intercept
        return free

    def _solver(self, ridges: np.ndarray | None, free: np.ndarray) -> Inverse:
        kernels, jitter = algebra[self.dtype], 1e-6 if self.dtype is FLOAT32 else 1e-14
        factors = kernels.factor(self.matrices, ridges, free, jitter)
        return partial(kernels.solve, factors, free, self.objective.sums_to_zero)


class Whole(Blocks):
    """The whole Hessian, from every row if `exact` and otherwise from a sample."""

    def __init__(self, objective: Objective, dtype: np.dtype, exact: bool) -> None:
        (n_terms, n_outputs), n_classes = objective.shape, objective.data.n_classes
        self.objective, self.dtype, self.exact = objective, dtype, exact
        self.cost = self.memory = math.inf
        if (size := n_terms * n_outputs) <= LARGEST:
            each_pair = max((2 * SAMPLES * n_terms + 512) // (n_classes - 1), 2 * n_terms)
            self.pairs, self.n_samples = class_pairs(n_classes), math.inf if exact else each_pair
            self.cost = self._gram_cost() + self._factor_cost(size, 1) + 2 * size**2
            self.memory = 2.5 * size**2 * dtype.itemsize
        self.free: np.ndarray | None = None

    def build(self, point: Point) -> None:
        objective = self.objective
        super().build(point)
        self.matrices = algebra[self.dtype].assemble(
            self.matrices, objective.shape[1], objective.ridge, objective.sums_to_zero
        )
        if self.free is None:
            self.free = self._all_free()
            if objective.shape[1] > 1:  # moving all classes at once has no curvature
                self.free[0 if objective.sums_to_zero else -1 :, point.variances.argmax()] = False

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        assert self.free is not None
        return self._solver(ridges, self.free)


@lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> np.ndarray:
    return np.stack(np.triu_indices(n_classes, 1), axis=1).astype(np.int64, order="C")


class Ladder:
    """Chooses the preconditioner for each Newton step."""

    def __init__(self, objective: Objective, dtype: np.dtype) -> None:
        data, (size, n_outputs) = objective.data, objective.shape
        self.dtype, self.spent, self.fresh = dtype, 0.0, False
        per_value = MULTIPLY_ADD * (2 * n_outputs + 6) * (5 if data.sparse else 1)
        self.pass_cost = 2 * data.latency + dtype.itemsize * (
            data.n_rows * (data.per_row * per_value + MOVE * n_outputs)
            + 4 * MOVE * size * n_outputs
        )
        rungs: list[Diagonal | Blocks] = [Whole(objective, dtype, exact=True)]
        if rungs[0].cost > SMALL:
            rungs.insert(0, Whole(objective, dtype, exact=False))
            if n_outputs > 1:
                rungs.insert(0, Blocks(objective, dtype))
            rungs = [rung for rung in rungs if rung.memory <= objective.budget]
            rungs.insert(0, Diagonal(objective, dtype, self.pass_cost / 2))
        self.rungs = rungs  # the current one first
        self._inverse: Inverse | None = None

    def update(self, point: Point) -> None:
        allowance = max(self.spent, 2 * self.pass_cost, SMALL)
        affordable = [i for i, rung in enumerate(self.rungs) if rung.cost <= allowance]
        self.fresh = bool(affordable)
        if affordable:
            self._inverse = None
            del self.rungs[: affordable[-1]]
            self.rungs[0].build(point)
            if not isinstance(self.rungs[0], Diagonal):
                self.spent = 0.0

    @property
    def exact(self) -> bool:
        return self.fresh and self.rungs[0].exact

    def inverse(self, ridges: np.ndarray | None = None) -> Inverse:
        """The preconditioner, for the Hessian plus any further ridge on each coefficient."""
        if ridges is not None:
            return self.rungs[0].inverse(ridges)
        self._inverse = self._inverse or self.rungs[0].inverse(None)
        return self._inverse

    def patience(self) -> int:
        """The products to allow one solve before it is better to stop and climb."""
        if len(self.rungs) == 1:
            return 1000
        return int(min(1000, 10 + min(rung.cost for rung in self.rungs[1:]) / self.pass_cost))

    def charge(self, n_products: int) -> None:
        self.spent += n_products * self.pass_cost
