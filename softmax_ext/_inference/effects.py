"""Average marginal effects, with errors by the delta method.

The derivative of p[k] along class m's logit is -p[k] p[m], and a class's derivatives sum to 0.
So every sum over rows is weighted by a pair of probabilities, and `_from_pairs` does the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from .._compiled import FLOAT64, linear
from .._data.dense import product
from .._functions.softmax import softmax
from .estimates import Estimates
from .predictions import Cases
from .tables import Table
from .wording import listed, printable


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Table):
    """What `Summary.marginal_effects` returns. Printing it gives a table.

    Attributes
    ----------
    effect, std_err, z, p_value : ndarray of shape (classes, features)
        For the probability of each of `classes`, the reference among them.
    classes, terms
        The names of the rows and the columns.
    dummies : list of str
        The terms whose effect is a change from 0 to 1, and not a derivative.
    """

    effect: ndarray
    variance: ndarray
    classes: ndarray
    terms: list[str]
    dummies: list[str]
    _errors: str  # in words

    _field = "effect"

    @property
    def std_err(self) -> ndarray:
        return np.sqrt(self.variance)

    def _header(self) -> list[str]:
        lines = [f"Average marginal effects, with {self._errors}"]
        if self.dummies:
            lines.append(f"Changes from the base category: {listed(self.dummies)}")
        return lines

    def _caption(self, label: object) -> str:
        return f"Probability of {printable(label)}"


def average_effects(
    estimates: Estimates, cases: Cases, weights: ndarray, variables: Sequence[list[int]]
) -> tuple[ndarray, ndarray]:
    """The effects and their variances. The weights sum to 1; `variables` are lists of dummies."""
    effects, slopes = _average_derivatives(estimates, cases, weights)
    for dummies in variables:
        settings = np.eye(len(dummies) + 1, len(dummies), -1)  # the first is all zeros
        means, mean_slopes = _average_probabilities(estimates, cases, weights, dummies, settings)
        effects[:, dummies] = means[:, 1:] - means[:, :1]
        slopes[:, :, dummies] = mean_slopes[:, :, 1:] - mean_slopes[:, :, :1]
    slopes = slopes[:, estimates.others].swapaxes(1, 2).reshape(effects.size, -1)
    variances = np.einsum("ij,ij->i", product(slopes, estimates.cov), slopes)
    return effects, variances.clip(0).reshape(effects.shape)


def _average_derivatives(
    estimates: Estimates, cases: Cases, weights: ndarray
) -> tuple[ndarray, ndarray]:
    """(classes, features), and their slopes along theta: (classes, classes, features, terms).

    With c = coef[:, j], a row's effect is p[k] (c[k] - p @ c). Its slope along another class's
    logit is -p[k] p[m] (c[k] + c[m] - 2 p @ c).
    """
    (n_classes, n_terms), n_features = estimates.theta.shape, cases.rows.n_features
    coef = estimates.coef[:, -n_features:]
    first, second = np.triu_indices(n_classes, 1)
    # Sum with each p and then make p @ [c, 1], or the other way round: whichever has fewer sums.
    mixing = np.c_[coef, np.ones(n_classes)].T
    mix_first = len(mixing) < n_classes
    totals, sums = np.zeros(len(first)), np.zeros((len(first) * min(mixing.shape), n_terms))
    for block, X in cases.blocks(len(sums), n_terms):
        design = estimates.design(X)
        p = softmax(cases.logits(estimates, design, block), axis=0)
        pairs = (p * weights[block])[first] * p[second]
        totals += pairs.sum(axis=1)
        factors = pairs[:, None] * (product(mixing, p) if mix_first else p)
        linear[FLOAT64].matmul(factors.reshape(len(sums), -1), design, sums, True)
    sums = sums.reshape(len(first), -1, n_terms)
    sums = sums if mix_first else np.einsum("jk,pkt->pjt", mixing, sums)

    along_logits = _from_pairs(totals, n_classes)
    links = (coef[first] + coef[second])[:, :, None] * sums[:, -1:] - 2 * sums[:, :-1]
    slopes = _from_pairs(links, n_classes)
    slopes += along_logits[:, :, None, None] * estimates.to_user[-n_features:]
    return product(along_logits, coef), slopes


def _average_probabilities(
    estimates: Estimates, cases: Cases, weights: ndarray, columns: list[int], settings: ndarray
) -> tuple[ndarray, ndarray]:
    """With each setting in those columns of every row.

    They are (classes, settings), and their slopes (classes, classes, settings, terms).
    """
    n_classes, n_terms = estimates.theta.shape
    first, second = np.triu_indices(n_classes, 1)
    means = np.zeros((n_classes, len(settings)))
    sums = np.zeros((len(settings), len(first), n_terms))
    for block, X in cases.blocks(len(first), n_terms):
        for s, setting in enumerate(settings):
            X[:, columns] = setting
            design = estimates.design(X)
            p = softmax(cases.logits(estimates, design, block), axis=0)
            weighted = p * weights[block]
            means[:, s] += weighted.sum(axis=1)
            linear[FLOAT64].matmul(weighted[first] * p[second], design, sums[s], True)
    return means, _from_pairs(sums.swapaxes(0, 1), n_classes)


def _from_pairs(links: ndarray, n_classes: int) -> ndarray:
    """(classes, classes, ...): minus each pair's link off the diagonal, and rows that sum to 0."""
    first, second = np.triu_indices(n_classes, 1)
    matrix = np.zeros((n_classes, n_classes, *links.shape[1:]))
    matrix[first, second] = matrix[second, first] = -links
    matrix[np.diag_indices(n_classes)] = -matrix.sum(axis=1)
    return matrix
