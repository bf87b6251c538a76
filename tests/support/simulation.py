"""Runs the real alternation, stopping rule and statistics on simulated run times with a fake clock."""

import numpy as np

from hpcaudit.bench.alternation import alternate
from hpcaudit.bench.plan import BenchmarkCase, BenchmarkCommand, StoppingSettings, Variant
from hpcaudit.bench.samples import CaseSamples
from hpcaudit.bench.stopping import StoppingRule
from hpcaudit.bench.summary import summarise_case
from hpcaudit.execution.events import RunTiming


def _make_lognormal_noise(sigma):
    mean = np.exp(sigma**2 / 2)
    return lambda rng: (rng.lognormal(0, sigma) - mean) / (mean * np.sqrt(np.expm1(sigma**2)))


# Each has mean 0 and variance 1. Their skewness is 0, 2, 1.75 and 6.2.
NOISES = {
    "normal": lambda rng: rng.normal(),
    "exponential": lambda rng: rng.exponential() - 1,
    "lognormal": _make_lognormal_noise(0.5),
    "heavy lognormal": _make_lognormal_noise(1),
}


def simulate_benchmark(means_s, spread, seed, noise="normal", slowdown=lambda now_s, run: 1, memory=0.0, **settings):
    """Returns the case's result and the order of its runs.

    `spread` is the relative standard deviation, for all variants or for each. `memory` is the noise's autocorrelation.
    """
    rng = np.random.default_rng(seed)
    spreads = np.broadcast_to(spread, len(means_s)).tolist()
    now_s, noise_value, order = 0.0, rng.normal(), []

    def run(variant):
        nonlocal now_s, noise_value
        noise_value = memory * noise_value + (1 - memory**2) ** 0.5 * NOISES[noise](rng)
        wall_s = means_s[variant] * max(0.01, 1 + spreads[variant] * noise_value) * slowdown(now_s, len(order))
        now_s += wall_s
        order.append(variant)
        return RunTiming(variant, wall_s)

    samples, stopping_settings = CaseSamples(len(means_s)), StoppingSettings(**settings)
    for _ in alternate(run, samples, StoppingRule(stopping_settings), clock=lambda: now_s, seed=seed):
        pass
    variants = tuple(Variant(str(index), BenchmarkCommand("", ())) for index in range(len(means_s)))
    return summarise_case(BenchmarkCase("", variants), samples, stopping_settings), order


def contains_value(estimate, true_value):
    return estimate.low <= true_value <= estimate.high
