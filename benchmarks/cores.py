"""How far each kind of job could speed up on many cores, and what caps it.

    python benchmarks/cores.py                   an upper bound for 16 cores, on any machine
    python benchmarks/cores.py --cores 64 text   for 64, and only the jobs with "text" in their name
    python benchmarks/cores.py --measure         real times on this machine's cores

The bound is a job's time on one thread over its critical path. To find that, the job is cut as it
would be for the cores, each task is timed on one thread, and all else counts as serial. Real cores
also wait for memory and for each other.
"""

import argparse
import cProfile
import math
import pstats
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import datasets
import numpy as np
from racing import Entrant, time_turn
from report import duration, machine
from threadpoolctl import threadpool_limits

import softmax_ext as sx
from softmax_ext._compiled import threads

Call = Callable[[], Any]


@dataclass
class Bound:
    one_thread: float  # seconds
    critical_path: float
    shares: dict[str, float]  # of the critical path, by function, largest first

    def __str__(self) -> str:
        caps = [f"{name} {share:.0%}" for name, share in self.shares.items() if share >= 0.04]
        speed_up = self.one_thread / self.critical_path
        return f"{duration(self.one_thread):>10}{speed_up:7.1f}  {', '.join(caps[:6])}"


@contextmanager
def rehearsal(n_cores: int) -> Iterator[None]:
    with threadpool_limits(1, "blas"):  # whose threads would count as processor time
        threads.rehearse(n_cores)
        try:
            yield
        finally:
            threads.rehearse(0)


def rehearse(call: Call, n_cores: int) -> tuple[float, float]:
    """The least work and the shortest critical path, in two calls or as many as take a second.

    The first pays for imports and fresh memory, which would inflate whichever it was counted in.
    """
    work = path = math.inf
    deadline, n_calls = time.process_time() + 1, 0
    with rehearsal(n_cores):
        while (start := time.process_time()) < deadline or n_calls < 2:
            path_start, n_calls = threads.rehearsal_clock(), n_calls + 1
            call()
            path = min(path, threads.rehearsal_clock() - path_start)
            work = min(work, time.process_time() - start)
    return work, path


def path_shares(call: Call, n_cores: int) -> dict[str, float]:
    with rehearsal(n_cores), cProfile.Profile(threads.rehearsal_clock) as profile:
        call()
    own_times: dict[str, float] = {}
    for (_, _, name), (_, _, seconds, _, _) in pstats.Stats(profile).stats.items():
        name = re.sub(r"^<(?:method '(\w+)'.*|.*\.(\w+)>)$", r"\1\2", name)  # of a compiled one
        own_times[name] = own_times.get(name, 0) + seconds
    total = sum(own_times.values())
    return {name: own_times[name] / total for name in sorted(own_times, key=own_times.get)[::-1]}


def bound(call: Call, n_cores: int = 16) -> Bound:
    alone, _ = rehearse(call, 1)
    cut_up, critical_path = rehearse(call, n_cores)  # more work, if each thread repeats some
    return Bound(min(alone, cut_up), critical_path, path_shares(call, n_cores))


def dense(n_rows: int, n_features: int, n_classes: int, dtype: str = "f8") -> tuple[Any, Any]:
    X, y = datasets.generated(n_rows, n_features, n_classes)
    return X.astype(dtype, copy=False), y


def softmax(*shape: int) -> Call:
    x = np.random.default_rng(0).standard_normal(shape, "f4")
    return partial(sx.softmax, x, out=np.empty_like(x))


def large_layer(n_rows: int, n_features: int, n_classes: int) -> Call:
    X, y = dense(n_rows, n_features, n_classes, "f4")
    coef = np.random.default_rng(0).standard_normal((n_classes, n_features), "f4") / 100
    return partial(sx.linear_cross_entropy, X, coef, y, grad_X=True)


def train(data: tuple[Any, Any], *rate: float, **settings: Any) -> Call:
    return partial(sx.SoftmaxSGD(*rate, epochs=5, random_state=0, **settings).fit, *data)


def predict(data: tuple[Any, Any]) -> Call:
    return partial(sx.SoftmaxSGD(epochs=1).fit(*data).predict_proba, data[0])


def fit(data: tuple[Any, Any], C: float = 1, **settings: Any) -> Call:
    return partial(sx.SoftmaxRegression(C, **settings).fit, *data)


def choose(data: tuple[Any, Any]) -> Call:
    return partial(sx.SoftmaxRegressionCV().fit, *data)


#: Each makes its data only when it is asked for.
JOBS: dict[str, Callable[[], Call]] = {
    "softmax, 1000000 x 3": lambda: softmax(10**6, 3),
    "softmax, 1024 x 32000": lambda: softmax(1024, 32000),
    "linear_cross_entropy, 1024 x 784 x 20000": lambda: large_layer(1024, 784, 20_000),
    "train, whole batches, 60000 x 784 x 10": lambda: train(
        dense(60_000, 784, 10, "f4"), 1e-4, batch_size=None
    ),
    "train, defaults, 60000 x 784 x 10": lambda: train(dense(60_000, 784, 10, "f4")),
    "train, defaults, 15000 x 384 x 150": lambda: train(dense(15_000, 384, 150, "f4")),
    "predict_proba, 200000 x 100 x 10": lambda: predict(dense(200_000, 100, 10)),
    "predict_proba, text 50000 x 100000 x 20": lambda: predict(datasets.text(50_000, 100_000, 20)),
    # Most of the fits take over a second on one thread, which is when more cores are wanted.
    "fit, tall, 2000000 x 60 x 16": lambda: fit(dense(2 * 10**6, 60, 16)),
    "fit, images, 100000 x 784 x 10": lambda: fit(dense(100_000, 784, 10), 0.01),
    "fit, wide, 2000 x 20000 x 10": lambda: fit(dense(2000, 20_000, 10)),
    "fit, text 200000 x 200000 x 20": lambda: fit(datasets.text(200_000, 200_000, 20)),
    "fit, many classes, 40000 x 384 x 300": lambda: fit(datasets.embeddings(40_000, 384, 300)),
    "fit, two classes, 2000000 x 100": lambda: fit(dense(2 * 10**6, 100, 2, "f4")),
    "fit, two classes, text 400000 x 200000": lambda: fit(datasets.text(400_000, 200_000, 2), 100),
    "fit, L1, 300000 x 300 x 10": lambda: fit(dense(300_000, 300, 10), 0.01, l1_ratio=1),
    "fit, L1, text 100000 x 100000 x 20": lambda: fit(datasets.text(10**5, 10**5, 20), l1_ratio=1),
    "fit, choosing C, 20000 x 384 x 30": lambda: choose(datasets.embeddings(20_000, 384, 30)),
}


def print_bounds(names: list[str], n_cores: int) -> None:
    print(f"{f'At most, on {n_cores} cores':42}{'1 thread':>10}{'bound':>7}  the critical path")
    for name in names:
        print(f"{name:42}{bound(JOBS[name](), n_cores)}", flush=True)


def print_times(names: list[str]) -> None:
    counts = [2**i for i in range(sx.config()["threads"].bit_length())]
    print(f"{machine()}\n{'':42}" + "".join(f"{n:>10}" for n in counts))
    for name in names:
        call = JOBS[name]()
        entrants = [Entrant(call, partial(threadpool_limits, n, "openmp")) for n in counts]
        times = [time_turn(entrant, None, 0.1) for entrant in entrants]
        print(f"{name:42}" + "".join(f"{duration(t):>10}" for t in times), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only the jobs whose names hold all of these")
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--measure", action="store_true", help="time this machine's own cores")
    options = parser.parse_args()
    chosen = [name for name in JOBS if all(word in name for word in options.words)]
    if options.measure:
        print_times(chosen)
    else:
        print_bounds(chosen, options.cores)
