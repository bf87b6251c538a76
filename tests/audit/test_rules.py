"""The rules and the ranking, on synthetic runs with exact answers."""

import dataclasses
import sys
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.known_answer_audit import write_known_answer_run
from support.programs import record_program

import hpcaudit
from hpcaudit.analysis.run_analysis import analyse_run
from hpcaudit.api import build_report
from hpcaudit.findings.ranking import find_findings, rank_findings
from hpcaudit.model.finding import MIN_GAIN_FRACTION, Finding
from hpcaudit.model.machine import Machine
from hpcaudit.model.roofline import Point
from hpcaudit.model.tables import SCHEMAS
from hpcaudit.report.findings import describe_verdict
from hpcaudit.report.renderers.html.page import render_html
from hpcaudit.roofline.ceilings.topology import detect_topology


def replace_tables(run, **tables):
    return dataclasses.replace(run, tables={**run.tables, **tables})


def list_kinds(report):
    return [finding.kind for finding in find_findings(report)]


@pytest.fixture
def load_report(tmp_path):
    return lambda *arguments, **options: hpcaudit.load(write_known_answer_run(tmp_path / "run", *arguments, **options))


def test_an_imbalance_names_its_function_and_its_gain(imbalanced, cli):
    (finding,) = imbalanced.findings
    assert (finding.kind, finding.function, finding.gain_s) == ("load_imbalance", "pair_forces", pytest.approx(20))
    assert finding.evidence[-1].endswith("as DLB does, would save up to 20.0 s.")
    assert describe_verdict(imbalanced) == "Load imbalance: a fix would save about 32% of the run."
    assert "Load imbalance in pair_forces" in cli("report", imbalanced.run.path)


def test_lending_cores_does_not_help_between_nodes(load_report):
    (finding,) = load_report([60, 60, 20, 20], ranks_per_node=2).findings
    assert finding.evidence[-1].endswith("the imbalance is between nodes.")


def test_ranks_that_wait_for_one_another_are_serialised(load_report):
    (finding,) = load_report([60, 60], mpi_s=60).findings
    assert (finding.kind, finding.gain_s) == ("serialisation", pytest.approx(60, rel=0.05))


def test_a_trace_limits_what_is_attributed_to_transfers(load_report):
    report = load_report([1, 1], mpi_s=0.4)
    trace = SimpleNamespace(covers_run=True, transfer=0.99, waits=[])

    assert "large_transfers" in list_kinds(report)
    assert list_kinds(dataclasses.replace(report, trace=trace)) == ["serialisation"]


def test_a_healthy_run_has_nothing_significant(load_report, imbalanced):
    assert describe_verdict(load_report([60, 59])) == "Nothing significant was found."
    assert "only 65%, but no single cause" in describe_verdict(dataclasses.replace(imbalanced, findings=[]))


@pytest.mark.parametrize(
    ("work_s", "text"),
    [
        ([60, 60, 90, 60], "Node node0002 is 50% slower than the others"),
        ([60] * 18 + [84, 90], "Nodes node0019, node0018 are up to 50% slower than the others"),
        ([60, 90, 90, 60, 60], "Load imbalance in pair_forces: the other ranks wait for rank 1"),
    ],
)
def test_a_few_nodes_that_are_slower_at_everything_are_named(load_report, work_s, text):
    assert [finding.text for finding in load_report(work_s).findings] == [text]


def test_a_node_with_more_work_in_one_function_is_an_imbalance(load_report):
    report = load_report([60, 60, 90, 60])
    is_hot = pl.col("path").is_in(report.selection.paths.filter(function="pair_forces")["path"].implode())
    factor = pl.when((pl.col("rank") != 2) | pl.col("name").is_not_null()).then(1).when(is_hot).then(11 / 9)
    profile = report.selection.run.get_table("profile").with_columns(pl.col("self_s") * factor.otherwise(2 / 3))
    assert list_kinds(analyse_run(replace_tables(report.selection.run, profile=profile))) == ["load_imbalance"]


def test_ranks_on_one_cpu_come_before_the_waiting_that_they_cause(imbalanced):
    threads = imbalanced.selection.run.get_table("threads").with_columns(cpus=pl.lit([0], pl.List(pl.Int32)))
    (finding,) = find_findings(analyse_run(replace_tables(imbalanced.selection.run, threads=threads)))
    assert (finding.text, finding.gain_s) == ("Bad pinning: 2 threads share 1 CPU", pytest.approx(31))


@pytest.mark.parametrize(
    ("ranks", "size_class", "kind"), [([0], 20, "single_rank_io"), ([0, 1], 20, "heavy_io"), ([0, 1], 4, "small_io")]
)
def test_the_same_time_in_files_has_one_cause(imbalanced, ranks, size_class, kind):
    calls = imbalanced.selection.run.get_table("calls")
    writes = calls.filter(pl.col("rank").is_in(ranks), call="MPI_Send").with_columns(
        **{column: pl.lit(text) for column, text in {"call": "write", "group": "IO", "kind": "io"}.items()},
        data_file=pl.lit("out"),
        size_class=pl.lit(size_class, pl.Int32),
        time_s=3.0,
    )
    findings = list_kinds(analyse_run(replace_tables(imbalanced.selection.run, calls=pl.concat([calls, writes]))))
    assert [name for name in findings if name.endswith("_io")] == [kind]


@pytest.mark.parametrize(("cores", "is_bad"), [([0, 0, 2, 2], True), ([0, 1, 0, 1], False), ([0, 0], False)])
def test_sharing_a_core_is_bad_only_while_others_are_idle(imbalanced, cores, is_bad):
    run, host = imbalanced.selection.run, imbalanced.selection.ranks["host"][0]
    cpus = pl.LazyFrame([(host, cpu, core, 0) for cpu, core in enumerate(cores)], SCHEMAS["cpus"], orient="row")
    threads = run.get_table("threads").with_columns(cpus=pl.concat_list("rank"))
    assert ("bad_pinning" in list_kinds(analyse_run(replace_tables(run, cpus=cpus, threads=threads)))) == is_bad


@pytest.mark.parametrize(
    ("bound", "roof_share", "vector_share", "expected"),
    [
        ("dram", 0.9, 0.0, ["memory_bound"]),
        ("dram", 0.1, 0.0, []),
        ("compute", 0.6, 0.0, ["unvectorised"]),
        ("compute", 0.6, 1.0, []),
        ("compute", 0.01, 0.0, []),
        (None, None, None, []),
    ],
)
def test_a_roofline_distinguishes_memory_bound_from_unvectorised(imbalanced, bound, roof_share, vector_share, expected):
    measured = {"bound": bound, "roof_share": roof_share, "vector_share": vector_share, "time_s": 30}
    point = Point(function="sweep", kind="function", **measured)
    findings = find_findings(dataclasses.replace(imbalanced, roofline=(point,)))
    assert [finding.kind for finding in findings if finding.function == "sweep"] == expected


def test_memory_that_grows_while_modules_are_imported_is_no_leak(tmp_path):
    (tmp_path / "large.py").write_text("parts = [(sum(range(10**6)), b' ' * 2 * 10**6) for _ in range(80)]")

    def list_kinds_of(name, *arguments):
        (tmp_path / name).mkdir()
        return list_kinds(
            record_program(tmp_path / name, sys.executable, *arguments, env={"PYTHONPATH": str(tmp_path)})[0]
        )

    assert "growing_memory" in list_kinds_of("run", tmp_path / "large.py")
    assert "growing_memory" not in list_kinds_of("imported", "-c", "import large")


def test_memory_that_is_only_set_up_is_no_leak(imbalanced):
    def list_kinds_with(get_memory_bytes):
        rows = [{"rank": 0, "time_s": step / 10, "memory_bytes": get_memory_bytes(step)} for step in range(1, 101)]
        activity = pl.LazyFrame(rows, SCHEMAS["activity"])
        return list_kinds(analyse_run(replace_tables(imbalanced.selection.run, activity=activity)))

    assert "growing_memory" in list_kinds_with(lambda step: step * 10**7)
    assert "growing_memory" not in list_kinds_with(lambda step: min(step, 50) * 10**7)


@pytest.mark.parametrize(
    "absent", [("calls", "peers"), ("profile", "paths", "frames"), ("scopes", "threads", "activity", "cpus")]
)
def test_findings_and_the_page_tolerate_missing_tables(imbalanced, absent):
    run = imbalanced.selection.run
    report = analyse_run(
        dataclasses.replace(run, tables={name: table for name, table in run.tables.items() if name not in absent})
    )
    assert ("load_imbalance" in list_kinds(report)) == ("scopes" not in absent)
    assert ("pair_forces" in render_html(build_report(report))) == ("profile" not in absent)


def make_finding(kind, gain_s):
    return Finding(kind=kind, gain_s=gain_s, gain_if="", text="", evidence=[], next_step="")


def test_a_loss_that_a_cause_explains_counts_once():
    ranked = rank_findings(
        [make_finding("load_imbalance", 5), make_finding("single_rank_io", 3), make_finding("small_io", 0.1)], 10
    )
    assert [(finding.kind, finding.gain_s) for finding in ranked] == [("single_rank_io", 3), ("load_imbalance", 2)]


def test_a_problem_at_many_small_locations_is_reported_without_outranking_a_larger_gain():
    small_findings = [make_finding("openmp_tiny_regions", gain_s) for gain_s in [0.242] + [0.2] * 10]
    ranked = rank_findings([*small_findings, make_finding("unvectorised", 0.674)], 10)
    assert [(finding.kind, finding.gain_s) for finding in ranked] == [
        ("unvectorised", 0.674),
        ("openmp_tiny_regions", 0.242),
    ]
    assert ranked[1].evidence == ["The same problem costs another 2.00 s at 10 unlisted locations."]
    assert rank_findings(small_findings[:2], 10) == []


@given(
    st.lists(st.builds(make_finding, st.sampled_from(["polling", "bad_pinning", "unvectorised"]), st.floats(-5, 50)))
)
def test_ranked_gains_are_sorted_significant_and_possible(findings):
    gains_s = [finding.gain_s for finding in rank_findings(findings, 10)]
    assert gains_s == sorted(gains_s, reverse=True)
    assert all(0 < gain_s <= 10 for gain_s in gains_s)
    # Only the worst location of an additive kind may be below the threshold.
    below_threshold = [
        finding.kind for finding in rank_findings(findings, 10) if finding.gain_s < MIN_GAIN_FRACTION * 10
    ]
    assert below_threshold in ([], ["unvectorised"])


@pytest.mark.parametrize(
    ("roof_fractions", "other_cpu_load", "expected"),
    [((0.9, 0.8), 0, ["f0", "f1"]), ((1.05, 0.8), 0, ["f1"]), ((1.21, 0.8), 0, []), ((0.9, 0.8), 1, [])],
)
def test_no_finding_rests_on_an_exceeded_or_disturbed_roof(imbalanced, roof_fractions, other_cpu_load, expected):
    points = tuple(
        Point(
            function=f"f{index}", kind="function", time_s=20, bound="dram", roof_share=fraction, above_roof=fraction > 1
        )
        for index, fraction in enumerate(roof_fractions)
    )
    machine = Machine(
        host="",
        kind="",
        measured_at="",
        quick=True,
        topology=detect_topology(),
        peaks=None,
        ceilings=(),
        other_cpu_load=other_cpu_load,
    )
    roofline = SimpleNamespace(roofline=points, machine=machine)
    findings = find_findings(analyse_run(dataclasses.replace(imbalanced.selection.run, roofline=roofline)))
    assert [finding.function for finding in findings if finding.kind == "memory_bound"] == expected


@pytest.mark.parametrize("exit_code", [1, 139])
def test_a_failed_run_has_no_findings(imbalanced, exit_code):
    assert find_findings(analyse_run(dataclasses.replace(imbalanced.selection.run, exit_code=exit_code))) == []
