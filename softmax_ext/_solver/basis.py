"""Better columns in place of those that nearly repeat others.

A start and an end time say the same as a start time and a duration, but only the second pair can
be multiplied, squared and factored in float64 without losing the duration. So each column that
others nearly explain is replaced by what they leave of it, worked out in twice the precision.
The coefficients and their penalty stay the user's. Gradients and steps are in the new basis.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays.rows import rows_of
from .._compiled import FLOAT64, algebra, vectors
from .._data.dense import EPSILON, symmetric
from .._data.shard import Data, Shard

EXPLAINED = 1e-4  # the share of its square that a column must keep in order to stay
FEW_TERMS = 4  # a mixture of so few columns is no accident, however few rows have weight
ROUNDS = 4  # each takes at least eight digits off what is left of a column
REPEATS = 16 * EPSILON  # what rounding can leave of a column that was computed from others
SUSPECT = 1e-10  # and what the errors of the factors can add to that
ROWS_EACH = 64  # for each column, in a first look: enough to meet the ones of most dummies


class Shears(NamedTuple):
    """column[target] += factor * column[source], in turn. The intercept's column is the last."""

    targets: np.ndarray
    sources: np.ndarray
    factors: np.ndarray

    def then(self, later: "Shears") -> "Shears":
        return Shears(*map(np.concatenate, zip(self, later, strict=True)))


NO_SHEARS = Shears(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))


class Basis:
    """Z = X T, where T is a product of shears, so that it has an exact inverse."""

    def __init__(self, shears: Shears, n_features: int) -> None:
        self.shears = shears
        self.lines = np.unique(np.r_[shears.targets, shears.sources, n_features])  # of theta
        self.features, self.replaced = self.lines[:-1], np.unique(shears.targets)
        targets, sources = map(self.lines.searchsorted, (shears.targets, shears.sources))
        self._forward = targets, sources, shears.factors
        self._backward = tuple(array[::-1].copy() for array in self._forward)

    def _apply(self, array: np.ndarray, *shears: np.ndarray) -> np.ndarray:
        if self is AS_GIVEN:
            return array
        result = array.copy()
        result[self.lines] = vectors[FLOAT64].shear(array[self.lines].astype(FLOAT64), *shears)
        return result

    def as_direction(self, theta: np.ndarray) -> np.ndarray:
        targets, sources, factors = self._forward
        return self._apply(theta, sources, targets, -factors)

    def as_move(self, theta: np.ndarray) -> np.ndarray:
        """The change in theta that a direction stands for."""
        targets, sources, factors = self._backward
        return self._apply(theta, sources, targets, factors)

    def as_gradient(self, slopes: np.ndarray) -> np.ndarray:
        """From slopes along theta's own entries to slopes along directions."""
        return self._apply(slopes, *self._forward)

    def as_slopes(self, slopes: np.ndarray) -> np.ndarray:
        targets, sources, factors = self._backward
        return self._apply(slopes, targets, sources, -factors)

    def new_columns(self, values: np.ndarray) -> np.ndarray:
        """From (rows, features) of X to (lines, rows) of [Z, 1]."""
        columns = np.ones((len(self.lines), len(values)))
        columns[:-1] = values.T
        return vectors[FLOAT64].shear(columns, *self._forward)

    @cached_property
    def recipes(self) -> np.ndarray:
        """|Tᵀ| on the lines: row j says how much of each old column is in the new column j."""
        return np.abs(vectors[FLOAT64].shear(np.eye(len(self.lines)), *self._forward))

    def as_curvatures(self, curvatures: np.ndarray) -> np.ndarray:
        """The diagonal that a diagonal Hessian has in the new basis."""
        return curvatures if self is AS_GIVEN else self._mix(self.recipes**2, curvatures)

    def old_errors(self, errors: np.ndarray) -> np.ndarray:
        """Bounds on `as_slopes` of anything within these bounds."""
        targets, sources, factors = self._backward
        inverse = vectors[FLOAT64].shear(np.eye(len(self.lines)), targets, sources, -factors)
        return self._mix(np.abs(inverse), errors)

    def _mix(self, matrix: np.ndarray, array: np.ndarray) -> np.ndarray:
        result = array.copy()
        result[self.lines] = np.einsum("ij,jk->ik", matrix, array[self.lines])
        return result


AS_GIVEN = Basis(NO_SHEARS, 0)  # the user's own columns, however many


def find_shears(
    data: Data, features: np.ndarray, ridges: np.ndarray, tangled: float, fit_intercept: bool
) -> Shears:
    """What would lift the eigenvalues of these columns' correlations, with ridges, above tangled.

    A column with no ridge takes nothing from those that have one, so its slope stays its own.
    """
    shears, lines = NO_SHEARS, np.append(features, data.n_features)
    free = np.ones((len(lines), 1), bool)
    for _ in range(ROUNDS):
        gram = data.gather(_sheared_gram, features, shears)
        gram[range(len(features)), range(len(features))] += ridges
        free[:, 0] = gram.diagonal() > 0
        free[-1] = fit_intercept
        if algebra[FLOAT64].factor(gram[None], None, free, -tangled, True) is not None:
            break
        order = np.r_[len(features), np.lexsort((-gram.diagonal()[:-1], ridges > 0))]
        targets, sources, factors = _regress(gram, order[free[order, 0]])
        simple = ridges[targets] == 0
        if not simple.all():
            # Any column is a mixture of as many others as there are rows. To replace it for
            # that would only tangle the penalty.
            total, square = data.gather(_weight_sums)
            simple |= np.bincount(targets)[targets] <= max(total**2 / square / 2, FEW_TERMS)
        if not simple.any():
            break
        shears = shears.then(
            Shears(lines[targets[simple]], lines[sources[simple]], factors[simple])
        )
    return shears


def plainly_independent(
    data: Data, features: np.ndarray, tangled: float, fit_intercept: bool
) -> bool:
    """Whether a few of the rows show that none of these columns repeats the others."""
    used = np.ones((len(features) + 1, 1), bool)
    used[-1] = fit_intercept
    gram = data.gather(_gram_of_a_few_rows, features)
    return algebra[FLOAT64].factor(gram[None], None, used, -tangled, True) is not None


def _gram_of_a_few_rows(shard: Shard, features: np.ndarray) -> np.ndarray:
    some = slice(None, None, 1 + shard.n_rows // (ROWS_EACH * (len(features) + 8)))
    weights = shard.in_use(shard.row_weights)
    values = rows_of(shard.rows.take(some, features))
    return algebra[FLOAT64].gram(values, None if weights is None else weights[some].copy())


def _weight_sums(shard: Shard) -> tuple[float, float]:
    weights = shard.weights_in_use
    return float(weights.sum()), float((weights**2).sum()) + 1e-300


def _sheared_gram(shard: Shard, features: np.ndarray, shears: Shears) -> np.ndarray:
    """The weighted Gram matrix of some columns and the intercept's."""
    weights = shard.in_use(shard.row_weights)
    basis = Basis(shears, shard.n_features) if len(shears.factors) else None
    total = np.zeros((len(features) + 1,) * 2)
    for block, values in shard.rows.blocks(features):
        if basis is not None:
            places = features.searchsorted(basis.features)
            values[:, places] = basis.new_columns(values[:, places])[:-1].T
        part = None if weights is None else weights[block]
        total += algebra[FLOAT64].gram(rows_of(values), part)
    return symmetric(total)


def _regress(gram: np.ndarray, order: np.ndarray, n_forced: int = 0) -> Shears:
    """Gram-Schmidt in order, and shears for columns that earlier ones explain, and the last few."""
    lengths = np.sqrt(gram.diagonal()[order])
    cosines = gram[np.ix_(order, order)] / lengths / lengths[:, None]
    units, n_kept = np.zeros_like(cosines), 0  # orthonormal combinations of the columns that stay
    found = [NO_SHEARS]
    for j in range(len(order)):
        earlier = units[:n_kept, :j]
        along = np.einsum("ij,j->i", earlier, cosines[j, :j])
        shares, left = np.einsum("i,ij->j", along, earlier), 1 - float((along**2).sum())
        if left > EXPLAINED * (1 + float((shares**2).sum())) and j < len(order) - n_forced:
            units[n_kept, : j + 1] = np.append(-shares, 1) / left**0.5
            n_kept += 1
            continue
        # Chance likenesses to other columns would cost time, and fill in sparse ones.
        used = np.flatnonzero(shares**2 > max(left / len(order), 1e-22))
        factors = -shares[used] * lengths[j] / lengths[used]
        found.append(Shears(np.full(len(used), order[j]), order[used], factors))
    return Shears(*map(np.concatenate, zip(*found, strict=True)))


def find_repeats(
    data: Data, basis: Basis, shift: np.ndarray | None, fit_intercept: bool
) -> tuple[Basis, np.ndarray]:
    """For each replaced column, whether all that is left of it is the rounding of X's values.

    One that nearly is may be hidden by the factors' errors, so the basis is refined to tell.
    """
    left = data.gather(_leftovers, basis, shift, merge=np.maximum)
    suspects = basis.replaced[(left > REPEATS) & (left < SUSPECT)]
    if len(suspects):
        even = data.map(_with_even_errors, basis, shift)
        gram = even.gather(_sheared_gram, basis.features, basis.shears)
        sound = (gram.diagonal() > 0) & ~np.isin(basis.lines, basis.replaced[left < SUSPECT])
        sound[-1] = fit_intercept
        order = np.r_[np.flatnonzero(sound)[::-1], basis.lines.searchsorted(suspects)]
        targets, sources, factors = _regress(gram, order, len(suspects))
        more = Shears(basis.lines[targets], basis.lines[sources], factors)
        more = Shears(*(field[np.isin(more.targets, suspects)] for field in more))
        basis = Basis(basis.shears.then(more), data.n_features)
        left = data.gather(_leftovers, basis, shift, merge=np.maximum)
    return basis, left <= REPEATS


def _leftovers(shard: Shard, basis: Basis, shift: np.ndarray | None) -> np.ndarray:
    """For each replaced column, the most that a row keeps of it, as a share of its terms."""
    blocks = _remains(shard, basis, shift)
    return np.max([(left / terms).max(axis=1, initial=0) for _, left, terms in blocks], axis=0)


def _with_even_errors(shard: Shard, basis: Basis, shift: np.ndarray | None) -> Shard:
    """Weighted so that no row's rounding errors count for more than another's."""
    weights = np.zeros(shard.rows.n_stored)
    for stored, _, terms in _remains(shard, basis, shift):
        least = terms.min(axis=1, keepdims=True, initial=np.inf)
        weights[stored] = (least / terms).min(axis=0) ** 2
    return shard.with_row_weights(weights)


def _remains(
    shard: Shard, basis: Basis, shift: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Positions of rows with weight, the sizes of their replaced columns, and of the terms."""
    places = basis.lines.searchsorted(basis.replaced)
    positions = shard.rows.positions
    for block, values in shard.rows.blocks(basis.features):
        stored = positions[block]
        if shard.row_weights is not None:
            used = shard.row_weights[stored] > 0
            stored, values = stored[used], values[used]
        sizes = np.abs(values if shift is None else values + shift[basis.features])
        # The factors' own errors reach every row, even one whose terms are all 0.
        exponents = np.frexp(sizes)[1].sum(axis=0) / np.count_nonzero(sizes, axis=0).clip(1)
        terms = np.einsum("jk,ik->ji", basis.recipes[places, :-1], sizes + 2**exponents)
        yield stored, np.abs(basis.new_columns(values)[places]), terms


def in_basis(shard: Shard, basis: Basis, emptied: np.ndarray) -> Shard:
    """The shard with its columns replaced, and those of them that `emptied` marks set to 0."""
    stored, places = shard.rows._replace(chosen=None), basis.lines.searchsorted(basis.replaced)
    values = np.empty((stored.n_rows, len(places)))
    for block, old in stored.blocks(basis.features):
        values[block] = basis.new_columns(old)[places].T
    values[:, emptied] = 0
    return shard.with_columns(basis.replaced, values)
