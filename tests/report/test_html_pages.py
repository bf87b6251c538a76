"""Every kind of HTML page, in Chromium. `open_html` fails on script errors and network requests."""

from support.browser import open_html

from hpcaudit.report.columns import COUNT, NAME
from hpcaudit.report.overview import Overview
from hpcaudit.report.renderers.html.page import PageSection, render_html, render_html_sections
from hpcaudit.report.table import Column, Table

# The text of each line that the browser broke an element's text into.
GET_LINES = """element => {
  const lines = new Map(), walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) [...walker.currentNode.data].forEach((character, index) => {
    range.setStart(walker.currentNode, index);
    range.setEnd(walker.currentNode, index + 1);
    const top = Math.round([...range.getClientRects()].at(-1).top);
    lines.set(top, (lines.get(top) ?? "") + character);
  });
  return [...lines.values()];
}"""


def render_table(name, count_column_count):
    columns = [
        Column("Function", "name", NAME),
        *(Column(f"Count {index}", "count", COUNT) for index in range(count_column_count)),
    ]
    section = PageSection("rows", "Rows", [Table("rows", "Rows", [{"name": name, "count": 10**9}], columns)])
    return render_html_sections("./app", Overview("", "", [], None, []), [section])


def test_each_kind_of_report_loads_and_fits_800_pixels(browser, any_report, tmp_path):
    with open_html(browser, render_html(any_report), tmp_path / "page.html") as tab:
        tab.set_viewport_size({"width": 800, "height": 800})

        assert tab.locator(".listing").count() == len(any_report.tables)
        assert tab.evaluate("document.documentElement.scrollWidth") == 800


def test_a_benchmark_page_sorts(browser, cli, results_directory, tmp_path):
    cli("report", results_directory / "bench", "--html", "bench.html")

    with open_html(browser, (tmp_path / "bench.html").read_text(), tmp_path / "page.html") as tab:
        header = tab.locator(".sortable th.n").first
        header.click()

        assert header.get_attribute("aria-sort") == "descending"


def test_sections_have_addresses_and_back_works(browser, load_report, tmp_path):
    with open_html(browser, render_html(load_report("run")), tmp_path / "page.html") as tab:
        for title in ("Call stacks", "Memory"):
            tab.get_by_role("link", name=title).click()
        assert tab.url.endswith("#memory")

        tab.go_back()

        assert tab.url.endswith("#stacks")
        tab.wait_for_function("Math.abs(document.getElementById('stacks').getBoundingClientRect().top) < 100")


def test_a_table_that_is_too_wide_says_so(browser, tmp_path):
    with open_html(browser, render_table("solve", 7), tmp_path / "page.html") as tab:
        hint = tab.get_by_text("Scroll for more columns")
        hint.wait_for(state="hidden")

        tab.set_viewport_size({"width": 800, "height": 800})

        hint.wait_for(state="visible")


def test_long_names_break_only_between_their_parts(browser, tmp_path):
    name = "Kokkos::Experimental::ParallelReduceAdaptor<compute_pairwise_interactions>::execute"
    with open_html(browser, render_table(name, 6), tmp_path / "page.html") as tab:
        tab.set_viewport_size({"width": 800, "height": 800})

        lines = tab.locator("td").first.evaluate(GET_LINES)

    assert "".join(lines) == name
    assert len(lines) > 1
    assert all(line.endswith(("::", "_", "<")) for line in lines[:-1])
