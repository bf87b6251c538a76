"""A benchmark's report, declared once for the terminal, JSON, HTML and Markdown."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console

from hpcaudit.analysis.statistics import Estimate, Verdict
from hpcaudit.bench.plan import StoppingSettings
from hpcaudit.bench.summary import Benchmark, CaseResult
from hpcaudit.execution.events import SessionStart
from hpcaudit.model.formatting import NOT_MEASURED, format_duration, pluralise
from hpcaudit.report.bench_data import build_benchmark_document
from hpcaudit.report.blocks import Block, JsonValue, Note, Properties
from hpcaudit.report.columns import BYTES, COUNT, FRACTION, SECONDS, TEXT
from hpcaudit.report.renderers.json.blocks import render_json_blocks
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.table import Cell, Column, Row, Style, Table, Unit

_MAX_HTML_ROWS = 2000
_FAILURE_DESCRIPTIONS = {
    "failed": "failed",
    "timed_out": "timed out",
    "build_failed": "could not be built",
    "wrong_answer": "printed a different result",
}
_VERDICT_RATINGS: dict[str | None, Style] = {"faster": "good", "slower": "poor"}


def build_benchmark_blocks(benchmark: Benchmark) -> Iterator[Block]:
    document = build_benchmark_document(benchmark)
    yield from (JsonValue(key, value) for key, value in document.items())
    # One column, because the terminal repeats only the first when it splits a wide table.
    name = Column("Variant" if any(case.benchmark for case in benchmark.cases) else "Command", _format_row_name, TEXT)
    comparison = [
        Column("Ratio [95% CI]", _build_ratio_cell, Unit("ratio"), "mean divided by the baseline's mean"),
        Column("Verdict", _build_verdict_cell, TEXT),
    ]
    wall_columns = [
        Column("Wall", "mean_s", SECONDS, "mean wall time"),
        _build_interval_column("mean_s", "low_s", "high_s"),
        *comparison,
        Column("User", "user_s", SECONDS, "mean CPU time in user mode"),
        Column("System", "system_s", SECONDS, "mean CPU time in the kernel"),
        Column("Memory", "peak_bytes", BYTES, "peak resident set size of any one process"),
        Column("Runs", "runs", COUNT, "excluding warm-up"),
    ]
    yield Table("results", "Wall time", document["results"], [name, *wall_columns], html_rows=_MAX_HTML_ROWS)
    figure_columns = [
        Column("Figure", "name", TEXT),
        Column("Mean", "mean", Unit("figure of merit", lambda mean: format_significant(mean, 4))),
        Column("Unit", "unit", TEXT),
        Column("Better", lambda row: "higher" if row["higher_is_better"] else "lower", TEXT),
        _build_interval_column("mean", "low", "high"),
    ]
    columns = [name, *figure_columns, *comparison]
    yield Table("figure_results", "Figures of merit", document["figure_results"], columns, html_rows=_MAX_HTML_ROWS)
    stop_reasons = {case.title or "Stopped": _describe_stop(case, benchmark.settings) for case in benchmark.cases}
    compilers = dict.fromkeys(name for row in document["results"] for name in row["compilers"])
    hosts = dict.fromkeys(map(_describe_host, benchmark.sessions))
    yield Properties(stop_reasons | {"Host": "; ".join(hosts), "Compilers": "; ".join(compilers)})
    for row in document["results"]:
        if row["error"]:
            yield Note(f"{_format_row_name(row)} {_FAILURE_DESCRIPTIONS[row['status']]}: {row['error']}", "error")
            yield from (Note(f"    {line}") for line in row["error_output"].expandtabs().splitlines())
    yield from (Note(f"Warning: {warning}", "warning") for warning in document["warnings"])


def print_benchmark(console: Console, benchmark: Benchmark) -> None:
    print_blocks(console, build_benchmark_blocks(benchmark))


def render_benchmark_json(benchmark: Benchmark, extra_values: Mapping[str, Any] | None = None) -> str:
    extra_blocks = (JsonValue(key, value) for key, value in (extra_values or {}).items())
    return render_json_blocks([*build_benchmark_blocks(benchmark), *extra_blocks], indent=2)


def format_ratio(ratio: Estimate | None) -> str:
    if ratio is None:
        return NOT_MEASURED
    if ratio.low is None or ratio.high is None:
        return format_significant(ratio.value)
    digits = 4 if ratio.relative_half_width < 0.01 else 3
    return "{} [{}, {}]".format(*(format_significant(value, digits) for value in (ratio.value, ratio.low, ratio.high)))


def format_verdict(verdict: Verdict | None, ratio: Estimate | None) -> str:
    if ratio is not None and verdict in ("faster", "slower"):
        return f"{format_significant(max(ratio.value, 1 / ratio.value))}x {verdict}"
    return verdict or ""


def format_significant(value: float, digits: int = 3) -> str:
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def _format_row_name(row: Row) -> str:
    return str(row["case"] if row["variant"] == row["benchmark"] else f"{row['case']} {row['variant']}".strip())


def _build_ratio_cell(row: Row) -> Cell:
    if row["ratio"] is None:
        return Cell("1", 1) if row["is_baseline"] else Cell(NOT_MEASURED)
    return Cell(format_ratio(Estimate(row["ratio"], row["ratio_low"], row["ratio_high"])), row["ratio"])


def _build_verdict_cell(row: Row) -> Cell:
    verdict = format_verdict(row["verdict"], row["ratio"] and Estimate(row["ratio"], None, None))
    text = _FAILURE_DESCRIPTIONS.get(row["status"]) or ("baseline" if row["is_baseline"] else verdict)
    return Cell(text, text, _VERDICT_RATINGS.get(row["verdict"], ""))


def _build_interval_column(mean_key: str, low_key: str, high_key: str) -> Column:
    def build_cell(row: Row) -> Cell:
        if row[low_key] is None or row[high_key] is None or not row[mean_key]:
            return Cell(NOT_MEASURED)
        below, above = (abs(row[key] / row[mean_key] - 1) for key in (low_key, high_key))
        return Cell(f"+-{above:.1%}" if f"{below:.1%}" == f"{above:.1%}" else f"-{100 * below:.1f}/+{above:.1%}", above)

    return Column("95% CI", build_cell, FRACTION, "confidence interval of the mean, relative to the mean")


def _describe_stop(case: CaseResult, settings: StoppingSettings) -> str:
    precision, elapsed = f"{settings.precision * 100:g}%", format_duration(case.elapsed_s)
    reason = {
        "precision": f"reached {precision} precision in {elapsed}",
        "budget": f"used up the time budget of {format_duration(settings.budget_s)} before reaching {precision}",
        "drift": f"after {elapsed}, because drift rather than the number of runs limits the precision",
        "runs": f"completed the requested runs in {elapsed}",
        "failure": "every variant failed",
        None: f"unfinished after {elapsed}" if case.elapsed_s else "not run yet",
    }[case.stopped_by]
    warmup_count = max(result.warmup_runs for result in case.results)
    warmup = f"; {pluralise(warmup_count, 'warm-up run')} excluded" * bool(warmup_count)
    has_failure = any(result.failure for result in case.results)
    return reason + warmup + "; outputs match" * (case.is_output_checked and not has_failure)


def _describe_host(session: SessionStart) -> str:
    revision = session.git_revision and f"git {session.git_revision[:10]}{' with changes' * bool(session.git_dirty)}"
    job = session.job_id and f"job {session.job_id}"
    return ", ".join(filter(None, (session.host, f"{session.cpu} ({session.cpus} usable CPUs)", job, revision)))
