"""Speed-up against the number of cores, on logarithmic axes."""

import math
from typing import Any

from hpcaudit.model.formatting import format_count

_MIN_POINTS = 3


def build_speedup_plot(core_counts: list[int], speedups: list[float]) -> dict[str, Any] | None:
    """Each point is x, y and the ideal y, as percentages of the plot's box, then the two formatted values."""
    if len(set(core_counts)) < _MIN_POINTS:
        return None
    ideal_logs, measured_logs = [math.log(cores / core_counts[0]) for cores in core_counts], [*map(math.log, speedups)]
    low, high = min(measured_logs), max(*ideal_logs, *measured_logs)

    def scale_y(value: float) -> float:
        return 100 * (high - value) / (high - low)

    points = [
        (100 * ideal / ideal_logs[-1], scale_y(measured), scale_y(ideal), format_count(cores), f"{speedup:.2f}")
        for cores, speedup, ideal, measured in zip(core_counts, speedups, ideal_logs, measured_logs, strict=True)
    ]
    return {"points": points}
