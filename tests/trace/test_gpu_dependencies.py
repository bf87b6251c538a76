"""The critical path, wait causes, idle time and replay of simulated GPU programs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gpu_simulation import NCCL_KERNEL, GpuSimulation

from hpcaudit.analysis.trace.analyse import Scenario, TraceAnalysis
from hpcaudit.analysis.trace.replay import IDEAL_NETWORK
from hpcaudit.errors import HpcauditError

STEP_COUNT = 10
durations_ms = st.tuples(st.integers(1, 20), st.integers(1, 20)).map(lambda pair: np.array(pair) / 5)
queues, events = st.integers(1, 3), st.integers(1, 2)
steps = st.one_of(
    st.tuples(st.just("launch"), st.sampled_from(["first", "second"]), durations_ms, queues),
    st.tuples(st.just("launch"), st.just("first"), durations_ms, queues),
    st.tuples(st.just("launch"), st.just(NCCL_KERNEL), st.just(0.1), st.just(1)),
    st.tuples(st.just("compute"), st.just("prepare"), durations_ms),
    st.tuples(st.just("copy_to_host"), durations_ms, queues),
    st.tuples(st.sampled_from(["record_event", "wait_for_event"]), events, queues),
    st.tuples(st.just("synchronise_event"), events),
    st.tuples(st.just("synchronise_stream"), queues),
    st.tuples(st.sampled_from(["synchronise_device", "allreduce_with_mpi"])),
)
programs = st.lists(steps, max_size=25).map(lambda program: [("launch", "first", 1), *program, ("synchronise_device",)])


def simulate(program, **options):
    simulation = GpuSimulation(**options)
    for method, *arguments in program:
        getattr(simulation, method)(*arguments)
    return simulation


def analyse(step, **options):
    return TraceAnalysis(simulate(step * STEP_COUNT, **options).build_trace())


def predict_s(analysis, name, factor):
    return analysis.predict_scenario(Scenario("", speedups=((name, factor),))).time_s


def get_step_times_ms(rows, get_key):
    """The rows that are more than the overhead of calls."""
    return {get_key(row): row.time_s * 1000 / STEP_COUNT for row in rows if row.time_s > STEP_COUNT * 50e-6}


@given(programs, st.sampled_from([0.25, 1, 4]))
def test_a_faster_kernel_is_predicted_exactly(program, factor):
    analysis = TraceAnalysis(simulate(program, rank_count=2).build_trace())
    expected_ns = simulate(program, rank_count=2, speedups={"first": factor}).now_ns.max()
    # An operation that happens to start just after an unrelated one ends may be taken to depend on it.
    assert predict_s(analysis, "first", factor) == pytest.approx(expected_ns / 1e9, abs=50e-6)


@given(programs, st.booleans())
def test_the_results_account_for_all_time(program, records_orderings):
    simulation = simulate(program, rank_count=2, records_orderings=records_orderings)
    trace = simulation.build_trace()
    busy_ns = 0
    for rank in (0, 1):
        work = np.sort(trace.gpu.operations[trace.gpu.operations["stream"] == rank], order="start_ns")
        covered_until_ns = np.maximum.accumulate(np.r_[0, work["end_ns"]])[:-1]
        busy_ns += (work["end_ns"] - np.maximum(work["start_ns"], covered_until_ns)).clip(0).sum()
    result = TraceAnalysis(trace).compute_result([Scenario("unchanged")])

    assert result.what_if[0].time_s == result.critical_path.length_s == simulation.now_ns.max() / 1e9
    assert sum(cause.time_s for cause in result.gpu_idle) == pytest.approx((simulation.now_ns.sum() - busy_ns) / 2e9)
    assert result.warnings == []


@given(programs, st.randoms())
def test_corrupt_timestamps_never_hang_the_analysis(program, random):
    trace = simulate(program, rank_count=2).build_trace()
    for operation in trace.gpu.operations:
        operation["launch_ns"] = random.choice(trace.spans["start_ns"])
    assert TraceAnalysis(trace).compute_result().critical_path.length_s > 0


@pytest.mark.parametrize("wait", [("synchronise_device",), ("synchronise_stream",), ("poll_stream",)])
@pytest.mark.parametrize("records_orderings", [True, False])
def test_the_host_and_the_gpu_take_turns(wait, records_orderings):
    step = [("compute", "prepare", 1), ("launch", "first", 2), ("launch", "second", 0.5), wait]
    analysis = analyse(step, records_orderings=records_orderings)
    result = analysis.compute_result()

    path_ms = get_step_times_ms(result.critical_path.functions, lambda entry: (entry.name, entry.is_on_gpu))
    assert path_ms == pytest.approx({("first", True): 2, ("prepare", False): 1, ("second", True): 0.5}, abs=0.01)
    waits_ms = get_step_times_ms(result.waits, lambda wait: (wait.kind, wait.caused_by, wait.basis))
    assert waits_ms == pytest.approx({("gpu", "first", "timed"): 2, ("gpu", "second", "timed"): 0.5}, abs=0.01)
    idle_ms = get_step_times_ms(result.gpu_idle, lambda cause: (cause.caused_by, cause.file, cause.line))
    assert idle_ms == pytest.approx({("prepare", "prepare.py", 7): 1}, abs=0.01)
    assert predict_s(analysis, "prepare", 2) == pytest.approx(STEP_COUNT * 3e-3, rel=0.01)


def test_host_work_that_overlaps_a_kernel_is_neither_critical_nor_a_cause_of_idleness():
    analysis = analyse([("launch", "first", 3), ("compute", "prepare", 2), ("synchronise_device",)])
    result = analysis.compute_result()
    assert list(get_step_times_ms(result.critical_path.functions, lambda entry: entry.name)) == ["first"]
    assert get_step_times_ms(result.gpu_idle, lambda cause: cause.caused_by) == {}
    assert predict_s(analysis, "first", 10) == pytest.approx(STEP_COUNT * 2e-3, rel=0.01)


@pytest.mark.parametrize("records_orderings", [True, False])
def test_the_path_crosses_streams_at_an_event(records_orderings):
    step = [("launch", "first", 3, 1), ("record_event", 1, 1), ("launch", "second", 1, 2), ("wait_for_event", 1, 2)]
    analysis = analyse(
        [*step, ("launch", "last", 1, 2), ("synchronise_stream", 2)], records_orderings=records_orderings
    )
    path = analysis.compute_result().critical_path
    assert get_step_times_ms(path.functions, lambda entry: entry.name) == pytest.approx({"first": 3, "last": 1})
    assert predict_s(analysis, "first", 6) == pytest.approx(STEP_COUNT * 2e-3, rel=0.01)


def test_launches_that_block_on_a_full_queue_get_faster_with_the_kernel():
    program = [("launch", "first", 0.1)] * 1000 + [("synchronise_device",)]
    analysis = TraceAnalysis(simulate(program, queue_depth=128).build_trace())
    expected_ns = simulate(program, queue_depth=128, speedups={"first": 4}).now_ns.max()
    assert predict_s(analysis, "first", 4) == pytest.approx(expected_ns / 1e9, rel=0.01)


def test_a_wait_in_nccl_is_caused_by_the_other_ranks_kernel():
    analysis = analyse(
        [("launch", "first", (1, 9)), ("launch", NCCL_KERNEL, 0.5), ("synchronise_stream",)], rank_count=2
    )
    result = analysis.compute_result([Scenario("", balanced=("first",)), Scenario("", IDEAL_NETWORK)])
    assert (result.waits[0].caused_by, result.waits[0].caused_by_rank) == ("first", 1)
    assert (result.waits[0].time_s, result.waits[0].rank_share) == pytest.approx((STEP_COUNT * 9e-3, 1), rel=0.01)
    assert result.critical_path.rank_s[1] > 0.9 * result.critical_path.length_s
    assert [row.time_s for row in result.what_if] == pytest.approx([STEP_COUNT * 5.5e-3, STEP_COUNT * 9.5e-3], rel=0.01)


def test_an_mpi_wait_is_caused_by_the_kernel_that_the_late_rank_ran_longer():
    step = [("launch", "common", 5), ("launch", "uneven", (1, 3)), ("synchronise_device",), ("allreduce_with_mpi",)]
    [wait] = (wait for wait in analyse(step, rank_count=2).compute_result().waits if wait.kind == "collective")
    assert (wait.caused_by, wait.caused_by_rank, wait.time_s) == ("uneven", 1, pytest.approx(STEP_COUNT * 1e-3))


def test_an_ideal_network_gains_nothing_where_mpi_overlaps_a_kernel():
    trace = simulate([("launch", "first", 3), ("allreduce_with_mpi",), ("synchronise_device",)] * 9).build_trace()
    assert TraceAnalysis(trace).compute_result().transfer == 1


@pytest.mark.parametrize("name", ["void solver::sweep<double>(double*)", "solver::sweep<double>", "solver::sweep"])
def test_a_kernel_may_be_named_without_parameters_and_template_arguments(name):
    analysis = analyse([("launch", "void solver::sweep<double>(double*)", 2), ("synchronise_device",)])
    assert predict_s(analysis, name, 2) == pytest.approx(STEP_COUNT * 1e-3, rel=0.01)


def test_a_misspelt_kernel_gets_a_suggestion():
    with pytest.raises(HpcauditError, match="Did you mean first"):
        predict_s(analyse([("launch", "first", 1), ("synchronise_device",)]), "frist", 2)
