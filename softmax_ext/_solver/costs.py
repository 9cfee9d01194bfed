"""Estimates of what work costs, from the shape alone. Nothing is timed, so fits repeat exactly."""

import numpy as np

from .._data.layout import count_outputs
from .objective import Design, Objective

# Nanoseconds on one core, for each byte of the type in use.
MULTIPLY_ADD, MOVE = 0.0025, 0.05
READ = 0.025  # the same for X as it is stored, from memory
PICK = 3  # nanoseconds to copy one value of a chosen column out of X
SMALL = 4e5  # a cost too small to save on


def pass_cost(objective: Objective | Design, dtype: np.dtype) -> float:
    """Of one product with the exact Hessian, and about that of one evaluation."""
    data = objective.data
    size, n_outputs = data.n_features + 1, count_outputs(data.n_classes)
    per_value = READ * data.dtype.itemsize + dtype.itemsize * MULTIPLY_ADD * 2 * n_outputs
    if data.sparse:
        per_value = dtype.itemsize * MULTIPLY_ADD * (10 * n_outputs + 30)
    per_row = data.per_row * per_value + 3 * MOVE * dtype.itemsize * data.n_classes
    return 2 * data.latency + data.n_rows * per_row + 4 * MOVE * dtype.itemsize * size * n_outputs


def cell_cost(objective: Objective, dtype: np.dtype) -> float:
    """For each cell of a sample, in one product."""
    data = objective.data
    cells_in_a_row = 1.5 * data.n_classes ** (1 / 3)  # as seen with 2 to 150 classes
    reading = 1.5 * READ * data.dtype.itemsize / cells_in_a_row
    return 7 + data.n_features * (reading + MOVE / 2 * dtype.itemsize)


def sample_cost(objective: Objective, dtype: np.dtype, n_cells: int) -> float:
    """Of one product with a sampled Hessian."""
    return 2 * objective.data.latency + n_cells * cell_cost(objective, dtype)


def fresh_pages(n_bytes: float) -> float:
    """An allocation over 32 MiB comes from the operating system, which has to clear it.

    That took about a nanosecond a byte on a virtual machine.
    """
    return n_bytes if n_bytes > 2**25 else 0
