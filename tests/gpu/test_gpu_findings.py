"""Each injected inefficiency is found at its source line, and the fixed variant has no GPU finding."""

from dataclasses import replace

import pytest
from support.cuda import SOURCES

from hpcaudit import load
from hpcaudit.report.findings import describe_verdict

SOURCE_LINES = (SOURCES / "programs" / "scenarios.cu").read_text().splitlines()
PINNED_UPLOAD_S = (8 << 20) / 10e9


def load_gpu_findings(directory, **options):
    return {finding.kind: finding for finding in load(directory, **options).findings if finding.kind.startswith("gpu_")}


def find_in_loop(record, *arguments):
    """The focus leaves out the start of the process, whose length depends on the machine's load."""
    return load_gpu_findings(record(*arguments, fault="slow_launches")[0], focus="loop")


@pytest.mark.parametrize(
    ("scenario", "kind", "function", "code"),
    [
        ("idle", "gpu_idle", "host_work", "for ("),
        ("tiny", "gpu_tiny_kernels", "launch_hold", "hold<<<"),
        ("allocating", "gpu_allocation_in_loop", "allocate_scratch", "cudaMalloc"),
        ("copies", "gpu_pageable_copies", "upload", "cudaMemcpy"),
        ("small_grid", "gpu_small_grid", "launch_shape", "hold<<<"),
        ("low_occupancy", "gpu_low_occupancy", "launch_shape", "hold<<<"),
    ],
)
def test_an_inefficiency_is_found_but_not_in_the_fixed_variant(record, scenario, kind, function, code):
    finding = find_in_loop(record, scenario)[kind]

    assert finding.function == function
    assert code in SOURCE_LINES[finding.line - 1]
    assert find_in_loop(record, scenario, 1) == {}


def test_unified_memory_migrations_are_counted_and_found(record):
    report, fixed = (load(record("managed", is_fixed)[0]) for is_fixed in (0, 1))
    (finding,) = [finding for finding in report.findings if finding.kind == "gpu_page_migrations"]

    assert report.gpu.migrations.select("direction", "calls", "bytes").rows() == [
        ("in", 20, 160 << 20),
        ("out", 19, 152 << 20),
    ]
    assert (report.gpu.copy_in_bytes, report.gpu.copies.height) == (0, 0)
    assert "cudaMallocManaged" in SOURCE_LINES[finding.line - 1]
    assert finding.gain_s == pytest.approx(37 * PINNED_UPLOAD_S, rel=0.001)
    assert fixed.gpu.migrations["calls"].to_list() == [1]
    assert "gpu_page_migrations" not in [finding.kind for finding in fixed.findings]


def test_the_start_of_the_driver_is_not_the_hosts_own_work(record):
    report = load(record("idle", 1, fault="slow_start")[0])

    assert report.gpu.efficiency.orchestration < 0.5
    assert report.groups.filter(group="CUDA")["self_s"].item() > 0.4, "0.4 s of CPU time, then a wait of 0.3 s"
    assert "gpu_idle" not in [finding.kind for finding in report.findings]


def test_a_copy_bound_region_is_named_and_pinning_is_counted_once(record):
    pinned, pageable = (load_gpu_findings(record("copies", 0, is_pinned)[0]) for is_pinned in (1, 0))

    assert "gpu_pageable_copies" not in pinned
    assert (pinned["gpu_copy_bound"].function, pinned["gpu_copy_bound"].text[-15:]) == ("upload", "the region loop")
    for finding in (pinned["gpu_copy_bound"], pageable["gpu_copy_bound"], pageable["gpu_pageable_copies"]):
        assert finding.gain_s == pytest.approx(200 * PINNED_UPLOAD_S, rel=0.001)


def test_ranks_on_one_device_get_a_finding_that_names_the_unused_one(record, hybrid, jacobi_report):
    def run_two_ranks(**variables):
        options = {
            "program": hybrid,
            "before": ("mpiexec.mpich", "-n", 2),
            "env": {"OMP_NUM_THREADS": "1", **variables},
        }
        return load_gpu_findings(record("jacobi", 50, 1, **options)[0])

    shared, unused = run_two_ranks()["gpu_shared_device"].evidence
    assert "ranks 0-1 keep one GPU busy" in shared
    assert "1 other GPU" in unused
    assert "gpu_shared_device" not in run_two_ranks(CUDA_VISIBLE_DEVICES="0")
    assert "gpu_shared_device" not in [finding.kind for finding in jacobi_report.findings]


@pytest.mark.parametrize(("busy", "expected"), [(0.95, "Nothing significant"), (0.4, "GPU efficiency is only 40%")])
def test_the_verdict_goes_by_the_gpu_and_not_by_the_waiting_host(streams_report, busy, expected):
    gpu = replace(streams_report.gpu, efficiency=replace(streams_report.gpu.efficiency, parallel=busy))
    host = replace(streams_report.efficiency, parallel=0.02)
    assert describe_verdict(replace(streams_report, gpu=gpu, efficiency=host, findings=[])).startswith(expected)
