"""An L2 penalty on fewer rows than columns, searched among the mixtures of the rows.

The optimum is Xᵀ A for some *shares* A, one line for each row. Its logits are Z = X Xᵀ A and its
penalty is ridge / 2 * A·Z. So the search keeps A and Z, which are far smaller than the
coefficients, and only its preconditioner touches X. The proof is made on X itself.

An emphasis weights the columns in X Xᵀ, and free features keep coefficients of their own.
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from ..._arrays.rows import Rows
from ..._compiled import FLOAT64, algebra
from ..._data.curvature_cache import Position
from ..._data.dense import combine, dot
from ..._data.row_gram import DenseRowGram, RowGram, SparseRowGram
from ..._data.shard import Shard
from ..basis import AS_GIVEN
from ..costs import MULTIPLY_ADD, SMALL, pass_cost
from ..emphasis import Emphasis, scaled
from ..ladder import dominant_features
from ..newton import Iterate, gap_by_gradient
from ..objective import Design, Objective
from ..point import Point
from ..preconditioners import EVENNESS, Inverse
from ..proof.certificate import Certificate
from ..steps import FIRST_DAMPING, conjugate_gradients, line_search, models_gain, never_enough

USUAL_PASSES = 60  # that a fit of wide dense data would otherwise take
WIDE = 3  # columns for each row, from which it was seen to pay
MOST_PRODUCTS = 1500  # past which the columns' own preconditioners must take over
SLOW_SPARSE_STEP = 40  # products, past which they should too, since they have `HeavyCells`
LAST_PRODUCTS = 30  # for the unpenalised lines alone, at the end
MOST_FREE = 32  # features, since the preconditioner ignores how they go together
COPIES = 32  # of the shares, in float64, that a search holds at once


def row_gram(design: Design, emphasis: Emphasis) -> RowGram | None:
    """If a search among the mixtures would be quicker, and there is room for it."""
    data = design.data
    if not isinstance(data, Shard):
        return None
    n_rows, room = data.n_rows, design.budget - COPIES * 8 * data.n_rows * design.n_outputs
    one_pass = pass_cost(design, FLOAT64)
    if one_pass < SMALL or len(emphasis.free) > MOST_FREE:
        return None
    if data.sparse:
        # The search cannot scale the columns, so none may stand far above the rest.
        variance = scaled(design.columns.variance, emphasis.per_ridge)
        even = variance.max() < 10 * EVENNESS * variance.sum() / n_rows
        if even and data.rows.by_column and room > 0:
            return SparseRowGram(data.rows, emphasis.per_ridge)
    else:
        cost = 4 * MULTIPLY_ADD * n_rows**2 * data.n_features
        if cost < USUAL_PASSES * one_pass and room > 8 * n_rows * (data.n_features + 3 * n_rows):
            return DenseRowGram(data.rows, emphasis.per_ridge)
    return None


def suits_mixtures(objective: Objective) -> bool:
    """X must be wide; and a dense X Xᵀ loses the small columns' digits to any that dwarf them."""
    data = objective.data
    if WIDE * data.n_rows > data.n_features or objective.basis is not AS_GIVEN:
        return False
    return data.sparse or not len(dominant_features(objective))


def search_mixtures(
    objective: Objective, gram: RowGram, intercept: np.ndarray, tol: float
) -> Generator[Iterate, None, Point]:
    """From the model with only an intercept. It ends on X itself, usually with a proof."""
    mixtures = Mixtures(objective, gram)
    start = np.zeros((mixtures.selectors.n_features + 1, len(intercept)))
    start[-1] = intercept
    point, aim = mixtures.evaluate(start, FIRST_DAMPING), max(tol, 1e-9) / 4
    while (patience := mixtures.patience()) > 0:
        inverse, stiffness = mixtures.inverse(point)
        enough = aim * point.value / stiffness
        before = mixtures.products_left
        step = conjugate_gradients(mixtures, point, mixtures, inverse, enough, models_gain)
        if (moved := line_search(mixtures, point, step, 16)) is None:
            break
        # What the quadratic model misses is of the order of the gain's square.
        missed = step.gain**2 / point.value
        point, settled = moved, not point.at.damping and step.complete and missed < enough / 10
        if settled or before - mixtures.products_left == patience:
            break
        yield Iterate(point.theta, point.value, expand=mixtures.expand)
    point = objective.evaluate(mixtures.expand(mixtures.with_best_free_lines(point)))
    gap = gap_by_gradient(Certificate(objective, tol), point, tol * point.value)
    yield Iterate(point.theta, point.value, gap)
    return point


class Mixtures:
    """The objective of [A; Z; free; intercept]. It has no slopes along A, which follows from Z.

    It also stands in for the ladder: X Xᵀ is its one preconditioner.
    """

    basis, exact = AS_GIVEN, False

    def __init__(self, objective: Objective, gram: RowGram) -> None:
        data = objective.data
        assert isinstance(data, Shard)
        self.objective, self.gram, self.n_rows = objective, gram, data.n_rows
        self.ridge, self.free = objective.penalty.ridge, objective.penalty.free
        self.mass, self.products_left = objective.mass, MOST_PRODUCTS
        self.dtype = objective.step_precision(0, 0) if data.sparse else FLOAT64
        targets = data.targets.of_rows(data.rows.positions)
        self.selectors = Shard(_selectors(data.rows, self.free), targets, data.n_classes, math.inf)

    def _split(self, stacked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return stacked[: self.n_rows], stacked[self.n_rows : 2 * self.n_rows]

    def evaluate(self, theta: np.ndarray, damping: float, rough: bool = False) -> Point:
        at = Position(theta, self.objective.scale, damping)
        loss, gradient, variances = self.selectors.evaluate(at)
        value = loss + self.ridge / 2 * dot(*self._split(theta))
        variances = np.maximum(variances[-theta.shape[1] :], 1e-30)
        return Point(theta, at, value, loss, self._with_ridge(gradient, theta), variances)

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        return self._with_ridge(self.selectors.curvature(point.at, direction).product, direction)

    def _with_ridge(self, derivative: np.ndarray, theta: np.ndarray) -> np.ndarray:
        slopes = self._split(derivative)[1]
        combine(1, slopes, self.ridge, self._split(theta)[0], slopes)
        if not self.objective.fit_intercept:
            derivative[-1] = 0
        return derivative

    def value_error(self, point: Point) -> float:
        return float(np.finfo(self.dtype).eps) * point.value

    def patience(self) -> int:
        if self.objective.data.sparse:
            return min(self.products_left, SLOW_SPARSE_STEP)
        return self.products_left

    def charge(self) -> None:
        self.products_left -= 1

    def inverse(self, point: Point) -> tuple[Inverse, float]:
        """As the `Diagonal` rung with even columns; and its diagonal, in units of the ridge."""
        objective, n_rows, dtype = self.objective, self.n_rows, self.dtype
        loads = scaled(objective.variance, objective.penalty.emphasis.per_ridge)
        diagonal = self.ridge + EVENNESS * loads.sum() / n_rows * point.variances.mean()
        curvatures = point.variances.astype(dtype)
        centroids = self._centroids(point, dtype)[n_rows:]
        scale = partial(
            algebra[dtype].solve_diagonal, centroids=centroids, curvature=curvatures,
            variance=np.r_[np.zeros(n_rows), objective.variance[self.free]].astype(dtype),
            ridges=np.r_[np.full(n_rows, diagonal), np.zeros(len(self.free))].astype(dtype),
            diagonal=None, centred=objective.sums_to_zero,
        )  # fmt: skip

        def inverse(residual: np.ndarray) -> np.ndarray:
            out, solved = np.empty_like(residual), scale(residual[n_rows:])
            shares, logits = self._split(out)
            shares[:], out[2 * n_rows :] = solved[:n_rows], solved[n_rows:]
            logits[:] = self.gram.times(shares)
            moved = np.einsum("ik,ik->k", centroids, out[n_rows:-1])
            out[-1] = self._centred(residual[-1] / curvatures - moved)
            return out

        return inverse, diagonal / self.ridge

    def _centroids(self, point: Point, dtype: np.dtype) -> np.ndarray:
        sums = self.selectors.centroid_sums(point.at, dtype)[:-1]
        return sums * (self.objective.fit_intercept / point.variances).astype(dtype)

    def with_best_free_lines(self, point: Point) -> np.ndarray:
        """Their slopes have no ridge to bound them, but cost no product with X to remove."""
        first = 2 * self.n_rows
        variances = np.append(self.objective.variance[self.free], 1)[:, None] * point.variances
        means = self.objective.mean[self.free, None]

        def inverse(residual: np.ndarray) -> np.ndarray:
            out, slopes = np.zeros_like(residual), self._centred(residual[first:].copy())
            slopes[:-1] -= means * slopes[-1]
            out[first:] = self._centred(slopes / variances)
            out[-1] -= (means * out[first:-1]).sum(axis=0)
            return out

        self.products_left = LAST_PRODUCTS
        step = conjugate_gradients(self, point, self, inverse, 0, never_enough, accuracy=1e-6)
        return point.theta + step.direction if step.gain < 1e-3 * point.value else point.theta

    def expand(self, stacked: np.ndarray) -> np.ndarray:
        """The theta that it stands for."""
        theta = np.r_[self.gram.mixture(self._split(stacked)[0]), stacked[-1:]]
        theta[self.free] = stacked[2 * self.n_rows : -1]
        return theta

    def _centred(self, lines: np.ndarray) -> np.ndarray:
        """Moving all classes at once has no curvature."""
        if not self.objective.sums_to_zero:
            return lines
        return lines - lines.sum(axis=-1, keepdims=True) / lines.shape[-1]


def _selectors(rows: Rows, free: np.ndarray) -> Rows:
    """Rows whose product with [A; Z; free] is the logits: a 1 for their own Z, and the free."""
    n_rows, width = rows.n_rows, 1 + len(free)
    values, columns = np.ones((n_rows, width)), np.empty((n_rows, width), np.intp)
    if len(free):
        values[:, 1:] = rows.take(slice(None), free)
    columns[:, 0], columns[:, 1:] = n_rows + np.arange(n_rows), 2 * n_rows + np.arange(len(free))
    starts = width * np.arange(n_rows + 1)
    return Rows(values.ravel(), 2 * n_rows + len(free), columns.ravel(), starts, sparse=True)
