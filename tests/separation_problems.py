"""Seeded problems that are separated or nearly so, and a linear program that tells which.

Each problem is drawn in clean columns, which the program sees. The solver sees them in disguise:
scaled, offset, repeated or stored otherwise, in ways that cannot change the answer.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def is_separated(X, own, fit_intercept=True):
    """Whether some coefficients let no row's own class lose, and let one win.

    `own` is (rows, classes). The program maximises the sum of all margins within a box, under the
    constraints of only those rows and classes that an earlier round has got wrong.
    """
    used = own.any(axis=1)
    X, own = X[used], own[used]
    if fit_intercept:
        X, own = np.c_[X, np.ones(len(X))], own[:, own.any(axis=0)]
    n_classes = own.shape[1]
    total = X.T @ (n_classes * own - own.sum(axis=1, keepdims=True))
    cuts = sparse.csr_array((0, total.size))
    while True:
        result = linprog(-total.ravel(), cuts, np.zeros(cuts.shape[0]), bounds=(-1, 1))
        assert result.success, result.message
        logits = X @ result.x.reshape(total.shape)
        own_logits = np.where(own, logits, np.inf)
        losses = logits.max(axis=1) - own_logits.min(axis=1)
        if losses.max() < 1e-6:
            return bool(np.ptp(logits, axis=1).max() > 1e-4)
        rows = np.argsort(-losses)[: min(np.count_nonzero(losses >= 1e-6), total.size + 20)]
        signs = np.zeros((len(rows), n_classes))
        signs[range(len(rows)), logits[rows].argmax(axis=1)] = 1
        signs[range(len(rows)), own_logits[rows].argmin(axis=1)] = -1
        more = (X[rows, :, None] * signs[:, None]).reshape(len(rows), -1)
        cuts = sparse.vstack([cuts, sparse.csr_array(more)])


def _overlapping(rng, n_rows, n_features, n_classes, signal=1.0):
    X = np.round(rng.standard_normal((n_rows, n_features)) * 1024) / 1024  # so sums are exact
    logits = X @ rng.standard_normal((n_features, n_classes)) * signal / n_features**0.5
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    y[:n_classes] = range(n_classes)
    return X, y


def _flagged(rng, y):
    """A few rows: of one class, of some classes, or (a near miss) of all."""
    classes = np.unique(y)
    kinds = rng.choice([1, 1, rng.integers(1, len(classes) + 1), len(classes)])
    flag = np.zeros(len(y))
    for label in rng.permutation(classes)[:kinds]:
        flag[rng.choice(np.flatnonzero(y == label), rng.choice([1, 1, 2, 10]))] = 1
    return flag


def _with_flag(encode):
    def draw(rng, *shape):
        X, y = _overlapping(rng, *shape, signal=rng.choice([0.3, 1, 3, 10]))
        return np.c_[X, encode(rng, X, _flagged(rng, y))], y

    return draw


def _dummies(rng, flag):
    """A category whose first level is the flag."""
    n_levels = rng.integers(2, 6)
    return np.eye(n_levels)[np.where(flag, 0, rng.integers(1, n_levels, len(flag)))]


def _flag_on_an_easy_row(rng, *shape):
    """The row is classified so well anyway that the fit has no cause to use its flag."""
    X, y = _overlapping(rng, *shape, signal=3)
    X[0] = np.round(X[y == 0].mean(axis=0) * rng.choice([10, 100]))
    return np.c_[X, X[:, 0] + rng.choice([-1, 1]) * (np.arange(len(y)) == 0)], y


def _grid(rng, n_rows, n_features, n_classes):
    """Whole numbers, with each tie on a boundary broken by chance, and perhaps one row wrong."""
    X = rng.integers(-3, 4, (n_rows, n_features)).astype(float)
    coef = rng.integers(-2, 3, (n_features, n_classes))
    y = (X @ coef + rng.integers(-1, 2, n_classes) + rng.random((n_rows, n_classes))).argmax(1)
    if rng.random() < 0.4:
        y[0] = y[1]
    return X, y


def _threshold(rng, *shape):
    """Some classes lie above a value of one column, or of a sum; perhaps all but one row."""
    X, y = _overlapping(rng, *shape)
    above = y < rng.integers(1, y.max() + 1)
    side = np.where(above, 1, -1) * rng.integers(rng.integers(2), 5, len(y))
    if rng.random() < 0.4:
        side[0] = -2
    return np.c_[X, side + rng.integers(3) + rng.integers(2) * X[:, 0]], y


def _groups(rng, *shape):
    X, y = _overlapping(rng, *shape)
    centres = np.round(rng.standard_normal((3, X.shape[1])) * rng.choice([2, 4, 16]))
    return X + centres[y % rng.integers(2, 4)], y


def _wide(rng, n_rows, n_features, n_classes):
    """More columns than rows, some or all of which come again with other labels."""
    n_rows = n_classes + rng.integers(5, 30)
    X, y = _overlapping(rng, n_rows, n_rows + rng.integers(-3, 30), n_classes)
    again = np.arange(rng.choice([0, 1, 5, n_rows]))
    shifts = range(1, n_classes if n_classes < 5 else 2)
    return np.vstack([X, *(X[again] for _ in shifts)]), np.concatenate(
        [y, *((y[again] + shift) % n_classes for shift in shifts)]
    )


def _strong(rng, *shape):
    return _overlapping(rng, *shape, signal=rng.choice([1, 10, 30, 1000]))


def _sentinel(rng, *shape):
    X, y = _with_flag(lambda rng, X, flag: X[:, -1] + flag)(rng, *shape)
    column = np.round(rng.standard_normal(len(y)) * 8) / 8
    column[rng.integers(len(y), size=rng.choice([1, 3]))] = 99999
    return np.c_[X, column], y


def rare_classes(seed, n_rows=1500):
    """Heavy-tailed whole numbers, and classes of a few rows at the edge of the common ones.

    Any separation then has narrow margins in several directions at once.
    """
    rng = np.random.default_rng(seed)
    X, y = _overlapping(rng, n_rows, rng.integers(3, 9), 3, signal=5)
    X = np.round(X * 8 / rng.random(X.shape) ** 0.5)
    for label in range(3, rng.integers(4, 7)):
        edge = np.argsort(X @ rng.standard_normal(X.shape[1]))[: rng.choice([6, 15, 40])]
        y[rng.choice(edge, rng.integers(2, 6), replace=False)] = label
    y = np.unique(y, return_inverse=True)[1]
    return Case("rare classes", X, y, None, True, X, y[:, None] == np.arange(y.max() + 1))


KINDS = {
    "flag": _with_flag(lambda rng, X, flag: flag),
    "reversed flag": _with_flag(lambda rng, X, flag: 1 - flag),
    "reference level": _with_flag(lambda rng, X, flag: _dummies(rng, flag)[:, 1:]),
    "all dummies": _with_flag(lambda rng, X, flag: _dummies(rng, flag)),
    "difference": _with_flag(lambda rng, X, flag: X[:, 0] - flag),
    "sum": _with_flag(lambda rng, X, flag: X[:, :3].sum(axis=1) + flag),
    "easy row": _flag_on_an_easy_row,
    "grid": _grid,
    "threshold": _threshold,
    "groups": _groups,
    "wide": _wide,
    "strong": _strong,
    "sentinel": _sentinel,
}


def _repeated(rng, X, fit_intercept):
    constant = np.full(len(X), 3.0 * fit_intercept)
    return np.c_[X, X[:, -1], constant, X[:, 0] / 3 + X[:, -1] / 7]


def _times(rng, X, fit_intercept):
    """The last column is the time between a start, which says what the first does, and an end."""
    start = 1.7e9 * fit_intercept + X[:, 0] * 2**24
    return np.c_[start, X[:, 1:-1], start + X[:, -1] * 1024] if X.shape[1] > 1 else start[:, None]


def _rotated(rng, X, fit_intercept):
    """Ties then hold only to rounding."""
    return X @ np.linalg.qr(rng.standard_normal((X.shape[1],) * 2))[0]


DISGUISES = {
    "plain": lambda rng, X, _: X,
    "scaled": lambda rng, X, _: X * 10.0 ** rng.integers(-6, 10, X.shape[1]),
    "offset": lambda rng, X, free: X + free * 10.0 ** rng.integers(0, 10, X.shape[1]),
    "repeated": _repeated,
    "times": _times,
    "rotated": _rotated,
    "float32": lambda rng, X, _: X.astype(np.float32),
    "sparse": lambda rng, X, _: sparse.csr_array(np.c_[X, np.zeros((len(X), 4 * X.shape[1] + 64))]),
}


class Case(NamedTuple):
    name: str
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    fit_intercept: bool
    clean: np.ndarray
    own: np.ndarray

    def is_separated(self):
        return is_separated(self.clean, self.own, self.fit_intercept)


def separation_problem(
    seed, rows=(30, 100, 400, 2000), features=(1, 2, 3, 6, 12), classes=(2, 2, 3, 4, 7)
):
    rng = np.random.default_rng(seed)
    kind, disguise = list(KINDS)[seed % len(KINDS)], rng.choice(list(DISGUISES))
    n_classes, fit_intercept = rng.choice(classes), bool(rng.random() < 0.85)
    shape = max(rng.choice(rows), 3 * n_classes), rng.choice(features), n_classes
    clean, y = KINDS[kind](rng, *shape)
    y[-1] += len(np.unique(y)) == 1
    y = np.unique(y, return_inverse=True)[1]
    own, weights = y[:, None] == np.arange(y.max() + 1), None
    targets = rng.choice(["labels"] * 5 + ["zeros", "wild", "counts", "shares", "idle class"])
    if targets == "zeros":
        weights = rng.integers(4, size=len(y)) + 0.0
        weights[own.argmax(axis=0)] = 1
    elif targets == "wild":
        weights = 10 ** rng.uniform(-6, 6, len(y))
    elif targets == "idle class" and own.shape[1] > 2:
        weights = 1.0 * (y != 1)
    elif targets in ("counts", "shares"):
        y = own * rng.integers(1, 9, own.shape) + 0.0
        y[rng.integers(len(y), size=3), rng.integers(own.shape[1], size=3)] += 1
        y, own = y / y.sum(axis=1, keepdims=True) if targets == "shares" else y, y > 0
    if weights is not None:
        own = own & (weights > 0)[:, None]
    name = f"{kind}, {disguise}, {targets}, {clean.shape}, {own.shape[1]} classes"
    X = DISGUISES[disguise](rng, clean, fit_intercept)
    return Case(name, X, y, weights, fit_intercept, clean, own)
