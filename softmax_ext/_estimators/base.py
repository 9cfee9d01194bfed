"""What the estimators share: everything that can be done with fitted coefficients."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._arrays.checks import as_numbers, is_dask
from .._arrays.frames import Matrix
from .._arrays.rows import Rows
from .._compiled import FLOAT64, INT64
from .._compiled.checks import check_integer, check_switch
from .._compiled.descriptors import Layer, Prediction
from .._data.layout import count_outputs
from .._data.scoring import Measures, measure, predict_into, refuse_logits
from . import archive, offsets
from .inputs import rows_like
from .labels import read_targets
from .top_classes import lazy_top_classes, top_classes

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

Callback = Callable[[Any], object]  # is given the estimator, of whichever class

# To look up a member of an enum is slow beside the prediction of one row.
_LOGITS, _PROBABILITIES, _CLASSES = Prediction.LOGITS, Prediction.PROBABILITIES, Prediction.CLASSES


class SoftmaxClassifier(ClassifierMixin, BaseEstimator):
    """A linear model with softmax probabilities, or with two classes, the sigmoid model."""

    verbose: bool | None
    classes_: ndarray
    coef_: ndarray
    intercept_: ndarray
    n_features_in_: int
    feature_names_in_: ndarray
    n_iter_: int
    history_: dict[str, ndarray]
    needs_offset_ = False
    _scored_offset: ndarray | None = None  # a fold's, since scikit-learn's scorers pass none

    @property
    def penalty(self) -> str:
        """Either "l1", if the penalty has any L1 share, or "l2".

        scikit-learn's ``SelectFromModel`` reads it, to keep the features in use and not only
        those above the mean.
        """
        l1_ratio = getattr(self, "l1_ratio_", getattr(self, "l1_ratio", 0))
        return "l1" if np.any(l1_ratio) else "l2"

    def decision_function(self, X: Matrix, *, offset: Matrix = None) -> ndarray:
        """The logits: (samples, classes), or (samples,) for the second of two classes.

        Here and in the other methods, `offset` is added to them. A model that was fitted with one
        needs one, or else ``offset=0``.
        """
        return self._predict(X, _LOGITS, offset)

    def predict(self, X: Matrix, *, offset: Matrix = None) -> ndarray:
        """The most probable class of each row."""
        return self._predict(X, _CLASSES, offset)

    def predict_proba(self, X: Matrix, *, offset: Matrix = None) -> ndarray:
        """The probabilities, of shape (samples, classes), in the order of `classes_`."""
        return self._predict(X, _PROBABILITIES, offset)

    def predict_log_proba(self, X: Matrix, *, offset: Matrix = None) -> ndarray:
        """The logarithms of the probabilities, which are -inf only for a closed class."""
        return self._predict(X, Prediction.LOG_PROBABILITIES, offset)

    def predict_top_k(
        self, X: Matrix, k: int = 5, *, offset: Matrix = None
    ) -> tuple[ndarray, ndarray]:
        """The labels of each row's `k` likeliest classes, best first, and their probabilities.

        Each is of shape (samples, k), or (samples, classes) if there are fewer classes. Ties go to
        the earlier class. No array of all samples by all classes is made.
        """
        self._check_fitted()
        classes = np.asarray(self.classes_)
        k = min(check_integer(k, "k", 1), len(classes))
        if is_dask(X):
            return lazy_top_classes(self.predict_log_proba(X, offset=offset), classes, k)
        rows, (coef, intercept, _) = self._rows(X, scan=False), self._layer()
        offset = offsets.check_offset(self._offset(offset), rows.n_rows, classes)
        return top_classes(rows, Layer(coef, intercept), classes, k, offset, X)

    def score(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Matrix = None,
    ) -> float:
        """The accuracy; for a table `y`, the share of its weight on the predicted class."""
        return self._measure(X, y, sample_weight, offset, for_loss=False).accuracy

    def loss(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: Matrix = None,
    ) -> float:
        """The mean cross-entropy, without the penalty or the class weights."""
        return self._measure(X, y, sample_weight, offset, for_loss=True).loss

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as an archive that `softmax_ext.load` reads."""
        self._check_fitted()
        if not type(self).__module__.startswith(f"{__package__}."):  # `load` knows only ours
            raise TypeError(f"save cannot restore the subclass {type(self).__name__}; use pickle")
        archive.write(self, path)

    def to_sklearn(self, *, offset: Matrix = None) -> "LogisticRegression":
        """A fitted ``LogisticRegression`` with the same predictions, for skl2onnx and the like.

        It has copies of the coefficients, but not the penalty, so it is not for fitting again.
        It takes no offset: a model that was fitted with one needs ``offset=0``, which drops it.
        """
        from sklearn.linear_model import LogisticRegression  # which is slow to import

        self._check_fitted()
        if not offsets.is_absent(offset) or (self.needs_offset_ and offset is None):
            raise ValueError(
                "A LogisticRegression takes no offset, so it cannot predict as a model with one "
                "does. Pass offset=0 for the model without it, and add the offset to its logits."
            )
        coef, intercept, _ = self._layer()
        twin = LogisticRegression(fit_intercept=self.fit_intercept or bool(intercept.any()))
        twin.coef_, twin.intercept_ = coef.copy(), intercept.copy()
        twin.classes_, twin.n_features_in_ = np.array(self.classes_), coef.shape[1]
        twin.n_iter_ = np.array([getattr(self, "n_iter_", 0)])
        if hasattr(self, "feature_names_in_"):
            twin.feature_names_in_ = self.feature_names_in_.copy()
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _check_before_fit(self, callback: object) -> None:
        for name, value in vars(self).items():
            if type(value) is archive.NotSaved:
                raise ValueError(
                    f"{name} was {value.description}, which is not saved with a model. Give it "
                    f"again before fitting: set_params({name}=...)"
                )
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the model, not {callback!r}")
        for name in ("fit_intercept", "warm_start"):
            check_switch(getattr(self, name, False), name)

    def _publish(self, features: Mapping[str, object], **fitted: object) -> None:
        """Replace the fitted state in one step, so that Ctrl-C cannot leave half of it."""
        state = vars(self).copy()
        state.pop("feature_names_in_", None)
        state.update(features, **fitted)
        self.__dict__ = state

    def _rows(self, X: Matrix, *, scan: bool = True) -> Rows:
        """The rows of X, which must have the features that the model was fitted to."""
        self._check_fitted()
        return rows_like(self, X, self.coef_.shape[-1], scan=scan)

    def _layer(self) -> tuple[ndarray, ndarray, int]:
        """coef_, intercept_ and the number of classes, checked because users may assign them."""
        coef, intercept = as_numbers(self.coef_, "coef_"), as_numbers(self.intercept_, "intercept_")
        n_classes = len(self.classes_)
        n_outputs = count_outputs(n_classes)
        if coef.ndim != 2 or len(coef) != n_outputs or intercept.shape != (n_outputs,):
            raise ValueError(
                f"{n_classes} classes need coef_ of shape ({n_outputs}, features) and intercept_ "
                f"of shape ({n_outputs},), not {coef.shape} and {intercept.shape}"
            )
        return coef, intercept, n_classes

    def _warm_layer(self, classes: ndarray, n_features: int) -> tuple[ndarray, ndarray] | None:
        """The coef_ and intercept_ to start from, or None if there are none for such a problem.

        Users may assign them before any fit. The intercept is then 0 if they leave it out.
        """
        if not hasattr(self, "coef_"):
            return None
        shape = count_outputs(len(classes)), n_features
        same_classes = np.array_equal(getattr(self, "classes_", classes), classes)
        if not same_classes or getattr(self, "n_features_in_", n_features) != n_features:
            return None
        intercept = getattr(self, "intercept_", np.zeros(shape[0]))
        coef = check_start(self.coef_, "coef_", shape)
        return coef, check_start(intercept, "intercept_", shape[:1])

    def _offset(self, given: Matrix) -> Matrix:
        """The offset to use, which is not checked yet; or None."""
        if given is not None:
            return None if offsets.is_absent(given) else given
        if self.needs_offset_ and self._scored_offset is None:
            raise ValueError(offsets.MISSING)
        return self._scored_offset

    def _measure(
        self, X: Matrix, y: Matrix, weights: Matrix, offset: Matrix, *, for_loss: bool
    ) -> Measures:
        """The loss needs every label to be a class, and float64. Accuracy needs neither."""
        offset = self._offset(offset)
        if is_dask(X):
            from .dask_inputs import measure_chunks

            self._check_fitted()
            return measure_chunks(self, X, y, weights, offset, for_loss)
        rows = self._rows(X, scan=False)
        targets = read_targets(y, rows.n_rows, self.classes_, weights, allow_unknown=not for_loss)
        targets = offsets.with_offset(targets, offset, rows.n_rows, self.classes_)
        return measure(rows, targets, *self._layer(), FLOAT64 if for_loss else None, X=X)

    def _predict(self, X: Matrix, what: Prediction, offset: Matrix = None) -> ndarray:
        if offset is not None or self.needs_offset_:
            offset = self._offset(offset)
        if type(X) is not ndarray and is_dask(X):
            from .dask_inputs import predict_lazily

            self._check_fitted()
            return cast(ndarray, predict_lazily(self, X, what, offset))  # it stands in for one
        rows = self._rows(X, scan=False)
        coef, intercept, n_classes = self._layer()
        n_rows, layer = rows.n_rows, Layer(coef, intercept)
        if offset is not None:
            offset = offsets.check_offset(offset, n_rows, self.classes_)
        if what is _CLASSES:
            out = np.empty(n_rows, INT64)
        else:
            out = np.empty((n_rows, len(coef) if what is _LOGITS else n_classes), rows.dtype)
        if not predict_into(out, rows, layer, n_classes, what, offset):
            refuse_logits(rows, X)
        if what is _CLASSES:
            return np.asarray(self.classes_).take(out)
        return out[:, 0] if out.shape[-1] == 1 else out


def check_start(value: ArrayLike, name: str, shape: tuple[int, ...]) -> ndarray:
    """Starting values as a float64 copy. With one output, its axis may be left out."""
    array = as_numbers(value, name).astype(FLOAT64)
    if array.shape != shape and not (shape[0] == 1 and array.shape == shape[1:]):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array.reshape(shape)
