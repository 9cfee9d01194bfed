"""Sums over C-contiguous arrays, on our threads and with the same bits for any number of them."""

import math

import numpy as np

from .._compiled import vectors

EPSILON = float(np.finfo(np.float64).eps)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return vectors[a.dtype].dot(a, b)


def norm(a: np.ndarray) -> float:
    return math.sqrt(vectors[a.dtype].dot(a, a))


def combine(
    alpha: float, a: np.ndarray, beta: float, b: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """alpha * a + beta * b."""
    return vectors[a.dtype].combine(alpha, a, beta, b, np.empty_like(a) if out is None else out)


def row_norms(a: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("jk,jk->j", a, a))
