"""Reads pandas and polars frames and Arrow tables, without importing their libraries.

narwhals would hide their differences, but it knows neither sparse columns nor record batches, and
wrapping a frame takes longer than predicting from one row of it.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from .._compiled import COMPUTED_IN, FLOAT64
from .._compiled.checks import is_bfloat16, view_bfloat16, widened

#: A user's array, list, sparse matrix, frame, column or Dask collection. They share no type.
Matrix: TypeAlias = Any


class ColumnError(ValueError, TypeError):
    """A column of the wrong type. scikit-learn's users expect the one error, NumPy's the other."""


class _Entries(NamedTuple):
    """The part of a column that may differ from 0."""

    rows: ndarray
    values: ndarray


def is_frame(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "columns") and (hasattr(kind, "dtypes") or is_arrow(value))


def is_arrow(value: object) -> bool:
    return type(value).__module__.startswith("pyarrow")


def is_missing(value: object) -> bool:
    same = value == value  # not so for NaN and NaT, and neither true nor false for pd.NA
    return value is None or not (same is True or same is np.True_)


def column_names(frame: Matrix) -> list[Hashable]:
    names = frame.column_names if is_arrow(frame) else frame.columns
    return names if type(names) is list else names.tolist()


def dict_if_named(value: Any) -> Any:
    """A pandas Series as a dict, unless it is only numbered. Anything else is left as it is."""
    is_named = (
        hasattr(value, "to_dict") and np.ndim(value) == 1 and value.index.dtype.kind not in "iu"
    )
    return value.to_dict() if is_named else value


def names_if_frame(value: object) -> list[Hashable] | None:
    return column_names(value) if is_frame(value) else None


def take_rows(frame: Matrix, rows: ndarray) -> Matrix:
    return frame.take(rows) if hasattr(type(frame), "take") else frame[rows]


def to_array(value: Matrix) -> ndarray:
    """`np.asarray`, which alone would fill the gaps in Arrow's categories with other values.

    It would also refuse a tensor of bfloat16. One that needs a gradient is left for it to refuse.
    """
    is_tensor = hasattr(type(value), "requires_grad")
    if is_tensor and is_bfloat16(value.dtype) and not value.requires_grad:
        return view_bfloat16(value)
    if type(value) is not list and is_arrow(value) and _is_dictionary(value):
        value = value.cast(value.type.value_type)
    return np.asarray(value)


def _is_dictionary(arrow_column: Matrix) -> bool:
    return hasattr(getattr(arrow_column, "type", None), "index_type")


def frame_values(frame: Matrix, name: str) -> Matrix:
    """The numbers in a frame, with NaN for gaps: an array, or CSR if any column is sparse."""
    if hasattr(type(frame), "collect"):
        raise TypeError(f"{name} is a lazy frame; call .collect() on it")
    if (values := _values_at_once(frame)) is not None:
        return values
    columns = [
        _column_values(column, f"{name}'s column {label!r}")
        for label, column in zip(column_names(frame), columns_of(frame), strict=True)
    ]
    if any(isinstance(column, _Entries) for column in columns):
        return _sparse_values(columns, len(frame))
    return np.array(columns).T if columns else np.empty((len(frame), 0))


def _values_at_once(frame: Matrix) -> ndarray | None:
    """All columns at once, often without a copy, if they are of the usual types."""
    dtypes = set(getattr(frame, "dtypes", ()))
    if not dtypes:
        return None
    if all(isinstance(d, np.dtype) and d in COMPUTED_IN and not is_bfloat16(d) for d in dtypes):
        return frame.to_numpy(np.result_type(*dtypes))
    if all(hasattr(d, "is_float") and (d.is_float() or d.is_integer()) for d in dtypes):
        return frame.to_numpy()
    return None


def columns_of(frame: Matrix) -> list[Matrix]:
    if is_arrow(frame):
        return frame.columns
    if hasattr(type(frame), "get_columns"):
        return frame.get_columns()
    arrays = [series.array for _, series in frame.items()]
    return [a.__arrow_array__() if hasattr(a.dtype, "pyarrow_dtype") else a for a in arrays]


def _column_values(column: Matrix, subject: str) -> ndarray | _Entries:
    if not hasattr(column, "sp_values"):
        if (n_categories := _count_categories(column)) > 2:
            raise ColumnError(
                f"{subject} has {n_categories} categories, which are not quantities. Encode it "
                "first, for example with OneHotEncoder in a ColumnTransformer."
            )
        return _as_numbers(widened(to_array(column)), subject)
    if column.npoints < len(column) and is_missing(column.fill_value):
        raise ValueError(
            f"{subject} is sparse, and contains NaN wherever it stores nothing. If those entries "
            "are zeros, call .fillna(0) on the frame."
        )
    if column.npoints < len(column) and column.fill_value != 0:
        return _entries(_as_numbers(np.asarray(column), subject))
    return _Entries(column.sp_index.to_int_index().indices, _as_numbers(column.sp_values, subject))


def _count_categories(column: Matrix) -> int:
    """0 for other columns, and for those of polars, whose categories are always text."""
    if not is_arrow(column):
        return len(getattr(column, "categories", ()))
    if not _is_dictionary(column):
        return 0
    chunks = getattr(column, "chunks", [column])
    return len({category for chunk in chunks for category in chunk.dictionary.to_pylist()})


def _as_numbers(values: ndarray, subject: str) -> ndarray:
    if values.ndim == 1 and values.dtype.kind in "biuf":
        return values if values.dtype in COMPUTED_IN else values.astype(FLOAT64)
    if values.dtype.kind in "USTmM" or (
        values.dtype == object
        and any(isinstance(v, str | bytes) or hasattr(v, "isoformat") for v in values.flat)
    ):
        raise ColumnError(
            f"{subject} holds text or dates, not numbers. Encode it first, for example with "
            "OneHotEncoder in a ColumnTransformer."
        )
    if values.ndim > 1 or values.dtype != object:
        raise ColumnError(f"{subject} must hold one real number in each row")
    try:
        return np.array([np.nan if _is_gap(value) else float(value) for value in values.tolist()])
    except (TypeError, OverflowError) as error:
        raise ColumnError(f"{subject} must hold one real number in each row: {error}") from None


def _is_gap(value: object) -> bool:
    return not isinstance(value, ndarray) and is_missing(value)


def _entries(column: ndarray | _Entries) -> _Entries:
    if isinstance(column, _Entries):
        return column
    rows = np.flatnonzero(column)
    return _Entries(rows, column[rows])


def _sparse_values(columns: list[ndarray | _Entries], n_rows: int) -> Matrix:
    from scipy.sparse import csc_array

    rows, values = zip(*map(_entries, columns), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    index_type = np.int32 if max(starts[-1], n_rows) < 2**31 else np.int64
    stored = np.concatenate(values)
    arrays = (
        stored.astype(COMPUTED_IN[stored.dtype], copy=False),
        np.concatenate(rows, dtype=index_type),
        starts.astype(index_type),
    )
    return csc_array(arrays, (n_rows, len(columns))).tocsr()
