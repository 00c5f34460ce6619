"""Adaptive shrinkage under a prior that mixes a point mass at 0 with centred normals."""

import numpy as np
from mixtures import compute_posterior, fit_weights
from scipy.special import ndtr


def nulls_and_mixture(rng, k, shares, variances):
    """Draw θᵢ = 0 with probability π₀ ~ U(0, 1), and otherwise from a mixture of centred normals.

    `shares` holds the relative weights of the components, and `variances` holds their variances.
    """
    null_share = rng.random()
    standard_effects = rng.normal(size=k)
    effect_variances = rng.choice(variances, k, p=shares / shares.sum())
    effects = standard_effects * np.sqrt(effect_variances)
    is_null = rng.random(k) < null_share
    return {"theta": np.where(is_null, 0, effects), "null_share": null_share}


def true_pi0(null_share):
    """Return the π₀ that generated the replicate."""
    return null_share


def scale_mixture(x, sigma, level):
    """Fit a point mass at 0 and centred normals. Nine pseudo-observations of the null favour a large π₀."""
    prior_variances = np.append(0, 2.0 ** np.arange(-6, 9))
    total_variances = prior_variances + sigma[:, None] ** 2
    likelihood = np.exp(-0.5 * x[:, None] ** 2 / total_variances) / np.sqrt(total_variances)
    pseudo_observations = np.tile(prior_variances == 0, (9, 1))
    weights = fit_weights(np.vstack([likelihood, pseudo_observations]))

    probabilities = compute_posterior(likelihood, weights)
    is_slab = (prior_variances > 0) & (weights > 0)
    null_probability = probabilities[:, 0]
    slab_probabilities = probabilities[:, is_slab]
    data_weights = (prior_variances / total_variances)[:, is_slab]
    slab_means = data_weights * x[:, None]
    slab_sds = np.sqrt(data_weights) * sigma[:, None]

    def compute_slab_cdf(t):
        return np.sum(slab_probabilities * ndtr((t[:, None] - slab_means) / slab_sds), axis=1)

    def compute_quantile(p):
        """Return the posterior p-quantile, by bisection unless it is at the point mass."""
        low = -np.abs(x) - 10 * sigma
        high = np.abs(x) + 10 * sigma
        for _ in range(30):
            middle = (low + high) / 2
            is_below_quantile = compute_slab_cdf(middle) + null_probability * (middle >= 0) < p
            low = np.where(is_below_quantile, middle, low)
            high = np.where(is_below_quantile, high, middle)
        negative_probability = compute_slab_cdf(np.zeros_like(x))
        is_at_zero = (negative_probability < p) & (p <= negative_probability + null_probability)
        return np.where(is_at_zero, 0, high)

    return {
        "estimate": np.sum(slab_probabilities * slab_means, axis=1),
        "low": compute_quantile((1 - level) / 2),
        "high": compute_quantile((1 + level) / 2),
        "pi0": weights[0],
    }
