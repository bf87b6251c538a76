import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.simulation import contains_value, simulate_benchmark

from hpcaudit.analysis.statistics import (
    Estimate,
    classify_ratio,
    estimate_mean,
    estimate_paired_ratio,
    estimate_unpaired_difference,
)

timings = st.lists(st.floats(1e-6, 1e4), min_size=2, max_size=60).map(np.array)


def get_wall_metric(case, variant=0):
    return case.results[variant].measures["wall"]


@pytest.mark.parametrize("noise", ["normal", "exponential", "lognormal"])
def test_intervals_cover_the_true_value_despite_the_stopping_rule(noise):
    spreads = [0.01, 0.02, 0.03, 0.05] * 250
    is_covered = [
        contains_value(get_wall_metric(simulate_benchmark([0.1], spread, seed, noise)[0]).mean, 0.1)
        for seed, spread in enumerate(spreads)
    ]
    assert 0.93 <= np.mean(is_covered) <= 0.97


def test_ratio_intervals_cover_the_true_value():
    is_covered = [
        contains_value(get_wall_metric(simulate_benchmark([0.1, 0.15], 0.03, seed)[0], 1).ratio, 1.5)
        for seed in range(500)
    ]
    assert 0.93 <= np.mean(is_covered) <= 0.97


@pytest.mark.parametrize("noise", ["normal", "exponential"])
@pytest.mark.parametrize("rise_per_s", [0, 0.05])
def test_equal_commands_are_rarely_called_different(noise, rise_per_s):
    def load(now_s, _):
        return 1 + rise_per_s * now_s

    verdicts = [
        get_wall_metric(simulate_benchmark([0.1, 0.1], 0.02, seed, noise, load, budget_s=8)[0], 1).verdict
        for seed in range(200)
    ]
    assert verdicts.count("faster") + verdicts.count("slower") <= 0.05 * len(verdicts)
    assert verdicts.count("same") > 0.7 * len(verdicts)


def test_a_small_difference_is_found_or_left_undecided():
    long_verdicts = [get_wall_metric(simulate_benchmark([0.1, 0.102], 0.05, seed)[0], 1).verdict for seed in range(20)]
    short_verdicts = [
        get_wall_metric(simulate_benchmark([0.1, 0.102], 0.05, seed, budget_s=2)[0], 1).verdict for seed in range(20)
    ]
    assert long_verdicts.count("slower") >= 18
    assert short_verdicts.count("undecided") >= 15
    assert "same" not in short_verdicts


def test_each_round_runs_every_variant_in_a_new_order():
    _, order = simulate_benchmark([0.1] * 3, 0.01, seed=1, runs=40)
    rounds = [tuple(order[start : start + 3]) for start in range(0, len(order), 3)]
    assert len(rounds) == 40
    assert all(sorted(round_order) == [0, 1, 2] for round_order in rounds)
    assert len(set(rounds)) == 6


def test_the_stopping_reason_is_recorded():
    steady, noisy = simulate_benchmark([0.001], 0.001, seed=1)[0], simulate_benchmark([1, 1], [0.001, 0.4], seed=1)[0]
    assert steady.stopped_by == "precision"
    assert steady.elapsed_s >= 0.5
    assert get_wall_metric(steady).mean.relative_half_width <= 0.02
    assert noisy.stopped_by == "budget"
    assert 295 < noisy.elapsed_s < 301
    assert simulate_benchmark([5], 0.001, seed=1)[0].results[0].runs >= 10


def test_a_quick_noisy_variant_does_not_keep_a_slow_one_running():
    quick, slow = simulate_benchmark([0.001, 1], [0.2, 0.001], seed=1)[0].results
    assert slow.runs < 80
    assert quick.runs > 20 * slow.runs


@pytest.mark.parametrize("seed", range(5))
def test_warm_up_is_left_out(seed):
    case, _ = simulate_benchmark([0.1], 0.03, seed, slowdown=lambda _, run: 2 if run < 3 else 1)
    assert case.results[0].warmup_runs == 3
    assert case.results[0].runs >= 10
    assert get_wall_metric(case).mean.value == pytest.approx(0.1, rel=0.03)


def test_drift_is_named_and_ends_the_case():
    case, _ = simulate_benchmark([0.01], 0.02, seed=1, slowdown=lambda now_s, _: 1 + 0.2 * now_s)
    assert case.stopped_by == "drift"
    assert "drifted by +" in case.warnings[0]


def test_autocorrelation_widens_the_interval():
    cases = [simulate_benchmark([0.1], 0.05, seed, memory=0.8, runs=200)[0] for seed in range(150)]
    naive = [stats.ttest_1samp(get_wall_metric(case).rounds, 0.1).pvalue > 0.05 for case in cases]
    assert np.mean(naive) < 0.65
    assert np.mean([contains_value(get_wall_metric(case).mean, 0.1) for case in cases]) > 0.9
    assert all(case.warnings for case in cases)


@given(timings)
def test_an_interval_contains_students(values):
    estimate = estimate_mean(values)
    half_width = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) * (1 - 1e-6) - 1e-9 * estimate.value
    assert estimate.low <= estimate.value - half_width
    assert estimate.high >= estimate.value + half_width


@given(timings, st.floats(0.1, 10))
def test_noise_that_both_share_cancels_in_a_ratio(values, factor):
    ratio = estimate_paired_ratio(values * factor, values)
    assert ratio.value == pytest.approx(factor)
    assert ratio.low is None or (ratio.low, ratio.high) == pytest.approx((factor, factor))


def test_unpaired_difference_is_welchs():
    first, second = np.array([5.0, 6.1, 5.4, 5.9]), np.array([4.0, 4.2, 4.1])
    estimate = estimate_unpaired_difference(first, second)
    assert (estimate.low, estimate.high) == pytest.approx(
        stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    )


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (Estimate(1.1, 1.05, 1.15), "slower"),
        (Estimate(1.22, 1.02, 1.47), "slower"),
        (Estimate(0.9, 0.85, 0.95), "faster"),
        (Estimate(1.0, 0.99, 1.01), "same"),
        (Estimate(1.002, 1.001, 1.003), "same"),
        (Estimate(1.0, 0.9, 1.1), "undecided"),
        (Estimate(3.0), "undecided"),
    ],
)
def test_verdicts(ratio, expected):
    assert classify_ratio(ratio) == expected
