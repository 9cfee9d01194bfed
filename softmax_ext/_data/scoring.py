"""A model's loss and accuracy on some rows, in the cheapest precision that is sound."""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy import ndarray

from .._arrays.frames import names_if_frame
from .._arrays.rows import Rows, refuse_non_finite
from .._arrays.targets import in_range
from .._compiled import COMPUTED_IN, FLOAT32, FLOAT64, linear
from .._compiled.descriptors import Layer, Prediction, Targets

NO_WEIGHT = "All weights are zero: sample_weight or y must have a non-zero entry"
FEW_ROWS = 16  # for which float32 saves about what it costs to convert coef and bound the terms


class Measures(NamedTuple):
    loss: float  # the mean
    accuracy: float


def precisions(rows: Rows, coef: ndarray, offset: ndarray | None) -> tuple[np.dtype, ...]:
    """The types to try for the logits. float32 gives up on large terms, which may cancel."""
    if rows.dtype is FLOAT64 or offset is not None:  # whose size is not watched
        return (FLOAT64,)
    # For sparse rows or few, converting all of coef could take far longer than the product.
    if (rows.sparse or rows.n_rows <= FEW_ROWS) and COMPUTED_IN[coef.dtype] is FLOAT64:
        return (FLOAT64,)
    return FLOAT32, FLOAT64


def predict_into(
    out: ndarray, rows: Rows, layer: Layer, n_classes: int, what: Prediction, offset: ndarray | None
) -> bool:
    """Says whether the logits were finite."""
    for dtype in precisions(rows, layer.coef, offset):
        if linear[dtype].predict(rows, layer, n_classes, what=what, out=out, offset=offset):
            return True
    return False


def measure(
    rows: Rows,
    targets: Targets,
    coef: ndarray,
    intercept: ndarray,
    n_classes: int,
    dtype: np.dtype | None = None,
    *,
    X: object = None,
) -> Measures:
    """X, the source of the rows, names a column in an error."""
    if (weights := targets.sample_weight) is not None:
        targets = targets._replace(sample_weight=in_range(weights, weights.max())[0])
    layer = Layer(coef, intercept)
    for tried in precisions(rows, coef, targets.offset) if dtype is None else (dtype,):
        totals = linear[tried].loss(rows, targets, layer, n_classes, accuracy=True)
        if totals.sound:
            break
    else:
        refuse_logits(rows, X)
    if not totals.mass:
        raise ValueError(NO_WEIGHT)
    return Measures(totals.loss / totals.mass, totals.correct / totals.mass)


def refuse_logits(rows: Rows, X: object) -> NoReturn:
    refuse_non_finite(rows, "X", names_if_frame(X))
    raise ValueError("The logits are not finite: X is too large, or coef_ holds NaN or infinity")
