"""Panels, legends and users' text, as all the pictures use them."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .._inference.wording import printable

MAX_NAMES = 40  # along one axis, past which they would overlap
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
LETTER_WIDTH = 0.58  # on average, as a share of the font's size
GAP = 0.04  # between two panels, as a share of their height


def label(name: object, longest: int = 32) -> str:
    """One printable line. A long name loses its middle, since dummies differ at their ends."""
    text = printable(name)
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…{text[1 - (longest + 1) // 2 :]}"


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def size_in_points(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def panel_below(ax: Axes, share: float) -> Axes:
    """A panel with the same x axis, in this share of the room that `ax` had."""
    if (room := ax.get_subplotspec()) is not None:
        grid = room.subgridspec(2, 1, height_ratios=[1 - share, share], hspace=2 * GAP)
        ax.set_subplotspec(grid[0])
        below = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + share * height, width, (1 - share) * height))
        below = ax.figure.add_axes((left, bottom, width, (share - GAP) * height), sharex=ax)
    ax.tick_params(axis="x", which="both", labelbottom=False)
    return below


def legend(ax: Axes, handles: Sequence[Artist], **placement: Any) -> None:
    """The labels go in afterwards, since matplotlib hides any that begins with an underscore."""
    drawn = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize="small", **placement)
    for text, handle in zip(drawn.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **AS_TYPED)


def legend_above(ax: Axes, handles: Sequence[Artist], columns: int) -> None:
    legend(ax, handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, borderpad=0)
