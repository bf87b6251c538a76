"""Each format's fixture gives its known answer. files/README.md describes the run."""

import pytest
from pytest import approx
from support.imports import (
    FIXTURES,
    copy_fixture,
    copy_with_replacement,
    get_efficiency_factors,
    index_by,
    load_document,
    pick_values,
)

PARALLEL_FIXTURES = (
    "full.mpiP",
    "concise.mpiP",
    "craypat.txt",
    "tau",
    "talp.json",
    "talp.csv",
    "talp.txt",
    "paraver",
    "apex",
)


@pytest.mark.parametrize("name", PARALLEL_FIXTURES)
def test_all_formats_agree(name):
    document = load_document(FIXTURES / name)
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert document["efficiency"]["elapsed_s"] == approx(10)
    assert pick_values(document["run"], "ranks complete") == (None if name == "talp.txt" else 2, True)
    assert index_by(document["findings"], "kind")["load_imbalance"]["gain_s"] == approx(2)
    assert document["io"] is None
    assert ("efficiency.load_balance" in document["source"]["estimated"]) == (name in ("concise.mpiP", "craypat.txt"))


def test_mpip():
    document = load_document(FIXTURES / "full.mpiP")
    sites = index_by(document["mpi_sites"], "call")
    assert pick_values(sites["MPI_Allreduce"], "function file line calls time_s") == ("solve", "heat.c", 40, 4000, 3)
    assert pick_values(sites["MPI_Send"], "sent_bytes received_bytes") == (2_000_000, None)
    assert pick_values(document["run"], "command nodes") == (["./heat", "100"], 2)
    assert document["waits"] is document["efficiency"]["transfer"] is None


def test_craypat():
    document = load_document(FIXTURES / "craypat.txt")
    functions = index_by(document["functions"])
    columns = "group self_s imbalance_s imbalance_pct calls"
    assert pick_values(functions["solve"], columns) == ("USER", 6, 2, 50, 2)
    assert pick_values(functions["MPI_Allreduce(sync)"], columns) == ("MPI_SYNC", 2, 1.9, 95, 4000)
    assert functions["MPI_Send"]["calls"] == 2000
    assert pick_values(document["gpu"], "copy_in_bytes copy_out_bytes") == (16 * 2**20, 4 * 2**20)
    assert pick_values(document["gpu"]["kernels"][0], "name calls time_s") == ("relax", 40, 3)
    assert pick_values(document["gpu"]["functions"][0], "function host_s device_s events") == (
        "cudaMemcpy",
        0.3,
        0.5,
        20,
    )


def test_tau():
    document = load_document(FIXTURES / "tau")
    assert pick_values(index_by(document["functions"])["solve"], "self_s total_s calls imbalance_s") == (6, 10, 2, 2)
    assert load_document(FIXTURES / "tau", whole=True)["efficiency"]["parallel"] == approx(6 / 11.5)


def test_tau_call_paths_and_samples_are_not_counted_twice(tmp_path):
    extra = '"solve => MPI_Send()" 1000 0 1000000 1000000 0 GROUP="TAU_CALLPATH"\n'
    extra += '"[SAMPLE] relax" 9 0 900000 900000 0 GROUP="TAU_SAMPLE"\n0 aggregates'
    assert get_efficiency_factors(
        load_document(copy_with_replacement("tau/profile.0.0.0", tmp_path, "0 aggregates", extra))
    ) == approx((0.6, 0.75, 0.8))


def test_callgrind():
    document = load_document(FIXTURES / "callgrind.out")
    assert document["counts"]["totals"] == {"Ir": 10000, "Dr": 700}
    assert [pick_values(row, "name group self total calls") for row in document["counts"]["functions"]] == [
        ("solve", "USER", 6900, 9900, 5),
        ("exp", "ETC", 2000, 2000, 40),
        ("split", "USER", 1000, None, 8),
        ("main", "USER", 100, 10000, None),
    ]
    assert document["run"]["elapsed_s"] is document["findings"] is None
    assert document["warnings"] == []


def test_callgrind_in_many_blocks(monkeypatch):
    expected = load_document(FIXTURES / "callgrind.out")
    for size in (64, 150):
        monkeypatch.setattr("hpcaudit.importers.callgrind.cost_sums._BLOCK_BYTES", size)
        assert load_document(FIXTURES / "callgrind.out") == expected


def test_cachegrind_without_numbered_names(tmp_path):
    (tmp_path / "out").write_text("cmd: a\nevents: Ir Dr\nfl=a.c\nfn=f(int, int)\n1\t5  .\n2 0x10 3\nsummary: 21 3\n")
    [row] = load_document(tmp_path / "out")["counts"]["functions"]
    assert pick_values(row, "name file events") == ("f(int, int)", "a.c", {"Ir": 21, "Dr": 3})


def test_talp():
    document = load_document(FIXTURES / "talp.json")
    assert pick_values(document["gpu"]["efficiency"], "parallel load_balance communication orchestration") == (
        0.3,
        0.75,
        0.8,
        0.5,
    )
    assert document["counters"]["ipc"] == 1.5
    assert pick_values(document["regions"][0], "name calls time_s") == ("solve", 6, 8)


def test_talp_that_contradicts_itself(tmp_path):
    assert load_document(FIXTURES / "talp.json")["warnings"] == []
    [warning] = load_document(copy_with_replacement("talp.json", tmp_path, "12000000000", "6000000000"))["warnings"]
    assert "only 30% of the CPUs' time" in warning


def test_time_in_gpu_calls_is_waiting(tmp_path):
    document = load_document(
        copy_with_replacement("apex/trace_events.0.json", tmp_path, '"solve"', '"cudaDeviceSynchronize"')
    )
    assert (document["efficiency"]["parallel"], document["efficiency"]["mpi"]["parallel"]) == approx((0.4, 0.6))


def test_paraver():
    document = load_document(FIXTURES / "paraver")
    assert pick_values(document["efficiency"], "serialisation transfer") == approx((1, 0.8))
    assert pick_values(document["waits"][0], "kind call time_s caused_by") == ("late_sender", "MPI_Recv", 2, "solve")
    assert pick_values(index_by(document["mpi_sites"], "call")["MPI_Send"], "function line sent_bytes") == (
        "halo",
        30,
        4096,
    )
    assert pick_values(document["counters"], "instructions cycles") == (24000, 12000)
    assert [row["host"] for row in document["memory"]["ranks"]] == ["left", "right"]
    assert document["warnings"] == []


def test_paraver_in_many_buffers(monkeypatch):
    expected = load_document(FIXTURES / "paraver")
    monkeypatch.setattr("hpcaudit.importers.paraver.importer._BUFFER_ROWS", 24)
    assert load_document(FIXTURES / "paraver") == expected


def test_paraver_without_pcf_file(tmp_path):
    path = copy_fixture("paraver/heat.prv", tmp_path)
    path.with_suffix(".pcf").unlink()
    document = load_document(path)
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert document["waits"][0]["call"] == "MPI_Recv"
    assert ".pcf" in document["warnings"][0]


def test_apex():
    document = load_document(FIXTURES / "apex")
    assert pick_values(index_by(document["functions"])["solve"], "self_s calls") == (6, 2)
    assert pick_values(document["gpu"]["kernels"][0], "name calls time_s") == ("relax(double*)", 2, 2)
    assert pick_values(document["waits"][0], "kind time_s caused_by") == ("collective", 2, "solve")
    assert "waits" in document["source"]["estimated"]


def test_waits_are_unknown_without_messages(tmp_path):
    document = load_document(copy_with_replacement("apex/trace_events.0.json", tmp_path, "MPI_Allreduce", "MPI_Recv"))
    assert document["waits"] is document["efficiency"]["transfer"] is None


@pytest.mark.parametrize(
    ("name", "grid"), [("rocprof.csv", "16"), ("rocprofv3.csv", "16x2x1"), ("rocprof-stats.csv", None)]
)
def test_rocprof(name, grid):
    gpu = load_document(FIXTURES / name)["gpu"]
    assert [pick_values(row, "name calls time_s") for row in gpu["kernels"]] == [
        ("relax(double*, int)", 2, approx(5001e-9, rel=1e-9)),
        ("norm", 1, approx(1e-6)),
    ]
    assert gpu["kernels"][0]["grid"] == grid
    assert gpu["copy_in_bytes"] is None
    assert (gpu["efficiency"]["parallel"] is None) == ("stats" in name)


def test_ceilings():
    assert pick_values(index_by(load_document(FIXTURES / "stream.txt")["ceilings"])["dram_triad"], "value threads") == (
        approx(44.0005),
        8,
    )
    assert [
        pick_values(row, "name value threads measured") for row in load_document(FIXTURES / "ert.json")["ceilings"]
    ] == [
        ("FP64 GFLOPs", 400, None, True),
        ("L1", 1500.5, 8, True),
        ("DRAM", 44, 8, True),
        ("DRAM", 51.2, None, False),
    ]


def test_points_are_placed_under_their_roofs():
    points = load_document(FIXTURES / "nersc-data.txt")["roofline"]
    assert [pick_values(point, "function bound roof_share") for point in points] == [
        ("halo, packed", "dram", 0.5),
        ("solve", "compute", 0.25),
    ]


@pytest.mark.parametrize("name", ["likwid.txt", "likwid.csv"])
def test_likwid(name):
    [point] = load_document(FIXTURES / name)["roofline"]
    assert pick_values(point, "function time_s flops dram_bytes dram_intensity bound") == (
        "solve",
        2,
        8e9,
        16e9,
        0.5,
        None,
    )


def test_benchmarks():
    document = load_document(FIXTURES / "hyperfine.json")
    assert [pick_values(row, "runs mean_s") for row in document["results"]] == [(3, approx(1)), (3, approx(2))]
    assert pick_values(document["comparisons"][0], "ratio verdict") == (approx(2), "slower")
    succeeded, failed = load_document(FIXTURES / "futhark.json")["results"]
    assert pick_values(succeeded, "parameters mean_s") == ({"dataset": "n=100"}, approx(1e-3))
    assert pick_values(failed, "status mean_s error") == ("failed", None, "Out of memory")


def test_idle_threads(tmp_path):
    """The second thread works for a quarter of the 8 s."""
    states = "1:1:1:1:1:0:8:1\n1:2:1:1:2:0:2:1\n1:2:1:1:2:2:8:0\n"
    (tmp_path / "omp.prv").write_text(f"#Paraver (01/01/2026 at 12:00):8_s:1(2):1:1(2:1)\n{states}")
    document = load_document(tmp_path / "omp.prv")
    assert get_efficiency_factors(document) == (0.625, 0.625, 1)
    assert [pick_values(finding, "kind gain_s") for finding in document["findings"]] == [("idle_threads", 3)]
