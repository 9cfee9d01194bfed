"""Fast, accurate softmax, cross-entropy and softmax regression for NumPy on CPUs."""

import importlib
from typing import TYPE_CHECKING

from ._compiled import config
from ._functions.distributions import entropy, kl_divergence, top_k
from ._functions.linear_loss import linear_cross_entropy
from ._functions.losses import cross_entropy, cross_entropy_grad, nll_loss, one_hot
from ._functions.softmax import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
)
from ._functions.updates import adam_step, sgd_step

if TYPE_CHECKING:
    from ._estimators.loading import load
    from ._estimators.regression import SoftmaxRegression
    from ._estimators.search import SoftmaxRegressionCV
    from ._estimators.sgd import SoftmaxSGD
    from ._inference.summary import summary

__version__ = "0.2.0"
__all__ = [
    "SoftmaxRegression",
    "SoftmaxRegressionCV",
    "SoftmaxSGD",
    "adam_step",
    "config",
    "cross_entropy",
    "cross_entropy_grad",
    "entropy",
    "kl_divergence",
    "linear_cross_entropy",
    "load",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "nll_loss",
    "one_hot",
    "sgd_step",
    "softmax",
    "softmax_backward",
    "summary",
    "top_k",
]

# These load on first use, because scikit-learn takes a second to import.
_HOMES = {
    "SoftmaxRegression": "_estimators.regression",
    "SoftmaxRegressionCV": "_estimators.search",
    "SoftmaxSGD": "_estimators.sgd",
    "load": "_estimators.loading",
    "summary": "_inference.summary",
}


def __getattr__(name: str) -> object:
    if name in ("plot", "reference"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
