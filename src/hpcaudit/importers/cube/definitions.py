"""The call tree and the system tree in a CUBE archive's anchor.xml."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hpcaudit.importers.builders.mpi_names import normalise_mpi_name
from hpcaudit.importers.builders.runtime_names import classify_gpu_call
from hpcaudit.model.trace_scratch import Array

NO_PARENT = -1
_OPENMP_WAIT = re.compile(
    r"!\$omp (implicit barrier|ibarrier|barrier|taskwait|flush|(critical|ordered)(?! ?sblock))|omp_set_\w*lock"
)
_THREAD_WAIT = re.compile(r"pthread_(join|barrier_wait|cond_\w*wait|mutex_lock|spin_lock)")


class CubeNode(NamedTuple):
    parent: int
    name: str
    group: str
    file: str | None
    line: int | None


class CubeLocation(NamedTuple):
    rank: int | None
    """None for a GPU stream whose process is not known."""
    kind: str  # "thread", "gpu" or "metric"
    name: str
    host: str | None


class CubeCallTree:
    """The nodes are in depth-first order."""

    def __init__(self, program: Element) -> None:
        regions = {region.get("id"): region for region in program.iter("region")}
        self.nodes: list[CubeNode] = []
        pending = [(NO_PARENT, element) for element in reversed(program.findall("cnode"))]
        while pending:
            parent, element = pending.pop()
            pending += [(len(self.nodes), child) for child in reversed(element.findall("cnode"))]
            self.nodes.append(_parse_node(parent, regions[element.get("calleeId")]))
        self.parents = np.array([node.parent for node in self.nodes], np.int64)

    def get_row_order(self, is_inclusive: bool) -> Array:
        """Returns the node of each row. An inclusive metric stores the children of each node together."""
        indices = np.arange(len(self.nodes))
        return (
            np.argsort(np.where(self.parents == NO_PARENT, 2 * indices, 2 * self.parents + 1), kind="stable")
            if is_inclusive
            else indices
        )

    def mark_subtrees(self, *names: str) -> Array:
        is_marked = np.zeros(len(self.nodes), bool)
        for index, node in enumerate(self.nodes):
            is_marked[index] = node.name in names or (node.parent != NO_PARENT and is_marked[node.parent])
        return is_marked


def _parse_node(parent: int, region: Element) -> CubeNode:
    name, paradigm = region.findtext("name", ""), region.findtext("paradigm", "")
    group = classify_gpu_call(name) or "USER"
    if paradigm in ("mpi", "unknown", "") and (call := normalise_mpi_name(name)):
        name, group = call, "MPI"
    elif _OPENMP_WAIT.match(name) or _THREAD_WAIT.match(name):
        group = "PTHREAD" if name.startswith("pthread") else "OMP"
    elif paradigm == "io":
        group = "IO"
    elif name in ("TRACE BUFFER FLUSH", "MEASUREMENT OFF"):
        group = "ETC"
    line = region.get("begin", "")
    has_source = group in ("USER", "OMP") and re.fullmatch(r"[1-9][0-9]{0,8}", line)
    return CubeNode(
        parent, name or "(unnamed)", group, *((region.get("mod"), int(line)) if has_source else (None, None))
    )


def parse_locations(system: Element) -> list[CubeLocation]:
    """Returns the locations in the order of the data's columns. CUBE 4.0 calls them processes and threads."""
    groups = [
        (group, node.findtext("name", "").removeprefix("node ") if "node" in node.findtext("class", node.tag) else None)
        for node in system.iter()
        for group in (*node.findall("locationgroup"), *node.findall("process"))
    ]
    processes = [group for group, _ in groups if group.findtext("type", "process") == "process"]
    ranks_by_name = {group.findtext("name"): int(group.findtext("rank", "0")) for group in processes}
    locations = {}
    for group, host in groups:
        rank: int | None = int(group.findtext("rank", "0"))
        if group.findtext("type", "process") != "process":
            # An accelerator context names the process that created it in an attribute.
            creators = [ranks_by_name.get(attribute.get("value")) for attribute in group.findall("attr")]
            rank = next((rank for rank in creators if rank is not None), 0 if len(processes) == 1 else None)
        for location in (*group.findall("location"), *group.findall("thread")):
            location_type = location.findtext("type", "thread")
            kind = "gpu" if re.match("gpu|accelerator", location_type) else location_type
            locations[int(location.get("Id", location.get("id", "")))] = CubeLocation(
                rank, kind, location.findtext("name", ""), host
            )
    return [locations[index] for index in range(len(locations))]
