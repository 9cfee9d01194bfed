"""Predictions from a few rows read coef_ where it lies, whatever its type and order."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import softmax_ext as sx

pytestmark = pytest.mark.every_tier

FORMS = {
    "dense": lambda X: X,
    "float32": lambda X: np.asfortranarray(X, "f4"),
    "csr": csr_array,
    "csr float32": lambda X: csr_array(X.astype("f4")),
    "csr int64": lambda X: csr_array(
        ((S := csr_array(X)).data, S.indices.astype("i8"), S.indptr.astype("i8")), X.shape
    ),
}


def assigned(n_classes, dtype="f8", order="C"):
    rng, model = np.random.default_rng(0), sx.SoftmaxRegression()
    n_outputs = 1 if n_classes == 2 else n_classes
    model.coef_ = rng.standard_normal((n_outputs, 301)).astype(dtype, order)
    model.intercept_, model.classes_ = rng.standard_normal(n_outputs), np.arange(n_classes)
    return model


def rows(n_rows):
    rng = np.random.default_rng(1)
    X = rng.integers(-4, 5, (n_rows, 301)) / 4 * (rng.random((n_rows, 301)) < 0.03)
    X[1:2] = 0
    return X


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n_classes", [2, 3, 71])
def test_predictions_follow_edits_of_coef(form, order, dtype, n_classes):
    model = assigned(n_classes, dtype, order)
    for X in rows(1), rows(3), rows(20), np.zeros((1, 301)), rows(2) + 0.125, rows(1).clip(0):
        model.coef_ *= -1.1
        logits = X @ model.coef_.T + model.intercept_
        logits = np.c_[np.zeros(len(X)), logits] if n_classes == 2 else logits
        given = FORMS[form](X)
        found = model.predict_proba(given)
        assert found.dtype == given.dtype
        tolerance = 1e-12 if given.dtype == "f8" else 1e-5
        assert_allclose(found, scipy.special.softmax(logits, 1), rtol=tolerance)
        assert_array_equal(model.predict(given), logits.argmax(1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", "CF")
def test_nan_is_refused_by_its_column(form, order):
    X = rows(2)
    X[1, 200] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 200"):
        assigned(71, order=order).predict(FORMS[form](X))


def test_a_short_last_block_of_top_classes_has_its_own_rows_of_the_offset(monkeypatch):
    monkeypatch.setattr("softmax_ext._estimators.top_classes.BLOCK", 1)
    model, X = assigned(71, order="F"), rows(130)
    offset = np.random.default_rng(2).standard_normal((130, 71))
    expected = scipy.special.softmax(X @ model.coef_.T + model.intercept_ + offset, 1)
    _, found = model.predict_top_k(X, k=1, offset=offset)
    assert_allclose(found[:, 0], expected.max(axis=1), rtol=1e-12)
