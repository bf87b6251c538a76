"""The interface that every scheduler implements, and its types: resources, job and status."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.inheritance import get_inherited_environment

LOG_NAME = "job.log"

JobState = Literal["pending", "running", "completed", "failed", "timed_out", "cancelled", "unknown"]


@dataclass(frozen=True)
class Resources:
    """`cores` are per rank and `gpus` per node. `options` are extra directives; `template` is the script's text."""

    time_s: float | None = None
    partition: str | None = None
    account: str | None = None
    nodes: int | None = None
    ranks: int | None = None
    cores: int | None = None
    gpus: int | None = None
    gres: str | None = None
    exclusive: bool = False
    options: tuple[str, ...] = ()
    template: str | None = None


@dataclass(frozen=True)
class Job:
    """`name` is random and unique. Schedulers reuse IDs, so `id` alone may refer to another job."""

    scheduler: str
    id: str
    name: str
    cluster: str | None = None
    """The Slurm cluster that accepted the job, if it was submitted with --clusters."""


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    detail: str = ""

    @property
    def is_active(self) -> bool:
        return self.state in ("pending", "running")


class SchedulerUnreachableError(HpcauditError):
    """The scheduler did not respond, so the job's state is unknown."""


class Scheduler(ABC):
    """Allocates nodes. A launcher then starts the ranks on them."""

    name: ClassVar[str]
    directive_prefix: ClassVar[str]
    job_id_variable: ClassVar[str]

    @abstractmethod
    def build_directives(self, resources: Resources, job_name: str) -> list[str]: ...

    @abstractmethod
    def submit_script(self, script: Path, job_name: str) -> Job:
        """Submits from the script's directory."""

    @abstractmethod
    def query_status(self, job: Job) -> JobStatus: ...

    @abstractmethod
    def build_cancel_argv(self, job: Job) -> list[str]: ...

    def cancel_job(self, job: Job) -> None:
        """Does nothing unless a job with this ID and name is active."""
        if self.query_status(job).is_active and (result := run_client(self.build_cancel_argv(job))).returncode:
            raise HpcauditError(f"job {job.id} could not be cancelled: {format_client_error(result)}")


def run_client(argv: Sequence[str], directory: Path | None = None, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs a scheduler's client in its own process group, so that Ctrl-C cannot abort a submission midway."""
    try:
        return subprocess.run(
            argv,
            cwd=directory,
            env=get_inherited_environment(),
            input=stdin,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            process_group=0,
        )
    except FileNotFoundError as error:
        raise HpcauditError(f"{argv[0]} was not found. Use a login node, or load the scheduler's module.") from error


def format_client_error(result: subprocess.CompletedProcess[str]) -> str:
    return "; ".join((result.stderr or result.stdout).strip().splitlines()) or f"exit code {result.returncode}"


def make_rejection_error(result: subprocess.CompletedProcess[str]) -> HpcauditError:
    return HpcauditError(
        f"the job was rejected: {format_client_error(result)}\nChange the request; --dry-run shows it."
    )


def format_options(*pairs: tuple[str, object]) -> list[str]:
    """Joins each flag to its value, and omits flags whose value is None."""
    return [f"{flag}{value}" for flag, value in pairs if value is not None]


def make_unreachable_error(result: subprocess.CompletedProcess[str]) -> SchedulerUnreachableError:
    return SchedulerUnreachableError(f"{result.args[0]} failed: {format_client_error(result)}\nTry again later.")


def reject_gres(resources: Resources) -> None:
    if resources.gres:
        raise HpcauditError(
            "only Slurm supports `gres`. Request GPUs with `gpus`, or add the directive under `options`."
        )
