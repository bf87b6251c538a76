"""Combines an audit's runs into one result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.analysis.scaling import Scaling, analyse_scaling
from hpcaudit.analysis.statistics import estimate_mean
from hpcaudit.audit.environment import read_environment
from hpcaudit.audit.history import AuditHistory
from hpcaudit.audit.plan import FIGURE_NAME, AuditStep
from hpcaudit.audit.runs import AuditRuns
from hpcaudit.bench.samples import detect_warmup_length
from hpcaudit.model.audit import MAX_OVERHEAD_RATIO, AuditMetadata, Overhead, RunSeries
from hpcaudit.model.formatting import pluralise


@dataclass(frozen=True)
class AuditResult:
    analysis: RunAnalysis
    """Of a representative run at the largest rank count, with the trace and the warnings of the whole audit."""
    overhead: Overhead | None
    metadata: AuditMetadata
    scaling: Scaling | None


def analyse_audit(runs: AuditRuns) -> AuditResult:
    history, profiled = runs.history, runs.profiled_steps
    traced = runs.find_step("traced", history.plan.max_ranks)
    representative_trace = None if history.prefers_reduced_rate else runs.find_representative_trace(profiled)
    analysis = runs.analyse_run(representative_trace or runs.select_median_step(profiled))
    warnings = [*_list_overhead_warnings(history, analysis), *_list_missing_run_warnings(history)]
    if traced and not representative_trace:
        warnings.append(
            f"The traced run took {runs.compute_slowdown(traced, profiled):.2f} times as long as the median run. "
            "Only the wait states and the timeline come from it."
        )
    if runs.what_if and not traced:
        runs.analyse_run(runs.most_detailed_step)  # raises the error that what-if scenarios need a trace
    scaling = _analyse_audit_scaling(runs)
    analysis = replace(
        analysis,
        run=replace(analysis.run, path=history.directory),
        trace=runs.analyse_run(traced).trace if traced else None,
        warnings=[*warnings, *analysis.warnings, *(scaling.warnings if scaling else ())],
    )
    overhead = history.estimate_overhead(history.prefers_reduced_rate)
    return AuditResult(analysis, overhead, _build_audit_metadata(runs, traced, scaling), scaling)


def _analyse_audit_scaling(runs: AuditRuns) -> Scaling | None:
    summaries = runs.build_scaling_summaries() if len(runs.group_steps_by_size()) > 1 else []
    if len({(summary.ranks, summary.threads) for summary in summaries if summary.complete}) < 2:
        return None
    return analyse_scaling(summaries, runs.history.plan.weak)


def _build_audit_metadata(runs: AuditRuns, traced: AuditStep | None, scaling: Scaling | None) -> AuditMetadata:
    history = runs.history
    plan, is_reduced_rate = history.plan, history.prefers_reduced_rate
    baseline = history.list_completed_steps("plain", plan.max_ranks, is_reduced_rate)
    groups = [[history.timings[step] for step in steps] for steps in (baseline, runs.profiled_steps)]
    baseline_s, profiled_s = (_summarise_series([timing.wall_s for timing in timings]) for timings in groups)
    figure = plan.figures.get(FIGURE_NAME)
    baseline_figure, profiled_figure = (
        _summarise_series([fmean(timing.figures[FIGURE_NAME]) for timing in timings], figure.higher_is_better)
        if figure
        else None
        for timings in groups
    )
    profiled_runs = [runs.load_run(step) for steps in runs.group_steps_by_size() for step in steps] if scaling else []
    smallest_runs, largest_runs = (
        [run for run in profiled_runs if scaling and run.path in scaling.sizes[end].paths] for end in (0, -1)
    )
    return AuditMetadata(
        path=history.directory,
        complete=not history.list_pending_steps(),
        runs=sum(step.run_count for step in history.timings),
        sample_hz=plan.reduced_sample_hz if is_reduced_rate else plan.sample_hz,
        plain_s=baseline_s,
        measured_s=profiled_s,
        traced_s=history.timings[traced].wall_s if traced else None,
        figure_unit=figure.unit if figure else None,
        plain_figure=baseline_figure,
        measured_figure=profiled_figure,
        figure_overhead=history.estimate_figure_overhead(is_reduced_rate),
        setting=_describe_provenance(history),
        environment=read_environment(history.directory),
        smallest_runs=smallest_runs,
        largest_runs=largest_runs,
    )


def _summarise_series(values: list[float], higher_is_better: bool = False) -> RunSeries | None:
    if not values:
        return None
    array = np.array(values)
    mean = estimate_mean(array[detect_warmup_length(-array if higher_is_better else array) :])
    return RunSeries(values, mean.value, mean.low, mean.high)


def _describe_provenance(history: AuditHistory) -> dict[str, str]:
    if not history.sessions:
        return {}
    session = history.sessions[-1]
    provenance = {
        "Started": history.sessions[0].started,
        "Standard input": history.plan.input,
        "Launched from": f"{session.host}: {session.cpu}, {pluralise(session.cpus, 'CPU')}, Linux {session.kernel}",
        "Job": session.job_id,
        "Compiler": history.program and "; ".join(history.program.compilers),
        "Git revision": session.git_revision
        and session.git_revision[:12] + (", with changes" if session.git_dirty else ""),
    }
    return {label: text for label, text in provenance.items() if text}


def _list_overhead_warnings(history: AuditHistory, analysis: RunAnalysis) -> Iterator[str]:
    plan, full_rate, is_reduced_rate = history.plan, history.estimate_overhead(), history.prefers_reduced_rate
    if full_rate and is_reduced_rate:
        yield (
            f"The profiling overhead was {full_rate.ratio - 1:.1%}, so the audit reduced the sampling rate "
            f"from {plan.sample_hz} Hz to {plan.reduced_sample_hz} Hz."
        )
    overhead = history.estimate_overhead(is_reduced_rate)
    if overhead and overhead.ratio > MAX_OVERHEAD_RATIO:
        if (overhead.low or 0) <= 1:
            yield f"Profiled runs took {overhead.ratio - 1:.1%} longer, but that may be noise. Raise --runs to check."
            return
        did_not_help = history.estimate_overhead(is_reduced_rate=True) and not is_reduced_rate
        yield (
            f"Timing {analysis.functions['calls'].sum():,} calls and sampling added {overhead.ratio - 1:.1%} of "
            f"overhead; the metrics may be off by as much."
        ) + " A lower sampling rate did not help." * bool(did_not_help)


def _list_missing_run_warnings(history: AuditHistory) -> Iterator[str]:
    for step, failure in history.failures.items():
        if failure.kind != "timed_out":
            ranks = f" with {pluralise(step.ranks, 'rank')}" if step.ranks else ""
            yield f"The {step.label} run{ranks} failed: {failure.reason}. {failure.output.rpartition('\n')[2]}".strip()
    if pending := history.list_pending_steps():
        run_count = pluralise(sum(step.run_count for step in pending), "planned run")
        yield f"The audit is missing {run_count}. Complete it with `hpcaudit audit --resume DIR`."
    if len(history.plan.sizes) > 1 and len({step.ranks for step in history.timings}) < 2:
        yield "Only one rank count has run, so there is no scaling table."
    if len({session.host for session in history.sessions}) > 1:
        yield "The audit was resumed on another host, so its runs may not be comparable."
