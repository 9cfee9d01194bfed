"""Checks X, and describes its rows to the kernels without copying them."""

import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from numpy import ndarray

from .._compiled import COMPUTED_IN, FLOAT32, FLOAT64, algebra, descriptors
from .._compiled.checks import widened
from .checks import as_numbers, as_readable, is_dask
from .frames import Matrix, frame_values, is_frame
from .sparse import as_csr, csr_arrays, is_sparse

# Below this width, or above this density, sparse rows multiply faster as small dense copies.
NARROW, CROWDED = 64, 0.25

Standard = Sequence[ndarray]  # a centre to take from each column, and a scale to multiply it by


class Rows(descriptors.Rows):
    """A dense matrix, or the three arrays of a CSR one, with what Python needs to know of them."""

    __slots__ = ()

    @property
    def n_stored(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    @property
    def n_rows(self) -> int:
        return self.n_stored if self.chosen is None else len(self.chosen)

    @property
    def positions(self) -> ndarray:
        """Of the rows in use, among those stored."""
        return np.arange(self.n_stored) if self.chosen is None else self.chosen

    @property
    def dtype(self) -> np.dtype:
        return COMPUTED_IN[self.values.dtype]

    def matrix(self) -> Matrix:
        """All stored rows, unshifted, as an array or a sparse array."""
        if self.starts is None:
            return self.values
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (self.n_stored, self.n_features))

    def with_transpose(self, n_classes: int) -> "Rows":
        """With by_column, from runs of rows short enough for their residuals to stay cached."""
        # Every run visits every column, so it needs several values for each.
        enough = 16 * self.n_features * self.n_stored // (len(self.values) + 1)
        run = 2048 * (1 + max(2**18 // n_classes, enough) // 2048)
        return self.in_runs(run, self.dtype)

    def in_runs(self, run: int, dtype: np.dtype) -> "Rows":
        """With by_column, in this type and from runs of so many rows."""
        values, places, starts = algebra[dtype].transpose_runs(self, run)
        return self._replace(by_column=Rows(values, run, places, starts, sparse=True))

    def copy_of_columns(self, features: ndarray) -> "Rows":
        """Of all stored rows, unshifted. No feature may repeat."""
        if self.starts is None:
            return rows_of(self.values.take(features, axis=1))
        places = np.full(self.n_features, -1, np.int32)
        places[features] = np.arange(len(features))
        values, columns, starts = algebra[self.dtype].take_columns(self, places)
        return Rows(values, len(features), columns, starts, self.sparse)

    def norms(self, standard: Standard, dtype: np.dtype) -> ndarray:
        """The squared length of each row of [standardised X, 1]. Sparse rows are not centred."""
        centre, scale = standard
        return algebra[dtype].row_norms(self, centre, scale, np.empty(self.n_rows, dtype))

    def take(self, positions: slice | ndarray, features: ndarray | None = None) -> ndarray:
        """A few rows as the kernels see them, in a dense float64 array; features are ascending."""
        stored = positions if self.chosen is None else self.chosen[positions]
        wanted = slice(None) if features is None else features
        if self.starts is not None:
            block = self.matrix()[stored][:, wanted].toarray()
        elif isinstance(stored, slice) or features is None:
            block = self.values[stored, wanted]
        else:
            block = self.values[np.ix_(stored, features)]
        block = widened(block).astype(FLOAT64, "C")
        if self.shift is not None:
            block -= self.shift[wanted]
        if self.replaced is not None:
            taken = np.arange(self.n_features)[wanted]
            _, here, there = np.intersect1d(taken, self.replaced.features, True, True)
            block[:, here] = self.replaced.values[stored][:, there]
        return block

    def blocks(self, features: ndarray | None = None) -> Iterator[tuple[slice, ndarray]]:
        """`take` for all of the rows, 16 MB at a time. Each block starts at a multiple of 64."""
        width = self.n_features if features is None else len(features)
        step = 64 * (1 + 2**15 // (width + 1))
        for start in range(0, self.n_rows, step):
            positions = slice(start, start + step)
            yield positions, self.take(positions, features)


class _Pin:
    """Lends NumPy an array's memory, and keeps that memory where it is."""

    def __init__(self, array: ndarray) -> None:
        self.__array_struct__ = array.__array_struct__
        while isinstance(array.base, ndarray):
            array = array.base
        self.owner = weakref.ref(array)  # which stops `resize`, even with refcheck=False


def pinned(array: ndarray) -> ndarray:
    """A view that stays valid if a callback reshapes, retypes or tries to resize the array."""
    return np.asarray(_Pin(array)).view(array.dtype)  # ml_dtypes' types are lost on the way


def as_features(X: Matrix, name: str = "X") -> Matrix:
    """X as a CSR matrix, or as an array whose last axis is the features."""
    if type(X) is not ndarray:
        if is_frame(X) and not is_dask(X):
            X = frame_values(X, name)
        if is_sparse(X):
            return as_csr(X, name)
    X = as_readable(X, name)
    if not X.ndim:
        raise ValueError(f"{name} must have shape (..., features), but is a scalar")
    return X


def rows_of(X: Matrix, name: str = "X") -> Rows:
    """The rows of an array or a CSR matrix."""
    if isinstance(X, ndarray):
        return Rows(X, X.shape[1])
    n_rows, n_features = X.shape
    values, columns, starts = csr_arrays(X, name)
    values = as_numbers(values, name)
    if values.dtype not in (FLOAT32, FLOAT64) or not values.flags.c_contiguous:
        values = values.astype(COMPUTED_IN[values.dtype])
    sparse = n_features > NARROW and len(values) < CROWDED * n_rows * n_features
    return Rows(values, n_features, columns=columns, starts=starts, sparse=sparse)


def lasting_rows(rows: Rows, copy_sparse: bool) -> Rows:
    """The same rows, for a fit to go on reading after a callback has had the chance to alter X.

    Sparse rows then need a copy: `resize`, `sum_duplicates` and others rewrite them in place.
    """
    if rows.columns is None or rows.starts is None:
        return rows._replace(values=pinned(rows.values))
    keep = np.copy if copy_sparse else pinned
    return rows._replace(
        values=keep(rows.values), columns=keep(rows.columns), starts=keep(rows.starts)
    )


def refuse_non_finite(
    rows: Rows, name: str = "X", column_names: Sequence[object] | None = None
) -> None:
    """Raise if X holds NaN or inf. The kernels notice in passing, and this says where."""
    values = rows.values
    step = max(1, 2**20 // (1 if values.ndim == 1 else rows.n_features))
    for start in range(0, len(values), step):
        finite = np.isfinite(block := widened(values[start : start + step]))
        if np.count_nonzero(finite) < finite.size:
            row, *rest = np.unravel_index(np.argmin(finite), finite.shape)
            value = block[row, *rest]
            row += start
            if rows.columns is not None and rows.starts is not None:
                row, rest = np.searchsorted(rows.starts, row, "right") - 1, [rows.columns[row]]
            position = int(rest[0])
            column = position if column_names is None else column_names[position]
            raise ValueError(
                f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, column "
                f"{column!r}. Drop or fill such entries, for example with SimpleImputer."
            )
