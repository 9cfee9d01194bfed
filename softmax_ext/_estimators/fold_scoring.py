"""Scores a fold's model on its test rows, with our own kernels or any scikit-learn scorer."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.metrics import average_precision_score, get_scorer, make_scorer

from .._arrays.frames import take_rows
from .._compiled import FLOAT64, linear
from .._compiled.checks import widened
from .._compiled.descriptors import Layer
from .._data.scoring import measure
from .._data.shard import Shard
from .._solver import Model
from .base import SoftmaxClassifier

# scikit-learn's log_loss holds each probability above this, so one row cannot decide a score.
WORST_LOSS = -math.log(np.finfo(np.float64).eps)
CLOSED = np.float64(-1e30)  # for an offset of -inf, since metrics refuse logits that are not finite

Scorer = Callable[..., float]
AsEstimator = Callable[..., SoftmaxClassifier]  # of fitted attributes


class FoldScorer:
    """A `scoring` parameter, applied to rows of one training set.

    `frame` is X, if scorers are to see their rows as a frame.
    """

    def __init__(
        self, scoring: str | Scorer | None, data: Shard, classes: ndarray, frame: object
    ) -> None:
        self.scoring, self.data, self.classes, self.frame = scoring, data, classes, frame
        self.scorer: Scorer | None = None
        if scoring in (None, "accuracy", "neg_log_loss"):
            return
        self.scorer = get_scorer(scoring)
        self.classes = _scorable(classes, named=isinstance(scoring, str))
        self.takes_table, self.takes_weights = True, _accepts_weights(self.scorer)
        if hasattr(self.scorer, "_score_func"):  # made by make_scorer
            self._adapt(self.scorer)
        if not self.takes_weights and self._needs_weights():
            warnings.warn(
                f"scoring={scoring!r} takes no sample_weight, so the scores count every row that "
                "has any weight once. To weigh them, use a scorer with that parameter.",
                stacklevel=3,
            )

    def _adapt(self, scorer: Any) -> None:
        """Tell a metric about the classes, which it would otherwise guess from the test rows."""
        metric, options, methods = scorer._score_func, dict(scorer._kwargs), scorer._response_method
        after_y_and_scores = list(inspect.signature(metric).parameters.values())[2:]
        defaults = {parameter.name: parameter.default for parameter in after_y_and_scores}
        labels = self.classes.tolist()
        binary, on_predictions = len(labels) == 2, methods == "predict"
        if binary and "pos_label" in defaults and defaults["pos_label"] not in labels:
            averaged = on_predictions and options.get("average", "binary") != "binary"
            options.setdefault("pos_label", None if averaged else labels[1])
        if "labels" in defaults and defaults["labels"] is None and not on_predictions:
            options.setdefault("labels", self.classes)  # which the columns of scores stand for
        self.takes_table = not (on_predictions or "labels" in defaults or "pos_label" in defaults)
        self.takes_weights = _accepts_weights(metric)
        if not binary and options.get("multi_class") == "ovo":
            self.takes_weights = False  # roc_auc_score has the parameter, but refuses it
        if not binary and metric is average_precision_score:
            metric = partial(_average_precision, self.classes)
        self.scorer = make_scorer(
            metric, response_method=methods, greater_is_better=scorer._sign > 0, **options
        )

    def _needs_weights(self) -> bool:
        _, _, weights = self._examples(np.arange(self.data.n_rows))
        return weights is not None and len(np.unique(weights[weights > 0])) > 1

    def over_folds(
        self, C: float, models: list[Model], tests: Sequence[ndarray], as_estimator: AsEstimator
    ) -> tuple[ndarray, float, float]:
        """Each fold's score, their mean, and the mean loss. Folds that give NaN are left out."""
        pairs = zip(models, tests, strict=True)
        results = [self._measure(model, test, as_estimator) for model, test in pairs]
        scores, losses = np.array(results, FLOAT64).T
        if not (counted := ~np.isnan(scores)).any():
            raise ValueError(
                f"scoring={self.scoring!r} gave NaN on every fold at C={C:g}. If it needs "
                "every class among a fold's test rows, use fewer folds or another scorer."
            )
        count = int(counted.sum())
        return scores, float(scores[counted].sum()) / count, float(losses[counted].sum()) / count

    def _measure(
        self, model: Model, test: ndarray, as_estimator: AsEstimator
    ) -> tuple[float, float]:
        """The score and the mean loss, or NaN if the rows weigh nothing."""
        data, n_classes = self.data, len(self.classes)
        rows = data.rows._replace(chosen=test)
        masses = np.ones(len(test)) if data.row_weights is None else data.row_weights[test]
        if not (mass := masses.sum()):
            return math.nan, math.nan
        losses = np.empty(len(test))
        linear[FLOAT64].loss(rows, data.targets, Layer(*model), n_classes, row_losses=losses)
        loss = np.minimum(losses, WORST_LOSS * masses).sum() / mass
        if self.scoring == "neg_log_loss":
            return -loss, loss
        if self.scorer is None:
            return measure(rows, data.targets, *model, n_classes).accuracy, loss
        test = test if self.takes_weights else test[masses > 0]
        return self._by_scorer(self.scorer, model, test, as_estimator), loss

    def _by_scorer(
        self, scorer: Scorer, model: Model, test: ndarray, as_estimator: AsEstimator
    ) -> float:
        (coef, intercept), data = model, self.data
        test, y, weights = self._examples(test)
        X = widened(data.rows.matrix()[test]) if self.frame is None else take_rows(self.frame, test)
        fitted = as_estimator(classes_=self.classes, coef_=coef, intercept_=intercept)
        if data.targets.offset is not None:
            fitted.needs_offset_ = True
            fitted._scored_offset = np.maximum(data.targets.offset[test], CLOSED)
        if weights is None or not self.takes_weights:
            return scorer(fitted, X, y)
        return scorer(fitted, X, y, sample_weight=weights)

    def _examples(self, rows: ndarray) -> tuple[ndarray, ndarray, ndarray | None]:
        """The rows, y and weights to show the scorer.

        For a metric of labels, each entry of a table is a row with that label and that weight.
        """
        targets = self.data.targets
        weights = None if targets.sample_weight is None else targets.sample_weight[rows]
        if targets.table is None:
            return rows, self.classes[np.asarray(targets.labels)[rows]], weights
        table = targets.table[rows]
        if self.takes_table:
            return rows, table, weights
        places, numbers = table.nonzero()
        entries = table[places, numbers].astype(FLOAT64)
        if not self.takes_weights and (entries != 1).any():
            raise ValueError(
                f"scoring={self.scoring!r} takes no sample_weight, so it cannot score a table y "
                "of probabilities or counts. Use another scorer, or pass y as labels."
            )
        weights = entries if weights is None else entries * weights[places]
        return rows[places], self.classes[numbers], weights


def _accepts_weights(function: Scorer) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)


def _scorable(classes: ndarray, named: bool) -> ndarray:
    """The classes in a type that metrics take. One known by its name needs only their order."""
    natural = np.array(classes.tolist()) if classes.dtype == object else classes
    if natural.ndim == 1 and natural.dtype.kind in "biuf" and not (natural % 1).any():
        return natural
    return np.arange(len(classes)) if named else classes


def _average_precision(classes: ndarray, y: ndarray, scores: ndarray, **options: object) -> float:
    """scikit-learn's metric, over the classes that the test rows have. It has no `labels`."""
    one_hot = y[:, None] == classes
    present = one_hot.any(axis=0)
    return average_precision_score(one_hot[:, present], scores[:, present], **options)
