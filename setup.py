"""Builds each kernel module once per instruction set and float type, from one Cython source.

Environment:
    SOFTMAX_EXT_NO_OPENMP=1   build for a single thread, without OpenMP
    SOFTMAX_EXT_TIERS=avx2    build only these tiers (comma-separated), while developing
"""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

PACKAGE = "softmax_ext._compiled"
KERNEL_MODULES = ["linear", "functions", "algebra", "vectors"]  # slowest to compile first
GENERATED = Path("build/generated")

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
TIERS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    TIERS |= {
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
    }
if chosen := os.environ.get("SOFTMAX_EXT_TIERS"):
    TIERS = {tier: TIERS[tier] for tier in chosen.split(",")}

# No -ffast-math: exp relies on exact rounding, and NaN must survive.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
FLAGS += ["-Wno-unused-function"]  # no module uses all that it includes

OPENMP_HELP = """
softmax_ext needs OpenMP, and this compiler could not build a program with it.
  Debian, Ubuntu: GCC has it; for Clang, `apt install libomp-dev`
  macOS: `brew install libomp`, then
         export CFLAGS="-I$(brew --prefix libomp)/include" LDFLAGS="-L$(brew --prefix libomp)/lib"
  Windows: install LLVM, put clang-cl on PATH and its lib folder on LIB
For a slower, single-threaded build without it, set SOFTMAX_EXT_NO_OPENMP=1.
"""


def gnu(flags: list[str]) -> list[str]:
    """GCC-style flags as the platform's compiler takes them."""
    return [f"/clang:{flag}" for flag in flags] if sys.platform == "win32" else flags


def translate(module: str) -> Path:
    """The C file for src/<module>.pyx, made again only if its sources have changed."""
    [extension] = cythonize(
        Extension(f"{PACKAGE}.{module}", [f"src/{module}.pyx"]),
        build_dir=str(GENERATED),
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "binding": False,
        },
    )
    return Path(extension.sources[0])


def extension(name: str, source: Path, flags: list[str], depends: list[str]) -> Extension:
    return Extension(
        f"{PACKAGE}.{name}",
        [source.as_posix()],
        depends=depends,
        include_dirs=["src", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=gnu(FLAGS + flags),
    )


def variant(module: str, c_file: Path, tier: str, bits: int) -> Extension:
    """One build of a kernel module. A stub source gives it its own name and object file."""
    name = f"{module}_{tier}_{bits}"
    stub = c_file.with_name(f"{name}.c")
    if not stub.exists():
        stub.write_text(
            f"#define REAL_BITS {bits}\n"
            f"#define PyInit_{module} PyInit_{name}\n"
            f'#include "{c_file.name}"\n'
        )
    return extension(name, stub, TIERS[tier], [c_file.as_posix(), "src/simd.h"])


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        if sys.platform == "win32":  # MSVC has no vector extensions
            self.compiler.initialize()
            self.compiler.cc = "clang-cl"
        if os.environ.get("SOFTMAX_EXT_NO_OPENMP") != "1":
            self.add_openmp(self.extensions[-1])
        super().build_extensions()

    def add_openmp(self, threads: Extension) -> None:
        compile_flags, link_flags = {
            "darwin": (["-Xpreprocessor", "-fopenmp"], ["-lomp"]),
            "win32": (gnu(["-fopenmp"]), ["libomp.lib"]),
        }.get(sys.platform, (["-fopenmp"], ["-fopenmp"]))
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_flags)
                self.compiler.link_shared_object(
                    objects, "probe.so", folder, extra_postargs=link_flags
                )
            except CCompilerError as error:
                raise SystemExit(OPENMP_HELP) from error
        threads.extra_compile_args += compile_flags
        threads.extra_link_args += link_flags


c_files = {module: translate(module) for module in KERNEL_MODULES}
setup(
    ext_modules=[
        *(
            variant(*source, tier, bits)
            for source in c_files.items()
            for tier in TIERS
            for bits in (32, 64)
        ),
        extension("threads", translate("threads"), [], []),
    ],
    cmdclass={"build_ext": BuildKernels},
)
