"""95% confidence intervals for means and ratios of repeated measurements, and the verdicts that follow from them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtrit

Values = NDArray[np.float64]
Verdict = Literal["faster", "slower", "same", "undecided"]

EQUIVALENCE_MARGIN = 0.02

_BATCH_COUNT = 8
# One-sided tests at 1%: a higher significance level would often widen the intervals of independent runs.
_DEPENDENCE_P = 0.01
_DEPENDENCE_Z = 2.33
# A sample whose mean is too low has few values from the right tail, so it underestimates the skewness.
# The factor was chosen by simulation (benchmarks/bench_coverage.py).
_SKEWNESS_FACTOR = 1.6


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval. The bounds are None if the data give none, as with one value."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def relative_half_width(self) -> float:
        if self.low is None or self.high is None:
            return math.inf
        if self.low == self.high:
            return 0.0
        return (self.high - self.low) / 2 / abs(self.value) if self.value else math.inf


def compute_t_quantile(degrees_of_freedom: float, probability: float = 0.975) -> float:
    return float(stdtrit(degrees_of_freedom, probability))


def estimate_mean(values: Values) -> Estimate:
    """The mean of a series in time order, allowing for skew and for autocorrelation."""
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean)
    if np.ptp(values) == 0:
        return Estimate(mean, mean, mean)
    error, degrees_of_freedom = _compute_standard_error(values)
    quantile = compute_t_quantile(degrees_of_freedom)
    # Student's interval undercovers for skewed timings. Each side takes the wider of it and Willink's interval
    # (Metrologia 42, 2005). The skewness estimate is noisy in small samples, so it may at most double a side.
    count = len(values)
    scores = (values - mean) / values.std(ddof=1)
    skewness = float((scores**3).sum()) * count / ((count - 1) * (count - 2)) if count > 2 else 0.0
    skew_term = max(skewness, _SKEWNESS_FACTOR * skewness) / (6 * math.sqrt(count))
    below, above = (
        min(max(quantile, side * _correct_for_skewness(side * quantile, skew_term)), 2 * quantile) for side in (1, -1)
    )
    return Estimate(mean, mean - below * error, mean + above * error)


def estimate_paired_ratio(values: Values, baseline: Values) -> Estimate | None:
    """mean(values) / mean(baseline) for paired series, so that their common noise cancels.

    This is Fieller's interval. There is no ratio unless both means are positive.
    """
    mean, baseline_mean = float(values.mean()), float(baseline.mean())
    if mean <= 0 or baseline_mean <= 0:
        return None
    ratio, count = mean / baseline_mean, len(values)
    if count < 2:
        return Estimate(ratio)
    residuals = values - ratio * baseline
    error, degrees_of_freedom = _compute_standard_error(residuals)
    quantile_squared = compute_t_quantile(degrees_of_freedom) ** 2
    # Solves (shift x baseline_mean)^2 = quantile^2 x variance of mean(residuals - shift x baseline) for the shift.
    covariance = np.cov(residuals, baseline) / count
    quadratic = baseline_mean**2 - quantile_squared * float(covariance[1, 1])
    linear = quantile_squared * float(covariance[0, 1])
    if quadratic <= 0:
        return Estimate(ratio)
    root = math.sqrt(linear**2 + quadratic * quantile_squared * error**2)
    return Estimate(ratio, max(0.0, ratio - (linear + root) / quadratic), ratio + (root - linear) / quadratic)


def estimate_unpaired_ratio(values: Values, baseline: Values) -> Estimate | None:
    """mean(values) / mean(baseline) for independent series: Welch's interval on the logarithm."""
    mean, baseline_mean = float(values.mean()), float(baseline.mean())
    if mean <= 0 or baseline_mean <= 0:
        return None
    ratio = mean / baseline_mean
    half_width = _compute_welch_half_width(values / mean, baseline / baseline_mean)
    if half_width is None:
        return Estimate(ratio)
    return Estimate(ratio, ratio * math.exp(-half_width), ratio * math.exp(half_width))


def estimate_unpaired_difference(values: Values, baseline: Values) -> Estimate:
    """mean(values) - mean(baseline) for independent series: Welch's interval."""
    difference = float(values.mean() - baseline.mean())
    half_width = _compute_welch_half_width(values, baseline)
    if half_width is None:
        return Estimate(difference)
    return Estimate(difference, difference - half_width, difference + half_width)


def estimate_pooled_difference(values: Values, baseline: Values) -> Estimate:
    """mean(values) - mean(baseline) for independent series of equal variance. One of them may have a single value."""
    difference, degrees_of_freedom = float(values.mean() - baseline.mean()), len(values) + len(baseline) - 2
    if not degrees_of_freedom:
        return Estimate(difference)
    variance = float(len(values) * values.var() + len(baseline) * baseline.var()) / degrees_of_freedom
    half_width = compute_t_quantile(degrees_of_freedom) * math.sqrt(variance * (1 / len(values) + 1 / len(baseline)))
    return Estimate(difference, difference - half_width, difference + half_width)


def excludes_value(estimate: Estimate, value: float) -> bool:
    """Whether `value` is outside the confidence interval. Verdicts use exactly the interval that reports print."""
    return estimate.low is not None and estimate.high is not None and not estimate.low <= value <= estimate.high


def classify_ratio(
    ratio: Estimate | None, margin: float = EQUIVALENCE_MARGIN, higher_is_better: bool = False
) -> Verdict:
    """The verdict "same" is an equivalence test: the whole interval must lie within `margin` of 1."""
    if ratio is None or ratio.low is None or ratio.high is None:
        return "undecided"
    is_different = excludes_value(ratio, 1)
    is_equivalent = ratio.low >= 1 - margin and ratio.high <= 1 + margin
    if is_equivalent and not (is_different and abs(ratio.value - 1) > margin / 2):
        return "same"
    if is_different:
        return "faster" if (ratio.value > 1) == higher_is_better else "slower"
    return "undecided"


def compute_autocorrelation(values: Values) -> float:
    """The lag-1 autocorrelation, corrected for the estimator's bias of -1/n."""
    deviations = values - values.mean()
    sum_of_squares = float(np.square(deviations).sum())
    return float((deviations[1:] * deviations[:-1]).sum()) / sum_of_squares + 1 / len(values) if sum_of_squares else 0.0


def compute_effective_sample_size(values: Values) -> float:
    """The length of the series, reduced if its autocorrelation is significant."""
    count = len(values)
    deviations = values - values.mean()
    sum_of_squares = float(np.square(deviations).sum())
    if count < _BATCH_COUNT or sum_of_squares == 0:
        return count
    inflation = 1.0
    lag_one = compute_autocorrelation(values)
    if lag_one > _DEPENDENCE_Z / math.sqrt(count):
        inflation = (1 + lag_one) / max(1 - lag_one, 1 / count)
    if count >= 3 * _BATCH_COUNT:
        # Low-frequency noise hardly affects the lag-1 autocorrelation, but it shows in an F test of batch means.
        between_sum_of_squares = sum(
            len(batch) * float(batch.mean()) ** 2 for batch in np.array_split(deviations, _BATCH_COUNT)
        )
        f_ratio = (
            between_sum_of_squares
            / (_BATCH_COUNT - 1)
            / (max(sum_of_squares - between_sum_of_squares, 1e-12 * sum_of_squares) / (count - _BATCH_COUNT))
        )
        if fdtrc(_BATCH_COUNT - 1, count - _BATCH_COUNT, f_ratio) < _DEPENDENCE_P:
            inflation = max(inflation, between_sum_of_squares / (_BATCH_COUNT - 1) / (sum_of_squares / (count - 1)))
    return max(3.0, count / inflation)


def detect_drift(values: Values) -> float | None:
    """The change from the start of the series to its end over its mean, if the linear trend is significant."""
    if len(values) < _BATCH_COUNT or values.mean() == 0:
        return None
    means = np.array([batch.mean() for batch in np.array_split(values, _BATCH_COUNT)])
    position = (np.arange(_BATCH_COUNT) + 0.5) / _BATCH_COUNT - 0.5
    position_variance = float(np.square(position).sum())
    slope = float((position * means).sum()) / position_variance
    error = math.sqrt(
        float(np.square(means - means.mean() - slope * position).sum()) / (_BATCH_COUNT - 2) / position_variance
    )
    is_significant = abs(slope) > compute_t_quantile(_BATCH_COUNT - 2, 1 - _DEPENDENCE_P / 2) * error
    return slope / float(values.mean()) if is_significant else None


def _compute_standard_error(values: Values) -> tuple[float, float]:
    """The mean's standard error, and its degrees of freedom."""
    count = compute_effective_sample_size(values)
    degrees_of_freedom = count - 1 if count == len(values) else min(count - 1, 2 * _BATCH_COUNT)
    return float(values.std(ddof=1)) / math.sqrt(count), degrees_of_freedom


def _correct_for_skewness(quantile: float, skew_term: float) -> float:
    if abs(skew_term) < 1e-9:
        return quantile
    return (math.cbrt(1 + 6 * skew_term * (quantile - skew_term)) - 1) / (2 * skew_term)


def _compute_welch_half_width(first: Values, second: Values) -> float | None:
    if min(len(first), len(second)) < 2:
        return None
    parts = [_compute_standard_error(first), _compute_standard_error(second)]
    variance = sum(error**2 for error, _ in parts)
    if variance == 0:
        return 0.0
    degrees_of_freedom = 1 / sum((error**2 / variance) ** 2 / part_degrees for error, part_degrees in parts)
    return compute_t_quantile(degrees_of_freedom) * math.sqrt(variance)
