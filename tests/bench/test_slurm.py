import json
import signal
import subprocess
from pathlib import Path

from support.cli import HPCAUDIT
from support.processes import wait_until

SLURM = ["--scheduler", "slurm"]


def run_benchmark(slurm, *argv, **options):
    return json.loads(slurm.run_hpcaudit("bench", *argv, "--json", **options).stdout)


def test_a_suite_is_built_and_run_in_the_job(slurm, suite, tmp_path):
    path = suite("""
        [job]
        time = "5m"
        partition = "short"
        account = "physics"
        gres = "fpga:1"
        [benchmarks.a]
        build = "echo $SLURM_JOB_ID > built"
        parameters = { word = "it's $(touch injected)" }
        ranks = 2
        threads = 3
        command = 'echo $SLURM_PROCID $SLURM_CPUS_PER_TASK {word} >> seen'
    """)
    directory = tmp_path / "50%j 'odd' $name"
    document = run_benchmark(slurm, path, *SLURM, "--runs", 1, "-o", directory)
    job = document["job"]
    assert (job["state"], document["results"][0]["status"]) == ("completed", "ok")
    assert (document["sessions"][0]["host"], document["sessions"][0]["job_id"]) == ("node1", job["id"])
    assert (tmp_path / "built").read_text().strip() == job["id"]
    assert sorted((tmp_path / "seen").read_text().splitlines()) == [f"{rank} 3 it's $(touch injected)" for rank in "01"]
    assert (directory / "job.log").exists()
    allocation = slurm.run_command("squeue", "-h", "-t", "all", "-j", job["id"], "-o", "%l %P %a %C %b").stdout
    assert allocation.split() == ["5:00", "short", "physics", "6", "gres:fpga:1"]

    # If Slurm has reused the ID for another job, the status comes from the script's saved exit code.
    job_record = json.loads((directory / "job.json").read_text())
    job_record["job"]["name"] = "hpcaudit-older"
    (directory / "job.json").write_text(json.dumps(job_record))
    assert run_benchmark(slurm, "--collect", directory)["job"]["detail"] == "exit code 0"


def test_inside_an_allocation_ranks_start_with_srun(slurm, suite, tmp_path):
    path = suite('[benchmarks.a]\nparameters.ranks = [1, 2]\ncommand = "echo $SLURM_STEP_NUM_TASKS >> seen"')
    slurm.run_command("salloc", "-n", 2, HPCAUDIT, "bench", path, "--runs", 1, cwd=tmp_path)
    assert (tmp_path / "seen").read_text().split() == ["1", "2", "2"]


def test_a_rejected_job_gives_slurms_reason(slurm, tmp_path):
    result = slurm.run_hpcaudit("bench", "true", *SLURM, "--partition", "absent", cwd=tmp_path, exit_code=2)
    assert "rejected" in result.stderr
    assert "Invalid partition" in result.stderr


def test_a_failed_job_shows_its_log(slurm, suite, tmp_path):
    (tmp_path / "site.sh").write_text("#!/bin/bash\n{directives}\necho no licence; exit 3\n{command}\n")
    path = suite('job.template = "site.sh"\n[benchmarks.a]\ncommand = "true"')
    stderr = slurm.run_hpcaudit("bench", path, *SLURM, cwd=tmp_path, exit_code=1).stderr
    assert "failed (FAILED" in stderr
    assert "no licence" in stderr


def test_ctrl_c_cancels_only_our_job(slurm, tmp_path):
    queued_argv = ["true", *SLURM, "--partition", "closed"]
    other_job_id = run_benchmark(slurm, *queued_argv, "--detach", "-o", tmp_path / "other")["job"]["id"]
    with slurm.start_process(
        HPCAUDIT, "bench", *queued_argv, "-o", tmp_path / "ours", stderr=subprocess.PIPE, text=True
    ) as process:
        job_id = process.stderr.readline().split()[2].rstrip(";")
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    assert (slurm.get_job_state(job_id), slurm.get_job_state(other_job_id)) == ("CANCELLED", "PENDING")

    record = Path(tmp_path, "ours", "job.json")
    record.write_text(record.read_text().replace(f'"{job_id}"', f'"{other_job_id}"'))
    slurm.run_hpcaudit("bench", "--cancel", tmp_path / "ours")
    assert run_benchmark(slurm, "--collect", tmp_path / "other", exit_code=1)["job"]["state"] == "pending"
    assert "still working" in slurm.run_hpcaudit("bench", "--resume", tmp_path / "other", *SLURM, exit_code=2).stderr
    slurm.run_hpcaudit("bench", "--cancel", tmp_path / "other")
    assert slurm.get_job_state(other_job_id) == "CANCELLED"


def test_run_reaches_the_ranks_under_srun(slurm, known_times, cli):
    slurm.run_hpcaudit("run", "--quiet", "-o", "out", "--", "srun", "-n", 2, known_times, 0.4, 0)
    report = cli("report", "out", "--json")
    assert (report["run"]["ranks"], report["run"]["complete"], report["run"]["exit_code"]) == (2, True, 0)
    assert {site["call"]: site["calls"] for site in report["mpi_sites"]}["MPI_Barrier"] == 2


def test_steps_are_recorded_under_export_none(slurm, known_times, suite, cli):
    path = suite("""benchmarks.a = { ranks = 1, env.WORD = "kept", command = "/bin/sh -c 'echo $WORD > word'" }""")
    step = f"srun -n 2 /bin/sh -c 'echo $PRIVATE >> private; exec {known_times} 0.1 0'"
    script = f"export PRIVATE=leaked; {HPCAUDIT} run --quiet -o out -- {step}; {HPCAUDIT} bench {path} --runs 1"
    job_id = slurm.run_command("sbatch", "--parsable", "--export=NONE", "-n", 2, "--wrap", script).stdout.strip()
    wait_until(lambda: slurm.get_job_state(job_id) in ("COMPLETED", "FAILED"))
    run = cli("report", "out", "--json")["run"]
    assert (run["ranks"], run["complete"]) == (2, True)
    assert (Path("private").read_text(), Path("word").read_text()) == ("\n\n", "kept\n")


def test_prefix_records_each_launch_of_a_job(slurm, known_times, cli):
    script = f"for ranks in 1 2; do srun -n $ranks $({HPCAUDIT} prefix -o out) {known_times} 0.2 0; done"
    slurm.run_command("salloc", "-n", 2, "sh", "-c", script)
    assert [run["ranks"] for run in cli("scaling", "out", "--json")["runs"]] == [1, 2]


def test_a_profile_survives_the_time_limit(slurm, expiring_jobs, cli):
    directory, _, job_id = expiring_jobs
    wait_until(lambda: slurm.get_job_state(job_id) == "TIMEOUT", timeout_s=120)
    report = cli("report", directory / "run", "--json")
    assert (report["run"]["ranks"], report["run"]["complete"]) == (2, False)
    assert {row["name"]: row["self_s"] for row in report["functions"]}["repeated_work"] > 0


def test_a_job_at_its_time_limit_keeps_its_runs_and_resumes(slurm, expiring_jobs):
    directory, job_id = expiring_jobs[0] / "bench", expiring_jobs[1]
    wait_until(lambda: slurm.get_job_state(job_id) == "TIMEOUT", timeout_s=120)
    document = run_benchmark(slurm, "--collect", directory, exit_code=1)
    (result,) = document["results"]
    assert (document["job"]["state"], result["status"]) == ("timed_out", "unfinished")
    assert result["min_s"] >= 0.05
    resumed = run_benchmark(slurm, "--resume", directory, *SLURM, "--runs", result["runs"] + 2)
    assert (resumed["complete"], len(resumed["sessions"])) == (True, 2)
    assert resumed["results"][0]["runs"] == result["runs"] + 2
