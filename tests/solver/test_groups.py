"""The group lasso meets its optimality conditions, with every other option and form of data."""

import itertools
import warnings

import dask.array as da
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from group_oracles import objective, optimality_violation
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, cross_val_score

import softmax_ext as sx
from softmax_ext._solver.l1 import hessians, working_set

LABELS = np.array([0, 1, 2, 0, 1, 3, 4, 4, 4, 5, 2, 6])


def table_of_columns(n_classes, seed=0):
    """Only the first five columns tell the classes apart."""
    X, y = oracles.blobs(240, 5, n_classes, seed, spread=0.5)
    rng = np.random.default_rng(seed)
    X = np.c_[X, rng.standard_normal((240, 7))] + rng.standard_normal((240, 1)) / 3
    return X * rng.lognormal(0, 0.5, 12) * (rng.random(X.shape) < 0.7), y


def assert_whole(coef, labels):
    """Each group is in or out for all its columns and classes, and there are some of each."""
    used = np.bincount(labels, (coef != 0).mean(axis=0)) / np.bincount(labels)
    assert set(used) == {0, 1}


def held_as(form, X, folder):
    if form == "mapped":
        np.save(folder / "X.npy", X)
        return np.load(folder / "X.npy", mmap_mode="r")
    makers = {"sparse": scipy.sparse.csr_array, "dask": lambda X: da.from_array(X, (150, -1))}
    return makers.get(form, np.asarray)(X)


@pytest.mark.parametrize("form", ["dense", "sparse", "mapped", "dask"])
@pytest.mark.parametrize("targets", ["labels", "weights", "table"])
def test_every_combination_is_optimal(form, targets, tmp_path):
    """Each setting of the four switches, with the classes and l1_ratio taking turns."""
    turns = itertools.cycle([(2, 1), (3, 0.5), (4, 1), (2, 0.5), (3, 1)])
    for seed, switches in enumerate(itertools.product([False, True], repeat=4)):
        (grouped, factored, standardize, has_offset), (n_classes, l1_ratio) = switches, next(turns)
        (X, y), rng = table_of_columns(n_classes, seed), np.random.default_rng(seed)
        weights = None if targets == "labels" else rng.integers(3, size=len(y))
        table = rng.poisson(0.05 + np.eye(n_classes)[y])
        closed = (table + np.eye(n_classes)[y] == 0) & (rng.random(table.shape) < 0.1)
        offset = np.where(closed, -np.inf, rng.normal(0, 0.5, table.shape)) if has_offset else None
        y, labels = table if targets == "table" else y, LABELS if grouped else np.arange(12)
        model = sx.SoftmaxRegression(
            0.045 * l1_ratio, l1_ratio=l1_ratio, feature_groups=LABELS if grouped else "columns",
            penalty_factor=(labels % 4 / 2) if factored else None, standardize=standardize,
        )  # fmt: skip
        model.fit(held_as(form, X, tmp_path), y, weights, offset=offset)
        assert optimality_violation(model, X, y, weights, offset if has_offset else 0) < 1e-3
        assert_whole(model.coef_, labels)


@pytest.mark.parametrize("barrier", [False, True])
def test_classes_that_never_meet(barrier, monkeypatch):
    if barrier:
        monkeypatch.setattr(hessians.Hessians, "at", lambda *_: None)
    X, y = table_of_columns(5)
    offset = np.where((y < 2)[:, None] == (np.arange(5) < 2), 0, -np.inf)
    model = sx.SoftmaxRegression(0.08, l1_ratio=1, feature_groups=LABELS).fit(X, y, offset=offset)
    assert optimality_violation(model, X, y, offset=offset) < 1e-3
    assert_whole(model.coef_, LABELS)


SHAPES = {
    "tall": lambda k: oracles.blobs(6000, 12, k, spread=0.1),
    "square": lambda k: oracles.blobs(500, 300, k, spread=0.1),
    "wide": lambda k: oracles.blobs(100, 2500, k, spread=0.1),
    "text": lambda k: oracles.word_counts(600, 4000, k),
}


@pytest.mark.every_tier
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n_classes", "size", "C", "l1_ratio", "fit_intercept"),
    [(2, 4, 1, 1, True), (4, 1, 0.1, 1, True), (3, 10, 3, 1, False), (5, 3, 0.1, 0.3, True)],
)
def test_ordinary_fits_need_no_barrier(
    shape, n_classes, size, C, l1_ratio, fit_intercept, monkeypatch
):
    monkeypatch.delattr(working_set, "Sharpener")
    X, y = SHAPES[shape](n_classes)
    labels = np.arange(X.shape[1]) % (X.shape[1] // size)
    model = sx.SoftmaxRegression(
        C, l1_ratio=l1_ratio, feature_groups=labels, fit_intercept=fit_intercept
    )
    assert optimality_violation(model.fit(X, y), X, y) < 1e-4


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 1), (3, 1), (4, 0.5)])
def test_the_barrier_finds_the_same_zeros(n_classes, l1_ratio, monkeypatch):
    X, y = table_of_columns(n_classes)
    model = sx.SoftmaxRegression(
        0.05 * l1_ratio, l1_ratio=l1_ratio, feature_groups=LABELS, penalty_factor=LABELS % 3
    )
    proximal = clone(model).fit(X, y)
    monkeypatch.setattr(hessians.Hessians, "at", lambda *_: None)
    assert_allclose(objective(model.fit(X, y), X, y), objective(proximal, X, y), rtol=1e-6)
    assert_array_equal(model.coef_ == 0, proximal.coef_ == 0)
    assert_whole(model.coef_, LABELS)


@pytest.mark.parametrize("shape", ["square", "text"])
def test_too_little_memory_for_a_copy(shape):
    X, y = SHAPES[shape](3)
    model = sx.SoftmaxRegression(0.1, l1_ratio=1, feature_groups=np.arange(X.shape[1]) // 2)
    with sklearn.config_context(working_memory=0.01):
        assert optimality_violation(model.fit(X, y), X, y) < 1e-3


@pytest.mark.parametrize("seed", range(1, 25))
def test_awkward_problems_end_within_their_gap(seed):
    X, y, weights, C, fit_intercept = oracles.awkward_problem(seed)
    model = sx.SoftmaxRegression(
        C, l1_ratio=1 - seed % 2 / 2, feature_groups=np.arange(X.shape[1]) // (1 + seed % 3),
        fit_intercept=fit_intercept,
    ).fit(X, y, weights)  # fmt: skip
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        tight = clone(model).set_params(tol=1e-11, max_iter=60).fit(X, y, weights)
    assert (
        objective(model, X, y, weights) / objective(tight, X, y, weights) - 1 <= model.gap_ + 1e-12
    )


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("n_steps", [1, 2, 3, 4, 5])
def test_gap_is_a_bound_after_an_early_stop(l1_ratio, n_steps):
    X, y = table_of_columns(3)
    model = sx.SoftmaxRegression(0.1, l1_ratio=l1_ratio, feature_groups=LABELS, tol=1e-10)
    least = objective(model.fit(X, y), X, y)
    model.fit(X, y, callback=lambda model: model.n_iter_ == n_steps)
    assert objective(model, X, y) / least - 1 <= model.gap_
    assert n_steps < 4 or model.gap_ < 0.01


def test_a_penalty_whose_square_is_0_is_no_penalty():
    X, y = table_of_columns(3)
    model = sx.SoftmaxRegression(1e170, l1_ratio=1, feature_groups=LABELS).fit(X, y)
    expected = sx.SoftmaxRegression(np.inf).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)


def test_columns_of_two_classes_are_the_lasso():
    X, y = table_of_columns(2)
    lasso = sx.SoftmaxRegression(0.1, l1_ratio=1, tol=1e-10).fit(X, y)
    grouped = clone(lasso).set_params(feature_groups="columns").fit(X, y)
    assert_allclose(grouped.coef_, lasso.coef_, rtol=1e-5)


def test_empty_sparse_columns_count_in_their_group():
    X, y = table_of_columns(3)
    X = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(y), 120))], format="csr")
    model = sx.SoftmaxRegression(0.3, l1_ratio=1, feature_groups=np.arange(132) % 12).fit(X, y)
    assert optimality_violation(model, X, y) < 1e-4
    assert model.coef_.any()


def test_a_free_group_may_have_a_dummy_for_every_level():
    X, y = table_of_columns(3)
    X = np.c_[X, np.eye(3)[np.random.default_rng(0).integers(3, size=len(y))]]
    labels = np.r_[LABELS, 7, 7, 7]
    model = sx.SoftmaxRegression(0.05, l1_ratio=1, feature_groups=labels, penalty_factor=labels < 7)
    assert optimality_violation(model.fit(X, y), X, y) < 1e-3


def test_a_warm_start_may_come_from_the_lasso():
    X, y = table_of_columns(4)
    model = sx.SoftmaxRegression(0.05, l1_ratio=1, warm_start=True).fit(X, y)
    assert optimality_violation(model.set_params(feature_groups=LABELS).fit(X, y), X, y) < 1e-4
    assert model.fit(X, y).n_iter_ == 1


def test_the_search_starts_where_the_first_group_enters():
    X, y = table_of_columns(3)
    options = {"l1_ratio": 1, "feature_groups": LABELS, "standardize": True}
    search = sx.SoftmaxRegressionCV(cv=KFold(3), **options).fit(X, y)
    first = search.Cs_[0]
    assert not sx.SoftmaxRegression(0.999 * first, **options).fit(X, y).coef_.any()
    assert sx.SoftmaxRegression(1.001 * first, **options).fit(X, y).coef_.any()
    model = sx.SoftmaxRegression(search.C_, **options)
    scores = cross_val_score(model, X, y, cv=KFold(3), scoring="neg_log_loss")
    assert_allclose(search.scores_[:, search.Cs_.searchsorted(search.C_)], scores, rtol=1e-4)
    assert_allclose(search.coef_, model.fit(X, y).coef_, atol=1e-4)


NAMES = list("abcde")


@pytest.mark.parametrize(
    "groups",
    [
        ["x", 1, "x", 2.5, 1],
        np.array(["p", "q", "p", "r", "q"]),
        {"a": 0, "c": 0, "b": "a", "e": "a"},
        pd.Series({"c": "x", "a": "x", "b": "y", "e": "y"}),
        pd.Categorical(list("pqprq")),
    ],
)
def test_groups_go_by_label_or_by_name(groups):
    X, y = oracles.blobs()
    expected = sx.SoftmaxRegression(0.01, l1_ratio=1, feature_groups=[0, 1, 0, 2, 1]).fit(X, y)
    model = sx.SoftmaxRegression(0.01, l1_ratio=1, feature_groups=groups)
    assert_allclose(model.fit(pd.DataFrame(X, columns=NAMES), y).coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("groups", ["columns", list("pqprq"), np.arange(5) // 2, {0: "x", 3: "x"}])
def test_groups_are_saved(groups, tmp_path):
    X, y = oracles.blobs()
    model = sx.SoftmaxRegression(0.01, l1_ratio=1, feature_groups=groups).fit(X, y)
    model.save(tmp_path / "model.npz")
    assert_array_equal(sx.load(tmp_path / "model.npz").fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("groups", "factors", "message"),
    [
        ("rows", None, "feature_groups must be \"columns\".* not 'rows'"),
        (2, None, "feature_groups must have an entry for each column"),
        ([0, 0, 1], None, "feature_groups has 3 entries, but X has 5 columns"),
        ({"z": 0}, None, "feature_groups names column 'z', but X has no such column"),
        ([0, 0, np.nan, 1, 1], None, "feature_groups is nan for column 'c'"),
        ({"d": None}, None, "feature_groups is None for column 'd'"),
        ([[0, 1], [2, 3, 4]], None, r"feature_groups must give the label of each.*\[0, 1\]"),
        ({"x": ["a", "b"]}, None, "feature_groups must give the label of each column"),
        (list("xxyyy"), {"d": 0}, "in group 'y' it is 1 for column 'c' and 0 for column 'd'"),
    ],
)
def test_bad_groups_are_named(groups, factors, message):
    X, y = oracles.blobs()
    model = sx.SoftmaxRegression(l1_ratio=1, feature_groups=groups, penalty_factor=factors)
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame(X, columns=NAMES), y)


def test_groups_without_an_l1_share_warn():
    X, y = oracles.blobs()
    with pytest.warns(UserWarning, match="feature_groups has no effect at l1_ratio=0"):
        model = sx.SoftmaxRegression(feature_groups=[0, 0, 1, 1, 1], tol=1e-12).fit(X, y)
    assert_allclose(model.coef_, sx.SoftmaxRegression(tol=1e-12).fit(X, y).coef_, atol=1e-6)
    search = sx.SoftmaxRegressionCV([1], l1_ratio=[0, 1], feature_groups="columns")
    assert search.fit(X, y).gap_ <= 1e-6  # with no warning, since it has an effect on one
