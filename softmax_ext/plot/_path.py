"""The coefficients and the score against C."""

import math
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from sklearn.base import BaseEstimator

from .._estimators.pipelines import final_model
from .._estimators.search import SoftmaxRegressionCV
from .._search.trials import reaches, standard_error
from ._canvas import (
    AS_TYPED,
    LETTER_WIDTH,
    axes_or_new,
    label,
    legend_above,
    panel_below,
    size_in_points,
)
from ._subject import feature_name, names_of_features

MAX_LINES, MAX_NAMED = 200, 20
FONT_SIZE, NAME_HEIGHT = 8, 11  # points
COLOURS = [f"C{i}" for i in range(10) if i != 7]  # that one is grey, like the lines with no name
DEEPEST = 15  # standard errors below the best score. Any more would flatten the band to a line.


def path(
    cv_model: BaseEstimator, *, feature_names: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """The coefficients against C, above the mean score with a band of one standard error.

    Both panels mark the best C and the one-standard-error choice. The first 200 lines to enter
    are drawn, and up to 20 named; of those that enter together, the largest at `C_` come first.

    Parameters
    ----------
    cv_model : SoftmaxRegressionCV, or a pipeline that ends in one
    feature_names : array_like, optional
        By default, those that the model or its pipeline knows.
    ax : Axes, optional
    """
    model, names = final_model(cv_model), names_of_features(cv_model, feature_names)
    if not isinstance(model, SoftmaxRegressionCV):
        raise TypeError(f"cv_model must be a SoftmaxRegressionCV, not {type(model).__name__}")
    tried = np.argsort(model.Cs_)
    tried = tried[~np.isnan(model.scores_[:, tried]).all(axis=0)]
    Cs, scores = model.Cs_[tried], model.scores_[:, tried]
    if not (drawn := np.isfinite(Cs)).any():
        raise ValueError("cv_model has no finite C to draw")
    means, errors = np.nanmean(scores, axis=0), np.apply_along_axis(standard_error, 0, scores)

    ax = axes_or_new(ax, (8.5, 6.5))
    below = panel_below(ax, 0.32)
    ax.set(xscale="log", xlim=(Cs[0] / 1.2, Cs[drawn][-1] * 1.2), ylabel="coefficient")
    _draw_coefficients(ax, model, tried[drawn], names)
    scoring = model.scoring or "accuracy"
    below.set(xlabel="C", ylabel=scoring if isinstance(scoring, str) else "score")
    handles: list[Artist] = [*below.plot(Cs[drawn], means[drawn], "C0.-", label="validation score")]

    best = reaches(means, means.max()).argmax()
    choices = [("best", best, "--")]
    if len(scores) > 1:
        handles[0].set_label("mean score of the folds")
        band = Cs[drawn], (means - errors)[drawn], (means + errors)[drawn]
        handles.append(below.fill_between(*band, alpha=0.25, lw=0, label="± one standard error"))
        floor = means[best] - errors[best]
        below.axhline(floor, color="0.5", linewidth=0.6)
        choices.append(("1se", reaches(means, floor).argmax(), ":"))
        if drawn[best] and below.get_ylim()[0] < means[best] - DEEPEST * errors[best] < floor:
            below.set_ylim(means[best] - DEEPEST * errors[best], means[best] + 2.5 * errors[best])
    for rule, i, style in choices:
        n_used = int(model.coef_path_[tried[i]].any(axis=0).sum())
        text = f"{rule}: C = {Cs[i]:.3g}, {n_used:,} feature{'s' * (n_used != 1)}"
        text += " (chosen)" * bool(Cs[i] == model.C_)
        for panel in (ax, below):
            mark = panel.axvline(Cs[i] if drawn[i] else math.nan, c="k", ls=style, lw=1, label=text)
        handles.append(mark)
    legend_above(ax, handles, 2)
    return ax


def _draw_coefficients(
    ax: Axes, model: SoftmaxRegressionCV, places: ndarray, names: ndarray | None
) -> None:
    """`places` are those in `Cs_` to draw, in ascending order of C."""
    rows, columns = _in_order_of_entry(model, places)
    Cs, coef = model.Cs_[places], model.coef_path_[places[:, None], rows, columns]
    ax.hlines(0, Cs[0], Cs[-1], color="0.75", linewidth=0.6)
    lines = ax.plot(Cs, coef, color="0.75", linewidth=0.6)

    # No feature has a second line named until each has one.
    is_repeat = np.ones(len(columns), bool)
    is_repeat[np.unique(columns, return_index=True)[1]] = False
    room = int(size_in_points(ax)[1] / NAME_HEIGHT)
    named = is_repeat.argsort(kind="stable")[: min(MAX_NAMED, room)]
    colours = dict(zip(dict.fromkeys(columns[named]), cycle(COLOURS)))
    for i in named:
        text = label(feature_name(names, columns[i]))
        if len(model.coef_) > 1:
            text += f" ({label(model.classes_[rows[i]], 16)})"
        lines[i].set(color=colours[columns[i]], linewidth=1.3, zorder=3, label=text)
    if len(named):
        _name_at_ends(ax, [lines[i] for i in named])


def _name_at_ends(ax: Axes, lines: list[Line2D]) -> None:
    """The names go inside the panel, where they keep off its neighbours in any layout."""
    width, height = size_in_points(ax)
    left, right, bottom, top = ax.axis()
    longest = max(len(str(line.get_label())) for line in lines)
    margin = min((longest + 1) * LETTER_WIDTH * FONT_SIZE / width, 0.6)
    ax.set_xlim(left, left * (right / left) ** (1 / (1 - margin)))
    ends = np.array([np.asarray(line.get_xydata())[-1] for line in lines])
    order = ends[:, 1].argsort()
    heights = _spread_out((ends[order, 1] - bottom) / (top - bottom), NAME_HEIGHT / height)
    for i, y in zip(order, heights, strict=True):
        colour = lines[i].get_color()
        leader = {"arrowstyle": "-", "color": colour, "lw": 0.5, "relpos": (0, 0.5), "patchA": None}
        ax.annotate(
            str(lines[i].get_label()), ends[i], (1 - margin, y), textcoords="axes fraction",
            va="center", color=colour, fontsize=FONT_SIZE, arrowprops=leader, **AS_TYPED,
        )  # fmt: skip


def _in_order_of_entry(model: SoftmaxRegressionCV, places: ndarray) -> tuple[ndarray, ...]:
    """The rows and columns of the coefficients to draw. Those that stay at 0 are left out."""
    entry = np.full(model.coef_.shape, len(places))
    for step in reversed(range(len(places))):
        entry[model.coef_path_[places[step]] != 0] = step
    entered = np.flatnonzero(entry < len(places))
    order = np.lexsort((-np.abs(model.coef_).flat[entered], entry.flat[entered]))
    return np.unravel_index(entered[order[:MAX_LINES]], entry.shape)


def _spread_out(heights: ndarray, gap: float) -> ndarray:
    """The nearest to these ascending heights that are `gap` apart, and between 0 and 1."""
    steps = gap * np.arange(len(heights))
    return isotonic_regression(heights - steps).x.clip(gap / 2, 1 - gap / 2 - steps[-1]) + steps
