"""The weighted units to which a prior is fitted. A stratified sample represents a large data set."""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.families import Family
from riskmc.priors.prior import Units

MAX_SAMPLED_UNIT_COUNT = 16_000
EXTREME_COUNT = 3_000
"""The number of units with the most extreme residuals, all of which are in the sample."""
STRATUM_COUNT = 32
"""The number of quantile bins of size, within which the other units are sampled systematically."""
TIE_BREAKING_FACTOR = 1e-12
"""The multiple of log scale that orders units with equal residuals, at less cost than a second sort key."""
MAX_TOTAL_MULTIPLICITY = 100_000
"""The largest number of units that a sample counts as. Its own error would otherwise appear significant."""


class Sample(NamedTuple):
    """n units, each of which represents some of the data."""

    family: Family
    units: Units
    multiplicities: FloatArray
    """The number of units that each one counts as, of shape (n,)."""
    category_precision: FloatArray | float = 0
    """The prior precision of the q slopes that the random effects of categories give, of shape (q, q)."""

    @property
    def unit_count(self) -> float:
        return float(self.multiplicities.sum())

    @property
    def has_random_effects(self) -> bool:
        return isinstance(self.category_precision, np.ndarray)

    def count_parameters(self, covariance: FloatArray) -> float:
        """Return the effective number of coefficients, given their covariance. A shrunk one counts less."""
        slopes = slice(1, 1 + self.units.covariates.shape[1])
        return len(covariance) - float((covariance[slopes, slopes] * self.category_precision).sum())

    def compute_mean(self, values: FloatArray) -> float:
        """Return the weighted mean of `values`, which has one entry per unit."""
        return float(np.average(values, weights=self.multiplicities))

    def compute_sd(self, values: FloatArray) -> float:
        """Return the weighted standard deviation of `values`, which has one entry per unit."""
        return float(np.sqrt(self.compute_mean((values - self.compute_mean(values)) ** 2)))

    def compute_quantile(self, values: FloatArray, probability: FloatArray | float) -> FloatArray:
        """Return weighted quantiles of `values`, which has one entry per unit. Each is one of the values."""
        if values.size > MAX_SAMPLED_UNIT_COUNT:  # It has not been thinned, so its multiplicities are all 1.
            return np.asarray(np.quantile(values, probability, method="inverted_cdf"))
        order = np.argsort(values)
        cumulative = self.multiplicities[order].cumsum()
        return np.asarray(values[order[np.searchsorted(cumulative, probability * cumulative[-1])]])

    def thin(self, centres: FloatArray | None = None) -> Sample:
        """Return at most MAX_SAMPLED_UNIT_COUNT weighted units. The selection does not depend on their order.

        Args:
            centres: The centre of each unit's prior, or None for one centre. A sample that is larger than
                the limit has not been thinned, so its multiplicities are all 1.
        """
        x = self.units.x
        scale = self.units.scale
        if x.size <= MAX_SAMPLED_UNIT_COUNT:
            return self
        values, variances = self.family.transform_data(x, scale)
        residuals = values - (np.median(values) if centres is None else centres)
        standardized = residuals / np.sqrt(variances + np.median(residuals**2))
        order = np.argsort(standardized + TIE_BREAKING_FACTOR * np.log(scale))
        half_count = EXTREME_COUNT // 2
        extremes = np.r_[order[:half_count], order[-half_count:]]
        others = order[half_count:-half_count]
        edges = np.sort(scale)[np.arange(1, STRATUM_COUNT) * x.size // STRATUM_COUNT]
        strata = np.searchsorted(edges, scale[others]).astype(np.uint8)
        others = others[np.argsort(strata, kind="stable")]

        sampled_count = MAX_SAMPLED_UNIT_COUNT - EXTREME_COUNT
        stride = others.size / sampled_count
        sampled = others[((np.arange(sampled_count) + 0.5) * stride).astype(int)]
        multiplicities = np.r_[np.ones(EXTREME_COUNT), np.full(sampled_count, stride)]
        multiplicities *= min(MAX_TOTAL_MULTIPLICITY / x.size, 1)
        return self._replace(units=self.units.select(np.r_[extremes, sampled]), multiplicities=multiplicities)


def build_sample(family: Family, units: Units) -> Sample:
    """Return all the units, each with the multiplicity 1."""
    return Sample(family, units, np.ones(units.x.size))
