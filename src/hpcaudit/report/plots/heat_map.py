"""Heat maps with one column for each rank bin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpcaudit.analysis.rank_bins import FloatArray, Grid
from hpcaudit.model.formatting import format_bytes, format_duration
from hpcaudit.model.naming import truncate_middle

_MAX_LABEL_LENGTH = 160
_MAX_LABELLED_COLUMNS = 12
_TRAFFIC_DECADES = 4
_SHADE_COUNT = 9


def build_function_heat_map(grid: Grid | None, rank_count: int) -> dict[str, Any] | None:
    if grid is None:
        return None
    levels = grid.values / grid.values.max(axis=1, keepdims=True)
    return _build_heat_map(grid, levels, format_duration, "rank {column}") | {
        "is_binned": rank_count > len(grid.columns)
    }


def build_traffic_heat_map(grid: Grid | None) -> dict[str, Any] | None:
    if grid is None:
        return None
    decades_below_max = -np.log10(grid.values.clip(1) / grid.values.max())
    levels = (1 - decades_below_max / _TRAFFIC_DECADES).clip(1 / _SHADE_COUNT) * (grid.values > 0)
    return _build_heat_map(grid, levels, format_bytes, "{row} to {column}")


def _build_heat_map(
    grid: Grid, levels: FloatArray, format_value: Callable[[float], str], tooltip: str
) -> dict[str, Any]:
    """`levels` lie in 0..1. A row is its label and, for each cell, the shade, the formatted value and the tooltip."""
    label_stride = -(-len(grid.columns) // _MAX_LABELLED_COLUMNS)
    rows = [
        (
            truncate_middle(row, _MAX_LABEL_LENGTH),
            [
                (round(level * _SHADE_COUNT), format_value(value), tooltip.format(row=row, column=column))
                for column, value, level in zip(grid.columns, values, row_levels, strict=True)
            ],
        )
        for row, values, row_levels in zip(grid.rows, grid.values, levels, strict=True)
    ]
    columns = [label.partition("-")[0] * (index % label_stride == 0) for index, label in enumerate(grid.columns)]
    return {"columns": columns, "rows": rows, "shows_values": label_stride == 1}
