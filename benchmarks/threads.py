"""Prints how each kind of work scales with the threads: python benchmarks/threads.py"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import datasets
import numpy as np
import scipy.sparse
from racing import Entrant, time_turn
from report import duration, machine
from threadpoolctl import ThreadpoolController

import softmax_ext as sx


def jobs() -> Iterator[tuple[str, Callable[[], Any]]]:
    rng = np.random.default_rng(0)
    for shape in [(10**6, 3), (10**4, 10), (1024, 1000), (1, 128256), (1024, 32000)]:
        x = rng.standard_normal(shape, "f4")
        yield f"softmax {shape}", partial(sx.softmax, x, out=np.empty_like(x))
    X, y = datasets.generated(60_000, 784, 10)
    X = X.astype("f4")
    for batch_size in (None, 200):
        model = sx.SoftmaxSGD(1e-4, epochs=5, batch_size=batch_size)
        yield (
            f"5 epochs, 60000 x 784 x 10, batches of {batch_size or 'all'}",
            partial(model.fit, X, y),
        )
    yield "fit, 60000 x 784 x 10", partial(sx.SoftmaxRegression(0.01).fit, X, y)
    coef = rng.standard_normal((20_000, 784), "f4") / 100
    yield (
        "linear_cross_entropy, 1024 x 784 x 20000",
        partial(sx.linear_cross_entropy, X[:1024], coef, y[:1024], grad_X=True),
    )
    X, y = datasets.generated(15_000, 384, 150)
    yield (
        "3 epochs, 15000 x 384 x 150, batches of 256",
        partial(sx.SoftmaxSGD(1e-3, epochs=3).fit, X.astype("f4"), y),
    )
    yield "fit, 15000 x 384 x 150", partial(sx.SoftmaxRegression(0.01).fit, X, y)
    yield (
        "fit, 20000 x 16 x 26",
        partial(sx.SoftmaxRegression().fit, *datasets.generated(20_000, 16, 26)),
    )
    X = scipy.sparse.random_array((20_000, 50_000), density=0.002, format="csr", rng=rng)
    yield (
        "fit, sparse 20000 x 50000 x 20",
        partial(sx.SoftmaxRegression().fit, X, rng.integers(20, size=20_000)),
    )


if __name__ == "__main__":
    counts = [2**i for i in range(sx.config()["threads"].bit_length())]
    openmp = ThreadpoolController().select(user_api="openmp")
    print(f"{machine()}\n{'':46}" + "".join(f"{n:>10}" for n in counts))
    for name, call in jobs():
        times = [
            time_turn(Entrant(call, partial(openmp.limit, limits=n)), None, 0.1) for n in counts
        ]
        print(f"{name:46}" + "".join(f"{duration(t):>10}" for t in times), flush=True)
