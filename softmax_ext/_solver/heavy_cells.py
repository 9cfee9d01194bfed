"""The ladder's second rung for sparse X: the heaviest cells exactly, and the rest by a diagonal.

Under a weak penalty most rows fit so well that they have less curvature than the ridge. The few in
doubt, such as one text under two labels, have thousands of times more, each along its own row. No
diagonal can follow those, but Woodbury's identity adds them for a small system in each class.
"""

import math
from functools import partial

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from .._compiled import FLOAT32, FLOAT64, algebra
from .._data.curvature_cache import heaviest_cells
from .._data.shard import Shard
from .objective import Objective
from .point import Point
from .preconditioners import Diagonal, Inverse

# These were chosen on news posts, short requests and generated text.
HEAVY = 5  # times the ridge's curvature
PATIENCE = 20  # products that CG takes first
OVERHEAD = 6e6  # nanoseconds in SciPy over the rest of a fit, however few the cells
PASSES = 2  # to spend on the cells' inner products
PAIR_COST, SHARED_COLUMN_COST = 40, 4  # nanoseconds, for two cells of one class
PAIR_BYTES = 64


class HeavyCells(Diagonal):
    """Like `Blocks`, it ignores how classes interact. The diagonal is that of the light cells."""

    def __init__(self, objective: Objective, dtype: np.dtype, pass_cost: float) -> None:
        super().__init__(objective, dtype, PATIENCE * pass_cost + OVERHEAD)
        self.pass_cost = pass_cost

    @staticmethod
    def suits(objective: Objective) -> bool:
        data, penalty = objective.data, objective.penalty
        ridged = penalty.ridge > 0 and not penalty.has_corner
        return ridged and isinstance(data, Shard) and data.sparse and data.holds_cache

    def _most_cells(self) -> int:
        """For each output."""
        objective = self.objective
        shares = objective.columns.mean**2 / np.maximum(objective.squares, 1e-300)  # of the rows
        each_pair = PAIR_COST + SHARED_COLUMN_COST * float((shares**2).sum())
        n_pairs = min(PASSES * self.pass_cost / each_pair, max(objective.budget, 0) / PAIR_BYTES)
        return math.isqrt(int(n_pairs / objective.shape[1]))

    def build(self, point: Point) -> None:
        objective, data, dtype = self.objective, self.objective.data, self.dtype
        assert isinstance(data, Shard)
        self.cost, n_outputs = self.pass_cost, objective.shape[1]
        least = HEAVY * objective.penalty.ridge / max(objective.row_load, 1e-300)
        cells = heaviest_cells(
            data.whole_cache(point.at), point.variances, least, self._most_cells()
        )
        X = data.rows.matrix()[data.rows.positions[cells.rows]]
        # Each cell's row meets its own output's coefficients. `used` has all of those, flattened.
        met = X.indices.astype(np.intp) * n_outputs + cells.outputs.repeat(np.diff(X.indptr))
        self.used, columns = np.unique(met, return_inverse=True)
        self.rows = csr_array((X.data, columns, X.indptr), (X.shape[0], len(self.used)), FLOAT64)
        self.cells = cells

        sums, squares = data.centroid_sums(point.at, dtype), data.square_sums(point.at, dtype)
        assert squares is not None
        left = 1e-3 if dtype is FLOAT32 else 1e-7  # of the heavy cells, to cover their rounding
        taken = cells.curvatures * (1 - left)
        sums.ravel()[self.used] -= taken @ self.rows
        squares.ravel()[self.used] -= taken @ self.rows.power(2)
        light = sums[-1] - np.bincount(cells.outputs, taken, n_outputs)
        self.curvatures = np.maximum(light, left * point.variances).astype(dtype)
        self.centroids = sums[:-1] * (objective.fit_intercept / self.curvatures)
        self.diagonal = np.maximum(squares[:-1], 1e-20, out=squares[:-1])
        self.diagonal += self.ridges[:, None]
        # With no ridge, the step of a class that never has the feature would drown the others'.
        free = objective.penalty.free
        self.diagonal[free] += np.outer(objective.variance[free], self.curvatures)

    def inverse(self, ridges: ndarray | None) -> Inverse:
        assert self.diagonal is not None
        diagonal = self.diagonal
        if ridges is not None:
            diagonal = diagonal + ridges[:-1].astype(self.dtype)
        light = partial(
            algebra[self.dtype].solve_diagonal, centroids=self.centroids, curvature=self.curvatures,
            diagonal=diagonal, variance=None, ridges=None, centred=self.objective.sums_to_zero,
        )  # fmt: skip
        if not len(self.cells.rows):
            return light
        woodbury = Woodbury(self, diagonal)
        return lambda right: light(woodbury.left_over(right))


class Woodbury:
    """With L the light cells' Hessian, B the heavy ones' rows and W their curvatures,
    (L + Bᵀ W B)⁻¹ r = L⁻¹ (r - Bᵀ s), where (W⁻¹ + B L⁻¹ Bᵀ) s = B L⁻¹ r.

    L is diagonal about the centroids, so each row is taken as (x - centroid, 1).
    """

    def __init__(self, rung: HeavyCells, diagonal: ndarray) -> None:
        self.used, self.columns = rung.used, rung.rows.T.tocsr()
        self.at = ranks, outputs = rung.cells.ranks, rung.cells.outputs
        self.scaled_rows = rung.rows.multiply(1 / diagonal.ravel()[self.used]).tocsr()
        self.scaled_centroids = rung.centroids / diagonal
        self.has_intercept = rung.objective.fit_intercept
        # Inner products by L⁻¹: of each row with its centroid, and of (centroid, -1) with itself.
        self.overlaps = self.scaled_rows @ rung.centroids.ravel()[self.used]
        self.squares = np.einsum("jk,jk->k", rung.centroids, self.scaled_centroids, dtype=FLOAT64)
        self.squares += self.has_intercept / rung.curvatures

        self.free = np.zeros((ranks.max() + 1, len(self.squares)), bool)
        self.free[self.at] = True
        halves = np.zeros(self.free.shape) + self.squares / 2
        halves[self.at] -= self.overlaps
        systems = np.add(halves.T[:, :, None], halves.T[:, None], order="C")
        pairs = (self.scaled_rows @ self.columns).tocoo()
        systems[outputs[pairs.row], ranks[pairs.row], ranks[pairs.col]] += pairs.data
        systems[outputs, ranks, ranks] += 1 / rung.cells.curvatures
        self.factors = algebra[FLOAT64].factor(systems, None, self.free, 1e-14)

    def left_over(self, right: ndarray) -> ndarray:
        """r - Bᵀ s."""
        outputs, logits = self.at[1], np.zeros(self.free.shape)
        logits += self.squares * right[-1] - _dots(self.scaled_centroids, right[:-1])
        logits[self.at] += self.scaled_rows @ right.ravel()[self.used]
        logits[self.at] -= self.overlaps * right[-1, outputs]
        shares = algebra[FLOAT64].solve(self.factors, self.free, False, logits)
        rest = right.copy()
        rest.ravel()[self.used] -= self.columns @ shares[self.at]
        rest[-1] -= self.has_intercept * shares.sum(axis=0)
        return rest


def _dots(a: ndarray, b: ndarray) -> ndarray:
    """Of each pair of columns. NumPy is slow on a short last axis, so lines are joined first."""
    n_outputs = a.shape[1]
    n_whole = len(a) - len(a) % 64
    wide = (each[:n_whole].reshape(-1, 64 * n_outputs) for each in (a, b))
    sums = np.einsum("jk,jk->k", *wide).reshape(64, n_outputs).sum(axis=0, dtype=FLOAT64)
    return sums + np.einsum("jk,jk->k", a[n_whole:], b[n_whole:])
