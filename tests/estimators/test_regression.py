import datasets
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import blobs, objective, optimum
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn_names import logistic_regression

import softmax_ext as sx


def reached(model, X, y):
    return model.loss(X, y) * len(y) + (model.coef_**2).sum() / 2


@pytest.mark.parametrize("name", datasets.OPTIMA)
def test_defaults_reach_the_known_optima(name):
    X, y = datasets.load(name)
    for dtype in (np.float64, np.float32):
        data = X.astype(dtype, copy=False)
        # Rounding X to float32 moves the optimum itself a little.
        bound = 1e-6 if dtype is np.float64 else 3e-5
        assert_allclose(
            reached(sx.SoftmaxRegression().fit(data, y), data, y), datasets.OPTIMA[name], rtol=bound
        )


@pytest.mark.parametrize("name", ["dry_bean", "shuttle"])
@pytest.mark.parametrize("C", [1e-6, 1e6])
def test_extreme_C_on_real_tables(name, C):
    X, y = (array[::4] for array in datasets.load(name))
    assert objective(sx.SoftmaxRegression(C).fit(X, y), X, y) <= optimum(X, y, C) * (1 + 1e-6)


@pytest.mark.parametrize(
    ("name", "C", "l1_ratio", "lowest_seen"),
    [
        ("optdigits", 0.1, 1, 648.24910),
        ("letter", 0.1, 0.5, 18059.3416),
        ("20news", 1, 1, 14428.7472),
    ],
)
def test_l1_reaches_the_objectives_of_glmnet_and_saga(name, C, l1_ratio, lowest_seen):
    model = sx.SoftmaxRegression(C, l1_ratio=l1_ratio).fit(*datasets.load(name))
    assert lowest_seen * (1 - 1e-4) < model.history_["objective"][-1] <= lowest_seen


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.01, "fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {1: 5}},
    ],
)
def test_coefficients_match_scikit_learn(n_classes, options):
    X, y = blobs(n_classes=n_classes)
    weights = np.random.default_rng(0).random(len(y)) * (1 + y)
    ours = sx.SoftmaxRegression(tol=1e-12, **options).fit(X, y, weights)
    if options.get("class_weight") == "balanced":  # older scikit-learn ignores the weights here
        masses = np.bincount(y, weights)
        options = {"class_weight": dict(enumerate(masses.mean() / masses))}
    theirs = logistic_regression(solver="newton-cg", tol=1e-10, **options).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-4)


def test_weights_equal_repeated_rows():
    X, y = blobs(60)
    counts = np.random.default_rng(0).integers(4, size=60)
    repeated = sx.SoftmaxRegression().fit(X.repeat(counts, axis=0), y.repeat(counts))
    for model in (
        sx.SoftmaxRegression().fit(X, y, counts),
        sx.SoftmaxRegression().fit(X, sx.one_hot(y) * counts[:, None]),
    ):
        assert_allclose(model.coef_, repeated.coef_, rtol=1e-8)


def separated_problems():
    X, y = blobs(400, 4, 3, spread=0.3)
    yield blobs(20, 50, 3)
    yield blobs(5000, 200, 4, spread=2)
    yield load_iris(return_X_y=True)  # only one class is separable
    yield np.c_[X, (y == 0) & (np.arange(400) < 9)], y  # and here only a few rows
    yield [[0], [1], [1], [2]], [0, 0, 1, 1]


@pytest.mark.parametrize(("X", "y"), list(separated_problems()))
def test_separable_classes_without_a_penalty(X, y):
    with pytest.warns(ConvergenceWarning, match="separable.*C"):
        model = sx.SoftmaxRegression(np.inf).fit(X, y)
    assert np.isfinite(model.coef_).all()


def test_no_penalty_on_overlapping_classes_does_not_warn():
    X, y = blobs(3000, 40, 6, spread=0.2)
    X = np.c_[X, X[:, 0], np.ones(3000)]
    assert objective(sx.SoftmaxRegression(np.inf).fit(X, y), X, y) <= optimum(
        X[:, :40], y, np.inf
    ) * (1 + 1e-6)
    assert not sx.SoftmaxRegression(np.inf).fit([[0], [0], [1], [1]], [0, 1, 0, 1]).coef_.any()


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert sx.SoftmaxRegression(max_iter=2).fit(*blobs()).n_iter_ == 2


def test_warm_start():
    X, y = blobs()
    X[:, 0] += 1e6
    model = sx.SoftmaxRegression(warm_start=True).fit(X, y)
    cold_steps = model.n_iter_
    assert model.fit(X, y).n_iter_ == 1
    assert model.set_params(C=2).fit(X, y).n_iter_ < cold_steps
    for other in (1e3 * X[::-1], X[:, :3]):
        assert objective(model.fit(other, y), other, y) <= optimum(other, y, 2) * (1 + 1e-6)


def test_a_strong_l1_penalty_zeroes_everything():
    model = sx.SoftmaxRegression(1e-4, l1_ratio=1).fit(*blobs())
    assert not model.coef_.any() and model.n_iter_ == 1


@pytest.mark.parametrize(
    "options", [{"C": 0}, {"C": np.nan}, {"l1_ratio": 2}, {"tol": 0}, {"max_iter": 0}]
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        sx.SoftmaxRegression(**options).fit(*blobs())
