"""Resident memory, page faults and context switches."""

from collections.abc import Iterator

from hpcaudit.model.formatting import format_bytes
from hpcaudit.report.blocks import Block, JsonValue, Plot, Properties
from hpcaudit.report.columns import BYTES, COUNT, NAME
from hpcaudit.report.model import Report
from hpcaudit.report.plots.memory import build_memory_plot
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

_NODE_COLUMNS = (
    Column("Node", "host", NAME),
    Column("Ranks", "ranks", COUNT),
    Column("Peak", "peak_bytes", BYTES, "sum of its ranks' peaks, an upper bound"),
)


def build_blocks(report: Report) -> Iterator[Block]:
    memory = report.memory
    yield JsonValue("memory", memory)
    yield Plot("memory", lambda: build_memory_plot(memory.over_time))
    nodes = memory.nodes.sort("peak_bytes", descending=True)
    yield Table("memory.nodes", "Memory by node", nodes, _NODE_COLUMNS, is_detail=True)
    totals = (
        memory.peak_node_bytes and f"at most {format_bytes(memory.peak_node_bytes)} of memory",
        _describe_events("page faults", memory.minor_faults, memory.major_faults, "major"),
        _describe_events("context switches", memory.voluntary_switches, memory.involuntary_switches, "involuntary"),
    )
    yield Properties({"Node": "; ".join(map(str, filter(None, totals)))})


def _describe_events(name: str, cheap_count: int | None, costly_count: int | None, costly_kind: str) -> str | None:
    if cheap_count is None or costly_count is None:
        return None
    return f"{cheap_count + costly_count:,} {name} ({costly_count:,} {costly_kind})"


SECTION = Section("memory", "Memory", 120, build_blocks)
