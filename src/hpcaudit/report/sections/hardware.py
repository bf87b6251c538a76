"""Hardware counters, energy and thread placement."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hpcaudit.report.blocks import Block, JsonValue, Properties
from hpcaudit.report.columns import BYTES, COUNT, FRACTION, INDEX, NAME, RANGES, TEXT
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

# A multiplexed counter that ran for a smaller fraction of the time is labelled as scaled.
_MIN_UNSCALED_FRACTION = 0.95
_COUNTER_COLUMNS = (
    Column("Event", "event", NAME),
    Column("Count", "value", COUNT, "in user code"),
    Column("Counted", "counted", FRACTION, "fraction of the time that the count is scaled from"),
)
_SENSOR_COLUMNS = (
    Column("Node", "host", NAME),
    Column("Sensor", "name", NAME),
    Column("Value", "value", COUNT, "for the whole node, including other jobs"),
    Column("Unit", lambda row: "J" if row["kind"] == "energy" else "C (max)", TEXT),
)


def build_blocks(report: Report) -> Iterator[Block]:
    yield Properties({"Counters": _describe_counters(report), "Energy": _describe_sensors(report.sensors)})
    yield JsonValue("counters", report.counters)
    events = report.counters.events if report.counters else None
    yield Table("counters.events", "Hardware counters", events, _COUNTER_COLUMNS, is_detail=True)
    yield Table("sensors", "Sensors", report.sensors, _SENSOR_COLUMNS, is_detail=True)
    yield JsonValue("placement", report.placement)
    if report.is_native:
        yield _build_placement_table(report)


def build_thread_view(report: Report) -> Iterator[Block]:
    yield replace(_build_placement_table(report), is_detail=False)


def _build_placement_table(report: Report) -> Table:
    peak_bytes = dict(report.memory.ranks.select("rank", "peak_bytes").iter_rows())
    columns = [
        Column("Rank", "rank", INDEX),
        Column("Thread", "thread", INDEX),
        Column("Peak memory", lambda row: None if row["thread"] else peak_bytes[row["rank"]], BYTES, "of the rank"),
        Column("Kind", lambda row: row["kind"] + ("" if row["works"] else " (mostly idle)"), TEXT),
        Column("Node", "host", TEXT),
        Column("CPUs", "cpus", RANGES),
        Column("Cores", "cores", RANGES),
        Column("NUMA nodes", "numa_nodes", RANGES),
    ]
    return Table(
        "placement",
        "Placement",
        report.placement,
        columns,
        "the CPU affinity of each thread",
        is_detail=True,
        summary_rows=64,
        summary_filter=lambda row: bool(row["works"]),
    )


def _describe_counters(report: Report) -> str:
    counters, reason = report.counters, report.not_measured.get("counters")
    parts = [f"IPC {counters.ipc:.2f}"] if counters and counters.ipc else []
    for event, value, counted in counters.events.iter_rows() if counters else ():
        parts.append(f"{value:.3g} {event}" + f" (scaled from {counted:.0%})" * (counted < _MIN_UNSCALED_FRACTION))
    if reason and report.is_native:
        parts.append(f"{'others ' if counters else ''}not measured: {reason}")
    return ", ".join(parts)


def _describe_sensors(sensors: pl.DataFrame | None) -> str | None:
    if sensors is None:
        return None
    energy = sensors.filter(pl.col("span_s") > 0, kind="energy").group_by("name", maintain_order=True)
    totals = energy.agg(joules=pl.sum("value"), watts=(pl.col("value") / pl.col("span_s")).sum())
    parts = [f"{name} {joules:,.0f} J ({watts:,.0f} W)" for name, joules, watts in totals.iter_rows()]
    if (max_celsius := sensors.filter(kind="temperature").select(pl.max("value")).item()) is not None:
        parts.append(f"hottest processor {max_celsius:.0f} C")
    return f"of whole nodes: {', '.join(parts)}"


SECTION = Section("hardware", "Hardware", 125, build_blocks, {"threads": build_thread_view})
