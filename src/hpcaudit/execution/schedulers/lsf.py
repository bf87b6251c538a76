"""IBM Spectrum LSF: bsub, bjobs and bkill."""

import math
import re
import shutil
from pathlib import Path

from hpcaudit.execution.schedulers import job as jobs
from hpcaudit.execution.schedulers.job import Job, JobState, JobStatus, Resources, Scheduler

_STATES: dict[str, JobState] = {"PEND": "pending", "PSUSP": "pending", "DONE": "completed", "EXIT": "failed"}


class Lsf(Scheduler):
    name = "lsf"
    directive_prefix = "#BSUB"
    job_id_variable = "LSB_JOBID"

    def build_directives(self, resources: Resources, job_name: str) -> list[str]:
        jobs.reject_gres(resources)
        return jobs.format_options(
            ("-J ", job_name),
            ("-o ", jobs.LOG_NAME),
            ("-W ", resources.time_s and "{}:{:02}".format(*divmod(math.ceil(resources.time_s / 60), 60))),
            ("-q ", resources.partition),
            ("-P ", resources.account),
            *_request_hosts(resources),
        )

    def submit_script(self, script: Path, job_name: str) -> Job:
        # bsub reads directives only from its standard input.
        result = jobs.run_client(["bsub"], script.parent, stdin=script.read_text(errors="surrogateescape"))
        match = re.search(r"Job <(\d+)> is submitted", result.stdout)
        if result.returncode or not match:
            raise jobs.make_rejection_error(result)
        return Job(self.name, match[1], job_name)

    def query_status(self, job: Job) -> JobStatus:
        result = jobs.run_client(["bjobs", "-noheader", "-o", "job_name stat exit_reason delimiter='|'", job.id])
        if result.returncode and "is not found" not in result.stderr + result.stdout:
            raise jobs.make_unreachable_error(result)
        name, _, rest = result.stdout.strip().partition("|")
        if name != job.name:
            return JobStatus("unknown")
        state, _, reason = rest.partition("|")
        if state == "EXIT" and re.search("TERM_(RUNLIMIT|DEADLINE)", reason):
            return JobStatus("timed_out", reason)
        if state == "EXIT" and re.search("TERM_((FORCE_)?(OWNER|ADMIN)|PREEMPT)", reason):
            return JobStatus("cancelled", reason)
        return JobStatus(_STATES.get(state, "running"), state if reason in ("", "-") else reason)

    def build_cancel_argv(self, job: Job) -> list[str]:
        return ["bkill", job.id]


def _request_hosts(resources: Resources) -> list[tuple[str, object]]:
    """-nnodes exists only with IBM's Cluster Systems Manager, which comes with jsrun. Elsewhere LSF allocates slots."""
    if shutil.which("jsrun") or Path("/opt/ibm/csm").is_dir():
        return [("-nnodes ", resources.nodes or 1)]
    node_count, cores_per_rank = resources.nodes, resources.cores or 1
    rank_count = resources.ranks or node_count or 1
    if node_count:
        slots_per_node = math.ceil(rank_count / node_count) * cores_per_rank
        slot_count, span = node_count * slots_per_node, f"ptile={slots_per_node}"
    else:
        # All threads of a rank must be on one host. block=N allocates each host's slots in multiples of N.
        slot_count, span = rank_count * cores_per_rank, "hosts=1" if rank_count == 1 else f"block={cores_per_rank}"
    return [
        ("-n ", slot_count),
        ("-R ", None if span == "block=1" else f'"span[{span}]"'),
        ("-gpu ", resources.gpus and f'"num={resources.gpus}"'),
        ("-x", "" if resources.exclusive else None),
    ]
