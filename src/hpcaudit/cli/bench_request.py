"""Validates the arguments of `bench` and converts them to a plan, before anything runs."""

from argparse import Namespace
from pathlib import Path

from hpcaudit.bench.journal import read_plan
from hpcaudit.bench.plan import BenchmarkPlan
from hpcaudit.bench.planning import apply_options, plan_commands, plan_suite
from hpcaudit.bench.suite import SettingsTable, TomlTable
from hpcaudit.cli.shared_options import get_given_options, parse_figure_options, parse_job_options, reject_options
from hpcaudit.errors import HpcauditError

_PLOT_SUFFIXES = (".svg", ".png", ".pdf")
_EXECUTION_OPTIONS = (*SettingsTable.__struct_fields__, "scheduler", "dry_run")
_COMMAND_OPTIONS = ("parameter", "figure", "unit", "higher_is_better", "same_output")


def check_arguments(arguments: Namespace) -> None:
    saved_directory = arguments.collect or arguments.resume or arguments.cancel
    if not saved_directory and not arguments.commands:
        raise HpcauditError("there is nothing to time. Give commands or a suite, as in: hpcaudit bench 'sleep 0.1'")
    if saved_directory and get_given_options(arguments, ("commands", "output", *_COMMAND_OPTIONS)):
        raise HpcauditError(f"{saved_directory} already holds its commands. Give only the directory.")
    parse_job_options(arguments)
    if arguments.collect or arguments.cancel:
        reject_options(arguments, _EXECUTION_OPTIONS, "cannot be used with --collect or --cancel, which run nothing.")
    if arguments.detach:
        reject_options(arguments, ("csv", "markdown", "plot"), "cannot be used with --detach. Give it to --collect.")
    if arguments.plot and arguments.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise HpcauditError(f"cannot plot to {arguments.plot}. Use one of the extensions {', '.join(_PLOT_SUFFIXES)}.")
    for path in (arguments.csv, arguments.markdown, arguments.plot):
        if path and (path.is_file() or path.is_dir()):
            raise HpcauditError(f"{path} exists. Remove it, or choose another name.")


def parse_benchmark_plan(arguments: Namespace) -> tuple[BenchmarkPlan, str]:
    """Returns the plan, and a label for the name of a new output directory."""
    suite = None
    if arguments.resume:
        plan = read_plan(arguments.resume)
    elif suite := _find_suite(arguments.commands):
        reject_options(arguments, _COMMAND_OPTIONS, f"is for commands. Put it in {suite} instead.")
        plan = plan_suite(suite)
    else:
        check: TomlTable | None = {} if arguments.same_output else None
        plan = plan_commands(arguments.commands, _parse_parameters(arguments), parse_figure_options(arguments), check)
    settings = get_given_options(arguments, SettingsTable.__struct_fields__)
    return apply_options(plan, settings, parse_job_options(arguments)), suite.stem if suite else "bench"


def _find_suite(commands: list[str]) -> Path | None:
    """`./app input.toml` is a command, although it ends in .toml."""
    first, *others = commands
    if not others and first.lower().endswith(".toml") and (" " not in first or Path(first).is_file()):
        if not Path(first).is_file():
            raise HpcauditError(f"the suite {first} does not exist. Check its path.")
        return Path(first)
    return None


def _parse_parameters(arguments: Namespace) -> dict[str, list[str]]:
    parameters = {}
    for text in arguments.parameter:
        name, _, values = text.partition("=")
        if not values or name in parameters:
            raise HpcauditError(f"cannot parse -P {text!r}. Give each parameter once, as in -P n=100,1000.")
        if name != "threads" and not any(f"{{{name}}}" in command for command in arguments.commands):
            raise HpcauditError(f"no command uses the parameter {name}. Put {{{name}}} where its value belongs.")
        parameters[name] = [value.strip() for value in values.split(",")]
    return parameters
