"""The filling of the sandwich: outer products of the gradients of observations or clusters."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._arrays.checks import first_entry
from .._arrays.frames import Matrix
from .._arrays.rows import Rows, rows_of
from .._arrays.targets import table_masses
from .._compiled import FLOAT64, INT64, algebra, linear
from .._compiled.descriptors import Prediction, Targets
from .._data.dense import symmetric
from .._data.layout import as_layer
from .._data.shard import Shard
from .._estimators.labels import check_y, distinct_labels, number_labels
from .._functions.losses import cross_entropy_grad
from .._solver.preconditioners import class_pairs
from .curvature import Curvature, assembled
from .estimates import part, term_lines

BLOCK_ENTRIES = 2**19  # of the scores, which then stay in cache
FEWEST_ROWS = 2048  # in a block, to repay adding up a large matrix


class Clusters(NamedTuple):
    order: ndarray  # the rows, cluster by cluster
    ends: ndarray  # of each cluster, in that order


def read_clusters(groups: Matrix, data: Shard) -> Clusters:
    """Rows without weight are in none."""
    shape = np.shape(groups)
    if len(shape) != 1 and shape[1:] != (1,):
        raise ValueError(
            f"groups must be one cluster label for each row, not of shape {shape}. If clusters "
            "lie within larger ones, pass the larger."
        )
    labels = check_y(groups, data.n_rows, "groups")
    if labels.dtype.kind not in "iuf":
        labels = number_labels(labels, distinct_labels(labels, "groups"))
    elif (missing := np.isnan(labels)).any():
        raise ValueError(f"groups has {first_entry(labels, missing)}; drop those rows")
    order = _stable_order(labels)
    if data.row_weights is not None:
        order = order[data.row_weights[order] > 0]
    labels = labels[order]
    ends = np.flatnonzero(np.append(labels[1:] != labels[:-1], True)) + 1
    if len(ends) < 2:
        raise ValueError(
            "groups puts every row in one cluster, but clustered errors need at least 2, and "
            "dozens to be reliable. Use smaller clusters, or leave groups out."
        )
    return Clusters(order, ends)


def _stable_order(labels: ndarray) -> ndarray:
    """Where a label and its row fit in one integer, sorting those is several times quicker."""
    bits = len(labels).bit_length()
    if labels.dtype.kind == "f" or max(-int(labels.min()), int(labels.max())) >> (62 - bits):
        return labels.argsort(kind="stable")
    keys = labels.astype(INT64) << bits | np.arange(len(labels))
    keys.sort()
    return keys & (2**bits - 1)


def score_products(
    shard: Shard, near: Curvature, counts: bool, clusters: Clusters | None
) -> ndarray:
    """The sum over clusters, or else observations, of the outer product of each one's gradient."""
    given, objective = shard.targets, near.objective
    table, weights, class_weight = given.table, given.sample_weight, given.class_weight
    weights = objective.scale * (np.ones(shard.n_rows) if weights is None else weights)
    if clusters is not None:
        return _cluster_products(shard.rows, given._replace(sample_weight=weights), near, clusters)
    positions = np.arange(shard.n_rows + 1)
    each_row = Clusters(positions[:-1], positions[1:])
    if table is None or not counts:
        return _cluster_products(shard.rows, given._replace(sample_weight=weights), near, each_row)

    # A row's observations add up to their mean gradient's product, and their spread about it.
    # That is a multinomial's covariance, which has the form of the Hessian.
    class_weight = np.ones(shard.n_classes) if class_weight is None else class_weight
    squares = (class_weight / class_weight.max()) ** 2
    totals = table_masses(table, 1, "C", squares)
    weights = weights * class_weight.max() / np.sqrt(np.where(totals > 0, totals, np.inf))
    targets = given._replace(sample_weight=weights, class_weight=squares)
    means = _cluster_products(shard.rows, targets, near, each_row)
    parts = np.multiply(table.T, weights, order="C") * squares[:, None]
    pairs = class_pairs(shard.n_classes)
    grams = [algebra[FLOAT64].gram(shard.rows, parts[k] * parts[m]) for k, m in pairs]
    return means + assembled(np.array(grams), objective, near.others)


def _cluster_products(rows: Rows, targets: Targets, near: Curvature, clusters: Clusters) -> ndarray:
    """A block of rows at a time. A cluster that a block leaves unfinished goes on in the next."""
    order, ends = clusters
    theta, width = near.optimum(), rows.n_features + 1
    size = len(near.others) * width
    total, unfinished = np.zeros((size + 1, size + 1)), np.zeros(size)
    step = max(FEWEST_ROWS, BLOCK_ENTRIES // size)
    for start in range(0, len(order), step):
        chosen = order[start : start + step]
        block = rows._replace(chosen=chosen)
        residuals = _residuals(block, targets, theta).take(near.others, 1)
        first, stop = ends.searchsorted([start, start + step], "right")
        bounds = np.concatenate([[0], ends[first:stop] - start, [len(chosen)]], dtype=INT64)
        sums = algebra[FLOAT64].run_sums(block, residuals, bounds).reshape(-1, size)
        sums[0] += unfinished
        unfinished = sums[-1]
        if len(sums) > 1:
            total += algebra[FLOAT64].gram(rows_of(sums[:-1]), None)
    places = np.arange(0, size, width)[:, None] + term_lines(near.objective)
    return part(symmetric(total), places.ravel())


def _residuals(rows: Rows, targets: Targets, theta: ndarray) -> ndarray:
    """The gradient of each chosen row's loss with respect to its logits."""
    logits = np.empty((rows.n_rows, max(theta.shape[1], 2)))
    linear[FLOAT64].predict(
        rows, as_layer(theta), logits.shape[1],
        what=Prediction.LOG_PROBABILITIES, out=logits, offset=targets.offset,
    )  # fmt: skip
    chosen = targets.of_rows(rows.positions)
    target = np.asarray(chosen.labels if chosen.table is None else chosen.table)
    _, residuals = cross_entropy_grad(
        logits, target, reduction="sum",
        class_weight=chosen.class_weight, sample_weight=chosen.sample_weight,
    )  # fmt: skip
    return residuals
