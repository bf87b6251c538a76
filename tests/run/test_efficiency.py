"""Efficiencies against the times that known-answer programs measure themselves, which is valid under load too."""

from statistics import mean

import pytest
from support.programs import (
    MPICH,
    TWO_THREADS,
    build_program,
    for_each_mpi,
    get_row,
    parse_printed_columns,
    record_program,
)

import hpcaudit


def assert_factors(efficiency, times_s, elapsed_s):
    expected = (mean(times_s) / elapsed_s, mean(times_s) / max(times_s), max(times_s) / elapsed_s)
    assert (efficiency.parallel, efficiency.load_balance, efficiency.communication) == pytest.approx(expected, abs=0.02)


@for_each_mpi()
def test_imbalance_between_ranks(mpi, tmp_path):
    report, process = record_program(tmp_path, build_program("imbalance.c", mpi=mpi), mpi=mpi)

    useful_s, elapsed_s, _ = parse_printed_columns(process)
    assert_factors(report.efficiency, useful_s, max(elapsed_s))
    assert report.efficiency.load_balance_between_nodes == pytest.approx(1)
    assert report.functions["self_s"].sum() == pytest.approx(report.run.elapsed_s)
    waiting_s = max(elapsed_s) - mean(useful_s)
    sync_s = get_row(report.functions, name="MPI_Barrier(sync)", group="MPI_SYNC")["self_s"]
    barrier_s = get_row(report.functions, name="MPI_Barrier", group="MPI")["self_s"]
    assert sync_s + barrier_s == pytest.approx(waiting_s, abs=0.02)
    assert sync_s > barrier_s
    assert report.functions.filter(group="USER")["name"][0] == "uneven_work"


def test_hybrid_model(tmp_path):
    # Ranks that share a core preempt each other as a call returns, which the program's own clock would count as MPI.
    env = {**TWO_THREADS, "HYDRA_BINDING": "core"}
    report, process = record_program(tmp_path, build_program("imbalance.c", "-fopenmp", mpi=MPICH), mpi=MPICH, env=env)

    useful_s, elapsed_s, outside_mpi_s = parse_printed_columns(process)
    efficiency = report.efficiency
    assert_factors(efficiency, useful_s, max(elapsed_s))
    assert_factors(efficiency.mpi, outside_mpi_s, max(elapsed_s))
    assert efficiency.openmp.parallel * efficiency.mpi.parallel == pytest.approx(efficiency.parallel)
    assert (report.run.ranks, report.run.threads) == (2, 2)


def test_posix_threads_exclude_idle_helper_threads(tmp_path):
    report, _ = record_program(tmp_path, build_program("plain.cpp"), "threads")

    assert report.run.threads == 2
    assert get_row(report.functions, name="pthread_join", group="PTHREAD")["self_s"] > 0.35
    assert set(report.thread_functions["name"]) >= {"physics::heavy<double>", "physics::light"}
    cpu_s = report.selection.run.get_table("threads").filter(kind="pthread").collect()["cpu_s"].sort().to_list()[1:]
    assert_factors(report.efficiency, cpu_s, report.run.elapsed_s)


def test_regions_have_efficiencies_of_their_own(tmp_path):
    report, process = record_program(tmp_path, build_program("regions.c", mpi=MPICH), mpi=MPICH)

    useful_s, elapsed_s = parse_printed_columns(process)
    solve, exchange = report.regions
    assert [(region.name, region.calls) for region in report.regions] == [("solve", 20), ("exchange", 20)]
    assert solve.time_s == pytest.approx(mean(elapsed_s), abs=0.01)
    assert_factors(solve.efficiency, useful_s, max(elapsed_s))
    assert exchange.efficiency.parallel < 0.02

    focused = hpcaudit.load(tmp_path / "run", focus="solve")
    assert focused.efficiency == solve.efficiency
    assert focused.run.elapsed_s == pytest.approx(solve.time_s)
    assert "set_up" not in focused.functions["name"]
    assert focused.mpi_sites.select("call", "calls").rows() == [("MPI_Barrier", 20)]
    assert hpcaudit.load(tmp_path / "run", whole=True).efficiency.elapsed_s > report.efficiency.elapsed_s
