"""The results of a benchmark, computed from its journal."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from hpcaudit.analysis.statistics import (
    Estimate,
    Values,
    Verdict,
    classify_ratio,
    compute_effective_sample_size,
    detect_drift,
    estimate_mean,
    estimate_paired_ratio,
)
from hpcaudit.bench.journal import BenchmarkHistory, read_history
from hpcaudit.bench.plan import WALL_METRIC, BenchmarkCase, StoppingSettings, format_case_title
from hpcaudit.bench.samples import CaseSamples
from hpcaudit.execution.events import RunFailure, SessionStart, StopReason
from hpcaudit.execution.journal import JOURNAL_NAME
from hpcaudit.execution.output_parsing import FigureOfMerit

_MIN_REPORTED_WIDENING = 1.5
_OUTLIER_FACTOR = 1.05


@dataclass(frozen=True)
class MetricSummary:
    """One variant's wall time or figure of merit. `ratio` is its mean over the baseline's; the baseline has none."""

    mean: Estimate
    rounds: Values
    ratio: Estimate | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class VariantResult:
    """A variant that failed, or has not yet run, has no `measures`."""

    variant: str
    command: str
    failure: RunFailure | None = None
    compilers: tuple[str, ...] = ()
    runs: int = 0
    warmup_runs: int = 0
    measures: dict[str, MetricSummary] = field(default_factory=dict)
    median_s: float | None = None
    min_s: float | None = None
    max_s: float | None = None
    user_s: float | None = None
    system_s: float | None = None
    peak_bytes: int | None = None


@dataclass(frozen=True)
class CaseResult:
    """`stopped_by` is None while the case is unfinished."""

    benchmark: str
    parameters: dict[str, str]
    figures: dict[str, FigureOfMerit]
    results: list[VariantResult]
    stopped_by: StopReason | None = None
    elapsed_s: float = 0.0
    is_output_checked: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return format_case_title(self.benchmark, self.parameters)


@dataclass(frozen=True)
class Benchmark:
    path: Path
    cases: list[CaseResult]
    settings: StoppingSettings
    sessions: list[SessionStart]
    warnings: list[str]

    @property
    def complete(self) -> bool:
        return all(case.stopped_by for case in self.cases)

    @property
    def failed(self) -> bool:
        return any(result.failure for case in self.cases for result in case.results)


def load_benchmark(directory: Path) -> Benchmark:
    return summarise_history(read_history(directory), directory)


def summarise_history(history: BenchmarkHistory, directory: Path) -> Benchmark:
    plan = history.plan
    cases = [
        summarise_case(case, history.samples.get(index) or CaseSamples(len(case.variants), case.figures), plan.settings)
        for index, case in enumerate(plan.cases)
    ]
    warnings = []
    if history.corrupt_line_number:
        warnings.append(
            f"{JOURNAL_NAME} is corrupt at line {history.corrupt_line_number}; later runs of that case are lost."
        )
    for key, label in (("host", "hosts"), ("git_revision", "git revisions")):
        if len(values := {str(getattr(session, key)) for session in history.case_sessions.values()}) > 1:
            warnings.append(f"The cases ran on different {label} ({', '.join(sorted(values))}); each case on one.")
    return Benchmark(directory, cases, plan.settings, history.sessions, warnings)


def summarise_case(case: BenchmarkCase, samples: CaseSamples, settings: StoppingSettings) -> CaseResult:
    steady = samples.list_steady_rounds(settings.warmup)
    results = [_summarise_variant(case, index, samples, steady, settings) for index in range(len(case.variants))]
    warnings = [
        f"{result.variant}: {warning}"
        for index, result in enumerate(results)
        if result.measures
        for warning in _list_warnings(index, result, samples, settings)
    ]
    is_output_checked = case.output_check is not None and bool(samples.rounds)
    return CaseResult(
        case.benchmark,
        case.parameters,
        case.figures,
        results,
        samples.stop_reason,
        samples.elapsed_s,
        is_output_checked,
        warnings,
    )


def _summarise_variant(
    case: BenchmarkCase, index: int, samples: CaseSamples, steady: list[int], settings: StoppingSettings
) -> VariantResult:
    variant = case.variants[index]
    compilers = samples.prepared[index].compilers if index in samples.prepared else ()
    if index in samples.failures or not steady:
        return VariantResult(variant.name, variant.command.text, samples.failures.get(index), compilers)
    measures = {}
    for metric in (WALL_METRIC, *case.figures):
        rounds = samples.get_series(index, metric)[steady]
        ratio, verdict = None, None
        if index > 0 and 0 not in samples.failures:
            ratio = estimate_paired_ratio(rounds, samples.get_series(0, metric)[steady])
            higher_is_better = metric != WALL_METRIC and case.figures[metric].higher_is_better
            verdict = classify_ratio(ratio, settings.equivalence_margin, higher_is_better)
        measures[metric] = MetricSummary(clamp_lower_bound(estimate_mean(rounds), rounds), rounds, ratio, verdict)
    runs = [run for round_index in steady for run in samples.rounds[round_index] if run.variant == index]
    wall_times_s = [run.wall_s for run in runs]
    return VariantResult(
        variant.name,
        variant.command.text,
        compilers=compilers,
        runs=len(runs),
        warmup_runs=sum(run.variant == index for round_runs in samples.rounds for run in round_runs) - len(runs),
        measures=measures,
        median_s=median(wall_times_s),
        min_s=min(wall_times_s),
        max_s=max(wall_times_s),
        user_s=fmean([run.user_s for run in runs]),
        system_s=fmean([run.system_s for run in runs]),
        peak_bytes=max(run.peak_bytes for run in runs),
    )


def clamp_lower_bound(mean: Estimate, rounds: Values) -> Estimate:
    return Estimate(mean.value, 0.0, mean.high) if mean.low is not None and mean.low < 0 <= rounds.min() else mean


def _list_warnings(
    index: int, result: VariantResult, samples: CaseSamples, settings: StoppingSettings
) -> Iterator[str]:
    for metric in samples.figures or [WALL_METRIC]:
        rounds, name = result.measures[metric].rounds, "the time" if metric == WALL_METRIC else metric
        widening = (len(rounds) / compute_effective_sample_size(rounds)) ** 0.5
        drift = detect_drift(rounds)
        if drift is not None and abs(drift) > settings.precision:
            yield f"{name} drifted by {drift:+.0%} during the runs. Trust ratios more than means."
        elif widening >= _MIN_REPORTED_WIDENING:
            yield f"autocorrelation widens the confidence interval of {name} by a factor of {widening:.1f}."
    wall = result.measures[WALL_METRIC].mean
    if wall.low is not None and result.median_s and wall.low > _OUTLIER_FACTOR * result.median_s:
        yield f"slow outliers raise the mean {wall.value / result.median_s - 1:.0%} above the median."
    if any(run.left_processes for runs in samples.rounds for run in runs if run.variant == index):
        yield "it left processes running. They were killed, and their time is not counted."
