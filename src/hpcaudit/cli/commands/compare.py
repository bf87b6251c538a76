"""Show what changed between two runs or two benchmarks.

  hpcaudit compare before after
  hpcaudit compare before after --fail-if-slower 3%

A directory of several runs counts as repeats, which distinguish a change from noise.
"""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="a run, audit, benchmark or directory of runs")
    parser.add_argument("after", type=Path, metavar="B", help="the same kind, after the change")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON document")
    parser.add_argument("--all", action="store_true", help="also show changes under 1%% of the run's time")
    parser.add_argument("--focus", metavar="REGION", help="compare only the time inside one of the program's regions")
    parser.add_argument("--fail-if-slower", metavar="3%", help="exit with 1 if B is this much slower, beyond the noise")


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.execution.quantities import parse_fraction
    from hpcaudit.model.formatting import escape_control_characters
    from hpcaudit.report.command_output import print_result
    from hpcaudit.report.compare import build_comparison_blocks
    from hpcaudit.run_sets import compare_paths

    limit = None if arguments.fail_if_slower is None else parse_fraction(arguments.fail_if_slower, "--fail-if-slower")
    comparison = compare_paths(arguments.before, arguments.after, arguments.focus)
    breaches = None if limit is None else comparison.find_breaches(limit)
    print_result(build_comparison_blocks(comparison, breaches), as_json=arguments.json, show_all=arguments.all)
    for breach in breaches or []:
        print(f"Failed: {escape_control_characters(breach)}.", file=sys.stderr)
    return int(bool(breaches))
