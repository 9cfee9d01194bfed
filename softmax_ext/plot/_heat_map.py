"""Coefficients as colours: classes by features, or an image for each class."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy import ndarray

from ._canvas import AS_TYPED, MAX_NAMES, axes_or_new, label, legend_above

MAX_IMAGES = 100
ZERO = "0.7"  # a grey that no small value comes near, since those are white
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def heat_map(coef: ndarray, classes: ndarray, names: ndarray | None, ax: Axes | None) -> Axes:
    width = max(6.4, 3 + 0.22 * min(coef.shape[1], MAX_NAMES))
    ticks = [] if names is None else [label(name) for name in names]
    height = 1.8 + 0.05 * max(map(len, ticks), default=0) + 0.22 * min(len(coef), MAX_NAMES)
    ax = axes_or_new(ax, (width, height))
    image = ax.imshow(np.ma.masked_equal(coef, 0), aspect="auto", **_colours(coef))
    if ticks:
        ax.set_xticks(range(len(ticks)), ticks, **_SLANTED, **AS_TYPED)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    shown = range(0, len(classes), math.ceil(len(classes) / MAX_NAMES))
    ax.set_yticks(shown, [label(classes[k]) for k in shown], **AS_TYPED)
    ax.set(xlabel="feature", ylabel="class")
    return _with_key(ax, image, coef)


def images(coef: ndarray, classes: ndarray, shape: tuple[int, int], ax: Axes | None) -> Axes:
    if len(shape) != 2 or math.prod(shape) != coef.shape[1] or min(shape) < 1:
        raise ValueError(
            f"image_shape must be a (height, width) of {coef.shape[1]} features, not {shape}"
        )
    if len(coef) > MAX_IMAGES:
        raise ValueError(
            f"image_shape suits up to {MAX_IMAGES} classes, not {len(coef)}; choose with classes="
        )
    (height, width), colours = shape, _colours(coef)
    across = min(len(coef), math.ceil(math.sqrt(2 * len(coef))))
    down = math.ceil(len(coef) / across)
    y_pitch, x_pitch = 1.3 * height, 1.1 * width  # with room for a label, and for a gap
    ax = axes_or_new(ax, (8, min(10, 0.7 + 6.5 * down * y_pitch / (across * x_pitch))))
    for k, (name, weights) in enumerate(zip(classes, coef, strict=True)):
        top, left = k // across * y_pitch, k % across * x_pitch
        extent = left, left + width, top + height, top
        image = ax.imshow(np.ma.masked_equal(weights.reshape(shape), 0), extent=extent, **colours)
        above = left + width / 2, top - 0.02 * height
        ax.text(*above, label(name, 70 // across), ha="center", va="bottom", **AS_TYPED)
    ax.set(xlim=(0, across * x_pitch), ylim=(down * y_pitch - 0.3 * height, -0.3 * height))
    ax.set_axis_off()
    return _with_key(ax, image, coef)


def _colours(coef: ndarray) -> dict[str, Any]:
    limit = float(np.abs(coef).max()) or 1.0
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad=ZERO)
    return {"cmap": colours, "vmin": -limit, "vmax": limit, "interpolation": "nearest"}


def _with_key(ax: Axes, image: AxesImage, coef: ndarray) -> Axes:
    ax.figure.colorbar(image, ax=ax, label="coefficient")
    if n_zeros := coef.size - np.count_nonzero(coef):
        legend_above(ax, [Patch(color=ZERO, label=f"exactly 0 ({n_zeros:,} of {coef.size:,})")], 1)
    return ax
