"""Real runs with many ranks, and on two hosts."""

from support.cli import run_hpcaudit
from support.hosts import create_two_hosts
from support.programs import MPICH, MPICH_5, OPEN_MPI, build_program, for_each_mpi

import hpcaudit as package

RANKS, STEPS = 32, 5


@for_each_mpi(OPEN_MPI, MPICH)
def test_32_ranks(mpi, tmp_path):
    launch = mpi.launch(RANKS, build_program("../trace/programs/patterns.c", mpi=mpi), "balanced", STEPS, 0.1)
    run_hpcaudit("run", "--quiet", "--trace", "-o", tmp_path / "run", "--", *launch)

    report = package.load(tmp_path / "run")

    assert (report.run.ranks, report.run.complete) == (RANKS, True)
    assert report.mpi_sites.filter(call="MPI_Allreduce")["calls"].item() == RANKS * STEPS
    assert (report.trace.incomplete_collectives, report.trace.warnings) == (0, [])


@for_each_mpi(OPEN_MPI, MPICH_5)
def test_two_hosts(mpi, tmp_path):
    with create_two_hosts(tmp_path) as hosts:
        launch = hosts.build_launch_command(
            mpi, build_program("../trace/programs/patterns.c", mpi=mpi), "turns", STEPS, 1
        )
        run_hpcaudit("run", "--quiet", "--trace", "-o", tmp_path / "run", "--", *launch)

    report = package.load(tmp_path / "run")

    assert (report.run.nodes, report.run.complete, report.selection.ranks["host"][1]) == (2, True, "far")
    assert (report.trace.messages, report.trace.unmatched_sends, report.trace.clocks.clocks) == (2 * STEPS, 0, 2)
    assert report.rank_pairs["sent_bytes"].to_list() == [4 * STEPS] * 2
