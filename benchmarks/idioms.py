"""The short NumPy that people write by hand, with no care for edge cases."""

import numpy as np


def softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    e = x - x.max(axis, keepdims=True)
    np.exp(e, out=e)
    e /= e.sum(axis, keepdims=True)
    return e


def log_softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def logsumexp(x: np.ndarray, axis: int = -1) -> np.ndarray:
    peak = x.max(axis, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis)) + peak.squeeze(axis)


def cross_entropy_grad(x: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    p, rows = softmax(x), np.arange(len(x))
    loss = -np.log(p[rows, labels]).mean()
    p[rows, labels] -= 1
    p /= len(x)
    return loss, p


IDIOMS = {f.__name__: f for f in (softmax, log_softmax, logsumexp, cross_entropy_grad)}


def one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    rows = np.zeros((len(labels), n_classes), np.int64)
    rows[np.arange(len(labels)), labels] = 1
    return rows


def sgd_step(param: np.ndarray, grad: np.ndarray, *unused: np.ndarray) -> None:
    param -= 1e-3 * grad


def momentum_step(param: np.ndarray, grad: np.ndarray, velocity: np.ndarray, _: np.ndarray) -> None:
    velocity *= 0.9
    velocity += grad
    param -= 1e-3 * velocity


def adam_step(param: np.ndarray, grad: np.ndarray, m: np.ndarray, v: np.ndarray) -> None:
    m += 0.1 * (grad - m)
    v += 0.001 * (grad * grad - v)
    param -= 1e-2 * m / (np.sqrt(v / 0.001) + 1e-8)


UPDATES = {"sgd_step": sgd_step, "sgd_step, momentum": momentum_step, "adam_step": adam_step}
