"""Sampled Hessians, rough evaluations and head starts change a fit's time, and not its proof."""

import tracemalloc
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
import sklearn
from hard_problems import Referee
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, objective
from scipy.special import softmax, xlogy
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import softmax_ext as sx
from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import FLOAT64
from softmax_ext._compiled.descriptors import Targets
from softmax_ext._data.columns import class_masses
from softmax_ext._data.curvature_cache import Position
from softmax_ext._data.layout import by_class, count_outputs
from softmax_ext._data.row_gram import SparseRowGram
from softmax_ext._data.sample import ALL_CLASSES, Chances
from softmax_ext._data.shard import Shard
from softmax_ext._solver import Problem
from softmax_ext._solver.dummies import find_dummies
from softmax_ext._solver.ladder import Handover, Ladder
from softmax_ext._solver.preconditioners import Blocks, Diagonal
from softmax_ext._solver.shared_covariance import SharedCovariance
from softmax_ext._solver.steps import conjugate_gradients, never_enough


def shard_at_a_point(n_classes, n_features, budget=np.inf, hold=np.asarray):
    X, y = blobs(3001, n_features, n_classes)
    rng = np.random.default_rng(1)
    weights = rng.integers(3, size=len(y)).astype(float)
    targets = Targets(y.astype(np.int64), sample_weight=weights)
    theta = rng.standard_normal((n_features + 1, count_outputs(n_classes))) / n_features**0.5
    X1 = np.c_[X, np.ones(len(X))]
    shard = Shard(rows_of(hold(X)), targets, n_classes, budget)
    return shard, Position(theta, 1.0), X1, weights, softmax(X1 @ by_class(theta), axis=1)


@pytest.mark.every_tier
@pytest.mark.parametrize(
    ("n_classes", "n_features"), [(2, 3), (2, 48), (3, 15), (37, 50), (5, 210)]
)
@pytest.mark.parametrize("budget", [np.inf, 0])
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_a_samples_move_is_a_dual_point_within_its_bounds(n_classes, n_features, budget, hold):
    shard, at, X1, weights, p = shard_at_a_point(n_classes, n_features, budget, hold)
    sample = shard.sample(at, Chances(np.full(n_classes, 0.5), 0.05, n_classes, 1), None)
    assert 0 < sample.n_cells < p.size / 2 and sample.cells.boosts.max() <= 20.001
    step = np.random.default_rng(2).standard_normal(at.theta.shape)
    step *= 0.5 / sample.move(step).reach
    move = sample.move(step)

    cells = np.repeat(sample.cells.rows, np.diff(sample.cells.starts)), sample.cells.classes
    boosted, u = np.zeros_like(p), X1 @ by_class(step)
    boosted[cells] = p[cells] * sample.cells.boosts
    mean = (boosted * u).sum(axis=1) / boosted.sum(axis=1).clip(1e-300)
    q = p + boosted * (u - mean[:, None])
    slopes = X1.T @ (weights[:, None] * (q - p))[:, -step.shape[1] :]
    assert_allclose(move.slopes, slopes, atol=1e-6 * abs(slopes).max())
    assert_allclose(sample.move(step.astype("f4")).slopes, slopes, atol=1e-4 * abs(slopes).max())
    assert_allclose(move.reach, (1 - q / p).max(), rtol=1e-5)
    assert_allclose(move.distance**2, weights @ ((q - p) ** 2 / p).sum(axis=1), rtol=1e-5)
    assert weights @ xlogy(q, q / p).sum(axis=1) <= (1 + move.reach) / 2 * move.distance**2


@pytest.mark.parametrize("n_classes", [2, 12])
def test_samples_average_to_the_hessian(n_classes):
    shard, at, *_ = shard_at_a_point(n_classes, 6)
    step = np.random.default_rng(2).standard_normal(at.theta.shape)
    chances = [Chances(np.full(n_classes, 1.0), 0.01, n_classes, seed) for seed in range(40)]
    mean = np.mean([shard.sample(at, c, None).move(step).slopes for c in chances], axis=0)
    exact = shard.curvature(at, step).product
    assert np.linalg.norm(mean - exact) < 0.1 * np.linalg.norm(exact)
    assert shard.sample(at, chances[0]._replace(most=0.01), None) is None


def test_a_samples_grams_need_no_room_for_all_of_its_probabilities(monkeypatch):
    shard, at, *_ = shard_at_a_point(400, 3)
    sample = shard.sample(at, Chances(np.full(400, 10.0), 0.001, 400, 1), None)
    pairs = np.array([[0, 0], [1, 2]], np.int64)
    whole = sample.grams(pairs, np.inf, FLOAT64)
    monkeypatch.setattr("softmax_ext._data.sample.BLOCK_BYTES", 50_000)
    tracemalloc.start()
    in_blocks = sample.grams(pairs, np.inf, FLOAT64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert whole[0].any() and peak < 400 * sample.n_rows
    assert_allclose(in_blocks, whole, atol=1e-12 * whole.max())


def test_a_samples_gram_matrix_for_all_classes_is_the_sum_of_each_ones():
    shard, at, *_ = shard_at_a_point(7, 10)
    sample = shard.sample(at, Chances(np.full(7, 0.5), 0.05, 7, 1), None)
    each = sample.grams(np.arange(7).repeat(2).reshape(-1, 2), np.inf, FLOAT64)
    [together] = sample.grams(ALL_CLASSES, np.inf, FLOAT64)
    assert_allclose(np.triu(together), np.triu(each.sum(axis=0)), atol=1e-5 * together[-1, -1])


def tall_problem(kind, n_classes):
    rng = np.random.default_rng(3)
    X, y = blobs(40_000, 24, n_classes, spread=0.3)
    weights = None
    if kind == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    elif kind == "rare":
        y = np.where((y == 0) & (rng.random(len(y)) > 0.002), 1, y)
    elif kind == "flags":
        X[:, :8] = rng.random((len(y), 8)) < 2e-4
    elif kind == "outliers":
        X[:, :4] = rng.standard_cauchy((len(y), 4))
    elif kind == "weights":
        weights = rng.lognormal(0, 2, len(y)) * rng.integers(2, size=len(y))
    elif kind == "separable":
        X[:, :n_classes] += 8 * np.eye(n_classes)[y]
    return X, y, weights


@pytest.mark.parametrize("kind", ["sorted", "rare", "flags", "outliers", "weights", "separable"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_tall_fits_are_within_their_gap(kind, n_classes):
    X, y, weights = tall_problem(kind, n_classes)
    model = sx.SoftmaxRegression().fit(X, y, weights)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12, warm_start=True)
    peer.coef_, peer.intercept_ = model.coef_.copy(), model.intercept_.copy()
    best = sx.SoftmaxRegression()
    best.coef_, best.intercept_ = peer.fit(X, y, weights).coef_, peer.intercept_
    excess = objective(model, X, y, weights) / objective(best, X, y, weights) - 1
    assert excess <= model.gap_ <= 1e-6


@pytest.mark.every_tier
@pytest.mark.parametrize(("n_rows", "n_classes"), [(4000, 6), (2000, 40)])
@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_shared_covariance_saves_products(n_rows, n_classes, uneven, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = blobs(n_rows, 64, n_classes, spread=0.2)
    rotation = np.linalg.qr(rng.standard_normal((64, 64)))[0]
    X = (X + 1) @ (rotation / np.arange(1, 65)[:, None] ** 0.75)
    weights = 30.0 ** (y % 2) if uneven else None
    shard = Shard(rows_of(X), Targets(y.astype(np.int64), sample_weight=weights), n_classes, np.inf)
    problem = Problem(shard, class_masses(shard), fit_intercept)
    fitted = problem.routes.objective(1e-3)
    point, counts = fitted.evaluate(problem.routes.origin()), []
    for rung in Diagonal(fitted, FLOAT64, 0), SharedCovariance(fitted, FLOAT64, 0):
        rung.build(point)
        effort = Mock(dtype=FLOAT64, exact=False, patience=lambda: 1000)
        step = conjugate_gradients(
            fitted, point, effort, rung.inverse(None), 0, never_enough, 1e-12
        )
        assert_allclose(fitted.hessian_times(point, step.direction), -point.gradient, atol=1e-2)
        counts.append(effort.charge.call_count)
    assert counts[1] < 0.8 * counts[0]


@pytest.mark.parametrize("repeat", ["none", "every row", "all but one row"])
def test_a_look_at_a_few_rows_does_not_miss_a_repeated_column(repeat):
    X, y = blobs(30_000, 4, 2, spread=0.3)
    if repeat != "none":
        X[:, 3] = X[:, 0] - X[:, 1]
        X[7, 3] += repeat == "all but one row"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = sx.SoftmaxRegression(np.inf).fit(X, y)
    assert ["separable" in str(w.message) for w in caught] == [True] * (repeat == "all but one row")
    assert model.coef_.all() == (repeat != "every row")


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_whole_sets_of_dummies_are_solved_exactly(n_classes, hold):
    rng = np.random.default_rng(0)
    X, y = blobs(2000, 2, n_classes)
    colours, sites, sizes = (np.eye(k)[rng.integers(k, size=2000)] for k in (3, 90, 5))
    flags = np.c_[np.arange(2000) < 500, np.arange(2000) % 4 > 0]  # whose shares add up to 1 too
    X = np.c_[X, colours, flags, 3 * sites - 1, sizes[:, 1:]]
    shard = Shard(rows_of(hold(X)), Targets(y.astype(np.int64)), n_classes, np.inf)
    routes = Problem(shard, class_masses(shard), True).routes
    fitted = routes.objective(0.5)
    dummies, point = find_dummies(fitted), fitted.evaluate(routes.origin())
    assert dummies.members.tolist() == [2, 3, 4, *range(7, 97)]
    move = dummies.solve_with(np.zeros_like, None, rng.standard_normal(fitted.shape))
    assert_allclose(X @ move[:-1] + move[-1], 0, atol=1e-12)
    assert_allclose(
        dummies.solve_with(np.zeros_like, None, fitted.hessian_times(point, move)), move
    )


def test_a_fit_from_samples_has_the_same_bits_on_any_threads():
    X, y = blobs(6000, 100, 60, spread=0.4)
    with threadpool_limits(1, "openmp"):
        alone = sx.SoftmaxRegression().fit(X, y)
    with threadpool_limits(3, "openmp"):
        assert_array_equal(sx.SoftmaxRegression().fit(X, y).coef_, alone.coef_)
    with sklearn.config_context(working_memory=2):
        cramped = sx.SoftmaxRegression().fit(X, y)
    assert objective(cramped, X, y) == pytest.approx(objective(alone, X, y), rel=1e-6)


def test_a_fit_that_stops_at_a_rough_point_reports_its_true_objective():
    X, y = blobs(3000, 100, 10, spread=0.2)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = sx.SoftmaxRegression(max_iter=2).fit(X, y)
    assert model.history_["objective"][-1] == pytest.approx(objective(model, X, y), rel=1e-13)


def assert_within_its_gap(model, X, y, weights=None):
    referee = Referee(model, X, y, weights)
    assert referee.gap() <= model.gap_ + referee.noise <= model.tol


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("C", "fit_intercept"), [(1e-3, True), (1, False), (1e5, True)])
def test_wide_dense_rows_are_mixed(n_classes, C, fit_intercept, monkeypatch):
    X, y = blobs(24, 64_000, n_classes, spread=0.02)
    X[1], weights = X[0], np.random.default_rng(0).integers(3, size=len(y))
    monkeypatch.setattr("softmax_ext._solver.routes.head_start", None)  # the other way in
    model = sx.SoftmaxRegression(C, fit_intercept=fit_intercept).fit(X, y, weights)
    assert_within_its_gap(model, X, y, weights)


@pytest.mark.every_tier
@pytest.mark.parametrize("n_outputs", [3, 37])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("run", [64, 1000])
def test_sparse_rows_inner_products(n_outputs, dtype, run):
    X = scipy.sparse.random_array((201, 3000), density=0.03, format="csr", random_state=0)
    shares = np.random.default_rng(0).standard_normal((201, n_outputs)).astype(dtype)
    gram = SparseRowGram(rows_of(X).in_runs(run, X.dtype), None)
    assert_allclose(gram.mixture(shares), X.T @ shares, atol=1e3 * np.finfo(dtype).eps)
    assert_allclose(gram.times(shares), X @ (X.T @ shares), atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("C", [1, 1e4])
def test_wide_sparse_rows_are_mixed_and_every_step_has_its_model(C, monkeypatch):
    X = scipy.sparse.random_array((900, 6000), density=0.05, format="csr", random_state=0) / 10
    y, seen = np.arange(900) % 5, []
    monkeypatch.setattr("softmax_ext._solver.routes.head_start", None)
    model = sx.SoftmaxRegression(C).fit(X, y, callback=lambda m: seen.append(objective(m, X, y)))
    assert_allclose(seen, model.history_["objective"], rtol=1e-5)
    # The objective is strongly convex in coef, so the gradient bounds its distance to the least.
    residuals = softmax(X @ model.coef_.T + model.intercept_, axis=1) - np.eye(5)[y]
    bound = C / 2 * ((X.T @ residuals + model.coef_.T / C) ** 2).sum()
    assert bound / objective(model, X, y) <= model.gap_ <= 1e-6
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-3 * abs(residuals).mean())


def test_a_weak_penalty_on_separable_classes_takes_few_steps():
    X, y = load_digits(return_X_y=True)
    assert sx.SoftmaxRegression(1e6).fit(X, y).n_iter_ < 30


def test_a_penalty_near_the_largest_float_is_solved():
    assert_allclose(sx.SoftmaxRegression(1e-300).fit(*blobs()).coef_, 0, atol=1e-290)


def test_a_ladder_that_borrows_an_inverse_can_still_add_a_tether():
    shard, *_ = shard_at_a_point(8, 100)
    problem, handover = Problem(shard, class_masses(shard), True), Handover()
    fitted = problem.routes.objective(1.0)
    point = fitted.evaluate(problem.routes.origin())
    lender = Ladder(fitted, FLOAT64, handover=handover)
    lender.main.spent = next(rung.cost for rung in lender.main.above if type(rung) is Blocks)
    lender.update(point)
    lent = lender.inverse()
    lender.charge()
    borrower = Ladder(fitted, FLOAT64, handover=handover)
    assert borrower.inverse() is lent
    borrower.update(point._replace(tether=1e9))
    step = borrower.inverse(np.full(fitted.shape, 1e9))(point.gradient)
    assert_allclose(1e9 * step, point.gradient, atol=1e-4 * abs(point.gradient).max())
