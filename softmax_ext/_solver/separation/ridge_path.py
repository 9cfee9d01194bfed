"""The model to return where there is no optimum: the end of a path of ever weaker ridges.

Newton's method runs off along whichever direction separates the classes first, and that fits new
rows badly. A vanishing ridge tends to the separation with the widest margin. New rows gain nothing
from the far end of that path, so it stops once each row is either right or as near as it will get.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from ..._compiled import FLOAT64
from ..._data.classes import offsets_of
from ..._data.shard import Shard
from ..._functions.softmax import softmax
from ..ladder import Ladder
from ..newton import Iterate, minimise
from ..objective import Objective
from ..steps import FIRST_DAMPING, conjugate_gradients, never_enough
from .margins import scored_blocks

LONGEST = 30  # ridges on a path
# Losses are in units of a row of average weight.
NEGLIGIBLE = 0.003


def ridge_path(
    ridged: Callable[[float], Objective], unridged: Objective, theta: np.ndarray
) -> Iterator[Iterate]:
    """Each step from the featureless model, with its loss as its value."""
    variances = unridged.design.columns.spread(unridged.fit_intercept)[1] / ridged(1.0).ridges
    ridge = 1e-3 * unridged.mass * float(np.median(variances[variances > 0]))
    for stage in range(LONGEST):
        objective, start = ridged(ridge).untangled(), theta
        point = objective.evaluate(theta, 0 if stage else FIRST_DAMPING)
        value, penalty = point.value, point.value - point.loss
        for theta, lower, *_ in islice(minimise(objective, point, min(1e-6, 1e-4 / value)), 25):
            fall, value, penalty = value - lower, lower, objective.penalty.value(theta[:-1])
            yield Iterate(theta, value - penalty)
            if fall < max(penalty, NEGLIGIBLE) / 30:
                break
        # A few separated rows may as well be sure. Many would be learnt by heart.
        sure = 1 - min(max(penalty / 30, 0.01), 0.5)
        n_unsure, moved = _unsure_rows(unridged, theta, theta - start, sure)
        can_learn_anything = theta.size > unridged.data.n_rows and sure == 0.5
        if n_unsure <= (unridged.data.n_rows / 100 if can_learn_anything else 0):
            return
        resting = moved < 0.3 or penalty < NEGLIGIBLE
        if resting and not _has_more_to_learn(unridged, theta, sure):
            return
        if moved < 0.3:  # until the ridge lets small columns in
            ridge /= 1000
        else:
            ridge /= 8 if penalty > value / 10 else 50


def _has_more_to_learn(unridged: Objective, theta: np.ndarray, sure: float) -> bool:
    """Whether a step with no ridge at all would move a row that is not yet sure."""
    point, ladder = unridged.evaluate(theta), Ladder(unridged, FLOAT64)
    ladder.main.spent = 10 * ladder.pass_cost
    ladder.update(point)
    ridges = 1e-12 * np.outer(np.append(unridged.squares, 1), point.variances)
    step = conjugate_gradients(
        unridged, point, ladder, ladder.inverse(ridges), 0, never_enough, 1e-3
    )
    if step.gain < NEGLIGIBLE:
        return False
    return _unsure_rows(unridged, theta, unridged.basis.as_move(step.direction), sure)[1] > 0.03


def _unsure_rows(
    unridged: Objective, theta: np.ndarray, move: np.ndarray, sure: float
) -> tuple[int, float]:
    """How many own classes are less than `sure`, and the most that a move changes their log."""
    return unridged.design.data.gather(
        _unsure_in_shard, theta, move, sure, merge=lambda a, b: (a[0] + b[0], max(a[1], b[1]))
    )


def _unsure_in_shard(
    shard: Shard, theta: np.ndarray, move: np.ndarray, sure: float
) -> tuple[int, float]:
    count, largest = 0, 0.0
    blocks = zip(scored_blocks(shard, theta), scored_blocks(shard, move), strict=True)
    for (rows, logits, own), (_, changes, _) in blocks:
        shares = softmax(logits + offsets_of(shard, rows.positions))
        changes -= (shares * changes).sum(axis=1, keepdims=True)
        unsure = changes[own & (shares < sure)]
        count, largest = count + len(unsure), np.abs(unsure).max(initial=largest)
    return count, largest
