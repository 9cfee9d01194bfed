"""The rows that a search scores on: the folds of `cv`, or a validation set."""

from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from .._arrays.frames import Matrix, is_missing
from .._arrays.rows import lasting_rows
from .._compiled.checks import check_integer
from .._data.shard import Shard
from .._search.folds import Split, deal_folds, likeliest_classes
from .inputs import validation_rows
from .offsets import with_offset
from .regression import SoftmaxRegression


def split_rows(cv: Any, X: Matrix, data: Shard, classes: ndarray, groups: object) -> list[Split]:
    if isinstance(cv, str):
        if cv != "auto":
            raise ValueError(f'cv must be "auto", a count, a splitter or splits, not {cv!r}')
        return deal_folds(data, None if groups is None else _number_groups(groups, data.n_rows))
    numbers = likeliest_classes(data)
    if np.iterable(cv) and not hasattr(cv, "split"):
        cv = list(cv)
        if not all(map(np.iterable, cv)):
            raise ValueError(
                "cv must hold (train, test) pairs of row numbers. To give the fold of each row, "
                "pass cv=sklearn.model_selection.PredefinedSplit(folds)."
            )
    elif hasattr(cv, "__index__"):
        cv = check_integer(cv, "cv", 2)
        if groups is not None:
            _number_groups(groups, data.n_rows)  # for its checks, which name the argument
            cv = StratifiedGroupKFold(cv)
    splitter = check_cv(cv, numbers, classifier=True)
    # Splitters cannot stratify every kind of label, but some look at the ones they can.
    y = classes[numbers] if classes.dtype.kind in "biuU" else numbers
    rows = np.arange(data.n_rows)
    splits = splitter.split(X if hasattr(X, "shape") else rows, y, groups)
    try:
        folds = [(rows[train], rows[test]) for train, test in splits]
    except IndexError as error:
        raise ValueError(f"cv has a split that is not of X's {len(rows)} rows: {error}") from None
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one split, each with rows to fit and rows to test")
    return folds


def validation_set(
    X: Matrix,
    y: Matrix,
    offset: Matrix,
    classes: ndarray,
    features: dict[str, Any],
    callback: object,
) -> Shard:
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together, and offset_val with them")
    if offset is None and features["needs_offset_"]:
        raise ValueError("X has an offset, so X_val needs one too: pass offset_val, or 0 for none")
    rows, targets = validation_rows(SoftmaxRegression, X, y, classes, features)
    if targets.table is not None:
        if not targets.table.any():
            raise ValueError("y_val is a table of zeros, with nothing to score")
        targets = targets._replace(table=targets.table.copy())  # a callback may alter the original
    targets = with_offset(targets, offset, rows.n_rows, classes, "offset_val")
    if targets.offset is not None:
        targets = targets._replace(offset=targets.offset.copy())
    return Shard(lasting_rows(rows, copy_sparse=callback is not None), targets, len(classes))


def _number_groups(groups: Any, n_rows: int) -> ndarray:
    groups = np.asarray(groups)
    if groups.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have a label for each of {n_rows} rows, not {groups.shape}")
    numbers: dict[object, int] = {}
    numbered = [numbers.setdefault(label, len(numbers)) for label in groups.ravel().tolist()]
    if any(map(is_missing, numbers)):
        raise ValueError("groups contains NaN or a missing label; give those rows a group")
    return np.array(numbered)
