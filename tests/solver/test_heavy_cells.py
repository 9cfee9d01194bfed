"""The preconditioner for sparse X under a weak penalty."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import objective
from scipy.special import softmax

import softmax_ext as sx
from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import FLOAT64
from softmax_ext._compiled.descriptors import Targets
from softmax_ext._data.columns import class_masses
from softmax_ext._data.layout import by_class
from softmax_ext._data.shard import Shard
from softmax_ext._solver import Problem
from softmax_ext._solver.heavy_cells import HeavyCells
from softmax_ext._solver.ladder import Ladder


def short_texts(n_rows, n_words, n_classes):
    """Separable, but for a few that repeat another under the next label."""
    rng = np.random.default_rng(0)
    y, shares = np.arange(n_rows) % n_classes, 1 / np.arange(5, n_words + 5)
    words = rng.choice(n_words, (n_rows, 8), p=shares / shares.sum())
    words[:, :3] = words[:, :3] // n_classes * n_classes + y[:, None]
    words[1 : n_rows // 10 : 7] = words[: n_rows // 10 - 1 : 7]
    parts = rng.uniform(0.3, 0.4, words.size), words.ravel(), 8 * np.arange(n_rows + 1)
    return scipy.sparse.csr_array(parts, (n_rows, n_words)), y


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("tether", [0, 0.01])
def test_it_inverts_the_light_diagonal_plus_the_heavy_cells(n_classes, fit_intercept, tether):
    (X, y), rng = short_texts(300, 100, n_classes), np.random.default_rng(1)
    chosen, weights = np.arange(20, 300), rng.uniform(0.5, 2, 300)
    shard = Shard(rows_of(X), Targets(y, sample_weight=weights), n_classes).subset(chosen)
    fitted = Problem(shard, class_masses(shard), fit_intercept).routes.objective(1e-3)
    theta = 5 * rng.standard_normal(fitted.shape)
    rung = HeavyCells(fitted, FLOAT64, 1e4)
    rung.build(fitted.evaluate(theta))
    right = rng.standard_normal(fitted.shape)
    right[-1] *= fit_intercept
    solved = rung.inverse(np.full(fitted.shape, tether) if tether else None)(right)

    X1 = np.c_[X.toarray(), np.ones(300)][chosen]
    p = softmax(X1 @ by_class(theta), axis=1)[:, -theta.shape[1] :]
    curvatures, expected = weights[chosen, None] * p * (1 - p), np.zeros_like(right)
    size = 100 + fit_intercept
    for k in range(theta.shape[1]):
        own = rung.cells.outputs == k
        heavy = rung.cells.rows[own]
        assert len(heavy) > 3 and set(heavy) == set(np.argsort(-curvatures[:, k])[: len(heavy)])
        assert_allclose(rung.cells.curvatures[own], curvatures[heavy, k], rtol=1e-5)
        centroid = np.append(rung.centroids[:, k], 1)
        hessian = np.diag(np.append(rung.diagonal[:, k] + tether, 0))
        hessian += rung.curvatures[k] * np.outer(centroid, centroid)
        hessian += X1[heavy].T * curvatures[heavy, k] @ X1[heavy]
        expected[:size, k] = np.linalg.solve(hessian[:size, :size], right[:size, k])
    if n_classes > 2:
        expected -= expected.mean(axis=1, keepdims=True)
    assert_allclose(solved, expected, atol=1e-5 * abs(expected).max())


def test_under_a_strong_penalty_it_is_only_the_diagonal():
    X, y = short_texts(300, 100, 2)
    X.sum_duplicates()  # whose squares the diagonal would take apart
    shard = Shard(rows_of(X), Targets(y), 2)
    routes = Problem(shard, class_masses(shard), False).routes
    fitted = routes.objective(100.0)
    rung = HeavyCells(fitted, FLOAT64, 1e4)
    rung.build(fitted.evaluate(routes.origin()))
    solved = rung.inverse(None)(np.r_[np.ones((100, 1)), [[0]]])
    assert not len(rung.cells.rows)
    assert_allclose(solved[:-1, 0], 1 / (100 + (X.toarray() ** 2).sum(axis=0) / 4), rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 10])
def test_it_saves_products_and_reaches_the_same_optimum(n_classes, monkeypatch):
    X, y = short_texts(3000, 3000, n_classes)
    products, charge = [], Ladder.charge
    monkeypatch.setattr(Ladder, "charge", lambda ladder: products.append(charge(ladder)))
    quick, n_quick = sx.SoftmaxRegression(1e5).fit(X, y), len(products)
    monkeypatch.setattr(HeavyCells, "suits", lambda objective: False)
    slow = sx.SoftmaxRegression(1e5).fit(X, y)
    assert n_quick < 0.7 * (len(products) - n_quick)
    assert objective(quick, X, y) == pytest.approx(objective(slow, X, y), rel=1e-6)
