"""Simulated programs with analytically known results."""

from dataclasses import replace

import numpy as np
import pytest
from support.traces import (
    MS,
    SimulatedOperation,
    make_allreduce,
    make_call,
    make_receive,
    make_send,
    make_work,
    simulate_program,
    skew_clock,
)

from hpcaudit.analysis.trace.analyse import Scenario, TraceAnalysis
from hpcaudit.analysis.trace.replay import Network
from hpcaudit.errors import HpcauditError
from hpcaudit.model.trace import OperationKind


def repeat_steps(ranks, step_count, build_step):
    return [
        [part for step_index in range(step_count) for part in build_step(rank, step_index)] for rank in range(ranks)
    ]


def build_alternating_program():
    def build_step(rank, _):
        return (
            [make_receive(0), make_work("second", 10 * MS), make_send(0)]
            if rank
            else [make_work("first", 10 * MS), make_send(1), make_receive(1)]
        )

    return repeat_steps(2, 10, build_step)


def build_imbalanced_program(late_rank=lambda step_index: 2):
    def build_step(rank, step_index):
        return [
            make_work("extra", 10 * MS * (rank == late_rank(step_index))),
            make_work("common", 30 * MS),
            make_allreduce(),
        ]

    return repeat_steps(4, 12, build_step)


def test_ranks_taking_turns_are_serialised():
    result = TraceAnalysis(simulate_program(build_alternating_program(), latency_ns=MS)).compute_result()
    assert result.serialisation == 0.5
    assert result.transfer == pytest.approx(10 / 11)
    assert {(wait.kind, wait.caused_by, wait.caused_by_rank) for wait in result.waits} == {
        ("late_sender", "first", 0),
        ("late_sender", "second", 1),
        ("late_sender", "MPI_Recv", 1),  # The latency of the message that it receives first.
    }


@pytest.mark.parametrize("late_rank", [lambda step_index: 2, lambda step_index: step_index % 4])
def test_the_cause_is_the_excess_function_and_not_the_last_one(late_rank):
    result = TraceAnalysis(simulate_program(build_imbalanced_program(late_rank))).compute_result()
    [wait] = result.waits
    assert (wait.kind, wait.caused_by, wait.basis) == ("collective", "extra", "samples")
    assert wait.time_s == pytest.approx(0.120 * 3 / 4)
    assert {entry.name: entry.share for entry in result.critical_path.functions} == {"common": 0.75, "extra": 0.25}


def test_pipeline_waits_are_attributed_to_the_slow_first_stage():
    def build_step(rank, _):
        before = [make_receive(rank - 1), make_work("forward", 2 * MS)] if rank else [make_work("produce", 10 * MS)]
        return before + [make_send(rank + 1)] * (rank < 4)

    result = TraceAnalysis(simulate_program(repeat_steps(5, 50, build_step))).compute_result()
    assert (result.waits[0].caused_by, result.waits[0].caused_by_rank) == ("produce", 0)
    assert result.wait_caused_by_rank_s[0] > 0.98 * sum(wait.time_s for wait in result.waits)


def test_a_late_receiver():
    def build_step(rank, _):
        return (
            [make_work("delay", 10 * MS), make_receive(0)] if rank else [make_send(1, OperationKind.SYNCHRONOUS_SEND)]
        )

    [wait] = TraceAnalysis(simulate_program(repeat_steps(2, 10, build_step))).compute_result().waits
    assert (wait.kind, wait.call, wait.caused_by) == ("late_receiver", "MPI_Ssend", "delay")
    assert wait.time_s == pytest.approx(0.05)


def test_without_samples_the_late_call_site_is_named_and_marked():
    trace = simulate_program(build_imbalanced_program())
    trace.samples = trace.samples[:0]
    [wait] = TraceAnalysis(trace).compute_result().waits
    assert (wait.caused_by, wait.basis) == ("main", "call_site")


@pytest.mark.parametrize(
    ("scenario", "step_ms"),
    [
        (Scenario("", speedups=(("extra", 2),)), 35),
        (Scenario("", speedups=(("extra", 2), ("common", 3))), 15),
        (Scenario("", balanced=("extra",)), 32.5),
        (Scenario("", Network(1e-3, 8e3)), 40 + 2 + 1),
    ],
)
def test_what_if(scenario, step_ms):
    assert TraceAnalysis(simulate_program(build_imbalanced_program())).predict_scenario(
        scenario
    ).time_s == pytest.approx(12 * step_ms / 1e3)


def test_a_misspelt_function_gets_a_suggestion():
    with pytest.raises(HpcauditError, match="Did you mean extra"):
        TraceAnalysis(simulate_program(build_imbalanced_program())).predict_scenario(Scenario("", balanced=("extar",)))


@pytest.mark.parametrize("program", [build_alternating_program, build_imbalanced_program])
@pytest.mark.parametrize("declared", [True, False])
def test_offset_and_drift_are_recovered_within_the_stated_error(program, declared):
    trace = simulate_program(program(), latency_ns=2000)
    true_ns = trace.calls["end_ns"].copy()
    skew_clock(trace, 1, lambda time_ns: 50 * MS + time_ns * (1 + 80e-6), declared)
    clocks = TraceAnalysis(trace).alignment
    assert np.abs(trace.calls["end_ns"] - true_ns).max() / 1e9 <= clocks.error_s + 3e-9
    if program is build_alternating_program:
        assert clocks.error_s == pytest.approx(2e-6, rel=0.01)
        assert clocks.largest_drift_ppm == pytest.approx(80, abs=1)


def test_one_way_traffic_cannot_align_clocks_and_says_so():
    trace = simulate_program([[make_work("a", MS), make_send(1)], [make_receive(0)]])
    skew_clock(trace, 1, lambda time_ns: time_ns - 50 * MS)
    result = TraceAnalysis(trace).compute_result()
    assert result.clocks.error_s is None
    assert "could not be aligned" in result.warnings[0]


def test_unmatched_messages_are_counted():
    cancelled = make_call("MPI_Irecv", [SimulatedOperation(OperationKind.CANCELLED, 0)])
    result = TraceAnalysis(
        simulate_program(
            [[make_send(1), make_send(1), make_send(1, tag=7)], [cancelled, make_receive(0), make_work("a", 9)]]
        )
    ).compute_result()
    assert (result.messages, result.unmatched_sends, result.unmatched_receives) == (1, 2, 0)
    assert "2 unmatched" in result.warnings[0]


def test_a_program_without_mpi():
    result = TraceAnalysis(simulate_program([[make_work("alone", 5 * MS)]])).compute_result()
    assert (result.calls, result.waits, result.critical_path.functions[0].name) == (0, [], "alone")


def test_a_rank_that_is_late_because_of_mpi_itself():
    def build_step(rank, _):
        return [make_work("common", 3 * MS), *[make_call("MPI_Put")] * (4 * rank), make_allreduce()]

    [wait] = TraceAnalysis(simulate_program(repeat_steps(2, 10, build_step), overhead_ns=MS)).compute_result().waits
    assert (wait.caused_by, wait.basis, wait.time_s) == ("MPI_Put", "timed", pytest.approx(0.02))


@pytest.mark.parametrize("synchronisation", ["collective", "exchange"])
def test_constant_lateness_is_not_mistaken_for_a_clock_offset(synchronisation):
    def build_step(rank, step_index):
        exchange = make_call(
            "MPI_Sendrecv",
            [SimulatedOperation(OperationKind.SEND, 1 - rank), SimulatedOperation(OperationKind.RECEIVE, 1 - rank)],
        )
        return [
            make_work("extra", rank * (5 + step_index / 10) * MS),
            make_allreduce() if synchronisation == "collective" else exchange,
        ]

    trace = simulate_program(repeat_steps(2, 40, build_step), latency_ns=2000, overhead_ns=500)
    true_ns = trace.calls["end_ns"].copy()
    skew_clock(trace, 1, lambda time_ns: -50 * MS + time_ns * (1 - 60e-6))
    clocks = TraceAnalysis(trace).alignment
    assert np.abs(trace.calls["end_ns"] - true_ns).max() / 1e9 < min(clocks.error_s, 5e-6)
    assert clocks.largest_drift_ppm == pytest.approx(60, abs=2)


def test_one_late_rank_among_several_on_a_host_does_not_move_its_clock():
    trace = simulate_program(build_imbalanced_program(lambda step_index: 1), latency_ns=2000, overhead_ns=500)
    true_ns = trace.calls["end_ns"].copy()
    for rank in (2, 3):
        skew_clock(trace, rank, lambda time_ns: time_ns + 50 * MS)
    trace.streams[3] = replace(trace.streams[3], clock=2)
    TraceAnalysis(trace)
    assert np.abs(trace.calls["end_ns"] - true_ns).max() < 5000
