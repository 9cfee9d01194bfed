"""Answers that share no code with the package, and seeded problems to ask them about."""

import numpy as np
import scipy.linalg
import scipy.sparse


def logits_of(X, coef, intercept, offset=0):
    """In extended precision where the platform has it, since offsets cancel."""
    X = X.toarray() if scipy.sparse.issparse(X) else X
    z = np.asarray(X, np.longdouble) @ np.asarray(coef, np.longdouble).T + intercept
    if np.ndim(offset) == 1:
        offset = np.c_[np.zeros(len(z)), offset]
    return (np.c_[np.zeros(len(z)), z] if z.shape[1] == 1 else z) + offset


def log_probabilities(z):
    z = z - z.max(axis=1, keepdims=True)
    others = np.sort(np.exp(z), axis=1)[:, :-1].sum(axis=1, keepdims=True)
    return z - np.log1p(others)


def weighted_table(y, weights):
    table = np.asarray(y, float) if np.ndim(y) == 2 else 1.0 * (y[:, None] == np.unique(y))
    return table if weights is None else table * weights[:, None]


def factors_and_units(model, X, y, weights=None):
    """Each column's penalty factor, and the scale that standardising would divide it by."""
    factors, units = getattr(model, "penalty_factor", None), np.ones(X.shape[1])
    if getattr(model, "standardize", False):
        X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
        masses = weighted_table(y, weights).sum(axis=1)
        X = X - X[masses.argmax()]
        units = np.average((X - np.average(X, 0, masses)) ** 2, 0, masses) ** 0.5
    return 1.0 if factors is None else np.asarray(factors), np.where(units, units, 1)


def objective(model, X, y, weights=None, offset=0):
    """LogisticRegression's objective at a model's coefficients."""
    log_p = log_probabilities(logits_of(X, model.coef_, model.intercept_, offset))
    table = weighted_table(y, weights)
    factors, units = factors_and_units(model, X, y, weights)
    ratio, coef = getattr(model, "l1_ratio", 0), model.coef_ * units
    penalty = (factors * (ratio * np.abs(coef) + (1 - ratio) / 2 * coef**2)).sum()
    return float(-(table[table > 0] * log_p[table > 0]).sum() + penalty / model.C)


def optimum(X, y, C=1.0, weights=None, fit_intercept=True, factors=1.0):
    """The least L2-penalised objective, by dense Newton steps on standardised columns."""
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    table = weighted_table(y, weights)
    X = X - np.median(X, axis=0) if fit_intercept else X
    scale = np.where(X.any(axis=0), np.sqrt((X**2).mean(axis=0)), 1)
    X, ridge = X / scale, factors / (C * scale**2)
    if fit_intercept:
        X, ridge = np.c_[X, np.ones(len(X))], np.append(ridge, 0)
    # The first class is held at 0, so with more than two the penalty sees centred coefficients.
    n_classes, mass = table.shape[1], table.sum(axis=1)
    coupling = np.eye(n_classes - 1) - (n_classes > 2) / n_classes
    penalty = np.kron(coupling, np.diag(ridge))

    def value(theta):
        z = np.c_[np.zeros(len(X)), X @ theta.reshape(n_classes - 1, -1).T]
        log_p = log_probabilities(z)
        return -(table * log_p).sum() + theta @ penalty @ theta / 2, np.exp(log_p)

    theta = np.zeros(len(penalty))
    best, p = value(theta)
    for _ in range(500):
        others = p @ (1 - np.eye(n_classes))
        residual = p * (table @ (1 - np.eye(n_classes))) - table * others
        gradient = (residual[:, 1:].T @ X).ravel() + penalty @ theta
        classes = range(1, n_classes)
        hessian = penalty + np.block(
            [
                [
                    X.T * (mass * p[:, k] * (others[:, k] if k == j else -p[:, j])) @ X
                    for j in classes
                ]
                for k in classes
            ]
        )
        root = np.sqrt(hessian.diagonal() + 1e-300)
        scaled = hessian / root / root[:, None] + 1e-14 * np.eye(len(root))
        step = -np.linalg.solve(scaled, gradient / root) / root
        for length in 0.5 ** np.arange(60):
            trial, trial_p = value(theta + length * step)
            if trial < best:
                break
        else:
            break
        theta, best, p = theta + length * step, trial, trial_p
    return best


def optimality_violation(model, X, y, weights=None, offset=0):
    """How far an L1 fit is from its optimality conditions, relative to the penalty's slope."""
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    factors, units = factors_and_units(model, X, y, weights)
    table, coef = weighted_table(y, weights), model.coef_ * units
    p = np.exp(log_probabilities(logits_of(X, model.coef_, model.intercept_, offset))).astype(float)
    residual = (p * table.sum(axis=1, keepdims=True) - table)[:, -len(coef) :]
    X = (X - X.mean(axis=0) * model.fit_intercept) / units
    slope = (residual.T @ X * model.C + (1 - model.l1_ratio) * factors * coef) / model.l1_ratio
    misses = np.where(coef, np.abs(slope + factors * np.sign(coef)), np.abs(slope) - factors)
    return (misses / np.where(factors, factors, 1)).max()


def blobs(n_rows=300, n_features=5, n_classes=3, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    centres = spread * rng.standard_normal((n_classes, n_features))
    return rng.standard_normal((n_rows, n_features)) + centres[y], y


def word_counts(n_rows=300, n_features=400, n_classes=4, seed=0):
    """Wide and sparse enough to take the sparse kernels."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    rates = 0.03 * rng.gamma(0.5, 2, (n_classes, n_features))
    return scipy.sparse.csr_array(rng.poisson(rates[y]).astype(float)), y


def awkward_problem(seed):
    """(X, y, weights, C, fit_intercept), with a random mixture of the things that trip solvers."""
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([30, 200, 1500]), rng.choice([2, 8, 30, 90]), rng.choice([2, 3, 7])
    X, y = blobs(n, d, k, seed, rng.choice([0.2, 1, 3]))

    def sometimes(chance=0.25):
        return rng.random() < chance

    if sometimes():
        X += 10 * rng.standard_normal((n, 2)) @ rng.standard_normal((2, d))
    if sometimes():
        X[y < k // 2] += 6 * rng.standard_normal(d)  # two groups of classes, far apart
    if sometimes():
        X *= 10 ** rng.uniform(-3, 3, d)
    if sometimes():
        X[:, 0] *= 1e8
    fit_intercept = not sometimes(0.15)
    if sometimes():
        X[:, 1] = 1.7e9 + X[:, 1] / X[:, 1].std() * 10 ** rng.uniform(2, 7)
    if sometimes():
        X = np.c_[X, X[:, :2], np.zeros(n), np.full(n, 7.0)]
    if sometimes(0.15):
        X[rng.integers(n, size=3), rng.integers(d, size=3)] *= 1e4
    if sometimes(0.15):
        y[0] = k
    if sparse := sometimes(0.2):
        X = X * (rng.random(X.shape) < 0.1)
    X = X.astype(np.float32) if sometimes() else X
    weights = 10 ** rng.uniform(-8, 8, n) if sometimes(0.15) else None
    C = 10.0 ** rng.integers(-6, 7) if sometimes(0.6) else 1.0
    return scipy.sparse.csr_array(X) if sparse else X, y, weights, C, fit_intercept
