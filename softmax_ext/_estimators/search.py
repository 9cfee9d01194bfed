"""Choosing C by cross-validation along a warm-started path."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .._arrays.frames import Matrix
from .._compiled.checks import check_fraction, check_integer
from .._search.paths import L1Paths, Paths
from .._search.search import Search
from .._search.trials import Trial, best_of
from .._solver import Outcome, Solution, trouble
from .base import Callback
from .fold_scoring import FoldScorer, Scorer
from .inputs import describe_features, training_set, weigh_classes
from .penalties import read_penalty_terms
from .progress import Progress
from .regression import NewtonClassifier, SoftmaxRegression, check_C
from .splits import split_rows, validation_set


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
    select : {"best", "1se"}, default "best"
        "best" takes the C with the best mean score; of equals, the smallest. "1se" takes the
        smallest C whose mean is within one standard error of that one's, for a simpler model.
        The error comes from the spread of the folds, so it needs at least two.
    l1_ratio : float or list of floats, default 0.0
        The penalty's L1 share. Each of a list is searched on the same folds. The one that reaches
        the best mean score is kept (of equals, the first), and `select` chooses among its Cs.
    penalty_factor, feature_groups, standardize, fit_intercept, class_weight, tol, max_iter, verbose
        As for `SoftmaxRegression`. Each fold is standardised by its own training rows.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The values chosen. The next three attributes are those of `l1_ratio_`.
    Cs_ : ndarray
        The values given, or those that "auto" tried, in ascending order.
    scores_ : ndarray of shape (folds, Cs)
        With `X_val`, there is one row.
    coef_path_ : ndarray of shape (Cs, *coef_.shape)
        The coefficients at each C, fitted to all rows.
    classes_, coef_, intercept_, gap_, needs_offset_, n_iter_, history_
        Those of the fit to all rows at `C_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> search = sx.SoftmaxRegressionCV().fit(*load_iris(return_X_y=True))
    >>> 10 < search.C_ < 1000
    True
    """

    C_: float
    l1_ratio_: float
    Cs_: ndarray
    scores_: ndarray
    coef_path_: ndarray

    def __init__(
        self,
        Cs: str | int | ArrayLike = "auto",
        *,
        cv: Any = "auto",
        scoring: str | Scorer | None = "neg_log_loss",
        select: Literal["best", "1se"] = "best",
        l1_ratio: float | ArrayLike = 0.0,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        feature_groups: str | ArrayLike | Mapping[Any, Any] | None = None,
        standardize: bool = False,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-6,
        max_iter: int = 200,
        verbose: bool | None = None,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.select = select
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.standardize = standardize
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
        offset: Matrix = None,
        X_val: Matrix | None = None,
        y_val: ArrayLike | None = None,
        offset_val: Matrix = None,
        callback: Callback | None = None,
    ) -> Self:
        """Score each C on every fold, and choose one.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `SoftmaxRegression.fit`, except that X cannot be a Dask array.
        groups : array_like, optional
            A label for each row, passed to the splitter.
        X_val, y_val, offset_val : optional
            Rows to score on in place of folds, with an offset if X has one. The model is the fit
            to X.
        callback : callable, optional
            Called after each C with the model chosen so far. A true result stops the whole search.
            Given values are tried from the smallest up, and the rest get NaN in `scores_` and
            `coef_path_`.
        """
        solve, given_Cs = self._solver(callback), _check_Cs(self.Cs)
        l1_ratios = _check_l1_ratios(self.l1_ratio)
        scored, classes = training_set(X, y, sample_weight, callback, offset)
        features = describe_features(X, scored.n_features)
        features["needs_offset_"] = scored.has_offset
        names = features.get("feature_names_in_")
        terms = read_penalty_terms(self, X, scored.n_features)
        data, _ = weigh_classes(scored, classes, self.class_weight)  # scores use no class weights
        if X_val is None and y_val is None and offset_val is None:
            trains, tests = zip(*split_rows(self.cv, X, scored, classes, groups), strict=True)
            scorer = FoldScorer(self.scoring, scored, classes, None if names is None else X)
        else:
            held_out = validation_set(X_val, y_val, offset_val, classes, features, callback)
            trains, tests = (), (np.arange(held_out.n_rows),)
            scorer = FoldScorer(self.scoring, held_out, classes, None if names is None else X_val)
        one_error = _check_select(self.select, len(tests)) == "1se"
        troubles: dict[Outcome, str] = {}

        def paths_at(l1_ratio: float) -> Paths:
            kind = L1Paths if L1Paths.suit(l1_ratio, given_Cs) else Paths
            least_lasso = 0.0 if given_Cs is None else l1_ratio / given_Cs.max()
            own = terms._replace(least_lasso=least_lasso)
            return kind(data, trains, self.fit_intercept, own, partial(solve, l1_ratio=l1_ratio))

        def judge(C: float, l1_ratio: float, solutions: list[Solution]) -> Trial:
            where = f"C={C:g}" + (f" and l1_ratio={l1_ratio:g}" if len(l1_ratios) > 1 else "")
            for solution in solutions:
                if cause := trouble(solution, names, classes):
                    troubles.setdefault(solution.outcome, f"at {where}, {cause}")
            models = [solution.model() for solution in solutions[-len(tests) :]]
            as_estimator = partial(self._fold_model, C, l1_ratio, features)
            return Trial(C, solutions[0], *scorer.over_folds(C, models, tests, as_estimator))

        n_tested, by_loss = sum(map(len, tests)), self.scoring == "neg_log_loss"
        search = Search(paths_at, judge, given_Cs, n_tested, by_loss, one_error)
        self._follow(search, l1_ratios, features | {"classes_": classes}, callback)
        for cause in troubles.values():
            self._warn_short_of_optimum(cause)
        if search.short_end:
            warnings.warn(
                f"The best score is at the {search.short_end} of Cs, "
                f"C={best_of(search.trials).C:g}, and is still improving there. "
                'Extend Cs at that end, or use Cs="auto".',
                stacklevel=2,
            )
        return self

    def _follow(
        self,
        search: Search,
        l1_ratios: list[float],
        about_data: dict[str, Any],
        callback: Callback | None,
    ) -> None:
        """Run the search, and publish its choice for each callback, on Ctrl-C and at the end."""

        def publish() -> None:
            if search.trials:
                fitted = self._attributes_of(search.chosen().solution)
                self._publish(about_data, **search.findings(), **fitted)

        total = None if search.given is None else len(l1_ratios) * len(np.unique(search.given))
        try:
            with Progress(self, "C", total) as progress:
                for done, best in enumerate(search.run(l1_ratios), 1):
                    progress.show(done, score=best.score)
                    if callback is not None:
                        publish()
                        if callback(self):
                            break
        except KeyboardInterrupt:
            publish()
            raise
        publish()

    def _fold_model(
        self, C: float, l1_ratio: float, features: dict[str, Any], **fitted: object
    ) -> NewtonClassifier:
        model = SoftmaxRegression(C, l1_ratio=l1_ratio, fit_intercept=self.fit_intercept)
        model._publish(features, **fitted)
        return model


def _check_select(select: object, n_folds: int) -> str:
    if not isinstance(select, str) or select not in ("best", "1se"):
        raise ValueError(f'select must be "best" or "1se", not {select!r}')
    if select == "1se" and n_folds < 2:
        raise ValueError(
            'select="1se" takes its standard error from the spread of the folds, but X_val or a '
            'single split gives only one score for each C. Use several folds, or select="best".'
        )
    return select


def _check_l1_ratios(l1_ratio: Any) -> list[float]:
    """Each value once, in the order given."""
    if not np.iterable(l1_ratio) or isinstance(l1_ratio, str):
        return [check_fraction(l1_ratio, "l1_ratio")]
    ratios = [check_fraction(ratio, f"l1_ratio[{i}]") for i, ratio in enumerate(l1_ratio)]
    if not ratios:
        raise ValueError("l1_ratio is empty; give a number from 0 to 1, or a list of them")
    return list(dict.fromkeys(ratios))


def _check_Cs(Cs: Any) -> ndarray | None:
    """None stands for "auto"."""
    if isinstance(Cs, str) and Cs == "auto":
        return None
    if isinstance(Cs, int | np.integer):
        return np.logspace(-4, 4, check_integer(Cs, "Cs", 1))
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(f'Cs must be "auto", a count or a list of values of C, not {Cs!r}')
    return np.array([check_C(C, "each of Cs") for C in Cs])
