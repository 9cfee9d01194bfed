"""Finds the compiled kernels, and picks the build that suits this processor."""

import importlib
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

# Run from a checkout, this folder hides the installed one, which holds the binaries.
__path__ += [os.path.join(folder, "softmax_ext", "_compiled") for folder in sys.path]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

#: The type that each accepted type is computed in.
COMPUTED_IN: dict[np.dtype, np.dtype] = {np.dtype(code): FLOAT64 for code in "?bBhHiIlLqQd"}
COMPUTED_IN |= {np.dtype(np.float16): FLOAT32, FLOAT32: FLOAT32}

_NEEDS = {
    "baseline": [],
    "avx2": ["AVX2", "FMA3", "F16C"],
    "avx512": ["AVX2", "FMA3", "F16C", "AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"],
}
SUPPORTED_TIERS = [tier for tier, needs in _NEEDS.items() if all(map(__cpu_features__.get, needs))]


def _choose_tier() -> str:
    limit = os.environ.get("SOFTMAX_EXT_SIMD", "").lower()
    if limit and limit not in _NEEDS:
        raise ImportError(f"SOFTMAX_EXT_SIMD is {limit!r}, but must be one of {', '.join(_NEEDS)}")
    return limit if limit in SUPPORTED_TIERS else SUPPORTED_TIERS[-1]


def _load(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise ImportError(
            f"softmax_ext's compiled module {name} is missing or broken ({error}). Build it again "
            "by running `pip install --force-reinstall --no-deps .` in the source folder."
        ) from error


class Kernels(dict[np.dtype, Any]):
    """One kernel module's builds, by the type of the data. Each loads on first use."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __missing__(self, dtype: np.dtype) -> Any:
        self[dtype] = _load(f"{self.module}_{TIER}_{8 * COMPUTED_IN[dtype].itemsize}")
        return self[dtype]


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores that this process's control groups allow it, or inf."""
    quotas = [math.inf]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level.relative_to("/")
            if os.access(folder / names[0], os.R_OK):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota.isdigit():  # "max" and -1 mean none
                    quotas.append(int(quota) / int(period))
    return min(quotas)


def config() -> dict[str, Any]:
    """Say how the kernels run.

    Returns
    -------
    dict
        ``"simd"``: the instruction set, ``"avx512"``, ``"avx2"`` or ``"baseline"``.
        ``"openmp"``: whether this build has threads. ``"threads"``: the most that a call uses.

    Examples
    --------
    >>> sorted(sx.config())
    ['openmp', 'simd', 'threads']
    """
    return {"simd": TIER, "openmp": threads.OPENMP, "threads": threads.count()}


TIER = _choose_tier()
threads = _load("threads")
if not os.environ.get("OMP_NUM_THREADS") and math.isfinite(quota := cpu_quota()):
    threads.limit_default(math.ceil(quota))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=threads.after_fork)

functions, vectors = Kernels("functions"), Kernels("vectors")
linear, algebra = Kernels("linear"), Kernels("algebra")
