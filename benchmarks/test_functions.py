"""The four main functions, against NumPy/SciPy, PyTorch, JAX and ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
import scipy.special
from idioms import IDIOMS
from racing import Entrant, cases, optional, torch_entrants

import softmax_ext as sx
from softmax_ext import reference

torch, jax, onnxruntime = optional("torch"), optional("jax"), optional("onnxruntime")

SHAPES = [(8, 3), (256, 10), (10**6, 3), (10**5, 10), (10**4, 100), (1024, 1000), (1, 128256)]
LARGE = [(64, 50257), (1024, 32000)]
ODD = [(5, 7), (333, 13), (300_001, 2), (50_003, 21), (20_011, 47), (777, 1333), (3, 70_001)]


def torch_peers(name, x, labels):
    tensor, labels = torch.from_numpy(x), torch.from_numpy(labels)
    if name != "cross_entropy_grad":
        return torch_entrants(partial(getattr(torch, name), tensor, -1))
    tensor.requires_grad_()

    def loss_and_gradient():
        loss = torch.nn.functional.cross_entropy(tensor, labels)
        return loss.detach(), torch.autograd.grad(loss, tensor)[0]

    return torch_entrants(loss_and_gradient)


def jax_peers(name, x, labels):
    jax.config.update("jax_enable_x64", True)

    def loss(z, y):
        picked = jax.numpy.take_along_axis(z, y[:, None], axis=1)[:, 0]
        return (jax.nn.logsumexp(z, axis=-1) - picked).mean()

    if name == "cross_entropy_grad":
        compiled, inputs = jax.jit(jax.value_and_grad(loss)), jax.device_put((x, labels))

        def call():
            result = compiled(*inputs)
            result[1].block_until_ready()
            return result

    else:
        compiled, array = jax.jit(partial(getattr(jax.nn, name), axis=-1)), jax.device_put(x)

        def call():
            return compiled(array).block_until_ready()

    call()
    return {"JAX": call}


def onnx_peers(name, x, labels):
    from onnx import helper

    operators = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "logsumexp": "ReduceLogSumExp"}
    if name not in operators:
        return {}
    options = {"axes": [-1], "keepdims": 0} if name == "logsumexp" else {"axis": -1}
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(operators[name], ["x"], ["y"], **options)],
        name,
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    peers = {}
    for label, n_threads in {
        "ONNX Runtime": sx.config()["threads"],
        "ONNX Runtime, 1 thread": 1,
    }.items():
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = n_threads
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
        peers[label] = Entrant(partial(session.run, None, {"x": x}), answer=lambda out: out[0])
    return peers


@pytest.mark.parametrize("name", IDIOMS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@cases("shape", quick=SHAPES, full=LARGE + ODD)
def test_function(race, name, dtype, shape):
    rng = np.random.default_rng(0)
    x = 3 * rng.standard_normal(shape, dtype)
    labels = rng.integers(shape[1], size=shape[0])
    arguments = (x, labels) if name == "cross_entropy_grad" else (x,)
    peers = {"NumPy": partial(IDIOMS[name], *arguments)}
    if hasattr(scipy.special, name):
        peers["SciPy"] = partial(getattr(scipy.special, name), x, axis=-1)
    for module, entrants in ((torch, torch_peers), (jax, jax_peers), (onnxruntime, onnx_peers)):
        if module:
            peers |= entrants(name, x, labels)
    ours, out = partial(getattr(sx, name), *arguments), np.empty_like(x)
    if onnxruntime and name.endswith("softmax") and x.nbytes > 32 << 20:
        ours = partial(ours, out=out)  # ONNX Runtime reuses its output too
    shown = {
        "reference": partial(getattr(reference, name), *arguments),
        "copy": partial(np.copyto, out, x),
    }
    race(
        "functions",
        f"{name} {dtype} {shape}",
        ours,
        peers,
        IDIOMS[name](x.astype(np.float64), *arguments[1:]),
        tolerance=1e-4 if dtype == "float32" else 1e-11,
        shown=shown,
    )
