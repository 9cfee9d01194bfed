"""logsumexp's `b` and `return_sign`."""

import mpmath
import numpy as np
import pytest
import scipy.special
from layouts import BOUND, LAYOUTS, every_path, laid_out, padded
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import softmax_ext as sx

pytestmark = pytest.mark.every_tier


@pytest.mark.parametrize("length", [2, 7, 45, 40_001])
@pytest.mark.parametrize("order", "CF")
def test_against_mpmath(dtype, length, order):
    """The bound grows as the terms cancel. Long rows repeat a few values."""
    rng, which = np.random.default_rng(0), np.sort(np.arange(length) % 7)
    x = rng.uniform(-15, 15, (30, 7)).astype(dtype)
    b = (rng.standard_normal(x.shape) * 10.0 ** rng.integers(-20, 20, (30, 1))).astype(dtype)
    rows, weights = (np.array(each[:, which], order=order) for each in (x, b))
    sizes, signs = sx.logsumexp(rows, b=weights, return_sign=True)
    with mpmath.workdps(50):
        terms = np.vectorize(mpmath.exp)(x.astype(object)) * b.astype(object)
        terms = terms * np.bincount(which, minlength=7)
        for row, size, sign, logits in zip(terms, sizes, signs, x, strict=True):
            expected, cancelling = mpmath.log(abs(sum(row))), sum(abs(row)) / abs(sum(row))
            assert sign == mpmath.sign(sum(row))
            assert abs(size - expected) <= BOUND[dtype] * max(abs(expected), *logits, cancelling)


SPECIAL = [  # x, b, size, sign
    ([0, -30, -inf], [1, -2, 5], -2 * np.exp(-30), 1),
    ([0, -30, -inf], [-1, -2, 5], 2 * np.exp(-30), -1),
    ([1, 1, -9], [1, -1, 1], -9, 1),
    ([1, 1, 1], [1, -2, 1], -inf, 0),
    ([inf, nan, 2], [0, 0, 1], 2, 1),
    ([1, 2, 3], [0, 0, 0], -inf, 0),
    ([5000, 2, -inf], [0, 1, 1], 2, 1),
    ([3, nan, 2], [1, 0, 0], 3, 1),
    ([-inf, -inf, -inf], [-1, -1, -1], -inf, 0),
    ([inf, 0, inf], [-1, 1, -2], inf, -1),
    ([inf, 0, inf], [-1, 1, 2], nan, nan),
    ([0, 1, 2], [1, inf, 1], inf, 1),
    ([0, nan, 0], [1, 1, 1], nan, nan),
    ([0, 1, 2], [nan, 1, 1], nan, nan),
]


@every_path
def test_special_values_on_every_path(impl, dtype, path):
    x, b, sizes, signs = (np.array(each, dtype) for each in zip(*SPECIAL, strict=True))
    for rows, weights in zip(padded(path, x), padded(path, b), strict=True):
        weights[weights == -inf] = 1
        size, sign = impl.logsumexp(rows, b=weights, return_sign=True)
        assert_allclose(size, sizes, rtol=BOUND[dtype] + 1e-12)
        assert_array_equal(sign, signs)
        assert_array_equal(impl.logsumexp(rows, b=weights), np.where(sign < 0, nan, size))


@pytest.mark.parametrize(("x", "b", "size", "sign"), SPECIAL)
def test_a_special_row_among_ordinary_ones(x, b, size, sign):
    """Weights of 0 are looked for only in a panel whose sums call for it."""
    rows, weights = np.zeros((40, 3)), np.ones((40, 3))
    rows[37], weights[37] = x, b
    sizes, signs = sx.logsumexp(rows, b=weights, return_sign=True)
    assert_allclose([sizes[36], sizes[37], signs[37]], [np.log(3), size, sign], rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_any_axes_and_layout_match_scipy(impl, layout, axis):
    rng = np.random.default_rng(0)
    x, b = laid_out(rng.standard_normal((6, 70, 19)), layout), rng.uniform(-1, 2, (70, 19))
    where = rng.random((6, 1, 19)) < 0.8
    options = {"axis": axis, "return_sign": True, "keepdims": True}
    results = impl.logsumexp(x, b=np.where(where, b, nan), where=where, **options)
    for result, expected in zip(
        results, scipy.special.logsumexp(x, b=b * where, **options), strict=True
    ):
        assert_allclose(result, expected, atol=1e-11, strict=True)


def test_types_and_shapes(impl):
    x = np.zeros((2, 3), np.float32)
    assert impl.logsumexp(x, b=0.5).dtype == np.float32
    assert impl.logsumexp(x, b=np.ones(3)).dtype == np.float64
    assert_allclose(impl.logsumexp(1.0, b=[[1, 1], [2, 2]]), 1 + np.log([2, 4]))
    assert impl.logsumexp(x - [[0], [inf]], return_sign=True)[1].tolist() == [1, 0]
    assert impl.logsumexp([], return_sign=True) == (-inf, 0)
    with pytest.raises(ValueError, match=r"x has shape \(2, 3\) and b has shape \(2,\)"):
        impl.logsumexp(x, b=[1, 2])
    with pytest.raises(TypeError, match="b has dtype complex"):
        impl.logsumexp(x, b=[1j] * 3)


def test_a_weight_of_one_changes_nothing(dtype):
    x = np.random.default_rng(0).uniform(-30, 0, (50, 9)).astype(dtype)
    x -= x.max(1, keepdims=True)
    assert_allclose(sx.logsumexp(x, b=1), sx.logsumexp(x), rtol=BOUND[dtype])
