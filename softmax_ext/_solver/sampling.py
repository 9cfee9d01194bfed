"""Chooses how many cells, or (row, class) pairs, stand for the Hessian in each Newton step.

With m cells for each of its dimensions, a sampled step leaves a few parts in m of the gap. No
sample is trusted: it grows when its steps fall short, until the exact Hessian is as cheap.
"""

import math

import numpy as np

from .._compiled import FLOAT64
from .._data.sample import Chances
from .costs import SMALL, cell_cost, pass_cost
from .objective import Objective
from .point import Point
from .steps import Step

# These did as well as their halves and doubles, on tables, images and embeddings.
FEWEST, USUAL = 4, 16  # cells for each dimension
CHEAP = 1 / 8  # of an exact product's cost: a smaller sample saves nothing that matters
WORTH = 0.6  # and the most that repays the further steps
FLOOR = 0.25  # on a cell's chance, as a share of the mean
GROWTH = 3
CELL_BYTES, ROW_BYTES = 28, 72  # with the room for drawing them. A row has two cells or more.


class Sampler:
    def __init__(self, objective: Objective, allowed: bool) -> None:
        # A draw takes a round of its own, which a small pass on a cluster would not repay.
        large = pass_cost(objective, FLOAT64) > max(SMALL, 4 * objective.data.latency)
        self.usable = allowed and large and not objective.data.sparse
        self.objective, self.growth, self.n_draws, self.last_gain = objective, 1.0, 0, math.inf

    def sampled(self, point: Point, dtype: np.dtype) -> Point:
        """The point, with a sample if one is worth having."""
        if not self.usable:
            return point
        objective, data = self.objective, self.objective.data
        # A class's dimensions are those in which its curvature outweighs the ridge.
        variances = np.resize(point.variances, data.n_classes)
        curvatures = np.outer(variances, objective.variance)
        dimensions = 1 + (curvatures / (curvatures + objective.ridges)).sum(axis=1)
        saved = pass_cost(objective, dtype) - 2 * data.latency  # a round is needed either way
        as_exact = saved / cell_cost(objective, dtype)  # in cells
        most = min(WORTH * as_exact, self._room())
        each = self.growth * max(USUAL, CHEAP * as_exact / dimensions.sum())
        # Where it is memory that is short, a smaller sample still beats the exact Hessian.
        least = self.growth * FEWEST if most < WORTH * as_exact / 2 else each
        while each >= least:
            self.n_draws += 1
            rates, floor = each * dimensions / variances, FLOOR * each * dimensions.mean()
            chances = Chances(rates, min(floor / data.n_rows, 1), most / data.n_rows, self.n_draws)
            if sample := data.sample(point.at, chances, objective.standard):
                return point._replace(sample=sample)
            each /= 2
        return point

    def _room(self) -> float:
        """The cells that fit in memory."""
        budget, n_rows = self.objective.budget, self.objective.data.n_rows
        return max(
            budget / (CELL_BYTES + ROW_BYTES / 2), (budget - ROW_BYTES * n_rows) / CELL_BYTES
        )

    def judge(self, point: Point, step: Step, moved: Point | None, proof_failed: bool) -> None:
        """After each step."""
        if point.sample is None:
            return
        kept = step.kept(point, moved)
        # With hardly a boost, a step falls a little short by Newton's own fault. If it falls far
        # short, it has woken cells whose chances were next to nothing.
        short = kept < (0.6 if point.boost > 2 else 0.3)
        slow = self.last_gain / 4 < step.gain < 1e-4 * point.value
        if poor := short or slow or proof_failed:
            self.growth *= GROWTH**2 if kept < 0.2 else GROWTH
        self.last_gain = math.inf if poor or point.at.damping else step.gain
