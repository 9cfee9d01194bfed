"""The state of training, and the compiled epochs of gradient steps that change it."""

from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from .._arrays.rows import Rows, refuse_non_finite
from .._arrays.targets import table_masses
from .._compiled import FLOAT64, INT64, linear
from .._compiled.checks import aligned_copy
from .._compiled.descriptors import Layer, Metric, Rule, Targets
from .columns_seen import ColumnsSeen


class Settings(NamedTuple):
    """SoftmaxSGD's parameters for one step, checked."""

    rule: Rule  # whose weight decay is alpha
    automatic: bool
    n_moments: int
    batch_size: int
    smoothing: float
    fit_intercept: bool
    shuffle: bool


class Progression(NamedTuple):
    """What training carries from one call to the next, besides the coefficients."""

    moments: np.ndarray  # the optimiser's; in each row, an entry for each of coef, then intercept
    by_feature: bool  # whether coef's entries lie in Fortran order there
    steps: int
    seed: int
    rows_seen: int
    mass_seen: float  # their total weight


@dataclass(slots=True)
class State:
    """The model that training starts from and hands back, for the rows as the user holds them."""

    settings: Settings
    classes: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    past: Progression
    seen: ColumnsSeen | None = None  # kept only by "auto"
    history: dict[str, np.ndarray] = field(init=False)  # of the run, once it has an outcome


class Trainer:
    """Trains copies of the coefficients and the optimiser's state, in the kernels' layout.

    Its rate is the user's fixed one, unless a policy in step_size.py sets the fields below.
    """

    rate: float | None = None
    metric: Metric | None = None
    shift: np.ndarray | None = None  # what the rows have had taken from them

    def __init__(self, state: State, rows: Rows, targets: Targets, mass: float) -> None:
        settings, coef, past, dtype = state.settings, state.coef, state.past, rows.dtype
        if settings.smoothing:
            sums = None if targets.table is None else table_masses(targets.table, 1, "C")
            targets = targets._replace(smoothing=settings.smoothing, row_sums=sums)
        self.state, self.settings, self.n_classes = state, settings, len(state.classes)
        self.rows, self.targets = rows, targets
        self.rows_seen, self.mass_seen = past.rows_seen + rows.n_rows, past.mass_seen + mass
        self.coef = np.asarray(coef).astype(dtype, "F" if rows.sparse else "C")
        if coef.size > 4096 and not rows.sparse:  # a smaller one does not repay another copy
            self.coef = aligned_copy(self.coef)
        self.intercept = state.intercept.astype(dtype)
        moments, steps = past.moments, past.steps
        shape = settings.n_moments, coef.size + len(coef)
        if (moments.size or settings.n_moments) and moments.shape != shape:  # a new optimiser
            moments, steps = np.zeros(shape, dtype), 0
        elif settings.n_moments:
            moments = moments.astype(dtype, "C")
            if past.by_feature != rows.sparse:
                stored = coef.shape[::-1] if past.by_feature else coef.shape
                for moment in moments[:, : coef.size]:
                    moment[:] = moment.reshape(stored).T.ravel()
        self.moments, self.steps = moments, np.array(steps, INT64)

    def use_shift(self, shifted_rows: Rows, shift: np.ndarray) -> None:
        self.rows, self.shift = shifted_rows, shift
        self.intercept[:] = self.state.intercept + np.einsum("kj,j->k", self.coef, shift)

    def current(self) -> State:
        """The state, brought up to date. It shares the arrays that training writes to."""
        state, steps = self.state, self.steps.item()
        state.coef, state.intercept = self.coef, self.intercept
        if self.shift is not None:  # in float64
            state.intercept = self.intercept - np.einsum("kj,j->k", self.coef, self.shift)
        state.past = Progression(
            self.moments, self.rows.sparse, steps, state.past.seed, self.rows_seen, self.mass_seen
        )
        return state

    def run(self, history: np.ndarray) -> bool:
        """An epoch for each row of history. Says whether the loss stayed finite."""
        settings = self.settings
        return linear[self.coef.dtype].train(
            self.rows, self.targets, Layer(self.coef, self.intercept), self.n_classes,
            rule=settings.rule if self.rate is None else settings.rule._replace(rate=self.rate),
            metric=self.metric, moments=self.moments, steps=self.steps,
            weight_scale=self.rows_seen / (self.mass_seen or 1),
            fit_intercept=settings.fit_intercept, batch_size=settings.batch_size,
            seed=self.state.past.seed if settings.shuffle else None, history=history,
        )  # fmt: skip

    def objective(self) -> float:
        """The training loss and the penalty of the coefficients as they stand."""
        scale = self.rows_seen / self.mass_seen / self.rows.n_rows
        kernels, layer = linear[self.coef.dtype], Layer(self.coef, self.intercept)
        totals = kernels.loss(self.rows, self.targets, layer, self.n_classes, scale=scale)
        return totals.loss + self.penalty()

    def penalty(self) -> float:
        alpha = self.settings.rule.weight_decay
        if not alpha:
            return 0.0
        return alpha / 2 * float(np.einsum("kj,kj", self.coef, self.coef, dtype=FLOAT64))

    def snapshot(self) -> list[np.ndarray]:
        return [array.copy("K") for array in (self.coef, self.intercept, self.moments)]

    def restore(self, snapshot: list[np.ndarray]) -> None:
        self.coef[...], self.intercept[...], self.moments[...] = snapshot

    def refuse_overflow(self) -> NoReturn:
        refuse_non_finite(self.rows)
        rate = '"auto"' if self.settings.automatic else f"{self.settings.rule.rate:g}"
        raise ValueError(
            f"Training diverged: the loss overflowed with learning_rate={rate}. Lower the "
            'learning rate, scale X, or use learning_rate="auto".'
        )
