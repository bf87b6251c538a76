"""Synthetic runs and audits with prescribed times, so that their findings do not depend on timing noise."""

from unittest import mock

import numpy as np

from hpcaudit.audit.plan import AuditPlan, save_audit_plan
from hpcaudit.execution.events import RunTiming
from hpcaudit.execution.journal import open_journal
from support import synthetic_run


def write_known_answer_run(directory, work_s, ranks_per_node=1, mpi_s=2, fractions=()):
    """`mpi_s` is the busiest rank's time in MPI. `fractions` of the work override `HOT_FRACTIONS`."""
    with mock.patch.object(synthetic_run, "TRANSFER_S", mpi_s), mock.patch.dict(synthetic_run.HOT_FRACTIONS, fractions):
        run = synthetic_run.SyntheticRun(len(work_s), ranks_per_node)
        run.work_s, run.window_s = np.array(work_s, float), max(work_s) + mpi_s
        return run.write(directory)


def write_known_answer_audit(directory, sizes, get_times_s, weak=False):
    """`get_times_s(ranks)` gives a rank's seconds in each hot function. They are 90% of its work."""
    plan = AuditPlan(command=("md",), directory=".", sizes=sizes, weak=weak, rounds=1, budget_s=9, trace_bytes=None)
    directory.mkdir(parents=True)
    save_audit_plan(directory, plan)
    with open_journal(directory) as journal:
        for index, step in enumerate(plan.list_steps()):
            work_s = sum(get_times_s(step.ranks).values()) / 0.9
            fractions = {name: time_s / work_s for name, time_s in get_times_s(step.ranks).items()}
            if step.kind == "measured":
                write_known_answer_run(
                    step.get_directory(directory), [work_s] * step.ranks, mpi_s=0.1, fractions=fractions
                )
            journal.append_event(RunTiming(index, work_s))
        journal.flush_events()
    return directory
