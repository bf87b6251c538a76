"""PBS Professional and OpenPBS."""

import math
import re
from pathlib import Path

from hpcaudit.execution.schedulers import job as jobs
from hpcaudit.execution.schedulers.job import Job, JobState, JobStatus, Resources, Scheduler

_PENDING_STATES = ("Q", "H", "W", "T")
# -29 is JOB_EXEC_KILL_WALLTIME, 271 is 256 + SIGTERM, and a job deleted in the queue has no status.
_FINAL_STATES: dict[str | None, JobState] = {
    "0": "completed",
    "-29": "timed_out",
    "271": "cancelled",
    None: "cancelled",
}


class Pbs(Scheduler):
    name = "pbs"
    directive_prefix = "#PBS"
    job_id_variable = "PBS_JOBID"

    def build_directives(self, resources: Resources, job_name: str) -> list[str]:
        jobs.reject_gres(resources)
        nodes, cores = resources.nodes or 1, resources.cores or 1
        node_ranks = math.ceil((resources.ranks or nodes) / nodes)
        chunk = jobs.format_options(
            ("ncpus=", node_ranks * cores),
            ("mpiprocs=", node_ranks),
            ("ompthreads=", cores),
            ("ngpus=", resources.gpus),
        )
        walltime = resources.time_s and "{:02}:{:02}:00".format(*divmod(math.ceil(resources.time_s / 60), 60))
        return jobs.format_options(
            ("-N ", job_name),
            ("-o ", jobs.LOG_NAME),
            ("-j ", "oe"),
            ("-S ", "/bin/bash"),
            ("-V", ""),
            ("-l walltime=", walltime),
            ("-q ", resources.partition),
            ("-A ", resources.account),
            ("-l select=", ":".join([str(nodes), *chunk])),
            ("-l place=", "scatter:excl" if resources.exclusive else "scatter"),
        )

    def submit_script(self, script: Path, job_name: str) -> Job:
        # Without -f, qsub leaves a helper process behind.
        result = jobs.run_client(["qsub", "-f", script.name], script.parent)
        match = re.search(r"^\d+(\.\S+)?$", result.stdout, re.MULTILINE)
        if result.returncode or not match:
            raise jobs.make_rejection_error(result)
        return Job(self.name, match[0], job_name)

    def query_status(self, job: Job) -> JobStatus:
        result = jobs.run_client(["qstat", "-x", "-f", job.id])
        if "not configured to maintain job history" in result.stderr:
            result = jobs.run_client(["qstat", "-f", job.id])
        if result.returncode and "Unknown Job Id" not in result.stderr:
            raise jobs.make_unreachable_error(result)
        attributes = dict(re.findall(r"^ +(\w+) = (.*)$", result.stdout, re.MULTILINE))
        if attributes.get("Job_Name") != job.name:
            return JobStatus("unknown")
        state, exit_status = attributes.get("job_state"), attributes.get("Exit_status")
        if state == "F":
            return JobStatus(
                _FINAL_STATES.get(exit_status, "failed"), f"exit status {exit_status}" if exit_status else ""
            )
        return JobStatus("pending" if state in _PENDING_STATES else "running", f"state {state}")

    def build_cancel_argv(self, job: Job) -> list[str]:
        return ["qdel", job.id]
