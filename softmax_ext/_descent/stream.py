"""What partial_fit needs beyond fit: classes told in advance, and "auto" without all the rows."""

import math
from typing import Any

import numpy as np

from .._arrays.frames import names_if_frame
from .._arrays.rows import Rows
from .._compiled import FLOAT64
from .._compiled.descriptors import Metric
from .._data.shard import Columns, Shard, far_offsets, merge_moments
from .._estimators.inputs import refuse_too_many_classes
from .._estimators.labels import distinct_labels, find_classes
from .step_size import even_batch, first_rate, sharpness, standardise
from .trainer import Settings, Trainer

Moments = tuple[float, Columns]  # the weight of the rows so far, and their statistics


def _as_array(classes: Any) -> np.ndarray:
    return np.asarray(list(classes) if isinstance(classes, set) else classes).ravel()


def first_classes(classes: Any, y: Any, checked: np.ndarray, n_features: int) -> np.ndarray:
    if classes is None and checked.ndim == 1:
        raise ValueError("classes must be passed on the first call to partial_fit")
    if classes is None:
        known = find_classes(y, checked)
    else:
        given = _as_array(classes)
        known = distinct_labels(given, "classes")
        named = set(map(str, names_if_frame(y) or ())) == set(map(str, given))
        if checked.ndim == 2 and len(known) == len(given) and not named:
            known = given.copy()  # they name the table's columns, in order
    if len(known) < 2:
        raise ValueError(f"classes must hold at least 2 labels, but has only one class: {known}")
    refuse_too_many_classes(2 * len(known), n_features, len(known))
    return known


def require_same_classes(classes: Any, known: np.ndarray) -> None:
    given, before = _as_array(classes).tolist(), known.tolist()
    if given != before and set(given) != set(before):
        raise ValueError(f"classes={classes} is not the same as on the first call: {known}")


def follow(
    trainer: Trainer, data: Shard, seen: Moments | None, intercept: np.ndarray
) -> tuple[Rows, Moments, float]:
    """Set the trainer up for a new batch. Returns its rows, the updated statistics and the rate."""
    settings, moments = trainer.settings, data.moments()
    moments = moments if seen is None else merge_moments(seen, moments)
    shift = far_offsets(moments[1], data.dtype) if settings.fit_intercept else None
    if shift is not None:
        data = data.with_shift(shift)
    trainer.use_shift(shift, intercept)

    def metric_of(columns: Columns) -> Metric:
        return standardise(
            columns if shift is None else columns.shifted(shift), settings, data.sparse
        )

    trainer.metric = metric = metric_of(moments[1])
    if seen is not None:
        _keep_standardised(trainer, metric_of(seen[1]), metric)
    return data.rows, moments, _rate(data, metric, settings, trainer.past.rows_seen - data.n_rows)


def _rate(data: Shard, metric: Metric, settings: Settings, rows_before: int) -> float:
    """A step that is stable on these rows, and shorter with experience."""
    length = float(data.row_norms((metric.mean, metric.scale), FLOAT64).mean())
    batch = even_batch(settings, data.n_rows)
    curvature = sharpness(data, metric, 3) if batch > 8 else length * (1 - 1 / batch)
    # Noise falls with the batch, and the floor lets the model follow a drifting stream.
    floor = min(0.1 * math.sqrt(batch), 1)
    settled = max(floor, 1 / math.sqrt(1 + rows_before / (30 * data.n_classes * batch)))
    return 1.5 * first_rate(settings, curvature, length, batch) * settled


def _keep_standardised(trainer: Trainer, before: Metric, after: Metric) -> None:
    """Shrink the coefficients of columns that turn out to vary far more than they seemed to."""
    if (wider := np.flatnonzero(after.scale < 0.9 * before.scale)).size:
        change = trainer.coef[:, wider] * (after.scale[wider] / before.scale[wider] - 1)
        trainer.coef[:, wider] += change
        trainer.intercept -= (change * before.mean[wider]).sum(axis=1)
