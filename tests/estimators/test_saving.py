import collections
import datetime
import decimal
import json
import os
import pickle
import tracemalloc
import zipfile
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toy
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from oracles import blobs, word_counts
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

import softmax_ext as sx

SAVED = Path(__file__).parents[1] / "saved"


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
    assert_equal({name: vars(loaded)[name] for name in vars(model)}, vars(model))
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
        np.array(["", "é, and too long to be stored in the array itself\0"], "T"),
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
    loaded = round_trip(model, path)
    assert repr(loaded.predict([[0], [1]]).tolist()) == repr(classes.tolist())
    assert loaded.classes_.dtype == model.classes_.dtype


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


@pytest.mark.parametrize(
    "factors",
    [
        np.float32([0, 2, 1]),
        range(3),
        {np.str_("a"): np.float64(0), "c": 3},
        collections.defaultdict(float, b=0),
        pd.Series([0, 2.5], ["c", "a"]),
        pd.Series([0, 2, 1]),
        pl.Series([0, 2, 1]),
    ],
    ids=lambda factors: type(factors).__name__,
)
def test_a_loaded_model_refits_with_its_penalty(factors, path):
    X, y = blobs(n_features=3, spread=0.5)
    X = pd.DataFrame(X, columns=list("abc"))
    model = sx.SoftmaxRegression(0.01, penalty_factor=factors, standardize=True).fit(X, y)
    assert_array_equal(clone(round_trip(model, path)).fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    "groups",
    [
        "columns",
        ["p", 1, "p"],
        np.array(["p", "q", "p"]),
        {"a": ("p", 1), "c": ("p", 1)},
        pd.Series(["p", "p"], ["c", "a"]),
        pd.Categorical(["p", "q", "p"]),
        pd.Index(["p", "q", "p"]),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_a_loaded_model_refits_with_its_groups_and_asks_for_its_offset(groups, path):
    X, y = blobs(n_features=3, spread=0.5)
    X, offset = pd.DataFrame(X, columns=list("abc")), X / 4
    model = sx.SoftmaxRegression(0.05, l1_ratio=1, feature_groups=groups).fit(X, y, offset=offset)
    loaded = round_trip(model, path)
    with pytest.raises(ValueError, match="fitted with an offset"):
        loaded.predict(X)
    assert_array_equal(loaded.fit(X, y, offset=offset).coef_, model.coef_)


@pytest.mark.parametrize("order", ["C", "F"])
def test_zeros_take_little_room_and_numpy_alone_still_reads_them(order, path):
    rng, model = np.random.default_rng(0), sx.SoftmaxRegressionCV(2).fit(*blobs())
    model.coef_ = np.zeros((3, 40_000), order=order)
    model.coef_[:, :20], model.coef_[1, ::1000] = rng.normal(size=(3, 20)), -0.0
    model.coef_path_ = np.stack([model.coef_, np.full_like(model.coef_, np.nan)])
    loaded = round_trip(model, path)
    assert path.stat().st_size < model.coef_.nbytes / 50
    assert loaded.coef_.flags[order] and loaded.coef_.tobytes() == model.coef_.tobytes()
    assert_array_equal(loaded.coef_path_, model.coef_path_)
    with np.load(path) as archive:
        assert_array_equal(archive["coef_"], model.coef_)


def test_dense_coefficients_are_not_compressed_since_that_is_slow(path):
    X, y = blobs(30, 2048, 32)
    X[:, :100] = 0
    sx.SoftmaxRegression().fit(X, y).save(path)
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("coef_.npy").compress_type == zipfile.ZIP_STORED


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

    newer = json.dumps(json.loads(arrays["header"].item()) | {"version": 99}).encode()
    for write, cause in [
        (lambda: path.write_bytes(whole[:-50]), "truncated"),
        (
            lambda: path.write_bytes(whole.replace(arrays["coef_"].tobytes()[:8], bytes(8))),
            "damaged",
        ),
        (lambda: path.write_bytes(b""), "not a saved model"),
        (lambda: archive(x=[1]), "not a model saved by softmax_ext"),
        (lambda: archive(**arrays | {"header": newer}), "version 99, newer"),
        (lambda: archive(header=arrays["header"]), "incomplete"),
        (lambda: archive(**arrays | {"coef_": np.zeros((9, 9))}), "coef_"),
    ]:
        write()
        with pytest.raises(ValueError, match=f"Cannot load .*model: .*{cause}"):
            sx.load(path)


def damaged_copies(whole, rng, count):
    """Bits flipped, runs overwritten and ends lost, mostly where the archive describes itself."""
    records = [i for i in range(len(whole)) if whole.startswith(b"PK", i)]
    for _ in range(count):
        copy = bytearray(whole)
        place = min(rng.choice(records) + rng.integers(130), len(whole) - 1)
        copy[place] ^= 1 << rng.integers(8)
        yield copy
        copy[place : place + 4] = rng.bytes(rng.integers(7))
        yield copy
        yield whole[: rng.integers(len(whole))]


@pytest.mark.parametrize(
    "model",
    [
        sx.SoftmaxRegression(),
        sx.SoftmaxRegression(l1_ratio=1),
        sx.SoftmaxRegressionCV(2),
        sx.SoftmaxSGD(optimizer="adam", epochs=2),
    ],
)
def test_a_damaged_file_gives_a_value_error_or_the_right_model(model, path):
    # zipfile reads 4 kB ahead, so only a larger entry can be left before its checksum.
    expected = pickle.dumps(round_trip(model.fit(*blobs(30, 400)), path))
    for copy in damaged_copies(path.read_bytes(), np.random.default_rng(0), 120):
        path.write_bytes(copy)
        try:
            assert pickle.dumps(sx.load(path)) == expected
        except ValueError as error:
            assert str(error).startswith(f"Cannot load {path}: ")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"(3, 400), }          ", b"(3, 4000000000000), }"),
        (b"(3, 400)", b"(3, 300)"),
        (b"(3, 400)", b"(3, 400 "),
        (b"<f8", b"<f4"),
        (b"<f8", b"|O8"),
    ],
)
def test_an_array_header_is_not_trusted_even_if_its_checksum_fits(old, new, path):
    sx.SoftmaxRegression().fit(*blobs(30, 400)).save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content.replace(old, new, 1) if name == "coef_.npy" else content)
    with pytest.raises(ValueError, match="damaged"):
        sx.load(path)


def test_a_damaged_size_allocates_nothing(path):
    sx.SoftmaxRegression().fit(*blobs()).save(path)
    content = bytearray(path.read_bytes())
    sizes = content.index(b"PK\1\2") + 20  # compressed and not, in the directory's first record
    content[sizes : sizes + 8] = 2 * (10**9).to_bytes(4, "little")
    path.write_bytes(content)
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        sx.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_the_proven_gap_survives(path):
    model = sx.SoftmaxRegression().fit(*blobs())
    for model.gap_ in (1e-9, np.inf):
        assert round_trip(model, path).gap_ == model.gap_


@pytest.mark.parametrize("name", ["SoftmaxSGD", "SoftmaxRegression", "SoftmaxRegressionCV"])
def test_version_1_files_still_open(name):
    """These files must never be written again: they stand for what users have saved."""
    model = sx.load(SAVED / f"{name}-v1.npz")
    expected = json.loads((SAVED / "v1.json").read_text())[name]
    X, y = pd.DataFrame(toy.X, columns=list("abcd")), np.array(["x", "y", "z"])[toy.y]
    assert type(model).__name__ == name and model.classes_.tolist() == ["x", "y", "z"]
    assert_allclose(model.loss(X, y), expected["loss"], rtol=1e-12)
    assert model.n_iter_ == expected["n_iter_"]
    if name == "SoftmaxSGD":
        assert model._progression.steps == 20 and model._progression.moments.any()
        assert model.partial_fit(X, y).loss(X, y) < expected["loss"]
    else:
        assert model.gap_ == np.inf and not model.standardize
        assert model.penalty_factor is model.feature_groups is None
    if name == "SoftmaxRegressionCV":
        assert model.select == "best" and model.l1_ratio_ == model.l1_ratio
    assert not model.needs_offset_


@pytest.mark.parametrize("name", ["SoftmaxSGD", "SoftmaxRegression", "SoftmaxRegressionCV"])
def test_version_2_files_still_open(name):
    """Nor must these. Their empty columns make for compressed entries."""
    model = sx.load(SAVED / f"{name}-v2.npz")
    expected = json.loads((SAVED / "v2.json").read_text())[name]
    X = pd.DataFrame(np.c_[toy.X, np.zeros((8, 400))]).add_prefix("x")
    y, offset = np.array(["x", "y", "z"])[toy.y], np.eye(8, 3)
    assert_allclose(model.loss(X, y, offset=offset), expected.pop("loss"), rtol=1e-12)
    assert {attribute: getattr(model, attribute) for attribute in expected} == expected
    if name == "SoftmaxSGD":
        assert model.loss(X, y) > model.partial_fit(X, y).loss(X, y)
    else:
        assert_allclose(clone(model).fit(X, y, offset=offset).coef_, model.coef_, atol=1e-2)


def test_a_subclass_is_refused_since_load_could_not_restore_it(tmp_path):
    model = type("Mine", (sx.SoftmaxRegression,), {})().fit([[0], [1]], [0, 1])
    with pytest.raises(TypeError, match="subclass Mine"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())
