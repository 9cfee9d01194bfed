"""Finds directions in which an unpenalised loss falls for ever, and the columns to blame.

Single columns are judged exactly. Other directions are guessed from the fit, cheapest first, and
none is believed until every row has been checked.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..._data.classes import own_classes, weighted_rows
from ..._data.columns import lightest_target
from ..._data.shard import Shard
from ..basis import AS_GIVEN
from ..newton import minimise
from ..objective import Objective
from ..point import Point
from ..steps import FIRST_DAMPING
from .guesses import by_single_classes, by_ties
from .margins import (
    Judge,
    loss_of,
    row_blocks,
    spans,
    values_of,
    with_own_classes,
)

FEW = 5  # columns or classes that are worth naming
LARGE = 2000  # coefficients
CRAWLING = 30  # steps, which few fits need


class Separation(NamedTuple):
    features: np.ndarray  # to blame, the weightiest first
    classes: np.ndarray  # that they part from others
    n_wins: int = 0  # of rows over classes; 0 if each of the features separates on its own


class Lookout:
    """Searches when a fit shows the signs, and remembers what it found."""

    def __init__(self) -> None:
        self.found: Separation | None = None
        self.judge: Judge | None = None
        self.values: list[float] = []
        self.tried_alone: set[int] = set()
        self.next_search = 10  # most fits end within this many steps
        self.begun = self.settled = self.was_stuck = False

    def __call__(self, objective: Objective, point: Point, n_steps: int, stuck: bool) -> bool:
        self.values.append(point.value)
        if self.judge is None or self.judge.objective is not objective:
            self.judge, self.was_stuck = Judge(objective), False
        due = n_steps >= self.next_search or (stuck and not self.was_stuck)
        if due:
            self.next_search, self.was_stuck = n_steps + 3 + n_steps // 3, stuck
        plunging = n_steps > 2 and point.value < self.values[-2] / 1.5
        # A column that repeats others in all but a light row is, to the fit, just rounding errors.
        tangled = n_steps == 0 and objective.basis is not AS_GIVEN
        if (due or plunging or tangled) and not self.settled:
            self.found = self._look(self.judge, point, due, stuck)
        return self.found is not None

    def _look(self, judge: Judge, point: Point, due: bool, stuck: bool) -> Separation | None:
        objective = judge.objective
        if not self.begun:
            self.begun = True
            if found := _by_single_columns(objective):
                return found
            if _has_light_targets(objective):
                self.settled = True
                return _search(_unweighted(objective))
        found = _first_sound(judge, by_single_classes(objective, point))
        if found is None and (due or point.value < self.values[0] / 50):
            found = self._by_surest_class(objective, point)
        if found is None and due:
            # Separated rows lose most of their loss in a step, so none has much more than that.
            doubt = 1e-7 * point.value if stuck else min(10 * (self.values[-2] - point.value), 0.02)
            found = _first_sound(judge, by_ties(judge, point, doubt, exhaustive=stuck))
        return found

    def _by_surest_class(self, objective: Objective, point: Point) -> Separation | None:
        """One class against the rest, which is far easier than a large or a crawling problem."""
        classes = point.variances.argsort(kind="stable").tolist()
        if len(self.values) < CRAWLING:
            classes = classes[:1] if point.theta.size >= LARGE else []
        surest = next((k for k in classes if k not in self.tried_alone), None)
        if objective.shape[1] == 1 or surest is None:
            return None
        self.tried_alone.add(surest)
        found = _search(_unweighted(objective, surest))
        if found is None:
            return None
        # A flag on a row of any other class would part this one too, so ask which is to blame.
        fewer = len(found.features) <= min(2 * FEW, objective.data.n_features - 1)
        if fewer and (whole := _search_in(objective, found.features)):
            return whole
        return found._replace(classes=np.array([surest]))


def _first_sound(judge: Judge, directions: Iterator[np.ndarray]) -> Separation | None:
    for direction in directions:
        if (wins := judge.wins(direction)) is not None:
            features = _features_used(judge.objective, direction)
            return Separation(features, _classes_parted(wins), int(wins.sum()))
    return None


def simplest(objective: Objective, found: Separation) -> Separation:
    """The same separation, by as few of its weightiest columns as can make it."""
    while found.n_wins and len(found.features) > 2:
        fewer = _search_in(objective, found.features[: min(len(found.features) - 1, FEW)])
        if fewer is None or (len(found.features) <= 2 * FEW and 0 < fewer.n_wins < found.n_wins):
            break
        found = fewer
    return found


def search_columns(objective: Objective, features: np.ndarray) -> Separation | None:
    """The simplest separation by these columns alone, if they make one."""
    found = _search_in(objective, features)
    return found and simplest(objective, found)


def _search_in(objective: Objective, features: np.ndarray) -> Separation | None:
    features = np.sort(features)
    found = _search(objective.select(features))
    return found and found._replace(features=features[found.features])


def _search(objective: Objective) -> Separation | None:
    """By a fit of its own."""
    lookout, start = Lookout(), np.zeros(objective.shape)
    steps = minimise(objective, objective.evaluate(start, FIRST_DAMPING), 1e-6, lookout)
    for _ in islice(steps, 100):
        pass
    return lookout.found


def _has_light_targets(objective: Objective) -> bool:
    """Whether the fit could overlook some rows. They can make or break a separation even so."""
    lightest = objective.data.gather(lightest_target, merge=min)
    return objective.scale * lightest < 1e-3


def _unweighted(objective: Objective, alone: int | None = None) -> Objective:
    return loss_of(objective.design.data.map(with_own_classes, alone), objective).untangled()


def _by_single_columns(objective: Objective) -> Separation | None:
    """Columns with a value that each class lies wholly above or below, or on, as with a flag."""
    if objective.design.offset.closes:  # the classes on either side may never meet
        return None
    ranges = objective.design.data.gather(_class_ranges, merge=np.minimum)
    ranges[np.isinf(ranges)] = 0  # a class of no weight, which only a fit with no intercept keeps
    lows, highs = ranges[0], -ranges[1]
    order = np.lexsort((highs, lows), axis=0)
    below = np.maximum.accumulate(np.take_along_axis(highs, order, 0))[:-1]
    above = np.take_along_axis(lows, order, 0)[1:]
    # A cut after each class in that order lies between `below` and `above`.
    below = below if objective.fit_intercept else np.where(below <= 0, 0, math.inf)
    cuts = (below <= above) & ((lows.min(axis=0) < below) | (highs.max(axis=0) > below))
    cuts[1:] &= ~cuts[:-1] | (below[1:] != below[:-1])
    places, features = np.nonzero(cuts)
    if not len(features):
        return None
    values = below[places, features]
    under, over = lows[:, features] < values, highs[:, features] > values
    # Name the classes that leave the value, or those that keep to it, or one side, if fewer.
    sides = np.stack([over | under, ~(over | under)])
    sides = np.where(sides[1].any(axis=0), sides, [over, under])
    named = np.where(2 * sides[0].sum(axis=0) <= len(lows), *sides).any(axis=1)
    return Separation(np.unique(features), np.flatnonzero(named | (len(named) == 2)))


def _class_ranges(shard: Shard) -> np.ndarray:
    """Each class's least value of each column, and minus its greatest."""
    ranges = np.full((2, shard.n_classes, shard.n_features), math.inf)
    stored = weighted_rows(shard)
    for k, members in enumerate(own_classes(shard, stored).T):
        for rows in row_blocks(shard, stored[members]):
            values = values_of(rows)
            for bound, least in zip(ranges, (values.min(axis=0), -values.max(axis=0)), strict=True):
                np.minimum(
                    bound[k], least.toarray().ravel() if rows.sparse else least, out=bound[k]
                )
    return ranges


def _features_used(objective: Objective, direction: np.ndarray) -> np.ndarray:
    """The weightiest first."""
    variances = objective.design.columns.spread(objective.fit_intercept)[1]
    weights = spans(objective.basis.as_move(direction))[:-1] * np.sqrt(variances)
    return np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 1e-9 * weights.max())]


def _classes_parted(wins: np.ndarray) -> np.ndarray:
    """Few classes that between them have a part in every win; or all, if each parts from each."""
    parted, classes = wins + wins.T > 0, []
    while parted.any():
        classes.append(int(parted.sum(axis=1).argmax()))
        parted[classes[-1]] = parted[:, classes[-1]] = False
    return np.sort(classes) if len(classes) < len(wins) - 1 else np.arange(len(wins))
