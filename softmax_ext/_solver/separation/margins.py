"""Judges a direction by its margins: how far it puts each row's own class above each other class.

If no margin is negative and one is positive, the unpenalised loss falls along it for ever. Only
which classes a row has and which are open to it matter to that: not their weights or offsets.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._arrays.rows import Rows
from ..._compiled import FLOAT64, linear
from ..._compiled.descriptors import Prediction, Targets
from ..._data.classes import closings, few_weighted_rows, open_classes, own_classes, weighted_rows
from ..._data.columns import survey
from ..._data.dense import EPSILON, norm
from ..._data.layout import as_layer
from ..._data.shard import Data, Shard
from ..basis import AS_GIVEN
from ..objective import Objective
from ..penalty import Penalty
from ..pools import Pools

TIE = 32 * EPSILON  # the share of a logit's |terms| that rounding may have made or lost
WIN = 1e4  # times the largest tie


class Candidate(NamedTuple):
    """A direction, and what it takes to tell its ties."""

    direction: np.ndarray
    slack: float  # a margin this small is a tie in any row


class Judge:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    @cached_property
    def usual(self) -> np.ndarray:
        """The size of each column's values, whatever its zeros and outliers; and then 1."""
        if self.objective.basis is AS_GIVEN:
            return self.usual_as_given
        return _usual_sizes(self.objective.data, self.objective.columns.extent)

    @cached_property
    def usual_as_given(self) -> np.ndarray:
        data, columns = self.objective.design.data, self.objective.design.columns
        return _usual_sizes(data, columns.extent)

    def effects(self, direction: np.ndarray) -> np.ndarray:
        """How far each line of a direction parts the classes, in a usual row that has it."""
        return spans(direction) * self.usual

    def candidate(self, direction: np.ndarray) -> Candidate:
        terms = spans(self.objective.basis.as_move(direction)) * self.usual_as_given
        return Candidate(direction, TIE * norm(terms))

    def wins(self, direction: np.ndarray) -> np.ndarray | None:
        """[k, m] counts the rows of class k that beat class m. None unless that is a separation.

        The columns are the user's: one that was computed from others has their rounding errors.
        """
        candidate = self.candidate(direction)._replace(
            direction=self.objective.basis.as_move(direction)
        )
        wins = self.objective.design.data.gather(_wins, candidate)
        return wins if wins is not None and wins.any() else None


def loss_of(data: Data, like: Objective) -> Objective:
    """The unpenalised loss of other targets for an objective's rows."""
    mass, columns = survey(data)
    design = like.design._replace(data=data, columns=columns, scale=1.0, mass=mass)
    if data.n_classes != like.data.n_classes:
        design = design._replace(n_outputs=1, pools=Pools())
    return Objective(design, Penalty(0, 0))


def spans(direction: np.ndarray) -> np.ndarray:
    return np.abs(direction[:, 0]) if direction.shape[1] == 1 else np.ptp(direction, axis=1)


def _usual_sizes(data: Data, extent: np.ndarray) -> np.ndarray:
    exponents, counts = data.gather(_sampled_exponents)
    return np.append(np.where(counts, 2 ** (exponents / counts.clip(1)), extent), 1)


def _sampled_exponents(shard: Shard) -> np.ndarray:
    """For each column, the sum of the exponents of some values that are not 0, and their count."""
    values = values_of(few_weighted_rows(shard, 200))
    rows, columns = values.nonzero()
    exponents = np.frexp(values[rows, columns])[1] if len(rows) else None
    return np.stack([np.bincount(columns, each, shard.n_features) for each in (exponents, None)])


# Blocks of rows.


def row_blocks(shard: Shard, stored: np.ndarray) -> Iterator[Rows]:
    step = 1 + 2**17 // int(shard.per_row + shard.n_classes)
    for start in range(0, len(stored), step):
        yield shard.rows._replace(chosen=stored[start : start + step], by_column=None)


def values_of(rows: Rows) -> np.ndarray:
    """A float64 copy of a block, which for sparse rows is a sparse array."""
    return rows.matrix()[rows.chosen].astype(FLOAT64) if rows.sparse else rows.take(slice(None))


def weighted_sums(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """values @ factors, without starting the BLAS's threads."""
    if isinstance(values, np.ndarray):
        return np.einsum("ij,j->i", values, factors)
    return values @ factors


def with_own_classes(shard: Shard, alone: int | None = None) -> Shard:
    """The same rows, with a weight of 1 for each of their classes that has any.

    Given a class to stand `alone`, there are two: all of the others, and that one.
    """
    stored, n_stored = weighted_rows(shard), shard.rows.n_stored
    own, offset = own_classes(shard, stored), closings(shard)
    if alone is not None:
        own = np.c_[np.delete(own, alone, axis=1).any(axis=1), own[:, alone]]
        if offset is not None:
            offset = np.c_[np.delete(offset, alone, axis=1).max(axis=1), offset[:, alone]]
    table = np.zeros((n_stored, own.shape[1]), bool)
    table[stored] = own
    return Shard(shard.rows, Targets(table=table, offset=offset), own.shape[1], shard.budget)


def scored_blocks(shard: Shard, theta: np.ndarray) -> Iterator[tuple[Rows, np.ndarray, np.ndarray]]:
    """Rows that have weight, their logits before any offset, and their own classes."""
    for rows in row_blocks(shard, weighted_rows(shard)):
        logits = np.zeros((rows.n_rows, shard.n_classes))
        outputs = logits[:, -theta.shape[1] :]
        layer = as_layer(theta)
        linear[FLOAT64].predict(rows, layer, shard.n_classes, what=Prediction.LOGITS, out=outputs)
        yield rows, logits, own_classes(shard, rows.positions)


def margin_blocks(
    shard: Shard, candidate: Candidate
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Positions of stored rows, their margins, the largest tie in each, and their own classes.

    A closed class can neither win nor lose, so its margin is 0.
    """
    sizes = np.abs(candidate.direction).max(axis=1)
    for rows, logits, own in scored_blocks(shard, candidate.direction):
        terms = weighted_sums(abs(values_of(rows)), sizes[:-1]) + sizes[-1]
        margins = logits.min(axis=1, where=own, initial=math.inf, keepdims=True) - logits
        margins *= open_classes(shard, rows.positions)
        yield rows.positions, margins, TIE * terms[:, None] + candidate.slack, own


def _wins(shard: Shard, candidate: Candidate) -> np.ndarray | None:
    wins = np.zeros(shard.n_classes**2, np.int64)
    for _, margins, tie, own in margin_blocks(shard, candidate):
        if not (margins >= -tie).all():
            return None
        rows, losers = np.nonzero(margins > WIN * tie)
        wins += np.bincount(own.argmax(axis=1)[rows] * shard.n_classes + losers, None, len(wins))
    return wins.reshape(shard.n_classes, -1)
