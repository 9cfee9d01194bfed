"""A model's estimates and tests, as arrays, a frame and a printed table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from .._compiled.checks import check_number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What `summary` returns. Printing it gives a table.

    Attributes
    ----------
    coef, std_err, z, p_value : ndarray of shape (classes - 1, terms)
        For the log-odds of each of `classes` against `reference`.
    cov : ndarray
        The covariance of ``coef.ravel()``.
    classes, reference, terms
        The names of the rows, the class left out, and the columns: the intercept, if the model
        has one, and then the features.
    n_rows, log_likelihood, aic, bic, pseudo_r2
        Weights count as repeats if `errors` is "model", and are otherwise scaled to a mean of 1.
        `pseudo_r2` is McFadden's.
    """

    coef: np.ndarray
    cov: np.ndarray
    classes: np.ndarray
    reference: object
    terms: list[str]
    errors: str
    n_rows: float
    log_likelihood: float
    null_log_likelihood: float

    @property
    def std_err(self) -> np.ndarray:
        return np.sqrt(self.cov.diagonal()).reshape(self.coef.shape)

    @property
    def z(self) -> np.ndarray:
        return self.coef / self.std_err

    @property
    def p_value(self) -> np.ndarray:
        return 2 * scipy.special.ndtr(-np.abs(self.z))

    @property
    def aic(self) -> float:
        return 2 * self.coef.size - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_rows) * self.coef.size - 2 * self.log_likelihood

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.log_likelihood / self.null_log_likelihood

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """The ends of the 1 - alpha confidence intervals: (classes - 1, terms, 2)."""
        alpha = check_number(alpha, "alpha", positive=True, below=1)
        margin = -scipy.special.ndtri(alpha / 2) * self.std_err
        return np.stack([self.coef - margin, self.coef + margin], axis=-1)

    def to_frame(self, alpha: float = 0.05, *, exponentiate: bool = False) -> "pd.DataFrame":
        """A pandas frame with a row for each class and term.

        With `exponentiate`, its first column is "ratio": the odds ratio of two classes, or the
        relative-risk ratio of more. `std_err`, `lower` and `upper` are then the ratio's.
        """
        import pandas as pd

        columns = self._columns(alpha)
        if exponentiate:
            ratio = np.exp(columns.pop("coef"))
            columns = {"ratio": ratio} | columns | {"std_err": ratio * self.std_err}
            columns |= {end: np.exp(columns[end]) for end in ("lower", "upper")}
        index = pd.MultiIndex.from_product([self.classes, self.terms], names=["class", "term"])
        return pd.DataFrame({name: a.ravel() for name, a in columns.items()}, index)

    def _columns(self, alpha: float) -> dict[str, np.ndarray]:
        lower, upper = np.moveaxis(self.conf_int(alpha), -1, 0)
        names = "coef", "std_err", "z", "p_value"
        return {name: getattr(self, name) for name in names} | {"lower": lower, "upper": upper}

    def __repr__(self) -> str:
        terms, columns = [printable(term) for term in self.terms], self._columns(0.05)
        width = max(map(len, terms)) + 2
        headings = "coef", "std err", "z", "p-value", "[0.025", "0.975]"
        kind = "model-based" if self.errors == "model" else "robust"
        lines = [
            f"Softmax regression, with {kind} standard errors",
            f"Rows: {self.n_rows:.10g}   Log-likelihood: {self.log_likelihood:.2f}   "
            f"AIC: {self.aic:.2f}   BIC: {self.bic:.2f}   Pseudo-R²: {self.pseudo_r2:.4f}",
        ]
        for k, label in enumerate(self.classes):
            lines += ["", f"{printable(label)} against {printable(self.reference)}"]
            lines.append(" " * width + "".join(f"{heading:>12}" for heading in headings))
            for j, term in enumerate(terms):
                figures = "".join(f"{column[k, j]:>12.4g}" for column in columns.values())
                lines.append(f"  {term}".ljust(width) + figures)
        return "\n".join(lines)


def printable(name: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))
