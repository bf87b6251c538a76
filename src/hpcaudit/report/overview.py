"""The header of a run's report: its command, size and headline metrics."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime

from hpcaudit.analysis.rank_breakdown import build_rank_breakdown
from hpcaudit.model.audit import Overhead
from hpcaudit.model.formatting import (
    NOT_MEASURED,
    format_bytes,
    format_count,
    format_duration,
    format_percent,
    pluralise,
)
from hpcaudit.report.findings import describe_verdict
from hpcaudit.report.model import Report
from hpcaudit.report.plots.rank_bars import RankBars, build_rank_bars


@dataclass(frozen=True)
class Overview:
    caption: str
    headline: str
    metrics: list[tuple[str, str, str]]
    """The label, value and annotation of each headline metric."""
    rank_bars: RankBars | None
    alerts: list[str]


def build_overview(report: Report) -> Overview:
    run, start_unix_s = report.run, report.start_unix_s
    date = f" · {datetime.fromtimestamp(start_unix_s, UTC):%-d %B %Y}" if start_unix_s and report.is_native else ""
    alerts = (
        "" if run.complete else "Partial: some ranks, or the end of the run, were not recorded.",
        f"The program exited with code {run.exit_code}." if run.exit_code else "",
    )
    return Overview(
        caption=f"Performance {'audit' if report.audit else 'report'}{date}",
        headline=f"Imported from {report.source.tool}" if report.findings is None else describe_verdict(report),
        metrics=[] if run.elapsed_s is None else _list_metrics(report),
        rank_bars=build_rank_bars(build_rank_breakdown(report.selection), run.uses_mpi, describe_window(report)),
        alerts=list(filter(None, alerts)),
    )


def describe_run(report: Report) -> str:
    """One line, with only what the source of the data records."""
    run, source, peak_bytes = report.run, report.source, report.memory.peak_rank_bytes
    worker = "rank" if run.uses_mpi else "process"
    sizes = {"ranks": pluralise(run.ranks, worker), "threads": pluralise(run.threads, "thread")}
    shape = " x ".join(text for field, text in sizes.items() if field not in source.missing_fields)
    elapsed = f"in region {run.focus!r}" if run.focus else "elapsed"
    parts = (
        "" if report.is_native else f"read from {source.tool}",
        shape + (f" on {pluralise(run.nodes, 'node')}" if shape and run.nodes else ""),
        "" if run.elapsed_s is None else f"{format_duration(run.elapsed_s)} {elapsed}{_describe_averaging(report)}",
        f"peak memory {format_bytes(peak_bytes)} per {worker}" if peak_bytes else "",
        f"exit code {run.exit_code}" if run.exit_code else "",
    )
    return ", ".join(filter(None, parts))


def format_command(report: Report) -> str:
    return shlex.join(report.run.command) or report.run.path.name


def describe_window(report: Report) -> str:
    if report.run.focus:
        return "in the region"
    return "over the whole process" if report.run.window == "whole" else "from MPI_Init to MPI_Finalize"


def format_overhead(overhead: Overhead) -> tuple[str, str]:
    """The overhead as a percentage, and its confidence interval."""
    if overhead.low is None or overhead.high is None:
        return f"{overhead.ratio - 1:+.1%}", "too few runs for a confidence interval"
    return f"{overhead.ratio - 1:+.1%}", f"{overhead.low - 1:+.1%} to {overhead.high - 1:+.1%}"


def format_metric(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _describe_averaging(report: Report) -> str:
    return " on average" * (report.run.ranks > 1 and not report.run.uses_mpi)


def _list_metrics(report: Report) -> list[tuple[str, str, str]]:
    run, audit = report.run, report.audit
    shape = " \N{MULTIPLICATION SIGN} ".join(
        NOT_MEASURED if field in report.source.missing_fields else format_count(getattr(run, field))
        for field in ("ranks", "threads")
    )
    elapsed_label = (f"In region {run.focus}" if run.focus else "Elapsed") + _describe_averaging(report)
    metrics = (
        (elapsed_label, format_duration(run.elapsed_s), ""),
        audit
        and audit.plain_figure
        and ("Figure of merit", format_metric(audit.plain_figure.mean), audit.figure_unit or ""),
        (f"{'Ranks' if run.uses_mpi else 'Processes'} \N{MULTIPLICATION SIGN} threads", shape, ""),
        ("Nodes", format_count(run.nodes), ""),
        ("Parallel efficiency", format_percent(report.efficiency.parallel), ""),
        report.gpu and ("GPU efficiency", format_percent(report.gpu.efficiency.parallel), ""),
        ("Peak memory per rank", format_bytes(report.memory.peak_rank_bytes), ""),
        report.overhead and ("Profiling overhead", *format_overhead(report.overhead)),
    )
    return [metric for metric in metrics if metric]
