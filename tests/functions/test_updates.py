import numpy as np
import pytest
from layouts import BOUND, LAYOUTS, laid_out
from numpy.testing import assert_allclose

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.1}),
]


def take_steps(impl, name, options, param, grads, state):
    for step, grad in enumerate(grads, 1):
        if name == "SGD":
            velocity = state[0] if "momentum" in options else None
            impl.sgd_step(param, grad, 0.05, velocity=velocity, **options)
        else:
            impl.adam_step(param, grad, *state, step, 0.05, decoupled=name == "AdamW", **options)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_follows_torch_optim(impl, torch, dtype, name, options):
    param, *grads = np.random.default_rng(0).standard_normal((11, 7, 19)).astype(dtype)
    tensor = torch.tensor(param)
    optimizer = getattr(torch.optim, name)([tensor], lr=0.05, **options)
    for grad in grads:
        tensor.grad = torch.tensor(grad)
        optimizer.step()
    take_steps(impl, name, options, param, grads, np.zeros((2, 7, 19), dtype))
    assert_allclose(param, tensor, atol=BOUND[dtype])


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize("layout", LAYOUTS[:6])
def test_any_layout_is_updated_in_place(name, options, layout):
    start, *grads = np.random.default_rng(0).standard_normal((4, 130, 171))
    expected, param = start.copy(), laid_out(start, layout)
    take_steps(reference, name, options, expected, grads, np.zeros((2, *start.shape)))
    state = [laid_out(np.zeros_like(start), each) for each in (layout, "C")]
    take_steps(sx, name, options, param, [g.tolist() for g in grads], state)
    assert_allclose(param, expected, atol=1e-14)


@pytest.mark.parametrize("eps", [0, 5e-324, 1e-310, 1e-60, 1e-40, 1e-30])
def test_adam_with_a_tiny_eps(dtype, eps):
    """A steady gradient moves its parameter by lr a step at most, and a zero one not at all."""
    tiny = np.finfo(dtype).tiny
    grad = np.r_[0, np.geomspace(tiny / 100, 1, 200)].astype(dtype)
    param, m, v = np.zeros((3, len(grad)), dtype)
    for step in range(1, 6):
        sx.adam_step(param, grad, m, v, step, 0.1, eps=eps)
    assert param[0] == 0 and (param <= 0).all() and (param >= -0.5001).all()
    held = grad > 40 * np.sqrt(tiny)  # those whose share of v does not underflow
    exact = grad[held].astype(float)
    assert_allclose(param[held], -0.5 * exact / (exact + eps), rtol=1e-5)


def test_the_gradient_may_overlap_the_parameter(impl):
    memory = np.arange(100.0)
    impl.sgd_step(memory[1:], memory[:-1], 1.0)
    assert (memory[1:] == 1).all()
    scalar = np.array(2.0)
    impl.sgd_step(scalar, 1, 0.5)
    assert scalar == 1.5


def test_bad_arguments_change_nothing(impl):
    param, grad, m = np.ones((3, 4))
    for call, error, message in [
        (lambda: impl.sgd_step([1.0], [1.0], 0.1), TypeError, "param is written in place"),
        (lambda: impl.sgd_step(np.ones(4, int), grad, 0.1), TypeError, "param has dtype int"),
        (lambda: impl.sgd_step(param, grad[:3], 0.1), ValueError, "grad has shape"),
        (lambda: impl.sgd_step(param, grad, -1), ValueError, "lr must be"),
        (lambda: impl.sgd_step(param, grad, 0.1, momentum=0.9), ValueError, "needs velocity"),
        (lambda: impl.sgd_step(param, grad, 0.1, nesterov=True), ValueError, "nesterov"),
        (lambda: impl.adam_step(param, grad, m, m, 1), ValueError, "m and v share memory"),
        (lambda: impl.adam_step(param, grad, m, m.astype("f4"), 1), TypeError, "v must have dtype"),
        (
            lambda: impl.adam_step(param, grad, m, m.copy(), 0),
            ValueError,
            "step must be at least 1",
        ),
        (lambda: impl.adam_step(param, grad, m, m.copy(), 1, betas=(1, 0)), ValueError, "betas"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (param == 1).all() and (m == 1).all()
