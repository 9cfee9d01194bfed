"""bfloat16 is read where it lies, and gives what its values give as float32."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.special
from layouts import LAYOUTS, laid_out
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import softmax_ext as sx


@pytest.fixture(params=["ml_dtypes", "torch", "jax"])
def held(request):
    """Hands an array of bfloat16 to one of the libraries that have the type."""
    if request.param == "ml_dtypes":
        return np.asarray
    library = pytest.importorskip(request.param)
    if request.param == "jax":
        return library.numpy.asarray
    return lambda array: library.from_numpy(array.view(np.int16)).view(library.bfloat16)


def problem(n_rows=300, n_features=20, n_classes=3):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    X = rng.standard_normal((n_rows, n_features)) + rng.random((n_classes, n_features))[y]
    return X.astype(bfloat16), y


@pytest.mark.every_tier
@pytest.mark.parametrize("step", [1, -1])
def test_every_value_is_read_exactly(impl, step):
    x = np.arange(2**16, dtype=np.uint16).view(bfloat16)[::step, None]
    expected = x[:, 0].astype(np.float32)
    normal = ~(np.abs(expected) < np.finfo(np.float32).tiny)  # the rest are flushed to 0
    assert_array_equal(impl.logsumexp(x)[normal], expected[normal], strict=True)


@pytest.mark.every_tier
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 3, 8, 15, 16, 17, 70])
def test_any_layout_and_width_matches_scipy(layout, width):
    x = laid_out(problem(37, width)[0], layout)
    wide = x.astype(float)
    for axis in 0, 1:
        assert_allclose(sx.softmax(x, axis), scipy.special.softmax(wide, axis), rtol=2e-6)
    in_float64 = sx.softmax_backward(np.ones(x.shape), x)
    assert_allclose(in_float64, wide * (1 - wide.sum(1, keepdims=True)), atol=1e-12)


@pytest.mark.every_tier
@pytest.mark.parametrize("n_classes", [3, 5000], ids=["small layer", "large layer"])
def test_every_argument_of_the_functions(impl, held, n_classes):
    x, labels = problem(40, 20)
    coef, ignored = problem(n_classes, 20)[0], np.where(labels == 2, -100, labels)
    table = np.abs(problem(40, n_classes)[0])

    def stepped(grad):
        param = np.ones(x.shape, np.float32)
        impl.sgd_step(param, grad, 0.5)
        return param

    for call in [
        lambda f: impl.softmax(f(x), where=x > 0),
        lambda f: impl.log_softmax(f(x), 0, out=np.empty(x.shape, np.float32)),
        lambda f: impl.entropy(f(x)) + impl.kl_divergence(f(x), f(x[0])),
        lambda f: impl.top_k(f(x), 3)[0],
        lambda f: impl.logsumexp(f(x), b=f(abs(x))),
        lambda f: impl.log_softmax_backward(f(x), f(-abs(x))),
        lambda f: impl.softmax_backward(f(x), f(abs(x)), where=x > -1),
        lambda f: impl.logsumexp(f(x), b=f(abs(x))),
        lambda f: impl.logsumexp(f(x), return_sign=True)[0],
        lambda f: impl.entropy(f(x)),
        lambda f: impl.kl_divergence(f(x), f(-x)),
        lambda f: impl.top_k(f(x), 2)[0],
        lambda f: impl.cross_entropy_grad(f(x), f(abs(x)), label_smoothing=0.1)[1],
        lambda f: impl.cross_entropy(f(x[0]), f(abs(x[1])), class_weight=f(abs(x[2]))),
        lambda f: impl.nll_loss(f(x), f(labels.astype(bfloat16)), sample_weight=f(abs(x[:, 0]))),
        lambda f: impl.linear_cross_entropy(f(x), f(coef), ignored, grad_X=True).grad_X,
        lambda f: impl.linear_cross_entropy(f(x), f(coef), f(table), intercept=f(table[0]))[1],
        lambda f: stepped(f(x)),
    ]:
        expected = call(lambda array: array.astype(np.float32))
        assert_allclose(call(held), expected, rtol=1e-5, atol=1e-6, strict=True)


def test_one_hot_can_give_it(impl):
    assert_array_equal(impl.one_hot([1, 0], dtype=bfloat16), np.eye(2, dtype=bfloat16)[::-1])


@pytest.mark.parametrize("shape", [(300, 20, 3), (300, 20, 2), (30, 900, 3)])
def test_a_fit_reaches_scikit_learns_optimum(held, shape):
    X, y = problem(*shape)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X.astype(float), y)
    ours = sx.SoftmaxRegression(tol=1e-12).fit(held(X), y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    probabilities = pickle.loads(pickle.dumps(ours)).predict_proba(held(X))
    assert probabilities.dtype == np.float32
    assert_allclose(probabilities, theirs.predict_proba(X.astype(float)), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        sx.SoftmaxRegression(0.1, l1_ratio=1, tol=1e-10),
        sx.SoftmaxRegressionCV([0.01, 0.1, 10], scoring="balanced_accuracy", tol=1e-10),
        sx.SoftmaxSGD(epochs=3, random_state=0),
    ],
    ids=["L1", "search", "SGD"],
)
def test_estimators_take_it_for_X_y_and_weights(held, model):
    X, y = problem()
    weights = np.abs(X[:, 0])
    for target in y.astype(bfloat16), sx.one_hot(y, dtype=bfloat16):
        arrays = X, target, weights
        wide = [array.astype(np.float32) for array in arrays]
        expected = model.fit(*wide).coef_.copy(), model.loss(*wide)
        assert_allclose(model.fit(*map(held, arrays)).coef_, expected[0], atol=1e-4)
        assert_allclose(model.loss(*map(held, arrays)), expected[1], rtol=1e-4)


def test_summary_allows_for_its_rounding(held):
    X, y = problem(n_features=4)
    model, wide = sx.SoftmaxRegression(np.inf), X.astype(np.float32)
    expected = sx.summary(model.fit(wide, y), wide, y).std_err
    assert_allclose(sx.summary(model, held(X), y).std_err, expected, rtol=1e-6)
    X[:, 3] = wide[:, 0] / 3 + wide[:, 1]
    with pytest.raises(ValueError, match="collinear"):
        sx.summary(model.fit(held(X), y), held(X), y)


def test_maps_frames_and_dask_arrays(tmp_path):
    X, y = problem()
    model = sx.SoftmaxRegression(tol=1e-12)
    expected = model.fit(X.astype(float), y).predict_proba(X)
    X.tofile(tmp_path / "X")
    mapped = np.memmap(tmp_path / "X", bfloat16, "r", shape=X.shape)
    for given in mapped, pd.DataFrame(X), da.from_array(X, (100, -1)):
        assert_allclose(model.fit(given, y).predict_proba(given), expected, atol=1e-5)


def test_it_is_not_copied(held):
    X, y = problem(4000, 500)
    given, model = held(X), sx.SoftmaxSGD(0.01, epochs=1)
    model.fit(X[:50], y[:50])
    tracemalloc.start()
    sx.logsumexp(given)
    sx.linear_cross_entropy(given, X[:3], y)
    model.fit(given, y).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_bad_input_is_named(held):
    X, y = problem()
    with pytest.raises(ValueError, match="Expected 2D array"):
        sx.SoftmaxRegression().fit(held(X[:, 0]), y)
    with pytest.raises(ValueError, match="target must be finite and not negative"):
        sx.cross_entropy(X, held(X))
    with pytest.raises(TypeError, match="param"):
        sx.sgd_step(held(X), X, 0.1)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        sx.SoftmaxRegression().fit(held(X), y)


def test_other_types_of_two_bytes_are_refused():
    with pytest.raises(TypeError, match="convert it"):
        sx.softmax(np.zeros(3, "V2"))


def test_a_tensor_that_needs_a_gradient_is_refused_as_any_other_is(torch):
    with pytest.raises(RuntimeError, match="detach"):
        sx.softmax(torch.zeros(3, dtype=torch.bfloat16, requires_grad=True))


def test_neither_library_is_imported(python):
    code = """
        import sys
        import softmax_ext as sx
        sx.softmax([1, 2])
        print({"ml_dtypes", "torch", "jax"} & set(sys.modules))
    """
    assert python(code).strip() == "set()"
