"""rocprofv3's outputs on their own: every format gives the same report, and a bad file is refused or flagged."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.rocprof import DEVICE_NAME, WRITERS, TracedProcess, write_rows

import hpcaudit
from hpcaudit.analysis.trace.analyse import Scenario
from hpcaudit.errors import HpcauditError

# Past 2**53, so that a conversion to a float would lose nanoseconds.
BOOT_NS, MS = 2**53 + 1, 1_000_000
RELAX, RCCL_KERNEL = "void relax<double>(double*, int)", "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
STATISTICS_HEADER = "Name Calls TotalDurationNs AverageNs Percentage"
each_format = pytest.mark.parametrize("output_format", WRITERS)


def build_solver(kernel_ms=5, start_ns=BOOT_NS, **identity):
    """An upload of 10 ms; 8 steps of 10 ms, each with 2 ms on the host, a kernel and an allreduce; and a download."""
    process = TracedProcess(lifetime_ns=(start_ns, start_ns + 100 * MS), **identity)
    process.copy("HOST_TO_DEVICE", start_ns, start_ns + 10 * MS)
    for step_ns in range(start_ns + 10 * MS, start_ns + 90 * MS, 10 * MS):
        launch_ns, end_ns = step_ns + 2 * MS, step_ns + 10 * MS
        process.add_call("step", step_ns, end_ns, "marker_api")
        process.add_call("a mark", step_ns, step_ns, "marker_api")
        process.launch(RELAX, launch_ns, launch_ns, launch_ns + kernel_ms * MS)
        process.add_call("ncclAllReduce", launch_ns + 1000, launch_ns + 4000, "rccl_api")
        process.launch(RCCL_KERNEL, launch_ns + 2000, launch_ns + kernel_ms * MS, end_ns)
        process.add_call("hipStreamSynchronize", launch_ns + 4000, end_ns, stream="0x10")
    process.copy("DEVICE_TO_HOST", start_ns + 90 * MS, start_ns + 100 * MS)
    return process


def modify_database(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)
    return path


@each_format
def test_one_process(output_format, tmp_path):
    report = hpcaudit.load(
        build_solver().write(output_format, tmp_path), what_if=[Scenario("", speedups=(("relax", 5),))]
    )
    gpu, efficiency = report.gpu, report.gpu.efficiency

    kernel = gpu.kernels.row(0, named=True)
    assert (kernel["name"], kernel["calls"], kernel["time_s"]) == (RELAX, 8, approx(0.04))
    assert (kernel["grid"], kernel["block"], kernel["registers"], kernel["streams"]) == ("16x2x1", "256x1x1", 24, [1])
    assert gpu.collectives.select("name", "calls", "time_s").rows() == [("AllReduce", 8, approx(0.024))]
    assert dict(gpu.copies.select("direction", "time_s").rows()) == approx({"in": 0.01, "out": 0.01})
    assert gpu.copy_in_bytes == (None if output_format == "csv" else 8000)
    assert gpu.devices.select("device", "name").rows() == [(2, DEVICE_NAME)]
    assert gpu.calls.row(0, named=True)["call"] == "hipStreamSynchronize"
    assert (efficiency.parallel, efficiency.orchestration, efficiency.offload) == approx((0.4, 0.84, 0.16))
    assert [(region.name, region.calls, region.time_s) for region in report.regions] == [("step", 8, approx(0.08))]
    assert gpu.regions.select("name", "kernel_s").rows() == [("step", approx(0.04))]
    assert (report.run.elapsed_s, report.run.complete, report.efficiency.parallel) == (approx(0.1), True, None)
    assert report.trace.critical_path.functions[0].name == RELAX
    assert report.trace.what_if[0].gain_s == approx(0.032, abs=1e-4)


@each_format
def test_a_directory_has_a_rank_for_each_process(output_format, tmp_path):
    build_solver(7, pid=11, host="nid1").write(output_format, tmp_path)
    build_solver(1, 5 * BOOT_NS, pid=11, host="nid2").write(output_format, tmp_path)
    TracedProcess(pid=12, host="nid2").write(output_format, tmp_path)  # A helper process without GPU work.
    (tmp_path / "slurm-1.out").write_text("done\n")
    report = hpcaudit.load(tmp_path)
    assert (report.run.ranks, report.run.nodes, report.trace) == (2, 2, None)
    assert report.gpu.efficiency.load_balance == approx(4 / 7)
    assert report.gpu.collectives["wait_s"].to_list() == [approx(8 * 0.006 / 2)]
    assert any("imbalance" in finding.kind for finding in report.findings)


def test_a_launch_in_several_formats_is_read_once(tmp_path):
    for output_format in ("csv", "json", "database"):
        build_solver().write(output_format, tmp_path)
    assert hpcaudit.load(tmp_path).gpu.kernels["calls"][0] == 8


@each_format
def test_a_directory_with_two_launches_is_refused(output_format, tmp_path):
    build_solver(pid=11).write(output_format, tmp_path)
    build_solver(start_ns=BOOT_NS + 1000 * MS, pid=12).write(output_format, tmp_path)
    with pytest.raises(HpcauditError, match=r"more than one launch: on nid005001, 11_\S+ ends before 12_"):
        hpcaudit.load(tmp_path)


@pytest.mark.parametrize("output_format", ["json", "database"])
def test_an_event_limits_the_gain_although_it_caused_no_wait(output_format, tmp_path):
    process = TracedProcess()
    process.launch("first", BOOT_NS, BOOT_NS, BOOT_NS + 3 * MS, stream=1)
    process.add_call("hipEventRecord", BOOT_NS + 2000, BOOT_NS + 3000, stream="0x10", event="0xe")
    process.launch("second", BOOT_NS + 4000, BOOT_NS + 4000, BOOT_NS + 8 * MS, stream=2)
    process.add_call("hipStreamWaitEvent", BOOT_NS + 6000, BOOT_NS + 7000, stream="0x20", event="0xe")
    process.add_call("hipStreamSynchronize", BOOT_NS + 8000, BOOT_NS + 8 * MS, stream="0x20")
    report = hpcaudit.load(process.write(output_format, tmp_path), what_if=[Scenario("", speedups=(("second", 8),))])
    assert report.trace.what_if[0].time_s == approx(0.003)


def test_a_kernel_that_a_worker_thread_launches_can_be_sped_up(tmp_path):
    process = TracedProcess()
    for step_ns in range(BOOT_NS, BOOT_NS + 50 * MS, 10 * MS):
        process.launch("forward", step_ns, step_ns, step_ns + 6 * MS)
        process.launch("backward", step_ns + MS, step_ns + 6 * MS, step_ns + 10 * MS, thread_id=4243)
        process.add_call("hipDeviceSynchronize", step_ns + MS + 50_000, step_ns + 10 * MS)
    report = hpcaudit.load(process.write("json", tmp_path), what_if=[Scenario("", speedups=(("forward", 2),))])
    assert report.trace.what_if[0].time_s == approx(0.035, rel=0.01)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE rocpd_metadata SET value = '5.0'", "schema version 5.0, and only 3 and 4"),
        ("DROP TABLE regions", "no such table: regions"),
        ("UPDATE kernels SET start = 'soon'", "not a complete rocpd database"),
        ("DELETE FROM kernels; DELETE FROM memory_copies; DELETE FROM regions", "has no valid record"),
        (
            "DROP TABLE rocpd_memory_copy; CREATE VIEW rocpd_memory_copy AS "
            "WITH RECURSIVE endless(id) AS (SELECT 1 UNION ALL SELECT id FROM endless) SELECT id FROM endless",
            "interrupted",
        ),
    ],
)
def test_a_bad_database_is_refused(statement, message, tmp_path):
    with pytest.raises(HpcauditError, match=message):
        hpcaudit.load(modify_database(build_solver().write("database", tmp_path), statement))


def test_a_compressed_database_is_refused_and_compressed_json_is_read(tmp_path):
    paths = [build_solver().write(output_format, tmp_path) for output_format in ("database", "json")]
    for path in paths:
        (tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert hpcaudit.load(tmp_path / f"{paths[1].name}.gz").gpu.kernels["calls"][0] == 8
    with pytest.raises(HpcauditError, match="Decompress it"):
        hpcaudit.load(tmp_path / f"{paths[0].name}.gz")


def test_records_are_checked_against_the_files_own_totals(tmp_path):
    database, json_path, csv_path = (build_solver().write(name, tmp_path) for name in ("database", "json", "csv"))
    modify_database(database, "DELETE FROM kernels WHERE id = 0")
    document = json.loads(json_path.read_text())
    document["rocprofiler-sdk-tool"][0]["buffer_records"]["kernel_dispatch"].pop()
    json_path.write_text(json.dumps(document))
    csv_path.write_text("".join(csv_path.read_text().splitlines(keepends=True)[:-1]))
    write_rows(csv_path.with_name("4242_kernel_stats.csv"), STATISTICS_HEADER, [(RELAX, 16, 64 * MS, 4 * MS, 100)])
    for report in map(hpcaudit.load, (database, json_path, csv_path)):
        assert not report.run.complete
        assert any("has 15 " in warning and "counted 16" in warning for warning in report.warnings)


def test_copies_alone_give_no_efficiency(tmp_path):
    process = build_solver()
    process.kernels.clear()
    assert hpcaudit.load(process.write("json", tmp_path)).gpu.efficiency.parallel is None


def test_counter_collection_gives_no_efficiency(tmp_path):
    path = modify_database(
        build_solver().write("database", tmp_path), "INSERT INTO rocpd_pmc_event VALUES ('a-guid', 0)"
    )
    report = hpcaudit.load(path)
    assert (report.gpu.efficiency.parallel, report.gpu.kernels["calls"][0]) == (None, 8)
    assert "Counter collection" in report.warnings[0]


@settings(max_examples=8, deadline=None)
@given(st.randoms(), st.sampled_from([str.upper, str.lower]), st.sampled_from(",;\t"))
def test_a_csv_file_that_a_spreadsheet_saved_gives_the_same_kernels(tmp_path_factory, random, change_case, delimiter):
    directory = tmp_path_factory.mktemp("saved")
    header, *rows = csv.reader(build_solver().write("csv", directory).read_text().splitlines())
    rows = [list(map(change_case, header)), *rows, ["Total", "", "136", *[""] * (len(header) - 3)]]
    order = random.sample(range(len(header)), len(header))
    with (directory / "saved.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([row[index] for index in order] for row in rows)
    report = hpcaudit.load(directory / "saved.csv")
    assert report.gpu.kernels.select("name", "calls", "time_s", "grid").row(0) == (RELAX, 8, approx(0.04), "16x2x1")
    assert report.run.complete


def test_domain_statistics_tell_host_time_from_device_time(tmp_path):
    rows = [
        ("HIP_API", 10, 900 * MS, 90 * MS, 89),
        ("KERNEL_DISPATCH", 2, 100 * MS, 50 * MS, 10),
        ("HSA_API", 1, MS, MS, 1),
    ]
    report = hpcaudit.load(write_rows(tmp_path / "domain_stats.csv", STATISTICS_HEADER, rows))
    assert report.gpu.kernels.select("name", "calls", "time_s").rows() == [("(all kernels)", 2, approx(0.1))]
    assert report.groups.select("group", "self_s").rows() == [("HIP", approx(0.9))]
    assert "The totals of HSA_API are not read." in report.warnings


@pytest.mark.parametrize(
    ("file_name", "row_name", "expected"),
    [
        ("1_marker_api_stats.csv", "solve", "region"),
        ("1_kernel_stats.csv", "hipFoo", "kernel"),
        ("renamed.csv", "hipMalloc", "call"),
        ("renamed.csv", "ncclAllReduce", "call"),
        ("renamed.csv", "solve", "kernel"),
    ],
)
def test_statistics_of_each_domain(file_name, row_name, expected, tmp_path):
    report = hpcaudit.load(write_rows(tmp_path / file_name, STATISTICS_HEADER, [(row_name, 2, MS, MS // 2, 100)]))
    names = {
        "region": [region.name for region in report.regions],
        "kernel": report.gpu.kernels["name"].to_list() if report.gpu else [],
        "call": report.functions["name"].to_list(),
    }
    assert {kind: rows for kind, rows in names.items() if rows} == {expected: [row_name]}


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (STATISTICS_HEADER, ("MEMORY_ALLOCATION_FREE", 1, 2, 2, 100), "MEMORY_ALLOCATION_FREE, which are not read"),
        (
            "Kind Operation Start_Timestamp End_Timestamp",
            ("SCRATCH_MEMORY", "ALLOC", 1, 2),
            "records of SCRATCH_MEMORY",
        ),
        ("Kernel_Name Start_Timestamp End_Timestamp", ("relax", "1.62068E+14", "1.62068E+14"), "rounded timestamps"),
    ],
)
def test_csv_files_that_cannot_be_read_right_are_refused(header, row, message, tmp_path):
    with pytest.raises(HpcauditError, match=message):
        hpcaudit.load(write_rows(tmp_path / "file.csv", header, [row]))
