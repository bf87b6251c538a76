"""The HTML report of a freshly built program, whose source code is available."""

from support.browser import launch_chromium, open_html

HOT_SOURCE = "0.25 * (grid[i - 1][j]"


def test_a_function_opens_its_source(demo, tmp_path):
    html = (demo[0] / "report.html").read_text()
    with launch_chromium() as browser, open_html(browser, html, tmp_path / "page.html") as tab:
        functions = tab.locator("[data-key=functions]")
        functions.locator(".more").click()
        functions.get_by_role("button", name="relax").click()

        assert HOT_SOURCE in functions.locator(".source:visible").inner_text()


def test_no_source_omits_the_source_and_no_file_is_overwritten(cli, demo, tmp_path):
    run = demo[0] / "runs" / "measured-n2-1"
    cli("report", run, "--html", "new/page.html")
    cli("report", run, "--html", "bare.html", "--no-source")

    assert HOT_SOURCE in (tmp_path / "new/page.html").read_text()
    assert HOT_SOURCE not in (tmp_path / "bare.html").read_text()
    assert "Give --html a new name" in cli("report", run, "--html", "bare.html", exit_code=2)
