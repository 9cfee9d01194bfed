import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs
from sklearn.datasets import load_iris

import softmax_ext as sx


def fit(X, y, weights=None, **options):
    return sx.SoftmaxRegression(np.inf, **options).fit(X, y, weights)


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
