"""Runs a program twice, profiled for its times and then instrumented for its FLOPs and bytes, and joins the results."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import llvmlite.binding as llvm
import msgspec
import polars as pl

from hpcaudit.errors import HpcauditError, SignalInterrupt
from hpcaudit.execution.process import FOREGROUND, ProcessResult, RunOptions
from hpcaudit.execution.recording import profile_command
from hpcaudit.execution.runner import run_process
from hpcaudit.execution.settings import ProbeSettings
from hpcaudit.model.machine import DISTURBED_WARNING, Machine
from hpcaudit.model.roofline import ROOFLINE_FILE, Point, Roofline, number_points
from hpcaudit.model.run import Run
from hpcaudit.roofline.ceilings.remote import get_program_machine
from hpcaudit.roofline.concurrency import Concurrency
from hpcaudit.roofline.counting.results import CacheModel, FunctionCounts, FunctionRange
from hpcaudit.roofline.hardware_events import get_hardware_events
from hpcaudit.roofline.hot_code import (
    SAMPLE_HZ,
    HotFunction,
    find_hot_functions,
    place_all_functions,
    place_function,
    select_user_samples,
)
from hpcaudit.roofline.regions import iterate_region_points
from hpcaudit.roofline.repeatability import describe_work_mismatch
from hpcaudit.roofline.replayed_input import ReplayedInput
from hpcaudit.storage.run_directory import open_run

CAN_COUNT = platform.machine() == "x86_64"
# Bursts of the cache model would miss much of a run that is shorter than this.
_SHORT_RUN_S = 0.2


class ProgramFailedError(HpcauditError):
    def __init__(self, result: ProcessResult, directory: Path) -> None:
        super().__init__(
            f"the program ended with exit code {result.exit_code}, so it was not run again. Its profile is in "
            f"{directory}."
        )
        self.result = result


@dataclass(frozen=True)
class RooflineOptions:
    machine: Machine | None = None
    once: bool = False
    full_cache_model: bool = False
    replay_input: bool = False
    """Replay stdin for the counting run. This replaces file descriptor 0, and drains it if it is a pipe."""
    print_status: Callable[[str], None] = lambda _: None
    run_options: RunOptions = FOREGROUND
    """For both runs. A timeout covers them together."""


@dataclass(frozen=True)
class _CountingResult:
    functions: list[HotFunction]
    counts: dict[FunctionRange | None, FunctionCounts] = field(default_factory=dict)
    elapsed_s: float | None = None
    warnings: list[str] = field(default_factory=list)


def record_roofline(command: Sequence[str], directory: Path, options: RooflineOptions) -> Roofline:
    """Fills the empty `directory`, which is then also a run that `report` reads."""
    will_count = CAN_COUNT and not options.once
    if will_count:
        options.print_status("the program runs twice: profiled for its times, then instrumented to count its work.")
    microarchitecture = options.machine.topology.microarchitecture if options.machine else llvm.get_host_cpu_name()
    settings = ProbeSettings(sample_hz=SAMPLE_HZ, events=get_hardware_events(microarchitecture).names)
    stdin = ReplayedInput(directory, will_count and options.replay_input)
    profiled = profile_command(command, directory, settings, options.run_options)
    if profiled.interrupt_signal:
        raise SignalInterrupt(profiled.interrupt_signal)
    if profiled.exit_code:
        raise ProgramFailedError(profiled, directory)
    if timeout_s := options.run_options.timeout_s:
        options = replace(options, run_options=replace(options.run_options, timeout_s=timeout_s - profiled.wall_s))

    run = open_run(directory)
    samples = select_user_samples(run)
    machine = options.machine or get_program_machine(run, options.run_options, options.print_status)
    if will_count:
        model = _configure_cache_model(run, machine, options.full_cache_model)
        counting = _run_counting(run, samples, model, stdin, options)
    else:
        counting = _CountingResult(find_hot_functions(samples, None))
    result = _build_roofline(run, samples, counting, machine, profiled.wall_s)
    if not options.machine and _find_max_roof_fraction(result) > 1:
        options.print_status("a point is above its roof, so the ceilings are measured again.")
        machine = get_program_machine(run, options.run_options, options.print_status, refresh=True)
        # Interference can only lower a ceiling, so the higher measurement is the better one.
        result = min(
            _build_roofline(run, samples, counting, machine, profiled.wall_s), result, key=_find_max_roof_fraction
        )
    (directory / ROOFLINE_FILE).write_bytes(msgspec.json.encode(result))
    return result


def _build_roofline(
    run: Run, samples: pl.DataFrame, counting: _CountingResult, machine: Machine, elapsed_s: float
) -> Roofline:
    concurrency, functions, counts = Concurrency(run, machine), counting.functions, counting.counts
    points = [place_function(function, counts.get(function.code), machine, concurrency) for function in functions]
    points += iterate_region_points(run, machine)
    works = ((function, counts[function.code].work) for function in functions if function.code in counts)
    counted = [(function, work) for function, work in works if work.flops_source]
    covered_s = sum(function.sampled_s for function, _ in counted)
    warnings = [*run.warnings, *counting.warnings, *_iterate_machine_warnings(points, machine)]
    if counting.elapsed_s is None and not counting.warnings and not any(point.flops for point in points):
        warnings.append("FLOPs are unknown: there was no counting run, no hardware counter and no declared work.")
    return Roofline(
        command=tuple(run.command),
        elapsed_s=elapsed_s,
        counting_elapsed_s=counting.elapsed_s,
        covered_share=covered_s and covered_s / float(samples["self_s"].sum()),
        roofline=tuple(sorted(points, key=lambda point: -(point.time_s or 0))),
        together=place_all_functions(counted, machine, concurrency, elapsed_s),
        machine=machine,
        warnings=tuple(warnings),
    )


def _find_max_roof_fraction(result: Roofline) -> float:
    """Declared work is ignored: its bytes may come from a cache, which no measurement of DRAM would explain."""
    points = number_points(result.roofline, result.together).values()
    return max(
        (point.roof_share or 0 for point in points if "declared" not in (point.flops_source, point.bytes_source)),
        default=0,
    )


def _run_counting(
    run: Run, samples: pl.DataFrame, model: CacheModel, stdin: ReplayedInput, options: RooflineOptions
) -> _CountingResult:
    from hpcaudit.roofline.counting.run import CountingRun  # its decoder is installed on x86-64 only

    counting_run = CountingRun(run.path / "counting")
    functions = find_hot_functions(samples, counting_run.find_function_range)
    process_counts = {function.code: function.process_count for function in functions if function.code}
    if not process_counts:
        return _CountingResult(functions, warnings=["No function was hot enough to count. Give the program more work."])
    environment = counting_run.prepare(process_counts, model, run.command)
    log_path = counting_run.directory / "output.txt"
    options.print_status(f"counting in a second run; its output goes to {os.path.relpath(log_path)}")
    input_file = options.run_options.input_file or stdin.rewind()
    result = run_process(
        run.command, environment, replace(options.run_options, input_file=input_file, output_file=log_path)
    )
    if result.interrupt_signal:
        raise SignalInterrupt(result.interrupt_signal)
    raw_counts = counting_run.read_counts()
    counts: dict[FunctionRange | None, FunctionCounts] = {
        code: counting_run.get_function_counts(code, raw_counts, count) for code, count in process_counts.items()
    }
    counted_functions = [
        function
        for function in functions
        if function.code in counts and counts[function.code].work.l1_bytes is not None
    ]
    if result.timed_out:
        problem = "exceeded the time budget"
    elif result.exit_code:
        problem = f"ended with exit code {result.exit_code}"
    else:
        problem = describe_work_mismatch(run, samples, counted_functions, raw_counts.user_times_s, model.is_continuous)
    if problem:
        warning = f"The counting run {problem}, so its counts are not used. "
        warning += f"The program must do the same work in both runs; see {log_path}."
        return _CountingResult(functions, {}, result.wall_s, [warning])
    return _CountingResult(
        functions, counts, result.wall_s, [f"{name} is corrupt." for name in raw_counts.corrupt_files]
    )


def _configure_cache_model(run: Run, machine: Machine, is_continuous: bool) -> CacheModel:
    """The last two levels hold different lines on server processors. Ranks that share a cache get equal parts."""
    caches = machine.topology.caches
    if not caches:
        return CacheModel(0, {}, is_continuous)
    instances = caches[-1].instances
    capacity_bytes = sum(cache.compute_reachable_bytes(instances[0]) for cache in caches[-2:])
    # Processes that ran one after another did not share it.
    per_host = (
        run.get_table("ranks")
        .group_by("host")
        .agg(concurrent_count=pl.sum("elapsed_s") / pl.max("elapsed_s"), longest_s=pl.max("elapsed_s"))
    )
    concurrent_count, longest_s = per_host.select(pl.max("concurrent_count", "longest_s")).collect().row(0)
    processes_per_cache = min(concurrent_count, machine.topology.usable_cores) / len(instances)
    cache_of_cpu = {cpu: index for index, cpus in enumerate(instances) for cpu in cpus}
    return CacheModel(
        capacity_bytes / max(1, processes_per_cache), cache_of_cpu, is_continuous or longest_s < _SHORT_RUN_S
    )


def _iterate_machine_warnings(points: list[Point], machine: Machine) -> Iterator[str]:
    topology = machine.topology
    measured_cpus = sum(len(core.cpus) for core in topology.cores[: topology.usable_cores])
    if (threads := max((point.threads or 0 for point in points), default=0)) > measured_cpus:
        yield (
            f"The program ran {threads} threads on a node, but the ceilings are those of {measured_cpus}. "
            "Measure them with `hpcaudit machine --json` on as many CPUs, and give the file to --machine."
        )
    if machine.is_disturbed:
        yield DISTURBED_WARNING
