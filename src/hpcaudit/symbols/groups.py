"""Classifies functions into the groups of `model.categories`: by library, or by name if linked statically."""

import re
from functools import lru_cache
from pathlib import PurePath

# Source files of the launch stubs that nvcc generates.
CUDA_STUB_FILE = r"/cuda_runtime\.h$|/include/crt/|\.cudafe1\.stub\.c$"

_LIBRARY_PATTERNS = {
    "MPI": r"lib(f?mpi(ch|fort|cxx)?|impi|open-(pal|rte)|pmix?2?|fabric|uc[pts]|mca_\w+)[._-]|mca_",
    "OMP": r"lib(gomp|omp|iomp5|nvomp|craymp|xlsmp)[._-]",
    "CUDA": r"lib(cuda|cudart|cupti)\.so|libnvidia-",
    "PTHREAD": r"libpthread[.-]",
    "IO": r"lib(hdf5|p?netcdf|adios2|darshan)",
    "BLAS": r"lib(\w*openblas|c?blas|lapack|scalapack|blis|flame|mkl|sci_|essl|"
    r"armpl|flexiblas|[st]?atlas|nvpl_(blas|lapack))",
    "ETC": r"(lib(c|m|mvec|dl|rt|stdc\+\+|c\+\+(abi)?|gcc_s|gfortran|quadmath|ifcore(mt)?|imf|svml|intlc|hpcaudit\w*)"
    r"|ld|linux-vdso)[.-]|(lib)?python(3|$)|libjulia|sys\.so$",
}
_FUNCTION_PATTERNS = {
    "OMP": r"(GOMP|gomp|__kmpc?)_",
    "MPI": r"(P?MPI|MPI[RD]\w*|ompi|opal)_[A-Za-z][a-z]",
    "CUDA": r"libcudart_static_|__cudart\d|cudart::",
    "BLAS": r"[sdcz](gemm|gemv|trsm|syrk|axpy|dot)_(kernel|[io][nt]copy)|mkl_",
}
_FUNCTION_GROUPS = re.compile("|".join(f"(?P<{group}>{pattern})" for group, pattern in _FUNCTION_PATTERNS.items()))
# Threads spin in these while they wait for work, as OpenBLAS's do after each call.
_SPIN_WAIT_FUNCTIONS = re.compile(r"(__)?sched_yield$|blas_thread_server$|exec_blas_async_wait(64_)?$")


def classify_function(module: str, function: str) -> str:
    if _SPIN_WAIT_FUNCTIONS.match(function):
        return "PTHREAD"
    name_match = _FUNCTION_GROUPS.match(function)
    return _classify_library(module) or (name_match and name_match.lastgroup) or "USER"


@lru_cache(maxsize=4096)
def _classify_library(module: str) -> str | None:
    return next(
        (group for group, pattern in _LIBRARY_PATTERNS.items() if re.match(pattern, PurePath(module).name)), None
    )
