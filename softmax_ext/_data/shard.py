"""Training data as the optimisers see it: sums over rows, however those are stored."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .._arrays.rows import Rows, refuse_non_finite, rows_of
from .._arrays.targets import INT64, table_masses
from .._compiled import COMPUTED_IN, FLOAT32, FLOAT64, algebra, linear
from .._compiled.descriptors import CACHED_TOTALS, GROUP, Layer, Replaced, Targets, Totals
from .layout import as_layer

FAR = 16  # standard deviations from 0 at which a column's offset starts to cost precision

PerRow = TypeVar("PerRow", np.ndarray, np.ndarray | None)


class Columns(NamedTuple):
    """Weighted statistics of each column."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def shifted(self, shift: np.ndarray) -> "Columns":
        return Columns(self.mean - shift, self.variance, self.low - shift, self.high - shift)

    def select(self, features: np.ndarray) -> "Columns":
        return Columns(*(field[features] for field in self))

    @property
    def extent(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    def spread(self, centred: bool) -> tuple[np.ndarray, np.ndarray]:
        """A centre, and the mean square about it."""
        if centred:
            return self.mean, self.variance
        return np.zeros_like(self.mean), self.variance + self.mean**2


class Position(NamedTuple):
    """Where the loss and its curvature are taken."""

    theta: np.ndarray
    scale: float  # a factor on the summed loss
    damping: float = 0.0  # how far towards the targets the Hessian's probabilities are moved
    cutoff: float = 0.0  # if not 0, a class this far below a row's peak is closed, unless its own

    def same_as(self, other: "Position | None") -> bool:
        return other is self or (
            other is not None
            and (self.scale, self.damping, self.cutoff)
            == (other.scale, other.damping, other.cutoff)
            and np.array_equal(self.theta, other.theta)
        )


class Data(Protocol):
    """Rows in one `Shard`, or in many on other machines."""

    n_rows: int
    n_features: int
    n_classes: int
    per_row: float  # values that a product visits in a row
    sparse: bool
    dtype: np.dtype  # of X as it is stored
    latency: float  # nanoseconds that any round of `gather` takes

    def gather(self, method: Callable[..., Any], *args: Any, merge: Any = None) -> Any:
        """Call a method of every shard, and add the results, or `merge` them, in a fixed order."""

    def map(self, method: Callable[..., "Shard"], *args: Any) -> "Data":
        """The data that a method makes of every shard."""


class Shard:
    """Rows and their targets, in this process.

    Its methods are pure. The cache only saves recomputing the probabilities of the last position.
    """

    latency = 3e4

    def __init__(self, rows: Rows, targets: Targets, n_classes: int, budget: float = 0) -> None:
        self.rows, self.targets, self.n_classes, self.budget = rows, targets, n_classes, budget
        self.n_rows, self.n_features, self.sparse = rows.n_rows, rows.n_features, rows.sparse
        self.dtype = rows.values.dtype
        self.per_row = float(self.n_features)
        if rows.sparse and rows.starts is not None:
            self.per_row = len(rows.values) / (len(rows.starts) - 1)
        self._cache_row_bytes = FLOAT32.itemsize * (n_classes + CACHED_TOTALS)
        self._cache: np.ndarray | None = None
        self._cached_at: Position | None = None
        self._norms: np.ndarray | None = None

    def gather(self, method: Callable[..., Any], *args: Any, merge: Any = None) -> Any:
        return method(self, *args)

    def map(self, method: Callable[..., "Shard"], *args: Any) -> "Shard":
        return method(self, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.rows, self.targets, self.n_classes, self.budget)

    def __sizeof__(self) -> int:
        return self.rows.values.nbytes  # tells Dask what moving it would cost

    # Other views of the same rows.

    def with_rows(self, rows: Rows) -> "Shard":
        return Shard(rows, self.targets, self.n_classes, self.budget)

    def subset(self, chosen: np.ndarray) -> "Shard":
        return self.with_rows(self.rows._replace(chosen=chosen.astype(np.intp)))

    def with_budget(self, bytes_per_row: float, transpose: bool) -> "Shard":
        rows = self.rows.with_transpose(self.n_classes) if transpose else self.rows
        return Shard(rows, self.targets, self.n_classes, bytes_per_row * self.n_rows)

    def with_weights(self, class_weight: np.ndarray | None) -> "Shard":
        return Shard(self.rows, self.targets._replace(class_weight=class_weight), self.n_classes)

    def with_classes(self, kept: np.ndarray) -> "Shard":
        """Without the classes that have no weight."""
        labels, table, class_weight = (
            self.targets.labels,
            self.targets.table,
            self.targets.class_weight,
        )
        numbers = np.where(kept, np.cumsum(kept) - 1, -1)
        targets = self.targets._replace(
            labels=None if labels is None else numbers[labels],
            table=None if table is None else table[:, kept],
            class_weight=None if class_weight is None else class_weight[kept],
            ignore_index=-1,
        )
        return Shard(self.rows, targets, int(kept.sum()), self.budget)

    def with_shift(self, shift: np.ndarray) -> "Shard":
        if not self.sparse:
            return self.with_rows(self.rows._replace(shift=shift))
        from scipy.sparse import csr_array

        # A column this far from 0 has next to no zeros, so shifting it loses no sparsity.
        X = self.rows.matrix()
        X = X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(shift[None])
        return self.with_rows(rows_of(X)._replace(sparse=True, chosen=self.rows.chosen))

    def with_features(self, features: np.ndarray) -> "Shard":
        """A copy of some columns."""
        X, shift = self.rows.matrix(), self.rows.shift
        rows = rows_of(X.take(features, axis=1) if isinstance(X, np.ndarray) else X[:, features])
        return self._with_copy(rows._replace(shift=None if shift is None else shift[features]))

    def with_columns(self, features: np.ndarray, values: np.ndarray) -> "Shard":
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
        self._loss(self.rows, at, row_losses=losses)
        doubts = np.zeros(self.rows._replace(chosen=None).n_rows)
        doubts[slice(None) if self.rows.chosen is None else self.rows.chosen] = losses
        masses = 1 if self.row_weights is None else self.row_weights
        doubts = doubts.clip(max=at.scale * masses) ** power
        targets = Targets(labels=np.zeros(len(doubts), INT64), sample_weight=doubts)
        return Shard(self.rows, targets, self.n_classes)

    # Sums that do not depend on theta.

    @cached_property
    def row_weights(self) -> np.ndarray | None:
        """Of every stored row, or None if all are 1."""
        targets, sample_weight, weights = self.targets, self.targets.sample_weight, None
        if targets.table is not None:
            weights = table_masses(targets.table, 1, "C", targets.class_weight)
        elif targets.class_weight is not None:
            weights = np.append(targets.class_weight, 0.0)[targets.labels]  # -1 is a dropped class
        if weights is None or sample_weight is None:
            return sample_weight if weights is None else weights
        return weights * sample_weight

    def in_use(self, array: PerRow) -> PerRow:
        return array if array is None or self.rows.chosen is None else array[self.rows.chosen]

    def class_masses(self) -> np.ndarray:
        table, weights = self.in_use(self.targets.table), self.in_use(self.targets.sample_weight)
        if table is None:
            labels = np.asarray(self.in_use(self.targets.labels))
            masses = np.bincount(labels, weights, self.n_classes).astype(FLOAT64)
        else:
            weights = np.ones(len(table)) if weights is None else weights
            masses = linear[FLOAT64].matmul(weights[None], table, np.zeros((1, self.n_classes)))[0]
        return masses if self.targets.class_weight is None else masses * self.targets.class_weight

    def lightest_target(self) -> float:
        """A lower bound on the weight of any target that has some."""
        factors = self.targets.table, self.targets.sample_weight, self.targets.class_weight
        least = [float(np.min(a, initial=a.max(), where=a > 0)) for a in factors if a is not None]
        return math.prod(least) or math.inf

    def moments(self) -> tuple[float, Columns]:
        weights = self.in_use(self.row_weights)
        mass = self.n_rows if weights is None else weights.sum()
        # Sums about one of the rows keep their precision, whatever the columns' offsets.
        origin = np.zeros(self.n_features)
        if not self.sparse:
            heaviest = 0 if weights is None else weights.argmax()
            [origin] = self.rows.take(slice(heaviest, heaviest + 1))
        sums = algebra[FLOAT64].column_sums(self.rows, self.row_weights, origin)
        with np.errstate(all="ignore"):
            mean, square = sums.total / (mass or 1), sums.squares / (mass or 1)
            variance = np.maximum(square - mean**2, 0)
            if not math.isfinite((variance + origin**2).sum() * max(mass, 1)):
                refuse_non_finite(self.rows)
                raise ValueError("X has values so large that their squares overflow; scale it")
        return mass, Columns(origin + mean, variance, origin + sums.low, origin + sums.high)

    def gram(
        self, standard: tuple[np.ndarray, np.ndarray] | None = None, share: float = 1
    ) -> np.ndarray:
        """The weighted Gram matrix of [X, 1]; from a share of the rows, as in `grams`, if given."""
        norms = None if standard is None or share >= 1 else self.row_norms(standard, FLOAT64)
        upper = algebra[FLOAT64].gram(self.rows, self.row_weights, norms=norms, row_share=share)
        return np.triu(upper) + np.triu(upper, 1).T

    def row_norms(self, standard: tuple[np.ndarray, np.ndarray], dtype: np.dtype) -> np.ndarray:
        return algebra[dtype].row_norms(self.rows, *standard, np.empty(self.n_rows, dtype))

    def quartiles(self) -> np.ndarray:
        """Of each column, roughly: from a few evenly spaced rows."""
        sample = self.rows.take(slice(None, None, -(-self.n_rows // 31)))
        return np.sort(sample, axis=0)[np.arange(1, 4) * len(sample) // 4]

    # The loss and its derivatives.

    def loss(self, at: Position) -> float:
        return self._loss(self.rows, Position(at.theta, at.scale)).loss

    def evaluate(self, at: Position) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed loss times scale, its gradient, and each class's sum of p (1 - p)."""
        if self._cache is None and self._cache_row_bytes * self.n_rows <= self.budget:
            self._cache = self._new_cache(self.n_rows)
        gradient, variances = np.empty_like(at.theta), np.empty(self.n_classes)
        self._cached_at = None
        totals = self._loss(
            self.rows, at, as_layer(gradient), cache=self._cache, variances=variances
        )
        self._cached_at = at
        if not totals.sound:
            refuse_non_finite(self.rows)
        return totals.loss, gradient, variances

    def curvature(self, at: Position, direction: np.ndarray) -> np.ndarray:
        """The Hessian times a direction, in the direction's type."""
        out = np.empty_like(direction)
        self._second_order(at, direction.dtype, direction, out)
        return out

    def response(self, at: Position, step: np.ndarray) -> tuple[np.ndarray, float]:
        """`curvature`, and the step's reach: the largest share that it takes of a probability."""
        out = np.empty_like(step)
        return out, self._second_order(at, step.dtype, step, out)

    def class_links(self, at: Position) -> np.ndarray:
        """Each row's mass * p[k] * p[m], summed by its likeliest class k: (classes, classes)."""
        links = algebra[FLOAT64].class_links
        return reduce(
            np.add, (links(cache, self.n_classes) for *_, cache in self._cached_blocks(at))
        )

    def centroid_sums(self, at: Position, dtype: np.dtype) -> np.ndarray:
        """For each output, the sum of [x, 1] times its weight * p (1 - p)."""
        out = np.empty_like(at.theta, dtype)
        self._second_order(at, dtype, None, out)
        return out

    def square_sums(self, at: Position, dtype: np.dtype) -> np.ndarray | None:
        """The same for the squares of sparse rows, if the cache makes that cheap."""
        if self._cache_at(at) is None:
            return None
        self._squared._cache, self._squared._cached_at = self._cache, at
        return self._squared.centroid_sums(at, dtype)

    @cached_property
    def _squared(self) -> "Shard":
        rows, columns = self.rows, self.rows.by_column
        columns = columns and columns._replace(values=columns.values**2)
        return self.with_rows(rows._replace(values=rows.values**2, by_column=columns))

    def _loss(
        self,
        rows: Rows,
        at: Position,
        gradient: Layer | None = None,
        *,
        row_losses: np.ndarray | None = None,
        cache: np.ndarray | None = None,
        variances: np.ndarray | None = None,
    ) -> Totals:
        return linear[FLOAT64].loss(
            rows, self.targets, as_layer(at.theta), self.n_classes,
            scale=at.scale, damping=at.damping, cutoff=at.cutoff,
            gradient=gradient, row_losses=row_losses, cache=cache, variances=variances,
        )  # fmt: skip

    def _second_order(
        self, at: Position, dtype: np.dtype, direction: np.ndarray | None, out: np.ndarray
    ) -> float:
        return linear[dtype].curvature(
            self.rows, self.targets, as_layer(at.theta), self.n_classes,
            scale=at.scale, damping=at.damping, cutoff=at.cutoff, cache=self._cache_at(at),
            direction=None if direction is None else as_layer(direction), out=as_layer(out),
        )  # fmt: skip

    def grams(
        self,
        at: Position,
        pairs: np.ndarray,
        share: float,
        standard: tuple[np.ndarray, np.ndarray],
        dtype: np.dtype,
        features: np.ndarray | None = None,
    ) -> np.ndarray:
        """Upper triangles of the Hessian's blocks for pairs of classes, from a share of the rows.

        Rows far out after `standard`, a (centre, scale), are the likeliest to be drawn.
        Given `features`, the blocks and `standard` are for those and the intercept alone.
        """
        kernels, total = algebra[dtype], None
        if share < 1 and features is None and self._norms is None:
            self._norms = self.row_norms(standard, dtype)
        for block, rows, cache in self._cached_blocks(at, features):
            norms = None
            if share < 1 and features is not None:
                norms = kernels.row_norms(rows, *standard, np.empty(rows.n_rows, dtype))
            elif share < 1 and self._norms is not None:
                norms = self._norms[block]
            part = kernels.grams(rows, cache, pairs, norms=norms, row_share=share)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _new_cache(self, n_rows: int) -> np.ndarray:
        return np.zeros((-(-n_rows // GROUP), self.n_classes + CACHED_TOTALS, GROUP), FLOAT32)

    def _cache_at(self, at: Position) -> np.ndarray | None:
        if not at.same_as(self._cached_at):
            self.evaluate(at)
        return self._cache

    def _cached_blocks(
        self, at: Position, features: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Rows, np.ndarray]]:
        if features is not None:
            for block, rows, cache in self._cached_blocks(at):
                for part, values in rows.blocks(features):
                    yield block, rows_of(values), cache[part.start // GROUP : part.stop // GROUP]
            return
        if (whole := self._cache_at(at)) is not None:
            yield slice(None), self.rows, whole
            return
        step = max(int(min(self.budget, 2**27) / self._cache_row_bytes), 1024)
        for start in range(0, self.n_rows, step):
            positions = np.arange(start, min(start + step, self.n_rows))
            chosen = positions if self.rows.chosen is None else self.rows.chosen[positions]
            rows = self.rows._replace(chosen=chosen, by_column=None)
            cache = self._new_cache(len(chosen))
            self._loss(rows, at, cache=cache)
            yield slice(start, start + step), rows, cache


def merge_moments(a: tuple[float, Columns], b: tuple[float, Columns]) -> tuple[float, Columns]:
    (mass_a, first), (mass_b, second) = a, b
    if not mass_a or not mass_b:
        return a if mass_a else b
    share, gap = mass_b / (mass_a + mass_b), second.mean - first.mean
    variance = (1 - share) * (first.variance + share * gap**2) + share * second.variance
    low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    return mass_a + mass_b, Columns(first.mean + share * gap, variance, low, high)


def far_offsets(columns: Columns, dtype: np.dtype, data: Data | None = None) -> np.ndarray | None:
    """The middles of the columns that lie far from 0, exact in X's type, or None if none do."""
    square = columns.mean**2
    offsets = np.where(square > FAR**2 * columns.variance, columns.mean, 0)
    if data and square.max() > 1e8:  # one wild timestamp hides how close together the rest are
        lower, median, upper = data.gather(Shard.quartiles, merge=lambda first, _: first)
        offsets = np.where((square > 1e8) & (abs(median) > FAR * (upper - lower)), median, offsets)
    return offsets.astype(COMPUTED_IN[dtype]).astype(FLOAT64) if offsets.any() else None


def recentre(data: Any, allowed: bool) -> tuple[Any, Columns, np.ndarray | None]:
    """The data with any far offsets taken out as it is read, its statistics, and the offsets."""
    _, columns = data.gather(Shard.moments, merge=merge_moments)
    shift = far_offsets(columns, data.dtype, data) if allowed else None
    if shift is None:
        return data, columns, None
    data = data.map(Shard.with_shift, shift)
    if data.sparse:  # whose sums were about 0, and lost these columns' variance
        return data, data.gather(Shard.moments, merge=merge_moments)[1], shift
    return data, columns.shifted(shift), shift
