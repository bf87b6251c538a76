"""The coverage of `bench`'s confidence intervals and its false positive rate, by seeded simulation.

Usage: bench_coverage.py [TRIALS [LABEL_FILTER]]
"""

import sys
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulation import NOISES, contains_value, simulate_benchmark

DEVIATIONS = (0.01, 0.02, 0.03, 0.05, 0.1)


def main(trials="2000", label_filter=""):
    def print_row(label, compute_fraction):
        if label_filter in label:
            print(
                f"{label:44}" + "".join(f"{compute_fraction(deviation):7.1%}" for deviation in DEVIATIONS), flush=True
            )

    def make_estimator(is_hit, means_s, **options):
        def compute_fraction(deviation):
            cases = (simulate_benchmark(means_s, deviation, seed, **options)[0] for seed in range(int(trials)))
            return fmean(is_hit(case.results[-1].measures["wall"]) for case in cases)

        return compute_fraction

    def is_mean_covered(wall):
        return contains_value(wall.mean, 0.1)

    def is_false_positive(wall):
        return wall.verdict in ("faster", "slower")

    def compute_rising_slowdown(now_s, _):
        return 1 + 0.02 * now_s

    print_row("Standard deviation of a run", lambda deviation: deviation)
    for noise in NOISES:
        print_row(f"Mean covered, {noise} noise", make_estimator(is_mean_covered, [0.1], noise=noise))
    print_row("Mean covered, autocorrelation 0.7", make_estimator(is_mean_covered, [0.1], memory=0.7))
    for noise in ("normal", "lognormal"):
        print_row(
            f"Ratio covered, {noise} noise",
            make_estimator(lambda wall: contains_value(wall.ratio, 1.5), [0.1, 0.15], noise=noise),
        )
    print_row("False positives on equal commands", make_estimator(is_false_positive, [0.1, 0.1]))
    print_row(
        "  with rising load, lognormal noise",
        make_estimator(is_false_positive, [0.1, 0.1], noise="lognormal", slowdown=compute_rising_slowdown),
    )
    print_row("  with a budget of 10 rounds", make_estimator(is_false_positive, [15, 15]))


if __name__ == "__main__":
    main(*sys.argv[1:])
