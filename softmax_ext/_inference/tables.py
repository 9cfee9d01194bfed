"""Estimates with normal errors, as arrays, a frame, text and HTML."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import scipy.special
from numpy import ndarray

from .._compiled.checks import check_number
from .wording import p_value_text, printable

if TYPE_CHECKING:
    import pandas as pd

HEADINGS = "std err", "z", "p-value", "[0.025", "0.975]"
FEWEST_DECIMALS, MOST_DECIMALS = 3, 6
HUGE = 1e7  # from which a figure has an exponent
DIGIT_SPACE = "\N{FIGURE SPACE}"  # which HTML does not collapse


class Table(ABC):
    """An estimate for each class and term."""

    classes: ndarray
    terms: list[str]
    _field: str  # the attribute that holds the estimates

    @property
    @abstractmethod
    def std_err(self) -> ndarray: ...

    @property
    def z(self) -> ndarray:
        with np.errstate(invalid="ignore"):  # a class that is closed to every row has 0 / 0
            return getattr(self, self._field) / self.std_err

    @property
    def p_value(self) -> ndarray:
        return 2 * scipy.special.ndtr(-np.abs(self.z))

    def conf_int(self, alpha: float = 0.05) -> ndarray:
        """The ends of the 1 - alpha confidence intervals: (classes, terms, 2)."""
        values, margin = getattr(self, self._field), critical_value(alpha) * self.std_err
        return np.stack([values - margin, values + margin], axis=-1)

    def to_frame(self, alpha: float = 0.05) -> "pd.DataFrame":
        """A pandas frame with a row for each class and term."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.classes, self.terms], names=["class", "term"])
        return pd.DataFrame({name: a.ravel() for name, a in self._columns(alpha).items()}, index)

    def _columns(self, alpha: float) -> dict[str, ndarray]:
        lower, upper = np.moveaxis(self.conf_int(alpha), -1, 0)
        names = self._field, "std_err", "z", "p_value"
        return {name: getattr(self, name) for name in names} | {"lower": lower, "upper": upper}

    @abstractmethod
    def _header(self) -> list[str]: ...

    @abstractmethod
    def _caption(self, label: object) -> str:
        """Of one class's rows."""

    def _sections(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Each class's caption and rows of cells. A column's cells all have one width."""
        values, std_err, z, p_value, lower, upper = (
            a.ravel() for a in self._columns(0.05).values()
        )
        columns = [
            _figures(values, std_err),
            _figures(std_err, std_err),
            [f"{value:.2f}" for value in z],
            list(map(p_value_text, p_value)),
            _figures(lower, std_err),
            _figures(upper, std_err),
        ]
        rows = zip(*map(_aligned, columns), strict=True)
        for label in self.classes:
            yield self._caption(label), [[printable(term), *next(rows)] for term in self.terms]

    def __repr__(self) -> str:
        lines, headings = self._header(), ["", self._field, *HEADINGS]
        for caption, rows in self._sections():
            rows = [headings, *rows]
            first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
            lines += ["", caption]
            for term, *cells in rows:
                figures = "".join(map(str.rjust, cells, widths))
                lines.append(f"  {term:<{first}}{figures}".rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def cell(tag: str, text: str, side: str = "right", span: int = 1) -> str:
            columns = f' colspan="{span}"' if span > 1 else ""
            return f'<{tag}{columns} style="text-align:{side}">{html.escape(text)}</{tag}>'

        headings = ["", self._field, *HEADINGS]
        lines = [
            # These classes keep a notebook from reading a name with two dollar signs as maths.
            '<div class="tex2jax_ignore mathjax_ignore">',
            *(f'<p style="margin:0">{html.escape(line)}</p>' for line in self._header()),
            '<table style="font-variant-numeric:tabular-nums">',
            f"<tr>{''.join(cell('th', heading) for heading in headings)}</tr>",
        ]
        for caption, rows in self._sections():
            lines.append(f"<tr>{cell('th', caption, 'left', len(headings))}</tr>")
            for term, *cells in rows:
                figures = (cell("td", text.lstrip().replace(" ", DIGIT_SPACE)) for text in cells)
                lines.append(f"<tr>{cell('td', term, 'left')}{''.join(figures)}</tr>")
        return "\n".join([*lines, "</table>", "</div>"])


def critical_value(alpha: float) -> float:
    """How many standard errors a 1 - alpha interval reaches to each side."""
    alpha = check_number(alpha, "alpha", positive=True)
    if alpha > 0.5:
        raise ValueError(
            f"alpha={alpha:g} looks like a confidence level or a percentage, but alpha is the "
            "chance that an interval misses, at most 0.5. For 95% intervals, pass alpha=0.05."
        )
    return -float(scipy.special.ndtri(alpha / 2))


def _figures(values: ndarray, std_err: ndarray) -> list[str]:
    """With the decimals that give each error two digits; or if that is too many, an exponent."""
    needed = 1 - np.floor(np.log10(np.where(std_err > 0, std_err, 1)))
    decimals = int(needed.max(initial=FEWEST_DECIMALS, where=needed <= MOST_DECIMALS))
    fixed_point = (needed <= decimals) & (np.abs(values) < HUGE)
    return [
        f"{value:z.{decimals}f}" if is_fixed else f"{value:.3e}"
        for value, is_fixed in zip(values, fixed_point, strict=True)
    ]


def _aligned(cells: list[str]) -> list[str]:
    """Padded so that their decimal points line up."""
    parts = [cell.partition(".") for cell in cells]
    before, after = (max(len(part[side]) for part in parts) for side in (0, 2))
    return [f"{whole:>{before}}{point + rest:<{after + 1}}" for whole, point, rest in parts]
