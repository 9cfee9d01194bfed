"""Finds the optimum of penalised softmax regression, to a stated distance."""

from .problem import Problem, Solution

__all__ = ["Problem", "Solution"]
