"""The output of DLB's TALP. Its times are nanoseconds, summed over CPUs."""

import re

import polars as pl

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile, divide_optional, scale_optional
from hpcaudit.importers.talp.documents import OPENMP_IDLE_KEYS, RegionRecord, read_document
from hpcaudit.model.imported import NOT_LISTED, OUTSIDE_MPI, ImportedRegion, Metrics
from hpcaudit.model.run import Run

_GLOBAL_REGIONS = ("Global", "Application", "MPI Execution")
# TALP prints efficiencies with two decimals.
_ROUNDING_ERROR = 0.0051
_MAX_EFFICIENCY_MISMATCH = 0.05


def read_talp_output(source: InputFile) -> Run:
    document = read_document(source)
    if document.version and not document.version.startswith("3"):
        source.add_warning(f"DLB {document.version} is not a known version. Its keys are read as those of DLB 3.")
    regions = {name: _parse_metrics(source, name, record) for name, record in document.regions.items()}
    elapsed_s = {name: time_ns / 1e9 for name, metrics in regions.items() if (time_ns := metrics.get("elapsedTime"))}
    if not elapsed_s:
        raise source.build_error("is TALP output without a timed region. Record with --talp-summary=pop-metrics.")
    global_name = next(
        (name for name in _GLOBAL_REGIONS if name in elapsed_s), max(elapsed_s, key=elapsed_s.__getitem__)
    )
    if global_name not in _GLOBAL_REGIONS:
        source.add_warning(f"The file has no region 'Global', so the report covers its longest one, '{global_name}'.")
    metrics, run = regions[global_name], RunBuilder(source, f"TALP {document.version}".strip())
    rank_count = _add_metadata(run, metrics)
    run.imported.efficiency = _compute_efficiency(metrics)
    run.imported.regions = [
        ImportedRegion(
            name,
            source.parse_count(region.get("numMeasurements"), "calls"),
            elapsed_s[name],
            _compute_efficiency(region),
        )
        for name, region in regions.items()
        if name != global_name and name in elapsed_s
    ]
    processes = [_parse_metrics(source, global_name, record) for record in document.processes.get(global_name, [])]
    by_rank = {round(process.get("rank") or 0): process for process in processes}
    if len(processes) == rank_count > 0 and sorted(by_rank) == list(range(rank_count)):
        for rank, process in sorted(by_rank.items()):
            _add_profile(run, rank, process.get("elapsedTime") or 0, process.get("mpiTime"))
    else:
        _add_profile(run, None, elapsed_s[global_name] * 1e9 * (rank_count or 1), metrics.get("mpiTime"))
    _add_gpus(run, metrics)
    if _is_hybrid(metrics):
        source.add_warning("These are TALP's efficiencies. It lacks the per-thread times that POP's hybrid ones need.")
    cpu_time_ns = elapsed_s[global_name] * 1e9 * (metrics.get("numCpus") or 0)
    fraction = divide_optional(metrics.get("usefulTime"), cpu_time_ns)
    if fraction is not None and fraction < (run.imported.efficiency["parallel"] or 0) - _MAX_EFFICIENCY_MISMATCH:
        source.add_warning(
            f"TALP's useful time is only {fraction:.0%} of the CPUs' time, which contradicts its efficiencies."
        )
    return run.build_run()


def _add_metadata(run: RunBuilder, metrics: Metrics) -> int:
    """Returns the MPI rank count, which is 0 if the program has no MPI or the file does not state it."""
    imported, is_count_known = run.imported, "numMpiRanks" in metrics
    rank_count = run.source.check_rank_count(round(metrics.get("numMpiRanks") or 0))
    run.add_ranks(range(rank_count or 1), rank_count > 0 or not is_count_known)
    if is_count_known:
        imported.threads = round((metrics.get("numCpus") or 0) / (rank_count or 1)) or None
    else:
        imported.missing_fields.add("ranks")
    if rank_count or (not is_count_known and "mpiLoadBalance" in metrics):
        imported.missing_fields.add("whole")
    imported.nodes = round(metrics.get("numNodes") or 0) or None
    imported.counters = {event: metrics[event] for event in ("cycles", "instructions") if metrics.get(event)}
    return rank_count


def _add_gpus(run: RunBuilder, metrics: Metrics) -> None:
    gpu_count = run.source.check_rank_count(round(metrics.get("numGpus") or 0), "GPUs")
    if not (gpu_count and metrics.get("gpuUsefulTime")) and not metrics.get("gpuParallelEfficiency"):
        return
    kernel_ns, copy_ns, max_ns, active_ns, elapsed_ns = map(
        metrics.get, ("gpuUsefulTime", "gpuCommunicationTime", "maxGpuUsefulTime", "maxGpuActiveTime", "elapsedTime")
    )
    mean_ns, runtime_ns = divide_optional(kernel_ns, gpu_count), metrics.get("gpuRuntimeTime") or 0
    host_ns = _sum_metrics(metrics, "usefulTime", *OPENMP_IDLE_KEYS)
    run.imported.gpu_efficiency = {
        "offload": _refine_ratio(metrics.get("deviceOffloadEfficiency"), host_ns, host_ns + runtime_ns),
        "parallel": _refine_ratio(metrics.get("gpuParallelEfficiency"), mean_ns, elapsed_ns),
        "load_balance": _refine_ratio(metrics.get("gpuLoadBalance"), mean_ns, max_ns),
        "communication": _refine_ratio(metrics.get("gpuCommunicationEfficiency"), max_ns, active_ns),
        "orchestration": _refine_ratio(metrics.get("gpuOrchestrationEfficiency"), active_ns, elapsed_ns),
        "elapsed_s": scale_optional(elapsed_ns, 1e-9),
    }
    # The sums are divided evenly over the devices, so that each device counts as used.
    devices = pl.DataFrame({"device": range(gpu_count or 1)})
    for kind, name, time_ns in (("kernel", "(all kernels)", kernel_ns), ("copy", None, copy_ns)):
        time_s = pl.lit(scale_optional(divide_optional(time_ns, gpu_count), 1e-9))
        run.add_frame("gpu_work", devices.with_columns(rank=0, kind=pl.lit(kind), name=pl.lit(name), time_s=time_s))


def _add_profile(run: RunBuilder, rank: int | None, elapsed_ns: float, mpi_ns: float | None) -> None:
    if mpi_ns is None or mpi_ns > elapsed_ns:
        run.add_row("profile", rank=rank, name=NOT_LISTED, group="ETC", self_s=elapsed_ns / 1e9)
        return
    run.add_row("profile", rank=rank, name=OUTSIDE_MPI, group="USER", self_s=(elapsed_ns - mpi_ns) / 1e9)
    if mpi_ns:
        run.add_row("profile", rank=rank, name="(MPI)", group="MPI", self_s=mpi_ns / 1e9)


def _parse_metrics(source: InputFile, region: str, record: RegionRecord) -> Metrics:
    metrics = {
        key: source.parse_metric(value, f"{key} of {region}")
        for key, value in record.items()
        if isinstance(value, str | int | float)
        and re.match("num|omp|mpi|gpu|m..Mpi|maxGpu|.*(Time|Efficiency)$|cycles|instr|rank", key)
    }
    for key, value in metrics.items():
        if re.search("Efficiency|LoadBalance", key) and value is not None:
            # A spreadsheet may show the fraction as a percentage.
            metrics[key] = value = value / 100 if str(record[key]).endswith("%") else value
            if value > 1 + _ROUNDING_ERROR:
                source.mark_invalid(f"{key} of {region} ({value:g})")
                metrics[key] = None
    return metrics


def _is_hybrid(metrics: Metrics) -> bool:
    has_threads = "numMpiRanks" in metrics and (metrics.get("numCpus") or 0) > (metrics["numMpiRanks"] or 1)
    return has_threads or (metrics.get("ompParallelEfficiency") or 1) < 1


def _sum_metrics(metrics: Metrics, *keys: str) -> float:
    return sum(metrics.get(key) or 0 for key in keys)


def _refine_ratio(printed: float | None, numerator: float | None, denominator: float | None) -> float | None:
    """Prefers the exact ratio where it rounds to `printed`. It may not, since TALP's model differs between versions."""
    exact = divide_optional(numerator, denominator)
    if printed is None or exact is None or abs(exact - printed) > _ROUNDING_ERROR:
        return printed
    return min(exact, 1)


def _compute_efficiency(metrics: Metrics) -> Metrics:
    elapsed_ns, cpu_count = _sum_metrics(metrics, "elapsedTime"), metrics.get("numCpus") or 1
    # The time outside MPI: its mean, and its maximum over processes and over nodes.
    mean_ns = elapsed_ns - _sum_metrics(metrics, "mpiTime", "mpiWorkerIdleTime") / cpu_count
    process_ns, node_ns = (elapsed_ns - _sum_metrics(metrics, key) for key in ("minMpiNormdProc", "minMpiNormdNode"))
    active_ns = _sum_metrics(metrics, "usefulTime", "mpiTime", "gpuRuntimeTime", *OPENMP_IDLE_KEYS)
    mpi = {
        "parallel": _refine_ratio(metrics.get("mpiParallelEfficiency"), mean_ns, elapsed_ns),
        "load_balance": _refine_ratio(metrics.get("mpiLoadBalance"), mean_ns, process_ns),
        "communication": _refine_ratio(metrics.get("mpiCommunicationEfficiency"), process_ns, elapsed_ns),
    }
    efficiency = {
        **({} if _is_hybrid(metrics) else mpi),
        "parallel": _refine_ratio(metrics.get("parallelEfficiency"), metrics.get("usefulTime"), active_ns),
        "load_balance_within_nodes": _refine_ratio(metrics.get("mpiLoadBalanceIn"), node_ns, process_ns),
        "load_balance_between_nodes": _refine_ratio(metrics.get("mpiLoadBalanceOut"), mean_ns, node_ns),
        "elapsed_s": elapsed_ns / 1e9,
        "useful_s": scale_optional(metrics.get("usefulTime"), 1e-9),
    }
    if metrics.get("numMpiRanks") != 0:
        efficiency |= {f"mpi.{name}": value for name, value in mpi.items()}
    if _is_hybrid(metrics):
        efficiency["openmp.parallel"] = metrics.get("ompParallelEfficiency")
        efficiency["openmp.load_balance"] = metrics.get("ompLoadBalance")
    return efficiency
