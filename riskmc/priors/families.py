"""The conjugate pairs of a prior component and a likelihood.

A component has a *location* η and a *spread* s, which are about the mean and standard deviation of link(θ).
The *scale* of an observation x is its σ, exposure or number of trials. All arguments broadcast together.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from riskmc.arrays import FloatArray

PSEUDOCOUNT = 0.5
"""The number of events that is added to a count, so that its logarithm or logit is finite."""
MAX_LOG_RATE = 300
MAX_LOGIT = 34
"""The limits on |η|, within which a rate's square is finite and a proportion is distinct from 1."""
MIN_COUNT_SPREAD = 1e-7
"""The spread that represents a point mass in a prior for counts."""
MAX_Z = 40
"""A z-value at which the normal cdf has rounded to 0 or 1."""
LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
MIN_STIRLING_ARGUMENT = 1e7
MIN_CONCENTRATION_RATIO = 0.8
"""Inflating a beta distribution's variance by f may multiply its α + β by no less than this over f."""
MIN_CONCENTRATION = 1e-3
"""The floor on α + β of a beta distribution that is given by its mean and variance."""


class Moments(NamedTuple):
    """The mean and variance of θ under one component, given x."""

    means: FloatArray
    variances: FloatArray
    sensitivities: FloatArray
    """The derivatives of the means with respect to the component's location."""


class CdfExpansion(NamedTuple):
    """A cdf, and its first two derivatives with respect to link(θ). Those of a point mass are 0."""

    values: FloatArray
    densities: FloatArray
    slopes: FloatArray


class WorkingData(NamedTuple):
    """A normal approximation of a likelihood on the link scale, as in a generalised linear model."""

    values: FloatArray
    variances: FloatArray


def _compute_log_rising_factorial(base: FloatArray, count: FloatArray) -> FloatArray:
    """Return log Γ(base + count) − log Γ(base). Stirling's formula avoids cancellation for a large base."""
    result = special.gammaln(base + count) - special.gammaln(base)
    is_large = base > MIN_STIRLING_ARGUMENT
    if is_large.any():
        stirling = count * np.log(base) + (base + count - 0.5) * np.log1p(count / base) - count
        result = np.where(is_large, stirling, result)
    return np.asarray(result)


def _compute_log_gamma_mode(shapes: FloatArray) -> FloatArray:
    """Return a log a − a − log Γ(a): the largest log density of log θ, if θ is gamma with the shape a."""
    log_shapes = np.log(shapes)
    stirling = log_shapes / 2 - LOG_SQRT_TWO_PI
    return np.where(
        shapes > MIN_STIRLING_ARGUMENT, stirling, shapes * (log_shapes - 1) - special.gammaln(shapes)
    )


def _compute_deviance(theta: FloatArray, means: FloatArray) -> FloatArray:
    """Return r − 1 − log r, for r = `theta`/`means`."""
    ratios = theta / means
    return np.asarray(ratios - 1 - np.log(ratios))


class Family(ABC):
    """A likelihood with its conjugate prior."""

    model_name: str
    """The name of the sampling model."""
    link_name: str
    support: tuple[float, float]
    """The range of θ."""
    max_spread: float
    """The largest useful spread of a component."""
    max_link_step: float
    """The largest change in link(θ) over which `linearize` is a usable approximation."""
    slope_precision: float
    """The prior precision of a regression coefficient, which keeps it finite if the events are separated."""
    uninformative_scale: float
    """The scale at which the observation x = 0 leaves the prior unchanged."""

    @abstractmethod
    def apply_link(self, theta: FloatArray) -> FloatArray:
        """Return link(θ)."""

    @abstractmethod
    def invert_link(self, locations: FloatArray) -> FloatArray:
        """Return the θ for which link(θ) = `locations`."""

    @abstractmethod
    def compute_log_sigma(self, scale: FloatArray) -> FloatArray:
        """Return log σ, where a count's σ is 1/√size."""

    @abstractmethod
    def compute_log_hyperprior(self, spreads: FloatArray) -> FloatArray:
        """Return the log prior density of log s, up to a constant, for a prior that has one component."""

    @abstractmethod
    def transform_data(self, x: FloatArray, scale: FloatArray) -> WorkingData:
        """Return the estimate of link(θ) from each observation alone, with its variance."""

    @abstractmethod
    def linearize(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, leverages: FloatArray | float = 0
    ) -> WorkingData:
        """Return the working residuals about `locations`, with their sampling variances.

        Args:
            x, scale: The observations.
            locations: The values of link(θ) at which the link is linearised.
            leverages: The units' leverages in a regression, for the bias correction of Firth (1993). It keeps
                the coefficient of a category without events finite.
        """

    @abstractmethod
    def compute_log_marginals(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> FloatArray:
        """Return log p(x | component), up to a term that depends only on `x` and `scale`."""

    @abstractmethod
    def compute_moments(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> Moments:
        """Return the posterior moments of θ under each component."""

    @abstractmethod
    def compute_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        """Return P(θ ≤ `theta`) under the family's distribution that has these moments."""

    @abstractmethod
    def compute_sf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        """Return P(θ > `theta`), which unlike 1 − `compute_cdf` is accurate in the upper tail."""

    def limit_inflation(self, moments: Moments, inflated_variances: FloatArray) -> FloatArray:
        """Return `inflated_variances`, reduced where the family has no similar distribution that has them."""
        return inflated_variances

    @abstractmethod
    def expand_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> CdfExpansion:
        """Return `compute_cdf` with its derivatives, for arrays of one shape."""

    @abstractmethod
    def draw(self, means: FloatArray, variances: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw one θ from each distribution that has these moments."""


class NormalFamily(Family):
    """x ~ N(θ, σ²) with θ ~ N(η, s²). A spread of 0 is a point mass."""

    model_name = "normal"
    link_name = "identity"
    support = (-math.inf, math.inf)
    max_spread = math.inf
    max_link_step = math.inf
    slope_precision = 0
    uninformative_scale = 1e120

    def apply_link(self, theta: FloatArray) -> FloatArray:
        return theta

    def invert_link(self, locations: FloatArray) -> FloatArray:
        return locations

    def compute_log_sigma(self, scale: FloatArray) -> FloatArray:
        return np.log(scale)

    def compute_log_hyperprior(self, spreads: FloatArray) -> FloatArray:
        return 2 * np.log(spreads)  # It is flat in s², which `eb_adm` approximates.

    def transform_data(self, x: FloatArray, scale: FloatArray) -> WorkingData:
        return WorkingData(x, scale**2)

    def linearize(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, leverages: FloatArray | float = 0
    ) -> WorkingData:
        return WorkingData(x - locations, scale**2)

    def compute_log_marginals(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> FloatArray:
        variances = scale**2 + spreads**2
        return np.asarray(-0.5 * ((x - locations) ** 2 / variances + np.log(variances)))

    def compute_moments(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> Moments:
        precisions = 1 / (scale**2 + spreads**2)
        shrinkage = scale**2 * precisions
        means = shrinkage * locations + spreads**2 * precisions * x
        return Moments(means, spreads**2 * shrinkage, shrinkage)

    def compute_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        z = (theta - means) / np.sqrt(variances)
        return np.where(np.isnan(z), 1, special.ndtr(z))  # z is 0/0 at a point mass.

    def compute_sf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        z = (theta - means) / np.sqrt(variances)
        return np.where(np.isnan(z), 0, special.ndtr(-z))

    def expand_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> CdfExpansion:
        inverse_sds = 1 / np.sqrt(variances)
        z = (theta - means) * inverse_sds
        if not variances.all():
            is_point_mass = variances == 0
            z[is_point_mass] = np.where(theta >= means, MAX_Z, -MAX_Z)[is_point_mass]
            inverse_sds[is_point_mass] = 0
        densities = np.exp(-0.5 * z**2 - LOG_SQRT_TWO_PI) * inverse_sds
        return CdfExpansion(special.ndtr(z), densities, -z * inverse_sds * densities)

    def draw(self, means: FloatArray, variances: FloatArray, rng: np.random.Generator) -> FloatArray:
        return means + np.sqrt(variances) * rng.standard_normal(means.shape)


class CountFamily(Family):
    """A family whose observations are counts, and whose scales are sizes: exposures or numbers of trials."""

    max_spread = 8
    max_link_step = 1
    slope_precision = 2**-2
    uninformative_scale = 0

    def compute_log_sigma(self, scale: FloatArray) -> FloatArray:
        return -0.5 * np.log(scale)

    def compute_log_hyperprior(self, spreads: FloatArray) -> FloatArray:
        # It is half-Cauchy in s. With few events, a flat one would favour spreads that leave counts unshrunk.
        return np.log(spreads / (1 + spreads**2))


class GammaFamily(CountFamily):
    """x ~ Poisson(exposure·θ), where θ is gamma with the mean exp(η) and the shape 1/s²."""

    model_name = "poisson"
    link_name = "log"
    support = (0, math.inf)

    def apply_link(self, theta: FloatArray) -> FloatArray:
        return np.clip(np.log(np.maximum(theta, 0)), -MAX_LOG_RATE, MAX_LOG_RATE)

    def invert_link(self, locations: FloatArray) -> FloatArray:
        return np.exp(np.clip(locations, -MAX_LOG_RATE, MAX_LOG_RATE))

    def transform_data(self, x: FloatArray, scale: FloatArray) -> WorkingData:
        return WorkingData(np.log((x + PSEUDOCOUNT) / scale), 1 / (x + PSEUDOCOUNT))

    def linearize(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, leverages: FloatArray | float = 0
    ) -> WorkingData:
        expected_counts = scale * self.invert_link(locations)
        return WorkingData((x + leverages / 2) / expected_counts - 1, 1 / expected_counts)

    def compute_log_marginals(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> FloatArray:
        shapes = spreads**-2
        gamma_scales = self.invert_link(locations) / shapes
        log_powers = x * np.log(gamma_scales) - (shapes + x) * np.log1p(scale * gamma_scales)
        return np.asarray(_compute_log_rising_factorial(shapes, x) + log_powers)

    def compute_moments(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> Moments:
        shapes = spreads**-2
        prior_rates = shapes / self.invert_link(locations)
        rates = prior_rates + scale
        means = (shapes + x) / rates
        return Moments(means, means / rates, means * prior_rates / rates)

    def compute_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        rates = means / variances
        return np.asarray(special.gammainc(means * rates, np.maximum(theta, 0) * rates))

    def compute_sf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        rates = means / variances
        return np.asarray(special.gammaincc(means * rates, np.maximum(theta, 0) * rates))

    def expand_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> CdfExpansion:
        rates = means / variances
        shapes = means * rates
        densities = np.exp(_compute_log_gamma_mode(shapes) - shapes * _compute_deviance(theta, means))
        slopes = densities * rates * (means - theta)
        return CdfExpansion(self.compute_cdf(means, variances, theta), densities, slopes)

    def draw(self, means: FloatArray, variances: FloatArray, rng: np.random.Generator) -> FloatArray:
        rates = means / variances
        return rng.standard_gamma(means * rates) / rates


class BetaFamily(CountFamily):
    """x ~ Binomial(trials, θ), where θ is beta with the mean p = expit(η) and α + β = 1/[s²p(1 − p)]."""

    model_name = "binomial"
    link_name = "logit"
    support = (0, 1)

    def apply_link(self, theta: FloatArray) -> FloatArray:
        return np.asarray(np.clip(special.logit(np.clip(theta, 0, 1)), -MAX_LOG_RATE, MAX_LOGIT))

    def invert_link(self, locations: FloatArray) -> FloatArray:
        return np.asarray(special.expit(np.clip(locations, -MAX_LOG_RATE, MAX_LOGIT)))

    def transform_data(self, x: FloatArray, scale: FloatArray) -> WorkingData:
        successes = x + PSEUDOCOUNT
        failures = scale - x + PSEUDOCOUNT
        return WorkingData(np.log(successes / failures), 1 / successes + 1 / failures)

    def linearize(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, leverages: FloatArray | float = 0
    ) -> WorkingData:
        means = self.invert_link(locations)
        variances = 1 / (scale * means * self.invert_link(-locations))
        return WorkingData((x + leverages / 2 - (scale + leverages) * means) * variances, variances)

    def _compute_prior_shapes(
        self, locations: FloatArray, spreads: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the α and β of each component."""
        odds = np.exp(np.clip(locations, -MAX_LOGIT, MAX_LOGIT))
        return (1 + odds) / spreads**2, (1 + 1 / odds) / spreads**2

    def limit_inflation(self, moments: Moments, inflated_variances: FloatArray) -> FloatArray:
        # Near p(1 − p), a variance would put all the mass at 0 and 1, and so rank 1 of 1 above 20 of 20.
        max_variances = moments.means * (1 - moments.means)
        concentrations = max_variances / moments.variances - 1
        limits = max_variances / (
            1 + MIN_CONCENTRATION_RATIO * concentrations * moments.variances / inflated_variances
        )
        return np.fmin(inflated_variances, np.fmax(limits, moments.variances))

    def _match_shapes(self, means: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the α and β of the beta distributions that have these moments."""
        concentrations = np.maximum(means * (1 - means) / variances - 1, MIN_CONCENTRATION)
        return means * concentrations, (1 - means) * concentrations

    def compute_log_marginals(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> FloatArray:
        alpha, beta = self._compute_prior_shapes(locations, spreads)
        numerator = _compute_log_rising_factorial(alpha, x) + _compute_log_rising_factorial(beta, scale - x)
        return numerator - _compute_log_rising_factorial(alpha + beta, scale)

    def compute_moments(
        self, x: FloatArray, scale: FloatArray, locations: FloatArray, spreads: FloatArray
    ) -> Moments:
        alpha, beta = self._compute_prior_shapes(locations, spreads)
        concentrations = alpha + beta + scale
        means = (alpha + x) / concentrations
        complements = (beta + (scale - x)) / concentrations
        # The derivatives of α and β with respect to η are α − 1/s² and 1/s² − β.
        sensitivities = (complements * (alpha - spreads**-2) + means * (beta - spreads**-2)) / concentrations
        return Moments(means, means * complements / (concentrations + 1), sensitivities)

    def compute_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        alpha, beta = self._match_shapes(means, variances)
        return np.asarray(special.betainc(alpha, beta, np.clip(theta, 0, 1)))

    def compute_sf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> FloatArray:
        alpha, beta = self._match_shapes(means, variances)
        return np.asarray(special.betainc(beta, alpha, 1 - np.clip(theta, 0, 1)))

    def expand_cdf(self, means: FloatArray, variances: FloatArray, theta: FloatArray) -> CdfExpansion:
        alpha, beta = self._match_shapes(means, variances)
        log_modes = _compute_log_gamma_mode(alpha) + _compute_log_gamma_mode(beta)
        deviances = alpha * _compute_deviance(theta, means) + beta * _compute_deviance(1 - theta, 1 - means)
        densities = np.exp(log_modes - _compute_log_gamma_mode(alpha + beta) - deviances)
        slopes = densities * (alpha + beta) * (means - theta)
        return CdfExpansion(self.compute_cdf(means, variances, theta), densities, slopes)

    def draw(self, means: FloatArray, variances: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.beta(*self._match_shapes(means, variances))


NORMAL = NormalFamily()
FAMILIES: dict[str, Family] = {family.model_name: family for family in (NORMAL, GammaFamily(), BetaFamily())}
"""The families, by the name of their sampling model."""
