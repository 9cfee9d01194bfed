"""predict_top_k and to_sklearn, and the way from there to ONNX Runtime."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, logits_of
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import softmax_ext as sx
from softmax_ext._estimators import top_classes

MODELS = [
    sx.SoftmaxRegression,
    lambda: sx.SoftmaxRegressionCV([1]),
    lambda: sx.SoftmaxSGD(epochs=3),
]


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(top_classes, "BLOCK", 1)


def named_blobs(n_classes):
    X, y = blobs(n_classes=n_classes, spread=0.5)
    return pd.DataFrame(X).add_prefix("x"), np.array(list("gfedcba"))[y]


def assert_top_k(found, model, X, k, offset=0, rtol=1e-12):
    p = scipy.special.softmax(logits_of(X, model.coef_, model.intercept_) + offset, axis=1)
    order = np.argsort(-p, kind="stable")[:, :k]
    assert_array_equal(found[0], model.classes_[order])
    assert_allclose(found[1], np.take_along_axis(p, order, 1), rtol)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_top_k_is_the_sorted_probabilities(make, n_classes, short_blocks):
    X, y = named_blobs(n_classes)
    model = make().fit(X, y)
    assert_top_k(model.predict_top_k(X), model, X, 5)
    assert_array_equal(model.predict_top_k(X, 1)[0], model.predict(X)[:, None])


@pytest.mark.parametrize("storage", [np.asfortranarray, scipy.sparse.csc_array])
def test_top_k_keeps_the_type_of_any_storage(storage, dtype, short_blocks):
    X, y = blobs(n_features=80, n_classes=7, spread=0.2)
    X = storage(X.astype(dtype) * (X > 1))
    model = sx.SoftmaxRegression().fit(X, y)
    found = model.predict_top_k(X, 3)
    assert found[1].dtype == dtype
    assert_top_k(found, model, X, 3, rtol=500 * np.finfo(dtype).eps)


def test_top_k_puts_closed_classes_last(short_blocks):
    X, y = blobs(n_classes=4)
    offset = np.random.default_rng(0).normal(size=(300, 4))
    model = sx.SoftmaxRegression().fit(X, y, offset=offset)
    offset[::3, 1:3] = -np.inf
    assert_top_k(model.predict_top_k(X, 3, offset=offset), model, X, 3, offset)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict_top_k(X)
    assert_top_k(model.predict_top_k(X, offset=0), model, X, 4)


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("as_frame", [False, True])
def test_top_k_of_dask_rows_is_lazy(n_classes, as_frame):
    import dask.array as da
    import dask.dataframe as dd

    X, y = named_blobs(n_classes)
    X = X if as_frame else X.to_numpy()
    model = sx.SoftmaxRegression().fit(X, y)
    lazy = dd.from_pandas(X, npartitions=3) if as_frame else da.from_array(X, (70, 2))
    for offset in (0, np.random.default_rng(0).normal(size=(300, n_classes))):
        labels, p = model.predict_top_k(lazy, 3, offset=offset)
        assert labels.shape[1] == min(3, n_classes) and labels.dtype == model.classes_.dtype
        assert_top_k((labels.compute(), p.compute()), model, X, 3, offset)


def test_top_k_holds_no_matrix_of_rows_by_classes():
    X, model = blobs(10_000, 2)[0], sx.SoftmaxRegression()
    model.classes_, model.coef_, model.intercept_ = np.arange(2000), X[:2000], np.zeros(2000)
    tracemalloc.start()
    model.predict_top_k(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 2000 * 8 / 4


def test_top_k_names_bad_input(short_blocks):
    X, y = named_blobs(3)
    with pytest.raises(NotFittedError):
        sx.SoftmaxSGD().predict_top_k(X)
    model = sx.SoftmaxRegression().fit(X, y)
    for k in (0, -1, 1.5):
        with pytest.raises((TypeError, ValueError), match="k must"):
            model.predict_top_k(X, k)
    X.iloc[250, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*250.*x3"):
        model.predict_top_k(X)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scikit_learn_predicts_the_same(make, n_classes):
    X, y = named_blobs(n_classes)
    model = make().fit(X, y)
    twin = model.to_sklearn()
    assert type(twin) is LogisticRegression and not np.shares_memory(twin.coef_, model.coef_)
    twin = pickle.loads(pickle.dumps(twin))
    assert_array_equal(twin.predict(X), model.predict(X))
    assert_allclose(twin.decision_function(X), model.decision_function(X), atol=1e-12)
    assert_allclose(twin.predict_proba(X), model.predict_proba(X), atol=1e-12)
    with pytest.raises(ValueError, match="feature names"):
        twin.predict(X.iloc[:, ::-1])


def test_an_offset_is_dropped_only_on_request():
    X, y = blobs()
    with pytest.raises(NotFittedError):
        sx.SoftmaxSGD().to_sklearn()
    model = sx.SoftmaxRegression().fit(X, y, offset=X[:, :3])
    for offset in (None, np.ones((300, 3))):
        with pytest.raises(ValueError, match="takes no offset"):
            model.to_sklearn(offset=offset)
    assert_allclose(model.to_sklearn(offset=0).predict_proba(X), model.predict_proba(X, offset=0))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_onnx_runtime_gives_the_same_probabilities(n_classes, fit_intercept, dtype):
    onnxruntime = pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # it may lag scikit-learn
    X, y = named_blobs(n_classes)
    X = X.to_numpy(dtype)
    ours = make_pipeline(StandardScaler(), sx.SoftmaxRegression(fit_intercept=fit_intercept))
    portable = make_pipeline(ours.fit(X, y)[0], ours[-1].to_sklearn())
    graph = skl2onnx.to_onnx(portable, X[:1], options={"zipmap": False})
    labels, p = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    assert_array_equal(labels, ours.predict(X))
    assert_allclose(p, ours.predict_proba(X), atol=1e-6)
