"""The inputs and results of a counting run. Unlike the rewriter, this module can be imported on any architecture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hpcaudit.model.roofline import Work


class FunctionRange(NamedTuple):
    """A function's address range in its ELF file."""

    module: str
    span: range


FunctionFinder = Callable[[str, int], FunctionRange | None]


@dataclass(frozen=True)
class CacheModel:
    capacity_bytes: float
    """One process's part of one last-level cache."""
    cache_of_cpu: Mapping[int, int]
    is_continuous: bool
    """The model runs continuously instead of in bursts."""


@dataclass(frozen=True)
class LoopCounts:
    blocks: list[range]
    work: Work


@dataclass(frozen=True)
class FunctionCounts:
    work: Work
    loops: list[LoopCounts]
    note: str | None
