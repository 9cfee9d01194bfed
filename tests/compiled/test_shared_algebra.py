"""Kernels that cut their work by the number of threads are right, with the same bits for any."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import FLOAT64, algebra, threads
from softmax_ext._data.dense import copy_as, symmetric

pytestmark = pytest.mark.every_tier


def on_any_cores(call):
    """Its result, which must not depend on them."""
    results = []
    for n_cores in 1, 3, 16:
        threads.rehearse(n_cores)
        try:
            results.append(call())
        finally:
            threads.rehearse(0)
        assert_array_equal(results[-1], results[0])
    return results[0]


def sparse_rows(n_rows, n_features):
    """With unsorted and repeated entries, and some empty rows."""
    rng = np.random.default_rng(0)
    starts = np.r_[0, rng.integers(30, size=n_rows).cumsum()]
    parts = rng.random(starts[-1]), rng.integers(n_features, size=starts[-1]), starts
    return scipy.sparse.csr_array(parts, (n_rows, n_features))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(300, 401), (1100, 530), (9000, 20)])
def test_a_gram_matrix(dtype, shape, order):
    rng = np.random.default_rng(0)
    X, weights = np.asarray(rng.random(shape), order=order), rng.integers(20, size=shape[0]) / 8
    kernels, wide = algebra[np.dtype(dtype)], np.c_[X, np.ones(len(X))]
    exact = on_any_cores(lambda: symmetric(kernels.gram(rows_of(X), weights)))
    assert_allclose(exact, wide.T * weights @ wide, rtol=50 * np.finfo(dtype).eps)
    sampled = on_any_cores(lambda: symmetric(kernels.gram(rows_of(X), weights, row_share=0.5)))
    assert np.abs(sampled / exact - 1).mean() < 0.1


@pytest.mark.parametrize("run", [700, 30_000])
def test_the_transposes_of_runs(run):
    X = sparse_rows(20_000, 300)
    stacked = on_any_cores(lambda: rows_of(X).in_runs(run, FLOAT64).by_column.values)
    runs = [X[start : start + run].T.tocsr() for start in range(0, X.shape[0], run)]
    assert_array_equal(stacked, np.concatenate([each.data for each in runs]))


@pytest.mark.parametrize("features", [[], [299], [250, 3, 4, 0]])
def test_a_copy_of_sparse_columns(dtype, features):
    X, features = sparse_rows(5000, 300).astype(dtype), np.array(features, int)
    copy = rows_of(X).copy_of_columns(features).matrix()
    assert_array_equal(copy.toarray(), X.toarray()[:, features], strict=True)


@pytest.mark.parametrize("n_rows", [0, 5, 50_000])
def test_the_masses_of_labels(n_rows):
    rng, masses = np.random.default_rng(0), algebra[FLOAT64].label_masses
    labels, weights = rng.integers(20, size=n_rows), rng.random(n_rows)
    assert_array_equal(masses(labels, None, None, 21), np.bincount(labels, minlength=21))
    some = on_any_cores(lambda: masses(labels, weights, np.arange(0, n_rows, 3), 21))
    assert_allclose(some, np.bincount(labels[::3], weights[::3], 21), rtol=1e-13)


@pytest.mark.parametrize("size", [0, 1, 17, 100_003])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_converted_copy(dtype, source, size):
    array = np.random.default_rng(0).standard_normal((size, 1)).astype(source)
    assert_array_equal(copy_as(array, np.dtype(dtype)), array.astype(dtype), strict=True)
