"""The ways that an array can lie in memory, and the paths that rows take through the kernels."""

import numpy as np
import pytest

import softmax_ext as sx
from softmax_ext import reference

BOUND = {"float32": 4e-6, "float64": 1e-14}

# The first six can be written to.
LAYOUTS = [
    "C",
    "F",
    "strided",
    "reversed",
    "rolled",
    "unaligned",
    "big-endian",
    "read-only",
    "broadcast",
]


def laid_out(x, layout):
    """The same values, except that "broadcast" repeats the first row."""
    if layout in "CF":
        return np.array(x, order=layout)
    if layout == "strided":
        return np.repeat(x, 2, axis=-1)[..., ::2]
    if layout == "reversed":
        return np.flip(np.flip(x).copy())
    if layout == "rolled":
        return np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0)
    if layout == "unaligned":
        result = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
        result[...] = x
        return result
    if layout == "big-endian":
        return x.astype(x.dtype.newbyteorder(">"))
    return np.broadcast_to(x[:1] if layout == "broadcast" else x, x.shape)


#: name: (row length, whether the rows lie along the first axis, whether they go one at a time)
PATHS = {
    "short rows": (3, False, False),
    "longer rows": (70, False, False),
    "one short row": (19, False, True),
    "long rows": (50_003, False, False),
    "one split row": (250_003, False, True),
    "other axis": (70, True, False),
    "long other axis": (5003, True, False),
}


def on_path(path, rows, function):
    """Yield function's results for rows padded with -inf, and the columns that hold the rows."""
    length, other_axis, singly = PATHS[path]
    for columns in ([length - 3, length - 2, length - 1], [0, length // 2, length - 1]):
        x = np.full((len(rows), length), -np.inf, rows.dtype)
        x[:, columns] = rows
        if singly:
            yield np.array([function(row) for row in x]), columns
        else:
            yield (
                function(np.ascontiguousarray(x.T), axis=0).T if other_axis else function(x),
                columns,
            )


def padded(path, rows):
    """The arrays that `on_path` makes of the rows, with the classes on the last axis."""
    return [x for x, _ in on_path(path, rows, lambda x, axis=-1: x)]


#: The compiled functions on each path, and their twins, for which one is like another.
every_path = pytest.mark.parametrize(
    ("impl", "path"),
    [
        pytest.param(reference, "longer rows", id="twin"),
        *(pytest.param(sx, p, id=p) for p in PATHS),
    ],
)
