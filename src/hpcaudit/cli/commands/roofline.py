"""Place each hot function and loop under the node's ceilings.

The program runs twice: first sampled, for its times, and then with counters patched into its hot functions.
It must do the same work both times. The program's output is that of the first run; the tables go to stderr.

    hpcaudit roofline -- mpirun -n 2 lmp -in in.melt
"""

import argparse
import os
import sys
from pathlib import Path

from hpcaudit.cli.probe_options import add_command_argument, get_command_argv, guess_program_name
from hpcaudit.model.plot_formats import PLOT_FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="a new directory (default: a generated name)")
    parser.add_argument(
        "--plot", choices=PLOT_FORMATS, action="append", help="the plot's format; may be repeated (default: svg)"
    )
    parser.add_argument("--machine", type=Path, metavar="FILE", help="ceilings from `hpcaudit machine --json`")
    parser.add_argument(
        "--once", action="store_true", help="no counting run: place only regions, by hardware counters or declared work"
    )
    parser.add_argument(
        "--full-cache-model", action="store_true", help="simulate the cache continuously, not in bursts (slower)"
    )
    add_command_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.execution.output_directory import create_output_directory
    from hpcaudit.execution.runner import check_runnable
    from hpcaudit.report.renderers.terminal import style
    from hpcaudit.report.renderers.terminal.blocks import print_blocks
    from hpcaudit.report.sections.roofline import build_roofline_blocks
    from hpcaudit.roofline.ceilings.node import read_machine
    from hpcaudit.roofline.session import ProgramFailedError, RooflineOptions, record_roofline

    console = style.make_console(sys.stderr)

    def print_status(text: str) -> None:
        console.print(style.escape_text(f"hpcaudit: {text}"), soft_wrap=True)

    command = get_command_argv(arguments)
    check_runnable(command)
    machine = read_machine(arguments.machine) if arguments.machine else None
    directory = create_output_directory(arguments.output, guess_program_name(command))
    options = RooflineOptions(
        machine, arguments.once, arguments.full_cache_model, replay_input=True, print_status=print_status
    )
    try:
        result = record_roofline(command, directory, options)
    except ProgramFailedError as failure:
        print_status(str(failure))
        return failure.result.exit_code
    print_blocks(console, build_roofline_blocks(result))

    from hpcaudit.report.plots.roofline import plot_roofline, save_plot

    figure = plot_roofline(result)
    for suffix in arguments.plot or PLOT_FORMATS[:1]:
        save_plot(figure, directory / f"roofline.{suffix}")
        console.print(style.escape_text(f"Plot: {os.path.relpath(directory)}/roofline.{suffix}"), soft_wrap=True)
    return 0
