"""Proximal steps solve ordinary L1 problems without the barrier, however X is held."""

import group_oracles
import numpy as np
import oracles
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, objective, optimality_violation, word_counts
from scipy.special import softmax

import softmax_ext as sx
from softmax_ext._compiled import lasso
from softmax_ext._data.curvature_cache import Position
from softmax_ext._estimators.inputs import training_set
from softmax_ext._solver import problem
from softmax_ext._solver.l1 import hessians, working_set

pytestmark = pytest.mark.every_tier


@pytest.fixture
def no_barrier(monkeypatch):
    monkeypatch.delattr(working_set, "Sharpener")


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("form", ["dense", "sparse", "matrix"])
@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_step_minimises_the_quadratic_model(n_classes, form, has_intercept, grouped, dtype):
    rng, n_rows, n_features = np.random.default_rng(0), 4201, 70
    X = rng.random((n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.1)
    weights, n_outputs = rng.random(n_rows), 1 if n_classes == 2 else n_classes
    held = scipy.sparse.csr_array(X) if form == "sparse" else X
    shard = training_set(held, np.arange(n_rows) % n_classes, weights, None)[0]
    shard = shard.with_budget(1000, False)
    theta = rng.standard_normal((n_features + 1, n_outputs))
    chosen = rng.random(theta.shape) < 0.6
    chosen[-1] = has_intercept
    if grouped:
        chosen[:] = chosen[:, :1]
        theta -= theta.mean(axis=1, keepdims=True) * (n_outputs > 1)
    outputs, lines = np.ascontiguousarray(chosen.T.nonzero())
    starts = outputs.searchsorted(np.arange(n_outputs + 1))

    X = np.c_[X, np.ones(n_rows)]
    logits = np.c_[np.zeros(n_rows), X @ theta][:, -n_classes:]
    weighted = X[:, lines] * softmax(logits, axis=1)[:, outputs - n_outputs]
    matrix = (weights * weighted.T) @ X[:, lines] * (outputs[:, None] == outputs)
    matrix -= (weights * weighted.T) @ weighted
    if form == "matrix":
        hessian = lasso[np.dtype(dtype)].from_matrix(
            matrix.astype(dtype), np.arange(len(lines)), starts
        )
    else:
        columns = hessians.ByColumns(shard, np.dtype(dtype))
        cache = shard.whole_cache(Position(theta, 1.0))
        hessian = columns.kernels.from_columns(columns.columns, cache, lines, starts)

    start, penalised = theta[lines, outputs], 1.0 * (lines < n_features)
    slopes = matrix @ rng.standard_normal(len(start))
    gradient, places = np.zeros(theta.shape), lines * n_outputs + outputs
    gradient.put(places, slopes)
    terms = np.tile([[3], [0.5], [1], [np.inf]], n_features + 1)
    terms[:2, -1] = 0
    groups, labels = np.arange(len(start)), None
    if grouped:
        terms[0] *= 5 + np.arange(n_features + 1) % 5
        labels = np.append(np.arange(n_features) % 23, 23)
        groups = labels[lines]
    model = lasso[np.dtype(dtype)].quadratic(
        theta, gradient, (places, lines, starts), terms, 1, labels
    )
    solved, _ = model.minimise(
        hessian, has_intercept=has_intercept, accuracy=1e-5, most_products=1000
    )
    end, lassos = model.moved(1).take(places), terms[0, lines]
    slopes = slopes + matrix @ (end - start) + penalised / 2 * (end - start)
    radii = np.sqrt(np.bincount(groups, (lassos * end) ** 2))[groups]
    pulls = np.sqrt(np.bincount(groups, (slopes / lassos.clip(1)) ** 2))[groups]
    assert solved and 0 < (end == 0).mean() < 1
    assert_allclose(slopes[end != 0], -(lassos**2 * end / radii.clip(1e-99))[end != 0], atol=5e-3)
    assert pulls[end == 0].max() < 1 + 5e-3 / 3


DATA = {
    "tall": lambda k: blobs(6000, 12, k, spread=0.3),
    "square": lambda k: blobs(700, 450, k, spread=0.1),
    "wide": lambda k: blobs(150, 2500, k, spread=0.1),
    "text": lambda k: word_counts(900, 5000, k),
}


@pytest.mark.parametrize("shape", DATA)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("C", "l1_ratio"), [(1e-4, 1), (0.1, 1), (10, 1), (1, 0.3)])
def test_ordinary_fits_need_no_barrier(shape, n_classes, C, l1_ratio, no_barrier):
    X, y = DATA[shape](n_classes)
    model = sx.SoftmaxRegression(C, l1_ratio=l1_ratio).fit(X, y)
    assert optimality_violation(model, X, y) < 1e-4


@pytest.mark.parametrize("shape", ["square", "text"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_both_methods_agree_on_weighted_tables(shape, fit_intercept, monkeypatch):
    X, y = DATA[shape](3)
    rng = np.random.default_rng(0)
    table = rng.poisson(0.2 + 2 * np.eye(3)[y])
    weights = rng.integers(3, size=len(y))
    model = sx.SoftmaxRegression(0.02, l1_ratio=1, fit_intercept=fit_intercept)
    proximal = objective(model.fit(X, table, weights), X, table, weights)
    monkeypatch.setattr(hessians.Hessians, "at", lambda *_: None)
    assert_allclose(objective(model.fit(X, table, weights), X, table, weights), proximal, rtol=1e-6)


@pytest.mark.parametrize("hold", [np.asfortranarray, np.float32, np.int16, scipy.sparse.csr_array])
def test_any_type_and_layout(hold, no_barrier):
    X, y = DATA["square"](3)
    X = np.round(3 * X)
    X[:, 0] += 5000
    model = sx.SoftmaxRegression(0.03, l1_ratio=1).fit(hold(X), y)
    assert optimality_violation(model, X, y) < 1e-3


@pytest.mark.parametrize("shape", ["square", "text"])
def test_too_little_memory_for_a_copy(shape):
    X, y = DATA[shape](3)
    with sklearn.config_context(working_memory=0.01):
        model = sx.SoftmaxRegression(0.1, l1_ratio=1).fit(X, y)
    assert optimality_violation(model, X, y) < 1e-3


@pytest.mark.parametrize(("n_classes", "fit_intercept"), [(4, False), (6, True)])
def test_principal_components_save_products(n_classes, fit_intercept, monkeypatch, no_barrier):
    X, y = blobs(1500, 120, n_classes, spread=0.1)
    rng, counts, charge = np.random.default_rng(0), [], hessians.Hessians.charge
    X = np.c_[X + rng.standard_normal((1500, 8)) @ rng.standard_normal((8, 120)), 0 * y]
    monkeypatch.setattr(hessians.Hessians, "charge", lambda *a: counts.append(a[-1]) or charge(*a))
    # When a matrix takes over from the columns depends on the instruction set.
    monkeypatch.setattr(hessians.ByMatrix, "cost", lambda *_, **__: np.inf)
    model = sx.SoftmaxRegression(3, l1_ratio=1, fit_intercept=fit_intercept)
    assert optimality_violation(model.fit(X, y), X, y) < 1e-4
    n_with = sum(counts)
    monkeypatch.setattr(hessians, "loadings_pay", lambda *_: False)
    model.fit(X, y)
    assert n_with < 0.7 * (sum(counts) - n_with)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("groups", [None, "columns", np.arange(3000) // 2])
def test_rare_columns_are_left_out_only_if_they_cannot_enter(n_classes, groups, monkeypatch):
    """Each is in two rows of a class that is too rare to predict, so its slope nears the bound."""
    rng = np.random.default_rng(0)
    y = np.r_[np.ones(20, int), 2 * rng.integers(n_classes - 1, size=980)]
    X = scipy.sparse.random(1000, 3000, 0.001, "lil", random_state=0)
    X[np.arange(20), np.arange(20) // 2] = np.where(np.arange(20) < 10, 1, -1)
    X, weights, factors = X.tocsr(), np.full(1000, 3.0), np.where(np.arange(3000) < 2990, 1, 0.01)
    kept, keep = [], problem._worth_keeping
    monkeypatch.setattr(problem, "_worth_keeping", lambda *a: kept.append(keep(*a)) or kept[-1])
    C = 0.15 if n_classes > 2 and groups is not None else 0.18
    model = sx.SoftmaxRegression(C, l1_ratio=1, feature_groups=groups, penalty_factor=factors)
    oracle = oracles if groups is None else group_oracles
    assert oracle.optimality_violation(model.fit(X, y, weights), X, y, weights) < 1e-4
    assert model.coef_[:, :10].any()
    assert len(kept[0]) < 600


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_a_warm_start_saves_steps(shape, no_barrier):
    X, y = DATA[shape](4)
    cold = sx.SoftmaxRegression(1.1, l1_ratio=1).fit(X, y)
    warm = sx.SoftmaxRegression(1, l1_ratio=1, warm_start=True).fit(X, y)
    assert warm.set_params(C=1.1).fit(X, y).n_iter_ < cold.n_iter_
    assert_array_equal(warm.coef_ == 0, cold.coef_ == 0)
    assert warm.fit(X, y).n_iter_ == 1
