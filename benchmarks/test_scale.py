"""Memory, growth with the rows, Dask, Ctrl-C and leaks. These report figures, not races."""

import gc
import signal
import time

import datasets
import large_jobs
import numpy as np
import pytest
import scipy.sparse
from memory import in_new_process, private_megabytes
from racing import optional

import softmax_ext as sx

pytestmark = pytest.mark.full
SGD = "SoftmaxSGD", {"random_state": 0}
OPTIMUM = "SoftmaxRegression", {}


def seconds_of(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize(
    ("shape", "signal_size", "limit", "models"),
    [
        ((1_600_000, 384, 5), 0.1, 400, [OPTIMUM, SGD]),
        ((200_000, 32, 3000), 1.0, 1000, [OPTIMUM, SGD]),
        (
            (100_000, 768, 1000),
            0.17,
            1000,
            [
                OPTIMUM,
                ("SoftmaxRegression", {"tol": 1e-2}),
                SGD,
                ("SoftmaxSGD", {"epochs": 3, "random_state": 0}),
                ("LogisticRegression", {}),
            ],
        ),
    ],
    ids=["rows", "classes", "probe"],
)
def test_mapped_float16(note, tmp_path, shape, signal_size, limit, models):
    large_jobs.write_embeddings(tmp_path, *shape, signal_size)
    note(f"{shape[0]:,} x {shape[1]} float16 on disk, {shape[2]} classes (target {limit} MB)")
    jobs = {
        f"{name} {options}": (large_jobs.fit, tmp_path, name, options) for name, options in models
    }
    if len(models) > 2 and optional("torch"):
        jobs["PyTorch Adam, 10 epochs"] = large_jobs.fit_with_adam, tmp_path, 10
    for label, job in jobs.items():
        (seconds, accuracy), megabytes = in_new_process(*job)
        note(f"  {label:52}{seconds:7.1f} s{megabytes:7.0f} MB   test accuracy {accuracy:.2%}")
        assert accuracy > 2 / shape[2]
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
def test_ten_times_the_rows(note, kind):
    X, y = million_rows(kind)
    for model in (sx.SoftmaxRegression(), sx.SoftmaxSGD(random_state=0)):
        small, large = (
            seconds_of(lambda m=model, X=X[:n], y=y[:n]: m.fit(X, y), 2) for n in (10**5, 10**6)
        )
        note(
            f"{type(model).__name__}, {kind}: 100,000 rows "
            f"{small:.2f} s, 1,000,000 rows {large:.2f} s, {large / small:.1f} times"
        )


def test_dask_overhead(note, monkeypatch):
    import dask.array as da
    from distributed import Client

    from softmax_ext._data.distributed import DaskData

    X, y = datasets.load("fashion_mnist")
    local, remote, rounds = sx.SoftmaxRegression(), sx.SoftmaxRegression(), []

    def size(value):
        return (
            sum(map(size, value))
            if isinstance(value, tuple | list)
            else getattr(value, "nbytes", 0)
        )

    def counted(self, method, *arguments, gather=DaskData.gather, **options):
        result = gather(self, method, *arguments, **options)
        rounds.append(size([arguments, result]))
        return result

    alone = seconds_of(lambda: local.fit(X, y), 2)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        chunks = da.from_array(X, (len(X) // 2, -1), name=False).persist()
        remote.fit(chunks, y)  # the workers import the package
        monkeypatch.setattr(DaskData, "gather", counted)
        shared = seconds_of(lambda: remote.fit(chunks, y))
    assert remote.history_["objective"][-1] == pytest.approx(
        local.history_["objective"][-1], rel=1e-6
    )
    note(
        f"Dask, two workers, Fashion-MNIST: {shared:.2f} s against {alone:.2f} s locally, "
        f"{shared / alone:.2f} times (aim 1.5); {len(rounds)} rounds, {sum(rounds) / 1e6:.0f} MB "
        f"to and from each chunk, of which the largest round {max(rounds) / 1e6:.0f} MB"
    )


@pytest.mark.parametrize(
    "shape", [(60_000, 768, 1000), (20_000, 300, 11), (1_000_000, 100, 5)], ids=str
)
def test_ctrl_c(note, shape):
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
            if heard[-1] > heard[0] + 6:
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
    note(f"Ctrl-C on {shape}: heard within {longest:.2f} s (target 1)")


def test_ten_thousand_fits_and_calls(note):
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
    note(f"10,000 rounds of fits and calls: private memory grew by {growth:.2f} MB")
