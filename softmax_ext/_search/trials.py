"""How each C did, and what that says: which is best, and whether a grid ended too soon."""

import math
from typing import NamedTuple

import numpy as np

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
    top = max(trial.score for trial in trials)
    tied = (t for t in trials if t.score == top or t.score >= top - TIED * abs(top))
    return min(tied, key=lambda trial: trial.C)


def improving_end(trials: list[Trial]) -> str | None:
    """The end of these trials, which ascend in C, where the score is best and still improving."""
    best = best_of(trials)
    if best is trials[-1] and math.inf > best.C and _still_improving(trials[-3:]):
        return "largest"
    return "smallest" if best is trials[0] and _still_improving(trials[2::-1]) else None


def _still_improving(trials: list[Trial]) -> bool:
    """Whether the last of these gained more than noise, and one more step looks worth taking."""
    if len(trials) < 2:
        return False
    gains = trials[-1].scores - trials[-2].scores
    gains = gains[np.isfinite(gains)]
    gain = trials[-1].score - trials[-2].score
    if len(gains) > 1 and gain <= gains.std() / math.sqrt(len(gains) - 1):
        return False
    if (before := trials[-2].score - trials[0].score) > gain:
        gain *= gain / before  # a score that levels off gains a like share at each step
    return gain > WORTH_A_WARNING * abs(trials[-1].score)
