"""Frames and tables of any library give what arrays give, or an error that names the column."""

import datetime
import tracemalloc
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs

import softmax_ext as sx

X, y = blobs(60, 3)
COLUMNS = dict(zip("abc", X.T, strict=True))
LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "Arrow table": pa.table,
    "Arrow batch": pa.record_batch,
}


@pytest.fixture(params=LIBRARIES)
def frame_of(request):
    return LIBRARIES[request.param]


def fit(*arguments):
    return sx.SoftmaxRegression(tol=1e-12).fit(*arguments)


def test_mixed_columns_give_what_an_array_gives(frame_of):
    counts = np.arange(60) % 4
    columns = COLUMNS | {
        "flag": X[:, 0] > 0,
        "small": counts.astype(np.int8),
        "large": counts.astype(np.uint64) ** 2,
        "price": [Decimal(int(n)) / 8 for n in counts**3],
    }
    for names in (list(columns), ["a", "small", "large"], ["flag"]):
        frame = frame_of({name: columns[name] for name in names})
        array = np.array([columns[name] for name in names], float).T
        model = fit(frame, y)
        assert model.feature_names_in_.tolist() == names
        assert_allclose(model.predict_proba(frame), fit(array, y).predict_proba(array), atol=1e-6)
        assert_allclose(sx.softmax(frame), sx.softmax(array))


def test_column_names_are_checked(frame_of):
    model = fit(frame_of(COLUMNS), y)
    swapped = frame_of(dict(reversed(COLUMNS.items())))
    for call in (
        lambda: model.predict(swapped),
        lambda: model.score(swapped, y),
        lambda: sx.SoftmaxSGD().fit(frame_of(COLUMNS), y, X_val=swapped, y_val=y),
    ):
        with pytest.raises(ValueError, match="same order"):
            call()
    with pytest.warns(UserWarning, match="fitted without feature names"):
        fit(X, y).predict(swapped)


def test_a_scorer_sees_rows_of_the_frame(frame_of):
    search = sx.SoftmaxRegressionCV([1], cv=2, scoring="f1_macro")
    assert_array_equal(search.fit(frame_of(COLUMNS), y).scores_, search.fit(X, y).scores_)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0] * 59 + [None], "NaN at row 59, column 'b'"),
        ([True] * 59 + [None], "NaN at row 59, column 'b'"),
        ([np.inf] * 60, "infinity at row 0, column 'b'"),
        (["1.5"] * 60, "column 'b' holds text"),
        ([datetime.timedelta(1)] * 60, "column 'b' holds text or dates"),
        ([[1, 2]] * 60, "column 'b' must hold one real number"),
    ],
)
def test_errors_name_the_column(frame_of, column, message):
    model, bad = fit(frame_of(COLUMNS), y), frame_of(COLUMNS | {"b": column})
    for call in (
        lambda: fit(bad, y),
        lambda: sx.SoftmaxSGD().partial_fit(bad, y, [0, 1, 2]),
        lambda: sx.SoftmaxSGD().fit(frame_of(COLUMNS), y).partial_fit(bad, y),
        lambda: sx.SoftmaxSGD().fit(frame_of(COLUMNS), y, X_val=bad, y_val=y),
        lambda: model.predict(bad),
        lambda: model.loss(bad, y),
        lambda: fit(X, frame_of({"a": np.ones(60), "b": column})),
    ):
        with pytest.raises(ValueError, match=f"(?i){message.replace('infinity', 'inf(inity)?')}"):
            call()


def categorical_frames(codes):
    chunks = [pa.array(half).dictionary_encode() for half in (codes[:30], codes[30:])]
    table = pa.table({"a": X[:, 0], "region": pa.chunked_array(chunks)})
    return [
        pd.DataFrame({"a": X[:, 0], "region": pd.Categorical(codes)}),
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pa.record_batch({"a": X[:, 0], "region": pa.array(codes).dictionary_encode()}),
    ]


def test_numbered_categories_are_not_quantities():
    for frame in categorical_frames([10] * 20 + [20] * 20 + [30] * 20):
        with pytest.raises(ValueError, match="column 'region' has 3 categories"):
            fit(frame, y)
    codes = pl.Series(y).cast(str)
    for kind in (pl.Categorical, pl.Enum(["0", "1", "2"])):
        with pytest.raises(ValueError, match="column 'region'"):
            fit(pl.DataFrame({"region": codes.cast(kind)}), y)


def test_two_categories_stand_for_their_values():
    codes = [7, 3] * 30
    for frame in categorical_frames(codes):
        assert_allclose(fit(frame, y).coef_, fit(np.c_[X[:, 0], codes], y).coef_, atol=1e-6)
    for frame in categorical_frames([*codes[:-1], None]):
        with pytest.raises(ValueError, match="NaN at row 59, column 'region'"):
            fit(frame, y)


@pytest.mark.parametrize("labels", [[1, 2, None], ["a", "b", None]])
def test_a_gap_in_categorical_labels_is_not_filled(labels):
    column = pa.chunked_array([pa.array(labels * 20).dictionary_encode()])
    for held in (column, pa.table({"y": column}), pd.Categorical(labels * 20)):
        with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="NaN"):
            fit(X, held)


def test_a_lazy_frame_says_what_to_call():
    with pytest.raises(TypeError, match="collect"):
        fit(pl.LazyFrame(COLUMNS), y)


def test_sparse_columns_of_any_kind_give_what_dense_ones_give():
    frame = pd.get_dummies(
        pd.DataFrame({"a": X[:, 0], "k": np.arange(60) % 7}), columns=["k"], sparse=True
    )
    frame["ones"] = pd.arrays.SparseArray(1 + (y == 1), fill_value=1)
    frame["blocks"] = pd.arrays.SparseArray(np.maximum(X[:, 1], 0), fill_value=0, kind="block")
    frame["full"] = pd.arrays.SparseArray(X[:, 2])
    dense = np.array([frame[name].tolist() for name in frame], float).T
    assert_allclose(
        fit(frame, y).predict_proba(frame), fit(dense, y).predict_proba(dense), atol=1e-6
    )
    assert_allclose(
        sx.linear_cross_entropy(frame, dense[:3], y).loss, sx.cross_entropy(dense @ dense[:3].T, y)
    )
    frame["gaps"] = pd.arrays.SparseArray(np.where(y, 1.0, np.nan))
    with pytest.raises(ValueError, match=r"column 'gaps'.*fillna"):
        fit(frame, y)
    fit(frame.fillna(0), y)


@pytest.mark.parametrize("dense_columns", [{}, {"age": np.arange(20_000) % 50}])
def test_sparse_dummies_stay_sparse(dense_columns):
    rows = np.arange(20_000)
    frame = pd.get_dummies(rows % 1000, prefix="shop", sparse=True)
    frame = pd.concat([frame, pd.DataFrame(dense_columns, index=rows)], axis=1)
    tracemalloc.start()
    sx.SoftmaxSGD(epochs=1).fit(frame, rows % 3).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.size / 2


@pytest.mark.parametrize(
    "estimator",
    [sx.SoftmaxRegression(), sx.SoftmaxRegressionCV([1], cv=2), sx.SoftmaxSGD(random_state=0)],
)
def test_a_frame_of_targets_gives_its_names_sorted(frame_of, estimator):
    table = {name: y == k for k, name in enumerate("zam")}
    labels = np.array(list("zam"))[y]
    expected = estimator.fit(X, labels).loss(X, labels)
    model = estimator.fit(X, frame_of(table))
    assert model.classes_.tolist() == ["a", "m", "z"]
    for same in (labels, frame_of(table), frame_of(dict(reversed(table.items())))):
        assert_allclose(model.loss(X, same), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="are not the classes"):
        model.loss(X, frame_of(dict(zip("abc", table.values(), strict=True))))


def test_targets_named_by_numbers():
    table = pd.DataFrame(sx.one_hot(y), columns=[10, 2, 1])
    model = fit(X, table)
    assert_array_equal(model.classes_, np.array([1, 2, 10]), strict=True)
    for same in (np.array([10, 2, 1])[y], pl.from_pandas(table.rename(columns=str))):
        assert_allclose(model.loss(X, same), model.loss(X, table))
    with pytest.raises(ValueError, match="are not the classes"):
        model.loss(X, table.rename(columns={1: 3}))
    assert fit(X, pd.get_dummies(y > 0, sparse=True)).classes_.dtype == bool
    with pytest.raises(ValueError, match="header mixes labels"):
        fit(X, table.rename(columns={1: "one"}))


def test_a_stream_sorts_a_frame_of_targets_too():
    table = pd.DataFrame(sx.one_hot(y), columns=list("zam"))
    for classes in (None, list("zam")):
        assert sx.SoftmaxSGD().partial_fit(X, table, classes).classes_.tolist() == list("amz")
