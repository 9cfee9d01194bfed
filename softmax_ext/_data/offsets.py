"""What an offset says on its own, before any feature is read."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._compiled import FLOAT64, linear
from .._compiled.descriptors import Layer, Targets
from .._functions.softmax import logsumexp
from .classes import offsets_of, own_classes, weighted_rows
from .layout import as_layer, count_outputs
from .shard import Data, Shard

MODEST = 100.0  # an offset that float32 rounds by under 4e-6, so that rough values hold good
HOPELESS = 1e50  # one that leaves no proof, but whose square is still in range


class OffsetSurvey(NamedTuple):
    size: float = 0.0  # about a bound on what all of a row's entries share, which rounding feels
    closes: bool = False  # whether any entry is -inf

    def merge(self, other: "OffsetSurvey") -> "OffsetSurvey":
        return OffsetSurvey(max(self.size, other.size), self.closes or other.closes)


def survey_offset(data: Data) -> OffsetSurvey:
    if not data.has_offset:
        return OffsetSurvey()
    return data.gather(_survey_shard, merge=OffsetSurvey.merge)


def _survey_shard(shard: Shard) -> OffsetSurvey:
    """An entry that is far below the rest of its row has no probability, and so no effect."""
    offset = shard.targets.offset
    assert offset is not None
    lowest = float(offset.min())
    if offset.shape[1] == 1:  # the first class's is 0
        return OffsetSurvey(0.0, lowest == -math.inf)
    if (size := max(-lowest, float(offset.max()))) >= MODEST:
        levels = np.abs(shard.in_use(logsumexp(offset, axis=1)))
        size = float(levels[levels < math.inf].max(initial=0))  # a dropped class's rows have none
    return OffsetSurvey(min(size, HOPELESS), lowest == -math.inf)


def _no_columns(n_rows: int) -> Rows:
    return Rows(np.empty((n_rows, 0)), 0)


def featureless_loss(shard: Shard, intercept: ndarray, scale: float) -> tuple[float, ndarray]:
    """The summed loss of the offset and an intercept alone, times scale; and its slopes."""
    rows = _no_columns(shard.rows.n_stored)._replace(chosen=shard.rows.chosen)
    theta, slopes = intercept[None], np.empty((1, len(intercept)))
    totals = linear[FLOAT64].loss(
        rows,
        shard.targets,
        as_layer(theta),
        shard.n_classes,
        scale=scale,
        gradient=as_layer(slopes),
    )
    return totals.loss, slopes[0]


def losses_by_offset(targets: Targets, n_classes: int) -> ndarray:
    """Of every stored row, if its offset were its logits."""
    assert targets.offset is not None
    losses, layer = np.empty(len(targets.offset)), Layer(np.empty((count_outputs(n_classes), 0)))
    linear[FLOAT64].loss(_no_columns(len(losses)), targets, layer, n_classes, row_losses=losses)
    return losses


def worst_handicap(shard: Shard) -> float:
    """A bound on how far the offset puts a row's own class below any other."""
    stored = weighted_rows(shard)
    own = Targets(table=own_classes(shard, stored), offset=offsets_of(shard, stored))
    return float(losses_by_offset(own, shard.n_classes).max()) if len(stored) else 0.0


def own_offset_sums(shard: Shard) -> ndarray:
    """For each class, the sum of its offset over its own rows, and their count."""
    stored = weighted_rows(shard)
    own = own_classes(shard, stored)
    sums = offsets_of(shard, stored).sum(axis=0, dtype=FLOAT64, where=own)
    return np.array([sums, own.sum(axis=0)])
