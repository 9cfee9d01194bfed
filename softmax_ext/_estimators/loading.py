"""Makes an estimator of a saved file."""

import math
import os
from typing import Any

from .._descent.columns_seen import ColumnsSeen
from .._descent.trainer import Progression
from . import archive
from .base import SoftmaxClassifier
from .regression import NewtonClassifier, SoftmaxRegression
from .search import SoftmaxRegressionCV
from .sgd import SoftmaxSGD

ESTIMATORS = {kind.__name__: kind for kind in (SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD)}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that its `save` method wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    SoftmaxRegression, SoftmaxRegressionCV or SoftmaxSGD

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or is from a newer format.

    Examples
    --------
    >>> sx.SoftmaxRegression(C=10).fit([[0], [1]], ["no", "yes"]).save("model.npz")
    >>> sx.load("model.npz")
    SoftmaxRegression(C=10)
    """
    with open(path, "rb") as file:
        try:
            return _build(archive.read(file))
        except ValueError as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it is damaged or incomplete ({error!r})"
    raise ValueError(f"Cannot load {os.fspath(path)}: {cause}")


def _build(saved: archive.Contents) -> SoftmaxClassifier:
    model, state = ESTIMATORS[saved.estimator](**saved.parameters), saved.state
    if isinstance(model, NewtonClassifier):
        state.setdefault("gap_", math.inf)  # nothing is proven about a fit saved without one
    if isinstance(model, SoftmaxRegressionCV):
        state.setdefault("l1_ratio_", model.l1_ratio)  # older files had only one ratio
    if "optimizer" in state:
        model._progression = Progression(**state["optimizer"])
    if "columns" in state:
        model._columns_seen = seen = ColumnsSeen.of_fields(**state["columns"])
        if seen.table.shape[:-1] != state["coef_"].shape[1:] or seen.table.ndim != 2:
            raise ValueError("it is damaged: its column statistics do not match coef_")
    model.__dict__.update(archive.fitted_part(state))
    model._layer()  # which checks the shapes
    return model
