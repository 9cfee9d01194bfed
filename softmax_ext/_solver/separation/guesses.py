"""Guesses at a separation, from a point that a fit has reached.

Where classes truly overlap in a row, any separation must tie them there. The fit shows which those
are: they keep some probability while the others lose all of theirs. So a guess is projected onto
the directions that hold those ties. If it then makes some rows lose, they are tied in turn.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._compiled.descriptors import Targets
from ..._data.classes import closings, offsets_of, open_classes
from ..._data.shard import Shard
from ..._functions.softmax import softmax
from ..objective import Objective
from ..point import Point
from .margins import WIN, Candidate, Judge, margin_blocks, scored_blocks, values_of, weighted_sums
from .ties import Ties
from .widest import NEARLY, widest

ROUNDS = 3  # of tying the rows that lose


def by_single_classes(objective: Objective, point: Point) -> Iterator[np.ndarray]:
    """The point, if it gets every row right; or its classes whose rows outscore all other rows."""
    theta = point.at.theta
    lowest, minus_highest, margins = objective.data.gather(_score_ranges, theta, merge=np.minimum)
    if margins.min() > 0:
        yield theta
    elif objective.fit_intercept and (parted := lowest > -minus_highest).any():
        direction = theta * parted[-theta.shape[1] :]
        direction[-1] -= np.where(parted, (lowest - minus_highest) / 2, 0)[-theta.shape[1] :]
        yield direction


def _score_ranges(shard: Shard, theta: np.ndarray) -> np.ndarray:
    """Each class's lowest logit in its own rows; minus its highest in any other's; and the least
    margin by which it loses in those."""
    ranges = np.full((3, shard.n_classes), math.inf)
    for rows, logits, own in scored_blocks(shard, theta):
        others = (own.sum(axis=1, keepdims=True) > own) & open_classes(shard, rows.positions)
        own_logits = np.where(own, logits, math.inf)
        margins = own_logits.min(axis=1, keepdims=True) - logits
        block = own_logits, np.where(others, -logits, math.inf), np.where(others, margins, math.inf)
        np.minimum(ranges, [values.min(axis=0) for values in block], out=ranges)
    return ranges


def by_ties(judge: Judge, point: Point, doubt: float, exhaustive: bool) -> Iterator[np.ndarray]:
    """`doubt` is the weight * probability above which a class is taken to overlap a row's own."""
    objective = judge.objective
    data = objective.data.map(_with_ties, point.at.theta, doubt / objective.scale, judge.usual)
    ties = Ties(judge, data)
    yield from _refined(ties, point.at.theta)
    # The fit has no cause to use a flag whose rows it gets right anyway.
    if exhaustive and (found := widest(ties)) is not None:
        yield from _refined(ties.with_margins_below(judge.candidate(found), NEARLY), found)


def _refined(ties: Ties, guess: np.ndarray) -> Iterator[np.ndarray]:
    """Projections of a guess, with more ties each time, for as long as anything is left of it."""
    judge = ties.judge
    for _ in range(ROUNDS):
        projected = ties.project(lambda: _centred(guess), 1e-3)
        if projected is None:
            return
        # What rounding has left in a column would break ties in its outliers' rows.
        effects = judge.effects(projected)
        coarse, fine = (effects[:, None] > share * effects.max() for share in (1e-5, 1e-10))
        if (coarse != fine).any():
            yield projected * coarse
        yield projected * fine
        candidate = judge.candidate(projected * fine)
        worst, best = ties.data.gather(_extremes, candidate, merge=np.maximum)
        if best > WIN and not fine.all():  # in case the ties need it, since the win does not
            yield projected
        if worst <= 1:
            return
        ties = ties.with_margins_below(candidate, -max(worst / 4, 1))


def _centred(theta: np.ndarray) -> np.ndarray:
    return theta if theta.shape[1] == 1 else theta - theta.mean(axis=1, keepdims=True)


def _with_ties(shard: Shard, theta: np.ndarray, doubt: float, usual: np.ndarray) -> Shard:
    """Each row's own classes and those in doubt, with weights that make outliers ordinary."""
    n_stored = shard.rows.n_stored
    table, weights = np.ones((n_stored, shard.n_classes), bool), np.zeros(n_stored)
    scales = np.divide(1, usual[:-1] ** 2, out=np.zeros(shard.n_features), where=usual[:-1] > 0)
    for rows, logits, own in scored_blocks(shard, theta):
        masses = 1 if shard.row_weights is None else shard.row_weights[rows.chosen, None]
        logits += offsets_of(shard, rows.positions)
        table[rows.chosen] = own | (masses * softmax(logits) > doubt)
        squares = weighted_sums(values_of(rows) ** 2, scales)
        weights[rows.chosen] = 1 / (1 + squares / (100 * shard.n_features))
    targets = Targets(table=table, sample_weight=weights, offset=closings(shard))
    return Shard(shard.rows, targets, shard.n_classes, shard.budget)


def _extremes(shard: Shard, candidate: Candidate) -> np.ndarray:
    """The worst loss to a class that is not yet tied, and the best win, in units of a tie."""
    extremes = np.zeros(2)
    for _, margins, tie, tied in margin_blocks(shard, candidate):
        margins = margins * ~tied / tie
        np.maximum(extremes, (-margins.min(), margins.max()), out=extremes)
    return extremes
