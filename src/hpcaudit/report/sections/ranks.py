"""How ranks and nodes differ."""

from collections.abc import Iterator

from hpcaudit.analysis.rank_bins import build_function_grid
from hpcaudit.analysis.rank_breakdown import build_node_table
from hpcaudit.report.blocks import Block, Plot
from hpcaudit.report.columns import COUNT, INDEX, NAME, SECONDS
from hpcaudit.report.model import Report
from hpcaudit.report.plots.heat_map import build_function_heat_map
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table, Unit

_NODE_COLUMNS = (
    Column("Node", "host", NAME),
    Column("First rank", "first_rank", INDEX),
    Column("Ranks", "ranks", COUNT),
    Column("Outside MPI", "outside_s", SECONDS, "mean over the node's ranks"),
    Column("Above median", "excess", Unit("fraction", "{:+z.1%}".format), "that time relative to the median node's"),
    Column("MPI", "mpi_s", SECONDS),
)


def build_blocks(report: Report) -> Iterator[Block]:
    yield Plot("function_heat_map", lambda: build_function_heat_map(build_function_grid(report), report.run.ranks))
    nodes = build_node_table(report.selection) if (report.run.nodes or 1) > 1 else None
    yield Table("nodes", "Nodes", nodes, _NODE_COLUMNS, "busiest first", is_detail=True)


SECTION = Section("ranks", "Ranks", 80, build_blocks)
