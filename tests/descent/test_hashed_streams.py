"""A chunk of sparse rows visits only its own columns, and gives what visiting all would give."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, vstack

import softmax_ext as sx
from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import FLOAT64, algebra, checks

WIDTH = 2**16


def chunks(n_classes=3, dtype="f8", far=0):
    """Over 203 columns, on scales that grow. Each chunk stores more values than that."""
    rng = np.random.default_rng(0)
    for step in range(6):
        X = rng.standard_normal((40, 203)) * (rng.random((40, 203)) < 0.1) * 2**step
        X[:, rng.random(203) < 0.3] = 0
        X[:, 7] += far
        yield csr_array(X.astype(dtype)), rng.integers(n_classes, size=40)


def spread_out(X, places):
    return csr_array((X.data, places[X.indices], X.indptr), (X.shape[0], WIDTH))


PLACES = np.random.default_rng(0).choice(WIDTH, 203, replace=False)


@pytest.mark.every_tier
@pytest.mark.parametrize("rate", ["auto", 0.01])
@pytest.mark.parametrize(
    ("n_classes", "dtype", "far"), [(2, "f8", 0), (5, "f4", 0), (3, "f8", 1e4)]
)
def test_unused_columns_change_nothing(rate, n_classes, dtype, far):
    compact, wide = (sx.SoftmaxSGD(rate, batch_size=16, random_state=0) for _ in range(2))
    weights = np.arange(40) % 3
    for X, y in chunks(n_classes, dtype, far if rate == "auto" else 0):
        compact.partial_fit(X, y, range(n_classes), weights)
        wide.partial_fit(spread_out(X, PLACES), y, range(n_classes), weights)
    assert_allclose(wide.coef_[:, PLACES], compact.coef_, atol=1e-5 if dtype == "f4" else 1e-10)
    assert_allclose(wide.intercept_, compact.intercept_, rtol=1e-4)
    assert np.count_nonzero(wide.coef_) == np.count_nonzero(compact.coef_) > 100


@pytest.mark.every_tier
def test_columns_catch_up_with_the_chunks_that_they_missed():
    model, stream = sx.SoftmaxSGD(), [(spread_out(X, PLACES), y) for X, y in chunks()]
    for X, y in stream:
        model.partial_fit(X, y, range(3))
    model.partial_fit(np.ones((1, WIDTH)), [0])
    whole = np.r_[vstack([X for X, _ in stream])[:, PLACES].toarray(), np.ones((1, 203))]
    expected = [whole.mean(0), whole.var(0), whole.min(0), whole.max(0), np.full(203, 241)]
    assert_allclose(model._columns_seen.table[PLACES].T, expected, atol=1e-12)


def test_a_step_takes_no_memory_for_unused_columns():
    (X, y), model = next(chunks()), sx.SoftmaxSGD()
    X = csr_array((X.data, X.indices, X.indptr), (40, 2**19))
    model.partial_fit(X, y, range(3))
    tracemalloc.start()
    model.partial_fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.shape[1]


@pytest.mark.parametrize("rate", ["auto", 0.01])
def test_a_bad_chunk_is_refused_by_its_own_column_and_changes_nothing(rate):
    X, y = next(chunks())
    X = spread_out(X, PLACES)
    model = sx.SoftmaxSGD(rate, batch_size=4, shuffle=False).partial_fit(X, y, range(3))
    before, X.data[-1] = pickle.dumps(model), np.nan
    with pytest.raises(ValueError, match=f"NaN at row 39, column {X.indices[-1]}"):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


def test_huge_values_are_refused():
    X, y = next(chunks())
    with pytest.raises(ValueError, match="squares overflow"):
        sx.SoftmaxSGD().partial_fit(spread_out(X, PLACES) * 1e200, y, range(3))


def test_a_saved_or_read_only_model_continues_bit_for_bit(tmp_path):
    model, stream = sx.SoftmaxSGD(), [(spread_out(X, PLACES), y) for X, y in chunks()]
    for X, y in [*stream[:3], (csr_array((2, WIDTH)), [0, 1])]:
        model.partial_fit(X, y, range(3))
    model.save(tmp_path / "model.npz")
    loaded, frozen = sx.load(tmp_path / "model.npz"), copy.deepcopy(model)
    frozen.coef_.flags.writeable = frozen._columns_seen.table.flags.writeable = False
    for X, y in stream[3:]:
        expected = model.partial_fit(X, y).coef_
        assert_array_equal(loaded.partial_fit(X, y).coef_, expected)
        assert_array_equal(frozen.partial_fit(X, y).coef_, expected)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("limit", [1, 50, 2**31 - 1])
def test_narrowing_numbers_each_column_once(dtype, limit):
    columns = np.random.default_rng(0).integers(limit, size=3000, dtype=dtype)
    features, places = checks.narrow_columns(columns)
    assert_array_equal(features[places], columns)
    assert_array_equal(np.sort(features), np.union1d(columns, [0]))


def test_sparse_sharpness_tends_to_the_top_eigenvalue():
    rng = np.random.default_rng(0)
    X = csr_array(rng.random((30, 100)) * (rng.random((30, 100)) < 0.1))
    scale, weights = rng.random(100) * 5, rng.random(30)
    scaled = np.c_[X.toarray() * scale, np.ones(30)]
    top = np.linalg.eigvalsh(scaled.T * weights @ scaled / weights.sum())[-1]
    found = algebra[FLOAT64].sparse_sharpness(rows_of(X), weights, scale, 40)
    assert_allclose(found, [top, (scaled**2).sum(1).mean()])
