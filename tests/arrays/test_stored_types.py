"""The kernels read each type as NumPy does, and refuse one that they do not know."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from booleans import with_loud_trues
from layouts import LAYOUTS, laid_out
from numpy.testing import assert_allclose, assert_array_equal

import softmax_ext as sx
from softmax_ext._compiled import FLOAT64, functions

pytestmark = pytest.mark.every_tier


@pytest.mark.parametrize("layout", LAYOUTS[:5])
@pytest.mark.parametrize("shape", [(40, 3), (5, 300)])
def test_true_is_any_byte_but_zero(impl, layout, shape):
    rng = np.random.default_rng(0)
    mask, x = rng.random(shape) < 0.6, rng.standard_normal(shape)
    coef, labels = rng.standard_normal((2, shape[1])), np.arange(shape[0]) % 2
    loud = laid_out(with_loud_trues(mask).view(np.uint8), layout).view(bool)
    for call in [
        lambda b: impl.softmax(b),
        lambda b: impl.logsumexp(b, axis=0),
        lambda b: impl.log_softmax_backward(b, x),
        lambda b: impl.cross_entropy_grad(x, b, label_smoothing=0.1)[1],
        lambda b: impl.cross_entropy(x, labels, sample_weight=b[:, 0], class_weight=b[0]),
        lambda b: impl.nll_loss(b, labels),
        lambda b: impl.linear_cross_entropy(b, coef, labels).grad_coef,
        lambda b: impl.linear_cross_entropy(scipy.sparse.csr_array(b), coef, labels).loss,
        lambda b: impl.linear_cross_entropy(x, b[:2], labels, intercept=b[0, :2]).loss,
    ]:
        assert_allclose(call(loud), call(1.0 * mask), atol=1e-12)
    assert_array_equal(impl.softmax(x, where=loud), impl.softmax(x, where=mask))
    assert_array_equal(impl.one_hot(loud, 2), np.eye(2)[1 * mask])


@pytest.mark.parametrize("code", np.typecodes["AllInteger"] + "efd")
def test_every_type_is_read_with_its_own_sign_and_size(code):
    limits = np.iinfo(code) if np.dtype(code).kind in "iu" else np.finfo(code)
    x = np.array([[limits.min], [limits.max], [3]], code)
    assert_array_equal(sx.logsumexp(x), x[:, 0].astype(float))


def test_long_double_is_float64_or_is_refused(impl):
    x = np.array([1, 2, 4], np.longdouble)
    if x.itemsize > 8:
        with pytest.raises(TypeError, match="convert it"):
            impl.softmax(x)
        return
    expected = scipy.special.softmax([1.0, 2, 4])
    assert_allclose(impl.softmax(x, out=np.zeros_like(x)), expected)
    impl.sgd_step(x, x.copy(), 0.5)
    assert_array_equal(x, [0.5, 1, 2])


@pytest.mark.parametrize("code", ["c8", "m8[s]", "S8", "O"])
def test_a_kernel_refuses_an_unknown_type(code):
    with pytest.raises(TypeError, match="cannot read"):
        functions[FLOAT64].logsumexp(np.zeros(3, code), 0, False)
