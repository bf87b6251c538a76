import re
import shlex

import pytest
from support.cli import HPCAUDIT, run_command, run_hpcaudit
from support.programs import MPICH, MPICH_5, OPEN_MPI, OPEN_MPI_5, build_program, for_each_mpi, record_program

import hpcaudit as package

# A mock ssh: sets another host name and an empty environment.
REMOTE_SHELL = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec unshare -ru env -i PATH=/usr/bin:/bin HOME="$HOME" sh -c "hostname $1; ${*:2}"
"""


@pytest.fixture
def remote_shell(tmp_path):
    path = tmp_path / "remote-shell"
    path.write_text(REMOTE_SHELL)
    path.chmod(0o755)
    return path


def build_two_host_options(mpi, remote_shell):
    if mpi is MPICH_5:
        return ["-launcher", "rsh", "-launcher-exec", remote_shell, "-localhost", "127.0.0.1", "-hosts", "nodea,nodeb"]
    transports = ("oob_tcp_if_include", "btl_tcp_if_include") if mpi is OPEN_MPI else ("btl_tcp_if_include",)
    loopback = [argument for name in transports for argument in ("--mca", name, "lo")]
    return ["--mca", "plm_rsh_agent", remote_shell, *loopback, "--bind-to", "none", "--host", "nodea,nodeb"]


@for_each_mpi(OPEN_MPI, OPEN_MPI_5, MPICH_5)
def test_ranks_on_other_hosts(mpi, remote_shell, tmp_path):
    exports = ["-genv", "UCX_TLS", "tcp,self"] if mpi is MPICH_5 else ["-x", "USER_VARIABLE=1"]
    report, _ = record_program(
        tmp_path, *build_two_host_options(mpi, remote_shell), *exports, build_program("imbalance.c", mpi=mpi), mpi=mpi
    )

    assert report.selection.ranks["host"].to_list() == ["nodea", "nodeb"]
    assert report.efficiency.load_balance_within_nodes == pytest.approx(1)
    assert report.efficiency.load_balance_between_nodes == pytest.approx(report.efficiency.mpi.load_balance)


def test_open_mpis_list_of_variables_is_extended(remote_shell, tmp_path):
    argv = (*build_two_host_options(OPEN_MPI, remote_shell), build_program("mpi_cases.c", mpi=OPEN_MPI))
    report, _ = record_program(tmp_path, *argv, mpi=OPEN_MPI, env={"OMPI_MCA_mca_base_env_list": "USER_VARIABLE=1"})

    assert report.run.nodes == 2


def test_open_mpis_list_on_the_command_line_still_works(tmp_path):
    report, _ = record_program(
        tmp_path, "--mca", "mca_base_env_list", "A=1", build_program("mpi_cases.c", mpi=OPEN_MPI), mpi=OPEN_MPI
    )

    assert report.run.complete


@for_each_mpi(OPEN_MPI, MPICH)
def test_prefix_gives_each_launch_its_own_directory(mpi, tmp_path):
    output = tmp_path / "new parent" / "it's $(here)"
    program = build_program("mpi_cases.c", mpi=mpi)
    launch = f"{shlex.join(map(str, mpi.launch(2)))} $({HPCAUDIT} prefix -o {shlex.quote(str(output))}) {program}"

    run_command("bash", "-ec", f"{launch} first")
    report = package.load(output)
    assert (report.run.command, report.run.ranks, report.run.exit_code) == ([str(program), "first"], 2, None)

    run_command("bash", "-ec", f"{launch} second")
    stdout = run_hpcaudit("report", output).stdout
    assert set(re.findall(r"\b(first|second)$", stdout, re.MULTILINE)) == {"first", "second"}
    reports = [package.load(directory) for directory in output.glob("launch-*")]
    assert sorted((report.run.command[1], report.run.ranks, report.run.complete) for report in reports) == [
        ("first", 2, True),
        ("second", 2, True),
    ]


def test_two_launches_in_one_run_are_not_mixed(tmp_path):
    launches = (MPICH.launch(2, build_program(source, mpi=MPICH)) for source in ("mpi_cases.c", "imbalance.c"))
    report, _ = record_program(tmp_path, "sh", "-c", "; ".join(shlex.join(map(str, argv)) for argv in launches))

    assert report.run.ranks == 2
    assert report.mpi_sites.filter(call="MPI_Barrier")["calls"].sum() in (16, 30)
    assert "has 2 launches" in report.warnings[0]


def test_an_earlier_result_is_never_overwritten(tmp_path):
    (tmp_path / "existing").write_text("kept")

    for argv in (("run", "-o", tmp_path, "--", "true"), ("prefix", "-o", tmp_path)):
        assert "is not empty" in run_hpcaudit(*argv, exit_code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [((), "no command"), (("no-such-program",), "cannot find"), (("./data",), "chmod +x"), (("data",), "./data")],
)
def test_command_that_cannot_run(command, cause, tmp_path):
    (tmp_path / "data").touch()

    assert cause in run_hpcaudit("run", "--", *command, cwd=tmp_path, exit_code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_static_program_runs_and_is_explained(tmp_path):
    result = run_hpcaudit("run", "--", build_program("imbalance.c", "-static"), cwd=tmp_path)

    assert len(result.stdout.split()) == 3
    assert "may be static" in result.stderr


def test_doctor_reports_the_supported_measurements(tmp_path):
    lines = [" ".join(line.split()) for line in run_hpcaudit("doctor", cwd=tmp_path).stdout.splitlines()]

    for expected in ("Probe yes", "Sampling yes", "Call stacks yes", "MPI launcher yes", "Hardware counters "):
        assert any(line.startswith(expected) for line in lines), lines
