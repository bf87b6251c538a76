"""Draws a benchmark's blocks as an HTML page."""

from hpcaudit.bench.summary import Benchmark
from hpcaudit.report.bench import build_benchmark_blocks
from hpcaudit.report.overview import Overview
from hpcaudit.report.renderers.html.page import PageSection, render_html_sections


def render_benchmark_html(benchmark: Benchmark) -> str:
    alerts = [] if benchmark.complete else ["Partial: the benchmark is unfinished."]
    overview = Overview("Benchmark", "Timings with 95% confidence intervals", [], None, alerts)
    section = PageSection("results", "Results", build_benchmark_blocks(benchmark))
    return render_html_sections(benchmark.path.name, overview, [section])
