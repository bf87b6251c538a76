"""Places the program's own regions, and the program as a whole, by declared work or by hardware counters."""

from collections.abc import Iterator, Mapping

import polars as pl

from hpcaudit.analysis.profile.resources import summarise_counters
from hpcaudit.analysis.selection import NOT_PAUSED, Selection
from hpcaudit.model.machine import Machine
from hpcaudit.model.roofline import Point, PointKind, Work
from hpcaudit.model.run import Run
from hpcaudit.roofline.concurrency import Concurrency
from hpcaudit.roofline.hardware_events import get_hardware_events
from hpcaudit.roofline.placement import TimedCode, place_point

MAX_REGIONS = 12
# A multiplexed counter that was active for less than this fraction of the time is too uncertain to extrapolate.
_MIN_COUNTED_FRACTION = 0.1


def iterate_region_points(run: Run, machine: Machine) -> Iterator[Point]:
    if run.get_table("counters").head(1).collect().is_empty():
        return
    regions = run.get_table("contexts").join(run.get_table("regions").filter(kind="user"), on="region")
    # A region that only encloses one with declared work has more work than that.
    declarations = run.get_table("counters").filter(pl.col("event").str.starts_with("declared_"))
    declaring = regions.filter("innermost").join(declarations, on="context").select("name").collect()["name"]
    times = regions.join(run.get_table("scopes"), on="context").group_by("name").agg(pl.sum("elapsed_s")).collect()
    ranked = times.sort(pl.col("name").is_in(declaring.implode()), "elapsed_s", descending=True)
    concurrency = Concurrency(run, machine)
    for name in [None, *ranked["name"].head(MAX_REGIONS)]:
        selection = Selection(run, focus=name)
        work = _read_declared_work(selection) if name in set(declaring) else _read_counter_work(selection, machine)
        if work and (timed := _build_timed_code(selection, concurrency)):
            yield place_point(timed, work, machine)


def _read_declared_work(selection: Selection) -> Work:
    rows = selection.select_rows("counters").filter(NOT_PAUSED).group_by("event").agg(pl.sum("value")).collect()
    totals = dict(rows.iter_rows())
    flops, dram_bytes = totals.get("declared_flops"), totals.get("declared_bytes")
    return Work(
        flops=flops,
        flops_source="declared" if flops else None,
        dram_bytes=dram_bytes,
        bytes_source="declared" if dram_bytes else None,
    )


def _read_counter_work(selection: Selection, machine: Machine) -> Work | None:
    if not (counters := summarise_counters(selection)):
        return None
    values = dict(
        counters.events.filter(pl.col("counted") >= _MIN_COUNTED_FRACTION).select("event", "value").iter_rows()
    )

    def sum_events(weights: Mapping[str, int]) -> float | None:
        return (
            sum(values[name] * weights[name] for name in weights) if weights and set(weights) <= set(values) else None
        )

    # Events are named by their codes, so those requested on a different processor are not mistaken for these.
    events = get_hardware_events(machine.topology.microarchitecture)
    flops, dram_bytes = sum_events(events.flops), sum_events(events.dram_bytes)
    if flops is None:
        return None
    return Work(flops, "counters", dram_bytes=dram_bytes, bytes_source=None if dram_bytes is None else "lower bound")


def _build_timed_code(selection: Selection, concurrency: Concurrency) -> TimedCode | None:
    """A rank's time is that of its longest-running thread."""
    threads = (
        selection.select_rows("scopes")
        .filter(selection.in_window)
        .group_by("rank", "thread")
        .agg(pl.sum("elapsed_s", "useful_s"))
        .collect()
    )
    time_s = threads.group_by("rank").agg(pl.max("elapsed_s")).select(pl.mean("elapsed_s")).item()
    if not time_s:
        return None
    kind: PointKind = "program" if selection.focus is None else "region"
    return TimedCode(
        selection.focus or "(whole program)", kind, time_s, 0, *concurrency.count_threads_and_nodes(threads, "useful_s")
    )
