"""Report on a recorded run, or on another tool's file.

hpcaudit report DIR
hpcaudit report DIR --html report.html
hpcaudit report DIR --view calltree --focus solver
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hpcaudit.cli.mpi_workers import add_mpi_option, run_with_workers
from hpcaudit.cli.trace_arguments import add_what_if_arguments, parse_scenarios

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from hpcaudit.bench.summary import Benchmark

_VIEWS = ("callers", "calltree", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a run's directory, or another tool's file")
    parser.add_argument("--json", action="store_true", help="print everything as one JSON document")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write everything as one offline HTML page")
    parser.add_argument("--no-source", action="store_true", help="omit source code from the HTML page")
    parser.add_argument("--all", action="store_true", help="show every section and row, including those under 1%%")
    parser.add_argument("--view", choices=_VIEWS, help="show the callers of hot functions, the call tree, or threads")
    parser.add_argument("--focus", metavar="REGION", help="report only on the time inside one of the program's regions")
    parser.add_argument("--window", choices=["whole"], help="include MPI_Init and MPI_Finalize in the efficiencies")
    parser.add_argument("--launch", type=int, metavar="N", help="report only on launch N of a run that has several")
    parser.add_argument("--gpu-trace", type=Path, metavar="PATH", help="merge rocprofv3's output of the same launch")
    add_what_if_arguments(parser)
    add_mpi_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    return run_with_workers(_write_report, arguments)


def _write_report(arguments: argparse.Namespace, executor: Executor | None) -> int:
    from hpcaudit.api import load
    from hpcaudit.report.model import Report
    from hpcaudit.report.progress_bar import show_progress_bar

    whole, what_if = arguments.window == "whole", parse_scenarios(arguments)
    with show_progress_bar() as progress:
        report = load(
            arguments.path,
            focus=arguments.focus,
            whole=whole,
            what_if=what_if,
            gpu_trace=arguments.gpu_trace,
            progress=progress,
            executor=executor,
            launch=arguments.launch,
        )
    if arguments.html:
        from hpcaudit.execution.output_file import create_output_file
        from hpcaudit.report.renderers.html.page import render_html

        with create_output_file(arguments.html, option="--html") as temporary_path:
            if isinstance(report, Report):
                page = render_html(report, with_source=not arguments.no_source)
            else:
                from hpcaudit.report.bench_html import render_benchmark_html

                page = render_benchmark_html(report)
            temporary_path.write_text(page, encoding="utf-8")
        if not arguments.json:
            return 0
    if not isinstance(report, Report):
        _print_benchmark(report, arguments.json)
        return 0
    if arguments.json:
        from hpcaudit.report.renderers.json.report import render_json

        print(render_json(report, arguments.view))
        return 0

    from hpcaudit.report.renderers.terminal.report import print_report
    from hpcaudit.report.renderers.terminal.style import make_console

    print_report(make_console(), report, show_all=arguments.all, view=arguments.view)
    return 0


def _print_benchmark(benchmark: Benchmark, as_json: bool) -> None:
    from hpcaudit.report.bench import print_benchmark, render_benchmark_json
    from hpcaudit.report.renderers.terminal.style import make_console

    if as_json:
        print(render_benchmark_json(benchmark))
    else:
        print_benchmark(make_console(), benchmark)
