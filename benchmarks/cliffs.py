"""Looks for fits that cost far more than their neighbours: python benchmarks/cliffs.py [WORD...]

Each line varies one thing. A figure is a fit's processor time on one thread, in passes. A pass is
NumPy's time for one gradient in float64, so a smooth line stays level or moves slowly.
"""

import environment  # noqa: F401

# isort: split
import itertools
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import datasets
import idioms
import numpy as np
import scipy.sparse
from racing import Entrant, one_thread, time_turn
from report import duration

import softmax_ext as sx

LIMIT = 3.0  # seconds for one fit
CLIFF = 2.5  # the rise between neighbours that is worth a look


@dataclass(frozen=True)
class Point:
    make: Callable[..., tuple[Any, Any]]
    rows: int
    columns: int
    classes: int
    words: int | None = None
    type: str | None = None
    C: float = 1
    l1_ratio: float = 0

    def data(self) -> tuple[Any, Any]:
        X, y = self.make(self.rows, self.columns, self.classes, *filter(None, [self.words]))
        if self.type == "Fortran":
            return np.asfortranarray(X), y
        if self.type == "CSR":
            return scipy.sparse.csr_array(X), y
        return X.astype(self.type or X.dtype), y


TABLE, BINARY = Point(datasets.generated, 5000, 30, 6), Point(datasets.generated, 10_000, 50, 2)
EMBEDDINGS, TEXT = Point(datasets.embeddings, 4000, 256, 20), Point(datasets.text, 4000, 20_000, 8)
STARTS = {
    "table": TABLE,
    "two-class table": BINARY,
    "embeddings": EMBEDDINGS,
    "weak embeddings": replace(EMBEDDINGS, C=1e4),
    "wide table": replace(TABLE, rows=300, columns=1000),
    "text": TEXT,
    "two-class text": replace(TEXT, classes=2),
    "L1 table": replace(TABLE, l1_ratio=1),
    "L1 embeddings": replace(EMBEDDINGS, rows=2000, classes=8, l1_ratio=1),
    "L1 text": replace(TEXT, classes=4, l1_ratio=1),
}
EVERYWHERE = {
    "rows": [100, 300, 1000, 3000, 10_000, 30_000],
    "classes": [2, 3, 5, 9, 17, 33, 65, 129],
    "C": [1e-4, 1e-2, 1, 1e2, 1e4, 1e6],
}
DENSE = {
    "columns": [4, 10, 33, 65, 130, 260, 520, 1100],
    "type": ["float64", "float32", "float16", "int16", "Fortran", "CSR"],
}
SPARSE = {"columns": [500, 2000, 10**4, 10**5, 10**6], "words": [5, 20, 80, 320]}


def seconds_of(call: Callable[[], Any]) -> float:
    return time_turn(Entrant(call), clock=time.thread_time)


def measure(point: Point) -> tuple[float, str]:
    """Passes, and how to show them."""
    X, y = point.data()
    plain = replace(point, type="float64").data()[0] if point.type else X.astype(np.float64)
    coef = np.zeros((point.columns, point.classes))
    one_pass = seconds_of(lambda: plain.T @ idioms.softmax(plain @ coef))
    model = sx.SoftmaxRegression(point.C, l1_ratio=point.l1_ratio)

    def fit() -> None:
        signal.setitimer(signal.ITIMER_PROF, LIMIT)
        model.fit(X, y)
        signal.setitimer(signal.ITIMER_PROF, 0)

    try:
        seconds = seconds_of(fit)
    except TimeoutError:
        return LIMIT / one_pass, f">{LIMIT / one_pass:.0f} (>{duration(LIMIT)})"
    unproven = ", unproven" if model.gap_ > model.tol else ""
    return seconds / one_pass, f"{seconds / one_pass:.0f} ({duration(seconds)}{unproven})"


def sweeps() -> Iterator[tuple[str, dict[Any, Point]]]:
    for name, start in STARTS.items():
        for axis, values in (EVERYWHERE | (SPARSE if "text" in name else DENSE)).items():
            if not (axis == "classes" and start.classes == 2):
                yield f"{name}, {axis}", {v: replace(start, **{axis: v}) for v in values}


def main(words: list[str]) -> None:
    cliffs = []
    for title, points in sweeps():
        if all(word in title for word in words):
            found = {value: measure(point) for value, point in points.items()}
            labelled = [(passes, f"{value}: {shown}") for value, (passes, shown) in found.items()]
            print(f"{title}\n  " + "; ".join(label for _, label in labelled), flush=True)
            for (a, before), (b, after) in itertools.pairwise(labelled):
                cliffs.append((max(a / b, b / a), f"{title}, from {before} to {after}"))
    print("\nThe steepest steps")
    for rise, where in sorted(cliffs, reverse=True):
        if rise > CLIFF:
            print(f"{rise:7.1f} times: {where}")


def expire(*_: object) -> None:
    raise TimeoutError


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, expire)
    with one_thread():
        main(sys.argv[1:])
