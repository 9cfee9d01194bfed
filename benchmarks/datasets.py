"""The data that the estimators race on. docs/benchmarks.md gives each file's source and layout."""

import gzip
import os
import re
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.sparse
import sklearn.datasets
from racing import left_out
from sklearn.feature_extraction.text import TfidfTransformer

FASHION = Path("/usr/share/datasets/fashion-mnist")  # from Debian's dataset-fashion-mnist

#: The least summed cross-entropy + |coef|² / 2.
OPTIMA = {
    "letter": 16648.8054368,
    "dry_bean": 3027.33849935,
    "shuttle": 6226.79711925,
    "optdigits": 119.11377098,
    "covertype_93k": 58595.18856127,
    "isolet_1560": 103.48551237,
    "20news": 14444.80425272,
    "clinc150": 24161.08140752,
    "clinc150_minilm": 1666.06190381,
    "fashion_mnist": 20993.56834427,
}


def generated(n_rows: int, n_features: int, n_classes: int, seed: int = 0) -> tuple[Any, Any]:
    """Overlapping classes, with correlated features on uneven scales."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    X = rng.standard_normal((n_rows, n_features))
    X += rng.standard_normal((n_classes, n_features))[y] * min(1, 3 / n_features**0.5)
    X += rng.standard_normal((n_rows, 3)) @ rng.standard_normal((3, n_features))
    return X * rng.lognormal(0, 0.7, n_features), y


def embeddings(n_rows: int, n_features: int, n_classes: int) -> tuple[Any, Any]:
    """As in a network's output, there is an offset, some directions vary far more than others,
    and classes come in families of look-alikes."""
    rng = np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    y, n_families = rng.integers(n_classes, size=n_rows), max(n_classes // 10, 1)
    families = normal((n_families, n_features))[rng.integers(n_families, size=n_classes)]
    centres = 0.2 * families + 0.17 * normal((n_classes, n_features)) + normal(n_features)
    spread = np.arange(1, n_features + 1) ** -0.5
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    mixing = spread[:, None] * rotation * n_features**0.5 / np.linalg.norm(spread) / 3
    return (normal((n_rows, n_features)) + centres[y]) @ mixing.astype(np.float32), y


def text(n_rows: int, n_features: int, n_classes: int, n_words: int = 80) -> tuple[Any, Any]:
    """The tf-idf of words drawn by Zipf's law, one in twenty of them typical of the class."""
    rng = np.random.default_rng(0)
    y, shape = rng.integers(n_classes, size=n_rows), (n_rows, n_words)
    shares = 1 / np.arange(10, n_features + 10)
    topics = rng.choice(n_features, (n_classes, 400), p=shares**0.6 / (shares**0.6).sum())
    words = np.where(
        rng.random(shape) < 0.05,
        topics[y[:, None], rng.integers(400, size=shape)],
        rng.choice(n_features, shape, p=shares / shares.sum()),
    )
    parts = np.ones(words.size), words.ravel(), n_words * np.arange(n_rows + 1)
    counts = scipy.sparse.csr_matrix(parts, (n_rows, n_features))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts), y


def fashion_mnist(part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    if not FASHION.exists():
        left_out.add("dataset-fashion-mnist")
        pytest.skip("needs Debian's dataset-fashion-mnist")
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    X = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / 255
    return X, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def data_file(name: str) -> Path:
    if "SOFTMAX_EXT_DATA" not in os.environ:
        left_out.add("SOFTMAX_EXT_DATA")
        pytest.skip("needs SOFTMAX_EXT_DATA")
    return Path(os.environ["SOFTMAX_EXT_DATA"], name)


def load(name: str) -> tuple[Any, np.ndarray]:
    """X and class numbers, for a name such as "letter, odd or even, 5000 rows, float32"."""
    source, *changes = name.split(", ")
    X, y = whole(source)
    for change in changes:
        match change.split():
            case ["odd", "or", "even"]:
                y = y % 2
            case [count, "classes"]:
                X, y = X[y < int(count)], y[y < int(count)]
            case [count, "rows"]:
                rows = np.sort(np.random.default_rng(0).permutation(len(y))[: int(count)])
                X, y = X[rows], y[rows]
            case _:
                X = X.astype(change)
    return X, y


@lru_cache(maxsize=2)
def whole(name: str) -> tuple[Any, np.ndarray]:
    """A name such as "5000x20x4", "text 5000x20x4" or "embeddings 5000x20x4" is generated."""
    if match := re.fullmatch(r"(?:(text|embeddings) )?(\d+)x(\d+)x(\d+)", name):
        make = {"text": text, "embeddings": embeddings, None: generated}[match[1]]
        return make(*map(int, match.groups()[1:]))
    if hasattr(sklearn.datasets, f"load_{name}"):
        X, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
        return np.ascontiguousarray(X), y
    if name == "fashion_mnist":
        return fashion_mnist()
    with np.load(data_file(f"{name}.npz")) as file:
        y = file["y"].astype(np.int64)
        if "X" in file:
            return np.ascontiguousarray(file["X"], np.float64), y
        parts = file["data"].astype(np.float64), file["indices"], file["indptr"]
        return TfidfTransformer().fit_transform(
            scipy.sparse.csr_matrix(parts, tuple(file["shape"]))
        ), y
