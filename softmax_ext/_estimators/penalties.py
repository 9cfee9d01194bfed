"""Reads the parameters that say how the penalty differs from column to column."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.checks import as_numbers
from .._arrays.frames import Matrix, dict_if_named, names_if_frame
from .._compiled import FLOAT64
from .._compiled.checks import check_switch
from .._solver import PenaltyTerms

# Beyond these, a factor times the square of a column's unit could leave float64's range.
LEAST_FACTOR, MOST_FACTOR = 1e-100, 1e100


def read_penalty_terms(model: Any, X: Matrix, n_features: int) -> PenaltyTerms:
    check_switch(model.standardize, "standardize")
    if model.penalty_factor is None:
        return PenaltyTerms(None, bool(model.standardize))
    names = names_if_frame(X) or range(n_features)
    return PenaltyTerms(_read_factors(model.penalty_factor, names), bool(model.standardize))


def by_column(given: Any, name: str, columns: Sequence[Hashable], default: object) -> Any:
    """An entry for each column, from as many entries or from some by name.

    An array's names are its positions.
    """
    given = dict_if_named(given)
    if isinstance(given, Mapping):
        known = set(columns)
        for key in given:
            if key not in known:
                have = "column names" if isinstance(columns, range) else "such column"
                numbered = isinstance(columns, range) and not isinstance(key, str)
                raise ValueError(
                    f"{name} names column {key!r}, but X has "
                    + (f"columns 0 to {len(columns) - 1}" if numbered else f"no {have}")
                )
        return [given.get(column, default) for column in columns]
    if isinstance(given, str) or not hasattr(given, "__len__") or np.ndim(given) != 1:
        raise ValueError(
            f"{name} must have an entry for each column of X, or be a dict by name, not {given!r}"
        )
    if len(given) != len(columns):
        raise ValueError(f"{name} has {len(given)} entries, but X has {len(columns)} columns")
    return given


def _read_factors(given: object, columns: Sequence[Hashable]) -> np.ndarray:
    entries = by_column(given, "penalty_factor", columns, 1.0)
    factors = as_numbers(entries, "penalty_factor", "give it numbers").astype(FLOAT64)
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
