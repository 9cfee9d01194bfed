"""Dask collections as one more kind of data: a `Shard` for each chunk of rows, on the workers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from .shard import Args, Merge, Result, Shard, Task

FAN_IN = 16  # results added up by one task

Chunk = TypeVar("Chunk")


class DaskData:
    """Implements `Data`. Each round sends the arguments out and brings one sum back."""

    latency = 1e7

    def __init__(self, chunks: Sequence[object], starts: list[int]) -> None:
        """Each chunk is a future or a delayed call that gives a `Shard`."""
        self.starts = starts  # the first row of each chunk
        # A cluster holds the chunks, and recomputes any that it loses. Without one, nothing
        # could spill them to disk, so a lazy X stays lazy.
        owner = getattr(get_scheduler(), "__self__", None)
        self.client = owner if hasattr(owner, "submit") and hasattr(owner, "gather") else None
        lazy = isinstance(chunks[0], Delayed)
        self.chunks = self.client.compute(chunks) if self.client and lazy else chunks
        whole = self.gather(_describe, merge=_Description.merge)
        self.n_rows, self.per_row = whole.n_rows, whole.n_values / whole.n_rows
        self.n_features, self.n_classes, self.sparse, self.dtype = whole.form

    def _start(self, function: Callable[..., object], *columns: Sequence[object]) -> list[object]:
        if self.client:  # which takes half the time of building and sending a graph
            return self.client.map(function, *columns, pure=False)
        return [dask.delayed(function, traverse=False)(*row) for row in zip(*columns, strict=True)]

    def _calls(self, task: Task[*Args, object], args: tuple[*Args]) -> list[object]:
        return self._start(functools.partial(call_on_chunk, task, args), self.chunks, self.starts)

    def gather(
        self, task: Task[*Args, Result], *args: *Args, merge: Merge[Result] = None
    ) -> Result:
        results = self._calls(task, args)
        reduce = functools.partial(functools.reduce, merge or _add)
        while len(results) > FAN_IN:
            groups = [results[i : i + FAN_IN] for i in range(0, len(results), FAN_IN)]
            results = self._start(reduce, groups)
        # The client sends a batch of messages at most every 10 ms. Releasing the last round's
        # results only now keeps that message from holding up this round's tasks.
        self._last_round = results
        return reduce(self.client.gather(results) if self.client else dask.compute(*results))

    def map(self, task: Task[*Args, Shard], *args: *Args) -> "DaskData":
        return DaskData(self._calls(task, args), self.starts)


class _Description(NamedTuple):
    n_rows: int
    n_values: float
    form: tuple[int, int, bool, np.dtype]  # what all shards share

    def merge(self, other: "_Description") -> "_Description":
        return _Description(self.n_rows + other.n_rows, self.n_values + other.n_values, self.form)


def _describe(shard: Shard) -> _Description:
    form = shard.n_features, shard.n_classes, shard.sparse, shard.dtype
    return _Description(shard.n_rows, shard.n_rows * shard.per_row, form)


def call_on_chunk(
    task: Callable[[Chunk, *Args], Result], args: tuple[*Args], chunk: Chunk, start: int
) -> Result:
    try:
        return task(chunk, *args)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {start}: {error}") from None


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(map(_add, a, b))
    return None if a is None or b is None else a + b
