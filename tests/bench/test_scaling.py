import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcaudit.analysis.run_summary import RunSummary
from hpcaudit.analysis.scaling import analyse_scaling
from hpcaudit.analysis.scaling_model import fit_model
from hpcaudit.errors import HpcauditError
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.style import make_console
from hpcaudit.report.sections.scaling import build_scaling_blocks, build_scaling_document

positive = st.floats(1e-3, 1e12)


def make_summary(ranks, time_s, useful_s=None, **fields):
    efficiency = {"parallel": useful_s and useful_s / ranks / time_s}
    return RunSummary(
        Path(f"r{ranks}"), ranks, ranks, time_s + 1, time_s, efficiency=efficiency, useful_s=useful_s, **fields
    )


def test_the_strong_table():
    small = make_summary(2, 10, 20, instructions=40e9, cycles=40e9, functions={"solve": 9, "setup": 1})
    large = make_summary(
        8, 4, 25, instructions=44e9, cycles=48e9, functions={"solve": 2.25, "setup": 1, "MPI_Wait": 0.5}
    )
    result = build_scaling_document(analyse_scaling([large, small]))
    expected = {"ranks": 8, "speedup": 2.5, "computation": 0.8, "global": 0.625}
    expected |= {"instruction": 40 / 44, "ipc": 44 / 48, "frequency": 0.96, "transfer": None}
    assert {key: result["runs"][1][key] for key in expected} == pytest.approx(expected)
    assert [(row["name"], row["lost_s"]) for row in result["functions"]] == [
        ("setup", 0.75),
        ("MPI_Wait", 0.5),
        ("solve", 0),
    ]
    assert (result["model"], result["warnings"]) == (None, [])


def test_weak_scaling_is_suggested_but_never_assumed():
    runs = [make_summary(1, 10, 10), make_summary(4, 12.5, 40)]
    strong, weak = analyse_scaling(runs), analyse_scaling(runs, weak=True)
    assert (strong.sizes[1].computation, "--weak" in strong.warnings[0]) == (0.25, True)
    assert (weak.sizes[1].computation, weak.sizes[1].speedup, weak.sizes[1].global_efficiency) == (1, 3.2, 0.8)


def test_repeats_are_averaged_and_partial_runs_left_out():
    result = analyse_scaling(
        [make_summary(1, 9), make_summary(1, 11), make_summary(2, 5), make_summary(2, 0.1, complete=False)]
    )
    assert (result.sizes[1].speedup, result.sizes[1].computation) == (2, None)
    assert "partial" in result.warnings[0]
    with pytest.raises(HpcauditError, match="two sizes"):
        analyse_scaling([make_summary(1, 9), make_summary(1, 11)])


@given(st.lists(st.tuples(positive, positive, positive), min_size=2, max_size=2), st.booleans())
def test_the_factors_multiply_up(measurements, weak):
    runs = [
        make_summary(ranks, useful_s, useful_s, instructions=instructions, cycles=cycles)
        for ranks, (useful_s, instructions, cycles) in zip((1, 3), measurements, strict=True)
    ]
    size = analyse_scaling(runs, weak).sizes[1]
    assert size.instruction * size.ipc * size.frequency == pytest.approx(size.computation)
    assert size.global_efficiency == pytest.approx(size.speedup / 3)


def test_amdahls_law_is_recovered_and_shown():
    scaling = analyse_scaling([make_summary(ranks, 2 + 96 / ranks) for ranks in (1, 2, 4, 8)], targets=[96])
    assert scaling.model.terms == pytest.approx({"/ p": 96, "": 2})
    text = io.StringIO()
    print_blocks(make_console(text), build_scaling_blocks(scaling))
    assert "96 / p + 2" in text.getvalue()
    assert "3.00 s" in text.getvalue()


@pytest.mark.parametrize(
    ("compute_time_s", "weak"),
    [
        (lambda p: 2 + 100 / p, False),
        (lambda p: 100 / p + 0.2 * p, False),
        (lambda p: 1 + 100 / p + 0.5 * np.log2(p), False),
        (lambda p: 10 + 0.5 * np.log2(p), True),
    ],
)
def test_extrapolations_cover_the_true_value_and_are_narrow(compute_time_s, weak):
    rng, sizes = np.random.default_rng(1), np.array([1, 2, 4, 8, 16, 32])
    result = [
        fit_model(sizes, compute_time_s(sizes) * rng.normal(1, 0.02, 6), weak, [128]).predictions[128]
        for _ in range(100)
    ]
    assert np.mean([prediction.low <= compute_time_s(128) <= prediction.high for prediction in result]) >= 0.9
    assert np.median([prediction.high for prediction in result]) < 3 * compute_time_s(128)


def test_real_runs_show_the_work_that_every_rank_repeats(cli, known_times):
    for ranks in (1, 2):
        cli("run", "--quiet", "-o", f"runs/{ranks}", "--", "mpiexec.mpich", "-n", ranks, known_times, 0.4, 0.4)
    result = cli("scaling", "runs", "--json")
    assert [(run["speedup"], run["computation"]) for run in result["runs"]] == [
        (1, 1),
        pytest.approx((0.8 / 0.6, 0.8 / 1.2), rel=0.1),
    ]
    lost_s = {row["name"]: row["lost_s"] for row in result["functions"]}
    assert lost_s["repeated_work"] > lost_s["shared_work"]
    assert sum(row["times_s"][1] for row in result["functions"]) == pytest.approx(
        result["runs"][1]["elapsed_s"], rel=0.1
    )
    assert "Computation scalability" in cli("scaling", "runs/2", "runs/1")
    assert "not repeats" in cli("compare", "runs", "runs", exit_code=2)
