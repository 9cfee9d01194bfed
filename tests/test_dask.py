import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, objective, word_counts

import softmax_ext as sx

CHUNKS = ((200, 0, 7, 393), -1)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=60,
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture
def data():
    X, y = blobs(600, 6, 4)
    order = np.argsort(y)  # so that every chunk lacks some class
    return X[order] + [0, 0, 0, 0, 0, 1e9], y[order]


def assert_same_optimum(model, X, y, weights=None):
    local = sx.SoftmaxRegression(**model.get_params()).fit(X, y, weights)
    assert_allclose(objective(model, X, y, weights), objective(local, X, y, weights), rtol=1e-6)
    assert_array_equal(model.classes_, local.classes_)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"class_weight": "balanced"}])
def test_uneven_and_empty_chunks_on_a_cluster(client, data, options):
    X, y = data[0], np.array(list("abcd"))[data[1]]
    weights = 1.0 + np.arange(600) % 3
    model = sx.SoftmaxRegression(**options).fit(
        da.from_array(X, CHUNKS), da.from_array(y, 250), weights
    )
    assert_same_optimum(model, X, y, weights)


def test_a_worker_killed_in_mid_fit(client, data):
    def kill_one(model):
        if model.n_iter_ == 2:
            held = client.has_what()
            os.kill(
                client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))],
                signal.SIGTERM,
            )

    X, y = data
    before = set(client.run(os.getpid).values())
    model = sx.SoftmaxRegression().fit(da.from_array(X, CHUNKS), y, callback=kill_one)
    assert_same_optimum(model, X, y)
    assert set(client.run(os.getpid).values()) != before


def test_other_shapes_of_dask_input(data):
    X, y = data
    many = da.from_array(X, (13, 4))
    assert_same_optimum(
        sx.SoftmaxRegression().fit(many, da.from_array(sx.one_hot(y))), X, sx.one_hot(y)
    )
    kept = many[:, 0] > 0  # leaves the chunk sizes unknown
    assert_same_optimum(
        sx.SoftmaxRegression().fit(many[kept], y[X[:, 0] > 0]), X[X[:, 0] > 0], y[X[:, 0] > 0]
    )
    X, y = word_counts()
    sparse = da.from_array(X.toarray(), (100, -1)).map_blocks(scipy.sparse.csr_matrix)
    assert_same_optimum(sx.SoftmaxRegression().fit(sparse, y), X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
def test_predictions_are_lazy(data, n_classes, method):
    X, y = data
    model = sx.SoftmaxRegression().fit(X, y % n_classes)
    expected = getattr(model, method)(X)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        lazy = getattr(model, method)(da.from_array(X, (CHUNKS[0], 4)))
    model.coef_ *= 0
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_refusals(data):
    X, y = data
    lazy = da.from_array(X, CHUNKS)
    for call in (sx.SoftmaxSGD().fit, sx.SoftmaxRegressionCV().fit, sx.cross_entropy):
        with pytest.raises(TypeError, match="Dask"):
            call(lazy, y)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        sx.SoftmaxRegression().fit(lazy, da.from_array(y[1:]))
    X[203, 1] = np.nan
    with pytest.raises(ValueError, match="starts at row 200: X contains NaN at row 3"):
        sx.SoftmaxRegression().fit(da.from_array(X, CHUNKS), y)
