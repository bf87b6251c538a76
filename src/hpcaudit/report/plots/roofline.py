"""Draws a hierarchical roofline."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hpcaudit.model.formatting import escape_control_characters, format_duration
from hpcaudit.model.machine import Machine
from hpcaudit.model.naming import truncate_middle
from hpcaudit.model.roofline import Point, Roofline
from hpcaudit.report.machine import format_rate
from hpcaudit.report.plots.label_layout import LabelLayout, LabelPosition, measure_label_width
from hpcaudit.report.plots.roofline_panels import Panel, build_machine_panels, build_run_panels

_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#666600", "#b2182b", "#008080", "#7f7f7f"),
)
_ROOF_COLOUR = "#444444"
_MAX_NAME_LENGTH = 44
_FONT_SIZE = 8.5
# Keeps a roof's label legible where another roof crosses it.
_LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0}
# The x axis ends at this multiple of the ridge point's intensity, so that outliers do not compress the plot.
_MAX_RIDGE_MULTIPLE = 100
# The ratio between an axis limit and the outermost point, and the minimum ratio between an axis' two limits.
_AXIS_PADDING, _MIN_AXIS_SPAN = 1.8, 12
# In inches. Fixed margins avoid the second rendering pass that a layout engine needs.
_AXES_WIDTH, _AXES_HEIGHT, _LEGEND_WIDTH = 7.6, 4.9, 3.8
_LEFT_MARGIN, _BOTTOM_MARGIN, _TOP_MARGIN = 0.8, 0.7, 0.55
_POINTS_PER_INCH = 72
# Candidate offsets of a point's number, in points: nearest first, and below first, as the marker may touch its roof.
_LABEL_OFFSETS = [
    (radius * math.sin(angle), -radius * math.cos(angle))
    for radius in range(12, 100, 10)
    for angle in np.radians([0, 90, -90, 45, -45, 180, 135, -135, 22, -22, 68, -68, 112, -112])
]
# A number farther from its marker than this, in points, is joined to it by a line.
_MAX_UNJOINED_DISTANCE = 13


def plot_roofline(result: Roofline | Machine) -> Figure:
    """For a `Machine`, draws only its ceilings. A notebook displays the figure; `save_plot` writes it to a file."""
    return plot_panels(build_machine_panels(result) if isinstance(result, Machine) else build_run_panels(result))


def plot_panels(panels: Sequence[Panel]) -> Figure:
    width = _LEFT_MARGIN + _AXES_WIDTH + (_LEGEND_WIDTH if any(panel.points for panel in panels) else 0.3)
    row_height = _BOTTOM_MARGIN + _AXES_HEIGHT + _TOP_MARGIN
    height = row_height * len(panels)
    figure = Figure(figsize=(width, height))
    # Names come from users' programs and files, so a dollar sign must not start math text.
    with rc_context({"text.parse_math": False}):
        for row, panel in enumerate(panels, 1):
            bottom = height - row * row_height + _BOTTOM_MARGIN
            axes = figure.add_axes((_LEFT_MARGIN / width, bottom / height, _AXES_WIDTH / width, _AXES_HEIGHT / height))
            _set_up_axes(axes, panel)
            _PanelPainter(axes, panel).draw_panel()
    return figure


def save_plot(figure: Figure, path: Path, format_name: str | None = None) -> None:
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=150, format=format_name)


def _get_intensities(point: Point) -> dict[str, float]:
    """The intensities by Matplotlib marker: a square for L1, a circle for DRAM."""
    return {marker: x for marker, x in (("s", point.l1_intensity), ("o", point.dram_intensity)) if x}


def _is_uncertain(point: Point) -> bool:
    return point.above_roof or point.flops_source == "lower bound"


def _fit_limits(values: Sequence[float]) -> tuple[float, float]:
    padding = max(_AXIS_PADDING, math.sqrt(_MIN_AXIS_SPAN * min(values) / max(values)))
    return min(values) / padding, max(values) * padding


def _set_up_axes(axes: Axes, panel: Panel) -> None:
    """Fits the axes to the points and the roofs that limit them. Without points, they show every ridge point."""
    compute, bandwidths = panel.compute_gflops.values(), panel.bandwidths_gb_per_s.values()
    ridge, points = max(compute) / min(bandwidths), panel.points.values()
    x_values = [min(x, _MAX_RIDGE_MULTIPLE * ridge) for point in points for x in _get_intensities(point).values()]
    y_values = [y for point in points for y in (point.gflops, point.roof_gflops) if y]
    x_values = x_values or [min(compute) / max(bandwidths) / 3, 10 * ridge]
    y_values = y_values or [x_values[0] * min(bandwidths), max(compute)]
    axes.set(xscale="log", yscale="log", xlim=_fit_limits(x_values), ylim=_fit_limits(y_values))
    axes.set(xlabel="Arithmetic intensity (FLOP/byte)", ylabel="GFLOP/s")
    axes.set_title(panel.title, loc="left", fontsize=10, y=1.0)
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_locator(NullLocator())
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


class _PanelPainter:
    def __init__(self, axes: Axes, panel: Panel) -> None:
        self._axes, self._panel = axes, panel
        self._size = np.array([_AXES_WIDTH, _AXES_HEIGHT]) * _POINTS_PER_INCH
        max_x = axes.get_xlim()[1] / _AXIS_PADDING**0.5
        self._markers = {
            number: {marker if x < max_x else ">": min(x, max_x) for marker, x in _get_intensities(point).items()}
            for number, point in panel.points.items()
        }
        positions = (
            self._convert_to_points(x, point.gflops or 0)
            for number, point in panel.points.items()
            for x in self._markers[number].values()
        )
        self._layout = LabelLayout(self._size[0], self._size[1], positions)

    def draw_panel(self) -> None:
        hidden_roofs = list(self._draw_roofs())
        points = self._panel.points
        handles = [self._draw_point(number, colour) for number, colour in zip(points, _COLOURS, strict=False)]
        sources = sorted({point.bytes_source for point in points.values() if point.bytes_source})
        legend = {"s": "bytes at L1 (counted)", "o": f"bytes at DRAM ({', '.join(sources)})", ">": "beyond the axis"}
        for marker, text in legend.items():
            if any(marker in markers for markers in self._markers.values()):
                handles.append(Line2D([], [], color="grey", marker=marker, linestyle="", label=text))
        if any(map(_is_uncertain, points.values())):
            text = "? uncertain: above its roof, or its FLOPs are a lower bound"
            handles.append(Line2D([], [], color="grey", marker="o", markerfacecolor="white", linestyle="", label=text))
        if handles:
            self._axes.legend(
                handles=handles,
                loc="upper left",
                bbox_to_anchor=(1.01, 1.1),
                frameon=False,
                fontsize=7.5,
                labelspacing=0.35,
            )
        if hidden_roofs:
            self._axes.set_xlabel(
                f"{self._axes.get_xlabel()}\nRoofs outside this range: {'; '.join(hidden_roofs)}", fontsize=8
            )

    def _convert_to_points(self, x: float, y: float) -> tuple[float, float]:
        x_points, y_points = (self._axes.transScale + self._axes.transLimits).transform((x, y)) * self._size
        return x_points, y_points

    def _draw_roofs(self) -> Iterator[str]:
        """Yields the labels of the roofs that are outside the axes."""
        (left, right), (bottom, top) = self._axes.get_xlim(), self._axes.get_ylim()
        compute, bandwidths = self._panel.compute_gflops, self._panel.bandwidths_gb_per_s
        peak, max_bandwidth = max(compute.values()), max(bandwidths.values())
        for name, gflops in compute.items():
            text, start_x = (
                f"{escape_control_characters(name)}: {format_rate(gflops)} GFLOP/s",
                max(left, gflops / max_bandwidth),
            )
            if bottom < gflops < top and start_x < right:
                self._draw_roof(
                    text,
                    (right, gflops),
                    (start_x, gflops),
                    is_outermost=gflops == peak,
                    linestyle="-" if gflops == peak else "--",
                )
            else:
                yield text
        for name, bandwidth in bandwidths.items():
            text = f"{escape_control_characters(name)}: {format_rate(bandwidth)} GB/s"
            start_x, end_x = max(left, bottom / bandwidth), min(right, min(peak, top) / bandwidth)
            if start_x < end_x:
                is_outermost = bandwidth in (max_bandwidth, min(bandwidths.values()))
                self._draw_roof(
                    text, (start_x, start_x * bandwidth), (end_x, end_x * bandwidth), is_outermost=is_outermost
                )
            else:
                yield text

    def _draw_roof(
        self,
        text: str,
        start: tuple[float, float],
        end: tuple[float, float],
        *,
        is_outermost: bool,
        linestyle: Literal["-", "--"] = "-",
    ) -> None:
        """The label is as near to `start` as there is space for it, above the line if possible."""
        self._axes.add_line(
            Line2D(
                *zip(start, end, strict=True),
                color=_ROOF_COLOUR,
                linewidth=1.5 if is_outermost else 0.7,
                linestyle=linestyle,
            )
        )
        start_xy, end_xy = np.array(self._convert_to_points(*start)), np.array(self._convert_to_points(*end))
        length, half_width = math.dist(start_xy, end_xy), measure_label_width(text) / 2
        direction = (end_xy - start_xy) / length
        angle = math.atan(direction[1] / direction[0])
        normal = np.array([-math.sin(angle), math.cos(angle)])
        distances = np.arange(min(half_width, length / 2), max(length - half_width, length / 2) + 1, 8)
        centres = (start_xy + distance * direction + side * normal for side in (6, -7) for distance in distances)
        position = self._layout.place_label(text, (LabelPosition(x, y, angle) for x, y in centres))
        label = self._axes.annotate(text, position[:2], xycoords="axes points", annotation_clip=False)
        label.set(rotation=math.degrees(angle), fontsize=_FONT_SIZE, ha="center", va="center", bbox=_LABEL_BOX)

    def _draw_point(self, number: str, series_colour: str) -> Line2D:
        """Returns the point's legend entry."""
        axes, point, markers = self._axes, self._panel.points[number], self._markers[number]
        colour, gflops = "black" if point.kind == "program" else series_colour, point.gflops or 0
        axes.plot(list(markers.values()), [gflops] * len(markers), color=colour, linewidth=0.8, alpha=0.4)
        for marker, x in markers.items():
            face_colour = "white" if _is_uncertain(point) else colour
            axes.plot(x, gflops, marker, color=colour, markerfacecolor=face_colour, markersize=6, zorder=5)
        text, anchor = number + "?" * _is_uncertain(point), (max(markers.values()), gflops)
        x, y = self._convert_to_points(*anchor)
        position = self._layout.place_label(text, (LabelPosition(x + dx, y + dy) for dx, dy in _LABEL_OFFSETS))
        is_distant = math.dist((x, y), position[:2]) > _MAX_UNJOINED_DISTANCE
        leader = (
            {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3} if is_distant else None
        )
        label = axes.annotate(text, anchor, position[:2], textcoords="axes points", arrowprops=leader)
        label.set(color=colour, fontsize=_FONT_SIZE, fontweight="bold", ha="center", va="center", zorder=6)

        name = escape_control_characters(truncate_middle(point.label, _MAX_NAME_LENGTH))
        time = "" if point.time_s is None else f"{format_duration(point.time_s)}, "
        caveat = "above its roof" if point.above_roof else point.flops_source
        entry = f"{number}  {name}\n{time}{format_rate(gflops)} GFLOP/s ({caveat})"
        return Line2D([], [], color=colour, linewidth=5, label=entry)
