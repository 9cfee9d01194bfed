"""A fine grid of L1 fits goes on from one to the next, and still ends at each optimum."""

import group_oracles
import numpy as np
import oracles
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import softmax_ext as sx
from softmax_ext._solver.l1.trail import Trail
from softmax_ext._solver.objective import Objective

CS = np.geomspace(0.02, 1, 10)
DATA = {
    "tall": lambda k: oracles.blobs(2000, 12, k, spread=0.2),
    "wide": lambda k: oracles.blobs(90, 1500, k, spread=0.1),
    "text": lambda k: oracles.word_counts(300, 6000, k),
}


@pytest.mark.parametrize("shape", DATA)
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"l1_ratio": 1}),
        (4, {"l1_ratio": 1, "standardize": True}),
        (3, {"l1_ratio": 0.5, "fit_intercept": False}),
        (3, {"l1_ratio": 1, "feature_groups": "columns"}),
    ],
)
def test_every_fit_of_every_fold_is_optimal(shape, n_classes, options):
    X, y = DATA[shape](n_classes)
    oracle = group_oracles if "feature_groups" in options else oracles
    trains = {len(test): train for train, test in KFold(2).split(X[1:])}
    violations = []

    def scorer(fitted, X_test, y_test):
        model, train = sx.SoftmaxRegression(fitted.C, **options), trains[len(y_test)]
        model.coef_, model.intercept_ = fitted.coef_, fitted.intercept_
        violations.append(oracle.optimality_violation(model, X[train], y[train]))
        return 0

    sx.SoftmaxRegressionCV(CS, cv=KFold(2), scoring=scorer, **options).fit(X[:-1], y[:-1])
    assert len(violations) == 2 * len(CS)
    assert max(violations) < 2e-4


def test_a_working_set_serves_several_fits_if_there_is_room(monkeypatch):
    X, y = DATA["wide"](3)
    copies, select = [], Objective.select
    monkeypatch.setattr(Objective, "select", lambda *args: copies.append(0) or select(*args))
    search = sx.SoftmaxRegressionCV(np.geomspace(0.05, 0.2, 12), l1_ratio=1, cv=3)
    scores = search.fit(X, y).scores_
    assert len(copies) < 4 * 12 / 3

    held, keep_within = [], Trail.keep_within

    def note(trail, n_bytes):
        keep_within(trail, n_bytes)
        held.append(trail.workplace.n_bytes if trail.workplace else 0)

    monkeypatch.setattr(Trail, "keep_within", note)
    with sklearn.config_context(working_memory=1):
        assert_allclose(search.fit(X, y).scores_, scores, rtol=1e-4)
    assert 4 * max(held) <= 2**19


def test_a_fine_grid_may_end_with_no_penalty():
    X, y = DATA["tall"](3)
    search = sx.SoftmaxRegressionCV([*CS, np.inf], l1_ratio=1, cv=2).fit(X, y)
    assert_allclose(search.coef_path_[-1], sx.SoftmaxRegression(np.inf).fit(X, y).coef_, atol=1e-6)
