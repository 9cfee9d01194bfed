"""Predictions, and learning from a stream, against scikit-learn."""

import copy
import itertools
from functools import partial

import datasets
import numpy as np
import pytest
import scipy.sparse
from racing import both_ways, cases
from sklearn.linear_model import LogisticRegression, SGDClassifier

import softmax_ext as sx


def race_predictions(race, case, ours, X):
    theirs = LogisticRegression()
    theirs.classes_, theirs.n_features_in_ = ours.classes_, X.shape[1]
    theirs.intercept_ = ours.intercept_.astype(X.dtype)
    theirs.coef_ = ours.coef_.astype(X.dtype, order="C")
    by_column = copy.copy(theirs)
    by_column.coef_ = np.asfortranarray(theirs.coef_)
    peers = {"scikit-learn, coef_ in Fortran order": partial(by_column.predict_proba, X)}
    race(
        "one row" if X.shape[0] == 1 else "many rows",
        f"{X.shape[0]}x{X.shape[1]}x{len(ours.classes_)}, {case}",
        partial(ours.predict_proba, X),
        peers | both_ways("scikit-learn", partial(theirs.predict_proba, X)),
        theirs.predict_proba(X),
        1e-4,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@cases("shape", quick=[(4, 3), (784, 10)], full=[(30, 2), (64, 10)])
@pytest.mark.parametrize("n_rows", [1, 20_000])
def test_predict_proba(race, shape, n_rows, dtype):
    X, y = datasets.generated(max(n_rows, 200), *shape)
    X = X.astype(dtype)
    race_predictions(race, dtype, sx.SoftmaxRegression().fit(X[:200], y[:200]), X[:n_rows])


@pytest.mark.parametrize("rows", ["dense", "sparse"])
@pytest.mark.parametrize("fitted_on", ["dense", "sparse"])
@cases("shape", quick=[(20_000, 20)], full=[(3000, 5)])
@pytest.mark.parametrize("n_rows", [1, 2000])
def test_predict_proba_on_text(race, shape, n_rows, fitted_on, rows):
    X, y = datasets.text(2000, *shape)
    convert = {"dense": scipy.sparse.csr_matrix.toarray, "sparse": scipy.sparse.csr_matrix}
    model = sx.SoftmaxRegression().fit(convert[fitted_on](X[:200]), y[:200])
    case = f"{rows} text after a {fitted_on} fit"
    race_predictions(race, case, model, convert[rows](X[:n_rows]))


@cases("n_classes, n_words", quick=[(2, 80), (5, 20)], full=[(5, 300), (20, 80)])
def test_hashed_stream(race, n_classes, n_words):
    """A call takes the next batch. Both must by then know the first 30 better than by chance."""
    X, y = datasets.text(32 * 200, 2**20, n_classes, n_words)
    X = X[:, np.random.default_rng(0).permutation(2**20)].sorted_indices()  # as a hash would
    batches, classes = [(X[i : i + 32], y[i : i + 32]) for i in range(0, len(y), 32)], np.unique(y)

    def learner(model):
        stream = itertools.cycle(batches)
        for batch in itertools.islice(stream, 30):
            model.partial_fit(*batch, classes=classes)
        return lambda: model.partial_fit(*next(stream))

    race(
        "stream",
        f"{n_classes} classes, {n_words} words a row",
        learner(sx.SoftmaxSGD()),
        {"SGDClassifier": learner(SGDClassifier("log_loss"))},
        lambda model: 1 - model.score(X[: 32 * 30], y[: 32 * 30]),
        1 - 1 / n_classes,
    )
