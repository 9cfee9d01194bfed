"""Wald and likelihood-ratio tests, and the evidence that two models are nested."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy import ndarray

from .._arrays.rows import Rows, rows_of
from .._compiled import FLOAT64, INT64, algebra
from .._data.columns import class_masses
from .._data.dense import product, row_norms
from .._data.layout import by_class
from .._data.shard import Shard
from .estimates import SINGULAR, Estimates, is_definite, transformed
from .wording import listed, p_value_text

SKETCH_SIZE = 4096  # sums of each column: more than a model can have terms
OUTSIDE = 1e-4  # the share of a column that may lie outside a span, as float32 can leave


@dataclass(frozen=True, repr=False)
class ChiSquared:
    """The result of a test: a chi-squared `statistic`, its `df` and its `p_value`."""

    name: str
    statistic: float
    df: int

    @property
    def p_value(self) -> float:
        return float(scipy.special.chdtrc(self.df, self.statistic)) if self.df else math.nan

    def __repr__(self) -> str:
        p_value = p_value_text(self.p_value)
        p_value = p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}"
        return f"{self.name}: χ²({self.df}) = {self.statistic:.2f}, p {p_value}"


def wald(name: str, estimates: Estimates, places: list[int], n_clusters: int | None) -> ChiSquared:
    """That these terms are 0. The statistic is NaN if their covariance is singular."""
    df = len(places) * len(estimates.others)
    if n_clusters is not None and df >= n_clusters:
        return ChiSquared(name, math.nan, df)
    # The same hypothesis, in combinations that are not nearly alike.
    units = np.sqrt(estimates.cov.diagonal().reshape(len(estimates.others), -1).max(axis=0))
    contrasts = _orthonormal(estimates.to_user[places] * units) / units
    values = product(estimates.theta[estimates.others], contrasts.T).ravel()
    cov = transformed(estimates.cov, contrasts)
    if not is_definite(cov, SINGULAR):
        return ChiSquared(name, math.nan, df)
    statistic = np.einsum("i,ij,j->", values, algebra[FLOAT64].inverse(cov), values)
    return ChiSquared(name, float(statistic), df)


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
    span = _orthonormal(larger.columns)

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


def _orthonormal(vectors: ndarray) -> ndarray:
    """Rows with the same span. Gram-Schmidt keeps its precision if it is done twice."""
    units = np.zeros(vectors.shape)
    for i, vector in enumerate(vectors):
        for _ in range(2):
            shares = np.einsum("ij,j->i", units[:i], vector)
            if not shares.any():
                break
            vector = vector - np.einsum("i,ij->j", shares, units[:i])
        units[i] = vector / (row_norms(vector[None]) or 1)
    return units
