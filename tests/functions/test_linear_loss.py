import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import BOUND, LAYOUTS, laid_out
from numpy.testing import assert_allclose

import softmax_ext as sx
from softmax_ext import reference
from softmax_ext._functions import linear_loss

pytestmark = pytest.mark.every_tier


def assert_same(result, expected):
    for got, wanted in zip(result, expected, strict=True):
        if wanted is None:
            assert got is None
        else:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert_allclose(
                got,
                wanted,
                atol=20 * BOUND[got.dtype.name] * (np.abs(wanted).max(initial=0) + 0.01),
            )


def test_matches_autograd(impl, torch):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((70, 9)), rng.standard_normal((5, 9)), rng.standard_normal(5)
    labels = rng.integers(5, size=70)
    X, coef, intercept = (torch.tensor(a, requires_grad=True) for a in arrays)
    loss = torch.nn.functional.cross_entropy(X @ coef.T + intercept, torch.tensor(labels))
    loss.backward()
    result = impl.linear_cross_entropy(*arrays[:2], labels, intercept=arrays[2], grad_X=True)
    assert_same(result, [t.detach().numpy() for t in (loss, coef.grad, intercept.grad, X.grad)])


@pytest.mark.parametrize("leading", [(), (4, 6), (2, 1, 3), (0, 2)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("as_table", [False, True])
def test_leading_axes_are_those_of_cross_entropy(impl, leading, order, as_table):
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((*leading, 9)), rng.standard_normal((5, 9))
    target = rng.random((*leading, 5)) if as_table else rng.integers(-1, 5, size=leading)
    X, target, weights = (np.asarray(a, order=order) for a in (X, target, rng.random(leading)))
    for reduction in "mean", "none":
        options = {"sample_weight": weights, "label_smoothing": 0.1, "ignore_index": -1}
        options["reduction"] = reduction
        loss, grad = reference.cross_entropy_grad(X @ coef.T + coef[:, 0], target, **options)
        rows = grad.reshape(-1, 5)
        assert_same(
            impl.linear_cross_entropy(
                X, coef, target, intercept=coef[:, 0], grad_X=True, **options
            ),
            (loss, rows.T @ X.reshape(-1, 9), rows.sum(axis=0), grad @ coef),
        )


@pytest.mark.parametrize("large", [False, True])
@settings(max_examples=250)
@given(data=st.data())
def test_any_shape_storage_and_options_match_the_reference(large, data):
    draw, layouts = data.draw, st.sampled_from(LAYOUTS)
    n = draw(st.sampled_from([1, 3, 16, 63, 65, 700]))
    d = draw(st.sampled_from([1, 4, 15, 16, 17, 70, 300]))
    k = draw(st.sampled_from([2, 3, 7, 17, 110]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    X = (3 * rng.standard_normal((n, d))).astype(draw(st.sampled_from(["f4", "f8", "f2", "i2"])))
    if X.dtype != "f2" and draw(st.booleans()):
        form = draw(
            st.sampled_from(
                [scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array]
            )
        )
        X = form(X * (rng.random((n, d)) < 0.1))
    else:
        X = laid_out(X, draw(layouts))
    coef = rng.standard_normal((k, d)) / d**0.5
    coef = laid_out(
        coef.astype(draw(st.sampled_from(["f4", "f8"]))), draw(st.sampled_from(LAYOUTS[:-1]))
    )
    target = draw(st.sampled_from([rng.integers(-1, k, size=n), rng.poisson(0.5, (n, k))]))
    options = {
        "intercept": draw(st.sampled_from([None, rng.standard_normal(2 * k)[::2]])),
        "grad_coef": draw(st.booleans()),
        "grad_X": draw(st.booleans()),
        "class_weight": draw(st.sampled_from([None, rng.random(k)])),
        "sample_weight": draw(st.sampled_from([None, rng.integers(3, size=n)])),
        "label_smoothing": draw(st.sampled_from([0.0, 0.1])),
        "reduction": draw(st.sampled_from(["mean", "sum", "none"])),
        "ignore_index": -1,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear_loss, "LARGE_LAYER", 0 if large else np.inf)
        result = sx.linear_cross_entropy(X, coef, target, **options)
    assert_same(result, reference.linear_cross_entropy(X, coef, target, **options))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_and_repeated_sparse_entries(index_type):
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_array(
        (rng.random(90_000), rng.integers(2000, size=90_000), np.arange(301) * 300)
    )
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    before, coef, labels = (
        X.indices.copy(),
        rng.standard_normal((20, 2000)),
        rng.integers(20, size=300),
    )
    assert_same(
        sx.linear_cross_entropy(X, coef, labels),
        reference.linear_cross_entropy(X.toarray(), coef, labels),
    )
    assert (X.indices == before).all()
    X.indices[5] = 2000
    with pytest.raises(ValueError, match="corrupt sparse"):
        sx.linear_cross_entropy(X, coef, labels)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_classes", [3, 9000])
def test_an_ignored_row_of_nan_adds_nothing(form, n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20, 99)) * (rng.random((20, 99)) < 0.1)
    coef, labels = rng.standard_normal((n_classes, 99)), rng.integers(3, size=20)
    labels[4] = -100
    expected = sx.linear_cross_entropy(X, coef, labels)
    X[4, :3] = np.nan
    assert_same(sx.linear_cross_entropy(form(X), coef, labels), expected)


def test_the_logit_matrix_never_exists():
    X, coef = np.ones((20_000, 2), np.float32), np.ones((2000, 2), np.float32)
    tracemalloc.start()
    result = sx.linear_cross_entropy(X, coef, np.zeros(len(X), int), grad_X=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result.loss, np.log(2000), rtol=1e-6)
    assert peak < 4 * len(X) * len(coef) / 3


def test_empty_and_mismatched_layers(impl):
    assert impl.linear_cross_entropy(np.zeros((0, 4)), np.ones((3, 4)), []).loss == 0
    assert_allclose(
        impl.linear_cross_entropy(np.zeros((2, 0)), np.ones((3, 0)), [0, 1]).loss, np.log(3)
    )
    with pytest.raises(ValueError, match=r"coef must have shape \(classes, 4\)"):
        impl.linear_cross_entropy(np.zeros((2, 4)), np.ones((4, 3)), [0, 1])
    with pytest.raises(ValueError, match=r"need class indices of shape \(2, 3\)"):
        impl.linear_cross_entropy(np.zeros((2, 3, 4)), np.ones((5, 4)), np.zeros(6, int))
    with pytest.raises(ValueError, match="intercept must have shape"):
        impl.linear_cross_entropy(np.zeros((2, 4)), np.ones((3, 4)), [0, 1], intercept=[0, 0])
