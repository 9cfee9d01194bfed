"""The penalised loss and its derivatives."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._arrays.rows import Standard
from .._compiled import FLOAT32, FLOAT64
from .._data.columns import Columns, survey
from .._data.curvature_cache import Position
from .._data.dense import dot
from .._data.offsets import MODEST, OffsetSurvey
from .._data.sample import Move
from .._data.shard import Data, Response, Shard
from .basis import AS_GIVEN, Basis, find_repeats, find_shears, in_basis, plainly_independent
from .emphasis import Emphasis, scaled
from .penalty import Penalty
from .point import Point
from .pools import Pools
from .rounding import Rounding

# A column whose curvature outweighs the penalty's by more than this may, with others like it,
# make a Hessian that float64 cannot factor.
STIFF = 1e11
TANGLED = 1e-9  # the least eigenvalue of their correlations that calls for a better basis
ORDINARY = 7  # standard deviations, which a normal column of a billion rows stays within
MUCH_DAMPING = 0.1  # as after a step that gained 4% of the objective
MANY_ROWS = 20_000  # from which a look at a few of them saves time
FIRST_LOOK = 128  # the most columns to search for a better basis, until there is trouble


class Design(NamedTuple):
    """All of an objective but its penalty, for the columns as they were given."""

    data: Data
    columns: Columns
    shift: np.ndarray | None  # what has been taken from the columns
    n_outputs: int
    fit_intercept: bool
    scale: float
    mass: float  # the rows' total weight, times scale
    budget: float  # bytes for preconditioners
    offset: OffsetSurvey
    pools: Pools
    separation: Callable[[], object] | None = None  # by any free features, searched for on demand

    @property
    def largest_matrix(self) -> int:
        """The size of a dense Hessian that fits in memory with its copies. 1024 always does."""
        return max(1024, math.isqrt(int(max(self.budget, 0)) // 32))


class Objective:
    """scale * summed cross-entropy + the penalty. Given a basis, `data` is the design's in that."""

    def __init__(
        self, design: Design, penalty: Penalty, basis: Basis = AS_GIVEN, data: Data | None = None
    ) -> None:
        self.design, self.penalty, self.basis = design, penalty, basis
        self.data, self.columns = design.data, design.columns
        if data is not None:
            self.data, self.columns = data, survey(data).columns
        self.shift, self.fit_intercept = design.shift, design.fit_intercept
        self.scale, self.mass, self.budget = design.scale, design.mass, design.budget
        self.shape = self.data.n_features + 1, design.n_outputs
        # Adding one vector to every class changes no probability. Without an L1 term the
        # optimum has rows that sum to zero, so steps keep to that.
        self.sums_to_zero = design.n_outputs > 1 and not penalty.has_corner
        self.ridges = penalty.ridges(self.data.n_features)
        self.mean, self.variance = self.columns.spread(self.fit_intercept)
        self.squares = self.columns.variance + self.columns.mean**2
        #: The squares that the columns would have if they were scaled to make the penalty even.
        self.loads = scaled(self.squares, penalty.emphasis.per_nominal)
        self.row_load = float(self.loads.sum())
        self._stiff_load = STIFF * penalty.strength / self.mass
        self.has_stiff_features = self.row_load > self._stiff_load
        largest = partial(_features_above, self.loads, self._stiff_load, FIRST_LOOK)
        self.rounding = Rounding(self.data, self.columns, self.mass, largest, design.offset.size)
        self.value_error = self.rounding.value_error

    def select(self, features: np.ndarray) -> "Objective":
        """The objective with all other features held at 0."""
        design = self.design._replace(
            data=self.design.data.map(Shard.with_features, features),
            columns=self.design.columns.select(features),
            shift=None if self.shift is None else self.shift[features],
        )
        return Objective(design, self.penalty.select(features)).untangled()

    def for_columns(self, data: Data, emphasis: Emphasis) -> "Objective":
        """The same loss and penalty for other columns."""
        columns = survey(data).columns
        design = self.design._replace(data=data, columns=columns, shift=None)
        return Objective(design, self.penalty._replace(emphasis=emphasis)).untangled()

    # The basis.

    def features_above(self, load: float, most: int) -> np.ndarray:
        """Those whose load is above this; or if they are too many, the largest."""
        if self.row_load <= load:
            return np.empty(0, np.intp)
        return _features_above(self.loads, load, most)

    def with_free_features(self, features: np.ndarray) -> np.ndarray:
        return np.union1d(features, self.penalty.free) if len(self.penalty.free) else features

    def untangled(self, point: Point | None = None) -> "Objective":
        """This objective, in a better basis if it needs one for the rows in doubt at the point."""
        most = FIRST_LOOK if point is None else self.largest_matrix
        features = self.features_above(self._stiff_load, most)
        if len(self.penalty.free) <= most and (len(features) or point is not None):
            features = self.with_free_features(features)
        if len(features) < 2 or (point is None and self._is_plainly_untangled(features)):
            return self
        data, ridge, tangled = self.data, self.penalty.strength / self.scale, TANGLED
        if point is not None:
            # An outlier's doubt is inverse to its size, and squared it makes the row ordinary.
            data, tangled = data.map(Shard.with_doubts, point.at, 2), 1000 * TANGLED
            ridge = self.penalty.strength * min(point.loss / self.mass, 1)
        ridges = scaled(np.full(len(features), ridge), self.penalty.emphasis.select(features).ridge)
        shears = find_shears(data, features, ridges, tangled, self.fit_intercept)
        if not len(shears.factors):
            return self
        basis = Basis(self.basis.shears.then(shears), data.n_features)
        data, emptied = self.design.data, np.zeros(len(basis.replaced), bool)
        if not self.penalty.strength:  # nothing would keep it from fitting rounding errors
            basis, emptied = find_repeats(data, basis, self.shift, self.fit_intercept)
        return Objective(self.design, self.penalty, basis, data.map(in_basis, basis, emptied))

    def _is_plainly_untangled(self, features: np.ndarray) -> bool:
        """With no outliers, a few of many rows speak for all."""
        if self.data.n_rows < MANY_ROWS or self.standard is not None:
            return False
        return plainly_independent(self.data, features, 1000 * TANGLED, self.fit_intercept)

    @property
    def largest_matrix(self) -> int:
        return self.design.largest_matrix

    # Derivatives.

    def evaluate(self, theta: np.ndarray, damping: float = 0.0, rough: bool = False) -> Point:
        at = Position(self.basis.as_direction(theta), self.scale, damping, rough=rough)
        return self._evaluate(theta, at)

    def value(self, theta: np.ndarray) -> float:
        at = Position(self.basis.as_direction(theta), self.scale)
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
        if point.sample is None:
            product = self.response(point, direction).product
        else:
            product = point.sample.move(direction).slopes
        return self._with_ridge(product, self.basis.as_move(direction), point.tether)

    def move(self, point: Point, step: np.ndarray) -> Move:
        if point.sample is not None:
            return point.sample.move(step)
        slopes, reach = self.response(point, step)
        return Move(slopes, math.sqrt(max(dot(step, slopes), 0)), reach)

    def response(self, point: Point, step: np.ndarray) -> Response:
        """Of the loss alone."""
        return self.data.gather(Shard.curvature, point.at, step, merge=Response.merge)

    def _with_ridge(
        self, derivative: np.ndarray, theta: np.ndarray, tether: float = 0.0
    ) -> np.ndarray:
        if self.basis is AS_GIVEN:
            self.penalty.add_slope(derivative[:-1], theta[:-1], tether)
        else:
            slopes = np.zeros_like(theta)
            self.penalty.add_slope(slopes[:-1], theta[:-1], tether)
            derivative += self.basis.as_gradient(slopes)
        if not self.fit_intercept:
            derivative[-1] = 0
        return derivative

    def centroids(self, point: Point, dtype: np.dtype) -> np.ndarray:
        """For each output, the mean of the rows that give it curvature, and then that curvature."""
        if not self.fit_intercept:
            return np.zeros(self.shape, dtype)
        if point.sample is None:
            sums = self.data.gather(Shard.centroid_sums, point.at, dtype)
        else:
            sums = point.sample.centroid_sums(dtype)
        sums[:-1] /= np.maximum(sums[-1], 1e-30)
        return sums

    def diagonal(self, point: Point, centroids: np.ndarray) -> np.ndarray:
        """The Hessian's diagonal for features measured from the centroids: exact for sparse X."""
        of_loss = np.outer(self.variance, point.variances)
        if self.data.sparse:
            squares = self.data.gather(Shard.square_sums, point.at, centroids.dtype)
            if squares is not None:
                of_loss = np.maximum(
                    squares[:-1] - point.variances * centroids**2, 1e-6 * squares[:-1]
                )
        return of_loss + self.ridges[:, None]

    def grams(
        self,
        point: Point,
        pairs: np.ndarray,
        n_samples: float,
        dtype: np.dtype,
        features: np.ndarray | None = None,
    ) -> np.ndarray:
        if point.sample is not None and features is None:
            return point.sample.grams(pairs, n_samples, dtype)
        share = n_samples / self.data.n_rows
        standard = self.standard if share < 1 else None
        if standard is not None and features is not None:
            standard = [a[features] for a in standard]
        return self.data.gather(Shard.grams, point.at, pairs, share, standard, dtype, features)

    @cached_property
    def standard(self) -> Standard | None:
        """Units in which a row's length says how much it matters, unless all are much alike."""
        # A column too small to outweigh the ridge does not make a row matter.
        floor = self.ridges / self.data.n_rows + 1e-300
        scale = (self.variance > 0) / np.sqrt(self.variance + floor)
        furthest = np.maximum(self.columns.high - self.mean, self.mean - self.columns.low) * scale
        return None if (furthest**2).mean() < ORDINARY**2 else (self.mean, scale)

    def step_precision(self, curvature: float, damping: float) -> np.dtype:
        """float32 where it saves time and the ridge is well above its rounding errors.

        `curvature` is the stiffest class's. Steps that are much damped need only be rough.
        """
        data, ridge, emphasis = self.data, self.penalty.ridge, self.penalty.emphasis
        if data.n_rows * (data.per_row + 20) * self.shape[1] <= 5e5:
            return FLOAT64
        if self.design.offset.size > MODEST:
            return FLOAT64
        length = self.row_load
        if self.shift is not None:  # rows are rounded before they are shifted
            length += dot(self.shift, scaled(self.shift, emphasis.per_nominal))
        lightest, heaviest = emphasis.nominal_range
        in_range = ridge * lightest > 1e-12 and max(ridge, length) * heaviest < 1e12
        most = 1e10 if damping > MUCH_DAMPING else 1e7
        return FLOAT32 if in_range and curvature * length < most * ridge else FLOAT64

    def may_be_rough(self, step_precision: np.dtype) -> bool:
        """Whether to evaluate in float32. Converting the gradient of wide text costs more."""
        wide_text = self.data.sparse and self.data.n_features > self.data.n_rows
        return step_precision is FLOAT32 and not wide_text


def _features_above(loads: np.ndarray, least: float, most: int) -> np.ndarray:
    features = np.flatnonzero(loads > least)
    if len(features) <= most:
        return features
    return np.sort(np.argsort(-loads, kind="stable")[:most])
