"""What `summary` returns, and the further questions that it answers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.frames import Matrix
from .._arrays.rows import refuse_non_finite
from .._arrays.targets import check_weights
from .._compiled.checks import check_switch
from .._estimators.offsets import check_offset
from .categories import read_categories
from .effects import Effects, average_effects
from .estimates import Estimates, transformed
from .features import Choice, Features
from .nesting import Sketch, check_nested, check_same_rows
from .predictions import Cases, intervals
from .tables import Table, critical_value
from .tests import ChiSquared, wald
from .wording import listed, printable

if TYPE_CHECKING:
    import pandas as pd

FEW_CLUSTERS = 30  # a common rule of thumb


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Table):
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
    errors : {"model", "robust", "clustered"}
    n_clusters : int or None
    n_rows, log_likelihood, aic, bic, pseudo_r2
        Weights count as repeats if `errors` is "model", and are otherwise scaled to a mean of 1.
        `pseudo_r2` is McFadden's.
    model_test
        The test in the header, with its `statistic`, `df` and `p_value`.
    """

    classes: ndarray
    reference: object
    terms: list[str]
    errors: str
    n_clusters: int | None
    n_rows: float
    log_likelihood: float
    null_log_likelihood: float
    _estimates: Estimates
    _features: Features
    _varying: list[int]  # the terms that are not constant
    _sketch: Sketch | None  # only with model-based errors

    _field = "coef"

    @cached_property
    def coef(self) -> ndarray:
        return self._estimates.coef[self._estimates.others]

    @cached_property
    def cov(self) -> ndarray:
        return transformed(self._estimates.cov, self._estimates.to_user)

    @property
    def std_err(self) -> ndarray:
        return np.sqrt(self.cov.diagonal()).reshape(self.coef.shape)

    @property
    def aic(self) -> float:
        return 2 * self.coef.size - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_rows) * self.coef.size - 2 * self.log_likelihood

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.log_likelihood / self.null_log_likelihood

    @cached_property
    def model_test(self) -> ChiSquared:
        """That all terms but a constant are 0. Its statistic is NaN if clusters are too few."""
        if not self._varying:
            return ChiSquared("No test", 0.0, 0)
        if self.errors == "model" and len(self._varying) < len(self.terms):
            df = len(self._varying) * len(self.classes)
            return self._likelihood_ratio(self.null_log_likelihood, df)
        return wald("Wald test", self._estimates, self._varying, self.n_clusters)

    def to_frame(self, alpha: float = 0.05, *, exponentiate: bool = False) -> "pd.DataFrame":
        """A pandas frame with a row for each class and term.

        With `exponentiate`, its first column is "ratio": the odds ratio of two classes, or the
        relative-risk ratio of more. `std_err`, `lower` and `upper` are then the ratio's.
        """
        frame = super().to_frame(alpha)
        if not check_switch(exponentiate, "exponentiate"):
            return frame
        with np.errstate(over="ignore"):
            ratios = {name: np.exp(frame[name]) for name in ("coef", "lower", "upper")}
        frame = frame.assign(**ratios, std_err=ratios["coef"] * frame["std_err"])
        return frame.rename(columns={"coef": "ratio"})

    def test(self, terms: Choice) -> ChiSquared:
        """The Wald test that some terms are 0 for every class.

        Parameters
        ----------
        terms : str, int, or a list of them
            Names or positions in `self.terms`. After a pipeline, the name of one of its input
            columns stands for the terms that encode it.

        Returns
        -------
        An object with `statistic`, `df` and `p_value`.
        """
        places = self._features.places(terms, self.terms, "terms")
        name = f"Wald test of {listed(self.terms[j] for j in places)}"
        result = wald(name, self._estimates, places, self.n_clusters)
        if not math.isnan(result.statistic):
            return result
        if self.n_clusters is None:
            raise ValueError(f"These terms are too nearly collinear for a {name}. Test fewer.")
        raise ValueError(
            f"There are too few clusters for a {name}: its {result.df} degrees of freedom need at "
            f"least {result.df + 1} clusters that bear on those terms, and there are "
            f"{self.n_clusters} in all. Test fewer terms, or use smaller clusters."
        )

    def compare(self, smaller: "Summary") -> ChiSquared:
        """The likelihood-ratio test against the summary of a nested model on the same rows.

        A model is nested if this one's columns can make all of its own, whatever their names.

        Returns
        -------
        An object with `statistic`, `df` and `p_value`.
        """
        if not isinstance(smaller, Summary):
            raise TypeError(
                f"smaller must be a summary, not {type(smaller).__name__}: pass "
                "summary(model, X, y) of the smaller model"
            )
        if self._sketch is None or smaller._sketch is None:
            raise ValueError(
                "A likelihood-ratio test is not valid with robust or clustered errors. Use `test` "
                "on the terms that the smaller model lacks."
            )
        check_same_rows(self._sketch, smaller._sketch)
        df = self.coef.size - smaller.coef.size
        if df <= 0:
            raise ValueError(
                f"The models are not nested: `smaller` has {len(smaller.terms)} terms, and this "
                f"one {len(self.terms)}. Call larger.compare(smaller), or compare `aic` or `bic`."
            )
        check_nested(self._sketch, smaller._sketch, smaller.terms)
        return self._likelihood_ratio(smaller.log_likelihood, df)

    def marginal_effects(
        self,
        X: Matrix,
        *,
        sample_weight: ArrayLike | None = None,
        categories: Iterable[Choice] = (),
        offset: ArrayLike | None = None,
    ) -> Effects:
        """The derivative of each class's probability along each feature, averaged over X's rows.

        Parameters
        ----------
        X
            The rows to average over. One row gives the effects at that row.
        sample_weight : array_like, optional
            For the average. After a fit to a table of counts, pass its rows' totals.
        categories : list, optional
            Each item lists the dummies of one variable, by name or by position among the
            features, or names the pipeline's input column that they encode. They get the average
            change from all being 0 to that one being 1.
        offset : array_like, optional
            As for the model's `predict_proba`.

        Returns
        -------
        Effects
            With `effect`, `std_err` and `p_value`, each (classes, features), and `to_frame`.
        """
        features, cases = self._features, self._cases(X, offset)
        if not self._varying:
            raise ValueError("A model with only an intercept has no marginal effects")
        variables = read_categories(categories, features, cases.rows)
        shares = _shares(sample_weight, cases.rows.n_rows)
        effect, variance = average_effects(self._estimates, cases, shares, variables)
        dummies = [features.names[j] for places in variables for j in places]
        return Effects(
            effect,
            variance,
            features.model.classes_,
            features.names,
            dummies,
            self._errors_in_words,
        )

    def predict(
        self, X: Matrix, alpha: float = 0.05, *, offset: ArrayLike | None = None
    ) -> tuple[ndarray, ndarray, ndarray]:
        """The probabilities, and the lower and upper ends of their 1 - alpha intervals.

        Each is (samples, classes), in the order of the model's `classes_`. The intervals are
        symmetric in each class's log-odds, so they stay inside [0, 1].
        """
        reach = critical_value(alpha)
        return intervals(self._estimates, self._cases(X, offset), reach)

    def _cases(self, X: Matrix, offset: ArrayLike | None) -> Cases:
        rows, model = self._features.rows(X), self._features.model
        refuse_non_finite(rows, "X", self._features.names)
        return Cases(rows, check_offset(model._offset(offset), rows.n_rows, model.classes_))

    def _likelihood_ratio(self, log_likelihood: float, df: int) -> ChiSquared:
        statistic = max(2 * (self.log_likelihood - log_likelihood), 0.0)
        return ChiSquared("Likelihood-ratio test", statistic, df)

    @property
    def _errors_in_words(self) -> str:
        return f"{'model-based' if self.errors == 'model' else self.errors} standard errors"

    def _header(self) -> list[str]:
        clusters = f"Clusters: {self.n_clusters:,}   " if self.n_clusters else ""
        lines = [
            f"Softmax regression, with {self._errors_in_words}",
            f"Rows: {self.n_rows:,.0f}   {clusters}Log-likelihood: {self.log_likelihood:.2f}   "
            f"AIC: {self.aic:.2f}   BIC: {self.bic:.2f}   Pseudo-R²: {self.pseudo_r2:z.4f}",
        ]
        test = self.model_test
        if math.isnan(test.statistic):
            few = "clusters" if self.n_clusters else "rows"
            lines.append(f"{test.name}: too few {few} for χ²({test.df})")
        elif test.df:
            lines.append(str(test))
        if self.n_clusters and self.n_clusters < FEW_CLUSTERS:
            lines.append(f"With under {FEW_CLUSTERS} clusters, the errors tend to be too small.")
        return lines

    def _caption(self, label: object) -> str:
        return f"{printable(label)} against {printable(self.reference)}"


def _shares(sample_weight: ArrayLike | None, n_rows: int) -> ndarray:
    """Weights that sum to 1."""
    weights = 1 if sample_weight is None else sample_weight
    weights = np.full(n_rows, weights) if np.isscalar(weights) else weights
    weights, largest = check_weights(weights, "sample_weight", (n_rows,))
    if not largest:
        raise ValueError("All weights are zero: sample_weight must have a non-zero entry")
    weights = weights / largest
    return np.divide(weights, weights.sum(), out=weights)
