"""Show how a program scales: the POP table across runs of different sizes.

  hpcaudit scaling runs/1 runs/2 runs/4
  hpcaudit scaling runs --weak

With four sizes or more, a model is fitted and extrapolated.
"""

import argparse
import re
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="runs, audits, or directories of them")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON document")
    parser.add_argument("--all", action="store_true", help="show every function")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--weak", action="store_true", help="the problem grows with the size")
    mode.add_argument("--strong", action="store_true", help="the problem stays the same (default)")
    parser.add_argument("--predict", type=_parse_sizes, default=[], metavar="64,128", help="sizes to extrapolate to")
    parser.add_argument("--focus", metavar="REGION", help="use only the time inside one of the program's regions")
    parser.add_argument("--window", choices=["whole"], help="include MPI initialisation and finalisation")


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.report.command_output import print_result
    from hpcaudit.report.sections.scaling import build_scaling_blocks
    from hpcaudit.run_sets import analyse_scaling_paths

    weak, whole = arguments.weak or (False if arguments.strong else None), arguments.window == "whole"
    scaling = analyse_scaling_paths(
        arguments.paths, weak=weak, targets=arguments.predict, focus=arguments.focus, whole=whole
    )
    print_result(build_scaling_blocks(scaling), as_json=arguments.json, show_all=arguments.all)
    return 0


def _parse_sizes(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,8}(, ?[1-9]\d{0,8})*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes, such as 64,128")
    return [int(size) for size in text.split(",")]
