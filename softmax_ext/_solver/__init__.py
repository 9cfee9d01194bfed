"""Finds the optimum of penalised softmax regression, and proves how near it is."""

from .preconditioners import Handover
from .problem import Problem
from .solution import Model, Outcome, Solution, describe, trouble

__all__ = ["Handover", "Model", "Outcome", "Problem", "Solution", "describe", "trouble"]
