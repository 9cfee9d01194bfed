"""The other public calls and options, against NumPy and PyTorch."""

import runpy
import tracemalloc
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import idioms
import numpy as np
import pytest
from racing import both_ways, cases, optional, torch_entrants

import softmax_ext as sx
from softmax_ext import reference

torch = optional("torch")
F = torch and torch.nn.functional


def loss_and_gradient(x, *arguments, **options):
    x = x.detach().requires_grad_()
    loss = F.cross_entropy(x, *arguments, **options)
    return loss.detach(), torch.autograd.grad(loss, x)[0]


def soft_loss(x, table):
    log_p = idioms.log_softmax(x)
    return -np.vdot(table, log_p) / len(x), (np.exp(log_p) - table) / len(x)


def weighted_loss(a):
    table = a.class_weight * (
        0.9 * (a.labels[:, None] == np.arange(a.x.shape[1])) + 0.1 / a.x.shape[1]
    ).astype("f4")
    log_p, total = idioms.log_softmax(a.x), a.class_weight[a.labels].sum()
    return -np.vdot(table, log_p) / total, (
        table.sum(1, keepdims=True) * np.exp(log_p) - table
    ) / total


# name: how each of softmax_ext (or its reference), NumPy and PyTorch does it, given the arrays
CALLS = {
    "softmax, axis 0": (
        lambda f, a: f.softmax(a.x, 0),
        lambda a: idioms.softmax(a.x, 0),
        lambda a: torch.softmax(a.x, 0),
    ),
    "logsumexp, axis 0": (
        lambda f, a: f.logsumexp(a.x, 0),
        lambda a: idioms.logsumexp(a.x, 0),
        lambda a: torch.logsumexp(a.x, 0),
    ),
    "softmax, strided": (
        lambda f, a: f.softmax(a.strided),
        lambda a: idioms.softmax(a.strided),
        lambda a: torch.softmax(a.strided, 1),
    ),
    "softmax, float16": (
        lambda f, a: f.softmax(a.half),
        lambda a: idioms.softmax(a.half.astype("f4")),
        lambda a: torch.softmax(a.half, 1, torch.float32),
    ),
    "softmax, temperature": (
        lambda f, a: f.softmax(a.x, temperature=0.7),
        lambda a: idioms.softmax(a.x / 0.7),
        lambda a: torch.softmax(a.x / 0.7, 1),
    ),
    "softmax, mask": (
        lambda f, a: f.softmax(a.x, where=a.mask),
        lambda a: idioms.softmax(np.where(a.mask, a.x, -np.inf)),
        lambda a: torch.softmax(torch.where(a.mask, a.x, -np.inf), 1),
    ),
    "softmax_backward": (
        lambda f, a: f.softmax_backward(a.x, a.p),
        lambda a: a.p * (a.x - np.vecdot(a.x, a.p)[:, None]),
        lambda a: torch._softmax_backward_data(a.x, a.p, 1, torch.float32),
    ),
    "log_softmax_backward": (
        lambda f, a: f.log_softmax_backward(a.x, a.log_p),
        lambda a: a.x - np.exp(a.log_p) * a.x.sum(1, keepdims=True),
        lambda a: torch._log_softmax_backward_data(a.x, a.log_p, 1, torch.float32),
    ),
    "cross_entropy": (
        lambda f, a: f.cross_entropy(a.x, a.labels),
        lambda a: (idioms.logsumexp(a.x) - a.x[np.arange(len(a.x)), a.labels]).mean(),
        lambda a: F.cross_entropy(a.x, a.labels),
    ),
    "gradient, soft labels": (
        lambda f, a: f.cross_entropy_grad(a.x, a.p),
        lambda a: soft_loss(a.x, a.p),
        lambda a: loss_and_gradient(a.x, a.p),
    ),
    "gradient, weights, smoothing": (
        lambda f, a: f.cross_entropy_grad(
            a.x, a.labels, class_weight=a.class_weight, label_smoothing=0.1
        ),
        weighted_loss,
        lambda a: loss_and_gradient(a.x, a.labels, a.class_weight, label_smoothing=0.1),
    ),
    "nll_loss": (
        lambda f, a: f.nll_loss(a.log_p, a.labels),
        lambda a: -a.log_p[np.arange(len(a.x)), a.labels].mean(),
        lambda a: F.nll_loss(a.log_p, a.labels),
    ),
    "one_hot": (
        lambda f, a: f.one_hot(a.labels, a.x.shape[1], dtype=np.int64),
        lambda a: idioms.one_hot(a.labels, a.x.shape[1]),
        lambda a: F.one_hot(a.labels, a.x.shape[1]),
    ),
}


def tensors(arrays):
    return SimpleNamespace(
        **{name: torch.from_numpy(array) for name, array in vars(arrays).items()}
    )


@cases("shape", quick=[(8, 3), (700, 1500)], full=[(300, 40), (100_000, 7)])
@pytest.mark.parametrize("name", CALLS)
def test_call(race, name, shape):
    rng = np.random.default_rng(0)
    x, p = rng.standard_normal(shape, "f4"), sx.softmax(rng.standard_normal(shape, "f4"))
    arrays = SimpleNamespace(
        x=x, p=p, log_p=np.log(p), half=x.astype("f2"), strided=x.repeat(2, axis=1)[:, ::2],
        mask=(rng.random(shape) < 0.7) | (np.arange(shape[1]) == 0),
        labels=rng.integers(shape[1], size=shape[0]), class_weight=rng.random(shape[1], "f4"),
    )  # fmt: skip
    ours, numpy, pytorch = CALLS[name]
    peers = {"NumPy": partial(numpy, arrays)} | (
        torch_entrants(partial(pytorch, tensors(arrays))) if torch else {}
    )
    shown = {"reference": partial(ours, reference, arrays)}
    if name != "nll_loss":  # which reads one entry of each row
        shown["copy"] = partial(np.copyto, x.copy(), x)
    race(
        "everything else",
        f"{name} {shape}",
        partial(ours, sx, arrays),
        peers,
        ours(reference, arrays),
        1e-3,
        shown,
    )


@cases("size", quick=[10, 1_000_000], full=[8000])
@pytest.mark.parametrize("name", ["sgd_step", "sgd_step, momentum", "adam_step"])
def test_update(race, name, size):
    start, grad = np.random.default_rng(0).standard_normal((2, size), "f4")

    def entrant(step, convert=lambda array: array):
        arrays = [
            convert(a) for a in (start.copy(), grad, np.zeros_like(start), np.zeros_like(start))
        ]
        return lambda: (step(*arrays), arrays[0])[1]

    def with_package(f):
        if name == "adam_step":
            return entrant(lambda p, g, m, v: f.adam_step(p, g, m, v, 1))
        if name == "sgd_step":
            return entrant(lambda p, g, m, v: f.sgd_step(p, g, 1e-3))
        return entrant(lambda p, g, m, v: f.sgd_step(p, g, 1e-3, velocity=m, momentum=0.9))

    def with_torch(p, g, m, v):
        if name == "adam_step":
            m.lerp_(g, 0.1)
            v.mul_(0.999).addcmul_(g, g, value=0.001)
            return p.addcdiv_(m, v.sqrt().div_(0.001**0.5).add_(1e-8), value=-1e-2)
        return p.add_(g if name == "sgd_step" else m.mul_(0.9).add_(g), alpha=-1e-3)

    peers = {"NumPy": entrant(idioms.UPDATES[name])}
    for label in ["PyTorch", "PyTorch, 1 thread"] if torch else []:
        peers[label] = torch_entrants(entrant(with_torch, torch.from_numpy))[label]
    shown = {"reference": with_package(reference), "copy": partial(np.copyto, start.copy(), grad)}
    race(
        "everything else",
        f"{name} ({size},)",
        with_package(sx),
        peers,
        with_package(reference)(),
        1e-5,
        shown,
    )


def layer(n_rows, n_features, n_classes):
    rng = np.random.default_rng(0)
    coef = rng.standard_normal((n_classes, n_features), "f4") / np.float32(n_features**0.5)
    return (
        rng.standard_normal((n_rows, n_features), "f4"),
        coef,
        rng.integers(n_classes, size=n_rows),
    )


def torch_layer(loss_of, X, coef, labels, grad_X=False):
    X, coef, labels = map(torch.from_numpy, (X, coef, labels))
    wanted = [coef.requires_grad_(), X.requires_grad_(grad_X)][: 1 + grad_X]

    def call():
        loss = loss_of(X, coef, labels)
        return loss.detach(), *torch.autograd.grad(loss, wanted)

    return call


def unfused(X, coef, labels):
    return F.cross_entropy(X @ coef.T, labels)


@cases("shape", quick=[(8, 4, 3), (256, 784, 10), (50_000, 20, 5)], full=[(2000, 384, 150)])
def test_linear_cross_entropy(race, shape):
    X, coef, labels = layer(*shape)

    def numpy():
        loss, grad = idioms.cross_entropy_grad(X @ coef.T, labels)
        return loss, grad.T @ X

    peers = both_ways("NumPy", numpy) | (
        torch_entrants(torch_layer(unfused, X, coef, labels)) if torch else {}
    )
    ours, twin = (partial(f.linear_cross_entropy, X, coef, labels) for f in (sx, reference))
    race(
        "everything else",
        f"linear_cross_entropy {shape}",
        ours,
        peers,
        twin()[:2],
        1e-3,
        {"reference": twin},
    )


@pytest.mark.parametrize("shape", [(1, 20, 5), (32, 100, 10), (256, 784, 10)], ids=str)
def test_partial_fit(race, shape):
    X, coef, labels = layer(*shape)
    model, classes = sx.SoftmaxSGD(0.01), np.arange(len(coef))

    def stepper(xp, softmax, X, labels):
        coef, intercept = xp.zeros(shape[:0:-1], dtype=X.dtype), xp.zeros(shape[2], dtype=X.dtype)

        def step():
            nonlocal coef, intercept
            residual = softmax(X @ coef.T + intercept, -1)
            residual[xp.arange(len(X)), labels] -= 1
            residual *= 0.01 / len(X)
            coef -= residual.T @ X
            intercept -= residual.sum(0)
            return coef

        return step

    peers = {"NumPy": stepper(np, idioms.softmax, X, labels)}
    for label in ["PyTorch", "PyTorch, 1 thread"] if torch else []:
        peers[label] = torch_entrants(
            stepper(torch, torch.softmax, *map(torch.from_numpy, (X, labels)))
        )[label]
    expected = stepper(np, idioms.softmax, X, labels)()
    race(
        "everything else",
        f"partial_fit {shape}",
        lambda: model.partial_fit(X, labels, classes).coef_,
        peers,
        expected,
        1e-4,
    )


@pytest.mark.parametrize(
    "shape", [(64, 64, 32, 10), (256, 784, 256, 10), (512, 256, 512, 2000)], ids=str
)
def test_two_layer_network(race, shape):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/two_layer_network.py"))
    X, _, labels = layer(shape[0], shape[1], shape[3])

    def training(*tools):
        return partial(example["train"], X, labels, shape[2], shape[3], 30, *tools)

    numpy = training(example["numpy_loss"], example["numpy_adam"])
    race(
        "network",
        f"30 steps of {shape}",
        training(sx.cross_entropy_grad, sx.adam_step),
        {"NumPy": numpy},
        numpy(),
        0.05,
    )


@pytest.mark.full
def test_language_model_loss(race, tabulate):
    pytest.importorskip("torch")
    X, coef, labels = layer(4096, 768, 50257)

    def ours():
        result = sx.linear_cross_entropy(X, coef, labels, grad_X=True)
        return result.loss, result.grad_coef, result.grad_X

    tracemalloc.start()
    expected = ours()
    extra = (tracemalloc.get_traced_memory()[1] - X.nbytes - coef.nbytes) / 1e6
    tracemalloc.stop()
    cells = {"Beyond its inputs and results": f"{extra:.0f} MB", "Target": "100 MB"}
    missed = extra > 100 and f"A language model's loss takes {extra:.0f} MB, against 100 MB."
    tabulate("language model's memory", cells, missed)
    chunked = partial(F.linear_cross_entropy, options=torch.nn.LinearCrossEntropyOptions())
    peers = {
        "PyTorch, unfused": torch_layer(unfused, X, coef, labels, True),
        "PyTorch, linear_cross_entropy": torch_layer(chunked, X, coef, labels, True),
    }
    race("language model", "4096 x 768, 50257 classes", ours, peers, expected, 1e-3)
