"""Penalty factors and standardising, against independent answers."""

import tracemalloc
import warnings

import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import softmax_ext as sx


def in_odd_units(n_rows=300, n_features=8, n_classes=3, seed=0):
    X, y = oracles.blobs(n_rows, n_features, n_classes, seed, spread=0.4)
    rng = np.random.default_rng(seed)
    return (X + rng.normal(0, 3, n_features)) * 10 ** rng.uniform(-4, 4, n_features), y


def some_factors(n_features, n_free, seed=0):
    factors = 10 ** np.random.default_rng(seed).uniform(-1, 1, n_features)
    factors[:n_free] = 0
    return factors


def assert_within_its_gap(model, X, y, weights=None):
    factors, units = oracles.factors_and_units(model, X, y, weights)
    least = oracles.optimum(X, y, model.C, weights, model.fit_intercept, factors * units**2)
    assert oracles.objective(model, X, y, weights) / least - 1 <= model.gap_ + 1e-11
    assert model.gap_ <= model.tol


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_standardize_is_a_pipeline_with_a_scaler(n_classes, l1_ratio, fit_intercept, hold):
    X, y = in_odd_units(n_classes=n_classes)
    X, weights = np.c_[X, np.full(len(X), 7.0)], np.random.default_rng(1).integers(4, size=len(X))
    settings = {"C": 0.1, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "tol": 1e-9}
    model = sx.SoftmaxRegression(standardize=True, **settings).fit(hold(X), y, weights)
    Z = StandardScaler(with_mean=fit_intercept).fit(X, sample_weight=weights).transform(X)
    expected = sx.SoftmaxRegression(**settings).fit(Z, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(Z), atol=1e-4)
    assert np.array_equal(model.coef_[:, :-1] == 0, expected.coef_[:, :-1] == 0)


def test_standardize_agrees_with_scikit_learn():
    X, y = in_odd_units()
    theirs = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg", tol=1e-10))
    ours = sx.SoftmaxRegression(standardize=True, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_standardize_takes_any_unit_that_float64_has_room_for(l1_ratio):
    X, y = oracles.blobs()
    model = sx.SoftmaxRegression(l1_ratio=l1_ratio, standardize=True)
    expected = model.fit(X, y).predict_proba(X)
    Z = X * [1e-120, 1e-30, 1, 1e30, 1e120]
    np.testing.assert_allclose(model.fit(Z, y).predict_proba(Z), expected, atol=1e-3)
    with pytest.raises(ValueError, match="standardize cannot take column 1 of X"):
        model.fit(X * [1, 1e-140, 1, 1, 1], y)


def test_standardize_does_not_copy_X():
    X, y = in_odd_units(40_000, 100, 2)
    tracemalloc.start()
    sx.SoftmaxRegression(standardize=True, penalty_factor={0: 0}).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("seed", range(40))
def test_factors_on_awkward_problems_end_within_their_gap(seed):
    X, y, weights, C, fit_intercept = oracles.awkward_problem(seed)
    X, factors = X[:, :30], some_factors(min(X.shape[1], 30), seed % 2, seed)
    model = sx.SoftmaxRegression(
        C, penalty_factor=factors, standardize=seed % 3 == 0, fit_intercept=fit_intercept
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y, weights)
    if caught:
        assert "separable" in str(caught[0].message)
        assert factors[0] == 0
    else:
        assert_within_its_gap(model, X, y, weights)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (oracles.blobs, (30_000, 20, 3)),  # a head start and a sampled Hessian
        (oracles.blobs, (300, 1000, 2)),  # mixtures of the rows
    ],
)
def test_the_shortcuts_keep_to_the_factors(make, shape, standardize):
    X, y = make(*shape, spread=0.2)
    X *= np.random.default_rng(0).lognormal(0, 0.3, shape[1])
    factors = some_factors(shape[1], 3)
    model = sx.SoftmaxRegression(0.01, penalty_factor=factors, standardize=standardize).fit(X, y)
    assert_within_its_gap(model, X, y)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.every_tier
def test_wide_text_has_no_slope_left(standardize):
    X, y = oracles.word_counts(1500, 8000, 4)
    X = scipy.sparse.hstack([np.random.default_rng(0).normal(size=(1500, 2)), X], format="csr")
    factors = some_factors(X.shape[1], 2)
    model = sx.SoftmaxRegression(0.01, penalty_factor=factors, standardize=standardize, tol=1e-8)
    model.fit(X, y)
    units = oracles.factors_and_units(model, X, y)[1]
    slope = X.T @ (model.predict_proba(X) - np.eye(4)[y])
    slope += (factors * units**2 * model.coef_).T / model.C
    assert np.abs(slope / units[:, None]).max() < 2e-3


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(400, 12), (100, 1200)])
@pytest.mark.every_tier
def test_a_lasso_keeps_its_confounders(n_classes, l1_ratio, standardize, shape):
    X, y = oracles.blobs(*shape, n_classes, spread=0.2)
    X *= np.random.default_rng(0).lognormal(0, 1, shape[1])
    factors = some_factors(shape[1], 2)
    model = sx.SoftmaxRegression(
        0.05, l1_ratio=l1_ratio, penalty_factor=factors, standardize=standardize
    ).fit(X, y)
    assert oracles.optimality_violation(model, X, y) < 1e-3
    assert model.coef_[:, :2].all()
    assert not model.coef_.all()
    if n_classes > 2:
        np.testing.assert_allclose(model.coef_[:, :2].sum(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.every_tier
def test_free_columns_may_repeat_each_other(l1_ratio):
    X, y = oracles.blobs(400, 6, 3, spread=0.3)
    site = np.eye(3)[np.random.default_rng(0).integers(3, size=400)]
    fit = {}
    for name, free in {"all": np.c_[site, np.ones(400)], "enough": site[:, 1:]}.items():
        Z, factors = np.c_[X, free], np.r_[np.ones(6), np.zeros(free.shape[1])]
        model = sx.SoftmaxRegression(0.1, l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-10)
        fit[name] = model.fit(Z, y).predict_proba(Z)
    np.testing.assert_allclose(fit["all"], fit["enough"], atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_free_columns_may_nearly_repeat_each_other(l1_ratio):
    X, y = oracles.blobs(400, 6, 3, spread=0.3)
    start = 1.7e9 + 1e7 * np.round(X[:, 0], 6)
    duration, factors = np.round(X[:, 1] * 64) / 64, [0, 0, 1, 1, 1, 1]
    model = sx.SoftmaxRegression(0.1, l1_ratio=l1_ratio, penalty_factor=factors)
    least = model.fit(np.c_[start, duration, X[:, 2:]], y).history_["objective"][-1]
    tangled = model.fit(np.c_[start, start + duration, X[:, 2:]], y).history_["objective"][-1]
    assert tangled == pytest.approx(least, rel=2e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_free_column_that_separates_is_named(l1_ratio, n_classes):
    X, y = oracles.blobs(300, 4, n_classes, spread=0.3)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(flag=(y == 1) & (X[:, 0] > 1))
    model = sx.SoftmaxRegression(l1_ratio=l1_ratio, penalty_factor={"flag": 0, "a": 0})
    with pytest.warns(ConvergenceWarning, match="column 'flag' separates.*penalty_factor above 0"):
        model.fit(frame, y)
    assert model.gap_ == np.inf
    assert model.predict_proba(frame[frame.flag])[:, 1].min() > 0.99
    assert model.set_params(penalty_factor={"a": 0}).fit(frame, y).gap_ <= 1e-6


def test_factors_of_0_throughout_are_no_penalty():
    X, y = oracles.blobs(spread=0.3)
    model = sx.SoftmaxRegression(l1_ratio=1, penalty_factor=np.zeros(5)).fit(X, y)
    assert np.array_equal(model.coef_, sx.SoftmaxRegression(np.inf).fit(X, y).coef_)


def test_factors_are_not_rescaled():
    X, y = oracles.blobs()
    model = sx.SoftmaxRegression(2.0, penalty_factor=[8] * 5, tol=1e-12).fit(X, y)
    expected = sx.SoftmaxRegression(0.25, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)


def test_factors_go_by_name_or_by_position():
    X, y = oracles.blobs()
    frame = pd.DataFrame(X, columns=list("abcde"))
    expected = sx.SoftmaxRegression(penalty_factor=[1, 0, 1, 5, 1]).fit(X, y).coef_
    for data, factors in [
        (frame, {"d": 5, "b": 0}),
        (frame, pd.Series({"d": 5, "b": 0})),
        (frame, pd.Series([1, 0, 1, 5, 1])),
        (X, {3: 5, 1: 0}),
    ]:
        model = sx.SoftmaxRegression(penalty_factor=factors).fit(data, y)
        np.testing.assert_allclose(model.coef_, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("factors", "named", "message"),
    [
        ([1, 1], False, "penalty_factor has 2 entries, but X has 5 columns"),
        (2.0, False, "penalty_factor must have an entry for each column"),
        ([[1] * 5], False, "penalty_factor must have an entry for each column"),
        ([1, 1, -2, 1, 1], False, "penalty_factor must be finite and not negative.*-2.0.*column 2"),
        ({"c": np.nan}, True, "penalty_factor must be finite.*nan for column 'c'"),
        ({"c": np.inf}, True, "penalty_factor must be finite.*inf for column 'c'"),
        ({"c": 1e-200}, True, "penalty_factor must be 0, or between"),
        ({"z": 0}, True, "penalty_factor names column 'z', but X has no such column"),
        ({"a": 0}, False, "penalty_factor names column 'a', but X has no column names.*set_output"),
        ([[1, 1], [2]], False, "penalty_factor has 2 entries"),
        (dict.fromkeys("abcde", (1, 2, 3)), True, "penalty_factor must be one number for each"),
        ({5: 0}, False, "penalty_factor names column 5, but X has columns 0 to 4"),
        ({"a": "none"}, True, "penalty_factor has .*give it numbers"),
    ],
)
def test_bad_factors_are_named(factors, named, message):
    X, y = oracles.blobs()
    X = pd.DataFrame(X, columns=list("abcde")) if named else X
    with pytest.raises((ValueError, TypeError), match=message):
        sx.SoftmaxRegression(penalty_factor=factors).fit(X, y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_each_fold_is_standardised_by_its_own_rows(l1_ratio):
    X, y = in_odd_units(120)
    settings = {"l1_ratio": l1_ratio, "penalty_factor": some_factors(8, 1), "tol": 1e-10}
    search = sx.SoftmaxRegressionCV([0.1], cv=KFold(3), standardize=True, **settings).fit(X, y)
    pipeline = make_pipeline(StandardScaler(), sx.SoftmaxRegression(0.1, **settings))
    expected = cross_val_score(pipeline, X, y, cv=KFold(3), scoring="neg_log_loss")
    np.testing.assert_allclose(search.scores_[:, 0], expected, rtol=1e-4)


def test_the_search_starts_with_only_the_free_columns():
    X, y = in_odd_units(400)
    X[:, 1] = X[:, 0] * 3 + X[:, 1] * (X[:, 0].std() / X[:, 1].std())
    search = sx.SoftmaxRegressionCV(l1_ratio=1, penalty_factor={0: 0}, standardize=True).fit(X, y)
    assert np.abs(search.coef_path_[0][:, 1:] * X.std(axis=0)[1:]).max() < 1e-3
    assert search.coef_path_[0][:, 0].all()
    assert search.coef_[:, 1:].any()


def test_dask_chunks_give_the_same_model():
    da = pytest.importorskip("dask.array")
    X, y = in_odd_units()
    for l1_ratio in 0, 1:
        model = sx.SoftmaxRegression(
            0.1, l1_ratio=l1_ratio, penalty_factor=some_factors(8, 2), standardize=True, tol=1e-9
        )
        expected = model.fit(X, y).predict_proba(X)
        model.fit(da.from_array(X, (100, -1)), da.from_array(y, 100))
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)
