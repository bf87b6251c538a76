"""Audits of several sizes, from synthetic runs."""

from types import SimpleNamespace

import pytest
from support.known_answer_audit import write_known_answer_audit

import hpcaudit
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import poor_scaling
from hpcaudit.report.renderers.html.page import render_html


def scale_perfectly(ranks):
    return {"pair_forces": 480 / ranks, "build_neighbours": 80 / ranks, "integrate": 80 / ranks}


def test_the_function_that_every_rank_repeats_is_named(tmp_path):
    audit = write_known_answer_audit(
        tmp_path / "a", (2, 4, 8, 16), lambda ranks: scale_perfectly(ranks) | {"build_neighbours": 12}
    )
    report = hpcaudit.load(audit)
    (finding,) = report.findings
    assert (finding.kind, finding.function, finding.file) == ("poor_scaling", "build_neighbours", "/synthetic/md.c")
    assert finding.gain_s == pytest.approx(12 - 12 / 8, rel=1e-3)
    page = render_html(report)
    assert page.count("<circle") == 4 and "Estimated time" in page


def test_a_caller_is_named_when_none_of_its_callees_scales(tmp_path):
    report = hpcaudit.load(write_known_answer_audit(tmp_path / "a", (2, 4), lambda _: scale_perfectly(2)))
    assert [(finding.kind, finding.function) for finding in report.findings] == [("poor_scaling", "run_steps")]
    assert report.findings[0].gain_s == pytest.approx(320 / 0.9 / 2, rel=1e-3)


def test_perfect_scaling_is_nothing_significant(tmp_path, cli):
    output = cli("report", write_known_answer_audit(tmp_path / "a", (2, 4), scale_perfectly))
    assert "Nothing significant" in output and "Not checked: memory-bound" in output


def test_scaling_and_compare_take_audits(tmp_path, cli):
    weak = write_known_answer_audit(tmp_path / "weak", (2, 4), lambda _: scale_perfectly(2), weak=True)
    assert hpcaudit.load(weak).findings == []
    assert [cli("scaling", weak, *options, "--json")["mode"] for options in ([], ["--strong"])] == ["weak", "strong"]

    small, large = (
        write_known_answer_audit(tmp_path / "all" / str(ranks), (ranks,), scale_perfectly) for ranks in (2, 4)
    )
    for paths in ([small, large, small], [tmp_path / "all"]):
        runs = cli("scaling", *paths, "--json")["runs"]
        assert [(run["ranks"], len(run["paths"]), round(run["speedup"], 2)) for run in runs] == [(2, 1, 1), (4, 1, 2)]
    assert "pair_forces" in cli("compare", weak, large)


def find_scaling_losses(monkeypatch, imbalanced, small_runs, large_runs):
    """Applies the rule to runs on 1 and 2 cores. A run maps each call stack, as (function, line) pairs, to its time."""
    stacks = [
        poor_scaling._StackTime(
            tuple({"function": name, "file": "a.c", "line": line} for name, line in stack), index, time_s
        )
        for index, run in enumerate([*small_runs, *large_runs])
        for stack, time_s in run.items()
    ]
    monkeypatch.setattr(poor_scaling, "_iterate_user_stacks", lambda *_: stacks)
    scaling = SimpleNamespace(weak=False, sizes=[SimpleNamespace(threads=1), SimpleNamespace(threads=2)])
    audit = SimpleNamespace(smallest_runs=small_runs, largest_runs=large_runs)
    findings = poor_scaling.find_poor_scaling(Evidence(imbalanced, scaling, audit))
    return [(finding.function, finding.line, round(finding.gain_s, 6)) for finding in findings]


@pytest.mark.parametrize(
    ("small_s", "large_s", "expected"),
    [
        ([60, 61], [44, 45, 46], [("relax", 2, 14.75)]),
        ([60, 61], [31, 33, 71], []),
        ([40, 81], [44, 45, 46], []),
        ([60], [31, 33, 71], []),
        ([60], [45], [("relax", 2, 15)]),
    ],
)
def test_a_scaling_loss_must_exceed_the_variation_between_runs(monkeypatch, imbalanced, small_s, large_s, expected):
    runs = ([{(("main", 1), ("relax", 2)): time_s} for time_s in times_s] for times_s in (small_s, large_s))
    assert find_scaling_losses(monkeypatch, imbalanced, *runs) == expected


def test_a_scaling_loss_is_located_at_the_line_that_loses_most_over_all_stacks(monkeypatch, imbalanced):
    run = {(("main", 1), ("step", 10), ("lesser", 1)): 10}
    run |= {(("main", 1), ("step", 20), ("greater", line)): 8 for line in range(3)}
    assert find_scaling_losses(monkeypatch, imbalanced, [run], [run]) == [("step", 20, 17)]
