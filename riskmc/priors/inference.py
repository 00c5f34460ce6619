"""The priors of one fitted estimator, and which of them answers each question about θ.

A plug-in prior can give good estimates and yet an overconfident posterior: its variance may be 0, or its
support a few points. So an estimator may use one prior for its estimates, and another for their uncertainty.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Prior, Units

MIN_SIZE_FRACTION = 1e-12
"""The floor on a unit's fraction of the total size, which gives the limit for a size of 0."""


class PriorSet(Protocol):
    """The priors of one estimator on one data set. Several may be the same object."""

    @property
    def estimation(self) -> Prior | None:
        """The prior whose posterior means are the estimates, or None if there is no such prior."""

    @property
    def uncertainty(self) -> Prior | None:
        """The prior for intervals, probabilities and ranks, or None if the data are too few to fit it."""

    @property
    def interval_correction(self) -> Prior | None:
        """A prior whose intervals are also included in the intervals, or None."""

    @property
    def sign(self) -> Prior | None:
        """The prior for false sign rates, which may have a point mass at 0. None for counts."""


@dataclass(frozen=True, kw_only=True)
class FixedPriorSet:
    """A `PriorSet` that needs no further fitting, as a file stores it."""

    estimation: Prior | None
    uncertainty: Prior | None
    interval_correction: Prior | None
    sign: Prior | None


def _compute_undetectable_rates(sizes: FloatArray, total_size: float, tail_probability: float) -> FloatArray:
    """Return the smallest upper bounds that cover under every prior, if no unit has an event.

    Let each of k units of size n have the rate r with probability p, and otherwise the rate 0. The
    probability that a given unit has the rate r and that no event occurs is at most
    (1 − 1/k)^(k − 1)/[k(exp(nr) − 1)], for any p. The numerator is at most exp(1/k − 1). This solves for r,
    with the unit's fraction of `total_size` as 1/k. For k = 1 it is about the exact (Garwood) bound.
    """
    fractions = np.fmax(sizes / total_size, MIN_SIZE_FRACTION)
    reciprocal_counts = np.minimum(fractions, 1)  # A new unit may be larger than all those of the fit.
    expected_counts = np.log1p(reciprocal_counts * np.exp(reciprocal_counts - 1) / tail_probability)
    return np.asarray(expected_counts / (fractions * total_size))


def compute_intervals(
    priors: PriorSet, units: Units, estimates: FloatArray, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return equal-tailed posterior intervals, extended to contain the estimates.

    A count of 0 has the lower bound 0, and likewise at the top of a proportion, as in Jeffreys's interval.
    A few events cannot show the shape of a prior, so the upper bound of a count is at least the one that
    covers under every prior if there are no events. The same applies to the failures of a proportion.

    Args:
        priors: The priors. Without `uncertainty`, each interval is the whole range of θ.
        units: The k observations.
        estimates: Their estimates, of shape (k,).
        level: The probability of each interval.
    """
    known_prior = priors.uncertainty or priors.estimation
    assert known_prior
    lower_limit, upper_limit = known_prior.family.support
    if priors.uncertainty is None:
        return np.full(estimates.size, lower_limit, float), np.full(estimates.size, upper_limit, float)
    low = estimates
    high = estimates
    for prior in filter(None, (priors.uncertainty, priors.interval_correction)):
        prior_low, prior_high = Posterior(prior, units).compute_quantiles(
            np.array([1 - level, 1 + level]) / 2
        )
        low = np.minimum(low, prior_low)
        high = np.maximum(high, prior_high)
    if total_size := priors.uncertainty.total_size:
        rates = _compute_undetectable_rates(units.scale, total_size, (1 - level) / 2)
        if upper_limit == 1:  # A trial with the rate r fails with the probability exp(−r).
            low = np.minimum(low, np.exp(-rates))
            rates = -np.expm1(-rates)
        high = np.maximum(high, rates)
    with np.errstate(invalid="ignore"):
        ordinary_estimates = units.x / units.scale  # Only a count's can equal a limit.
    low = np.where(ordinary_estimates == lower_limit, lower_limit, low)
    return low, np.where(ordinary_estimates == upper_limit, upper_limit, high)


def compute_running_means(rates: FloatArray) -> FloatArray:
    """Return, for each local error rate, the mean of all that are at most as large: an s-value or q-value."""
    sorted_rates = np.sort(rates)
    running_means = sorted_rates.cumsum() / np.arange(1, rates.size + 1)
    return running_means[np.searchsorted(sorted_rates, rates, side="right") - 1]
