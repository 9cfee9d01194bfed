"""SoftmaxSGD with a numeric learning rate: the textbook update, step for step."""

import datasets
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, word_counts

import softmax_ext as sx
from softmax_ext import reference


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
