"""Importing, tiers, threads, forks, signals and leaks."""

import gc
import math
import os
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from oracles import blobs

import softmax_ext as sx
from softmax_ext import _compiled

needs_openmp = pytest.mark.skipif(not sx.config()["openmp"], reason="a single-threaded build")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_the_functions_load_numpy_alone(python):
    loaded = python("""
        import sys, softmax_ext as sx
        sx.cross_entropy(sx.softmax([[1.0, 2.0]]), [0])
        sx.linear_cross_entropy([[1.0]], [[1.0], [2.0]], [0])
        print(*sys.modules)
    """)
    assert not {"scipy", "sklearn", "tqdm", "threadpoolctl"} & set(loaded.split())


@pytest.mark.parametrize("tier", _compiled.SUPPORTED_TIERS)
def test_a_tier_can_be_forced(python, tier):
    reported, lanes = python(
        """
        import numpy as np, softmax_ext as sx
        print(sx.config()["simd"], sx._compiled.functions[np.dtype("f4")].VECTOR_LANES)
        """,
        SOFTMAX_EXT_SIMD=tier,
    ).split()
    assert (reported, int(lanes)) == (tier, {"baseline": 4, "avx2": 8, "avx512": 16}[tier])


def test_a_missing_build_or_unknown_tier_says_what_to_do(python, tmp_path):
    assert "must be one of" in python("import softmax_ext", check=False, SOFTMAX_EXT_SIMD="sse9")
    shutil.copytree(
        Path(sx.__file__).parent,
        tmp_path / "softmax_ext",
        ignore=shutil.ignore_patterns("*.so", "*.pyd"),
    )
    error = python(
        """
        import sys, numpy, os
        sys.path[:] = ["."] + [p for p in sys.path if not os.path.isdir(p + "/softmax_ext")]
        import softmax_ext
        """,
        check=False,
    )
    assert "ImportError" in error and "pip install" in error


@needs_openmp
def test_results_have_the_same_bits_on_any_number_of_threads(python):
    code = """
        import hashlib, numpy as np, softmax_ext as sx
        from oracles import blobs, word_counts
        rng, results = np.random.default_rng(0), []
        for shape in [(300_000, 3), (2000, 500), (3, 500_000)]:
            x, labels = rng.standard_normal(shape, "f4"), rng.integers(shape[1], size=shape[0])
            results += [sx.softmax(x), sx.logsumexp(x, 0), *sx.cross_entropy_grad(x, labels)]
        large_layer = x[:, :900].T, x[:, :400_000].T, np.arange(900)
        results += sx.linear_cross_entropy(*large_layer, grad_X=True)[:2]
        for X, y in [
            blobs(8000, 150, 12, spread=0.2), blobs(20_000, 9, 2), blobs(1000, 90, 50, spread=0.2),
            word_counts(4000, 2000, 20),
        ]:
            for model in [
                sx.SoftmaxSGD(epochs=2, random_state=0),
                sx.SoftmaxSGD(0.01, epochs=2, batch_size=None, optimizer="adam"),
                sx.SoftmaxRegression(),
                sx.SoftmaxRegression(0.05, l1_ratio=1),
            ]:
                results += [model.fit(X, y).coef_, model.predict_proba(X)]
                results.append(np.array(model.loss(X, y)))
        print(sx.config()["threads"], *(hashlib.sha256(r.tobytes()).hexdigest() for r in results))
    """
    runs = {
        n: python(code, OMP_NUM_THREADS=n, OMP_WAIT_POLICY="passive").split()
        for n in ("1", "2", "4", "5")
    }
    for n, run in runs.items():
        assert run == [n, *runs["1"][1:]]


@needs_openmp
def test_threadpoolctl_sets_the_count():
    with threadpoolctl.threadpool_limits(1):
        assert sx.config()["threads"] == 1


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/elsewhere", {"cpu.max": "400000 100000"}, 4),
        (
            "3:memory:/\n2:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_container_quotas(tmp_path, membership, files, cores):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _compiled.cpu_quota(tmp_path) == cores


def test_calls_from_several_python_threads_leave_blas_as_it_was():
    X, y = blobs(5000, 40, 6)

    def job(_):
        return sx.softmax(X @ sx.SoftmaxRegression().fit(X, y).coef_.T)

    expected, before = job(0), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(job, range(12)):
            assert_array_equal(result, expected)
    assert threadpoolctl.threadpool_info() == before


def test_the_floating_point_mode_is_restored():
    sx.softmax(np.zeros((2000, 2000), np.float32))
    assert sys.float_info.min / np.float64(4) > 0


@needs_posix
def test_a_forked_child_works(python):
    assert (
        python("""
        import os, numpy as np, softmax_ext as sx
        from oracles import blobs
        def job():
            model = sx.SoftmaxRegression().fit(*blobs(9000, 50))
            return sx.softmax(np.ones((3000, 3000))).sum() + model.coef_.sum()
        expected = job()
        if not (child := os.fork()):
            os._exit(int(job() != expected))
        print(os.waitpid(child, 0)[1])
    """)
        == "0\n"
    )


@pytest.mark.parametrize("first", ["torch, sklearn.cluster", "softmax_ext"])
def test_living_with_pytorch_and_scikit_learn(python, torch, first):
    assert (
        python(f"""
        import {first}
        import numpy as np, sklearn.cluster, softmax_ext as sx, torch
        x = torch.randn(3000, 500)
        sklearn.cluster.KMeans(3).fit(x.numpy())
        print(np.allclose(sx.softmax(x), torch.softmax(x, 1), atol=1e-6))
    """)
        == "True\n"
    )


@needs_posix
@pytest.mark.parametrize(
    "model",
    [
        "SoftmaxSGD(1e-3, epochs=10**7)",
        "SoftmaxSGD(epochs=10**7)",
        "SoftmaxRegression(1e4, l1_ratio=1)",
    ],
)
def test_ctrl_c_leaves_a_usable_model(python, model):
    assert (
        python(f"""
        import signal, softmax_ext as sx
        from oracles import blobs
        X, y = blobs(20_000, 200, 100, spread=0.2)
        model = sx.{model}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            whole = all(len(record) == model.n_iter_ for record in model.history_.values())
            print(model.predict_proba(X).shape, whole)
    """)
        == "(20000, 100) True\n"
    )


def test_repeated_calls_leak_nothing():
    X, y = blobs(20, 3)

    def calls(count):
        for _ in range(count):
            sx.SoftmaxRegression().fit(X, y).predict(X)
            sx.SoftmaxSGD(epochs=1).fit(X, y).partial_fit(X, y)
            sx.cross_entropy_grad(sx.softmax(X, where=X > 0), sx.one_hot(y), label_smoothing=0.1)
            sx.linear_cross_entropy(X, X[:3], y, grad_X=True)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X)

    tracemalloc.start()
    before, after = calls(600), calls(600)
    tracemalloc.stop()
    assert after[0] - before[0] < 600 * 64 and after[1:] == before[1:]
