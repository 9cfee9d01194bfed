"""The loss's Hessian for some coefficients: as a matrix, or as products with their columns.

Costs are estimates from the shape, in nanoseconds on one core.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from ..._compiled import FLOAT32, FLOAT64, algebra, lasso
from ..._data.dense import symmetric
from ..._data.shard import Data, Shard
from ..costs import pass_cost
from ..objective import Objective
from ..point import Point
from ..preconditioners import class_pairs
from .loadings import find_loadings, loadings_pay

# Chosen on tables, embeddings and text.
SMALL_PASS = 1e5  # a cost too small for float32 to save on
CHEAP_MATRIX = 4  # passes over X: a matrix that costs fewer is better than columns from the start
DEAR_MATRIX = 50  # and one that costs more is worse than the barrier
EARLY = 1e-3  # the share of the value that a step must gain for a small sample to be enough
STALE = 1e-3  # and that steps may gain before a matrix is built again
DRIFT = 0.03  # of the classes' curvatures between fits, for each step that a new matrix would cost
STEP = 5e4  # the cost of a step's Python
SLIGHT = 0.3  # steps, for a matrix that is best built afresh for each
BLOCK_ROWS = 2048  # of sparse X, up to twice this: few enough for an output's logits to stay in L1
MOST_BLOCKS = 32  # for the threads; more would cut rare columns into runs of one value


class Chosen(NamedTuple):
    """Entries of theta, in order of output and then of line."""

    places: np.ndarray  # in theta as a flat array
    lines: np.ndarray
    starts: np.ndarray  # where each output's begin, and then their number


class ByColumns:
    """Exact, and costs only as much as the chosen coefficients have values."""

    def __init__(self, shard: Shard, dtype: np.dtype) -> None:
        self.shard, self.kernels, rows = shard, lasso[dtype], shard.rows
        if rows.sparse:
            # Every block has a start for every column, so it should have as many values.
            least = max(BLOCK_ROWS, shard.n_features / (shard.per_row + 1))
            n_blocks = min(2 ** int(math.log2(max(shard.n_rows / least, 1))), MOST_BLOCKS)
            rows = rows.in_runs(16 * math.ceil(shard.n_rows / n_blocks / 16), dtype)
        self.columns = self.kernels.copy_columns(rows)

    def at(self, point: Point, chosen: Chosen) -> object:
        cache = self.shard.whole_cache(point.at)
        return self.kernels.from_columns(self.columns, cache, chosen.lines, chosen.starts)


class ByMatrix:
    """From a sample of the rows, and kept for as long as the point moves little."""

    variances: np.ndarray  # where it was built

    def __init__(self, objective: Objective, dtype: np.dtype) -> None:
        self.objective, self.dtype = objective, dtype
        self.pairs, self.effort = class_pairs(objective.data.n_classes), 1.0
        self.whole: np.ndarray | None = None
        self.staleness = 0.0  # the share of the value gained since it was built
        self.price = 0.0  # what it cost, in steps
        size = objective.shape[0]
        self.row_cost = len(self.pairs) * (10 + dtype.itemsize * size * (0.1 + 0.002 * size))
        self.pass_cost = pass_cost(objective, FLOAT64)

    def cost(self, early: bool = True) -> float:
        n_rows, size = self.objective.data.n_rows, math.prod(self.objective.shape)
        drawing = 0.3 * n_rows * len(self.pairs)
        return min(self._n_samples(early), n_rows) * self.row_cost + drawing + 2 * size**2

    def _n_samples(self, early: bool) -> float:
        """For each pair of classes: some for each feature, and more if they cost little."""
        data = self.objective.data
        per_feature, passes = (12, 0.2) if early else (40, 1.5)
        least = per_feature * data.n_features / data.n_classes + 256
        n_samples = self.effort * max(least, passes * self.pass_cost / self.row_cost)
        # A sample would miss the few rows of a rare column.
        return math.inf if data.sparse or n_samples > data.n_rows / 2 else n_samples

    def improve(self) -> None:
        self.whole, self.effort = None, 4 * self.effort

    def resume(self, point: Point) -> None:
        self.effort = max(self.effort, 4)  # since it will serve several fits
        if self.whole is not None and self.staleness < math.inf:
            drift = np.abs(point.variances / self.variances - 1).max()
            self.staleness = 0.0 if drift < DRIFT * self.price else math.inf

    def at(self, point: Point, chosen: Chosen, progress: float) -> object:
        n_outputs, early = self.objective.shape[1], progress > EARLY
        self.staleness += progress
        if self.whole is None or self.staleness > STALE or self.price < SLIGHT:
            self.whole = None  # so that the old and the new are not both held
            grams = self.objective.grams(point, self.pairs, self._n_samples(early), self.dtype)
            self.whole = symmetric(algebra[self.dtype].assemble(grams, n_outputs, None)[0])
            self.staleness = math.inf if early else 0.0
            self.variances = point.variances
            self.price = self.cost(early) / (self.pass_cost + STEP)
        return lasso[self.dtype].from_matrix(self.whole, chosen.places, chosen.starts)


def precision(objective: Objective) -> np.dtype:
    lightest, heaviest = objective.penalty.emphasis.nominal_range
    load = objective.loads.max(initial=0)
    in_range = load * lightest > 1e-12 and load * heaviest < 1e12
    return FLOAT32 if in_range and pass_cost(objective, FLOAT64) > SMALL_PASS else FLOAT64


def _copy_bytes(data: Data, dtype: np.dtype) -> float:
    return data.n_rows * (data.per_row + 1) * (dtype.itemsize + 4 * data.sparse)


def columns_fit(objective: Objective) -> bool:
    """Whether X is in this process, with room for a copy that 32 bits can index."""
    data, copy = objective.data, _copy_bytes(objective.data, precision(objective))
    room = min(objective.budget / 2, 2**32 if data.sparse else math.inf)
    return isinstance(data, Shard) and data.holds_cache and copy <= room


class Hessians:
    """Uses columns, until one step's products have cost as much as the matrix would."""

    def __init__(self, objective: Objective) -> None:
        self.dtype = precision(objective)
        self.matrix: ByMatrix | None = None
        self.columns: ByColumns | None = None
        self.objective = objective
        self.loadings: np.ndarray | None = None
        passes = math.inf  # over X, that the matrix would cost
        if math.prod(objective.shape) <= objective.largest_matrix:
            self.matrix = ByMatrix(objective, self.dtype)
            passes = self.matrix.cost() / self.matrix.pass_cost
        if passes > CHEAP_MATRIX and columns_fit(objective):
            self.columns = ByColumns(cast(Shard, objective.data), self.dtype)
        elif passes > DEAR_MATRIX:
            self.matrix = None

    @property
    def n_bytes(self) -> float:
        whole = None if self.matrix is None else self.matrix.whole
        copy = 0 if self.columns is None else _copy_bytes(self.columns.shard, self.dtype)
        return copy + (0 if whole is None else whole.nbytes)

    def at(self, point: Point, chosen: Chosen, progress: float) -> object | None:
        """None if neither can be had. `progress` is the share of the value last gained."""
        if self.columns is not None:
            return self.columns.at(point, chosen)
        return None if self.matrix is None else self.matrix.at(point, chosen, progress)

    def resume(self, point: Point) -> None:
        """For another fit, which starts here."""
        if self.matrix is not None:
            self.matrix.resume(point)

    def charge(self, cost: float, n_chosen: int, n_products: int) -> None:
        """For one step's products."""
        if self.loadings is None and loadings_pay(self.objective, n_chosen, n_products, cost):
            self.loadings = find_loadings(self.objective)
        # With loadings the early steps are quick, so a matrix must pay in the late ones.
        if self.matrix is not None and cost > self.matrix.cost(early=self.loadings is None):
            self.columns = None

    def improve(self) -> None:
        """After a step that fell short of its promise."""
        if self.matrix is not None and self.columns is None:
            self.matrix.improve()
