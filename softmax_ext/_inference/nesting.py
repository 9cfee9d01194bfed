"""Tells whether two models are nested and of the same rows, without their data or names."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows, rows_of
from .._compiled import FLOAT64, INT64, algebra
from .._data.columns import class_masses
from .._data.dense import orthonormal, product, row_norms
from .._data.layout import by_class
from .._data.shard import Shard
from .wording import listed

SKETCH_SIZE = 4096  # sums of each column: more than a model can have terms
OUTSIDE = 1e-4  # the share of a column that may lie outside a span, as float32 can leave


class Sketch(NamedTuple):
    """Sums over rows with fixed random weights. They keep any linear relation between columns."""

    outcomes: ndarray  # of the targets of each class, and of the rows to which each is closed
    columns: ndarray  # (terms, sums), in the basis
    offsets: ndarray  # (classes - 1, sums), each against the class before


def sketch(shard: Shard, lines: ndarray) -> Sketch:
    n_rows, targets = shard.n_rows, shard.targets
    chance = np.random.default_rng(0).random(n_rows)
    weights = chance if targets.sample_weight is None else chance * targets.sample_weight
    weighted = targets._replace(sample_weight=weights)
    outcomes = class_masses(Shard(shard.rows, weighted, shard.n_classes))
    factors = chance[:, None] - 0.5
    if shard.row_weights is not None:
        factors[shard.row_weights == 0] = 0
    bounds = np.linspace(0, n_rows, min(n_rows, SKETCH_SIZE) + 1).astype(INT64)

    def sums(rows: Rows) -> ndarray:
        return algebra[FLOAT64].run_sums(rows, factors, bounds)[:, 0].T

    closed, offsets = np.zeros(shard.n_classes), np.zeros((shard.n_classes - 1, len(bounds) - 1))
    if targets.offset is not None:
        offset = by_class(targets.offset)
        closed = sums(rows_of(np.isinf(offset)))[:-1].sum(axis=1)
        offsets = np.diff(sums(rows_of(np.nan_to_num(offset, neginf=0)))[:-1], axis=0)
    return Sketch(np.r_[outcomes, closed], sums(shard.rows)[lines], offsets)


def check_same_rows(larger: Sketch, smaller: Sketch) -> None:
    alike = larger.outcomes.shape == smaller.outcomes.shape
    alike = alike and larger.offsets.shape == smaller.offsets.shape
    if not (alike and np.allclose(larger.outcomes, smaller.outcomes, rtol=1e-7, atol=0)):
        raise ValueError(
            "The two summaries are of other rows, labels, weights or open classes, so their "
            "likelihoods cannot be compared. Fit both models to the same rows in the same order, "
            "dropping those with gaps in either, or use `test` on the larger one."
        )


def check_nested(larger: Sketch, smaller: Sketch, names: Sequence[str]) -> None:
    """`names` are the smaller model's terms."""
    span = orthonormal(larger.columns)

    def left_of(vectors: ndarray) -> ndarray:
        return row_norms(vectors - product(product(vectors, span.T), span))

    if (outside := left_of(smaller.columns) > OUTSIDE * row_norms(smaller.columns)).any():
        raise ValueError(
            "The models are not nested: the larger one's columns cannot make the smaller one's "
            f"{listed(compress(names, outside))}. Add those to it, or compare `aic` or `bic`. If "
            "it has them already, the rows differ: use the same ones, or use `test`."
        )
    sizes = row_norms(larger.offsets) + row_norms(smaller.offsets)
    if (left_of(larger.offsets - smaller.offsets) > OUTSIDE * sizes).any():
        raise ValueError(
            "The models are not nested: their offsets differ by more than the larger one's "
            "columns can make up. Give both the same offset, or compare `aic` or `bic`."
        )
