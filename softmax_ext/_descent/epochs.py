"""The epochs of one fit: their record, their step sizes, and when there have been enough."""

import math

import numpy as np

from .._arrays.rows import Rows
from .._arrays.targets import Targets
from .._data.scoring import measure
from .step_size import Schedule
from .trainer import Trainer

MAX_EPOCHS = 10_000
# A fit of known length has at least this many of the schedule's stages, and one that stops on a
# plateau has at least this many within its patience. With fewer, the step adapts too slowly.
STAGES_IN_FIT, STAGES_IN_PATIENCE = 20, 5
VISIBLE_GAIN = 1e-4  # about the least that shows through the noise of a few mini-batch epochs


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
    def __init__(
        self,
        trainer: Trainer,
        training: tuple[Rows, Targets],
        validation: tuple[Rows, Targets] | None,
        automatic_rate: float | None,
        n_epochs: int | None,
        tol: float,
        patience: int,
    ) -> None:
        self.trainer, self.training, self.validation = trainer, training, validation
        self.n_epochs, self.limit = n_epochs, n_epochs or MAX_EPOCHS
        self.n_batches = math.ceil(training[0].n_rows / trainer.settings.batch_size)
        self.full_batch = self.n_batches == 1
        self.plateau = None
        if validation or n_epochs is None:
            if automatic_rate is not None and not (validation or self.full_batch):
                patience = _patience_to_see(tol, patience)
            noise = math.inf if validation else 0 if self.full_batch else 0.02
            self.plateau = Plateau(tol, patience, noise)
        self.schedule = None
        if automatic_rate is not None:
            stage = patience // STAGES_IN_PATIENCE if self.plateau else self.limit // STAGES_IN_FIT
            self.schedule = Schedule(
                trainer, automatic_rate, n_epochs, 1 if self.full_batch else stage
            )
        self.names = ["loss", "accuracy"] + ["val_loss", "val_accuracy"] * bool(validation)
        self.records, self.done, self.stopped = np.empty((0, len(self.names))), 0, False
        self.best: tuple[float, list[np.ndarray]] | None = None
        # The epochs done, and the state to keep if Ctrl-C comes before the next is over.
        self.checkpoint: tuple[int, list[np.ndarray]] | None = None
        self.first_loss = math.log(trainer.n_classes)
        if trainer.settings.smoothing or trainer.coef.any() or trainer.intercept.any():
            self.first_loss = math.inf if self.schedule else self._objective()

    @property
    def finished(self) -> bool:
        return self.stopped or self.done == self.limit

    @property
    def last_loss(self) -> float:
        return self.records.item(self.done - 1, 0)

    def history(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.records[: self.done].T.copy(), strict=True))

    def advance(self, most: int) -> None:
        """Run one epoch, or up to `most` if nothing here has to look at each."""
        trainer, schedule, done = self.trainer, self.schedule, self.done
        count = 1 if self.plateau or schedule else min(most, self.limit - done)
        if done + count > len(self.records):
            self.records = np.resize(self.records, (2 * (done + count), len(self.names)))
        # One row, or whole rows, so it is contiguous for the kernel.
        record, penalty = self.records[done : done + count, :2], trainer.penalty()
        finite = trainer.run(*self.training, record, schedule.rate if schedule else None)
        if not finite and not (schedule and done):  # a schedule undoes the epoch
            trainer.refuse_overflow(self.training[0])
        watched = record.item(count - 1, 0) + penalty
        if schedule:
            if not (trainer.settings.shuffle or self.full_batch):  # rows in order flatter the loss
                watched = self._objective()
            schedule.observe(watched if finite else math.inf, self._objective)
        if self.validation:
            watched, accuracy = measure(*self.validation, *trainer.model(), trainer.n_classes)
            self.records[done, 2:] = watched, accuracy
            if self.best is None or watched < self.best[0]:
                self.best = watched, trainer.snapshot()
        self.done += count
        if self.best is not None:
            self.checkpoint = self.done, self.best[1]
        elif schedule:
            self.checkpoint = self.done, schedule.before
        self.stopped = bool(self.plateau and self.plateau.reached(watched))

    def salvage(self) -> bool:
        """After Ctrl-C, settle on the latest whole state. Says whether there is one to keep."""
        trainer = self.trainer
        if self.checkpoint is not None:
            self.done, snapshot = self.checkpoint
            trainer.restore(snapshot)
        elif self.schedule or self.validation:
            return False
        else:  # the kernel stops between two steps, perhaps many epochs into its call
            self.done = (trainer.steps.item() - trainer.past.steps) // self.n_batches
        return self.done > 0 and all(np.isfinite(part).all() for part in trainer.model())

    def conclude(self) -> str | None:
        """Settle on the final coefficients. Returns a warning, if one is due."""
        trainer = self.trainer
        if self.best is not None:
            trainer.restore(self.best[1])
        # Another pass is needed only if the last epoch's own loss leaves the answer in doubt.
        in_doubt = self.done == 1 or self.last_loss + trainer.penalty() > 0.9 * self.first_loss
        if in_doubt and not self.schedule:
            if not math.isfinite(last := self._objective()):
                trainer.refuse_overflow(self.training[0])
            if last > self.first_loss * (1 + 1e-5):
                return (
                    f"The loss rose from {self.first_loss:.4g} to {last:.4g}, so learning_rate="
                    f"{trainer.settings.rule.rate:g} is too large. Lower it, scale X, or use "
                    '"auto".'
                )
        if self.n_epochs is None and not self.stopped:
            return (
                f"The loss was still falling after {MAX_EPOCHS:,} epochs. Raise the learning "
                "rate or tol, set epochs, or use SoftmaxRegression."
            )
        return None

    def _objective(self) -> float:
        return self.trainer.loss(*self.training) + self.trainer.penalty()
