"""The HTML report's size, and the time to render and open it, for a synthetic run with a slow node and many long names.

python benchmarks/html_large.py [--ranks 10000] [--functions 20000] [--keep PAGE]

It exits with 1 unless the page is under 5 MB, opens within 2 s, and names the slow node first.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from hpcaudit.analysis.run_analysis import analyse_run
from hpcaudit.api import build_report
from hpcaudit.report.renderers.html.page import render_html
from hpcaudit.storage.run_directory import open_run


def add_functions(run, count):
    """Adds `count` functions with long C++ names to rank 0."""
    path_id, tables = pl.col("path"), dict(run.tables)
    new_rows = pl.LazyFrame({"path": pl.int_range(10, 10 + count, dtype=pl.UInt64, eager=True)}).with_columns(
        location=path_id,
        parent=pl.when(path_id >= 20).then(path_id // 2).otherwise(0),
        function=pl.format("solver<" + "std::vector<double>, " * 40 + "{}>", path_id),
        group=pl.lit("USER"),
        phase=pl.lit("window"),
        self_s=1 / path_id,
        **dict.fromkeys(("rank", "thread", "context", "depth"), 0),
    )
    for name in ("paths", "locations", "frames", "profile"):
        schema = tables[name].collect_schema()
        typed_rows = new_rows.select(
            pl.col(key).cast(dtype) for key, dtype in schema.items() if key in new_rows.collect_schema()
        )
        tables[name] = pl.concat([tables[name], typed_rows], how="diagonal")
    return dataclasses.replace(run, tables=tables)


def measure_load_s(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        tab.goto(page.resolve().as_uri())
        tab.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
        return time.perf_counter() - start


def run_timed(name, function):
    start = time.perf_counter()
    result = function()
    print(f"{name:10} {time.perf_counter() - start:5.1f} s", flush=True)
    return result


def main():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from support.synthetic_run import SyntheticRun

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=10_000)
    parser.add_argument("--functions", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, metavar="PAGE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        synthetic, file = SyntheticRun(arguments.ranks), arguments.keep or Path(scratch, "report.html")
        run = add_functions(open_run(synthetic.write(Path(scratch, "run"))), arguments.functions)
        analysis = run_timed("analysis", lambda: analyse_run(run))
        report = run_timed("findings", lambda: build_report(analysis))
        run_timed("page", lambda: file.write_text(render_html(report)))
        size_bytes, load_s, top_finding = file.stat().st_size, measure_load_s(file), report.findings[0].text
    print(f"{size_bytes / 1e6:.2f} MB, opens in {load_s:.2f} s. {top_finding}")
    return not (size_bytes < 5e6 and load_s < 2 and synthetic.slow_host in top_finding)


if __name__ == "__main__":
    sys.exit(main())
