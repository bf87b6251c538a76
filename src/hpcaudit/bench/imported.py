"""Converts another tool's timings to a benchmark. Its commands were not interleaved, so the ratios are unpaired."""

from pathlib import Path
from statistics import median

import numpy as np

from hpcaudit.analysis.statistics import classify_ratio, estimate_mean, estimate_unpaired_ratio
from hpcaudit.bench.plan import WALL_METRIC, StoppingSettings
from hpcaudit.bench.summary import Benchmark, CaseResult, MetricSummary, VariantResult, clamp_lower_bound
from hpcaudit.execution.events import RunFailure
from hpcaudit.model.imported import ImportedBenchmark, TimedCase, TimedCommand


def convert_timings(timings: ImportedBenchmark, path: Path) -> Benchmark:
    warnings = list(timings.warnings)
    if any(len(case.commands) > 1 for case in timings.cases):
        warnings.append(
            f"{timings.tool} runs one command after another, so drift in the machine's speed biases the ratios."
        )
    return Benchmark(
        path, [_convert_case(case, timings.complete) for case in timings.cases], StoppingSettings(), [], warnings
    )


def _convert_case(case: TimedCase, complete: bool) -> CaseResult:
    results = [_convert_command(index, command, case.commands[0]) for index, command in enumerate(case.commands)]
    elapsed_s = sum(sum(command.times_s) for command in case.commands)
    return CaseResult(case.benchmark, case.parameters, {}, results, "runs" if complete else None, elapsed_s)


def _convert_command(index: int, command: TimedCommand, baseline: TimedCommand) -> VariantResult:
    if not any(command.times_s):
        return VariantResult(
            command.name, command.name, RunFailure(index, "failed", command.failure or "it has no valid time")
        )
    times_s = np.array(command.times_s)
    is_compared = index > 0 and any(baseline.times_s)
    ratio = estimate_unpaired_ratio(times_s, np.array(baseline.times_s)) if is_compared else None
    verdict = classify_ratio(ratio) if is_compared else None
    return VariantResult(
        command.name,
        command.name,
        runs=len(times_s),
        measures={
            WALL_METRIC: MetricSummary(clamp_lower_bound(estimate_mean(times_s), times_s), times_s, ratio, verdict)
        },
        median_s=median(command.times_s),
        min_s=min(command.times_s),
        max_s=max(command.times_s),
        user_s=command.user_s,
        system_s=command.system_s,
        peak_bytes=command.peak_bytes,
    )
