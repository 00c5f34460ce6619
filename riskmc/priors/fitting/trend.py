"""Selects the measure of size, and the knots of the centre's trend on it.

The values and their standard errors cannot show whether σ was computed from x. So a trend is fitted only if
it holds for every plausible measure of size: see `priors.size`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.fitting.regression import Regression, fit_regression
from riskmc.priors.fitting.sample import Sample
from riskmc.priors.prior import build_design
from riskmc.priors.size import CONSTANT_VARIANCE, VARIANCE_FUNCTIONS, SizeTrend, VarianceFunction

CLIPPED_FRACTION = 0.002
"""The fraction of the sizes at each end that is clipped. It is at least one unit."""
MIN_SIZE_RANGE = 1e-6
"""The difference in z below which two sizes are equal, apart from rounding error."""
MIN_TREND_STATISTIC = 3
"""The |t| that a linear trend requires. Chance exceeds it in 0.3% of data sets."""
KNOT_PENALTY = 5
"""The increase in the Wald statistic that each interior knot requires."""
CURVE_SEGMENT_COUNTS = (2, 4, 8)
MIN_UNITS_PER_SEGMENT = 40

MIN_SUSPECT_STATISTIC = 2.5
"""The |t| of the trend on log σ from which other measures of size are tested."""
MAX_SPREAD_RATIO = 1.1
"""The limit on sd(z)/sd(log σ). Removing the true V(x) from σ would not increase its variation."""
MIN_SPURIOUS_FRACTION = 0.25
"""The fraction of the t statistic of log σ that another measure must remove, to replace log σ."""
SMOOTHING_ROUND_COUNT = 2
MIN_SPURIOUS_CURVE_FRACTION = 0.5
"""The fraction of a curve's χ² statistic that another measure must remove, for the curve to be declined."""
MAX_DISPERSION_DEFICIT = 3
"""The number of standard errors by which the residuals about a real trend may vary less than their noise."""


class TrendFit(NamedTuple):
    """The regression of the centre on the covariates and one basis of size."""

    trend: SizeTrend
    design: FloatArray
    regression: Regression

    @property
    def centres(self) -> FloatArray:
        return self.design @ self.regression.coefficients

    @property
    def is_curved(self) -> bool:
        """True if the trend has an interior knot."""
        return self.trend.knots.size > 2

    @property
    def wald_statistic(self) -> float:
        """The χ² statistic of the trend, under the less favourable of the two covariances."""
        count = self.trend.knots.size - 1
        if count < 1:
            return 0
        rises = self.regression.coefficients[-count:]
        covariances = [self.regression.inverse_information, self.regression.sandwich_covariance]
        precisions = np.linalg.pinv(np.array(covariances)[:, -count:, -count:], hermitian=True)
        return max(float((rises @ precisions @ rises).min()), 0)

    @property
    def t_statistic(self) -> float:
        """The signed root of `wald_statistic`, for a linear trend."""
        return float(np.sign(self.regression.coefficients[-1]) * np.sqrt(self.wald_statistic))

    @property
    def penalized_statistic(self) -> float:
        """The criterion by which the number of knots is selected. It is 0 without a trend."""
        if not self.trend.knots.size:
            return 0
        return self.wald_statistic - MIN_TREND_STATISTIC**2 - KNOT_PENALTY * (self.trend.knots.size - 2)


def _refit_with_smoothed_sigma(sample: Sample, fit: TrendFit) -> TrendFit:
    """Return `fit` with weights that hardly contain the noise of x, if its variance function is smoothed."""
    units = sample.units
    function = fit.trend.variance_function
    if not function.is_smoothed:
        return fit
    for _ in range(SMOOTHING_ROUND_COUNT):
        sigma = function.smooth_sigma(units.x, units.scale, fit.centres, fit.regression.prior_variance)
        regression = fit_regression(sample._replace(units=units._replace(scale=sigma)), fit.design)
        fit = fit._replace(regression=regression)
    return fit


def fit_trend(sample: Sample, variance_function: VarianceFunction, segment_count: int) -> TrendFit:
    """Regress on the covariates and a piecewise linear function of size.

    Args:
        sample: The data.
        variance_function: The formula that defines the measure of size.
        segment_count: The largest number of linear segments. There are none if the sizes are equal.
    """
    x = sample.units.x
    scale = sample.units.scale
    log_sigma = sample.family.compute_log_sigma(scale)
    unclipped_sizes = log_sigma - variance_function.compute_log(x) / 2
    tail_fraction = max(CLIPPED_FRACTION, 1.5 / sample.unit_count)
    lower, upper = sample.compute_quantile(unclipped_sizes, np.array([tail_fraction, 1 - tail_fraction]))
    trend = SizeTrend(variance_function=variance_function)
    if upper - lower > MIN_SIZE_RANGE:
        trend = replace(trend, limits=(float(lower), float(upper)))
        if segment_count:
            interior = sample.compute_quantile(unclipped_sizes, np.arange(1, segment_count) / segment_count)
            knots = np.r_[lower, interior[interior < upper - MIN_SIZE_RANGE], upper]
            trend = replace(trend, knots=knots[np.diff(knots, prepend=-np.inf) > MIN_SIZE_RANGE])
    design = build_design(sample.units, trend, trend.measure_sizes(x, log_sigma))
    return _refit_with_smoothed_sigma(sample, TrendFit(trend, design, fit_regression(sample, design)))


def select_trend(sample: Sample, variance_function: VarianceFunction) -> TrendFit:
    """Return the best of no trend, a line and several piecewise linear curves."""
    fits = [fit_trend(sample, variance_function, 0)]
    if np.ptp(fits[0].trend.limits):
        curve_counts = [n for n in CURVE_SEGMENT_COUNTS if sample.unit_count >= MIN_UNITS_PER_SEGMENT * n]
        fits += [fit_trend(sample, variance_function, count) for count in (1, *curve_counts)]
    return max(fits, key=lambda fit: fit.penalized_statistic)


class SizeMeasure(NamedTuple):
    """The measure of size that is least favourable to a trend."""

    variance_function: VarianceFunction = CONSTANT_VARIANCE
    is_trend_declined: bool = False
    """True if x has a trend on log σ that could result from computing σ from x."""
    is_sigma_suspect: bool = False
    """True if x has any trend on log σ."""


def _list_plausible_functions(sample: Sample) -> list[VarianceFunction]:
    """Return the formulas by which σ may have been computed from x."""
    x = sample.units.x
    sigma = sample.units.scale
    log_sigma = np.log(sigma)
    max_sd = MAX_SPREAD_RATIO * sample.compute_sd(log_sigma)
    return [
        function
        for function in VARIANCE_FUNCTIONS.values()
        if function is not CONSTANT_VARIANCE
        and function.accepts(x)
        and sample.compute_sd(log_sigma - function.compute_log(x) / 2) <= max_sd
    ]


def _explains_noise(sample: Sample, fit: TrendFit) -> bool:
    """Return whether the trend removes part of the noise itself, whatever formula gave σ."""
    x = sample.units.x
    sigma = sample.units.scale
    df = sample.unit_count - sample.count_parameters(fit.regression.inverse_information)
    dispersion = sample.multiplicities @ ((x - fit.centres) / sigma) ** 2 / df
    # The cube root of χ²/df is nearly normal (Wilson and Hilferty).
    variance = 2 / (9 * df)
    return bool(np.cbrt(dispersion) < 1 - variance - MAX_DISPERSION_DEFICIT * np.sqrt(variance))


def select_size_measure(sample: Sample) -> SizeMeasure:
    """Test whether a trend of normal observations on log σ could result from computing σ from x."""
    line = fit_trend(sample, CONSTANT_VARIANCE, 1)
    statistic = abs(line.t_statistic)
    if statistic < MIN_SUSPECT_STATISTIC:
        return SizeMeasure()
    functions = [
        function for function in _list_plausible_functions(sample) if function.explains_slope != "none"
    ]
    fits = {function: fit_trend(sample, function, 1) for function in functions}
    fits[CONSTANT_VARIANCE] = line
    # A statistic is positive if it has the sign of the trend on log σ.
    statistics = {function: np.sign(line.t_statistic) * fit.t_statistic for function, fit in fits.items()}

    def get_priority(function: VarianceFunction) -> tuple[bool, float]:
        """Prefer a formula for positive values that removes most of the trend, and then the weakest trend."""
        magnitude = abs(statistics[function])
        if function.is_for_positive_values and magnitude < max(MIN_SUSPECT_STATISTIC, statistic / 2):
            return False, max(magnitude, MIN_SUSPECT_STATISTIC)  # Of several that fit, the first is chosen.
        return True, magnitude

    candidates = [
        function
        for function, function_statistic in statistics.items()
        if function.explains_slope == "any part" or function_statistic < MIN_TREND_STATISTIC
    ]
    function = min(candidates, key=get_priority)
    if abs(statistics[function]) > (1 - MIN_SPURIOUS_FRACTION) * statistic:
        function = CONSTANT_VARIANCE
    is_declined = min(statistics.values()) < MIN_TREND_STATISTIC or _explains_noise(sample, fits[function])
    has_trend = statistic >= MIN_TREND_STATISTIC or function is not CONSTANT_VARIANCE
    return SizeMeasure(function, is_trend_declined=is_declined and has_trend, is_sigma_suspect=True)


def retest_curve(sample: Sample, curve: TrendFit) -> SizeMeasure | None:
    """Decline a `curve` on log σ that is mostly not a slope, if another measure of size removes most of it.

    If σ is computed from x, the noise moves each unit along log σ, which bends the ends of the trend. It also
    biases the weights 1/σ², which can cancel the slope.
    """
    max_statistic = (1 - MIN_SPURIOUS_CURVE_FRACTION) * curve.wald_statistic
    if fit_trend(sample, CONSTANT_VARIANCE, 1).wald_statistic >= max(MIN_TREND_STATISTIC**2, max_statistic):
        return None  # The curve is mostly its slope, which `select_size_measure` has tested.
    fits = [select_trend(sample, function) for function in _list_plausible_functions(sample)]
    fits = [fit for fit in fits if fit.wald_statistic < max_statistic]
    if not fits:
        return None
    weakest = min(fits, key=lambda fit: fit.penalized_statistic)
    return SizeMeasure(weakest.trend.variance_function, is_trend_declined=True, is_sigma_suspect=True)
