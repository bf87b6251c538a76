"""The sequential stopping rule: decides when a case has enough runs."""

import math

import numpy as np

from hpcaudit.analysis.statistics import Estimate, Values, compute_autocorrelation, estimate_mean, estimate_paired_ratio
from hpcaudit.bench.plan import WALL_METRIC, StoppingSettings
from hpcaudit.bench.samples import CaseSamples
from hpcaudit.execution.events import StopReason

# Stopping as soon as a confidence interval is narrow enough is biased towards intervals that are too narrow. So
# convergence is checked only when the sample has grown by this factor, and two consecutive checks must pass.
_GROWTH_BETWEEN_CHECKS = 1.4
# A ratio this many half-widths from 1 is significant even under optional stopping.
_SIGNIFICANT_HALF_WIDTHS = 3
# Autocorrelation cannot be estimated from a short series. Above this threshold, `min_runs` is multiplied.
_MAX_AUTOCORRELATION = 0.35
_AUTOCORRELATED_ROUNDS_FACTOR = 4
# Over three checks, the interval of independent runs narrows to 0.6 of its width.
_DRIFT_CHECK_COUNT = 3
_DRIFT_MIN_WIDTH_RATIO = 0.8
_DRIFT_STANDARD_ERRORS = 4
_DRIFT_MIN_ELAPSED_S = 5.0


class StoppingRule:
    def __init__(self, settings: StoppingSettings) -> None:
        self._settings = settings
        self._next_check_round = self._min_rounds = settings.min_runs
        self._was_precise = False
        self.has_fixed_runs = settings.runs is not None
        self._half_widths: list[float] = []

    @property
    def worst_half_width(self) -> float:
        """The largest relative half-width at the latest convergence check."""
        return self._half_widths[-1] if self._half_widths else math.inf

    def get_stop_reason(self, samples: CaseSamples) -> StopReason | None:
        """Call before each round."""
        settings, rounds = self._settings, len(samples.rounds)
        if len(samples.failures) == samples.variant_count:
            return "failure"
        counted_rounds = rounds - (settings.warmup or 0)
        if settings.runs is not None:
            return "runs" if counted_rounds >= settings.runs else None
        if counted_rounds >= self._next_check_round:
            self._next_check_round = math.ceil(counted_rounds * _GROWTH_BETWEEN_CHECKS)
            if reason := self._check_convergence(samples):
                return reason
        if counted_rounds >= 2 and samples.elapsed_s * (rounds + 1) / rounds > settings.budget_s:
            return "budget"
        return None

    def count_certain_rounds(self, samples: CaseSamples) -> int:
        """The number of rounds before the next convergence check, unless the budget runs out first."""
        return (self._settings.runs or self._next_check_round) + (self._settings.warmup or 0) - len(samples.rounds)

    def _check_convergence(self, samples: CaseSamples) -> StopReason | None:
        settings = self._settings
        steady = samples.list_steady_rounds(settings.warmup)
        metrics = [
            [samples.get_series(variant, metric)[steady] for variant in samples.working_variants]
            for metric in samples.figures or [WALL_METRIC]
        ]
        all_series = [series for variants in metrics for series in variants]
        self._half_widths.append(max(estimate_mean(series).relative_half_width for series in all_series))
        have_ratios_converged = all(
            self._has_ratio_converged(estimate_paired_ratio(series, baseline))
            for baseline, *others in metrics
            for series in others
        )
        is_precise = have_ratios_converged and self.worst_half_width <= settings.precision
        has_converged, self._was_precise = is_precise and self._was_precise, is_precise
        if max(map(compute_autocorrelation, all_series)) > _MAX_AUTOCORRELATION:
            self._min_rounds = _AUTOCORRELATED_ROUNDS_FACTOR * settings.min_runs
        if len(steady) < self._min_rounds or samples.elapsed_s < settings.min_time_s:
            return None
        if has_converged:
            return "precision"
        can_detect_drift = samples.elapsed_s >= _DRIFT_MIN_ELAPSED_S
        return (
            "drift"
            if have_ratios_converged and not is_precise and can_detect_drift and self._is_drift_dominant(all_series)
            else None
        )

    def _is_drift_dominant(self, all_series: list[Values]) -> bool:
        """True if consecutive runs agree well enough for the target precision, but the intervals do not narrow."""
        earlier_half_widths = self._half_widths[:-_DRIFT_CHECK_COUNT]
        if not earlier_half_widths or self.worst_half_width < _DRIFT_MIN_WIDTH_RATIO * earlier_half_widths[-1]:
            return False
        return all(
            _DRIFT_STANDARD_ERRORS * np.diff(series).std() / math.sqrt(2 * len(series))
            <= self._settings.precision * abs(series.mean())
            for series in all_series
        )

    def _has_ratio_converged(self, ratio: Estimate | None) -> bool:
        """A ratio near 1 needs half the target half-width to separate the verdict `same` from `faster` or `slower`."""
        if ratio is None:
            return True
        half_width = ratio.relative_half_width
        is_significant = abs(math.log(ratio.value)) > _SIGNIFICANT_HALF_WIDTHS * half_width
        return is_significant or half_width <= self._settings.precision / 2
