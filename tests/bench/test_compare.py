from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcaudit.analysis.comparison.runs import compare_runs
from hpcaudit.analysis.run_summary import MpiCallSite, RunSummary


def make_summary(solve_s, noisy_s=1.0, line=10, **fields):
    elapsed_s = solve_s + noisy_s + 2
    return RunSummary(
        Path("run"),
        ranks=2,
        threads=2,
        elapsed_s=elapsed_s,
        window_s=elapsed_s,
        efficiency={"parallel": 1 - 2 / elapsed_s, "transfer": None},
        functions={"solve": solve_s, "noisy": noisy_s, "MPI_Send": 2},
        sites={
            MpiCallSite("MPI_Send", "halo", "a.c", line): 1.5,
            MpiCallSite("MPI_Send", "halo", "a.c", line + 5): 0.5,
        },
        **fields,
    )


def test_repeats_distinguish_changes_from_noise():
    before = [make_summary(10, 1.0), make_summary(10.1, 1.4), make_summary(9.9, 0.6)]
    after = [make_summary(14, 1.5, line=15), make_summary(14.1, 0.7, line=15), make_summary(13.9, 1.1, line=15)]
    comparison = compare_runs(before, after)
    assert [(change.metric.name, change.verdict) for change in comparison.sections["functions"]] == [
        ("solve", "worse"),
        ("noisy", "undecided"),
        ("MPI_Send", "same"),
    ]
    assert comparison.sections["functions"][0].difference.value == pytest.approx(4)
    assert [(change.metric.name, change.verdict) for change in comparison.sections["efficiency"]] == [
        ("parallel", "better")
    ]
    assert [(change.metric.labels["line"], change.verdict) for change in comparison.sections["mpi_sites"]] == [
        (15, "same"),
        (20, "same"),
    ]
    assert (comparison.sections["elapsed"][0].verdict, "regions" in comparison.sections) == ("slower", False)
    assert (len(comparison.find_breaches(0.03)), comparison.find_breaches(0.5)) == (1, [])


def test_single_runs_give_no_verdict_but_can_fail_the_gate():
    comparison = compare_runs([make_summary(10)], [make_summary(14)])
    assert {change.verdict for changes in comparison.sections.values() for change in changes} == {"undecided"}
    assert comparison.find_breaches(0.03) == ["B is 30.8% slower"]


def test_noise_passes_the_gate_and_a_partial_run_does_not():
    assert (
        compare_runs([make_summary(8), make_summary(12)], [make_summary(9), make_summary(13)]).find_breaches(0.03) == []
    )
    assert "partial" in compare_runs([make_summary(10)], [make_summary(1, complete=False)]).find_breaches(0.03)[0]


def test_a_real_regression_is_traced_to_its_function(cli, known_times):
    for repeat in range(3):
        for side, repeated_s in (("old", 0), ("new", 0.4)):
            cli("run", "--quiet", "-o", f"{side}/{repeat}", "--", known_times, 0.05, repeated_s)
    comparison = cli("compare", "old", "new", "--fail-if-slower", "3%", "--json", exit_code=1)
    assert (len(comparison["a"]), comparison["elapsed"]["verdict"], len(comparison["breaches"])) == (3, "slower", 1)
    changes = {row["name"]: row for row in comparison["functions"]}
    assert (changes["repeated_work"]["a_s"] < 0.05, changes["repeated_work"]["verdict"]) == (True, "worse")
    assert "MPI_Barrier" in [site["call"] for site in comparison["mpi_sites"]]
    assert "repeated_work" in cli("compare", "new/0", "old/0", "--fail-if-slower", "3%")


def test_benchmarks_are_paired_and_gated_on_their_figures(cli, suite):
    def save_benchmark(name, rate, other="true"):
        text = f"""
            benchmarks.a.command = "echo {rate}"
            benchmarks.a.figures.rate = {{ regex = '(\\d+)', higher_is_better = true }}
            benchmarks.b.command = "{other}"
        """
        cli("bench", suite(text), "--runs", 3, "-o", name, exit_code=int(other == "false"))

    save_benchmark("old", 100)
    save_benchmark("new", 80, other="false")
    comparison = cli("compare", "old", "new", "--fail-if-slower", "3%", "--json", exit_code=1)
    assert [(row["ratio"], row["verdict"]) for row in comparison["comparisons"] if row["metric"] == "rate"] == [
        (0.8, "slower")
    ]
    assert {"b has no result in B", "a: rate is 25.0% worse"} <= set(comparison["breaches"])
    assert "1.25x faster" in cli("compare", "new", "old")
    assert "is not a benchmark" in cli("compare", "old", ".", exit_code=2)
    assert "percentage" in cli("compare", "old", "new", "--fail-if-slower", "3", exit_code=2)


@given(*[st.lists(st.floats(5, 15), min_size=2, max_size=6)] * 2, st.booleans())
def test_a_verdict_agrees_with_the_interval_that_is_printed(before_s, after_s, is_complete):
    before, after = ([make_summary(time_s, complete=is_complete) for time_s in side] for side in (before_s, after_s))
    sections = compare_runs(before, after).sections
    (elapsed,) = sections["elapsed"]
    intervals = [(change.verdict, change.difference, 0) for change in sections["functions"]]
    for verdict, estimate, neutral_value in [(elapsed.verdict, elapsed.ratio, 1), *intervals]:
        is_excluded = estimate.low is not None and not estimate.low <= neutral_value <= estimate.high
        assert verdict == "same" or (verdict != "undecided") == is_excluded
