"""Where a smooth search begins. On tall data, its first steps are taken on a few of the rows."""

import numpy as np

from ..._compiled import FLOAT64
from ..._data.columns import class_masses
from ..._data.shard import Shard
from ..costs import SMALL, pass_cost
from ..newton import minimise
from ..objective import Objective
from ..point import Point
from ..steps import FIRST_DAMPING, damping_for

FEWEST, ENOUGH = 3, 16  # rows for each coefficient
LEAST_SHARE, MOST_SHARE = 1 / 16, 1 / 6  # at which six steps cost as much as one on all rows
ROUNDS = 10  # that a pass on a cluster must outlast, since the few rows need rounds too
RARE = 0.25  # of the mean class's mass. A class with less is drawn as if it had this.
SEED = 0x5EED_F00D  # unlikely to be the one that made the user's own data


def head_start(
    objective: Objective, origin: np.ndarray, masses: np.ndarray, ceiling: float
) -> Point:
    """The origin, whose value is the ceiling, or a lower point. `masses` are the classes'."""
    data = objective.data
    curvature = objective.scale * masses.max() / 4
    rough = objective.may_be_rough(objective.step_precision(curvature, FIRST_DAMPING))
    share = min(max(ENOUGH * origin.size / data.n_rows, LEAST_SHARE), MOST_SHARE)
    slow = pass_cost(objective, FLOAT64) > max(SMALL, ROUNDS * data.latency)
    tall = share * data.n_rows >= FEWEST * origin.size
    # A few rows say little about those with outliers, which then cost more steps than they save.
    if tall and slow and data.resident and not objective.has_stiff_features:
        rows = data.map(_few_rows, share, masses, masses.sum() / data.n_rows)
        few_masses = rows.gather(class_masses)
        scale = objective.scale * masses.sum() / few_masses.sum()
        few = Objective(objective.design._replace(data=rows, scale=scale), objective.penalty)
        # Each coefficient fits half a unit of the few rows' noise, and loses as much on the rest.
        noise = origin.size / 2 * few.mass / few.data.n_rows
        theta, value = _descend(few, head_start(few, origin, few_masses, ceiling), noise)
        point = objective.evaluate(theta, damping_for(noise / value), rough)
        if point.value <= ceiling:
            return point
    return objective.evaluate(origin, FIRST_DAMPING, rough)


def _descend(few: Objective, start: Point, noise: float) -> tuple[np.ndarray, float]:
    """Until a step gains little but noise, or learns the rows by heart."""
    theta, value = start.theta, start.value
    for iterate in minimise(few, start, noise / value / 100):
        if iterate.value < 2 * noise:
            break
        theta, value, fall = iterate.theta, iterate.value, value - iterate.value
        if fall < 2 * noise:
            break
    return theta, value


def _few_rows(shard: Shard, share: float, masses: np.ndarray, mean_weight: float) -> Shard:
    """About this share of the rows, drawn by their weight, and weighted in proportion to all."""
    rng, rates = np.random.default_rng(SEED), _rates(shard, masses, mean_weight)
    if rates is None:  # one row from each run, which takes no pass over them all
        run = min(round(1 / share), shard.n_rows)
        drawn = np.arange(0, shard.n_rows - run + 1, run)
        drawn += rng.integers(run, size=len(drawn))
    else:
        rates[0] = 1 / share  # so that even a small chunk keeps a row
        [drawn] = (rng.random(shard.n_rows) < share * rates).nonzero()
    stored = drawn if shard.rows.chosen is None else shard.rows.chosen[drawn]
    rows = shard.rows._replace(chosen=stored, by_column=None)
    if rates is None:
        return shard.with_rows(rows)
    given, weights = shard.targets.sample_weight, np.zeros(rows.n_stored)
    weights[stored] = (1 if given is None else given[stored]) / (share * rates[drawn]).clip(max=1)
    return Shard(rows, shard.targets._replace(sample_weight=weights), shard.n_classes, shard.budget)


def _rates(shard: Shard, masses: np.ndarray, mean_weight: float) -> np.ndarray | None:
    """Each row's chance over the usual one, unless all are alike."""
    rates = None if shard.row_weights is None else shard.weights_in_use / mean_weight
    if shard.targets.labels is None or masses.min() >= RARE * masses.mean():
        return rates
    boosts = np.maximum(RARE * masses.mean() / masses.clip(1e-300), 1)
    boosts = boosts[shard.in_use(shard.targets.labels)]
    return boosts if rates is None else rates * boosts
