"""The rows that one process adds to a run's GPU tables and to its table of calls."""

import polars as pl

from hpcaudit.importers.rocprof.events import ProcessEvents
from hpcaudit.importers.rocprof.statistics import HIP_CALL_KINDS
from hpcaudit.model.gpu import list_collective_samples, sum_gpu_operations
from hpcaudit.model.tables import NO_LOCATION

DURATION_S = (pl.col("end_ns") - pl.col("start_ns")) / 1e9


def build_process_tables(
    events: ProcessEvents, rank: int, has_host: bool, phase_starts_ns: dict[str, int]
) -> dict[str, pl.DataFrame]:
    """Columns that are not measured are absent. `phase_starts_ns` has the start of each phase, in order."""
    launch_ns = pl.coalesce("launch_ns", "start_ns")
    work = events.work.with_columns(rank=rank, phase=get_phase(launch_ns, phase_starts_ns), location=NO_LOCATION)
    kind = pl.coalesce(
        *(pl.when(pl.col("call").str.contains(pattern)).then(pl.lit(kind)) for kind, pattern in HIP_CALL_KINDS.items()),
        pl.lit("other"),
    )
    calls = (
        events.calls.group_by("thread", "context", call="name", phase=get_phase(pl.col("start_ns"), phase_starts_ns))
        .agg(calls=pl.len(), time_s=DURATION_S.sum(), min_s=DURATION_S.min(), max_s=DURATION_S.max())
        .with_columns(rank=rank, group=pl.lit("HIP"), kind=kind, location=NO_LOCATION)
    )
    agents, used_devices = events.process.agents, set(work["device"].unique())
    # The files list every GPU of the host, even those that the process was not allowed to use.
    devices = [
        (rank, device, f"node {agent.node_id}" if has_host else None, agent.name or None)
        for device, agent in agents.items()
        if device in used_devices
    ]
    device_schema = {"rank": pl.Int32, "device": pl.Int32, "identity": pl.String, "name": pl.String}
    return {
        "gpu_work": sum_gpu_operations(work),
        "gpu_collective_samples": list_collective_samples(work),
        "gpu_devices": pl.DataFrame(devices, device_schema, orient="row"),
        "calls": calls,
    }


def get_phase(time_ns: pl.Expr, phase_starts_ns: dict[str, int]) -> pl.Expr:
    first_phase, *later_phases = phase_starts_ns
    conditions = (pl.when(time_ns >= phase_starts_ns[phase]).then(pl.lit(phase)) for phase in reversed(later_phases))
    return pl.coalesce(*conditions, pl.when(time_ns.is_not_null()).then(pl.lit(first_phase)))
