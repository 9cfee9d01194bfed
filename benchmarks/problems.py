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
    group_size: int | None = None  # for a group lasso on runs of so many columns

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

    @cached_property
    def groups(self) -> np.ndarray | None:
        return np.arange(self.X.shape[1]) // self.group_size if self.group_size else None

    def sizes(self, coef: np.ndarray) -> np.ndarray:
        """Of each coefficient, or each group's length times the root of its number of columns."""
        if self.groups is None:
            return np.abs(coef)
        return np.sqrt(np.bincount(self.groups, (coef**2).sum(axis=0)) * np.bincount(self.groups))

    def model(self, **options: Any) -> sx.SoftmaxRegression:
        return sx.SoftmaxRegression(
            self.C, l1_ratio=self.l1_ratio, feature_groups=self.groups, **options
        )

    def fit(self) -> sx.SoftmaxRegression:
        return self.model().fit(self.X, self.y)

    def objective(self, model: Any) -> float:
        """In NumPy and float64, with none of our kernels."""
        coef = model.coef_.astype(np.float64)
        logits = self.double @ coef.T + model.intercept_
        logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
        penalty = self.l1_ratio * self.sizes(coef).sum() + (1 - self.l1_ratio) / 2 * (coef**2).sum()
        return reference.cross_entropy(logits, self.y, reduction="sum") + penalty / self.C

    @cached_property
    def optimum(self) -> float:
        return self.objective(self.model(tol=1e-9).fit(self.double, self.y))

    @cached_property
    def first_C(self) -> float:
        """The largest that leaves no coefficient."""
        table = np.eye(self.n_classes)[self.y][:, -1 if self.n_classes == 2 else 0 :]
        pulls = self.sizes((self.double.T @ (table - table.mean(axis=0))).T)
        return (
            self.l1_ratio / (pulls / np.bincount(self.groups) if self.group_size else pulls).max()
        )

    def gap(self, model: Any) -> float:
        """The relative distance to the optimum. A peer that ended below ours would fail too."""
        return float(np.nan_to_num(abs(self.objective(model) / self.optimum - 1), nan=np.inf))
