"""The base class of the count models, with their validation, control variate and importance sampling.

The proposal distribution for rare events is a mixture: half of the replicates are unchanged, and the other
half increment the count of one random unit. See docs/method.md.

A *unit* is one coordinate. Its *size*, or `scale`, is its exposure or number of trials, and σ = 1/√size. Its
*rate* is count/size. An *event* is a Poisson occurrence, or the rarer outcome of a binomial trial.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import LocationFormatter, RiskmcError, raise_if_any_invalid
from riskmc.jit.options import no_reassociation
from riskmc.models.base import NOISE_TERM, Batch, Model
from riskmc.models.distributions import ThetaDistribution
from riskmc.models.vector import Vector
from riskmc.numerics import MIN_MEAN
from riskmc.numerics.count_tables import compute_table_sizes
from riskmc.numerics.elementary import Word, log
from riskmc.numerics.philox import bits_to_uniform

MAX_TOTAL_COUNT = 1e12

RARE_TOTAL_COUNT = 3
"""Importance sampling is used if a replicate's expected total count is below this."""
RARE_UNIT_COUNT = 0.1
"""Importance sampling is used if a unit's expected count is below this."""
SHORT_RUN_RARE_UNIT_COUNT = 0.6
"""The replacement for RARE_UNIT_COUNT in a run of fewer than SHORT_RUN_REPLICATE_COUNT replicates."""
SHORT_RUN_REPLICATE_COUNT = 30_000
LOW_COUNT_THRESHOLD = 100
"""Control variates are not used if replicates × (expected total count)² is below this."""


def check_counts(counts: FloatArray, format_location: LocationFormatter) -> None:
    """Check that counts are non-negative integers or NaN, with totals of at most MAX_TOTAL_COUNT."""
    cause = "is not a count: it must be a non-negative integer, and not a rate or a proportion"
    raise_if_any_invalid((counts < 0) | (counts % 1 > 0), counts, cause, format_location)
    total = np.nansum(counts, axis=-1).max()
    if total > MAX_TOTAL_COUNT:
        raise RiskmcError(f"the counts sum to {total:g}; the limit is {MAX_TOTAL_COUNT:g}.")


@no_reassociation
def compute_half_deviance(rate: float, mean: float) -> float:
    """Compute x log(x/m) − (x − m), the maximum Poisson log likelihood at rate x minus that of the mean m."""
    if rate == 0.0:
        return mean
    ratio = max(mean / rate, 1e-300)
    # Near 1, correct the logarithm for the rounding of `ratio`.
    rounding_error = (mean - rate) / rate - (ratio - 1.0) if abs(ratio - 1.0) < 0.01 else 0.0
    return mean - rate - rate * (log(ratio) + rounding_error)


def draw_increment_index(bits: Word, k: int) -> float:
    """Draw the index of the count to increment, uniformly from [0, 2k). An index ≥ k selects no count."""
    return float(int(bits_to_uniform(bits) * 2 * k))


def compute_increment_weight(likelihood_ratio_sum: float, k: int) -> float:
    """Compute a replicate's importance weight from the sum of its k likelihood ratios.

    The likelihood ratio of a unit is the probability of its count after an increment, divided by the
    probability under the model.
    """
    return 1.0 / (0.5 + likelihood_ratio_sum / (2.0 * k))


class _ExpectedCounts(NamedTuple):
    """Expected numbers of events."""

    by_unit: FloatArray
    """Those of some single units, which include the unit with the fewest."""
    total: float
    """That of a whole replicate of k units."""


class CountModel(Model):
    """A model in which x is a vector of counts."""

    max_rate = np.inf
    """The maximum of count/size."""
    increments: tuple[int, ...] = (1,)
    """The numbers of events that importance sampling may add, each with equal probability."""

    @abstractmethod
    def compute_tail_probabilities(
        self, counts: FloatArray, theta: float, size: float
    ) -> tuple[FloatArray, FloatArray]:
        """Compute P(X ≤ count) and P(X > count), where X is the random count of one unit.

        Args:
            counts: The points at which to evaluate the two tails.
            theta: The unit's expected rate.
            size: The unit's exposure or number of trials.
        """

    @abstractmethod
    def compute_mean_absolute_errors(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        """Compute E|rate − θ| elementwise."""

    def compute_event_rates(self, theta: FloatArray) -> FloatArray:
        """Compute the rate of the outcome that importance sampling treats as the event."""
        return theta

    def compute_increment_probabilities(self, sigma: FloatArray) -> FloatArray:
        """Compute the probability that an increment selects each unit. Units are on the last axis."""
        return np.full(sigma.shape, 1 / sigma.shape[-1])

    @property
    def count_names(self) -> tuple[str, ...]:
        return ("x", "trials") if self.exposure_or_trials_key == "trials" else ("x",)

    def check_data(self, x: FloatArray, scale: FloatArray, format_location: LocationFormatter) -> None:
        check_counts(x, format_location)

    def find_nearest_data(self, estimates: FloatArray, batch: Batch) -> FloatArray:
        return np.round(np.clip(estimates, 0, self.max_rate) * batch.sizes)

    def compute_controls(self, batch: Batch, is_centred: bool) -> dict[int, FloatArray]:
        """Return the only control variate, Σ(rate − θ), whose mean is 0."""
        return {NOISE_TERM: np.einsum("ij->i", batch.ordinary_estimates) - np.einsum("ij->i", batch.theta)}

    def get_control_means(self, k: int, is_centred: BoolArray) -> dict[int, FloatArray | float]:
        return {NOISE_TERM: 0}

    def compute_expected_total_count(self, theta: ThetaDistribution, scale: Vector) -> float:
        return (
            self._compute_expected_counts(theta, scale).total
            if self.has_exposures_or_trials
            else scale.k * theta.mean
        )

    def has_low_counts(self, expected_totals: FloatArray, replicate_count: int) -> BoolArray:
        # At a tiny total, outcomes that the control variates do not explain are never sampled, so the
        # regression appears to be exact.
        return replicate_count * expected_totals**2 < LOW_COUNT_THRESHOLD

    def has_rare_draws(
        self, theta: ThetaDistribution, scale: Vector, replicate_count: int, uses_sufficient_statistics: bool
    ) -> bool:
        has_rare_total = 0 < self.compute_expected_total_count(theta, scale) < RARE_TOTAL_COUNT
        if has_rare_total or uses_sufficient_statistics:
            return has_rare_total
        is_short_run = replicate_count < SHORT_RUN_REPLICATE_COUNT
        threshold = SHORT_RUN_RARE_UNIT_COUNT if is_short_run else RARE_UNIT_COUNT
        unit_counts = self._compute_expected_counts(theta, scale).by_unit
        return bool(((unit_counts > 0) & (unit_counts < threshold)).any())

    def get_table_size(self, mean: float) -> float:
        return float(compute_table_sizes(np.array(mean)))

    def _sum_expected_errors(self, power: int, theta: Vector, sigma: Vector) -> float:
        """Compute ΣE|rate − θᵢ|^power for a fixed θ."""
        compute_moments = self.compute_variances if power == 2 else self.compute_mean_absolute_errors
        return float(compute_moments(theta.to_array(), sigma.to_array()).sum())

    def _compute_expected_counts(self, theta: ThetaDistribution, scale: Vector) -> _ExpectedCounts:
        """Compute the expected numbers of events of single units and of a whole replicate."""
        # A user's data function (which simulates the data) may return sizes that replace the config's.
        sizes = theta.data_function_scale or scale
        values = theta.representative_values
        if values is None:
            # The prior's minimum and typical largest value represent single units. Its mean gives the total.
            rates = self.compute_event_rates(np.array([*theta.min_and_magnitude, theta.mean]))
            return _ExpectedCounts(np.maximum(rates[:2], MIN_MEAN) * sizes.min, rates[2] * sizes.total)
        # A data function's `values` span several replicates, so totals are rescaled to `scale.k` units.
        if sizes.is_constant:
            distinct_values, multiplicities = values.count_values()
            by_unit = self.compute_event_rates(distinct_values) * sizes.min
            return _ExpectedCounts(by_unit, (by_unit * multiplicities).sum() * scale.k / values.k)
        by_unit = self.compute_event_rates(values.to_array()) * np.resize(sizes.to_array(), values.k)
        return _ExpectedCounts(by_unit, by_unit.mean() * scale.k)
