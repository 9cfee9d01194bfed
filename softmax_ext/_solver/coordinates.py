"""From the user's model to the solver's theta, and back."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._compiled import FLOAT64, vectors
from .._data.dense import EPSILON, norm
from .objective import Design
from .pools import Standings
from .separation.search import Separation
from .solution import Model


class Coordinates(NamedTuple):
    """The solver sees only the features in use and the live classes, and shifts far columns."""

    design: Design
    shape: tuple[int, int]  # of the user's coef
    shift: ndarray | None  # what has been taken from each of the user's columns
    features: ndarray | None  # those in use, or None for all
    standings: Standings
    live: ndarray | slice  # the user's outputs that the solver has
    lead: float  # of one rank over the next, besides what the coefficients need

    def to_theta(self, model: Model, centred: bool) -> ndarray:
        coef, intercept = model
        intercept, coef = self._shifted(intercept, coef, 1)[self.live], coef[self.live]
        if self.features is not None:
            coef = coef[:, self.features]
        theta = np.empty((coef.shape[1] + 1, len(coef)))
        theta[:-1] = coef.T
        theta[-1] = intercept if self.design.fit_intercept else 0
        if centred:
            theta -= theta.sum(axis=1, keepdims=True) / theta.shape[1]
        theta[-1] = self._levelled(theta[-1])
        return theta

    def to_model(self, theta: ndarray) -> Model:
        coef = np.zeros(self.shape, order="F" if self.design.data.sparse else "C")
        n_outputs = len(coef)
        if self.features is None:
            coef[self.live] = theta[:-1].T
        elif isinstance(self.live, slice):
            coef.T[self.features] = theta[:-1]
        else:
            coef.T[np.ix_(self.features, self.live)] = theta[:-1]
        intercept = np.zeros(n_outputs)
        intercept[self.live] = self._levelled(theta[-1])
        level = 0.0
        if n_outputs > 1:
            level = self._shifted(intercept, coef, -1).sum() / theta.shape[1]
        intercept = self._shifted(intercept, coef, -1, -level)
        if self.standings.ranks.any():
            extents = np.append(self.design.columns.extent, 1)
            widest = 2 * np.einsum("jk,j->k", np.abs(theta), extents).max()
            intercept -= self.standings.ranks * (widest + self.lead)
        return coef, intercept

    def intercept_error(self, theta: ndarray, model: Model) -> float:
        """How far the model's logits are from theta's, besides a move that a pool shares."""
        coef, intercept = model
        if self.shift is None:
            return EPSILON * norm(theta[-1])
        first = self._shifted(intercept, coef, 1)[self.live]
        if len(coef) == 1:
            return norm(first - theta[-1])
        error = self._shifted(intercept, coef, 1, theta[-1, 0] - first[0])[self.live] - theta[-1]
        return norm(self.design.pools.centred(error[None]))

    def in_users_terms(self, found: Separation) -> Separation:
        features = found.features if self.features is None else self.features[found.features]
        classes = np.flatnonzero(self.standings.live)[found.classes]
        return found._replace(features=features, classes=classes)

    def _levelled(self, intercept: ndarray) -> ndarray:
        """Nothing in the data says how high one pool lies beside another, so each sums to 0."""
        pools = self.design.pools
        return pools.centred(intercept[None])[0] if pools.several else intercept

    def _shifted(self, intercept: ndarray, coef: ndarray, sign: int, level: float = 0.0) -> ndarray:
        """intercept + level + sign * coef @ shift, rounded only once."""
        if self.shift is None:
            return intercept + level
        [far] = self.shift.nonzero()
        lines, factors = np.ones((len(far) + 2, len(intercept))), np.empty(len(far) + 1)
        lines[0], lines[2:] = intercept, coef.T[far]
        factors[0], factors[1:] = level, sign * self.shift[far]
        sources = np.arange(1, len(lines))  # each is added to line 0, times its factor
        return vectors[FLOAT64].shear(lines, 0 * sources, sources, factors)[0]
