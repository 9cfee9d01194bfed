"""How each C did, and what that says: which to choose, and whether a grid ended too soon."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._solver import Solution

TIED = 1e-14  # mean scores this close, relative to their size, differ only by rounding
WORTH_A_WARNING = 3e-3  # the share of the score that a longer grid looks set to gain


class Trial(NamedTuple):
    """How one C did."""

    C: float
    solution: Solution  # for all rows
    scores: np.ndarray  # of each fold
    score: float  # their mean
    loss: float  # the mean cross-entropy of the test rows


def best_of(trials: list[Trial]) -> Trial:
    """Of those with the best mean score, the one with the smallest C."""
    return _simplest_reaching(trials, max(trial.score for trial in trials))


def within_one_error(trials: list[Trial]) -> Trial:
    """Of those within one standard error of the best, the one with the smallest C."""
    return _simplest_reaching(trials, one_error_floor(trials))


def one_error_floor(trials: list[Trial]) -> float:
    best = best_of(trials)
    return best.score - standard_error(best.scores)


def standard_error(scores: np.ndarray) -> float:
    """Of the mean of the folds' finite scores, or 0 if they are too few to show a spread."""
    scores = scores[np.isfinite(scores)]
    return float(scores.std()) / math.sqrt(len(scores) - 1) if len(scores) > 1 else 0.0


def reaches(score: ArrayLike, floor: float) -> np.ndarray:
    """Whether a mean score, or each of several, is at least `floor`, but for rounding."""
    return np.greater_equal(score, floor * (1 - math.copysign(TIED, floor)))


def _simplest_reaching(trials: list[Trial], floor: float) -> Trial:
    return min((t for t in trials if reaches(t.score, floor)), key=lambda trial: trial.C)


def improving_end(trials: list[Trial]) -> str | None:
    """The end of these trials, which ascend in C, where the score is best and still improving."""
    best = best_of(trials)
    if best is trials[-1] and math.isfinite(best.C) and _still_improving(trials[-3:]):
        return "largest"
    return "smallest" if best is trials[0] and _still_improving(trials[2::-1]) else None


def _still_improving(trials: list[Trial]) -> bool:
    """Whether the last of these gained more than noise, and one more step looks worth taking."""
    if len(trials) < 2:
        return False
    gain = trials[-1].score - trials[-2].score
    if gain <= standard_error(trials[-1].scores - trials[-2].scores):
        return False
    if (before := trials[-2].score - trials[0].score) > gain:
        gain *= gain / before  # a score that levels off gains a like share at each step
    return gain > WORTH_A_WARNING * abs(trials[-1].score)
