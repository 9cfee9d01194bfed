"""A few principal components of dense columns, for the preconditioner of an L1 step."""

import math
from typing import cast

import numpy as np

from ..._compiled import FLOAT64, lasso
from ..._data.dense import product
from ..._data.shard import Data, Shard
from ..objective import Objective

# Chosen on tables, images and embeddings.
SLOW = 20  # products in one step, beyond which loadings may pay
ROUNDS = 3  # of the power method
VALUE_COST = 10  # nanoseconds for each value in the sample
SHRUNK = 0.97  # since no class's rows have quite the correlations of all; 0.9 to 1 do much alike


def _n_sampled(data: Data) -> int:
    return min(data.n_rows, 2 * data.n_features + 256)


def loadings_pay(objective: Objective, n_chosen: int, n_products: int, cost: float) -> bool:
    """After a step like this. Where most coefficients are 0, its time goes on finding which."""
    data, n_components = objective.data, lasso[FLOAT64].COMPONENTS
    n_values = _n_sampled(data) * data.n_features
    return (
        n_products > SLOW
        and cost > VALUE_COST * n_values
        and data.n_features > 4 * n_components
        and n_chosen > math.prod(objective.shape) / 4
        and objective.shape[1] != 3  # where they were measured to gain nothing, or double the time
        and objective.penalty.parts.labels is None
        and isinstance(data, Shard)
        and not data.sparse
        and 2 * FLOAT64.itemsize * n_values < objective.budget / 4
    )


def find_loadings(objective: Objective) -> np.ndarray:
    """(lines, components), whose product with its transpose is most of the correlations."""
    shard, n_components = cast(Shard, objective.data), lasso[FLOAT64].COMPONENTS
    n_rows = _n_sampled(shard)
    sample = shard.rows.take(np.arange(n_rows) * shard.n_rows // n_rows)
    if objective.fit_intercept:
        sample -= sample.mean(axis=0)
    sample /= np.sqrt(np.einsum("ij,ij->j", sample, sample)) + 1e-300
    loadings = sample[np.arange(n_components) * n_rows // n_components].T
    for _ in range(ROUNDS):  # each is normalised as in Nyström's approximation
        scores = product(sample, loadings)
        core = product(scores.T, scores)
        core += np.eye(n_components) * (1e-10 * core.trace() + 1e-300)
        loadings = product(sample.T, product(scores, np.linalg.inv(np.linalg.cholesky(core)).T))
    return np.r_[SHRUNK * loadings, np.zeros((1, n_components))]
