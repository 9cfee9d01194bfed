"""A two-layer network in NumPy, with and without softmax_ext's loss and Adam update."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import softmax_ext as sx


def numpy_loss(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    picked = np.arange(len(p)), labels
    loss = -np.log(p[picked]).mean()
    p[picked] -= 1
    return loss, p / len(p)


def numpy_adam(
    param: np.ndarray, grad: np.ndarray, m: np.ndarray, v: np.ndarray, step: int
) -> None:
    m += 0.1 * (grad - m)
    v += 0.001 * (grad * grad - v)
    param -= 1e-3 / (1 - 0.9**step) * m / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)


def train(
    X: np.ndarray,
    labels: np.ndarray,
    n_hidden: int,
    n_classes: int,
    n_steps: int,
    loss_and_gradient: Callable[..., Any],
    adam_step: Callable[..., None],
) -> float:
    """Returns the last loss."""
    rng = np.random.default_rng(0)
    W1 = rng.standard_normal((X.shape[1], n_hidden), np.float32) / X.shape[1] ** 0.5
    W2 = rng.standard_normal((n_hidden, n_classes), np.float32) / n_hidden**0.5
    b1, b2 = np.zeros(n_hidden, np.float32), np.zeros(n_classes, np.float32)
    state = [(param, np.zeros_like(param), np.zeros_like(param)) for param in (W1, b1, W2, b2)]
    for step in range(1, n_steps + 1):
        hidden = np.maximum(X @ W1 + b1, 0)
        loss, d_logits = loss_and_gradient(hidden @ W2 + b2, labels)
        d_hidden = (d_logits @ W2.T) * (hidden > 0)
        grads = X.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0)
        for (param, m, v), grad in zip(state, grads, strict=True):
            adam_step(param, grad, m, v, step)
    return float(loss)


if __name__ == "__main__":
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    images = images.astype(np.float32) / 16
    for name, tools in {
        "NumPy": (numpy_loss, numpy_adam),
        "softmax_ext": (sx.cross_entropy_grad, sx.adam_step),
    }.items():
        start = time.perf_counter()
        loss = train(images, digits, 32, 10, 1000, *tools)
        print(f"{name:12} loss {loss:.3f} in {time.perf_counter() - start:.2f} s")
