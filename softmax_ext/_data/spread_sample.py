"""A sample of the Hessian's cells over many shards, each of which keeps its own."""

import uuid
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from .._arrays.rows import Standard
from .curvature_cache import Position
from .sample import Chances, Move, ShardSample
from .shard import Data, Shard


class _Draw(NamedTuple):
    """It goes with every round, so that a worker which takes over a chunk draws the same cells."""

    name: int
    at: Position
    chances: Chances
    standard: Standard | None


_LAST_DRAWN: WeakKeyDictionary[Shard, tuple[int, ShardSample | None]] = WeakKeyDictionary()


class SpreadSample:
    """Implements `Sample`."""

    def __init__(self, data: Data, draw: _Draw, counts: tuple[int, int, int, float]) -> None:
        self.data, self.draw = data, draw
        self.n_rows, self.n_cells, self.n_links, boosts = counts
        self.usual_boost = boosts / self.n_cells

    def move(self, direction: ndarray) -> Move:
        return self._total(ShardSample.move, direction, add=Move.merge)

    def centroid_sums(self, dtype: np.dtype) -> ndarray:
        return self._total(ShardSample.centroid_sums, dtype)

    def grams(self, pairs: ndarray, n_samples: float, dtype: np.dtype) -> ndarray:
        return self._total(_grams, pairs, n_samples / self.n_rows, dtype)

    def _total(self, task: Callable[..., Any], *args: object, add: Any = np.add) -> Any:
        def merge(a: Any, b: Any) -> Any:
            if a is None or b is None:
                return b if a is None else a
            return add(a, b)

        return self.data.gather(_on_cells, self.draw, task, args, merge=merge)


def draw_spread(
    data: Data, at: Position, chances: Chances, standard: Standard | None
) -> SpreadSample | None:
    """None if any shard would have too many cells."""
    draw = _Draw(uuid.uuid4().int, at, chances, standard)
    counts = data.gather(_count, draw)
    return SpreadSample(data, draw, counts) if counts and any(counts) else None


def _drawn(shard: Shard, draw: _Draw) -> ShardSample | None:
    name, sample = _LAST_DRAWN.get(shard, (None, None))
    if name != draw.name:
        sample = shard.sample(draw.at, draw.chances, draw.standard)
        _LAST_DRAWN[shard] = draw.name, sample
    return sample


def _count(shard: Shard, draw: _Draw) -> tuple[int, int, int, float] | None:
    if (sample := _drawn(shard, draw)) is None:
        return None
    return sample.n_rows, sample.n_cells, sample.n_links, sample.usual_boost * sample.n_cells


def _on_cells(shard: Shard, draw: _Draw, task: Callable[..., Any], args: tuple[object, ...]) -> Any:
    """None for a shard so small that none of its cells was drawn."""
    sample = _drawn(shard, draw)
    assert sample is not None
    return task(sample, *args) if sample.n_cells else None


def _grams(sample: ShardSample, pairs: ndarray, share: float, dtype: np.dtype) -> ndarray:
    return sample.grams(pairs, share * sample.n_rows, dtype)
