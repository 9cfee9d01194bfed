"""Cs="auto", cv="auto", X_val, and the warning for a grid that ends too soon."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, word_counts
from sklearn import config_context, metrics
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn_names import logistic_regression

import softmax_ext as sx


def beside(noise):
    """Four useful columns, and what `noise` makes of them with a random generator."""
    X, y = blobs(300, 4)
    return noise(X, np.random.default_rng(0)), y


PROBLEMS = {
    "wine": load_wine(return_X_y=True),
    "breast cancer": load_breast_cancer(return_X_y=True),
    "text": word_counts(150, 100, 2),
    "faint": blobs(1000, 20, 2, spread=0.03),
    "noise": blobs(60, 30, 3, spread=0),
    "timestamp": beside(lambda X, rng: np.c_[X, rng.normal(1.7e9, 1e7, 300)]),
    "loud noise": beside(lambda X, rng: np.c_[X, rng.normal(0, 1e3, (300, 15))]),
    "common factor": beside(lambda X, rng: X + rng.normal(0, 1e3, (300, 1))),
}


def best_score(model):
    return model.scores_.mean(axis=0).max()


def assert_near_a_fine_grid(X, y, **options):
    model = sx.SoftmaxRegressionCV(**options).fit(X, y)
    Cs = 10 ** np.arange(np.log10(model.Cs_[0]) - 2, 4, 0.2)
    fine = best_score(sx.SoftmaxRegressionCV(Cs, **options).fit(X, y))
    assert best_score(model) >= fine - 3e-3 * abs(fine)
    return model


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_best_score_is_a_fine_grids(name):
    model = assert_near_a_fine_grid(*PROBLEMS[name])
    assert (np.diff(model.Cs_) > 0).all() and len(model.Cs_) < 16


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_the_same_with_an_l1_penalty(l1_ratio):
    model = assert_near_a_fine_grid(*blobs(150, 12, 2, spread=0.3), l1_ratio=l1_ratio)
    assert abs(model.coef_path_[0]).max() < 1e-12 < abs(model.coef_).max()


@pytest.mark.parametrize("scoring", ["accuracy", "neg_brier_score"])
def test_the_same_with_other_scores(scoring):
    X, y = PROBLEMS["wine"]
    assert_near_a_fine_grid(X, y == 1, scoring=scoring, cv=3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("unit", "weight"), [(1e-6, 1), (1e6, 1), (1, 1e-8), (1e3, 1e200)])
def test_units_only_put_a_factor_on_C(l1_ratio, unit, weight):
    X, y = blobs(100, 6, spread=0.5)
    plain, scaled = (sx.SoftmaxRegressionCV(l1_ratio=l1_ratio) for _ in range(2))
    plain.fit(X, y), scaled.fit(X * unit, y, np.full(100, weight))
    assert_allclose(scaled.C_ * weight * unit ** (2 - l1_ratio), plain.C_)
    assert_allclose(best_score(scaled), best_score(plain), rtol=1e-3)


def test_every_value_tried_has_its_scores_and_its_optimum():
    X, y = blobs(120, 5, spread=0.5)
    splits = [(np.arange(120) % 3 != i, np.arange(120) % 3 == i) for i in range(3)]
    model = sx.SoftmaxRegressionCV(cv=splits, tol=1e-12).fit(X, y)
    for C, scores, coef in zip(model.Cs_, model.scores_.T, model.coef_path_, strict=True):
        peer = logistic_regression(C=C, solver="newton-cg", tol=1e-10)
        assert_allclose(coef, peer.fit(X, y).coef_, atol=1e-5)
        for score, (train, test) in zip(scores, splits, strict=True):
            predicted = peer.fit(X[train], y[train]).predict_proba(X[test])
            assert_allclose(-score, metrics.log_loss(y[test], predicted), rtol=1e-5)
    assert model.Cs_[model.scores_.mean(axis=0).argmax()] == model.C_
    assert_allclose(model.scores_[:, 0].mean(), -np.log(3), rtol=0.02)


def test_separable_classes_end_at_a_finite_C_without_a_warning():
    model = sx.SoftmaxRegressionCV().fit(*blobs(spread=9))
    assert best_score(model) > -1e-5 and len(model.Cs_) < 16 and model.gap_ <= 1e-6


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("X", [np.ones((40, 2)), np.arange(40)[:, None] // 2 % 2])
def test_columns_that_say_nothing(X, l1_ratio):
    model = sx.SoftmaxRegressionCV(l1_ratio=l1_ratio).fit(X, np.arange(40) % 2)
    assert_allclose(model.predict_proba(X), 0.5)


def test_little_memory_changes_no_choice():
    X, y = word_counts(200, 100, 3)
    with config_context(working_memory=0.02):
        cramped = sx.SoftmaxRegressionCV().fit(X, y)
    assert_allclose(cramped.scores_, sx.SoftmaxRegressionCV().fit(X, y).scores_, rtol=1e-3)


def test_a_callback_sees_the_values_so_far_and_can_stop_the_search():
    seen = []
    model = sx.SoftmaxRegressionCV().fit(
        *blobs(), callback=lambda model: seen.append(model.scores_.shape) or len(seen) == 3
    )
    assert seen == [(5, 1), (5, 2), (5, 3)] and len(model.coef_path_) == 3


# The folds.


def folds_of(y, weights=None, groups=None):
    """The rows that cv="auto" tests in each fold."""
    tests = []

    def scorer(model, X, y, sample_weight=None):
        tests.append(X[:, 0].astype(int))
        return 0.0

    X = np.arange(len(y), dtype=float)[:, None]
    sx.SoftmaxRegressionCV([1e-6], scoring=scorer).fit(X, y, weights, groups=groups)
    assert_array_equal(np.sort(np.concatenate(tests)), np.arange(len(y)))
    return tests


def test_a_sorted_file_scores_as_a_shuffled_one():
    X, y = blobs(1000, 3, spread=0.5)
    order = np.lexsort((X[:, 0], y))
    scores = [best_score(sx.SoftmaxRegressionCV().fit(X[rows], y[rows])) for rows in (order, ...)]
    assert_allclose(*scores, rtol=0.01)


def test_folds_are_stratified_and_the_same_on_every_run():
    y = np.repeat([0, 1, 2, 3], [50, 23, 5, 1])
    tests = folds_of(y)
    counts = np.array([np.bincount(y[test], minlength=4) for test in tests])
    assert len(tests) == 5 and np.ptp(counts, axis=0).max() == 1
    assert_array_equal(np.concatenate(tests), np.concatenate(folds_of(y)))
    assert len(folds_of(sx.one_hot(y))) == 5


def test_rows_with_weight_are_spread_evenly():
    y, weights = np.arange(100) % 2, np.arange(100) < 10
    assert [weights[test].sum() for test in folds_of(y, weights)] == [2] * 5


@pytest.mark.parametrize(("counts", "n_folds"), [([1, 1], 2), ([2, 2, 2], 2), ([40, 3], 3)])
def test_small_data_gets_fewer_folds(counts, n_folds):
    y = np.repeat(np.arange(len(counts)), counts)
    model = sx.SoftmaxRegressionCV().fit(blobs(len(y))[0], y)
    assert len(model.scores_) == n_folds and np.isfinite(model.scores_).all()


@pytest.mark.parametrize("n_groups", [3, 30])
def test_groups_stay_together_and_share_out_a_rare_class(n_groups):
    groups = np.arange(120) % n_groups
    y = (np.arange(120) < 5) | (groups == 0)
    tests = folds_of(y, groups=np.char.add("g", groups.astype(str)))
    assert len(tests) == min(n_groups, 5) and all(y[test].any() for test in tests)
    assert sum(len(set(groups[test])) for test in tests) == n_groups


@pytest.mark.parametrize("groups", [[0] * 30, [0, 1], [np.nan, *range(29)], [None, *"a" * 29]])
def test_bad_groups(groups):
    with pytest.raises(ValueError, match="groups"):
        sx.SoftmaxRegressionCV().fit(*blobs(30), groups=groups)


# A validation set.


@pytest.mark.parametrize("scoring", ["neg_log_loss", "f1_macro"])
def test_a_validation_set_takes_the_place_of_folds(scoring):
    X, y = blobs(300, 20, spread=0.3)
    X, y = pd.DataFrame(X).add_prefix("x"), np.array(list("abc"))[y]
    model = sx.SoftmaxRegressionCV(scoring=scoring, tol=1e-12)
    model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])

    def fit(C):
        return logistic_regression(C=C, solver="newton-cg", tol=1e-10).fit(X[:100], y[:100])

    def score(C):
        return metrics.get_scorer(scoring)(fit(C), X[100:], y[100:])

    assert model.scores_.shape == (1, len(model.Cs_))
    assert_allclose(model.coef_, fit(model.C_).coef_, atol=1e-5)
    assert_allclose(best_score(model), score(model.C_), rtol=1e-5)
    fine = max(map(score, np.logspace(-3, 1, 13)))
    assert best_score(model) >= fine - 3e-3 * abs(fine)


@pytest.mark.parametrize(
    ("X_val", "y_val", "message"),
    [
        (np.ones((2, 5)), None, "given together"),
        (np.ones((2, 4)), [0, 1], "X_val has 4 features"),
        (np.full((2, 5), np.nan), [0, 1], "X_val contains NaN"),
        (np.ones((2, 5)), [0, 7], "y_val has the label 7"),
        (np.ones((2, 5)), [0, 1, 1], "y_val"),
        (np.ones((2, 5)), np.zeros((2, 3)), "y_val"),
    ],
)
def test_bad_validation_sets(X_val, y_val, message):
    with pytest.raises(ValueError, match=message):
        sx.SoftmaxRegressionCV().fit(*blobs(), X_val=X_val, y_val=y_val)


# The ends of a given grid.


@pytest.mark.parametrize(
    ("Cs", "end"), [([1e-2, 1e-4, 1e-3], "largest"), ([1e3, 1e4, 1e5], "smallest")]
)
def test_a_score_still_improving_at_the_end_warns(Cs, end):
    with pytest.warns(UserWarning, match=f"at the {end} of Cs.*still improving") as caught:
        sx.SoftmaxRegressionCV(Cs).fit(*load_iris(return_X_y=True))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("Cs", "data"),
    [
        ([1e-3], blobs()),
        ([1e-4, 1e-3, 1e-2], (blobs(2000, 1)[0] * 10, blobs(2000, 1)[1])),  # has levelled off
        ([1e-3, np.inf], blobs(spread=0.5)),
        ([1e-9, 1, 100], PROBLEMS["noise"]),  # has no model left to shrink
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_end_with_nothing_beyond_it_does_not_warn(Cs, data):
    assert sx.SoftmaxRegressionCV(Cs).fit(*data).C_ in (Cs[0], Cs[-1])
