"""entropy and kl_divergence."""

import mpmath
import numpy as np
import pytest
from layouts import BOUND, LAYOUTS, PATHS, every_path, laid_out, on_path, padded
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier


def exact(x, y, counts, temperature=1.0):
    """The entropy and the divergence of one row, whose entries are each repeated `counts` times."""
    with mpmath.workdps(80):
        p, q = ([mpmath.exp(mpmath.mpf(float(v)) / temperature) for v in row] for row in (x, y))
        counts = [int(count) for count in counts]
        p, q = (np.array(e) / mpmath.fdot(counts, e) for e in (p, q))
        return (
            float(-mpmath.fdot(counts * p, map(mpmath.log, p))),
            round(float(mpmath.fdot(counts * p, map(mpmath.log, p / q))), 70),
        )


def assert_within_bound(divergence, expected, dtype):
    """The bound that the docs give."""
    assert np.all(divergence >= 0)
    bound = BOUND[dtype]
    assert np.all(abs(divergence - expected) <= bound * (expected + np.sqrt(expected) / 4 + bound))


def hard_pairs(rng, n):
    """Flat, spread and confident rows, against others that are close, far, or shifted."""
    for x in (0.1 * rng.normal(size=n), rng.uniform(-20, 10, n), 25.0 * (np.arange(n) == 1)):
        for distance in (1e-5, 1.5e-3, 0.1, 1.0):
            for shift in (0, 0.5, -7, 1000):
                yield x, x + shift + distance * rng.normal(size=n)
        yield x, rng.uniform(-30, 0, n)


@pytest.mark.parametrize("temperature", [1.0, 1.7])
@pytest.mark.parametrize("length", [2, 7, 45, 1000, 40_001])
def test_hard_rows_against_mpmath(dtype, length, temperature):
    """Long rows repeat a few values, in runs and in turn, so that their rounding errors add up."""
    rng, n = np.random.default_rng(length), min(length, 7)
    x, y = np.array(list(hard_pairs(rng, n)), dtype).transpose(1, 0, 2)
    which = np.arange(length) % n
    entropies, divergences = np.transpose(
        [exact(p, q, np.bincount(which), temperature) for p, q in zip(x, y, strict=True)]
    )
    for columns in (which, np.sort(which)):
        for order in "CF":
            p, q = (np.array(each[:, columns], order=order) for each in (x, y))
            assert_allclose(sx.entropy(p, temperature=temperature), entropies, rtol=BOUND[dtype])
            assert_within_bound(sx.kl_divergence(p, q, temperature=temperature), divergences, dtype)


@pytest.mark.parametrize("shape", [(3000, 2), (500, 10), (50, 1000), (4, 50_257)])
@pytest.mark.parametrize("shift", [0, -10])
def test_a_divergence_of_a_millionth_keeps_three_digits_in_float32(shape, shift):
    rng = np.random.default_rng(0)
    x, change = 3 * rng.standard_normal(shape), rng.standard_normal(shape)
    change *= 1e-3 * np.sqrt(1e-6 / reference.kl_divergence(x, x + 1e-3 * change))[:, None]
    x, y = np.float32(x), np.float32(x + change + shift)
    expected = reference.kl_divergence(np.float64(x), y)
    assert_allclose(np.median(expected), 1e-6, rtol=0.01)
    assert_allclose(sx.kl_divergence(x, y), expected, rtol=5e-4)


@pytest.mark.parametrize("shape", [(100, 3), (40, 70), (3, 50_003)])
@pytest.mark.parametrize("axis", [0, 1])
def test_equal_rows_give_exactly_zero(impl, dtype, shape, axis):
    x = 10 * np.random.default_rng(0).standard_normal(shape, dtype)
    x.flat[::7] = -inf
    assert not impl.kl_divergence(x, x.copy(), axis, temperature=0.7).any()


def test_known_values(impl):
    assert_allclose(impl.entropy([0.0, -40.0]), 41 * np.exp(-40), rtol=1e-14)
    assert_allclose(impl.entropy(np.zeros((4, 5), int), None), np.log(20), rtol=1e-14)
    divergence = impl.kl_divergence(np.log([0.5, 0.5]), np.log([0.9, 0.1]))
    assert_allclose(divergence, np.log(5 / 3), rtol=1e-14)
    assert_allclose(impl.kl_divergence([0, -40], [0, -41]), np.exp(-41), rtol=1e-13)
    assert impl.entropy(3.0) == impl.kl_divergence(3.0, 1.0) == 0


TWO, THREE = np.log(2), np.log(3)
SPECIAL = [  # p's logits, q's logits, entropy, divergence
    ([0, -inf, 0], [0, 0, 0], TWO, THREE - TWO),
    ([0, -inf, 0], [5, -inf, 5], TWO, 0),
    ([0, 0, 0], [0, -inf, 0], THREE, inf),
    ([0, -1e4, 0], [0, -inf, 0], TWO, inf),
    ([0, -1e30, 0], [0, -1e9, 0], TWO, 0),
    ([0, -inf, -inf], [-1e4, 0, 0], 0, 1e4 + TWO),
    ([-inf, -inf, -inf], [0, 0, 0], 0, 0),
    ([-inf, -inf, -inf], [-inf, -inf, -inf], 0, 0),
    ([0, 0, 0], [-inf, -inf, -inf], THREE, inf),
    ([inf, 0, inf], [0, -inf, 0], TWO, 0),
    ([inf, 0, 0], [inf, 0, inf], 0, TWO),
    ([0, 0, 0], [inf, 0, 0], THREE, inf),
    ([0, nan, 0], [0, 0, -inf], nan, nan),
    ([0, 0, 0], [nan, -inf, 0], THREE, nan),
    ([-inf, -inf, -inf], [0, 0, nan], 0, nan),
]


@every_path
def test_special_values_on_every_path(impl, dtype, path):
    p, q, entropies, divergences = (np.array(each, dtype) for each in zip(*SPECIAL, strict=True))
    for results, _ in on_path(path, p, impl.entropy):
        assert_allclose(results, entropies, rtol=BOUND[dtype])

    for x, y in zip(padded(path, p), padded(path, q), strict=True):
        singly = PATHS[path][2]
        results = list(map(impl.kl_divergence, x, y)) if singly else impl.kl_divergence(x, y)
        assert_allclose(results, divergences, rtol=BOUND[dtype], atol=BOUND[dtype] ** 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kinds", ["f2 f4", "f4 f4", "f4 f8", "i1 f4"])
def test_any_axes_layout_and_type(layout, kinds):
    rng = np.random.default_rng(0)
    x, y = ((3 * rng.standard_normal((6, 70, 19))).astype(kind) for kind in kinds.split())
    x = laid_out(x, layout)
    for axis in (0, 1, 2, (0, 2), None):
        for options in ({}, {"temperature": 2.5, "where": rng.random((70, 19)) < 0.7}):
            for name, arrays in (("entropy", [x]), ("kl_divergence", [x, y])):
                expected = getattr(reference, name)(*arrays, axis, **options)
                result, bound = (
                    getattr(sx, name)(*arrays, axis, **options),
                    BOUND[expected.dtype.name],
                )
                assert_allclose(result, expected, rtol=3 * bound, atol=bound, strict=True)


def test_match_pytorch(impl, torch):
    x, y = torch.tensor(np.random.default_rng(0).standard_normal((2, 9, 50)))
    p, q = (torch.distributions.Categorical(logits=each / 0.7) for each in (x, y))
    assert_allclose(impl.entropy(x, temperature=0.7), p.entropy(), rtol=1e-13)
    expected = torch.distributions.kl_divergence(p, q)
    assert_allclose(impl.kl_divergence(x, y, temperature=0.7), expected, rtol=1e-13)


def test_rows_broadcast_and_either_mask_hides_both(impl):
    x = np.random.default_rng(0).standard_normal((4, 5))
    assert_array_equal(impl.kl_divergence(x[0], x), impl.kl_divergence(x[[0] * 4], x))
    masked, expected = (
        np.ma.array(x[0], mask=[1, 0, 0, 0, 0]),
        impl.kl_divergence(x[:, 2:], x[0, 2:]),
    )
    assert_allclose(impl.kl_divergence(x, masked, where=np.arange(5) != 1), expected, atol=1e-15)
    with pytest.raises(ValueError, match=r"p_logits has shape \(4, 5\) and q_logits has shape \(4"):
        impl.kl_divergence(x, x[:, 0])


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0,)])
def test_empty(impl, shape):
    x = np.zeros(shape)
    for result in (impl.entropy(x), impl.kl_divergence(x, x)):
        assert_array_equal(result, np.zeros(shape[:-1]), strict=True)
