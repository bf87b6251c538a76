"""The data that stacks.js draws the flame graph and the call tree from."""

import heapq
from typing import Any

import polars as pl

from hpcaudit.analysis.profile.trees import CallTreeNode, walk_tree
from hpcaudit.model.formatting import escape_control_characters
from hpcaudit.model.naming import truncate_middle

_MAX_FRAMES = 3000
_MAX_NAME_LENGTH = 160
_CSS_CLASSES = {"MPI": "mpi", "OMP": "openmp", "IO": "io", "ETC": "other", "PTHREAD": "other"}


def build_flame_graph(roots: list[CallTreeNode], functions: pl.DataFrame) -> dict[str, Any] | None:
    """The widest frames in pre-order: depth, name, inclusive and exclusive seconds, is inlined, and CSS class."""
    css_classes = {name: _CSS_CLASSES.get(group, "") for name, group in functions.select("name", "group").iter_rows()}
    nodes = [(depth, node) for depth, node in walk_tree(roots) if node.total_s > 0]
    # A parent precedes its child and is never narrower, so no selected frame loses its parent.
    widest_indices = heapq.nlargest(_MAX_FRAMES, range(len(nodes)), key=lambda index: nodes[index][1].total_s)
    frames = [
        (
            depth,
            escape_control_characters(truncate_middle(node.name, _MAX_NAME_LENGTH)),
            float(f"{node.total_s:.5g}"),
            float(f"{node.self_s:.5g}"),
            int(node.inlined),
            "other" if node.name.startswith("(") else css_classes.get(node.name, ""),
        )
        for depth, node in map(nodes.__getitem__, sorted(widest_indices))
    ]
    return {"script_data": frames} if frames else None
