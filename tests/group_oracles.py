"""The group lasso's objective and optimality conditions, in code that the package does not use."""

import numpy as np
import oracles
import scipy.sparse


def _terms(model, X, y, weights):
    """Coefficients in the penalty's units, the factors, and a function for the groups' lengths."""
    factors, units = oracles.factors_and_units(model, X, y, weights)
    labels = model.feature_groups
    labels = np.arange(X.shape[1]) if isinstance(labels, str) else np.asarray(labels)
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)

    def lengths(array):
        return np.sqrt(np.bincount(labels, (array**2).sum(axis=0)))[labels]

    return model.coef_ * units, factors * np.ones(len(labels)), units, counts[labels], lengths


def objective(model, X, y, weights=None):
    coef, factors, _, counts, lengths = _terms(model, X, y, weights)
    ratio = model.l1_ratio
    penalty = factors @ (ratio * lengths(coef) / counts**0.5 + (1 - ratio) / 2 * (coef**2).sum(0))
    log_p = oracles.log_probabilities(oracles.logits_of(X, model.coef_, model.intercept_))
    loss = -(oracles.weighted_table(y, weights) * log_p).sum()
    return float(loss + penalty / model.C)


def optimality_violation(model, X, y, weights=None, offset=0):
    """The longest that a group's least subgradient is, relative to the penalty's slope."""
    coef, factors, units, counts, lengths = _terms(model, X, y, weights)
    log_p = oracles.log_probabilities(oracles.logits_of(X, model.coef_, model.intercept_, offset))
    table, p = oracles.weighted_table(y, weights), np.exp(log_p).astype(float)
    residual = (p * table.sum(axis=1, keepdims=True) - table)[:, -len(coef) :] * model.C
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    X = (X - X.mean(axis=0) * model.fit_intercept) / units
    slope = (residual.T @ X + (1 - model.l1_ratio) * factors * coef) / model.l1_ratio / counts**0.5
    radii = lengths(coef)
    in_use = lengths(slope + factors * coef / np.where(radii, radii, 1))
    misses = np.where(radii, in_use, lengths(slope) - factors) / np.where(factors, factors, 1)
    return max(misses.max(), np.abs(residual.sum(axis=0)).max() * model.fit_intercept)
