"""Chrome JSON from torch.profiler and from other producers."""

import gzip
import json
from decimal import Decimal
from functools import partialmethod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.imports import FIXTURES, index_by, load_document, pick_values

from hpcaudit.errors import HpcauditError
from hpcaudit.importers.chrome.scanner import KEY_TABLE, EventField, scan_events
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.recognition import import_file


def create_event(category, name, start_s, duration_s, pid=0, tid=0, **arguments):
    times = {"ts": start_s * 1e6, "dur": duration_s * 1e6}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": arguments}


def write_trace(path, events, **header):
    path.write_text(json.dumps({**header, "traceEvents": events}, indent=1))
    return path


def write_torch_rank(directory, rank, kernel_s, world_size=2, extra_events=()):
    """Both ranks have the same process ID, as on two nodes, and the all-reduce ends at 9.9 s on both."""
    host, stream = {"pid": 4000, "tid": 4000}, {"pid": rank, "tid": 7}
    shape = {"grid": [64, 2, 1], "block": [128, 1, 1], "registers per thread": 32, "device": rank}
    events = [
        create_event("Trace", "PyTorch Profiler (0)", 0, 10, "Spans", "PyTorch Profiler"),
        create_event("user_annotation", "ProfilerStep#3", 0, 9.95, **host),
        create_event("cpu_op", "aten::mm", 0, 0.2, **host),
        create_event("cuda_runtime", "cudaLaunchKernel", 0, 0.1, **host, correlation=1),
        create_event("cuda_runtime", "cudaDeviceSynchronize", 0.2, 9.7, **host, correlation=2),
        create_event("gpu_user_annotation", "ProfilerStep#3", 0, 9.9, **stream),
        create_event("kernel", "sgemm", 0, kernel_s, **stream, correlation=1, **shape),
        create_event("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", kernel_s, 9.9 - kernel_s, **stream),
        create_event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 9.9, 0.05, **stream, bytes=4096),
        *extra_events,
    ]
    header = {"schemaVersion": 1, "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world_size}}
    return write_trace(directory / f"node_{9 - rank}.1700.pt.trace.json", events, **header)


def test_torch_trace_is_one_process():
    document = load_document(FIXTURES / "variants/torch_trace.json")
    assert pick_values(document["run"], "ranks threads elapsed_s complete") == (1, 1, 3, True)
    assert [pick_values(row, "name time_s") for row in document["gpu"]["kernels"]] == [("sgemm", 1.5)]
    assert "load_imbalance" not in index_by(document["findings"], "kind")
    assert document["warnings"] == []


def test_torch_directory_has_one_file_per_rank(tmp_path):
    for rank, kernel_s in enumerate((9, 1)):
        write_torch_rank(tmp_path, rank, kernel_s)
    (tmp_path / "train.log").write_text("epoch 1\n")
    document = load_document(tmp_path)
    gpu, functions = document["gpu"], index_by(document["functions"])
    assert pick_values(document["run"], "ranks elapsed_s complete") == (2, approx(10), True)
    assert pick_values(gpu["efficiency"], "parallel load_balance") == approx((0.5, 5 / 9))
    kernel = index_by(gpu["kernels"])["sgemm"]
    assert pick_values(kernel, "calls time_s grid block registers") == (2, 5, "64x2x1", "128x1x1", 32)
    assert gpu["copy_out_bytes"] == 8192
    assert pick_values(functions["aten::mm"], "self_s total_s calls") == approx((0.1, 0.2, 2))
    assert functions["ProfilerStep*"]["total_s"] == approx(9.95)
    assert pick_values(index_by(gpu["functions"], "function")["aten::mm"], "host_s device_s") == approx((0.1, 5))
    assert document["efficiency"]["parallel"] is document["efficiency"]["mpi"] is None


def test_torch_file_of_one_rank_is_incomplete(tmp_path):
    run = import_file(write_torch_rank(tmp_path, 5, 9, world_size=16))
    assert (run.complete, run.get_table("ranks").collect()["rank"].to_list()) == (False, [5])
    assert "1 of 16 ranks" in run.warnings[0]


def test_torch_helper_threads_give_no_finding(tmp_path):
    backward = create_event("cpu_op", "MmBackward0", 1, 2, pid=4000, tid=4001)
    stray_frame = create_event("python_function", "threading.py(1032): _bootstrap", 0, 10)
    unknown = create_event("mtia_ccp_events", "event_wait", 0, 10, pid=17)
    document = load_document(write_torch_rank(tmp_path, 0, 9, 1, [backward, stray_frame, unknown]))
    assert pick_values(document["run"], "ranks threads") == (1, 2)
    assert "idle_threads" not in index_by(document["findings"] or [], "kind")
    assert "mtia_ccp_events" in document["warnings"][0]


def test_torch_cycles_of_one_rank_are_not_merged(tmp_path):
    write_torch_rank(tmp_path, 0, 9).rename(tmp_path / "first.pt.trace.json")
    write_torch_rank(tmp_path, 0, 9)
    with pytest.raises(HpcauditError, match="not one per rank"):
        import_file(tmp_path)


def test_nccl_kernels_are_communication(tmp_path):
    events = [
        create_event(category, name, 0.1 * step + start_s, duration_s, rank, tid)
        for rank, kernel_s in enumerate((0.09, 0.01))
        for step in range(10)
        for category, name, start_s, duration_s, tid in (
            ("kernel", "stencil", 0, kernel_s, 7),
            ("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", kernel_s, 0.099 - kernel_s, 7),
            ("cuda", "cudaStreamSynchronize", 0, 0.0995, 1),
        )
    ]
    efficiency = load_document(write_trace(tmp_path / "nccl.json", events))["gpu"]["efficiency"]
    assert pick_values(efficiency, "load_balance parallel") == approx((0.556, 0.5), abs=0.001)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([create_event("toplevel", "RunTask", 0, 1)], "web browser"),
        ([create_event("", "main", 0, 1, pid=700), create_event("", "gemm", 0, 1, pid=3)], "unknown producer"),
        ([create_event("", "main", 0, 1), create_event("kernel", "gemm", 0, 1, pid=1)], "unknown producer"),
        (
            [*(create_event("cpu_op", "mm", 0, 1, pid=pid) for pid in (7, 8)), create_event("kernel", "gemm", 0, 1)],
            "merges several",
        ),
    ],
)
def test_processes_are_not_guessed_to_be_ranks(events, cause, tmp_path):
    with pytest.raises(HpcauditError, match=cause):
        import_file(write_trace(tmp_path / "trace.json", events))


def test_array_format_needs_no_closing_bracket(tmp_path):
    (tmp_path / "trace").write_text(
        '[\n{"ph":"B","name":"a\\"}\tb","ts":"1e6","pid":"7","args":{"x":inf,"y":[{"ts":5}]}},\n'
        '{"ph":"b","name":"request","ts":1,"id":3},{"ph":"E","ts":3000000.0,"pid":7},\n'
    )
    document = load_document(tmp_path / "trace")
    assert pick_values(document["functions"][0], "name self_s") == ('a"} b', 2)
    assert document["run"]["complete"]
    assert "asynchronous" in document["warnings"][0]


def test_result_is_independent_of_block_size(monkeypatch):
    expected = load_document(FIXTURES / "apex")
    iter_blocks = InputFile.iter_blocks
    monkeypatch.setattr(InputFile, "iter_blocks", partialmethod(lambda file, size=37: iter_blocks(file, size)))
    monkeypatch.setattr("hpcaudit.importers.chrome.event_store._BATCH_ROWS", 1)
    monkeypatch.setattr("hpcaudit.importers.chrome.nesting._BATCH_ROWS", 2)
    assert load_document(FIXTURES / "apex") == expected


def test_endless_whitespace_is_refused(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(b'{"traceEvents": [') + 1000 * gzip.compress(b"\n" * 2**24, 1))
    with pytest.raises(HpcauditError, match="over 64 MiB"):
        import_file(tmp_path / "trace.gz")


JSON_VALUES = st.recursive(st.none() | st.text() | st.floats(), lambda v: st.lists(v) | st.dictionaries(st.text(), v))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**61), st.sampled_from("fe"), st.text(), JSON_VALUES, st.sampled_from([None, 2]))
def test_scanner_agrees_with_json(time_ns, number_format, name, value, indent):
    event = json.dumps({"ts": 0, "name": name, "other": value, "args": {"dur": value}, "ph": "X"}, indent=indent)
    text = event.replace("0", format(Decimal(time_ns) / 1000, number_format), 1)
    rows = np.zeros((2, len(EventField)), np.int64)
    assert scan_events(np.frombuffer(f"{text}]".encode(), np.uint8), 0, KEY_TABLE, rows) == (len(text), 1, True)
    assert rows[0, [EventField.TIME_NS, EventField.DURATION_NS, EventField.PHASE]].tolist() == [time_ns, -1, ord("X")]
