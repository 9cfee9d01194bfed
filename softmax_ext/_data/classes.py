"""Which classes each row has, and which are open to it."""

import math

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .layout import by_class
from .shard import Shard

FIRST_ROWS = 256  # which usually show that all classes meet
MOST_CELLS = 2**17  # in a block of rows, to stay in cache


def weighted_rows(shard: Shard, among: ndarray | None = None) -> ndarray:
    """The positions, among the stored rows, of those in use that have some weight."""
    stored = shard.rows.positions if among is None else among
    if shard.row_weights is not None:
        stored = stored[shard.row_weights[stored] > 0]
    labels = shard.targets.labels
    return stored if labels is None else stored[labels[stored] >= 0]


def few_weighted_rows(shard: Shard, most: int) -> Rows:
    """Evenly spaced."""
    stored = weighted_rows(shard)
    return shard.rows._replace(chosen=stored[:: 1 + len(stored) // most])


def own_classes(shard: Shard, stored: ndarray) -> ndarray:
    """Which classes have weight in each of these rows."""
    targets = shard.targets
    labels, table, class_weight = targets.labels, targets.table, targets.class_weight
    if labels is not None:
        return labels[stored, None] == np.arange(shard.n_classes)
    assert table is not None
    return (table[stored] > 0) & (True if class_weight is None else class_weight > 0)


def first_own_class(shard: Shard, stored: ndarray) -> ndarray:
    labels = shard.targets.labels
    return own_classes(shard, stored).argmax(axis=1) if labels is None else labels[stored]


def offsets_of(shard: Shard, stored: ndarray) -> ndarray:
    """Those of every class in these rows, which are 0 if there is no offset."""
    offset = shard.targets.offset
    if offset is None:
        return np.broadcast_to(0.0, (len(stored), shard.n_classes))
    return by_class(offset[stored])


def open_classes(shard: Shard, stored: ndarray) -> ndarray:
    return offsets_of(shard, stored) > -math.inf


def closings(shard: Shard) -> ndarray | None:
    """An offset that closes the same classes of every stored row, and is otherwise 0."""
    offset = shard.targets.offset
    if offset is None or offset.min() > -math.inf:
        return None
    return np.where(by_class(offset) > -math.inf, np.float16(0), np.float16(-math.inf))


def victories(shard: Shard, counted: ndarray) -> ndarray:
    """[k, m] is whether a row has class k while m is open to it, for the classes that are counted.

    A victory is left out if a chain of those that are found already leads there and back.
    """
    won = np.zeros((shard.n_classes, shard.n_classes), bool)
    unlinked = np.outer(counted, counted) & ~np.eye(len(won), dtype=bool)
    positions, start, size = shard.rows.positions, 0, FIRST_ROWS
    while start < len(positions) and unlinked.any():
        stored = weighted_rows(shard, positions[start : start + size])
        start, size = start + size, min(8 * size, FIRST_ROWS + MOST_CELLS // len(won))
        firsts = first_own_class(shard, stored)
        if len(cells := np.flatnonzero(unlinked.take(firsts, 0) & open_classes(shard, stored))):
            rows, others = np.divmod(cells, len(won))
            # A row with both classes, as a table may have, is a victory each way.
            shared = own_classes(shard, stored).take(cells)
            won[firsts[rows], others] = won[others[shared], firsts[rows[shared]]] = True
            pools = mutually_linked(won)
            unlinked &= pools != pools[:, None]
    return won


def mutually_linked(links: ndarray) -> ndarray:
    """A number for each class, which it shares with those that links lead to and back from."""
    both = (links & links.T) | np.eye(len(links), dtype=bool)
    lowest = both.argmax(axis=1)
    if not (links & (lowest != lowest[:, None])).any():  # as is usual, and far quicker to see
        return lowest
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(csr_array(links), connection="strong")[1]


def within_pools(shard: Shard, pools: ndarray) -> Shard:
    """With each row closed to the classes outside its own pool."""
    stored = np.arange(shard.rows.n_stored)
    inside = pools == pools[first_own_class(shard, stored), None]
    offset = np.where(inside, offsets_of(shard, stored), -math.inf)
    return Shard(shard.rows, shard.targets._replace(offset=offset), shard.n_classes, shard.budget)
