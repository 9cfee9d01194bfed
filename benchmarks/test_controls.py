"""What penalty factors, standardising and an offset add to the time of a fit."""

from functools import partial

import datasets
import numpy as np
import pytest
from hindsight import GAP
from racing import Entrant, cases
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import softmax_ext as sx
from softmax_ext import reference


def objective(model, X, y, offset):
    """In NumPy and float64, with none of our kernels."""
    logits = X @ model.coef_.T + model.intercept_
    logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
    if offset is not None:
        logits = logits + (np.c_[0 * offset, offset] if offset.ndim == 1 else offset)
    coef = model.coef_ * (StandardScaler(with_mean=False).fit(X).scale_ if model.standardize else 1)
    penalties = model.l1_ratio * np.abs(coef) + (1 - model.l1_ratio) / 2 * coef**2
    factors = 1 if model.penalty_factor is None else model.penalty_factor
    return (
        reference.cross_entropy(logits, y, reduction="sum") + (factors * penalties).sum() / model.C
    )


def entrant(model, X, y, offset=None):
    """Its answer is its distance from a far tighter fit."""

    def gap(fitted):
        tight = clone(model).set_params(tol=1e-9).fit(X, y, offset=offset)
        return abs(objective(fitted, X, y, offset) / objective(tight, X, y, offset) - 1)

    return Entrant(partial(model.fit, X, y, offset=offset), answer=gap)


@pytest.mark.parametrize("control", ["penalty_factor", "standardize", "offset", "closed classes"])
@cases(
    "data, C, l1_ratio",
    quick=[("4000x30x6", 1, 0), ("50000x100x2", 1, 0)],
    full=[
        ("200000x5x3", 1, 0),
        ("optdigits", 0.1, 1),
        ("embeddings 8000x384x20", 1, 0),
        ("text 4000x20000x5", 1, 0),
    ],
)
def test_controls(race, data, C, l1_ratio, control):
    X, y = datasets.load(data)
    rng, n_classes = np.random.default_rng(0), y.max() + 1
    plain = sx.SoftmaxRegression(C, l1_ratio=l1_ratio)
    model, prepared, offset = clone(plain), X, None
    if control == "penalty_factor":
        model.penalty_factor = np.r_[0, 0, rng.uniform(0.5, 2, X.shape[1] - 2)]
    elif control == "standardize":
        model.standardize = True
        prepared = StandardScaler(with_mean=isinstance(X, np.ndarray)).fit_transform(X)
    elif control == "offset":
        offset = rng.standard_normal(len(y) if n_classes == 2 else (len(y), n_classes))
    else:
        offset = np.where(rng.random((len(y), n_classes)) < 0.3, -np.inf, 0)
        offset[np.arange(len(y)), y] = 0
    case = f"{control}: {data}{', L1' * l1_ratio}"
    peers = {"a plain fit": entrant(plain, prepared, y)}
    race("controls", case, entrant(model, X, y, offset), peers, float, GAP)
