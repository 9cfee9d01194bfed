"""Finds the optimum of penalised softmax regression, and proves how near it is."""

from .emphasis import PenaltyTerms
from .l1.trail import Trail
from .ladder import Handover
from .parts import Groups
from .problem import Problem
from .solution import Model, Outcome, Solution, describe, trouble

__all__ = [
    "Groups",
    "Handover",
    "Model",
    "Outcome",
    "PenaltyTerms",
    "Problem",
    "Solution",
    "Trail",
    "describe",
    "trouble",
]
