"""A dot plot of the wall times of an audit's runs."""

from typing import Any

from hpcaudit.model.audit import AuditMetadata
from hpcaudit.model.formatting import format_duration


def build_run_time_plot(audit: AuditMetadata | None) -> dict[str, Any] | None:
    """Positions are percentages of the axis."""
    if not (audit and audit.plain_s and audit.measured_s):
        return None
    series = {"Baseline": audit.plain_s.values, "Profiled": audit.measured_s.values}
    series |= {"Traced": [audit.traced_s]} if audit.traced_s else {}
    times_s = [time_s for values in series.values() for time_s in values]
    # The margins keep runs with nearly equal times close together.
    min_s, max_s = 0.9 * min(times_s), 1.1 * max(times_s)
    rows = {
        name: [(100 * (time_s - min_s) / (max_s - min_s), format_duration(time_s)) for time_s in values]
        for name, values in series.items()
    }
    return {"rows": rows, "min_label": format_duration(min_s), "max_label": format_duration(max_s)}
