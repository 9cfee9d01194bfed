"""Checks Dask collections, and makes training data, scores or lazy predictions of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy import ndarray
from sklearn.base import BaseEstimator

from .._arrays.checks import is_dask
from .._arrays.frames import Matrix, column_names, frame_values, is_frame
from .._arrays.rows import rows_of
from .._compiled import FLOAT64
from .._compiled.descriptors import Prediction
from .._data.distributed import DaskData, call_on_chunk
from .._data.scoring import NO_WEIGHT, Measures, measure
from .._data.shard import Shard
from . import inputs, offsets
from .chunks import Chunks, cut_alike
from .labels import check_y, distinct_labels, find_classes, in_class_order, read_targets

Names = list[object] | None  # of X's columns, if it is a frame


def _check_X(X: Matrix) -> Names:
    """Refuse what the shape and column types already rule out. Returns any column names."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (samples, features), not {X.shape}")
    if not is_frame(X):
        return None
    frame_values(X._meta, "X")
    return column_names(X._meta)


def _refuse_many_categories(X: Matrix) -> None:
    """Where each partition has categories of its own, none may show that there are many."""
    categorical = X.select_dtypes("category")
    if unknown := [name for name in categorical.columns if not X[name].cat.known]:
        frame_values(X[unknown].categorize(index=False)._meta, "X")


def _y_as_array(classes: ndarray | None, y: Matrix) -> ndarray:
    """Labels, or given its classes a table, as an array."""
    checked = check_y(y, None)
    return checked if classes is None else in_class_order(y, checked, classes)


def _of_each_y(chunks: Chunks, summarise: Callable[[ndarray], object]) -> tuple[Any, ...]:
    # Unlike DaskData, this leaves no chunk of y on a cluster, to be paired later with rows of X
    # that another run of a shuffle has put in another order.
    call = dask.delayed(partial(call_on_chunk, summarise, ()), traverse=False)
    return dask.compute(*map(call, chunks.y, chunks.starts))


def _require_columns(partition: Matrix, names: Names) -> None:
    """Dask trusts that each partition has the columns that the frame declares."""
    if names is not None and column_names(partition) != names:
        raise ValueError(f"A partition of X has the columns {column_names(partition)}, not {names}")


def _make_shard(
    chunks: tuple[Matrix, ...], names: Names, classes: ndarray, allow_unknown: bool = False
) -> Shard:
    X, y, sample_weight, offset = chunks
    _require_columns(X, names)
    rows = rows_of(inputs.check_X(X))
    targets = read_targets(y, rows.n_rows, classes, sample_weight, allow_unknown)
    targets = offsets.with_offset(targets, offset, rows.n_rows, classes)
    return Shard(rows._replace(sparse=rows.starts is not None), targets, len(classes))


def _cut(
    X: Matrix, y: Matrix, weights: Matrix, offset: Matrix, known: ndarray | None = None
) -> tuple[Chunks, ndarray | None]:
    """The chunks; and if y is a table, the classes that its columns now stand for."""
    if _check_X(X) is not None:
        _refuse_many_categories(X)
    if is_dask(y) and y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if is_frame(y) else y[:, 0]
    checked = y if is_dask(y) else check_y(y, None)
    classes = None
    if checked.ndim == 2:
        named = y._meta if is_dask(y) and is_frame(y) else y
        classes = find_classes(named, checked) if known is None else known
    if not is_dask(y):
        y = checked if classes is None else in_class_order(y, checked, classes)
    return cut_alike(X, y, weights, offset, partial(_y_as_array, classes)), classes


def _lined_up(chunks: Chunks, offset: Matrix, classes: ndarray) -> Chunks:
    """With the offset's columns in the order of the classes. Its chunks have lost their names."""
    if offset is None:
        return chunks
    offsets.check_shape(np.shape(offset), len(classes))
    if not is_frame(offset):
        return chunks
    named = offset._meta if is_dask(offset) else offset
    if offset.shape[1] == 1:
        offsets.check_lone_column(named, classes)
        return chunks
    [order] = in_class_order(named, np.arange(len(classes))[None], classes, "offset")
    return chunks._replace(offset=[part.take(order, axis=1) for part in chunks.offset])


def _for_each(chunks: Chunks, task: Callable[..., object], *args: object) -> list[Delayed]:
    """The task's result for the X, y, weights and offset of each chunk."""
    call = dask.delayed(partial(call_on_chunk, task, args), traverse=False)
    parts = zip(chunks.X, chunks.y, chunks.sample_weight, chunks.offset, strict=True)
    return [call(part, start) for part, start in zip(parts, chunks.starts, strict=True)]


def distributed_training_set(
    X: Matrix, y: Matrix, weights: Matrix, offset: Matrix = None
) -> tuple[DaskData, ndarray]:
    """What `training_set` gives, for a Dask X."""
    offset = None if offsets.is_absent(offset) else offset
    chunks, classes = _cut(X, y, weights, offset)
    if classes is None:
        classes = distinct_labels(np.concatenate(_of_each_y(chunks, distinct_labels)))
    elif 1 < max(_of_each_y(chunks, inputs.most_ones_in_a_row)) < np.inf:
        raise ValueError(inputs.MULTI_LABEL)
    inputs.refuse_too_many_classes(chunks.n_rows, X.shape[1], len(classes))
    chunks = _lined_up(chunks, offset, classes)
    return DaskData(_for_each(chunks, _make_shard, _check_X(X), classes), chunks.starts), classes


def _detached(model: BaseEstimator, X: Matrix) -> tuple[BaseEstimator, ndarray]:
    """A copy of the model for X's chunks, which no later fit can change; and a made-up row of X."""
    is_array = _check_X(X) is None
    sample = np.zeros((1, X.shape[1]), X.dtype if is_array else frame_values(X._meta, "X").dtype)
    inputs.check_names(model, sample if is_array else X._meta)
    # It has no path of coefficients, or state of an optimiser, to send.
    bare = object.__new__(type(model))
    for name in "classes_", "coef_", "intercept_":
        setattr(bare, name, np.array(getattr(model, name)))
    bare._rows(sample)  # which checks the number of features
    return bare, sample


def measure_chunks(
    model: BaseEstimator, X: Matrix, y: Matrix, weights: Matrix, offset: Matrix, for_loss: bool
) -> Measures:
    """The model's `_measure`, as the mean of each chunk's by its weight."""
    model, _ = _detached(model, X)
    chunks, _ = _cut(X, y, weights, offset, model.classes_)
    chunks = _lined_up(chunks, offset, model.classes_)
    parts = dask.compute(*_for_each(chunks, _measure_chunk, model, _check_X(X), for_loss))
    masses, measures = (np.array(each) for each in zip(*parts, strict=True))
    if not (total := inputs.total_weight(masses)):
        raise ValueError(NO_WEIGHT)
    return Measures(*np.einsum("i,ij->j", masses / total, measures).tolist())


def _measure_chunk(
    chunks: tuple[Matrix, ...], model: BaseEstimator, names: Names, for_loss: bool
) -> tuple[float, Measures]:
    shard = _make_shard(chunks, names, model.classes_, allow_unknown=not for_loss)
    if not (mass := inputs.total_weight(shard.weights_in_use)):
        return 0.0, Measures(0.0, 0.0)
    coef, intercept, n_classes = model._layer()
    dtype = FLOAT64 if for_loss else None
    return mass, measure(shard.rows, shard.targets, coef, intercept, n_classes, dtype)


def predict_lazily(model: BaseEstimator, X: Matrix, what: Prediction, offset: Matrix) -> da.Array:
    """One of the model's predictions for each chunk of rows, computed when asked for."""
    names, (model, sample) = _check_X(X), _detached(model, X)
    meta = model._predict(sample, what)[:0]  # the shape and type of the result
    predict = partial(_predict_chunk, model, what, meta, names)
    if offset is not None:
        chunks = _lined_up(cut_alike(X, None, None, offset), offset, model.classes_)
        parts = _for_each(chunks, _predict_with_offset, predict)
        shapes = [(n, *meta.shape[1:]) for n in np.diff([*chunks.starts, chunks.n_rows]).tolist()]
        return da.concatenate(list(map(partial(da.from_delayed, meta=meta), parts, shapes)))
    if names is not None:
        return X.map_partitions(predict, meta=meta)
    dropped = [1] if meta.ndim == 1 else []
    sizes = X.chunks[0], *meta.shape[1:]
    return X.rechunk({1: -1}).map_blocks(predict, drop_axis=dropped, chunks=sizes, meta=meta)


def _predict_with_offset(chunks: tuple[Matrix, ...], predict: Callable[..., ndarray]) -> ndarray:
    X, _, _, offset = chunks
    return predict(X, offset)


def _predict_chunk(
    model: BaseEstimator,
    what: Prediction,
    empty: ndarray,
    names: Names,
    X: Matrix,
    offset: Matrix = None,
) -> ndarray:
    if not X.shape[0]:
        return empty
    if is_frame(X):
        _require_columns(X, names)
        X = inputs.check_X(X)
    return model._predict(X, what, offset)
