"""SoftmaxSGD with a numeric learning rate: the textbook update, step for step."""

import datasets
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import toy
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, objective, optimum, word_counts

import softmax_ext as sx
from softmax_ext import reference

pytestmark = pytest.mark.every_tier


def exercise(X, y, rate, epochs, fit_intercept):
    return sx.SoftmaxSGD(rate, epochs=epochs, batch_size=None, fit_intercept=fit_intercept).fit(
        X, y
    )


def test_toy_exercises():
    model = exercise(toy.X, toy.y, 0.1, 1000, False)
    assert_allclose(model.loss(toy.X, toy.y), 0.399962441, atol=1e-9)
    assert_allclose(model.history_["loss"][[0, 100]], [1.098612, 0.761050], atol=1e-6)
    assert model.score(toy.X, toy.y) == 7 / 8
    model = exercise(toy.X, sx.one_hot(toy.y), 0.1, 2000, True)
    assert_allclose(model.loss(toy.X, toy.y), 0.158821166, atol=1e-9)
    assert model.predict([[1, 11, 7, 9], [1, 3, 4, 3], [1, 1, 0, 1]]).tolist() == [1, 0, 2]
    model = exercise(toy.X, toy.y, 0.01, 1000, False)
    assert_allclose(model.loss(toy.X, toy.y), 0.614640452, atol=1e-9)
    assert model.score(toy.X, toy.y) == 6 / 8


def test_zoo_exercise():
    table = np.loadtxt(datasets.data_file("zoo.csv"), delimiter=",")
    X, y = table[:, :-1], table[:, -1]
    model = exercise(X, y, 0.1, 1000, False)
    assert_allclose(model.loss(X, y), 0.113422045, atol=1e-9)
    assert_allclose(model.history_["loss"][[0, 100]], [1.945909, 0.471836], atol=2e-6)


@pytest.mark.parametrize("shape", [(50, 3, 3), (333, 70, 5), (300, 33, 40), (900, 400, 3)])
@pytest.mark.parametrize("batch_size", [None, 1, 37, 200])
def test_follows_the_reference_loop(dtype, shape, batch_size):
    X, y = blobs(*shape)
    X = (X / shape[1] ** 0.5).astype(dtype)
    model = sx.SoftmaxSGD(0.2, epochs=2, batch_size=batch_size, shuffle=False).fit(X, y)
    coef, intercept, losses = reference.gradient_descent(X, y, 0.2, 2, batch_size=batch_size)
    bound = 2e-5 if dtype == "float32" else 1e-13
    assert model.coef_.dtype == dtype
    assert_allclose(model.coef_, coef, atol=bound)
    assert_allclose(model.intercept_, intercept, atol=bound)
    assert_allclose(model.history_["loss"], losses, rtol=10 * bound)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("options", [{}, {"momentum": 0.8}, {"optimizer": "adam"}])
@pytest.mark.parametrize("extras", [False, True])
def test_follows_torch_optim(torch, sparse, n_classes, options, extras):
    X, y = word_counts(100, 200, n_classes)
    weights = np.random.default_rng(0).random(100) if extras else np.ones(100)
    class_weight = np.r_[1 + 2 * extras, np.ones(n_classes - 1)]
    alpha, smoothing = 0.05 * extras, 0.1 * extras
    model = sx.SoftmaxSGD(
        0.1, epochs=3, batch_size=32, shuffle=False, alpha=alpha, label_smoothing=smoothing,
        class_weight={0: class_weight[0]}, **options,
    ).fit(X if sparse else X.toarray(), y, weights)  # fmt: skip

    layer = torch.nn.Linear(200, 1 if n_classes == 2 else n_classes, dtype=torch.float64)
    groups = [{"params": [layer.weight], "weight_decay": alpha}, {"params": [layer.bias]}]
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = (
        torch.optim.Adam(groups, 0.1)
        if "optimizer" in options
        else torch.optim.SGD(groups, 0.1, **options)
    )
    tensors = map(torch.tensor, (X.toarray(), y, weights / (weights * class_weight[y]).mean()))
    for rows, labels, scaled in 3 * list(zip(*(t.split(32) for t in tensors), strict=True)):
        optimizer.zero_grad()
        logits = torch.nn.functional.pad(layer(rows), (int(n_classes == 2), 0))
        losses = torch.nn.functional.cross_entropy(
            logits, labels, torch.tensor(class_weight), reduction="none", label_smoothing=smoothing
        )
        (scaled * losses).mean().backward()
        optimizer.step()
    assert_allclose(model.coef_, layer.weight.detach(), atol=1e-9)
    assert_allclose(model.intercept_, layer.bias.detach(), atol=1e-9)


def plain_descent(X, table, rate, epochs, batch_size, momentum=0.0, optimizer="sgd", alpha=0.0):
    """The textbook loop in float64. The table's rows are the targets times their weights."""
    X = np.c_[X.astype(float), np.ones(len(X))]
    theta, m, v = np.zeros((3, table.shape[1], X.shape[1]))
    losses, starts = np.zeros(epochs), range(0, len(X), batch_size)
    for step, start in enumerate(epochs * list(starts), 1):
        rows, targets = X[start : start + batch_size], table[start : start + batch_size]
        log_p = scipy.special.log_softmax(rows @ theta.T, axis=1)
        losses[(step - 1) // len(starts)] -= (targets * log_p).sum() / len(X)
        grad = (np.exp(log_p) * targets.sum(axis=1, keepdims=True) - targets).T @ rows / len(rows)
        grad[:, :-1] += alpha * theta[:, :-1]
        if optimizer == "adam":
            m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad**2
            theta -= rate * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        else:
            m = momentum * m + grad
            theta -= rate * m
    return theta[:, :-1], theta[:, -1], losses


# From 48 classes, a batch of up to 1024 dense rows has its gradient shared out by class.
@pytest.mark.parametrize("shape", [(1100, 7, 47), (1100, 7, 48), (1100, 64, 49), (1100, 301, 131)])
@pytest.mark.parametrize("batch_size", [5, 97, 1024, 1025])
@pytest.mark.parametrize("options", [{}, {"momentum": 0.5, "alpha": 0.005}])
def test_many_classes_follow_a_plain_loop(dtype, shape, batch_size, options):
    X, y = blobs(*shape)
    X = (X / shape[1] ** 0.5).astype(dtype)
    model = sx.SoftmaxSGD(0.2, epochs=2, batch_size=batch_size, shuffle=False, **options).fit(X, y)
    expected = plain_descent(X, np.eye(shape[2])[y], 0.2, 2, batch_size, **options)
    found = model.coef_, model.intercept_, model.history_["loss"]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=2e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, np.int8, scipy.sparse.csr_array])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_many_classes_with_weights_and_tables_in_any_storage(store, optimizer):
    rng = np.random.default_rng(0)
    X, table = rng.integers(-3, 4, (400, 21)) * 1.0, rng.dirichlet(np.full(60, 0.1), 400)
    weights = rng.random(400) * (rng.random(400) < 0.8)
    model = sx.SoftmaxSGD(0.05, epochs=2, batch_size=70, shuffle=False, optimizer=optimizer)
    model.fit(store(X), table, weights)
    used = weights > 0
    weighted = (table * weights[:, None])[used] / weights[used].mean()
    coef, intercept, _ = plain_descent(X[used], weighted, 0.05, 2, 70, optimizer=optimizer)
    bound = 1e-10 if model.coef_.dtype == float else 1e-4
    assert_allclose(model.coef_, coef, atol=bound)
    assert_allclose(model.intercept_, intercept, atol=bound)


def test_many_classes_in_shuffled_batches():
    """With a column for each row and no intercept, the order of the rows makes no difference."""
    X, y = np.eye(300), np.arange(300) % 50
    model = sx.SoftmaxSGD(9.0, epochs=3, batch_size=30, fit_intercept=False).fit(X, y)
    logits = np.zeros((300, 50))
    for _ in range(3):
        logits -= 9 / 30 * (scipy.special.softmax(logits, axis=1) - np.eye(50)[y])
    assert_allclose(model.coef_.T, logits, atol=1e-13)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_automatic_steps_reach_the_optimum_of_many_classes(dtype, optimizer):
    X, y = blobs(600, 6, 50)
    X = (X * [1, 5, 0.3, 1, 1, 2] + [0, 0, 0, 100, 0, 0]).astype(dtype)
    model = sx.SoftmaxSGD(epochs=300, alpha=0.01, optimizer=optimizer, random_state=0).fit(X, y)
    model.C = 1 / (0.01 * 600)  # the same penalty, as the oracles read it
    assert objective(model, X, y) < 1.001 * optimum(X, y, model.C)


def test_history_measures_each_batch_before_its_update():
    X, y = blobs()
    three, four = (sx.SoftmaxSGD(0.5, epochs=n, batch_size=None).fit(X, y) for n in (3, 4))
    assert_allclose(four.history_["loss"][3], three.loss(X, y))
    assert_allclose(four.history_["accuracy"][3], three.score(X, y))


def test_shuffling_visits_every_row_once_in_a_seeded_order():
    X, y = np.eye(500), np.arange(500) % 3
    model = sx.SoftmaxSGD(1.0, epochs=1, batch_size=10, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_.T, (sx.one_hot(y) - 1 / 3) / 10)
    X, y = blobs()
    a, b, c = (
        sx.SoftmaxSGD(0.1, epochs=2, batch_size=9, random_state=s).fit(X, sx.one_hot(y))
        for s in (1, 1, 2)
    )
    assert_array_equal(a.coef_, b.coef_)
    assert not np.allclose(a.coef_, c.coef_)
    assert_allclose(a.fit(np.asfortranarray(X), y).coef_, b.coef_, atol=1e-14)
