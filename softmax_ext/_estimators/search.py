"""Choosing C by cross-validation along a warm-started path."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from .._arrays.frames import Matrix
from .._compiled.checks import check_integer
from .._data.columns import class_masses
from .._data.layout import count_outputs
from .._data.shard import Shard
from .._solver import Model, Outcome, Problem, Solution, trouble
from .base import Callback
from .fold_scoring import FoldScorer, Scorer
from .inputs import describe_features, training_set, weigh_classes
from .progress import Progress
from .regression import NewtonClassifier, SoftmaxRegression, check_C

Split = tuple[ndarray, ndarray]  # the rows to fit, and those to test

TIED = 1e-14  # mean scores this close, relative to their size, differ only by rounding
CERTAIN = 50.0  # a logit whose sigmoid rounds to 1
SMALL_CACHE = 1e6  # entries that every fold may keep from one C to the next: a few megabytes


class SoftmaxRegressionCV(NewtonClassifier):
    """`SoftmaxRegression` with `C` chosen by cross-validation, then fitted to all rows.

    Parameters
    ----------
    Cs : int or array_like, default 10
        The values of C to try, or how many to space evenly in log from 1e-4 to 1e4.
    cv : int, splitter or iterable of splits, default 5
        A number gives stratified folds, which keep each of `groups` together if given.
    scoring : str or callable, default "neg_log_loss"
        Any scikit-learn scorer. It is given the sample weights if it takes them, but never the
        class weights.
    l1_ratio, fit_intercept, class_weight, tol, max_iter, verbose
        As for `SoftmaxRegression`.

    Attributes
    ----------
    C_ : float
        The value with the best mean score; of equals, the smallest.
    Cs_ : ndarray
    scores_ : ndarray of shape (folds, Cs)
    coef_path_ : ndarray of shape (Cs, *coef_.shape)
        The coefficients at each C, fitted to all rows.
    classes_, coef_, intercept_, gap_, n_iter_, history_
        Those of the fit to all rows at `C_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> sx.SoftmaxRegressionCV([0.01, 1, 100]).fit(*load_iris(return_X_y=True)).C_
    100.0
    """

    C_: float
    Cs_: ndarray
    scores_: ndarray
    coef_path_: ndarray

    def __init__(
        self,
        Cs: int | ArrayLike = 10,
        *,
        cv: Any = 5,
        scoring: str | Scorer | None = "neg_log_loss",
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-6,
        max_iter: int = 200,
        verbose: bool | None = None,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Score every C on every fold, and keep the best.

        Parameters
        ----------
        X, y, sample_weight
            As for `SoftmaxRegression.fit`, except that X cannot be a Dask array.
        groups : array_like, optional
            Passed to the splitter.
        callback : callable, optional
            Called with the best model so far after each C, from the smallest up. A true result
            stops the search, and leaves NaN in `scores_` and `coef_path_` for the rest.
        """
        solve, Cs = self._solver(callback), _check_Cs(self.Cs)
        plain, classes = training_set(X, y, sample_weight, callback)
        features = describe_features(X, plain.n_features)
        data, _ = weigh_classes(plain, classes, self.class_weight)
        folds = self._split(X, plain, classes, groups)
        names = features.get("feature_names_in_")
        score = FoldScorer(self.scoring, plain, classes, None if names is None else X)
        whole = _Path(data, self.fit_intercept, solve)
        paths = [_Path(data.subset(train), self.fit_intercept, solve) for train, _ in folds]

        scores = np.full((len(folds), len(Cs)), np.nan)
        coef_path = np.full((len(Cs), count_outputs(len(classes)), data.n_features), np.nan)
        search = {"classes_": classes, "Cs_": Cs, "scores_": scores, "coef_path_": coef_path}
        best_score, fitted, troubles = -math.inf, dict[str, object](), dict[Outcome, str]()
        with Progress(self, "C", len(Cs)) as progress:
            for done, i in enumerate(np.argsort(Cs, kind="stable"), 1):
                C = float(Cs[i])
                solution = whole.advance(C)
                coef_path[i], _ = whole.model
                found, as_estimator = [solution], partial(self._fold_model, C, features)
                for fold, (path, (_, test)) in enumerate(zip(paths, folds, strict=True)):
                    found.append(path.advance(C, whole.change))
                    scores[fold, i] = score(path.model, test, as_estimator)
                for each in found:
                    if cause := trouble(each, names, classes):
                        troubles.setdefault(each.outcome, f"at C={C:g}, {cause}")
                if np.isnan(scores[:, i]).all():
                    raise ValueError(
                        f"scoring={self.scoring!r} gave NaN on every fold at C={C:g}. If it needs "
                        "every class among a fold's test rows, use fewer folds or another scorer."
                    )
                mean = float(np.nanmean(scores[:, i]))
                if not fitted or mean > best_score + TIED * abs(mean):
                    best_score, fitted = mean, {"C_": C, **self._attributes_of(solution)}
                self._publish(features, **search, **fitted)
                progress.show(done, score=best_score)
                if callback is not None and callback(self):
                    break
        for cause in troubles.values():
            self._warn_short_of_optimum(cause)
        return self

    def _split(self, X: Matrix, data: Shard, classes: ndarray, groups: object) -> list[Split]:
        labels, table = data.targets.labels, data.targets.table
        numbers = labels if table is None else table.argmax(axis=1)
        cv = self.cv
        if hasattr(cv, "__index__"):
            cv = check_integer(cv, "cv", 2)
            if groups is not None:
                cv = StratifiedGroupKFold(cv)
        splitter = check_cv(cv, numbers, classifier=True)
        # Splitters cannot stratify every kind of label, but some look at the ones they can.
        y = classes[numbers] if classes.dtype.kind in "biuU" else numbers
        rows = np.arange(data.n_rows)
        splits = splitter.split(X if hasattr(X, "shape") else rows, y, groups)
        folds = [(rows[train], rows[test]) for train, test in splits]
        if not folds or not all(len(train) and len(test) for train, test in folds):
            raise ValueError(
                "cv must give at least one split, each with rows to fit and rows to test"
            )
        return folds

    def _fold_model(self, C: float, features: dict[str, Any], **fitted: object) -> NewtonClassifier:
        model = SoftmaxRegression(C, l1_ratio=self.l1_ratio, fit_intercept=self.fit_intercept)
        model._publish(features, **fitted)
        return model


class _Path:
    """The solutions for one set of rows as C grows."""

    model: Model

    def __init__(self, data: Shard, fit_intercept: bool, solve: partial[Solution]) -> None:
        self.data, self.fit_intercept, self.solve = data, fit_intercept, solve
        self.masses = class_masses(data)
        self.problem: Problem | None = None
        self.change: Model | None = None  # from the last C but one to the last
        if not self.masses.any():
            raise ValueError("cv gave a fold whose training rows all have zero weight")

    def advance(self, C: float, expected_change: Model | None = None) -> Solution:
        """Solve at the next C. A fold moves much as the whole data did, so it starts there."""
        data = self.data
        if np.count_nonzero(self.masses) == 1 and self.fit_intercept:
            logits = np.where(self.masses > 0, CERTAIN, -CERTAIN)
            intercept = logits[-count_outputs(data.n_classes) :]
            self.model = np.zeros((len(intercept), data.n_features)), intercept
            return Solution(lambda: self.model, [0.0])
        problem = self.problem or Problem(data, self.masses, self.fit_intercept)
        cached_per_row = data.n_classes + (4 * data.per_row if data.sparse else 0)
        if data.n_rows * cached_per_row < SMALL_CACHE:
            self.problem = problem
        last = start = getattr(self, "model", None)
        if last is not None and expected_change is not None and math.inf > C:
            start = tuple(map(np.add, last, expected_change))
        solution = self.solve(problem, C, start=start)
        self.model = coef, intercept = solution.model()
        if last is not None and expected_change is None:
            last_coef, last_intercept = last
            self.change = coef - last_coef, intercept - last_intercept
        return solution


def _check_Cs(Cs: Any) -> ndarray:
    if isinstance(Cs, int | np.integer):
        return np.logspace(-4, 4, check_integer(Cs, "Cs", 1))
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(f"Cs must be a count or a list of values of C, not {Cs!r}")
    return np.array([check_C(C, "each of Cs") for C in Cs])
