"""The covariance of the estimates: model-based, robust or clustered."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy import ndarray

from .._data.layout import by_class
from .collinearity import undetermined
from .curvature import NEAR, Curvature
from .estimates import SINGULAR, Estimates, is_definite, term_lines, to_users_terms, transformed
from .scores import Clusters, score_products
from .wording import listed

# The squares of the scores that rounding alone can leave, as a share of the Hessian:
ROUNDED_COUNTS = 1e-24
ROUNDED_PROPORTIONS = 1e-13  # which may be float32's

FLAT = (
    "they make no difference to the likelihood, as when an offset closes a class wherever a column "
    "is not 0, or the model is certain of those rows. Drop such columns, and look for wild values."
)
TOO_FEW_ROWS = (
    "too few rows bear on them, or the model fits those rows exactly. Drop or merge rare columns, "
    "and look for wild values. If y holds proportions, pass the counts behind them."
)
TOO_FEW_CLUSTERS = (
    "too few clusters bear on them, as when a column is 0 in all clusters but one. Drop or merge "
    "such columns, or use smaller clusters as groups."
)


def estimates_at(near: Curvature, cov: ndarray) -> Estimates:
    objective, others, lines = near.objective, near.others, term_lines(near.objective)
    theta = by_class(near.optimum())[lines].T
    theta = theta - np.delete(theta, others, axis=0)
    to_user = to_users_terms(objective)
    return Estimates(theta, cov, others, to_user, lines, objective.shift, objective.basis)


def check_definite(near: Curvature, names: Sequence[str]) -> None:
    if not near.definite:
        vague = undetermined(near.hessian, np.zeros_like(near.hessian), near.objective)
        raise _inestimable(names, vague, FLAT)


def sandwich_covariance(
    near: Curvature, names: Sequence[str], counts: bool, clusters: Clusters | None
) -> ndarray:
    """Without clusters, an observation is each count in the table y if `counts`, or else a row."""
    objective, hessian, inverse = near.objective, near.hessian, near.inverse
    products = objective.data.gather(score_products, near, counts, clusters)
    cov = transformed(products, inverse)
    n_clusters = 0 if clusters is None else len(clusters.ends)
    # Where rows are fitted exactly, their scores are only what is left of the gradient.
    noise = NEAR * near.decrement + (ROUNDED_COUNTS if counts else ROUNDED_PROPORTIONS)
    cause = TOO_FEW_CLUSTERS if n_clusters else TOO_FEW_ROWS
    if 0 < n_clusters <= len(hessian):
        # So few cannot determine the whole matrix, but may determine each variance.
        variances = transformed(cov - noise * inverse, to_users_terms(objective)).diagonal()
        vague = variances.reshape(-1, len(names)).min(axis=0) <= 0
        # A column within one cluster has no scores. One for each cluster is a usual design.
        signal = (products - noise * hessian).diagonal()
        confined = signal.reshape(-1, len(names)).max(axis=0) <= 0
        if np.count_nonzero(confined) < n_clusters:
            vague |= confined
        if vague.any():
            raise _inestimable(names, vague, cause)
    elif not is_definite(products - noise * hessian, SINGULAR):
        vague = undetermined(products, (noise + SINGULAR) * hessian, objective)
        raise _inestimable(names, vague, cause)
    return cov * (n_clusters / (n_clusters - 1)) if n_clusters else cov


def _inestimable(names: Sequence[str], chosen: ndarray, cause: str) -> ValueError:
    return ValueError(
        "The data cannot estimate the variance of the coefficients of "
        f"{listed(compress(names, chosen))}: {cause}"
    )
