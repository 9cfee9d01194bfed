"""Statistics of the columns of X and of the targets. None depends on the coefficients."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from numpy import ndarray

from .._arrays.rows import Standard, refuse_non_finite
from .._compiled import COMPUTED_IN, FLOAT64, algebra, linear
from .dense import symmetric
from .shard import Data, Shard

FAR = 16  # standard deviations from 0 at which a column's middle starts to cost precision
HUGE_SQUARE = 1e8  # of a mean, past which the quartiles are consulted too; a round guess
SQUARES_OVERFLOW = "X has values so large that their squares overflow; scale it"

SomeData = TypeVar("SomeData", bound=Data)


class Columns(NamedTuple):
    """Weighted statistics of each column."""

    mean: ndarray
    variance: ndarray
    low: ndarray
    high: ndarray
    longest: float = math.inf  # a bound on any row's square length

    def shifted(self, shift: ndarray) -> "Columns":
        return Columns(self.mean - shift, self.variance, self.low - shift, self.high - shift)

    def select(self, features: ndarray) -> "Columns":
        return Columns(
            self.mean[features],
            self.variance[features],
            self.low[features],
            self.high[features],
            self.longest,
        )

    def as_table(self) -> ndarray:
        return np.array([self.mean, self.variance, self.low, self.high], FLOAT64)

    @property
    def extent(self) -> ndarray:
        return np.maximum(-self.low, self.high)

    def spread(self, centred: bool) -> tuple[ndarray, ndarray]:
        """A centre, and the mean square about it."""
        if centred:
            return self.mean, self.variance
        return np.zeros_like(self.mean), self.variance + self.mean**2


class Survey(NamedTuple):
    mass: float  # the total weight of the rows
    columns: Columns


def survey(data: Data) -> Survey:
    return data.gather(_survey_shard, merge=merge_surveys)


def _survey_shard(shard: Shard) -> Survey:
    weights = shard.in_use(shard.row_weights)
    mass = shard.n_rows if weights is None else weights.sum()
    # Sums about one of the rows keep their precision, whatever the columns' middles.
    origin = np.zeros(shard.n_features)
    if not shard.sparse:
        heaviest = 0 if weights is None else weights.argmax()
        [origin] = shard.rows.take(slice(heaviest, heaviest + 1))
    sums = algebra[FLOAT64].column_sums(shard.rows, shard.row_weights, origin)
    with np.errstate(all="ignore"):
        mean, square = sums.total / (mass or 1), sums.squares / (mass or 1)
        variance = np.maximum(square - mean**2, 0)
        if not math.isfinite((variance + origin**2).sum() * max(mass, 1)):
            refuse_non_finite(shard.rows)
            raise ValueError(SQUARES_OVERFLOW)
    low, high = origin + sums.low, origin + sums.high
    return Survey(mass, Columns(origin + mean, variance, low, high, sums.longest))


def merge_surveys(a: Survey, b: Survey) -> Survey:
    (mass_a, first), (mass_b, second) = a, b
    if not mass_a or not mass_b:
        return a if mass_a else b
    share, gap = mass_b / (mass_a + mass_b), second.mean - first.mean
    variance = (1 - share) * (first.variance + share * gap**2) + share * second.variance
    low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    longest = max(first.longest, second.longest)
    return Survey(mass_a + mass_b, Columns(first.mean + share * gap, variance, low, high, longest))


def gram_matrix(shard: Shard, standard: Standard | None = None, share: float = 1) -> ndarray:
    """The weighted Gram matrix of [X, 1]; from a share of the rows, as in `grams`, if given."""
    norms = None if standard is None or share >= 1 else shard.rows.norms(standard, FLOAT64)
    upper = algebra[FLOAT64].gram(shard.rows, shard.row_weights, norms=norms, row_share=share)
    return symmetric(upper)


def class_masses(shard: Shard) -> ndarray:
    table, weights = shard.in_use(shard.targets.table), shard.targets.sample_weight
    if table is None:
        labels = np.asarray(shard.targets.labels)
        masses = algebra[FLOAT64].label_masses(labels, weights, shard.rows.chosen, shard.n_classes)
    else:
        weights = np.ones(len(table)) if weights is None else shard.in_use(weights)
        masses = linear[FLOAT64].matmul(weights[None], table, np.zeros((1, shard.n_classes)))[0]
    return masses if shard.targets.class_weight is None else masses * shard.targets.class_weight


def lightest_target(shard: Shard) -> float:
    """A lower bound on the weight of any target that has some."""
    factors = shard.targets.table, shard.targets.sample_weight, shard.targets.class_weight
    least = [float(np.min(a, initial=a.max(), where=a > 0)) for a in factors if a is not None]
    return math.prod(least) or math.inf


def _quartiles(shard: Shard) -> ndarray:
    """Of each column, roughly: from a few evenly spaced rows."""
    sample = shard.rows.take(slice(None, None, -(-shard.n_rows // 31)))
    return np.sort(sample, axis=0)[np.arange(1, 4) * len(sample) // 4]


def far_middles(columns: Columns, dtype: np.dtype, data: Data | None = None) -> ndarray | None:
    """The middles of the columns that lie far from 0, exact in X's type, or None if none do."""
    square = columns.mean**2
    middles = np.where(square > FAR**2 * columns.variance, columns.mean, 0)
    if data and square.max() > HUGE_SQUARE:  # one wild timestamp hides how close the rest are
        lower, median, upper = data.gather(_quartiles, merge=lambda first, _: first)
        far = (square > HUGE_SQUARE) & (abs(median) > FAR * (upper - lower))
        middles = np.where(far, median, middles)
    return middles.astype(COMPUTED_IN[dtype]).astype(FLOAT64) if middles.any() else None


def recentre(data: SomeData, allowed: bool) -> tuple[SomeData, Columns, ndarray | None]:
    """The data with any far middles taken out as it is read, its statistics, and the middles."""
    columns = survey(data).columns
    shift = far_middles(columns, data.dtype, data) if allowed else None
    if shift is None:
        return data, columns, None
    data = data.map(Shard.with_shift, shift)
    if data.sparse:  # whose sums were about 0, and lost these columns' variance
        return data, survey(data).columns, shift
    return data, columns.shifted(shift), shift
