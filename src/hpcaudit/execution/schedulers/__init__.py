"""Batch schedulers, which allocate nodes, and launchers, which start ranks on them."""

import os

from hpcaudit.execution.schedulers.job import Scheduler
from hpcaudit.execution.schedulers.lsf import Lsf
from hpcaudit.execution.schedulers.pbs import Pbs
from hpcaudit.execution.schedulers.slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {scheduler.name: scheduler for scheduler in (Slurm(), Lsf(), Pbs())}


def get_current_allocation() -> tuple[str, str] | None:
    """The scheduler's name and the job ID, if this process runs inside a job."""
    for name, scheduler in SCHEDULERS.items():
        if job_id := os.environ.get(scheduler.job_id_variable):
            return name, job_id
    return None
