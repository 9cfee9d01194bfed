"""The jobs of test_scale.py that get a process of their own, so it imports only what they need."""

import time
from pathlib import Path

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


def fit(folder: Path, name: str, options: dict) -> tuple[float, float]:
    """Seconds and test accuracy."""
    if name == "LogisticRegression":
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(**options)
    else:
        model = getattr(sx, name)(**options)
    start = time.perf_counter()
    model.fit(*read(folder, "train"))
    return time.perf_counter() - start, model.score(*read(folder, "test"))


def fit_with_adam(folder: Path, epochs: int) -> tuple[float, float]:
    import torch

    start = time.perf_counter()
    X, y = (torch.tensor(array) for array in read(folder, "train"))
    torch.manual_seed(0)
    layer = torch.nn.Linear(X.shape[1], int(y.max()) + 1)
    optimizer = torch.optim.Adam(layer.parameters(), fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(256):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(layer(X[rows].float()), y[rows]).backward()
            optimizer.step()
    seconds = time.perf_counter() - start
    X, y = (torch.tensor(array) for array in read(folder, "test"))
    return seconds, float((layer(X.float()).argmax(1) == y).float().mean())
