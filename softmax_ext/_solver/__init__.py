"""Finds the optimum of penalised softmax regression, and proves how near it is."""

from .newton import Outcome
from .problem import Model, Problem, Solution
from .report import describe, trouble

__all__ = ["Model", "Outcome", "Problem", "Solution", "describe", "trouble"]
