"""Builds each kernel module once per instruction set and float type, from one Cython source.

Environment:
    SOFTMAX_EXT_NO_OPENMP=1   build for a single thread, without OpenMP
    SOFTMAX_EXT_TIERS=avx2    build only these tiers (comma-separated), while developing
"""

import os
import re
import shutil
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
KERNEL_MODULES = ["linear", "functions", "algebra", "lasso", "vectors"]  # slowest to compile first
BOUNDARY_MODULES = ["descriptors", "checks"]  # built once
GENERATED = Path("build/generated")
WINDOWS = sys.platform == "win32"

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
TIERS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    TIERS |= {
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
    }
if chosen := os.environ.get("SOFTMAX_EXT_TIERS"):
    if not set(chosen.split(",")) <= set(TIERS):
        raise SystemExit(f"SOFTMAX_EXT_TIERS is {chosen!r}, but may name only {','.join(TIERS)}")
    TIERS = {tier: TIERS[tier] for tier in chosen.split(",")}

# No -ffast-math: exp relies on exact rounding, and NaN must survive.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
FLAGS += ["-Wno-unused-function"]  # no module uses all that it includes

OPENMP_HELP = """
softmax_ext needs OpenMP, and this compiler could not build a program with it.
  Debian, Ubuntu: GCC has it; for Clang, `apt install libomp-dev`
  macOS: install conda-forge's llvm-openmp, or on Apple silicon Homebrew's libomp. With P as
         $CONDA_PREFIX or $(brew --prefix libomp),
         export CFLAGS="-I$P/include" LDFLAGS="-L$P/lib -Wl,-rpath,$P/lib"
  Windows: Visual Studio's C++ build tools have it
For a slower, single-threaded build without it, set SOFTMAX_EXT_NO_OPENMP=1.
"""


def gnu(flags: list[str]) -> list[str]:
    """GCC-style flags as the platform's compiler takes them."""
    return [f"/clang:{flag}" for flag in flags] if WINDOWS else flags


def translate(module: str, folder: str) -> Path:
    """The C file for src/<folder>/<module>.pyx, made again only if its sources have changed."""
    [extension] = cythonize(
        Extension(f"{PACKAGE}.{module}", [f"src/{folder}/{module}.pyx"]),
        build_dir=str(GENERATED),
        include_path=["src", str(GENERATED)],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "binding": False,
            "embedsignature": True,  # for the test of the stubs
            "embedsignature.format": "clinic",
        },
    )
    return Path(extension.sources[0])


def write(path: Path, text: str) -> Path:
    """Leave the file alone if it holds the text, so that nothing is compiled again."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")
    return path


def force_inlining(c_file: Path) -> Path:
    """Make `cdef inline` mean always, so that constant arguments specialise a routine.

    To redefine CYTHON_INLINE would catch Cython's own helpers too, and some of those recurse.
    """
    ours = r"CYTHON_INLINE(?=[^(\n]*__pyx_f_)"
    forced = re.sub(ours, "inline __attribute__((always_inline))", c_file.read_text("utf-8"))
    return write(c_file, forced)


def extension(name: str, c_file: Path, macros: dict[str, object], flags: list[str]) -> Extension:
    """One build of a C file. A stub source gives it its own macros and object file."""
    lines = [f"#define {macro} {value}\n" for macro, value in macros.items()]
    stub = write(c_file.with_name(f"{name}_stub.c"), "".join(lines) + f'#include "{c_file.name}"\n')
    return Extension(
        f"{PACKAGE}.{name}",
        [stub.as_posix()],
        depends=[path.as_posix() for path in (c_file, *Path("src").rglob("*.h"))],
        include_dirs=["src", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=flags,
    )


def variant(module: str, c_file: Path, tier: str, bits: int) -> Extension:
    name = f"{module}_{tier}_{bits}"
    macros = {"REAL_BITS": bits, f"PyInit_{module}": f"PyInit_{name}"}
    return extension(name, c_file, macros, gnu(FLAGS + TIERS[tier]))


def threads_extension() -> Extension:
    """It also records which tiers were built, so that one left out is not taken for broken."""
    macros: dict[str, object] = {"BUILT_TIERS": f'"{" ".join(TIERS)}"'}
    c_file = translate("threads", "threads")
    return extension("threads", c_file, macros, [] if WINDOWS else [*FLAGS])


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        """On Windows, MSVC builds the threads, and clang-cl the kernels' vector extensions.

        LLVM's OpenMP would clash with PyTorch's there, and in place of its libomp.lib the linker
        finds Visual Studio's, whose DLL may not be redistributed.
        """
        threads = self.extensions.pop()
        if os.environ.get("SOFTMAX_EXT_NO_OPENMP") != "1":
            self.add_openmp(threads)
        self.build_extension(threads)
        if WINDOWS:
            if not self.compiler.initialized:
                self.compiler.initialize()
            self.compiler.cc = "clang-cl"
        super().build_extensions()
        self.extensions.append(threads)

    def add_openmp(self, threads: Extension) -> None:
        compile_flags, link_flags = {
            "darwin": (["-Xpreprocessor", "-fopenmp"], ["-lomp"]),
            "win32": (["/openmp"], []),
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


# Cython looks for a compiled module's .pxd under the module's full name.
shutil.copytree("src/boundary", GENERATED.joinpath(*PACKAGE.split(".")), dirs_exist_ok=True)
c_files = {module: force_inlining(translate(module, module)) for module in KERNEL_MODULES}
setup(
    ext_modules=[
        *(
            variant(*source, tier, bits)
            for source in c_files.items()
            for tier in TIERS
            for bits in (32, 64)
        ),
        *(
            extension(name, translate(name, "boundary"), {}, gnu(FLAGS))
            for name in BOUNDARY_MODULES
        ),
        threads_extension(),
    ],
    cmdclass={"build_ext": BuildKernels},
)
