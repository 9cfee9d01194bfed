"""Without a penalty: separation is found just where a linear program finds it, and is explained."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax
from separation_problems import KINDS, is_separated, rare_classes, separation_problem
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn_names import logistic_regression

import softmax_ext as sx
from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled.descriptors import Targets
from softmax_ext._data.columns import class_masses
from softmax_ext._data.shard import Shard
from softmax_ext._solver import Outcome, Problem


def fit(X, y, weights=None, callback=None, **settings):
    """The unpenalised model, and its warning or ""."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = sx.SoftmaxRegression(np.inf, **settings).fit(X, y, weights, callback=callback)
    assert [each.category for each in caught] in ([], [ConvergenceWarning])
    return model, str(caught[0].message) if caught else ""


def check(separated, X, y, weights=None, **settings):
    model, message = fit(X, y, weights, **settings)
    assert np.isfinite(model.coef_).all()
    if separated:
        assert "separable" in message
        assert "max_iter" not in message
        assert model.gap_ == np.inf
    else:
        assert not message
        assert model.gap_ <= model.tol
    return model, message


def overlapping(n_rows=600, n_features=3, n_classes=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    logits = X @ rng.standard_normal((n_features, n_classes)) / n_features**0.5
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def first_rows(y, *labels):
    """A flag on the first row of each of these classes."""
    return np.isin(np.arange(len(y)), [np.argmax(y == label) for label in labels]) * 1.0


# Whether.


def test_the_program_itself():
    X, own = np.array([[0.0], [1], [1], [2]]), np.eye(2, dtype=bool)
    assert is_separated(X, own[[0, 0, 1, 1]])
    assert not is_separated(X, own[[0, 1, 1, 0]])
    assert not is_separated(X, own[[0, 0, 1, 1]], fit_intercept=False)


# Each of the later seeds needs a safeguard that the earlier ones do not.
LATER_SEEDS = [289, 402, 1345, 1871, 2207, 2300, 2325, 2400, 3928, 4349, 51011]


@pytest.mark.parametrize("seed", [*range(10 * len(KINDS)), *LATER_SEEDS])
def test_agrees_with_a_linear_program(seed):
    case = separation_problem(seed)
    check(case.is_separated(), case.X, case.y, case.weights, fit_intercept=case.fit_intercept)


@pytest.mark.parametrize("seed", [*range(8), 264])
def test_agrees_for_rare_classes_with_narrow_margins(seed):
    case = rare_classes(seed)
    check(case.is_separated(), case.X, case.y)


@pytest.mark.parametrize("seed", [2, 4, 6, 8])
def test_agrees_for_many_classes(seed):
    case = separation_problem(seed, rows=[300], features=[2], classes=[12, 20])
    check(case.is_separated(), case.X, case.y, case.weights, fit_intercept=case.fit_intercept)


@pytest.mark.parametrize("seed", [4, 5, 9, 74, 276, 305, 370])
def test_agrees_with_next_to_no_memory(seed):
    case = separation_problem(seed)
    with sklearn.config_context(working_memory=0.01):
        check(case.is_separated(), case.X, case.y, case.weights, fit_intercept=case.fit_intercept)


@pytest.mark.parametrize("labels", [(1,), (0, 1, 2)])
@pytest.mark.parametrize("disguised", [False, True])
def test_one_flagged_row_in_100_000(labels, disguised):
    X, y = overlapping(100_000, 2, 3)
    check(len(labels) == 1, np.c_[X, first_rows(y, *labels) + disguised * X[:, 0]], y)


@pytest.mark.parametrize("labels", [(1,), tuple(range(25))])
def test_too_many_coefficients_for_a_dense_hessian(labels):
    X, y = overlapping(3000, 44, 25)
    with sklearn.config_context(working_memory=8):
        check(len(labels) == 1, np.c_[X, first_rows(y, *labels) + X[:, 0]], y)


@pytest.mark.parametrize("labels", [(1,), (0, 1, 2, 3)])
@pytest.mark.parametrize("disguised", [False, True])
def test_dask_chunks_that_lack_some_classes(labels, disguised):
    dask = pytest.importorskip("dask")
    from dask.array import from_array

    X, y = overlapping()
    X, y = X[np.argsort(y)], np.sort(y)
    X = np.c_[X, first_rows(y, *labels) + disguised * X[:, 0]]
    with dask.config.set(scheduler="synchronous"):
        check(len(labels) == 1, from_array(X, (300, -1)), y)


@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8, 1e-11, 0])
@pytest.mark.parametrize("slope", [0, 1])
def test_the_least_overlap_is_no_separation(overlap, slope):
    """Each class reaches past the boundary, at both of its ends."""
    rng = np.random.default_rng(0)
    along, across = rng.uniform(-1, 1, (2, 200))
    y = across > 0
    along[:4], y[:4] = [-1, -1, 1, 1], [0, 1, 0, 1]
    across[:4] = np.where(y[:4], -overlap, overlap)
    check(overlap == 0, np.c_[along, across + slope * along], y)


@pytest.mark.parametrize("sentinel", [1e6, 999_999_999, 1e15])
def test_a_sentinel_does_not_make_other_rows_look_tied(sentinel):
    X, y = overlapping(n_classes=2)
    X[np.flatnonzero(y)[:3], 0] = sentinel
    check(False, np.c_[X, np.eye(3)[np.arange(600) % 3]], y)


@pytest.mark.parametrize("n_features", [3, 150])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_collinear_columns_are_no_separation(n_features, store):
    X, y = overlapping(2000, n_features, 3)
    dummies = np.eye(4)[np.arange(2000) % 4]
    repeats = X[:, 0], np.ones(2000), np.zeros(2000), dummies, X[:, 1] / 3 + X[:, 2] / 7
    model, _ = check(False, store(np.column_stack([X, *repeats])), y)
    lean, _ = check(False, np.c_[X, dummies[:, 1:]], y)
    assert_allclose(model.history_["objective"][-1], lean.history_["objective"][-1], rtol=1e-6)


def test_wide_rows_that_come_twice_with_different_labels():
    X, y = overlapping(300, 250, 12)
    X, y = np.r_[X, X[:5]], np.r_[y, (y[:5] + 1) % 12]
    model, _ = check(True, X, y)
    assert model.score(X[5:300], y[5:300]) == 1
    assert_allclose(model.predict_proba(X[:5])[range(5), y[:5]], 0.5, atol=0.03)


@pytest.mark.parametrize("far", [30, 100, 1000])
def test_a_flag_on_an_easy_row_of_each_class_is_no_separation(far):
    X, y = overlapping(2000, 3, 3)
    y[:3], X[:3] = range(3), far * np.linalg.pinv(fit(X, y)[0].coef_).T * [[1], [2], [3]]
    check(False, np.c_[X, np.arange(2000) < 3], y)


def test_cross_validation_warns_once():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="C=inf, columns 2 and 3 .* class 0") as caught:
        model = sx.SoftmaxRegressionCV([1, np.inf], cv=3).fit(X, y)
    assert len(caught) == 1
    assert np.isfinite(model.scores_).all()


# The names.


def flagged_frames():
    X, y = overlapping(n_classes=6)
    one, other, levels = first_rows(y, 1), first_rows(y, 4), np.arange(600) % 2
    yield {"f": one}, "column 'f' separates class 'b' from"
    yield {"f": 1 - one}, "column 'f' separates class 'b' from"
    yield {"f": y != 1}, "column 'f' separates class 'b' from"
    yield {"f": one + other}, "column 'f' separates classes 'b' and 'e' from"
    yield {"f": one - other}, "column 'f' separates classes 'b' and 'e' from"
    yield {"f": first_rows(y, 0, 1, 3, 4, 5)}, "column 'f' separates class 'c' from"
    yield {"f": one, "g": other}, "columns 'f' and 'g' each separate classes 'b' and 'e' from"
    yield {"f": one + X[:, 1]}, "columns 'x1' and 'f' together separate class 'b' from"
    yield (
        {"f": one + X[:, 0], "g": other + X[:, 2]},
        "columns 'x0', 'x2', 'f' and 'g' together separate classes 'b' and 'e' from",
    )
    yield (
        {"f": levels * (1 - one), "g": (1 - levels) * (1 - one)},
        "columns 'f' and 'g' together separate class 'b' from",
    )
    yield (
        {"f": X[:, 0] * 3 + (y == 2) + np.sin(np.arange(600)) / 3},
        "columns 'x0' and 'f' together separate class 'c' from",
    )
    yield {"\x1b[2J\n{0}": one}, r"column '\x1b[2J\n{0}' separates"


@pytest.mark.parametrize(("columns", "words"), list(flagged_frames()))
def test_the_warning_names_columns_and_classes(columns, words):
    X, y = overlapping(n_classes=6)
    frame = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(**columns)
    assert words in fit(frame, np.array(list("abcdef"))[y])[1]


def test_names_two_columns_among_many_that_part_every_row():
    X = np.random.default_rng(0).standard_normal((1000, 40))
    assert (
        "columns 7 and 9 together separate classes 0 and 1," in fit(X, 1 * (X[:, 7] > X[:, 9]))[1]
    )


def test_names_the_flagged_class_among_many_coefficients():
    X, y = overlapping(6000, 100, 20)
    _, message = fit(np.c_[X, X[:, 0] + first_rows(y, 3)], y)
    assert "columns 0 and 100 together separate class 3 from" in message


@pytest.mark.parametrize("by_class", [False, True])
def test_names_allow_for_empty_columns_and_classes(by_class):
    X, y = overlapping()
    X = sparse.csr_array(np.c_[X, np.zeros((600, 100)), first_rows(y, 0, 2)])
    _, message = fit(X, y, class_weight={0: 0}) if by_class else fit(X, y, y != 0)
    assert "column 103 separates class 2 from" in message


# The model.


def test_predicts_new_digits_as_well_as_scikit_learn():
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=1)
    model, _ = check(True, X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = logistic_regression(C=1e300).fit(X, y)
    assert model.score(X, y) == 1
    assert model.score(X_test, y_test) >= theirs.score(X_test, y_test) - 0.005


@pytest.mark.parametrize("scales", [1, [1e6, 1, 1e-6, 1], [1e6, 1e6, 1e6, 1], [1, 1, 1, 1e-6]])
@pytest.mark.parametrize("n_rows", [200, 20_000])
def test_the_finite_part_is_that_of_the_rows_in_doubt(scales, n_rows):
    X, y = overlapping(n_rows)
    flag = first_rows(y, 1)
    model, _ = check(True, np.c_[X, flag] * scales, y)
    rest = logistic_regression(C=1e300, solver="newton-cg", tol=1e-10)
    rest.fit(X[flag == 0], y[flag == 0])
    assert_allclose((model.coef_ * scales)[:, :3], rest.coef_, atol=0.003)
    assert model.predict_proba(np.c_[X, flag][flag == 1] * scales)[0, 1] > 0.95


@pytest.mark.parametrize("max_iter", [1, 4, 10, 14, 200])
def test_keeps_to_max_iter_and_reports_its_own_loss(max_iter):
    X, y = load_iris(return_X_y=True)
    model, message = fit(X, y, max_iter=max_iter)
    loss = -log_softmax(model.decision_function(X), axis=1)[np.arange(150), y].sum()
    assert model.n_iter_ == len(model.history_["objective"]) <= max_iter
    assert_allclose(model.history_["objective"][-1], loss)
    assert model.gap_ == np.inf
    assert message
    assert ("max_iter" in message) == (max_iter < 200)


def test_a_callback_that_stops_it_gets_no_warning():
    X, y = load_iris(return_X_y=True)
    n_iter = fit(X, y)[0].n_iter_
    model, message = fit(X, y, callback=lambda model: model.n_iter_ == n_iter - 1)
    assert (model.n_iter_, model.gap_, message) == (n_iter - 1, np.inf, "")


def test_an_observer_can_stop_as_soon_as_it_is_found():
    X, y = load_iris(return_X_y=True)
    data = Shard(rows_of(X), Targets(y.astype(np.int64), None), 3)
    problem = Problem(data, class_masses(data), True)
    whole = problem.solve(np.inf, 0, 1e-6, 200)
    early = problem.solve(np.inf, 0, 1e-6, 200, observe=lambda s: s.separation is not None)
    assert (whole.outcome, early.outcome) == (Outcome.SEPARABLE, Outcome.STOPPED)
    assert early.separation.features.tolist() == [2, 3]
    assert len(early.objectives) < len(whole.objectives) - 5
