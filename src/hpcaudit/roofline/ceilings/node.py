"""Measures this node's ceilings, and caches them for all nodes of the same kind."""

import contextlib
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from hpcaudit.atomic_files import write_atomically
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.cache_directory import get_cache_directory
from hpcaudit.model.machine import MACHINE_SCHEMA, Machine, Topology, compute_ceiling_name
from hpcaudit.roofline.ceilings.measure import measure_ceilings
from hpcaudit.roofline.ceilings.peaks import DataSheet, compute_theoretical_peaks
from hpcaudit.roofline.ceilings.topology import compute_node_kind, detect_topology

_JOB_VARIABLES = ("SLURMD_NODENAME", "PBS_JOBID", "LSB_JOBID")


def measure_machine(quick: bool = False, data_sheet: DataSheet | None = None) -> Machine:
    """Caches the result, unless the node was busy or a quick result would replace a full one."""
    topology = detect_topology()
    start_s, start_other_s = time.monotonic(), _read_other_cpu_time_s()
    ceilings, clock_ghz = measure_ceilings(topology, quick)
    other_cpu_load = max(_read_other_cpu_time_s() - start_other_s, 0) / (time.monotonic() - start_s)
    machine = Machine(
        host=socket.gethostname(),
        kind=compute_node_kind(topology),
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
        quick=quick,
        topology=topology,
        peaks=compute_theoretical_peaks(topology, ceilings, clock_ghz, data_sheet or DataSheet()),
        ceilings=tuple(ceilings),
        other_cpu_load=other_cpu_load,
        warnings=tuple(_iterate_warnings(topology)),
    )
    cached = read_cached_machine(machine.kind)
    if machine.is_disturbed or (cached and quick and not cached.quick):
        return machine
    try:
        write_cached_machine(machine)
    except OSError as error:
        warning = f"The ceilings were not cached: {error}. Set XDG_CACHE_HOME to a writable directory."
        return msgspec.structs.replace(machine, warnings=(*machine.warnings, warning))
    return machine


def get_local_machine(print_status: Callable[[str], None] = lambda _: None, *, refresh: bool = False) -> Machine:
    """The cached ceilings for this kind of node, measured now if there are none. `refresh` discards the cached ones."""
    topology = detect_topology()
    kind = compute_node_kind(topology)
    if refresh:
        with contextlib.suppress(OSError):
            _get_cache_path(kind).unlink()
    elif cached := read_cached_machine(kind):
        return msgspec.structs.replace(cached, topology=topology)
    print_status("measuring this node's ceilings, which takes 5 seconds.")
    return measure_machine()


def read_cached_machine(kind: str) -> Machine | None:
    try:
        machine = read_machine(_get_cache_path(kind))
    except HpcauditError:
        return None
    # Version 0.2.0 also cached the ceilings of a busy node.
    return None if machine.is_disturbed else machine


def write_cached_machine(machine: Machine) -> None:
    path = _get_cache_path(machine.kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(machine))


def read_machine(path: Path) -> Machine:
    hint = "Make one with `hpcaudit machine --json > FILE` on a compute node."
    try:
        machine = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Machine, strict=False)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise HpcauditError(f"cannot read ceilings from {path}: {error}.\n{hint}") from error
    if machine.schema != MACHINE_SCHEMA:
        raise HpcauditError(f"{path} has format {machine.schema}, and this hpcaudit reads {MACHINE_SCHEMA}.\n{hint}")
    widest = compute_ceiling_name(64, machine.topology.vector_unit.bits, True, machine.topology.vector_unit)
    are_positive = all(ceiling.value > 0 and ceiling.threads > 0 for ceiling in machine.ceilings)
    if not (
        are_positive and machine.topology.cores and machine.find_ceilings(widest) and machine.find_ceilings("dram")
    ):
        raise HpcauditError(f"{path} needs cores, and the ceilings {widest} and dram, all above 0.\n{hint}")
    # A file that was edited by hand may have them in any order.
    return msgspec.structs.replace(
        machine, ceilings=tuple(sorted(machine.ceilings, key=lambda ceiling: -ceiling.threads))
    )


def _get_cache_path(kind: str) -> Path:
    return get_cache_directory() / "machines" / f"{kind}.json"


def _read_other_cpu_time_s() -> float:
    """The CPU time of everything on the node but this process, including the time that a hypervisor stole.

    A steady competitor lowers every trial equally, so the spread of the trials cannot reveal it.
    """
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split(maxsplit=9)[1:9])
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK") - time.process_time()


def _iterate_warnings(topology: Topology) -> Iterator[str]:
    if any(map(shutil.which, ("sbatch", "qsub", "bsub"))) and not any(map(os.environ.get, _JOB_VARIABLES)):
        yield "Measured outside a job. If this is a login node, measure a compute node: srun hpcaudit machine"
    if not topology.caches:
        yield "The system does not report its cache sizes, so only DRAM bandwidth was measured."
