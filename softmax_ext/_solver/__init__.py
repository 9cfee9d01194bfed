"""Finds the optimum of penalised softmax regression, to a stated distance."""

from .newton import Outcome
from .problem import Model, Problem, Solution

__all__ = ["Model", "Outcome", "Problem", "Solution"]
