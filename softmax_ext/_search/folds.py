"""The folds of cv="auto": stratified, and shuffled the same way on every run."""

import numpy as np
from numpy import ndarray

from .._data.shard import Shard

Split = tuple[ndarray, ndarray]  # the rows to fit, and those to test

MOST_FOLDS = 5


def likeliest_classes(data: Shard) -> ndarray:
    labels, table = data.targets.labels, data.targets.table
    return np.asarray(labels) if table is None else table.argmax(axis=1)


def deal_folds(data: Shard, groups: ndarray | None) -> list[Split]:
    """Deal rows out like cards, a class at a time. `groups` numbers those that stay together."""
    labels, weighty = likeliest_classes(data), data.weights_in_use > 0
    counts = np.bincount(labels[weighty], minlength=data.n_classes)
    rarity = counts.argsort(kind="stable").argsort()
    strata = np.where(weighty, rarity[labels], data.n_classes)
    if groups is None:
        n_dealt, order = np.count_nonzero(weighty), _shuffled_within(strata)
    else:
        # A group counts for its rarest class, which has the most need to be spread.
        sizes = np.bincount(groups)
        rarest = np.full(len(sizes), data.n_classes)
        np.minimum.at(rarest, groups, strata)
        n_dealt, order = np.count_nonzero(rarest < data.n_classes), _shuffled_within(rarest, sizes)
    if n_dealt < 2:
        unit = "rows" if groups is None else "groups"
        raise ValueError(f"cv needs at least 2 {unit} with weight, but there is only 1")
    if data.targets.table is not None:
        counts = np.count_nonzero(data.targets.table[weighty], axis=0)
    # Many scores need two classes among the test rows.
    n_folds = min(int(n_dealt), MOST_FOLDS, max(int(np.sort(counts)[-2]), 2))

    folds = np.empty_like(order)
    folds[order] = np.arange(len(order)) % n_folds
    folds = folds if groups is None else folds[groups]
    return [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in range(n_folds)]


def _shuffled_within(*keys: ndarray) -> ndarray:
    """The order that sorts by these keys, the first foremost, and leaves ties to chance."""
    order = np.random.default_rng(0).permutation(len(keys[0]))
    narrow = [key.astype(np.min_scalar_type(key.max())) for key in keys]  # to be sorted by radix
    return order[np.lexsort([key[order] for key in reversed(narrow)])]
