"""The same gradient steps from the same start, against NumPy, PyTorch and a whole-loop JAX jit."""

from dataclasses import dataclass

import datasets
import idioms
import numpy as np
import scipy.sparse
from racing import both_ways, cases, optional, torch_entrants

import softmax_ext as sx
from softmax_ext import reference

torch, jax = optional("torch"), optional("jax")


@dataclass
class Case:
    data: str
    epochs: int
    batch_size: int | None
    rate: float = 0.1
    adam: bool = False
    shuffle: bool = False
    dtype: str = "float32"

    def __str__(self):
        options = (
            ["Adam"] * self.adam
            + ["shuffled"] * self.shuffle
            + [self.dtype] * (self.dtype != "float32")
        )
        return " ".join([f"{self.data}, {self.epochs} x {self.batch_size or 'all'}", *options])


def orders(case, n_rows):
    """The rows of each batch."""
    rng, size = np.random.default_rng(0), case.batch_size or n_rows
    for _ in range(case.epochs):
        order = rng.permutation(n_rows) if case.shuffle else None
        for start in range(0, n_rows, size):
            yield order[start : start + size] if case.shuffle else slice(start, start + size)


def change(case, xp, grad, m, v, step):
    """What to take from a parameter, and Adam's new moments."""
    if not case.adam:
        return case.rate * grad, m, v
    m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad * grad
    return case.rate / (1 - 0.9**step) * m / (xp.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


def loop(case, xp, softmax, X, targets):
    """Hand-written gradients, which in PyTorch too are quicker than autograd."""
    params = [
        xp.zeros((X.shape[1], targets.shape[1]), dtype=X.dtype),
        xp.zeros(targets.shape[1], dtype=X.dtype),
    ]
    moments = [(0, 0), (0, 0)]
    for step, rows in enumerate(orders(case, X.shape[0]), 1):
        batch = X[rows]
        residual = softmax(batch @ params[0] + params[1], -1)
        residual -= targets[rows]
        residual /= batch.shape[0]
        for i, grad in enumerate((batch.T @ residual, residual.sum(0))):
            taken, *moments[i] = change(case, xp, grad, *moments[i], step)
            params[i] -= taken
    return params


def jax_loop(case, X, targets):
    jax.config.update("jax_enable_x64", True)
    jnp, size = jax.numpy, case.batch_size or len(X)

    def step(state, batch):
        params, ms, vs, count = state
        residual = (jax.nn.softmax(batch[0] @ params[0] + params[1]) - batch[1]) / size
        grads = batch[0].T @ residual, residual.sum(0)
        taken, ms, vs = zip(
            *(change(case, jnp, *each, count) for each in zip(grads, ms, vs, strict=True)),
            strict=True,
        )
        return (tuple(p - t for p, t in zip(params, taken, strict=True)), ms, vs, count + 1), None

    @jax.jit
    def train(X, targets):
        def epoch(state, key):
            if case.batch_size is None:
                return step(state, (X, targets))
            if case.shuffle:
                rows = jax.random.permutation(key, len(X)).reshape(-1, size)
                return jax.lax.scan(lambda state, i: step(state, (X[i], targets[i])), state, rows)
            return jax.lax.scan(
                step, state, [a.reshape(-1, size, a.shape[1]) for a in (X, targets)]
            )

        zeros = (
            jnp.zeros((X.shape[1], targets.shape[1]), X.dtype),
            jnp.zeros(targets.shape[1], X.dtype),
        )
        keys = jax.random.split(jax.random.key(0), case.epochs)
        return jax.lax.scan(epoch, (zeros, zeros, zeros, jnp.ones((), X.dtype)), keys)[0][0]

    arrays = jax.device_put((X, targets))
    train(*arrays)
    return lambda: jax.block_until_ready(train(*arrays))


QUICK = [
    Case("8x4x3", 2000, None),
    Case("6400x24x5", 50, None),
    Case("6400x24x5", 3, 32),
    Case("6000x300x12", 3, 100, shuffle=True),
]
FULL = [
    Case("letter", 50, None),
    Case("letter", 2, 32),
    Case("letter", 2, 32, 0.01, adam=True),
    Case("fashion_mnist", 10, None),
    Case("fashion_mnist", 2, 200),
    Case("fashion_mnist", 2, 200, shuffle=True),
    Case("fashion_mnist", 2, 200, 0.001, adam=True),
    Case("fashion_mnist", 2, 200, dtype="float64"),
    Case("clinc150_minilm", 3, 250),
    Case("20news", 1, 256, 1.0),
]


@cases("case", QUICK, FULL)
def test_gradient_training(race, case):
    X, y = datasets.load(case.data)
    sparse = scipy.sparse.issparse(X)
    if not sparse and case.data != "fashion_mnist":
        X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9) / max(1, X.shape[1] / 30) ** 0.5
    X, targets = X.astype(case.dtype), sx.one_hot(y, dtype=case.dtype)
    model = sx.SoftmaxSGD(
        case.rate, epochs=case.epochs, batch_size=case.batch_size, shuffle=case.shuffle,
        optimizer="adam" if case.adam else "sgd", random_state=0,
    )  # fmt: skip
    peers = both_ways("NumPy", lambda: loop(case, np, idioms.softmax, X, targets))
    if torch and not sparse:
        tensors = torch.from_numpy(X), torch.from_numpy(targets)
        peers |= torch_entrants(lambda: loop(case, torch, torch.softmax, *tensors))
    if jax and not sparse:
        peers["JAX"] = jax_loop(case, X, targets)
    shown = {}
    if X.size < 1e6 and not (sparse or case.adam or case.shuffle):
        shown["reference"] = lambda: reference.gradient_descent(
            X, y, case.rate, case.epochs, batch_size=case.batch_size
        )

    def loss(result):
        if result is model:
            return model.loss(X, y)
        coef, intercept = (np.asarray(array) for array in result[:2])
        return reference.cross_entropy(X @ (coef.T if len(result) == 3 else coef) + intercept, y)

    expected = loss(peers["NumPy"].call())
    race(
        "training", str(case), lambda: model.fit(X, y), peers,
        lambda result: abs(loss(result) / expected - 1), 0.1 if case.shuffle else 1e-3, shown,
    )  # fmt: skip
