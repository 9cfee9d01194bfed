"""entropy, kl_divergence, top_k, weighted sums and bfloat16 input, against NumPy, PyTorch and JAX.

Every entrant is to answer in float32 or better, so the peers widen bfloat16 as they read it.
"""

from functools import partial

import idioms
import numpy as np
import pytest
from racing import cases, optional, relative_error, torch_entrants

import softmax_ext as sx

torch, jax, ml_dtypes = optional("torch"), optional("jax"), optional("ml_dtypes")


def shifted_exponentials(xp, x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted, xp.exp(shifted)


def entropy(xp, x):
    """With one exponential, and no probabilities. `xp` is NumPy, or JAX's."""
    shifted, e = shifted_exponentials(xp, x)
    total = e.sum(-1)
    return xp.log(total) - dot(xp, e, shifted) / total


def kl_divergence(xp, x, y):
    (p_shifted, p), (q_shifted, q) = shifted_exponentials(xp, x), shifted_exponentials(xp, y)
    total = p.sum(-1)
    return dot(xp, p, p_shifted - q_shifted) / total + xp.log(q.sum(-1) / total)


def weighted(xp, x, b):
    peak = x.max(-1, keepdims=True)
    return xp.log(dot(xp, b, xp.exp(x - peak))) + peak[:, 0]


def dot(xp, x, y):
    return np.einsum("ij,ij->i", x, y) if xp is np else (x * y).sum(-1)


def n_best(x):
    """As for a classifier's guesses, or for sampling from a language model."""
    return 50 if x.shape[1] > 10_000 else min(5, x.shape[1] - 1)


def numpy_top_k(x):
    rows, k = np.arange(len(x))[:, None], n_best(x)
    best = np.argpartition(x, -k)[:, -k:]
    best = best[rows, np.argsort(-x[rows, best])]
    return x[rows, best] - idioms.logsumexp(x)[:, None], best


def jax_top_k(x):
    values, indices = jax.lax.top_k(x, n_best(x))
    return values - jax.nn.logsumexp(x, -1, keepdims=True), indices


# name: how each of softmax_ext, NumPy, PyTorch and JAX does it
CALLS = {
    "entropy": (
        sx.entropy,
        partial(entropy, np),
        lambda x: -(x.softmax(-1) * x.log_softmax(-1)).sum(-1),
        lambda x: entropy(jax.numpy, x),
    ),
    "kl_divergence": (
        sx.kl_divergence,
        partial(kl_divergence, np),
        lambda x, y: x.log_softmax(-1).sub_(y.log_softmax(-1)).mul_(x.softmax(-1)).sum(-1),
        lambda x, y: kl_divergence(jax.numpy, x, y),
    ),
    "top_k": (
        lambda x: sx.top_k(x, n_best(x)),
        numpy_top_k,
        lambda x: x.log_softmax(-1).topk(n_best(x)),
        jax_top_k,
    ),
    "logsumexp(b)": (
        lambda x, b: sx.logsumexp(x, b=b),
        partial(weighted, np),
        lambda x, b: (x + b.log()).logsumexp(-1),
        lambda x, b: weighted(jax.numpy, x, b),
    ),
    "log_softmax": (
        sx.log_softmax,
        idioms.log_softmax,
        lambda x: x.log_softmax(-1),
        lambda x: jax.nn.log_softmax(x),
    ),
}
TYPED_CALLS = [
    (name, dtype)
    for name in CALLS
    for dtype in ("float32", "float64", "bfloat16")
    if name != "log_softmax" or dtype == "bfloat16"  # the others are in test_functions.py
]


def widening(call, widen, dtype):
    return call if dtype != "bfloat16" else lambda *arrays: call(*map(widen, arrays))


def peers_for(name, dtype, arrays):
    _, in_numpy, in_torch, in_jax = CALLS[name]
    peers = {"NumPy": partial(widening(in_numpy, np.float32, dtype), *arrays)}
    if torch:
        tensors = [torch.tensor(np.float64(x), dtype=getattr(torch, dtype)) for x in arrays]
        peers |= torch_entrants(partial(widening(in_torch, torch.Tensor.float, dtype), *tensors))
    if jax:
        jax.config.update("jax_enable_x64", True)
        compiled = jax.jit(widening(in_jax, jax.numpy.float32, dtype))
        on_device = jax.device_put(arrays)

        def call():
            result = compiled(*on_device)
            (result[0] if name == "top_k" else result).block_until_ready()
            return result

        call()
        peers["JAX"] = call
    return peers


@pytest.mark.parametrize(("name", "dtype"), TYPED_CALLS)
@cases("shape", quick=[(100_000, 10), (1024, 1000)], full=[(8, 3), (2000, 100), (16, 50_257)])
def test_logits(race, name, dtype, shape):
    if dtype == "bfloat16" and not ml_dtypes:
        pytest.skip("needs ml_dtypes")
    rng = np.random.default_rng(0)
    arrays = [3 * rng.standard_normal(shape)]
    if name == "kl_divergence":
        arrays.append(arrays[0] + rng.standard_normal(shape))
    elif name == "logsumexp(b)":
        arrays.append(rng.uniform(0.5, 2, shape))
    arrays = [each.astype(dtype) for each in arrays]
    wide = [each.astype(np.float64) for each in arrays]
    ours, in_numpy = CALLS[name][:2]

    def comparable(answer):
        """The peers break ties as they please, so indices are judged by their logits."""
        if name != "top_k":
            return answer
        return answer[0], np.take_along_axis(wide[0], np.asarray(answer[1]), 1)

    expected = comparable(in_numpy(*wide))
    race(
        "logits",
        f"{name} {dtype} {shape}",
        partial(ours, *arrays),
        peers_for(name, dtype, arrays),
        lambda answer: relative_error(comparable(answer), expected),
        tolerance=1e-11 if dtype == "float64" else 1e-4,
    )
