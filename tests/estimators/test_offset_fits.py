"""Fitting with an offset, however the data is held, and choosing C with one."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from offset_problems import choices
from sklearn.metrics import f1_score, log_loss, top_k_accuracy_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import softmax_ext as sx

NAMES = np.array(["bike", "bus", "car", "train"])


@pytest.mark.parametrize("form", ["sparse", "mapped", "frames", "dask", "dask frames", "lazy X"])
@pytest.mark.parametrize("n_pools", [1, 2])
def test_every_form_of_data_gives_the_same_fit(form, n_pools, tmp_path):
    X, y, offset = choices(n_pools=n_pools)
    order = np.argsort(y)  # so that no chunk shows which classes meet
    X, y, offset = X[order], NAMES[y[order]], offset[order].astype(np.float16)
    expected = sx.SoftmaxRegression(tol=1e-10).fit(X, y, offset=offset.astype(float))
    named = pd.DataFrame(offset.astype(float), columns=NAMES)[NAMES[::-1]]
    if form == "sparse":
        X = scipy.sparse.csr_array(X)
    elif form == "mapped":
        np.save(tmp_path / "offset.npy", np.asfortranarray(offset))
        offset = np.load(tmp_path / "offset.npy", mmap_mode="r")
    elif form == "frames":
        X, offset = pd.DataFrame(X), named
    elif form == "dask frames":
        X, offset = dd.from_pandas(pd.DataFrame(X), 2), dd.from_pandas(named, 3)
    else:
        X, offset = (
            da.from_array(X, (160, -1)),
            da.from_array(offset, 70) if form == "dask" else named,
        )
    model = sx.SoftmaxRegression(tol=1e-10).fit(X, y, offset=offset)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-4)


@pytest.mark.parametrize("model", [sx.SoftmaxRegression(), sx.SoftmaxRegressionCV([1], cv=2)])
def test_a_model_fitted_with_an_offset_asks_for_one(model, tmp_path):
    X, y, offset = choices()
    model.fit(X, y, offset=offset).save(tmp_path / "model")
    for each in model, sx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
            with pytest.raises(ValueError, match=r"fitted with an offset.*offset=0"):
                getattr(each, method)(X)
        for method in each.score, each.loss:
            with pytest.raises(ValueError, match="fitted with an offset"):
                method(X, y)
        assert_allclose(each.decision_function(X, offset=0), X @ model.coef_.T + model.intercept_)
    assert model.fit(X, y, offset=0).score(X, y) == sklearn.clone(model).fit(X, y).score(X, y)


def test_a_bad_offset_leaves_the_last_fit():
    X, y, offset = choices()
    model = sx.SoftmaxRegression().fit(X, y)
    offset[17, y[17]] = -np.inf
    with pytest.raises(ValueError, match=f"offset closes class {y[17]} at row 17"):
        model.fit(X, y, offset=offset)
    with pytest.raises(ValueError, match=r"starts at row 10: offset closes class . at row 7"):
        model.fit(da.from_array(X, ((10, 290), -1)), y, offset=offset)
    assert not model.needs_offset_


METRICS = {
    "neg_log_loss": lambda y, p: -log_loss(y, p),
    "accuracy": lambda y, p: (p.argmax(axis=1) == y).mean(),
    "f1_macro": lambda y, p: f1_score(y, p.argmax(axis=1), average="macro"),
    "top_k_accuracy": top_k_accuracy_score,
    lambda model, X, y: -model.loss(X, y): lambda y, p: -log_loss(y, p),
}


@pytest.mark.parametrize("scoring", METRICS, ids=range(len(METRICS)))
def test_each_fold_is_fitted_and_scored_with_its_own_offset(scoring):
    X, y, offset = choices()
    search = sx.SoftmaxRegressionCV([0.01, 1], cv=KFold(3), scoring=scoring, tol=1e-10)
    search.fit(X, y, offset=offset)
    for scores, (train, test) in zip(search.scores_, KFold(3).split(X), strict=True):
        model = sx.SoftmaxRegression(tol=1e-10).fit(X[train], y[train], offset=offset[train])
        expected = METRICS[scoring](y[test], model.predict_proba(X[test], offset=offset[test]))
        assert_allclose(scores[1], expected, rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_pools", [1, 2])
def test_the_automatic_search_starts_from_no_model_and_finds_the_best(l1_ratio, n_pools):
    X, y, offset = choices(n_features=10, n_pools=n_pools)
    offset += [0, 5, -8, 2]
    search = sx.SoftmaxRegressionCV(l1_ratio=l1_ratio).fit(X, y, offset=offset)
    fine = sx.SoftmaxRegressionCV(np.logspace(-2, 1, 15), l1_ratio=l1_ratio).fit(
        X, y, offset=offset
    )
    assert search.scores_.mean(axis=0).max() > 1.003 * fine.scores_.mean(axis=0).max()
    assert abs(search.coef_path_[0]).max() < 0.1 * abs(search.coef_).max()


def test_validation_rows_have_an_offset_of_their_own():
    X, y, offset = choices()
    given = {"offset": offset[:200], "X_val": X[200:], "y_val": y[200:]}
    search = sx.SoftmaxRegressionCV([1]).fit(X[:200], y[:200], **given, offset_val=offset[200:])
    assert_allclose(-search.scores_[0, 0], search.loss(X[200:], y[200:], offset=offset[200:]))
    with pytest.raises(ValueError, match="pass offset_val"):
        search.fit(X[:200], y[:200], **given)
    with pytest.raises(ValueError, match="offset_val have inconsistent numbers"):
        search.fit(X[:200], y[:200], **given, offset_val=offset)


def test_scikit_learn_routes_the_offset():
    X, y, offset = choices()
    plain = make_pipeline(StandardScaler(), sx.SoftmaxRegression())
    expected = plain.fit(X, y, softmaxregression__offset=offset).predict(X, offset=offset)
    with sklearn.config_context(enable_metadata_routing=True):
        model = sx.SoftmaxRegression().set_fit_request(offset=True).set_predict_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), model.set_score_request(offset=True))
        assert_array_equal(pipeline.fit(X, y, offset=offset).predict(X, offset=offset), expected)
        scores = cross_val_score(model, X, y, cv=KFold(3), params={"offset": offset})
    model.fit(X[100:], y[100:], offset=offset[100:])
    assert scores[0] == model.score(X[:100], y[:100], offset=offset[:100])
