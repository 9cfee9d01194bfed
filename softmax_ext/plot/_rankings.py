"""A wide model as a list for each class: its top features by name, on bars of one scale."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy import ndarray

from ._canvas import AS_TYPED, LETTER_WIDTH, axes_or_new, label, size_in_points
from ._names import feature_name

MAX_CLASSES = 60
RAISES, LOWERS = "#f4a582", "#92c5de"  # the heat map's hues, pale enough to write on
BAR = 0.92  # the longest bar, as a share of the distance from one list to the next


def rankings(
    coef: Sequence[ndarray],
    classes: ndarray,
    names: ndarray | None,
    top: int | None,
    ax: Axes | None,
) -> Axes:
    n_lists = min(len(classes), MAX_CLASSES)
    across = min(n_lists, max(3, math.ceil(math.sqrt(n_lists))), 6)
    down = math.ceil(n_lists / across)
    room = 48 if ax is None else int(size_in_points(ax)[1] / 9)  # lines that can be read
    top = top or min(15, max(room // down - 2, 3))
    lists = [_largest(weights, top) for weights in coef[:n_lists]]
    longest = max(np.abs(coef[k][columns]).max(initial=0) for k, columns in enumerate(lists)) or 1
    pitch = max(1, *map(len, lists)) + 2  # lines, with a heading and a gap

    ax = axes_or_new(ax, (max(6.4, 2.4 * across), 0.8 + 0.21 * down * pitch))
    width, height = size_in_points(ax)
    size = min(10, 0.85 * height / (down * pitch), width / across / 13)
    letters = int(width / across / (LETTER_WIDTH * size))  # that fit on a line
    font = {"fontsize": size, "va": "center", **AS_TYPED}
    for k, columns in enumerate(lists):
        left, heading, values = k % across, k // across * pitch, coef[k][columns]
        lines, colours = heading + 1 + np.arange(len(values)), np.where(values > 0, RAISES, LOWERS)
        ax.text(left, heading, label(classes[k], letters - 3), weight="bold", **font)
        if not len(values):
            ax.text(left, heading + 1, "no feature", color="0.4", style="italic", **font)
            continue
        ax.barh(lines, BAR * np.abs(values) / longest, 0.9, left, color=colours)
        for line, column, value in zip(lines.tolist(), columns, values, strict=True):
            figure = f"{value:+.3g}"
            name = label(feature_name(names, column), letters - len(figure) - 2)
            ax.text(left + 0.01, line, name, **font)
            ax.text(left + BAR, line, figure, ha="right", color="0.3", **font)
    ax.set(xlim=(0, across - 1 + BAR), ylim=(down * pitch - 1.4, -0.8))
    ax.set_axis_off()
    ax.set_title(_title(coef, n_lists), fontsize=size + 1)
    return ax


def _largest(weights: ndarray, count: int) -> ndarray:
    """Where the weights are largest in size, and not 0; from the highest weight down."""
    used = np.flatnonzero(weights)
    largest = used[np.argsort(-np.abs(weights[used]), kind="stable")[:count]]
    return largest[np.argsort(-weights[largest], kind="stable")]


def _title(coef: Sequence[ndarray], n_lists: int) -> str:
    used = np.zeros(len(coef[0]), bool)
    for weights in coef:
        used |= weights != 0
    title = f"The largest coefficients; {used.sum():,} of {len(used):,} features are in use"
    if n_lists < len(coef):
        title += f"\nThe first {n_lists} of {len(coef):,} classes; choose others with classes="
    return title
