"""top_k, against a stable sort."""

import numpy as np
import pytest
from layouts import BOUND, LAYOUTS, PATHS, laid_out, on_path
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log_probabilities

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier

ROWS = {
    "random": lambda rng, shape: rng.uniform(-20, 10, shape),
    "few values": lambda rng, shape: rng.integers(-3, 3, shape),
    "constant": lambda rng, shape: np.ones(shape),
    "rising": lambda rng, shape: np.sort(rng.uniform(-20, 10, shape)),
    "falling": lambda rng, shape: -np.sort(rng.uniform(-20, 10, shape)),
}


def assert_best(x, ks, impl=sx):
    """Along both axes."""
    order = np.argsort(-x, kind="stable")
    log_p = np.take_along_axis(log_probabilities(x.astype(np.longdouble)), order, 1)
    for k in ks:
        across = [result.T for result in impl.top_k(np.ascontiguousarray(x.T), k, 0)]
        for values, indices in (impl.top_k(x, k), across):
            assert (values.dtype, indices.dtype) == (x.dtype, np.int64)
            assert_array_equal(indices, order[:, :k])
            assert_allclose(values, log_p[:, :k], rtol=BOUND[x.dtype.name])


@pytest.mark.parametrize("kind", ["random", "few values"])
@pytest.mark.parametrize("n_rows", [1, 19])
def test_short_rows(dtype, kind, n_rows):
    rng = np.random.default_rng(0)
    for length in [*range(1, 20), 23, 24, 31, 32, 33, 39, 40, 41, 63, 64, 65, 130]:
        x = ROWS[kind](rng, (n_rows, length)).astype(dtype)
        assert_best(x, {1, min(5, length), length // 2, length})


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("shape", [(70, 1100), (2, 30_011)])
def test_long_rows(dtype, kind, shape):
    x = ROWS[kind](np.random.default_rng(0), shape).astype(dtype)
    assert_best(x, [1, 8, 50, 250, 700, shape[1]])


def test_the_twin(dtype):
    x = ROWS["few values"](np.random.default_rng(0), (5, 50)).astype(dtype)
    assert_best(x, [0, 3, 50], reference)


@pytest.mark.parametrize("path", PATHS)
def test_special_values_on_every_path(dtype, path):
    rows = [[-inf] * 3, [inf, 0, inf], [0, -inf, 0], [0, -40, -inf], [nan, 1, 2], [1, 2, nan]]
    for part in range(2):

        def both(x, axis=-1, part=part):
            expected = reference.top_k(x, 3, axis)[part]
            return np.concatenate([sx.top_k(x, 3, axis)[part], expected], axis)

        for results, _ in on_path(path, np.array(rows, dtype), both):
            assert_allclose(results[:, :3], results[:, 3:], rtol=0 if part else BOUND[dtype])


def test_hidden_entries_come_last_and_nan_is_a_tie(impl):
    values, indices = impl.top_k([9.0, 1.0, 8.0, 1.0], 3, where=[False, True, False, True])
    assert_allclose(values, [np.log(0.5), np.log(0.5), -inf])
    assert indices.tolist() == [1, 3, 0]
    values, indices = impl.top_k([1.0, nan, 3.0], 2)
    assert np.isnan(values).all() and indices.tolist() == [0, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["f2", "f4", "i1"])
def test_any_axis_layout_and_type(layout, kind):
    rng = np.random.default_rng(0)
    x = laid_out((5 * rng.standard_normal((6, 70, 19))).astype(kind), layout)
    for axis in range(3):
        for options in ({}, {"temperature": 2.5, "where": rng.random((70, 19)) < 0.7}):
            values, indices = sx.top_k(x, 4, axis, **options)
            expected = reference.top_k(x, 4, axis, **options)
            assert_array_equal(indices, expected[1], strict=True)
            assert_allclose(values, expected[0], rtol=BOUND[values.dtype.name], strict=True)


def test_empty_and_scalar(impl):
    assert [each.shape for each in impl.top_k(np.zeros((0, 4)), 2)] == [(0, 2)] * 2
    assert [each.shape for each in impl.top_k(np.zeros((3, 0)), 0)] == [(3, 0)] * 2
    assert [each.tolist() for each in impl.top_k(3.0, 1)] == [[0], [0]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 4}, ValueError, "k is 4, but logits has only 3 entries along axis 1"),
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"k": 1.0}, TypeError, "k must be an integer"),
        ({"axis": None}, TypeError, "axis must be an integer"),
        ({"temperature": 0}, ValueError, "temperature must be positive"),
        ({"logits": [1j]}, TypeError, "logits has dtype complex128"),
    ],
)
def test_bad_arguments(impl, options, error, message):
    with pytest.raises(error, match=message):
        impl.top_k(**{"logits": np.zeros((2, 3)), "k": 1} | options)
