"""A benchmark's results as a plot: one panel for each benchmark and metric."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcaudit.analysis.statistics import Estimate
from hpcaudit.bench.plan import WALL_METRIC, format_case_title
from hpcaudit.bench.summary import Benchmark, CaseResult
from hpcaudit.model.formatting import escape_control_characters

_MAX_PANELS = 60
_MAX_POINTS = 300
_MAX_LABEL_LENGTH = 44
_MARKERS = "osD^vP"


def plot_benchmark(benchmark: Benchmark, path: Path) -> None:
    panels = [(cases, metric) for cases in _group_sweeps(benchmark) for metric in (WALL_METRIC, *cases[0].figures)]
    shown = panels[:_MAX_PANELS]
    column_count = min(len(shown), 2)
    row_count = math.ceil(len(shown) / column_count)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(6.4 * column_count, 4 * row_count), layout="constrained")
        for position, (cases, metric) in enumerate(shown, 1):
            axes = figure.add_subplot(row_count, column_count, position)
            (_draw_sweep if len(cases) > 1 else _draw_runs)(axes, cases, metric)
        truncation = f" The first {len(shown)} of {len(panels)} panels." if len(shown) < len(panels) else ""
        figure.supxlabel(f"Means with 95% confidence intervals.{truncation}", fontsize="small", color="dimgray")
        figure.savefig(path, dpi=130)


def _group_sweeps(benchmark: Benchmark) -> list[list[CaseResult]]:
    """Groups the cases that differ only in the parameter with the most values."""
    sweeps: dict[str, list[CaseResult]] = {}
    for _, same_benchmark in itertools.groupby(benchmark.cases, lambda case: case.benchmark):
        cases = list(same_benchmark)
        swept = _select_swept_parameter(cases)
        for case in cases:
            sweeps.setdefault(_format_title(case, swept), []).append(case)
    return list(sweeps.values())


def _select_swept_parameter(cases: Sequence[CaseResult]) -> str:
    counts = {name: len({case.parameters[name] for case in cases}) for name in cases[0].parameters}
    return max(counts, key=counts.__getitem__, default="")


def _format_title(case: CaseResult, swept: str) -> str:
    return format_case_title(case.benchmark, {name: value for name, value in case.parameters.items() if name != swept})


def _draw_sweep(axes: Axes, cases: Sequence[CaseResult], metric: str) -> None:
    swept = _select_swept_parameter(cases)
    labels = [case.parameters[swept] for case in cases]
    is_numeric = all(label.replace(".", "", 1).isdecimal() for label in labels)
    positions = [float(label if is_numeric else index) for index, label in enumerate(labels)]
    plotted_values: list[float] = []
    for variant, result in enumerate(cases[0].results):
        measures = [case.results[variant].measures.get(metric) for case in cases]
        points = {x: measure.mean for x, measure in zip(positions, measures, strict=True) if measure}
        means = [points[x] for x in sorted(points)]
        plotted_values += [mean.value for mean in means]
        axes.errorbar(
            sorted(points),
            [mean.value for mean in means],
            yerr=_compute_error_bars(means),
            fmt=_MARKERS[variant % len(_MARKERS)] + ("-" if is_numeric else ""),
            markersize=4,
            capsize=3,
            label=_format_label(result.variant) + ("" if all(measures) else " (incomplete)"),
        )
    if is_numeric and _spans_decades(positions):
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    if _spans_decades(plotted_values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", which="minor", labelleft=False)
    elif plotted_values and min(plotted_values) >= 0:
        axes.set_ylim(bottom=0)
    step = math.ceil(len(labels) / 12)
    axes.set_xticks(positions[::step], [_format_label(label) for label in labels[::step]])
    axes.set(
        title=_format_label(_format_title(cases[0], swept)), xlabel=swept, ylabel=_format_axis_label(cases[0], metric)
    )
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def _draw_runs(axes: Axes, cases: Sequence[CaseResult], metric: str) -> None:
    """Each variant's rounds are dots, in time order from the top down, which makes drift and outliers visible."""
    (case,) = cases
    for row, result in enumerate(case.results):
        if measure := result.measures.get(metric):
            dots = measure.rounds[:: math.ceil(len(measure.rounds) / _MAX_POINTS)]
            axes.scatter(dots, row + np.linspace(-0.25, 0.25, len(dots)), s=10, alpha=0.4, linewidths=0)
            axes.errorbar(
                measure.mean.value, row, xerr=_compute_error_bars([measure.mean]), fmt="ko", markersize=4, capsize=6
            )
    labels = [_format_label(result.variant) + ("" if result.measures else " (no result)") for result in case.results]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=_format_label(case.title), xlabel=_format_axis_label(case, metric), ylim=(len(labels) - 0.5, -0.5))
    axes.set_xlim(left=min(0, axes.get_xlim()[0]))
    axes.grid(axis="x", alpha=0.25)


def _compute_error_bars(means: Sequence[Estimate]) -> list[list[float]]:
    return [
        [0 if mean.low is None else mean.value - mean.low for mean in means],
        [0 if mean.high is None else mean.high - mean.value for mean in means],
    ]


def _spans_decades(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= 10 * min(values)


def _format_axis_label(case: CaseResult, metric: str) -> str:
    if metric == WALL_METRIC:
        return "wall time (s)"
    figure = case.figures[metric]
    unit = f" ({figure.unit})" if figure.unit else ""
    return f"{_format_label(metric + unit)}, {'higher' if figure.higher_is_better else 'lower'} is better"


def _format_label(text: str) -> str:
    text = escape_control_characters(text)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:20]}...{text[23 - _MAX_LABEL_LENGTH :]}"
