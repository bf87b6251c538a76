"""Audit a program: its baseline, profile, trace and scaling, and what to fix first.

  hpcaudit audit -- mpirun -n 4 ./app input
  hpcaudit audit --ranks 1,2,4 -- mpirun -n {ranks} ./app input

The program runs several times, with its output hidden. A file redirected with `<` is every run's stdin.
The result is DIR/report.html.
"""

import argparse
from pathlib import Path

from hpcaudit.cli.probe_options import add_command_argument, add_summary_options, guess_program_name
from hpcaudit.cli.shared_options import add_figure_options, add_job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="output directory (default: timestamped)")
    parser.add_argument("--resume", type=Path, metavar="DIR", help="run the pending steps of an unfinished audit")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON document")
    parser.add_argument("--no-source", action="store_true", help="omit source code from the HTML report")

    runs = parser.add_argument_group("what to run")
    runs.add_argument("--ranks", metavar="1,2,4", help="values of {ranks}; findings are for the largest")
    runs.add_argument("--weak", action="store_true", help="weak scaling: the problem grows with the ranks")
    runs.add_argument("--runs", type=int, metavar="5", help="pairs of baseline and profiled runs")
    runs.add_argument("--budget", metavar="30m", help="time limit for all runs; repeats are dropped first")
    runs.add_argument("--roofline", action="store_true", help="add two runs for a roofline analysis")
    runs.add_argument("--trace-budget", metavar="16MB", help="maximum trace size per rank")
    runs.add_argument("--no-trace", action="store_true", help="skip the traced run")

    add_figure_options(parser.add_argument_group("figure of merit"))
    add_summary_options(parser)
    add_job_options(parser.add_argument_group("batch job"))
    add_command_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.cli.audit_request import parse_audit_plan, parse_job_request
    from hpcaudit.workflows.audit import format_audit_dry_run, prepare_audit, run_audit_job, run_audit_locally

    plan, requested = parse_audit_plan(arguments), arguments.resume or arguments.output
    request = parse_job_request(plan, arguments)
    # Also without --dry-run, so that an invalid job request creates no directory.
    dry_run_text = format_audit_dry_run(plan, requested, request)
    if arguments.dry_run:
        print(dry_run_text, end="")
        return 0
    label = f"audit-{guess_program_name(list(plan.command))}"
    directory = prepare_audit(plan, requested, label, resume=bool(arguments.resume))
    if request:
        return run_audit_job(directory, request, as_json=arguments.json, detach=arguments.detach)
    return run_audit_locally(directory, as_json=arguments.json, with_source=not arguments.no_source)
