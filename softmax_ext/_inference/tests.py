"""Chi-squared tests, and the Wald statistic."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.special

from .._compiled import FLOAT64, algebra
from .._data.dense import orthonormal, product
from .estimates import SINGULAR, Estimates, is_definite, transformed
from .wording import p_value_text


@dataclass(frozen=True, repr=False)
class ChiSquared:
    """The result of a test: a chi-squared `statistic`, its `df` and its `p_value`."""

    name: str
    statistic: float
    df: int

    @property
    def p_value(self) -> float:
        return float(scipy.special.chdtrc(self.df, self.statistic)) if self.df else math.nan

    def __repr__(self) -> str:
        p_value = p_value_text(self.p_value)
        p_value = p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}"
        return f"{self.name}: χ²({self.df}) = {self.statistic:.2f}, p {p_value}"


def wald(name: str, estimates: Estimates, places: list[int], n_clusters: int | None) -> ChiSquared:
    """That these terms are 0. The statistic is NaN if their covariance is singular."""
    df = len(places) * len(estimates.others)
    if n_clusters is not None and df >= n_clusters:
        return ChiSquared(name, math.nan, df)
    # The same hypothesis, in combinations that are not nearly alike.
    units = np.sqrt(estimates.cov.diagonal().reshape(len(estimates.others), -1).max(axis=0))
    contrasts = orthonormal(estimates.to_user[places] * units) / units
    values = product(estimates.theta[estimates.others], contrasts.T).ravel()
    cov = transformed(estimates.cov, contrasts)
    if not is_definite(cov, SINGULAR):
        return ChiSquared(name, math.nan, df)
    statistic = np.einsum("i,ij,j->", values, algebra[FLOAT64].inverse(cov), values)
    return ChiSquared(name, float(statistic), df)
