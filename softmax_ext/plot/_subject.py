"""What is to be drawn: the model inside a pipeline, and the names of its features."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from .._estimators.base import SoftmaxClassifier


def final_model(model: object) -> SoftmaxClassifier:
    while isinstance(model, Pipeline):
        model = model[-1]
    if not isinstance(model, SoftmaxClassifier):
        kind = type(model).__name__
        raise TypeError(f"model must be one of softmax_ext's estimators, not {kind}")
    model._check_fitted()
    return model


def names_of_features(model: object, given: ArrayLike | None) -> np.ndarray | None:
    """Those given, or else those that the model or the earlier steps of its pipeline know."""
    fitted = final_model(model)
    shape = fitted.coef_.shape[1:]
    if given is not None:
        if (names := np.asarray(given, object)).shape != shape:
            raise ValueError(f"feature_names must have shape {shape}, not {names.shape}")
        return names
    if isinstance(model, Pipeline) and not hasattr(fitted, "feature_names_in_"):
        with suppress(AttributeError, ValueError):  # some step cannot name its output
            return names_of_features(fitted, model[:-1].get_feature_names_out())
    return getattr(fitted, "feature_names_in_", None)


def feature_name(names: np.ndarray | None, column: int) -> object:
    return f"x{column}" if names is None else names[column]
