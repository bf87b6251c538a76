"""How the run was measured: the data's source, an audit's repeated runs, and what was not measured."""

from collections.abc import Callable, Iterator

import hpcaudit
from hpcaudit.model.audit import RunSeries
from hpcaudit.model.formatting import NOT_MEASURED, format_duration, pluralise
from hpcaudit.report.blocks import Block, JsonValue, Plot, Properties, select_fields
from hpcaudit.report.model import Report
from hpcaudit.report.overview import format_metric, format_overhead
from hpcaudit.report.plots.run_times import build_run_time_plot
from hpcaudit.report.sections import Section

_PROBE_METHOD = (
    "A preloaded library timed the MPI, OpenMP and I/O calls. All other time is attributed by stack sampling, "
    "so short times are approximate."
)
_NO_OVERHEAD = "Not measured in a single run. `hpcaudit audit` compares profiled runs with baseline runs."


def build_blocks(report: Report) -> Iterator[Block]:
    source, audit = report.source, report.audit
    yield JsonValue("run", vars(report.run) | dict.fromkeys(source.missing_fields & {"ranks", "threads"}))
    yield JsonValue("source", None if report.is_native else {"tool": source.tool, "estimated": source.estimated})
    yield JsonValue("not_measured", report.not_measured)
    yield JsonValue("overhead", report.overhead)
    yield JsonValue("audit", select_fields(audit, exclude=("smallest_runs", "largest_runs")))
    yield Plot("run_times", lambda: build_run_time_plot(audit))
    yield from build_audit_blocks(report)
    items = {
        "Source": None if report.is_native else f"{report.run.path.name}, read as {source.tool}",
        "Estimates": ", ".join(source.estimated),
        "Method": _PROBE_METHOD * report.is_native,
        "Profiling overhead": _NO_OVERHEAD * (report.is_native and not audit),
        **{f"No {key.replace('_', ' ')}": reason for key, reason in report.not_measured.items()},
        **(audit.setting | audit.environment if audit else {}),
        "Report": f"hpcaudit {hpcaudit.__version__}. A dash marks a value that was not measured.",
    }
    yield Properties(items, is_detail=True)


def build_audit_blocks(report: Report) -> Iterator[Block]:
    if not (audit := report.audit):
        return

    def describe_runs(times_s: RunSeries | None, figures: RunSeries | None) -> str:
        if times_s is None:
            return NOT_MEASURED
        text = f"{_format_mean(times_s, format_duration)} in {pluralise(len(times_s.values), 'run')}"
        return text + (
            f"; figure of merit {_format_mean(figures, format_metric, audit.figure_unit)}" if figures else ""
        )

    overheads = {"wall time": report.overhead, "figure of merit": audit.figure_overhead}
    items = {
        "Baseline": describe_runs(audit.plain_s, audit.plain_figure),
        "Profiled": f"{describe_runs(audit.measured_s, audit.measured_figure)}; sampled at {audit.sample_hz} Hz",
        "Profiling overhead": "; ".join(
            "{} ({}) by {}".format(*format_overhead(overhead), name) for name, overhead in overheads.items() if overhead
        ),
        "Traced": None if audit.traced_s is None else f"{format_duration(audit.traced_s)} in 1 run",
    }
    yield Properties(items, "Audit", "wall times including the launcher, with 95% confidence intervals")


def _format_mean(series: RunSeries, format_value: Callable[[float], str], unit: str | None = None) -> str:
    text = f"{format_value(series.mean)} {unit or ''}".strip()
    if series.low is None or series.high is None or not series.mean:
        return text
    return f"{text} ± {(series.high - series.low) / 2 / abs(series.mean):.1%}"


SECTION = Section("method", "Methodology", 140, build_blocks, {"verdict": build_audit_blocks})
