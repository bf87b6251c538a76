"""Submits and follows a batch job on behalf of `bench` and `audit`."""

from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.schedulers.job import LOG_NAME, Job, JobStatus
from hpcaudit.execution.schedulers.submission import (
    JobRequest,
    cancel_job,
    get_job_status,
    read_job,
    submit_job,
    wait_for_job,
)
from hpcaudit.report.bench_progress import open_status_line
from hpcaudit.workflows.console import print_status

_LOG_TAIL_LINES = 12
_STATE_DESCRIPTIONS = {
    "pending": "is waiting in the queue",
    "running": "is running",
    "completed": "completed",
    "failed": "failed",
    "timed_out": "reached its time limit",
    "cancelled": "was cancelled",
    "unknown": "is no longer known to the scheduler",
}


def run_job(request: JobRequest, directory: Path) -> tuple[Job, JobStatus]:
    """Submits the job and waits for its final status. Ctrl-C cancels it."""
    job = submit_job(request, directory)
    try:
        print_status(f"Submitted job {job.id}; results go to {directory}. Ctrl-C cancels it.")
        with open_status_line() as show_status:
            return job, wait_for_job(job, directory, lambda status: show_status(describe_job(job, status)))
    except KeyboardInterrupt:
        cancel_saved_job(directory)
        raise


def cancel_saved_job(directory: Path) -> None:
    if (job := read_job(directory)) is None:
        raise HpcauditError(f"{directory} was not run as a batch job, so there is nothing to cancel.")
    status = get_job_status(job, directory)
    cancel_job(job)
    cancelled = f"Cancelled job {job.id}. Its completed runs are in {directory}."
    print_status(cancelled if status.is_active else describe_job(job, status))


def describe_job(job: Job, status: JobStatus) -> str:
    detail = f" ({status.detail})" if status.detail.lower() not in ("", status.state) else ""
    return f"Job {job.id} {_STATE_DESCRIPTIONS[status.state]}{detail}."


def print_log_tail(directory: Path) -> None:
    if (log := directory / LOG_NAME).exists():
        for line in [f"The end of {log}:", *log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]]:
            print_status(line)
