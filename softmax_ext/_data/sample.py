"""A Hessian from a few of the cells, or (row, class) pairs, each boosted to stand for many."""

import math
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._compiled import FLOAT32, FLOAT64, algebra
from .._compiled.descriptors import Cells
from .curvature_cache import cache_row_bytes
from .layout import count_outputs

ALL_CLASSES = np.array([[-1, -1]], np.int64)  # as a pair, for `grams`
TYPICAL_ROWS = 8192  # the first of a sample, which come from all over X
BLOCK_BYTES = 2**25  # of probabilities, for the Gram matrices


class Chances(NamedTuple):
    """How to draw cells: see src/algebra/drawing.pxi."""

    rates: ndarray  # for each class: a cell's chance, for a unit of its curvature
    floor: float  # on a chance, and so the inverse of the largest boost
    most: float  # cells for each row, past which there is no sample
    seed: int


class Move(NamedTuple):
    """Of the probabilities, to first order along a step."""

    slopes: ndarray  # what it adds to the loss's gradient
    distance: float  # in the norm of the true Hessian
    reach: float  # the largest share that it takes of a probability

    def merge(self, other: "Move") -> "Move":
        distance = math.hypot(self.distance, other.distance)
        return Move(self.slopes + other.slopes, distance, max(self.reach, other.reach))


class Sample(Protocol):
    """Cells of one shard, or of many on other machines. `ShardSample` says what these mean."""

    n_rows: int
    n_cells: int

    @property
    def n_links(self) -> int: ...
    @property
    def usual_boost(self) -> float: ...
    def move(self, direction: ndarray) -> Move: ...
    def centroid_sums(self, dtype: np.dtype) -> ndarray: ...
    def grams(self, pairs: ndarray, n_samples: float, dtype: np.dtype) -> ndarray: ...


class ShardSample:
    """The rows in use, and any norms, are those of the cells."""

    def __init__(self, rows: Rows, cells: Cells, n_classes: int, norms: ndarray | None) -> None:
        self.rows, self.cells, self.n_classes, self.norms = rows, cells, n_classes, norms
        self.n_rows, self.n_cells = rows.n_rows, len(cells.classes)

    def move(self, direction: ndarray) -> Move:
        """Only the cells move, each by its boost. The slopes are the Hessian's product."""
        out = np.empty_like(direction)
        square, reach = algebra[out.dtype].cell_curvature(
            self.rows, self.cells, self.n_classes, direction=direction, out=out
        )
        return Move(out, math.sqrt(square), reach)

    def centroid_sums(self, dtype: np.dtype) -> ndarray:
        out = np.empty((self.rows.n_features + 1, count_outputs(self.n_classes)), dtype)
        algebra[dtype].cell_curvature(
            self.rows, self.cells, self.n_classes, direction=None, out=out
        )
        return out

    def grams(self, pairs: ndarray, n_samples: float, dtype: np.dtype) -> ndarray:
        """The kernel reads a probability for every class, so the rows go a block at a time."""
        cells, share, total = self.cells, n_samples / max(self.n_rows, 1), None
        if np.array_equal(pairs, ALL_CLASSES):  # which needs only a weight for each row
            weights = self._row_curvatures()
            return algebra[dtype].gram(self.rows, weights, norms=self.norms, row_share=share)[None]
        step = max(BLOCK_BYTES // cache_row_bytes(self.n_classes), 1)
        for start in range(0, max(self.n_rows, 1), step):
            block = slice(start, start + step)
            some = cells._replace(rows=cells.rows[block], starts=cells.starts[start:])
            part = algebra[dtype].grams(
                self.rows._replace(chosen=self.rows.positions[block]),
                algebra[FLOAT32].cache_of_cells(some, self.n_classes), pairs,
                norms=None if self.norms is None else self.norms[block], row_share=share,
            )  # fmt: skip
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _row_curvatures(self) -> ndarray:
        """For each stored row, the sum of its cells' weight * (1 - p)."""
        weights, firsts = self.cells.weights.astype(FLOAT64), self.cells.starts[:-1]
        likeliest, weights[firsts] = weights[firsts], 0
        others, squares = np.add.reduceat(weights, firsts), np.add.reduceat(weights**2, firsts)
        curvatures = np.zeros(self.rows.n_stored)
        links = 2 * likeliest * others + np.maximum(others**2 - squares, 0)
        curvatures[self.rows.positions] = links / np.maximum(likeliest + others, 1e-300)
        return curvatures

    @cached_property
    def n_links(self) -> int:
        """Pairs of cells that share a row."""
        counts = np.diff(self.cells.starts)
        return int((counts * (counts - 1)).sum()) // 2

    @cached_property
    def usual_boost(self) -> float:
        """About how much further, squared, the cells move than all of the probabilities would."""
        starts = self.cells.starts[: TYPICAL_ROWS + 1]
        curvatures, boosts = (
            self.cells.weights[: starts[-1]].copy(),
            self.cells.boosts[: starts[-1]],
        )
        curvatures[starts[:-1]] = 0  # the likeliest only makes up the others' change
        return max(float((curvatures * boosts).sum() / (curvatures.sum() + 1e-37)), 1)


def joined(parts: list[Cells]) -> Cells:
    """The cells of several runs of rows."""
    if len(parts) == 1:
        return parts[0]
    counts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    return Cells(
        rows=np.concatenate([part.rows for part in parts]),
        starts=counts.cumsum(),
        classes=np.concatenate([part.classes for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
        boosts=np.concatenate([part.boosts for part in parts]),
    )
