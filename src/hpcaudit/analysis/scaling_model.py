"""Fits time against size with a few terms that have a physical meaning, and extrapolates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.statistics import Estimate, Values, compute_t_quantile

_MIN_SIZES = 4

_TERMS: dict[str, Callable[[Values], Values]] = {
    "": np.ones_like,
    "/ p": lambda size: 1 / size,
    "/ p^(2/3)": lambda size: size ** (-2 / 3),  # the surface of a three-dimensional subdomain
    "/ sqrt(p)": lambda size: size**-0.5,  # and of a two-dimensional one
    "log2(p)": np.log2,
    "sqrt(p)": np.sqrt,
    "p": lambda size: size,
}
_INCREASING_TERMS = ("log2(p)", "sqrt(p)", "p")
_STRONG_FORMS = [
    ("/ p",),
    *(("/ p", term) for term in _TERMS if term != "/ p"),
    *(("/ p", "", term) for term in _INCREASING_TERMS),
]
_WEAK_FORMS = [("",), *(("", term) for term in _INCREASING_TERMS)]
# A floor on the noise estimate, since a few points can fit a curve by chance.
_MIN_RELATIVE_NOISE = 0.01


@dataclass(frozen=True)
class ScalingModel:
    """time = the sum of coefficient x term. `scatter` is the relative standard deviation of the runs around it."""

    terms: dict[str, float]
    scatter: float
    predictions: dict[int, Estimate]


@dataclass(frozen=True)
class _Fit:
    form: tuple[str, ...]
    coefficients: Values
    covariance: Values
    scatter: float
    degrees_of_freedom: int

    def predict(self, size: int) -> tuple[float, float]:
        """The time of one run, and the half-width of its 95% prediction interval."""
        row = _build_design_matrix(self.form, np.array([float(size)]))[0]
        time_s = float(row @ self.coefficients)
        return time_s, compute_t_quantile(self.degrees_of_freedom) * self.scatter * math.sqrt(
            row @ self.covariance @ row + time_s**2
        )


def fit_model(
    sizes: Sequence[int], times_s: Sequence[float], weak: bool, targets: Sequence[int]
) -> ScalingModel | None:
    """Repeats are separate points. A prediction's range spans every form that fits about as well as the best."""
    if len(set(sizes)) < _MIN_SIZES or min(times_s) <= 0:
        return None
    candidates = (
        _fit_form(form, np.array(sizes, float), np.array(times_s)) for form in (_WEAK_FORMS if weak else _STRONG_FORMS)
    )
    fits = [fit for fit in candidates if fit.coefficients.min() > 0]
    # An additional term must reduce the scatter by a third.
    best = min(fits, key=lambda fit: fit.scatter * 1.5 ** len(fit.form))
    max_residual = best.scatter**2 * (best.degrees_of_freedom + compute_t_quantile(best.degrees_of_freedom) ** 2)
    # A form with one degree of freedom has an interval twelve standard deviations wide, whatever the data.
    plausible_fits = [
        fit
        for fit in fits
        if fit is best or (fit.degrees_of_freedom > 1 and fit.scatter**2 * fit.degrees_of_freedom <= max_residual)
    ]
    predictions = {}
    for target in targets:
        ranges = [fit.predict(target) for fit in plausible_fits]
        low_s = max(0.0, min(time_s - half_width_s for time_s, half_width_s in ranges))
        predictions[target] = Estimate(best.predict(target)[0], low_s, max(map(sum, ranges)))
    return ScalingModel(dict(zip(best.form, best.coefficients.tolist(), strict=True)), best.scatter, predictions)


def _build_design_matrix(form: Sequence[str], sizes: Values) -> Values:
    return np.column_stack([_TERMS[term](sizes) for term in form])


def _fit_form(form: tuple[str, ...], sizes: Values, times_s: Values) -> _Fit:
    """Least squares on relative errors, since noise grows with the time."""
    design = _build_design_matrix(form, sizes) / times_s[:, None]
    scales = np.linalg.norm(design, axis=0)
    inverse = np.linalg.pinv(design / scales) / scales[:, None]
    coefficients = inverse.sum(axis=1)
    degrees_of_freedom = len(sizes) - len(form)
    scatter = math.sqrt(float(np.square(design @ coefficients - 1).sum()) / degrees_of_freedom)
    return _Fit(form, coefficients, inverse @ inverse.T, max(scatter, _MIN_RELATIVE_NOISE), degrees_of_freedom)
