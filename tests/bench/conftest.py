import json
import time
from pathlib import Path

import pytest
from support.cli import HPCAUDIT, run_command
from support.processes import count_saved_rounds, wait_until


@pytest.fixture(scope="session")
def known_times(tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "known_times"
    run_command("mpicc.mpich", "-O2", "-g", Path(__file__).parent / "programs" / "known_times.c", "-o", program)
    return program


@pytest.fixture(scope="session")
def expiring_jobs(slurm, known_times, tmp_path_factory):
    """A benchmark's job and a profiled_job_id one, whose time limits are about to expire."""
    directory = tmp_path_factory.mktemp("expiring_jobs")
    argv = ["sleep 0.05", "--runs", 5000, "--warmup", 0, "--scheduler", "slurm", "--detach", "-o", directory / "bench"]
    job = json.loads(slurm.run_hpcaudit("bench", *argv, "--json").stdout)["job"]
    # Stopped ranks use no CPU during the other tests. Slurm sends SIGCONT before SIGTERM.
    profiled_job_id = slurm.submit_job(f"srun $({HPCAUDIT} prefix -o run) {known_times} 0 900", directory)
    wait_until(lambda: count_saved_rounds(directory / "bench") >= 2)
    wait_until(lambda: sum(file.stat().st_size > 0 for file in directory.glob("run/*/*.rank")) == 2)
    time.sleep(1.5)  # the probe may lose the last second
    slurm.run_command("scancel", "--signal=STOP", profiled_job_id)
    for job_id in (job["id"], profiled_job_id):
        slurm.run_command("scontrol", "update", f"JobId={job_id}", "EndTime=now+1")
    return directory, job["id"], profiled_job_id


@pytest.fixture(scope="session", autouse=True)
def early_expiring_jobs(request):
    """Slurm checks time limits only every 30 s, so the jobs start early and other tests run meanwhile."""
    if any("expiring_jobs" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("expiring_jobs")


@pytest.fixture
def suite(tmp_path):
    def write_suite(text):
        (tmp_path / "suite.toml").write_text(text)
        return tmp_path / "suite.toml"

    return write_suite
