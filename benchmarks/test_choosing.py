"""Choosing C by five-fold cross-validation."""

from functools import partial

import datasets
import numpy as np
from hindsight import GAP
from peers import ENOUGH, LARGEST_HESSIAN
from problems import Model, Problem
from racing import Entrant, cases
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

import softmax_ext as sx

GRID = np.logspace(-4, 4, 10)  # scikit-learn's default


def our_fold_models(X, y):
    """For each C, the models that a scorer is shown."""
    seen = {C: [] for C in GRID}

    def scorer(model, X, y):
        seen[model.C].append(Model(model.coef_.copy(), model.intercept_.copy()))
        return -model.loss(X, y)

    sx.SoftmaxRegressionCV(GRID, cv=5, scoring=scorer).fit(X, y)
    return seen.values()


def their_fold_models(search):
    paths = search.coefs_paths_[:, 0].swapaxes(0, 1)  # (Cs, folds, classes, features + 1)
    return [[Model(theta[:, :-1], theta[:, -1]) for theta in folds] for folds in paths]


def scikit_learn(solver, X, y, tol, n_threads):
    options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "max_iter": ENOUGH}
    if LogisticRegressionCV().get_params().get("use_legacy_attributes") == "warn":  # 1.8 and 1.9
        options["use_legacy_attributes"] = False
    search = LogisticRegressionCV(Cs=GRID, cv=5, solver=solver, tol=tol, random_state=0, **options)
    return Entrant(partial(search.fit, X, y), answer=their_fold_models)


@cases(
    "data",
    quick=["iris", "wine", "2000x12x4"],
    full=[
        "breast_cancer",
        "20000x50x2",
        "digits, 5 classes",
        "embeddings 3000x64x5, float64",
        "10000x30x6",
        "text 2000x3000x4",
    ],
)
def test_grid(race_with_hindsight, data):
    X, y = datasets.load(data)
    trains = [train for train, _ in StratifiedKFold(5).split(X, y)]
    problems = [[Problem(X[train], y[train], C) for train in trains] for C in GRID]

    def worst_gap(models):
        return max(
            min(map(problem.gap, at_C))
            for folds, at_C in zip(problems, models, strict=True)
            for problem in folds
        )

    models = our_fold_models(X, y)
    assert worst_gap(models) <= GAP
    search = sx.SoftmaxRegressionCV(GRID, cv=5)
    ours = Entrant(partial(search.fit, X, y), answer=lambda _: models)
    solvers = ["newton-cholesky"] * int(X.shape[1] * y.max() < LARGEST_HESSIAN)
    solvers += ["newton-cg", "lbfgs", "sag"]
    peers = {solver: partial(scikit_learn, solver, X, y) for solver in solvers}
    race_with_hindsight("grid", data, ours, peers, worst_gap)


@cases(
    "data",
    quick=["wine", "4000x30x6"],
    full=[
        "optdigits",
        "50000x100x2",
        "clinc150_minilm, 80 classes, float32",
        "embeddings 8000x384x20",
        "20news, 6 classes",
    ],
)
def test_automatic(race, data):
    X, y = datasets.load(data)
    search = sx.SoftmaxRegressionCV()

    def one_fit():  # ours has had its turn
        return sx.SoftmaxRegression(search.C_).fit(X, y)

    def gap(model):
        return Problem(X, y, search.C_).gap(model)

    race("automatic C", data, partial(search.fit, X, y), {"one fit": one_fit}, gap, GAP)
