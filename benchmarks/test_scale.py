"""Memory, growth with the rows, Ctrl-C and leaks. These report figures, not races."""

import gc
import signal
import time
from functools import partial

import datasets
import large_jobs
import numpy as np
import pytest
import scipy.sparse
from memory import in_new_process, private_megabytes
from racing import Entrant, time_turn
from report import duration, times

import softmax_ext as sx

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("shape", "signal_size", "limit"),
    [
        ((1_600_000, 384, 5), 0.1, 400),
        ((200_000, 32, 3000), 1.0, 1000),
        ((30_000, 768, 1000), 0.17, 1000),
    ],
    ids=["rows", "classes", "probe"],
)
def test_mapped_float16(tabulate, tmp_path, shape, signal_size, limit):
    large_jobs.write_embeddings(tmp_path, *shape, signal_size)
    data = f"{shape[0]:,} x {shape[1]}, {shape[2]} classes"
    for label, model in {
        "`SoftmaxRegression()`": sx.SoftmaxRegression(),
        "`SoftmaxSGD(epochs=3)`": sx.SoftmaxSGD(epochs=3, random_state=0),
    }.items():
        (seconds, accuracy), megabytes = in_new_process(large_jobs.fit, tmp_path, model)
        assert accuracy > 2 / shape[2]
        cells = {"Data": data, "Model": label, "Time": duration(seconds)}
        cells |= {"MB (target)": f"{megabytes:.0f} ({limit})", "Test accuracy": f"{accuracy:.1%}"}
        missed = f"{label} on {data} takes {megabytes:.0f} MB, against {limit} MB."
        tabulate("memory", cells, megabytes > limit and missed)
    (tmp_path / "X_train.npy").unlink()


def million_rows(kind):
    if kind == "dense":
        return datasets.generated(10**6, 50, 5)
    if kind == "one-hot":  # 20 binned columns, whose dummies are collinear
        X, y = datasets.generated(10**6, 20, 5)
        columns = np.arange(20) * 1000 + (8 * X).astype(int) % 1000
    else:  # 20 words from a long-tailed vocabulary, a few of them typical of the class
        rng = np.random.default_rng(0)
        y = rng.integers(5, size=10**6)
        columns = (20_000 ** rng.random((len(y), 20))).astype(int)
        columns[:, :4] = (columns[:, :4] + 100 * y[:, None]) % 20_000
    starts = 20 * np.arange(len(y) + 1)
    return scipy.sparse.csr_array((np.full(columns.size, 0.2), columns.ravel(), starts)), y


@pytest.mark.parametrize("kind", ["dense", "sparse text", "one-hot"])
def test_ten_times_the_rows(tabulate, kind):
    X, y = million_rows(kind)
    for label, model in {
        "`SoftmaxRegression()`": sx.SoftmaxRegression(),
        "`SoftmaxSGD()`": sx.SoftmaxSGD(random_state=0),
    }.items():
        small, large = (
            time_turn(Entrant(partial(model.fit, X[:n], y[:n]))) for n in (10**5, 10**6)
        )
        cells = {"100,000 rows": duration(small), "1,000,000 rows": duration(large)}
        tabulate("rows", {"Data": kind, "Model": label, **cells, "Ratio": times(large / small)})


@pytest.mark.parametrize(
    "shape", [(60_000, 768, 1000), (20_000, 300, 11), (1_000_000, 100, 5)], ids=str
)
def test_ctrl_c(tabulate, shape):
    """Python runs a signal's handler only when it could raise KeyboardInterrupt."""
    X, y = datasets.generated(*shape)
    longest = 0.0
    for model in (
        sx.SoftmaxRegression(1e4),
        sx.SoftmaxRegression(l1_ratio=1),
        sx.SoftmaxSGD(batch_size=None),
    ):
        heard = [time.perf_counter()]

        def listen(*_, heard=heard):
            heard.append(time.perf_counter())
            if heard[-1] > heard[0] + 3:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt

        before = signal.signal(signal.SIGALRM, listen)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            assert len(model.predict(X[:3])) == 3
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        longest = max(longest, np.diff(heard).max())
    data = "{:,} x {}, {} classes".format(*shape)
    tabulate(
        "Ctrl-C",
        {"Data": data, "Longest wait": duration(longest), "Target": "1 s"},
        longest > 1 and f"Ctrl-C on {data} can take {duration(longest)}, against 1 s.",
    )


def test_ten_thousand_fits_and_calls(tabulate):
    X, y = datasets.generated(100, 5, 3)

    def megabytes_after(count):
        for _ in range(count):
            sx.SoftmaxRegression().fit(X, y).predict_proba(X)
            sx.SoftmaxSGD(epochs=3).fit(X, y).partial_fit(X, y)
            sx.cross_entropy_grad(sx.softmax(X), y)
        gc.collect()
        return private_megabytes()

    before = megabytes_after(500)
    growth = megabytes_after(10_000) - before
    tabulate("leaks", {"Rounds of fits and calls": "10,000", "Memory gained": f"{growth:.2f} MB"})
