"""Linear regression with a correlated design: least squares, ridge, and a lasso that can fail to converge."""

import numpy as np

CORRELATION = 0.5
"""The correlation of adjacent predictors."""
NOISE_SD = 3.0
RIDGE_PENALTIES = np.geomspace(0.1, 1000, 41)
LASSO_TOLERANCE = 1e-4
"""The largest change of a coefficient in an iteration at which the lasso has converged."""


def regression(rng, k, sample_size, signal_count):
    """Draw AR(1) predictors. The first `signal_count` coefficients are equal, with norm 4; the rest are 0."""
    theta = np.where(np.arange(k) < signal_count, 4 / np.sqrt(signal_count), 0)
    lags = abs(np.arange(k) - np.arange(k)[:, None])
    design = rng.normal(size=(sample_size, k)) @ np.linalg.cholesky(CORRELATION**lags).T
    response = design @ theta + NOISE_SD * rng.normal(size=sample_size)
    return {"theta": theta, "design": design, "response": response}


def least_squares(design, response):
    return np.linalg.solve(design.T @ design, design.T @ response)


def known_support(design, response, signal_count):
    """Fit least squares to the predictors whose coefficients are not 0."""
    estimate = np.zeros(design.shape[1])
    estimate[:signal_count] = least_squares(design[:, :signal_count], response)
    return estimate


def ridge(design, response):
    """Fit ridge regression, with the penalty that minimises the generalised cross-validation score."""
    left_vectors, singular_values, right_vectors = np.linalg.svd(design, full_matrices=False)
    projections = left_vectors.T @ response
    factors = singular_values**2 / (singular_values**2 + RIDGE_PENALTIES[:, None])
    residuals = response - (factors * projections) @ left_vectors.T
    scores = np.square(residuals).sum(axis=1) / (len(response) - factors.sum(axis=1)) ** 2
    return right_vectors.T @ (factors[scores.argmin()] * projections / singular_values)


def lasso(design, response, max_iterations):
    """Fit the lasso by proximal gradient descent, at half the universal penalty."""
    sample_size, k = design.shape
    penalty = NOISE_SD * np.sqrt(2 * sample_size * np.log(k)) / 2
    step_size = np.linalg.norm(design, 2) ** -2
    estimate = np.zeros(k)
    for _ in range(max_iterations):
        previous = estimate
        point = previous + step_size * (design.T @ (response - design @ previous))
        estimate = np.sign(point) * np.maximum(abs(point) - step_size * penalty, 0)
        if abs(estimate - previous).max() < LASSO_TOLERANCE:
            return estimate
    raise RuntimeError(f"the lasso did not converge in {max_iterations} iterations")
