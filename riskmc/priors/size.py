"""Measures of a unit's size, and the trend of a prior on them.

If σ² = V(x)/n, then log σ contains the noise of x, and a trend on it is spurious. The measure
z = log σ − ½ log V(x) contains only n. A larger z is a smaller, noisier unit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from riskmc.arrays import FloatArray

MAX_SMOOTHING_SHIFT = 2
"""The distance from x, in standard errors, within which `smooth_sigma` evaluates V. It protects outliers."""
MAX_SMOOTHING_RATIO = 2


@dataclass(frozen=True)
class VarianceFunction:
    """A formula V by which a variance σ² = V(x)/n is commonly computed from the value x."""

    name: str
    """The name in a saved prior."""
    description: str
    """The kind of values that have this variance, for messages."""
    compute_log: Callable[[FloatArray], FloatArray]
    domain: tuple[float, float] = (-math.inf, math.inf)
    """The open interval of x in which V is positive."""
    explains_slope: Literal["any part", "whole", "none"] = "any part"
    """How much of a linear trend on log σ may be attributed to V. A V of |x| weakens real trends too."""

    @property
    def is_for_positive_values(self) -> bool:
        """True for rates and proportions. Data that are all in such a domain are evidence for the formula."""
        return self.domain[0] == 0

    @property
    def is_smoothed(self) -> bool:
        """True if `smooth_sigma` applies V. Any real values could be logarithms, so those are excluded."""
        return math.isfinite(self.domain[0])

    def accepts(self, x: FloatArray) -> bool:
        """Return whether every value is in the domain."""
        return bool(self.domain[0] < x.min() and x.max() < self.domain[1])

    def smooth_sigma(
        self, x: FloatArray, sigma: FloatArray, centres: FloatArray, prior_variance: float
    ) -> FloatArray:
        """Return σ with V evaluated at a linear shrinkage estimate of x.

        A value that is low by chance has too small a σ, and so would get too much weight and too narrow an
        interval.

        Args:
            x, sigma: The values and their standard errors, of shape (k,).
            centres, prior_variance: The mean of each unit's prior, and the variance about it.
        """
        if not self.is_smoothed:
            return sigma
        shifts = sigma**2 / (sigma**2 + prior_variance) * (centres - x)
        estimates = x + np.clip(shifts, -MAX_SMOOTHING_SHIFT * sigma, MAX_SMOOTHING_SHIFT * sigma)
        ratios = np.exp((self.compute_log(estimates) - self.compute_log(x)) / 2)
        ratios = np.where(np.isnan(ratios), 1, ratios)  # A value outside the domain keeps its σ.
        return np.asarray(sigma * np.clip(ratios, 1 / MAX_SMOOTHING_RATIO, MAX_SMOOTHING_RATIO))


CONSTANT_VARIANCE = VarianceFunction("constant", "", np.zeros_like)
VARIANCE_FUNCTIONS = {
    function.name: function
    for function in (
        CONSTANT_VARIANCE,
        VarianceFunction("rate", "rates and proportions", np.log, (0, math.inf)),
        VarianceFunction("proportion", "proportions", lambda x: np.log(x * (1 - x)), (0, 1)),
        VarianceFunction("percentage", "percentages", lambda x: np.log(x * (100 - x)), (0, 100)),
        # The sample sd of skewed data rises with their mean: in proportion if gamma, and faster if lognormal.
        VarianceFunction("square", "means of skewed data", lambda x: 2 * np.log(x), (0, math.inf)),
        VarianceFunction("fourth_power", "means of skewed data", lambda x: 4 * np.log(x), (0, math.inf)),
        VarianceFunction("log_count", "log ratios", np.negative),
        VarianceFunction("log_reciprocal", "log ratios", np.positive),
        # A relative change, such as the lift of an A/B test, is a ratio minus 1.
        VarianceFunction("change", "relative changes", lambda x: 2 * np.log1p(x), (-1, math.inf)),
        VarianceFunction(
            "percent_change", "relative changes", lambda x: 2 * np.log(100 + x), (-100, math.inf)
        ),
        VarianceFunction("correlation", "correlations", lambda x: 2 * np.log1p(-x * x), (-1, 1), "whole"),
        VarianceFunction("correlation_test", "correlations", lambda x: np.log1p(-x * x), (-1, 1), "whole"),
        VarianceFunction("cohen_d", "effect sizes", lambda x: np.log1p(x * x / 8), explains_slope="none"),
    )
}


@dataclass(frozen=True, kw_only=True)
class SizeTrend:
    """The dependence of a prior on the size z. The default is none."""

    variance_function: VarianceFunction = CONSTANT_VARIANCE
    limits: tuple[float, float] = (0, 0)
    """The range to which z is clipped, so that no trend is extrapolated."""
    knots: FloatArray = field(default_factory=lambda: np.empty(0))
    """The ascending values of z between which the centre is linear. Empty if it has no trend."""
    scale_exponent: float = 0
    """The α in the multiplier exp(α(z − midpoint of `limits`)) of the prior's spread."""

    @property
    def midpoint(self) -> float:
        return sum(self.limits) / 2

    def measure_sizes(self, x: FloatArray, log_sigma: FloatArray) -> FloatArray:
        """Return the clipped z of each unit. An unknown z (NaN) becomes the midpoint of `limits`."""
        sizes = np.clip(log_sigma - self.variance_function.compute_log(x) / 2, *self.limits)
        return np.where(np.isnan(sizes), self.midpoint, sizes)

    def build_basis(self, sizes: FloatArray) -> FloatArray:
        """Return one column for each interval between knots, which rises from −½ to ½ across it."""
        return np.asarray(np.clip((sizes[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1) - 0.5)

    def compute_multipliers(self, sizes: FloatArray) -> FloatArray:
        """Return the factor by which each unit's prior is stretched about its centre."""
        return np.asarray(np.exp(self.scale_exponent * (sizes - self.midpoint)))
