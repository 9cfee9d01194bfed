"""Dask collections as one more kind of data: a `Shard` for each chunk of rows, on the workers."""

import functools
from collections.abc import Callable
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

from .shard import Shard

FAN_IN = 16  # results added up by one task


class DaskData:
    """Implements `Data`. Each round sends the arguments out and brings one sum back."""

    latency = 1e7

    def __init__(self, chunks: list[Any], starts: list[int]) -> None:
        self.starts = starts  # the first row of each chunk
        # A cluster holds the chunks, and recomputes any that it loses. Without one, nothing
        # could spill them to disk, so a lazy X stays lazy.
        owner = getattr(get_scheduler(), "__self__", None)
        self.client = owner if hasattr(owner, "submit") and hasattr(owner, "gather") else None
        lazy = isinstance(chunks[0], Delayed)
        self.chunks = self.client.compute(chunks) if self.client and lazy else chunks

    def describe(self) -> "DaskData":
        self.n_rows, values, self.n_features, self.n_classes, self.sparse, self.dtype = self.gather(
            _describe, merge=lambda a, b: (a[0] + b[0], a[1] + b[1], *a[2:])
        )
        self.per_row = values / self.n_rows
        return self

    def _start(self, function: Callable[..., Any], *columns: list[Any]) -> list[Any]:
        if self.client:  # which takes half the time of building and sending a graph
            return self.client.map(function, *columns, pure=False)
        return [dask.delayed(function, traverse=False)(*row) for row in zip(*columns, strict=True)]

    def _calls(self, method: Callable[..., Any], args: tuple[Any, ...]) -> list[Any]:
        return self._start(functools.partial(call_on_chunk, method, args), self.chunks, self.starts)

    def gather(self, method: Callable[..., Any], *args: Any, merge: Any = None) -> Any:
        results, reduce = (
            self._calls(method, args),
            functools.partial(functools.reduce, merge or _add),
        )
        while len(results) > FAN_IN:
            results = self._start(
                reduce, [results[i : i + FAN_IN] for i in range(0, len(results), FAN_IN)]
            )
        # The client sends a batch of messages at most every 10 ms. Releasing the last round's
        # results only now keeps that message from holding up this round's tasks.
        self._last_round = results
        return reduce(self.client.gather(results) if self.client else dask.compute(*results))

    def map(self, method: Callable[..., Shard], *args: Any) -> "DaskData":
        return DaskData(self._calls(method, args), self.starts).describe()


def _describe(shard: Shard) -> tuple[Any, ...]:
    n = shard.n_rows
    return n, n * shard.per_row, shard.n_features, shard.n_classes, shard.sparse, shard.dtype


def call_on_chunk(method: Callable[..., Any], args: tuple[Any, ...], chunk: Any, start: int) -> Any:
    try:
        return method(chunk, *args)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {start}: {error}") from None


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(map(_add, a, b))
    return None if a is None or b is None else a + b
