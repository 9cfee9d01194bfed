"""In-place SGD and Adam updates."""

import itertools
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.checks import as_numbers
from .._compiled import COMPUTED_IN, FLOAT32, FLOAT64, vectors
from .._compiled.checks import check_integer, check_number, check_writable, is_readable
from .._compiled.descriptors import Rule


def sgd_step(
    param: ndarray,
    grad: ArrayLike,
    lr: float,
    *,
    velocity: ndarray | None = None,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> None:
    """Take one step of gradient descent in place, as ``torch.optim.SGD`` does.

    Parameters
    ----------
    param : ndarray of float32 or float64
        Updated in place.
    grad : array_like
        The gradient, in the shape of `param`.
    lr : float
        The learning rate.
    velocity : ndarray, optional
        Like `param`, zeros at first; updated in place. Needed for `momentum`.
    momentum : float, default 0.0
        The share of the velocity that each step keeps.
    nesterov : bool, default False
        Use Nesterov's momentum.
    weight_decay : float, default 0.0
        Adds ``weight_decay * param`` to the gradient.

    Examples
    --------
    >>> param = np.array([1.0, 2.0])
    >>> sx.sgd_step(param, [10.0, -10.0], 0.01)
    >>> param
    array([0.9, 2.1])
    """
    rule = sgd_rule(lr, velocity, momentum, nesterov, weight_decay)
    if not (is_readable(param) and vectors[param.dtype].try_step(rule, param, grad, velocity)):
        _step(rule, param, grad, {} if velocity is None else {"velocity": velocity})


def adam_step(
    param: ndarray,
    grad: ArrayLike,
    m: ndarray,
    v: ndarray,
    step: int,
    lr: float = 1e-3,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled: bool = False,
) -> None:
    """Take one step of Adam in place, as ``torch.optim.Adam`` does.

    Parameters
    ----------
    param, grad, lr
        As for `sgd_step`.
    m, v : ndarray
        Like `param`, zeros at first: the running means of the gradient and of its square.
        Updated in place.
    step : int
        The number of this step, counting from 1.
    betas : (float, float), default (0.9, 0.999)
        The shares of `m` and `v` that each step keeps.
    eps : float, default 1e-8
        Added to the denominator, which is kept above the size at which `v` underflows. So a tiny
        `eps`, or 0, gives neither NaN nor a huge step.
    weight_decay : float, default 0.0
        Adds ``weight_decay * param`` to the gradient.
    decoupled : bool, default False
        Apply `weight_decay` to `param` directly instead, as ``torch.optim.AdamW`` does.

    Examples
    --------
    >>> param, m, v = np.ones(2), np.zeros(2), np.zeros(2)
    >>> sx.adam_step(param, [3.0, -0.5], m, v, step=1, lr=0.1)
    >>> param
    array([0.9, 1.1])
    """
    rule = adam_rule(step, lr, betas, eps, weight_decay, decoupled)
    if not (is_readable(param) and vectors[param.dtype].try_step(rule, param, grad, m, v)):
        _step(rule, param, grad, {"m": m, "v": v})


def sgd_rule(lr: float, velocity: object, momentum: float, nesterov: bool, decay: float) -> Rule:
    lr, decay = check_number(lr, "lr"), check_number(decay, "weight_decay")
    momentum = check_number(momentum, "momentum")
    if momentum and velocity is None:
        raise ValueError("momentum needs velocity: pass np.zeros_like(param), and keep it")
    if nesterov and not momentum:
        raise ValueError("nesterov needs a positive momentum")
    return Rule(adam=False, rate=lr, weight_decay=decay, momentum=momentum, nesterov=nesterov)


def adam_rule(
    step: int, lr: float, betas: tuple[float, float], eps: float, decay: float, decoupled: bool
) -> Rule:
    if not hasattr(betas, "__len__") or len(betas) != 2:
        raise ValueError(f"betas must be a pair of numbers, not {betas!r}")
    return Rule(
        adam=True,
        rate=check_number(lr, "lr"),
        weight_decay=check_number(decay, "weight_decay"),
        momentum=check_number(betas[0], "betas[0]", below=1),
        beta2=check_number(betas[1], "betas[1]", below=1),
        eps=check_number(eps, "eps"),
        decoupled=decoupled,
        step=check_integer(step, "step", 1),
    )


def check_step(param: ndarray, grad: ArrayLike, moments: dict[str, ndarray]) -> ndarray:
    """Check the arrays of a step, and return grad in param's type."""
    dtype = getattr(param, "dtype", FLOAT64)
    if isinstance(param, ndarray) and dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"param has dtype {dtype}; convert it to float32 or float64")
    written = [("param", param), *moments.items()]
    for name, array in written:
        check_writable(array, name, getattr(param, "shape", ()), dtype)
    for (name, array), (other_name, other) in itertools.combinations(written, 2):
        if np.shares_memory(array, other):
            raise ValueError(f"{name} and {other_name} share memory; each needs its own array")
    grad = as_numbers(grad, "grad")
    if grad.shape != param.shape:
        raise ValueError(f"grad has shape {grad.shape}, but param has shape {param.shape}")
    return grad.astype(dtype, copy=False)


def _step(rule: Rule, param: ndarray, grad: ArrayLike, moments: dict[str, ndarray]) -> None:
    """A step on arrays that the kernel cannot take as they are."""
    grad = check_step(param, grad, moments)
    if any(np.may_share_memory(grad, array) for array in (param, *moments.values())):
        grad = grad.copy()
    arrays = param, grad, *moments.values()
    modes: Any = [["readonly" if a is grad else "readwrite", "contig", "aligned"] for a in arrays]
    # The iterator lines the arrays up a cached chunk at a time, and writes each one back.
    # The views make float64 of a 64-bit longdouble, which the kernel would pass over.
    with np.nditer(
        [np.asarray(a).view(COMPUTED_IN[a.dtype]) for a in arrays],
        ["external_loop", "buffered", "zerosize_ok"],
        modes,
        buffersize=16384,
    ) as chunks:
        for chunk in chunks:
            vectors[param.dtype].try_step(rule, *chunk)
