"""The parts of coef that a term with corners takes the lengths of, and so sets to 0 whole."""

import numpy as np
from numpy import ndarray

from .._compiled import vectors


class Parts:
    """Each coefficient alone, as the L1 term has it. Arrays are (features, outputs) or by part."""

    labels: ndarray | None = None  # each feature's group, numbered from 0
    roots: ndarray | None = None  # of the number of columns that the user put in that group

    def select(self, features: ndarray) -> "Parts":
        return self

    def whole(self, features: ndarray) -> ndarray:
        """These, and any others that share a part with them."""
        return features

    def sums(self, array: ndarray) -> ndarray:
        return array

    def lengths(self, array: ndarray) -> ndarray:
        return np.abs(array)

    def total_length(self, array: ndarray) -> float:
        return vectors[array.dtype].total_size(array)

    def longest(self, array: ndarray) -> ndarray:
        """For each feature, the greatest length of a part that it is in."""
        return vectors[array.dtype].row_peaks(array)

    def longest_within(self, bounds: ndarray, n_outputs: int) -> ndarray:
        """The most that `longest` can be, given a bound on each feature's entries."""
        return bounds

    def spread(self, by_part: ndarray) -> ndarray:
        """In a shape that broadcasts against coef."""
        return by_part


SINGLES = Parts()


class Groups(Parts):
    """All the coefficients of some features, for all outputs."""

    labels: ndarray
    roots: ndarray

    def __init__(self, labels: ndarray, roots: ndarray | None = None) -> None:
        """`labels` are small whole numbers, of which some may be unused."""
        counts = np.bincount(labels)
        self.labels = (np.cumsum(counts > 0) - 1)[labels]
        self.roots = np.sqrt(counts)[labels] if roots is None else roots

    def select(self, features: ndarray) -> "Groups":
        return Groups(self.labels[features], self.roots[features])

    def whole(self, features: ndarray) -> ndarray:
        met = np.bincount(self.labels[features], minlength=len(self.labels))
        return np.flatnonzero(met[self.labels])

    def sums(self, array: ndarray) -> ndarray:
        return np.bincount(self.labels, np.einsum("jk->j", array))

    def lengths(self, array: ndarray) -> ndarray:
        return np.sqrt(np.bincount(self.labels, np.einsum("jk,jk->j", array, array)))

    def total_length(self, array: ndarray) -> float:
        return float(self.lengths(array).sum())

    def longest(self, array: ndarray) -> ndarray:
        return self.lengths(array)[self.labels]

    def longest_within(self, bounds: ndarray, n_outputs: int) -> ndarray:
        return self.longest(bounds[:, None] * n_outputs**0.5)

    def spread(self, by_part: ndarray) -> ndarray:
        return by_part[self.labels, None]
