"""Memory, counters, sensors and placement."""

import os
import sys
from pathlib import Path

import polars as pl
import pytest
from support.cli import run_hpcaudit
from support.programs import TWO_THREADS, build_program, get_row, record_program

import hpcaudit as package
from hpcaudit.analysis.profile.placement import get_placement_warnings


def test_memory_and_counted_page_faults(tmp_path):
    script = (
        "import mmap, time\n"
        "from hpcaudit.regions import region\n"
        "time.sleep(0.3); pages = mmap.mmap(-1, 200 << 20); pages.madvise(mmap.MADV_NOHUGEPAGE)\n"
        "with region('touch'):\n"
        " for offset in range(0, len(pages), mmap.PAGESIZE): pages[offset] = 1\n"
        "time.sleep(0.3); pages.close()"
    )
    report, _ = record_program(tmp_path, sys.executable, "-c", script, options=["--events", "page-faults"])

    assert 200 << 20 < report.memory.peak_rank_bytes < 240 << 20
    history = report.memory.over_time["max_bytes"]
    assert history[0] < 40e6 < 200e6 < history.max()
    counted_faults = get_row(report.counters.events, event="page-faults")["value"]
    assert counted_faults == pytest.approx(report.memory.minor_faults, rel=0.1)
    focused_report = package.load(tmp_path / "run", focus="touch")
    touched_page_count = (200 << 20) // os.sysconf("SC_PAGESIZE")
    assert get_row(focused_report.counters.events, event="page-faults")["value"] == pytest.approx(
        touched_page_count, rel=0.05
    )


def test_counters_exclude_wait_time(tmp_path):
    env = {**TWO_THREADS, "OMP_WAIT_POLICY": "active"}
    report, _ = record_program(
        tmp_path, build_program("imbalance.c", "-fopenmp"), options=["--events", "task-clock"], env=env
    )

    user_code = report.selection.run.get_table("profile").filter(pl.col("name").is_null()).collect()
    assert get_row(report.counters.events, event="task-clock")["value"] / 1e9 == pytest.approx(
        user_code["self_s"].sum(), rel=0.1
    )
    if report.counters.cycles is None:
        assert report.counters.ipc is None
        assert "counters" in report.not_measured


@pytest.mark.skipif(
    not any(Path("/sys/bus/event_source/devices").glob("[ca][pr][um]*")), reason="needs hardware counters"
)
def test_hardware_counters(tmp_path):
    report, _ = record_program(tmp_path, build_program("imbalance.c"))

    assert 0.05 < report.counters.ipc < 10


def test_unknown_event_is_named_before_the_run(tmp_path):
    finished = run_hpcaudit("run", "--events", "branch-miss", "--", "true", cwd=tmp_path, exit_code=2)

    assert "Did you mean branch-misses?" in finished.stderr
    assert not any(tmp_path.iterdir())


def test_energy_counter_that_wraps_three_times(tmp_path):
    files = {
        "class/powercap/intel-rapl:0/name": "package-0",
        "class/powercap/intel-rapl:0/max_energy_range_uj": 2**32,
        "class/powercap/intel-rapl:0/energy_uj": 0,
        "class/hwmon/hwmon0/name": "k10temp",
        "class/hwmon/hwmon0/temp1_input": 61500,
        "cray/pm_counters/energy": "1000 J 17 us",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    script = (
        "import pathlib, time\n"
        "for step in range(1, 10):\n"
        " time.sleep(0.3 if step == 1 else 0.12)\n"
        " pathlib.Path('class/powercap/intel-rapl:0/energy_uj').write_text(str(step * 1_500_000_000 % 2**32))\n"
        "pathlib.Path('cray/pm_counters/energy').write_text('1250 J 99 us')"
    )
    report, _ = record_program(tmp_path, sys.executable, "-c", script, env={"HPCAUDIT_SYSFS": str(tmp_path)})

    readings = dict(report.sensors.select("name", "value").iter_rows())
    assert readings == {"package-0 (intel-rapl:0)": 13500, "energy": 250, "k10temp (hwmon0)": 61.5}
    assert "13,500 J" in run_hpcaudit("report", tmp_path / "run").stdout


def test_two_threads_on_one_cpu(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    report, _ = record_program(
        tmp_path, "taskset", "-c", cpu, build_program("imbalance.c", "-fopenmp"), env=TWO_THREADS
    )

    assert report.placement["cpus"].to_list() == [[cpu], [cpu]]
    assert report.warnings[0].startswith(f"Oversubscribed: 2 threads share CPU {cpu} ")


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ([[0], [1]], []),
        ([[0, 4], [1, 5]], []),
        ([[0], [4]], ["Shared cores"]),
        ([[0, 1], [0, 1]], ["Unbound"]),
        ([[0, 1], [0], [1]], ["Oversubscribed"]),
        ([[0, 1, 2, 3]], []),
    ],
)
def test_placement_warnings_with_two_hardware_threads_a_core(masks, expected):
    cores = [sorted({cpu % 4 for cpu in mask}) for mask in masks]
    threads = pl.DataFrame({"rank": range(len(masks)), "cpus": masks, "cores": cores})
    warnings = get_placement_warnings(threads.with_columns(host=pl.lit("node"), competes=True, numa_nodes=[0]))

    assert [warning.partition(":")[0] for warning in warnings] == expected
