"""What an offset says on its own, before any feature is read."""

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._compiled import FLOAT64, linear
from .._compiled.descriptors import Layer, Targets
from .layout import count_outputs


def losses_by_offset(targets: Targets, n_classes: int) -> ndarray:
    """Of every stored row, if its offset were its logits."""
    assert targets.offset is not None
    losses = np.empty(len(targets.offset))
    rows, layer = (
        Rows(np.empty((len(losses), 0)), 0),
        Layer(np.empty((count_outputs(n_classes), 0))),
    )
    linear[FLOAT64].loss(rows, targets, layer, n_classes, row_losses=losses)
    return losses
