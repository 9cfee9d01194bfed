"""Projects directions onto those that keep some classes tied in each row."""

from collections.abc import Callable

import numpy as np

from ..._compiled import FLOAT64
from ..._data.classes import open_classes
from ..._data.dense import EPSILON, dot
from ..._data.shard import Data, Shard
from ..ladder import Ladder
from ..preconditioners import Inverse
from ..steps import conjugate_gradients, models_gain
from .margins import Candidate, Judge, loss_of, margin_blocks

SOLVES = 12  # in one projection; each gains about six digits
ONLY_OWN = -1.0  # as a cutoff, this closes every class that has no target


class Ties:
    """Rows whose targets are the classes to tie.

    With no other classes open, their Hessian is 0 along just the directions that hold the ties,
    and is as well conditioned as X allows.
    """

    inverse: Inverse  # the preconditioner, which also says which directions are near each other

    def __init__(self, judge: Judge, data: Data) -> None:
        self.judge, self.data, self.may_climb = judge, data, True
        objective = self.objective = loss_of(data, judge.objective)
        self.point = objective.relaxed(objective.evaluate(np.zeros(objective.shape)), ONLY_OWN)
        squares = objective.mass * np.append(objective.squares, 1)[:, None] / data.n_classes
        self.metric = np.where(squares > 0, squares, 1) * np.ones(objective.shape)
        self.ladder = Ladder(objective, FLOAT64)
        for climb in self.ladder.climbs:
            climb.spent = 30 * self.ladder.pass_cost  # which it would take without matrices
        self._climb()

    def with_margins_below(self, candidate: Candidate, limit: float) -> "Ties":
        return Ties(self.judge, self.data.map(_with_margins_below, candidate, limit))

    def steepest(self, slope: np.ndarray) -> np.ndarray | None:
        """The direction that goes up a slope fastest while it holds the ties, if any does."""
        direction = self.project(lambda: self.inverse(slope), 1e-10)
        if direction is None or dot(slope, direction) <= 1e-13 * dot(abs(slope), abs(direction)):
            return None  # or else it only moves a pool's classes at once
        return direction

    def project(self, start: Callable[[], np.ndarray], share: float) -> np.ndarray | None:
        """The nearest direction that holds the ties, unless under this share of it is left."""
        objective, effects, direction = self.objective, self.judge.effects, None
        for _ in range(SOLVES):
            if self.may_climb and any(each.next_cost <= each.spent for each in self.ladder.climbs):
                self._climb()
                direction = None
            if direction is None:
                direction = start()
                least = share * effects(direction).max()
            point = self.point._replace(gradient=objective.hessian_times(self.point, direction))
            # Past the logits' own rounding the equations have no solution, and CG would run wild.
            noise = (EPSILON / 4) ** 2 * dot(self.metric, direction**2)
            step = conjugate_gradients(
                objective, point, self.ladder, self.inverse, noise, models_gain, 1e-12
            )
            direction = direction + step.direction
            size = effects(direction).max()
            if not size > least:
                return None
            if step.gain < 4 * noise and effects(step.direction).max() < 1e-11 * size:
                break
        return direction

    @property
    def n_passes(self) -> float:
        return self.ladder.main.spent / self.ladder.pass_cost

    def _climb(self) -> None:
        self.ladder.update(self.point)
        self.ladder.main.fresh = False  # so that it does not pass for the Hessian's own inverse
        self.inverse = self.ladder.inverse(1e-8 * self.metric)


def _with_margins_below(shard: Shard, candidate: Candidate, limit: float) -> Shard:
    """With these tied too. The limit is in units of a tie."""
    assert shard.targets.table is not None
    table = shard.targets.table.copy()
    for stored, margins, tie, _ in margin_blocks(shard, candidate):
        table[stored] |= (margins <= limit * tie) & open_classes(shard, stored)
    return Shard(shard.rows, shard.targets._replace(table=table), shard.n_classes, shard.budget)
