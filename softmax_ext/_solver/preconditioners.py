"""Approximate inverses of the Hessian, from the cheapest to the exact one: the ladder's rungs."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from .._compiled import FLOAT32, algebra
from .._data.sample import Sample
from .costs import MOVE, MULTIPLY_ADD, PICK, fresh_pages
from .emphasis import scaled
from .objective import Objective
from .point import Point

Inverse = Callable[[np.ndarray], np.ndarray]
Features = np.ndarray | None  # None for all

EVENNESS = 30  # a column is scaled if its variance is over this many rows' share of the total
# Of a free column's variance: the other columns can stand in for the rest. On embeddings and
# images, 0.2 saved up to half of the products that 1 took, and 0.04 saved fewer.
UNEXPLAINED = 0.2
SAMPLES = 6  # rows drawn for each dimension of a block


class Diagonal:
    """Each class's curvature times each feature's variance, about the class's own centroid.

    The rows that give a class curvature lie together, so their centroid is by far the stiffest
    direction of its block. Measuring from there takes that direction out.
    """

    exact = False
    memory = 0.0
    diagonal: np.ndarray | None
    centred_at: np.ndarray | None = None  # the classes' curvatures when the centroids were found

    def __init__(self, objective: Objective, dtype: np.dtype, cost: float) -> None:
        self.objective, self.dtype, self.cost = objective, dtype, cost
        self.ridges = objective.ridges.astype(dtype)

    @cached_property
    def variance(self) -> np.ndarray:
        # With few rows the optimum lies in their span, and so does every step unless the columns
        # are rescaled. Only those that outweigh the rest are worth leaving it for.
        objective, emphasis = self.objective, self.objective.penalty.emphasis
        loads = scaled(objective.variance, emphasis.per_ridge)
        usual = np.median(loads[loads > 0]) if loads.any() else 1.0
        total = max(np.minimum(loads, 1000 * usual).sum(), usual)
        even = np.full(len(loads), EVENNESS * total / objective.data.n_rows)
        variance = objective.variance + scaled(even, emphasis.ridge)
        if not objective.data.sparse:
            variance[emphasis.free] *= UNEXPLAINED
        return variance.astype(self.dtype)

    def build(self, point: Point) -> None:
        self.point, self.diagonal = point, None
        # The centroids cost half a pass, and move only if the classes' curvatures do.
        moved = self.centred_at is None or np.abs(point.variances / self.centred_at - 1).max() > 0.2
        if moved or self.objective.penalty.has_corner:
            self.centroids = self.objective.centroids(point, self.dtype)[:-1]
            self.centred_at = point.variances

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        objective, kernel, diagonal = self.objective, algebra[self.dtype].solve_diagonal, None
        if ridges is not None:
            if self.diagonal is None:
                self.diagonal = objective.diagonal(self.point, self.centroids)
            diagonal = self.diagonal + ridges[:-1] + 1e-300
        return partial(
            kernel, centroids=self.centroids, variance=self.variance, ridges=self.ridges,
            curvature=self.point.variances.astype(self.dtype), diagonal=diagonal,
            centred=objective.sums_to_zero,
        )  # fmt: skip


class Blocks:
    """A matrix for each class, which ignores how classes interact.

    Given `features`, it covers only those and the intercept, and leaves the rest at 0.
    """

    exact = False
    matrices: Any
    sample_size: tuple[int, int] | None = None  # its rows, and its terms in all of the matrices

    def __init__(self, objective: Objective, dtype: np.dtype, features: Features = None) -> None:
        self._cover(objective, dtype, features)
        size, count = self.shape
        self.n_samples: float = SAMPLES * size + 256
        self.pairs = np.arange(count, dtype=np.int64).repeat(2).reshape(-1, 2)
        self.factor_cost = self._factor_cost(size, count)
        self.memory: float = 2 * count * size**2 * dtype.itemsize
        self.cost = self._gram_cost() + self.factor_cost

    def _cover(self, objective: Objective, dtype: np.dtype, features: Features) -> None:
        self.objective, self.dtype, self.features = objective, dtype, features
        self.lines = None if features is None else np.append(features, -1)
        self.shape = (
            objective.shape if features is None else (len(features) + 1, objective.shape[1])
        )

    def _own(self, by_feature: np.ndarray) -> np.ndarray:
        return by_feature if self.features is None else by_feature[self.features]

    def _gram_cost(self) -> float:
        size, data = self.shape[0], self.objective.data
        each_sample = 10 + self.dtype.itemsize * size * (MULTIPLY_ADD * (size + 32) / 2 + MOVE)
        n_rows, n_samples = data.n_rows, min(self.n_samples, data.n_rows)
        if self.sample_size is not None:
            n_rows, n_terms = self.sample_size
            n_samples = min(n_samples, n_terms / len(self.pairs))
        picking = 0 if self.features is None else 1e5 + data.n_rows * PICK * size
        each_pair = n_samples * each_sample + 0.3 * n_rows + size**2 / 2
        each_pair += data.byte_cost * self.dtype.itemsize * size**2
        return len(self.pairs) * each_pair + picking + data.latency + fresh_pages(self.memory)

    def price(self, sample: Sample | None) -> None:
        """Bring the cost up to date, for matrices from this sample or from all cells."""
        if self.features is None and self.cost < math.inf:
            self.sample_size = (sample.n_rows, self._count_terms(sample)) if sample else None
            self.cost = self._gram_cost() + self.factor_cost

    def _count_terms(self, sample: Sample) -> int:
        return sample.n_cells

    def enlarge(self, allowance: float) -> None:
        """Draw as many more rows from now on as this allows."""
        while self.n_samples < self.objective.data.n_rows / 2:
            self.n_samples *= 2
            if (cost := self._gram_cost() + self.factor_cost) > allowance:
                self.n_samples /= 2
                return
            self.cost = cost

    def _factor_cost(self, size: int, count: int) -> float:
        return max(count, 2) * size**2 * (1 + self.dtype.itemsize * MULTIPLY_ADD * size / 3)

    def build(self, point: Point) -> None:
        self.matrices = None  # so that the old and the new are not both held
        self.matrices = self.objective.grams(
            point, self.pairs, self.n_samples, self.dtype, self.features
        )

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        ridges = np.zeros(self.objective.shape) if ridges is None else ridges.copy()
        ridges[:-1] += self.objective.ridges[:, None]
        return self._solver(ridges, self._all_free())

    def _all_free(self) -> np.ndarray:
        free = np.ones(self.shape, bool)
        free[-1] = self.objective.fit_intercept
        return free

    def _solver(self, ridges: np.ndarray | None, free: np.ndarray) -> Inverse:
        kernels = algebra[self.dtype]
        jitter = 1e-6 if self.dtype is FLOAT32 else 1e-14
        lines = self.lines
        if lines is not None and ridges is not None:
            ridges = ridges[lines]
        factors = kernels.factor(self.matrices, ridges, free, jitter)
        solve: Inverse = partial(kernels.solve, factors, free, self.objective.sums_to_zero)
        if lines is None:
            return solve

        def solve_part(right: np.ndarray) -> np.ndarray:
            result = np.zeros_like(right)
            result[lines] = solve(right[lines])
            return result

        return solve_part


class Whole(Blocks):
    """The whole Hessian, from every row if `exact` and otherwise from a sample."""

    free: np.ndarray | None = None
    own: np.ndarray | None  # each feature's block with itself, before any ridges

    def __init__(
        self, objective: Objective, dtype: np.dtype, exact: bool, features: Features = None
    ) -> None:
        self._cover(objective, dtype, features)
        (n_terms, n_outputs), n_classes = self.shape, objective.data.n_classes
        size, self.exact = n_terms * n_outputs, exact
        self.cost, self.memory = math.inf, 2.5 * size**2 * dtype.itemsize
        if self.memory <= objective.budget or size <= objective.largest_matrix:
            each_pair = max((2 * SAMPLES * n_terms + 512) // (n_classes - 1), 2 * n_terms)
            self.pairs = class_pairs(n_classes)
            self.n_samples = math.inf if exact else each_pair
            self.factor_cost = self._factor_cost(size, 1) + 2 * size**2
            self.cost = self._gram_cost() + self.factor_cost

    def _count_terms(self, sample: Sample) -> int:
        return sample.n_links

    def build(self, point: Point) -> None:
        objective, n_outputs = self.objective, self.shape[1]
        super().build(point)
        ridges = self._own(objective.ridges) if n_outputs == 1 or objective.sums_to_zero else None
        self.matrices = algebra[self.dtype].assemble(self.matrices, n_outputs, ridges)
        self.own = None
        if self.free is None or objective.has_stiff_features:
            self.free = self._all_but_stiffest()

    def _all_but_stiffest(self) -> np.ndarray:
        """Moving all classes at once has no curvature, so each feature holds one class at 0.

        Holding the stiffest keeps its curvature, which can be vast, off what the others share.
        """
        free = self._all_free()
        if self.shape[1] > 1:
            stiffest = self.matrices[0].diagonal().reshape(self.shape).argmax(axis=1)
            free[np.arange(len(free)), stiffest] = False
        return free

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        assert self.free is not None
        if ridges is None or self.shape[1] == 1 or not self.objective.penalty.has_corner:
            return self._solver(ridges, self.free)
        # What the ridges leave once all classes have moved at once as they like best.
        ridges = self._own(ridges[:-1] + self.objective.ridges[:, None])
        totals = np.maximum(ridges.sum(axis=1, keepdims=True), 1e-300)  # a free feature has none
        links = np.einsum("jk,jm->jkm", ridges, -ridges / totals)
        diagonals = np.einsum("jkk->jk", links)
        diagonals[:] = 0
        diagonals -= links.sum(axis=2)
        own = np.einsum("jkjm->jkm", self.matrices.reshape(2 * self.shape))[:-1]
        self.own = own.copy() if self.own is None else self.own
        own[:] = self.own + links
        return self._solver(None, self._all_but_stiffest())


@lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> np.ndarray:
    return np.stack(np.triu_indices(n_classes, 1), axis=1).astype(np.int64, order="C")
