"""A linear layer and its cross-entropy, without the matrix of logits."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.checks import as_numbers, as_readable
from .._arrays.frames import Matrix
from .._arrays.rows import Rows, as_features, rows_of
from .._arrays.targets import Reduction, check_targets, flattened, table_masses
from .._compiled import COMPUTED_IN, FLOAT32, functions, linear
from .._compiled.checks import widened
from .._compiled.descriptors import Layer, Targets

LARGE_LAYER = 4 << 20  # bytes of coef, past which each thread cannot have a gradient of its own
LOGIT_BYTES = 76 << 20  # of logits held at once for a large layer


class LinearCrossEntropy(NamedTuple):
    """What `linear_cross_entropy` returns. A gradient that was not asked for is None."""

    loss: Any
    grad_coef: np.ndarray | None
    grad_intercept: np.ndarray | None
    grad_X: np.ndarray | None


def linear_cross_entropy(
    X: Matrix,
    coef: ArrayLike,
    target: ArrayLike,
    *,
    intercept: ArrayLike | None = None,
    grad_coef: bool = True,
    grad_X: bool = False,
    class_weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> LinearCrossEntropy:
    """``cross_entropy(X @ coef.T + intercept, target)`` and its gradients, a block at a time.

    Parameters
    ----------
    X : array_like or sparse matrix, shape (..., features)
        Dense `X` may have any leading axes, such as (batch, time). They are the shape of class
        indices in `target`, of `sample_weight`, and of the loss with ``reduction="none"``.
    coef : array_like, shape (classes, features)
        The results are float32 if both `X` and `coef` are, and float64 otherwise.
    intercept : array_like, shape (classes,), optional
    grad_coef : bool, default True
        Compute the gradients with respect to `coef` and, if given, `intercept`.
    grad_X : bool, default False
        Compute the gradient with respect to `X`, as a dense array. The other parameters are
        those of `cross_entropy`.

    Returns
    -------
    LinearCrossEntropy
        With the fields ``loss``, ``grad_coef``, ``grad_intercept`` and ``grad_X``.

    Examples
    --------
    >>> sx.linear_cross_entropy([[1.0, 2.0]], np.zeros((2, 2)), [0]).grad_coef
    array([[-0.5, -1. ],
           [ 0.5,  1. ]])
    """
    X, coef, intercept, dtype = check_layer(X, coef, intercept)
    leading, (n_classes, n_features) = X.shape[:-1], coef.shape
    targets, scale = check_targets(
        target, (*leading, n_classes), len(leading), "C", dtype,
        class_weight, sample_weight, label_smoothing, ignore_index, reduction,
    )  # fmt: skip
    n_rows, shape = math.prod(leading), X.shape
    if len(leading) != 1:
        X, targets = X.reshape(n_rows, n_features), flattened(targets, n_rows, n_classes)
    rows = rows_of(X)
    if rows.sparse and grad_X:  # which is dense, and costs what dense products do
        rows = rows._replace(sparse=False)
    out = LinearCrossEntropy(
        np.zeros(n_rows, dtype) if reduction == "none" else None,
        np.zeros(coef.shape, dtype, "F" if rows.sparse else "C") if grad_coef else None,
        np.zeros(n_classes, dtype) if grad_coef and intercept is not None else None,
        np.zeros(X.shape, dtype) if grad_X else None,
    )
    total = 0.0
    if n_rows and n_classes:
        coef_bytes = n_classes * max(n_features * dtype.itemsize, 1024)
        run = _by_blocks if rows.starts is None and coef_bytes > LARGE_LAYER else _fused
        total = run(rows, Layer(coef, intercept), targets, scale, dtype, out)
    return LinearCrossEntropy(
        dtype.type(total) if out.loss is None else out.loss.reshape(leading)[()],
        out.grad_coef,
        out.grad_intercept,
        None if out.grad_X is None else out.grad_X.reshape(shape),
    )


def check_layer(
    X: Matrix, coef: ArrayLike, intercept: ArrayLike | None
) -> tuple[Matrix, np.ndarray, np.ndarray | None, np.dtype]:
    """The checked arrays, and the type of the results."""
    X, coef = as_features(X), as_readable(coef, "coef")
    if coef.ndim != 2 or coef.shape[1] != X.shape[-1]:
        raise ValueError(
            f"coef must have shape (classes, {X.shape[-1]}) to match X, not {coef.shape}"
        )
    if intercept is not None:
        intercept = as_numbers(intercept, "intercept")
        if intercept.shape != coef.shape[:1]:
            raise ValueError(f"intercept must have shape {coef.shape[:1]}, not {intercept.shape}")
    dtype = COMPUTED_IN[coef.dtype]
    if dtype is FLOAT32 and (isinstance(X, np.ndarray) or X.dtype in COMPUTED_IN):
        dtype = COMPUTED_IN[X.dtype]  # a sparse X of any other type is refused by `rows_of`
    return X, coef, intercept, dtype


def _counted(targets: Targets) -> np.ndarray:
    """Which rows have any weight."""
    if targets.table is not None:
        counted = table_masses(targets.table, 1, "C") > 0
    else:
        counted = np.asarray(targets.labels != targets.ignore_index)
    return counted if targets.sample_weight is None else counted & (targets.sample_weight > 0)


def _fused(
    rows: Rows,
    layer: Layer,
    targets: Targets,
    scale: float,
    dtype: np.dtype,
    out: LinearCrossEntropy,
) -> float:
    """One kernel takes each few rows through logits, loss and gradients while they are cached."""
    loss, n_classes = linear[dtype].loss, len(layer.coef)
    gradient = None if out.grad_coef is None else Layer(out.grad_coef, out.grad_intercept)
    totals = loss(
        rows, targets, layer, n_classes,
        scale=scale, gradient=gradient, grad_X=out.grad_X, row_losses=out.loss,
    )  # fmt: skip
    if not totals.sound and gradient is not None:
        # An ignored row's gradient is 0, but 0 times its NaN is not: go again without it.
        gradient.coef[...] = 0
        if len(chosen := np.flatnonzero(_counted(targets))):
            counted = rows._replace(chosen=chosen)
            loss(counted, targets, layer, n_classes, scale=scale, gradient=Layer(gradient.coef))
    return totals.loss


def _by_blocks(
    rows: Rows,
    layer: Layer,
    targets: Targets,
    scale: float,
    dtype: np.dtype,
    out: LinearCrossEntropy,
) -> float:
    """Three matrix products for each block of rows, with the threads sharing out the classes."""
    coef, intercept = layer.coef, layer.intercept
    matmul, counted, total = linear[dtype].matmul, _counted(targets), 0.0
    step = min(max(LOGIT_BYTES // (len(coef) * dtype.itemsize), 1), 384)
    buffer = np.empty((min(step, rows.n_rows), len(coef)), dtype)
    for start in range(0, rows.n_rows, step):
        block = slice(start, start + step)
        X = rows.values[block]
        if not counted[block].all():
            X = np.where(counted[block, None], widened(X), 0)
        logits = buffer[: len(X)]
        if intercept is not None:
            logits[...] = intercept
        matmul(X, coef.T, logits, intercept is not None)
        gradient = None if out.grad_coef is None and out.grad_X is None else logits
        losses = None if out.loss is None else out.loss[block]
        loss = functions[dtype].loss(
            logits, targets.of_rows(block), 1, scale=scale, row_losses=losses, gradient=gradient
        )
        total += float(loss)
        if out.grad_coef is not None:
            matmul(logits.T, X, out.grad_coef, start > 0)
        if out.grad_intercept is not None:
            matmul(np.ones((1, len(X)), dtype), logits, out.grad_intercept[None], True)
        if out.grad_X is not None:
            matmul(logits, coef, out.grad_X[block])
    return total
