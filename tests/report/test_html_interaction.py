"""The controls, plots and escaping of the HTML report, in Chromium."""

import dataclasses
import os
import time
from contextlib import ExitStack

import polars as pl
import pytest
from html_large import add_functions
from support.browser import open_html
from support.synthetic_run import SyntheticRun

from hpcaudit.analysis import rank_bins
from hpcaudit.analysis.run_analysis import analyse_run
from hpcaudit.api import build_report
from hpcaudit.report.renderers.html.page import render_html
from hpcaudit.report.renderers.html.source import Sources
from hpcaudit.storage.run_directory import open_run

MARKUP_NAME = '</script><img src=x onerror="document.title=1">{{7*7}}[bold]\x1b[31m'


@pytest.fixture
def imbalanced(load_report):
    return load_report("imbalanced")


@pytest.fixture
def open_page(browser, tmp_path):
    with ExitStack() as stack:
        yield lambda html: stack.enter_context(open_html(browser, html, tmp_path / "page.html"))


def test_audit_page_sorts_zooms_and_follows_the_colour_scheme(open_page, load_report):
    tab = open_page(render_html(load_report("audit")))
    titles = ["Findings", "Efficiency", "Scaling", "Functions", "Call stacks", "Timeline", "Ranks", "MPI", "Memory"]
    assert [title for title in tab.locator("h2").all_inner_texts() if title in titles] == titles

    functions = tab.locator("#functions table").first
    tab.locator("#functions .more").first.click()
    for is_descending in (True, False):
        functions.get_by_role("button", name="Exclusive").click()
        times_s = functions.locator("td:nth-child(3)").evaluate_all("cells => cells.map(cell => +cell.dataset.v)")
        assert times_s == sorted(times_s, reverse=is_descending) and len(times_s) > 5

    canvas = tab.locator("canvas")
    canvas.hover(position={"x": 500, "y": 130})
    assert tab.inner_text("#timeline-status").startswith("Rank 1 at")
    unzoomed = canvas.evaluate("canvas => canvas.toDataURL()")
    canvas.drag_to(canvas, source_position={"x": 300, "y": 50}, target_position={"x": 400, "y": 50})
    assert canvas.evaluate("canvas => canvas.toDataURL()") != unzoomed
    canvas.dblclick()
    assert canvas.evaluate("canvas => canvas.toDataURL()") == unzoomed

    def get_background(**media):
        tab.emulate_media(**media)
        return tab.evaluate("getComputedStyle(document.body).backgroundColor")

    assert get_background(color_scheme="dark") != get_background(media="print") == "rgb(255, 255, 255)"


def test_the_flame_graph_and_the_call_tree_work(open_page, imbalanced):
    tab = open_page(render_html(imbalanced))
    graph, tree = tab.locator("#flame"), tab.locator("#calltree")
    tab.fill("#flame-search", "PAIR_")
    assert graph.locator(".found").get_attribute("title").startswith("pair_forces")
    assert tab.inner_text("#flame-found") == "38.0% of the time"  # 24 s of 63.1 s
    graph.locator("[title^=integrate]").click()
    assert graph.locator("[title^=integrate]").bounding_box()["width"] == graph.bounding_box()["width"]
    assert graph.locator(".found").count() == 0
    graph.locator("[title^=all]").click()
    assert graph.locator(".found").count() == 1
    tree.get_by_text("stage_2", exact=True).click()
    tree.get_by_text("integrate").wait_for()
    tree.get_by_text("17 smaller calls").click()
    assert tree.get_by_text("stage_19").is_visible()
    bars = tab.locator(".bars .a3").evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().width)")
    assert bars[0] / bars[1] == pytest.approx(3, rel=0.01)


def test_the_timeline_adds_up_to_the_measured_times(load_report, imbalanced):
    for report in (load_report("run"), imbalanced):
        timeline, scopes = rank_bins.build_timeline(report), report.selection.select_rows("scopes").filter(thread=0)
        scopes = scopes.filter(phase="window") if report.trace else scopes
        mpi_s = scopes.group_by("rank").agg(pl.sum("mpi_s")).sort("rank").collect()["mpi_s"].to_list()
        drawn_s = timeline.fractions[..., 0].mean(axis=1) * (timeline.end_s - timeline.begin_s)
        assert drawn_s.tolist() == pytest.approx(mpi_s, abs=0.05 * (timeline.end_s - timeline.begin_s))


def test_names_are_escaped(open_page, imbalanced):
    run = imbalanced.selection.run
    rename = pl.col("function").replace("pair_forces", MARKUP_NAME)
    tables = {name: run.get_table(name).with_columns(rename) for name in ("locations", "frames")}
    run = dataclasses.replace(run, command=(MARKUP_NAME, "\udcff"), warnings=(MARKUP_NAME,), tables=run.tables | tables)
    tab = open_page(render_html(build_report(analyse_run(run))))
    assert tab.locator("img").count() == 0
    for selector in (".command", ".finding h3", ".warning", "#functions", "#flame", "#calltree", "#ranks"):
        assert MARKUP_NAME.replace("\x1b", r"\x1b") in tab.locator(selector).first.text_content()


def test_a_large_run_gives_a_small_page_that_names_the_slow_node(open_page, tmp_path):
    synthetic = SyntheticRun(200)
    html = render_html(build_report(analyse_run(add_functions(open_run(synthetic.write(tmp_path / "run")), 8000))))
    assert len(html.encode()) < 5_000_000
    tab = open_page(html)
    assert tab.locator("#ranks .heat tr").nth(1).locator("td").count() == rank_bins.MAX_RANK_BINS
    assert synthetic.slow_host in tab.locator(".finding h3").first.inner_text()
    assert synthetic.slow_host == tab.locator("#ranks .sortable td").first.inner_text()
    tab.set_viewport_size({"width": 400, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") == 400


def test_a_notebook_shows_the_page(open_page, imbalanced):
    frame = open_page(imbalanced._repr_html_()).frame_locator("iframe")
    frame.get_by_role("link", name="Call stacks").click()
    assert frame.locator("#flame [title^=pair_forces]").is_visible()


def test_only_unchanged_source_code_is_embedded(tmp_path):
    for name in ("a.F90", "id_rsa", "edited.c"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbfone\r\n\x0c\r\nthree \xe9\r\n")
    (tmp_path / "link.c").symlink_to("id_rsa")
    os.mkfifo(tmp_path / "pipe.c")
    os.utime(tmp_path / "edited.c", (0, time.time() + 60))
    sources = Sources(time.time() + 1)
    assert sources.get_snippet(str(tmp_path / "a.F90"), 3).lines[:3] == [(1, "one"), (2, "\x0c"), (3, "three \ufffd")]
    for name in ("id_rsa", "link.c", "pipe.c", "edited.c", "gone.c"):
        assert sources.get_snippet(str(tmp_path / name), 1) is None
