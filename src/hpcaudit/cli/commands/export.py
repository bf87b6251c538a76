"""Write a run in another tool's format.

    hpcaudit export DIR --to perfetto -o app.pftrace
    hpcaudit export DIR --to paraver -o app.prv --from 10s --until 12s --ranks 0-15

perfetto, chrome, paraver and otf2 need a run recorded with --trace. svg, png and pdf draw a roofline.
"""

import argparse
import re
from pathlib import Path

from hpcaudit.cli.trace_arguments import parse_time_range
from hpcaudit.errors import HpcauditError
from hpcaudit.model.plot_formats import PLOT_FORMATS

_FORMATS = ("perfetto", "chrome", "paraver", "otf2", "callgrind", "speedscope", "csv", "parquet", *PLOT_FORMATS)
_TABLES = ("events", "messages", "functions", "mpi_sites", "waits")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a run directory, or another tool's file")
    parser.add_argument("--to", required=True, choices=_FORMATS, metavar="FORMAT", help=", ".join(_FORMATS))
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="a new file; for otf2, a directory"
    )
    parser.add_argument("--ranks", metavar="LIST", help="only these ranks, such as 0,4-7")
    parser.add_argument("--from", dest="start", metavar="TIME", help="only from this time of a trace, such as 1.5s")
    parser.add_argument("--until", metavar="TIME", help="only until this time")
    parser.add_argument("--table", choices=_TABLES, help="for csv and parquet (default: events, or else functions)")


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.api import is_benchmark, open_tables
    from hpcaudit.export import ExportFilter, export_run
    from hpcaudit.report.progress_bar import show_progress_bar

    export_filter = ExportFilter(
        _parse_ranks(arguments.ranks), *parse_time_range(arguments.start, arguments.until, "--from", "--until")
    )
    if is_benchmark(arguments.path):
        _export_benchmark(arguments, is_filtered=export_filter != ExportFilter())
        return 0
    with show_progress_bar() as progress:
        export_run(
            open_tables(arguments.path, progress),
            arguments.to,
            arguments.output,
            export_filter,
            arguments.table,
            progress,
        )
    return 0


def _export_benchmark(arguments: argparse.Namespace, is_filtered: bool) -> None:
    from hpcaudit.api import load_benchmark
    from hpcaudit.execution.output_file import create_output_file
    from hpcaudit.report.bench_data import render_benchmark_csv

    if arguments.to != "csv" or arguments.table or is_filtered:
        raise HpcauditError(f"{arguments.path} is a benchmark, which is one table. Give --to csv and no other option.")
    with create_output_file(arguments.output) as temporary_path:
        temporary_path.write_text(render_benchmark_csv(load_benchmark(arguments.path)), encoding="utf-8", newline="")


def _parse_ranks(text: str | None) -> list[range] | None:
    if text is None:
        return None
    matches = [re.fullmatch(r"\s*(\d+)(?:\s*-\s*(\d+))?\s*", part) for part in text.split(",")]
    ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
    if not all(ranges):
        raise HpcauditError(f"--ranks cannot be {text!r}. Give ranks and ascending ranges, such as 0,4-7.")
    return ranges
