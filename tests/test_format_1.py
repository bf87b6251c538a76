"""Results that 0.1.0 and 0.2.0 stored in format 1. Every later release must open them, so never regenerate them."""

import shutil
from pathlib import Path

import pytest
from support.cli import run_command
from support.programs import build_program, get_row

import hpcaudit


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    for archive in ("format-1.tar.xz", "format-1-0.2.0.tar.xz"):
        shutil.unpack_archive(Path(__file__).with_name("fixtures") / archive, directory)
    return directory


def test_a_traced_run(stored):
    report = hpcaudit.load(stored / "run")

    assert (report.run.ranks, report.run.complete, report.run.exit_code) == (2, True, 0)
    assert report.efficiency.load_balance == pytest.approx(0.7485, abs=1e-4)
    site = get_row(report.mpi_sites, call="MPI_Allreduce")
    assert (site["file"], site["line"], site["calls"], site["sent_bytes"]) == ("/opt/app/manual_app.c", 16, 60, 480)
    assert [(region.name, region.calls) for region in report.regions] == [("solver", 60)]
    wait = report.trace.waits[0]
    assert (wait.caused_by, wait.caused_by_rank, wait.time_s) == ("solve", 1, pytest.approx(0.03054, abs=1e-5))


def test_a_packed_run_with_threads(stored):
    report = hpcaudit.load(stored / "packed")

    region = get_row(report.openmp_regions, function="main._omp_fn.0")
    assert (region["calls"], region["load_balance"]) == (15, pytest.approx(0.6667, abs=1e-4))
    assert (report.run.complete, report.io.written_bytes, report.trace.covers_run) == (True, 54, True)


def test_an_audit(stored):
    report = hpcaudit.load(stored / "audit")

    assert (report.audit.complete, report.audit.runs) == (True, 3)
    assert [size.ranks for size in report.scaling.sizes] == [1, 2]
    assert "solve" in report.functions["name"]


def test_a_benchmark(stored, cli):
    (comparison,) = cli("report", stored / "bench", "--json")["comparisons"]

    assert (comparison["command"], comparison["ratio"]) == ("sleep 0.02", pytest.approx(1.81, abs=0.01))


def test_a_roofline(stored):
    points = {point.function: point for point in hpcaudit.load(stored / "roofline").roofline}

    assert (points["main"].flops, points["solver"].dram_bytes) == (6e7, 8e7)


def count_barriers(report):
    return get_row(report.mpi_sites, call="MPI_Barrier")["calls"]


def test_script_with_two_launches_from_0_2_0(stored):
    report = hpcaudit.load(stored / "script")

    assert (report.run.command[0], report.run.exit_code, report.run.complete) == ("sh", 4, True)
    assert (report.run.elapsed_s, report.efficiency.parallel) == pytest.approx((0.7309006, 0.0422874), abs=1e-6)
    assert (count_barriers(report), get_row(report.mpi_sites, call="MPI_Barrier")["line"]) == (6, 60)
    other = report.other_launches[2]
    assert (count_barriers(other), other.trace.incomplete_collectives) == (10, 0)


def test_prefix_launches_from_0_2_0(stored):
    packed, loose = (hpcaudit.load(stored / "prefix", launch=number) for number in (1, 2))

    assert [(report.run.ranks, count_barriers(report)) for report in (packed, loose)] == [(2, 14), (1, 9)]
    assert (packed.run.elapsed_s, loose.run.elapsed_s) == pytest.approx((0.8630824, 0.3595287), abs=1e-6)


def test_prefix_script_from_0_2_0_records_with_this_probe(stored, tmp_path):
    script = next(stored.glob("prefix/prefix-*.sh")).read_text()
    script = script.replace("/srv/hpcaudit/hpcaudit", str(Path(hpcaudit.__file__).parent))

    run_command(
        "bash",
        "-c",
        script.replace("/srv/app/out/prefix", str(tmp_path)),
        "-",
        build_program("regions.c"),
        "named",
        "step",
    )

    assert [region.name for region in hpcaudit.load(tmp_path).regions] == ["step"]
