"""Real files of other tools give the values in their INDEX.tsv. They are not part of the project, and may be absent."""

import csv
import re
from pathlib import Path

import pytest
from pytest import approx
from support.imports import get_efficiency_factors, index_by, load_document, pick_values

import hpcaudit
from hpcaudit.analysis.scaling import analyse_scaling
from hpcaudit.run_sets import load_run_summaries

SHARED = Path(__file__).parents[3] / "shared"
PUBLIC, KNOWN = SHARED / "samples/public", SHARED / "samples/known-answer"
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="../shared/samples is absent")


def read_index(directory):
    if not directory.is_dir():
        return []
    with (directory / "INDEX.tsv").open() as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def parametrize_samples(kind):
    rows = [row for row in read_index(PUBLIC) if row[1] == kind]
    return pytest.mark.parametrize(
        ("path", "expected"), [pytest.param(PUBLIC / row[0], row[6], id=row[0]) for row in rows]
    )


def parse_expected(text, prefix):
    """Returns the number that follows the pattern `prefix`, with the tolerance of its last digit."""
    digits = re.search(rf"{prefix}(\d+(?:\.(\d+))?)", text)
    return approx(float(digits[1]), abs=0.51 * 10.0 ** -len(digits[2] or ""), rel=1e-12)


def sum_exclusive_times(document):
    """Returns each function's exclusive time, summed over ranks and threads. An MPI call's includes its waiting."""
    times_s = {}
    threads = (document["run"]["threads"] - 1) * document["run"]["ranks"]
    for rows, count in (
        (document["functions"], document["run"]["ranks"]),
        (document["thread_functions"] or [], threads),
    ):
        for row in rows:
            name = row["name"].removesuffix("(sync)")
            times_s[name] = times_s.get(name, 0) + row["self_s"] * count
    return times_s


def test_every_format_in_the_index_has_a_test():
    tested = {name.removeprefix("test_") for name in globals()}
    assert {row[1].replace("-", "_") for row in read_index(PUBLIC)} <= tested


def test_mpip():
    document = load_document(PUBLIC / "mpip/driver.8.253.1.mpiP")
    assert pick_values(document["run"], "ranks elapsed_s") == (8, approx(20.4, abs=0.05))
    assert get_efficiency_factors(document) == approx((0.276, 0.536, 0.514), abs=0.002)
    sites = document["mpi_sites"]
    assert (len(sites), sites[0]["call"], 8 * sites[0]["time_s"]) == (9, "MPI_Wait", approx(54, rel=0.01))
    sender = max(sites, key=lambda site: site["sent_bytes"])
    assert pick_values(sender, "call calls sent_bytes") == ("MPI_Isend", 2444442, approx(5.03e10, rel=0.001))

    document = load_document(PUBLIC / "mpip/hello-p.8.2695210.1.mpiP")
    assert pick_values(document["run"], "ranks elapsed_s") == (8, approx(206e-6, abs=1.5e-6))
    assert pick_values(document["efficiency"], "elapsed_s load_balance") == (280e-6, None)
    assert [pick_values(site, "call file line calls") for site in document["mpi_sites"]] == [
        ("MPI_Barrier", "hello.c", 14, 8)
    ]
    assert document["mpi_sites"][0]["time_s"] == approx(186e-6, abs=1e-6)


@parametrize_samples("craypat")
def test_craypat(path, expected):
    document = load_document(path)
    top, unit_s = document["functions"][0], 0.01 if "Samp" in expected else 1
    assert document["source"]["tool"] == "CrayPat " + re.search(r"version=([\d.]+)", expected)[1]
    assert document["run"]["ranks"] == parse_expected(expected, "PEs=")
    assert document["run"]["elapsed_s"] / unit_s == parse_expected(expected, r"total \w+=")
    assert f"top function={top['name']} " in expected
    assert top["self_s"] / unit_s == parse_expected(expected, r"% \w+=")
    if "imb=--" in expected:
        assert top["imbalance_s"] is top["imbalance_pct"] is None
    else:
        assert top["imbalance_s"] / unit_s == parse_expected(expected, "imb=")
        assert top["imbalance_pct"] == parse_expected(expected, "imb%=")


def test_craypat_reports_in_a_web_page():
    page = SHARED / "workflows/craypat-lite-report.txt"
    first, second = load_document(page), load_document(f"{page}#2")
    sync = index_by(first["functions"])["MPI_Allreduce(sync)"]
    assert pick_values(sync, "self_s imbalance_s imbalance_pct") == approx((0.016696, 0.007961, 47.7))
    assert first["gpu"]["copy_in_bytes"] == approx(2 * 70.059 * 2**20)
    assert pick_values(index_by(second["functions"])["MPI_Sendrecv"], "self_s calls") == (approx(6.744410), 950285)
    assert pick_values(second["gpu"]["functions"][0], "function host_s events") == (
        "cu_copy_H2D_async",
        1.676,
        2 * 158760,
    )


@parametrize_samples("paraver")
def test_paraver(path, expected):
    document = load_document(path, whole=True)
    assert document["efficiency"]["elapsed_s"] * 1e9 == parse_expected(expected, "elapsed_ns=")
    assert document["run"]["ranks"] == parse_expected(expected, "threads=")
    assert [100 * value for value in get_efficiency_factors(document)] == [
        parse_expected(expected, f" {name}=") for name in ("PE", "LB", "CommE")
    ]
    assert document["trace"]["messages"] == parse_expected(expected, r"records=\d+/\d+/")


def test_the_published_epoch_table():
    digests = load_run_summaries([PUBLIC / "paraver/epoch_1proc", PUBLIC / "paraver/epoch_2proc"], whole=True)
    sizes = analyse_scaling(digests).sizes
    published = {row[0]: row[6].partition("PUBLISHED")[2] for row in read_index(PUBLIC)}
    for size, text in zip(sizes, (published["paraver/epoch_1proc/"], published["paraver/epoch_2proc/"]), strict=True):
        expected_values = {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", text)}
        actual = dict(zip(("PE", "LB", "CommE", "SerE", "TE"), size.efficiency.values(), strict=True))
        actual |= {"CompScal": size.computation, "GE": size.global_efficiency, "IPCscal": size.ipc}
        actual |= {"InstrScal": size.instruction, "FreqScal": size.frequency}
        for name, value in actual.items():
            assert 100 * value == approx(
                expected_values.get(name, 100 * actual["PE"] if name == "GE" else 100),
                abs=0.3 if name in ("SerE", "TE") else 0.01,
            ), name
        assert size.speedup == approx(expected_values.get("speedup", 1), abs=1e-6)


@parametrize_samples("otf2")
def test_otf2(path, expected):
    report, document = hpcaudit.load(path), load_document(path, whole=True)
    assert re.search(r"Score-P [\d.]+", expected)[0] in document["source"]["tool"]
    top, time_s = max(sum_exclusive_times(document).items(), key=lambda value: value[1])
    assert time_s == parse_expected(expected, f"locations: {top} ")
    assert sum(site["sent_bytes"] or 0 for site in document["mpi_sites"] or []) == parse_expected(
        expected, "bytes_sent="
    )
    entered = report.functions["calls"].sum() + (report.gpu.work["calls"].sum() if report.gpu else 0)
    assert entered == parse_expected(expected, "ENTER=")
    assert document["efficiency"]["elapsed_s"] == approx(parse_expected(expected, "length_s=").expected, rel=0.002)


@parametrize_samples("tau")
def test_tau(path, expected):
    document = load_document(path, whole=True)
    assert document["source"]["tool"] == expected.partition(";")[0]
    assert document["run"]["ranks"] == parse_expected(expected, "ranks=")
    assert document["run"]["ranks"] * document["run"]["threads"] == parse_expected(expected, "files=")
    top, time_s = max(sum_exclusive_times(document).items(), key=lambda value: value[1])
    assert time_s * 1e6 == parse_expected(expected, rf"out\): {top}\b.* ")
    assert document["efficiency"]["elapsed_s"] * 1e6 == parse_expected(expected, "inclusive_us=")


@parametrize_samples("callgrind")
def test_callgrind(path, expected):
    counts = load_document(path)["counts"]
    assert counts["totals"]["Ir"] == parse_expected(expected, "total Ir=")
    assert expected.endswith(":{name} Ir={self}".format(**counts["functions"][0]))


def test_likwid():
    solve, setup = load_document(PUBLIC / "likwid/gmgpolar_MEM_DP_1core.txt")["roofline"]
    assert (solve["function"], setup["function"]) == ("Solve", "Setup")
    assert pick_values(solve, "time_s gflops dram_gb_per_s") == approx((35.326250, 1.2509536, 0.1615490))
    assert solve["dram_intensity"] == approx(7.7435, abs=1e-4)

    document = load_document(PUBLIC / "likwid/cg_FLOPS_DP_zen4.txt")
    assert pick_values(document["roofline"][0], "time_s flops dram_intensity") == (0.6494, 577889172, None)
    assert (document["roofline"][0]["gflops"], 1 / document["counters"]["ipc"]) == approx((0.8898, 0.3082), abs=1e-4)

    points = index_by(load_document(PUBLIC / "likwid/matvec_MEM_csv.txt")["roofline"], "function")
    assert len(points) == 34
    assert pick_values(points["1D-MATVEC_Kernel-Degree-2-stride-0"], "time_s dram_gb_per_s") == approx(
        (0.018488, 0.0086058)
    )


@parametrize_samples("stream")
def test_stream(path, expected):
    rates = {row["name"]: row["value"] * 1e3 for row in load_document(path)["ceilings"]}
    assert rates == {
        f"dram_{name.lower()}": parse_expected(expected, f"{name}=") for name in ("Copy", "Scale", "Add", "Triad")
    }


@parametrize_samples("ert")
def test_ert(path, expected):
    ceilings = load_document(path)["ceilings"]
    for measured, text in zip((True, False), expected.partition("spec section")[::2], strict=True):
        values = {row["name"]: row["value"] for row in ceilings if row["measured"] == measured}
        assert values == {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", text)}


def test_nersc_roofline():
    document = load_document(PUBLIC / "nersc-roofline/data.txt")
    assert {row["name"]: row["value"] for row in document["ceilings"]} == {
        "HBM": 828.758,
        "FMA": 7068.86,
        "No-FMA": 3535.79,
    }
    [point] = document["roofline"]
    assert pick_values(point, "dram_intensity gflops bound") == (2.584785579, 2085.756683, "dram")
    assert point["roof_share"] == approx(0.974, abs=5e-4)

    document = load_document(PUBLIC / "nersc-roofline/chapter3_data.txt")
    assert [row["value"] for row in document["ceilings"]] == [2801.2, 1400.3, 21000, 9961.2, 1171.5, 224.1]
    assert "above its roof" in document["warnings"][-1]


def test_futhark():
    results = load_document(PUBLIC / "futhark/histograms.json")["results"]
    assert (len({row["benchmark"] for row in results}), len(results)) == (3, 72)
    key = ("histograms.fut:hdw", {"dataset": "6141i32 63i32 [50000000]i32"})
    [row] = (row for row in results if pick_values(row, "benchmark parameters") == key)
    assert pick_values(row, "runs mean_s min_s max_s") == approx((100, 480.87e-6, 461e-6, 1025e-6))


@parametrize_samples("hyperfine")
def test_hyperfine(path, expected):
    for row, text in zip(load_document(path)["results"], expected.split("; "), strict=True):
        assert text.startswith(f"'{row['command']}'")
        assert pick_values(row, "runs mean_s median_s") == tuple(
            parse_expected(text, key) for key in ("runs=", "mean_s=", "median=")
        )


@parametrize_samples("talp")
def test_talp(path, expected):
    document = load_document(path)
    efficiency = document["efficiency"]
    assert len(document["regions"] or []) + 1 == parse_expected(expected, "regions=")
    assert document["run"]["ranks"] * document["run"]["threads"] == parse_expected(expected, "numCpus=")
    assert efficiency["elapsed_s"] * 1e9 == parse_expected(expected, "elapsedTime=")
    assert efficiency["useful_s"] * 1e9 == parse_expected(expected, "usefulTime=")
    assert efficiency["parallel"] == parse_expected(expected, " parallelEfficiency=")
    assert (efficiency["mpi"] or efficiency)["load_balance"] == parse_expected(expected, "mpiLoadBalance=")
    assert (efficiency["mpi"] or efficiency)["communication"] == parse_expected(expected, "mpiCommunicationEfficiency=")
    assert document["counters"] is None
    if "NEGATIVE" in expected:
        assert efficiency["openmp"]["parallel"] == parse_expected(expected, "ompParallelEfficiency=")
        assert "cycles" in document["warnings"][-1]
    else:
        for name in ("offload", "parallel", "communication", "orchestration"):
            assert document["gpu"]["efficiency"][name] == parse_expected(
                expected, f"(?:gpu|device){name.title()}Efficiency="
            )


@parametrize_samples("rocprof")
def test_rocprof(path, expected):
    kernels = load_document(path)["gpu"]["kernels"]
    assert len(kernels) == parse_expected(expected, "names=")
    assert sum(row["time_s"] for row in kernels) * 1e9 == parse_expected(expected, "sum_ns=")
    assert kernels[0]["name"].startswith(expected.split("'")[1])
    assert kernels[0]["calls"] == parse_expected(expected, "calls=")
    assert kernels[0]["time_s"] * 1e9 == parse_expected(expected, "total_ns=")


@pytest.mark.parametrize("row", [row for row in read_index(KNOWN) if row[6]], ids=lambda row: row[0])
def test_known_answer_program(row):
    """INDEX.tsv has the program's own timings, which differs a little from each tool's."""
    document = load_document(KNOWN / row[0])
    assert get_efficiency_factors(document)[1:] == approx((float(row[6]), float(row[7])), abs=0.005)
    assert document["efficiency"]["elapsed_s"] == approx(max(map(float, row[3].split(","))), abs=0.005)
    assert document["findings"][0]["kind"] == "load_imbalance"
    if not row[0].startswith("talp"):
        functions = index_by(document["functions"])
        assert functions["MPI_Allreduce"]["calls"] == functions["MPI_Sendrecv"]["calls"] == 100


def test_callgrind_of_a_known_program():
    document = load_document(KNOWN / "callgrind")
    counts = {row["name"]: row["self"] for row in document["counts"]["functions"]}
    assert document["counts"]["totals"] == {"Ir": 3336391}
    assert pick_values(counts, "heavy light fib'2 step main fib") == (2400060, 800020, 2545, 70, 46, 18)
    assert [index_by(document["functions"])[name]["calls"] for name in ("step", "heavy", "light", "fib")] == [
        10,
        30,
        10,
        177,
    ]
