"""Validates the arguments of `audit` and converts them to a plan, before anything runs."""

import os
import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from hpcaudit.audit.plan import DEFAULT_TRACE_BYTES, RANKS_PLACEHOLDER, AuditPlan, read_audit_plan
from hpcaudit.bench.planning import override_resources, parse_figure_table
from hpcaudit.cli.probe_options import get_command_argv, parse_probe_settings
from hpcaudit.cli.shared_options import get_given_options, parse_figure_options, parse_job_options
from hpcaudit.cli.trace_arguments import parse_trace_budget_bytes
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.quantities import parse_duration_s
from hpcaudit.execution.runner import check_runnable
from hpcaudit.execution.schedulers.job import Resources
from hpcaudit.execution.schedulers.submission import JobRequest
from hpcaudit.execution.settings import ProbeSettings

_DEFAULT_ROUNDS = 5
_MAX_ROUNDS = 200
_MAX_RANK_COUNTS = 32
_DEFAULT_BUDGET = "30m"
_REPORT_ALLOWANCE_S = 600
_PLAN_OPTIONS = ("output", "ranks", "weak", "runs", "roofline", "trace_budget", "no_trace", "figure", "unit")


def parse_audit_plan(arguments: Namespace) -> AuditPlan:
    budget_s = parse_duration_s(arguments.budget or _DEFAULT_BUDGET, "--budget")
    if not budget_s:
        raise HpcauditError("--budget must be above zero.")
    command, settings = get_command_argv(arguments), replace(parse_probe_settings(arguments), variables={})
    if arguments.resume:
        if command or get_given_options(arguments, _PLAN_OPTIONS) or settings != ProbeSettings():
            raise HpcauditError(f"{arguments.resume} already holds its plan. Only --budget and the job can change.")
        plan = read_audit_plan(arguments.resume)
        return structs.replace(plan, budget_s=budget_s) if arguments.budget else plan

    if not command:
        raise HpcauditError("no command was given. Put it after `--`, as in: hpcaudit audit -- mpirun -n 2 ./app")
    input_file = _find_input_file()
    rounds = _DEFAULT_ROUNDS if arguments.runs is None else arguments.runs
    if not 1 <= rounds <= _MAX_ROUNDS:
        raise HpcauditError(f"--runs must be from 1 to {_MAX_ROUNDS}.")
    trace_bytes = parse_trace_budget_bytes(arguments.trace_budget) if arguments.trace_budget else DEFAULT_TRACE_BYTES
    plan = AuditPlan(
        command=tuple(command),
        directory=str(Path.cwd()),
        input=input_file,
        sizes=_parse_rank_counts(arguments.ranks, command),
        weak=arguments.weak,
        rounds=rounds,
        budget_s=budget_s,
        trace_bytes=None if arguments.no_trace else trace_bytes,
        roofline=arguments.roofline,
        figures={
            name: parse_figure_table(name, raw, "--figure ") for name, raw in parse_figure_options(arguments).items()
        },
        sample_hz=settings.sample_hz,
        events=settings.events,
        gpu=settings.gpu,
    )
    if not arguments.scheduler:  # the program may exist only on the compute nodes
        check_runnable(plan.build_argv(plan.max_ranks))
    return plan


def _find_input_file() -> str | None:
    """The file on stdin. If its offset is not 0, it is the script that started us, as in `bash < job.sh`."""
    file = Path("/dev/stdin").resolve()
    return str(file) if file.is_file() and file.stat().st_size and os.lseek(0, 0, os.SEEK_CUR) == 0 else None


def _parse_rank_counts(text: str | None, command: list[str]) -> tuple[int, ...]:
    has_placeholder = any(RANKS_PLACEHOLDER in argument for argument in command)
    if text is None:
        if has_placeholder:
            raise HpcauditError("the command has {ranks} in it. Give the rank counts, as in --ranks 1,2,4.")
        return ()
    counts = text.replace(",", " ").split()
    if not 1 <= len(counts) <= _MAX_RANK_COUNTS or not all(re.fullmatch(r"[1-9][0-9]{0,7}", count) for count in counts):
        raise HpcauditError(f"--ranks cannot be {text!r}. Give up to {_MAX_RANK_COUNTS} whole numbers, such as 1,2,4.")
    if not has_placeholder:
        raise HpcauditError("--ranks needs {ranks} in the command, as in: mpirun -n {ranks} ./app")
    return tuple(sorted(set(map(int, counts))))


def parse_job_request(plan: AuditPlan, arguments: Namespace) -> JobRequest | None:
    defaults = Resources(time_s=plan.budget_s + _REPORT_ALLOWANCE_S, ranks=plan.max_ranks)
    resources = override_resources(defaults, parse_job_options(arguments), "--", Path(plan.directory))
    subcommand = ("audit", *["--no-source"] * arguments.no_source)
    return JobRequest(arguments.scheduler, resources, subcommand) if arguments.scheduler else None
