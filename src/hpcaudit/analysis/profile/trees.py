"""The call tree from the top down, and the callers of each function from the bottom up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from hpcaudit.analysis.profile.functions import sum_time_by_path
from hpcaudit.analysis.selection import MAIN_THREAD, SORTING_DIGITS, Selection
from hpcaudit.model.stacks import Frame, StackTime

# The C runtime's frames outside `main`, which would only indent the tree.
_STARTUP_PREFIXES = ("_start", "__libc_start", "libc.so.6+", "libc-2.")

_FrameKey = tuple[str, bool]


@dataclass
class CallTreeNode:
    name: str
    inlined: bool = False
    total_s: float = 0
    self_s: float = 0
    children: list[CallTreeNode] = field(default_factory=list)
    """By descending `total_s`. In the caller tree, these are the callers."""


def iterate_name_stacks(selection: Selection) -> Iterator[tuple[list[_FrameKey], float]]:
    """Each of the main thread's stacks as (name, is inlined) pairs, outermost first, with its mean time."""
    for frames, time_s in iterate_stacks(selection):
        yield [(frame.function, frame.inlined) for frame in frames], time_s


def iterate_stacks(selection: Selection, which_rows: pl.Expr = MAIN_THREAD) -> Iterator[StackTime]:
    modules = selection.locations.lazy().select("location", "module")
    frame_rows = selection.run.get_table("frames").join(modules, on="location").sort("depth")
    location_frames: defaultdict[int, list[Frame]] = defaultdict(list)
    for location, *fields in (
        frame_rows.select("location", *Frame._fields[:-1], pl.col("depth") > 0).collect().iter_rows()
    ):
        location_frames[location].append(Frame(*fields))
    path_nodes = {
        path: (parent, location)
        for path, parent, location in selection.paths.select("path", "parent", "location").iter_rows()
    }
    rows = sum_time_by_path(selection, which_rows).group_by("path", "name").agg(selection.average_over_ranks("self_s"))
    for path, name, time_s in rows.iter_rows():
        frames = [Frame(name)] if name else []
        while path:
            path, location = path_nodes[path]
            frames += reversed(location_frames[location])
        if len(frames) > 2 and frames[-2].function.startswith("__libc_start"):
            frames.pop()  # `_start`, which has no name in a stripped program
        while len(frames) > 1 and frames[-1].function.startswith(_STARTUP_PREFIXES):
            frames.pop()
        yield StackTime(tuple(reversed(frames)), time_s)


def build_call_tree(selection: Selection) -> list[CallTreeNode]:
    return _merge_stacks(list(iterate_name_stacks(selection)))


def build_caller_tree(selection: Selection) -> list[CallTreeNode]:
    """The roots are non-inlined functions: inlined code counts for the function that it was inlined into."""

    def reverse_from_function(frames: list[_FrameKey]) -> list[_FrameKey]:
        innermost = max(index for index, (_, inlined) in enumerate(frames) if not inlined or index == 0)
        return frames[innermost::-1]

    return _merge_stacks([(reverse_from_function(frames), time_s) for frames, time_s in iterate_name_stacks(selection)])


def _merge_stacks(weighted_stacks: Sequence[tuple[list[_FrameKey], float]]) -> list[CallTreeNode]:
    root = CallTreeNode("")
    nodes: dict[tuple[int, _FrameKey], CallTreeNode] = {}
    for frames, time_s in weighted_stacks:
        node = root
        for frame_key in frames:
            if (key := (id(node), frame_key)) not in nodes:
                nodes[key] = CallTreeNode(*frame_key)
                node.children.append(nodes[key])
            node = nodes[key]
            node.total_s += time_s
        node.self_s += time_s
    for node in (root, *nodes.values()):
        node.children.sort(key=lambda child: (-float(f"{child.total_s:.{SORTING_DIGITS}g}"), child.name))
    return root.children


def walk_tree(nodes: list[CallTreeNode], min_total_s: float = 0) -> Iterator[tuple[int, CallTreeNode]]:
    """Yields (depth, node) in preorder for nodes with at least `min_total_s`. Stacks are too deep for recursion."""
    pending = [(0, node) for node in reversed(nodes)]
    while pending:
        depth, node = pending.pop()
        if node.total_s >= min_total_s:
            yield depth, node
            pending += [(depth + 1, child) for child in reversed(node.children)]
