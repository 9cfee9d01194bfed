"""Draws the two line charts in docs/: python benchmarks/figures.py docs/images"""

import environment  # noqa: F401

# isort: split
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import datasets
import matplotlib.pyplot as plt
import numpy as np
from problems import Problem
from racing import Entrant, settle, time_turn
from report import machine
from sklearn.linear_model import LogisticRegression

import softmax_ext as sx


def sweep(path: Path) -> None:
    """Time for each element, by row length and by batch size."""
    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained", sharey=True)

    def nanoseconds(shape: tuple[int, int], dtype: str) -> float:
        x = np.random.default_rng(0).standard_normal(shape, dtype)
        return 1e9 * time_turn(Entrant(partial(sx.softmax, x)), None, 0.01) / x.size

    lengths = np.unique(np.r_[2:66, np.geomspace(66, 200_000, 50).astype(int)])
    for dtype in ("float32", "float64"):
        axes[0].plot(
            lengths, [nanoseconds((10**6 // n, n), dtype) for n in lengths], ".-", label=dtype
        )
    for n in (3, 10, 100, 1000, 50_000):
        batches = np.unique(np.geomspace(1, min(10**6, 10**7 // n), 30).astype(int))
        axes[1].plot(
            batches, [nanoseconds((b, n), "float32") for b in batches], ".-", label=f"rows of {n}"
        )
    axes[0].set(xlabel="row length (a million elements)", ylabel="ns for each element")
    axes[1].set(xlabel="rows (float32)")
    for ax in axes:
        ax.set(xscale="log", yscale="log")
        ax.grid(alpha=0.3)
        ax.legend()
    figure.suptitle(f"softmax on {machine()}")
    figure.savefig(path, dpi=100)


def convergence(path: Path, names: list[str], limit: float = 1) -> None:
    """Distance to the optimum against time. Each of a peer's points is a fit with more steps."""
    figure, axes = plt.subplots(1, len(names), figsize=(11, 3.8), layout="constrained", sharey=True)
    for ax, name in zip(axes, names, strict=True):
        X, y = datasets.load(name)
        gap = Problem(X, y).gap
        makers = {
            s: partial(LogisticRegression, solver=s, tol=1e-14)
            for s in ("lbfgs", "newton-cg", "newton-cholesky")
        }
        for label, make in {
            "SoftmaxRegression": partial(sx.SoftmaxRegression, tol=1e-10),
            **makers,
        }.items():
            points, steps = [(0.0, 1.0)], 1
            while points[-1][0] < limit and points[-1][1] > 1e-9 and steps < 10**4:
                settle()
                start = time.perf_counter()
                model = make(max_iter=steps).fit(X, y)
                points.append((time.perf_counter() - start, max(gap(model), 1e-10)))
                steps += 1 + steps // 4 if label == "SoftmaxRegression" else steps
            ax.plot(*zip(*points[1:], strict=True), ".-", label=label)
        ax.axhline(1e-6, color="grey", linestyle=":")
        ax.set(xscale="log", yscale="log", xlabel="seconds", title=name)
    axes[0].set_ylabel("relative distance to the optimum")
    figure.legend(handles=axes[0].lines[:4], loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    sweep(folder / "sweep.png")
    real = "SOFTMAX_EXT_DATA" in os.environ
    convergence(
        folder / "convergence.png",
        ["letter", "dry_bean", "optdigits"] if real else ["wine", "digits"],
    )
