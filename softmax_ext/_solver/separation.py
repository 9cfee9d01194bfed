"""Finds directions in which an unpenalised loss falls for ever.

Along such a direction no row's own class loses to another, and some row's gains. Guesses at one
come from three sources, cheapest first, and none is believed until every row has been checked.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._compiled import FLOAT64, linear
from .._data import Shard
from .._rows import Rows
from .newton import minimise
from .objective import Objective, Point
from .preconditioners import Ladder
from .steps import FIRST_DAMPING, conjugate_gradients, never_enough

# As shares of the sum of a logit's |terms|: the margin that counts as a tie, and as a win.
TIE, WIN = 1e-12, 1e-9
FEW = 5  # columns or classes that are worth naming
LOGITS = 0  # the kernels' mode


class Separation(NamedTuple):
    features: np.ndarray  # those that the direction uses, the weightiest first
    classes: np.ndarray  # of any two classes that it parts in some row, one is here


class Lookout:
    """Searches when a fit shows the signs, and remembers what it found."""

    def __init__(self) -> None:
        self.found: Separation | None = None
        self.last_value, self.next_search = math.inf, 10

    def __call__(self, objective: Objective, point: Point, n_steps: int, stuck: bool) -> bool:
        plunging, self.last_value = point.value < 0.6 * self.last_value, point.value
        thorough = stuck or n_steps >= self.next_search
        if thorough:
            self.next_search = n_steps + 3 + n_steps // 3
        guesses: list[Iterator[np.ndarray]] = []
        if n_steps == 0:
            guesses.append(_by_single_columns(objective))
        if thorough or (plunging and n_steps > 2):
            guesses.append(_by_single_classes(objective, point))
        if thorough:
            guesses.append(_by_projection(objective, point))
        for source in guesses:
            for direction in source:
                if (found := _check(objective, direction)) is not None:
                    self.found = found
                    return True
        return False


def simplest(objective: Objective, start: np.ndarray, found: Separation) -> Separation:
    """A separation by just the weightiest columns of one that was found, if there is one."""
    for count in range(1, min(len(found.features), FEW + 1)):
        features, lookout = np.sort(found.features[:count]), Lookout()
        part = objective.select(features)
        point = part.evaluate(start[np.append(features, -1)], FIRST_DAMPING)
        for _ in zip(range(40), minimise(part, point, 1e-6, lookout), strict=False):
            pass
        if lookout.found is not None:
            return lookout.found._replace(features=features[lookout.found.features])
    return found


# Guesses, in the objective's basis.


def _by_single_columns(objective: Objective) -> Iterator[np.ndarray]:
    """A class whose rows all have a column's least value, or its greatest, as with a rare flag."""
    columns, n_classes = objective.columns, objective.data.n_classes
    gradient = objective.evaluate(np.zeros(objective.shape)).gradient[:-1]
    gradient = np.c_[-gradient, gradient] if n_classes == 2 else gradient
    masses = objective.scale * objective.data.gather(Shard.class_masses)
    sums = objective.mass / n_classes * columns.mean[:, None] - gradient
    direction = np.zeros((len(sums) + 1, n_classes))
    for end, sign in (columns.low, -1), (columns.high, 1):
        spread = objective.mass * np.abs(columns.mean - end)
        usable = (spread > 0) & (objective.fit_intercept | (end == 0))
        flat = np.abs(sums - np.outer(end, masses)) < 1e-11 * spread[:, None]
        weights = sign * (flat & usable[:, None]) / np.where(usable, columns.extent, 1)[:, None]
        direction[:-1] += weights
        direction[-1] -= np.einsum("jk,j->k", weights, end)
    if direction.any():
        yield direction[:, 1:] - direction[:, :1] if n_classes == 2 else direction


def _by_single_classes(objective: Objective, point: Point) -> Iterator[np.ndarray]:
    """The point itself; and its classes whose own rows all score above every other row."""
    theta = point.at.theta
    yield theta
    if objective.fit_intercept and objective.shape[1] > 1:
        lowest, highest = objective.data.gather(_score_ranges, theta, merge=np.minimum) * [
            [1],
            [-1],
        ]
        if (parted := lowest > highest).any():
            direction = theta * parted
            direction[-1, parted] -= (lowest + highest)[parted] / 2
            yield direction


def _by_projection(objective: Objective, point: Point) -> Iterator[np.ndarray]:
    """The point, less all that it takes to tie the classes in each row that is in any doubt.

    Far out along a direction, only the ties and the losing rows have curvature. So the direction
    is in turn stretched, and projected onto the null space of the Hessian there.
    """
    direction, (heft, extent, *_) = point.at.theta, objective.sizes(point, measured=True)
    ridges = np.repeat(1e-9 * heft[:, None] ** 2 + 1e-200, objective.shape[1], axis=1)
    own, ladder = np.abs(direction).max(axis=1, keepdims=True), Ladder(objective, FLOAT64)
    for stretch in 16, 4, 4, 4, 4, 4:
        direction, own = stretch * direction, stretch * own
        far = objective.evaluate_in_basis(direction, FIRST_DAMPING)
        far = far._replace(gradient=objective.hessian_times(far, direction))
        ladder.main.spent = max(ladder.main.spent, 100 * ladder.pass_cost)
        ladder.update(far)
        step = conjugate_gradients(
            _Ridged(objective, ridges), far, ladder, ladder.inverse(ridges), 0, never_enough, 1e-24
        )
        direction = direction + step.direction
        # What is left of the finite part would break ties in rows where nothing else counts.
        clean = direction.copy()
        if objective.shape[1] > 1:
            clean -= np.sort(direction, axis=1)[:, objective.shape[1] // 2, None]
        negligible = np.abs(clean) * np.maximum(extent, 1 / own.clip(1e-300)[:, 0])[:, None] < 1e-7
        clean[negligible | (np.abs(clean) < 1e-9 * own)] = 0
        if not clean.any():
            return
        yield clean


class _Ridged:
    def __init__(self, objective: Objective, ridges: np.ndarray) -> None:
        self.objective, self.ridges = objective, ridges

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        product = self.objective.hessian_times(point, direction)
        product[:-1] += self.ridges[:-1] * direction[:-1]
        product[-1] += self.ridges[-1] * direction[-1] * self.objective.fit_intercept
        return product


# The check.


def _check(objective: Objective, direction: np.ndarray) -> Separation | None:
    merge = partial(_unless_none, np.logical_or)
    parted = objective.data.gather(_parted_classes, direction, merge=merge)
    if parted is None or not parted.any():
        return None
    parted, classes = parted | parted.T, []
    while parted.any():
        classes.append(int(parted.sum(axis=1).argmax()))
        parted[classes[-1]] = parted[:, classes[-1]] = False
    coef, columns = objective.as_move(direction)[:-1], objective.given[1]
    spans = np.abs(coef[:, 0]) if coef.shape[1] == 1 else np.ptp(coef, axis=1)
    weights = spans * np.sqrt(columns.spread(objective.fit_intercept)[1])
    features = np.argsort(-weights, kind="stable")[
        : np.count_nonzero(weights > WIN * weights.max())
    ]
    return Separation(features, np.sort(classes) if len(parted) > 2 else np.arange(2))


def _unless_none(merge: np.ufunc, a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    return None if a is None or b is None else merge(a, b)


def _scored_blocks(
    shard: Shard, theta: np.ndarray
) -> Iterator[tuple[Rows, np.ndarray, np.ndarray]]:
    """Rows that have weight, their logits, and which classes are their own."""
    labels, table, _, class_weight, *_ = shard.targets
    stored = np.arange(shard.n_rows) if shard.rows.chosen is None else shard.rows.chosen
    if shard.row_weights is not None:
        stored = stored[shard.row_weights[stored] > 0]
    if labels is not None:
        stored = stored[labels[stored] >= 0]
    step = 1 + 2**19 // int(shard.per_row + shard.n_classes)
    for start in range(0, len(stored), step):
        chosen = stored[start : start + step]
        rows = shard.rows._replace(chosen=chosen, by_column=None)
        logits = np.zeros((len(chosen), shard.n_classes))
        outputs = logits[:, -theta.shape[1] :]
        linear[FLOAT64].predict(LOGITS, rows, theta[:-1].T, theta[-1], shard.n_classes, outputs)
        if labels is not None:
            own = labels[chosen, None] == np.arange(shard.n_classes)
        else:
            own = (table[chosen] > 0) & (True if class_weight is None else class_weight > 0)
        yield rows, logits, own


def _score_ranges(shard: Shard, theta: np.ndarray) -> np.ndarray:
    """Each class's lowest logit in its own rows, and minus its highest in any other's."""
    ranges = np.full((2, shard.n_classes), math.inf)
    for _, logits, own in _scored_blocks(shard, theta):
        others = own.sum(axis=1, keepdims=True) > own
        np.minimum(ranges[0], logits.min(axis=0, where=own, initial=math.inf), out=ranges[0])
        np.minimum(ranges[1], -logits.max(axis=0, where=others, initial=-math.inf), out=ranges[1])
    return ranges


def _parted_classes(shard: Shard, direction: np.ndarray) -> np.ndarray | None:
    """[k, m] says whether class k beats m in a row of its own. None if a row's own class loses."""
    parted, sizes = np.zeros((shard.n_classes,) * 2, bool), np.abs(direction).max(axis=1)
    for rows, logits, own in _scored_blocks(shard, direction):
        if rows.sparse:
            terms = abs(rows.matrix()[rows.chosen]) @ sizes[:-1]
        else:
            terms = np.einsum("ij,j->i", np.abs(rows.take(slice(None))), sizes[:-1])
        terms = terms[:, None] + sizes[-1]
        margins = logits.min(axis=1, where=own, initial=math.inf, keepdims=True) - logits
        if not (margins >= -TIE * terms).all():
            return None
        winners, losers = np.nonzero(margins > WIN * terms)
        parted[own.argmax(axis=1)[winners], losers] = True
    return parted
