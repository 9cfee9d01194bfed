"""X W Xᵀ, the rows' inner products under weights on the columns. It is small where X is wide."""

from typing import Protocol

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows, rows_of
from .._compiled import FLOAT64, algebra, linear
from .._compiled.descriptors import Layer, Prediction
from .dense import product, symmetric


class RowGram(Protocol):
    def times(self, shares: ndarray) -> ndarray:
        """X W Xᵀ shares."""

    def mixture(self, shares: ndarray) -> ndarray:
        """W Xᵀ shares."""


class DenseRowGram:
    """Held as a matrix."""

    def __init__(self, rows: Rows, weights: ndarray | None) -> None:
        as_stored = all(x is None for x in (rows.starts, rows.chosen, rows.shift, rows.replaced))
        self.columns = (rows.values if as_stored else rows.take(slice(None))).T
        upper = algebra[FLOAT64].gram(rows_of(self.columns), weights)
        self.gram, self.weights = rows_of(symmetric(upper[:-1, :-1])), weights

    def times(self, shares: ndarray) -> ndarray:
        out, n_classes = np.empty_like(shares), max(shares.shape[1], 2)
        linear[FLOAT64].predict(
            self.gram, Layer(shares.T), n_classes, what=Prediction.LOGITS, out=out
        )
        return out

    def mixture(self, shares: ndarray) -> ndarray:
        coef = product(shares.T, self.columns.T)
        return (coef if self.weights is None else coef * self.weights).T.copy()


class SparseRowGram:
    """Never formed. The rows have `by_column`."""

    def __init__(self, rows: Rows, weights: ndarray | None) -> None:
        self.rows, self.weights = rows, weights

    def times(self, shares: ndarray) -> ndarray:
        out = np.empty_like(shares)
        return algebra[out.dtype].through_columns(
            self.rows, shares, out, weights=self.weights, back=True
        )

    def mixture(self, shares: ndarray) -> ndarray:
        out = np.empty((self.rows.n_features, shares.shape[1]), shares.dtype)
        return algebra[out.dtype].through_columns(
            self.rows, shares, out, weights=self.weights, back=False
        )
