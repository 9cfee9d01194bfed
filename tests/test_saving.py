import datetime
import decimal
import json
import os
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toy
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from oracles import blobs, word_counts
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

import softmax_ext as sx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def round_trip(model, path):
    model.save(path)
    return sx.load(path)


@pytest.mark.parametrize(
    "model",
    [
        sx.SoftmaxSGD(class_weight={np.int64(1): 2.5}, batch_size=None, alpha=np.float32(0.1)),
        sx.SoftmaxRegression(np.inf, class_weight="balanced"),
        sx.SoftmaxRegressionCV(
            np.array([0.1, 1]), cv=[(np.arange(200), np.arange(200, 300))], l1_ratio=0.5
        ),
    ],
)
def test_everything_survives(model, path):
    X, y = blobs(spread=0.3)
    X = pd.DataFrame(X, columns=["a", "$b$", "ç", "", "e\0"])
    loaded = round_trip(model.fit(X, y), path)
    assert type(loaded) is type(model) and os.listdir(path.parent) == ["model"]
    assert_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_equal(clone(loaded).get_params(), model.get_params())
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


PARIS = zoneinfo.ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["a", "b"]),
        np.array(["a", "b"], object),
        np.array(["a", "b"], "T"),
        np.array([b"a", b"b"]),
        np.array([False, True]),
        np.array([1, 10**30]),
        np.float32([1, 2]),
        np.array(["2020", "2021"], "M8[D]"),
        np.array([datetime.date(2020, 1, d) for d in (1, 2)]),
        np.array([datetime.datetime(2020, 1, d, tzinfo=PARIS) for d in (1, 2)]),
        np.array([pd.Timestamp(n, tz=PARIS) for n in (1, 2)]),
    ],
    ids=repr,
)
def test_labels_survive(classes, path):
    model = sx.SoftmaxRegression().fit([[0], [1]], classes)
    assert repr(round_trip(model, path).predict([[0], [1]]).tolist()) == repr(classes.tolist())


@pytest.mark.parametrize("data", [blobs(), word_counts()])
@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "adam"}, {"learning_rate": 0.1, "momentum": 0.9}]
)
def test_partial_fit_continues_bit_for_bit(data, dtype, options, path):
    X, y = data[0].astype(dtype), data[1]
    model = sx.SoftmaxSGD(epochs=2, batch_size=32, random_state=np.random.default_rng(0), **options)
    loaded = round_trip(model.fit(X, y), path)
    assert_array_equal(loaded.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_)


def test_objects_are_asked_for_again_before_a_refit(path):
    X, y = blobs()
    model = sx.SoftmaxRegressionCV(2, cv=KFold(2), scoring=get_scorer("accuracy")).fit(X, y)
    loaded = round_trip(round_trip(model, path), path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"cv was a KFold.*set_params\(cv="):
        clone(loaded).fit(X, y)
    assert loaded.set_params(cv=KFold(2), scoring="accuracy").fit(X, y).C_ == model.C_


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    model = sx.SoftmaxRegression().fit(*blobs())
    model.save(path)
    path.chmod(0o600)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        sx.SoftmaxSGD().save(path)
    with pytest.raises(ValueError, match="classes_ holds a Decimal"):
        sx.SoftmaxRegression().fit([[0], [1]], [decimal.Decimal(1), decimal.Decimal(2)]).save(path)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.set_params(C=5).save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["model"]
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600


def test_bad_files_are_named_with_the_cause(path):
    sx.SoftmaxRegression().fit(*blobs()).save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))

    def archive(**content):
        with open(path, "wb") as file:
            np.savez(file, **content)

    newer = json.dumps(json.loads(arrays["header"].item()) | {"version": 2}).encode()
    for write, cause in [
        (lambda: path.write_bytes(whole[:-50]), "truncated"),
        (
            lambda: path.write_bytes(whole.replace(arrays["coef_"].tobytes()[:8], bytes(8))),
            "damaged",
        ),
        (lambda: path.write_bytes(b""), "not a saved model"),
        (lambda: archive(x=[1]), "not a model saved by softmax_ext"),
        (lambda: archive(**arrays | {"header": newer}), "version 2, newer"),
        (lambda: archive(header=arrays["header"]), "incomplete"),
        (lambda: archive(**arrays | {"coef_": np.zeros((9, 9))}), "coef_"),
    ]:
        write()
        with pytest.raises(ValueError, match=f"Cannot load .*model: .*{cause}"):
            sx.load(path)


@pytest.mark.parametrize("name", ["SoftmaxSGD", "SoftmaxRegression", "SoftmaxRegressionCV"])
def test_version_1_files_still_open(name):
    """These files must never be written again: they stand for what users have saved."""
    folder = Path(__file__).with_name("saved")
    model, expected = (
        sx.load(folder / f"{name}-v1.npz"),
        json.loads((folder / "v1.json").read_text())[name],
    )
    X, y = pd.DataFrame(toy.X, columns=list("abcd")), np.array(["x", "y", "z"])[toy.y]
    assert type(model).__name__ == name and model.classes_.tolist() == ["x", "y", "z"]
    assert_allclose(model.loss(X, y), expected["loss"], rtol=1e-12)
    assert model.n_iter_ == expected["n_iter_"]
    if name == "SoftmaxSGD":
        assert model._progression.steps == 20 and model._progression.moments.any()
        assert model.partial_fit(X, y).loss(X, y) < expected["loss"]
