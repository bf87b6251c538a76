"""The life cycle of a batch job that resumes a saved plan: script, submission, polling and cancellation.

The job's script, log, ID and exit code are stored in the plan's directory, so that any process can query it later.
"""

import dataclasses
import json
import re
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from hpcaudit.atomic_files import write_atomically
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.schedulers import SCHEDULERS
from hpcaudit.execution.schedulers.job import Job, JobStatus, Resources, SchedulerUnreachableError

DEFAULT_TEMPLATE = """\
#!/bin/bash
{directives}

{command}
"""

_SCRIPT_NAME = "job.sh"
_RECORD_NAME = "job.json"
_EXIT_CODE_NAME = "job.exit"
_MAX_POLL_INTERVAL_S = 30.0
_MAX_FAILED_QUERIES = 20


@dataclasses.dataclass(frozen=True)
class JobRequest:
    """The job runs `hpcaudit SUBCOMMAND... --resume DIRECTORY`, so no shell ever parses the user's commands."""

    scheduler: str
    resources: Resources
    subcommand: tuple[str, ...]


def build_job_script(request: JobRequest, directory: Path, job_name: str = "hpcaudit") -> str:
    scheduler, resources = SCHEDULERS[request.scheduler], request.resources
    template = resources.template or DEFAULT_TEMPLATE
    _validate_request(resources, template)
    directives = [*scheduler.build_directives(resources, job_name), *resources.options]
    argv = [sys.executable, "-m", "hpcaudit", *request.subcommand, "--resume", str(directory)]
    exit_code_path = shlex.quote(str(directory / _EXIT_CODE_NAME))
    replacements = {
        "{directives}": "\n".join(f"{scheduler.directive_prefix} {directive}" for directive in directives),
        "{command}": f"{shlex.join(argv)}\nstatus=$?\necho $status > {exit_code_path}\nexit $status",
    }
    return re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], template)


def submit_job(request: JobRequest, directory: Path) -> Job:
    """Ctrl-C is deferred until the job's ID is saved, and then cancels the job."""
    if (previous_job := read_job(directory)) and get_job_status(previous_job, directory).is_active:
        raise HpcauditError(f"job {previous_job.id} is still working on {directory}. Wait for it, or cancel it.")
    name = f"hpcaudit-{secrets.token_hex(3)}"  # older PBS allows 15 characters
    script = directory / _SCRIPT_NAME
    script.write_text(build_job_script(request, directory, name), errors="surrogateescape")
    (directory / _EXIT_CODE_NAME).unlink(missing_ok=True)
    deferred_signals = []
    previous_handler = signal.signal(signal.SIGINT, lambda signal_number, _: deferred_signals.append(signal_number))
    try:
        job = SCHEDULERS[request.scheduler].submit_script(script, name)
        write_atomically(directory / _RECORD_NAME, json.dumps({"schema": 1, "job": vars(job)}).encode())
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if deferred_signals:
        cancel_job(job)
        raise KeyboardInterrupt
    return job


def read_job(directory: Path) -> Job | None:
    try:
        return Job(**json.loads((directory / _RECORD_NAME).read_bytes())["job"])
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as error:
        raise HpcauditError(f"{directory / _RECORD_NAME} is corrupt. Remove it to continue without the job.") from error


def get_job_status(job: Job, directory: Path) -> JobStatus:
    """Falls back to the script's saved exit code if the scheduler has purged the job or is not installed here."""
    try:
        status = SCHEDULERS[job.scheduler].query_status(job)
    except SchedulerUnreachableError:
        raise
    except HpcauditError:
        status = JobStatus("unknown")
    exit_code_path = directory / _EXIT_CODE_NAME
    if status.state == "unknown" and exit_code_path.exists():
        exit_code = exit_code_path.read_text().strip()
        return JobStatus("completed" if exit_code == "0" else "failed", f"exit code {exit_code}")
    return status


def wait_for_job(job: Job, directory: Path, on_status: Callable[[JobStatus], None]) -> JobStatus:
    """Polls with exponential back-off to limit the scheduler's load, and tolerates a restart of the scheduler."""
    interval_s, failed_query_count = 0.25, 0
    while True:
        try:
            status = get_job_status(job, directory)
            failed_query_count = 0
            on_status(status)
            if not status.is_active:
                return status
        except SchedulerUnreachableError:
            failed_query_count += 1
            if failed_query_count == _MAX_FAILED_QUERIES:
                raise
        time.sleep(interval_s)
        interval_s = min(interval_s * 1.15, _MAX_POLL_INTERVAL_S)


def cancel_job(job: Job) -> None:
    SCHEDULERS[job.scheduler].cancel_job(job)


def _validate_request(resources: Resources, template: str) -> None:
    # Schedulers differ in how directives are quoted, so only values that need no quoting are accepted.
    for key in ("partition", "account", "gres"):
        value = getattr(resources, key)
        if value is not None and not re.fullmatch(r"[\w.,:@+=/-]+", value):
            raise HpcauditError(f"the job's {key} cannot be {value!r}. Use letters, digits and . , : @ + = / - _")
    for option in resources.options:
        if not (option.startswith("-") and option.isprintable()):
            raise HpcauditError(f"the job's option {option!r} must be one line that starts with a dash.")
    for placeholder in ("{directives}", "{command}"):
        if placeholder not in template:
            raise HpcauditError(f"the job's template is missing {placeholder}. Put it on a line of its own.")
