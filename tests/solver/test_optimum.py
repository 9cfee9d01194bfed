"""SoftmaxRegression ends within tol of the optimum, as an independent solver finds it."""

import numpy as np
import pytest
import sklearn
import sklearn.datasets
from numpy.testing import assert_allclose
from oracles import awkward_problem, blobs, objective, optimality_violation, optimum, word_counts

import softmax_ext as sx

pytestmark = pytest.mark.every_tier


def assert_optimal(X, y, weights=None, C=1.0, tol=1e-6, fit_intercept=True):
    model = sx.SoftmaxRegression(C, tol=tol, fit_intercept=fit_intercept).fit(X, y, weights)
    reached = objective(model, X, y, weights)
    assert reached <= optimum(X, y, C, weights, fit_intercept) * (1 + tol)
    assert_allclose(model.history_["objective"][-1], reached, rtol=1e-7)
    assert model.coef_.dtype == model.intercept_.dtype == np.float64


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
@pytest.mark.parametrize("C", [1e-6, 1e-3, 1, 1e3, 1e6])
def test_any_C(name, C, dtype):
    X, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    assert_optimal(X.astype(dtype), y, C=C)


@pytest.mark.parametrize("seed", range(100))
def test_random_awkward_problems(seed):
    X, y, weights, C, fit_intercept = awkward_problem(seed)
    assert_optimal(X, y, weights, C, [1e-2, 1e-6, 1e-6, 1e-9][seed % 4], fit_intercept)


@pytest.mark.parametrize("seed", [155, 582, 586, 961, 993, 1186])
def test_wild_outliers_among_timestamps_and_wild_weights(seed):
    """Problems on which a looser stopping rule, or plain Newton steps, fall short."""
    X, y, weights, C, fit_intercept = awkward_problem(seed)
    assert_optimal(X, y, weights, C, fit_intercept=fit_intercept)


AWKWARD = {
    "huge column": lambda X: X * np.r_[1e8, np.ones(X.shape[1] - 1)],
    "timestamps": lambda X: np.c_[X, 1.7e9 + 1e3 * np.arange(len(X))],
    "nanosecond timestamps": lambda X: np.c_[X, 1.7e18 + 1e15 * np.arange(len(X))],
    "constant, empty and repeated columns": lambda X: np.c_[X, X, 0 * X, 0 * X + 0.1],
    "tiny columns": lambda X: X * 1e-9,
}


@pytest.mark.parametrize("change", AWKWARD)
@pytest.mark.parametrize("shape", [(200, 4, 3), (3000, 20, 5), (40, 60, 2)])
def test_awkward_columns(change, shape):
    X, y = blobs(*shape, spread=0.5)
    assert_optimal(AWKWARD[change](X), y, tol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [1, 1e4])
def test_wide_sparse_data(n_classes, C, dtype):
    X, y = word_counts(400, 300, n_classes)
    X = X.tolil()
    X[:, 0], X[:, 200:] = 1.7e9 + 1e4 * np.arange(400)[:, None], 0
    assert_optimal(X.tocsr().astype(dtype), y, C=C)


@pytest.mark.parametrize("data", [blobs(3000, 30, 12), word_counts(2500, 150, 5)])
@pytest.mark.parametrize("working_memory", [0.01, 0.3])
def test_too_little_memory_for_the_caches(data, working_memory):
    with sklearn.config_context(working_memory=working_memory):
        assert_optimal(*data)


def test_sparse_data_of_several_waves():
    X, y = word_counts(20_000, 80, 40)
    sparse, dense = (sx.SoftmaxRegression(tol=1e-10).fit(held, y) for held in (X, X.toarray()))
    assert_allclose(objective(sparse, X, y), objective(dense, X, y), rtol=1e-10)


def test_weights_over_sixteen_orders_and_a_class_of_one_row():
    X, y = blobs(500, 6, 4)
    y[0] = 4
    assert_optimal(X, y, 10 ** np.random.default_rng(0).uniform(-8, 8, 500))


def test_counts_and_probabilities():
    X, _ = blobs()
    counts = np.random.default_rng(0).poisson(np.exp(X[:, :3] / 2))
    assert_optimal(X, counts, tol=1e-12)
    assert_optimal(X, sx.softmax(X[:, :2]), C=np.inf)


@pytest.mark.parametrize(
    "data", [blobs(200, 10, 2), blobs(300, 40, 4), blobs(60, 1500, 3), word_counts(500, 6000, 3)]
)
@pytest.mark.parametrize(("C", "l1_ratio"), [(0.1, 1), (3, 1), (0.3, 0.5)])
def test_l1_meets_its_optimality_conditions_with_exact_zeros(data, C, l1_ratio):
    model = sx.SoftmaxRegression(C, l1_ratio=l1_ratio).fit(*data)
    assert optimality_violation(model, *data) < 1e-3
    assert_allclose(model.history_["objective"][-1], objective(model, *data), rtol=1e-6)
    assert (np.diff(model.history_["objective"]) <= 0).all()
    assert (model.coef_ == 0).any() or data[0].shape[1] <= 10


@pytest.mark.parametrize("seed", range(40))
def test_l1_on_awkward_problems_is_within_tol(seed):
    X, y, weights, C, fit_intercept = awkward_problem(seed)
    loose, tight = (
        sx.SoftmaxRegression(
            C, l1_ratio=1 - seed % 2 / 2, tol=tol, fit_intercept=fit_intercept
        ).fit(X, y, weights)
        for tol in (1e-6, 1e-11)
    )
    assert_allclose(objective(loose, X, y, weights), objective(tight, X, y, weights), rtol=1e-6)
