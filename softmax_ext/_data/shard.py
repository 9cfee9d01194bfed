"""Training data as the optimisers see it: a loss summed over rows, however those are stored."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, Self, TypeVar, TypeVarTuple

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows, Standard, refuse_non_finite, rows_of
from .._arrays.targets import table_masses
from .._compiled import FLOAT32, FLOAT64, INT64, algebra, linear
from .._compiled.descriptors import Layer, Replaced, Targets, Totals
from .curvature_cache import CurvatureCache, Position, cached_part
from .dense import copy_as
from .layout import as_layer
from .sample import Chances, Sample, ShardSample, joined

Args = TypeVarTuple("Args")
Result = TypeVar("Result")
PerRow = TypeVar("PerRow", ndarray, ndarray | None)
Task = Callable[["Shard", *Args], Result]  # a method of a shard, or a function of one
Merge = Callable[[Result, Result], Result] | np.ufunc | None


class Response(NamedTuple):
    """To a step along a direction."""

    product: ndarray  # of the Hessian and the direction, in the direction's type
    reach: float  # the largest share that the step takes of a probability

    def merge(self, other: "Response") -> "Response":
        return Response(self.product + other.product, max(self.reach, other.reach))


class Data(Protocol):
    """Rows in one `Shard`, or in many on other machines."""

    n_rows: int
    n_features: int
    n_classes: int
    per_row: float  # values that a product visits in a row
    sparse: bool
    has_offset: bool
    dtype: np.dtype  # of X as it is stored
    resident: bool  # whether the rows stay in memory, so that a pass over a few of them is short
    latency: float  # nanoseconds that any round of `gather` takes
    byte_cost: float  # and for each byte of its result

    def gather(
        self, task: Task[*Args, Result], *args: *Args, merge: Merge[Result] = None
    ) -> Result:
        """Run a task on every shard, and add the results, or `merge` them, in a fixed order."""

    def map(self, task: Task[*Args, "Shard"], *args: *Args) -> Self:
        """The data that a task makes of every shard."""

    def sample(self, at: Position, chances: Chances, standard: Standard | None) -> Sample | None:
        """Cells to stand for the Hessian, unless there would be too many."""


class Shard:
    """Rows and their targets, in this process, which give the loss and its derivatives.

    Its methods are pure. The cache only saves recomputing the probabilities of the last position.
    """

    resident, latency, byte_cost = True, 3e4, 0.0

    def __init__(self, rows: Rows, targets: Targets, n_classes: int, budget: float = 0) -> None:
        self.rows, self.targets, self.n_classes, self.budget = rows, targets, n_classes, budget
        self.n_rows, self.n_features, self.sparse = rows.n_rows, rows.n_features, rows.sparse
        self.dtype, self.has_offset = rows.values.dtype, targets.offset is not None
        self.per_row = len(rows.values) / rows.n_stored if rows.sparse else float(self.n_features)
        self._cache = CurvatureCache(self.n_rows, n_classes, budget)
        self._norms: ndarray | None = None

    def gather(
        self, task: Task[*Args, Result], *args: *Args, merge: Merge[Result] = None
    ) -> Result:
        return task(self, *args)

    def map(self, task: Task[*Args, "Shard"], *args: *Args) -> "Shard":
        return task(self, *args)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Shard, (self.rows, self.targets, self.n_classes, self.budget)

    def __sizeof__(self) -> int:
        return self.rows.values.nbytes  # tells Dask what moving it would cost

    # Other views of the same rows.

    def with_rows(self, rows: Rows) -> "Shard":
        return Shard(rows, self.targets, self.n_classes, self.budget)

    def subset(self, chosen: ndarray) -> "Shard":
        return self.with_rows(self.rows._replace(chosen=chosen.astype(np.intp)))

    def with_budget(self, bytes_per_row: float, transpose: bool) -> "Shard":
        rows = self.rows.with_transpose(self.n_classes) if transpose else self.rows
        return Shard(rows, self.targets, self.n_classes, bytes_per_row * self.n_rows)

    def with_class_weights(self, class_weight: ndarray | None) -> "Shard":
        return Shard(self.rows, self.targets._replace(class_weight=class_weight), self.n_classes)

    def with_classes(self, kept: ndarray) -> "Shard":
        """Without the other classes, or the rows that have them."""
        labels, table, weights = self.targets.labels, self.targets.table, self.targets.class_weight
        numbers = np.where(kept, np.cumsum(kept) - 1, -1)
        targets = self.targets._replace(
            labels=None if labels is None else numbers[labels],
            table=None if table is None else table[:, kept],
            class_weight=None if weights is None else weights[kept],
            ignore_index=-1,
            offset=None if self.targets.offset is None else self.targets.offset[:, kept],
        )
        return Shard(self.rows, targets, int(kept.sum()), self.budget)

    def with_shift(self, shift: ndarray) -> "Shard":
        if not self.sparse:
            return self.with_rows(self.rows._replace(shift=shift))
        from scipy.sparse import csr_array

        # A column this far from 0 has next to no zeros, so shifting it loses no sparsity.
        X = self.rows.matrix()
        X = X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(shift[None])
        return self.with_rows(rows_of(X)._replace(sparse=True, chosen=self.rows.chosen))

    def with_features(self, features: ndarray) -> "Shard":
        """A copy of some columns."""
        rows, shift = self.rows.copy_of_columns(features), self.rows.shift
        return self._with_copy(rows._replace(shift=None if shift is None else shift[features]))

    def with_columns(self, features: ndarray, values: ndarray) -> "Shard":
        """With other values, (stored rows, features), in some columns."""
        if not self.sparse:
            return self.with_rows(self.rows._replace(replaced=Replaced(features, values)))
        from scipy.sparse import csr_array

        X, new = self.rows.matrix(), csr_array(values)
        others = X.data * ~np.isin(X.indices, features)
        X = csr_array((others, X.indices, X.indptr), X.shape)
        X = X + csr_array((new.data, features[new.indices], new.indptr), X.shape)
        return self._with_copy(rows_of(X))

    def _with_copy(self, rows: Rows) -> "Shard":
        rows = rows._replace(sparse=self.sparse, chosen=self.rows.chosen)
        return self.with_rows(
            rows if self.rows.by_column is None else rows.with_transpose(self.n_classes)
        )

    def with_doubts(self, at: Position, power: int = 1) -> "Shard":
        """Weighted by a power of each row's *doubt*: its loss, or its mass if that is less.

        No class's residual in a row is larger, and nor is its curvature.
        """
        losses = np.empty(self.n_rows)
        self._loss(self.rows, at._replace(rough=False), row_losses=losses)
        doubts = np.zeros(self.rows.n_stored)
        doubts[self.rows.positions] = losses
        masses = 1 if self.row_weights is None else self.row_weights
        return self.with_row_weights(doubts.clip(max=at.scale * masses) ** power)

    def with_row_weights(self, weights: ndarray | None) -> "Shard":
        """For sums in which the classes play no part. There is a weight for each stored row."""
        targets = Targets(labels=np.zeros(self.rows.n_stored, INT64), sample_weight=weights)
        return Shard(self.rows, targets, 2, self.budget)

    @cached_property
    def row_weights(self) -> ndarray | None:
        """Of every stored row, or None if all are 1."""
        targets, sample_weight, weights = self.targets, self.targets.sample_weight, None
        if targets.table is not None:
            weights = table_masses(targets.table, 1, "C", targets.class_weight)
        elif targets.class_weight is not None:
            weights = np.append(targets.class_weight, 0.0)[targets.labels]  # -1 is a dropped class
        if weights is None or sample_weight is None:
            return sample_weight if weights is None else weights
        return weights * sample_weight

    @property
    def weights_in_use(self) -> ndarray:
        return np.ones(self.n_rows) if self.row_weights is None else self.in_use(self.row_weights)

    def in_use(self, array: PerRow) -> PerRow:
        return array if array is None or self.rows.chosen is None else array[self.rows.chosen]

    # The loss and its derivatives.

    def loss(self, at: Position) -> float:
        return self._loss(self.rows, Position(at.theta, at.scale)).loss

    def evaluate(self, at: Position) -> tuple[float, ndarray, ndarray]:
        """The summed loss times scale, its gradient, and each class's sum of p (1 - p)."""
        gradient = np.empty_like(at.theta, FLOAT32 if at.rough else FLOAT64)
        variances = np.empty(self.n_classes)
        cache = self._cache.clear()
        totals = self._loss(self.rows, at, as_layer(gradient), cache=cache, variances=variances)
        self._cache.at = at
        if not totals.sound:
            refuse_non_finite(self.rows)
        if at.rough:
            gradient = copy_as(gradient, FLOAT64)
        return totals.loss, gradient, variances

    def curvature(self, at: Position, direction: ndarray) -> Response:
        return self._second_order(self.rows, at, direction.dtype, direction)

    @property
    def holds_cache(self) -> bool:
        return self._cache.fits

    def whole_cache(self, at: Position) -> ndarray:
        """Every row's probabilities, for a shard that `holds_cache`."""
        cache = self._cache_at(at)
        assert cache is not None
        return cache

    def sample(
        self, at: Position, chances: Chances, standard: Standard | None
    ) -> ShardSample | None:
        """Given `standard`, rows far out by it are likelier to be drawn."""
        norms, parts = self._row_norms(standard), []
        for block, rows, cache in self._cached_blocks(at):
            cells = algebra[FLOAT32].draw_cells(
                cache, rows.n_rows, chances.rates, norms=None if norms is None else norms[block],
                floor=chances.floor, seed=chances.seed, most=chances.most * rows.n_rows,
            )  # fmt: skip
            if cells is None:
                return None
            parts.append(cells._replace(rows=cells.rows + block.start) if block.start else cells)
        cells, chosen = joined(parts), self.rows.chosen
        rows = self.rows._replace(chosen=cells.rows if chosen is None else chosen[cells.rows])
        return ShardSample(
            rows, cells, self.n_classes, None if norms is None else norms[cells.rows]
        )

    def _row_norms(self, standard: Standard | None) -> ndarray | None:
        """About 1 for the usual row."""
        if standard is None:
            return None
        if self._norms is None:
            norms = self.rows.norms(standard, FLOAT64)
            self._norms = (0.5 + norms * (0.5 / norms.mean())).astype(FLOAT32)
        return self._norms

    def class_links(self, at: Position, features: ndarray) -> ndarray:
        """`grams` of some features, from only the pairs that have their row's likeliest class."""
        links = algebra[FLOAT64].class_links
        if not len(features):
            return reduce(np.add, (links(cache, None) for _, _, cache in self._cached_blocks(at)))
        inputs = self._gram_inputs(at, None, FLOAT64, features)
        return reduce(np.add, (links(cache, few.values) for few, cache, _ in inputs))

    def centroid_sums(self, at: Position, dtype: np.dtype) -> ndarray:
        """For each output, the sum of [x, 1] times its weight * p (1 - p)."""
        return self._second_order(self.rows, at, dtype).product

    def square_sums(self, at: Position, dtype: np.dtype) -> ndarray | None:
        """The same for the squares of sparse rows, if the cache makes that cheap."""
        if self._cache_at(at) is None:
            return None
        return self._second_order(self._squared_rows, at, dtype).product

    @cached_property
    def _squared_rows(self) -> Rows:
        rows, columns = self.rows, self.rows.by_column
        if columns is not None:
            columns = columns._replace(values=columns.values**2)
        return rows._replace(values=rows.values**2, by_column=columns)

    def _loss(
        self,
        rows: Rows,
        at: Position,
        gradient: Layer | None = None,
        *,
        row_losses: ndarray | None = None,
        cache: ndarray | None = None,
        variances: ndarray | None = None,
    ) -> Totals:
        return linear[FLOAT32 if at.rough else FLOAT64].loss(
            rows, self.targets, as_layer(at.theta), self.n_classes,
            scale=at.scale, damping=at.damping, cutoff=at.cutoff,
            gradient=gradient, row_losses=row_losses, cache=cache, variances=variances,
        )  # fmt: skip

    def _second_order(
        self, rows: Rows, at: Position, dtype: np.dtype, direction: ndarray | None = None
    ) -> Response:
        out = np.empty_like(at.theta if direction is None else direction, dtype)
        reach = linear[dtype].curvature(
            rows, self.targets, as_layer(at.theta), self.n_classes,
            scale=at.scale, damping=at.damping, cutoff=at.cutoff, cache=self._cache_at(at),
            direction=None if direction is None else as_layer(direction), out=as_layer(out),
        )  # fmt: skip
        return Response(out, reach)

    def grams(
        self,
        at: Position,
        pairs: ndarray,
        share: float,
        standard: Standard | None,
        dtype: np.dtype,
        features: ndarray | None = None,
    ) -> ndarray:
        """Upper triangles of the Hessian's blocks for pairs of classes, from a share of the rows.

        Given `standard`, rows far out by it are the likeliest to be drawn.
        Given `features`, the blocks and `standard` are for those and the intercept alone.
        """
        total = None
        for rows, cache, norms in self._gram_inputs(at, standard, dtype, features):
            part = algebra[dtype].grams(rows, cache, pairs, norms=norms, row_share=share)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _gram_inputs(
        self, at: Position, standard: Standard | None, dtype: np.dtype, features: ndarray | None
    ) -> Iterator[tuple[Rows, ndarray, ndarray | None]]:
        for block, rows, cache in self._cached_blocks(at):
            if features is not None:
                for part, values in rows.blocks(features):
                    few = rows_of(values)
                    norms = None if standard is None else few.norms(standard, dtype)
                    yield few, cached_part(cache, part), norms
            else:
                norms = self._row_norms(standard)
                yield rows, cache, None if norms is None else norms[block]

    def _cache_at(self, at: Position) -> ndarray | None:
        if not at.same_as(self._cache.at):
            self.evaluate(at)
        return self._cache.values

    def _cached_blocks(self, at: Position) -> Iterator[tuple[slice, Rows, ndarray]]:
        if (whole := self._cache_at(at)) is not None:
            yield slice(None), self.rows, whole
            return
        positions = self.rows.positions
        for block, cache in self._cache.blocks():
            rows = self.rows._replace(chosen=positions[block], by_column=None)
            self._loss(rows, at, cache=cache)
            yield block, rows, cache
