import pickle

import datasets
import numpy as np
import pytest
import scipy.sparse
import toy
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, optimum, word_counts
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import StandardScaler

import softmax_ext as sx

TABLES = [
    "wine",
    "digits",
    "letter",
    "dry_bean",
    "shuttle",
    "optdigits",
    "covertype_93k",
    "isolet_1560",
]


def assert_near_the_optimum(X, y, **options):
    best = sx.SoftmaxRegression().fit(X, y).score(X, y)
    assert sx.SoftmaxSGD(random_state=0, **options).fit(X, y).score(X, y) >= best - 0.02


@pytest.mark.parametrize("name", [*TABLES, "clinc150"])
def test_defaults_train_well_on_unscaled_data_sorted_by_class(name):
    X, y = datasets.load(name)
    order = np.argsort(y)
    assert_near_the_optimum(X[order], y[order])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "adam"},
        {"momentum": 0.9},
        {"batch_size": None},
        {"batch_size": 1},
        {"shuffle": False},
        {"alpha": 1e-4},
        {"epochs": 20},
        {"label_smoothing": 0.1},
    ],
)
def test_automatic_steps_cope_with_scales_and_offsets(options, dtype):
    X, y = blobs(2000, 6, 4)
    X = np.c_[X * [1e6, 1, 1, 0.2, 30, 1] + [0, 1e5, 0, 0, 2000, 0], np.ones(2000), np.zeros(2000)]
    assert_near_the_optimum(X.astype(dtype), y, **options)


@pytest.mark.parametrize("data", [blobs(500, 4), blobs(500, 200), word_counts()])
@pytest.mark.parametrize("alpha", [0.01, 100])
def test_automatic_steps_minimise_the_penalised_loss(data, alpha):
    X, y = data
    models = sx.SoftmaxSGD(alpha=alpha, random_state=0), sx.SoftmaxRegression(1 / (alpha * len(y)))
    ours, best = (m.fit(X, y).loss(X, y) + alpha / 2 * (m.coef_**2).sum() for m in models)
    assert ours < best + 0.01


@pytest.mark.parametrize("n_rows", [257, 2561])
def test_one_row_left_over_does_not_upset_automatic_steps(n_rows):
    assert_near_the_optimum(*blobs(n_rows, 30, 5, spread=0.3))


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "adam"}, {"momentum": 0.9}, {"batch_size": 20}, {"shuffle": False}],
)
def test_more_epochs_keep_helping(options):
    X, y = blobs(280, 80, spread=0.1)
    least, gaps = optimum(X, y, 1 / (1e-4 * 280)) / 280, []
    for epochs in (80, 400, 2000):
        model = sx.SoftmaxSGD(epochs=epochs, alpha=1e-4, random_state=0, **options).fit(X, y)
        gaps.append(model.loss(X, y) + 1e-4 / 2 * (model.coef_**2).sum() - least)
    assert gaps[1] < gaps[0] / 1.5 and gaps[2] < gaps[1] / 1.5 and gaps[2] < 0.005


@pytest.mark.parametrize("options", [{"patience": 100}, {"tol": 1e-7}, {"tol": 0}])
def test_more_patience_or_a_lower_tol_helps(options):
    X, y = blobs(280, 80, spread=0.1)
    least = optimum(X, y, 1 / (1e-4 * 280)) / 280
    models = (sx.SoftmaxSGD(alpha=1e-4, random_state=0, **given) for given in ({}, options))
    hasty, patient = (m.fit(X, y).loss(X, y) + 1e-4 / 2 * (m.coef_**2).sum() for m in models)
    assert patient - least < (hasty - least) / 2


def test_an_undone_epoch_is_not_undone_for_ever():
    """The first epoch learns so much as it goes that no shorter step can match its mean loss."""
    X, y = blobs(600, 8, 3, seed=37, spread=10)
    X[:3] *= 30
    y[:2] = 0
    assert sx.SoftmaxSGD(epochs=30, batch_size=1, random_state=0).fit(X, y).loss(X, y) < 0.02


def with_weightless_rows(X, y, way, junk):
    """(X, y, sample_weight) with rows that do not count mixed in, and the same without them."""
    counts = np.random.default_rng(1).random(len(y)) < 0.7
    counts[:50] = counts[200:300] = False  # whole batches of a stream, the first among them
    store = scipy.sparse.csr_array if scipy.sparse.issparse(X) else np.asarray
    X = store(np.where(counts[:, None], scipy.sparse.csr_array(X).toarray(), junk))
    weights = 1.0 + np.arange(len(y)) % 3
    if way == "sample_weight":
        weights *= counts
    elif way == "class_weight":  # class 0 weighs nothing
        y = np.where(counts, y.clip(1), 0)
        y[-1], counts[-1] = 0, False
    else:
        y = np.eye(4)[y] * counts[:, None]
    return (X, y, weights), counts


@pytest.mark.parametrize("data", [blobs(500, n_classes=4), word_counts(500)], ids=["dense", "csr"])
@pytest.mark.parametrize("way", ["sample_weight", "class_weight", "table"])
@pytest.mark.parametrize("junk", [-999, 1e300])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "adam", "shuffle": False},
        {"learning_rate": 0.1, "momentum": 0.9, "alpha": 0.01, "label_smoothing": 0.1},
        {"learning_rate": 0.1},
    ],
)
def test_rows_of_no_weight_have_no_effect(data, way, junk, options):
    arrays, counts = with_weightless_rows(*data, way, junk)
    class_weight = {0: 0} if way == "class_weight" else None

    def trained(used):
        fit, stream = (
            sx.SoftmaxSGD(
                epochs=4, batch_size=16, class_weight=class_weight, random_state=0, **options
            )
            for _ in range(2)
        )
        for rows in np.arange(500).reshape(10, 50):
            if used[rows].any():
                X, y, weights = (array[rows[used[rows]]] for array in arrays)
                stream.partial_fit(X, y, range(4), weights)
        rows = np.union1d(np.flatnonzero(used), 499)  # so that fit knows every class
        return fit.fit(*(array[rows] for array in arrays)), stream

    for mixed, clean in zip(trained(np.ones(500, bool)), trained(counts), strict=True):
        assert_allclose(mixed.coef_, clean.coef_, atol=1e-9)
        assert_allclose(mixed.intercept_, clean.intercept_, atol=1e-9)
        assert_allclose(mixed.history_["loss"], clean.history_["loss"])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_rows_of_no_weight_are_not_in_the_sample_that_sets_the_first_step(optimizer):
    X, y = blobs(9000, 4)
    counts = np.arange(9000) % 3 > 0
    X[~counts] = 1e9
    mixed, clean = (sx.SoftmaxSGD(epochs=1, optimizer=optimizer, random_state=0) for _ in range(2))
    assert_allclose(mixed.fit(X, y, counts).coef_, clean.fit(X[counts], y[counts]).coef_)


def test_a_batch_of_no_weight_changes_nothing():
    X, y = blobs()
    model = sx.SoftmaxSGD(optimizer="adam").partial_fit(X, y, range(3), 0)
    assert_allclose(model.predict_proba(X), 1 / 3)
    before = pickle.dumps(model.partial_fit(X, y))
    assert pickle.dumps(model.partial_fit(X, y, sample_weight=0)) == before
    with pytest.raises(ValueError, match="NaN at row 0"):
        model.partial_fit(np.nan * X, y, sample_weight=0)
    with pytest.raises(ValueError, match="overflow when added up"):
        model.partial_fit(X, y, sample_weight=1e308)


def test_fashion_mnist():
    X, y = datasets.fashion_mnist()
    model = sx.SoftmaxSGD(random_state=0).fit(X.astype(np.float32), y)
    assert model.score(*datasets.fashion_mnist("t10k")) >= 0.835


@pytest.mark.parametrize("name", ["wine", "letter", "dry_bean", "shuttle"])
def test_a_stream_of_single_rows_beats_a_scaled_sgd_classifier(name):
    X, y = datasets.load(name)
    ours, theirs, scaler = sx.SoftmaxSGD(), SGDClassifier(random_state=0), StandardScaler()
    lead, classes = 0, np.unique(y)
    for seen, i in enumerate(np.random.default_rng(0).permutation(len(y))[:300]):
        row, label = X[i : i + 1], y[i : i + 1]
        if seen:
            lead += int(ours.predict(row)[0] == y[i]) - int(
                theirs.predict(scaler.transform(row))[0] == y[i]
            )
        ours.partial_fit(row, label, classes)
        theirs.partial_fit(scaler.partial_fit(row).transform(row), label, classes)
    assert lead >= 0


def test_a_stream_is_followed_when_it_drifts_and_its_state_does_not_grow():
    X, y = blobs(6000, spread=2)
    model, sizes = sx.SoftmaxSGD(), []
    for labels in (y, (y + 1) % 3):
        for rows in np.arange(6000).reshape(-1, 4):
            model.partial_fit(100 * X[rows] + 1e7, labels[rows], [0, 1, 2])
        assert model.score(100 * X + 1e7, labels) > 0.95
        sizes.append(len(pickle.dumps(model)))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("data", [blobs(), word_counts()])
@pytest.mark.parametrize("options", [{}, {"momentum": 0.5, "alpha": 0.01}, {"optimizer": "adam"}])
def test_partial_fit_and_warm_start_continue_a_fit(data, options):
    def model(epochs):
        return sx.SoftmaxSGD(
            0.05, epochs=epochs, batch_size=50, random_state=3, warm_start=True, **options
        )

    expected = model(4).fit(*data).coef_
    assert_array_equal(model(3).fit(*data).partial_fit(*data).coef_, expected)
    assert_array_equal(model(2).fit(*data).fit(*data).coef_, expected)


def test_the_optimiser_state_carries_between_sparse_and_dense_batches():
    X, y = word_counts()
    mixed, dense = (sx.SoftmaxSGD(0.01, optimizer="adam", shuffle=False) for _ in range(2))
    for batch in (X, X.toarray(), X):
        mixed.partial_fit(batch, y, range(4))
        dense.partial_fit(X.toarray(), y, range(4))
    assert_allclose(mixed.coef_, dense.coef_, atol=1e-9)


@pytest.mark.parametrize("rate", [0.1, "auto"])
@pytest.mark.parametrize("data", [blobs(n_classes=4), word_counts()])
def test_a_bad_batch_leaves_the_model_as_it_was(rate, data):
    X, y = data
    with pytest.raises(ValueError, match="classes must be passed"):
        sx.SoftmaxSGD(rate).partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        sx.SoftmaxSGD(rate, class_weight="balanced").partial_fit(X, y, range(4))
    model = sx.SoftmaxSGD(rate, batch_size=10, shuffle=False).partial_fit(X, y, range(4))
    before, broken = pickle.dumps(model), X.copy()
    (broken.reshape(-1) if isinstance(X, np.ndarray) else broken.data)[-1] = np.nan
    for arguments, message in [
        ((broken, y), "NaN at row 299"),
        ((X, y + 1), "label 4"),
        ((X, y, [0, 1]), "classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    assert pickle.dumps(model) == before


def test_stopping():
    X, y = blobs(1000)
    model = sx.SoftmaxSGD(0.1, batch_size=None, tol=1e-2, patience=3).fit(X, y)
    losses = model.history_["loss"]
    assert model.n_iter_ == len(losses) < 200 and losses[-4] - losses[-1] <= 1e-2
    assert sx.SoftmaxSGD(0.1, epochs=300, tol=1).fit(X, y).n_iter_ == 300
    with pytest.warns(ConvergenceWarning, match="10,000 epochs"):
        sx.SoftmaxSGD(0.001, tol=0).fit(toy.X, toy.y)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_oscillation_is_not_a_plateau(batch_size):
    model = sx.SoftmaxSGD(0.1, batch_size=batch_size, shuffle=False).fit(toy.X, toy.y)
    assert model.score(toy.X, toy.y) == 1


@pytest.mark.parametrize("rate", [0.5, "auto"])
def test_validation_data_keeps_the_best_epoch(rate):
    X, y = blobs(400, 60, spread=0.2)
    model = sx.SoftmaxSGD(rate, epochs=500).fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    best = model.history_["val_loss"].argmin()
    assert model.n_iter_ <= best + 6
    assert_allclose(model.loss(X[80:], y[80:]), model.history_["val_loss"][best])
    assert_allclose(model.score(X[80:], y[80:]), model.history_["val_accuracy"][best])
    with pytest.raises(ValueError, match="together"):
        model.fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="X_val has 3 features"):
        model.fit(X, y, X_val=X[:, :3], y_val=y)


def test_starting_point():
    X, y = blobs()
    best = sx.SoftmaxRegression(1e4).fit(X, y)
    coef = best.coef_.copy()
    model = sx.SoftmaxSGD(0.01, epochs=1, batch_size=None).fit(
        X, y, coef_init=coef, intercept_init=best.intercept_
    )
    assert_allclose(model.history_["loss"], best.loss(X, y))
    assert_array_equal(coef, best.coef_)
    with pytest.raises(ValueError, match="coef_init must have shape"):
        model.fit(X, y, coef_init=coef.T)


@pytest.mark.parametrize("rate", [0.1, "auto"])
@pytest.mark.parametrize("data", [blobs(), blobs(n_classes=2), word_counts()])
@pytest.mark.parametrize("streams", [False, True])
def test_training_starts_from_assigned_coefficients(rate, data, streams):
    X, y = data
    best = sx.SoftmaxRegression().fit(X, y)

    def trained_from(coef):
        model = sx.SoftmaxSGD(rate, epochs=1, batch_size=None, warm_start=not streams)
        model.coef_, model.intercept_ = coef, best.intercept_.tolist()
        return model.partial_fit(X, y, best.classes_) if streams else model.fit(X, y)

    given = best.coef_.copy("F")
    assert_allclose(trained_from(given).history_["loss"], best.loss(X, y))
    assert_array_equal(given, best.coef_)
    with pytest.raises(ValueError, match="coef_ must have shape"):
        trained_from(given[:, 1:])


def test_a_step_that_is_too_long_is_named():
    X, y = load_wine(return_X_y=True)
    for epochs in (1, 20):
        with pytest.warns(ConvergenceWarning, match="learning_rate=1 is too large"):
            sx.SoftmaxSGD(1, epochs=epochs).fit(X, y)
    for options in ({"learning_rate": 1e36}, {"learning_rate": 10, "alpha": 1}):
        model = sx.SoftmaxSGD(epochs=100, **options)
        with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
            model.fit(X.astype(np.float32), y)
        assert not hasattr(model, "coef_")


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0},
        {"learning_rate": "fast"},
        {"epochs": 0},
        {"batch_size": 0.5},
        {"optimizer": "lbfgs"},
        {"momentum": 1},
        {"momentum": 0.9, "optimizer": "adam"},
        {"alpha": -1},
        {"shuffle": "no"},
        {"random_state": "x"},
    ],
)
def test_bad_parameters(options):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(options))} "):
        sx.SoftmaxSGD(**options).fit(*blobs())
