"""The call tree and the caller tree: a flame graph in HTML, and a table for each of their views."""

from collections.abc import Iterator

from hpcaudit.analysis.profile.trees import CallTreeNode, walk_tree
from hpcaudit.report.blocks import Block, Plot
from hpcaudit.report.columns import NAME, SECONDS, build_fraction_column
from hpcaudit.report.model import Report
from hpcaudit.report.plots.flame_graph import build_flame_graph
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table


def build_blocks(report: Report) -> Iterator[Block]:
    yield Plot("stacks", lambda: build_flame_graph(report.calltree, report.functions))


def build_call_tree_view(report: Report) -> Iterator[Block]:
    yield _build_tree_table(report, "calltree", "Call tree", "inclusive time", report.calltree)


def build_caller_view(report: Report) -> Iterator[Block]:
    yield _build_tree_table(report, "callers", "Callers", "each function's exclusive time, by caller", report.callers)


def _build_tree_table(report: Report, key: str, title: str, description: str, roots: list[CallTreeNode]) -> Table:
    rows = [{"depth": depth, **vars(node), "children": len(node.children)} for depth, node in walk_tree(roots)]
    columns = [
        Column("Function", lambda row: row["name"] + " (inlined)" * row["inlined"], NAME),
        build_fraction_column(report.run.elapsed_s, "total_s"),
        Column("Time", "total_s", SECONDS),
    ]
    description += "; main thread, mean over ranks"
    return Table(key, title, rows, columns, description, is_tree=True, summary_rows=len(rows))


SECTION = Section(
    "stacks", "Call stacks", 60, build_blocks, {"calltree": build_call_tree_view, "callers": build_caller_view}
)
