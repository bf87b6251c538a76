"""`report`, `compare`, `scaling` and `export` on other tools' files."""

import polars as pl
import pytest
from pytest import approx
from support.imports import FIXTURES, copy_fixture, copy_with_replacement, index_by

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
# One fixture per format, and a string that only its content can put into the output.
EXPECTED_TEXT = {
    "full.mpiP": "heat.c:40",
    "craypat.txt": "relax",
    "tau": "solve",
    "callgrind.out": "6,900",
    "talp.json": "75.0%",
    "paraver": "MPI_Recv",
    "apex": "relax",
    "rocprofv3.csv": "relax",
    "stream.txt": "dram_triad",
    "likwid.txt": "solve",
    "nersc-data.txt": "halo, packed",
    "hyperfine.json": "heat 200",
    "futhark.json": "n=100",
}


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


@pytest.mark.parametrize("name", EXPECTED_TEXT)
def test_every_command(name, cli, tmp_path):
    path = FIXTURES / name
    assert EXPECTED_TEXT[name] in cli("report", path, "--all")
    cli("report", path, "--html", tmp_path / "page.html")
    assert EXPECTED_TEXT[name] in (tmp_path / "page.html").read_text()
    cli("export", path, "--to", "csv", "-o", tmp_path / "table.csv")
    assert pl.read_csv(tmp_path / "table.csv").height > 0
    assert cli("compare", path, path, "--json")["schema"] == 1


def test_compare_two_tools(cli):
    output = cli("compare", FIXTURES / "full.mpiP", FIXTURES / "paraver")
    assert "MPI_Send" in output
    assert "A comes from mpiP and B from Paraver" in output


def test_compare_counts(cli, tmp_path):
    after = copy_with_replacement("stream.txt", tmp_path, "44000.5", "22000.25")
    assert index_by(cli("compare", FIXTURES / "stream.txt", after, "--json")["figures"])["dram_triad"]["ratio"] == 0.5
    assert "share no metric" in cli("compare", after, FIXTURES / "callgrind.out", exit_code=2)


def test_scaling_of_a_directory(cli, tmp_path):
    copy_fixture("full.mpiP", tmp_path)
    (tmp_path / "one.mpiP").write_text(
        "@ mpiP\n@--- MPI Time (seconds) ---\nTask AppTime MPITime MPI%\n0 9 0 0\n@--- End of Report ---\n"
    )
    _, two = cli("scaling", tmp_path, "--json")["runs"]
    assert (two["ranks"], two["speedup"], two["computation"], two["global"]) == approx((2, 0.9, 0.75, 0.45))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["scaling", FIXTURES / "stream.txt", FIXTURES / "ert.json"], "does not say how many ranks"),
        (["scaling", FIXTURES / "hyperfine.json"], "is a benchmark"),
        (["export", FIXTURES / "full.mpiP", "--to", "paraver", "-o", "out"], "needs a trace"),
        (["export", FIXTURES / "stream.txt", "--to", "speedscope", "-o", "out"], "Try --to csv"),
    ],
)
def test_unsupported_request_is_refused(arguments, cause, cli, tmp_path):
    assert cause in cli(*arguments, exit_code=2)
    assert not list(tmp_path.iterdir())
