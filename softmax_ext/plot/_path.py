"""The coefficients and the score against C."""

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
from ._names import feature_name, names_of_features

MAX_LINES, MAX_NAMED = 200, 20
FONT_SIZE, NAME_HEIGHT = 8, 11  # points
MARKS = {"best": "--", "1se": ":"}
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
    Cs = model.Cs_[tried]
    if not (finite := np.isfinite(Cs)).any():
        raise ValueError("cv_model has no finite C to draw")

    ax = axes_or_new(ax, (8.5, 6.5))
    below, scoring = panel_below(ax, 0.32), model.scoring or "accuracy"
    ax.set(xscale="log", xlim=(Cs[0] / 1.2, Cs[finite][-1] * 1.2), ylabel="coefficient")
    below.set(xlabel="C", ylabel=scoring if isinstance(scoring, str) else "score")
    _draw_coefficients(ax, model, tried[finite], names)
    along = np.where(finite, Cs, np.nan)
    handles, choices = _draw_scores(below, along, model.scores_[:, tried])
    for rule, i in choices.items():
        n_used = int(model.coef_path_[tried[i]].any(axis=0).sum())
        text = f"{rule}: C = {Cs[i]:.3g}, {n_used:,} feature{'' if n_used == 1 else 's'}"
        text += " (chosen)" if Cs[i] == model.C_ else ""
        for panel in (ax, below):
            mark = panel.axvline(along[i], color="k", linestyle=MARKS[rule], lw=1, label=text)
        handles.append(mark)
    legend_above(ax, handles, 2)
    return ax


def _draw_scores(ax: Axes, Cs: ndarray, scores: ndarray) -> tuple[list[Artist], dict[str, int]]:
    """What goes in the legend, and the place that each rule chooses. NaN hides an infinite C."""
    means = np.nanmean(scores, axis=0)
    best = int(reaches(means, means.max()).argmax())
    if len(scores) == 1:
        return [*ax.plot(Cs, means, "C0.-", label="validation score")], {"best": best}
    errors = np.apply_along_axis(standard_error, 0, scores)
    floor = means[best] - errors[best]
    simplest = int(reaches(means, floor).argmax())
    [line] = ax.plot(Cs, means, "C0.-", label="mean score of the folds")
    lower, upper = means - errors, means + errors
    band = ax.fill_between(Cs, lower, upper, alpha=0.25, lw=0, label="± one standard error")
    ax.axhline(floor, color="0.5", linewidth=0.6)
    bottom = min(means[best] - DEEPEST * errors[best], lower[max(simplest - 1, 0)])
    if ax.get_ylim()[0] < bottom < floor:
        ax.set_ylim(bottom, upper[best] + (upper[best] - bottom) / 10)
    return [line, band], {"best": best, "1se": simplest}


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
            name = model.classes_[rows[i]]
            text += f" ({'' if isinstance(name, str) else 'class '}{label(name, 16)})"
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
