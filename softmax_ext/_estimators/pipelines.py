"""The model at the end of a pipeline, and the names that earlier steps give its features."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .base import SoftmaxClassifier


def steps_of(model: object) -> list[Any]:
    """Those that do something, with nested pipelines opened. A bare model is its only step."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = (step for _, step in model.steps if step is not None and step != "passthrough")
    return [inner for step in steps for inner in steps_of(step)] or [model]


def final_model(model: object) -> SoftmaxClassifier:
    last = steps_of(model)[-1]
    if not isinstance(last, SoftmaxClassifier):
        raise TypeError(
            "model must be one of softmax_ext's estimators, or a pipeline that ends in one, not "
            f"{type(last).__name__}"
        )
    last._check_fitted()
    return last


def known_names(model: object) -> np.ndarray | None:
    """Of the final model's features, if it has them or every earlier step can name its columns."""
    *steps, last = steps_of(model)
    if not hasattr(last, "feature_names_in_"):
        with suppress(AttributeError, ValueError):
            names: Any = None
            for step in steps:
                names = step.get_feature_names_out(names)
            if np.shape(names) == last.coef_.shape[1:]:
                return np.asarray(names, object)
    return getattr(last, "feature_names_in_", None)
