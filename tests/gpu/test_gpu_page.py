"""GPUs in the HTML report."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from hpcaudit import load
from hpcaudit.analysis.gpu.streams import MAX_STREAM_ROWS
from hpcaudit.analysis.rank_bins import ACTIVITIES, build_timeline
from hpcaudit.report.renderers.html.page import render_html


def convert_to_seconds(binned_timeline, fractions):
    return fractions.mean(axis=0) * (binned_timeline.end_s - binned_timeline.begin_s)


def test_streams_have_their_times_and_launches(jacobi_report):
    binned_timeline = build_timeline(jacobi_report)

    assert [(rank_bin, row.track.name) for rank_bin, row in binned_timeline.streams] == [
        (0, "GPU 0 stream 7"),
        (1, "GPU 1 stream 7"),
    ]
    for _, row in binned_timeline.streams:
        assert convert_to_seconds(binned_timeline, row.busy_fractions)[0] == pytest.approx(0.04, rel=0.002)
        assert len(row.launches_s) > 0
        assert (np.diff(row.launches_s) >= 0).all()


def test_only_the_busiest_of_many_streams_are_drawn(record):
    binned_timeline = build_timeline(load(record("stream_per_step", 100, options=["--trace"])[0]))
    assert (len(binned_timeline.streams), binned_timeline.stream_count) == (MAX_STREAM_ROWS, 100)


def test_waiting_for_the_gpu_is_not_drawn_as_computing_without_a_trace(streams_report):
    binned_timeline, in_cuda_s = build_timeline(streams_report), streams_report.gpu.calls["time_s"].sum()

    assert binned_timeline.streams == []
    assert convert_to_seconds(binned_timeline, binned_timeline.mean_fractions)[
        ACTIVITIES.index("GPU API")
    ] == pytest.approx(in_cuda_s, rel=0.1)


def test_a_browser_shows_the_tree_the_tables_and_the_streams(jacobi_report):
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.set_content(render_html(jacobi_report))
        section, canvas = page.inner_text("#gpu"), page.locator("#timeline-canvas")
        # The last track lies above a gap and the axis.
        canvas.hover(position={"x": 600, "y": canvas.bounding_box()["height"] - 40})
        status = page.inner_text("#timeline-status")

    assert errors == []
    assert status.startswith("GPU 1 stream 7 at ")
    for expected in (
        "2 x Mock GPU",
        "Orchestration",
        "solver::sweep<double>",
        "32x8x1",
        "host to device, pageable",
    ):
        assert expected in section
