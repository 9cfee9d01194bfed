"""An offset is added to the logits by every method that predicts or scores."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, log_probabilities, logits_of, word_counts

import softmax_ext as sx

NAMES = np.array(["bus", "car", "train"])


def offset_for(y, n_classes, closed=0.3):
    rng = np.random.default_rng(0)
    offset = rng.normal(size=(len(y), n_classes))
    offset[(rng.random(offset.shape) < closed) & (y[:, None] != np.arange(n_classes))] = -np.inf
    return offset


@pytest.fixture(scope="module")
def trips():
    X, y = blobs(60, 4, 3)
    return sx.SoftmaxRegression().fit(X, NAMES[y]), X, NAMES[y], offset_for(y, 3)


@pytest.mark.parametrize("n_rows", [1, 3, 300])
@pytest.mark.parametrize(("n_classes", "per_class"), [(2, False), (2, True), (60, True)])
@pytest.mark.parametrize("form", ["dense", "float32", "sparse", "dask"])
@pytest.mark.every_tier
def test_every_method_adds_the_offset(form, n_classes, per_class, n_rows):
    X, y = word_counts(300, 400, n_classes)
    model = sx.SoftmaxRegression().fit(X.toarray(), y)
    X, y, offset = X[:n_rows], y[:n_rows], offset_for(y, n_classes)[:n_rows]
    if not per_class:
        offset[:, 0] = 0
    logits = logits_of(X, model.coef_, model.intercept_) + offset
    log_p, given = log_probabilities(logits).astype(float), offset if per_class else offset[:, 1]
    if form != "sparse":
        X = X.toarray().astype("float32" if form == "float32" else "float64")
    if form == "dask":
        X, given = da.from_array(X, (110, -1)), da.from_array(given, 70)

    close = {"rtol": 1e-6 if form == "float32" else 1e-12, "atol": 1e-13}
    shown = logits[:, 1] - logits[:, 0] if n_classes == 2 else logits
    assert_allclose(model.decision_function(X, offset=given), shown.astype(float), **close)
    assert_allclose(model.predict_log_proba(X, offset=given), log_p, **close)
    assert_allclose(model.predict_proba(X, offset=given), np.exp(log_p), rtol=close["rtol"])
    assert_array_equal(model.predict(X, offset=given), logits.argmax(axis=1))
    assert_allclose(model.score(X, y, offset=given), (logits.argmax(axis=1) == y).mean())
    assert_allclose(model.loss(X, y, offset=given), -log_p[np.arange(n_rows), y].mean())


def test_float32_rows_keep_the_digits_of_a_huge_offset(trips):
    model, X, _, offset = trips
    expected = model.predict_proba(X, offset=offset)
    assert_allclose(model.predict_proba(X.astype("f4"), offset=offset + 1e7), expected, atol=1e-6)


def test_a_frame_is_lined_up_with_the_classes_by_name(trips):
    model, X, y, offset = trips
    frame = pd.DataFrame(offset, columns=NAMES)[["train", "bus", "car"]]
    expected, lazy = model.predict_proba(X, offset=offset), da.from_array(X, (25, -1))
    for given in frame, pl.DataFrame(frame.to_dict("list")), pd.DataFrame(offset):
        assert_array_equal(model.predict_proba(X, offset=given), expected)
        assert_allclose(model.predict_proba(lazy, offset=given), expected)
    spread = dd.from_pandas(frame, 4)
    assert_allclose(model.predict_proba(lazy, offset=spread), expected)
    assert_allclose(model.loss(lazy, y, offset=spread), model.loss(X, y, offset=offset))
    with pytest.raises(ValueError, match=r"offset's columns .*'tram'.* are not the classes"):
        model.predict(X, offset=frame.rename(columns={"train": "tram"}))


def changed(offset, row, values):
    offset = offset.copy()
    offset[row] = values
    return offset


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda o: o[:, 0], r"offset must have shape \(samples, 3\) for 3 classes, not \(60,\)"),
        (lambda o: o[:, :2], r"offset must have shape \(samples, 3\)"),
        (lambda o: 1.5, r"offset must have shape \(samples, 3\)"),
        (lambda o: o[1:], "X and offset have inconsistent numbers of samples: 60 and 59"),
        (lambda o: changed(o, 7, [0, np.nan, 0]), "offset contains NaN at row 7, class 'car'"),
        (lambda o: changed(o, 8, [0, 0, np.inf]), r"offset contains \+inf at row 8, class 'train'"),
        (lambda o: changed(o, 9, -np.inf), "offset is -inf for every class at row 9"),
        (np.isfinite, r"offset is boolean.*np.where\(is_open, 0, -np.inf\)"),
        (scipy.sparse.csr_array, "offset has csr_array"),
    ],
)
def test_a_bad_offset_is_refused_by_its_entry(trips, spoil, message):
    model, X, y, offset = trips
    for rows in X, da.from_array(X, (25, -1)):
        with pytest.raises((ValueError, TypeError), match=message):
            np.asarray(model.predict(rows, offset=spoil(offset)))
        with pytest.raises((ValueError, TypeError), match=message):
            model.score(rows, y, offset=spoil(offset))


def test_a_row_whose_own_class_is_closed_is_refused(trips):
    model, X, y, offset = trips
    own = y[:, None] == NAMES
    for closed in -np.inf, np.finfo(float).min:
        with pytest.raises(ValueError, match=f"offset closes class '{y[11]}' at row 11,"):
            model.loss(X, y, offset=changed(offset, 11, np.where(own[11], closed, 0)))
    row = np.isinf(offset).any(axis=1).argmax()
    with pytest.raises(ValueError, match=f"offset closes class .* at row {row},"):
        model.loss(X, own + 1e-9, offset=offset)
