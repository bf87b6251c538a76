"""Numba decorators for the loops that read, analyse and write traces.

This is the only module that uses Numba's private API: the `_nrt` option and the internals of `FunctionCache`.
pyproject.toml therefore bounds Numba's version, and tests/trace/test_jit.py checks each behaviour that is relied on.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Modules whose constants and inline functions are compiled into kernels of other modules.
_SHARED_SOURCES = ("model/trace.py", "model/jit.py", "analysis/trace/*.py")


class _KernelCache(FunctionCache):
    """Numba's on-disk cache: next to the source file or, if that is read-only, in the user's cache directory."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skips Numba's initialisation of the compiler, which would be a third of a small report's run time."""
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # The home directory may be over its quota.
            self._save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Adds `_SHARED_SOURCES` to the key: Numba checks only the kernel's own file, and would run stale code."""
        return FunctionCache._index_key(self, signature, codegen), _hash_shared_sources()


@functools.cache
def _hash_shared_sources() -> bytes:
    paths = sorted(path for pattern in _SHARED_SOURCES for path in Path(__file__).parents[1].glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a loop over arrays, cached on disk. Reference counting is off, so the loop cannot allocate."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # Neither the installation nor the user's cache is writable.
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function that is inlined into kernels. It has no Python wrapper, which halves its compile time."""
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
