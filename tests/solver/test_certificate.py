"""gap_ is a true bound, a fit warns exactly when it is above tol, and awkward fits are solved."""

import warnings

import dask.array as da
import datasets
import numpy as np
import pytest
import scipy.sparse
import sklearn
from hard_problems import KINDS, Referee, hard_problem, with_emphasis
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, logits_of, objective, optimality_violation, optimum, word_counts
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import softmax_ext as sx

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="the referee needs extended precision"
)


def checked_fit(X, y, weights=None, **options):
    """The model, once its gap_ has been held to the referee's and to whether it warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = sx.SoftmaxRegression(**options).fit(X, y, weights)
    assert [type(w.message) for w in caught] == [ConvergenceWarning] * (model.gap_ > model.tol)
    referee = Referee(model, np.asarray(X) if isinstance(X, da.Array) else X, y, weights)
    assert referee.gap() <= model.gap_ + referee.noise
    return model


def among_ordinary_columns(kind, count, n_classes, n_rows=240, n_features=150, seed=0):
    rng = np.random.default_rng(seed)
    X, y = blobs(n_rows, n_features, n_classes, seed, spread=0.1)

    def signal():
        return rng.standard_normal(n_rows) + 0.3 * rng.standard_normal(n_classes)[y]

    awkward = [column for _ in range(count) for column in KINDS[kind](rng, signal)]
    return np.c_[X / n_features**0.5, np.transpose(awkward)], y


@pytest.mark.parametrize("seed", range(40))
def test_no_gap_is_understated(seed):
    case = hard_problem(seed, widths=(5, 100, 300, 800), most_unknowns=300)
    checked_fit(case.X, case.y, case.weights, **case.options)


@pytest.mark.parametrize("seed", range(20))
def test_no_gap_is_understated_under_factors_or_standardising(seed):
    case = with_emphasis(hard_problem(seed, widths=(5, 100, 300), most_unknowns=200), seed)
    checked_fit(case.X, case.y, case.weights, **case.options)


@pytest.mark.parametrize("kind", ["huge", "offset", "times", "money", "near_repeat", "sentinel"])
@pytest.mark.parametrize(("count", "n_classes"), [(1, 2), (2, 3), (12, 2)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_awkward_columns_are_solved(kind, count, n_classes, l1_ratio):
    X, y = among_ordinary_columns(kind, count, n_classes)
    assert checked_fit(X, y, l1_ratio=l1_ratio).gap_ <= 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_columns_among_sparse_ones_are_solved(kind):
    X, y = among_ordinary_columns(kind, 2, 2, n_features=3000)
    X[:, :3000] *= 20 * (np.random.default_rng(0).random((len(y), 3000)) < 0.01)
    assert checked_fit(scipy.sparse.csr_array(X), y).gap_ <= 1e-6


@pytest.mark.parametrize("kind", ["times", "sentinel"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_any_memory_and_dask(kind, l1_ratio):
    X, y = among_ordinary_columns(kind, 2, 3, n_rows=1200, n_features=70)
    with sklearn.config_context(working_memory=0.001):
        assert checked_fit(X, y, l1_ratio=l1_ratio).gap_ <= 1e-6
    assert checked_fit(da.from_array(X, (500, -1)), y, l1_ratio=l1_ratio).gap_ <= 1e-6


def test_the_referee_sees_a_fit_that_an_outlier_held_back():
    X, y = blobs(200, 3, 2)
    X[0, 0] = 1e9 * np.sign(sx.SoftmaxRegression().fit(X, y).coef_[0, 0]) * (2 * y[0] - 1)
    best, held = sx.SoftmaxRegression().fit(X, y), sx.SoftmaxRegression().fit(X[1:, 1:], y[1:])
    held.coef_ = np.c_[20 / X[0, 0] * (2 * y[0] - 1), held.coef_]
    assert_allclose(
        Referee(held, X, y).gap(), objective(held, X, y) / objective(best, X, y) - 1, 1e-4
    )


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("max_iter", [1, 2, 4, 8])
def test_gap_is_a_bound_after_an_early_stop(l1_ratio, max_iter):
    X, y = blobs(spread=0.5)
    ran_out = checked_fit(X, y, l1_ratio=l1_ratio, max_iter=max_iter)
    stopped = sx.SoftmaxRegression(l1_ratio=l1_ratio).fit(
        X, y, callback=lambda model: model.n_iter_ == max_iter
    )
    assert stopped.gap_ == ran_out.gap_
    assert l1_ratio or max_iter < 2 or stopped.gap_ < 0.1


def test_a_tolerance_below_float64_warns_and_ends():
    model = checked_fit(*blobs(), tol=1e-18)
    assert model.gap_ < 1e-14 and model.n_iter_ < 40


def test_the_proof_is_of_the_rounded_intercept():
    X, y = blobs(300, 2, 3)
    X[:, 0] = 1e18 + 128 * np.round(4 * X[:, 0])
    with pytest.warns(ConvergenceWarning, match="far from 0.*Subtract"):
        model = sx.SoftmaxRegression().fit(X, y)
    assert 1e-6 < Referee(model, X, y).gap() <= model.gap_


def test_a_huge_column_that_parts_two_groups_of_classes():
    X, y = blobs(400, 30, 4, spread=0.2)
    X[:, 0] = 1e12 * (X[:, 0] + 20 * (y < 2))
    assert checked_fit(X, y).gap_ <= 1e-6


def test_too_many_classes_for_the_intercepts_matrix():
    X, y = blobs(2200, 2, 1100)
    with sklearn.config_context(working_memory=32):
        forgiving = sx.SoftmaxRegression().fit(X, y)
    exact = sx.SoftmaxRegression(tol=1e-10).fit(X, y)
    assert objective(forgiving, X, y) / objective(exact, X, y) - 1 <= forgiving.gap_ <= 1e-6


def test_no_penalty_is_proven():
    X, y = among_ordinary_columns("times", 2, 3, n_rows=600, n_features=5)
    assert checked_fit(X, y, C=np.inf).gap_ <= 1e-9


def test_cross_validation_reports_its_models_gap():
    X, y = word_counts()
    model = sx.SoftmaxRegressionCV([0.1, 1, 10], cv=2).fit(X, y)
    model.C = model.C_
    assert objective(model, X, y) / optimum(X, y, model.C_) - 1 <= model.gap_ <= 1e-6


@pytest.mark.parametrize("n_classes", [4, 6])
def test_l1_takes_the_optimum_of_least_squares(n_classes):
    X, y = blobs(600, 8, n_classes)
    lasso = sx.SoftmaxRegression(0.3, l1_ratio=1).fit(X, y)
    nearly = sx.SoftmaxRegression(0.3, l1_ratio=1 - 1e-4, tol=1e-12).fit(X, y)
    assert_allclose(lasso.coef_, nearly.coef_, atol=2e-3)
    warm = sx.SoftmaxRegression(30, l1_ratio=1, warm_start=True, tol=1e-3).fit(X, y)
    assert_allclose(warm.set_params(C=0.3).fit(X, y).coef_, lasso.coef_, atol=2e-3)
    assert_array_equal(warm.coef_ == 0, lasso.coef_ == 0)


def test_an_l1_path_has_no_jumps():
    X, y = blobs(400, 6, 4)
    path = [sx.SoftmaxRegression(C, l1_ratio=1).fit(X, y).coef_ for C in np.geomspace(0.1, 1, 60)]
    assert np.abs(np.diff(path, axis=0)).max() < 0.06


@pytest.mark.parametrize("name", ["dry_bean", "letter"])
@pytest.mark.parametrize("seed", range(3))
def test_a_weak_l1_penalty_on_few_rows(name, seed):
    X, y = datasets.load(name)
    rows = np.random.default_rng(seed).permutation(len(y))[:800]
    model = sx.SoftmaxRegression(1e4, l1_ratio=1).fit(X[rows], y[rows])
    assert model.gap_ <= 1e-6 and model.n_iter_ < 100
    assert name == "dry_bean" or optimality_violation(model, X[rows], y[rows]) < 1e-2


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_float32_rows_whose_large_columns_cancel(n_classes, hold):
    X, y = blobs(500, 20, n_classes)
    X[:, 1] = np.random.default_rng(0).integers(-(10**7), 10**7, 500)
    X[:, 0] = X[:, 1] + np.round(2 * X[:, 0])
    X = X.astype(np.float32)
    model = sx.SoftmaxRegression().fit(X, y)
    exact = softmax(logits_of(X, model.coef_, model.intercept_), axis=1).astype(float)
    assert model.predict_proba(hold(X)).dtype == np.float32
    assert_allclose(model.predict_proba(hold(X)), exact, atol=1e-5)
    assert_allclose(model.predict_proba(hold(X[:1])), exact[:1], atol=1e-5)
    assert_array_equal(model.predict(hold(X)), exact.argmax(axis=1))
    assert model.score(hold(X), y) == (exact.argmax(axis=1) == y).mean()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("with_times", [False, True])
def test_spectra_with_far_more_columns_than_rows(n_classes, with_times):
    rng = np.random.default_rng(0)
    amounts, y = blobs(70, 20, n_classes, spread=0.2)
    peaks = np.exp(-((np.linspace(0, 1, 2500) - rng.random((20, 1))) ** 2) / 0.002)
    X = 1e5 * (4 + amounts) @ peaks + rng.standard_normal((70, 2500))
    X[1] = X[0]
    if with_times:
        X = np.c_[X, 1e9 * np.transpose(KINDS["times"](rng, lambda: rng.standard_normal(70)))]
    assert checked_fit(X, y).gap_ <= 1e-6
