"""The penalised loss and its derivatives."""

import copy
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._compiled import FLOAT32, FLOAT64
from .._data.shard import Columns, Data, Position, Shard, merge_moments
from .basis import NO_SHEARS, Basis, find_repeats, find_shears, in_basis
from .penalty import Penalty
from .vectors import EPSILON, combine, dot, row_norms

# A column whose curvature outweighs the penalty's by more than this may, with others like it,
# make a Hessian that float64 cannot factor.
STIFF = 1e11
TANGLED = 1e-9  # the least eigenvalue of their correlations that calls for a better basis
FIRST_LOOK = 128  # the most columns to search for a better basis, until there is trouble


class Point(NamedTuple):
    theta: np.ndarray
    at: Position  # theta in the objective's basis
    value: float
    loss: float
    gradient: np.ndarray  # of all but the L1 term, in the objective's basis
    variances: np.ndarray  # each output's sum of weight * p (1 - p)
    exact: "Point | None" = None  # the true one, if this is of a rounded objective


class Sizes(NamedTuple):
    """Upper bounds at a point, for each column and then the intercept's."""

    heft: np.ndarray  # its length, with rows weighted by their doubt
    extent: np.ndarray  # its largest value in a row with any doubt
    errors: np.ndarray  # of its slopes, from rounding
    springs: np.ndarray  # on its slopes' change, as the probabilities move a unit of distance
    coefficients: np.ndarray  # on the size of its coefficients


class Objective:
    """scale * summed cross-entropy + the penalty."""

    basis: Basis | None = None

    def __init__(
        self,
        data: Data,
        columns: Columns,
        shift: np.ndarray | None,
        n_outputs: int,
        fit_intercept: bool,
        scale: float,
        mass: float,
        penalty: Penalty,
        budget: float,
    ) -> None:
        self.given, self.shift, self.fit_intercept = (data, columns), shift, fit_intercept
        self.scale, self.mass, self.penalty, self.budget = scale, mass, penalty, budget
        self.shape = data.n_features + 1, n_outputs
        # Adding one vector to every class changes no probability. Without an L1 term the
        # optimum has rows that sum to zero, so steps keep to that.
        self.sums_to_zero = self.shape[1] > 1 and not penalty.lasso
        # A sum of n terms is taken to be right to √n ε times the sum of their sizes.
        self.rounding = EPSILON * math.sqrt(data.n_rows + data.n_features)
        self._read(data, columns)

    def _read(self, data: Data, columns: Columns) -> None:
        self.data, self.columns = data, columns
        self.mean, self.variance = columns.spread(self.fit_intercept)
        self.squares = columns.variance + columns.mean**2
        self.row_square = float(self.squares.sum())
        self._sized: dict[bool, tuple[Position, Sizes]] = {}
        for name in "_standard", "_crude_sizes", "_longest_row":
            vars(self).pop(name, None)

    def select(self, features: np.ndarray) -> "Objective":
        """The objective with all other features held at 0."""
        data, columns = self.given
        return Objective(
            data.map(Shard.with_features, features), columns.select(features),
            None if self.shift is None else self.shift[features], self.shape[1], self.fit_intercept,
            self.scale, self.mass, self.penalty, self.budget,
        ).untangled()  # fmt: skip

    def on(self, data: Data) -> "Objective":
        """The same loss and penalty for other columns."""
        _, columns = data.gather(Shard.moments, merge=merge_moments)
        return Objective(
            data, columns, None, self.shape[1], self.fit_intercept, self.scale, self.mass,
            self.penalty, self.budget,
        ).untangled()  # fmt: skip

    # The basis.

    def features_above(self, square: float, most: int) -> np.ndarray:
        """Those whose mean square is above this; or if they are too many, the largest."""
        if self.row_square <= square:
            return np.empty(0, np.intp)
        features = np.flatnonzero(self.squares > square)
        if len(features) <= most:
            return features
        return np.sort(np.argsort(-self.squares, kind="stable")[:most])

    @property
    def has_stiff_features(self) -> bool:
        return self.mass * self.row_square > STIFF * self.penalty.strength

    def _stiff(self, most: int) -> np.ndarray:
        return self.features_above(STIFF * self.penalty.strength / self.mass, most)

    def untangled(self, point: Point | None = None) -> "Objective":
        """This objective, in a better basis if it needs one for the rows in doubt at the point."""
        features = self._stiff(FIRST_LOOK if point is None else self.largest_matrix)
        if len(features) < 2:
            return self
        data, ridge, tangled = self.data, self.penalty.strength / self.scale, TANGLED
        if point is not None:
            # An outlier's doubt is inverse to its size, and squared it makes the row ordinary.
            data, tangled = data.map(Shard.with_doubts, point.at, 2), 1000 * TANGLED
            ridge = self.penalty.strength * min(point.loss / self.mass, 1)
        shears = find_shears(data, features, ridge, tangled, self.fit_intercept)
        if not len(shears.factors):
            return self
        basis = Basis(
            (self.basis.shears if self.basis else NO_SHEARS).then(shears), data.n_features
        )
        data, emptied = self.given[0], np.zeros(len(basis.replaced), bool)
        if not self.penalty.strength:  # nothing would keep it from fitting rounding errors
            basis, emptied = find_repeats(data, basis, self.shift, self.fit_intercept)
        data = data.map(in_basis, basis, emptied)
        other = copy.copy(self)
        other.basis = basis
        other._read(data, data.gather(Shard.moments, merge=merge_moments)[1])
        return other

    @property
    def largest_matrix(self) -> int:
        """The size of a dense Hessian that fits in memory with its copies. 1024 always does."""
        return max(1024, math.isqrt(int(max(self.budget, 0)) // 32))

    def as_move(self, direction: np.ndarray) -> np.ndarray:
        """The change in theta that a direction stands for."""
        return direction if self.basis is None else self.basis.old_coefficients(direction)

    def as_direction(self, move: np.ndarray) -> np.ndarray:
        return move if self.basis is None else self.basis.new_coefficients(move)

    def as_gradient(self, slopes: np.ndarray) -> np.ndarray:
        """From slopes along theta's own entries to slopes along directions."""
        return slopes if self.basis is None else self.basis.new_slopes(slopes)

    def as_slopes(self, gradient: np.ndarray) -> np.ndarray:
        return gradient if self.basis is None else self.basis.old_slopes(gradient)

    def as_curvatures(self, ridges: np.ndarray) -> np.ndarray:
        return ridges if self.basis is None else self.basis.new_curvatures(ridges)

    # Derivatives.

    def evaluate(self, theta: np.ndarray, damping: float = 0.0) -> Point:
        return self._evaluate(theta, Position(self.as_direction(theta), self.scale, damping))

    def value(self, theta: np.ndarray) -> float:
        at = Position(self.as_direction(theta), self.scale)
        return self.data.gather(Shard.loss, at) + self.penalty.value(theta[:-1])

    def relaxed(self, point: Point, cutoff: float) -> Point:
        """The point on a loss without its least likely classes, which is nowhere above this one."""
        return self._evaluate(point.theta, Position(point.at.theta, self.scale, 0.0, cutoff))

    def _evaluate(self, theta: np.ndarray, at: Position) -> Point:
        loss, gradient, variances = self.data.gather(Shard.evaluate, at)
        variances = np.maximum(variances[-self.shape[1] :], 1e-30)
        value = loss + self.penalty.value(theta[:-1])
        return Point(theta, at, value, loss, self._with_ridge(gradient, theta), variances)

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        product = self.data.gather(Shard.curvature, point.at, direction)
        return self._with_ridge(product, self.as_move(direction))

    def response(self, point: Point, step: np.ndarray) -> tuple[np.ndarray, float]:
        """The loss's own Hessian times a step, and the step's reach."""
        return self.data.gather(Shard.response, point.at, step, merge=_merge_responses)

    def _with_ridge(self, derivative: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self.penalty.ridge:
            if self.basis is not None:
                theta = theta.copy()
                theta[-1] = 0
                theta = self.basis.new_slopes(theta)
            combine(1, derivative[:-1], self.penalty.ridge, theta[:-1], derivative[:-1])
        if not self.fit_intercept:
            derivative[-1] = 0
        return derivative

    def centroids(self, point: Point, dtype: np.dtype) -> np.ndarray:
        """For each output, the mean of the rows that give it curvature: (features, outputs)."""
        if not self.fit_intercept:
            return np.zeros((self.shape[0] - 1, self.shape[1]), dtype)
        sums = self.data.gather(Shard.centroid_sums, point.at, dtype)
        sums[:-1] /= np.maximum(sums[-1], 1e-30)
        return sums[:-1]

    def diagonal(self, point: Point, centroids: np.ndarray) -> np.ndarray:
        """The Hessian's diagonal for features measured from the centroids: exact for sparse X."""
        rough = np.outer(self.variance, point.variances)
        if self.data.sparse:
            squares = self.data.gather(Shard.square_sums, point.at, centroids.dtype)
            if squares is not None:
                rough = np.maximum(
                    squares[:-1] - point.variances * centroids**2, 1e-6 * squares[:-1]
                )
        return rough + self.penalty.ridge

    def grams(
        self,
        point: Point,
        pairs: np.ndarray,
        n_samples: float,
        dtype: np.dtype,
        features: np.ndarray | None = None,
    ) -> np.ndarray:
        share, standard = n_samples / self.data.n_rows, None
        if share < 1:
            standard = self._standard if features is None else [a[features] for a in self._standard]
        return self.data.gather(Shard.grams, point.at, pairs, share, standard, dtype, features)

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        # A column too small to outweigh the ridge does not make a row matter.
        floor = self.penalty.ridge / self.data.n_rows + 1e-300
        return self.mean, (self.variance > 0) / np.sqrt(self.variance + floor)

    # Rounding.

    def step_precision(self, point: Point) -> np.dtype:
        """float32 where it saves time and the ridge is well above its rounding errors.

        Only Newton's equations are solved in it. Values and gradients are always float64.
        """
        data, ridge = self.data, self.penalty.ridge
        if data.n_rows * (data.per_row + 20) * self.shape[1] <= 2e6:
            return FLOAT64
        length = self.row_square  # and rows are rounded before they are shifted
        length += 0 if self.shift is None else dot(self.shift, self.shift)
        in_range = 1e-12 < ridge < 1e12 and length < 1e12
        return FLOAT32 if in_range and point.variances.max() * length < 1e7 * ridge else FLOAT64

    @cached_property
    def _crude_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        return _heft_and_extent(self.mass, self.columns)

    def sizes(self, point: Point, measured: bool) -> Sizes:
        """From X's statistics alone, or `measured` in a few passes, which discounts outliers."""
        known = self._sized.get(measured)
        if known is not None and known[0] is point.at:
            return known[1]
        widest, extent = self._crude_sizes
        if measured:
            doubts = self.data.map(Shard.with_doubts, point.at)
            heft, extent = _heft_and_extent(*doubts.gather(Shard.moments, merge=merge_moments))
        else:
            heft = np.minimum(widest, math.sqrt(point.loss) * extent)
        errors = heft * (self.rounding * heft[-1])
        if measured and len(largest := self._stiff(FIRST_LOOK)):
            errors[largest] = self.rounding * doubts.gather(_total_sizes, largest)
        springs = np.minimum(widest / 2, math.sqrt(point.variances.max()) * extent)
        springs = np.minimum(springs, heft) if measured else springs
        sizes = Sizes(heft, extent, errors, springs, row_norms(point.at.theta))
        self._sized[measured] = point.at, sizes
        return sizes

    def longest_spring(self, point: Point, springs: np.ndarray) -> float:
        """A bound on the length of some features' change of slope, for a unit of distance.

        The Hessian is at most twice its blocks for each class, and those at most their traces.
        """
        trace = dot(springs, springs)
        if self.data.sparse:  # whose rows are far shorter than the columns' extents suggest
            trace = min(trace, point.variances.max() * self._longest_row)
        return math.sqrt(trace * min(self.shape[1], 2))

    @cached_property
    def _longest_row(self) -> float:
        return self.data.gather(_longest_square, merge=max)

    def value_error(self, point: Point) -> float:
        """What rounding in the logits can do to the value, to first order."""
        for measured in False, True:
            sizes = self.sizes(point, measured)
            error = 2 * EPSILON * dot(sizes.errors, sizes.coefficients) / self.rounding
            if error <= 1e-11 * point.value:
                break
        return error + 4 * EPSILON * point.value


def _heft_and_extent(mass: float, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    squares, extent = np.ones((2, len(columns.mean) + 1))
    squares[:-1], extent[:-1] = columns.variance + columns.mean**2, columns.extent
    return np.sqrt(mass * squares), extent


def _longest_square(shard: Shard) -> float:
    """The largest square length of a sparse row; or inf, if an entry might be stored in parts."""
    X = shard.rows.matrix()
    if not X.has_canonical_format:
        return math.inf
    return float(shard.row_norms((np.zeros(X.shape[1]), np.ones(X.shape[1])), FLOAT64).max()) - 1


def _total_sizes(shard: Shard, features: np.ndarray) -> np.ndarray:
    weights = shard.in_use(shard.row_weights)
    assert weights is not None  # the rows' doubts
    blocks = shard.rows.blocks(features)
    return np.sum([np.einsum("i,ij->j", weights[at], np.abs(values)) for at, values in blocks], 0)


def _merge_responses(
    a: tuple[np.ndarray, float], b: tuple[np.ndarray, float]
) -> tuple[np.ndarray, float]:
    return a[0] + b[0], max(a[1], b[1])
