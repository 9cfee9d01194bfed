"""A fit's many epochs: when they stop, and what they leave.

They are driven by `train`, then `outcome`; or after an exception, `salvage`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays.rows import CROWDED, NARROW, Rows, refuse_non_finite
from .._compiled.descriptors import Targets
from .._data.scoring import measure
from .._data.shard import Shard
from .step_size import Schedule
from .trainer import State, Trainer

NAMES, VALIDATION_NAMES = ("loss", "accuracy"), ("val_loss", "val_accuracy")  # in the history
MAX_EPOCHS = 10_000
# A fit of known length has at least this many of the schedule's stages, and one that stops on a
# plateau has at least this many within its patience. With fewer, the step adapts too slowly.
STAGES_IN_FIT, STAGES_IN_PATIENCE = 20, 5
VISIBLE_GAIN = 1e-4  # about the least that shows through the noise of a few mini-batch epochs
ABSENT_INTERCEPT = -100  # for a class with no rows, whose optimum "auto" would chase for ever
WORK_PER_CALL = 2e9  # products in one call of the kernel: few enough to keep a progress bar moving
STILL_FALLING = (
    f"The loss was still falling after {MAX_EPOCHS:,} epochs. Raise the learning rate or tol, set "
    "epochs, or use SoftmaxRegression."
)


class Stopping(NamedTuple):
    n_epochs: int | None
    tol: float
    patience: int
    validation: tuple[Rows, Targets] | None
    watch: Callable[["Epochs"], bool]  # which stops the fit by returning True
    watch_all: bool  # whether it must see every epoch


class Plateau:
    """Tells when the best loss has not fallen by tol for `patience` epochs."""

    def __init__(self, tol: float, patience: int, noise: float) -> None:
        self.tol, self.patience = tol, patience
        self.noise = noise  # the relative rise beyond which the loss is swinging, not level
        self.best = self.last = math.inf
        self.epoch = self.last_gain = 0
        self.last_swing = -math.inf

    def _above(self, loss: float, other: float) -> bool:
        return loss > other * (1 + self.noise) + self.tol

    def reached(self, loss: float) -> bool:
        self.epoch += 1
        if self._above(loss, self.last):
            self.last_swing = self.epoch
        if loss < self.best - self.tol:
            self.best, self.last_gain = loss, self.epoch
        self.last, patience = loss, self.patience
        recovering = self.last_swing > self.last_gain and self._above(loss, self.best)
        if recovering or self.epoch - self.last_swing <= patience:
            patience = max(40 * patience, self.last_gain // 2)  # swings can hide steady progress
        return self.epoch - self.last_gain >= patience


def _patience_to_see(tol: float, patience: int) -> int:
    """Longer for a small tol, or chance would halve the step away before that was met."""
    if tol >= VISIBLE_GAIN:
        return patience
    return round(patience * math.sqrt(VISIBLE_GAIN / max(tol, VISIBLE_GAIN / 400)))  # up to 20x


class Epochs:
    """A whole fit, at a fixed or a scheduled rate."""

    def __init__(self, start: State, data: Shard, masses: np.ndarray, stopping: Stopping) -> None:
        settings, n_epochs, patience = start.settings, stopping.n_epochs, stopping.patience
        start.past = start.past._replace(rows_seen=0, mass_seen=0.0)
        chases = settings.automatic and settings.fit_intercept and not settings.smoothing
        if chases and not masses.all():
            start.intercept[masses == 0] = ABSENT_INTERCEPT
        self.trainer = trainer = Trainer(start, data.rows, data.targets, masses.sum().item())
        self.stopping, self.limit = stopping, n_epochs or MAX_EPOCHS
        self.n_batches = math.ceil(data.n_rows / settings.batch_size)
        self.first_step, self.full_batch = trainer.steps.item(), self.n_batches == 1
        self.plateau = self.schedule = None
        if stopping.validation:
            self.plateau = Plateau(stopping.tol, patience, noise=math.inf)
        elif n_epochs is None:
            if settings.automatic and not self.full_batch:
                patience = _patience_to_see(stopping.tol, patience)
            self.plateau = Plateau(stopping.tol, patience, noise=0 if self.full_batch else 0.02)
        if settings.automatic:
            stage = patience // STAGES_IN_PATIENCE if self.plateau else self.limit // STAGES_IN_FIT
            self.schedule = Schedule(trainer, data, n_epochs, 1 if self.full_batch else stage)
        work = data.n_rows * (data.per_row + 20) * data.n_classes + 2000  # with rough overheads
        one_by_one = stopping.watch_all or self.plateau or self.schedule
        self.stride = 1 if one_by_one else 1 + int(WORK_PER_CALL / work)
        self.names = NAMES + VALIDATION_NAMES if stopping.validation else NAMES
        self.records, self.done, self.best_loss = np.empty((0, len(self.names))), 0, math.inf
        self.best: list[np.ndarray] | None = None
        # The epochs done, and the state to keep if Ctrl-C comes before the next is over.
        self.checkpoint: tuple[int, list[np.ndarray]] | None = None
        self.first_loss = math.log(trainer.n_classes)
        if settings.smoothing or trainer.coef.any() or trainer.intercept.any():
            self.first_loss = math.inf if self.schedule else trainer.objective()

    def train(self) -> str | None:
        """Returns a warning, if one is due."""
        while self.done < self.limit:
            watched = self._advance(min(self.stride, self.limit - self.done))
            if self.stopping.watch(self) or (self.plateau and self.plateau.reached(watched)):
                return self._conclude()
        return self._conclude() or (STILL_FALLING if self.stopping.n_epochs is None else None)

    def outcome(self) -> State:
        state = self.trainer.current()
        state.history = dict(zip(self.names, self.records[: self.done].T.copy(), strict=True))
        return state

    def outcome_so_far(self) -> State:
        """Copies, since training will go on."""
        state = self.outcome()
        state.coef, state.intercept = state.coef.copy("K"), state.intercept.copy()
        state.past = state.past._replace(moments=state.past.moments.copy())
        return state

    def _advance(self, count: int) -> float:
        """Run some epochs. Returns the loss to judge the last one by."""
        trainer, schedule, done = self.trainer, self.schedule, self.done
        if done + count > len(self.records):
            self.records = np.resize(self.records, (2 * (done + count), len(self.names)))
        # One row, or whole rows, so it is contiguous for the kernel.
        record, penalty = self.records[done : done + count, :2], trainer.penalty()
        finite = trainer.run(record)
        if not finite and not (schedule and done):  # a schedule undoes the epoch
            trainer.refuse_overflow()
        watched = record.item(count - 1, 0) + penalty
        if schedule:
            if not (trainer.settings.shuffle or self.full_batch):  # rows in order flatter the loss
                watched = trainer.objective()
            schedule.observe(watched if finite else math.inf)
        if validation := self.stopping.validation:
            now = trainer.current()
            watched, accuracy = measure(*validation, now.coef, now.intercept, trainer.n_classes)
            self.records[done, 2:] = watched, accuracy
            if self.best is None or watched < self.best_loss:
                self.best_loss, self.best = watched, trainer.snapshot()
        self.done, self.last_loss = done + count, record.item(count - 1, 0)
        if self.best is not None:
            self.checkpoint = self.done, self.best
        elif schedule:
            self.checkpoint = self.done, schedule.before
        return watched

    def salvage(self, error: BaseException) -> bool:
        """After Ctrl-C, settle on the latest whole state. Says whether there is one to keep."""
        if not isinstance(error, KeyboardInterrupt):
            return False
        if self.checkpoint is not None:
            self.done, snapshot = self.checkpoint
            self.trainer.restore(snapshot)
        elif self.schedule or self.stopping.validation:
            return False
        else:  # the kernel stops between two steps, perhaps many epochs into its call
            self.done = (self.trainer.steps.item() - self.first_step) // self.n_batches
        now = self.trainer.current()
        return self.done > 0 and all(np.isfinite(part).all() for part in (now.coef, now.intercept))

    def _conclude(self) -> str | None:
        """Settle on the final coefficients. Returns a warning, if one is due."""
        trainer = self.trainer
        if self.best is not None:
            trainer.restore(self.best)
        # Another pass is needed only if the last epoch's own loss leaves the answer in doubt.
        in_doubt = self.done == 1 or self.last_loss + trainer.penalty() > 0.9 * self.first_loss
        if in_doubt and not self.schedule:
            if not math.isfinite(last := trainer.objective()):
                trainer.refuse_overflow()
            if last > self.first_loss * (1 + 1e-5):
                return (
                    f"The loss rose from {self.first_loss:.4g} to {last:.4g}, so learning_rate="
                    f"{trainer.settings.rule.rate:g} is too large. Lower it, scale X, or use "
                    '"auto".'
                )
        return None


def rows_with_weight(data: Shard) -> Shard:
    """The data as if its rows of no weight had never been there. X is not copied.

    They add nothing to a gradient, but they would fill batches, count as steps and sway "auto".
    """
    rows, weights = data.rows, data.row_weights
    if weights is None or np.count_nonzero(weights) == len(weights):
        return data
    refuse_non_finite(rows)  # as every estimator does, although no kernel will read these rows
    chosen, sparse = np.flatnonzero(weights), False
    if rows.starts is not None and rows.n_features > NARROW:  # "auto" does not centre sparse rows
        sparse = bool(np.diff(rows.starts)[chosen].sum() < CROWDED * len(chosen) * rows.n_features)
    return data.with_rows(rows._replace(chosen=chosen, sparse=sparse))
