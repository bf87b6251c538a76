"""Marks regions of a Python program. Without the probe, these do nothing.

from hpcaudit.regions import region

with region("solver"):
    ...
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator

# PyDLL holds the GIL, because releasing it would cost more than these calls.
_PROCESS = ctypes.PyDLL(None)


def _bind_region_function(symbol: str) -> Callable[[str], None]:
    if not hasattr(_PROCESS, symbol):
        return lambda name: None
    mark = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_size_t)((symbol, _PROCESS))

    def call_probe(name: str) -> None:
        encoded = name.encode(errors="backslashreplace")
        mark(encoded, len(encoded))

    return call_probe


start = _bind_region_function("hpcaudit_probe_start")
stop = _bind_region_function("hpcaudit_probe_stop")


def work(flops: float, dram_bytes: float = 0) -> None:
    """Adds to what `hpcaudit roofline` shows for the open region."""
    if hasattr(_PROCESS, "hpcaudit_probe_work"):
        _PROCESS.hpcaudit_probe_work(ctypes.c_double(flops), ctypes.c_double(dram_bytes))


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Works as a decorator too."""
    start(name)
    try:
        yield
    finally:
        stop(name)
