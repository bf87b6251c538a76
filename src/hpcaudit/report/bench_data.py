"""A benchmark's results as rows: the values of its JSON document, and CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import msgspec

from hpcaudit.analysis.statistics import Estimate
from hpcaudit.bench.plan import WALL_METRIC
from hpcaudit.bench.summary import Benchmark, CaseResult, VariantResult
from hpcaudit.exporters.spreadsheet import escape_formula
from hpcaudit.model.formatting import escape_control_characters


def build_benchmark_document(benchmark: Benchmark) -> dict[str, Any]:
    warnings = [f"{case.title}: {text}".removeprefix(": ") for case in benchmark.cases for text in case.warnings]
    return {
        "schema": 1,
        "path": str(benchmark.path),
        "complete": benchmark.complete,
        "results": [_build_result_row(case, result) for case in benchmark.cases for result in case.results],
        "figure_results": [
            {"name": name, "unit": figure.unit, "higher_is_better": figure.higher_is_better}
            | _build_metric_fields(case, result, name, "mean", "low", "high")
            for case in benchmark.cases
            for name, figure in case.figures.items()
            for result in case.results
        ],
        "comparisons": [row for case in benchmark.cases for row in _list_comparisons(case, WALL_METRIC)],
        "figure_comparisons": [
            {"figure": name, **row}
            for case in benchmark.cases
            for name in case.figures
            for row in _list_comparisons(case, name)
        ],
        "settings": msgspec.to_builtins(benchmark.settings),
        "sessions": [msgspec.structs.asdict(session) for session in benchmark.sessions],
        "warnings": benchmark.warnings + warnings,
    }


def render_benchmark_csv(benchmark: Benchmark) -> str:
    """A row for each variant and metric."""
    names = list(dict.fromkeys(name for case in benchmark.cases for name in case.parameters))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            *("benchmark", "variant", "command", *(f"parameter_{name}" for name in names), "status", "runs", "metric"),
            *("unit", "mean", "low", "high", "ratio", "ratio_low", "ratio_high", "verdict"),
            *("user_s", "system_s", "peak_bytes"),
        ]
    )
    for case in benchmark.cases:
        units = {WALL_METRIC: "s"} | {name: figure.unit for name, figure in case.figures.items()}
        for result in case.results:
            identity = [case.benchmark, result.variant, result.command, *map(case.parameters.get, names)]
            for metric, unit in units.items():
                summary = result.measures.get(metric)
                row: list[object] = [*identity, _get_status(case, result), result.runs, metric, unit]
                row += (
                    [*unpack_estimate(summary.mean), *unpack_estimate(summary.ratio), summary.verdict]
                    if summary
                    else [None] * 7
                )
                writer.writerow(map(_escape_csv_cell, [*row, result.user_s, result.system_s, result.peak_bytes]))
    return text.getvalue()


def unpack_estimate(estimate: Estimate | None) -> tuple[float | None, float | None, float | None]:
    return (None, None, None) if estimate is None else (estimate.value, estimate.low, estimate.high)


def build_estimate_fields(estimate: Estimate | None, *keys: str) -> dict[str, float | None]:
    """`keys` name the value and the lower and upper bound of its confidence interval."""
    return dict(zip(keys, unpack_estimate(estimate), strict=True))


def _identify_variant(case: CaseResult, result: VariantResult) -> dict[str, Any]:
    return {
        "command": result.command,
        "benchmark": case.benchmark or None,
        "variant": result.variant,
        "parameters": case.parameters,
    }


def _get_status(case: CaseResult, result: VariantResult) -> str:
    return result.failure.kind if result.failure else "ok" if case.stopped_by else "unfinished"


def _build_metric_fields(case: CaseResult, result: VariantResult, metric: str, *mean_keys: str) -> dict[str, Any]:
    summary = result.measures.get(metric)
    return {
        **_identify_variant(case, result),
        "case": case.title,
        "status": _get_status(case, result),
        "is_baseline": result is case.results[0] and len(case.results) > 1,
        **build_estimate_fields(summary.mean if summary else None, *mean_keys),
        **build_estimate_fields(summary.ratio if summary else None, "ratio", "ratio_low", "ratio_high"),
        "verdict": summary and summary.verdict,
    }


def _build_result_row(case: CaseResult, result: VariantResult) -> dict[str, Any]:
    means = {metric: summary.mean for metric, summary in result.measures.items()}
    copied_keys = ("median_s", "min_s", "max_s", "user_s", "system_s", "peak_bytes", "warmup_runs", "compilers")
    return {
        **_build_metric_fields(case, result, WALL_METRIC, "mean_s", "low_s", "high_s"),
        "runs": result.runs,
        **{key: getattr(result, key) for key in copied_keys},
        "stopped_by": "failure" if result.failure else case.stopped_by,
        "figures": [
            {"name": name, "unit": figure.unit, "higher_is_better": figure.higher_is_better}
            | build_estimate_fields(means.get(name), "mean", "low", "high")
            for name, figure in case.figures.items()
        ],
        "error": result.failure and result.failure.reason,
        "error_output": result.failure and result.failure.output,
    }


def _list_comparisons(case: CaseResult, metric: str) -> Iterator[dict[str, Any]]:
    for result in case.results:
        if (summary := result.measures.get(metric)) and summary.verdict:
            yield {
                **_identify_variant(case, result),
                "baseline": case.results[0].command,
                **build_estimate_fields(summary.ratio, "ratio", "low", "high"),
                "verdict": summary.verdict,
            }


def _escape_csv_cell(value: object) -> object:
    return escape_formula(escape_control_characters(value)) if isinstance(value, str) else value
