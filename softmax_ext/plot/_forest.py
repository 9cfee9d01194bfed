"""A summary's estimates with their confidence intervals."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from .._inference.report import Summary
from ._canvas import AS_TYPED, MAX_NAMES, axes_or_new, label, legend

MARKERS = "osD^v"  # which tell classes apart in black and white too


def forest(
    result: Summary,
    shown: np.ndarray,
    top: int | None,
    alpha: float,
    exponentiate: bool,
    ax: Axes | None,
) -> Axes:
    """`shown` are places in `result.classes`."""
    # The intercept is in other units than the slopes, and would set the scale.
    first = int(len(result.terms) > 1 and result.terms[0] == "intercept")
    strength = np.abs(result.z[shown, first:]).max(axis=0)
    terms = first + np.sort(np.argsort(-strength, kind="stable")[: top or MAX_NAMES])
    points = np.dstack([result.coef, result.conf_int(alpha)])[np.ix_(shown, terms)]
    if exponentiate:
        points = np.exp(points.clip(-230, 230))  # 1e±100, which a log axis can still draw

    inches = min(len(terms) * (0.2 + 0.1 * len(shown)), 24)
    ax = axes_or_new(ax, (7.5, 1.3 + max(inches, 0.2 * min(len(shown), MAX_NAMES))))
    colours = [f"C{k}" for k in range(len(shown))]
    if len(shown) > 10:
        colours = list(matplotlib.colormaps["turbo"](np.linspace(0, 1, len(shown))))
    dots = []
    for k, (estimate, lower, upper) in enumerate(points.transpose(0, 2, 1)):
        lines = np.arange(len(terms)) + 0.8 * ((k + 0.5) / len(shown) - 0.5)
        name, marker = label(result.classes[shown[k]]), MARKERS[k % len(MARKERS)]
        ax.hlines(lines, lower, upper, color=colours[k])
        dots += ax.plot(estimate, lines, marker, color=colours[k], markersize=4.5, label=name)
    for line in range(1, len(terms), 2):
        ax.axhspan(line - 0.5, line + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.axvline(1 if exponentiate else 0, color="0.3", linewidth=0.8, zorder=1)
    ax.set_yticks(range(len(terms)), [label(result.terms[j]) for j in terms], **AS_TYPED)
    ax.set_ylim(len(terms) - 0.5, -0.5)

    quantity = "odds" if len(result.classes) == 1 else "relative-risk"
    quantity = f"{quantity} ratio" if exponentiate else "log-odds"
    ax.set_xlabel(f"{quantity}, with {100 * (1 - alpha):g}% confidence interval")
    if exponentiate:
        _ratio_scale(ax)
    title = f"{dots[0].get_label() if len(dots) == 1 else 'Each class'} against "
    title += label(result.reference)
    if len(terms) < len(strength):
        title += f"\nThe {len(terms)} of {len(strength):,} terms with the largest |z|"
    ax.set_title(title, fontsize="medium", **AS_TYPED)
    if len(dots) > 1:
        columns = math.ceil(len(dots) / MAX_NAMES)
        legend(ax, dots, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    return ax


def _ratio_scale(ax: Axes) -> None:
    """Logarithmic, with plain numbers such as 0.5, 1 and 2 for ticks."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 1e4:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low > 8 else "all"))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
