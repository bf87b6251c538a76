"""Profile one run and print its report.

The program keeps its stdin, stdout and exit code; the report goes to stderr.

    hpcaudit run -- mpirun -n 2 lmp -in in.melt
"""

import argparse
from pathlib import Path

from hpcaudit.cli.probe_options import (
    add_command_argument,
    add_probe_options,
    get_command_argv,
    guess_program_name,
    parse_probe_settings,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="output directory (default: timestamped)")
    parser.add_argument("--quiet", action="store_true", help="record without printing a report")
    add_probe_options(parser)
    add_command_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.workflows.run import profile_and_report

    command, settings = get_command_argv(arguments), parse_probe_settings(arguments)
    label = guess_program_name(command)
    return profile_and_report(command, arguments.output, label, settings, is_quiet=arguments.quiet)
