"""Each kernel against a reference implementation, on random programs."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.traces import (
    SimulatedOperation,
    generate_programs,
    list_awaited_operations,
    list_operations,
    make_call,
    make_work,
    simulate_program,
    skew_clock,
)

from hpcaudit.analysis.trace.analyse import Scenario, TraceAnalysis
from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.matching import match_operations
from hpcaudit.model.trace import NONE, SKIPPED_MESSAGES, OperationKind
from hpcaudit.model.trace_scratch import ScratchAllocator


def get_duration_ns(trace):
    return max(stream.end_ns for stream in trace.streams)


def compute_reference_waits(program, trace):
    """For each call that waited: how long, and the operation that it waited for."""
    waits = {}
    for op in list_operations(program):
        for other in list_awaited_operations(op):
            row = trace.call_offsets[op.rank] + op.completed
            waited_ns = other.start_ns - trace.calls[row]["start_ns"]
            if waited_ns > waits.get(row, (0,))[0]:
                waits[row] = (waited_ns, other)
    return waits


@given(generate_programs())
def test_matching(program):
    trace, ops = simulate_program(program), list_operations(program)
    partners = match_operations(trace, ChunkIndex(trace)).links["partner"]
    for row, op in enumerate(ops):
        if op.kind >= OperationKind.BARRIER:
            members = [
                other
                for index, other in enumerate(ops)
                if other.kind >= OperationKind.BARRIER and partners[index] == partners[row]
            ]
            assert members == op.partners
        else:
            assert partners[row] == (ops.index(op.partners[0]) if op.partners else NONE)


@given(st.integers(0, 6), st.integers(0, 6))
def test_matching_when_the_ranks_lack_different_amounts_of_their_start(lost_sends, lost_receives):
    sends = [make_call("MPI_Send", [SimulatedOperation(OperationKind.SEND, 1)]) for _ in range(lost_sends, 9)]
    receives = [make_call("MPI_Recv", [SimulatedOperation(OperationKind.RECEIVE, 0)]) for _ in range(lost_receives, 9)]
    trace = simulate_program([sends, receives])
    trace.skipped_messages = np.array([(0, 0, 1, 0, lost_sends - lost_receives)], SKIPPED_MESSAGES)
    partners = match_operations(trace, ChunkIndex(trace)).links["partner"][: len(sends)]
    expected = [len(sends) + n - lost_receives if n >= lost_receives else NONE for n in range(lost_sends, 9)]
    assert partners.tolist() == expected


def test_matching_with_a_tag_for_every_message():
    count = 20_000
    sends = make_call("MPI_Startall", [SimulatedOperation(OperationKind.SEND, 1, tag) for tag in range(count)])
    receives = make_call(
        "MPI_Startall", [SimulatedOperation(OperationKind.RECEIVE, 0, tag) for tag in reversed(range(count))]
    )
    trace = simulate_program([[sends], [receives]])
    assert match_operations(trace, ChunkIndex(trace)).links["partner"].tolist() == list(reversed(range(2 * count)))


@given(generate_programs())
def test_waits(program):
    trace = simulate_program(program, overhead_ns=700)
    expected, actual = Counter(), Counter()
    for row, (waited_ns, _) in compute_reference_waits(program, trace).items():
        expected[trace.sites[trace.calls[row]["site"]].call] += waited_ns / len(program) / 1e9
    result = TraceAnalysis(trace).compute_result()
    for wait in result.waits:
        actual[wait.call] += wait.time_s
    assert dict(actual) == pytest.approx(dict(expected))
    assert sum(result.wait_caused_by_rank_s.values()) == pytest.approx(expected.total())
    assert (result.unmatched_sends, result.unmatched_receives, result.warnings) == (0, 0, [])


@given(generate_programs())
def test_critical_path(program):
    trace = simulate_program(program, overhead_ns=700)
    waits, expected = compute_reference_waits(program, trace), Counter()
    rank = max(range(len(program)), key=lambda rank: trace.streams[rank].end_ns)
    now_ns, row = get_duration_ns(trace), trace.call_offsets[rank + 1] - 1
    while row >= trace.call_offsets[rank]:
        if row in waits:
            late = waits[row][1]
            expected[rank] += (now_ns - late.start_ns) / 1e9
            rank, now_ns, row = late.rank, late.start_ns, trace.call_offsets[late.rank] + late.posted
        row -= 1
    expected[rank] += now_ns / 1e9
    path = TraceAnalysis(trace).compute_result().critical_path
    assert path.rank_s == pytest.approx(dict(expected))
    assert sum(function.time_s for function in path.functions) == pytest.approx(get_duration_ns(trace) / 1e9)


@given(generate_programs())
def test_ideal_replay_equals_simulation_without_latency(program):
    ideal_ns = get_duration_ns(simulate_program(program))
    assert TraceAnalysis(simulate_program(program, 3000, 700)).compute_result().ideal_s == ideal_ns / 1e9


@given(generate_programs())
def test_replay_without_changes_gives_the_measured_time(program):
    trace = simulate_program(program, 3000, 700)
    assert TraceAnalysis(trace).predict_scenario(Scenario("unchanged")).time_s == get_duration_ns(trace) / 1e9


@given(generate_programs())
def test_faster_computation_is_predicted(program):
    def scale_work(factor):
        return [
            [make_work(step[1], step[2] * factor) if step[0] == "work" else step for step in steps] for steps in program
        ]

    expected_ns = get_duration_ns(simulate_program(scale_work(1), overhead_ns=700))
    analysis = TraceAnalysis(simulate_program(scale_work(4), overhead_ns=700, sample_ns=200_000))
    assert analysis.predict_scenario(Scenario("", speedups=(("main", 4),))).time_s == pytest.approx(
        expected_ns / 1e9, abs=2e-8
    )


@given(generate_programs(), st.integers(-(10**9), 10**9), st.integers(-200, 200), st.integers(0, 30_000), st.booleans())
def test_no_message_arrives_before_it_was_sent(program, offset_ns, ppm, wander_ns, declared):
    trace = simulate_program(program, 3000, 700)
    skew_clock(trace, 1, lambda t: offset_ns + t * (1 + ppm / 1e6) + wander_ns * np.sin(t / 1e6), declared)
    TraceAnalysis(trace)
    for op in list_operations(program):
        for other in list_awaited_operations(op):
            cause = trace.calls[trace.call_offsets[other.rank] + other.posted]
            assert cause["start_ns"] <= trace.calls[trace.call_offsets[op.rank] + op.completed]["end_ns"]
    for rank in range(len(program)):
        rank_calls = trace.calls[trace.calls["stream"] == rank]
        assert np.all(np.diff(np.column_stack([rank_calls["start_ns"], rank_calls["end_ns"]]).ravel()) >= 0)


@given(generate_programs(), st.randoms())
def test_a_corrupt_trace_never_deadlocks(program, random):
    """Shuffled tags and peers make cycles and unmatched messages; equal times hide them from the clocks."""
    trace = simulate_program(program)
    messages = np.flatnonzero(trace.operations["kind"] < OperationKind.BARRIER)
    for row in messages:
        trace.operations[row]["peer"], trace.operations[row]["tag"] = random.randrange(len(program)), 0
        trace.operations[row]["kind"] = random.choice([OperationKind.SYNCHRONOUS_SEND, OperationKind.RECEIVE])
    if random.random() < 0.5:
        trace.calls["start_ns"] = trace.calls["end_ns"] = 1
    result = TraceAnalysis(trace).compute_result()
    assert 2 * result.messages + result.unmatched_sends + result.unmatched_receives == len(messages)


@given(generate_programs())
def test_results_do_not_depend_on_chunk_size_or_spilling(program):
    spilled, in_memory = (
        simulate_program(program, 3000, 700),
        simulate_program(program, 3000, 700, rows_per_chunk=10**6),
    )
    spilled.scratch = ScratchAllocator(memory_bytes=0, rows_per_chunk=3)
    first, second = TraceAnalysis(spilled).compute_result(), TraceAnalysis(in_memory).compute_result()
    assert (first.ideal_s, first.critical_path) == (second.ideal_s, second.critical_path)
    assert first.wait_caused_by_rank_s == pytest.approx(second.wait_caused_by_rank_s)
