"""Importing, tiers, threads, forks, signals and leaks."""

import gc
import math
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from oracles import blobs, word_counts

import softmax_ext as sx
from softmax_ext import _compiled
from softmax_ext._compiled import host

needs_openmp = pytest.mark.skipif(not sx.config()["openmp"], reason="a single-threaded build")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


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


def import_with_tiers(built):
    """Code that imports the package as if only these tiers had been built."""
    return f"""
        import importlib.util, sys
        name = "softmax_ext._compiled.threads"
        spec = importlib.util.spec_from_file_location(name, {_compiled.threads.__file__!r})
        sys.modules[name] = threads = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(threads)
        threads.TIERS = {built!r}
        import softmax_ext as sx
        print(sx.config()["simd"], sx.softmax([0.0, 0.0]))
    """


@pytest.mark.parametrize("limit", ["", "avx512"])
def test_only_a_tier_that_was_built_is_chosen(python, limit):
    """A universal2 Python builds the baseline alone, whatever the processor."""
    lowest = _compiled.SUPPORTED_TIERS[0]
    assert python(import_with_tiers([lowest]), SOFTMAX_EXT_SIMD=limit) == f"{lowest} [0.5 0.5]\n"


def test_a_build_with_no_tier_that_may_run_says_so(python):
    error = python(import_with_tiers(["avx512"]), check=False, SOFTMAX_EXT_SIMD="avx2")
    assert "ImportError: softmax_ext was built only for avx512" in error


def test_a_broken_tier_is_not_passed_over(python):
    code = f"""
        import sys
        sys.modules["softmax_ext._compiled.functions_{_compiled.TIER}_64"] = None
        import softmax_ext as sx
        sx.softmax([0.0, 0.0])
    """
    assert "missing or broken" in python(code, check=False)


@needs_openmp
def test_results_have_the_same_bits_on_any_number_of_threads(python):
    code = """
        import hashlib, numpy as np, softmax_ext as sx
        from oracles import blobs, word_counts
        rng, results = np.random.default_rng(0), []
        for shape in [(300_000, 3), (2000, 500), (3, 500_000)]:
            x, labels = rng.standard_normal(shape, "f4"), rng.integers(shape[1], size=shape[0])
            results += [sx.softmax(x), sx.logsumexp(x, 0), *sx.cross_entropy_grad(x, labels)]
            results += [sx.entropy(x), sx.kl_divergence(x, x[::-1]), *sx.top_k(x, 3)]
            results.append(sx.logsumexp(x, b=x[0]))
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


@needs_linux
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
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "50000"}, math.inf),
        *(
            ("0::/a", {"a/cpu.max": odd, "cpu.max": "200000 100000"}, 2)
            for odd in ["", "max", "5000", "0 100000", "1 0", "1 2 3", "1 x", "9" * 5000 + " 1"]
        ),
        ("0::/a", {"a/cpu.max/is_a_folder": "", "cpu.max": "200000 100000"}, 2),
        ("\nnonsense\n0::relative\n0::/a:b\n0::/\0", {"a:b/cpu.max": "300000 100000"}, 3),
        ("0::/caf\udce9", {"cpu.max": "100000 100000"}, 1),
        ("", {}, math.inf),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_container_quotas(tmp_path, membership, files, cores):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(text + "\n"))
    assert host.cpu_quota(tmp_path) == cores


def test_nothing_is_known_of_a_host_without_proc(tmp_path):
    assert host.cpu_quota(tmp_path) == math.inf and host.inherited_openmp(tmp_path) == []


def test_calls_from_several_python_threads_agree():
    X, y = blobs(5000, 40, 6)

    def job(_):
        return sx.softmax(sx.SoftmaxRegression().fit(X, y).decision_function(X))

    expected = job(0)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(job, range(12)):
            assert_array_equal(result, expected)


def whole_jobs(X, y):
    """Everything that needs dense algebra, as calls that give an array."""
    return [
        lambda: sx.SoftmaxRegression(100).fit(X, y).coef_,
        lambda: sx.SoftmaxRegression(0.1, l1_ratio=1).fit(X, y).coef_,
        lambda: sx.SoftmaxRegressionCV(2, cv=2).fit(X, y).coef_,
        lambda: sx.SoftmaxSGD(epochs=2, random_state=0).fit(X, y).coef_,
        lambda: sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y).std_err,
    ]


def test_overlapping_and_interrupted_fits_leave_blas_alone(python):
    """The count comes from the environment: a limit set here would stop others being set."""
    code = """
        from concurrent.futures import ThreadPoolExecutor, wait
        import softmax_ext as sx, threadpoolctl
        from oracles import blobs
        from compiled.test_runtime import whole_jobs
        X, y = blobs(6000, 60, 6, spread=0.1)
        def stop(*_):
            raise KeyboardInterrupt
        def interrupted():
            sx.SoftmaxRegression().fit(X, y, callback=stop)
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
        seen = {str(libraries.info())}
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(job) for job in [interrupted, *whole_jobs(X, y), interrupted]]
            while wait(jobs, timeout=0.001).not_done:
                seen.add(str(libraries.info()))
        print(len(seen | {str(libraries.info())}), sum(job.exception() is not None for job in jobs))
    """
    assert python(code, OPENBLAS_NUM_THREADS="2") == "1 2\n"


def test_results_have_the_same_bits_on_any_number_of_blas_threads():
    """The sizes are past those at which OpenBLAS shares out a dot product or a factor."""
    X, y = blobs(12_000, 130, 4, spread=0.05)
    jobs = whole_jobs(X, y)
    jobs.append(lambda: sx.SoftmaxRegression().fit(*word_counts(1000, 3000, 8)).coef_)
    for job in jobs:
        with threadpoolctl.threadpool_limits(1, "blas"):
            expected = job()
        with threadpoolctl.threadpool_limits(2, "blas"):
            assert_array_equal(job(), expected)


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


def threads_of_a_child_after(parent_work):
    """Code that forks, imports the package only in the child, and prints its thread count."""
    return f"""
        import ctypes, os, signal, numpy as np
        {parent_work}
        if not (child := os.fork()):
            signal.alarm(20)
            import softmax_ext as sx
            sx.softmax(np.ones((3000, 3000)))
            os._exit(sx.config()["threads"])
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """


@needs_linux
@needs_openmp
def test_a_first_import_in_a_child_survives_the_parents_openmp(python):
    # The parent fills the pool of the very runtime that our module links to.
    work = (
        f"runtime = ctypes.CDLL({_compiled.threads.__file__!r}); "
        "runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)"
    )
    assert python(threads_of_a_child_after(work), OMP_NUM_THREADS="2") == "1\n"


@needs_linux
def test_a_first_import_in_a_child_survives_the_parents_pytorch(python, torch):
    work = "import torch; torch.ones(2000, 2000).exp()"
    assert int(python(threads_of_a_child_after(work), OMP_NUM_THREADS="2")) > 0


@needs_linux
@needs_openmp
def test_a_child_that_loads_its_own_openmp_keeps_its_threads(python):
    if "omp.so" in python("import numpy; print(open('/proc/self/maps').read())"):
        pytest.skip("this NumPy loads OpenMP")
    assert python(threads_of_a_child_after("pass"), OMP_NUM_THREADS="2") == "2\n"


@needs_linux
@pytest.mark.parametrize("order", ["ours, theirs", "theirs, ours"])
def test_a_second_copy_of_llvms_openmp_does_not_abort(python, tmp_path, order):
    """This builds the start-up code alone with Clang, so that it runs whatever built the rest."""
    source = tmp_path / "start.c"
    source.write_text('#include "threads/runtime.h"\nint start(void) { return start_openmp(); }\n')
    headers = Path(__file__).parents[2] / "src"
    probe = ["clang", "-fopenmp", "-E", "-include", "omp.h", "-xc", os.devnull]
    if not shutil.which("clang") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Clang and its libomp")
    build = ["clang", "-fopenmp", "-shared", "-fPIC", f"-I{headers}", source, "-o", "start.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    code = f"""
        import ctypes, os, re, shutil
        ours = ctypes.CDLL("./start.so").start
        [runtime] = set(re.findall(r"/\\S*/libomp\\S*", open("/proc/self/maps").read()))
        theirs = ctypes.CDLL(shutil.copy(runtime, "./copy.so")).omp_get_max_threads
        for start in {order}:
            start()
        if not (child := os.fork()):
            theirs()
            raise SystemExit
        print(os.waitpid(child, 0)[1])
    """
    assert python(code, KMP_DUPLICATE_LIB_OK="FALSE") == "0\n"


def test_importing_leaves_the_environment_alone(python):
    code = """
        import os, subprocess, sys
        def inherited():
            return subprocess.check_output([sys.executable, "-c", "import os; print(os.environ)"])
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
        import numpy
        before = inherited()
        sys.path.append(None)  # which Python's own import ignores
        import softmax_ext
        print(inherited() == before)
    """
    assert python(code) == "True\n"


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


@needs_posix
def test_ctrl_c_stops_a_large_factor(python):
    """The handler runs while the factor is unfinished, since a finished one would be refused."""
    code = """
        import signal, numpy as np
        from softmax_ext._compiled import algebra
        matrix = np.eye(5000)
        matrix[-1, -1] = -1
        inverse = algebra[matrix.dtype].inverse
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            inverse(matrix)
        except BaseException as error:
            print(type(error).__name__, error.__context__)
    """
    assert python(code, OMP_NUM_THREADS="1") == "KeyboardInterrupt None\n"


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
