"""learning_rate="auto": coordinates in which one step size suits every column, and that size.

There are two policies: `Schedule` has all of the rows, and `follow_stream` only those so far.
"""

import math

import numpy as np

from .._compiled import FLOAT32, FLOAT64, algebra
from .._compiled.descriptors import Metric
from .._data.columns import FAR, Columns, class_masses, gram_matrix, recentre
from .._data.curvature_cache import Position
from .._data.shard import Shard
from .columns_seen import ColumnsSeen
from .trainer import Settings, Trainer

# Heuristics: none is derived, so judge a change by benchmarks/test_gradient_training.py.
NARROW, WIDEST = 128, 1024  # features that are always decorrelated, and that can be
LOPSIDED = 4  # top eigenvalue, over a step's relative cost, that repays decorrelating
NARROW_RIDGE, WIDE_RIDGE, SPIKY_RIDGE = 1e-4, 5, 0.02  # eigenvalues too small to be flattened
SAMPLE, SAMPLE_PER_FEATURE = 4096, 8  # rows enough for a top eigenvalue, and for a Gram matrix
ADAM_RATE = 0.1
FAST_GROWTH, SLOW_GROWTH, MOST_GROWTH = 2.0, 1.2, 1e6  # before a setback, after one, and in all
BLOW_UP, BLOW_UP_SLACK = 1.25, 0.01  # an epoch this far above the best loss is undone
TAPER, STAGE_SHARE = 4, 4  # the last epochs, whose steps shrink; a stage is 1/4 of those so far
STREAM_BOLDNESS, STREAM_FLOOR = 1.5, 0.1  # a stream's first rate, and the share that one row keeps
SETTLING_STEPS = 30  # for each class, after which a stream's rate begins to fall
FEW_ROWS = 8  # so few that their length is a fair bound on their top eigenvalue
STREAM_ROUNDS = 3  # of the power iteration


def standardise(columns: Columns, settings: Settings, sparse: bool) -> Metric:
    """Scale each column by the curvature that it can have in one batch."""
    centred, decay = settings.fit_intercept and not sparse, settings.rule.weight_decay
    scale = algebra[FLOAT64].column_scales(columns.as_table(), centred, decay)
    return Metric(columns.mean if centred else np.zeros_like(scale), scale)


def sharpness(data: Shard, metric: Metric, n_rounds: int = 6) -> float:
    """The largest eigenvalue of the standardised rows' mean square, by power iteration."""
    rows, weights = data.rows, data.row_weights
    if data.n_rows > SAMPLE:
        sample = np.random.default_rng(0).integers(data.n_rows, size=SAMPLE)
        rows = rows._replace(chosen=sample if rows.chosen is None else rows.chosen[sample])
    mass = rows.n_rows if weights is None else class_masses(data.with_rows(rows)).sum()
    # With two classes and no coefficients, the Hessian is a quarter of that matrix.
    probe = data.with_rows(rows).with_row_weights(weights).with_budget(math.inf, False)
    origin, largest = Position(np.zeros((data.n_features + 1, 1)), 4 / (mass or 1)), 0.0
    vector = np.random.default_rng(0).standard_normal(len(origin.theta)) + 0.5
    for _ in range(n_rounds):
        vector /= math.sqrt((vector**2).sum()) or 1
        vector[:-1] *= metric.scale
        vector[-1] -= (vector[:-1] * metric.mean).sum()
        vector = probe.curvature(origin, vector[:, None]).product[:, 0]
        vector[:-1] = (vector[:-1] - metric.mean * vector[-1]) * metric.scale
        largest = math.sqrt((vector**2).sum())
    return largest


def correlation(data: Shard, metric: Metric) -> np.ndarray:
    """The mean square of the standardised rows, from a sample if they are many."""
    share = (SAMPLE_PER_FEATURE * data.n_features + SAMPLE) / data.n_rows
    gram = gram_matrix(data, (metric.mean, metric.scale), share)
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
        if not decorrelates or curvature < LOPSIDED * (1 + n_features / batch):
            return metric, first_rate(settings, curvature, length, batch)
    matrix = correlation(data, metric)
    # Of many features only the leading directions are flattened: racing along the rest overfits.
    ridge = NARROW_RIDGE if n_features <= NARROW else WIDE_RIDGE
    added = ridge + SPIKY_RIDGE * (1 - square).clip(0)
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
    the mean losses of stages, which grow to `longest` epochs.
    """

    def __init__(self, trainer: Trainer, data: Shard, n_epochs: int | None, longest: int) -> None:
        data, columns, shift = recentre(data, trainer.settings.fit_intercept)
        unshifted = columns if shift is None else columns.shifted(-shift)
        trainer.state.seen = ColumnsSeen.of_fields(trainer.mass_seen, **unshifted._asdict())
        if shift is not None:
            trainer.use_shift(data.rows, shift)
        metric, rate = choose_metric(data, columns, trainer.settings)
        trainer.metric, trainer.rate = metric, rate
        self.trainer, self._rate, self.n_epochs = trainer, rate, n_epochs or math.inf
        self.longest_stage, self.done = longest, 0
        self.stage: list[float] = []  # the loss of each epoch since the rate last changed
        self.growth, self.best, self.last = FAST_GROWTH, math.inf, math.inf
        self.safe = self.before = trainer.snapshot()
        # The weight decay must not overshoot zero.
        decay = trainer.settings.rule.weight_decay * float(metric.scale.max()) ** 2
        self.ceiling = min(rate * MOST_GROWTH, 1 / decay if decay else math.inf)

    def observe(self, loss: float) -> None:
        """Take in an epoch's loss, and set the next rate. It tapers to leave less noise."""
        self.done += 1
        self.stage.append(loss)
        if loss < self.best:
            self.best, self.safe = loss, self.before
        if not loss < BLOW_UP * self.best + BLOW_UP_SLACK:
            self._undo()
        elif len(self.stage) >= min(self.done // STAGE_SHARE, self.longest_stage):
            self._end_stage()
        self.before = self.trainer.snapshot()
        self.trainer.rate = self._rate * min(1, (self.n_epochs - self.done) / TAPER)

    def _end_stage(self) -> None:
        loss = sum(self.stage) / len(self.stage)
        if loss < self.last:
            self._rate = min(self._rate * self.growth, self.ceiling)
        else:
            self._rate, self.growth = self._rate / 2, SLOW_GROWTH
        self.stage, self.last = [], loss

    def _undo(self) -> None:
        self.trainer.restore(self.safe)
        if self.last == math.inf:  # undone twice running
            # The best epoch learned as it went, so shorter steps from its start may never match it.
            self.best = max(self.best, self.trainer.objective())
        self._rate, self.growth = self._rate / 4, SLOW_GROWTH
        self.stage, self.last = [], math.inf


def follow_stream(trainer: Trainer, data: Shard, mass: float) -> bool:
    """Set a step that is stable on these rows, and shorter with experience.

    Returns False if the squares of their values are not finite.
    """
    if not (followed := _follow_columns(trainer, data, mass)):
        return False
    (data, metric), settings, state = followed, trainer.settings, trainer.state
    batch = even_batch(settings, data.n_rows)
    n_rounds = STREAM_ROUNDS if batch > FEW_ROWS else 0
    if data.sparse and data.n_rows <= SAMPLE:
        kernel = algebra[FLOAT64].sparse_sharpness
        curvature, length = kernel(data.rows, data.row_weights, metric.scale, n_rounds - 1)
    else:
        curvature = sharpness(data, metric, n_rounds) if n_rounds else 0
        length = float(data.rows.norms((metric.mean, metric.scale), FLOAT64).mean())
    if not n_rounds:
        curvature = length * (1 - 1 / batch)
    # Noise falls with the batch, and the floor lets the model follow a drifting stream.
    floor = min(STREAM_FLOOR * math.sqrt(batch), 1)
    experience = state.past.rows_seen / (SETTLING_STEPS * data.n_classes * batch)
    settled = max(floor, 1 / math.sqrt(1 + experience))
    trainer.rate = STREAM_BOLDNESS * first_rate(settings, curvature, length, batch) * settled
    return True


def _follow_columns(trainer: Trainer, data: Shard, mass: float) -> tuple[Shard, Metric] | None:
    """Bring the statistics and the metric up to date. The rows come back shifted if need be."""
    settings, state, rows = trainer.settings, trainer.state, data.rows
    mass_before, table = state.seen or ColumnsSeen.nothing(data.n_features)
    state.seen = ColumnsSeen(mass_before + mass, np.empty(table.shape, order="F"))
    # Sums about one of the rows keep their precision, whatever the columns' middles.
    origin = np.zeros(data.n_features) if rows.sparse else rows.take(slice(1))[0]
    sums = algebra[FLOAT64].column_sums(rows, data.row_weights, origin)
    centred, out = settings.fit_intercept and not rows.sparse, np.empty((5, data.n_features))
    finite, shifted, widened = algebra[FLOAT64].absorb_chunk(
        np.ascontiguousarray(table.T), mass_before, sums, origin, mass, centred=centred,
        far=FAR if settings.fit_intercept else math.inf, decay=settings.rule.weight_decay,
        single=rows.dtype is FLOAT32, updated=state.seen.table.T, out=out,
    )  # fmt: skip
    if not finite:
        return None
    shift, centre, scale, kept, released = out
    trainer.metric = metric = Metric(centre, scale)
    if shifted:
        data = data.with_shift(shift)
        trainer.use_shift(data.rows, shift)
    if widened:  # the coefficients of columns that vary far more than they seemed to must shrink
        if centred:
            trainer.intercept += np.einsum("kj,j->k", trainer.coef, released)
        trainer.coef *= kept
    return data, metric
