"""The races and their targets, a case's result, and the file that keeps a run's results."""

import json
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Race:
    title: str
    against: str
    mean: float | None = None  # the geometric mean to reach
    floor: float | None = None  # the ratio that no case may fall below
    ceiling: float | None = None  # makes the ratio a cost: our time over the other's, at most this
    error: str | None = None  # what the errors measure, if the peers' are worth showing
    headline: bool = False  # whether the README has it


FUNCTION_PEERS = "NumPy/SciPy, PyTorch, JAX, ONNX Runtime"
TRAINING_PEERS = "NumPy, PyTorch, a whole-loop JAX jit"
RACES = {
    "two classes": Race(
        "Fit, two classes, L2 and L1",
        "scikit-learn, intelex, LIBLINEAR, skglm",
        4,
        2,
        headline=True,
    ),
    "more classes": Race(
        "Fit, three classes or more", "scikit-learn, intelex", 20, 4, headline=True
    ),
    "L1": Race(
        "L1 and elastic net, three classes or more",
        "saga, glmnet, cyanure, adelie",
        10,
        3,
        headline=True,
    ),
    "groups": Race("Group lasso", "glmnet, adelie", 10, 3),
    "L1 path": Race("A cross-validated L1 path", "`cv.glmnet`, adelie", 10, 3),
    "weak penalty": Race(
        "Fit at `C=1e4`",
        "`LogisticRegression(max_iter=1000)`, which stops short",
        3,
        3,
        error="distance from our fit",
        headline=True,
    ),
    "hundreds of classes": Race(
        "Fit, hundreds of classes",
        "ten epochs of PyTorch Adam",
        1,
        1,
        error="test error rate",
        headline=True,
    ),
    "grid": Race("Choosing C on a given grid", "`LogisticRegressionCV`", 15, 8, headline=True),
    "automatic C": Race("`SoftmaxRegressionCV()`", "our own fit at the C chosen", ceiling=25),
    "controls": Race("Factors, standardising and offsets", "our own fit without", ceiling=1.2),
    "training": Race("Gradient training", TRAINING_PEERS, 4.5, 2.5, headline=True),
    "training, avx2": Race("Gradient training, AVX2", TRAINING_PEERS, 3),
    "stream": Race(
        "`partial_fit` on a hashed stream", "`SGDClassifier`", floor=10, error="error rate"
    ),
    "one row": Race("`predict_proba`, one row", "scikit-learn", 10, 2),
    "many rows": Race("`predict_proba`, many rows", "scikit-learn", 4, 2),
    "functions": Race("Softmax and cross-entropy", FUNCTION_PEERS, 3.5, 1, headline=True),
    "functions, avx2": Race("Softmax and cross-entropy, AVX2", FUNCTION_PEERS),
    "logits": Race(
        "`entropy`, `kl_divergence`, `top_k`, bfloat16 input", "NumPy, PyTorch, JAX", 4, 2
    ),
    "everything else": Race("Other calls and options", "NumPy, PyTorch", 3, 0.95),
    "inference": Race("Fit, clustered errors and marginal effects", "statsmodels", 20),
    "inference's calls": Race("Summaries, tests and intervals", "statsmodels", 3, 0.95),
    "network": Race("A two-layer network", "pure NumPy", 1, 1),
    "language model": Race("A language model's loss", "PyTorch, unfused and fused", 1, 1),
    "busy": Race("Beside busy processes", "ourselves on one thread", ceiling=1.3),
    "Dask": Race("Fit on Dask", "our own fit in one process", ceiling=1.5),
}


@dataclass
class Result:
    race: str
    case: str
    seconds: dict[str, float]  # of "ours", the peers, and what is only shown
    errors: dict[str, float]  # of "ours" and the peers
    limit: float | None = None  # if there are no peers, the seconds in which none finished

    @property
    def peer(self) -> str | None:
        peers = [name for name in self.errors if name != "ours"]
        return min(peers, key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        """NaN without a peer, since any figure would only reflect the time limit."""
        speed_up = self.seconds.get(self.peer, math.nan) / self.seconds["ours"]
        return 1 / speed_up if RACES[self.race].ceiling else speed_up

    @property
    def in_mean(self) -> bool:
        as_fast_as_a_copy = self.seconds["ours"] < 1.25 * self.seconds.get("copy", 0)
        return self.peer is not None and not (self.race == "everything else" and as_fast_as_a_copy)

    @property
    def misses(self) -> bool:
        race = RACES[self.race]
        return self.ratio > race.ceiling if race.ceiling else self.ratio < (race.floor or 0)


def mean_ratio(cases: list[Result]) -> float:
    """NaN if no case is in the mean."""
    ratios = [case.ratio for case in cases if case.in_mean]
    return statistics.geometric_mean(ratios) if ratios else math.nan


@dataclass
class Row:
    """A measurement that is not a race, as a row of one of the docs' tables."""

    table: str
    cells: dict[str, str]
    missed: str = ""  # a sentence, if it misses its target


STARTED = "hung or crashed"  # the outcome that stays if the process does not live to replace it


@dataclass
class Record:
    """What one test gave."""

    outcome: str = "not run"
    start: float = -1  # by the clock
    results: list[Result] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)
    duration: float = 0


def load(path: Path) -> dict[str, Record]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    records = {test: Record(**fields) for test, fields in saved.items()}
    for record in records.values():
        record.results = [Result(**fields) for fields in record.results]
        record.rows = [Row(**fields) for fields in record.rows]
    return records


def save(records: dict[str, Record], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(records, default=vars))
    draft.replace(path)
