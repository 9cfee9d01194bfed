"""cross_entropy, its gradient, nll_loss and one_hot."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import BOUND, LAYOUTS, laid_out
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log_probabilities

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier

SHAPES = [(40, 3), (21, 70), (3, 20_000)]


@pytest.mark.parametrize("shape", [*SHAPES, (5, 4, 33)])
def test_matches_pytorch(impl, torch, dtype, shape):
    rng = np.random.default_rng(0)
    x = (3 * rng.standard_normal(shape)).astype(dtype)
    labels = rng.integers(shape[1], size=shape[:1] + shape[2:])
    labels.flat[1] = -100
    for weight, smoothing, reduction in itertools.product(
        [None, rng.random(shape[1])], [0.0, 0.2], ["mean", "sum", "none"]
    ):
        tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        expected = torch.nn.functional.cross_entropy(
            tensor, torch.tensor(labels), None if weight is None else torch.tensor(weight),
            label_smoothing=smoothing, reduction=reduction,
        )  # fmt: skip
        expected.sum().backward()
        options = {"class_weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        loss, grad = impl.cross_entropy_grad(x, labels, axis=1, **options)
        assert loss.dtype == grad.dtype == dtype
        assert_allclose(loss, expected.detach(), rtol=10 * BOUND[dtype])
        assert_allclose(grad, tensor.grad, atol=BOUND[dtype] * float(tensor.grad.abs().max()))
        assert_array_equal(impl.cross_entropy(x, labels, axis=1, **options), loss)
        by_parts = impl.nll_loss(impl.log_softmax(x, 1), labels, axis=1, **options)
        assert_allclose(by_parts, loss, rtol=BOUND[dtype])


@pytest.mark.parametrize("shape", [*SHAPES, (200_000, 4)])
def test_losses_keep_their_relative_accuracy(dtype, shape):
    """Even those of confident, correct rows, which a difference of logs would round to 0."""
    rng = np.random.default_rng(0)
    x, rows = rng.uniform(-30, -20, shape).astype(dtype), np.arange(shape[0])
    labels = rng.integers(shape[1], size=shape[0])
    x[rows, labels] = 0
    log_p = log_probabilities(x.astype(np.longdouble))[rows, labels]
    for target in (labels, sx.one_hot(labels, shape[1])):
        losses, grad = sx.cross_entropy_grad(x, target, reduction="none")
        assert_allclose(losses, -log_p, rtol=BOUND[dtype])
        assert_allclose(grad[rows, labels], np.expm1(log_p), rtol=BOUND[dtype])
        assert_allclose(sx.cross_entropy(x, target), -log_p.mean(), rtol=BOUND[dtype])


@settings(max_examples=400)
@given(st.data())
def test_any_mixture_of_options_matches_the_reference(data):
    draw = data.draw
    shape = draw(st.lists(st.sampled_from([2, 3, 16, 17, 45]), min_size=1, max_size=3))
    axis = draw(st.integers(0, len(shape) - 1))
    shape[axis] = draw(st.sampled_from([shape[axis]] * 5 + [9001] * (len(shape) < 3)))
    rows, layouts = shape[:axis] + shape[axis + 1 :], st.sampled_from(LAYOUTS)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    x = 3 * rng.standard_normal(shape)
    if draw(st.booleans()):
        x.flat[rng.integers(x.size, size=2)] = rng.choice([inf, -inf, nan], 2)
    x = laid_out(x.astype(draw(st.sampled_from(["f4", "f8", "f2"]))), draw(layouts))
    if draw(st.booleans()):
        target = laid_out(
            rng.poisson(0.7, shape).astype(draw(st.sampled_from(["f4", "f8"]))), draw(layouts)
        )
    else:
        target = np.asarray(
            rng.integers(-1, shape[axis], size=rows), draw(st.sampled_from(["i8", "i2", "f4"]))
        )
    options = {
        "axis": axis,
        "ignore_index": -1,
        "class_weight": draw(st.sampled_from([None, rng.random(shape[axis])])),
        "sample_weight": draw(st.sampled_from([None, rng.integers(3, size=rows)])),
        "label_smoothing": draw(st.sampled_from([0.0, 0.1, 1.0])),
        "reduction": draw(st.sampled_from(["mean", "sum", "none"])),
    }
    bound = 10 * BOUND["float64" if x.itemsize == 8 else "float32"]
    if np.isfinite(x).all():
        assert_allclose(
            sx.nll_loss(-abs(x), target, **options),
            reference.nll_loss(-abs(x), target, **options),
            rtol=bound,
        )
    options["temperature"] = draw(st.sampled_from([1.0, 1.7]))
    expected_loss, expected = reference.cross_entropy_grad(x, target, **options)
    loss, grad = sx.cross_entropy_grad(x, target, **options)
    assert_allclose(loss, expected_loss, rtol=bound)
    assert_allclose(
        grad, expected, atol=bound * np.abs(np.nan_to_num(expected)).max() + bound / 100
    )


def test_known_values(impl):
    assert_allclose(impl.cross_entropy(np.float32([[1e8, 1e8]]), [0]), np.log(2), rtol=1e-6)
    assert impl.cross_entropy([[-inf, 0.0]], [[0.0, 1.0]]) == 0
    assert impl.cross_entropy([[-inf, -inf]], [0]) == inf
    assert_allclose(impl.cross_entropy([0.0, 0.0], 1), np.log(2))
    loss = impl.cross_entropy(
        [[1, 2], [3, 0.4]], [-100, 1], class_weight=[0.2, 0.3], label_smoothing=0.1
    )
    assert_allclose(loss, 2.540450613768209, rtol=1e-14)
    assert impl.cross_entropy(np.zeros((0, 3)), np.zeros(0, int)) == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_ignored_rows_add_nothing_whatever_they_hold(impl, shape):
    x, labels = np.zeros(shape), np.ones(shape[0], int)
    x[0], x[1, 0], labels[:2] = nan, inf, -100
    loss, grad = impl.cross_entropy_grad(x, labels, label_smoothing=0.1)
    assert_allclose(loss, np.log(shape[1]))
    assert not grad[:2].any() and np.isfinite(grad).all()
    loss, grad = impl.cross_entropy_grad(x, np.full(shape[0], -100))
    assert loss == 0 and not grad.any()


@pytest.mark.parametrize("shape", SHAPES)
def test_spellings_of_the_same_target_agree(dtype, shape):
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal(shape).astype(dtype), rng.integers(shape[1], size=shape[0])
    options = {"class_weight": rng.random(shape[1]), "label_smoothing": 0.1}
    expected_loss, expected = sx.cross_entropy_grad(x, labels, **options)
    table = sx.one_hot(labels, shape[1], dtype=np.uint8)
    for target in (labels[:, None], labels.astype(float), labels.tolist(), table, 3.0 * table):
        loss, grad = sx.cross_entropy_grad(x, target, **options)
        assert_allclose(loss, expected_loss, rtol=BOUND[dtype])
        assert_allclose(grad, expected, atol=BOUND[dtype])


@pytest.mark.parametrize("shape", SHAPES)
def test_gradient_may_replace_the_logits_or_the_target(shape):
    x, table = np.random.default_rng(0).random((2, *shape))
    expected_loss, expected = sx.cross_entropy_grad(x, table)
    for replaced in (0, 1):
        arrays = [x.copy(), table.copy()]
        loss, grad = sx.cross_entropy_grad(*arrays, out=arrays[replaced])
        assert grad is arrays[replaced] and loss == expected_loss
        assert_array_equal(grad, expected)


@pytest.mark.parametrize("unit", [1e-60, 1e15, 1e60])
@pytest.mark.parametrize("name", ["class_weight", "sample_weight"])
def test_the_unit_of_the_weights_does_not_matter(impl, unit, name):
    x, weights, labels = np.eye(3, dtype=np.float32), np.arange(3.0), [0, 2, 2]
    for target in (labels, sx.one_hot(labels)):
        expected = impl.cross_entropy(x, target, **{name: weights})
        assert_allclose(
            impl.cross_entropy(x, target, **{name: unit * weights}), expected, rtol=1e-6
        )
        small, large = (
            impl.cross_entropy(np.eye(3), target, reduction="sum", **{name: k * weights})
            for k in (1, unit)
        )
        assert_allclose(large, unit * small)


def test_gradient_matches_finite_differences(impl):
    x, direction, table = np.random.default_rng(0).random((3, 9, 5))
    options = {"temperature": 0.5, "label_smoothing": 0.3, "sample_weight": np.arange(9)}
    up, down = (impl.cross_entropy(x + h * direction, table, **options) for h in (1e-6, -1e-6))
    grad = impl.cross_entropy_grad(x, table, **options)[1]
    assert_allclose((grad * direction).sum(), (up - down) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.array([0, 3])}, "target has 3 at position 1, which is out of range"),
        ({"target": [-1, 0]}, "target has -1 at position 0"),
        ({"target": [0, 1.5]}, "whole class indices, but has 1.5 at position 1"),
        ({"target": [0, nan]}, "has nan at position 1"),
        ({"target": [[1, 0, 0], [0, -0.5, 1]]}, r"has -0.5 at position \(1, 1\)"),
        ({"target": [[1, 0, 0], [0, inf, 1]]}, r"has inf at position \(1, 1\)"),
        ({"target": [0, 1, 2]}, "target has shape"),
        ({"class_weight": [1, 1]}, "class_weight must have shape"),
        ({"sample_weight": [1, -2]}, "sample_weight .* has -2.0 at position 1"),
        ({"label_smoothing": 1.5}, "label_smoothing"),
        ({"reduction": "avg"}, "reduction"),
        ({"logits": np.zeros((2, 1))}, "single class"),
        ({"logits": np.zeros(2)}, "binary loss"),
        ({"logits": np.zeros(2), "target": [True, False]}, "binary loss"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(impl, options, message):
    options = {"logits": np.zeros((2, 3)), "target": [0, 1]} | options
    out = np.full_like(options["logits"], 7)
    for given_out in (None, out):
        with pytest.raises(ValueError, match=message):
            impl.cross_entropy_grad(**options, out=given_out)
    assert (out == 7).all()


def test_one_hot(impl):
    labels = np.random.default_rng(0).integers(7, size=(5000, 3))
    for kind in (bool, np.int16, np.float32, np.float64):
        assert_array_equal(
            impl.one_hot(labels, dtype=kind), np.eye(7, dtype=kind)[labels], strict=True
        )
    assert_array_equal(impl.one_hot([[1.0], [0.0]], 3), [[0, 1, 0], [1, 0, 0]])
    assert impl.one_hot(2).tolist() == [0, 0, 1]
    assert impl.one_hot([], 4).shape == (0, 4)
    for bad in ([-100], [3], [0.5], [-(2**63)]):
        with pytest.raises(ValueError, match=r"labels .* position 0"):
            impl.one_hot(bad, 3)


@pytest.mark.parametrize("labels", [["cat", "dog"], np.array(["cat", "dog"], object)])
def test_text_labels_are_told_how_to_become_indices(impl, labels):
    for call in (impl.one_hot, lambda labels: impl.cross_entropy(np.zeros((2, 2)), labels)):
        with pytest.raises(TypeError, match=r"np.unique\(labels, return_inverse=True\)"):
            call(labels)


def test_a_one_hot_row_for_one_sample(impl):
    logits = [2.0, 1.0, 0.1]
    with pytest.raises(ValueError, match=r"one-hot row.*np.asarray\(target, float\)"):
        impl.cross_entropy(logits, [0, 1, 0])
    assert_allclose(impl.cross_entropy(logits, [0.0, 1.0, 0.0]), impl.cross_entropy(logits, 1))


@pytest.mark.parametrize("y", [[0.2, 0.9, 0.5], [0, 1, 1], [False, True, True]])
def test_the_recipe_for_binary_cross_entropy(impl, y):
    z, y = np.array([-30.0, 0.4, 2.0]), np.array(y)
    logits = np.stack([np.zeros_like(z), z], axis=-1)
    assert_allclose(
        impl.cross_entropy(logits, np.stack([1 - y, y], axis=-1)),
        np.mean(np.logaddexp(0, z) - y * z),
    )
    with pytest.raises(ValueError, match=r"np.stack\(\[1 - y, y\]"):
        impl.cross_entropy(logits, [0.2, 0.9, 0.5])
