"""Probabilities for given rows, with intervals by the delta method."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._data.dense import product
from .._data.layout import by_class
from .._functions.softmax import logsumexp, softmax
from .estimates import Estimates

BLOCK_ENTRIES = 2**17  # of a block's working arrays, which then stay in cache


class Cases(NamedTuple):
    """The rows at which to evaluate a model."""

    rows: Rows
    offset: ndarray | None

    def blocks(self, width: int, fewest: int) -> Iterator[tuple[slice, ndarray]]:
        """Copies of X, for work that takes `width` numbers for each row."""
        step = max(fewest, BLOCK_ENTRIES // (width + self.rows.n_features))
        for start in range(0, self.rows.n_rows, step):
            block = slice(start, start + step)
            yield block, self.rows.take(block)

    def logits(self, estimates: Estimates, design: ndarray, block: slice) -> ndarray:
        """(classes, rows), so that NumPy's loops run along the rows."""
        logits = product(estimates.theta, design.T)
        if self.offset is not None:
            logits += by_class(self.offset[block]).T
        return logits


def intervals(estimates: Estimates, cases: Cases, reach: float) -> tuple[ndarray, ndarray, ndarray]:
    """The probabilities, and the lower and upper ends of their intervals.

    Those go `reach` standard errors each way in the log-odds of a class against all the others.
    """
    (n_classes, n_terms), others = estimates.theta.shape, estimates.others
    probabilities, lower, upper = np.empty((3, n_classes, cases.rows.n_rows))
    first, second = np.triu_indices(len(others))
    blocks_of_cov = estimates.cov.reshape(len(others), n_terms, len(others), n_terms)
    by_pair = blocks_of_cov[first, :, second].reshape(-1, n_terms).T.copy()
    first, second = others[first], others[second]
    for block, X in cases.blocks(by_pair.shape[1], n_terms):
        design = estimates.design(X)
        halves = product(design, by_pair).reshape(len(X), -1, n_terms)
        cov = np.zeros((n_classes, n_classes, len(X)))  # of each row's logits
        cov[first, second] = cov[second, first] = np.einsum("ipt,it->pi", halves, design)
        if not np.isfinite(cov).all():
            raise ValueError("X has values so large that the variance of their logits overflows")
        logits = cases.logits(estimates, design, block)
        p = softmax(logits, axis=0, out=probabilities[:, block])
        log_odds, variance = _log_odds(logits, p, cov)
        margin = reach * np.sqrt(variance.clip(0))
        with np.errstate(over="ignore"):
            lower[:, block] = np.minimum(1 / (1 + np.exp(margin - log_odds)), p)
            upper[:, block] = np.maximum(1 / (1 + np.exp(-margin - log_odds)), p)
    return probabilities.T, lower.T, upper.T


def _log_odds(logits: ndarray, p: ndarray, cov: ndarray) -> tuple[ndarray, ndarray]:
    """Of each class against the rest, and their variance, from the logits' covariance."""
    if len(logits) == 2:
        return logits - logits[::-1], cov[0, 0] + cov[1, 1]  # of which the reference's is 0
    likeliest = np.arange(len(p))[:, None] == p.argmax(axis=0)
    rest = np.where(likeliest, 1, 1 - p)
    log_odds = logits - logsumexp(logits, axis=0) - np.log(rest)
    towards_mean = np.einsum("kmi,mi->ki", cov, p)
    variance = np.einsum("kki->ki", cov) - 2 * towards_mean + (p * towards_mean).sum(axis=0)
    variance /= rest**2
    # 1 - p may round to 0 for the likeliest class, so its rivals are summed.
    rivals = np.where(likeliest, -np.inf, logits)
    slopes = likeliest - softmax(logits, axis=0, where=~likeliest)
    np.copyto(log_odds, logits.max(axis=0) - logsumexp(rivals, axis=0), where=likeliest)
    np.copyto(variance, np.einsum("ki,kmi,mi->i", slopes, cov, slopes), where=likeliest)
    return log_odds, variance
