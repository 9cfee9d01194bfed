"""Solves for a separation among the directions that hold some ties, where guesses have failed."""

from typing import NamedTuple

import numpy as np

from ..._data.shard import Shard
from .margins import Candidate, loss_of, margin_blocks
from .ties import Ties

MOST_CUTS, CUTS_AT_ONCE, MOST_PASSES = 400, 8, 5000
NEARLY = 1e8  # times a tie: a margin that only a projection can tell from one


class Cut(NamedTuple):
    """A row that loses."""

    depth: float
    row: np.ndarray
    signs: np.ndarray  # for each output: 1 for its own class, and -1 for the one that beats it


def widest(ties: Ties) -> np.ndarray | None:
    """Nearly the direction that holds the ties, lets no row lose, and has the most margin in all.

    That is a quadratic program, which is solved for ever more of the rows that have lost: cuts.
    """
    unit_rows = loss_of(ties.data.map(_with_root_weights), ties.objective)
    slopes = [-unit_rows.evaluate(ties.point.theta).gradient]
    if (direction := ties.steepest(slopes[0])) is None:
        return None
    directions, least = [direction], 1e-6 * ties.judge.effects(direction).max()
    ties.may_climb = False
    while len(slopes) < min(MOST_CUTS, 2 + 2**23 / direction.size) and ties.n_passes < MOST_PASSES:
        cuts = ties.data.gather(_cuts, ties.judge.candidate(direction), merge=_deepest)
        n_known = len(slopes)
        for cut in cuts:
            slope = np.outer(np.append(cut.row, ties.objective.fit_intercept), cut.signs)
            if (lift := ties.steepest(slope)) is not None:
                slopes.append(slope)
                directions.append(lift)
        if len(slopes) == n_known:
            break
        direction = _shortest_sum(np.array(slopes), np.array(directions))
        if ties.judge.effects(direction).max() < least:
            return None
    return direction


def _shortest_sum(slopes: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The first direction plus some, not negative, of the others. Its slope measures each."""
    from scipy.optimize import lsq_linear

    gram = np.einsum("ajk,bjk->ab", slopes, directions)
    lengths = np.sqrt(np.abs(gram.diagonal()))
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    root = np.sqrt(values.clip(0))[:, None] * vectors.T
    shares = lsq_linear(root[:, 1:], -root[:, 0], (0, np.inf), "bvls", 1e-14).x
    return np.einsum("a,ajk->jk", np.append(1, shares) * lengths[0] / lengths, directions)


def _with_root_weights(shard: Shard) -> Shard:
    assert shard.targets.sample_weight is not None
    targets = shard.targets._replace(sample_weight=np.sqrt(shard.targets.sample_weight))
    return Shard(shard.rows, targets, shard.n_classes)


def _cuts(shard: Shard, candidate: Candidate) -> list[Cut]:
    cuts, units = list[Cut](), np.eye(shard.n_classes)[:, -candidate.direction.shape[1] :]
    for stored, margins, tie, tied in margin_blocks(shard, candidate):
        losses = -margins * ~tied / tie
        depths, block = losses.max(axis=1), shard.rows._replace(chosen=stored)
        for i in np.argsort(-depths, kind="stable")[:CUTS_AT_ONCE]:
            if depths[i] > NEARLY / 10:
                signs = units[tied[i].argmax()] - units[losses[i].argmax()]
                cuts = _deepest(cuts, [Cut(depths[i], block.take(slice(i, i + 1))[0], signs)])
    return cuts


def _deepest(some: list[Cut], others: list[Cut]) -> list[Cut]:
    return sorted(some + others, key=lambda cut: -cut.depth)[:CUTS_AT_ONCE]
