"""Programs without MPI that have several processes, or mostly idle threads."""

import os
import sys

import pytest
from support.cli import run_hpcaudit
from support.programs import record_program

WORK = "import subprocess, sys, threading, time\ndef work(cpu_s):\n while time.thread_time() < cpu_s: pass\n"
ON_ONE_CPU = ("taskset", "-c", min(os.sched_getaffinity(0)))


def test_negligible_child_process_is_not_a_rank(tmp_path):
    report, _ = record_program(
        tmp_path, sys.executable, "-c", WORK + "subprocess.run([sys.executable, '-SV']); work(1)"
    )

    assert (report.run.ranks, report.warnings) == (1, [])
    assert report.run.elapsed_s > 1
    assert report.efficiency.parallel == pytest.approx(1, abs=0.05)


def test_parent_that_outlives_its_busy_child_is_a_rank(tmp_path):
    script = f"{WORK}subprocess.run([sys.executable, '-c', {WORK + 'work(0.8)'!r}]); time.sleep(0.3)"

    assert record_program(tmp_path, sys.executable, "-S", "-c", script)[0].run.ranks == 2


@pytest.mark.parametrize(("operator", "is_oversubscribed"), [(";", False), ("&", True)])
def test_only_concurrent_processes_oversubscribe_a_cpu(tmp_path, operator, is_oversubscribed):
    command = ("sh", "-c", f'"$@" {operator} "$@"; wait', "sh", sys.executable, "-c", WORK + "work(0.3)")
    report, _ = record_program(tmp_path, *ON_ONE_CPU, *command)

    assert ("oversubscription" in [finding.kind for finding in report.findings]) == is_oversubscribed
    assert any(warning.startswith("Oversubscribed") for warning in report.warnings) == is_oversubscribed
    assert "elapsed on average" in run_hpcaudit("report", tmp_path / "run").stdout


def test_mostly_idle_thread_does_not_oversubscribe_a_cpu(tmp_path):
    script = WORK + "threading.Thread(target=work, args=[0.08]).start(); work(0.6)"
    report, _ = record_program(tmp_path, *ON_ONE_CPU, sys.executable, "-c", script)

    assert report.placement.select("works", "competes").rows() == [(True, True), (True, False)]
    assert report.warnings == []


def test_spinning_pool_threads_are_not_working_threads(tmp_path):
    script = "import numpy, time; time.sleep(0.3)"
    variables = {"OPENBLAS_NUM_THREADS": "2", "OPENBLAS_THREAD_TIMEOUT": "30"}
    report, _ = record_program(tmp_path, sys.executable, "-c", script, env=variables)

    assert report.selection.run.get_table("threads").filter(thread=1).collect()["cpu_s"].item() > 0.1
    assert report.run.threads == 1
