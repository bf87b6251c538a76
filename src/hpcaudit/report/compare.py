"""The report blocks of a comparison."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcaudit.analysis.comparison.changes import Change, ComparedMetric, Comparison
from hpcaudit.analysis.comparison.runs import NEGLIGIBLE_FRACTION
from hpcaudit.model.formatting import format_count, format_duration, format_percent, pluralise
from hpcaudit.report.bench import format_ratio, format_significant, format_verdict
from hpcaudit.report.bench_data import build_estimate_fields
from hpcaudit.report.blocks import Block, JsonValue, Note, Properties
from hpcaudit.report.columns import NAME, TEXT, format_source_line
from hpcaudit.report.table import Cell, Column, Row, Style, Table, Unit

_MAX_SUMMARY_ROWS = 12
# The header of the name column, by section. An imported file's sections are named by their headers.
_HEADERS = {
    "efficiency": "Efficiency",
    "functions": "Function",
    "mpi_sites": "MPI call site",
    "regions": "Region",
    "comparisons": "Benchmark",
}
_VERDICT_STYLES: dict[str, Style] = {"faster": "good", "better": "good", "slower": "poor", "worse": "poor"}
# The unit differs from row to row, so each cell is formatted by its own metric.
_METRIC_UNIT = Unit("the metric's unit")


def build_comparison_blocks(comparison: Comparison, breaches: list[str] | None = None) -> Iterator[Block]:
    yield from (JsonValue(key, value) for key, value in _build_document(comparison).items())
    yield from (JsonValue("warnings", comparison.warnings), JsonValue("breaches", breaches))
    has_repeats = min(len(comparison.before_paths), len(comparison.after_paths)) > 1
    summary = {"A": _describe_side(comparison.before_paths), "B": _describe_side(comparison.after_paths)}
    min_difference = 0.0
    for elapsed in comparison.sections.get("elapsed", ()):
        verdict = _format_verdict(vars(elapsed)).text if has_repeats else "noise unknown"
        times = f"{format_duration(elapsed.before)} -> {format_duration(elapsed.after)}"
        summary["Elapsed"] = f"{times}, ratio {format_ratio(elapsed.ratio)}: {verdict}"
        min_difference = NEGLIGIBLE_FRACTION * (elapsed.before or 0)
    yield Properties(summary)
    for section, changes in comparison.sections.items():
        if section != "elapsed" and changes:
            yield from _build_section_blocks(comparison, section, min_difference)
    yield from (Note(f"Warning: {warning}", "warning") for warning in comparison.warnings)
    if comparison.kind == "benchmarks":
        yield Note("A and B did not alternate, so a change in the machine shows as a change in the program.")
    elif comparison.kind == "figures":
        yield Note("Each side is one measurement, so the noise is unknown.")
    elif not has_repeats:
        yield Note("To distinguish changes from noise, give each side a directory of several runs.")


def _build_section_blocks(comparison: Comparison, section: str, min_difference: float) -> Iterator[Block]:
    changes, header = comparison.sections[section], _HEADERS.get(section, section)
    columns = [
        Column(header, lambda row: _format_name(row["metric"]), NAME),
        Column("A", _make_value_getter("before"), _METRIC_UNIT),
        Column("B", _make_value_getter("after"), _METRIC_UNIT),
    ]
    if comparison.kind != "benchmarks":
        columns.append(Column("Change", _format_difference, _METRIC_UNIT, "B minus A"))
    if comparison.kind == "runs":
        columns.append(Column("95% CI", _format_interval, _METRIC_UNIT, "confidence interval of the change"))
    else:
        description = "with its 95% confidence interval, if there are repeats"
        columns.append(Column("B / A", "ratio", Unit("ratio", format_ratio), description))
    if any(change.difference and change.difference.low is not None for change in changes):
        columns.append(Column("Verdict", _format_verdict, TEXT))

    def has_changed(row: Row) -> bool:
        return bool(row["difference"] and abs(row["difference"].value) > min_difference)

    is_breakdown = section != "efficiency" and not changes[0].metric.is_total
    key = f"figures.{section}" if comparison.kind == "figures" else section
    limits: dict[str, Any] = {"summary_rows": _MAX_SUMMARY_ROWS, "summary_filter": has_changed} if is_breakdown else {}
    yield Table(key, f"{header} changes", changes, columns, **limits)
    if is_breakdown and not has_changed(vars(changes[0])):
        yield Note("none above 1% of the elapsed time" if min_difference else "none", title=f"{header} changes")


def _build_document(comparison: Comparison) -> dict[str, Any]:
    """The JSON keys of each kind of comparison, as docs/compare.md lists them."""

    def build_row(change: Change, suffix: str = "") -> dict[str, Any]:
        labels = change.metric.labels or {"name": change.metric.name}
        row = {**labels, f"a{suffix}": change.before, f"b{suffix}": change.after, "verdict": change.verdict}
        row |= build_estimate_fields(change.difference, f"change{suffix}", f"low{suffix}", f"high{suffix}")
        return row | build_estimate_fields(change.ratio, "ratio", "low", "high") if change.metric.is_total else row

    sections = comparison.sections
    document: dict[str, Any] = {"kind": comparison.kind, "a": comparison.before_paths, "b": comparison.after_paths}
    if comparison.kind == "benchmarks":
        return document | {"comparisons": [*map(build_row, sections["comparisons"])]}
    if comparison.kind == "figures":
        changes = (change for changes in sections.values() for change in changes)
        return document | {
            "figures": [build_row(change) | {"ratio": change.ratio and change.ratio.value} for change in changes]
        }
    document |= {
        "elapsed": build_row(sections["elapsed"][0], "_s"),
        "efficiency": [*map(build_row, sections["efficiency"])],
    }
    return document | {
        section: [build_row(change, "_s") for change in sections[section]] if section in sections else None
        for section in ("functions", "mpi_sites", "regions")
    }


def _describe_side(paths: Sequence[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else f"{pluralise(len(paths), 'run')} in {paths[0].parent}"


def _format_name(metric: ComparedMetric) -> str:
    if "call" in (site := metric.labels):
        source_line = format_source_line(site["file"], site["line"])
        return f"{site['call']} in {site['function'] or '?'}" + f" ({source_line})" * bool(source_line)
    return metric.name.replace("_", " ").capitalize() if metric.unit == "fraction" else metric.name


def _format_value(value: float, metric: ComparedMetric, is_signed: bool = False) -> str:
    if metric.unit == "fraction":
        return f"{100 * value:+.1f}" if is_signed else format_percent(value)
    sign = "+" * (is_signed and value > 0)
    if metric.unit == "s":
        return sign + format_duration(value)
    is_event_count = "section" in metric.labels and not metric.unit.endswith("/s")
    return sign + (format_count(value) if is_event_count else f"{format_significant(value, 4)} {metric.unit}".strip())


def _make_value_getter(key: str) -> Callable[[Row], Cell | None]:
    return lambda row: None if row[key] is None else Cell(_format_value(row[key], row["metric"]), row[key])


def _format_difference(row: Row) -> Cell | None:
    difference = row["difference"]
    return (
        Cell(_format_value(difference.value, row["metric"], is_signed=True), difference.value) if difference else None
    )


def _format_interval(row: Row) -> Cell | None:
    if row["difference"].low is None:
        return None
    bounds = (
        _format_value(bound, row["metric"], is_signed=True) for bound in (row["difference"].low, row["difference"].high)
    )
    return Cell(f"[{', '.join(bounds)}]")


def _format_verdict(row: Row) -> Cell:
    return Cell(format_verdict(row["verdict"], row["ratio"]), row["verdict"], _VERDICT_STYLES.get(row["verdict"], ""))
