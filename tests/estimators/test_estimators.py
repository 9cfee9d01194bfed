"""What all of the estimators promise."""

import contextlib
import datetime
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.special
from booleans import with_loud_trues
from layouts import LAYOUTS, laid_out
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, word_counts
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import softmax_ext as sx
from softmax_ext._estimators import progress

MAKERS = {
    "SGD": partial(sx.SoftmaxSGD, random_state=0),
    "fixed-rate SGD": partial(sx.SoftmaxSGD, 0.01, epochs=5, random_state=0),
    "Regression": sx.SoftmaxRegression,
    "CV": partial(sx.SoftmaxRegressionCV, [0.1, 1, 10], cv=2),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.mark.filterwarnings("ignore:The least populated class")
@parametrize_with_checks(
    [sx.SoftmaxSGD(), sx.SoftmaxRegression(), sx.SoftmaxRegressionCV(3), sx.SoftmaxRegressionCV()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_inside_scikit_learn_tools(make):
    X, y = blobs(spread=2)
    for tool in (
        make_pipeline(StandardScaler(), make()),
        GridSearchCV(make(), {"fit_intercept": [True, False]}, cv=2),
        OneVsRestClassifier(make()),
        CalibratedClassifierCV(make(), cv=2),
    ):
        assert pickle.loads(pickle.dumps(tool.fit(X, y))).score(X, y) > 0.9


def test_any_way_of_holding_X_gives_the_same_model(make, tmp_path):
    X, y = blobs(400)
    X = np.round(2 * X)
    np.save(tmp_path / "X.npy", X)
    nullable = pd.DataFrame(X).astype({0: "Int64", 1: "Float64", 2: "int8"})
    expected = make().fit(X, y).predict_proba(X)
    for held in [
        *(laid_out(X, layout) for layout in LAYOUTS[:-1]),
        X.tolist(),
        X.astype(np.int8),
        X.astype(object),
        X.astype(np.longdouble),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X),
        nullable,
        pl.DataFrame(X),
        scipy.sparse.csr_matrix(X),
        scipy.sparse.csc_array(X),
        scipy.sparse.coo_array(X.astype(int)),
    ]:
        assert_allclose(make().fit(held, y).predict_proba(held), expected, atol=1e-6)
    for narrow in (X.astype(np.float32), X.astype(np.float16, order="F")):
        result = make().fit(narrow, y).predict_proba(narrow)
        assert result.dtype == np.float32
        assert_allclose(result, expected, atol=0.02)


@pytest.mark.parametrize(
    "classes",
    [
        ["a", "b b", "ç"],
        [-5, 0, 2**40],
        [0.0, 1.0, 3.0],
        [False, True],
        np.uint64([1, 2, 3]),
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
        [datetime.date(2020, 1, d) for d in (1, 2, 3)],
    ],
    ids=str,
)
def test_any_type_of_label(make, classes):
    X, numbers = blobs(n_classes=len(classes))
    classes, plain = np.array(classes), make().fit(X, numbers)
    y = classes[numbers]
    for held in (
        y,
        pd.Series(y),
        pd.Series(y).astype("category"),
        pl.Series(y.tolist() if y.dtype == object else y),
    ):
        model = make().fit(X, held)
        assert_array_equal(model.predict(X), classes[plain.predict(X)])
        assert model.score(X, held) == plain.score(X, numbers)


def test_true_is_any_byte_but_zero(make):
    X, y = blobs(200, 6, 2)
    X, y, weights = X > 0, y == 1, np.arange(200) % 5 > 0
    expected = make().fit(X, y, weights)
    for hold in (np.asarray, np.asfortranarray, pd.DataFrame, scipy.sparse.csc_array):
        for held_y in (y, np.c_[~y, y]):
            held = hold(with_loud_trues(X))
            model = make().fit(held, with_loud_trues(held_y), with_loud_trues(weights))
            assert_allclose(model.predict_proba(held), expected.predict_proba(X), atol=1e-6)
            assert model.score(X, with_loud_trues(y)) == expected.score(X, y)


@pytest.mark.parametrize("n_rows", [30, 300])
def test_labels_of_string_dtype(make, n_rows):
    X, numbers = blobs(n_rows)
    classes = np.array([40 * "x" + "a", 40 * "x" + "b", "y"], np.dtypes.StringDType())
    model, plain = make().fit(X, classes[numbers]), make().fit(X, numbers)
    assert model.predict(X).tolist() == classes[plain.predict(X)].tolist()
    assert model.loss(X, classes[numbers]) == plain.loss(X, numbers)
    gappy = np.array(["a", "b", np.nan] * (n_rows // 3), np.dtypes.StringDType(na_object=np.nan))
    with pytest.raises(ValueError, match="missing label"):
        make().fit(X, gappy)


def test_durations_match_in_any_unit():
    X, numbers = blobs(20)
    model = sx.SoftmaxRegression().fit(X, numbers.astype("m8[s]"))
    assert model.score(X, numbers.astype("m8[s]").astype("m8[ns]")) > 0.5


def test_multi_label_y_is_refused_but_counts_can_be_passed(make):
    X, y = blobs()
    table = sx.one_hot(y, dtype=int)
    table[-1] = 1
    for held in (table, table > 0, 1.0 * table, pd.DataFrame(table), scipy.sparse.csr_array(table)):
        with pytest.raises(ValueError, match=r"OneVsRestClassifier.*2 \* y with sample_weight=0.5"):
            make().fit(X, held)
    assert OneVsRestClassifier(sx.SoftmaxRegression()).fit(X, table).predict(X).shape == table.shape
    rows, labels = table.nonzero()
    assert_allclose(
        sx.SoftmaxRegression(tol=1e-12).fit(X, 2 * table, sample_weight=0.5).coef_,
        sx.SoftmaxRegression(tol=1e-12).fit(X[rows], labels).coef_,
        atol=1e-5,
    )


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(
    "estimator", [partial(sx.SoftmaxRegression, 0.1), partial(sx.SoftmaxRegressionCV, [0.1], cv=2)]
)
def test_select_from_model_keeps_the_features_in_use(estimator, l1_ratio):
    selector = SelectFromModel(estimator(l1_ratio=l1_ratio)).fit(*blobs(200, 30, spread=0.3))
    sizes = abs(selector.estimator_.coef_).sum(axis=0)
    assert sizes.min() == 0 < sizes[sizes > 0].min() < sizes.mean()
    assert_array_equal(selector.get_support(), sizes > 0)


def test_select_from_model_without_l1_keeps_those_above_the_mean(make):
    selector = SelectFromModel(make()).fit(*blobs())
    sizes = abs(selector.estimator_.coef_).sum(axis=0)
    assert_array_equal(selector.get_support(), sizes >= sizes.mean())


def test_a_table_scores_the_share_on_the_predicted_class(make):
    X, y = blobs()
    model = make().fit(X, y)
    counts = np.random.default_rng(0).poisson(2, (len(y), 3))
    on_predicted = counts[np.arange(len(y)), model.predict_proba(X).argmax(axis=1)]
    assert_allclose(model.score(X, counts), on_predicted.sum() / counts.sum())


@pytest.mark.parametrize(
    "data", [blobs(333, 4, 2), blobs(333, 100, 5), blobs(333, 9, 40), word_counts(333)]
)
def test_predictions_follow_the_coefficients_as_they_are(data, dtype):
    X, y = data[0].astype(dtype), data[1]
    model, weights = sx.SoftmaxRegression().fit(X, y), np.arange(333.0)
    model.coef_ *= 0.3
    model.intercept_ = model.intercept_ + 1
    logits = X @ model.coef_.T + model.intercept_
    bound = 1e-5 if dtype == "float32" else 1e-13
    assert_allclose(model.decision_function(X), logits.squeeze(), atol=bound)
    log_p = scipy.special.log_softmax(
        np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, 1
    )
    for rows in (slice(None), slice(7, 8)):
        assert_allclose(model.predict_log_proba(X[rows]), log_p[rows], atol=bound)
        assert_allclose(model.predict_proba(X[rows]), np.exp(log_p[rows]), atol=bound)
        assert_array_equal(model.predict(X[rows]), log_p[rows].argmax(axis=1))
    assert_allclose(model.loss(X, y, weights), log_loss(y, np.exp(log_p), sample_weight=weights))
    assert_allclose(
        model.score(X, y, weights),
        accuracy_score(y, model.predict(X), sample_weight=weights),
        rtol=1e-12,
    )
    assert model.score(X, y + 100) == 0
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()


@pytest.mark.parametrize("name", ["SGD", "Regression", "CV"])
def test_a_class_of_no_weight_stays_but_does_not_matter(name):
    X, y = blobs()
    X[:, 0] += 1e4
    model = MAKERS[name]().fit(X, y, y != 1)
    assert model.classes_.tolist() == [0, 1, 2] and np.isfinite(model.intercept_).all()
    assert model.predict_proba(X)[:, 1].max() < 1e-12
    assert model.score(X, y, y != 1) > 0.85


def with_entry(X, value):
    X = X.copy()
    X[7, 2] = value
    return X


X, y = blobs(30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((with_entry(X, np.nan), y), "X contains NaN at row 7, column 2"),
        ((with_entry(X, np.inf), y, np.arange(30) != 7), "X contains infinity at row 7"),
        ((scipy.sparse.csr_array(with_entry(np.eye(30, 99), np.nan)), y), "NaN at row 7, column 2"),
        ((np.ma.masked_greater(X, 1), y), "X has masked entries"),
        ((pd.DataFrame({"size": y, "island": "Dream"}), y), "column 'island' holds text"),
        ((pl.DataFrame({"size": y, "day": [datetime.date(2020, 1, 1)] * 30}), y), "column 'day'"),
        ((X, y[:-1]), "inconsistent numbers of samples: 30 and 29"),
        ((X, 0 * y), "only one class"),
        ((X, y, y == 0), "only one class"),
        ((X, y + 0.5), "continuous"),
        ((X, ["a", "b", np.nan] * 10), "y contains NaN or a missing label"),
        ((X, pd.Series(["a", "b", None] * 10, dtype="string")), "missing label"),
        ((X, ["a", 1, 2] * 10), "mixes labels"),
        ((X, -sx.one_hot(y)), "y must be finite and not negative"),
        ((X, y, -np.ones(30)), "sample_weight must be finite and not negative"),
        ((X, y, np.ones(3)), "sample_weight must have shape"),
        ((np.zeros((10**5, 1)), np.arange(10**5)), "looks like a continuous target"),
        ((scipy.sparse.csr_array((30, 2**31 + 5)), np.arange(30)), "GB of memory"),
    ],
)
def test_bad_data_is_named_and_leaves_the_last_fit(make, arguments, message):
    model = make().fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert pickle.dumps(model) == before


def test_prediction_checks_its_input():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = sx.SoftmaxRegression().fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    for method in (model.predict, model.predict_proba, partial(model.score, y=y)):
        with pytest.raises(ValueError, match="NaN at row 7"):
            method(with_entry(X, np.nan))
    with pytest.raises(ValueError, match="not one of the classes"):
        model.loss(X, y + 1)
    with pytest.raises(ValueError, match="not one of the classes"):
        model.score(X, y.astype(str))
    model.coef_ = model.coef_[:2]
    with pytest.raises(ValueError, match="need coef_ of shape"):
        model.predict(X)


def test_a_callback_sees_a_usable_model_and_can_stop_the_fit(make):
    losses = []
    model = make().fit(X, y, callback=lambda m: losses.append(m.loss(X, y)) or len(losses) == 2)
    assert len(losses) == 2 and model.loss(X, y) == losses[-1]


def reshape(array):
    array.shape = (1, -1)


def retype(array):
    array.dtype = np.int8


def resize(array):
    with contextlib.suppress(ValueError):
        array.resize(1, refcheck=False)
        np.full(10**4, np.nan)  # takes the place of any memory that was freed


@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")
@pytest.mark.parametrize("alter", [reshape, retype, resize])
@pytest.mark.parametrize("as_table", [False, True])
def test_a_callback_that_alters_the_arrays_changes_nothing(make, alter, as_table):
    X, y = blobs(2000)
    arrays = [X.copy(), sx.one_hot(y) if as_table else y.copy(), 1.0 + np.arange(2000) % 3]
    expected = make().fit(*arrays, callback=lambda model: False).coef_

    def callback(model):
        for array in arrays:
            alter(array)

    assert_array_equal(make().fit(*arrays, callback=callback).coef_, expected)
    arrays[0].resize(1, refcheck=False)  # the fit has let go


def test_a_callback_that_alters_sparse_X_changes_nothing(make):
    X, y = word_counts()
    X = scipy.sparse.csr_array(X, dtype=float)
    expected = make().fit(X, y, callback=lambda model: False).coef_

    def callback(model):
        X.indices.fill(0)
        X.sum_duplicates()
        X.resize(len(y), 1)

    assert_array_equal(make().fit(X, y, callback=callback).coef_, expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_warm_start_from_assigned_coefficients(n_classes):
    X, y = blobs(n_classes=n_classes)
    best = sx.SoftmaxRegression(tol=1e-12).fit(X, y)

    def assigned(model, **attributes):
        vars(model.set_params(warm_start=True)).update(attributes)
        return model.fit(X, y)

    start = {"coef_": best.coef_.squeeze().tolist(), "intercept_": best.intercept_}
    assert assigned(sx.SoftmaxRegression(), **start).n_iter_ <= 2 < best.n_iter_
    assert_allclose(assigned(sx.SoftmaxSGD(1e-9, epochs=1), **start).coef_, best.coef_, atol=1e-6)
    stream = sx.SoftmaxSGD(1e-9)
    vars(stream).update(start)
    assert_allclose(stream.partial_fit(X, y, best.classes_).coef_, best.coef_, atol=1e-6)
    assert_allclose(assigned(clone(best), coef_=0 * best.coef_).coef_, best.coef_, atol=1e-4)
    for model in (sx.SoftmaxRegression(), sx.SoftmaxSGD()):
        with pytest.raises(ValueError, match="coef_ must have shape"):
            assigned(model, coef_=best.coef_.T)
        with pytest.raises(ValueError, match="coef_ contains NaN"):
            assigned(model, coef_=np.nan * best.coef_)


def test_progress_bar(make, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    for terminal, verbose, shown in [
        (False, None, False),
        (False, True, True),
        (True, None, True),
        (True, False, False),
    ]:
        monkeypatch.setattr("sys.stderr.isatty", lambda terminal=terminal: terminal)
        make(verbose=verbose).fit(X, y)
        assert ("Softmax" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("name", ["SGD", "Regression"])
@pytest.mark.parametrize(("kind", "order"), [("f4", "C"), ("f8", "F"), ("f2", "C"), ("i2", "F")])
def test_X_is_never_copied_whole(name, kind, order):
    X, y = blobs(100_000, 100, spread=0.1)
    X = (3 * X).astype(kind, order)
    tracemalloc.start()
    model = MAKERS[name](tol=1e-2).fit(X, y)
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size
