"""The ranks of different launches are never mixed, and each launch gets a report."""

import shlex
import shutil
import sys

import polars as pl
import pytest
from support.cli import run_command
from support.probe import HARM_PROGRAMS
from support.programs import INTEL, MPICH, MPICH_5, OPEN_MPI, OPEN_MPI_5, build_program, for_each_mpi

import hpcaudit
from hpcaudit.execution.prefix_script import write_prefix_script
from hpcaudit.execution.recording import build_probe_environment
from hpcaudit.execution.settings import ProbeSettings
from hpcaudit.storage.run_directory import open_run

each_command = pytest.mark.parametrize("command", ["run", "prefix"])
SETTINGS = ProbeSettings(sample_hz=0)


def record_script(directory, command, script, env=None, run_command=run_command):
    """Runs `script` in the environment of `hpcaudit run`, or with $PREFIX set as by `hpcaudit prefix`."""
    (output := directory / "out").mkdir()
    if command == "run":
        variables = build_probe_environment(["bash"], output, SETTINGS) | {"PREFIX": ""}
    else:
        variables = {"PREFIX": write_prefix_script(output / "prefix.sh", SETTINGS)}
    run_command("bash", "-ec", script, env=variables | (env or {}), cwd=directory)
    return output


def open_launches(output):
    run = open_run(output)
    return [run.open_launch(launch.number) for launch in run.launches] if run.open_launch else [run]


def count_barriers(run):
    """By rank."""
    calls = run.get_table("calls").filter(call="MPI_Barrier").group_by("rank").agg(pl.sum("calls")).sort("rank")
    return calls.collect()["calls"].to_list()


def build_interleaved_script(launcher, program, rank_variable):
    """Two concurrent launches. In one, rank 0 starts after both ranks of the other have begun; in the other, first."""
    rank_script = (
        f"if [ ${rank_variable} = $1 ]; then until [ -e started-$2 ]; do sleep 0.05; done; sleep 0.1; "
        f"else touch started-$1; fi; exec $PREFIX {program} $3"
    )
    launch = shlex.join(map(str, [*launcher, "sh", "-c", rank_script, "sh"]))
    return f"{launch} 0 1 3 & first=$!; {launch} 1 0 5; wait $first"


@each_command
@for_each_mpi(OPEN_MPI, MPICH, OPEN_MPI_5, MPICH_5, INTEL)
def test_concurrent_launches_of_equal_size(mpi, command, tmp_path):
    rank_variable = "OMPI_COMM_WORLD_RANK" if mpi in (OPEN_MPI, OPEN_MPI_5) else "PMI_RANK"
    script = build_interleaved_script(mpi.launch(2), build_program("launches.c", mpi=mpi), rank_variable)
    # Two mpiruns of Open MPI 4 that start together race to create the session directory.
    script = script.replace("& first=$!;", "& first=$!; until [ -e started-0 ]; do sleep 0.05; done;")

    runs = open_launches(record_script(tmp_path, command, script, mpi.env))

    assert sorted(map(count_barriers, runs)) == [[3, 3], [5, 5]]
    assert [(run.complete, run.warnings) for run in runs] == [(True, ())] * 2


@each_command
def test_concurrent_slurm_steps(command, slurm, tmp_path):
    program = build_program("launches.c", mpi=MPICH)
    (tmp_path / "job.sh").write_text(build_interleaved_script(["srun", "--overlap", "-n", 2], program, "SLURM_PROCID"))

    runs = open_launches(record_script(tmp_path, command, "salloc -n 4 bash -e job.sh", run_command=slurm.run_command))

    assert sorted((run.launch.launcher, count_barriers(run)) for run in runs) == [("slurm", [3, 3]), ("slurm", [5, 5])]


# The variables are those in each launcher's source or manual. All run inside an enclosing Slurm step.
MOCK_LAUNCHERS = {
    "pals": "PALS_APID=apid-$1 PALS_RANKID=$2 PMI_RANK=$2 PMI_SIZE=2",
    "pals with PMIx": "PALS_APID=apid-$1 PALS_RANKID=$2 PMIX_NAMESPACE=pals PMIX_RANK=$2",
    "flux": "FLUX_JOB_ID=ƒ2$1 FLUX_TASK_RANK=$2 FLUX_JOB_SIZE=2 PMI_RANK=$2 PMI_SIZE=2",
    "torchrun": "TORCHELASTIC_RUN_ID=none MASTER_PORT=2950$1 RANK=$2 WORLD_SIZE=2",
}
SLURM_STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


def list_rank_arguments(run):
    return run.get_table("regions").collect()["name"].sort().to_list()


@each_command
@pytest.mark.parametrize("launcher", MOCK_LAUNCHERS)
def test_interleaved_launches_without_mpi(launcher, command, tmp_path):
    script = f"""start_rank() {{ {MOCK_LAUNCHERS[launcher]} $PREFIX {build_program("regions.c")} named "$1.$2"; }}
    start_rank 1 0; start_rank 2 1; start_rank 2 0; start_rank 1 1"""

    runs = open_launches(record_script(tmp_path, command, script, SLURM_STEP))

    assert list(map(list_rank_arguments, runs)) == [["1.0", "1.1"], ["2.0", "2.1"]]
    assert {(run.launch.launcher, run.complete) for run in runs} == {(launcher.split()[0], True)}


def test_torchrun_workers_are_ranks_and_its_agent_is_not(tmp_path):
    """Consecutive `torchrun` commands have the same run ID and port by default."""
    agent = f"""
import os, subprocess, sys
for rank in "01":
    variables = dict(TORCHELASTIC_RUN_ID="none", MASTER_PORT="29500", RANK=rank, WORLD_SIZE="2")
    variables["TORCHELASTIC_ERROR_FILE"] = f"/tmp/torchelastic_{{os.getpid()}}/attempt_0/{{rank}}/error.json"
    subprocess.run(["{build_program("regions.c")}", "named", f"{{sys.argv[1]}}.{{rank}}"], env=os.environ | variables)
"""
    script = "; ".join(shlex.join([sys.executable, "-Sc", agent, number]) for number in "12")

    runs = open_launches(record_script(tmp_path, "run", script, SLURM_STEP))

    assert list(map(list_rank_arguments, runs)) == [["1.0", "1.1"], ["2.0", "2.1"]]


def test_nearest_launcher_among_the_ancestors_identifies_the_launch(tmp_path):
    """Slurm's steps inside a Flux job have Flux's variables too."""
    daemon = shutil.copy("/bin/bash", tmp_path / "slurmstepd")
    program = build_program("regions.c")
    rank = f"SLURM_STEP_ID=$1 SLURM_PROCID=$2 SLURM_STEP_NUM_TASKS=2 $PREFIX {program} named $1.$2; true"
    script = "; ".join(f"{daemon} -c '{rank}' - {step} {rank_number}" for step, rank_number in ("10", "21", "20", "11"))
    flux_job = {"FLUX_JOB_ID": "f1", "FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "1", "SLURM_JOB_ID": "7"}

    runs = open_launches(record_script(tmp_path, "prefix", script, flux_job))

    assert list(map(list_rank_arguments, runs)) == [["1.0", "1.1"], ["2.0", "2.1"]]


@each_command
@pytest.mark.parametrize(("mpi", "mode"), [(OPEN_MPI, "spawn_multiple"), (MPICH_5, "spawn")], ids=["openmpi", "mpich"])
def test_spawned_ranks(mpi, mode, command, tmp_path):
    script = f"{shlex.join(map(str, mpi.launch(2)))} $PREFIX {build_program('launches.c', mpi=mpi)} 3 {mode}"

    runs = open_launches(record_script(tmp_path, command, script))

    assert sorted((run.launch.spawned, count_barriers(run), run.warnings) for run in runs) == [
        (False, [3, 3], ()),
        (True, [100, 100], ()),
        (True, [101, 101], ()),
    ]


def test_spawn_that_prefix_cannot_follow_runs_and_is_reported(tmp_path):
    program = build_program("launches.c", mpi=OPEN_MPI)
    script = f"PATH={program.parent}:$PATH {shlex.join(map(str, OPEN_MPI.launch(1)))} $PREFIX {program} 3 spawn_by_name"

    report = hpcaudit.load(record_script(tmp_path, "prefix", script))

    assert any("spawned ranks were not measured" in warning for warning in report.warnings)


def test_workers_of_mpi4py_pool(tmp_path):
    (tmp_path / "pool.py").write_text(
        "from mpi4py.futures import MPIPoolExecutor\n"
        "if __name__ == '__main__':\n"
        "    with MPIPoolExecutor(2) as pool: assert sum(pool.map(abs, range(5))) == 10\n"
    )
    script = f"{shlex.join(map(str, OPEN_MPI.launch(1)))} $PREFIX {sys.executable} pool.py"

    runs = open_launches(record_script(tmp_path, "prefix", script, {"MPI4PY_LIBMPI": OPEN_MPI.library}))

    assert [(run.launch.spawned, run.launch.ranks, run.complete) for run in runs] == [(False, 1, True), (True, 2, True)]


@pytest.mark.parametrize("path", ["flux", "bin/flux", "flux-solver", "starter", "bin/starter", "prun", "time", "ip"])
def test_program_with_the_name_of_a_launcher_is_measured(path, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(build_program("regions.c"), tmp_path / path)

    assert list_rank_arguments(open_run(record_script(tmp_path, "run", f"./{path} named measured"))) == ["measured"]


@pytest.mark.parametrize("path", ["libexec/apptainer/bin/starter", "bin/flux", "bin/prun", "mpiexec.hydra"])
def test_probe_is_dormant_in_launchers(path, tmp_path):
    library = tmp_path / "libflux-core.so.2"
    run_command("gcc", "-shared", "-xc", "/dev/null", "-o", library)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(build_program("regions.c"), tmp_path / path)

    output = record_script(tmp_path, "run", f"LD_PRELOAD=$LD_PRELOAD:{library} ./{path} named launcher")

    assert list(output.glob("*.rank")) == []


def test_probe_is_dormant_in_the_python_commands_of_flux(tmp_path):
    (tmp_path / "flux/cmd").mkdir(parents=True)
    (tmp_path / "flux/cmd/py-runner.py").write_text("import time; time.sleep(0.1)")

    output = record_script(tmp_path, "run", f"{sys.executable} {tmp_path}/flux/cmd/py-runner.py")

    assert list(output.glob("*.rank")) == []


@pytest.fixture(scope="module")
def two_launches(tmp_path_factory):
    program = build_program("launches.c", mpi=MPICH)
    script = f"mpiexec.mpich -n 2 {program} 3; mpiexec.mpich -n 1 {program} 5; exit 4"
    output = tmp_path_factory.mktemp("launches") / "run"
    run_command(sys.executable, "-m", "hpcaudit", "run", "--quiet", "-o", output, "--", "sh", "-c", script, exit_code=4)
    return output


def count_document_barriers(document):
    return sum(site["calls"] for site in document["mpi_sites"] if site["call"] == "MPI_Barrier")


def test_json_has_a_report_on_each_launch(two_launches, cli):
    document = cli("report", two_launches, "--json")

    launches = document["launches"]
    assert [(launch["number"], launch["ranks"], launch["command"][1]) for launch in launches] == [
        (1, 2, "3"),
        (2, 1, "5"),
    ]
    assert [count_document_barriers(launch["report"]) for launch in launches] == [6, 5]
    longest = max(launches, key=lambda launch: launch["elapsed_s"])
    assert (document["run"]["command"][0], document["run"]["exit_code"]) == ("sh", 4)
    assert (document["launch"], document["mpi_sites"]) == (longest["number"], longest["report"]["mpi_sites"])


def test_terminal_and_html_have_a_report_on_each_launch(two_launches, cli, tmp_path):
    text = cli("report", two_launches)
    cli("report", two_launches, "--html", "report.html", "--no-source")

    assert ("2 ranks x 1 thread" in text, "1 rank x 1 thread" in text) == (True, True)
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<iframe"), "atoi(argv[1])" in page) == (1, False)


def test_one_launch_can_be_chosen(two_launches, cli):
    report = hpcaudit.load(two_launches, launch=2)

    assert (report.run.ranks, report.run.command[1], report.run.exit_code, report.warnings) == (1, "5", None, [])
    assert count_document_barriers(cli("report", two_launches, "--launch", 1, "--json")) == 6
    assert "has no launch 3" in cli("report", two_launches, "--launch", 3, exit_code=2)


@each_command
def test_unmeasured_programs_are_named(command, tmp_path, cli):
    musl_program = build_program(HARM_PROGRAMS / "mutex.c", compiler="musl-gcc")
    for name in ("alone", "mixed"):
        (tmp_path / name).mkdir()
    alone = record_script(tmp_path / "alone", command, f"$PREFIX {musl_program}")
    mixed = record_script(tmp_path / "mixed", command, f"$PREFIX {musl_program}; $PREFIX {build_program('regions.c')}")

    assert "mutex ran unmeasured" in cli("report", alone, exit_code=2)
    assert "mutex ran unmeasured" in cli("report", mixed, "--json")["warnings"][0]
