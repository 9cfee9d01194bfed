"""Selecting features, against the solvers that statisticians use for it."""

from dataclasses import replace
from functools import partial

import datasets
import numpy as np
import peers
from problems import Model, Problem
from racing import Entrant, cases, optional
from sklearn.model_selection import PredefinedSplit

import softmax_ext as sx

FOLDS = 5


def at_depth(data, depth, l1_ratio=1, group_size=None):
    """The problem whose penalty is this many times weaker than one that leaves no coefficient."""
    problem = Problem(*datasets.load(data), 1, l1_ratio, group_size)
    return replace(problem, C=depth * problem.first_C)


@cases(
    "data, group_size, depth, l1_ratio",
    quick=[("iris", 1, 100, 1), ("2000x60x2", 4, 100, 1)],
    full=[
        ("digits", 1, 30, 1),
        ("4000x30x6", 3, 30, 1),
        ("letter, 2000 rows", 1, 10, 0.5),
        ("30000x100x2", 5, 300, 1),
        ("200x3000x4", 1, 20, 1),
        ("500x5000x2", 10, 20, 1),
        ("embeddings 2000x128x8", 1, 5, 0.5),
        ("20news, 4 classes", 1, 30, 1),
        ("text 5000x10000x5", 5, 10, 1),
    ],
)
def test_groups(race_with_hindsight, data, group_size, depth, l1_ratio):
    problem = at_depth(data, depth, l1_ratio, group_size)
    problem.optimum  # noqa: B018 (found once, and not in each of a search's processes)
    rivals = {}
    if group_size == 1 and peers.has_glmnet():
        rivals |= {f"glmnet, path of {n}": partial(peers.glmnet, n, problem) for n in (5, 20)}
    # adelie's ridge is weighted as its groups are, so that only single columns have ours.
    if (group_size == 1 or l1_ratio == 1) and optional("adelie"):
        rivals |= {f"adelie, path of {n}": partial(peers.adelie, n, problem) for n in (2, 10)}
    case = f"{data}, groups of {group_size}, C {problem.C:.2g}, l1_ratio {l1_ratio}"
    race_with_hindsight("groups", case, problem.fit, rivals, problem.gap)


@cases(
    "data, length, depth",
    quick=[("wine", 20, 100)],
    full=[
        ("breast_cancer", 100, 1000),
        ("digits", 20, 100),
        ("5000x30x6", 100, 100),
        ("20000x100x2", 50, 300),
        ("200x3000x4", 50, 30),
        ("500x5000x2", 20, 30),
        ("20news, 4 classes", 20, 30),
        ("20news, odd or even", 20, 30),
    ],
)
def test_l1_path(race_with_hindsight, data, length, depth):
    """The peers do not show their folds' models, so the path of all rows stands for them."""
    last = at_depth(data, depth)
    Cs = np.geomspace(last.first_C, last.C, length)
    problems = [replace(last, C=C) for C in Cs]

    def worst_gap(models):
        return max(problem.gap(model) for problem, model in zip(problems, models, strict=True))

    models = []

    def scorer(model, X, y):
        models.append(Model(model.coef_.copy(), model.intercept_.copy()))
        return 0

    search = partial(sx.SoftmaxRegressionCV, Cs, l1_ratio=1)
    search(scoring=scorer).fit(last.X, last.y, X_val=last.X, y_val=last.y)
    worst_gap(models)  # which finds the optima once, and not in each of a search's processes
    folds = PredefinedSplit(np.arange(len(last.y)) % FOLDS)  # glmnet's too
    ours = Entrant(partial(search(cv=folds).fit, last.X, last.y), answer=lambda _: models)
    rivals = {}
    if peers.has_glmnet():
        rivals["glmnet"] = partial(peers.glmnet, length, last, folds=FOLDS)
    if optional("adelie"):
        rivals["adelie"] = partial(peers.adelie, length, last, folds=FOLDS)
    case = f"{data}, {length} values up to C {last.C:.2g}"
    race_with_hindsight("L1 path", case, ours, rivals, worst_gap)
