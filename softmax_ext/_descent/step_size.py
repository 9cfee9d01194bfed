"""learning_rate="auto": coordinates in which one step size suits every column, and that size."""

import math
from collections.abc import Callable

import numpy as np

from .._arrays.targets import INT64, Targets
from .._compiled import FLOAT64, algebra
from .._compiled.descriptors import Metric
from .._data.shard import Columns, Position, Shard
from .trainer import Settings, Trainer

NARROW, WIDEST = 128, 1024  # features that are always decorrelated, and that can be
ADAM_RATE = 0.1


def standardise(columns: Columns, settings: Settings, sparse: bool) -> Metric:
    """Scale each column by the curvature that it can have in one batch."""
    mean, square = columns.spread(settings.fit_intercept and not sparse)
    # A rare large value makes a column far stiffer in its batch than on average.
    extreme = np.maximum(columns.high - mean, mean - columns.low)
    stiffness = square + extreme**2 / 256 + 2 * settings.rule.weight_decay
    return Metric(mean, (square > 0) / np.sqrt(stiffness + 1e-300).clip(1e-30))


def sharpness(data: Shard, metric: Metric, n_rounds: int = 6) -> float:
    """The largest eigenvalue of the standardised rows' mean square, by power iteration."""
    rows, weights = data.rows, data.row_weights
    if data.n_rows > 4096:
        sample = np.random.default_rng(0).integers(data.n_rows, size=4096)
        rows = rows._replace(chosen=sample if rows.chosen is None else rows.chosen[sample])
    mass = rows.n_rows if weights is None else data.with_rows(rows).class_masses().sum()
    # With two classes and no coefficients, the Hessian is a quarter of that matrix.
    labels = np.zeros(data.n_rows if weights is None else len(weights), INT64)
    probe = Shard(rows, Targets(labels=labels, sample_weight=weights), 2, math.inf)
    origin, largest = Position(np.zeros((data.n_features + 1, 1)), 4 / (mass or 1)), 0.0
    vector = np.random.default_rng(0).standard_normal(len(origin.theta)) + 0.5
    for _ in range(n_rounds):
        vector /= math.sqrt((vector**2).sum()) or 1
        vector[:-1] *= metric.scale
        vector[-1] -= (vector[:-1] * metric.mean).sum()
        vector = probe.curvature(origin, vector[:, None])[:, 0]
        vector[:-1] = (vector[:-1] - metric.mean * vector[-1]) * metric.scale
        largest = math.sqrt((vector**2).sum())
    return largest


def correlation(data: Shard, metric: Metric) -> np.ndarray:
    """The mean square of the standardised rows, from a sample if they are many."""
    gram = data.gram((metric.mean, metric.scale), (8 * data.n_features + 4096) / data.n_rows)
    gram /= gram[-1, -1]
    drift = np.outer(metric.mean, gram[-1, :-1] - metric.mean / 2)
    return (gram[:-1, :-1] - drift - drift.T) * metric.scale * metric.scale[:, None]


def first_rate(settings: Settings, curvature: float, squared_length: float, n_rows: float) -> float:
    """A stable step for rows with this top eigenvalue and mean squared length, in such batches."""
    rate = 2 / (max(curvature, 1) + squared_length / n_rows)
    if settings.rule.adam:  # which moves every coefficient by about the rate
        return ADAM_RATE * math.sqrt(rate / squared_length)
    return rate * (1 - settings.rule.momentum)


def even_batch(settings: Settings, n_rows: int) -> float:
    """The rows in each batch, which the kernel evens out for automatic steps."""
    return n_rows / math.ceil(n_rows / settings.batch_size)


def choose_metric(data: Shard, columns: Columns, settings: Settings) -> tuple[Metric, float]:
    """The metric for a whole training set, and the first step size."""
    metric, n_features = standardise(columns, settings, data.sparse), data.n_features
    square = (columns.variance + (columns.mean - metric.mean) ** 2) * metric.scale**2
    length, batch = 1 + float(square.sum()), float(settings.batch_size)
    if data.n_rows > batch:  # a full batch has no noise, however few its rows
        batch = even_batch(settings, data.n_rows)
    decorrelates = not (settings.rule.adam or data.sparse or n_features > WIDEST)
    if not decorrelates or n_features > NARROW:
        curvature = sharpness(data, metric)
        # Decorrelating costs features² a step, which only a lopsided spectrum repays.
        if not decorrelates or curvature < 4 * (1 + n_features / batch):
            return metric, first_rate(settings, curvature, length, batch)
    matrix = correlation(data, metric)
    # Of many features only the leading directions are flattened: racing along the rest overfits.
    added = (1e-4 if n_features <= NARROW else 5) + 0.02 * (1 - square).clip(0)
    added += 2 * settings.rule.weight_decay * metric.scale**2
    matrix.flat[:: n_features + 1] += added
    inverse = algebra[FLOAT64].inverse(matrix)
    length = 1 + n_features - float((inverse.diagonal() * added).sum())
    return metric._replace(decorrelate=inverse), first_rate(settings, 1, length, batch)


class Schedule:
    """Lengthens the step while the loss falls, and shortens it when it does not.

    A safe first step assumes that every row is in doubt. Few are for long, so far longer steps
    soon become stable.

    With mini-batches, a shorter step makes less progress as well as less noise. Judged epoch by
    epoch, it would then be halved by chance until nothing was left of it. So a long fit compares
    the mean losses of stages, which grow to `longest_stage` epochs.
    """

    def __init__(
        self, trainer: Trainer, rate: float, n_epochs: int | None, longest_stage: int
    ) -> None:
        self.trainer, self._rate, self.n_epochs = trainer, rate, n_epochs or math.inf
        self.longest_stage, self.done = longest_stage, 0
        self.stage: list[float] = []  # the loss of each epoch since the rate last changed
        self.growth, self.best, self.last = 2.0, math.inf, math.inf
        self.safe = self.before = trainer.snapshot()
        # The weight decay must not overshoot zero.
        assert trainer.metric is not None
        decay = trainer.settings.rule.weight_decay * float(trainer.metric.scale.max()) ** 2
        self.ceiling = min(rate * 1e6, 1 / decay if decay else math.inf)

    @property
    def rate(self) -> float:
        """For the next epoch. It tapers before a known end, to leave less noise."""
        if not self.done:
            return self._rate
        return self._rate * min(1, (self.n_epochs - self.done) / 4)

    def observe(self, loss: float, objective: Callable[[], float]) -> None:
        """Take in an epoch's loss. `objective` measures the coefficients as they stand."""
        self.done += 1
        self.stage.append(loss)
        if loss < self.best:
            self.best, self.safe = loss, self.before
        if not loss < 1.25 * self.best + 0.01:
            self._undo(objective)
        elif len(self.stage) >= min(self.done // 4, self.longest_stage):
            self._end_stage()
        self.before = self.trainer.snapshot()

    def _end_stage(self) -> None:
        loss = sum(self.stage) / len(self.stage)
        if loss < self.last:
            self._rate = min(self._rate * self.growth, self.ceiling)
        else:
            self._rate, self.growth = self._rate / 2, 1.2
        self.stage, self.last = [], loss

    def _undo(self, objective: Callable[[], float]) -> None:
        self.trainer.restore(self.safe)
        if self.last == math.inf:  # undone twice running
            # The best epoch learned as it went, so shorter steps from its start may never match it.
            self.best = max(self.best, objective())
        self._rate, self.growth = self._rate / 4, 1.2
        self.stage, self.last = [], math.inf
