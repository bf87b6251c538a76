"""`audit` and `demo`: runs a plan locally or as a batch job, and prints and writes the report."""

import fcntl
import shlex
import shutil
import sys
import tempfile
import termios
from pathlib import Path

from msgspec import structs

from hpcaudit.api import load_audit
from hpcaudit.atomic_files import write_atomically
from hpcaudit.audit.history import read_audit_history
from hpcaudit.audit.plan import DEFAULT_TRACE_BYTES, FIGURE_NAME, RANKS_PLACEHOLDER, AuditPlan, save_audit_plan
from hpcaudit.audit.session import AuditProgress, run_audit
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.inheritance import set_default_variables
from hpcaudit.execution.output_directory import create_output_directory
from hpcaudit.execution.output_parsing import FigureOfMerit
from hpcaudit.execution.schedulers.submission import JobRequest, build_job_script, submit_job
from hpcaudit.model.audit import is_audit
from hpcaudit.model.formatting import escape_control_characters, format_duration, pluralise
from hpcaudit.model.naming import format_shell_path
from hpcaudit.report.bench_progress import open_status_line
from hpcaudit.report.model import Report
from hpcaudit.report.renderers.html.page import render_html
from hpcaudit.report.renderers.json.report import render_json
from hpcaudit.report.renderers.terminal.report import print_report
from hpcaudit.report.renderers.terminal.style import make_console
from hpcaudit.workflows.batch_job import describe_job, print_log_tail, run_job
from hpcaudit.workflows.console import interrupt_on_sigterm, print_status

_HTML_NAME = "report.html"


def format_audit_dry_run(plan: AuditPlan, directory: Path | None, request: JobRequest | None) -> str:
    """The job script, or without a job `request` the commands. Raises for an invalid resource request."""
    if request:
        return build_job_script(request, (directory or Path("DIR")).resolve())
    return "".join(
        f"{escape_control_characters(shlex.join(plan.build_argv(step.ranks)))}  # {step.label}"
        f"{' (two runs)' * (step.run_count == 2)}{', if needed' * step.is_reduced_rate}\n"
        for step in plan.list_steps()
    )


def prepare_audit(plan: AuditPlan, requested: Path | None, label: str, *, resume: bool = False) -> Path:
    """Saves `plan`. Repeating the command of an unfinished audit resumes it, as does `resume`."""
    if requested and not resume and is_audit(requested):
        history = read_audit_history(requested)
        resume = structs.replace(history.plan, budget_s=plan.budget_s) == plan and bool(history.list_pending_steps())
    directory = requested.resolve() if requested and resume else create_output_directory(requested, label)
    save_audit_plan(directory, plan)
    return directory


def run_audit_locally(directory: Path, *, as_json: bool = False, with_source: bool = True) -> int:
    _announce_runs(directory)
    interrupt_on_sigterm()
    try:
        with open_status_line() as show_status:
            run_audit(directory, lambda progress: show_status(_describe_progress(progress)))
            show_status("Analysing the runs")
            report = load_audit(directory)
            write_atomically(directory / _HTML_NAME, render_html(report, with_source=with_source).encode())
    except KeyboardInterrupt:
        print_status(f"Interrupted. To continue: hpcaudit audit --resume {format_shell_path(directory)}")
        raise
    except HpcauditError as error:  # the message may quote the program's output
        raise HpcauditError("\n".join(map(escape_control_characters, str(error).split("\n")))) from error
    return _print_verdict(report, as_json)


def run_audit_job(directory: Path, request: JobRequest, *, as_json: bool, detach: bool) -> int:
    _announce_runs(directory)
    if detach:
        job = submit_job(request, directory)
        print_status(f"Submitted job {job.id}. It will write {format_shell_path(directory / _HTML_NAME)}.")
        return 0
    job, status = run_job(request, directory)
    if status.state != "completed":
        print_log_tail(directory)
        resume_command = f"hpcaudit audit --resume {format_shell_path(directory)} --scheduler {job.scheduler}"
        raise HpcauditError(f"{describe_job(job, status)} To continue: {resume_command}")
    return _print_verdict(load_audit(directory), as_json)


def run_demo(requested: Path | None, round_count: int, *, is_balanced: bool) -> int:
    from hpcaudit.demo.build import LAUNCH_VARIABLES, build_solver

    with tempfile.TemporaryDirectory() as build_directory:  # so that a failed build creates no output directory
        toolchain = build_solver(Path(build_directory, "jacobi"))
        directory = create_output_directory(requested, "demo")
        shutil.move(Path(build_directory, "jacobi"), directory)
    print_status(f"Built a Jacobi solver with {toolchain.name}.")
    set_default_variables(LAUNCH_VARIABLES)
    plan = AuditPlan(
        command=(toolchain.launcher, "-n", RANKS_PLACEHOLDER, "./jacobi", *["balanced"] * is_balanced),
        directory=str(directory),
        sizes=(1, 2),
        rounds=round_count,
        budget_s=35,
        trace_bytes=DEFAULT_TRACE_BYTES,
        figures={FIGURE_NAME: FigureOfMerit(r"(\S+) steps per second", "steps/s", higher_is_better=True)},
    )
    save_audit_plan(directory, plan)
    return run_audit_locally(directory)


def _print_verdict(report: Report, as_json: bool) -> int:
    if as_json:
        print(render_json(report))
    else:
        print_report(make_console(), report, view="verdict")
    print_status(f"HTML report: {format_shell_path(report.run.path / _HTML_NAME)}")
    return 0


def _announce_runs(directory: Path) -> None:
    history = read_audit_history(directory)
    if not history.list_pending_steps():
        return
    steps, budget_s = [step for step in history.plan.list_steps() if step not in history.timings], history.plan.budget_s
    required_count, optional_count = (
        sum(step.run_count for step in steps if step.is_reduced_rate == is_optional) for is_optional in (False, True)
    )
    optional = f", and {optional_count} more if the profiling overhead exceeds 5%" if optional_count else ""
    budget = f"{budget_s / 60:,.0f} minutes" if budget_s >= 120 and budget_s % 60 == 0 else format_duration(budget_s)
    print_status(
        f"{'Resuming' if history.timings else 'Auditing into'} {format_shell_path(directory)}. The program will run "
        f"{pluralise(required_count, 'time')}{optional}, within {budget}."
    )
    if not history.plan.input and Path("/dev/stdin").is_fifo() and _count_unread_stdin_bytes():
        print_status("A pipe cannot be replayed for each run, so the program gets no input. Redirect a file: < input")


def _count_unread_stdin_bytes() -> int:
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)


def _describe_progress(progress: AuditProgress) -> str:
    step, completed_count = progress.step, progress.completed_run_count
    ranks = f", {pluralise(step.ranks, 'rank')}" if step.ranks else ""
    remaining = f"; about {format_duration(progress.remaining_s)} left" if progress.remaining_s else ""
    position = f"Run {completed_count + 1} of {completed_count + progress.pending_run_count}"
    return f"{position}: {step.label}{ranks}{remaining}. Ctrl-C stops."
