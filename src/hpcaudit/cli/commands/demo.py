"""Audit a bundled MPI Jacobi solver that has an injected load imbalance.

It is built with the system's mpicc. Without one: pip install 'hpcaudit[demo]'
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="output directory (default: timestamped)")
    parser.add_argument("--balanced", action="store_true", help="audit the fixed variant instead")
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=4, metavar="4", help="pairs of runs")


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.workflows.audit import run_demo

    return run_demo(arguments.output, arguments.runs, is_balanced=arguments.balanced)
