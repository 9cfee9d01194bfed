"""Pictures of a fitted model. Needs matplotlib: ``pip install "softmax-ext[plot]"``.

Each function takes a model, or a pipeline that ends in one, draws on `ax` or on a new figure,
and returns the Axes.
"""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ._estimators.base import SoftmaxClassifier
from ._estimators.search import SoftmaxRegressionCV

__all__ = ["coefficients", "history", "path"]

MAX_NAMES = 40  # ticks past which names would overlap
MAX_IMAGES = 100
MAX_LINES = 200
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def history(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Loss and accuracy by epoch, or for `SoftmaxRegression` the objective by Newton step."""
    records, ax = _fitted(model).history_, _axes(ax)
    by_epoch = "loss" in records
    right = ax.twinx() if by_epoch else ax
    lines = []
    for name, values in records.items():
        accuracy, validation = name.endswith("accuracy"), name.startswith("val_")
        first = 1 if validation or not by_epoch else 0  # those are measured after the step
        lines += (right if accuracy else ax).plot(
            np.arange(len(values)) + first,
            values,
            color="C1" if accuracy else "C0",
            linestyle="--" if validation else "-",
            marker="." if len(values) < 30 else "",
            label=name.replace("val_", "validation "),
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if by_epoch:
        ax.set(xlabel="epoch", ylabel="loss")
        right.set_ylabel("accuracy")
        _legend_above(ax, lines, 2)
    else:
        ax.set(xlabel="Newton step", ylabel="objective")
    return ax


def coefficients(
    model: BaseEstimator, image_shape: tuple[int, int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The coefficients as a heat map of classes by features, or as one image for each class.

    Red raises a class's probability, and blue lowers it. With two classes, the second is shown.
    """
    fitted = _fitted(model)
    coef, classes = np.asarray(fitted.coef_), fitted.classes_[-len(fitted.coef_) :]
    if image_shape is not None:
        if len(image_shape) != 2 or math.prod(image_shape) != coef.shape[1] or min(image_shape) < 1:
            raise ValueError(
                f"image_shape must be a (height, width) of {coef.shape[1]} features, "
                f"not {image_shape}"
            )
        if len(coef) > MAX_IMAGES:
            raise ValueError(f"image_shape suits up to {MAX_IMAGES} classes, not {len(coef)}")
    limit = float(np.abs(coef).max()) or 1.0
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if image_shape is None:
        height = 2.6 + 0.22 * min(len(coef), MAX_NAMES)
        ax = _axes(ax, (max(6.4, 2.5 + 0.22 * min(coef.shape[1], MAX_NAMES)), height))
        image = ax.imshow(coef, aspect="auto", **colours)
        names = getattr(fitted, "feature_names_in_", None)
        if names is not None and len(names) <= MAX_NAMES:
            ax.set_xticks(range(len(names)), [str(name) for name in names], **_SLANTED, **_AS_TYPED)
        else:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        shown = range(0, len(classes), math.ceil(len(classes) / MAX_NAMES))
        ax.set_yticks(shown, [str(classes[k]) for k in shown], **_AS_TYPED)
        ax.set(xlabel="feature", ylabel="class")
    else:
        height, width = image_shape
        across = min(len(coef), math.ceil(math.sqrt(2 * len(coef))))
        down = math.ceil(len(coef) / across)
        y_pitch, x_pitch = 1.3 * height, 1.1 * width  # with room for a label, and for a gap
        ax = _axes(ax, (8, min(10, 0.5 + 6.5 * down * y_pitch / (across * x_pitch))))
        for k, (label, weights) in enumerate(zip(classes, coef, strict=True)):
            top, left = k // across * y_pitch, k % across * x_pitch
            extent = left, left + width, top + height, top
            image = ax.imshow(weights.reshape(image_shape), extent=extent, **colours)
            above = left + width / 2, top - 0.02 * height
            ax.text(*above, str(label), ha="center", va="bottom", **_AS_TYPED)
        ax.set(xlim=(0, across * x_pitch), ylim=(down * y_pitch - 0.3 * height, -0.3 * height))
        ax.set_axis_off()
    ax.figure.colorbar(image, ax=ax, label="coefficient")
    return ax


def path(cv_model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The coefficients against C, with the cross-validated score and the chosen C.

    The band is one standard deviation over the folds. Of a large model, the largest coefficients
    are drawn.
    """
    model = _fitted(cv_model)
    if not isinstance(model, SoftmaxRegressionCV):
        raise TypeError(f"cv_model must be a SoftmaxRegressionCV, not {type(model).__name__}")
    order = np.argsort(model.Cs_)
    order = order[np.isfinite(model.Cs_[order]) & ~np.isnan(model.scores_[:, order]).all(axis=0)]
    if not len(order):
        raise ValueError("cv_model has no finite C to draw")
    Cs, scores, ax = model.Cs_[order], model.scores_[:, order], _axes(ax)
    coef = model.coef_path_[order].reshape(len(Cs), -1)
    coef = coef[:, np.argsort(-np.abs(coef).max(axis=0))[:MAX_LINES]]
    handles = ax.plot(Cs, coef, color="C0", linewidth=0.8, alpha=0.5, label="coefficients")[:1]
    ax.set(xscale="log", xlabel="C", ylabel="coefficient")

    right, mean, spread = ax.twinx(), np.nanmean(scores, axis=0), np.nanstd(scores, axis=0)
    handles += right.plot(Cs, mean, "o-", color="C1", label="cross-validated score")
    right.fill_between(Cs, mean - spread, mean + spread, color="C1", alpha=0.15, linewidth=0)
    scoring = model.scoring or "accuracy"
    right.set_ylabel(scoring if isinstance(scoring, str) else "score", **_AS_TYPED)
    if math.isfinite(model.C_):
        chosen = f"C = {model.C_:.3g}"
        handles.append(ax.axvline(model.C_, color="black", linestyle=":", label=chosen))
    _legend_above(ax, handles, 3)
    return ax


def _legend_above(ax: Axes, handles: list[Line2D], columns: int) -> None:
    """Inside, it could avoid the lines of only one of the two y axes."""
    ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False
    )


def _fitted(model: object) -> SoftmaxClassifier:
    model = model[-1] if isinstance(model, Pipeline) else model
    if not isinstance(model, SoftmaxClassifier):
        kind = type(model).__name__
        raise TypeError(f"model must be one of softmax_ext's estimators, not {kind}")
    model._check_fitted()
    return model


def _axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
