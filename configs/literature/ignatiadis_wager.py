"""Cross-fitted empirical Bayes shrinkage toward a regression on covariates."""

import numpy as np


def friedman(rng, k, prior_variance):
    """Draw θ as Friedman's function of the first 5 of 15 uniform covariates, plus a normal effect."""
    covariates = rng.random((k, 15))
    a, b, c, d, e = covariates[:, :5].T
    trend = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return {"theta": trend + np.sqrt(prior_variance) * rng.normal(size=k), "covariates": covariates}


def cross_fit(x, sigma, covariates, rng):
    """Shrink each of five random folds toward a regression that was fitted to the other four."""
    design = np.column_stack([np.ones(x.size), covariates, covariates**2])
    folds = rng.permutation(x.size) % 5
    estimate = np.empty_like(x)
    for fold in range(5):
        is_held_out = folds == fold
        training_design = design[~is_held_out]
        coefficients = np.linalg.solve(
            training_design.T @ training_design, training_design.T @ x[~is_held_out]
        )
        residual = x[is_held_out] - design[is_held_out] @ coefficients
        variance = sigma[is_held_out] ** 2
        prior_variance = max(0, np.mean(residual**2 - variance))
        estimate[is_held_out] = x[is_held_out] - variance / (variance + prior_variance) * residual
    return estimate
