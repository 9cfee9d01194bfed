"""Finds the compiled kernels, and picks the build that suits this processor."""

import importlib
import math
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from .host import cpu_quota, inherited_openmp

if TYPE_CHECKING:
    from . import threads
    from .kernels import Algebra, Functions, Lasso, Linear, Vectors

Module = TypeVar("Module")

# Run from a checkout, this folder hides the installed one, which holds the binaries.
__path__ += [
    os.path.join(top, "softmax_ext", "_compiled") for top in sys.path if isinstance(top, str)
]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)


class ComputedIn(dict[np.dtype, np.dtype]):
    """The type that each accepted type is computed in. bfloat16 is not NumPy's, so joins later."""

    def __missing__(self, dtype: np.dtype) -> np.dtype:
        if not _load("checks").is_bfloat16(dtype):
            raise KeyError(dtype)
        return self.setdefault(dtype, FLOAT32)


COMPUTED_IN = ComputedIn({np.dtype(code): FLOAT64 for code in "?bBhHiIlLqQd"})
COMPUTED_IN |= {np.dtype(np.float16): FLOAT32, FLOAT32: FLOAT32}

_NEEDS = {
    "baseline": [],
    "avx2": ["AVX2", "FMA3", "F16C"],
    "avx512": ["AVX2", "FMA3", "F16C", "AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"],
}
_REBUILD = "Build it again with `pip install --force-reinstall --no-deps .` in the source folder."


def _choose_tier() -> str:
    tiers = list(_NEEDS)
    limit = os.environ.get("SOFTMAX_EXT_SIMD", "").lower() or tiers[-1]
    if limit not in tiers:
        raise ImportError(f"SOFTMAX_EXT_SIMD is {limit!r}, but must be one of {', '.join(tiers)}")
    allowed = [tier for tier in tiers[: tiers.index(limit) + 1] if tier in SUPPORTED_TIERS]
    if not allowed:
        raise ImportError(
            f"softmax_ext was built only for {', '.join(threads.TIERS)}, which this processor or "
            f"SOFTMAX_EXT_SIMD rules out. Unset SOFTMAX_EXT_TIERS. {_REBUILD}"
        )
    return allowed[-1]


def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise ImportError(
            f"softmax_ext's compiled module {name} is missing or broken ({error}). {_REBUILD}"
        ) from error


class Kernels(dict[np.dtype, Module]):
    """One kernel module's builds, by the type of the data. Each loads on first use."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __missing__(self, dtype: np.dtype) -> Module:
        self[dtype] = cast(Module, _load(f"{self.module}_{TIER}_{8 * COMPUTED_IN[dtype].itemsize}"))
        return self[dtype]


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


def _load_threads() -> ModuleType:
    inherited = inherited_openmp()  # before the module can load a runtime of its own
    module = _load("threads")
    if any(module.RUNTIME_ADDRESS in addresses for addresses in inherited):
        module.after_fork()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=module.after_fork)
    if not os.environ.get("OMP_NUM_THREADS") and (quota := cpu_quota()) < module.N_PROCESSORS:
        module.limit_default(math.ceil(quota))
    return module


if not TYPE_CHECKING:
    threads = _load_threads()
for _name in ("descriptors", "checks"):
    _load(_name)  # so that a broken build says what to do

#: The tiers that were built and that this processor can run, slowest first.
SUPPORTED_TIERS = [
    tier
    for tier, needs in _NEEDS.items()
    if tier in threads.TIERS and all(map(__cpu_features__.get, needs))
]
TIER = _choose_tier()

functions: "Kernels[Functions]" = Kernels("functions")
linear: "Kernels[Linear]" = Kernels("linear")
algebra: "Kernels[Algebra]" = Kernels("algebra")
lasso: "Kernels[Lasso]" = Kernels("lasso")
vectors: "Kernels[Vectors]" = Kernels("vectors")
