"""Fits to the optimum with our defaults, against peers tuned with hindsight."""

import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import scipy.sparse
from hindsight import GAP, fastest_peer
from racing import UNFINISHED, left_out, optional
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn_names import logistic_regression

import softmax_ext as sx
from softmax_ext import reference

intelex = optional("sklearnex.linear_model")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def objective(X, y, coef, intercept, C=1.0, l1_ratio=0.0):
    logits = X @ coef.T + intercept
    logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * (coef**2).sum()
    return reference.cross_entropy(logits, y, reduction="sum") + penalty / C


def gap_function(X, y, C=1.0, l1_ratio=0.0, optimum=None):
    if optimum is None:
        best = sx.SoftmaxRegression(C, l1_ratio=l1_ratio, tol=1e-11).fit(X, y)
        optimum = objective(X, y, best.coef_, best.intercept_, C, l1_ratio)
    return lambda model: abs(
        objective(X, y, model.coef_, model.intercept_, C, l1_ratio) / optimum - 1
    )


def solvers_for(X, y):
    solvers = ["newton-cg", "lbfgs", "sag", "saga"] + ["liblinear"] * int(y.max() == 1)
    return ["newton-cholesky"] * int(X.shape[1] * y.max() < 2000) + solvers


def fit_with(kind, X, y, tol, max_iter, **options):
    return kind(tol=tol, max_iter=max_iter, **options).fit(X, y)


@pytest.mark.parametrize(
    "name",
    [
        "iris",
        "wine",
        "digits",
        "breast_cancer",
        "4000x30x6",
        *map(slow, ["200000x40x2", "300x5000x4", *datasets.OPTIMA]),
    ],
)
def test_fit(race, pytestconfig, name):
    X, y = datasets.load(name)
    gap = gap_function(X, y, optimum=datasets.OPTIMA.get(name))
    fits = {
        s: partial(fit_with, LogisticRegression, X, y, solver=s, random_state=0)
        for s in solvers_for(X, y)
    }
    if intelex and not scipy.sparse.issparse(X):
        fits["intelex lbfgs"] = partial(fit_with, intelex.LogisticRegression, X, y)
    if chosen := pytestconfig.getoption("--solvers"):
        fits = {solver: fit for solver, fit in fits.items() if solver in chosen}
    large = X.size > 1e7
    peers = fastest_peer(fits, gap, 60 if large else 10, one_thread_too=not large)
    race(
        "fit", name, lambda: sx.SoftmaxRegression().fit(X, y), expected=gap, tolerance=GAP, **peers
    )


def glmnet_seconds(X, y, C, l1_ratio, gap, folder, limit):
    """R's own timing at the loosest threshold that is close enough, or None."""
    check = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        left_out.add("glmnet")
        return None
    entries = scipy.sparse.coo_array(X)
    for name, values in {
        "rows": entries.row,
        "columns": entries.col,
        "values": entries.data,
        "y": y,
    }.items():
        values.astype(np.float64).tofile(folder / name)
    for threshold in (1e-7, 1e-8, 1e-9, 1e-10, 1e-12):
        arguments = Path(__file__).with_name("glmnet.R"), folder, *X.shape, C, l1_ratio, threshold
        try:
            run = subprocess.run(
                ["Rscript", *map(str, arguments)],
                capture_output=True,
                check=True,
                timeout=limit + 3,
            )
        except subprocess.TimeoutExpired:
            break
        fit = np.fromfile(folder / "fit").reshape(-1, X.shape[1] + 1)
        if gap(SimpleNamespace(coef_=fit[:, 1:], intercept_=fit[:, 0])) <= GAP:
            return float(run.stdout)
    return None


@pytest.mark.parametrize(
    ("name", "C", "l1_ratio"),
    [
        ("iris", 1, 1),
        slow("digits", 0.01, 1),
        slow("optdigits", 0.1, 1),
        slow("letter", 0.1, 0.5),
        slow("20news", 1, 1),
    ],
)
def test_l1(race, tmp_path, name, C, l1_ratio):
    X, y = datasets.load(name)
    gap, limit = gap_function(X, y, C, l1_ratio), 20
    seconds = glmnet_seconds(X, y, C, l1_ratio, gap, tmp_path, limit)
    saga = partial(
        fit_with, logistic_regression, X, y, solver="saga", C=C, l1_ratio=l1_ratio, random_state=0
    )
    peers = fastest_peer({"saga": saga}, gap, seconds or limit)
    if seconds:
        peers["timed"] = {k: t for k, t in peers.get("timed", {}).items() if k != UNFINISHED} | {
            "glmnet": seconds
        }
    model = sx.SoftmaxRegression(C, l1_ratio=l1_ratio)
    race(
        "L1 and elastic net",
        f"{name}, C {C}, l1_ratio {l1_ratio}",
        lambda: model.fit(X, y),
        expected=gap,
        tolerance=GAP,
        **peers,
    )


@pytest.mark.parametrize(
    "name",
    ["iris", "2000x12x4", slow("wine"), slow("digits"), slow("20000x50x2"), slow("optdigits")],
)
def test_choosing_C(race, name):
    X, y = datasets.load(name)
    Cs, trains = np.logspace(-4, 4, 10), [train for train, _ in StratifiedKFold(5).split(X, y)]
    gaps = [[gap_function(X[train], y[train], C) for C in Cs] for train in trains]
    whole = [gap_function(X, y, C) for C in Cs]

    def gap(model):
        if isinstance(model, sx.SoftmaxRegressionCV):
            return whole[np.searchsorted(Cs, model.C_)](model)
        paths = model.coefs_paths_[:, 0]  # (folds, Cs, classes, features + 1)
        return max(
            gap_of(SimpleNamespace(coef_=theta[:, :-1], intercept_=theta[:, -1]))
            for fold in zip(gaps, paths, strict=True)
            for gap_of, theta in zip(*fold, strict=True)
        )

    options = {"scoring": "neg_log_loss", "l1_ratios": (0,)}
    if LogisticRegressionCV().get_params().get("use_legacy_attributes") == "warn":  # 1.8 and 1.9
        options["use_legacy_attributes"] = False
    fits = {
        s: partial(fit_with, LogisticRegressionCV, X, y, solver=s, **options)
        for s in ["newton-cholesky", "newton-cg", "lbfgs"]
    }
    peers = fastest_peer(fits, gap, 30)
    race(
        "choosing C",
        name,
        lambda: sx.SoftmaxRegressionCV().fit(X, y),
        expected=gap,
        tolerance=GAP,
        **peers,
    )


@pytest.mark.parametrize("shape", [(4, 3), (30, 2), (64, 10), (784, 10)], ids=str)
@pytest.mark.parametrize("n_rows", [1, 20_000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_predict_proba(race, shape, n_rows, dtype):
    X, y = datasets.generated(max(n_rows, 200), *shape)
    X = X.astype(dtype)
    ours, theirs = (
        sx.SoftmaxRegression().fit(X[:200], y[:200]),
        LogisticRegression(max_iter=1).fit(X[:200], y[:200]),
    )
    theirs.coef_, theirs.intercept_ = ours.coef_.astype(dtype), ours.intercept_.astype(dtype)
    X = X[:n_rows]
    race(
        f"predict_proba, {'one row' if n_rows == 1 else 'many rows'}",
        f"{dtype} {X.shape}, {shape[1]} classes",
        partial(ours.predict_proba, X),
        {"scikit-learn": partial(theirs.predict_proba, X)},
        theirs.predict_proba(X),
        1e-4,
    )
