"""How the penalty differs from feature to feature."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._compiled import vectors
from .._data.columns import Columns
from .._data.dense import EPSILON
from .parts import SINGLES, Parts

WIDEST = 1e250  # of a factor times a unit's square, or its inverse, which leaves room for C

Scales = ndarray | None  # a number for each feature, or None for 1


class PenaltyTerms(NamedTuple):
    """What the user has asked for, whatever the rows."""

    factors: Scales = None
    standardize: bool = False
    parts: Parts = SINGLES
    least_lasso: float = 0.0  # no fit will have a smaller l1_ratio / C


def scaled(array: ndarray, by: Scales) -> ndarray:
    """With each feature's entry, or line, times its number."""
    return array if by is None else vectors[array.dtype].scale_lines(array, by)


class Emphasis:
    """Feature j is charged factors[j] times the penalty on units[j] times its coefficients.

    A feature is *free* if its factor is 0. Its unit then only says how large it is beside the rest.
    A free feature is never grouped with others in the L1 term's `parts`.
    """

    def __init__(self, factors: ndarray, units: ndarray, parts: Parts = SINGLES) -> None:
        self.factors, self.units, self.parts = factors, units, parts
        [self.free] = (factors == 0).nonzero()

    def select(self, features: ndarray) -> "Emphasis":
        if self is EVEN:
            return self
        return Emphasis(self.factors[features], self.units[features], self.parts.select(features))

    def without_factors(self) -> "Emphasis":
        return self if self is EVEN else Emphasis(np.ones_like(self.units), self.units)

    @cached_property
    def lasso(self) -> Scales:
        """The factor on each feature's L1 term."""
        return scaled(self.factors * self.units, self.parts.roots)

    @cached_property
    def ridge(self) -> Scales:
        return self.factors * self.units**2

    @cached_property
    def per_lasso(self) -> Scales:
        """Puts slopes in the terms of an even L1 term. Like the next two, it is 0 where free."""
        return _reciprocal(self.lasso)

    @cached_property
    def per_ridge(self) -> Scales:
        """Puts squares of columns, or of slopes, in the terms of an even ridge."""
        return _reciprocal(self.ridge)

    @cached_property
    def per_root_ridge(self) -> Scales:
        return _reciprocal(np.sqrt(self.factors) * self.units)

    @cached_property
    def nominal(self) -> Scales:
        """`ridge`, with a free feature's factor taken as 1, for comparing columns' sizes."""
        return np.where(self.factors, self.factors, 1) * self.units**2

    @cached_property
    def per_nominal(self) -> Scales:
        return _reciprocal(self.nominal)

    @cached_property
    def nominal_range(self) -> tuple[float, float]:
        nominal = self.nominal
        return (1.0, 1.0) if nominal is None else (float(nominal.min()), float(nominal.max()))


class _Even(Emphasis):
    free, parts = np.empty(0, np.intp), SINGLES
    lasso = ridge = nominal = per_root_ridge = None

    def __init__(self) -> None:
        pass


EVEN: Emphasis = _Even()  # all factors and units are 1, for any number of features


def standard_units(columns: Columns, n_rows: int) -> ndarray:
    """Each column's deviation. As in `StandardScaler`, it is 1 if that is only rounding."""
    noise = n_rows * EPSILON * np.abs(columns.mean)
    deviations = np.sqrt(columns.variance)
    return np.where(deviations > noise, deviations, 1)


def refuse_out_of_range(factors: ndarray, units: ndarray) -> None:
    sizes = np.log(np.where(factors, factors, 1)) + 2 * np.log(units)
    if abs(sizes[j := np.abs(sizes).argmax()]) > math.log(WIDEST):
        raise ValueError(
            f"standardize cannot take column {j} of X, whose standard deviation of {units[j]:.3g} "
            "would put its penalty beyond the range of float64. Rescale that column."
        )


def _reciprocal(values: Scales) -> Scales:
    if values is None:
        return None
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
