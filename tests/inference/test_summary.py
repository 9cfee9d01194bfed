import warnings

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import softmax_ext as sx


def fit(X, y, weights=None, **options):
    return sx.SoftmaxRegression(np.inf, **options).fit(X, y, weights)


def summarise(X, y, weights=None, *, errors=None, reference=None, **options):
    """A fit may warn of what the summary then refuses, or of a precision that it does not need."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fit(X, y, weights, **options)
    return sx.summary(model, X, y, sample_weight=weights, errors=errors, reference=reference)


def assert_same_figures(ours, expected):
    assert_allclose(ours.cov, expected.cov, atol=1e-6 * np.abs(expected.cov).max())
    for name in "coef", "std_err", "n_rows", "log_likelihood", "aic", "bic", "pseudo_r2":
        assert_allclose(getattr(ours, name), getattr(expected, name), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "peer"), [("anes96", sm.MNLogit), ("spector", sm.Logit)])
@pytest.mark.parametrize(("errors", "cov_type"), [("model", "nonrobust"), ("robust", "HC0")])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_matches_statsmodels(name, peer, errors, cov_type, fit_intercept):
    data = getattr(sm.datasets, name).load_pandas()
    X, y = data.exog + np.r_[500 * fit_intercept, np.zeros(data.exog.shape[1] - 1)], data.endog
    design = sm.add_constant(X) if fit_intercept else X
    theirs = peer(y.to_numpy(), design.to_numpy()).fit(disp=False, cov_type=cov_type)
    model = fit(X, y, fit_intercept=fit_intercept)
    before = model.coef_.copy()
    ours = sx.summary(model, X, y, errors=errors)
    for got, expected in [
        (ours.coef, theirs.params),
        (ours.std_err, theirs.bse),
        (ours.z, theirs.tvalues),
    ]:
        assert_allclose(got, np.atleast_2d(expected.T), rtol=1e-5)
    assert_allclose(ours.p_value, np.atleast_2d(theirs.pvalues.T), atol=1e-6)
    assert_allclose(ours.conf_int(0.1).squeeze(), theirs.conf_int(0.1), rtol=1e-5, atol=1e-6)
    assert_allclose(ours.cov, theirs.cov_params(), atol=1e-6 * np.abs(ours.cov).max())
    assert_allclose(
        [ours.log_likelihood, ours.pseudo_r2], [theirs.llf, theirs.prsquared], rtol=1e-5
    )
    if fit_intercept:
        assert_allclose([ours.aic, ours.bic], [theirs.aic, theirs.bic], rtol=1e-8)
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_another_reference_class(n_classes):
    X, y = blobs(400, 3, n_classes, spread=0.4)
    ours = sx.summary(fit(X, y), scipy.sparse.csr_array(X), y, reference=n_classes - 1)
    moved = (y + 1) % n_classes
    expected = sx.summary(fit(X, moved), X, moved)
    assert_allclose(ours.coef, expected.coef, rtol=1e-6)
    assert_allclose(ours.std_err, expected.std_err, rtol=1e-6)


def test_weights():
    X, y = blobs(200, 2, spread=0.5)
    counts = np.random.default_rng(0).integers(1, 4, 200)
    model = fit(X, y, counts)
    with pytest.raises(ValueError, match='choose errors="robust"'):
        sx.summary(model, X, y, sample_weight=counts)
    weighted = sx.summary(model, X, y, sample_weight=counts, errors="model")
    repeated = sx.summary(model, X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.std_err, repeated.std_err, rtol=1e-6)
    assert_allclose(weighted.bic, repeated.bic)
    small, large = (
        sx.summary(model, X, y, sample_weight=k * counts, errors="robust") for k in (1e-3, 7e4)
    )
    assert_allclose(small.std_err, large.std_err, rtol=1e-6)


def test_table_and_frame_use_the_names_given():
    X, y = blobs(200, 2, spread=0.5)
    X, y = pd.DataFrame(X, columns=["{age}", "two\nlines"]), np.array(["cat", "dog", "eel"])[y]
    result = sx.summary(fit(X, y), X, y, reference="dog")
    for text in (
        "cat against dog",
        "eel against dog",
        "{age}",
        "two\\nlines",
        "Rows: 200",
        "AIC",
        "Pseudo-R²",
    ):
        assert text in str(result)
    assert result.to_frame().loc[("eel", "{age}"), "std_err"] == result.std_err[1, 1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_refusals():
    X, y = blobs(300, 3, spread=0.4)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(north=X[:, 0] > 0, south=X[:, 0] <= 0)
    iris = load_iris(return_X_y=True)
    for model, data, message in [
        (sx.SoftmaxRegression().fit(X, y), (X, y), "penalised.*C=np.inf"),
        (fit(X[:200], y[:200]), (X, y), "other data"),
        (fit(frame, y), (frame, y), "collinear.*: north, south. .*drop one dummy"),
        (fit(np.c_[X, 0 * y + 0.1], y), (np.c_[X, 0 * y + 0.1], y), "collinear.*: x3"),
        (fit(*iris), iris, "separated"),
    ]:
        with pytest.raises(ValueError, match=message):
            sx.summary(model, *data)
    with pytest.raises(ValueError, match="reference='x' is not one of"):
        sx.summary(fit(X, y), X, y, reference="x")


def test_any_model_without_a_penalty_is_taken():
    X, y = blobs(300, 3, spread=0.4)
    X = pd.DataFrame(X * [1, 50, 0.1], columns=["a", "b", "c"])
    for options in [
        {"C": np.inf, "standardize": True},
        {"penalty_factor": [0, 0, 0]},
        {"penalty_factor": {"c": 0, "b": 0, "a": 0}, "l1_ratio": 1},
    ]:
        model = sx.SoftmaxRegression(**options).fit(X, y)
        assert_same_figures(sx.summary(model, X, y), summarise(X, y))
    for factors in [0, 0, 1], {"a": 0, "b": 0}:
        with pytest.raises(ValueError, match="penalised"):
            sx.summary(sx.SoftmaxRegression(penalty_factor=factors).fit(X, y), X, y)


def test_the_advice_for_counts_that_look_like_several_labels_keeps_the_observations():
    rng = np.random.default_rng(0)
    X, table = rng.normal(size=(90, 2)), rng.integers(2, size=(90, 3))
    with pytest.raises(ValueError, match=r"2 \* y with sample_weight=0.5.*give `summary` the y"):
        fit(X, table)
    rows, y = table.nonzero()
    ours = sx.summary(fit(X, 2 * table, 0.5), X, table, errors="robust")
    assert_same_figures(ours, summarise(X[rows], y, errors="robust"))


def test_a_rough_fit_is_polished():
    X, y = blobs(300, 3, spread=0.4)
    model = fit(X, y)
    expected = sx.summary(model, X, y, errors="robust")
    model.coef_ = 1.005 * model.coef_
    assert_same_figures(sx.summary(model, X, y, errors="robust"), expected)


@pytest.mark.parametrize("coef", [20, 45, 700])
def test_a_vanishing_gradient_is_not_taken_for_an_optimum(coef):
    X, y = np.c_[[0, 0, 0, 0, 1]], [0, 1, 0, 1, 1]
    model = sx.SoftmaxRegression(1e6).fit(X, y).set_params(C=np.inf)
    model.coef_, model.intercept_ = np.array([[coef]]), np.zeros(1)
    with pytest.raises(ValueError, match="separated: column 'x0'"):
        sx.summary(model, X, y)


def test_separation_is_refused_by_name():
    X, y = blobs(300, 2, spread=0.4)
    X = pd.DataFrame(X, columns=["a", "b"]).assign(rare=np.arange(300) == np.argmax(y == 2))
    with pytest.raises(ValueError, match="column 'rare' separates class 'eel'"):
        summarise(X, np.array(["cat", "dog", "eel"])[y])


def test_classes_that_never_meet_are_refused_as_such():
    X, y = blobs(400, 3, 4, spread=0.3)
    offset = np.where(np.arange(4) // 2 == y[:, None] // 2, 0, -np.inf)
    model = sx.SoftmaxRegression(np.inf).fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="offset keeps some classes apart"):
        sx.summary(model, X, y, offset=offset)


def test_a_column_that_meets_a_class_only_where_it_is_closed_is_refused_by_name():
    X, y = blobs(300, 2, spread=0.4)
    closed = (np.arange(300) % 3 == 0) & (y != 2)
    X, offset = np.c_[X, closed], np.where(np.outer(closed, [0, 0, 1]), -np.inf, 0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = sx.SoftmaxRegression(np.inf).fit(X, y, offset=offset)
    with pytest.raises(ValueError, match=r"of x2: .* an offset closes a class"):
        sx.summary(model, X, y, offset=offset)


# Robust errors.


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0, 1: 0.5}, "balanced"])
@pytest.mark.parametrize("kind", [np.uint8, np.float32, np.float64])
def test_counts_give_what_their_rows_give(n_classes, weighted, class_weight, kind):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(25, 2)), rng.poisson(3, (25, n_classes))
    counts[3] = 0
    weights = rng.uniform(0.2, 5, 25) * (np.arange(25) != 7) if weighted else np.ones(25)
    rows, y = np.divmod(np.arange(counts.size).repeat(counts.ravel()), n_classes)
    table = counts.astype(kind) if kind is np.uint8 else counts.astype(kind) / 49 * 49
    options = {"errors": "robust", "class_weight": class_weight, "reference": 1}
    ours = summarise(X, table, weights if weighted else None, **options)
    assert_same_figures(ours, summarise(X[rows], y, weights[rows], **options))


def test_a_row_of_proportions_is_one_observation():
    rng = np.random.default_rng(0)
    X, share = rng.normal(size=(80, 2)), rng.beta(2, 3, 80)
    weights = rng.uniform(1, 9, 80)
    ours = summarise(X, np.c_[1 - share, share], weights, errors="robust")
    theirs = sm.GLM(share, sm.add_constant(X), sm.families.Binomial(), var_weights=weights)
    assert_allclose(ours.std_err[0], theirs.fit(cov_type="HC0").bse, rtol=1e-5)
    assert ours.n_rows == 80
    assert_same_figures(
        summarise(X, np.c_[1 - share, share] * weights[:, None], errors="robust"), ours
    )


@pytest.mark.parametrize("unit", [1e-60, 1, 3e3, 1e60])
def test_no_robust_figure_depends_on_the_unit_of_the_weights(unit):
    X, y = blobs(200, 2, spread=0.5)
    by_row, by_class = np.arange(200.0) % 4, np.array([1.0, 2, 5])
    weights = by_row * by_class[y]
    X_used, y_used, used = X[weights > 0], y[weights > 0], weights[weights > 0]
    expected = summarise(X_used, y_used, used / used.mean(), errors="robust")
    assert_allclose(expected.bic, summarise(X_used, y_used, used / used.mean(), errors="model").bic)
    assert_same_figures(summarise(X, y, unit * weights, errors="robust"), expected)
    class_weight = dict(enumerate(unit * by_class))
    for target in y, np.eye(3)[y]:
        ours = summarise(X, target, by_row, errors="robust", class_weight=class_weight)
        assert_same_figures(ours, expected)


def test_a_variance_that_the_data_cannot_estimate_is_refused():
    rng = np.random.default_rng(0)
    X, shares = rng.normal(size=(60, 2)), rng.dirichlet([3, 3, 3], 60)
    exact = sx.softmax(X @ rng.normal(size=(2, 3)))
    for features, table, culprits in [
        ([[0], [1]], shares[:2], "intercept, x0"),  # saturated
        (X[:5], shares[:5], "intercept, x0, x1"),  # fewer rows than coefficients
        (np.c_[X, np.arange(60) == 9], shares, "x2"),
        (X, exact, "intercept, x0, x1"),
        (X, exact.astype(np.float32), "intercept, x0, x1"),
    ]:
        with pytest.raises(ValueError, match=f"cannot estimate the variance .* of {culprits}:"):
            summarise(features, table, errors="robust")
        assert summarise(features, table, errors="model").std_err.min() > 0.01


# The default reference.

GRADES = ["unused", "none", "mild", "severe"]


def in_arrow(labels, ordered=True):
    return pa.array(pd.Categorical(labels, GRADES, ordered=ordered))


@pytest.mark.parametrize(
    ("hold", "expected"),
    [
        (lambda y: pd.Categorical(y, GRADES), "none"),
        (lambda y: pd.Series(pd.Categorical(y, GRADES, ordered=True)), "none"),
        (lambda y: pd.Categorical([GRADES.index(label) for label in y], [3, 2, 1]), 3),
        (lambda y: pl.Series(y, dtype=pl.Enum(GRADES)), "none"),
        (in_arrow, "none"),
        (lambda y: pa.chunked_array([in_arrow(y[:50]), in_arrow(y[50:])]), "none"),
        (lambda y: pd.Series(pd.arrays.ArrowExtensionArray(in_arrow(y))), "none"),
        (lambda y: pd.get_dummies(y)[GRADES[1:]], "none"),
        (lambda y: pa.array(y).dictionary_encode(), "mild"),
        (lambda y: pl.Series(y, dtype=pl.Categorical), "mild"),
        (pd.Series, "mild"),
    ],
)
def test_the_default_reference_is_the_first_class_declared(hold, expected):
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = hold(["severe", "mild", "none"] * 30)
    result = summarise(X, y)
    assert result.reference == expected
    assert_array_equal(result.coef, summarise(X, y, reference=expected).coef)


# Columns that nearly repeat others, and those that do.


def exact_std_err(X, y, coef, robust):
    """Of a logistic model, after Newton's steps from coef in 80 digits."""
    with mpmath.workdps(80):
        exact, exp = np.vectorize(mpmath.mpf), np.vectorize(mpmath.exp)
        X, coef = exact(X), exact(coef)
        for _ in range(3):
            p = 1 / (1 + exp(-X @ coef))
            cov = np.array((mpmath.matrix((X.T * p * (1 - p)) @ X) ** -1).tolist())
            coef = coef + cov @ (X.T @ (y - p))
        if robust:
            cov = cov @ (X.T * (y - p) ** 2) @ X @ cov
        return coef.astype(float), cov.diagonal().astype(float) ** 0.5


@pytest.mark.parametrize("errors", ["model", "robust"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("case", ["cubic", "quartic", "timestamps", "float32 quadratic"])
def test_nearly_collinear_columns_match_mpmath(case, fit_intercept, errors):
    rng = np.random.default_rng(0)
    t = rng.integers(-10, 11, 200) * 1.0
    y = (0.1 * t + rng.logistic(size=200) > 0).astype(int)
    start, powers = 1.7e9 + rng.uniform(0, 3e7, 200), (t[:, None] + 2010) ** np.arange(1, 5)
    X = {
        "cubic": powers[:, :3],
        "quartic": powers,
        "timestamps": np.c_[start, start + 2 + t / 10],
        "float32 quadratic": powers[:, :2].astype(np.float32),
    }[case]
    ours = summarise(X, y, errors=errors, fit_intercept=fit_intercept)
    design = np.c_[np.ones((200, int(fit_intercept))), X]
    coef, std_err = exact_std_err(design, y, ours.coef[0], errors == "robust")
    assert_allclose(ours.std_err[0], std_err, rtol=1e-5)
    assert_allclose(ours.z[0], coef / std_err, atol=1e-4)


@pytest.mark.parametrize(("errors", "cov_type"), [("model", "nonrobust"), ("robust", "HC0")])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_a_cubic_in_years_matches_a_centred_one(errors, cov_type, hold):
    X, y = blobs(900, 2, spread=0.4)
    t = np.round(4 * X[:, :1])
    centred = np.c_[t ** np.arange(4), X[:, 1]]
    theirs = sm.MNLogit(y, centred).fit(disp=False, cov_type=cov_type)
    ours = summarise(hold(np.c_[(t + 2010) ** np.arange(1, 4), X[:, 1]]), y, errors=errors)
    assert_allclose(ours.coef[:, 3:], theirs.params.T[:, 3:], rtol=1e-5)
    assert_allclose(ours.std_err[:, 3:], theirs.bse.T[:, 3:], rtol=1e-5)
    assert_allclose(ours.log_likelihood, theirs.llf)


@pytest.mark.parametrize("first", [1990, 2000])
def test_a_float32_cubic_in_years_is_taken_as_it_is_stored(first):
    rng = np.random.default_rng(0)
    years = rng.integers(first, 2021, (500, 1))
    X, y = (years ** np.arange(1, 4)).astype(np.float32), rng.integers(3, size=500)
    assert_same_figures(summarise(X, y), summarise(X.astype(np.float64), y))


def test_a_cube_that_float32_has_lost_is_refused_with_its_cure():
    rng = np.random.default_rng(0)
    years, y = rng.integers(2012, 2021, (500, 1)), rng.integers(3, size=500)
    with pytest.raises(ValueError, match=r"collinear.*compute them in float64"):
        summarise((years ** np.arange(1, 4)).astype(np.float32), y)
    parts = rng.uniform(1e8, 9e8, (500, 2)).astype(np.float32)  # which are all whole numbers
    with pytest.raises(ValueError, match=r"collinear.*: x0, x1, x2"):
        summarise(np.c_[parts, parts.sum(axis=1)], y)


def test_small_columns_are_untangled_among_many_large_ones():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 140)), rng.integers(2, size=1500)
    X[:, 2:] *= 100
    tangled = np.c_[X[:, 0], X[:, 0] + 1e-8 * X[:, 1], X[:, 2:]]
    assert_allclose(summarise(tangled, y).z[0, 2:], summarise(X, y).z[0, 2:], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("mean", [0, 50])
def test_columns_that_are_collinear_but_for_rounding_are_refused_by_name(dtype, mean):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400)
    a, b, c, d = (mean + rng.normal(size=(4, 400))).astype(dtype)
    total = np.c_[a, b, c, a + c]
    cases = [
        (total, "x0, x2, x3"),
        (np.c_[a, b, 1.8 * b + 32], "x1, x2"),
        (np.c_[a, b, c, d, 0.3 * a, 0 * a], "x0, x4, x5"),
        (np.c_[a, sx.softmax(np.c_[b, c, d]).astype(dtype)], "x1, x2, x3"),
    ]
    if dtype is not np.float16:
        years = rng.integers(2000, 2021, (400, 1)) ** np.arange(1, 4)
        cases.append((np.c_[total, years], "x0, x2, x3"))  # which is stored as float64
        cases.append((np.c_[a, b + 1e4, b - 1e4], "x1, x2"))
    if dtype is np.float64:
        cases.append(((total - total.mean(axis=0)) / total.std(axis=0), "x0, x2, x3"))
    for X, culprits in cases:
        with pytest.raises(ValueError, match=f"collinear.*: {culprits}. Drop"):
            summarise(X, y)
