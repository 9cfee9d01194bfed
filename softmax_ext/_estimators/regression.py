"""Softmax regression, fitted to its optimum."""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from .._arrays.checks import is_dask
from .._arrays.frames import Matrix
from .._compiled.checks import check_fraction, check_integer, check_number
from .._data.shard import Data
from .._solver import Problem, Solution, trouble
from .base import Callback, SoftmaxClassifier
from .inputs import describe_features, training_set, weigh_classes
from .penalties import read_penalty_terms
from .progress import Progress


class NewtonClassifier(SoftmaxClassifier):
    """What the estimators that solve to the optimum share."""

    gap_: float

    def _solver(self, callback: object) -> partial[Solution]:
        """`Problem.solve`, with `tol` and `max_iter` checked and filled in."""
        self._check_before_fit(callback)
        tol = check_number(self.tol, "tol", positive=True)
        max_iter = check_integer(self.max_iter, "max_iter", 1)
        return partial(Problem.solve, tol=tol, max_iter=max_iter)

    def _attributes_of(self, solution: Solution) -> dict[str, object]:
        coef, intercept = solution.model()
        return {
            "coef_": coef,
            "intercept_": intercept,
            "n_iter_": len(solution.objectives),
            "gap_": solution.gap,
            "history_": {"objective": np.array(solution.objectives)},
        }

    def _warn_short_of_optimum(self, cause: str) -> None:
        message = f"{type(self).__name__} did not reach an optimum: {cause}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class SoftmaxRegression(NewtonClassifier):
    """Multinomial logistic regression, at its optimum whatever the scale of the data.

    It minimises the objective of scikit-learn's ``LogisticRegression``: the summed cross-entropy
    plus ``(l1_ratio * |coef|₁ + (1 - l1_ratio) / 2 * |coef|²) / C``.

    Parameters
    ----------
    C : float, default 1.0
        The inverse of the penalty's strength; ``np.inf`` for none.
    l1_ratio : float, default 0.0
        The penalty's L1 share. Above 0, unused coefficients are exactly 0.
    penalty_factor : array_like or dict, optional
        Multiplies each column's penalty: a number for each column, or for some by name, which
        leaves the others at 1. They are not rescaled. A column with 0 has no penalty.
    feature_groups : "columns", array_like or dict, optional
        The group lasso: in place of the L1 term, each group is charged the length of all its
        coefficients times the root of its number of columns, so it enters or leaves whole, for
        all classes. "columns" makes each column a group. Otherwise give a label for each column,
        or for some by name, which leaves the others alone. It needs `l1_ratio` above 0, and one
        `penalty_factor` throughout a group.
    standardize : bool, default False
        Penalise the coefficients that the columns would have at a (weighted) variance of 1, as
        after ``StandardScaler``. X is not copied, and `coef_` is in its own units.
    fit_intercept : bool, default True
        The intercept is never penalised.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows.
    tol : float, default 1e-6
        The relative distance to the optimal objective. A fit that does not warn is within it.
    max_iter : int, default 200
        The most Newton steps to take.
    warm_start : bool, default False
        Start from the last fit, if it has the same features and classes.
    verbose : bool, optional
        Show a progress bar. By default, one appears in a terminal or notebook after two seconds.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    coef_ : ndarray of shape (classes, features), or (1, features) for two classes
    intercept_ : ndarray of shape (classes,) or (1,)
    gap_ : float
        A proven upper bound on the relative distance from these coefficients to the optimal
        objective, or inf if there is none. A fit warns exactly when it is above `tol`.
    needs_offset_ : bool
        Whether the fit had an offset.
    n_iter_ : int
    history_ : dict
        ``"objective"`` after each step.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> round(sx.SoftmaxRegression().fit(X, y).score(X, y), 3)
    0.994
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        feature_groups: str | ArrayLike | Mapping[Any, Any] | None = None,
        standardize: bool = False,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-6,
        max_iter: int = 200,
        warm_start: bool = False,
        verbose: bool | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Matrix = None,
        callback: Callback | None = None,
    ) -> Self:
        """Find the optimum.

        Parameters
        ----------
        X : array, frame, sparse matrix, memory map or Dask array, of shape (samples, features)
        y : array_like
            Labels, or a (samples, classes) table of one-hot rows, probabilities or counts.
        sample_weight : array_like, optional
            A weight of 3 equals three copies of the row.
        offset : array_like, optional
            Added to the logits: (samples, classes), or (samples,) for the second of two classes.
            ``-inf`` closes a class to a row. The model then needs an offset to predict, too.
        callback : callable, optional
            Called with the model after each step. A true result stops the fit.
        """
        C, solve = check_C(self.C, "C"), self._solver(callback)
        l1_ratio = check_fraction(self.l1_ratio, "l1_ratio")
        data: Data
        if is_dask(X):
            from .dask_inputs import distributed_training_set

            data, classes = distributed_training_set(X, y, sample_weight, offset)
        else:
            data, classes = training_set(X, y, sample_weight, callback, offset)
        features = describe_features(X, data.n_features)
        features["needs_offset_"] = data.has_offset
        terms = read_penalty_terms(self, X, data.n_features)._replace(least_lasso=l1_ratio / C)
        data, masses = weigh_classes(data, classes, self.class_weight)
        problem = Problem(data, masses, self.fit_intercept, terms)
        start = self._warm_layer(classes, data.n_features) if self.warm_start else None
        latest: Solution | None = None

        def publish() -> None:
            if latest is not None:
                self._publish(features, classes_=classes, **self._attributes_of(latest))

        def observe(solution: Solution) -> bool:
            nonlocal latest
            latest = solution
            if not solution.objectives:
                return False
            progress.show(len(solution.objectives), objective=solution.objectives[-1])
            if callback is None:
                return False
            publish()
            return bool(callback(self))

        try:
            with Progress(self, "step") as progress:
                latest = solve(problem, C, l1_ratio, start=start, observe=observe)
        except KeyboardInterrupt:
            publish()
            raise
        publish()
        if cause := trouble(latest, features.get("feature_names_in_"), classes):
            self._warn_short_of_optimum(cause)
        return self


def check_C(C: object, name: str) -> float:
    if isinstance(C, float | np.floating) and math.inf == C:
        return math.inf
    return check_number(C, name, positive=True)
