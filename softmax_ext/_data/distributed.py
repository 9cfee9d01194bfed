"""Dask collections as one more kind of data: a `Shard` for each chunk of rows, on the workers."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from .._arrays.rows import Standard
from .curvature_cache import Position
from .sample import Chances, Sample
from .shard import Args, Merge, Result, Shard, Task
from .spread_sample import draw_spread

FAN_IN = 16  # results added up in one place
# Nanoseconds, on a local cluster. Tasks wait in the scheduler's batches of messages.
DIRECT_ROUND, ROUND_OF_TASKS = 2.5e6, 1.4e7
BYTE_COST = 8  # for each byte of a result

Chunk = TypeVar("Chunk")
Plan = dict[str, list[tuple[object, int]]]  # by worker: the key and first row of each of its chunks


class DaskData:
    """Implements `Data`. Each round sends the arguments out and brings one sum back."""

    def __init__(self, chunks: Sequence[Any], starts: list[int]) -> None:
        """Each chunk is a future or a delayed call that gives a `Shard`."""
        self.starts = starts  # the first row of each chunk
        # A cluster holds the chunks, and recomputes any that it loses. Without one, nothing
        # could spill them to disk, so a lazy X stays lazy.
        owner = getattr(get_scheduler(), "__self__", None)
        self.client = owner if hasattr(owner, "submit") and hasattr(owner, "gather") else None
        lazy = isinstance(chunks[0], Delayed)
        self.chunks = self.client.compute(chunks) if self.client and lazy else chunks
        self.resident = self.client is not None
        self.direct = self.resident and len(chunks) <= FAN_IN
        self._plan: Plan | None = None
        self.byte_cost = BYTE_COST if self.client else 0.0
        self.latency = DIRECT_ROUND if self.direct else ROUND_OF_TASKS
        whole = self.gather(_describe, merge=_Description.merge)
        self.n_rows, self.per_row = whole.n_rows, whole.n_values / whole.n_rows
        self.n_features, self.n_classes, self.sparse, self.has_offset, self.dtype = whole.form

    def _start(self, function: Callable[..., object], *columns: Sequence[object]) -> list[object]:
        if self.client:  # which takes half the time of building and sending a graph
            return self.client.map(function, *columns, pure=False)
        return [dask.delayed(function, traverse=False)(*row) for row in zip(*columns, strict=True)]

    def _calls(self, task: Task[*Args, object], args: tuple[*Args]) -> list[object]:
        return self._start(functools.partial(call_on_chunk, task, args), self.chunks, self.starts)

    def gather(
        self, task: Task[*Args, Result], *args: *Args, merge: Merge[Result] = None
    ) -> Result:
        reduce = functools.partial(functools.reduce, merge or _add)
        if self.direct and (held := self._ask_holders(task, args)):
            return reduce(held)
        results = self._calls(task, args)
        while len(results) > FAN_IN:
            groups = [results[i : i + FAN_IN] for i in range(0, len(results), FAN_IN)]
            results = self._start(reduce, groups)
        # The client sends a batch of messages at most every 10 ms. Releasing the last round's
        # results only now keeps that message from holding up this round's tasks.
        self._last_round = results
        return reduce(self.client.gather(results) if self.client else dask.compute(*results))

    def _ask_holders(self, task: Task[*Args, Result], args: tuple[*Args]) -> list[Result] | None:
        """Each chunk's result, straight from a worker that holds it; or None if that fails.

        Only tasks can compute a chunk that is missing, outlive a worker and report an error.
        """
        assert self.client
        plan, self._plan = self._plan or self._find_holders(), None
        if plan is None:
            return None
        try:
            answers = self.client.run(_on_held_chunks, task, args, plan, workers=list(plan))
        except OSError:
            return None
        by_start = {start: result for answer in answers.values() for start, result in answer}
        if len(by_start) < len(self.starts):
            return None
        self._plan = plan  # which holds until a round fails
        return [by_start[start] for start in self.starts]

    def _find_holders(self) -> Plan | None:
        assert self.client
        holders, plan = self.client.who_has(self.chunks), defaultdict(list)
        for chunk, start in zip(self.chunks, self.starts, strict=True):
            if not holders.get(chunk.key):
                return None
            plan[min(holders[chunk.key])].append((chunk.key, start))
        return dict(plan)

    def sample(self, at: Position, chances: Chances, standard: Standard | None) -> Sample | None:
        # Without a cluster to hold them, the cells would be drawn again for every product.
        return draw_spread(self, at, chances, standard) if self.client else None

    def map(self, task: Task[*Args, Shard], *args: *Args) -> "DaskData":
        return DaskData(self._calls(task, args), self.starts)


class _Description(NamedTuple):
    n_rows: int
    n_values: float
    form: tuple[int, int, bool, bool, np.dtype]  # what all shards share

    def merge(self, other: "_Description") -> "_Description":
        return _Description(self.n_rows + other.n_rows, self.n_values + other.n_values, self.form)


def _describe(shard: Shard) -> _Description:
    form = shard.n_features, shard.n_classes, shard.sparse, shard.has_offset, shard.dtype
    return _Description(shard.n_rows, shard.n_rows * shard.per_row, form)


def call_on_chunk(
    task: Callable[[Chunk, *Args], Result], args: tuple[*Args], chunk: Chunk, start: int
) -> Result:
    try:
        return task(chunk, *args)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {start}: {error}") from None


async def _on_held_chunks(
    task: Task[*Args, Result], args: tuple[*Args], plan: Plan, dask_worker: Any
) -> list[tuple[int, Result]]:
    """The first row and the result of each of this worker's chunks, from its own threads."""
    mine, loop = plan[dask_worker.address], asyncio.get_running_loop()
    try:
        shards = [dask_worker.data[key] for key, _ in mine]
        calls = [loop.run_in_executor(dask_worker.executor, task, each, *args) for each in shards]
        return list(zip((start for _, start in mine), await asyncio.gather(*calls), strict=True))
    except Exception:  # the round is run again as tasks, which raise it if it recurs
        return []


def _add(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    return tuple(map(_add, a, b)) if isinstance(a, tuple) else a + b
