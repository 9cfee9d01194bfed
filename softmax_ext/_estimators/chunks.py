"""Cuts a Dask X, its y, its weights and its offset into chunks that hold the same rows.

Dask's shuffles, which merges, sorts and `set_index` use, order the rows differently in each run.
Its optimiser gives `frame[features]` and `frame.y` a shuffle each, so that their rows no longer
match. The graphs are therefore left as written, where both share the one shuffle.
"""

import bisect
import itertools
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from numpy import ndarray

from .._arrays.checks import as_numbers, is_dask
from .._arrays.frames import Matrix
from .labels import length_error

_SHUFFLE = re.compile(r"(?:diskshuffle|p2pshuffle|hashjoinp2p)-[0-9a-f]+")  # in the names of tasks


class Chunks(NamedTuple):
    """Each list has an item for each chunk of X that is not empty."""

    X: list[Delayed]
    # Delayed arrays; or else None, or the one weight of all rows, repeated.
    y: list[Any]
    sample_weight: list[Any]
    offset: list[Any]
    starts: list[int]
    n_rows: int


class _Blocks(NamedTuple):
    """An argument as it is cut already."""

    parts: list[Any]  # arrays, delayed or not
    sizes: list[int | Delayed]  # delayed where Dask does not know them
    shuffles: set[str]


def cut_alike(
    X: Matrix,
    y: Matrix,
    weights: Matrix,
    offset: Matrix,
    read_y: Callable[..., ndarray] = np.asarray,
) -> Chunks:
    """y is a Dask collection, whose blocks `read_y` makes arrays of, or else an array or None."""
    given = {"X": X, "y": y, "sample_weight": weights, "offset": offset}
    by_row = {name: value for name, value in given.items() if is_dask(value) or np.ndim(value)}
    blocks = {name: _blocks_of(value, name) for name, value in by_row.items()}
    for name, each in blocks.items():
        if each.shuffles != blocks["X"].shuffles:
            raise ValueError(
                f"X and {name} do not come from the same Dask shuffle, merge or sort, whose order "
                "of rows changes from run to run. Pass both as columns of one Dask frame, or call "
                ".persist() on that frame before taking them from it."
            )
    [sizes] = dask.compute({name: each.sizes for name, each in blocks.items()})
    edges = sorted({0, *itertools.accumulate(sizes["X"])})
    n_rows = edges[-1]
    if n_rows == 0 or X.shape[1] == 0:
        raise ValueError(f"X has shape {(n_rows, X.shape[1])}, with nothing in it")

    def recut(name: str) -> list[Any]:
        if name not in by_row:
            return [given[name]] * (len(edges) - 1)
        if sum(sizes[name]) != n_rows:
            raise length_error(sum(sizes[name]), n_rows, name)
        parts = blocks[name].parts
        if is_dask(given[name]):
            read = read_y if name == "y" else partial(as_numbers, name=name)
            parts = list(map(dask.delayed(read, traverse=False), parts))
        return _recut(parts, sizes[name], edges)

    filled = list(itertools.compress(blocks["X"].parts, sizes["X"]))
    return Chunks(filled, recut("y"), recut("sample_weight"), recut("offset"), edges[:-1], n_rows)


def _blocks_of(value: Matrix, name: str) -> _Blocks:
    if not is_dask(value):
        array = value if name == "y" else as_numbers(value, name)
        return _Blocks([array.copy()], [len(array)], set())  # a callback may alter the original
    count = dask.delayed(_count_rows)
    if hasattr(value, "to_dask_array"):  # a frame or a series
        parts = value.to_delayed(optimize_graph=False)
        return _Blocks(parts, list(map(count, parts)), _shuffles_in(parts[0]))
    if value.ndim == 0:
        raise ValueError(f"{name} must have an entry for each row of X, but is a Dask scalar")
    value = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
    shuffles = _shuffles_in(value)
    parts = list(value.to_delayed(optimize_graph=not shuffles).ravel())
    sizes = list(map(count, parts)) if np.isnan(value.shape[0]) else list(value.chunks[0])
    return _Blocks(parts, sizes, shuffles)


def _count_rows(block: Matrix) -> int:
    return int(block.shape[0])


def _shuffles_in(collection: Matrix) -> set[str]:
    """Those that have yet to run. A persisted one keeps its name, but has no barrier left."""
    keys = collection.__dask_graph__()
    names = " ".join({str(key[0] if isinstance(key, tuple) else key) for key in keys})
    return set(_SHUFFLE.findall(names)) if "barrier-" in names else set()


def _recut(parts: list[Any], sizes: list[int], edges: list[int]) -> list[Delayed]:
    """Arrays, delayed or not, cut anew at these rows."""
    starts, chunks = [0, *itertools.accumulate(sizes)], []
    for first, stop in itertools.pairwise(edges):
        overlapping = range(bisect.bisect(starts, first) - 1, bisect.bisect_left(starts, stop))
        pieces = [
            parts[i][max(first - starts[i], 0) : stop - starts[i]] for i in overlapping if sizes[i]
        ]
        chunks.append(dask.delayed(_join)(*pieces))
    return chunks


def _join(*pieces: ndarray) -> ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
