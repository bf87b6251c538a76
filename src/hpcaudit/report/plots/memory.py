"""Resident memory over time."""

import polars as pl

from hpcaudit.model.formatting import format_bytes, format_duration


def build_memory_plot(over_time: pl.DataFrame) -> dict[str, str] | None:
    """SVG points of the mean and max curves in a 100 by 100 box, and the labels of the axes' ends."""
    points = over_time.drop_nulls()
    if points.height < 2 or not points["max_bytes"].max():
        return None
    end_s, peak_bytes = points.select(pl.max("time_s", "max_bytes")).row(0)
    curves = {
        f"{statistic}_points": " ".join(
            f"{100 * time_s / end_s:.2f},{100 - 100 * value / peak_bytes:.2f}"
            for time_s, value in points.select("time_s", f"{statistic}_bytes").iter_rows()
        )
        for statistic in ("mean", "max")
    }
    return curves | {"end_label": format_duration(end_s), "peak_label": format_bytes(peak_bytes)}
