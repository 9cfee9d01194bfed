"""Wald and likelihood-ratio tests."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from analyses import study, summarise
from numpy.testing import assert_allclose
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector
from statsmodels.discrete.tests.results.results_glm_logit_constrained import results_noconstraint

import softmax_ext as sx


def figures(test):
    return test.statistic, test.df, test.p_value


@pytest.mark.parametrize(
    ("name", "stata"), [("anes96", Anes.mnlogit_basezero), ("spector", Spector.logit)]
)
def test_the_models_test_matches_stata_however_the_intercept_is_given(name, stata):
    data = getattr(sm.datasets, name).load_pandas()
    X, y, ones = data.exog, data.endog, np.ones((len(data.endog), 1))
    full = summarise(X, y)
    for test in [
        full.model_test,
        summarise(sm.add_constant(X), y, fit_intercept=False).model_test,
        full.compare(summarise(ones, y)),
        full.compare(summarise(0 * ones, y)),
        full.compare(summarise(ones, y, fit_intercept=False)),
    ]:
        assert_allclose(figures(test), [stata.llr, stata.df_model, stata.llr_pvalue], rtol=1e-5)
    assert f"χ²({stata.df_model}) = {stata.llr:.2f}, p " in str(full)


def test_wald_matches_stata():
    data, stata = sm.datasets.spector.load_pandas(), results_noconstraint
    test = summarise(data.exog, data.endog).test(data.exog.columns)
    assert_allclose(figures(test), [stata.chi2, stata.df_m, stata.p], rtol=1e-5)


@pytest.mark.parametrize(("errors", "cov_type"), [("model", "nonrobust"), ("robust", "HC0")])
@pytest.mark.parametrize("reference", [0, 4])
def test_wald_matches_statsmodels_for_any_reference(errors, cov_type, reference):
    data = sm.datasets.anes96.load_pandas()
    peer = sm.MNLogit(data.endog.to_numpy(), sm.add_constant(data.exog.to_numpy()))
    theirs = peer.fit(disp=False, cov_type=cov_type)
    ours = summarise(data.exog, data.endog, errors=errors, reference=reference)
    for terms, places in [("age", [3]), (0, [0]), (["educ", 3, "age", -1], [3, 4, 5])]:
        expected = theirs.wald_test(np.kron(np.eye(6), np.eye(6)[places]), scalar=True)
        expected = expected.statistic, 6 * len(places), expected.pvalue
        assert_allclose(ours.test(terms).statistic, expected[0], rtol=1e-5)
        assert_allclose(figures(ours.test(terms))[1:], expected[1:], atol=1e-6)


def test_without_an_intercept_the_models_test_is_of_every_term():
    data = study(3)
    ours = summarise(data.X, data.y, fit_intercept=False)
    statistic = ours.coef.ravel() @ np.linalg.solve(ours.cov, ours.coef.ravel())
    assert_allclose(figures(ours.model_test)[:2], [statistic, 10], rtol=1e-6)


def test_an_offset_and_weights_match_statsmodels():
    data = study(2, offset=True)

    def peer(columns):
        design = np.c_[np.ones(600), data.X[:, columns]]
        options = {"offset": data.offset, "freq_weights": data.weights}
        return sm.GLM(data.y, design, sm.families.Binomial(), **options).fit(tol=1e-12)

    ours, theirs, null = data.summarise(errors="model"), peer(slice(None)), peer([])
    assert_allclose([ours.coef[0], ours.std_err[0]], [theirs.params, theirs.bse], rtol=1e-5)
    assert_allclose(ours.pseudo_r2, 1 - theirs.llf / null.llf, rtol=1e-6)
    smaller = replace(data, X=data.X[:, [4, 0]]).summarise(errors="model")
    statistic = 2 * (theirs.llf - peer([4, 0]).llf)
    expected = statistic, 3, scipy.stats.chi2.sf(statistic, 3)
    assert_allclose(figures(ours.compare(smaller)), expected, rtol=1e-5)


@pytest.mark.parametrize("errors", ["model", "robust"])
def test_counts_with_closed_classes_give_what_their_rows_give(errors):
    data = study(4, offset=True, counts=True)
    rows, y = np.divmod(np.arange(data.y.size).repeat(data.y.ravel()), 4)
    long = replace(data, X=data.X[rows], y=y, weights=data.weights[rows], offset=data.offset[rows])
    ours, expected = data.summarise(errors=errors), long.summarise(errors=errors)
    assert_allclose(ours.std_err, expected.std_err, rtol=1e-5)
    assert_allclose(ours.model_test.statistic, expected.model_test.statistic, rtol=1e-5)
    if errors == "model":
        null = replace(data, X=np.ones((600, 1))).summarise(errors=errors, reference=2)
        assert_allclose(figures(ours.compare(null)), figures(ours.model_test), rtol=1e-6)


@pytest.mark.parametrize("n_rows", [600, 9000])  # more rows than the sketch has sums
def test_nesting_goes_by_what_the_columns_can_make(n_rows):
    data = study(3, n_rows=n_rows)
    X, y = data.X, data.y
    full = summarise(X, y)
    merged = np.c_[X[:, 2] + X[:, 3], (X[:, 1] - 100) / 7].astype(np.float32)
    assert full.compare(summarise(merged, np.eye(3)[y], reference=2)).df == 6
    assert full.compare(summarise(X[:, 1:], y, offset=X[:, :1] * [0, 1, -1])).df == 2
    for smaller, message in [
        (summarise(np.c_[X[:, 1], X[:, 0] ** 2], y), "not nested.* smaller one's x1. "),
        (summarise(X[::-1, :2], y), "not nested"),
        (summarise(X[:, 1:], y, offset=X[:, :1] ** 2 * [0, 1, -1]), "not nested: their offsets"),
        (full, "not nested: `smaller` has 6 terms"),
    ]:
        with pytest.raises(ValueError, match=message):
            full.compare(smaller)
    with pytest.raises(ValueError, match=r"not nested.* intercept"):
        summarise(X, y, fit_intercept=False).compare(summarise(X[:, :1], y))


def test_compare_refuses_other_rows_and_sandwiches():
    data = study(3)
    X, y, full = data.X[:, :2], data.y, summarise(data.X, data.y)
    for smaller in [
        summarise(X[1:], y[1:]),
        summarise(X, y[::-1]),
        summarise(X, y % 2),
        summarise(X, y, sample_weight=data.weights, errors="model"),
    ]:
        with pytest.raises(ValueError, match=r"other rows.*`test`"):
            full.compare(smaller)
    for options in {"errors": "robust"}, {"groups": data.groups}:
        for pair in (full, summarise(X, y, **options)), (summarise(data.X, y, **options), full):
            with pytest.raises(ValueError, match=r"robust or clustered errors. Use `test`"):
                pair[0].compare(pair[1])
    with pytest.raises(TypeError, match="smaller must be a summary, not SoftmaxRegression"):
        full.compare(sx.SoftmaxRegression().fit(X, y))


@pytest.mark.parametrize("options", [{}, {"errors": "robust"}])
def test_a_model_with_only_an_intercept(options):
    y, ones = np.repeat([0, 1, 2], [10, 20, 40]), np.ones((70, 1))
    ours = summarise(ones, y, **options)
    assert ours.terms == ["intercept"] and "χ²" not in str(ours)
    assert_allclose(ours.coef[:, 0], np.log([2, 4]))
    assert_allclose(ours.std_err[:, 0] ** 2, [1 / 10 + 1 / 20, 1 / 10 + 1 / 40], rtol=1e-6)
    assert_allclose(ours.predict(ones[:1])[0], [[1 / 7, 2 / 7, 4 / 7]])
    with pytest.raises(ValueError, match="only an intercept has no marginal effects"):
        ours.marginal_effects(ones)
    with pytest.raises(ValueError, match="only an intercept, pass a column of ones"):
        summarise(ones[:, :0], y)


def test_bad_terms():
    data = study(2)
    result = summarise(data.X, data.y)
    for terms, message in [("age", "'age', .*: intercept, x0"), (6, "has 6"), ([], "is empty")]:
        with pytest.raises(ValueError, match=f"terms .*{message}"):
            result.test(terms)
    for terms in 1.0, [True], None:
        with pytest.raises(TypeError, match="terms must hold names or positions"):
            result.test(terms)
