"""Softmax regression, trained by gradient steps."""

import math
import operator
import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._arrays.checks import check_fraction, check_integer, check_number, check_switch
from .._arrays.rows import Rows, refuse_non_finite, rows_of
from .._arrays.targets import Targets, table_masses
from .._compiled.descriptors import Rule
from .._data.layout import count_outputs
from .._data.shard import Shard, recentre
from .._descent import stream
from .._descent.epochs import Epochs
from .._descent.step_size import choose_metric
from .._descent.trainer import Progression, Settings, Trainer
from .._descent.weighted_rows import rows_with_weight
from .base import Callback, SoftmaxClassifier, check_start
from .inputs import check_X, describe_features, rows_like, training_set, weigh_classes
from .labels import check_y, class_weights, make_targets
from .progress import Progress

ALL_ROWS = 2**62  # as a batch size

_step_parameters = operator.attrgetter(
    "learning_rate", "batch_size", "optimizer", "momentum", "alpha", "label_smoothing",
    "fit_intercept", "shuffle",
)  # fmt: skip
_last_checked: tuple[tuple[Any, ...], Settings] | None = None


class SoftmaxSGD(SoftmaxClassifier):
    """Softmax regression by full-batch or mini-batch gradient descent, with momentum or Adam.

    It starts from zeros and minimises the mean cross-entropy plus ``alpha / 2 * |coef|²``.

    Parameters
    ----------
    learning_rate : float or "auto", default "auto"
        A number gives the textbook update, step for step as in PyTorch. "auto" fits the steps to
        the data, so that X needs no scaling.
    epochs : int, optional
        The passes over the data. By default, until the loss levels off, and at most 10,000.
    batch_size : int or None, default 256
        None is full-batch gradient descent.
    optimizer : {"sgd", "adam"}, default "sgd"
    momentum : float, default 0.0
        For "sgd" only.
    alpha : float, default 0.0
        The strength of the L2 penalty.
    label_smoothing : float, default 0.0
        The share of each target that is spread evenly over the classes.
    fit_intercept : bool, default True
    class_weight : dict or "balanced", optional
    shuffle : bool, default True
        Take the rows in a new order in each epoch.
    tol : float, default 1e-4
    patience : int, default 5
        Stop when the best loss has not fallen by `tol` for `patience` epochs. This applies if
        `epochs` is None, or if `fit` is given validation data.
    warm_start : bool, default False
        Let `fit` continue from the last fit, or from a `coef_` and `intercept_` that you assign.
    random_state : int, RandomState or Generator, optional
        Seeds the shuffling.
    verbose : bool, optional
        Show a progress bar. By default, one appears in a terminal or notebook after two seconds.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    coef_ : ndarray of shape (classes, features), or (1, features) for two classes
    intercept_ : ndarray of shape (classes,) or (1,)
    n_iter_ : int
        The epochs that the last call ran.
    history_ : dict
        The ``"loss"`` and ``"accuracy"`` during each of them, with each batch measured before
        its update; and with validation data, ``"val_loss"`` and ``"val_accuracy"`` after each.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [2, 2], [0, 2]], ["a", "b", "c", "a"]
    >>> sx.SoftmaxSGD(0.5, epochs=200).fit(X, y).predict([[3, 0]])
    array(['b'], dtype='<U1')
    """

    _progression: Progression | None = None
    _moments_seen: stream.Moments | None = None  # of X, for "auto"

    def __init__(
        self,
        learning_rate: float | Literal["auto"] = "auto",
        *,
        epochs: int | None = None,
        batch_size: int | None = 256,
        optimizer: Literal["sgd", "adam"] = "sgd",
        momentum: float = 0.0,
        alpha: float = 0.0,
        label_smoothing: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        shuffle: bool = True,
        tol: float = 1e-4,
        patience: int = 5,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.momentum = momentum
        self.alpha = alpha
        self.label_smoothing = label_smoothing
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.shuffle = shuffle
        self.tol = tol
        self.patience = patience
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array, frame, sparse matrix or memory map, of shape (samples, features)
        y : array_like
            Labels, or a (samples, classes) table of one-hot rows, probabilities or counts.
        sample_weight : array_like, optional
            Scaled, with the class weights, to a mean of 1. Rows of no weight are left out.
        X_val, y_val : optional
            Validation data. Training watches its loss, and keeps the best epoch's coefficients.
        coef_init, intercept_init : array_like, optional
            Where to start, in the shapes of `coef_` and `intercept_`.
        callback : callable, optional
            Called with the model after each epoch. A true result stops the fit.
        """
        self._check_before_fit(callback)
        settings = self._settings()
        n_epochs = None if self.epochs is None else check_integer(self.epochs, "epochs", 1)
        tol, patience = check_number(self.tol, "tol"), check_integer(self.patience, "patience", 1)
        data, classes = training_set(X, y, sample_weight, callback)
        features = describe_features(X, data.n_features)
        data, masses = weigh_classes(data, classes, self.class_weight)
        data = rows_with_weight(data)
        validation = self._validation_set(X_val, y_val, classes, features)
        coef, intercept, past = self._start(
            classes, data.n_features, self.warm_start, coef_init, intercept_init
        )
        past = past._replace(rows_seen=data.n_rows, mass_seen=float(masses.sum()))
        trainer = Trainer(settings, len(classes), data.rows, coef, intercept, past)

        rate = seen = None
        if settings.automatic:
            if settings.fit_intercept and not settings.smoothing and not masses.all():
                trainer.intercept[masses == 0] = intercept[masses == 0] = -100
            data, columns, shift = recentre(data, settings.fit_intercept)
            seen = past.mass_seen, columns if shift is None else columns.shifted(-shift)
            trainer.use_shift(shift, intercept)
            trainer.metric, rate = choose_metric(data, columns, settings)
        training = data.rows, _smoothed(data.targets, settings.smoothing)
        epochs = Epochs(trainer, training, validation, rate, n_epochs, tol, patience)

        def publish() -> None:
            (coef, intercept), past = trainer.model(), trainer.progression()
            self._publish(
                features, classes_=classes, coef_=coef.copy("K"), intercept_=intercept.copy(),
                n_iter_=epochs.done, history_=epochs.history(), _moments_seen=seen,
                _progression=past._replace(moments=past.moments.copy()),
            )  # fmt: skip

        work = data.n_rows * (data.per_row + 20) * len(classes) + 2000
        in_a_moment = 1 if callback else 1 + int(2e9 / work)
        try:
            with Progress(self, "epoch", n_epochs) as progress:
                while not epochs.finished:
                    epochs.advance(in_a_moment)
                    progress.show(epochs.done, loss=epochs.last_loss)
                    if callback is not None:
                        publish()
                        epochs.stopped |= bool(callback(self))
            trouble = epochs.conclude()
            publish()
        except KeyboardInterrupt:
            if epochs.salvage():
                publish()
            raise
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over some rows, continuing from the last call or from `fit`.

        It may update `coef_` in place, so copy that to keep it. Do not call it on one model from
        several threads at once, or while another thread predicts.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. One row, or one class, is enough.
        classes : array_like, optional
            Every label that will ever appear. Needed on the first call, unless `y` is a table.
        """
        settings, features = self._settings(), None
        if "coef_" in vars(self) and "classes_" in vars(self):
            rows, known = self._rows(X), self.classes_
            checked = check_y(y, rows.n_rows)
            if classes is not None and classes is not known:
                stream.require_same_classes(classes, known)
            coef, intercept, _ = self._layer()
            past, seen = self._progression or self._beginning(), self._moments_seen
        else:
            rows = rows_of(check_X(X))
            checked, features = check_y(y, rows.n_rows), describe_features(X, rows.n_features)
            known, seen = stream.first_classes(classes, y, checked, rows.n_features), None
            coef, intercept, past = self._start(known, rows.n_features, warm=True)
        targets, n_rows = make_targets(y, checked, known, sample_weight), len(checked)
        if self.class_weight is not None:
            targets = targets._replace(class_weight=class_weights(self.class_weight, known, None))
        mass: float = n_rows
        if sample_weight is not None or self.class_weight is not None or targets.labels is None:
            data = Shard(rows, targets, len(known))
            mass, rows = _total_weight(data), rows_with_weight(data).rows
            n_rows = rows.n_rows
        if not n_rows:
            if features is not None:  # a first call still settles the classes and the features
                self._publish(
                    features, classes_=known, coef_=coef, intercept_=intercept, n_iter_=0,
                    history_={"loss": np.empty(0), "accuracy": np.empty(0)}, _progression=past,
                )  # fmt: skip
            return self
        past = past.with_more(n_rows, mass)

        # A sparse step touches few coefficients, so save those rather than copy them all.
        in_place = (
            rows.sparse
            and coef.flags.writeable
            and not (settings.n_moments or settings.automatic or settings.rule.weight_decay)
        )
        trainer = Trainer(settings, len(known), rows, coef, intercept, past, not in_place)
        touched = trainer.coef.T[rows.columns] if in_place else None
        rate, record = None, np.empty((1, 2))
        if settings.automatic:
            rows, seen, rate = stream.follow(
                trainer, Shard(rows, targets, len(known)), seen, intercept
            )
        history = {"loss": record[:, 0], "accuracy": record[:, 1]}
        try:
            if not trainer.run(rows, _smoothed(targets, settings.smoothing), record, rate):
                trainer.refuse_overflow(rows)
            coef, intercept = trainer.model()
            self.__dict__.update(
                features or (), classes_=known, coef_=coef, intercept_=intercept, n_iter_=1,
                history_=history, _progression=trainer.progression(), _moments_seen=seen,
            )  # fmt: skip
        except BaseException:
            published = vars(self).get("history_") is history  # Ctrl-C can land just afterwards
            if touched is not None and not published:
                trainer.coef.T[rows.columns] = touched
            raise
        return self

    def _settings(self) -> Settings:
        """The checked parameters. Checking takes longer than a step, so a stream does it once."""
        global _last_checked
        given, last = _step_parameters(self), _last_checked
        if last is not None and all(map(operator.is_, given, last[0])):
            return last[1]
        if self.optimizer not in ("sgd", "adam"):
            raise ValueError(f'optimizer must be "sgd" or "adam", not {self.optimizer!r}')
        automatic, adam = isinstance(self.learning_rate, str), self.optimizer == "adam"
        if automatic and self.learning_rate != "auto":
            raise ValueError(
                f'learning_rate must be a number or "auto", not {self.learning_rate!r}'
            )
        rate = (
            0.0 if automatic else check_number(self.learning_rate, "learning_rate", positive=True)
        )
        momentum = check_number(self.momentum, "momentum", below=1)
        if adam and momentum:
            raise ValueError('momentum is for optimizer="sgd"; Adam has its own')
        alpha = check_number(self.alpha, "alpha")
        settings = Settings(
            Rule(adam=adam, rate=rate, weight_decay=alpha, momentum=0.9 if adam else momentum),
            automatic,
            2 if adam else int(momentum > 0),
            ALL_ROWS
            if self.batch_size is None
            else min(check_integer(self.batch_size, "batch_size", 1), ALL_ROWS),
            check_fraction(self.label_smoothing, "label_smoothing"),
            check_switch(self.fit_intercept, "fit_intercept"),
            check_switch(self.shuffle, "shuffle"),
        )
        _last_checked = given, settings
        return settings

    def _start(
        self,
        classes: np.ndarray,
        n_features: int,
        warm: bool,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray, Progression]:
        shape = count_outputs(len(classes)), n_features
        if warm and hasattr(self, "coef_") and coef_init is None:
            if (layer := self._warm_layer(classes, n_features)) is None:
                raise ValueError("warm_start needs the same features and classes as the last fit")
            (coef, intercept), past = layer, self._progression or self._beginning()
        else:
            coef, intercept, past = np.zeros(shape), np.zeros(shape[0]), self._beginning()
        if coef_init is not None:
            coef = check_start(coef_init, "coef_init", shape)
        if intercept_init is not None:
            if not self.fit_intercept:
                raise ValueError("intercept_init was given, but fit_intercept is False")
            intercept = check_start(intercept_init, "intercept_init", shape[:1])
        return coef, intercept if self.fit_intercept else 0 * intercept, past

    def _beginning(self) -> Progression:
        return Progression(np.empty((0, 0)), False, 0, _seed(self.random_state), 0, 0.0)

    def _validation_set(
        self, X: Any, y: Any, classes: np.ndarray, features: dict[str, Any]
    ) -> tuple[Rows, Targets] | None:
        if X is None and y is None:
            return None
        if X is None or y is None:
            raise ValueError("X_val and y_val must be given together")
        probe = SoftmaxSGD()
        probe.__dict__.update(features)
        rows = rows_like(probe, X, features["n_features_in_"], "X_val")
        refuse_non_finite(rows, "X_val")
        return rows, make_targets(y, check_y(y, rows.n_rows, "y_val"), classes, None, "y_val")


def _total_weight(data: Shard) -> float:
    weights = data.row_weights
    total = data.n_rows if weights is None else float(np.einsum("i->", weights))  # sum would warn
    if not math.isfinite(total):
        raise ValueError("sample_weight and class_weight overflow when added up; scale them down")
    return total


def _smoothed(targets: Targets, smoothing: float) -> Targets:
    if not smoothing:
        return targets
    sums = None if targets.table is None else table_masses(targets.table, 1, "C")
    return targets._replace(smoothing=smoothing, row_sums=sums)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if hasattr(random_state, "__index__"):
        return check_integer(random_state, "random_state", 0) % 2**63
    if random_state is not None and not isinstance(random_state, np.random.RandomState):
        raise TypeError(
            f"random_state must be an integer or a NumPy generator, not {random_state!r}"
        )
    return int(check_random_state(random_state).randint(2**31))
