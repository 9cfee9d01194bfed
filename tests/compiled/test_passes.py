"""Each way of running a pass over X gives what plain NumPy gives."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import linear, threads
from softmax_ext._compiled.descriptors import Targets
from softmax_ext._data.layout import as_layer, by_class, count_outputs

pytestmark = pytest.mark.every_tier


def check_pass(rows, seen, n_classes, dtype, offset=None):
    """Compare the loss, its gradient and a Hessian product with those of the matrix `seen`."""
    rng = np.random.default_rng(0)
    (n_rows, n_features), n_outputs = seen.shape, count_outputs(n_classes)
    labels, weights = rng.integers(n_classes, size=rows.n_stored), rng.random(rows.n_stored)
    theta, direction = rng.normal(0, n_features**-0.5, (2, n_features + 1, n_outputs)).astype(dtype)
    added = np.zeros((rows.n_stored, n_classes))
    if offset is not None:
        added[:, -offset.shape[1] :] = offset
        labels = np.where(np.isinf(added[np.arange(len(added)), labels]), added.argmax(1), labels)
    targets = Targets(labels=labels, sample_weight=weights, offset=offset)
    labels, weights = labels[rows.positions], weights[rows.positions]

    def forward(theta):
        return by_class(seen @ theta[:-1].astype(float) + theta[-1])

    def backward(residuals):
        residuals = weights[:, None] * residuals[:, -n_outputs:]
        return np.vstack([seen.T @ residuals, residuals.sum(axis=0)])

    log_p, moved = log_softmax(forward(theta) + added[rows.positions], axis=1), forward(direction)
    p = np.exp(log_p)
    gradient, product = np.full((2, *theta.shape), np.nan, dtype)
    arguments = rows, targets, as_layer(theta), n_classes
    totals = linear[theta.dtype].loss(*arguments, gradient=as_layer(gradient))
    linear[theta.dtype].curvature(
        *arguments, scale=1, damping=0, cutoff=0, cache=None,
        direction=as_layer(direction), out=as_layer(product),
    )  # fmt: skip

    precision = 1e-5 if dtype == "float32" else 1e-13
    assert totals.sound
    assert_allclose(totals.loss, -weights @ log_p[np.arange(n_rows), labels], rtol=precision)
    expected = backward(p - np.eye(n_classes)[labels])
    assert_allclose(gradient, expected, rtol=0, atol=precision * abs(expected).max())
    expected = backward(p * (moved - (p * moved).sum(axis=1, keepdims=True)))
    # The Hessian's probabilities are kept in float32.
    assert_allclose(product, expected, rtol=0, atol=max(precision, 1e-6) * abs(expected).max())
    return gradient, product


@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize("stored", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("n_rows", [1, 13, 2011])
def test_dense_rows_are_read_whole_and_no_further(n_rows, stored, n_classes, dtype):
    """Every column that lies beside the matrix, and every row that is not chosen, holds NaN."""
    rng = np.random.default_rng(1)
    for n_features in [1, 3, 4, 7, 8, 9, 16, 21, 47, 400]:
        whole = np.full((2 * n_rows, n_features + 1), 99 if stored == "int8" else np.nan, stored)
        X = whole[:, :-1]
        X[::2] = rng.normal(0, 2, (n_rows, n_features))
        chosen, shift = 2 * rng.permutation(n_rows), rng.normal(size=n_features)
        check_pass(rows_of(X[::2]), X[::2].astype(float), n_classes, dtype)
        rows = rows_of(X)._replace(chosen=chosen, shift=shift)
        check_pass(rows, X[chosen] - shift, n_classes, dtype)


@pytest.mark.parametrize("stored", ["float32", "float64", "int8"])
def test_long_rows_are_taken_in_strips(stored, dtype):
    X = np.random.default_rng(5).normal(0, 2, (37, 2051)).astype(stored)
    check_pass(rows_of(X), X.astype(float), 15, dtype)
    check_pass(rows_of(X)._replace(chosen=np.arange(3, 30)), X[3:30].astype(float), 15, dtype)


@pytest.mark.parametrize("n_classes", [2, 3, 20, 130])
@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_sparse_rows(stored, n_classes, dtype):
    X = scipy.sparse.random(3001, 700, 0.01, "csr", stored, np.random.default_rng(2))
    rows, chosen = rows_of(X), np.arange(0, 3001, 3)
    check_pass(rows, X, n_classes, dtype)
    check_pass(rows.with_transpose(n_classes), X, n_classes, dtype)
    check_pass(rows._replace(chosen=chosen), X[chosen], n_classes, dtype)


@pytest.mark.parametrize(("n_classes", "n_columns"), [(2, 1), (2, 2), (3, 3), (19, 19), (70, 70)])
@pytest.mark.parametrize("stored", ["float16", "float32", "float64", "int8"])
def test_offsets_are_read_in_any_layout(stored, n_classes, n_columns, dtype):
    rng = np.random.default_rng(4)
    X, offset = rng.normal(size=(203, 5)), rng.normal(0, 2, (203, n_columns)).astype(stored)
    if stored != "int8":
        offset[np.arange(0, 203, 2), rng.integers(n_columns, size=102)] = -np.inf
    rows, chosen = rows_of(X), rng.permutation(203)[:150]
    for laid in offset, np.asfortranarray(offset), offset.repeat(2, axis=1)[::-1, ::2]:
        check_pass(rows, X, n_classes, dtype, laid)
        check_pass(rows._replace(chosen=chosen), X[chosen], n_classes, dtype, laid)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_classes"),
    [(300, 20011, 2), (1100, 3001, 7), (2500, 501, 61), (2300, 70, 2100)],
)
def test_large_layers_have_the_same_bits_on_many_cores(n_rows, n_features, n_classes, dtype):
    """The first two have a gradient for each block, and the others share one out by tile."""
    rng = np.random.default_rng(3)
    X, shift = rng.standard_normal((n_rows + 5, n_features), "float32"), rng.random(n_features)
    rows = rows_of(X)._replace(chosen=rng.permutation(n_rows), shift=shift)
    expected = check_pass(rows, X[rows.chosen] - shift, n_classes, dtype)
    threads.rehearse(16)
    try:
        assert_array_equal(check_pass(rows, X[rows.chosen] - shift, n_classes, dtype), expected)
    finally:
        threads.rehearse(0)
