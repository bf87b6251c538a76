"""Real MPI programs. Expected results are computed from the intervals that each program reports it achieved."""

from collections import namedtuple

import pytest
from support.cli import run_hpcaudit as run_hpcaudit
from support.hosts import create_two_hosts
from support.programs import OPEN_MPI, build_program
from support.traces import MS, make_allreduce, make_receive, make_send, make_work, simulate_program

import hpcaudit
from hpcaudit.analysis.trace.analyse import Scenario
from hpcaudit.analysis.trace.replay import IDEAL_NETWORK
from hpcaudit.model.trace import OperationKind

Interval = namedtuple("Interval", "name start_ms duration_ms")


def parse_intervals(output):
    intervals = [[], []]
    for rank, name, start_ms, end_ms in map(str.split, output.splitlines()):
        intervals[int(rank)].append(Interval(name, float(start_ms), float(end_ms) - float(start_ms)))
    return intervals


def simulate_ideal_s(intervals, change_duration=lambda interval: interval.duration_ms):
    """The run time on an ideal network, if all ranks left MPI_Init together."""

    def build_step(interval, peer):
        calls = {
            "MPI_Send": make_send(peer),
            "MPI_Ssend": make_send(peer, OperationKind.SYNCHRONOUS_SEND),
            "MPI_Recv": make_receive(peer),
            "MPI_Allreduce": make_allreduce(),
        }
        return calls.get(interval.name) or make_work(interval.name, change_duration(interval) * MS)

    program = [[build_step(interval, 1 - rank) for interval in intervals[rank]] for rank in (0, 1)]
    return max(stream.end_ns for stream in simulate_program(program).streams) / 1e9


def compute_useful_s(intervals):
    return max(sum(step.duration_ms for step in steps if not step.name.startswith("MPI")) for steps in intervals) / 1e3


def compute_mean_wait_s(intervals):
    """In every pattern, the n-th call of one rank is the partner of the n-th call of the other."""
    calls = ([step for step in steps if step.name.startswith("MPI")] for steps in intervals)
    pairs = (sorted(pair, key=lambda call: call.start_ms) for pair in zip(*calls, strict=True))
    return sum(late.start_ms - early.start_ms for early, late in pairs if early.name != "MPI_Send") / 2 / 1e3


def get_start_skew_s(intervals):
    """How much later one rank left MPI_Init than the other. Replay keeps this, and the simulation does not."""
    return abs(intervals[0][0].start_ms - intervals[1][0].start_ms) / 1e3


@pytest.mark.parametrize(
    ("arguments", "kind", "causes"),
    [
        (("turns", 6, 30), "late_sender", {"first", "second"}),
        (("pipeline", 3, 100), "late_sender", {"first"}),
        (("late_receiver", 8, 40), "late_receiver", {"uneven_work"}),
        (("imbalance", 5, 40), "collective", {"uneven_work"}),
        (("sleeper", 5, 40), "collective", {"sleep_ms"}),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_wait_patterns(record, arguments, kind, causes):
    run_directory, output = record("patterns", *arguments)
    trace, intervals = hpcaudit.load(run_directory).trace, parse_intervals(output)
    ideal_s = simulate_ideal_s(intervals)

    assert 0.97 * ideal_s < trace.ideal_s < 1.03 * ideal_s + get_start_skew_s(intervals)
    assert trace.serialisation * trace.ideal_s == pytest.approx(compute_useful_s(intervals), rel=0.03)
    assert sum(wait.time_s for wait in trace.waits) == pytest.approx(compute_mean_wait_s(intervals), abs=0.03 * ideal_s)
    # A rank that is preempted inside MPI causes waits too, with the basis "timed".
    top_waits = [wait for wait in trace.waits if wait.basis == "samples"][: len(causes)]
    assert {(wait.kind, wait.caused_by) for wait in top_waits} == {(kind, function) for function in causes}


def test_a_loop_of_polls_is_one_call_that_waited(record):
    report = hpcaudit.load(record("patterns", "polling", 5, 60)[0])
    [polls] = report.mpi_sites.filter(call="MPI_Test").to_dicts()
    wait = report.trace.waits[0]
    assert (report.trace.calls, polls["calls"] > 1000) == (15, True)
    assert (wait.kind, wait.call, wait.caused_by) == ("late_sender", "MPI_Test", "uneven_work")
    # The time after the send, which preemption can lengthen, is part of the call but not of the wait.
    assert 0.5 * polls["time_s"] < sum(wait.time_s for wait in report.trace.waits) <= 1.001 * polls["time_s"]


def test_what_if_agrees_with_simulating_the_change(record):
    run_directory, output = record("patterns", "imbalance", 10, 40)
    intervals = parse_intervals(output)
    mean_ms = sum(step.duration_ms for steps in intervals for step in steps if step.name == "uneven_work") / 20
    changes = {
        Scenario("", IDEAL_NETWORK, speedups=(("main", 2),)): lambda step: step.duration_ms / 2,
        Scenario("", IDEAL_NETWORK, balanced=("uneven_work",)): (
            lambda step: mean_ms if step.name == "uneven_work" else step.duration_ms
        ),
    }
    predictions = hpcaudit.load(run_directory, what_if=list(changes)).trace.what_if
    for prediction, change_duration in zip(predictions, changes.values(), strict=True):
        assert prediction.time_s == pytest.approx(simulate_ideal_s(intervals, change_duration), rel=0.1)


def test_two_hosts_with_skewed_clocks_are_aligned_within_the_reported_error(tmp_path):
    skew_library = build_program("../trace/programs/wrong_clock.c", "-shared", "-fPIC")
    program = ["sh", "-c", f'[ $(hostname) = far ] && LD_PRELOAD=$LD_PRELOAD:{skew_library}; exec "$@"', "sh"]
    program += [build_program("../trace/programs/patterns.c", mpi=OPEN_MPI), "turns", 150, 2]
    with create_two_hosts(tmp_path) as hosts:
        run_hpcaudit(
            "run", "--quiet", "--trace", "-o", tmp_path / "run", "--", *hosts.build_launch_command(OPEN_MPI, *program)
        )

    report = hpcaudit.load(tmp_path / "run")
    trace, clocks = report.trace, report.trace.clocks
    assert (report.run.nodes, clocks.clocks, trace.messages, trace.warnings) == (2, 2, 300, [])
    assert 0 < clocks.error_s < 0.01
    assert clocks.largest_offset_s == pytest.approx(0.05, abs=0.001 + clocks.error_s)
    # An error at each end of the window, in opposite directions, changes the slope by this much.
    max_drift_error_ppm = 2e6 * clocks.error_s / (trace.end_s - trace.begin_s)
    assert clocks.largest_drift_ppm == pytest.approx(200, abs=max(50, max_drift_error_ppm))
