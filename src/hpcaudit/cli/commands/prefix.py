"""Print one word to put before the program in a job script.

    srun $(hpcaudit prefix -o out) ./app
    hpcaudit report out

Each launch gets its own subdirectory of DIR, which every node must be able to reach.
"""

import argparse
from pathlib import Path

from hpcaudit.cli.probe_options import add_probe_options, parse_probe_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the directory for the launches"
    )
    add_probe_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    import hashlib

    from hpcaudit.execution.output_directory import create_output_directory
    from hpcaudit.execution.prefix_script import write_prefix_script

    settings = parse_probe_settings(arguments)
    # A job script may call this again for each of its launches, with the same options or others.
    has_prefix_script = any(arguments.output.glob("prefix-*.sh"))
    directory = arguments.output.resolve() if has_prefix_script else create_output_directory(arguments.output, "")
    name = f"prefix-{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}.sh"
    print(write_prefix_script(directory / name, settings))
    return 0
