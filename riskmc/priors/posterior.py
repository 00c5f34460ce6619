"""The posterior distribution of each unit's θ under a `Prior`.

Each posterior is a mixture of normal, gamma or beta distributions. The mixtures are computed for one block of
units at a time, so that memory does not grow with the product of the numbers of units and components.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.priors.families import MIN_COUNT_SPREAD, NORMAL, Family
from riskmc.priors.prior import Prior, Units
from riskmc.priors.quantiles import SparseMixtures, find_quantiles
from riskmc.threads import make_slices, map_in_threads

BLOCK_VALUE_COUNT = 2**16
"""The approximate number of units in a block times the number of components."""
MAX_DISTINCT_FRACTION = 0.1
"""The number of distinct x, as a fraction of the units, up to which repeated units are merged."""
NEGLIGIBLE_WEIGHT = 1e-12
"""The posterior weight below which a component is ignored in the search for a quantile."""


def normalize_log_weights(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return exp(`log_weights`) scaled so that each row sums to 1, and the logarithm of each row's sum."""
    maxima = log_weights.max(axis=1, keepdims=True)
    weights = np.exp(log_weights - maxima)
    totals = weights.sum(axis=1, keepdims=True)
    weights /= totals
    return weights, (maxima + np.log(totals))[:, 0]


def make_blocks(row_count: int, row_size: int) -> list[slice]:
    """Partition the rows of an array into blocks that fit in the CPU cache."""
    return make_slices(row_count, 1 + BLOCK_VALUE_COUNT // row_size)


@dataclass(frozen=True)
class Mixtures:
    """The posteriors of n units. Each array has shape (n, components)."""

    family: Family
    weights: FloatArray
    means: FloatArray
    variances: FloatArray

    def compute_mean(self) -> FloatArray:
        return np.asarray(np.vecdot(self.weights, self.means))

    def compute_sd(self) -> FloatArray:
        deviations = self.means - self.compute_mean()[:, None]
        return np.asarray(np.sqrt(np.vecdot(self.weights, self.variances + deviations**2)))

    def compute_cdf(self, theta: FloatArray) -> FloatArray:
        """Return P(θ ≤ `theta`), where `theta` has shape (..., n)."""
        probabilities = self.family.compute_cdf(self.means, self.variances, theta[..., None])
        return np.asarray(np.minimum(np.vecdot(self.weights, probabilities), 1))

    def compute_sf(self, theta: FloatArray) -> FloatArray:
        """Return P(θ > `theta`), where `theta` has shape (..., n)."""
        probabilities = self.family.compute_sf(self.means, self.variances, theta[..., None])
        return np.asarray(np.minimum(np.vecdot(self.weights, probabilities), 1))

    def compute_null_probability(self) -> FloatArray:
        """Return P(θ = 0)."""
        return np.asarray(np.vecdot(self.weights, (self.variances == 0) & (self.means == 0)))

    def compute_lfsr(self) -> FloatArray:
        """Return min(P(θ ≤ 0), P(θ ≥ 0)), for normal data. It evaluates the tail opposite to the mean."""
        signs = np.where(self.compute_mean() < 0, -1.0, 1.0)
        tail = replace(self, means=self.means * signs[:, None]).compute_cdf(np.zeros(1))
        return np.asarray(np.minimum(tail, 1 - tail + self.compute_null_probability()))

    def drop_negligible_components(self) -> SparseMixtures:
        """Return the components whose weight exceeds NEGLIGIBLE_WEIGHT."""
        is_kept = ~(self.weights <= NEGLIGIBLE_WEIGHT)  # This keeps NaN, so that no mixture is empty.
        arrays = (values[is_kept] for values in (self.weights, self.means, self.variances))
        return SparseMixtures(self.family, is_kept.sum(axis=1), *arrays)

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the smallest θ at which the cdf reaches each of q probabilities, of shape (q, n)."""
        sparse = self.drop_negligible_components()
        mean = self.compute_mean()
        sd = self.compute_sd()
        null_probability = self.compute_null_probability()
        null_cdf = self.compute_cdf(np.zeros(1)) if null_probability.any() else null_probability
        quantiles = np.zeros((probabilities.size, mean.size))
        for row, probability in zip(quantiles, probabilities, strict=True):
            is_zero = (null_cdf - null_probability < probability) & (probability <= null_cdf)
            # An sd of 0 closes the bracket, and so ends a search that would bisect toward the point mass.
            row[:] = np.where(is_zero, 0, find_quantiles(sparse, probability, mean, np.where(is_zero, 0, sd)))
        return quantiles

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return `count` independent draws of each θ, of shape (count, n)."""
        unit_count, component_count = self.weights.shape
        unit_indices = np.arange(unit_count)[:, None]
        # Adding the unit's index makes the cumulative weights of all units one ascending array.
        cumulative_weights = np.minimum(self.weights.cumsum(axis=1), 1) + unit_indices
        uniforms = rng.random((unit_count, count)) + unit_indices
        indices = np.searchsorted(cumulative_weights.ravel(), uniforms, side="right")
        indices = np.minimum(indices, (unit_indices + 1) * component_count - 1)
        draws = self.family.draw(self.means.ravel()[indices], self.variances.ravel()[indices], rng)
        return np.ascontiguousarray(draws.T)


def compute_mixtures(prior: Prior, units: Units) -> Mixtures:
    """Apply Bayes' rule to each unit. A unit without an observation gets its prior."""
    unit_priors = prior.apply(units)
    weights, locations, spreads = prior.components
    moments = prior.family.compute_moments(
        unit_priors.x[:, None], unit_priors.scale[:, None], *unit_priors.place_components(locations, spreads)
    )
    means, variances, sensitivities = moments
    centre_variances = unit_priors.centre_variances
    if prior.noise_error:
        sigma = np.minimum(unit_priors.scale, (prior.noise_error_limit or np.inf) * unit_priors.multipliers)
        centre_variances += prior.noise_error * np.where(np.isnan(units.x), 0, sigma) ** 2
    variances = prior.variance_factor * (variances + sensitivities**2 * centre_variances[:, None])
    variances = prior.family.limit_inflation(moments, variances)
    log_weights = unit_priors.compute_log_likelihoods(locations, spreads) + np.log(weights)
    if prior.null_weight:
        null_log_weights = unit_priors.compute_null_log_likelihoods() + np.log(prior.null_weight)
        log_weights = np.c_[log_weights + np.log1p(-prior.null_weight), null_log_weights]
        means = np.c_[means, np.zeros(len(means))]
        variances = np.c_[variances, np.zeros(len(variances))]
    return Mixtures(prior.family, normalize_log_weights(log_weights)[0], means, variances)


@dataclass(frozen=True)
class Posterior:
    """The posteriors of k units, which are independent. Each property and method returns shape (k,)."""

    prior: Prior
    units: Units

    @property
    def _blocks(self) -> list[slice]:
        return make_blocks(self.units.x.size, self.prior.components.weights.size)

    def map_blocks(self, function: Callable[[Mixtures, slice], FloatArray]) -> FloatArray:
        """Call `function` with each block's mixtures and slice, and join the results on their last axis."""

        def process_block(block: slice) -> FloatArray:
            return function(compute_mixtures(self.prior, self.units.select(block)), block)

        with np.errstate(all="ignore"):
            return np.concatenate(map_in_threads(process_block, self._blocks), axis=-1)

    @cached_property
    def _distinct(self) -> tuple[Posterior, IntArray | slice]:
        """The posteriors of the distinct units if many are repeated, as counts are, and each unit's index."""
        x, scale, covariates, noise_df = self.units
        distinct_x = np.unique(x)
        if covariates.size or noise_df is not None or distinct_x.size > MAX_DISTINCT_FRACTION * x.size:
            return self, slice(None)
        keys = np.searchsorted(np.unique(scale), scale) * distinct_x.size + np.searchsorted(distinct_x, x)
        _, first_indices, distinct_indices = np.unique(keys, return_index=True, return_inverse=True)
        return Posterior(self.prior, self.units.select(first_indices)), distinct_indices

    def summarize(self, function: Callable[[Mixtures], FloatArray]) -> FloatArray:
        """Return a result of `function` for each unit, which must depend on the unit's posterior alone."""
        distinct, indices = self._distinct
        return distinct.map_blocks(lambda mixtures, _: function(mixtures))[..., indices]

    @cached_property
    def mean(self) -> FloatArray:
        return self.summarize(Mixtures.compute_mean)

    @cached_property
    def sd(self) -> FloatArray:
        return self.summarize(Mixtures.compute_sd)

    @cached_property
    def null_probability(self) -> FloatArray:
        """P(θ = 0), which is the local false discovery rate."""
        return self.summarize(Mixtures.compute_null_probability)

    @cached_property
    def lfsr(self) -> FloatArray:
        """The local false sign rate, min(P(θ ≤ 0), P(θ ≥ 0)) (Stephens 2017)."""
        return self.summarize(Mixtures.compute_lfsr)

    @cached_property
    def residuals(self) -> FloatArray:
        """The distance from each observation to its posterior mean, in standard errors, or 0 without one.

        It is the square root of the deviance, which for counts is accurate also near 0.
        """
        family = self.prior.family
        x = self.units.x
        # The σ of an outlier with Student's t noise is inflated, so that it does not contradict the prior.
        scale = self.units.scale if self.units.noise_df is None else self.prior.apply(self.units).scale
        with np.errstate(all="ignore"):
            raw_estimates = x if family is NORMAL else x / scale
            locations = family.apply_link(np.array([raw_estimates, self.mean]))
            spread = np.full(1, 0 if family is NORMAL else MIN_COUNT_SPREAD)
            raw, fitted = family.compute_log_marginals(x, scale, locations, spread)
            return np.asarray(np.sqrt(np.fmax(2 * (raw - fitted), 0)))

    def compute_cdf(self, theta: FloatArray | float) -> FloatArray:
        """Return P(θ ≤ `theta`), where `theta` is one number or one for each unit."""
        points = np.broadcast_to(theta, self.units.x.shape)
        return self.map_blocks(lambda mixtures, block: mixtures.compute_cdf(points[block]))

    def compute_sf(self, theta: FloatArray | float) -> FloatArray:
        """Return P(θ > `theta`), where `theta` is one number or one for each unit."""
        points = np.broadcast_to(theta, self.units.x.shape)
        return self.map_blocks(lambda mixtures, block: mixtures.compute_sf(points[block]))

    def compute_quantile(self, probability: float) -> FloatArray:
        """Return the quantile of each θ at `probability`, which is in (0, 1)."""
        return np.asarray(self.compute_quantiles(np.array([probability]))[0])

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the quantiles at q probabilities, of shape (q, k)."""
        return self.summarize(lambda mixtures: mixtures.compute_quantiles(probabilities))

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return `count` independent draws of θ, of shape (count, k)."""
        generators = dict(zip(self._blocks, rng.spawn(len(self._blocks)), strict=True))
        return self.map_blocks(lambda mixtures, block: mixtures.draw(count, generators[block]))
