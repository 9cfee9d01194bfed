"""Bounds on the columns' sizes at a point, and from them on float64's errors there."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data.columns import Columns, survey
from .._data.curvature_cache import Position
from .._data.dense import EPSILON, dot, row_norms
from .._data.shard import Data, Shard
from .penalty import Penalty
from .point import Point


class Sizes(NamedTuple):
    """Upper bounds at a point, for each column and then the intercept's."""

    heft: np.ndarray  # its length, with rows weighted by their doubt
    extent: np.ndarray  # its largest value in a row with any doubt
    errors: np.ndarray  # of its slopes, from rounding
    springs: np.ndarray  # on its slopes' change, as the probabilities move a unit of distance
    coefficients: np.ndarray  # on the size of its coefficients


class Rounding:
    def __init__(
        self,
        data: Data,
        columns: Columns,
        mass: float,
        largest: Callable[[], np.ndarray],
        offset_size: float,
    ) -> None:
        """`largest` gives the features whose errors are worth a closer look."""
        self.data, self.largest, self.offset_size = data, largest, offset_size
        # A sum of n terms is taken to be right to √n ε times the sum of their sizes.
        self.unit = EPSILON * math.sqrt(data.n_rows + data.n_features)
        self._crude_sizes = _heft_and_extent(mass, columns)
        self._longest_row = columns.longest * (1 + self.unit)
        self._sized: dict[bool, tuple[Position, Sizes]] = {}

    def at(self, point: Point, measured: bool) -> Sizes:
        """From X's statistics alone, or `measured` in a few passes, which discounts outliers."""
        known = self._sized.get(measured)
        if known is not None and known[0] is point.at:
            return known[1]
        widest, extent = self._crude_sizes
        if measured:
            doubts = self.data.map(Shard.with_doubts, point.at)
            heft, extent = _heft_and_extent(*survey(doubts))
        else:
            heft = np.minimum(widest, math.sqrt(point.loss) * extent)
        errors = heft * (self.unit * heft[-1])
        if measured and len(largest := self.largest()):
            errors[largest] = self.unit * doubts.gather(_total_sizes, largest)
        springs = np.minimum(widest / 2, math.sqrt(point.variances.max()) * extent)
        springs = np.minimum(springs, heft) if measured else springs
        sizes = Sizes(heft, extent, errors, springs, row_norms(point.at.theta))
        sizes.coefficients[-1] += self.offset_size  # which rounds the logits as an intercept does
        self._sized[measured] = point.at, sizes
        return sizes

    def longest_spring(self, point: Point, springs: np.ndarray, penalty: Penalty) -> float:
        """A bound on the length of some features' change of slope, for a unit of distance.

        The Hessian is at most twice its blocks for each class, and those at most their traces.
        """
        # Sparse rows are far shorter than the columns' extents suggest.
        longest_row = self._longest_row / penalty.emphasis.nominal_range[0]
        trace = min(penalty.length(springs) ** 2, point.variances.max() * longest_row)
        return math.sqrt(trace * min(len(point.variances), 2))

    def value_error(self, point: Point) -> float:
        """What rounding in the logits can do to the value, to first order."""
        for measured in False, True:
            sizes = self.at(point, measured)
            error = 2 * EPSILON * dot(sizes.errors, sizes.coefficients) / self.unit
            if error <= 1e-11 * point.value:
                break
        return error + 4 * EPSILON * point.value


def _heft_and_extent(mass: float, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    squares, extent = np.ones((2, len(columns.mean) + 1))
    squares[:-1], extent[:-1] = columns.variance + columns.mean**2, columns.extent
    return np.sqrt(mass * squares), extent


def _total_sizes(shard: Shard, features: np.ndarray) -> np.ndarray:
    weights, blocks = shard.weights_in_use, shard.rows.blocks(features)
    return np.sum([np.einsum("i,ij->j", weights[at], np.abs(values)) for at, values in blocks], 0)
