"""Dask arrays as one more kind of data: a `Shard` for each chunk of rows, on the workers."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from ._checks import is_dask
from ._data import Shard
from ._inputs import check_X, refuse_too_many_classes
from ._labels import check_y, distinct_labels, find_classes, make_targets
from ._rows import rows_of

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
        return self._start(functools.partial(_call, method, args), self.chunks, self.starts)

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


def _call(method: Callable[..., Any], args: tuple[Any, ...], chunk: Any, start: int) -> Any:
    try:
        return method(chunk, *args)
    except ValueError as error:
        raise ValueError(f"In the chunk that starts at row {start}: {error}") from None


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(map(_add, a, b))
    return None if a is None or b is None else a + b


def _by_rows(array: Any, name: str, chunks: tuple[int, ...] | None = None) -> da.Array:
    """A Dask array of known shape, cut between rows only."""
    if hasattr(array, "to_dask_array"):
        array = array.to_dask_array(lengths=True)
    elif not is_dask(array):
        array = np.asarray(array)
        fits = chunks is not None and array.shape[:1] == (sum(chunks),)
        array = da.from_array(array, (chunks, *array.shape[1:]) if fits else -1, name=False)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if chunks is not None and array.shape[:1] != (sum(chunks),):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {sum(chunks)} and {array.shape}"
        )
    return array.rechunk((chunks or array.chunks[0], *array.shape[1:]))


def _make_shard(chunks: tuple[Any, Any, Any], classes: np.ndarray) -> Shard:
    X, y, sample_weight = chunks
    rows = rows_of(check_X(X))
    targets = make_targets(y, check_y(y, rows.n_rows), classes, sample_weight)
    return Shard(rows._replace(sparse=rows.starts is not None), targets, len(classes))


def distributed_training_set(X: Any, y: Any, sample_weight: Any) -> tuple[DaskData, np.ndarray]:
    """What `training_set` gives, for a Dask X."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (samples, features), not {X.shape}")
    X, names = _by_rows(X, "X"), y
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}, with nothing to fit")
    if not is_dask(y):
        y = check_y(y, X.shape[0])
    y = _by_rows(y, "y", X.chunks[0])
    y = y[:, 0] if y.shape[1:] == (1,) else y
    columns = [X, y]
    if sample_weight is not None and np.ndim(sample_weight):
        columns.append(_by_rows(sample_weight, "sample_weight", X.chunks[0]))
    filled = np.flatnonzero(X.chunks[0])
    blocks = [array.to_delayed().ravel()[filled] for array in columns]
    starts = np.cumsum([0, *X.chunks[0]])[filled].tolist()
    if y.ndim == 1:
        classes = DaskData(list(blocks[1]), starts).gather(
            distinct_labels, merge=lambda a, b: distinct_labels(np.concatenate([a, b]))
        )
    else:
        classes = find_classes(names, y)
    refuse_too_many_classes(X.shape[0], X.shape[1], len(classes))
    weights = blocks[2] if len(blocks) == 3 else [sample_weight] * len(filled)
    make = dask.delayed(functools.partial(_call, _make_shard, (classes,)), traverse=False)
    shards = [
        make(chunks, start) for *chunks, start in zip(*blocks[:2], weights, starts, strict=True)
    ]
    return DaskData(shards, starts).describe(), classes


def predict_lazily(model: Any, X: Any, mode: int) -> da.Array:
    """One of the model's predictions for each chunk of rows, computed when asked for."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (samples, features), not {X.shape}")
    # One made-up row checks the features now, and shows the shape and type of the result.
    if hasattr(X, "to_dask_array"):
        sample = X._meta.reindex([0], fill_value=0)
        X = X.to_dask_array()
    else:
        sample = np.zeros((1, X.shape[1]), X.dtype)
    meta = model._predict(sample, mode)[:0]
    model = copy.deepcopy(model)  # a later fit must not change what is computed
    vars(model).pop("feature_names_in_", None)
    return X.rechunk({1: -1}).map_blocks(
        functools.partial(_predict_chunk, model, mode, meta),
        drop_axis=[1] * (meta.ndim == 1),
        chunks=(X.chunks[0], *meta.shape[1:]),
        meta=meta,
    )


def _predict_chunk(model: Any, mode: int, empty: np.ndarray, X: Any) -> np.ndarray:
    return model._predict(X, mode) if X.shape[0] else empty
