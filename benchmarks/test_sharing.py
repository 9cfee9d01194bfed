"""Our calls against themselves: on a busy machine, on Dask, and on paper on many cores."""

import subprocess
import sys
import time
from functools import partial

import cores
import datasets
import numpy as np
import pytest
from hindsight import GAP
from problems import Problem
from racing import Entrant, cases, one_thread, time_turn
from report import duration, times

import softmax_ext as sx

SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
BUSY_TURN = 0.25  # seconds of work in a call, so that it has its share of the scheduler's stalls
CORES, CORES_TARGET = 16, 12


def softmax(*shape):
    return partial(sx.softmax, np.random.default_rng(0).standard_normal(shape, "f4"))


def fit(data, model):
    X, y = datasets.load(data)
    return lambda: model.fit(X, y).coef_


def predict_proba(data):
    X, y = datasets.load(data)
    return partial(sx.SoftmaxRegression().fit(X[:500], y[:500]).predict_proba, X)


SGD = partial(sx.SoftmaxSGD, epochs=3, random_state=0)
BUSY_JOBS = {
    "softmax, 256x1000": lambda: softmax(256, 1000),
    "softmax, 1000000x3": lambda: softmax(10**6, 3),
    "predict_proba, 20000x64x10": lambda: predict_proba("20000x64x10"),
    "training, 20000x784x10": lambda: fit("20000x784x10, float32", SGD()),
    "training, embeddings 10000x384x150": lambda: fit("embeddings 10000x384x150", SGD()),
    "fit, digits": lambda: fit("digits", sx.SoftmaxRegression()),
    "fit, 20000x16x26": lambda: fit("20000x16x26", sx.SoftmaxRegression()),
    "fit, text 20000x30000x8": lambda: fit("text 20000x30000x8", sx.SoftmaxRegression()),
}


@pytest.fixture
def start_busy_processes():
    processes = []
    yield lambda: processes.extend(
        subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(sx.config()["threads"])
    )
    for process in processes:
        process.kill()
        process.wait()


@cases("job", quick=list(BUSY_JOBS)[:1], full=list(BUSY_JOBS)[1:])
def test_busy(race, start_busy_processes, job):
    call = BUSY_JOBS[job]()
    expected, repeats = call(), 1 + int(BUSY_TURN / time_turn(Entrant(call, one_thread)))

    def repeated():
        for _ in range(repeats - 1):
            call()
        return call()

    start_busy_processes()
    time.sleep(0.1)
    alone = {"one thread": Entrant(repeated, one_thread)}
    race("busy", f"{job}, {repeats} calls", repeated, alone, expected, tolerance=0)


@cases("data", quick=[], full=["fashion_mnist", "embeddings 100000x384x40", "1000000x50x7"])
def test_dask(race, data):
    import dask.array as da
    from distributed import Client

    problem, n_workers = Problem(*datasets.load(data)), sx.config()["threads"]
    with Client(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        parts = np.array_split(problem.X, n_workers)
        futures = client.scatter(parts, hash=False)
        X = da.concatenate(
            [da.from_delayed(f, a.shape, a.dtype) for f, a in zip(futures, parts, strict=True)]
        ).persist()
        sx.SoftmaxRegression(max_iter=1).fit(X, problem.y)  # the workers import what they need
        ours = partial(sx.SoftmaxRegression().fit, X, problem.y)
        race("Dask", data, ours, {"one process": problem.fit}, problem.gap, GAP)


@cases("job", quick=[], full=list(cores.JOBS))
def test_many_cores(tabulate, job):
    call = cores.JOBS[job]()
    (alone, _), (cut_up, critical_path) = (cores.rehearse(call, n) for n in (1, CORES))
    work = min(alone, cut_up)
    speed_up = work / critical_path
    missed = job.startswith("fit") and work > 1 and speed_up < CORES_TARGET
    tabulate(
        "many cores",
        {
            "Job": job,
            "One thread": duration(work),
            f"At most, on {CORES} cores": times(speed_up),
        },
        missed and f"{job}: at most {times(speed_up)} on {CORES} cores, of {CORES_TARGET} wanted.",
    )
