"""How a fit went."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator

from .._estimators.pipelines import final_model
from ._canvas import axes_or_new, legend_above, panel_below

WIDE_RANGE = 30  # the factor between the highest and lowest loss that calls for a log scale


def history(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The objective by Newton step; or for `SoftmaxSGD`, the loss by epoch above the accuracy."""
    records, ax = final_model(model).history_, axes_or_new(ax)
    if "objective" in records:
        _draw(ax, records["objective"], 1, "objective")
        ax.set(xlabel="Newton step", ylabel="objective")
    else:
        below = panel_below(ax, 0.45)
        for panel, name in [(ax, "loss"), (below, "accuracy")]:
            # The training rows are measured during an epoch, and the validation rows after it.
            lines = [_draw(panel, records[name], 0, "training")]
            if f"val_{name}" in records:
                lines.append(_draw(panel, records[f"val_{name}"], 1, "validation"))
            panel.set_ylabel(name)
        below.set_xlabel("epoch")
        if len(lines) > 1:
            legend_above(ax, lines, 2)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if 0 < WIDE_RANGE * ax.dataLim.ymin < ax.dataLim.ymax:
        ax.set_yscale("log")
    return ax


def _draw(ax: Axes, values: np.ndarray, first: int, name: str) -> Line2D:
    style = "C1--" if name == "validation" else "C0-"
    marker = "." if len(values) < 30 else ""
    [line] = ax.plot(np.arange(len(values)) + first, values, style, marker=marker, label=name)
    return line
