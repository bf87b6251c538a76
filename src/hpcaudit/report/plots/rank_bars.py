"""A stacked bar for each rank bin, which shows its time by activity. Lengths are percentages of the longest bar."""

from dataclasses import dataclass

from hpcaudit.analysis.rank_breakdown import RankBreakdown
from hpcaudit.model.categories import ACTIVITIES
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.report.plots.colours import COLOURS, COMPUTING

_MAX_HORIZONTAL_BARS = 8
_MIN_LEGEND_FRACTION = 0.001
_NAMES = (*ACTIVITIES, COMPUTING)
_STACKING_ORDER = range(len(ACTIVITIES), -1, -1)  # computation first, so that its lengths can be compared


@dataclass(frozen=True)
class RankBar:
    label: str
    segments: list[tuple[str, float]]
    """The colour and length of each activity."""
    max_compute: float | None
    """The computation of the bin's busiest rank. None if each bin has one rank."""
    tooltip: str


@dataclass(frozen=True)
class RankBars:
    title: str
    window: str
    bars: list[RankBar]
    legend: list[tuple[str, str]]
    is_vertical: bool


def build_rank_bars(breakdown: RankBreakdown | None, uses_mpi: bool, window: str) -> RankBars | None:
    if breakdown is None:
        return None
    scale, fractions = (
        100 / breakdown.times_s.sum(axis=1).max(),
        breakdown.times_s.sum(axis=0) / breakdown.times_s.sum(),
    )
    listed = [index for index in _STACKING_ORDER if fractions[index] >= _MIN_LEGEND_FRACTION]
    bars = [
        RankBar(
            label,
            [(COLOURS[_NAMES[index]], scale * times_s[index]) for index in _STACKING_ORDER if times_s[index]],
            scale * max_compute_s if breakdown.is_merged else None,
            ", ".join(f"{_NAMES[index]} {format_duration(times_s[index])}" for index in listed),
        )
        for label, times_s, max_compute_s in zip(
            breakdown.rank_bin_labels, breakdown.times_s, breakdown.max_compute_s, strict=True
        )
    ]
    legend = [(COLOURS[_NAMES[index]], f"{_NAMES[index]} {format_percent(fractions[index])}") for index in listed]
    title = f"Where each {'rank' if uses_mpi else 'process'}'s time goes"
    return RankBars(title, window, bars, legend, len(bars) > _MAX_HORIZONTAL_BARS)
