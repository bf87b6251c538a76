"""Put a finished run's raw files into one archive.

    hpcaudit pack DIR

The first report does this by itself for a run of many files that is known to have ended. Use `pack` for a small
run, or for one whose job was killed. Each raw file is deleted only after its copy has been compared with it.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hpcaudit.cli.mpi_workers import add_mpi_option, run_with_workers

if TYPE_CHECKING:
    from concurrent.futures import Executor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a run's directory, or a directory of runs")
    add_mpi_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    return run_with_workers(_pack_runs, arguments)


def _pack_runs(arguments: argparse.Namespace, executor: Executor | None) -> int:
    from hpcaudit.model.formatting import format_bytes, pluralise
    from hpcaudit.report.progress_bar import show_progress_bar
    from hpcaudit.storage.run_directory import list_launch_directories, list_run_directories, open_run

    for directory in list_launch_directories(arguments.path) or list_run_directories(arguments.path):
        with show_progress_bar() as progress:
            run = open_run(directory, progress, executor, force_pack=True)
        sizes_bytes = [path.stat().st_size for path in run.path.rglob("*") if path.is_file()]
        print(f"{run.path}: {pluralise(len(sizes_bytes), 'file')}, {format_bytes(sum(sizes_bytes))}")
    return 0
