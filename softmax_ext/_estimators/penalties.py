"""Reads the parameters that say how the penalty differs from column to column."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

from .._arrays.checks import as_numbers
from .._arrays.frames import Matrix, dict_if_named, is_missing, names_if_frame
from .._compiled import FLOAT64
from .._compiled.checks import check_switch
from .._solver import Groups, PenaltyTerms

# Beyond these, the solver's products with a factor could leave float64's range.
LEAST_FACTOR, MOST_FACTOR = 1e-100, 1e100
ALONE = object()  # the label of a column that a dict of groups leaves out


def read_penalty_terms(model: Any, X: Matrix, n_features: int) -> PenaltyTerms:
    check_switch(model.standardize, "standardize")
    terms = PenaltyTerms(standardize=bool(model.standardize))
    names = names_if_frame(X) or range(n_features)
    if model.penalty_factor is not None:
        terms = terms._replace(factors=_read_factors(model.penalty_factor, names))
    if model.feature_groups is not None:
        terms = terms._replace(parts=_read_groups(model.feature_groups, names, terms.factors))
        if not np.any(model.l1_ratio):
            warnings.warn(
                "feature_groups has no effect at l1_ratio=0, since it replaces the L1 term. "
                "Set l1_ratio=1 for the group lasso.",
                stacklevel=3,
            )
    return terms


def _entry_for_each(given: Any, name: str, columns: Sequence[Hashable], default: object) -> Any:
    """An entry for each column, from as many entries or from some by name.

    An array's names are its positions.
    """
    given = dict_if_named(given)
    if isinstance(given, Mapping):
        known = set(columns)
        for key in given:
            if key not in known:
                raise ValueError(f"{name} names column {key!r}, but X has {_lack(key, columns)}")
        return [given.get(column, default) for column in columns]
    ndim = given.ndim if hasattr(given, "ndim") else np.array(given, object).ndim  # even if ragged
    if ndim != 1:
        raise ValueError(
            f"{name} must have an entry for each column of X, or be a dict by name, not {given!r}"
        )
    if len(given) != len(columns):
        raise ValueError(f"{name} has {len(given)} entries, but X has {len(columns)} columns")
    return given


def _lack(key: object, columns: Sequence[Hashable]) -> str:
    """What X has, in words that say why this key is not one of its columns."""
    if not isinstance(columns, range):
        return "no such column"
    if isinstance(key, str):
        return 'no column names. In a pipeline, set_output(transform="pandas") keeps them.'
    return f"columns 0 to {len(columns) - 1}"


def _read_factors(given: object, columns: Sequence[Hashable]) -> np.ndarray:
    entries = _entry_for_each(given, "penalty_factor", columns, 1.0)
    factors = as_numbers(entries, "penalty_factor", "give it numbers").astype(FLOAT64)
    if factors.ndim != 1:
        raise ValueError("penalty_factor must be one number for each column, for all classes alike")
    sound = (factors == 0) | ((factors >= LEAST_FACTOR) & (factors <= MOST_FACTOR))
    if not sound.all():
        j = int(sound.argmin())
        rule = f"0, or between {LEAST_FACTOR:g} and {MOST_FACTOR:g}"
        if not 0 < factors[j] < np.inf:
            rule = "finite and not negative"
        raise ValueError(
            f"penalty_factor must be {rule}, but is {factors[j]} for column {columns[j]!r}"
        )
    return factors


def _read_groups(given: object, columns: Sequence[Hashable], factors: np.ndarray | None) -> Groups:
    own = np.arange(len(columns))
    if isinstance(given, str):
        if given != "columns":
            raise ValueError(
                'feature_groups must be "columns", a label for each column of X or a dict by name, '
                f"not {given!r}"
            )
        return Groups(own)
    entries = given.values() if isinstance(given, Mapping) else given
    if isinstance(entries, ValuesView | list | tuple):
        _refuse_lists(entries)
    labels = _entry_for_each(given, "feature_groups", columns, ALONE)
    labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    firsts: dict[Hashable, int] = {}
    leaders = np.array(
        [j if label is ALONE else firsts.setdefault(label, j) for j, label in enumerate(labels)]
    )
    for label, j in firsts.items():
        if is_missing(label):
            raise ValueError(
                f"feature_groups is {label} for column {columns[j]!r}; give every column a label"
            )
    if factors is None:
        return Groups(leaders)
    _refuse_mixed_factors(factors, leaders, labels, columns)
    return Groups(np.where(factors, leaders, own))  # a column with no penalty stands alone


def _refuse_mixed_factors(
    factors: np.ndarray, leaders: np.ndarray, labels: list[Any], columns: Sequence[Hashable]
) -> None:
    """`leaders` has the first column of each column's group."""
    if (differs := factors != factors[leaders]).any():
        j = int(differs.argmax())
        raise ValueError(
            f"penalty_factor must be the same throughout each of feature_groups, but in group "
            f"{labels[j]!r} it is {factors[leaders[j]]:g} for column {columns[leaders[j]]!r} and "
            f"{factors[j]:g} for column {columns[j]!r}"
        )


def _refuse_lists(labels: Iterable[object]) -> None:
    """Other libraries take the columns of each group."""
    for label in labels:
        if not isinstance(label, Hashable):
            raise ValueError(
                "feature_groups must give the label of each column, not the columns of each group, "
                f"but it has {label!r}"
            )
