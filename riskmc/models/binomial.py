"""The binomial model, Z ~ Binomial(n, p). θ is p, and the ordinary estimate is the *rate* Z/n.

A *unit* is one coordinate. Its *size*, or `scale`, is n, and its σ is 1/√n. An *event* is the rarer outcome:
a success if p ≤ ½, and otherwise a failure.
"""

import math

import numpy as np
lazy from scipy.special import betainc, betaincinv
lazy from scipy.stats import binom

from riskmc.arrays import FloatArray
from riskmc.errors import LocationFormatter, RiskmcError, raise_if_any_invalid
from riskmc.jit.entry_points import entry_point
from riskmc.jit.options import no_allocation
from riskmc.models.base import Batch, Sampler
from riskmc.models.counts import (
    MAX_TOTAL_COUNT,
    CountModel,
    compute_half_deviance,
    compute_increment_weight,
    draw_increment_index,
)
from riskmc.models.distributions import Prior, ThetaDistribution
from riskmc.models.likelihood import Likelihood
from riskmc.models.split import EXTRA_VARIANCE, Split, centre_differences
from riskmc.models.vector import Vector
from riskmc.numerics import MIN_MEAN
from riskmc.numerics.count_tables import NO_TABLE, build_count_tables
from riskmc.numerics.philox import PURPOSE_IMPORTANCE_SAMPLING, generate_bits
from riskmc.numerics.vectors import add_unordered, broadcast_row_index
lazy from riskmc.numerics.stream import RandomStream

HYPERGEOMETRIC_TRIAL_LIMIT = 1e9
"""NumPy's hypergeometric sampler requires fewer trials than this."""
ZERO_VARIANCE_MESSAGE = 'normalized loss divides by p(1 - p). Use loss = "squared"'


def _compute_expected_bernoulli_variance(prior: Prior) -> float:
    """Compute E[p(1 − p)]. A prior on [0, 1] that is not beta or uniform consists of point masses."""
    parameters = np.array(prior.parameter_values)
    variance_at_mean = prior.mean * (1 - prior.mean)
    match prior.family:
        case "beta":
            return float(parameters.prod() / (parameters.sum() * (parameters.sum() + 1)))
        case "uniform":
            return float(variance_at_mean - np.ptp(parameters) ** 2 / 12)
        case "mixture":  # The parameters are triples (weight, mean, sd = 0).
            return float(parameters[::3] @ (parameters[1::3] * (1 - parameters[1::3])))
        case _:
            return variance_at_mean


def _draw_successes(stream: RandomStream, theta: FloatArray, trials: FloatArray) -> FloatArray:
    """Draw binomial counts without precomputed tables."""
    return stream.draw_binomial(theta, trials)


@entry_point
def _increment_counts(
    counts: FloatArray,
    thetas: FloatArray,
    trials: FloatArray,
    seed: int,
    first_replicate: int,
    weights: FloatArray,
) -> None:
    """Add an event to one random unit in half of the replicates, unless all its trials are events.

    This modifies the successes `counts` in place, and writes each replicate's importance weight to `weights`.
    """
    k = counts.shape[1]
    for row in range(counts.shape[0]):
        theta = thetas[broadcast_row_index(thetas, row)]
        n = trials[broadcast_row_index(trials, row)]
        ratio_sum = 0.0
        selected_index = draw_increment_index(
            generate_bits(seed, first_replicate + row, 0, PURPOSE_IMPORTANCE_SAMPLING)[1], k
        )
        for i in range(k):
            is_failure_rarer = theta[i] > 0.5
            probability = min(theta[i], 1.0 - theta[i])
            events = n[i] - counts[row, i] if is_failure_rarer else counts[row, i]
            events = min(events + 1.0, n[i]) if (selected_index == i) & (probability > 0.0) else events
            counts[row, i] = n[i] - events if is_failure_rarer else events
            # The likelihood ratio is P(events − 1)/P(events), plus 1 at n, where an increment has no effect.
            ratio = events * (1.0 - probability) / ((n[i] - events + 1.0) * probability) + (events == n[i])
            ratio_sum = add_unordered(ratio_sum, ratio if probability > 0.0 else 1.0)
        weights[row] = compute_increment_weight(ratio_sum, k)


def _transform_rate(rate: float) -> float:
    """Apply the variance-stabilising arcsine transform."""
    return 2.0 * math.asin(math.sqrt(rate))


def _invert_transform(transformed_rate: float) -> float:
    """Invert `_transform_rate`, clamping to its range."""
    return math.sin(0.5 * min(max(transformed_rate, 0.0), math.pi)) ** 2


@no_allocation
def _fill_log_likelihoods(rates: FloatArray, inverse_sigma: FloatArray, mean: float, out: FloatArray) -> None:
    """Write the log likelihood of `mean`, relative to its maximum, for each rate."""
    for i in range(rates.size):
        success_term = compute_half_deviance(rates[i], mean)
        failure_term = compute_half_deviance(1.0 - rates[i], 1.0 - mean)
        out[i] = -(success_term + failure_term) * inverse_sigma[i] ** 2


class Binomial(CountModel):
    """Numbers of successes in known numbers of trials."""

    name = "binomial"
    exposure_or_trials_key = "trials"
    has_exposures_or_trials = True
    likelihood = Likelihood(_transform_rate, _invert_transform, _fill_log_likelihoods, is_discrete=True)
    exact_solver_name = "rates"
    max_rate = 1
    split_description = (
        f"a subset of each unit's trials: about {EXTRA_VARIANCE / (1 + EXTRA_VARIANCE):.0%} "
        "(at least 1 trial) were held out for scoring"
    )

    def build_sampler(self, fixed: tuple[FloatArray, FloatArray] | None) -> Sampler:
        if fixed is None:  # θ or the trials vary between replicates, so lookup tables cannot be reused.
            return _draw_successes
        fixed_theta, fixed_trials = fixed
        probabilities = self.compute_event_rates(fixed_theta)
        expected_counts = probabilities * fixed_trials
        tables = build_count_tables([expected_counts], success_probabilities=probabilities)
        if NO_TABLE in tables.offsets:
            return _draw_successes

        def draw_from_tables(stream: RandomStream, theta: FloatArray, trials: FloatArray) -> FloatArray:
            events = stream.draw_counts(expected_counts[None], tables)
            # Rounding may leave a probability of 1e-16 on counts above the number of trials.
            np.minimum(events, trials, out=events)
            events -= trials * (theta > 0.5)  # Where the events are failures, |events − n| is successes.
            return np.abs(events, out=events)

        return draw_from_tables

    def compute_variances(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        return theta * (1 - theta) * sigma**2

    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        if theta.values is None:
            assert theta.prior is not None
            return _compute_expected_bernoulli_variance(theta.prior) * sigma.sum_of_squares
        return self._sum_expected_errors(power, theta.values, sigma)

    def has_expected_error(self, power: int, theta: ThetaDistribution) -> bool:
        # `power` is the exponent of the error: 1 or 2.
        return power == 2 or not theta.per_replicate_prior

    def compute_mean_absolute_errors(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        """Apply De Moivre's formula: 2p(1 − p) times the probability of ⌊np⌋ successes in n − 1 trials."""
        trials = np.rint(sigma**-2)
        return np.asarray(2 * theta * (1 - theta) * binom.pmf(np.floor(trials * theta), trials - 1, theta))

    def compute_interval(self, batch: Batch, level: float) -> tuple[FloatArray, FloatArray]:
        """Compute the exact Clopper-Pearson confidence bounds."""

        def compute_lower_bound(events: FloatArray) -> FloatArray:
            bounds = betaincinv(np.maximum(events, 1), batch.sizes - events + 1, (1 - level) / 2)
            return np.where(events > 0, bounds, 0)

        return compute_lower_bound(batch.x), 1 - compute_lower_bound(batch.sizes - batch.x)

    def compute_event_rates(self, theta: FloatArray) -> FloatArray:
        return np.minimum(theta, 1 - theta)

    def compute_tail_probabilities(
        self, counts: FloatArray, theta: float, size: float
    ) -> tuple[FloatArray, FloatArray]:
        """Compute P(Z ≤ count) and P(Z > count) for one unit."""
        is_below_max = counts < size
        failures = np.maximum(size - counts, 1)
        lower_tail = betainc(failures, counts + 1, 1 - theta)
        upper_tail = betainc(counts + 1, failures, theta)
        return np.where(is_below_max, lower_tail, 1), np.where(is_below_max, upper_tail, 0)

    def check_scale(self, scale: FloatArray, format_location: LocationFormatter) -> None:
        is_invalid = (scale < 1) | (scale % 1 > 0) | (scale > MAX_TOTAL_COUNT)
        cause = f"cannot be a number of trials: it must be an integer in [1, {MAX_TOTAL_COUNT:g}]"
        raise_if_any_invalid(is_invalid, scale, cause, format_location)

    def check_theta(
        self, theta: ThetaDistribution, scale: Vector, is_loss_normalized: bool, is_simulated: bool
    ) -> None:
        minimum, maximum = theta.min_and_magnitude
        family = theta.per_replicate_prior.family if theta.per_replicate_prior else ""
        requirement = 'theta must be in [0, 1] for model = "binomial"'
        if minimum < 0:
            raise RiskmcError(f"{requirement}; {theta.label} has a minimum of {minimum:g}.")
        if family == "gamma":
            raise RiskmcError(f'{requirement}; {theta.label} has no upper bound. Use shape = "beta".')
        if maximum > 1:
            raise RiskmcError(f"{requirement}; {theta.label} has a maximum of {maximum:g}.")
        excludes_endpoints = family == "uniform" and minimum < maximum
        if is_loss_normalized and (minimum < MIN_MEAN or maximum == 1) and not excludes_endpoints:
            raise RiskmcError(f"{theta.label} has a probability of 0 or 1, and {ZERO_VARIANCE_MESSAGE}.")

    def check_drawn_theta(
        self,
        theta: FloatArray,
        scale: FloatArray,
        is_loss_normalized: bool,
        format_location: LocationFormatter,
    ) -> None:
        cause = "in theta is not a probability: it must be in [0, 1]"
        raise_if_any_invalid((theta < 0) | (theta > 1), theta, cause, format_location)
        if is_loss_normalized:
            cause = f"in theta gives a variance of 0, and {ZERO_VARIANCE_MESSAGE}"
            raise_if_any_invalid(self.compute_event_rates(theta) < MIN_MEAN, theta, cause, format_location)

    def check_data(self, x: FloatArray, scale: FloatArray, format_location: LocationFormatter) -> None:
        super().check_data(x, scale, format_location)
        raise_if_any_invalid(x > scale, x, "successes exceed the number of trials", format_location)

    def apply_importance_sampling(self, stream: RandomStream, batch: Batch, is_centred: bool) -> FloatArray:
        weights = np.empty(len(batch))
        _increment_counts(batch.x, batch.theta, batch.sizes, stream.seed, stream.first_replicate, weights)
        return weights

    def split_data(
        self, x: FloatArray, scale: FloatArray, rng: np.random.Generator, split_count: int
    ) -> Split:
        """Hold out a random subset of each unit's trials, raising its variance by about EXTRA_VARIANCE."""
        is_splittable = (scale > 1) & (scale < HYPERGEOMETRIC_TRIAL_LIMIT)
        test_trials = is_splittable * np.maximum(np.round(scale * EXTRA_VARIANCE / (1 + EXTRA_VARIANCE)), 1)
        test_successes = rng.hypergeometric(
            ngood=np.array(is_splittable * x, np.int64),
            nbad=np.array(is_splittable * (scale - x), np.int64),
            nsample=np.array(test_trials, np.int64),
            size=(split_count, x.size),
        )
        training_trials = scale - test_trials
        training_successes = x - test_successes
        test_rates = test_successes / np.maximum(test_trials, 1)
        differences = is_splittable * (training_successes / training_trials - test_rates)
        return Split(
            x=training_successes,
            scale=training_trials,
            estimate_multiplier=1,
            differences=centre_differences(differences),
            # The unbiased estimate of p(1 − p)/training_trials.
            variances=is_splittable * x * (scale - x) / (scale * np.maximum(scale - 1, 1) * training_trials),
            is_splittable=is_splittable,
        )

    def get_default_estimator_name(self, sigma: Vector) -> str:
        return "beta_eb"  # Empirical Bayes with a beta prior.


MODEL = Binomial()
