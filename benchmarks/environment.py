"""Sets what the libraries read as they load. Import it before NumPy."""

import os

# ONNX Runtime has no such switch.
AVX2_ONLY = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # which force slow kernels on NumPy
    os.environ.pop(variable, None)
if os.environ.get("SOFTMAX_EXT_SIMD") == "avx2":
    os.environ.update(AVX2_ONLY)
