"""The options that `bench` and `audit` share."""

import argparse
from typing import Any

from hpcaudit.errors import HpcauditError


def add_figure_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--figure", metavar="REGEX", help=r"a figure of merit in the output, as in 'rate: (\S+)'")
    group.add_argument("--unit", help="the unit of the figure of merit")
    group.add_argument("--higher-is-better", action="store_true", help="the figure of merit is a rate, not a cost")


def add_job_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--scheduler", choices=("slurm", "lsf", "pbs"), help="submit a job, and wait for it")
    group.add_argument("--time", help="the job's time limit, such as 30m or 1:30:00")
    group.add_argument("--partition", help="partition or queue")
    group.add_argument("--account", help="account or project")
    group.add_argument("--nodes", type=int, metavar="N", help="number of nodes")
    group.add_argument("--cores", type=int, metavar="N", help="cores per rank")
    group.add_argument("--gres", help="Slurm's generic resources, such as gpu:a30:1")
    group.add_argument("--detach", action="store_true", help="submit the job without waiting for it")
    group.add_argument("--dry-run", action="store_true", help="print the job script, or without a job the commands")


def get_given_options(arguments: argparse.Namespace, keys: tuple[str, ...]) -> dict[str, Any]:
    """The values of those `keys` that the command line sets."""
    values = {key: getattr(arguments, key, None) for key in keys}
    return {key: value for key, value in values.items() if value is not False and value not in (None, [])}


def reject_options(arguments: argparse.Namespace, keys: tuple[str, ...], reason: str) -> None:
    """Raises if the command line sets one of `keys`. The message is the option's name followed by `reason`."""
    for key in get_given_options(arguments, keys):
        raise HpcauditError(f"--{key.replace('_', '-')} {reason}")


def parse_job_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options as the keys of a suite's [job] table."""
    keys = ("time", "partition", "account", "nodes", "cores", "gres")
    if not arguments.scheduler:
        reject_options(arguments, (*keys, "detach"), "is for batch jobs. Add --scheduler slurm, lsf or pbs.")
    return get_given_options(arguments, keys)


def parse_figure_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options as a suite's `figures` table."""
    keys = ("unit", "higher_is_better")
    if arguments.figure is None:
        reject_options(arguments, keys, "describes a figure of merit. Add --figure REGEX.")
        return {}
    return {"figure": {"regex": arguments.figure, **get_given_options(arguments, keys)}}
