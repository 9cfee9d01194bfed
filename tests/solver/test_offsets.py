"""Fits with an offset, against an independent solver, statsmodels, glmnet and a linear program."""

import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from offset_problems import choices, is_separated, least_value
from oracles import objective, optimality_violation
from sklearn.exceptions import ConvergenceWarning

import softmax_ext as sx
from softmax_ext._compiled import threads


def assert_within_its_gap(model, X, y, offset, weights=None):
    C = model.C / np.maximum(1 if model.penalty_factor is None else model.penalty_factor, 1e-300)
    least = least_value(X, y, offset, C, weights, model.fit_intercept)
    assert abs(objective(model, X, y, weights, offset) / least - 1) <= model.gap_ + 1e-12
    assert model.gap_ <= model.tol


@pytest.mark.parametrize(("n_classes", "n_pools"), [(2, 1), (4, 1), (5, 2), (5, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"C": np.inf}, {"fit_intercept": False}, {"penalty_factor": [0, 1, 5, 1, 1]}],
    ids=str,
)
@pytest.mark.every_tier
def test_a_fit_is_within_its_gap(n_classes, n_pools, options):
    """With three pools, one class is alone in its own."""
    X, y, offset = choices(n_classes=n_classes, n_pools=n_pools)
    weights = np.random.default_rng(1).integers(3, size=len(y))
    X[:, 1] = 1e8 * X[:, 1] + 1e11 * options.get("fit_intercept", True)
    model = sx.SoftmaxRegression(**options).fit(X, y, weights, offset=offset)
    assert_within_its_gap(model, X, y, offset, weights)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["by class", "by row", "wide", "in X", "large for closed"])
def test_huge_offsets(kind, n_classes):
    X, y, offset = choices(n_classes=n_classes)
    rng = np.random.default_rng(1)
    offset = {
        "by class": offset + 1e6 * np.arange(n_classes),
        "by row": offset + 1e7 * rng.standard_normal((len(y), 1)),
        "wide": offset + 100 * rng.standard_normal(offset.shape),
        "in X": offset + 100 * X[:, :n_classes],
        "large for closed": offset.clip(np.finfo(float).min),
    }[kind]
    assert_within_its_gap(sx.SoftmaxRegression().fit(X, y, offset=offset), X, y, offset)


def test_nothing_is_proven_of_an_offset_that_swallows_the_logits():
    X, y, offset = choices()
    with pytest.warns(ConvergenceWarning, match="rounding errors"):
        assert sx.SoftmaxRegression().fit(X, y, offset=offset + 1e15).gap_ > 1e-3
    offset -= 1e14
    offset[:, 1] = 0  # the highest in each row, but of a class with no weight
    with pytest.warns(ConvergenceWarning, match="rounding errors"):
        assert sx.SoftmaxRegression().fit(X, y, y != 1, offset=offset).gap_ > 1e-3


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(("n_classes", "n_pools"), [(2, 1), (4, 1), (6, 2)])
@pytest.mark.parametrize("standardize", [False, True])
def test_l1_meets_its_optimality_conditions(l1_ratio, n_classes, n_pools, standardize):
    X, y, offset = choices(n_features=20, n_classes=n_classes, n_pools=n_pools)
    table = np.eye(n_classes)[y] + 0.1 * np.isfinite(offset)
    model = sx.SoftmaxRegression(0.2, l1_ratio=l1_ratio, standardize=standardize)
    model.fit(X, table, offset=offset)
    assert optimality_violation(model, X, table, offset=offset) < 1e-3
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("n_pools", [1, 2])
@pytest.mark.parametrize(
    ("shape", "density", "memory"),
    [
        ((20_000, 20), 1, 1024),
        ((20_000, 20), 1, 0.5),
        ((150, 3000), 1, 1024),
        ((1500, 9000), 0.005, 1024),
    ],
    ids=["sampled", "no cache", "dense mixtures", "sparse mixtures"],
)
def test_the_shortcuts_keep_the_offset(shape, density, memory, n_pools):
    """The ridge alone bounds the gap, once the intercept's slopes are as good as 0."""
    _, y, offset = choices(shape[0], n_classes=6, n_pools=n_pools)
    rng = np.random.default_rng(1)
    if density < 1:
        X = scipy.sparse.random(*shape, density, "csr", random_state=rng)
    else:
        X = rng.standard_normal(shape) + 0.1 * y[:, None]
    with sklearn.config_context(working_memory=memory):
        model = sx.SoftmaxRegression(tol=1e-10).fit(X, y, offset=offset)
        threads.rehearse(16)
        try:
            assert_array_equal(sklearn.clone(model).fit(X, y, offset=offset).coef_, model.coef_)
        finally:
            threads.rehearse(0)
    logits = X @ model.coef_.T + model.intercept_ + offset
    residuals = scipy.special.softmax(logits, axis=1) - np.eye(6)[y]
    value = model.history_["objective"][-1]
    assert ((X.T @ residuals + model.coef_.T) ** 2).sum() / 2 < 1e-6 * value
    assert (residuals.sum(axis=0) ** 2).sum() < 1e-6 * value


def test_two_classes_match_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    X, y, offset = choices(n_classes=2, closed=0)
    offset, weights = offset[:, 1], np.random.default_rng(1).integers(1, 4, len(y))
    for given, theirs in [
        (None, sm.Logit(y, sm.add_constant(X), offset=offset).fit(disp=0)),
        (
            weights,
            sm.GLM(
                y, sm.add_constant(X), sm.families.Binomial(), offset, freq_weights=weights
            ).fit(),
        ),
    ]:
        model = sx.SoftmaxRegression(np.inf).fit(X, y, given, offset=offset)
        assert_allclose(np.r_[model.intercept_, model.coef_[0]], theirs.params, atol=1e-7)
        assert_allclose(
            model.predict_proba(X, offset=offset)[:, 1],
            theirs.predict(sm.add_constant(X), offset=offset),
            atol=1e-7,
        )


#: The intercepts and coefficients of glmnet 4.1.6, with alpha=0.5, lambda=1/12, standardize=FALSE.
GLMNET = {
    2: [[-0.0539239, 0.1140489, 0, 0.2758774]],
    3: [
        [0.0398885, 0, -0.3007520, -0.0018926],
        [-0.1422076, -0.2971111, 0.0032796, 0.4477918],
        [0.1023191, 0.6013905, 0, 0],
    ],
}


@pytest.mark.parametrize("n_classes", GLMNET)
def test_an_elastic_net_matches_glmnet(n_classes):
    X, y, offset = choices(120, 3, n_classes, closed=0)
    model = sx.SoftmaxRegression(0.1, l1_ratio=0.5, tol=1e-10).fit(X, y, offset=offset)
    assert_allclose(np.c_[model.intercept_, model.coef_], GLMNET[n_classes], atol=1e-5)


def test_pools_that_never_meet_are_separate_fits():
    X, y, offset = choices(n_classes=6, n_pools=2)
    model = sx.SoftmaxRegression(tol=1e-12).fit(X, y, offset=offset)
    for pool in 0, 1:
        rows = y % 2 == pool
        alone = sx.SoftmaxRegression(tol=1e-12).fit(X[rows], y[rows], offset=offset[rows, pool::2])
        assert_allclose(model.coef_[pool::2], alone.coef_, atol=1e-5)
        assert_allclose(model.intercept_[pool::2], alone.intercept_, atol=1e-5)


def test_pure_l1_picks_the_same_optimum_in_each_pool_from_any_start():
    X, y, offset = choices(n_pools=2)
    model = sx.SoftmaxRegression(l1_ratio=1, tol=1e-9, warm_start=True).fit(X, y, offset=offset)
    expected = model.coef_.copy()
    model.coef_[::2] += 0.01
    assert_allclose(model.fit(X, y, offset=offset).coef_, expected, atol=1e-5)
    assert_allclose(expected[:2], -expected[2:], atol=1e-12)


@pytest.mark.parametrize("n_pools", [1, 2])
def test_groups_meet_their_optimality_conditions(n_pools):
    X, y, offset = choices(n_features=20, n_classes=6, n_pools=n_pools)
    model = sx.SoftmaxRegression(0.1, l1_ratio=1, feature_groups="columns").fit(X, y, offset=offset)
    residuals = scipy.special.softmax(X @ model.coef_.T + model.intercept_ + offset, axis=1)
    slopes, lengths = 0.1 * (residuals - np.eye(6)[y]).T @ X, np.linalg.norm(model.coef_, axis=0)
    used = lengths > 0
    assert_allclose(slopes[:, used], -model.coef_[:, used] / lengths[used], atol=1e-3)
    assert used.any() and np.linalg.norm(slopes[:, ~used], axis=0).max() < 1


def test_a_class_of_no_weight_has_no_probability_whatever_its_offset():
    X, y, offset = choices()
    offset[:, 1] += 500
    model = sx.SoftmaxRegression().fit(X, y, y != 1, offset=offset)
    assert model.predict_proba(X, offset=offset)[y != 1, 1].max() < 1e-40
    others = sx.SoftmaxRegression().fit(X[y != 1], y[y != 1], offset=offset[y != 1][:, [0, 2, 3]])
    assert_allclose(model.coef_[[0, 2, 3]], others.coef_, atol=1e-5)


@pytest.mark.parametrize("winners", [[0], [0, 1], [0, 1, 2]])
@pytest.mark.parametrize("C", [1, np.inf])
def test_classes_that_win_wherever_they_are_open_have_no_optimum(winners, C):
    X, y, offset = choices()
    offset[np.ix_(~np.isin(y, winners), winners)] = -np.inf
    with pytest.warns(
        ConvergenceWarning, match=r"wherever the offset opens class(es)? 0.* beside .*3"
    ):
        model = sx.SoftmaxRegression(C).fit(X, y, offset=offset)
    assert model.gap_ == np.inf
    assert_allclose(objective(model, X, y, None, offset), least_value(X, y, offset, C), rtol=1e-6)


@pytest.mark.parametrize("others", [-np.inf, -1000])
def test_an_offset_that_settles_every_row_is_refused(others):
    X, y, _ = choices()
    with pytest.raises(ValueError, match="offset leaves nothing to fit"):
        sx.SoftmaxRegression().fit(X, y, offset=np.where(np.eye(4)[y], 0, others))


@pytest.mark.parametrize("seed", [*range(60), 88, 613, 940])
def test_separation_ignores_closed_classes(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features, n_classes = map(rng.choice, ([30, 80, 300], [1, 3, 6], [2, 3, 4, 6]))
    n_pools = rng.choice([1, 1, 2]) if n_classes > 3 else 1
    closed, spread = rng.choice([0, 0.3, 0.6]), rng.choice([0, 1, 5])
    X, y, offset = choices(n_rows, n_features, n_classes, seed, closed, spread, n_pools)
    flags = [
        np.zeros(n_rows),
        np.arange(n_rows) == 7,
        np.isinf(offset[:, 0]),
        (y == 1) & (X[:, 0] > 0) | np.isinf(offset[:, 1]),
        y % n_pools,
    ]
    X = np.c_[np.round(X * 1024) / 1024, flags[rng.integers(len(flags))]]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = sx.SoftmaxRegression(np.inf).fit(X, y, offset=offset)
    expected = is_separated(X, y, offset)
    assert ["without end" in str(each.message) for each in caught] == [True] * expected
    assert (model.gap_ == np.inf) == expected
