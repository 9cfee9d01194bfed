import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, objective, word_counts
from sklearn.metrics import accuracy_score, log_loss

import softmax_ext as sx
from softmax_ext._data import distributed
from softmax_ext._data.curvature_cache import Position
from softmax_ext._data.sample import Chances
from softmax_ext._data.spread_sample import SpreadSample
from softmax_ext._estimators.dask_inputs import distributed_training_set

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


@pytest.mark.parametrize("weighted", [False, True])
def test_a_tall_fit_starts_on_a_few_rows_of_every_chunk(client, weighted, monkeypatch):
    X, y = blobs(30_000, 6, 4)
    X, y = X[y.argsort()], np.sort(y)
    weights = np.arange(30_000.0) % 3 if weighted else None
    chunks = da.from_array(X, ((20_000, 1, 5, 9994), -1))
    cold = sx.SoftmaxRegression().fit(chunks, y, weights)
    monkeypatch.setattr("softmax_ext._solver.l2.head_start.ROUNDS", 0)
    model = sx.SoftmaxRegression().fit(chunks, y, weights)
    assert model.n_iter_ < cold.n_iter_
    assert_same_optimum(model, X, y, weights)


def test_rounds_go_straight_to_the_workers_and_give_the_bits_of_tasks(client, data, monkeypatch):
    X, y = da.from_array(data[0], CHUNKS), data[1]
    mapped, start = [], client.map
    monkeypatch.setattr(client, "map", lambda *a, **k: mapped.append(a) or start(*a, **k))
    direct, n_mapped = sx.SoftmaxRegression().fit(X, y), len(mapped)
    assert n_mapped <= 6  # those that make the shards
    monkeypatch.setattr(client, "run", lambda *_, **__: {})  # as when a worker has gone
    assert_array_equal(sx.SoftmaxRegression().fit(X, y).coef_, direct.coef_)
    assert len(mapped) > 2 * n_mapped + direct.n_iter_


def test_an_error_on_a_worker_names_its_chunk(client, data):
    X, y = data
    X[203, 1] = np.nan
    with pytest.raises(ValueError, match="starts at row 200: X contains NaN at row 3"):
        sx.SoftmaxRegression().fit(da.from_array(X, CHUNKS), y)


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


def test_sampled_hessians_stay_on_the_workers_and_can_be_drawn_again(client, monkeypatch):
    monkeypatch.setattr(distributed, "DIRECT_ROUND", 3e4)  # or so few rows would not be sampled
    X, y = blobs(40_000, 20, 3, spread=0.3)
    lazy, move, moves = da.from_array(X, ((25_000, 1, 14_999), -1)), SpreadSample.move, []
    monkeypatch.setattr(SpreadSample, "move", lambda *args: moves.append(1) or move(*args))
    model = sx.SoftmaxRegression().fit(lazy, y)
    assert moves
    assert_same_optimum(model, X, y)

    def forget():
        from softmax_ext._data.spread_sample import _LAST_DRAWN

        _LAST_DRAWN.clear()

    monkeypatch.setattr(SpreadSample, "move", lambda *args: client.run(forget) and move(*args))
    assert_array_equal(sx.SoftmaxRegression().fit(lazy, y).coef_, model.coef_)


def test_there_is_no_sample_if_any_chunk_would_have_too_many_cells(client):
    X, y = blobs(200, 2, 3)
    weights = np.where(np.arange(200) // 50 == 2, 1.0, 1e-9)
    data, _ = distributed_training_set(da.from_array(X, (50, -1)), y, weights)
    at, chances = Position(np.zeros((3, 3)), 1.0), Chances(np.full(3, 2.0), 1e-6, 0.5, 1)
    assert data.sample(at, chances, None) is None
    assert 20 < data.sample(at, chances._replace(most=10), None).n_rows <= 50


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


@pytest.mark.parametrize("as_table", [False, True])
def test_score_and_loss(data, as_table):
    X, y = data
    model, weights = sx.SoftmaxRegression(0.01).fit(X, y), np.arange(600) // 200 * 1.5
    p, lazy = model.predict_proba(X), da.from_array(X, (CHUNKS[0], 4))
    held = sx.one_hot(y) if as_table else y
    for given, w in [(held, None), (da.from_array(held, 250), weights)]:  # one chunk weighs nothing
        accuracy = accuracy_score(y, p.argmax(axis=1), sample_weight=w)
        assert_allclose(model.score(lazy, given, w), accuracy)
        assert_allclose(model.loss(lazy, given, w), log_loss(y, p, sample_weight=w), rtol=1e-6)


def test_score_and_loss_check_what_they_are_given(data):
    X, y = data
    model, lazy = sx.SoftmaxRegression().fit(X, y), da.from_array(X, CHUNKS)
    assert_allclose(model.score(lazy, y + 1), np.mean(model.predict(X) == y + 1))
    for arguments, message in [
        ((lazy, y + 1), "y has the label 4"),
        ((lazy, y, 0 * y), "All weights are zero"),
        ((lazy[:, 1:], y), "X has 5 features"),
        ((lazy, y[1:]), "inconsistent numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.loss(*arguments)


FEATURES = list("abcd")
REORDERINGS = {
    "shuffle": lambda lazy: lazy.shuffle("key"),
    "sort": lambda lazy: lazy.sort_values("key"),
    "set_index": lambda lazy: lazy.set_index("key"),
    "merge": lambda lazy: lazy.merge(
        dd.from_pandas(pd.DataFrame({"key": range(9), "other": 1}), 2), on="key", broadcast=False
    ),
}


@pytest.fixture
def frame():
    X, y = blobs(600, 4, 3)
    rows = np.arange(600)
    return pd.DataFrame(X, columns=FEATURES).assign(y=y, weight=1.0 + rows % 4, key=rows % 9)


@pytest.mark.parametrize("how", REORDERINGS)
@pytest.mark.parametrize("on_cluster", [False, True])
def test_reordered_rows_keep_their_labels_and_weights(request, frame, how, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    lazy = REORDERINGS[how](dd.from_pandas(frame, 4))
    weights = lazy.weight.repartition(npartitions=2)
    model = sx.SoftmaxRegression().fit(lazy[FEATURES], lazy.y, weights)
    assert model.feature_names_in_.tolist() == FEATURES
    assert_same_optimum(model, frame[FEATURES].to_numpy(), frame.y.to_numpy(), frame.weight.values)
    expected = model.loss(frame[FEATURES], frame.y, frame.weight)
    assert_allclose(model.loss(lazy[FEATURES], lazy.y, weights), expected)


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("how", ["sort", "merge"])
def test_rows_from_separate_shuffles_are_refused(request, frame, how, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    lazy = REORDERINGS[how](dd.from_pandas(frame, 4))
    for arguments in [
        (lazy[FEATURES], frame.y),
        (lazy[FEATURES], lazy.y, frame.weight),
        (lazy[FEATURES].values, lazy.y.values),
    ]:
        with pytest.raises(ValueError, match=r"same Dask shuffle.*persist"):
            sx.SoftmaxRegression().fit(*arguments)
    held, whole = lazy.persist(), lazy[[*FEATURES, "y"]].values
    for X, y in [(held[FEATURES].values, held.y.compute()), (whole[:, :4], whole[:, 4])]:
        model = sx.SoftmaxRegression().fit(X, y)
        assert_same_optimum(model, frame[FEATURES].to_numpy(), frame.y.to_numpy())


def test_a_frame_of_targets_is_read_by_name(frame):
    table = pd.DataFrame(sx.one_hot(frame.y), columns=["z", "a", "m"])
    X = dd.from_pandas(frame[FEATURES], 3)
    for y in (table, dd.from_pandas(table, 2)):
        model = sx.SoftmaxRegression().fit(X, y)
        local = sx.SoftmaxRegression().fit(frame[FEATURES], table.idxmax(axis=1))
        assert model.classes_.tolist() == ["a", "m", "z"]
        assert_allclose(model.coef_, local.coef_, atol=1e-2)
        assert_allclose(model.score(X, y), model.score(frame[FEATURES], table.idxmax(axis=1)))


def test_a_table_is_multi_label_only_as_a_whole(frame):
    X, table = da.from_array(frame[FEATURES].to_numpy(), (300, -1)), sx.one_hot(frame.y)
    table[0] = 1
    with pytest.raises(ValueError, match="multi-label"):
        sx.SoftmaxRegression().fit(X, da.from_array(table))
    table[-1] *= 2
    assert_same_optimum(sx.SoftmaxRegression().fit(X, table), X.compute(), table)


def test_the_columns_of_a_frame_are_checked(frame):
    frame = frame.assign(
        a=frame.a > 0, b=frame.b.round().astype("Int64"), region=frame.index // 200
    )
    lazy = dd.from_pandas(frame, 3)
    model = sx.SoftmaxRegression().fit(lazy[FEATURES], lazy.y)
    assert_allclose(
        model.predict_proba(lazy[FEATURES]).compute(), model.predict_proba(frame[FEATURES])
    )
    assert_array_equal(model.predict(lazy[FEATURES]).compute(), model.predict(frame[FEATURES]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[FEATURES[::-1]])
    gappy = lazy[FEATURES].assign(c=lazy.c.where(lazy.key != 5))
    for X, message in [
        (gappy, "NaN at row ., column 'c'"),
        (lazy[FEATURES].astype({"d": str}), "column 'd' holds text"),
        (lazy[["a", "region"]].astype({"region": "category"}), "'region' has 3 categories"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, lazy.y)
    with pytest.raises(ValueError, match="column 'c'"):
        model.predict(gappy).compute()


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
