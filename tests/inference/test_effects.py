"""Marginal effects, and intervals for predictions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import statsmodels.api as sm
import threadpoolctl
from analyses import delta_method, study, summarise
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector

from softmax_ext._inference import predictions


def test_effects_on_seven_classes_match_stata():
    data, stata = sm.datasets.anes96.load_pandas(), Anes.mnlogit_basezero
    ours = summarise(data.exog, data.endog).marginal_effects(data.exog)
    assert_allclose(ours.effect.T, stata.margeff_dydx_overall, rtol=1e-5, atol=1e-8)
    assert_allclose(ours.std_err.T, stata.margeff_dydx_overall_se, rtol=1e-5)
    X = data.exog.assign(vote=data.data.vote)
    ours = summarise(X, data.endog, reference=3).marginal_effects(X, categories=[["vote"]])
    assert_allclose(ours.effect.T, stata.margeff_dydx_dummy_overall, rtol=1e-5, atol=1e-7)
    assert_allclose(ours.std_err.T, stata.margeff_dydx_dummy_overall_se, rtol=1e-5)


def test_effects_on_two_classes_match_stata():
    data, stata = sm.datasets.spector.load_pandas(), Spector.logit
    result, means = summarise(data.exog, data.endog), data.exog.mean().to_frame().T
    for X, categories, name in [
        (data.exog, (), "margeff_nodummy_dydx"),
        (means, (), "margeff_nodummy_dydxmean"),
        (data.exog, ["PSI"], "margeff_dummy_dydx"),
    ]:
        ours = result.marginal_effects(X, categories=categories)
        assert_allclose(ours.effect, np.outer([-1, 1], getattr(stata, name)), atol=1e-5)
        assert_allclose(ours.std_err, [getattr(stata, f"{name}_se")] * 2, atol=1e-5)


def test_effects_use_the_robust_errors_that_statsmodels_does():
    data = sm.datasets.anes96.load_pandas()
    X, y = data.exog, data.endog // 3
    peer = sm.MNLogit(y.to_numpy(), sm.add_constant(X.to_numpy()))
    theirs = peer.fit(disp=False, cov_type="HC0").get_margeff()
    ours = summarise(X, y, errors="robust").marginal_effects(X)
    assert_allclose(ours.std_err.T, theirs.margeff_se, rtol=1e-5)
    assert_allclose(ours.p_value.T, theirs.pvalues, atol=1e-5)
    assert ours.to_frame().loc[(0, "age"), "effect"] == pytest.approx(theirs.margeff[2, 0], 1e-5)


def test_intervals_for_two_classes_match_statsmodels():
    data = sm.datasets.spector.load_pandas()
    theirs = sm.Logit(data.endog, sm.add_constant(data.exog)).fit(disp=False).get_prediction()
    p, lower, upper = summarise(data.exog, data.endog).predict(data.exog, 0.1)
    assert_allclose(p[:, 1], theirs.predicted, rtol=1e-5)
    assert_allclose(np.c_[lower[:, 1], upper[:, 1]], theirs.conf_int(alpha=0.1), rtol=1e-5)
    assert_allclose(lower[:, 0], 1 - upper[:, 1])


@pytest.mark.parametrize(
    ("n_classes", "offset", "counts", "fit_intercept"),
    [
        (2, False, True, True),
        (2, True, False, False),
        (3, False, False, False),
        (4, True, True, True),
        (8, False, True, True),  # more classes than terms
    ],
)
def test_against_finite_differences(n_classes, offset, counts, fit_intercept, monkeypatch):
    monkeypatch.setattr(predictions, "BLOCK_ENTRIES", 2000)
    data = study(n_classes, offset, counts)
    result = data.summarise(groups=data.groups, reference=1, fit_intercept=fit_intercept)

    def effects(coef):
        def mean(columns, values):
            X = data.X.copy()
            X[:, columns] = values
            return np.average(data.probabilities(result, coef, X), 0, data.weights)

        slopes = [
            (mean(j, data.X[:, j] + 1e-3) - mean(j, data.X[:, j] - 1e-3)) / 2e-3 for j in (0, 1)
        ]
        changes = [mean([2, 3], setting) - mean([2, 3], 0) for setting in np.eye(2)]
        return np.array([*slopes, *changes, mean(4, 1) - mean(4, 0)]).T

    options = {"sample_weight": data.weights, "offset": data.offset}
    ours = result.marginal_effects(data.X, categories=[[3, "x2"], [4]], **options)
    assert_allclose([ours.effect, ours.std_err], delta_method(effects, result), rtol=1e-5)

    p, lower, upper = result.predict(data.X, offset=data.offset)
    expected, std_err = delta_method(lambda coef: data.probabilities(result, coef, data.X), result)
    assert_allclose(p, expected, rtol=1e-9)
    open_ = p > 0
    margin = 1.959964 * std_err[open_] / (p * (1 - p))[open_]
    ends = scipy.special.expit(scipy.special.logit(p[open_]) + np.outer([-1, 1], margin))
    assert_allclose([lower[open_], upper[open_]], ends, rtol=1e-5)
    assert not upper[~open_].any()


def test_intervals_stay_in_range_far_from_the_data():
    data = study(3)
    result, X = summarise(data.X, data.y), data.X[:8].copy()
    X[:, 0] = [-1e9, -1e4, -300, -80, 80, 300, 1e4, 1e9]
    p, lower, upper = result.predict(X)
    assert ((lower >= 0) & (lower <= p) & (p <= upper) & (upper <= 1)).all()
    assert (p == 1).any()
    only_one_open = np.tile([-np.inf, 0, -np.inf], (8, 1))
    assert_array_equal(result.predict(X, offset=only_one_open), np.exp([only_one_open] * 3))


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_a_cubic_in_years_gives_what_a_centred_one_does(hold):
    data = study(3)
    t = np.round(4 * data.X[:, :1])
    raw, centred = (np.c_[years ** np.arange(1, 4), data.X[:, 1:]] for years in (t + 2010, t))
    ours, expected = summarise(hold(raw), data.y), summarise(centred, data.y)
    assert_allclose(ours.predict(hold(raw)), expected.predict(centred), rtol=1e-5)
    effects = (
        r.marginal_effects(X, categories=[[4, 5]]) for r, X in [(ours, raw), (expected, centred)]
    )
    assert_allclose(*(each.std_err[:, 3:] for each in effects), rtol=1e-5)
    for terms in [1, 2, 3], [2, 3], [3, 4]:
        assert_allclose(ours.test(terms).statistic, expected.test(terms).statistic, rtol=1e-5)


def test_the_bits_do_not_depend_on_the_threads():
    data = study(4, n_rows=30_000)

    def analyse(n_threads):
        with threadpoolctl.threadpool_limits(n_threads):
            result = data.summarise(groups=data.groups)
            effects = result.marginal_effects(data.X, categories=[[2, 3]])
            return result.cov, result.model_test.statistic, effects.std_err, result.predict(data.X)

    for one, several in zip(analyse(1), analyse(3), strict=True):
        assert_array_equal(one, several)


def test_refusals():
    data = study(3)
    X = pd.DataFrame(data.X, columns=["age", "height", "north", "west", "smokes"])
    result = summarise(X, data.y)
    for options, message in [
        ({"categories": [["age"]]}, "'age', which is no dummy"),
        ({"categories": [["north", "smokes"]]}, "north, smokes as dummies of one variable"),
        ({"categories": [["north"], ["north", "west"]]}, "north in more than one variable"),
        ({"categories": [["east"]]}, "categories has 'east', which is not .*: age, height"),
        ({"categories": ["smokes", "north", "west"]}, r"never 1 together.*\[\['north', 'west'\]\]"),
        ({"categories": [[]]}, "categories is empty"),
        ({"sample_weight": np.zeros(600)}, "All weights are zero"),
        ({"sample_weight": -data.weights}, "sample_weight must be finite and not negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.marginal_effects(X, **options)
    for call in result.predict, result.marginal_effects:
        with pytest.raises(ValueError, match="feature names should match"):
            call(X.iloc[:, ::-1])
    for value, message in (np.nan, "NaN at row 0, column 'x0'"), (1e200, "overflows"):
        with pytest.raises(ValueError, match=message):
            summarise(data.X, data.y).predict(np.full((1, 5), value))
    for call in result.to_frame, result.conf_int, lambda alpha: result.predict(X, alpha):
        for alpha in 0.95, 95, 5:
            with pytest.raises(
                ValueError, match=r"confidence level.*95% intervals, pass alpha=0.05"
            ):
                call(alpha)


def test_a_model_with_an_offset_needs_one():
    data = study(3, offset=True)
    result = data.summarise(errors="model")
    for call in result.predict, result.marginal_effects:
        with pytest.raises(ValueError, match="fitted with an offset"):
            call(data.X)
    data.offset = None
    expected = data.probabilities(result, result.coef, data.X)
    assert_allclose(result.predict(data.X, offset=0)[0], expected)
