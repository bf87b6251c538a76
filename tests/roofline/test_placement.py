"""Roofline placement of synthetic work under a synthetic machine's ceilings, with exact expected values."""

import io
from itertools import combinations

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

from hpcaudit.model.machine import Ceiling, Machine, Peaks
from hpcaudit.model.roofline import FlopKind, Roofline, Work
from hpcaudit.report.plots.roofline import plot_roofline, save_plot
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.style import make_console
from hpcaudit.report.sections.roofline import build_roofline_blocks
from hpcaudit.roofline.ceilings.topology import VECTOR_UNITS, detect_topology
from hpcaudit.roofline.placement import TimedCode, place_point

ROOFS = {"fp64_fma": (400, 50), "fp64_scalar_nofma": (40, 5), "l1": (1600, 200), "dram": (50, 20)}
MACHINE = Machine(
    host="node",
    kind="test",
    measured_at="",
    quick=False,
    topology=msgspec.structs.replace(detect_topology(), vector_unit=VECTOR_UNITS["avx2", "fma"]),
    peaks=Peaks(3, "entered", None, None, None, None, None, None, 8),
    ceilings=tuple(
        Ceiling(name, value, "GFLOP/s" if "fp" in name else "GB/s", threads, value, 1)
        for name, values in ROOFS.items()
        for threads, value in zip((8, 1), values, strict=True)
    ),
)
VECTOR, SCALAR = FlopKind(64, 256, fma=True), FlopKind(64, 64, fma=False)


def make_point(mix, l1_gb, dram_gb, *, name="f", time_s=1, nodes=1):
    mix = tuple((kind, gflop * 1e9) for kind, gflop in mix.items())
    work = Work(sum(flops for _, flops in mix), "counted", mix, l1_gb * 1e9, dram_gb * 1e9, "modelled")
    return place_point(TimedCode(name, "function", time_s, 0.01, 8, nodes), work, MACHINE)


def make_roofline(*points):
    return Roofline(
        command=("./a$^$",),
        elapsed_s=1,
        counting_elapsed_s=1,
        covered_share=1,
        roofline=points,
        machine=MACHINE,
        warnings=(),
    )


def render_table_and_plot(directory, *points):
    result, text = make_roofline(*points), io.StringIO()
    print_blocks(make_console(text), build_roofline_blocks(result))
    save_plot(plot_roofline(result), directory / "plot.svg")
    return text.getvalue(), (directory / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("placed", "bound", "roof_gflops", "roof_fraction"),
    [
        (make_point({VECTOR: 10}, 120, 40), "dram", 12.5, 0.8),
        (make_point({VECTOR: 100}, 800, 1), "l1", 200, 0.5),
        (make_point({SCALAR: 10}, 80, 0), "compute", 40, 0.25),
        (make_point({VECTOR: 100, SCALAR: 10}, 80, 1), "compute", 220, 0.5),
        (make_point({VECTOR: 20}, 240, 80, nodes=2), "dram", 12.5, 0.8),
    ],
)
def test_the_slowest_resource_binds(placed, bound, roof_gflops, roof_fraction):
    assert (placed.bound, placed.above_roof) == (bound, False)
    assert (placed.roof_gflops, placed.roof_share) == pytest.approx((roof_gflops, roof_fraction))


def test_roofs_between_measured_thread_counts():
    assert [MACHINE.interpolate_roof("dram", threads) for threads in (1, 2, 4, 8, 16)] == [20, 40, 50, 50, 50]


@given(*[st.floats(1e-3, 1e4)] * 4)
def test_a_point_is_flagged_exactly_when_it_is_above_some_roof(gflop, l1_gb, dram_gb, time_s):
    placed = make_point({VECTOR: gflop}, l1_gb, dram_gb, time_s=time_s)
    roof = min(400, 1600 * placed.l1_intensity, 50 * placed.dram_intensity)
    assert placed.roof_gflops == pytest.approx(roof)
    assert placed.above_roof == (placed.gflops > roof) or placed.gflops == pytest.approx(roof)


def test_an_impossible_point_is_flagged_in_table_and_plot(tmp_path):
    text, svg = render_table_and_plot(tmp_path, make_point({VECTOR: 20}, 240, 100))
    assert "200% !" in text
    assert "impossible" in text
    assert ">1?<" in svg and "? uncertain: above its roof" in svg
    assert "(above its roof)" in svg


def test_names_stay_text(tmp_path):
    text, svg = render_table_and_plot(tmp_path, make_point({VECTOR: 1}, 10, 10, name="<b>$\\x$[red]\x1b[2J"))
    assert "<b>$\\x$[red]\\x1b[2J" in text
    assert "&lt;b&gt;$\\x$[red]\\x1b[2J" in svg


def test_work_that_was_not_counted_is_not_placed(tmp_path):
    placed = place_point(TimedCode("f", "function", 1, 0, 1, 1), Work(), MACHINE, "not instrumented")
    assert (placed.flops, placed.gflops, placed.bound, placed.roof_share) == (None,) * 4
    text, svg = render_table_and_plot(tmp_path, placed)
    assert "1 f: not instrumented." in text
    assert "DRAM: " in svg


@pytest.mark.parametrize("seed", range(3))
def test_the_axes_fit_clustered_points_and_no_labels_overlap(seed):
    factors = np.random.default_rng(seed).uniform(0.8, 1.25, (12, 3))
    points = [make_point({SCALAR: 4 * flops}, 40 * l1, 20 * dram) for flops, l1, dram in factors]
    figure = plot_roofline(make_roofline(*points))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    for (low, high), values in (
        (axes.get_xlim(), [x for point in points for x in (point.l1_intensity, point.dram_intensity)]),
        (axes.get_ylim(), [y for point in points for y in (point.gflops, point.roof_gflops)]),
    ):
        assert min(values) / 3 < low < min(values) and max(values) < high < 3 * max(values)
    # An annotation's own extent would include its leader line.
    boxes = [Text.get_window_extent(label) for label in axes.texts if not label.get_rotation()]
    assert len(boxes) >= len(points)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert "FP64 256-bit FMA: 400 GFLOP/s" in axes.get_xlabel()
