"""Job scripts, and LSF and PBS against mock clients that respond as the manuals describe."""

import os
from pathlib import Path

import pytest

from hpcaudit.execution.remote import extend_srun_exports
from hpcaudit.execution.schedulers import SCHEDULERS
from hpcaudit.execution.schedulers.job import Job, Resources
from hpcaudit.execution.schedulers.launchers import build_launcher_argv

SUITE = """
    job = { time = "1h30m", partition = "debug", account = "p1", nodes = 2, gpus = 4, exclusive = true }
    benchmarks.a = { command = "true", ranks = 8, threads = 7 }
"""


@pytest.fixture
def mock_client(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write_client(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return write_client


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        ("slurm", "--time=90,--nodes=2,--ntasks=8,--cpus-per-task=7,--gpus-per-node=4,--exclusive"),
        ("lsf", '-W 1:30,-q debug,-P p1,-n 56,-R "span[ptile=28]",-gpu "num=4",-x'),
        ("pbs", "-l walltime=01:30:00,-q debug,-A p1,-V,-l select=2:ncpus=28:mpiprocs=4:ompthreads=7:ngpus=4"),
    ],
)
def test_dry_run_prints_the_script_and_creates_no_file(cli, suite, tmp_path, scheduler, expected):
    lines = cli("bench", suite(SUITE), "--scheduler", scheduler, "--dry-run").splitlines()
    prefix = SCHEDULERS[scheduler].directive_prefix
    assert lines[0] == "#!/bin/bash"
    assert {f"{prefix} {directive}" for directive in expected.split(",")} <= set(lines[: lines.index("")])
    assert [path.name for path in tmp_path.iterdir()] == ["suite.toml"]


def test_dry_run_without_a_scheduler_lists_the_commands(cli, suite):
    assert "mpiexec -n 8 true" in cli("bench", suite(SUITE), "--dry-run")


def test_a_directive_cannot_carry_a_command(cli):
    assert "partition" in cli("bench", "true", "--scheduler", "slurm", "--partition", "a\ntouch b", exit_code=2)


@pytest.mark.parametrize(
    ("scheduler", "submit", "query", "query_body"),
    [
        ("lsf", "bsub", "bjobs", "echo 'Job <7> is not found' >&2; exit 255"),
        ("pbs", "qsub", "qstat", "echo 'qstat: Unknown Job Id 7.head' >&2; exit 153"),
    ],
)
def test_the_job_script_runs_the_benchmark(cli, mock_client, scheduler, submit, query, query_body):
    response = {"lsf": "Job <7> is submitted to queue <debug>.", "pbs": "7.head"}[scheduler]
    mock_client(submit, f"(cd / && bash ${{2:+\"$OLDPWD/$2\"}}) > job.log 2>&1; echo '{response}'")
    mock_client(query, query_body)
    document = cli("bench", "touch ran", "--scheduler", scheduler, "--runs", 1, "--json")
    assert (document["job"]["id"][0], document["job"]["state"], document["complete"]) == ("7", "completed", True)
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("scheduler", "response", "state"),
    [
        ("lsf", "ours|PEND|-", "pending"),
        ("lsf", "ours|DONE|-", "completed"),
        ("lsf", "ours|EXIT|-", "failed"),
        ("lsf", "ours|EXIT|TERM_RUNLIMIT: job killed after reaching LSF run time limit", "timed_out"),
        ("lsf", "ours|EXIT|TERM_OWNER: job killed by owner", "cancelled"),
        ("lsf", "other|RUN|-", "unknown"),
        ("pbs", "    Job_Name = ours\n    job_state = R", "running"),
        ("pbs", "    Job_Name = ours\n    job_state = F\n    Exit_status = -29", "timed_out"),
        ("pbs", "    Job_Name = ours\n    job_state = F\n    Exit_status = 1", "failed"),
        ("slurm", "ours|CANCELLED by 1000|None", "cancelled"),
    ],
)
def test_the_scheduler_output_gives_the_job_state(mock_client, scheduler, response, state):
    mock_client("squeue", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
    mock_client({"lsf": "bjobs", "pbs": "qstat", "slurm": "sacct"}[scheduler], f"echo '{response}'")
    assert SCHEDULERS[scheduler].query_status(Job(scheduler, "7", "ours")).state == state


def test_under_lsf_each_rank_gets_a_resource_set(mock_client, monkeypatch):
    mock_client("jsrun", "")
    monkeypatch.setenv("LSB_JOBID", "7")
    assert build_launcher_argv((), 8, 7) == [
        "jsrun",
        "--nrs=8",
        "--tasks_per_rs=1",
        "--cpu_per_rs=7",
        "--bind=packed:7",
    ]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (Resources(), ["-n 1", '-R "span[hosts=1]"']),
        (Resources(cores=8), ["-n 8", '-R "span[hosts=1]"']),
        (Resources(ranks=6), ["-n 6"]),
        (Resources(ranks=6, cores=4), ["-n 24", '-R "span[block=4]"']),
        (Resources(nodes=3), ["-n 3", '-R "span[ptile=1]"']),
        (Resources(nodes=4, ranks=5), ["-n 8", '-R "span[ptile=2]"']),
    ],
)
def test_lsf_requests_slots_without_csm(resources, expected):
    assert SCHEDULERS["lsf"].build_directives(resources, "name")[2:] == expected


def test_lsf_requests_nodes_with_csm(mock_client):
    mock_client("jsrun", "")
    assert SCHEDULERS["lsf"].build_directives(Resources(nodes=2, ranks=8, gpus=6), "name")[2:] == ["-nnodes 2"]


def test_a_job_on_another_slurm_cluster_is_queried_and_cancelled_there(cli, mock_client, tmp_path):
    require_cluster = 'case " $* " in *" -M remote "*) ;; *) echo "Invalid job id" >&2; exit 1;; esac'
    mock_client("sbatch", f'echo "${{2#*=}}" > {tmp_path}/name; echo "7;remote"')
    mock_client("squeue", f'{require_cluster}; echo "CLUSTER: remote"; echo "$(cat {tmp_path}/name)|PENDING|None"')
    mock_client("scancel", f'echo "$@" > {tmp_path}/cancelled')
    assert cli("bench", "true", "--scheduler", "slurm", "--detach", "-o", "out", "--json")["job"]["id"] == "7"
    assert cli("bench", "--collect", "out", "--json", exit_code=1)["job"]["state"] == "pending"
    cli("bench", "--cancel", "out")
    assert Path("cancelled").read_text() == "-M remote 7\n"


@pytest.mark.parametrize(
    ("exports", "expected"),
    [
        ("ALL", None),
        ("NONE", "A,LD_PRELOAD"),
        ("HOME,B=1", "HOME,B=1,A,LD_PRELOAD"),
        ("ALL,LD_PRELOAD=darshan.so", "ALL,LD_PRELOAD=probe.so:darshan.so,A"),
    ],
)
@pytest.mark.parametrize("variable", ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"])
def test_sruns_export_list_is_extended(variable, exports, expected):
    variables = extend_srun_exports(["A", "LD_PRELOAD"], {variable: exports, "LD_PRELOAD": "probe.so"})
    assert variables.get(variable) == expected
