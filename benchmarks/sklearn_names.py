"""scikit-learn's names for the penalty have changed twice, so tests and races ask for it here."""

from typing import Any

from sklearn.linear_model import LogisticRegression

DEFAULTS = LogisticRegression().get_params()


def logistic_regression(C: float = 1.0, **options: Any) -> LogisticRegression:
    """A LogisticRegression with this C and any `l1_ratio`, on any version."""
    if options.get("l1_ratio") and DEFAULTS.get("penalty") == "l2":  # before 1.8
        options["penalty"] = "elasticnet"
    if "alpha" in DEFAULTS:  # from 1.10
        return LogisticRegression(alpha=1 / C, **options)
    return LogisticRegression(C=C, **options)
