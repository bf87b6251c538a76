"""The report blocks of the `machine` command."""

from collections.abc import Iterable, Iterator
from itertools import chain

from hpcaudit.model.formatting import NOT_MEASURED, format_bytes, pluralise
from hpcaudit.model.machine import DISTURBED_WARNING, Ceiling, Machine, compute_ceiling_name
from hpcaudit.report.blocks import Block, Note, Properties
from hpcaudit.report.columns import INDEX, NAME, TEXT
from hpcaudit.report.table import Column, Table, Unit

_STREAM_OPERATIONS = ("copy", "scale", "add", "triad")
_GPU_HEADERS = {
    "fp64_fma": "FP64",
    "fp32_fma": "FP32",
    "memory_copy": "Memory",
    "host_to_device": "From host",
    "device_to_host": "To host",
}


def format_rate(value: float | None) -> str:
    if value is None:
        return NOT_MEASURED
    if value < 0.1:
        return "0" if value == 0 else "<0.001" if value < 0.001 else f"{value:.2g}"
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _format_ceiling(ceiling: Ceiling) -> str:
    return f"{format_rate(ceiling.low)}-" * ceiling.is_noisy + format_rate(ceiling.value)


_CEILING = Unit("rate", _format_ceiling)
_THREADS = Column("Threads", "threads", INDEX)


def build_machine_blocks(machine: Machine) -> Iterator[Block]:
    yield from (_build_topology(machine), _build_peaks(machine), _build_compute_table(machine))
    yield from _build_bandwidth_tables(machine)
    gpu_rows = [
        {"device": gpu.device, "name": f"{gpu.name}, {format_bytes(gpu.memory_bytes)}"}
        | {ceiling.name: ceiling for ceiling in gpu.ceilings}
        for gpu in machine.gpus
    ]
    ceiling_columns = (Column(header, name, _CEILING) for name, header in _GPU_HEADERS.items())
    gpu_columns = [Column("GPU", "device", INDEX), *ceiling_columns, Column("Device", "name", NAME)]
    description = "GFLOP/s of FMA without tensor cores, and GB/s with pinned host memory"
    yield Table("gpus", "GPU ceilings", gpu_rows, gpu_columns, description)
    if any(ceiling.is_noisy for ceiling in chain(machine.ceilings, *(gpu.ceilings for gpu in machine.gpus))):
        yield Note("A range marks a noisy ceiling: from the lower quartile of its trials to the maximum.")
    yield from (Note(text, "warning") for text in (*machine.warnings, *[DISTURBED_WARNING] * machine.is_disturbed))


def _index_ceilings(machine: Machine, threads: int) -> dict[str, Ceiling]:
    return {ceiling.name: ceiling for ceiling in machine.ceilings if ceiling.threads == threads}


def _list_thread_counts(ceilings: Iterable[Ceiling]) -> list[int]:
    return sorted({ceiling.threads for ceiling in ceilings})


def _build_topology(machine: Machine) -> Properties:
    topology, unit = machine.topology, machine.topology.vector_unit
    counts = {
        "socket": topology.sockets,
        "NUMA node": len(topology.numa_nodes),
        "core": len(topology.cores),
        "hardware thread": sum(len(core.cpus) for core in topology.cores),
    }
    quota = "" if topology.cpu_quota is None else f"; the cgroup's quota is {topology.cpu_quota:g} CPUs"
    caches = [f"L{cache.level} {len(cache.instances)} x {cache.size_bytes // 1024:,} KiB" for cache in topology.caches]
    items = {
        "Processor": f"{topology.processor} ({topology.microarchitecture})",
        "Cores": ", ".join(pluralise(count, noun) for noun, count in counts.items()) + quota,
        "Vectors": f"{unit.name}, {unit.bits} bits, {'with' if unit.fma else 'without'} FMA",
        "Caches": ", ".join(caches) or NOT_MEASURED,
        "Memory": format_bytes(topology.memory_bytes),
    }
    return Properties(items, machine.host, "the part that this process may use")


def _build_peaks(machine: Machine) -> Properties:
    peaks = machine.peaks
    compute, dram = "unknown: enter --fma-units", "unknown: enter --memory-mts and --memory-channels"
    balance = f"{_format_balance(peaks.measured_balance_flops_per_byte)} measured"
    if peaks.fp64_gflops:
        compute = (
            f"{format_rate(peaks.fp64_gflops)} GFLOP/s FP64, {format_rate(peaks.fp32_gflops)} FP32, from "
            f"{peaks.ghz:.2f} GHz ({peaks.ghz_source}) and {peaks.fma_units:g} FMA units per core "
            f"({peaks.fma_units_source})"
        )
    if peaks.dram_gb_per_s:
        dram = f"{format_rate(peaks.dram_gb_per_s)} GB/s"
    if peaks.balance_flops_per_byte:
        balance = f"{_format_balance(peaks.balance_flops_per_byte)} in theory, {balance}"
    return Properties({"Compute": compute, "DRAM": dram, "Balance": balance}, "Theoretical peaks")


def _format_balance(flops_per_byte: float) -> str:
    return f"{format_rate(flops_per_byte)} FLOP/byte ({format_rate(8 * flops_per_byte)} per word)"


def _build_compute_table(machine: Machine) -> Table:
    unit = machine.topology.vector_unit
    thread_counts = _list_thread_counts(ceiling for ceiling in machine.ceilings if ceiling.unit == "GFLOP/s")
    headers = {
        f"FP{bits}, {pluralise(threads, 'thread')}": (bits, threads) for bits in (64, 32) for threads in thread_counts
    }
    rows = [
        {"name": f"{f'{width}-bit' if width else 'Scalar'} {'FMA' if fma else 'add, multiply'}"}
        | {
            header: _index_ceilings(machine, threads).get(compute_ceiling_name(bits, width, fma, unit))
            for header, (bits, threads) in headers.items()
        }
        for width in (512, 256, 128, 0)
        for fma in (True, False)
        if width <= unit.bits and (unit.fma or not fma)
    ]
    columns = [Column("Instructions", "name", TEXT), *(Column(header, header, _CEILING) for header in headers)]
    return Table("ceilings.compute", "Compute ceilings", rows, columns, "GFLOP/s")


def _build_bandwidth_tables(machine: Machine) -> Iterator[Table]:
    levels = [*(f"l{cache.level}" for cache in machine.topology.caches), "dram"]
    headers = {level: level.upper() for level in levels} | {
        f"dram_{name}": f"DRAM {name}" for name in ("load", "update", "triad")
    }
    level_rows = [
        {"threads": threads, **_index_ceilings(machine, threads)}
        for threads in _list_thread_counts(machine.find_ceilings("dram"))
    ]
    columns = [_THREADS, *(Column(header, name, _CEILING) for name, header in headers.items())]
    yield Table(
        "ceilings.bandwidth", "Bandwidth ceilings", level_rows, columns, "GB/s; a level shows its fastest kernel"
    )

    stream_rows = [
        {"stores": stores, "threads": threads}
        | {name: _index_ceilings(machine, threads).get(f"dram_{name}{suffix}") for name in _STREAM_OPERATIONS}
        for threads in _list_thread_counts(machine.find_ceilings("dram_copy"))
        for stores, suffix in (("Regular", ""), ("Non-temporal", "_nt"))
    ]
    columns = [
        Column("Stores", "stores", TEXT),
        _THREADS,
        *(Column(name.capitalize(), name, _CEILING) for name in _STREAM_OPERATIONS),
    ]
    yield Table("ceilings.stream", "STREAM", stream_rows, columns, "GB/s, without write-allocate traffic")

    # The names have the form numa_CORES_to_MEMORY_triad.
    numa_rows = [
        {"cores": parts[1], "memory": parts[3], "threads": ceiling.threads, "triad": ceiling}
        for ceiling in machine.ceilings
        if (parts := ceiling.name.split("_"))[0] == "numa"
    ]
    columns = [
        Column("Cores on node", "cores", INDEX),
        Column("Memory on node", "memory", INDEX),
        _THREADS,
        Column("Triad", "triad", _CEILING),
    ]
    yield Table("ceilings.numa", "NUMA placement", numa_rows, columns, "GB/s")
