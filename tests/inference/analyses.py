"""Seeded studies, and the textbook's formulas in NumPy to check their summaries against."""

from dataclasses import dataclass

import numpy as np
import scipy.special

import softmax_ext as sx


def summarise(X, y, *, fit_intercept=True, sample_weight=None, offset=None, **options):
    given = {"sample_weight": sample_weight} | ({} if offset is None else {"offset": offset})
    model = sx.SoftmaxRegression(np.inf, fit_intercept=fit_intercept).fit(X, y, **given)
    return sx.summary(model, X, y, **given, **options)


def draw_labels(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@dataclass
class Study:
    """Columns 0 and 1 are measured, 2 and 3 are one variable's dummies, and 4 is another's."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    groups: np.ndarray
    n_classes: int

    def summarise(self, **options):
        return summarise(self.X, self.y, sample_weight=self.weights, offset=self.offset, **options)

    def probabilities(self, result, coef, X):
        """For a raveled `coef` in the place of the result's."""
        logits = np.zeros((len(X), self.n_classes))
        design = np.c_[np.ones(len(X)), X][:, -len(result.terms) :]
        logits[:, result.classes] = design @ coef.reshape(result.coef.shape).T
        if self.offset is not None:
            logits[:, 1 if self.offset.ndim == 1 else slice(None)] += self.offset
        return scipy.special.softmax(logits, axis=1)


def study(n_classes, offset=False, counts=False, n_rows=600):
    rng = np.random.default_rng(n_classes)
    X = np.c_[rng.normal(size=(n_rows, 2)), np.eye(3)[rng.integers(3, size=n_rows), 1:]]
    X = np.c_[X, rng.integers(2, size=n_rows)]
    logits, shifts = X @ rng.normal(0, 0.4, (5, n_classes)), None
    if offset and n_classes == 2:
        shifts = rng.normal(size=n_rows)
        logits[:, 1] += shifts
    elif offset:
        shifts = rng.normal(size=logits.shape)
        shifts[::7, 0] = shifts[::5, 2] = -np.inf
        logits += shifts
    y = rng.multinomial(4, sx.softmax(logits)) if counts else draw_labels(logits, rng)
    X[:, 1] += 100
    weights = rng.integers(0, 4, n_rows) * 1.0
    return Study(X, y, weights, shifts, rng.integers(150, size=n_rows), n_classes)


def delta_method(function, result):
    """Its value at the coefficients, and its standard errors by central differences."""
    coef, steps = result.coef.ravel(), 1e-4 * np.linalg.cholesky(result.cov).T
    slopes = np.array([(function(coef + step) - function(coef - step)) / 2e-4 for step in steps])
    return function(coef), np.sqrt((slopes**2).sum(axis=0))
