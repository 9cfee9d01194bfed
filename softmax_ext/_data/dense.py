"""Dense algebra on our own kernels, with the same bits for any number of threads."""

import math

import numpy as np

from .._compiled import FLOAT64, algebra, linear, vectors

EPSILON = float(np.finfo(np.float64).eps)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Like `norm` and `combine`, it takes C-contiguous arrays of one shape."""
    return vectors[a.dtype].dot(a, b)


def norm(a: np.ndarray) -> float:
    return math.sqrt(vectors[a.dtype].dot(a, a))


def combine(
    alpha: float, a: np.ndarray, beta: float, b: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """alpha * a + beta * b."""
    return vectors[a.dtype].combine(alpha, a, beta, b, np.empty_like(a) if out is None else out)


def copy_as(a: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`a.astype(dtype)`, on the threads."""
    return vectors[dtype].convert(a)


def row_norms(a: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("jk,jk->j", a, a))


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.zeros((len(left), right.shape[1]))
    return linear[FLOAT64].matmul(left, right, out) if out.size else out


def symmetric(upper: np.ndarray) -> np.ndarray:
    """The matrix with this upper triangle."""
    return algebra[upper.dtype].symmetric(upper)


def orthonormal(vectors: np.ndarray, least: float = 0) -> np.ndarray:
    """Rows with the same span, or 0 for one of which the earlier ones leave no more than `least`.

    Gram-Schmidt keeps its precision if it is done twice.
    """
    units = np.zeros(vectors.shape)
    for i, vector in enumerate(vectors):
        for _ in range(2):
            shares = np.einsum("ij,j->i", units[:i], vector)
            if not shares.any():
                break
            vector = vector - np.einsum("i,ij->j", shares, units[:i])
        if (length := row_norms(vector[None])) > least:
            units[i] = vector / length
    return units
