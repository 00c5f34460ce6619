"""The Fay-Herriot small-area model, its EBLUP, and metrics of the EBLUP's MSE estimate."""

import numpy as np


def areas(rng, k, prior_variance):
    """Draw θ as a linear function of three fixed covariates, plus a normal area effect."""
    covariates = np.random.default_rng(1979).normal(size=(k, 3))
    theta = 1 + covariates @ [1, 0.5, -0.5] + np.sqrt(prior_variance) * rng.normal(size=k)
    return {"theta": theta, "sigma": np.sqrt(np.linspace(0.25, 2, k)), "covariates": covariates}


def eblup(x, sigma, covariates):
    """Shrink toward a weighted regression, and estimate each area's MSE.

    `x` and `sigma` have shape (k,), and `covariates` has one row per area.
    """
    design = np.column_stack([np.ones(x.size), covariates])
    variance = sigma**2
    k, p = design.shape

    hat_matrix = design @ np.linalg.solve(design.T @ design, design.T)
    residual_sum_of_squares = np.sum((x - hat_matrix @ x) ** 2)
    noise_sum_of_squares = variance @ (1 - hat_matrix.diagonal())
    prior_variance = max(0, (residual_sum_of_squares - noise_sum_of_squares) / (k - p))

    total_variance = prior_variance + variance
    information = design.T @ (design / total_variance[:, None])
    fit_covariance = design @ np.linalg.solve(information, design.T)
    fitted_values = fit_covariance @ (x / total_variance)
    shrinkage = variance / total_variance

    posterior_variance = shrinkage * prior_variance
    regression_term = shrinkage**2 * fit_covariance.diagonal()
    prior_variance_term = shrinkage**2 / total_variance * 2 * np.sum(total_variance**2) / k**2
    return {
        "estimate": x - shrinkage * (x - fitted_values),
        "mse_estimate": posterior_variance + regression_term + 2 * prior_variance_term,
    }


def area_mse(estimate, theta):
    """Return the squared error of each area."""
    return (estimate - theta) ** 2


def mse_estimate_bias(mse_estimate, estimate, theta):
    """Return each area's estimated MSE minus its squared error.

    The metric is null for an estimator that returns no `mse_estimate`.
    """
    return mse_estimate - area_mse(estimate, theta)
