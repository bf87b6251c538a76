"""The report section of a trace: wait states, the critical path and what-if replays."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hpcaudit.model.formatting import format_count, format_duration, format_percent, pluralise
from hpcaudit.report.blocks import Block, JsonValue, Note, select_fields
from hpcaudit.report.columns import (
    CALL,
    FRACTION_BAR,
    FUNCTION,
    NAME,
    SECONDS,
    SOURCE,
    TEXT,
    TIME,
    build_fraction_column,
)
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Cell, Column, Row, Table, Unit

if TYPE_CHECKING:
    from hpcaudit.analysis.trace.analyse import TraceResult

_SUMMARY_ROWS = 6
_MIN_FRACTION = 0.005
_MAX_PATH_RANKS = 4
# A late rank that caused less than this fraction of a wait is shown with its fraction.
_SOLE_CAUSE_FRACTION = 0.9
_NOT_IN_TRACE_KEY = (
    "waits",
    "critical_path",
    "what_if",
    "gpu_idle",
    "wait_caused_by_rank_s",
    "aligned_trace",
    "warnings",
    "collective_waits",
)
_PATH_COLUMNS = (
    Column("Function", "name", NAME),
    Column("Time%", "share", FRACTION_BAR, "of the critical path, the chain of work that determines the elapsed time"),
    Column("Time", "time_s", SECONDS),
    Column("Runs on", lambda row: "GPU" if row["is_on_gpu"] else "", TEXT, "a kernel or copy; otherwise host code"),
)
_WHAT_IF_COLUMNS = (
    Column("Change", "scenario", NAME),
    Column("Time", "time_s", SECONDS),
    Column("Gain", "gain_s", SECONDS),
    Column("Speed-up", "speedup", Unit("ratio", "{:.2f}x".format)),
)


def build_blocks(report: Report) -> Iterator[Block]:
    if (trace := report.trace) is None:
        yield from (JsonValue(key, None) for key in ("waits", "critical_path", "what_if", "gpu_idle", "trace"))
        return
    path, length_s = trace.critical_path, trace.end_s - trace.begin_s
    fields = select_fields(trace, exclude=_NOT_IN_TRACE_KEY) or {}
    yield JsonValue("trace", fields | {"wait_caused_by_rank": _list_rank_times(trace.wait_caused_by_rank_s)})
    fields = select_fields(path, exclude=("rank_s",)) or {}
    yield JsonValue("critical_path", fields | {"ranks": _list_rank_times(path.rank_s)})

    extent = "the whole run" if trace.covers_run else f"only {trace.begin_s:.3f} s to {trace.end_s:.3f} s of the run"
    yield Note(f"{extent}: {pluralise(trace.calls, 'MPI call')}, {pluralise(trace.messages, 'message')}", title="Trace")
    yield from (Note(remark, "info") for remark in _list_remarks(trace))
    yield _build_wait_table(trace, length_s)
    yield _build_idle_table(trace, length_s)
    if any(row.basis == "call_site" for row in (*trace.waits[:_SUMMARY_ROWS], *(trace.gpu_idle or ())[:_SUMMARY_ROWS])):
        yield Note("* Too few samples to identify the cause; this is the function that made the late call.")
    if (trace.calls or trace.gpu_idle is not None) and path.length_s:
        description = _describe_critical_path(path.rank_s, path.length_s)
        yield Table(
            "critical_path.functions",
            "Critical path",
            path.functions,
            _PATH_COLUMNS,
            description,
            summary_rows=_SUMMARY_ROWS,
        )
    description = f"estimates by replay; measured: {format_duration(length_s)}"
    yield Table("what_if", "What if", trace.what_if, _WHAT_IF_COLUMNS, description)


def _list_rank_times(times_s: dict[int, float]) -> list[dict[str, float]]:
    return [{"rank": rank, "time_s": time_s} for rank, time_s in times_s.items()]


def _list_remarks(trace: TraceResult) -> Iterator[str]:
    if trace.transfer is not None and trace.calls:
        factors = f": serialisation {format_percent(trace.serialisation)}, transfer {format_percent(trace.transfer)}"
        yield (
            f"On an ideal network it would take {format_duration(trace.ideal_s)} of "
            f"{format_duration(trace.end_s - trace.begin_s)}{'' if trace.covers_run else factors}."
        )
    if trace.unmatched_sends or trace.unmatched_receives or trace.incomplete_collectives:
        yield (
            f"Unmatched: {pluralise(trace.unmatched_sends, 'send')}, {pluralise(trace.unmatched_receives, 'receive')}, "
            f"{pluralise(trace.incomplete_collectives, 'collective')}."
        )
    if (clocks := trace.clocks).clocks > 1:
        error = "unknown" if clocks.error_s is None else f"at most {format_duration(clocks.error_s)}"
        yield (
            f"{format_count(clocks.clocks)} clocks were aligned, by up to {format_duration(clocks.largest_offset_s)} "
            f"and {clocks.largest_drift_ppm:.1f} ppm; the remaining error is {error}."
        )


def _build_wait_table(trace: TraceResult, length_s: float) -> Table:
    total_s = sum(wait.time_s for wait in trace.waits)
    columns = [
        CALL,
        FUNCTION,
        SOURCE,
        build_fraction_column(length_s, description="of the traced time"),
        TIME,
        Column("Kind", lambda row: row["kind"].replace("_", " "), TEXT),
        Column("Late rank", _format_late_rank, Unit("index"), "the rank that caused most of the wait"),
        Column("Caused by", _format_cause, NAME, "what the late rank, or its GPU, was executing"),
    ]
    return Table(
        "waits",
        "Wait states",
        trace.waits,
        columns,
        f"{format_duration(total_s)} per rank, {format_percent(total_s / length_s if length_s else None)} of the time",
        summary_rows=_SUMMARY_ROWS,
        summary_filter=lambda row: bool(row["time_s"] >= _MIN_FRACTION * length_s),
    )


def _build_idle_table(trace: TraceResult, length_s: float) -> Table:
    total_s = sum(cause.time_s for cause in trace.gpu_idle or ())
    fraction = total_s / length_s if length_s else None
    columns = [
        Column("Caused by", _format_cause, NAME, "the host function or call that delayed the next GPU operation"),
        Column("Called from", lambda row: row["function"] if row["basis"] == "timed" else None, NAME),
        SOURCE,
        build_fraction_column(length_s, description="of the traced time"),
        Column("Time", "time_s", SECONDS, "mean over devices"),
    ]
    return Table(
        "gpu_idle",
        "Idle GPU",
        trace.gpu_idle,
        columns,
        f"{format_duration(total_s)} per device, {format_percent(fraction)} of the time",
        summary_rows=_SUMMARY_ROWS,
    )


def _format_cause(row: Row) -> str:
    return f"{row['caused_by'] or '?'}{' *' * (row['basis'] == 'call_site')}"


def _format_late_rank(row: Row) -> Cell:
    fraction = f" ({row['rank_share']:.0%})" * (row["rank_share"] < _SOLE_CAUSE_FRACTION)
    return Cell(f"{row['caused_by_rank']}{fraction}", row["caused_by_rank"])


def _describe_critical_path(rank_s: dict[int, float], length_s: float) -> str:
    fractions = [(rank, time_s / length_s) for rank, time_s in rank_s.items()]
    ranks = [f"{rank} ({fraction:.0%})" for rank, fraction in fractions[:_MAX_PATH_RANKS] if fraction >= _MIN_FRACTION]
    ellipsis = ", ..." * (sum(fraction for _, fraction in fractions[_MAX_PATH_RANKS:]) >= _MIN_FRACTION)
    return f"{format_duration(length_s)}, on rank{'s' * (len(ranks) > 1)} {', '.join(ranks)}{ellipsis}"


SECTION = Section("waits", "Waits", 95, build_blocks)
