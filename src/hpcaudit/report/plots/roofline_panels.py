"""Selects the roofs and the points of a roofline plot: for a run, for a machine alone, or for an imported file."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hpcaudit.model.formatting import escape_control_characters, pluralise
from hpcaudit.model.imported import ImportedCeiling
from hpcaudit.model.machine import Machine, compute_ceiling_name
from hpcaudit.model.naming import truncate_middle
from hpcaudit.model.roofline import FlopKind, Point, Roofline, is_dominant_loop, number_points

_MAX_POINTS = 12
_MIN_INTENSITY = 0.001  # FLOP/byte; below this, the code does no significant arithmetic
# A panel with less than this fraction of the hottest point's time would only distract.
_MIN_PANEL_TIME_FRACTION = 0.1
# Compute roofs whose logarithms differ by less than this share one line.
_MIN_ROOF_LOG_RATIO = 0.15


@dataclass(frozen=True)
class Panel:
    title: str
    compute_gflops: dict[str, float]
    bandwidths_gb_per_s: dict[str, float]
    points: dict[str, Point]
    """By their number in the tables. Each has a FLOP rate and an intensity."""


def build_run_panels(result: Roofline) -> list[Panel]:
    """One panel for each thread count, since the roofs depend on it."""
    placed = {
        number: point
        for number, point in number_points(result.roofline, result.together).items()
        if point.gflops and min(filter(None, [point.l1_intensity, point.dram_intensity]), default=0) >= _MIN_INTENSITY
    }
    distinct = {number: point for number, point in placed.items() if not is_dominant_loop(number, placed)}
    times_s = {number: point.time_s or 0 for number, point in distinct.items()}
    # Functions take precedence over loops.
    selected = sorted(distinct, key=lambda number: (distinct[number].kind == "loop", -times_s[number]))[:_MAX_POINTS]
    by_threads: dict[int, dict[str, Point]] = defaultdict(dict)
    for number in (number for number in distinct if number in selected):
        by_threads[distinct[number].threads or 1][number] = distinct[number]
    min_time_s = _MIN_PANEL_TIME_FRACTION * max(times_s.values(), default=0)
    command = truncate_middle(" ".join(result.command), 80)
    return [
        _build_panel(result.machine, threads, command, _list_flop_kinds(points), points)
        for threads, points in (by_threads or {result.machine.topology.usable_cores: {}}).items()
        if sum(times_s[number] for number in points) >= min_time_s
    ]


def build_machine_panels(machine: Machine) -> list[Panel]:
    widest = machine.topology.vector_unit.bits
    kinds = [FlopKind(32, widest, fma=True), FlopKind(64, widest // 2, fma=True), FlopKind(64, 64, fma=False)]
    return [_build_panel(machine, machine.topology.usable_cores, machine.host, kinds, {})]


def build_imported_panels(ceilings: Sequence[ImportedCeiling], points: Sequence[Point], title: str) -> list[Panel]:
    """Empty unless `ceilings` has both a compute roof and a bandwidth roof."""
    compute, bandwidths = (
        {
            ceiling.name + " (data sheet)" * (not ceiling.measured): ceiling.value
            for ceiling in ceilings
            if ceiling.unit == unit and ceiling.value
        }
        for unit in ("GFLOP/s", "GB/s")
    )
    placed = {
        number: point
        for number, point in number_points(points[:_MAX_POINTS]).items()
        if point.gflops and point.dram_intensity
    }
    return [Panel(escape_control_characters(title), compute, bandwidths, placed)] if compute and bandwidths else []


def _list_flop_kinds(points: dict[str, Point]) -> list[FlopKind]:
    return [
        FlopKind(point.precision_bits, point.vector_bits, (point.fma_share or 0) > 0.5)
        for point in points.values()
        if point.precision_bits and point.vector_bits
    ]


def _build_panel(
    machine: Machine, threads: int, subject: str, kinds: Sequence[FlopKind], points: dict[str, Point]
) -> Panel:
    """The compute roofs are the widest, the scalar one, and those of `kinds`."""
    topology, unit = machine.topology, machine.topology.vector_unit
    compute: dict[str, float] = {}
    for kind in [FlopKind(64, unit.bits, fma=True), *kinds, FlopKind(64, 64, fma=True)]:
        value = machine.interpolate_roof(
            compute_ceiling_name(kind.precision_bits, kind.vector_bits, kind.fma, unit), threads
        )
        if value and all(abs(math.log(value / other)) > _MIN_ROOF_LOG_RATIO for other in compute.values()):
            width = "scalar" if kind.vector_bits == kind.precision_bits else f"{kind.vector_bits}-bit"
            compute[f"FP{kind.precision_bits} {width} {'FMA' if kind.fma and unit.fma else 'without FMA'}"] = value
    levels = [*(f"l{cache.level}" for cache in topology.caches), "dram"]
    bandwidths = {level.upper(): value for level in levels if (value := machine.interpolate_roof(level, threads))}
    lines = (subject, f"{topology.processor}, {pluralise(threads, 'thread')} on a node")
    return Panel("\n".join(map(escape_control_characters, lines)), compute, bandwidths, points)
