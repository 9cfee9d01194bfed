"""Softmax regression, trained by gradient steps."""

import warnings
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._arrays.frames import Matrix, names_if_frame
from .._arrays.rows import Rows, rows_of
from .._compiled.checks import check_fraction, check_integer, check_number, check_switch
from .._compiled.descriptors import Rule, Targets
from .._data.layout import count_outputs
from .._data.shard import Shard
from .._descent.columns_seen import ColumnsSeen
from .._descent.epochs import Epochs, Stopping, rows_with_weight
from .._descent.streams import OnePass
from .._descent.trainer import Progression, Settings, State
from . import inputs
from .base import Callback, SoftmaxClassifier, check_start
from .labels import check_y, class_weights, distinct_labels, find_classes, make_targets
from .progress import Progress

ALL_ROWS = 2**62  # as a batch size

Features = dict[str, object]  # the fitted attributes that describe X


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
    _columns_seen: ColumnsSeen | None = None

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
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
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
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Matrix = None,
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
        data, classes = inputs.training_set(X, y, sample_weight, callback)
        features = inputs.describe_features(X, data.n_features)
        data, masses = inputs.weigh_classes(data, classes, self.class_weight)
        data, n_features, warm = rows_with_weight(data), data.n_features, self.warm_start
        validation = _validation_set(X_val, y_val, classes, features)
        start = self._start(settings, classes, n_features, warm, coef_init, intercept_init)

        def watch(run: Epochs) -> bool:
            progress.show(run.done, loss=run.last_loss)
            if callback is None:
                return False
            self._keep(run.outcome_so_far(), features)
            return bool(callback(self))

        stopping = Stopping(n_epochs, tol, patience, validation, watch, callback is not None)
        with Progress(self, "epoch", n_epochs) as progress:
            trouble = self._train(Epochs(start, data, masses, stopping), features)
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(
        self,
        X: Matrix,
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
        if hasattr(self, "coef_") and hasattr(self, "classes_"):
            rows, known = inputs.rows_like(self, X, self.coef_.shape[-1]), self.classes_
            checked = check_y(y, rows.n_rows)
            if classes is not None and classes is not known:
                _require_same_classes(classes, known)
            coef, intercept, _ = self._layer()
            past = self._progression or self._beginning()
            start = State(settings, known, coef, intercept, past, self._columns_seen)
        else:
            rows = rows_of(inputs.check_X(X))
            checked = check_y(y, rows.n_rows)
            features = inputs.describe_features(X, rows.n_features)
            known = _first_classes(classes, y, checked, rows.n_features)
            start = self._start(settings, known, rows.n_features, warm=True)
        targets = make_targets(y, checked, known, sample_weight)
        if self.class_weight is not None:
            targets = targets._replace(class_weight=class_weights(self.class_weight, known, None))
        mass: float = len(checked)
        if sample_weight is not None or self.class_weight is not None or targets.labels is None:
            data = Shard(rows, targets, len(known))
            mass, rows = inputs.total_weight(data.weights_in_use), rows_with_weight(data).rows
        if mass:
            self._train(OnePass(start, rows, targets, mass), features)
        elif features is not None:  # a first call still settles the classes and the features
            start.history = {"loss": np.empty(0), "accuracy": np.empty(0)}
            self._keep(start, features)
        return self

    def _train(self, run: Epochs | OnePass, features: Features | None) -> str | None:
        """Leaves the model in a whole state, wherever Ctrl-C lands. Returns any warning."""
        try:
            trouble = run.train()
            self._keep(run.outcome(), features)
        except BaseException as error:
            if run.salvage(error):
                self._keep(run.outcome(), features)
            raise
        return trouble

    def _keep(self, state: State, features: Features | None) -> None:
        """Replace the fitted state in one step. Without features, they stay as they are."""
        fitted = {
            "classes_": state.classes, "coef_": state.coef, "intercept_": state.intercept,
            "n_iter_": len(state.history["loss"]), "history_": state.history,
            "_progression": state.past, "_columns_seen": state.seen,
        }  # fmt: skip
        if features is None:
            self.__dict__.update(fitted)
        else:
            self._publish(features, **fitted)

    def _settings(self) -> Settings:
        given = (
            self.learning_rate, self.batch_size, self.optimizer, self.momentum, self.alpha,
            self.label_smoothing, self.fit_intercept, self.shuffle,
        )  # fmt: skip
        try:
            return _check_settings(*given)
        except TypeError:  # the cache refuses a list or an array, without saying which parameter
            pass
        return _check_settings.__wrapped__(*given)

    def _start(
        self, settings: Settings, classes: np.ndarray, n_features: int, warm: bool,
        coef_init: ArrayLike | None = None, intercept_init: ArrayLike | None = None,
    ) -> State:  # fmt: skip
        shape = count_outputs(len(classes)), n_features
        if warm and hasattr(self, "coef_") and coef_init is None:
            if (layer := self._warm_layer(classes, n_features)) is None:
                raise ValueError("warm_start needs the same features and classes as the last fit")
            (coef, intercept), past = layer, self._progression or self._beginning()
        else:
            coef = np.broadcast_to(0.0, shape)  # which training copies, into its own type and order
            intercept, past = np.zeros(shape[0]), self._beginning()
        if coef_init is not None:
            coef = check_start(coef_init, "coef_init", shape)
        if intercept_init is not None:
            if not self.fit_intercept:
                raise ValueError("intercept_init was given, but fit_intercept is False")
            intercept = check_start(intercept_init, "intercept_init", shape[:1])
        intercept = intercept if self.fit_intercept else 0 * intercept
        return State(settings, classes, coef, intercept, past)

    def _beginning(self) -> Progression:
        return Progression(np.empty((0, 0)), False, 0, _seed(self.random_state), 0, 0.0)


def _validation_set(
    X: Matrix, y: Matrix, classes: np.ndarray, features: Features
) -> tuple[Rows, Targets] | None:
    if X is None and y is None:
        return None
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together")
    return inputs.validation_rows(SoftmaxSGD, X, y, classes, features)


@lru_cache(typed=True)  # checking takes longer than a step of a stream
def _check_settings(
    rate: object, batch_size: object, optimizer: object, momentum: object, alpha: object,
    smoothing: object, fit_intercept: object, shuffle: object,
) -> Settings:  # fmt: skip
    if optimizer not in ("sgd", "adam"):
        raise ValueError(f'optimizer must be "sgd" or "adam", not {optimizer!r}')
    automatic, adam = isinstance(rate, str), optimizer == "adam"
    if automatic and rate != "auto":
        raise ValueError(f'learning_rate must be a number or "auto", not {rate!r}')
    rate = 0.0 if automatic else check_number(rate, "learning_rate", positive=True)
    momentum = check_number(momentum, "momentum", below=1)
    if adam and momentum:
        raise ValueError('momentum is for optimizer="sgd"; Adam has its own')
    alpha = check_number(alpha, "alpha")
    batch_size = ALL_ROWS if batch_size is None else check_integer(batch_size, "batch_size", 1)
    return Settings(
        Rule(adam=adam, rate=rate, weight_decay=alpha, momentum=0.9 if adam else momentum),
        automatic,
        n_moments=2 if adam else int(momentum > 0),
        batch_size=min(batch_size, ALL_ROWS),
        smoothing=check_fraction(smoothing, "label_smoothing"),
        fit_intercept=check_switch(fit_intercept, "fit_intercept"),
        shuffle=check_switch(shuffle, "shuffle"),
    )


def _as_array(classes: object) -> np.ndarray:
    return np.asarray(list(classes) if isinstance(classes, set) else classes).ravel()


def _first_classes(classes: object, y: object, checked: np.ndarray, n_features: int) -> np.ndarray:
    if classes is None and checked.ndim == 1:
        raise ValueError("classes must be passed on the first call to partial_fit")
    if classes is None:
        known = find_classes(y, checked)
    else:
        given = _as_array(classes)
        known = distinct_labels(given, "classes")
        named = set(map(str, names_if_frame(y) or ())) == set(map(str, given))
        if checked.ndim == 2 and len(known) == len(given) and not named:
            known = given.copy()  # they name the table's columns, in order
    if len(known) < 2:
        raise ValueError(f"classes must hold at least 2 labels, but has only one class: {known}")
    inputs.refuse_too_many_classes(2 * len(known), n_features, len(known))
    return known


def _require_same_classes(classes: object, known: np.ndarray) -> None:
    given, before = _as_array(classes).tolist(), known.tolist()
    if given != before and set(given) != set(before):
        raise ValueError(f"classes={classes} is not the same as on the first call: {known}")


def _seed(random_state: object) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if hasattr(random_state, "__index__"):
        return check_integer(random_state, "random_state", 0) % 2**63
    if random_state is not None and not isinstance(random_state, np.random.RandomState):
        raise TypeError(
            f"random_state must be an integer or a NumPy generator, not {random_state!r}"
        )
    return int(check_random_state(random_state).randint(2**31))
