"""The names of the features that are to be drawn."""

import numpy as np
from numpy.typing import ArrayLike

from .._estimators.pipelines import final_model, known_names


def names_of_features(model: object, given: ArrayLike | None) -> np.ndarray | None:
    """Those given, or else those that the model or the earlier steps of its pipeline know."""
    shape = final_model(model).coef_.shape[1:]
    if given is None:
        return known_names(model)
    if (names := np.asarray(given, object)).shape != shape:
        raise ValueError(f"feature_names must have shape {shape}, not {names.shape}")
    return names


def feature_name(names: np.ndarray | None, column: int) -> object:
    return f"x{column}" if names is None else names[column]
