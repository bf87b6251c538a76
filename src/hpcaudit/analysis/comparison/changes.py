"""Compares the values of paired metrics, whatever kind of result they come from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hpcaudit.analysis.statistics import (
    Estimate,
    Values,
    Verdict,
    classify_ratio,
    estimate_unpaired_difference,
    estimate_unpaired_ratio,
    excludes_value,
)

type Direction = Literal["better", "worse", "same", "undecided"]


@dataclass(frozen=True)
class ComparedMetric:
    name: str
    unit: str = "s"
    higher_is_better: bool = False
    negligible_change: float | None = None
    """Set for a component of a total, such as a function's time, which is judged by its difference against this.

    None for a total, which is judged by its ratio and can fail --fail-if-slower.
    """
    labels: Mapping[str, Any] = field(default_factory=dict)
    """The fields that identify it in JSON, if `name` is not enough."""

    @property
    def is_total(self) -> bool:
        return self.negligible_change is None


@dataclass(frozen=True)
class Change:
    """`before` and `after` are the means of A and B. The estimates have intervals only with repeats on both sides."""

    metric: ComparedMetric
    before: float | None
    after: float | None
    difference: Estimate | None = None
    """B minus A."""
    ratio: Estimate | None = None
    """B over A."""
    verdict: Verdict | Direction = "undecided"


@dataclass(frozen=True)
class Comparison:
    kind: Literal["runs", "benchmarks", "figures"]
    before_paths: list[Path]
    after_paths: list[Path]
    sections: dict[str, list[Change]]
    """Only the sections that were measured on both sides."""
    failures: list[str]
    """Results that are incomplete or missing, and so fail --fail-if-slower whatever their values."""
    warnings: list[str]

    def find_breaches(self, limit: float) -> list[str]:
        """The reasons to fail a gate that tolerates regressions up to the fraction `limit`."""
        if self.failures and self.kind == "runs":
            return self.failures
        totals = (change for changes in self.sections.values() for change in changes if change.metric.is_total)
        return [*self.failures, *(reason for change in totals for reason in self._describe_breach(change, limit))]

    def _describe_breach(self, change: Change, limit: float) -> Iterator[str]:
        metric, ratio = change.metric, change.ratio
        if change.before and (change.after is None or (change.after == 0 and metric.higher_is_better)):
            yield f"{metric.name} has no result in B"
        elif ratio and (ratio.low is None or excludes_value(ratio, 1)):
            regression = (1 / ratio.value if metric.higher_is_better else ratio.value) - 1
            if regression > limit:
                yield (
                    f"B is {regression:.1%} slower"
                    if self.kind == "runs"
                    else f"{metric.name} is {regression:.1%} worse"
                )


def compare_metric(metric: ComparedMetric, before: Sequence[float] | Values, after: Sequence[float] | Values) -> Change:
    """`before` and `after` hold one value per repeat. An empty side was not measured."""
    old, new = np.asarray(before), np.asarray(after)
    old_mean, new_mean = (float(values.mean()) if len(values) else None for values in (old, new))
    if old_mean is None or new_mean is None:
        return Change(metric, old_mean, new_mean)
    difference = estimate_unpaired_difference(new, old)
    ratio = Estimate(0.0) if old_mean and not new_mean else estimate_unpaired_ratio(new, old)
    verdict: Verdict | Direction = "undecided"
    if metric.negligible_change is None:
        verdict = classify_ratio(ratio, higher_is_better=metric.higher_is_better)
    elif difference.low is not None and difference.high is not None:
        if max(-difference.low, difference.high) <= metric.negligible_change:
            verdict = "same"
        elif excludes_value(difference, 0):
            verdict = "better" if (difference.value > 0) == metric.higher_is_better else "worse"
    return Change(metric, old_mean, new_mean, difference, ratio, verdict)


def sort_by_difference(changes: Sequence[Change]) -> list[Change]:
    """Largest absolute difference first."""
    return sorted(changes, key=lambda change: -abs(change.difference.value if change.difference else 0))
