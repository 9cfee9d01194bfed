"""Choosing C by cross-validation along a warm-started path."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from .._arrays.frames import Matrix, is_missing
from .._arrays.rows import lasting_rows, refuse_non_finite
from .._compiled.checks import check_integer
from .._data.shard import Shard
from .._search.folds import Split, deal_folds, likeliest_classes
from .._search.grid import AutoGrid
from .._search.headroom import Headroom
from .._search.paths import Paths
from .._search.trials import Trial, best_of, improving_end
from .._solver import Outcome, trouble
from .base import Callback
from .fold_scoring import FoldScorer, Scorer
from .inputs import describe_features, rows_like, training_set, weigh_classes
from .labels import check_y, make_targets
from .progress import Progress
from .regression import NewtonClassifier, SoftmaxRegression, check_C


class SoftmaxRegressionCV(NewtonClassifier):
    """`SoftmaxRegression` with `C` chosen by cross-validation, then fitted to all rows.

    Parameters
    ----------
    Cs : "auto", int or array_like, default "auto"
        "auto" starts where the penalty leaves almost no model, goes up until the score has turned
        or levelled off, and refines near the best. Otherwise the values of C to try, or how many
        to space evenly in log from 1e-4 to 1e4. A score still improving at their end warns.
    cv : "auto", int, splitter or iterable of splits, default "auto"
        "auto" gives five stratified folds, or fewer on small data, shuffled the same way on every
        run. A number gives that many, unshuffled. Both keep each of `groups` together.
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
        The values given, or those that "auto" tried, in ascending order.
    scores_ : ndarray of shape (folds, Cs)
        With `X_val`, there is one row.
    coef_path_ : ndarray of shape (Cs, *coef_.shape)
        The coefficients at each C, fitted to all rows.
    classes_, coef_, intercept_, gap_, n_iter_, history_
        Those of the fit to all rows at `C_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> search = sx.SoftmaxRegressionCV().fit(*load_iris(return_X_y=True))
    >>> 10 < search.C_ < 1000
    True
    """

    C_: float
    Cs_: ndarray
    scores_: ndarray
    coef_path_: ndarray

    def __init__(
        self,
        Cs: str | int | ArrayLike = "auto",
        *,
        cv: Any = "auto",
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
        X_val: Matrix | None = None,
        y_val: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Score each C on every fold, and keep the best.

        Parameters
        ----------
        X, y, sample_weight
            As for `SoftmaxRegression.fit`, except that X cannot be a Dask array.
        groups : array_like, optional
            A label for each row, passed to the splitter.
        X_val, y_val : optional
            Rows to score on in place of folds. The model is the fit to X.
        callback : callable, optional
            Called with the best model so far after each C. A true result stops the search. Given
            values are tried from the smallest up, and the rest get NaN in `scores_` and
            `coef_path_`.
        """
        solve, given = self._solver(callback), _check_Cs(self.Cs)
        plain, classes = training_set(X, y, sample_weight, callback)
        features = describe_features(X, plain.n_features)
        names = features.get("feature_names_in_")
        data, _ = weigh_classes(plain, classes, self.class_weight)
        if X_val is None and y_val is None:
            trains, tests = zip(*self._split(X, plain, classes, groups), strict=True)
            scorer = FoldScorer(self.scoring, plain, classes, None if names is None else X)
        else:
            held_out = _validation_set(X_val, y_val, classes, features, callback)
            trains, tests = (), (np.arange(held_out.n_rows),)
            scorer = FoldScorer(self.scoring, held_out, classes, None if names is None else X_val)

        paths, trials = Paths(data, trains, self.fit_intercept, solve), list[Trial]()
        troubles: dict[Outcome, str] = {}

        def attempt(C: float) -> Trial:
            solutions = paths.fit(C)
            for solution in solutions:
                if cause := trouble(solution, names, classes):
                    troubles.setdefault(solution.outcome, f"at C={C:g}, {cause}")
            models = [solution.model() for solution in solutions[-len(tests) :]]
            as_estimator = partial(self._fold_model, C, features)
            return Trial(C, solutions[0], *scorer.over_folds(C, models, tests, as_estimator))

        def publish() -> None:
            if trials:
                self._publish(features, classes_=classes, **self._findings(trials, given))

        Cs: Iterable[float]
        if given is None:
            n_tested, by_loss = sum(map(len, tests)), self.scoring == "neg_log_loss"
            Cs = AutoGrid(paths.whole, float(self.l1_ratio), trials, n_tested, by_loss)
        else:
            Cs = np.unique(given).tolist()
        try:
            with Progress(self, "C", len(Cs) if isinstance(Cs, list) else None) as progress:
                for C in Cs:
                    trials.append(attempt(C))
                    progress.show(len(trials), score=max(trial.score for trial in trials))
                    if callback is not None:
                        publish()
                        if callback(self):
                            break
        except KeyboardInterrupt:
            publish()
            raise
        publish()
        for cause in troubles.values():
            self._warn_short_of_optimum(cause)
        if isinstance(Cs, list) and len(trials) == len(Cs):
            self._warn_if_cut_short(trials, paths)
        return self

    def _findings(self, trials: list[Trial], given: ndarray | None) -> dict[str, object]:
        """The fitted attributes. A given C that has not been tried gets NaN."""
        by_C, best = {trial.C: trial for trial in trials}, best_of(trials)
        Cs = np.array(sorted(by_C)) if given is None else given
        scores = np.full((len(best.scores), len(Cs)), np.nan)
        coef_path = np.full((len(Cs), *best.solution.model()[0].shape), np.nan)
        for i, C in enumerate(Cs):
            if trial := by_C.get(C):
                scores[:, i], coef_path[i] = trial.scores, trial.solution.model()[0]
        search = {"C_": best.C, "Cs_": Cs, "scores_": scores, "coef_path_": coef_path}
        return search | self._attributes_of(best.solution)

    def _warn_if_cut_short(self, trials: list[Trial], paths: Paths) -> None:
        """Warn if the best of a given grid is at one end, and there is more to gain beyond it."""
        end, C = improving_end(trials), best_of(trials).C
        if end is None:
            return
        if end == "smallest" and Headroom(paths.whole.problem, self.l1_ratio).first_C() >= C:
            return  # there is no model left to shrink
        warnings.warn(
            f"The best score is at the {end} of Cs, C={C:g}, and is still improving there. "
            'Extend Cs at that end, or use Cs="auto".',
            stacklevel=3,
        )

    def _split(self, X: Matrix, data: Shard, classes: ndarray, groups: object) -> list[Split]:
        cv = self.cv
        if isinstance(cv, str):
            if cv != "auto":
                raise ValueError(f'cv must be "auto", a count, a splitter or splits, not {cv!r}')
            return deal_folds(data, None if groups is None else _number_groups(groups, data.n_rows))
        numbers = likeliest_classes(data)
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


def _validation_set(
    X: Matrix, y: Matrix, classes: ndarray, features: dict[str, Any], callback: object
) -> Shard:
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together")
    probe = SoftmaxRegressionCV()
    probe.__dict__.update(features)
    rows = rows_like(probe, X, features["n_features_in_"], "X_val")
    refuse_non_finite(rows, "X_val")
    targets = make_targets(y, check_y(y, rows.n_rows, "y_val"), classes, None, "y_val")
    if targets.table is not None:
        if not targets.table.any():
            raise ValueError("y_val is a table of zeros, with nothing to score")
        targets = targets._replace(table=targets.table.copy())  # a callback may alter the original
    return Shard(lasting_rows(rows, copy_sparse=callback is not None), targets, len(classes))


def _number_groups(groups: Any, n_rows: int) -> ndarray:
    groups = np.asarray(groups)
    if groups.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have a label for each of {n_rows} rows, not {groups.shape}")
    numbers: dict[object, int] = {}
    numbered = [numbers.setdefault(label, len(numbers)) for label in groups.ravel().tolist()]
    if any(map(is_missing, numbers)):
        raise ValueError("groups contains NaN or a missing label; give those rows a group")
    return np.array(numbered)


def _check_Cs(Cs: Any) -> ndarray | None:
    """None stands for "auto"."""
    if isinstance(Cs, str) and Cs == "auto":
        return None
    if isinstance(Cs, int | np.integer):
        return np.logspace(-4, 4, check_integer(Cs, "Cs", 1))
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(f'Cs must be "auto", a count or a list of values of C, not {Cs!r}')
    return np.array([check_C(C, "each of Cs") for C in Cs])
