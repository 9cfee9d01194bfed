"""Every SciPy format gives the same results, and a corrupt matrix never reaches compiled code."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import softmax_ext as sx
from softmax_ext import reference

DENSE = np.arange(1.0, 25).reshape(6, 4) * (np.arange(24).reshape(6, 4) % 3 > 0)
LABELS = np.arange(6) % 2
COEF = np.arange(8.0).reshape(2, 4) / 100
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def held_as(kind):
    X = scipy.sparse.csr_array(DENSE)
    return X.tobsr((2, 2)) if kind == "bsr" else X.asformat(kind)


def put(attribute, position, value):
    return lambda X: getattr(X, attribute).__setitem__(position, value)


def change(attribute, how):
    return lambda X: setattr(X, attribute, how(getattr(X, attribute)))


COMPRESSED = {
    "huge index": put("indices", -1, 10**9),
    "index one too high": lambda X: X.indices.fill({"csr": 4, "csc": 6, "bsr": 2}[X.format]),
    "negative index": put("indices", 0, -1),
    "index that wraps to 0": change("indices", lambda a: a.astype(np.int64) + 2**32),
    "fractional indices": change("indices", lambda a: a + 0.5),
    "few indices": change("indices", lambda a: a[:-1]),
    "few values": change("data", lambda a: a[:-1]),
    "values of another shape": change("data", lambda a: a[..., None]),
    "falling starts": put("indptr", 1, 10**9),
    "negative start": put("indptr", 0, -(10**9)),
    "huge last start": put("indptr", -1, 10**9),
    "no starts": change("indptr", lambda a: a[:0]),
}
DAMAGE = {(kind, name): how for kind in ("csr", "csc", "bsr") for name, how in COMPRESSED.items()}
DAMAGE |= {
    ("bsr", "uneven blocks"): change("data", lambda a: np.ones((len(a), 4, 3))),
    ("coo", "huge row"): put("row", 0, 10**9),
    ("coo", "negative row"): put("row", 0, -1),
    ("coo", "column one too high"): put("col", 0, 4),
    ("coo", "few values"): change("data", lambda a: a[:-1]),
    ("dia", "few offsets"): change("offsets", lambda a: a[:1]),
    ("dia", "few diagonals"): change("data", lambda a: a[:1]),
    ("dia", "repeated offset"): lambda X: X.offsets.fill(0),
    ("lil", "huge column"): put("rows", 0, [1, 10**9]),
    ("lil", "column beyond int32"): put("rows", 0, [1, 10**12]),
    ("lil", "many values"): put("data", 5, [1.0] * 10**5),
    ("lil", "few rows"): change("rows", lambda a: a[:-1]),
    ("dok", "huge key"): lambda X: X._dict.update({(10**9, 0): 1.0}),
}


@pytest.fixture(scope="module")
def model():
    return sx.SoftmaxRegression().fit(DENSE, LABELS)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_what_dense_gives(model, kind):
    X = held_as(kind)
    assert_allclose(sx.SoftmaxRegression().fit(X, LABELS).coef_, model.coef_, atol=1e-6)
    assert_allclose(model.decision_function(X), DENSE @ model.coef_[0] + model.intercept_)
    assert_allclose(
        sx.linear_cross_entropy(X, COEF, LABELS).loss, sx.cross_entropy(DENSE @ COEF.T, LABELS)
    )


@pytest.mark.parametrize("index_type", ["i1", "u2", ">i4", "i8", "u8"])
def test_indices_of_any_integer_type(model, index_type):
    X = held_as("csr")
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    assert_allclose(model.predict_proba(X), model.predict_proba(DENSE))


def test_a_diagonal_outside_the_matrix_is_empty(model):
    X = scipy.sparse.dia_array((np.ones((2, 4)), [0, 1]), (6, 4))
    X.offsets = np.array([0, 2**32 - 1])
    assert_allclose(model.predict_proba(X), model.predict_proba(np.eye(6, 4)))


@pytest.mark.parametrize("damage", DAMAGE, ids=" ".join)
def test_a_corrupt_matrix_is_refused_everywhere(model, damage):
    X = held_as(damage[0])
    DAMAGE[damage](X)
    for name, call in [
        ("X", lambda: sx.SoftmaxRegression().fit(X, LABELS)),
        ("y", lambda: sx.SoftmaxRegression().fit(DENSE, X)),
        ("X", lambda: sx.SoftmaxRegressionCV(2, cv=2).fit(X, LABELS)),
        ("X", lambda: sx.SoftmaxSGD().partial_fit(X, LABELS, [0, 1])),
        ("X_val", lambda: sx.SoftmaxSGD().fit(DENSE, LABELS, X_val=X, y_val=LABELS)),
        ("X", lambda: model.predict(X)),
        ("X", lambda: model.score(X, LABELS)),
        ("X", lambda: sx.linear_cross_entropy(X, COEF, LABELS)),
        ("X", lambda: reference.linear_cross_entropy(X, COEF, LABELS)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} is a corrupt sparse matrix"):
            call()
