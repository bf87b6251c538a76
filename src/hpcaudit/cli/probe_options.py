"""The options of every command that records."""

import argparse
import shutil
from pathlib import Path

from hpcaudit.cli.trace_arguments import add_recording_arguments, parse_recording_options
from hpcaudit.execution.settings import DEFAULT_SAMPLE_HZ, ProbeSettings


def add_probe_options(parser: argparse.ArgumentParser) -> None:
    add_summary_options(parser)
    add_recording_arguments(parser)


def add_summary_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to measure")
    group.add_argument(
        "--sample-hz",
        type=int,
        default=DEFAULT_SAMPLE_HZ,
        metavar="N",
        help="stack samples per second and thread; 0 disables sampling (default: %(default)s)",
    )
    group.add_argument(
        "--events",
        default="",
        metavar="NAME,...",
        help="additional perf events to count, such as branch-misses or LABEL=rCODE",
    )
    group.add_argument("--no-gpu", action="store_true", help="do not instrument CUDA and NVTX")


def parse_probe_settings(arguments: argparse.Namespace) -> ProbeSettings:
    events = tuple(arguments.events.replace(",", " ").split())
    variables = trace.build_environment() if (trace := parse_recording_options(arguments)) else {}
    return ProbeSettings(arguments.sample_hz, events, variables, gpu=not arguments.no_gpu)


def add_command_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...", help="the command to profile")


def get_command_argv(arguments: argparse.Namespace) -> list[str]:
    argv: list[str] = arguments.command
    return argv[1:] if argv[:1] == ["--"] else argv


def guess_program_name(command: list[str]) -> str:
    """A label for the output directory: the first executable in `command` that is not a launcher or wrapper."""
    launchers = ("mpirun", "mpiexec", "srun", "jsrun", "aprun", "env", "numactl", "taskset")
    programs = (Path(argument).name for argument in command if shutil.which(argument))
    return next((name for name in programs if not name.startswith(launchers)), "run")
