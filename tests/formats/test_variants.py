"""The layouts of other versions and producers, abridged reports, and result directories with stray files."""

import csv
import gzip
import json
import shutil
import tracemalloc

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

from hpcaudit.errors import HpcauditError
from hpcaudit.importers.recognition import import_file

VARIANTS = FIXTURES / "variants"
GPU_FACTORS = "parallel load_balance communication orchestration"


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, suffix=""):
        (tmp_path / "job.out").write_text(text)
        return load_document(f"{tmp_path}/job.out{suffix}")

    return write_and_load


def read_fixture(name):
    return (FIXTURES / name).read_text()


def test_craypat_23_titles_in_an_experiment_directory(tmp_path):
    (tmp_path / "ap2-files").mkdir()
    (tmp_path / "rpt-files").mkdir()
    shutil.copy(VARIANTS / "RUNTIME.rpt", tmp_path / "rpt-files")
    assert pick_values(load_document(tmp_path)["functions"][0], "name self_s") == ("main", 10)


def test_craypat_startup_banner_is_no_report(load_text):
    document = load_text("CrayPat/X:  Version 23.09.0 Revision 1\nstep 1\n" + read_fixture("craypat.txt"))
    assert pick_values(document["run"], "ranks elapsed_s") == (2, 10)
    assert not any("reports" in warning for warning in document["warnings"])


def test_craypat_excerpts_are_not_mixed(load_text):
    text = "".join(
        f"Table 1{read_fixture(name).partition('Table 1')[2]}" for name in ("variants/RUNTIME.rpt", "craypat.txt")
    )
    assert [load_text(text, suffix)["functions"][0]["name"] for suffix in ("", "#2")] == ["main", "solve"]


def test_craypat_is_checked_against_its_totals(load_text):
    text = read_fixture("variants/RUNTIME.rpt")
    assert any(
        "process time of 100 s" in warning for warning in load_text(f"{text}Avg Process Time: 100 secs\n")["warnings"]
    )
    with pytest.raises(HpcauditError, match="add up to 10 s under a total of 1 s"):
        load_text(text.replace("1,000.0 | Total", "  100.0 | Total"))


def test_talp_host_and_device_sections():
    document = load_document(VARIANTS / "talp_gpu.txt")
    assert get_efficiency_factors(document) == (0.9, 1, 0.9)
    assert pick_values(document["gpu"]["efficiency"], GPU_FACTORS) == (0.2, 0.5, 0.8, 0.5)
    assert "load_imbalance" not in index_by(document["findings"], "kind")


def test_talp_unknown_section_is_named(load_text):
    document = load_text(read_fixture("variants/talp_gpu.txt").replace("NVIDIA Device", "Network"))
    assert (get_efficiency_factors(document), document["gpu"]) == ((0.9, 1, 0.9), None)
    assert "[network] parallel efficiency" in document["warnings"][0]


TALP_3_4_TEXT = """DLB[a:1]: ######### Monitoring Region POP Metrics #########
DLB[a:1]: ### Name:                       MPI Execution
DLB[a:1]: ### Elapsed Time :              10 s
DLB[a:2]: ########### Monitoring Region Summary ###########
DLB[a:2]: ### Elapsed time :              9 seconds
DLB[a:1]: ### Parallel efficiency :       0.60
DLB[a:1]: ###   - Communication eff. :    0.80
DLB[a:1]: ###   - Load Balance :          0.75
DLB[a:1]: ######### Monitoring Region POP Raw Data #########
DLB[a:1]: ### Name:                         MPI Execution
DLB[a:1]: ### Number of ranks:              2
"""
TALP_3_4_CSV = """Name,ElapsedTime,ParallelEfficiency,CommunicationEfficiency,LoadBalance,NumCpus,NumRanks
MPI Execution,10000000000,0.60,0.80,0.75,2,2
"""


@pytest.mark.parametrize("text", [TALP_3_4_TEXT, TALP_3_4_CSV], ids=["text", "csv"])
def test_talp_3_4(text, load_text):
    document = load_text(text)
    assert (*get_efficiency_factors(document), *pick_values(document["run"], "ranks elapsed_s")) == (
        0.6,
        0.75,
        0.8,
        2,
        10,
    )


def test_talp_csv_with_appended_runs(load_text):
    text = TALP_3_4_CSV + "MPI Execution,5000000000,0.60,0.80,0.75,4,4\n"
    assert [load_text(text, suffix)["run"]["ranks"] for suffix in ("", "#2")] == [2, 4]


CSV_EDITS = {
    "reversed columns": lambda rows: [row[::-1] for row in rows],
    "upper-case header": lambda rows: [[name.upper() for name in rows[0]], *rows[1:]],
    "title rows": lambda rows: [["Runs of March"], [], *rows],
    "total row": lambda rows: [*rows, ["Total", "", "", "18000000000", "", "", "", "", ""]],
    "filled total row": lambda rows: [*rows, ["Total", 4, 4, 18 * 10**9, 24 * 10**9, 8 * 10**9, 1.35, 1.8, 1.5]],
    "percentages": lambda rows: [rows[0], *([*row[:6], *(f"{float(v):.0%}" for v in row[6:])] for row in rows[1:])],
}


@pytest.mark.parametrize("edit", CSV_EDITS)
def test_csv_edited_in_a_spreadsheet(edit, tmp_path):
    with (tmp_path / "talp.csv").open("w") as file:
        csv.writer(file).writerows(CSV_EDITS[edit](list(csv.reader(read_fixture("talp.csv").splitlines()))))
    actual, expected = import_file(tmp_path / "talp.csv"), import_file(FIXTURES / "talp.csv")
    assert (actual.imported, actual.warnings) == (expected.imported, ())


def test_region_named_total_is_kept(tmp_path):
    assert (
        import_file(copy_with_replacement("talp.csv", tmp_path, "solve", "Total")).imported.regions[0].name == "Total"
    )


def test_tau_prefers_the_wall_clock_metric():
    assert load_document(VARIANTS / "tau_multi_metric")["run"]["elapsed_s"] == 10
    with pytest.raises(HpcauditError, match="CPU_TIME and not wall-clock time"):
        import_file(VARIANTS / "tau_multi_metric/MULTI__CPU_TIME")


def write_tau_profile(path, timers_us, **metadata):
    attributes = "".join(
        f"<name>{key.replace('_', ' ')}</name><value>{value}</value>" for key, value in metadata.items()
    )
    timers = "".join(f'"{name}" 1 0 {time_us} {time_us} 0 GROUP="TAU_USER"\n' for name, time_us in timers_us.items())
    path.write_text(f"{len(timers_us)} templated_functions_MULTI_TIME\n# {attributes}\n{timers}0 aggregates\n")


def create_timestamps(start_s):
    return {"Starting_Timestamp": 10**15 + start_s * 10**6, "Ending_Timestamp": 10**15 + (start_s + 1) * 10**6}


def test_tau_wrapped_timer_is_refused(tmp_path):
    write_tau_profile(tmp_path / "profile.0.0.0", {"main": 2**32 + 90_000}, **create_timestamps(0))
    with pytest.raises(HpcauditError, match="wrapped around"):
        import_file(tmp_path)


def test_tau_wrapped_timer_of_a_second_metric(tmp_path):
    for metric, time_us, metadata in (("TIME", 90_000, create_timestamps(0)), ("WALL", 2**32 + 90_000, {})):
        (tmp_path / f"MULTI__{metric}").mkdir()
        write_tau_profile(tmp_path / f"MULTI__{metric}/profile.0.0.0", {"main": time_us}, **metadata)
    with pytest.raises(HpcauditError, match="wrapped around"):
        import_file(tmp_path / "MULTI__WALL")


def test_tau_stale_files_backups_and_gpu_streams(tmp_path):
    write_tau_profile(tmp_path / "profile.0.0.0", {"main": 1e6}, **create_timestamps(9000))
    write_tau_profile(tmp_path / "profile.0.0.1", {"relax": 5e5, "Memory copy Host to Device": 1e5}, CUDA_Stream=7)
    for name in ("profile.1.0.0", "profile.0.0.0~"):
        write_tau_profile(tmp_path / name, {"main": 1e6}, **create_timestamps(0))
    document = load_document(tmp_path)
    assert pick_values(document["run"], "ranks threads") == (1, 1)
    assert [pick_values(row, "name time_s") for row in document["gpu"]["kernels"]] == [("relax", 0.5)]
    assert "another run" in document["warnings"][0]


@pytest.mark.parametrize("omitted_line", ["", "   ...\n", "   *      1e+03        500    50.00\n"])
def test_mpip_without_most_ranks(omitted_line, load_text):
    document = load_text(read_fixture("variants/abridged.mpiP").replace(omitted_line, ""))
    assert pick_values(document["run"], "ranks elapsed_s complete") == (100, 10, False)
    assert get_efficiency_factors(document) == (0.5, None, None)
    assert index_by(document["functions"])["MPI_Alltoall"]["self_s"] == 5
    assert "run.ranks" in document["source"]["estimated"]


def test_mpip_without_some_call_site_rows(load_text):
    lines = read_fixture("full.mpiP").splitlines(keepends=True)
    document = load_text("".join(line for line in lines if not line.startswith("Allreduce            1    0")))
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert pick_values(document["run"], "elapsed_s complete") == (approx(10), False)
    assert pick_values(index_by(document["mpi_sites"], "call")["MPI_Allreduce"], "calls time_s") == (4000, 3)


def test_likwid_mpirun():
    document = load_document(VARIANTS / "likwid_mpirun.txt")
    assert [pick_values(row, "name calls time_s") for row in document["regions"]] == [
        ("triad", 10, 2),
        ("copy", None, 1),
    ]
    assert pick_values(document["roofline"][0], "function gflops dram_gb_per_s") == ("triad", 2, 8)
    assert pick_values(document["run"], "ranks threads") == (2, 1)


def format_likwid_group(group, metric, value):
    rows = ["Event,Counter,HWThread 0", "Metric,HWThread 0", "Runtime (RDTSC) [s],2", f"{metric},{value}"]
    return "\n".join([f"TABLE,Group {group} Raw,NAME,1", *rows, ""])


def test_likwid_groups_measured_in_turn(load_text):
    text = format_likwid_group(1, "DP [MFLOP/s]", 1000) + format_likwid_group(2, "Memory bandwidth [MByte/s]", 4000)
    document = load_text(text)
    assert pick_values(document["roofline"][0], "time_s gflops dram_intensity") == (4, 1, 0.25)
    assert document["source"]["estimated"] == ["roofline"]


def test_likwid_runs_are_not_mixed(load_text):
    text = "".join(format_likwid_group(1, "DP [MFLOP/s]", rate) for rate in (1000, 3000))
    assert [load_text(text, suffix)["roofline"][0]["gflops"] for suffix in ("", "#2")] == [1, 3]


def test_stream_mpi_and_concurrent_processes(load_text):
    text = read_fixture("stream.txt")
    mpi_text = text.replace("Number of", "Data is distributed across 4 MPI ranks\nNumber of")
    assert load_text(f"STREAM version $Revision: 5.10 $\n{mpi_text}")["ceilings"][0]["threads"] == 32
    with pytest.raises(HpcauditError, match="interleaved"):
        load_text(text + "Copy:  20000.0  0.1  0.1  0.1\n")


def test_nersc_roofline_as_typed(load_text):
    document = load_text("  MemRoofs: 1500.5, 44  # GB/s\nmem_roof_names L1, DRAM # levels\nAI = 0.5\nGFLOPs\t11\n")
    assert [pick_values(row, "name value") for row in document["ceilings"]] == [("L1", 1500.5), ("DRAM", 44)]
    assert pick_values(document["roofline"][0], "gflops dram_intensity") == (11, 0.5)


def test_callgrind_last_cost_without_a_newline(load_text):
    assert load_text("events: Ir\nfl=a.c\nfn=f\n1 5\n2 700")["counts"]["totals"] == {"Ir": 705}


def test_hyperfine_2(load_text):
    runs = [{"time_wall_clock": {"value": time_s, "unit": "second"}, "exit_code": 0} for time_s in (1, 2, 3)]
    result = {"command": "./heat", "name": "heat", "measurements": runs, "parameters": {"n": {"value": "1"}}}
    [row] = load_text(json.dumps({"schema_version": 2, "results": [result]}, indent=2))["results"]
    assert pick_values(row, "command runs mean_s") == ("heat", 3, 2)


@pytest.mark.parametrize(
    ("data", "tool"),
    [
        (b"NVIDIA Tegra Profiler Report 2024@1\n\0", "Nsight Systems"),
        (b"SQLite format 3\0" + bytes(99) + b"CREATE TABLE StringIds", "Nsight Systems"),
        (b"HPCTOOLKITmeta\4\0", "HPCToolkit"),
        (b"__rec=node,id=12,attr=10,data=64\n", "Caliper.*cali2traceevent"),
        (b"3.41\0\0\0\x0075d\0\0\0\0\0", "Darshan"),
        (b"PERFILE2h\0\0\0", "Linux perf"),
    ],
)
def test_other_tools_are_refused_by_name(data, tool, tmp_path):
    (tmp_path / "result").write_bytes(data)
    for path in (tmp_path, tmp_path / "result"):
        with pytest.raises(HpcauditError, match=tool):
            import_file(path)


def test_signature_inside_an_executable_is_ignored(tmp_path):
    (tmp_path / "stream").write_bytes(b"\x7fELF" + bytes(999) + b"STREAM version $Revision: 5.10 $\n")
    assert import_file(copy_fixture("stream.txt", tmp_path).parent).path.name == "stream.txt"


def test_report_at_the_end_of_a_long_output(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcaudit.importers.recognition.MAX_SEARCH_BYTES", 2**18)
    assert import_file(copy_fixture("full.mpiP", tmp_path, lambda data: b"step\n" * 2**18 + data)).complete


def measure_peak_bytes(path):
    import_file(path)  # imports the modules and loads the kernels
    tracemalloc.start()
    try:
        import_file(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_follow_blank_lines(tmp_path):
    path = copy_fixture("full.mpiP", tmp_path, lambda data: gzip.compress(data) + 8 * gzip.compress(b"\n" * 2**24, 1))
    assert measure_peak_bytes(path) < 10**8


def test_memory_does_not_follow_declared_threads(tmp_path):
    (tmp_path / "a.prv").write_text(
        "#Paraver (01/01/2026 at 12:00):1000_us:1(1):1:1(4000000:1),0\n1:1:1:1:1:0:1000:1\n"
    )
    # NumPy's zeroed table of 88 bytes per thread is traced, though its pages are never written.
    assert measure_peak_bytes(tmp_path / "a.prv") < 4_000_000 * 88 + 10**8


@pytest.mark.parametrize(("block", "cause"), [(b"x" * 1023 + b"\n", "over 512 MiB"), (b"x\n", "over 8,388,608 lines")])
def test_text_limits(block, cause, tmp_path):
    filler = gzip.compress(block * (2**24 // len(block)), 1)
    with pytest.raises(HpcauditError, match=cause):
        import_file(copy_fixture("full.mpiP", tmp_path, lambda data: gzip.compress(data) + 200 * filler))
