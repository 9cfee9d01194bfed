"""Seeded problems with offsets, and a solver for them that shares no code with the package."""

import numpy as np
import scipy.linalg
import scipy.sparse
from oracles import log_probabilities, logits_of, weighted_table
from scipy.optimize import linprog


def choices(n_rows=300, n_features=5, n_classes=4, seed=0, closed=0.3, spread=1.0, n_pools=1):
    """(X, y, offset). Each row is open to some of one pool's classes, and chooses among them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    offset = spread * rng.standard_normal((n_rows, n_classes))
    rows, classes = np.arange(n_rows), np.arange(n_classes)
    shut = rng.random(offset.shape) < closed
    shut[rows, rows % n_classes] = False
    offset[shut | (classes % n_pools != (rows % n_classes % n_pools)[:, None])] = -np.inf
    logits = X @ rng.normal(0, n_features**-0.5, (n_features, n_classes)) + offset
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    y[:n_classes] = classes
    return X, y, offset


def least_value(X, y, offset, C=1.0, weights=None, fit_intercept=True):
    """The lower limit of the L2-penalised objective, by Levenberg and Marquardt's steps."""
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    table = weighted_table(y, weights)
    X = X - np.median(X, axis=0) if fit_intercept else X
    scale = np.where(X.any(axis=0), np.sqrt((X**2).mean(axis=0)), 1)
    X, ridge = X / scale, 1 / (C * scale**2)
    if fit_intercept:
        X, ridge = np.c_[X, np.ones(len(X))], np.append(ridge, 0)
    n_classes, mass = table.shape[1], table.sum(axis=1)
    outputs = np.eye(n_classes)[int(n_classes == 2) :]
    ridge = np.tile(ridge, len(outputs))

    def value(theta):
        log_p = log_probabilities(logits_of(X, theta.reshape(len(outputs), -1), 0, offset))
        loss = -(table[table > 0] * log_p[table > 0]).sum()
        return float(loss + ridge @ theta**2 / 2), np.exp(log_p).astype(float)

    theta, tether = np.zeros(len(ridge)), 1e-3
    best, p = value(theta)
    for _ in range(400):
        gradient = (outputs @ (p * mass[:, None] - table).T @ X).ravel() + ridge * theta
        p = p @ outputs.T
        spread = (p[:, :, None] * X[:, None]).reshape(len(X), -1)
        blocks = [X.T * (mass * column) @ X for column in p.T]
        hessian = scipy.linalg.block_diag(*blocks) - spread.T * mass @ spread + np.diag(ridge)
        while tether < 1e6:
            lifted = hessian + tether * mass.sum() * np.eye(len(theta))
            step = np.linalg.solve(lifted, -gradient)
            trial, p = value(theta + step)
            if trial < best:
                break
            tether *= 30
        else:
            break
        theta, best, tether = theta + step, trial, max(tether / 10, 1e-15)
    return best


def is_separated(X, y, offset):
    """Whether some coefficients let no row's own class lose to an open one, and let one win."""
    X, units = np.c_[X, np.ones(len(X))], np.eye(offset.shape[1])
    rows, rivals = np.nonzero(np.isfinite(offset) & (units[y] == 0))
    margins = (X[rows, :, None] * (units[y[rows]] - units[rivals])[:, None]).reshape(len(rows), -1)
    return -linprog(-margins.sum(axis=0), -margins, np.zeros(len(rows)), bounds=(-1, 1)).fun > 1e-6
