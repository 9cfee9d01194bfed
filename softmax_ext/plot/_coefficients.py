"""Chooses the picture that suits some coefficients."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._compiled.checks import check_integer, check_switch
from .._estimators.labels import number_labels
from .._estimators.pipelines import final_model
from .._inference.report import Summary
from ._canvas import MAX_NAMES
from ._forest import forest
from ._heat_map import heat_map, images
from ._names import names_of_features
from ._rankings import rankings

MAX_COLUMNS = 300  # of a heat map without names, past which each would be only a pixel or two


def coefficients(
    model: BaseEstimator | Summary,
    image_shape: tuple[int, int] | None = None,
    *,
    top: int | None = None,
    classes: ArrayLike | None = None,
    feature_names: ArrayLike | None = None,
    alpha: float = 0.05,
    exponentiate: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of classes by features; each class's top features; or a summary's forest plot.

    Red raises a class's logit, blue lowers it, and grey is exactly 0. With two classes, a heat map
    shows the second. A model is too wide for one past 40 named features, or 300 without names.

    Parameters
    ----------
    model : estimator, pipeline or Summary
    image_shape : (height, width), optional
        Draw each class's coefficients as an image.
    top : int, optional
        List this many features for each class, the largest in size, however narrow the model.
        Of a summary, keep this many terms, those with the largest z.
    classes : array_like, optional
        The classes to draw, in order.
    feature_names : array_like, optional
        By default, those that the model or its pipeline knows.
    alpha : float, default 0.05
        For a summary: the intervals have a confidence of 1 - alpha.
    exponentiate : bool, default False
        For a summary: draw odds or relative-risk ratios, on a log scale.
    ax : Axes, optional
    """
    top = None if top is None else check_integer(top, "top", 1)
    if isinstance(model, Summary):
        if image_shape is not None or feature_names is not None:
            raise ValueError("image_shape and feature_names are for a model, not for a summary")
        exponentiate = check_switch(exponentiate, "exponentiate")
        return forest(model, _places(classes, model.classes), top, alpha, exponentiate, ax)
    if exponentiate:
        raise ValueError("exponentiate is for a summary, whose ratios have a reference class")
    if image_shape is not None and top is not None:
        raise ValueError("Give image_shape or top, not both")

    fitted, names = final_model(model), names_of_features(model, feature_names)
    coef, labels = fitted._layer()[0], np.asarray(fitted.classes_)
    is_wide = coef.shape[1] > (MAX_COLUMNS if names is None else MAX_NAMES)
    ranked = top is not None or (is_wide and image_shape is None)
    shown = _places(classes, labels)
    if len(labels) == 2:  # what raises the second class lowers the first
        coef = np.concatenate([-coef, coef])
        if ranked:
            coef = coef.clip(min=0)  # so that each feature is listed once
        elif classes is None:
            shown = shown[1:]
    if ranked:
        return rankings([coef[k] for k in shown], labels[shown], names, top, ax)
    if image_shape is not None:
        return images(coef[shown], labels[shown], image_shape, ax)
    return heat_map(coef[shown], labels[shown], names, ax)


def _places(wanted: ArrayLike | None, classes: np.ndarray) -> np.ndarray:
    if wanted is None:
        return np.arange(len(classes))
    wanted = np.ravel(wanted)
    if not len(wanted):
        raise ValueError("classes is empty")
    if ((places := number_labels(wanted, classes)) < 0).any():
        raise ValueError(f"classes has {wanted[places < 0].tolist()[0]!r}, not one of {classes}")
    return places
