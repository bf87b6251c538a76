"""NCCL on two ranks of the mock, whose link moves 10 bytes per nanosecond."""

import enum
import json

import polars as pl
import pytest
from support.cuda import SOURCES

from hpcaudit import load
from hpcaudit.report.renderers.json.report import render_json

SOURCE_LINES = (SOURCES / "programs" / "scenarios.cu").read_text().splitlines()
Pattern = enum.IntEnum("Pattern", "IMBALANCED ALTERNATING SLOW_HOST EXPOSED OVERLAPPED MIXED MANY_CALLS", start=0)
STEPS, MESSAGE_BYTES, LINK_BYTES_PER_S = 20, 10**6, 1e10
TRANSFER_S = MESSAGE_BYTES / LINK_BYTES_PER_S


@pytest.fixture(scope="module")
def run_nccl(record, hybrid):
    def run_pattern(pattern, steps=STEPS, **options):
        launcher = ("mpiexec.mpich", "-n", 2)
        directory, output = record("nccl", int(pattern), steps, program=hybrid, before=launcher, **options)
        return load(directory, focus="loop"), output

    return run_pattern


def get_gpu_findings(report):
    return {finding.kind: finding for finding in report.findings if finding.kind.startswith("gpu_")}


def test_waiting_in_a_collective_is_imbalance_and_not_compute(run_nccl):
    report, output = run_nccl(Pattern.IMBALANCED, env={"NCCL_PROFILER_PLUGIN": "site_plugin"})
    gpu = json.loads(render_json(report))["gpu"]
    (collective,) = gpu["collectives"]
    findings = get_gpu_findings(report)

    assert "plugin site_plugin" in output
    assert [warning for warning in report.warnings if not warning.startswith("Unbound")] == []
    assert gpu["efficiency"]["load_balance"] == pytest.approx(5 / 9)
    assert (collective["name"], collective["calls"], collective["bytes"]) == ("AllReduce", 40, 40 * MESSAGE_BYTES)
    assert (collective["function"], collective["is_wait_estimate"]) == ("reduce_gradients", False)
    assert "ncclAllReduce" in SOURCE_LINES[collective["line"] - 1]
    assert collective["time_s"] - collective["wait_s"] == pytest.approx(STEPS * TRANSFER_S)
    assert collective["bus_bytes_per_s"] == pytest.approx(LINK_BYTES_PER_S)
    assert "gpu_exposed_communication" not in findings
    assert findings["gpu_load_imbalance"].function == "launch_hold"
    assert findings["gpu_load_imbalance"].gain_s == pytest.approx(STEPS * 0.004)


def test_the_wait_is_found_when_the_slowest_rank_alternates(run_nccl):
    gpu = run_nccl(Pattern.ALTERNATING)[0].gpu
    time_s, wait_s = gpu.collectives.select("time_s", "wait_s").row(0)

    assert gpu.efficiency.load_balance == pytest.approx(1)
    assert time_s - wait_s == pytest.approx(STEPS * TRANSFER_S)


def test_a_long_run_estimates_the_wait_from_a_bounded_sample(run_nccl):
    report, _ = run_nccl(Pattern.MANY_CALLS, 5000)
    collective = report.gpu.collectives.row(0, named=True)

    assert (collective["calls"], collective["is_wait_estimate"]) == (10_000, True)
    assert collective["time_s"] - collective["wait_s"] == pytest.approx(5000 * TRANSFER_S / 10)


def test_a_slow_host_is_blamed_although_the_other_gpu_spins(run_nccl):
    finding = get_gpu_findings(run_nccl(Pattern.SLOW_HOST)[0])["gpu_idle"]
    assert finding.function == "host_work"
    assert finding.evidence[0].startswith("The GPU of rank 0 is idle")


def test_communication_without_overlap_is_found_but_not_on_a_second_stream(run_nccl):
    exposed, overlapped = (run_nccl(pattern)[0] for pattern in (Pattern.EXPOSED, Pattern.OVERLAPPED))
    finding = get_gpu_findings(exposed)["gpu_exposed_communication"]

    assert (finding.function, finding.gain_s) == ("reduce_gradients", pytest.approx(STEPS * 0.004))
    assert overlapped.gpu.devices["kernel_s"].to_list() == pytest.approx([STEPS * 0.005] * 2)
    assert getattr(get_gpu_findings(overlapped).get("gpu_exposed_communication"), "gain_s", 0) < finding.gain_s / 2


def test_operations_behind_generic_kernels_and_in_groups_are_named(run_nccl):
    report, _ = run_nccl(Pattern.MIXED)
    collectives = report.gpu.collectives.sort("name")

    assert collectives.select("name", "function", "calls", "bytes", pl.col("wait_s").is_null()).rows() == [
        ("AllGather", "exchange_rows", 40, 40 * MESSAGE_BYTES, False),
        ("AllReduce", "reduce_gradients", 40, 40 * MESSAGE_BYTES, False),
        ("SendRecv", "exchange_rows", 40, 40 * MESSAGE_BYTES, True),
    ]
    assert collectives["bus_bytes_per_s"][:2].to_list() == pytest.approx([LINK_BYTES_PER_S] * 2)


@pytest.mark.parametrize("fault", ["nccl_future", "nccl_without_nvtx"])
def test_without_known_payloads_only_the_bytes_are_missing(run_nccl, fault):
    report, output = run_nccl(Pattern.IMBALANCED, fault=fault)
    collective = report.gpu.collectives.row(0, named=True)

    assert (output.count("done"), report.gpu.efficiency.load_balance) == (2, pytest.approx(5 / 9))
    assert (collective["name"], collective["bytes"], collective["bus_bytes_per_s"]) == ("AllReduce", None, None)
    assert collective["time_s"] - collective["wait_s"] == pytest.approx(STEPS * TRANSFER_S)
