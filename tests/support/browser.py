"""Opens HTML reports in Chromium, and fails on script errors, console messages and network requests."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def launch_chromium():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def open_html(browser, html, path):
    """Writes `html` to `path` and yields the loaded tab."""
    tab, problems = browser.new_page(offline=True), []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    tab.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or problems.append(request.url))
    path.write_text(html)
    try:
        tab.goto(path.as_uri())
        yield tab
    finally:
        tab.close()
    assert problems == []
