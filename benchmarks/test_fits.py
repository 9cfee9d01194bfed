"""Fits to the optimum with our defaults."""

import math
from functools import partial

import datasets
import numpy as np
import peers
import pytest
from hindsight import GAP
from problems import Model, Problem
from racing import both_ways, cases, optional
from sklearn_names import logistic_regression

torch = optional("torch")


@pytest.fixture
def race_to_the_optimum(race_with_hindsight):
    def run(name, data, C=1, l1_ratio=0):
        problem = Problem(*datasets.load(data), C, l1_ratio)
        problem.optimum  # noqa: B018 (found once, and not in each of a search's processes)
        case = data + (f", C {C}, l1_ratio {l1_ratio}" if l1_ratio else "")
        race_with_hindsight(name, case, problem.fit, peers.for_problem(problem), problem.gap)

    return run


@cases(
    "data",
    quick=["breast_cancer", "2000x20x2", "500x5000x2"],
    full=[
        "200000x40x2",
        "500000x50x2, float32",
        "covertype_93k, odd or even",
        "fashion_mnist, odd or even, 10000 rows",
        "clinc150_minilm, odd or even, float32",
        "embeddings 20000x768x2",
        "20news, odd or even",
        "text 100000x100000x2",
    ],
)
def test_two_classes(race_to_the_optimum, data):
    race_to_the_optimum("two classes", data)


@cases(
    "data, C",
    quick=[("digits, odd or even", 0.1)],
    full=[
        ("50000x100x2", 0.01),
        ("500x5000x2", 0.1),
        ("clinc150_minilm, odd or even", 0.1),
        ("20news, odd or even", 1),
        ("text 50000x50000x2", 1),
    ],
)
def test_two_classes_l1(race_to_the_optimum, data, C):
    race_to_the_optimum("two classes", data, C, 1)


@cases(
    "data",
    quick=["iris", "wine", "digits", "4000x30x6"],
    full=[
        "300x5000x4",
        "embeddings 10000x256x20",
        "text 20000x30000x8",
        "fashion_mnist, 5000 rows",
        *(name for name in datasets.OPTIMA if name != "fashion_mnist"),
    ],
)
def test_more_classes(race_to_the_optimum, data):
    race_to_the_optimum("more classes", data)


@cases(
    "data, C, l1_ratio",
    quick=[("iris", 1, 1)],
    full=[
        ("digits", 0.01, 1),
        ("optdigits", 0.1, 1),
        ("letter, 5000 rows", 0.1, 0.5),
        ("200x3000x4", 0.1, 1),
        ("embeddings 3000x256x8", 0.1, 0.5),
        ("20news, 6 classes", 1, 1),
        ("text 5000x10000x5", 1, 0.5),
    ],
)
def test_l1(race_to_the_optimum, data, C, l1_ratio):
    race_to_the_optimum("L1", data, C, l1_ratio)


def race_a_peer_that_stops_short(race, name, case, problem, rivals, error_of):
    """A tighter fit would take long here, so ours answers with its proof."""
    proofs = []

    def ours():
        model = problem.fit()
        proofs.append(model.gap_)
        return model

    race(name, case, ours, rivals, error_of, math.inf)
    assert max(proofs) <= GAP


@cases(
    "data",
    quick=["embeddings 2000x128x10"],
    full=[
        "embeddings 8000x384x40",
        "embeddings 10000x256x20",
        "clinc150_minilm, 39 classes, float32",
        "clinc150",
        "20news, 6 classes",
        "text 10000x30000x10",
    ],
)
def test_weak_penalty(race, data):
    problem = Problem(*datasets.load(data), C=1e4)
    objectives = []

    def distance_from_ours(model):
        objectives.append(problem.objective(model))  # ours is judged first
        assert objectives[-1] >= (1 - GAP) * objectives[0]
        return objectives[-1] / objectives[0] - 1

    theirs = partial(logistic_regression(problem.C, max_iter=1000).fit, problem.X, problem.y)
    race_a_peer_that_stops_short(
        race, "weak penalty", data, problem, both_ways("lbfgs", theirs), distance_from_ours
    )


def ten_epochs_of_adam(X, y):
    torch.manual_seed(0)
    layer = torch.nn.Linear(X.shape[1], int(y.max()) + 1)
    optimizer = torch.optim.Adam(layer.parameters(), fused=True)
    for _ in range(10):
        for rows in torch.randperm(len(X)).split(256):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(layer(X[rows]), y[rows]).backward()
            optimizer.step()
    return Model(layer.weight.detach().numpy(), layer.bias.detach().numpy())


@cases(
    "data",
    quick=[],
    full=["clinc150_minilm, float32", "embeddings 33000x512x300", "embeddings 110000x768x1000"],
)
def test_hundreds_of_classes(race, data):
    """One row in eleven is held out."""
    pytest.importorskip("torch")
    X, y = datasets.load(data)
    held_out = np.arange(len(y)) % 11 == 0
    problem = Problem(X[~held_out], y[~held_out])

    def error_rate(model):
        logits = X[held_out] @ model.coef_.T + model.intercept_
        return (logits.argmax(axis=1) != y[held_out]).mean()

    adam = partial(ten_epochs_of_adam, torch.from_numpy(problem.X), torch.from_numpy(problem.y))
    race_a_peer_that_stops_short(
        race, "hundreds of classes", data, problem, {"PyTorch Adam": adam}, error_rate
    )
