"""The likeliest classes of each row, without holding every row's probabilities at once."""

from typing import Any

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._compiled import FLOAT64, INT64
from .._compiled.descriptors import Layer, Prediction
from .._data.scoring import predict_into, refuse_logits
from .._functions.distributions import top_k

BLOCK = 2**20  # log-probabilities held at once; a quarter as many was slower with 1000 classes
FEWEST_ROWS = 128  # in a block, since each block prepares the coefficients again


def top_classes(
    rows: Rows, layer: Layer, classes: ndarray, k: int, offset: ndarray | None, X: object
) -> tuple[ndarray, ndarray]:
    """The labels and their probabilities. X, the source of the rows, names a column in an error."""
    n_rows, n_classes = rows.n_rows, len(classes)
    places, probabilities = np.empty((n_rows, k), INT64), np.empty((n_rows, k), rows.dtype)
    step = max(BLOCK // n_classes, FEWEST_ROWS)
    scratch = np.empty((min(step, n_rows), n_classes), rows.dtype)
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        block, log_p = rows._replace(chosen=np.arange(start, stop)), scratch[: stop - start]
        if not predict_into(log_p, block, layer, n_classes, Prediction.LOG_PROBABILITIES, offset):
            refuse_logits(rows, X)
        probabilities[start:stop], places[start:stop] = top_k(log_p, k)
    return classes.take(places), np.exp(probabilities, out=probabilities)


def lazy_top_classes(log_p: Any, classes: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """The same as two Dask arrays, made from a Dask array of log-probabilities."""
    rows = log_p.chunks[0]
    both = log_p.map_blocks(
        lambda block: np.hstack(top_k(block, k)), chunks=(rows, (2 * k,)), dtype=FLOAT64
    )
    labels = both[:, k:].astype(INT64).map_blocks(classes.take, meta=classes[:0, None])
    return labels, np.exp(both[:, :k].astype(log_p.dtype))
