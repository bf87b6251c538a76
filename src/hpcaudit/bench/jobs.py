"""Runs a saved plan as one batch job, so that all variants are built and interleaved on the same nodes."""

import dataclasses
from pathlib import Path

from hpcaudit.bench.plan import BenchmarkPlan
from hpcaudit.execution.schedulers.job import Job
from hpcaudit.execution.schedulers.submission import JobRequest, submit_job

_BUILD_ALLOWANCE_S = 600


def submit_plan(scheduler: str, plan: BenchmarkPlan, directory: Path) -> Job:
    return submit_job(build_benchmark_request(scheduler, plan), directory)


def build_benchmark_request(scheduler: str, plan: BenchmarkPlan) -> JobRequest:
    """Resources that the user did not specify default to the maximum that `plan` can need."""
    variants, requested = [variant for case in plan.cases for variant in case.variants], plan.resources
    resources = dataclasses.replace(
        requested,
        time_s=requested.time_s or len(plan.cases) * plan.settings.budget_s + _BUILD_ALLOWANCE_S,
        ranks=requested.ranks or max(variant.ranks or 0 for variant in variants) or None,
        cores=requested.cores or max(variant.threads or 0 for variant in variants) or None,
    )
    return JobRequest(scheduler, resources, ("bench",))
