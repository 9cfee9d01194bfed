"""What the Hessian needs of each row, kept between passes: see src/formulas/cache.pxi."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._compiled import FLOAT32
from .._compiled.descriptors import CACHED_TOTALS, GROUP

# Limits on a block, where the whole does not fit. Both are round guesses.
MOST_BYTES, FEWEST_ROWS = 2**27, 1024
SHORTLIST = 8  # cells to sort, at most, for each of the heaviest that is wanted


class Position(NamedTuple):
    """Where the loss and its curvature are taken."""

    theta: ndarray
    scale: float  # a factor on the summed loss
    damping: float = 0.0  # how far towards the targets the Hessian's probabilities are moved
    cutoff: float = 0.0  # if not 0, a class this far below a row's peak is closed, unless its own
    rough: bool = False  # whether the loss and its gradient are worked out in float32

    @property
    def provable(self) -> bool:
        """Whether the cached probabilities and the gradient are the true ones."""
        return not (self.damping or self.rough)

    def same_as(self, other: "Position | None") -> bool:
        return other is self or (
            other is not None and self[1:] == other[1:] and np.array_equal(self.theta, other.theta)
        )


def cache_row_bytes(n_classes: int) -> int:
    return FLOAT32.itemsize * (n_classes + CACHED_TOTALS)


class CurvatureCache:
    """The rows' probabilities and weights at one position, if they fit in `budget` bytes."""

    def __init__(self, n_rows: int, n_classes: int, budget: float) -> None:
        self.n_rows, self.n_classes, self.budget = n_rows, n_classes, budget
        self.values: ndarray | None = None
        self.at: Position | None = None

    @property
    def fits(self) -> bool:
        return cache_row_bytes(self.n_classes) * self.n_rows <= self.budget

    def clear(self) -> ndarray | None:
        """Forget the position, and give the array for a kernel to fill, if there is room."""
        self.at = None
        if self.values is None and self.fits:
            self.values = self._allocate(self.n_rows)
        return self.values

    def blocks(self) -> Iterator[tuple[slice, ndarray]]:
        """Runs of rows, each with an array to fill, for when there is no room for all."""
        step = max(int(min(self.budget, MOST_BYTES) / cache_row_bytes(self.n_classes)), FEWEST_ROWS)
        for start in range(0, self.n_rows, step):
            stop = min(start + step, self.n_rows)
            yield slice(start, stop), self._allocate(stop - start)

    def _allocate(self, n_rows: int) -> ndarray:
        return np.zeros((-(-n_rows // GROUP), self.n_classes + CACHED_TOTALS, GROUP), FLOAT32)


def cached_part(values: ndarray, rows: slice) -> ndarray:
    """The values of a run of rows whose ends are multiples of GROUP."""
    return values[rows.start // GROUP : rows.stop // GROUP]


class RankedCells(NamedTuple):
    rows: ndarray
    outputs: ndarray
    ranks: ndarray  # among the cells of its output, from 0
    curvatures: ndarray  # the row's weight * p (1 - p)


def heaviest_cells(values: ndarray, totals: ndarray, least: float, most: int) -> RankedCells:
    """Up to `most` for each output, with curvatures over `least`. `totals` are over all cells."""
    p, masses = values[:, -CACHED_TOTALS - len(totals) : -CACHED_TOTALS], values[:, -1]
    floors = np.maximum(least, totals / (SHORTLIST * most + 1))
    possible = p > (floors / masses.max()).clip(max=1).astype(FLOAT32)[:, None]
    groups, outputs, lanes = np.unravel_index(np.flatnonzero(possible), p.shape)
    p = p[groups, outputs, lanes].astype(float)
    curvatures = masses[groups, lanes] * p * np.where(p > 0.5, values[groups, -2, lanes], 1 - p)
    [heavy] = (curvatures > floors[outputs]).nonzero()
    heavy = heavy[np.lexsort((-curvatures[heavy], outputs[heavy]))]
    ranks = np.arange(len(heavy)) - outputs[heavy].searchsorted(outputs[heavy])
    heavy, ranks = heavy[ranks < most], ranks[ranks < most]
    rows = groups[heavy] * GROUP + lanes[heavy]
    return RankedCells(rows, outputs[heavy], ranks, curvatures[heavy])
