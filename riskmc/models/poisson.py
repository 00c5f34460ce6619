"""The Poisson model: Z ~ Poisson(λ) or, with exposures e, Z ~ Poisson(eλ). θ is λ.

A *unit* is one coordinate. Its *size*, or `scale`, is e, and its σ is 1/√e. Its observed *rate* is Z/e.
"""

import math

import numpy as np
lazy from scipy.special import gammaincinv, gammaln, pdtr, pdtrc, xlogy

from riskmc.arrays import FloatArray
from riskmc.errors import LocationFormatter, RiskmcError, raise_if_any_invalid
from riskmc.jit.entry_points import entry_point
from riskmc.jit.options import no_allocation
from riskmc.models.base import LIMIT_TOLERANCE, Batch, Model, Sampler, SearchDomain, TunedKernels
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
from riskmc.numerics.count_tables import NO_TABLES, build_count_tables
from riskmc.numerics.philox import PURPOSE_IMPORTANCE_SAMPLING, bits_to_uniform, generate_bits
from riskmc.numerics.vectors import add_unordered, broadcast_row_index
lazy from riskmc.numerics.stream import RandomStream

STIRLING_THRESHOLD = 1e4
"""The mode ⌊λ⌋ above which P(Z = ⌊λ⌋) uses Stirling's series, to avoid catastrophic cancellation."""

# Composite Gauss-Legendre quadrature over a prior for λ. A panel is one subinterval.
PANEL_EDGE_COUNT = 200
MAX_INTEGER_EDGE_COUNT = 2e4
NODES_PER_PANEL = 10
OMITTED_TAIL_PROBABILITY = 1e-16


# The risk of the ordinary estimator under absolute loss.


def _compute_mean_absolute_deviation(means: FloatArray) -> FloatArray:
    """Compute E|Z − λ| = 2λ·P(Z = ⌊λ⌋) for each mean λ."""
    mode = np.floor(means)
    n = np.maximum(mode, 1)
    fraction = means - mode
    log_stirling = n * np.log1p(fraction / n) - fraction - 1 / (12 * n) - np.log(2 * np.pi * n) / 2
    log_direct = xlogy(mode, means) - means - gammaln(mode + 1)
    deviations: FloatArray = 2 * means * np.exp(np.where(mode > STIRLING_THRESHOLD, log_stirling, log_direct))
    return deviations


def _compute_prior_mean_absolute_deviation(prior: Prior) -> float:
    """Integrate E|Z − λ| over a prior for λ."""
    parameters = np.array(prior.parameter_values)
    if prior.family == "mixture":  # Every component has sd 0, as λ could otherwise be negative.
        component_weights, component_means = parameters[::3], parameters[1::3]
        return float(component_weights @ _compute_mean_absolute_deviation(component_means))
    if prior.family == "gamma":
        mean, sd = parameters
        shape = (mean / sd) ** 2
        scale = sd**2 / mean
        # Quantiles of the size-biased prior (density times λ), which is gamma with shape + 1.
        low, high = scale * gammaincinv(shape + 1, [OMITTED_TAIL_PROBABILITY, 1 - OMITTED_TAIL_PROBABILITY])
        edges = np.geomspace(low, high, PANEL_EDGE_COUNT)
    elif prior.family == "uniform":
        edges = np.linspace(parameters[0], parameters[1], PANEL_EDGE_COUNT)
    else:  # Any other valid prior is a point mass, as it could otherwise be negative.
        edges = parameters[:1]
    if edges[0] == edges[-1]:
        return float(_compute_mean_absolute_deviation(edges[:1])[0])

    # The integrand has a kink at each integer, so the integers are panel edges.
    integers = np.arange(math.ceil(edges[0]), min(edges[-1], edges[0] + MAX_INTEGER_EDGE_COUNT))
    edges = np.union1d(edges, integers)
    nodes, node_weights = np.polynomial.legendre.leggauss(NODES_PER_PANEL)
    half_widths = np.diff(edges)[:, None] / 2
    means = edges[:-1, None] + half_widths * (1 + nodes)
    weights = half_widths * node_weights
    deviations = _compute_mean_absolute_deviation(means)
    if prior.family == "gamma":  # Size-biasing by λ removes the pole of the density at 0.
        weights = weights * np.exp(xlogy(shape, means / scale) - means / scale - gammaln(shape + 1))
        return float(prior.mean * np.average(deviations / means, weights=weights))
    return float(np.average(deviations, weights=weights))


# Importance sampling. `riskmc.models.counts` describes the proposal distribution.


def increment_count(count: float, mean: float, selected_index: float, unit_index: int) -> float:
    """Return the count of one unit, plus 1 if that unit is selected and can have events.

    Args:
        count: The count as drawn.
        mean: Its expectation.
        selected_index: The result of `draw_increment_index`.
        unit_index: This unit's index in 0, …, k − 1.
    """
    return count + 1.0 if (selected_index == unit_index) & (mean > 0.0) else count


def compute_likelihood_ratio(count: float, mean: float) -> float:
    """Compute the probability of `count` after an increment, divided by its probability under the model."""
    return count / mean if mean > 0.0 else 1.0


@entry_point
def _increment_counts(
    counts: FloatArray, thetas: FloatArray, seed: int, first_replicate: int, weights: FloatArray
) -> None:
    """Add 1 to one random count in half of the replicates, and write the importance weights."""
    k = counts.shape[1]
    for row in range(counts.shape[0]):
        means = thetas[broadcast_row_index(thetas, row)]
        ratio_sum = 0.0
        selected_index = draw_increment_index(
            generate_bits(seed, first_replicate + row, 0, PURPOSE_IMPORTANCE_SAMPLING)[1], k
        )
        if selected_index < k:
            unit = int(selected_index)
            counts[row, unit] = increment_count(counts[row, unit], means[unit], selected_index, unit)
        for i in range(k):
            ratio_sum = add_unordered(ratio_sum, compute_likelihood_ratio(counts[row, i], means[i]))
        weights[row] = compute_increment_weight(ratio_sum, k)


@entry_point
def _increment_counts_with_exposures(
    counts: FloatArray,
    means: FloatArray,
    probabilities: FloatArray,
    seed: int,
    first_replicate: int,
    weights: FloatArray,
) -> None:
    """Add 1 or 2 to one count, selected with `probabilities`, in half of the replicates.

    A tiny exposure e multiplies the squared error by 1/e², so two events in it still affect the risk.
    """
    for row in range(counts.shape[0]):
        mean = means[broadcast_row_index(means, row)]
        probability = probabilities[broadcast_row_index(probabilities, row)]
        ratio = 0.0
        increment_bits, unit_bits = generate_bits(seed, first_replicate + row, 0, PURPOSE_IMPORTANCE_SAMPLING)
        increment = 1.0 + (bits_to_uniform(increment_bits) < 0.5)
        remaining_probability = 2.0 * bits_to_uniform(unit_bits)  # Above 1, it selects no unit.
        for i in range(mean.size if remaining_probability <= 1.0 else 0):
            if remaining_probability <= probability[i]:
                counts[row, i] += increment * (mean[i] > 0.0)
                break
            remaining_probability -= probability[i]
        for i in range(mean.size):
            first_ratio = compute_likelihood_ratio(counts[row, i], mean[i])
            second_ratio = compute_likelihood_ratio(counts[row, i] - 1.0, mean[i])
            # The likelihood ratio is first_ratio for one added event, and times second_ratio for two.
            ratio = add_unordered(ratio, probability[i] * first_ratio * 0.5 * (1.0 + second_ratio))
        weights[row] = compute_increment_weight(ratio, 1)  # `ratio` is already a mean over the units.


# The likelihood.


def _transform_rate(rate: float) -> float:
    """Apply the variance-stabilising square-root transform."""
    return 2.0 * math.sqrt(rate)


def _invert_transform(transformed_rate: float) -> float:
    """Invert `_transform_rate`, clamping to its range."""
    return 0.25 * max(transformed_rate, 0.0) ** 2


@no_allocation
def _fill_log_likelihoods(rates: FloatArray, inverse_sigma: FloatArray, mean: float, out: FloatArray) -> None:
    """Write the log likelihood of λ = `mean`, relative to its maximum, for each observed rate."""
    for i in range(rates.size):
        out[i] = -compute_half_deviance(rates[i], mean) * inverse_sigma[i] ** 2


class Poisson(CountModel):
    """Poisson counts without exposures."""

    name = "poisson"
    exposure_or_trials_key = "exposure"
    default_loss = "normalized"
    theta_alias = "lambda"
    phi_argument = "total"
    phi_power = 1
    likelihood = Likelihood(_transform_rate, _invert_transform, _fill_log_likelihoods, is_discrete=True)
    tuned_kernel_name: TunedKernels = "poisson"
    exact_solver_name = "counts"
    search_domain: SearchDomain = "positive"
    split_description = f"data with {EXTRA_VARIANCE:.0%} more variance than yours"

    def build_sampler(self, fixed: tuple[FloatArray, FloatArray] | None) -> Sampler:
        tables = NO_TABLES if fixed is None else build_count_tables([self._compute_count_means(*fixed)])
        return lambda stream, theta, sizes: stream.draw_counts(
            self._compute_count_means(theta, sizes), tables
        )

    def _compute_count_means(self, theta: FloatArray, exposure: FloatArray) -> FloatArray:
        """Compute the expectation of each count."""
        return theta * exposure if self.has_exposures_or_trials else theta

    def bound_omitted_count(self, x: FloatArray) -> float:
        """Apply the bound of Chao (1984) to the numbers f of units with each count, from the minimum c.

        Under any prior and exposures, E f(c − 1) ≥ c/(c + 1)·[E f(c)]²/E f(c + 1). Each √f has an sd of ½,
        and is moved by twice that.
        """
        c = float(x.min())
        lower_root = max(math.sqrt(np.count_nonzero(x == c)) - 1, 0)
        upper_root = math.sqrt(np.count_nonzero(x == c + 1)) + 1
        return c / (c + 1) * lower_root**4 / upper_root**2

    def compute_variances(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        return theta * sigma**2 if self.has_exposures_or_trials else theta

    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        if theta.values is None:
            assert theta.prior is not None
            if power == 2:
                return sigma.k * theta.prior.mean
            return sigma.k * _compute_prior_mean_absolute_deviation(theta.prior)
        if power == 2:
            return theta.values.total
        values, multiplicities = theta.values.count_values()
        return float((multiplicities * _compute_mean_absolute_deviation(values)).sum())

    def has_expected_error(self, power: int, theta: ThetaDistribution) -> bool:
        prior = theta.per_replicate_prior
        if power == 2 or prior is None:
            return True
        return not self.has_exposures_or_trials and prior.family != "beta"

    def with_inputs(self, has_exposures_or_trials: bool = False, df: float | None = None) -> Model:
        return MODEL_WITH_EXPOSURES if has_exposures_or_trials else MODEL

    def compute_mean_absolute_errors(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        return _compute_mean_absolute_deviation(theta / sigma**2) * sigma**2

    def compute_interval(self, batch: Batch, level: float) -> tuple[FloatArray, FloatArray]:
        """Compute the exact (Garwood) confidence bounds, which are gamma quantiles."""
        low = np.where(batch.x > 0, gammaincinv(np.maximum(batch.x, 1), (1 - level) / 2), 0)
        high = gammaincinv(batch.x + 1, (1 + level) / 2)
        return low / batch.sizes, high / batch.sizes

    def compute_tail_probabilities(
        self, counts: FloatArray, theta: float, size: float
    ) -> tuple[FloatArray, FloatArray]:
        return pdtr(counts, theta * size), pdtrc(counts, theta * size)

    def check_theta(
        self, theta: ThetaDistribution, scale: Vector, is_loss_normalized: bool, is_simulated: bool
    ) -> None:
        minimum, max_magnitude = theta.min_and_magnitude
        if minimum < 0:
            raise RiskmcError(
                f'theta must be non-negative for model = "poisson"; {theta.label} gives a negative mean, '
                f"with a minimum of {minimum:g}."
            )
        prior = theta.per_replicate_prior
        # A uniform prior on [0, high] draws 0 with probability 0.
        excludes_zero = prior is not None and prior.family == "uniform" and minimum == 0 < max_magnitude
        if minimum < MIN_MEAN and is_loss_normalized and not excludes_zero:
            raise RiskmcError(
                f"{theta.label} has a mean of 0 at k = {scale.k}, and normalized loss divides by the mean. "
                'Make every mean positive (for a spike, set "rest" in a config), or use loss = "squared".'
            )
        total = (
            self.compute_expected_total_count(theta, scale) if theta.values else scale.total * max_magnitude
        )
        if total > MAX_TOTAL_COUNT * (1 + LIMIT_TOLERANCE):
            raise RiskmcError(
                f"{theta.label} has an expected total count of {total:g}; the limit is {MAX_TOTAL_COUNT:g}."
            )

    def check_drawn_theta(
        self,
        theta: FloatArray,
        scale: FloatArray,
        is_loss_normalized: bool,
        format_location: LocationFormatter,
    ) -> None:
        cause = f"in theta cannot be a Poisson mean: the expected count must be in [0, {MAX_TOTAL_COUNT:g}]"
        raise_if_any_invalid((theta < 0) | (theta * scale > MAX_TOTAL_COUNT), theta, cause, format_location)
        if is_loss_normalized:
            cause = (
                f"in theta is below {MIN_MEAN:g}, and normalized loss divides by the mean. "
                'Use loss = "squared"'
            )
            raise_if_any_invalid(theta < MIN_MEAN, theta, cause, format_location)

    def apply_importance_sampling(self, stream: RandomStream, batch: Batch, is_centred: bool) -> FloatArray:
        weights = np.empty(len(batch))
        _increment_counts(batch.x, batch.theta, stream.seed, stream.first_replicate, weights)
        return weights

    def split_data(
        self, x: FloatArray, scale: FloatArray, rng: np.random.Generator, split_count: int
    ) -> Split:
        """Split by binomial thinning, which assigns each event to one part at random."""
        multiplier = 1 + EXTRA_VARIANCE
        training_counts = rng.binomial(x.astype(np.int64), 1 / multiplier, (split_count, x.size)).astype(
            float
        )
        # The training part's estimate of λ minus that of the test part, x − training_counts.
        differences = multiplier * (training_counts - (x - training_counts) / EXTRA_VARIANCE) / scale
        return Split(
            x=training_counts,
            scale=scale,
            estimate_multiplier=multiplier,
            differences=centre_differences(differences),
            variances=multiplier * x / scale**2,
            is_splittable=np.ones(x.size, bool),
        )

    def get_default_estimator_name(self, sigma: Vector) -> str:
        return "gamma_eb"


class PoissonWithExposures(Poisson):
    """Poisson counts with exposures. They have no SIMD or GPU kernel, exact risk or `riskmc worst` search."""

    has_exposures_or_trials = True
    tuned_kernel_name = ""
    search_domain = ""
    exact_solver_name = "rates"  # It gives only moment limits and tail bias.
    increments = (1, 2)  # The numbers of events that importance sampling may add.

    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        if theta.values is None:
            return theta.mean * sigma.sum_of_squares
        return self._sum_expected_errors(power, theta.values, sigma)

    def compute_increment_probabilities(self, sigma: FloatArray) -> FloatArray:
        """Average equal probabilities with probabilities proportional to σ²."""
        equal = super().compute_increment_probabilities(sigma)
        proportional = sigma**2 / np.square(sigma).sum(axis=-1, keepdims=True)
        return np.asarray((equal + proportional) / 2)

    def apply_importance_sampling(self, stream: RandomStream, batch: Batch, is_centred: bool) -> FloatArray:
        weights = np.empty(len(batch))
        probabilities = self.compute_increment_probabilities(batch.sigma)
        means = batch.theta * batch.sizes
        _increment_counts_with_exposures(
            batch.x, means, probabilities, stream.seed, stream.first_replicate, weights
        )
        return weights

    def split_data(
        self, x: FloatArray, scale: FloatArray, rng: np.random.Generator, split_count: int
    ) -> Split:
        """Split by binomial thinning. The training part has smaller exposures and the same rates."""
        split = super().split_data(x, scale, rng, split_count)
        return split._replace(scale=scale / split.estimate_multiplier, estimate_multiplier=1)


MODEL = Poisson()
MODEL_WITH_EXPOSURES = PoissonWithExposures()
