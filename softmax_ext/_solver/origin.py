"""The best model without features, from which every cold search starts."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._data.offsets import featureless_loss, own_offset_sums
from .objective import Design
from .pools import NOTHING_TO_FIT

CLOSE_ENOUGH = 3e-3  # the share of the loss that is not worth another pass over the offset
MOST_PASSES = 10
LOST = 1e-9  # of a class's mass: a predicted total this small says little of how far to go
SETTLED = 1e-30  # a mean loss whose curvature is near the end of float32's range


class Origin(NamedTuple):
    intercept: ndarray
    loss: float


def find_origin(design: Design, masses: ndarray) -> Origin:
    """Given an offset, the intercept is only nearly the best. The loss is exactly its own."""
    shares = masses if design.fit_intercept else np.ones(len(masses))
    logits = np.log(shares / shares.sum())
    if not design.data.has_offset:
        return Origin(_as_intercept(design, logits), -design.scale * float((masses * logits).sum()))
    masses = design.scale * masses
    origin, ratios = _evaluate(design, masses, logits)
    if not design.fit_intercept:
        return origin
    if ratios.min() <= LOST:  # a class's offsets all lie far from the others'
        sums, counts = design.data.gather(own_offset_sums)
        if (other := _evaluate(design, masses, logits - sums / counts))[0].loss < origin.loss:
            logits, (origin, ratios) = logits - sums / counts, other
    # Proportional fitting, each step of which gains at least the divergence of the classes' totals.
    for _ in range(MOST_PASSES):
        step = -np.log(ratios)
        if not (masses * step).sum() > CLOSE_ENOUGH * origin.loss:
            break
        logits = logits + step
        origin, ratios = _evaluate(design, masses, logits)
    return origin


def with_offset_sized(design: Design, origin: Origin) -> Design:
    """An offset is as large as the intercept that cancels it, or the loss that none can."""
    if (mean_loss := origin.loss / design.mass) < SETTLED:
        raise ValueError(NOTHING_TO_FIT)
    size = max(design.offset.size, float(np.abs(origin.intercept).max()), mean_loss)
    return design._replace(offset=design.offset._replace(size=size))


def _as_intercept(design: Design, logits: ndarray) -> ndarray:
    return logits[1:] - logits[0] if design.n_outputs == 1 else logits - logits.sum() / len(logits)


def _evaluate(design: Design, masses: ndarray, logits: ndarray) -> tuple[Origin, ndarray]:
    """The model, and the total that it predicts for each class, over the true one."""
    intercept = _as_intercept(design, logits)
    loss, slopes = design.data.gather(featureless_loss, intercept, design.scale)
    if design.n_outputs == 1:
        slopes = np.append(-slopes, slopes)
    return Origin(intercept, loss), np.maximum(1 + slopes / np.maximum(masses, 1e-300), LOST)
