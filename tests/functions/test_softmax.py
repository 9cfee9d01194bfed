"""softmax, log_softmax, logsumexp and the backward passes."""

import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import BOUND, LAYOUTS, PATHS, laid_out, on_path
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log_probabilities

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier

NAMES = ["softmax", "log_softmax", "logsumexp"]


def assert_accurate(x, axis=-1, temperature=1.0):
    bound = BOUND[x.dtype.name]
    rows = np.moveaxis(x, axis, -1)
    wide = rows.reshape(-1, rows.shape[-1]).astype(np.longdouble)
    log_p = log_probabilities((wide - wide.max(axis=1, keepdims=True)) / temperature)
    for function, expected in ((sx.log_softmax, log_p), (sx.softmax, np.exp(log_p))):
        result = np.moveaxis(function(x, axis, temperature=temperature), axis, -1)
        assert result.dtype == x.dtype
        assert_allclose(result.reshape(wide.shape), expected, rtol=bound)
    if temperature == 1:
        total = wide.max(axis=1) - log_p.max(axis=1)
        error = np.abs(np.ravel(sx.logsumexp(x, axis)) - total)
        assert (error <= bound * np.maximum(np.abs(total), np.abs(wide).max(axis=1))).all()


def test_against_mpmath(impl, dtype):
    x = np.random.default_rng(0).uniform(-15, 15, (20, 7)).astype(dtype)
    with mpmath.workdps(50):
        totals = [mpmath.log(mpmath.fsum(mpmath.exp(float(v)) for v in row)) for row in x]
        logs = [[float(v) - total for v in row] for row, total in zip(x, totals, strict=True)]
        probabilities = [[float(mpmath.exp(v)) for v in row] for row in logs]
    assert_allclose(impl.softmax(x), probabilities, rtol=BOUND[dtype])
    assert_allclose(impl.log_softmax(x), np.array(logs, float), rtol=BOUND[dtype])
    assert_allclose(impl.logsumexp(x), np.array(totals, float), rtol=BOUND[dtype])


@pytest.mark.parametrize("n_rows", [1, 37])
def test_every_row_length(dtype, n_rows):
    rng = np.random.default_rng(n_rows)
    for length in range(1, 131):
        x = rng.uniform(-20, 10, (n_rows, length)).astype(dtype)
        assert_accurate(x)
        assert_accurate(np.ascontiguousarray(x.T), 0)


@pytest.mark.parametrize("shape", [(1, 10**6), (3, 70_001), (40, 9000), (3000, 70), (100_003, 3)])
@pytest.mark.parametrize("axis", [0, 1])
def test_long_rows(dtype, shape, axis):
    assert_accurate(np.random.default_rng(0).uniform(-30, 0, shape).astype(dtype), axis)


@pytest.mark.parametrize("gap", [0.1, 16.6, 30.0])
def test_ten_million_equal_terms_add_up_without_drift(dtype, gap):
    x = np.full(10**7, -gap, dtype)
    x[1234] = 0
    expected = -np.log1p((len(x) - 1) * np.exp(np.longdouble(x[0])))
    assert_allclose(sx.log_softmax(x)[1234], expected, rtol=BOUND[dtype])
    assert_allclose(sx.softmax(x)[1234], np.exp(expected), rtol=BOUND[dtype])


@pytest.mark.parametrize("temperature", [0.07, 0.3, 0.7, 0.72, 1.43, 3.0, 1e4])
def test_temperature(dtype, temperature):
    x = np.random.default_rng(0).uniform(-20, 10, (500, 50)) * temperature
    assert_accurate(x.astype(dtype), temperature=temperature)


def test_known_values(impl):
    expected = [0.09003057, 0.24472847, 0.66524096]
    assert_allclose(impl.softmax([1000.0, 1001.0, 1002.0]), expected, rtol=1e-7)
    assert_allclose(impl.softmax(np.uint8([1, 2, 3])), expected, rtol=1e-7)
    assert_allclose(impl.log_softmax([0.0, -40.0])[0], -4.248354255291589e-18, rtol=1e-14)
    assert_allclose(impl.logsumexp([0.0, -40.0]), 4.248354255291589e-18, rtol=1e-14)
    assert np.isscalar(impl.softmax(3.0)) and np.isscalar(impl.log_softmax(3.0))
    assert impl.softmax(3.0) == 1 and impl.logsumexp(3.0) == 3


@pytest.mark.parametrize("path", PATHS)
def test_special_values_on_every_path(dtype, path):
    """Rows padded with -inf behave as if the padding were absent."""
    half, largest = np.log(0.5), np.finfo(dtype).max
    cases = [  # row, softmax, log_softmax, logsumexp
        ([-inf, -inf, -inf], [0, 0, 0], [-inf] * 3, -inf),
        ([inf, 0, inf], [0.5, 0, 0.5], [half, -inf, half], inf),
        ([0, -inf, 0], [0.5, 0, 0.5], [half, -inf, half], -half),
        ([0, -25, -inf], [1, np.exp(-25), 0], [-np.exp(-25), -25, -inf], np.exp(-25)),
        ([largest, -largest, 0], [1, 0, 0], [0, -inf, -largest], largest),
        ([0, -2000, -1e30], [1, 0, 0], [0, -2000, -1e30], 0),
        *(([a, b, c], [nan] * 3, [nan] * 3, nan) for a, b, c in
          [(nan, 1, 2), (1, nan, 2), (1, 2, nan), (-inf, nan, -inf), (inf, nan, 0)]),
    ]  # fmt: skip
    rows, *expected = map(np.array, zip(*cases, strict=True))
    for name, wanted in zip(NAMES, expected, strict=True):
        for results, columns in on_path(path, rows.astype(dtype), getattr(sx, name)):
            got = results if name == "logsumexp" else results[:, columns]
            assert_allclose(got, wanted, rtol=BOUND[dtype] + 1e-10)
            if name == "softmax":
                padding = np.delete(results, columns, axis=1)
                assert not padding[:6].any() and np.isnan(padding[6:]).all()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0,), (2, 0, 3)])
def test_empty(impl, shape):
    x = np.zeros(shape)
    assert impl.softmax(x).shape == impl.log_softmax(x).shape == shape
    assert_array_equal(impl.logsumexp(x), np.full(shape[:-1], -inf))


@settings(max_examples=400)
@given(st.data())
def test_any_shape_layout_axes_and_values_match_the_reference(data):
    draw = data.draw
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 16, 17, 45]), min_size=1, max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    x = 5 * rng.standard_normal(shape)
    kind = draw(st.sampled_from(["f4", "f8", "f2", "i1", "i4", "i8", "u2", "u8", "?"]))
    if kind[0] == "f" and draw(st.booleans()):
        x.flat[rng.integers(x.size, size=3)] = rng.choice([inf, -inf, nan], 3)
    x = laid_out((abs(x) if kind[0] == "u" else x).astype(kind), draw(st.sampled_from(LAYOUTS)))
    axes = st.integers(-x.ndim, x.ndim - 1)
    axis = draw(axes | st.none() | st.lists(axes, unique_by=lambda a: a % x.ndim).map(tuple))
    options = {}
    if draw(st.booleans()):
        options["where"] = rng.random(shape[draw(st.integers(0, x.ndim)) :]) < 0.7
    name = draw(st.sampled_from(NAMES))
    if name == "logsumexp":
        options["keepdims"] = draw(st.booleans())
    else:
        options["temperature"] = draw(st.sampled_from([1.0, 2, 0.5]))
    expected, before = getattr(reference, name)(x, axis, **options), x.copy()
    if name != "logsumexp" and draw(st.booleans()):
        options["out"] = laid_out(np.zeros_like(expected), draw(st.sampled_from(LAYOUTS[:6])))
    result = getattr(sx, name)(x, axis, **options)
    assert result is options.get("out", result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    bound = 3 * BOUND[result.dtype.name]
    assert_allclose(result, expected, rtol=bound, atol=bound if name == "logsumexp" else 1e-36)
    assert_array_equal(x, before)


@pytest.mark.parametrize("axis", [(0, 2), (1, 2), None, 1])
def test_long_axes_with_a_mask_match_scipy(axis):
    rng = np.random.default_rng(0)
    x, where = rng.standard_normal((70, 3, 301)), rng.random((70, 1, 301)) < 0.9
    where = where | (np.arange(3)[:, None] == 0) if axis == 1 else where
    expected = scipy.special.softmax(np.where(where, x, -inf), axis)
    assert_allclose(sx.softmax(x, axis, where=where), expected, rtol=1e-13)
    masked = np.ma.array(x, mask=np.broadcast_to(~where, x.shape))
    assert_allclose(sx.softmax(masked, axis), expected, rtol=1e-13)


def test_every_float16_is_read_exactly():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    with np.errstate(invalid="ignore"):  # some are signalling NaNs
        expected = x[:, 0].astype(np.float32)
    for layout in (x, np.tile(x, 2)[:, :1]):
        assert_array_equal(sx.logsumexp(layout), expected)


@pytest.mark.parametrize("shape", [(50, 5), (50, 100), (2, 30_000)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_out_may_overlap_the_input(shape, name):
    function = getattr(sx, name)
    for view in (lambda a: a[:-1], lambda a: a[1:], lambda a: a[:-1, ::-1]):
        memory = np.random.default_rng(0).standard_normal((shape[0] + 1, shape[1]))
        expected = function(memory[:-1])
        assert_array_equal(function(memory[:-1], out=view(memory)), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_contiguous_input_is_not_copied(order, axis):
    x = np.zeros((100, 200, 300), np.float16, order)
    out = np.zeros_like(x, np.float32)
    tracemalloc.start()
    sx.softmax(x, axis, out=out)
    sx.logsumexp(x, axis)
    sx.entropy(x, axis)
    sx.kl_divergence(x, x, axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 + 1.5e6 * sx.config()["threads"]


@pytest.mark.parametrize("shape", [(40, 3), (9, 77), (2, 20_000)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward_matches_autograd(impl, torch, dtype, shape, axis, name):
    x, grad = np.random.default_rng(0).standard_normal((2, *shape))
    tensor = torch.tensor(x, requires_grad=True)
    getattr(torch, name)(tensor / 0.6, axis).backward(torch.tensor(grad))
    y = getattr(impl, name)(x.astype(dtype), axis, temperature=0.6)
    grad = grad.astype(dtype)
    result = getattr(impl, f"{name}_backward")(grad, y, axis, temperature=0.6, out=grad)
    assert result is grad
    assert_allclose(result, tensor.grad, atol=10 * BOUND[dtype] * float(tensor.grad.abs().max()))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward_matches_finite_differences(impl, name):
    x, grad, direction = np.random.default_rng(0).standard_normal((3, 6, 50))
    forward = getattr(impl, name)
    change = (grad * (forward(x + 1e-6 * direction) - forward(x - 1e-6 * direction))).sum() / 2e-6
    result = getattr(impl, f"{name}_backward")(grad, forward(x))
    assert_allclose((result * direction).sum(), change, rtol=1e-7)


@pytest.mark.parametrize("shape", [(40, 3), (9, 77), (2, 20_000)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_hidden_entries_give_and_get_no_gradient(impl, torch, dtype, shape, axis, name):
    rng = np.random.default_rng(0)
    (x, grad), where = rng.standard_normal((2, *shape)), rng.random(shape) < 0.7
    tensor, hidden = torch.tensor(x, requires_grad=True), torch.tensor(~where)
    result = getattr(torch, name)(tensor.masked_fill(hidden, -1e9), axis)
    result.backward(torch.tensor(grad * where))
    y = getattr(impl, name)(x.astype(dtype), axis, where=where)
    grad, y = (np.where(where, each, nan).astype(dtype) for each in (grad, y))
    for out in (None, grad):
        result = getattr(impl, f"{name}_backward")(grad, y, axis, where=where, out=out)
        assert_allclose(
            result, tensor.grad, atol=10 * BOUND[dtype] * float(tensor.grad.abs().max())
        )
        assert not result[~where].any()


def test_frames_and_tensors(torch):
    import pandas as pd
    import polars as pl

    x = np.random.default_rng(0).standard_normal((4, 3))
    for held in (
        pd.DataFrame(x),
        pd.DataFrame(x, dtype="Float64"),
        pl.DataFrame(x),
        torch.tensor(x),
        x.tolist(),
    ):
        assert_allclose(sx.softmax(held), scipy.special.softmax(x, 1), rtol=1e-14)


READ_ONLY = np.broadcast_to(np.zeros((2, 3)), (2, 3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": [1j]}, TypeError, "x has dtype complex128; convert"),
        ({"x": ["a"]}, TypeError, "x has dtype"),
        ({"x": [[1], [1, 2]]}, ValueError, "x is not a rectangular"),
        ({"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"axis": (1, -1)}, ValueError, "twice"),
        ({"temperature": 0.0}, ValueError, "temperature must be positive"),
        ({"temperature": nan}, ValueError, "temperature"),
        ({"temperature": "1"}, TypeError, "temperature"),
        ({"where": [1, 0, 1]}, TypeError, "where must be boolean"),
        ({"where": [True, False]}, ValueError, "where has shape"),
        ({"out": [[0.0] * 3] * 2}, TypeError, "out is written in place"),
        ({"out": np.zeros((2, 3), np.float32)}, TypeError, "out must have dtype float64"),
        ({"out": np.zeros((3, 2))}, ValueError, "out must have shape"),
        ({"out": READ_ONLY}, ValueError, "out is read-only"),
    ],
)
def test_bad_arguments(impl, options, error, message):
    with pytest.raises(error, match=message):
        impl.softmax(**{"x": np.zeros((2, 3))} | options)
