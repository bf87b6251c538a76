"""Pairs the metrics of two imported files without an elapsed time: event counts, GPU kernels, rates and ceilings."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from hpcaudit.analysis.comparison.changes import Change, ComparedMetric, Comparison, compare_metric, sort_by_difference
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.errors import HpcauditError
from hpcaudit.model.gpu import sum_or_null


class _MetricKey(NamedTuple):
    section: str
    name: str
    unit: str
    is_part: bool = False
    """It is a component of a total, so it is 0 in a file that does not list it."""


def compare_imported_metrics(before: RunAnalysis, after: RunAnalysis) -> Comparison:
    old, new = dict(_iterate_metrics(before)), dict(_iterate_metrics(after))
    if not old.keys() & new.keys():
        raise HpcauditError(f"{before.run.path} and {after.run.path} share no metric. Compare results of one kind.")
    shared_sections = {key.section for key in old} & {key.section for key in new}
    sections: dict[str, list[Change]] = {}
    for key in (key for key in old | new if key.section in shared_sections):
        metric = ComparedMetric(key.name, key.unit, key.unit.endswith("/s"), 0 if key.is_part else None, key._asdict())
        values = (side.get(key, 0 if key.is_part else None) for side in (old, new))
        change = compare_metric(metric, *([] if value is None else [value] for value in values))
        sections.setdefault(key.section, []).append(change)
    return Comparison(
        "figures",
        [before.run.path],
        [after.run.path],
        {
            name: changes if changes[0].metric.is_total else sort_by_difference(changes)
            for name, changes in sections.items()
        },
        [f"{side.run.path} is partial" for side in (before, after) if not side.run.complete],
        [f"{label}: {text}" for label, side in (("A", before), ("B", after)) for text in side.warnings],
    )


def _iterate_metrics(analysis: RunAnalysis) -> Iterator[tuple[_MetricKey, float | None]]:
    if counts := analysis.counts:
        event, total = next(iter(counts.totals.items()))
        yield _MetricKey(f"Total {event}", event, event), total
        for name, count in counts.functions.group_by("name", maintain_order=True).agg(sum_or_null("self")).rows():
            yield _MetricKey(f"Function, {event}", name, event, is_part=True), count
    if analysis.gpu and analysis.gpu.kernels.height:
        kernels = analysis.gpu.kernels.select(pl.col("name").fill_null("(unnamed)"), "time_s")
        yield _MetricKey("GPU", "all kernels", "s"), kernels.select(sum_or_null("time_s")).item()
        yield from ((_MetricKey("Kernel", name, "s", is_part=True), time_s) for name, time_s in kernels.rows())
    for ceiling in analysis.source.ceilings:
        if ceiling.measured:
            yield _MetricKey("Ceiling", ceiling.name, ceiling.unit), ceiling.value
    for point in analysis.source.points:
        values = {"s": point.time_s, "GFLOP/s": point.gflops}
        yield from ((_MetricKey("Code", point.function, unit), value) for unit, value in values.items() if value)
