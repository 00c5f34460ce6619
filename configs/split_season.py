"""Batting averages from one half of a season, scored against the other half."""

import numpy as np


def apply_arcsine_transform(hits, at_bats):
    """Transform a batting average to the scale where its variance is about 1/(4·at_bats)."""
    return np.arcsin(np.sqrt((hits + 0.25) / (at_bats + 0.5)))


def halves(rng, k):
    """Split each batter's season at random into halves, which give x and `holdout`."""
    # The fixed seed gives the same season in every replicate. Only the split is redrawn.
    season_rng = np.random.default_rng(2018)
    at_bats_per_half = season_rng.integers(11, 300, k)
    # Ability increases with the number of at-bats.
    ability = season_rng.normal(0.21 + 0.07 * at_bats_per_half / 300, 0.015)
    hits = season_rng.binomial(2 * at_bats_per_half, ability)

    first_half_hits = rng.hypergeometric(hits, 2 * at_bats_per_half - hits, at_bats_per_half)
    return {
        "theta": np.arcsin(np.sqrt(ability)),
        "x": apply_arcsine_transform(first_half_hits, at_bats_per_half),
        "sigma": 0.5 / np.sqrt(at_bats_per_half),
        "holdout": apply_arcsine_transform(hits - first_half_hits, at_bats_per_half),
    }


def holdout_error(estimate, holdout):
    """Return the squared error of `estimate` as a prediction of `holdout`."""
    return np.sum((estimate - holdout) ** 2)


def net_error_ratio(estimate, x, holdout, sigma):
    """Divide the holdout error of `estimate` by that of x, after subtracting the noise variance from both."""
    noise_variance = np.sum(sigma**2)
    return (holdout_error(estimate, holdout) - noise_variance) / (holdout_error(x, holdout) - noise_variance)


def group_linear(x, sigma):
    """Sort the batters into k^(1/3) groups by variance, and shrink each toward the mean of the group."""
    estimate = np.empty_like(x)
    group_count = round(x.size ** (1 / 3))
    for group in np.array_split(np.argsort(sigma, kind="stable"), group_count):
        residual = x[group] - x[group].mean()
        shrinkage = (group.size - 3) * np.mean(sigma[group] ** 2) / np.sum(residual**2)
        estimate[group] = x[group] - min(1, shrinkage) * residual
    return estimate
