"""The performance audit for HPC programs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcaudit.api import load, load_roofline, measure_machine, measure_roofline, plot_roofline

__all__ = ["load", "load_roofline", "measure_machine", "measure_roofline", "plot_roofline"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Importing Polars makes thousands of file-system calls, so it is deferred: neither the command line's
    # start-up nor a profiled program that only marks regions should pay for it.
    if name in __all__:
        from hpcaudit import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
