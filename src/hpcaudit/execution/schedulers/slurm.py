"""Slurm: sbatch, squeue, sacct and scancel."""

import math
import re
import shutil
from pathlib import Path

from hpcaudit.execution.schedulers import job as jobs
from hpcaudit.execution.schedulers.job import Job, JobState, JobStatus, Resources, Scheduler

# From JOB STATE CODES in squeue(1). Every other state means that the job is still active.
_STATES: dict[str, JobState] = {
    "PENDING": "pending",
    "CONFIGURING": "pending",
    "REQUEUED": "pending",
    "COMPLETED": "completed",
    "TIMEOUT": "timed_out",
    "DEADLINE": "timed_out",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REVOKED": "cancelled",
    "FAILED": "failed",
    "BOOT_FAIL": "failed",
    "NODE_FAIL": "failed",
    "OUT_OF_MEMORY": "failed",
}


class Slurm(Scheduler):
    name = "slurm"
    directive_prefix = "#SBATCH"
    job_id_variable = "SLURM_JOB_ID"

    def build_directives(self, resources: Resources, job_name: str) -> list[str]:
        return jobs.format_options(
            ("--job-name=", job_name),
            ("--output=", jobs.LOG_NAME),
            ("--open-mode=", "append"),
            ("--time=", resources.time_s and math.ceil(resources.time_s / 60)),
            ("--partition=", resources.partition),
            ("--account=", resources.account),
            ("--nodes=", resources.nodes),
            ("--ntasks=", resources.ranks),
            ("--cpus-per-task=", resources.cores),
            ("--gpus-per-node=", resources.gpus),
            ("--gres=", resources.gres),
            ("--exclusive", "" if resources.exclusive else None),
        )

    def submit_script(self, script: Path, job_name: str) -> Job:
        # The name is repeated here because SBATCH_JOB_NAME in the environment would override the script's.
        overrides = [f"--job-name={job_name}"]
        if "%" in str(script.parent):  # Slurm expands patterns in the whole path of the log, its directory too
            overrides.append(f"--output={script.with_name(jobs.LOG_NAME)}".replace("%", "%%"))
        result = jobs.run_client(["sbatch", "--parsable", *overrides, script.name], script.parent)
        match = re.search(r"^(\d+)(?:;(\S+))?$", result.stdout, re.MULTILINE)
        if result.returncode or not match:
            raise jobs.make_rejection_error(result)
        return Job(self.name, match[1], job_name, cluster=match[2])

    def query_status(self, job: Job) -> JobStatus:
        selection = ["--noheader", *_select_cluster(job), f"--jobs={job.id}"]
        queue = jobs.run_client(["squeue", *selection, "--states=all", "--format=%j|%T|%r"])
        if queue.returncode and "Invalid job id" not in queue.stderr:
            raise jobs.make_unreachable_error(queue)
        status = _parse_status(queue.stdout, job)
        if status is None and shutil.which("sacct"):
            # slurmctld purges finished jobs after MinJobAge. The accounting database keeps them, if the site has one.
            fields = "--format=JobName,State,Reason"
            status = _parse_status(jobs.run_client(["sacct", *selection, "-PX", fields]).stdout, job)
        return status or JobStatus("unknown")

    def build_cancel_argv(self, job: Job) -> list[str]:
        return ["scancel", *_select_cluster(job), job.id]


def _select_cluster(job: Job) -> list[str]:
    return ["-M", job.cluster] if job.cluster else []


def _parse_status(listing: str, job: Job) -> JobStatus | None:
    for line in listing.splitlines():
        name, _, rest = line.partition("|")
        if name == job.name:
            state, _, reason = rest.partition("|")
            state = state.partition(" ")[0]  # sacct says "CANCELLED by 1000"
            return JobStatus(_STATES.get(state, "running"), state if reason in ("", "None") else f"{state}, {reason}")
    return None
