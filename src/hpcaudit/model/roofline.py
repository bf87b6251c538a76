"""A program's hot code, placed under a machine's ceilings. The fields are the keys of roofline.json."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Literal

import msgspec

from hpcaudit.model.machine import Machine

ROOFLINE_SCHEMA = 1
ROOFLINE_FILE = "roofline.json"
# The relative error of a roof: a ceiling is the best of a few short trials, and DRAM traffic may be modelled.
_ROOF_ERROR = 0.1
_DOMINANT_LOOP_FRACTION = 0.9

Source = Literal["counted", "counters", "modelled", "declared", "lower bound"]
Bound = Literal["compute", "l1", "dram"]
PointKind = Literal["function", "loop", "region", "program"]


class FlopKind(msgspec.Struct, frozen=True):
    precision_bits: int
    vector_bits: int
    """The same as `precision_bits` for scalar instructions."""
    fma: bool


class Work(msgspec.Struct, frozen=True):
    """Summed over ranks and threads. None means not measured."""

    flops: float | None = None
    flops_source: Source | None = None
    mix: tuple[tuple[FlopKind, float], ...] = ()
    """The FLOPs by kind of instruction, largest first."""
    l1_bytes: float | None = None
    dram_bytes: float | None = None
    bytes_source: Source | None = None
    """Of `dram_bytes`. Bytes at L1 come from the same counters as the FLOPs."""


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """A function without its callees, a loop without its inner loops, or a region with everything inside it.

    None means not measured, or not reported by the tool that it was imported from.
    """

    function: str
    kind: PointKind | None = None
    file: str | None = None
    line: int | None = None
    time_s: float | None = None
    """The mean over the threads that executed it."""
    time_error: float | None = None
    """The relative standard error of a sampled time."""
    threads: int | None = None
    """The number of threads per node that executed it. Rates and roofs are those of one node with so many threads."""
    flops: float | None = None
    flops_source: Source | None = None
    l1_bytes: float | None = None
    dram_bytes: float | None = None
    bytes_source: Source | None = None
    gflops: float | None = None
    dram_gb_per_s: float | None = None
    l1_intensity: float | None = None
    dram_intensity: float | None = None
    precision_bits: int | None = None
    vector_bits: int | None = None
    """The width that does most of the FLOPs."""
    vector_share: float | None = None
    fma_share: float | None = None
    bound: Bound | None = None
    roof_gflops: float | None = None
    roof_share: float | None = None
    """The minimum time that the limiting roof allows, over the measured time."""
    above_roof: bool = False
    note: str | None = None
    loops: tuple[Point, ...] = ()

    @property
    def label(self) -> str:
        if self.kind == "loop" and self.file:
            return f"loop at {PurePath(self.file).name}:{self.line}"
        return f"region {self.function}" if self.kind == "region" else self.function

    @property
    def contradicts_roof(self) -> bool:
        """Whether it is above its roof by more than the measurement error."""
        return (self.roof_share or 0) > 1 + _ROOF_ERROR + 2 * (self.time_error or 0)


class Roofline(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = ROOFLINE_SCHEMA
    command: tuple[str, ...]
    elapsed_s: float
    counting_elapsed_s: float | None
    covered_share: float
    """The fraction of the sampled time outside the parallel runtimes that is in functions with a FLOP count."""
    roofline: tuple[Point, ...]
    """Largest time first."""
    together: Point | None = None
    """All counted functions as one point, if there are several."""
    machine: Machine
    warnings: tuple[str, ...]


def number_points(points: Sequence[Point], total: Point | None = None) -> dict[str, Point]:
    """The points by the number that tables and plots show: 1, then its loops 1a and 1b, then 2, and last "all"."""
    numbered = {}
    for index, point in enumerate(points, 1):
        numbered[str(index)] = point
        numbered |= {f"{index}{chr(ord('a') + loop_index)}": loop for loop_index, loop in enumerate(point.loops)}
    return numbered | {"all": total} if total else numbered


def is_dominant_loop(number: str, points: Mapping[str, Point]) -> bool:
    """Whether `points[number]` is a loop with nearly all of its function's time, and so duplicates that point."""
    function = points.get(number[:-1]) if points[number].kind == "loop" else None
    return function is not None and (points[number].time_s or 0) > _DOMINANT_LOOP_FRACTION * (function.time_s or 0)
