"""Contiguous rows of under 16 entries have code for each length, and a last tile of their own."""

import numpy as np
import pytest
from layouts import BOUND
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier


@pytest.mark.parametrize("length", range(2, 17))
@pytest.mark.parametrize("n_rows", [5, 64, 301])
def test_every_length_matches_the_twin_and_writes_only_its_own_rows(dtype, length, n_rows):
    rng = np.random.default_rng(length)
    x = rng.uniform(-15, 15, (n_rows, length)).astype(dtype)
    x[-1], x[-2, 0], x[-3, -1], x[-4, 0] = -inf, inf, nan, -inf
    labels = rng.integers(-1, length, n_rows)
    losses = {"ignore_index": -1, "reduction": "none", "class_weight": rng.random(length)}
    calls = {
        "softmax": {"temperature": 1.3},
        "log_softmax": {"temperature": 1.3},
        "cross_entropy_grad": {"target": labels, "temperature": 1.3, **losses},
    }
    for name, options in calls.items():
        memory = np.vstack([x, np.full((20, length), 7, dtype)])
        results = getattr(sx, name)(memory[:n_rows], out=memory[:n_rows], **options)
        for result, expected in zip(results, getattr(reference, name)(x, **options), strict=True):
            assert_allclose(result, expected, rtol=BOUND[dtype], atol=BOUND["float64"])
        assert_array_equal(memory[n_rows:], 7)
    assert_allclose(sx.logsumexp(x), reference.logsumexp(x), atol=15 * BOUND[dtype])
    expected = reference.cross_entropy(x, labels, **losses)
    assert_allclose(sx.cross_entropy(x, labels, **losses), expected, rtol=BOUND[dtype])
