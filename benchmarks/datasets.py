"""The data that the estimators race on. docs/benchmarks.md gives each file's source and layout."""

import gzip
import os
from functools import lru_cache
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


@lru_cache(maxsize=2)
def load(name: str) -> tuple[Any, np.ndarray]:
    """X in float64 and class numbers. A name such as "5000x20x4" is generated in that shape."""
    if name[0].isdigit() and "x" in name:
        return generated(*map(int, name.split("x")))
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
