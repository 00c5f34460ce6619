"""The normal model, X ~ N(θ, σ²).

Notation: z = X/σ, ε = (X − θ)/σ, and u is the unit vector in the direction of 1/σ. `scale` is σ. A *pole*
is a singularity of an estimator at the *centre* toward which it shrinks: 0, or if `is_centred` the mean of X
weighted by 1/σ². For example, the James–Stein factor 1 − (k − 2)/|z|² is unbounded near 0.
"""

import math

import numpy as np
lazy from scipy.special import stdtrit

from riskmc.arrays import BoolArray, FloatArray
from riskmc.jit.entry_points import entry_point
from riskmc.jit.options import no_allocation
from riskmc.models.base import MEAN_TERM, NOISE_TERM, Batch, Model, Sampler, TunedKernels
from riskmc.models.distributions import ThetaDistribution
from riskmc.models.likelihood import Likelihood
from riskmc.models.split import EXTRA_VARIANCE, Split
from riskmc.models.vector import Vector
from riskmc.numerics.elementary import Word, exp, log
from riskmc.numerics.normal import box_muller
from riskmc.numerics.philox import PURPOSE_IMPORTANCE_SAMPLING, bits_to_uniform, generate_bits
from riskmc.numerics.vectors import add_unordered, broadcast_row_index, dot
lazy from riskmc.numerics.stream import RandomStream

POLE_PROBABILITY = 0.1
"""The fraction of replicates that importance sampling draws near the pole."""
MIN_POLE_RADIUS = 1e-5
"""The minimum distance from the pole. At smaller distances, the squared distance loses precision."""
MIN_SQUARED_NORM = 1e-30
"""A floor that keeps logarithms and quotients finite."""
MAX_LOG_RATIO = 400.0
"""A ceiling that keeps the exponential finite."""


# Control variates.


def _compute_inner_products(
    x: FloatArray, theta: FloatArray, inverse_sigma: FloatArray
) -> tuple[float, float, float]:
    """Compute z·ε, Σz/σ and Σε/σ for one replicate."""
    cross_product = 0.0
    weighted_z_sum = 0.0
    weighted_noise_sum = 0.0
    for i in range(x.size):
        z = x[i] * inverse_sigma[i]
        noise = (x[i] - theta[i]) * inverse_sigma[i]
        cross_product = add_unordered(cross_product, z * noise)
        weighted_z_sum = add_unordered(weighted_z_sum, z * inverse_sigma[i])
        weighted_noise_sum = add_unordered(weighted_noise_sum, noise * inverse_sigma[i])
    return cross_product, weighted_z_sum, weighted_noise_sum


@entry_point
def _fill_control_variates(
    x: FloatArray,
    theta: FloatArray,
    inverse_sigma: FloatArray,
    total_precision: FloatArray,
    cross_products: FloatArray,
    mean_terms: FloatArray,
) -> None:
    """Write z·ε and (u·z)(u·ε) for each replicate. `total_precision` is Σ1/σ²."""
    for row in range(x.shape[0]):
        cross_products[row], weighted_z_sum, weighted_noise_sum = _compute_inner_products(
            x[row],
            theta[broadcast_row_index(theta, row)],
            inverse_sigma[broadcast_row_index(inverse_sigma, row)],
        )
        mean_terms[row] = (
            weighted_z_sum * weighted_noise_sum / total_precision[broadcast_row_index(total_precision, row)]
        )


# Importance sampling near a pole of the estimator. docs/method.md has the derivation.


def draw_pole_radius(radius_bits: Word, selection_bits: Word) -> float:
    """Draw a replicate's distance from the pole: |N(0, 1)| with POLE_PROBABILITY, else 0 for no change."""
    radius = max(abs(box_muller(radius_bits)[0]), MIN_POLE_RADIUS)
    return radius if bits_to_uniform(selection_bits) < POLE_PROBABILITY else 0.0


def compute_pole_log_constant(dimension: int) -> float:
    """Compute ln Γ(dimension/2) − ln Γ(½), the constant term of `compute_pole_log_ratio`."""
    return math.lgamma(dimension / 2) - math.lgamma(0.5) if dimension else 0.0


def compute_pole_log_ratio(
    squared_radius: float, squared_noise_norm: float, dimension: int, log_constant: float
) -> float:
    """Compute the log ratio of the proposal density near the pole to the density under the model.

    The proposal has a uniform direction, and a distance from the pole that is distributed as |N(0, 1)|.

    Args:
        squared_radius: |z|², after subtracting the centre from X.
        squared_noise_norm: |ε|², after subtracting the weighted mean of X − θ if the centre is the mean.
        dimension: k, or k − 1 if the centre is the mean.
        log_constant: The result of `compute_pole_log_constant(dimension)`.
    """
    squared_radius = max(squared_radius, MIN_SQUARED_NORM)
    radial_term = 0.5 * (1 - dimension) * log(0.5 * squared_radius)
    return radial_term + log_constant + 0.5 * (squared_noise_norm - squared_radius)


def compute_pole_weight(log_ratio: float) -> float:
    """Compute the importance weight: the density under the model divided by that of the mixture."""
    return 1.0 / (1.0 - POLE_PROBABILITY + POLE_PROBABILITY * exp(min(log_ratio, MAX_LOG_RATIO)))


def _compute_squared_norms(
    x: FloatArray, theta: FloatArray, inverse_sigma: FloatArray, centre: float, noise_mean: float
) -> tuple[float, float]:
    """Compute the squared norms of (x − centre)/σ and (x − θ − noise_mean)/σ."""
    squared_radius = 0.0
    squared_noise_norm = 0.0
    for i in range(x.size):
        squared_radius += ((x[i] - centre) * inverse_sigma[i]) ** 2
        squared_noise_norm += ((x[i] - theta[i] - noise_mean) * inverse_sigma[i]) ** 2
    return squared_radius, squared_noise_norm


@entry_point
def _move_to_pole(
    xs: FloatArray,
    thetas: FloatArray,
    inverse_sigma: FloatArray,
    is_centred: bool,
    log_constant: float,
    seed: int,
    first_replicate: int,
    weights: FloatArray,
) -> None:
    """Move x to `draw_pole_radius` from the centre in the direction of its noise, and write the weights."""
    inverse_total_precision = 1.0 / dot(inverse_sigma, inverse_sigma) if is_centred else 0.0
    for row in range(xs.shape[0]):  # Each row is one replicate.
        x = xs[row]
        theta = thetas[broadcast_row_index(thetas, row)]
        _, weighted_z_sum, weighted_noise_sum = _compute_inner_products(x, theta, inverse_sigma)
        centre = inverse_total_precision * weighted_z_sum
        noise_mean = inverse_total_precision * weighted_noise_sum
        radius_bits, selection_bits = generate_bits(
            seed, first_replicate + row, 0, PURPOSE_IMPORTANCE_SAMPLING
        )
        radius = draw_pole_radius(radius_bits, selection_bits)
        if radius > 0.0:
            _, squared_noise_norm = _compute_squared_norms(x, theta, inverse_sigma, centre, noise_mean)
            noise_factor = radius / math.sqrt(max(squared_noise_norm, MIN_SQUARED_NORM))
            for i in range(x.size):
                x[i] = centre + noise_factor * (x[i] - theta[i] - noise_mean)
        squared_radius, squared_noise_norm = _compute_squared_norms(
            x, theta, inverse_sigma, centre, noise_mean
        )
        log_ratio = compute_pole_log_ratio(
            squared_radius, squared_noise_norm, x.size - is_centred, log_constant
        )
        weights[row] = compute_pole_weight(log_ratio)


# The likelihood.


def _identity(x: float) -> float:
    """Return x, as normal data need no variance-stabilising transform."""
    return x


@no_allocation
def _fill_log_likelihoods(x: FloatArray, inverse_sigma: FloatArray, mean: float, out: FloatArray) -> None:
    """Write the log likelihood of `mean`, relative to its maximum, for each x."""
    for i in range(x.size):
        out[i] = -0.5 * ((x[i] - mean) * inverse_sigma[i]) ** 2


class Normal(Model):
    """Normal data with known σ."""

    name = "normal"
    has_sigma = True
    accepts_df = True
    has_additive_noise = True
    phi_argument = "s2"  # The name, in formulas, of the sum of squares S in (1 − φ(S)/S)x.
    likelihood = Likelihood(_identity, _identity, _fill_log_likelihoods, is_discrete=False)
    tuned_kernel_name: TunedKernels = "normal"
    exact_solver_name = "normal"
    search_domain = "signed"
    split_description = f"data with {EXTRA_VARIANCE:.0%} more variance than yours"

    def build_sampler(self, fixed: tuple[FloatArray, FloatArray] | None) -> Sampler:
        return lambda stream, theta, sigma: stream.draw_normal(theta, sigma)

    def compute_variances(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        return sigma**2

    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        return sigma.sum_of_squares if power == 2 else math.sqrt(2 / math.pi) * sigma.total

    def with_inputs(self, has_exposures_or_trials: bool = False, df: float | None = None) -> Model:
        return self if df is None else NormalWithEstimatedVariance(df)

    def compute_mean_absolute_errors(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        return math.sqrt(2 / math.pi) * sigma

    def compute_interval(self, batch: Batch, level: float) -> tuple[FloatArray, FloatArray]:
        half_width = self.compute_critical_value(level) * batch.sigma
        return batch.x - half_width, batch.x + half_width

    def compute_controls(self, batch: Batch, is_centred: bool) -> dict[int, FloatArray]:
        inverse_sigma = 1 / batch.true_sigma
        total_precision = np.einsum("ij,ij->i", inverse_sigma, inverse_sigma)
        cross_products, mean_terms = np.empty((2, len(batch)))
        _fill_control_variates(
            batch.x, batch.theta, inverse_sigma, total_precision, cross_products, mean_terms
        )
        noise_terms = cross_products - mean_terms if is_centred else cross_products
        return {NOISE_TERM: noise_terms, MEAN_TERM: mean_terms}

    def get_control_means(self, k: int, is_centred: BoolArray) -> dict[int, FloatArray | float]:
        return {NOISE_TERM: k - is_centred.astype(float), MEAN_TERM: 1}

    def compute_noise_cdf(self, points: FloatArray) -> FloatArray:
        return np.array([math.erfc(-point / math.sqrt(2)) / 2 for point in points.tolist()])

    def apply_importance_sampling(self, stream: RandomStream, batch: Batch, is_centred: bool) -> FloatArray:
        weights = np.empty(len(batch))
        log_constant = compute_pole_log_constant(stream.k - is_centred)
        inverse_sigma = 1 / batch.true_sigma[0]
        _move_to_pole(
            batch.x,
            batch.theta,
            inverse_sigma,
            is_centred,
            log_constant,
            stream.seed,
            stream.first_replicate,
            weights,
        )
        return weights

    def split_data(
        self, x: FloatArray, scale: FloatArray, rng: np.random.Generator, split_count: int
    ) -> Split:
        """Split by the coupled bootstrap of Oliveira, Lei and Tibshirani.

        With w ~ N(0, σ²) and α = EXTRA_VARIANCE, x + √α·w and x − w/√α are independent. Each coordinate's w
        are antithetic pairs with a mean square of exactly σ², so the estimated risk of a linear
        coordinatewise rule has no Monte Carlo error.
        """
        draws = rng.standard_normal((split_count // 2, x.size))
        draws *= scale / np.sqrt(np.square(draws).mean(axis=0))
        w = np.concatenate([draws, -draws])
        sqrt_alpha = math.sqrt(EXTRA_VARIANCE)
        training_sigma = scale * math.sqrt(1 + EXTRA_VARIANCE)
        return Split(
            x=x + sqrt_alpha * w,
            scale=training_sigma,
            estimate_multiplier=1,
            differences=(sqrt_alpha + 1 / sqrt_alpha) * w,
            variances=training_sigma**2,
            is_splittable=np.ones(x.size, bool),
        )

    def get_default_estimator_name(self, sigma: Vector) -> str:
        return "efron_morris_plus" if sigma.is_constant else "eb_adm"


class NormalWithEstimatedVariance(Normal):
    """The model of James and Stein (1961): estimators receive σ̂, where σ̂²/σ² is an independent χ²/df.

    Unequal σ are known up to that common factor.
    """

    exact_solver_name = "estimated variance"
    df: float

    def __init__(self, df: float) -> None:
        self.df = df

    def draw_sigma_estimate(self, stream: RandomStream, sigma: FloatArray) -> FloatArray:
        return np.sqrt(stream.draw_mean_square(self.df)) * sigma

    def compute_critical_value(self, level: float) -> float:
        return -float(stdtrit(self.df, (1 - level) / 2))


MODEL = Normal()
