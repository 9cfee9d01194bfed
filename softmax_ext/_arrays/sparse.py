"""Checks SciPy's sparse matrices, whose own conversions crash on an index that is out of range."""

import sys

import numpy as np
from numpy import ndarray

from .._compiled import INT32, INT64
from .._compiled.checks import all_below, compressed_fits, is_index
from .frames import Matrix


def is_sparse(X: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


def as_csr(X: Matrix, name: str) -> Matrix:
    """A matrix of any format as CSR, which `csr_arrays` has yet to check."""
    if X.ndim != 2:
        raise ValueError(f"{name} is sparse, so it must have two dimensions, not shape {X.shape}")
    if X.format == "csr":
        return X
    if not _safe_to_convert(X):
        raise _corrupt(name)
    if X.format == "dia":  # a diagonal outside the matrix is empty, but its offset may overflow
        inside = (-X.shape[0] < X.offsets) & (X.offsets < X.shape[1])
        X = X if inside.all() else type(X)((X.data[inside], X.offsets[inside]), X.shape)
    try:
        return X.tocsr()
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None


def csr_arrays(X: Matrix, name: str) -> tuple[ndarray, ndarray, ndarray]:
    """A CSR matrix's values, columns and row starts. The last two are of one type."""
    values, columns, starts = X.data, X.indices, X.indptr
    if values.ndim != 1 or not compressed_fits(values, columns, starts, *X.shape):
        raise _corrupt(name)
    index_type = INT32 if columns.dtype == starts.dtype == INT32 else INT64
    n_stored = starts.item(-1)
    return (
        values[:n_stored],
        np.ascontiguousarray(columns[:n_stored], index_type),
        np.ascontiguousarray(starts, index_type),
    )


def _corrupt(name: str) -> ValueError:
    return ValueError(f"{name} is a corrupt sparse matrix: its indices do not fit its shape")


def _safe_to_convert(X: Matrix) -> bool:
    n_rows, n_columns = X.shape
    match X.format:
        case "csc":
            return X.data.ndim == 1 and compressed_fits(
                X.data, X.indices, X.indptr, n_columns, n_rows
            )
        case "bsr":
            if X.data.ndim != 3 or 0 in X.blocksize or np.remainder(X.shape, X.blocksize).any():
                return False
            n_blocks = np.floor_divide(X.shape, X.blocksize).tolist()
            return compressed_fits(X.data, X.indices, X.indptr, *n_blocks)
        case "coo":
            return all(
                is_index(index) and index.shape == X.data.shape and all_below(index, limit)
                for index, limit in zip(X.coords, X.shape, strict=True)
            )
        case "dia":
            return (
                is_index(X.offsets) and X.data.ndim == 2 and len(set(X.offsets)) == len(X.data)
                and len(X.offsets) == len(X.data)
            )  # fmt: skip
        case "lil":
            return len(X.rows) == n_rows and list(map(len, X.rows)) == list(map(len, X.data))
    return True  # SciPy checks a dictionary's keys as it converts them
