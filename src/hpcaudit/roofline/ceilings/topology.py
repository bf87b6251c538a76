"""Reads from /sys and /proc which cores, caches and memory this process may use."""

import hashlib
import itertools
import os
import platform
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import llvmlite.binding as llvm

from hpcaudit.errors import HpcauditError
from hpcaudit.model.machine import Cache, Core, Topology, VectorUnit

# Widest first, each with the LLVM features that it needs.
VECTOR_UNITS = {
    ("avx512f",): VectorUnit("AVX-512", 512, 32, fma=True),
    ("avx2", "fma"): VectorUnit("AVX2", 256, 16, fma=True),
    ("avx",): VectorUnit("AVX", 256, 16, fma=False),
    ("sse2",): VectorUnit("SSE2", 128, 16, fma=False),
    ("neon",): VectorUnit("NEON", 128, 32, fma=True),
}


def detect_topology(cpus: Collection[int] | None = None, root: Path = Path("/")) -> Topology:
    """The node as seen from `cpus`, by default our affinity, which the cgroup's cpuset already narrows."""
    allowed = sorted(cpus or os.sched_getaffinity(0))
    directories = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in allowed}
    model = re.search(r"^model name\s*: (.+)$", _read_optional(root / "proc/cpuinfo"), re.MULTILINE)
    max_khz = _read_optional(directories[allowed[0]] / "cpufreq/cpuinfo_max_freq")
    return Topology(
        processor=model[1] if model else platform.machine(),
        microarchitecture=llvm.get_host_cpu_name(),
        vector_unit=_select_vector_unit(llvm.get_host_cpu_features()),
        cores=_read_cores(directories),
        caches=_read_caches(directories),
        memory_bytes=_read_memory_limit_bytes(root),
        cpu_quota=min(_iterate_cpu_quotas(root), default=None),
        max_ghz=int(max_khz) / 1e6 if max_khz.isdigit() else None,
    )


def compute_node_kind(topology: Topology) -> str:
    """A cache key from the properties that the ceilings depend on. It ignores which of several equal cores are used."""
    properties = (
        topology.processor,
        topology.vector_unit.name,
        topology.sockets,
        len(topology.numa_nodes),
        [(cache.level, cache.size_bytes, len(cache.instances)) for cache in topology.caches],
        # The installed memory distinguishes nodes with different numbers of populated channels.
        round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**33),
    )
    digest = hashlib.sha256(repr(properties).encode()).hexdigest()[:8]
    return f"{topology.microarchitecture}-{topology.usable_cores}c-{digest}"


def select_spread_cpus(topology: Topology) -> tuple[int, ...]:
    """One CPU of each usable core, ordered so that any first few span the most NUMA nodes and last-level caches."""
    groups = topology.caches[-1].instances if topology.caches else ()
    group_of = {cpu: index for index, group in enumerate(groups) for cpu in group}
    nodes: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for core in topology.cores:
        nodes[core.numa_node][group_of.get(core.cpus[0], 0)].append(core.cpus[0])
    return tuple(_interleave([_interleave(node.values()) for node in nodes.values()])[: topology.usable_cores])


def _interleave(lists: Collection[list[int]]) -> list[int]:
    return [item for row in itertools.zip_longest(*lists) for item in row if item is not None]


def _read_optional(path: Path) -> str:
    """Containers and virtual machines leave out many of these files."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _select_vector_unit(features: Mapping[str, bool]) -> VectorUnit:
    for required_features, unit in VECTOR_UNITS.items():
        if all(features.get(feature) for feature in required_features):
            return unit
    raise HpcauditError(f"ceilings can be measured on x86-64 and AArch64, but this is {platform.machine()}.")


def _read_cores(directories: Mapping[int, Path]) -> tuple[Core, ...]:
    siblings: dict[str, list[int]] = defaultdict(list)
    for cpu, directory in directories.items():
        siblings[_read_optional(directory / "topology/thread_siblings_list") or str(cpu)].append(cpu)
    return tuple(
        Core(
            cpus=tuple(cpus),
            socket=int(_read_optional(directories[cpus[0]] / "topology/physical_package_id") or 0),
            numa_node=next((int(link.name[4:]) for link in directories[cpus[0]].glob("node[0-9]*")), 0),
        )
        for cpus in siblings.values()
    )


def _read_caches(directories: Mapping[int, Path]) -> tuple[Cache, ...]:
    sizes: dict[int, int] = {}
    sharing: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cpu, directory in directories.items():
        for index in directory.glob("cache/index*"):
            size_kib = _read_optional(index / "size").removesuffix("K")
            if size_kib.isdigit() and int(size_kib) and _read_optional(index / "type") != "Instruction":
                level = int(_read_optional(index / "level"))
                sizes.setdefault(level, int(size_kib) * 1024)
                sharing[level][_read_optional(index / "shared_cpu_list")].append(cpu)
    return tuple(Cache(level, sizes[level], tuple(map(tuple, sharing[level].values()))) for level in sorted(sizes))


def _iterate_cgroup_directories(root: Path, controller: str) -> Iterator[Path]:
    """Our cgroup and its ancestors, in cgroup v1 and v2. A limit on any of them applies."""
    for line in _read_optional(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (relative, *relative.parents))


def _iterate_cpu_quotas(root: Path) -> Iterator[float]:
    for directory in _iterate_cgroup_directories(root, "cpu"):
        version_1 = [_read_optional(directory / "cpu.cfs_quota_us"), _read_optional(directory / "cpu.cfs_period_us")]
        quota, period = _read_optional(directory / "cpu.max").split() or version_1
        if quota.isdigit():
            yield int(quota) / int(period)


def _read_memory_limit_bytes(root: Path) -> int:
    limits = [
        _read_optional(directory / name)
        for directory in _iterate_cgroup_directories(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())])
