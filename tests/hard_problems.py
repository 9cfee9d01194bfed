"""Seeded problems with a few awkward columns among many ordinary ones, and a solver for them.

The solver shares no code with the package. It takes Newton steps by QR, which never squares the
condition number, and keeps its coefficients, values and gradients in extended precision.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from oracles import factors_and_units, log_probabilities, weighted_table

WIDE = np.longdouble


class Case(NamedTuple):
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    options: dict
    kinds: list


def _huge(rng, signal):
    return [signal() * 10 ** rng.uniform(4, 14)]


def _offset(rng, signal):
    spread = 10 ** rng.uniform(0, 6)
    return [np.round(spread * (10 ** rng.uniform(2, 8) + signal()), 2)]


def _times(rng, signal):
    unit, duration = rng.choice([1, 1e3, 1e9]), 10 ** rng.uniform(1, 4)
    start = np.round(1.7e9 + 3e8 * rng.random(len(signal())))
    columns = [start, start + np.round(duration * np.abs(3 + signal()))]
    if rng.random() < 0.3:
        columns.append(columns[1] - columns[0])
    return [unit * column for column in columns]


def _money(rng, signal):
    size = 10 ** rng.uniform(4, 8)
    revenue, cost = (np.round(size * np.exp(signal() / 2), 2) for _ in range(2))
    return [revenue, cost, np.round(revenue - cost + rng.choice([0, 0.05, 1]) * signal(), 2)]


def _near_repeat(rng, signal):
    first = signal() * 10 ** rng.uniform(0, 7)
    return [first, first * (1 + 10 ** rng.uniform(-9, -3) * signal())]


def _sentinel(rng, signal):
    column = signal()
    count = rng.choice([1, 1, 3, len(column) // 20])
    column[rng.integers(len(column), size=count)] = rng.choice([-9999, 999_999, 999_999_999, -1e10])
    return [column]


def _missing_times(rng, signal):
    columns = _times(rng, signal)[:2]
    columns[rng.integers(2)][rng.integers(len(columns[0]), size=2)] = rng.choice([0, 9.9e11])
    return columns


KINDS = {
    kind.__name__[1:]: kind
    for kind in (_huge, _offset, _times, _money, _near_repeat, _sentinel, _missing_times)
}


def hard_problem(seed, widths=(5, 20, 100, 200, 500, 1000, 2000, 5000), most_unknowns=900):
    rng = np.random.default_rng(seed)
    d, k = rng.choice(widths), rng.choice([2, 2, 3, 4, 7])
    n = rng.choice([n for n in (60, 120, 300, 800, 2000) if min(n, d) * k <= most_unknowns] or [60])
    y = rng.permutation(np.arange(n) % k)

    def signal():
        return rng.standard_normal(n) + rng.choice([0, 1, 2]) * rng.standard_normal(k)[y]

    X = rng.standard_normal((n, d)) + rng.standard_normal((k, d))[y] * rng.choice([0, 2]) / d**0.5
    style, kinds = rng.choice(["unit rows", "unit columns", "sparse", "spectrum"]), []
    if style == "unit rows":
        X /= d**0.5
    elif style == "sparse":
        X *= rng.random((n, d)) < 0.03
    elif style == "spectrum" and rng.random() < 0.5:
        rank = min(n, d)
        rotation = np.linalg.qr(rng.standard_normal((d, rank)))[0]
        X = X[:, :rank] * np.geomspace(10 ** rng.uniform(1, 5), 0.1, rank) @ rotation.T
        kinds.append("spectrum")
    awkward, allowed = [], rng.choice(list(KINDS), rng.choice([1, 1, 3]))
    for kind in rng.choice(allowed, rng.choice([1, 1, 2, 4, min(24, n // 10)])):
        awkward += KINDS[kind](rng, signal)
        kinds.append(str(kind))
    X = np.c_[X, np.transpose(awkward)][:, rng.permutation(d + len(awkward))]
    X = X.astype(np.float32) if rng.random() < 0.1 else X
    options = {
        "C": 10.0 ** rng.integers(-3, 5) if rng.random() < 0.4 else 1.0,
        "l1_ratio": rng.choice([0, 0, 0, 0, 0.5, 1]).item(),
        "fit_intercept": bool(rng.random() < 0.9),
        "tol": rng.choice([1e-3, 1e-6, 1e-6, 1e-6, 1e-9]).item(),
    }
    weights = 10 ** rng.uniform(-2, 2, n) if rng.random() < 0.15 else None
    return Case(scipy.sparse.csr_array(X) if style == "sparse" else X, y, weights, options, kinds)


def with_emphasis(case, seed):
    """With odd factors on some columns, the awkward ones above all; standardised; or both."""
    rng, d = np.random.default_rng(seed), case.X.shape[1]
    sizes = abs(case.X).max(axis=0)
    largest = np.argsort(-(sizes.toarray() if scipy.sparse.issparse(sizes) else sizes).ravel())
    odd = np.r_[largest[:8], rng.integers(d, size=8)]
    factors = np.ones(d)
    factors[odd] = 10 ** rng.uniform(-4, 4, len(odd))
    factors[rng.choice(odd, rng.choice([0, 1, 2, 5]))] = 0
    options = {"penalty_factor": factors, "standardize": bool(rng.random() < 0.4)}
    return case._replace(options=case.options | options)


class Referee:
    """Looks for a lower objective than a model's, starting from it."""

    def __init__(self, model, X, y, weights=None):
        X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
        middle = np.sort(X, axis=0)[len(X) // 2] * model.fit_intercept
        self.X = np.c_[X.astype(WIDE) - middle, np.full(len(X), model.fit_intercept)]
        self.table = weighted_table(y, weights)
        factors, units = factors_and_units(model, X, y, weights)
        self.ridge, self.lasso = (1 - model.l1_ratio) / model.C, model.l1_ratio / model.C
        self.factors = np.append(factors * np.ones(len(units)), 0)[:, None]
        far = np.flatnonzero(np.abs(middle) > 100)
        intercepts = []
        for row, intercept in zip(model.coef_, model.intercept_, strict=True):
            exact = Fraction(intercept) + sum(Fraction(row[j]) * Fraction(middle[j]) for j in far)
            rest = np.delete(row.astype(WIDE) * middle, far).sum()
            intercepts.append(WIDE(float(exact)) + float(exact - Fraction(float(exact))) + rest)
        self.theta = np.r_[model.coef_.T.astype(WIDE), [intercepts]]
        units = np.append(units, 1)
        self.X, self.theta = self.X / units, self.theta * units[:, None]
        self.reached, _, residuals = self._evaluate(self.X, self.theta, 0)
        terms = np.abs(self.X) @ np.abs(self.theta).max(axis=1)
        #: How far its own rounding errors can move a relative gap, a few in each of two values.
        self.noise = float(
            np.finfo(WIDE).eps * (20 + 4 * np.abs(residuals).sum(axis=1) @ terms / self.reached)
        )

    def _evaluate(self, X, theta, width):
        logits = X @ theta
        log_p = log_probabilities(np.c_[0 * logits, logits] if theta.shape[1] == 1 else logits)
        p, others = np.exp(log_p), 1 - np.eye(log_p.shape[1])
        terms = self.ridge / 2 * theta**2 + self.lasso * np.hypot(theta, width)
        penalty = (self.factors * terms).sum()
        residuals = p * (self.table @ others) - self.table * (p @ others)
        return penalty - (self.table * log_p).sum(), p, residuals[:, -theta.shape[1] :]

    def gap(self):
        """The relative distance to the least value found."""
        X, theta, self.factors = self._fewer_columns()
        least, width = self.reached, 0
        for share in (1e-7, 1e-9, 1e-11, 1e-13, 1e-15) if self.lasso else (0,):
            if self.lasso:
                width = share * self.reached / (self.lasso * theta.size)
            theta = self._minimise(X, theta, width, 8 if self.lasso else 100)
            least = min(least, self._evaluate(X, theta, 0)[0])
        return float(self.reached / least - 1)

    def _fewer_columns(self):
        X, theta, factors, (n, d) = self.X, self.theta, self.factors[:, 0], self.X[:, :-1].shape
        if self.lasso:  # those in use, and those that most want to be
            slopes = np.abs(X.T @ self._evaluate(X, theta, 0)[2]).max(axis=1)
            slopes /= factors + 1e-300
            slopes[theta.any(axis=1)] = slopes[-1] = np.inf
            kept = np.sort(np.argsort(-slopes)[: np.isinf(slopes).sum() + 20])
            return X[:, kept], theta[kept], self.factors[kept]
        small = np.argsort(np.abs(X[:, :-1]).max(axis=0))[: max(d - 80, 0)]
        small = small[factors[small] == 1]
        if len(small) <= n:
            return X, theta, self.factors
        # An L2 optimum lies in the span of the rows, and ordinary columns can be rotated onto it.
        span = np.linalg.qr(X[:, small].astype(float).T)[0].astype(WIDE)
        span = span @ (1.5 * np.eye(n) - (span.T @ span) / 2)
        return (
            np.c_[X[:, small] @ span, np.delete(X, small, axis=1)],
            np.r_[span.T @ theta[small], np.delete(theta, small, axis=0)],
            np.r_[np.ones((n, 1)), np.delete(self.factors, small, axis=0)],
        )

    def _minimise(self, X, theta, width, most_steps):
        value, p, residuals = self._evaluate(X, theta, width)
        for _ in range(most_steps):
            length = np.hypot(theta, width) + 1e-300
            slopes = self.factors * (self.ridge * theta + self.lasso * theta / length)
            curvatures = self.factors * (self.ridge + self.lasso * (width / length) ** 2 / length)
            gradient = X.T @ residuals + slopes
            step = self._newton_step(X, p, curvatures, gradient)
            moves = X @ step
            moves = np.c_[0 * moves, moves] if theta.shape[1] == 1 else moves
            far = ((p * moves).sum(axis=1, keepdims=True) - moves)[p > 1e-40].max() > 0.3
            if -(gradient * step).sum() < 1e-18 * value and not far:
                break
            for scale in 0.5 ** np.arange(40):
                trial = self._evaluate(X, theta + scale * step, width)
                if trial[0] <= value * (1 + self.noise * far):
                    break
            else:
                break
            stalled = value - trial[0] <= self.noise * value and not far
            theta, (value, p, residuals) = theta + scale * step, trial
            if stalled:
                break
        return theta

    def _newton_step(self, X, p, curvatures, gradient):
        """Each row's Hessian is B Bᵀ, where B's column k is sqrt(mass p[k]) (e[k] - p)."""
        n_classes, n_outputs = p.shape[1], gradient.shape[1]
        spread = np.eye(n_classes) * (p @ (1 - np.eye(n_classes)))[:, None]
        spread -= (1 - np.eye(n_classes)) * p[:, None]
        roots = np.sqrt(self.table.sum(axis=1, keepdims=True) * p)[:, :, None] * spread
        if n_outputs == 1:
            roots = np.sqrt((roots[:, :, 1:] ** 2).sum(axis=1, keepdims=True))
        rows = np.einsum("ij,ikm->ikjm", X.astype(float), roots.astype(float))
        rows = rows.reshape(-1, gradient.size)
        scales = np.sqrt((rows**2).sum(axis=0) + curvatures.ravel().astype(float)) + 1e-150
        floor = np.sqrt(curvatures.ravel().astype(float)) / scales + 1e-14
        moving = np.flatnonzero(floor < 1 - 1e-6)  # the others are all but pinned by the penalty
        stacked = np.r_[rows[:, moving] / scales[moving], np.diag(floor[moving])]
        [upper] = scipy.linalg.qr(stacked, mode="r")
        step = (gradient.ravel() / scales).astype(float)
        step[moving] = scipy.linalg.cho_solve((upper[: len(moving)], False), step[moving])
        step = -(step / scales).reshape(gradient.shape).astype(WIDE)
        if n_outputs > 1:  # where no penalty stops them, all classes would drift off together
            loose = floor.reshape(gradient.shape).max(axis=1) < 1e-8
            step[loose] -= step[loose].mean(axis=1, keepdims=True)
        return step
