"""hpcaudit's exports import to the same values, and so do files that the real tools write here."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx
from support.cli import run_command
from support.imports import FIXTURES, get_efficiency_factors, index_by, load_document, pick_values
from support.programs import MPICH, OPEN_MPI, build_program, record_program

from hpcaudit.cli.main import main

PATTERNS = Path(__file__).parents[1] / "trace/programs/patterns.c"


@pytest.fixture(scope="module", params=[("turns", 5, 10), ("imbalance", 5, 10)], ids=lambda parameters: parameters[0])
def traced_run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("traced")
    record_program(directory, build_program(PATTERNS, mpi=MPICH), *request.param, options=["--trace"], mpi=MPICH)
    return directory / "run", load_document(directory / "run")


def export_and_import(run, name, directory):
    path = directory / ("out.prv" if name == "paraver" else "out")
    assert main(["export", str(run), "--to", name, "-o", str(path)]) == 0
    return load_document(path)


def sum_by_key(rows, key, column):
    sums = Counter()
    for row in rows:
        sums[row[key].removesuffix("(sync)")] += row[column] or 0
    return sums


@pytest.mark.parametrize("name", ["paraver", "otf2", "chrome"])
def test_a_trace_reads_back(traced_run, name, tmp_path):
    run, before = traced_run
    after = export_and_import(run, name, tmp_path)
    assert pick_values(after["run"], "ranks complete") == (2, True)
    metrics = "calls messages ideal_s serialisation transfer"
    assert pick_values(after["trace"], metrics) == approx(pick_values(before["trace"], metrics), abs=1e-6)
    assert sum_by_key(after["waits"], "kind", "time_s") == approx(
        sum_by_key(before["waits"], "kind", "time_s"), abs=1e-6
    )
    for column in ("calls", "time_s", "sent_bytes"):
        expected = sum_by_key(before["mpi_sites"], "call", column)
        if (name, column) == ("chrome", "sent_bytes"):  # It has the sizes of messages only.
            expected = {call: size * (call != "MPI_Allreduce") for call, size in expected.items()}
        assert sum_by_key(after["mpi_sites"], "call", column) == approx(expected, abs=1e-6), column


@pytest.mark.parametrize("name", ["paraver", "otf2", "chrome"])
def test_the_efficiencies_read_back(name, tmp_path):
    """Uses a fixture, since a recording's summary omits the probe's setup after MPI_Init, which no format can."""
    before, after = load_document(FIXTURES / "paraver"), export_and_import(FIXTURES / "paraver", name, tmp_path)
    metrics = "parallel load_balance communication serialisation transfer elapsed_s useful_s"
    assert pick_values(after["efficiency"], metrics) == approx(pick_values(before["efficiency"], metrics))
    assert index_by(after["functions"])["solve"]["self_s"] == approx(6)


@pytest.mark.parametrize("name", ["paraver", "otf2", "chrome"])
def test_threads_and_gpus_read_back(name, tmp_path):
    """Of 10 s, the main thread waits 2 s for the GPU, and the worker 1 s of its 4 s at a barrier."""
    rows = {1: "Thread 0: MPI", 2: "Thread 0: CUDA", 3: "Thread 1: OpenMP", 4: "Thread 1: OpenMP runtime", 5: "GPU 1"}
    spans = [(1, "MPI_Init", 0, 1), (2, "cudaMemcpy", 3, 2), (1, "MPI_Finalize", 11, 1), (3, "loop", 6, 4)]
    spans += [(4, "omp_barrier", 9, 1), (3, "inner", 7, 1), (5, "relax", 2, 2), (5, "Memcpy DtoH", 4.5, 0.5)]
    events = [{"ph": "M", "name": "thread_name", "tid": row, "args": {"name": text}} for row, text in rows.items()]
    events += [
        {"ph": "X", "cat": "GPU" * (row == 5), "tid": row, "name": text, "ts": start_s * 1e6, "dur": time_s * 1e6}
        for row, text, start_s, time_s in spans
    ]
    (tmp_path / "given.json").write_text(json.dumps({"traceEvents": events}))
    for document in (
        load_document(tmp_path / "given.json"),
        export_and_import(tmp_path / "given.json", name, tmp_path),
    ):
        assert pick_values(document["run"], "ranks threads") == (1, 2)
        assert get_efficiency_factors(document) == approx((0.55, 5.5 / 8, 0.8))
        assert pick_values(document["gpu"]["kernels"][0], "name calls time_s") == ("relax", 1, 2)
        assert pick_values(document["gpu"]["efficiency"], "parallel communication") == approx((0.2, 0.8))
        assert document["gpu"]["devices"][0]["device"] == 1
        assert document["warnings"] == []


def test_rocprof_becomes_a_timeline(tmp_path):
    kernels = export_and_import(FIXTURES / "rocprof.csv", "chrome", tmp_path)["gpu"]["kernels"]
    assert [pick_values(row, "name calls time_s") for row in kernels] == [
        ("relax(double*, int)", 2, approx(5001e-9)),
        ("norm", 1, approx(1e-6)),
    ]


def test_a_profile_reads_back(traced_run, tmp_path):
    run, before = traced_run
    after = export_and_import(run, "callgrind", tmp_path)
    expected, actual = (sum_by_key(document["functions"], "name", "self_s") for document in (before, after))
    assert max(abs(expected[name] - actual[name]) for name in expected | actual) < 1e-7
    assert after["warnings"] == []


def test_eztrace(tmp_path):
    program = build_program(PATTERNS, mpi=OPEN_MPI)
    run_command(*OPEN_MPI.launch(2, "eztrace", "-t", "openmpi", program, "turns", 7, 1), cwd=tmp_path)
    document = load_document(tmp_path / "patterns_trace")
    sites = index_by(document["mpi_sites"], "call")
    assert pick_values(document["run"], "ranks complete") == (2, True)
    assert (sites["MPI_Send"]["calls"], sites["MPI_Recv"]["calls"], document["trace"]["messages"]) == (14, 14, 14)


@pytest.mark.parametrize(
    "options", [[], ["--dump-instr=yes", "--collect-jumps=yes", "--cache-sim=yes"], ["--compress-strings=no"]]
)
def test_callgrind_agrees_with_callgrind_annotate(options, tmp_path):
    run_command("valgrind", "--tool=callgrind", "--callgrind-out-file=out", *options, "true", cwd=tmp_path)
    listing = run_command("callgrind_annotate", "--auto=no", "--threshold=100", "--show=Ir", tmp_path / "out").stdout
    expected = Counter()
    for count, name in re.findall(r"^ *([\d,]+) \(.*?%\) +[^\s:]+:(.*?)(?: \[.*\])?$", listing, re.MULTILINE):
        expected[name] += int(count.replace(",", ""))
    assert len(expected) > 20
    assert +sum_by_key(load_document(tmp_path / "out")["counts"]["functions"], "name", "self") == expected


def test_hyperfine(tmp_path):
    run_command("hyperfine", "-N", "-r", 3, "-L", "n", "1,2", "echo {n}", "--export-json", "out", cwd=tmp_path)
    expected = json.loads((tmp_path / "out").read_text())["results"]
    assert [pick_values(row, "command runs mean_s") for row in load_document(tmp_path / "out")["results"]] == [
        (row["command"], 3, approx(row["mean"])) for row in expected
    ]
