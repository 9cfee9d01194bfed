"""A fitting problem, and the test that every entrant's answer to it must pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import softmax_ext as sx
from softmax_ext import reference


class Model(NamedTuple):
    coef_: np.ndarray
    intercept_: np.ndarray


@dataclass(eq=False)
class Problem:
    X: Any
    y: np.ndarray
    C: float = 1.0
    l1_ratio: float = 0.0

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @cached_property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def strength(self) -> float:
        """The penalty's factor, for a solver that takes the mean of the rows' losses."""
        return 1 / (len(self.y) * self.C)

    @cached_property
    def double(self) -> Any:
        return self.X.astype(np.float64, copy=False)

    @cached_property
    def by_column(self) -> Any:
        return self.double.tocsc() if self.sparse else np.asfortranarray(self.double)

    def fit(self) -> sx.SoftmaxRegression:
        return sx.SoftmaxRegression(self.C, l1_ratio=self.l1_ratio).fit(self.X, self.y)

    def objective(self, model: Any) -> float:
        """In NumPy and float64, with none of our kernels."""
        coef = model.coef_.astype(np.float64)
        logits = self.double @ coef.T + model.intercept_
        logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
        penalty = self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) / 2 * (coef**2).sum()
        return reference.cross_entropy(logits, self.y, reduction="sum") + penalty / self.C

    @cached_property
    def optimum(self) -> float:
        model = sx.SoftmaxRegression(self.C, l1_ratio=self.l1_ratio, tol=1e-9)
        return self.objective(model.fit(self.double, self.y))

    def gap(self, model: Any) -> float:
        """The relative distance to the optimum. A peer that ended below ours would fail too."""
        return float(np.nan_to_num(abs(self.objective(model) / self.optimum - 1), nan=np.inf))
