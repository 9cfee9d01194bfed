"""Leaves rows of no weight out of gradient training."""

import numpy as np

from .._arrays.rows import CROWDED, NARROW, refuse_non_finite
from .._data.shard import Shard


def rows_with_weight(data: Shard) -> Shard:
    """The data as if its rows of no weight had never been there. X is not copied.

    They add nothing to a gradient, but they would fill batches, count as steps and sway "auto".
    """
    rows, weights = data.rows, data.row_weights
    if weights is None or np.count_nonzero(weights) == len(weights):
        return data
    refuse_non_finite(rows)  # as every estimator does, although no kernel will read these rows
    chosen, sparse = np.flatnonzero(weights), False
    if rows.starts is not None and rows.n_features > NARROW:  # "auto" does not centre sparse rows
        sparse = bool(np.diff(rows.starts)[chosen].sum() < CROWDED * len(chosen) * rows.n_features)
    return data.with_rows(rows._replace(chosen=chosen, sparse=sparse))
