"""Jobs that get a process of their own to measure its memory, so they import little."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import softmax_ext as sx


def write_embeddings(
    folder: Path, n_rows: int, n_features: int, n_classes: int, signal: float
) -> None:
    """float16 rows sorted by class, and 10,000 more to test on.

    As in real embeddings, the noise is correlated, has an offset, and is far larger in some
    directions than in others; and classes come in families of look-alikes.
    """
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((n_classes, n_features), "f4")
    centres = signal * (
        centres + rng.standard_normal((n_classes, n_features), "f4")[np.arange(n_classes) // 10]
    )
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    mixing = (3 * np.arange(1, n_features + 1)[:, None] ** -0.4 * rotation).astype("f4")
    offset = 0.3 * rng.standard_normal(n_features, "f4")
    for part, size in (("train", n_rows), ("test", 10_000)):
        y = np.arange(size) * n_classes // size
        X = np.lib.format.open_memmap(
            folder / f"X_{part}.npy", "w+", np.float16, (size, n_features)
        )
        for start in range(0, size, 50_000):
            labels = y[start : start + 50_000]
            noise = rng.standard_normal((len(labels), n_features), "f4")
            X[start : start + 50_000] = (centres[labels] + noise) @ mixing + offset
        np.save(folder / f"y_{part}.npy", y)


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    return np.load(folder / f"X_{part}.npy", mmap_mode="r"), np.load(folder / f"y_{part}.npy")


def fit(folder: Path, model: sx.SoftmaxRegression | sx.SoftmaxSGD) -> tuple[float, float]:
    """Seconds and test accuracy."""
    start = time.perf_counter()
    model.fit(*read(folder, "train"))
    return time.perf_counter() - start, model.score(*read(folder, "test"))


def analyse(X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> tuple[Any, Any]:
    """A summary with clustered errors, and its marginal effects."""
    result = sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y, groups=groups)
    return result, result.marginal_effects(X)


def analyse_files(X: Path, y: Path, groups: Path) -> tuple[float, int]:
    """Seconds, and the number of clusters. Only X is mapped, and so left out of the memory."""
    arrays = np.load(X, mmap_mode="r"), np.load(y), np.load(groups)
    start = time.perf_counter()
    result, _ = analyse(*arrays)
    return time.perf_counter() - start, result.n_clusters
