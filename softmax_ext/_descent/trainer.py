"""Runs compiled epochs of gradient steps."""

from typing import NamedTuple

import numpy as np

from .._arrays.rows import Rows, refuse_non_finite
from .._arrays.targets import INT64
from .._compiled import FLOAT64, linear
from .._compiled.descriptors import Layer, Metric, Rule, Targets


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

    moments: np.ndarray  # each row: one entry for each of coef, then of intercept
    by_feature: bool  # whether coef's entries lie in Fortran order there
    steps: int
    seed: int
    rows_seen: int
    mass_seen: float  # their total weight

    def with_more(self, n_rows: int, mass: float) -> "Progression":
        n_rows, mass = self.rows_seen + n_rows, self.mass_seen + mass
        return Progression(self.moments, self.by_feature, self.steps, self.seed, n_rows, mass)


class Trainer:
    """Trains copies of the coefficients and the optimiser's state, in the kernels' layout."""

    metric: Metric | None = None
    shift: np.ndarray | None = None  # what the rows have had taken from them

    def __init__(
        self,
        settings: Settings,
        n_classes: int,
        rows: Rows,
        coef: np.ndarray,
        intercept: np.ndarray,
        past: Progression,
        copy: bool = True,
    ) -> None:
        self.settings, self.n_classes, self.past = settings, n_classes, past
        dtype = rows.dtype
        self.coef = np.array(coef, dtype, order="F" if rows.sparse else "C", copy=copy or None)
        if self.coef.size > 4096 and not rows.sparse:
            self.coef = _on_cache_line(self.coef)
        self.intercept = intercept.astype(dtype)
        moments = past.moments
        shape = settings.n_moments, coef.size + len(coef)
        if moments.shape != shape:  # a new optimiser starts afresh
            self.past, moments = past._replace(steps=0), np.zeros(shape, dtype)
        elif settings.n_moments:
            moments = moments.astype(dtype, "C")
            if past.by_feature != rows.sparse:
                shape = coef.shape[::-1] if past.by_feature else coef.shape
                for moment in moments[:, : coef.size]:
                    moment[:] = moment.reshape(shape).T.ravel()
        self.moments, self.by_feature = moments, rows.sparse
        self.steps = np.array(self.past.steps, INT64)

    def use_shift(self, shift: np.ndarray | None, intercept: np.ndarray) -> None:
        if shift is not None:
            self.shift = shift
            self.intercept[:] = intercept + np.einsum("kj,j->k", self.coef, shift)

    def model(self) -> tuple[np.ndarray, np.ndarray]:
        """coef and intercept for the rows as the user holds them."""
        if self.shift is None:
            return self.coef, self.intercept
        return self.coef, self.intercept - np.einsum("kj,j->k", self.coef, self.shift)  # float64

    def progression(self) -> Progression:
        past, steps = self.past, self.steps.item()
        return Progression(
            self.moments, self.by_feature, steps, past.seed, past.rows_seen, past.mass_seen
        )

    def run(
        self, rows: Rows, targets: Targets, history: np.ndarray, rate: float | None = None
    ) -> bool:
        """An epoch for each row of history. Says whether the loss stayed finite."""
        settings, past = self.settings, self.past
        return linear[self.coef.dtype].train(
            rows, targets, Layer(self.coef, self.intercept), self.n_classes,
            rule=settings.rule if rate is None else settings.rule._replace(rate=rate),
            metric=self.metric, moments=self.moments, steps=self.steps,
            weight_scale=past.rows_seen / (past.mass_seen or 1),
            fit_intercept=settings.fit_intercept, batch_size=settings.batch_size,
            seed=past.seed if settings.shuffle else None, history=history,
        )  # fmt: skip

    def loss(self, rows: Rows, targets: Targets) -> float:
        """The training loss of the coefficients as they stand."""
        scale = self.past.rows_seen / self.past.mass_seen / rows.n_rows
        layer = Layer(self.coef, self.intercept)
        return linear[self.coef.dtype].loss(rows, targets, layer, self.n_classes, scale=scale).loss

    def penalty(self) -> float:
        alpha = self.settings.rule.weight_decay
        return alpha and alpha / 2 * float(np.einsum("kj,kj", self.coef, self.coef, dtype=FLOAT64))

    def snapshot(self) -> list[np.ndarray]:
        return [array.copy("K") for array in (self.coef, self.intercept, self.moments)]

    def restore(self, snapshot: list[np.ndarray]) -> None:
        self.coef[...], self.intercept[...], self.moments[...] = snapshot

    def refuse_overflow(self, rows: Rows) -> None:
        refuse_non_finite(rows)
        rate = '"auto"' if self.settings.automatic else f"{self.settings.rule.rate:g}"
        raise ValueError(
            f"Training diverged: the loss overflowed with learning_rate={rate}. Lower the "
            'learning rate, scale X, or use learning_rate="auto".'
        )


def _on_cache_line(array: np.ndarray) -> np.ndarray:
    """A copy that starts on one, so that fewer of the kernels' loads straddle two."""
    room = np.empty(array.size + 16, array.dtype)
    start = -room.__array_interface__["data"][0] % 64 // array.itemsize
    aligned = room[start : start + array.size].reshape(array.shape)
    aligned[...] = array
    return aligned
