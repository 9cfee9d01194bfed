"""What the solver returns, and in words, why that is not the optimum."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from .pools import Walkover
from .separation.search import FEW, Separation

Model = tuple[np.ndarray, np.ndarray]  # coef and intercept


class Outcome(Enum):
    PROVEN = auto()
    SEPARABLE = auto()  # there is no optimum
    WALKOVER = auto()  # there is none because of closed classes, but the model is the limit
    OUT_OF_STEPS = auto()
    STALLED = auto()  # rounding errors hide any further progress
    ROUNDED = auto()  # solved, but float64 cannot hold the intercept closely enough
    STOPPED = auto()  # by the caller


class Solution(NamedTuple):
    model: Callable[[], Model]  # made on demand, since most iterates are never looked at
    objectives: list[float]  # after each iteration
    gap: float = math.inf  # a proven bound on the model's relative distance to the optimum
    outcome: Outcome = Outcome.STOPPED
    separation: Separation | None = None  # from when it is found, whatever the outcome
    has_factors_of_0: bool = False  # which are then its cause
    walkover: Walkover | None = None


def trouble(solution: Solution, names: Sequence[object] | None, classes: np.ndarray) -> str | None:
    """None if the solution is proven, or was stopped on purpose. `names` are X's columns'."""
    proven = "nothing is proven"
    if solution.gap < np.inf:
        proven = f"it is proven only to within {solution.gap:.2g}"
    if solution.separation is not None and solution.outcome is not Outcome.STOPPED:
        model, cure = "The model is that of a weak L2 penalty", "Set C to a finite number"
        if solution.has_factors_of_0:
            model = "The model has a weak penalty on the columns that had none"
            cure = "Give the columns named a penalty_factor above 0"
        if solution.outcome is Outcome.OUT_OF_STEPS:
            model = "max_iter was reached before a good model"
        return (
            f"{describe(solution.separation, names, classes)}. The classes are separable, so "
            f"without a penalty the coefficients would grow without end. {model}. {cure}."
        )
    if solution.walkover is not None and solution.outcome is Outcome.WALKOVER:
        winners, losers = (
            _listed("class", "classes", classes[k].tolist()) for k in solution.walkover
        )
        return (
            f"wherever the offset opens {winners} beside {losers}, the row has the former, so "
            "their intercepts would part without end. The model is that limit, and is otherwise "
            f"at its optimum. Close {losers} in those rows, or open {winners} in others."
        )
    return {
        Outcome.OUT_OF_STEPS: f"max_iter was reached before tol, and {proven}. Raise max_iter.",
        Outcome.STALLED: (
            f"rounding errors stopped progress before tol, and {proven}. Raise tol, lower C, "
            "or look for wild values and for columns that nearly repeat others."
        ),
        Outcome.ROUNDED: (
            "some columns lie so far from 0, for their spread, that rounding the intercept to "
            f"float64 spoils the model, and {proven}. Subtract each one's mean, or raise tol."
        ),
    }.get(solution.outcome)


def describe(separation: Separation, names: Sequence[object] | None, classes: np.ndarray) -> str:
    features = separation.features
    features = np.sort(features) if len(features) <= 2 * FEW else features
    columns = _listed(
        "column", "columns", [int(j) if names is None else str(names[j]) for j in features]
    )
    if len(features) == 1:
        verb = "separates"
    else:
        verb = "together separate" if separation.n_wins else "each separate"
    parted = _listed("class", "classes", classes[separation.classes].tolist())
    if len(separation.classes) < len(classes):
        parted += " from others"
    return f"{columns} {verb} {parted}, in some rows or all"


def _listed(one: str, many: str, items: list[object]) -> str:
    """`repr` escapes whatever a terminal would act on."""
    if len(items) == 1:
        return f"{one} {items[0]!r}"
    if len(items) > 2 * FEW:
        return f"{many} {', '.join(map(repr, items[:FEW]))} and {len(items) - FEW:,} more"
    return f"{many} {', '.join(map(repr, items[:-1]))} and {items[-1]!r}"
