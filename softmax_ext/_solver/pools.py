"""Which classes compete. An offset that closes classes can part them into *pools*.

One constant can be added to all of a pool's logits without changing any probability. Where two
pools meet, the same one always wins, so the loss is least with their intercepts infinitely far
apart: that is, with each row closed to all pools but its own. A class of no weight loses to all.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._data.classes import mutually_linked, victories, within_pools
from .._data.shard import Data, Shard

NOTHING_TO_FIT = (
    "offset leaves nothing to fit: it already settles every row's class, alone or with an "
    "intercept that would grow without end. Some rows must be open to another class."
)


class Pools:
    """The pool that each output is in. The methods take arrays of (lines, outputs)."""

    def __init__(self, numbers: ndarray | None = None) -> None:
        """`numbers` count the pools from 0 up. None puts every output in one."""
        self.numbers, self.several = numbers, numbers is not None
        if numbers is not None:
            self.order, self.sizes = numbers.argsort(kind="stable"), np.bincount(numbers)
            self.starts = self.sizes.cumsum() - self.sizes

    def sums(self, values: ndarray) -> ndarray:
        """Over each output's pool, in a shape that broadcasts to that of the values."""
        if self.numbers is None:
            return values.sum(axis=1, keepdims=True)
        sums = np.add.reduceat(values.take(self.order, axis=1), self.starts, axis=1)
        return sums.take(self.numbers, axis=1)

    def centred(self, values: ndarray) -> ndarray:
        return values - self.sums(values) / self.sums(np.ones_like(values[:1]))

    def largest(self, values: ndarray) -> tuple[ndarray, ndarray]:
        """The index of each line's largest value in each pool."""
        lines = np.arange(len(values))[:, None]
        if self.numbers is None:
            return lines, values.argmax(axis=1, keepdims=True)
        order = np.lexsort((-values, np.broadcast_to(self.numbers, values.shape)))
        return lines, order[:, self.starts]


class Walkover(NamedTuple):
    """Two pools that meet."""

    winners: ndarray
    losers: ndarray


class Standings(NamedTuple):
    """For each of the user's classes."""

    live: ndarray  # whether it competes, and so has coefficients to solve for
    ranks: ndarray  # 0, or more than that of any class to which it always loses
    pools: ndarray  # a number for each pool
    walkover: Walkover | None = None  # if there is any, and so no optimum

    @property
    def live_pools(self) -> Pools:
        if not self.pools.any() or not np.ptp(self.pools[self.live]):
            return Pools()
        return Pools(np.unique(self.pools[self.live], return_inverse=True)[1])

    def contests(self, data: Data) -> Data:
        """The data with only the live classes, and each row open to only its own pool."""
        if self.walkover is not None:
            data = data.map(within_pools, self.pools)
        return data if self.live.all() else data.map(Shard.with_classes, self.live)


def find_standings(data: Data, masses: ndarray, fit_intercept: bool, closes: bool) -> Standings:
    """`closes` says whether the offset closes any class."""
    counted = masses > 0 if fit_intercept else np.ones(len(masses), bool)
    one_pool = Standings(counted, (~counted).astype(np.intp), np.zeros(len(masses), np.intp))
    if not closes:
        return one_pool
    won = data.gather(victories, counted, merge=np.logical_or)
    pools = mutually_linked(won if fit_intercept else won | won.T)
    if not np.ptp(pools[counted]):
        return one_pool
    live = np.bincount(pools)[pools] > 1
    if not live.any():
        raise ValueError(NOTHING_TO_FIT)
    winners, losers = (pools[each] for each in np.nonzero(won & (pools != pools[:, None])))
    ranks = _ranks(winners, losers, len(pools))[pools]
    ranks[~counted] = ranks.max() + 1
    if not len(winners):
        return Standings(live, ranks, pools)
    walkover = Walkover(np.flatnonzero(pools == winners[0]), np.flatnonzero(pools == losers[0]))
    return Standings(live, ranks, pools, walkover)


def _ranks(winners: ndarray, losers: ndarray, count: int) -> ndarray:
    """The length of the longest chain of defeats that ends at each. No chain is a circle."""
    ranks = np.zeros(count, np.intp)
    while (ranks[losers] <= ranks[winners]).any():
        np.maximum.at(ranks, losers, ranks[winners] + 1)
    return ranks
