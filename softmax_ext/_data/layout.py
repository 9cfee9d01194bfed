"""How coefficients are laid out.

A model has an *output* for each class, except that two classes share one: the second's logit,
with the first's held at 0. Users see `coef`, (outputs, features), and `intercept`. The optimisers
see `theta`, (features + 1, outputs), whose last line is the intercept.
"""

import numpy as np

from .._compiled.descriptors import Layer


def count_outputs(n_classes: int) -> int:
    return 1 if n_classes == 2 else n_classes


def as_layer(theta: np.ndarray) -> Layer:
    return Layer(theta[:-1].T, theta[-1])


def by_class(by_output: np.ndarray) -> np.ndarray:
    """theta or an offset with a column for every class, the first of two included."""
    return np.c_[np.zeros_like(by_output), by_output] if by_output.shape[1] == 1 else by_output
