"""Linear and logistic regression designs, and short stand-ins for penalised fits. Four studies share them."""

import numpy as np
from scipy import special

PENALTIES = np.geomspace(0.1, 1000, 21)
NEWTON_STEP_COUNT = 25
NEWTON_TOLERANCE = 1e-6


def build_correlations(k, correlation):
    """Return the correlation matrix of k predictors that follow an AR(1) process."""
    return correlation ** abs(np.arange(k) - np.arange(k)[:, None])


def linear(rng, k, sample_size, signal_count, correlation, snr):
    """Draw a response with unit noise, whose first `signal_count` coefficients are equal and give `snr`."""
    correlations = build_correlations(k, correlation)
    theta = (np.arange(k) < signal_count) * 1.0
    theta *= np.sqrt(snr / (theta @ correlations @ theta))
    design = rng.normal(size=(sample_size, k)) @ np.linalg.cholesky(correlations).T
    return {"theta": theta, "design": design, "response": design @ theta + rng.normal(size=sample_size)}


def relative_risk(estimate, theta, correlation, snr):
    """Return the error of the predictions, over that of predicting 0."""
    error = estimate - theta
    return error @ build_correlations(theta.size, correlation) @ error / snr


def nonzero_count(estimate):
    return np.count_nonzero(estimate)


def least_squares(design, response):
    return np.linalg.lstsq(design, response)[0]


def fit_ridge_path(design, response):
    """Return the coefficients, residuals and leverages at each of PENALTIES, with a row for each."""
    left_vectors, singular_values, right_vectors = np.linalg.svd(design, full_matrices=False)
    factors = singular_values**2 / (singular_values**2 + PENALTIES[:, None])
    coefficients = (factors * (response @ left_vectors) / singular_values) @ right_vectors
    return coefficients, response - coefficients @ design.T, factors @ left_vectors.T**2


def ridge_cv(design, response):
    """Tune ridge regression by leave-one-out cross-validation."""
    coefficients, residuals, leverages = fit_ridge_path(design, response)
    return coefficients[np.square(residuals / (1 - leverages)).sum(axis=1).argmin()]


def ridge_sure(design, response):
    """Tune ridge regression by Stein's unbiased risk estimate, given unit noise."""
    coefficients, residuals, leverages = fit_ridge_path(design, response)
    return coefficients[(residuals**2 + 2 * leverages).sum(axis=1).argmin()]


def forward_stepwise(design, response):
    """Add predictors greedily while each reduces the residual sum of squares by more than 2 log k."""
    sample_size, k = design.shape
    estimate = np.zeros(k)
    selected = []
    while len(selected) < min(k, sample_size // 2):
        gains = (design.T @ (response - design @ estimate)) ** 2 / np.square(design).sum(axis=0)
        if gains.max() < 2 * np.log(k):
            break
        selected.append(gains.argmax())
        estimate[selected] = least_squares(design[:, selected], response)
    return estimate


def lasso(design, response, relaxation=0.0, max_iterations=2000):
    """Fit the lasso by proximal gradient descent, and move it toward least squares on its support."""
    sample_size, k = design.shape
    step_size = np.linalg.norm(design, 2) ** -2
    threshold = step_size * np.sqrt(sample_size * np.log(k))
    estimate = np.zeros(k)
    for _ in range(max_iterations):
        previous = estimate
        point = previous + step_size * (design.T @ (response - design @ previous))
        estimate = np.sign(point) * np.maximum(abs(point) - threshold, 0)
        if abs(estimate - previous).max() < 1e-4:
            support = estimate != 0
            estimate[support] += relaxation * (
                least_squares(design[:, support], response) - estimate[support]
            )
            return estimate
    raise RuntimeError(f"the lasso did not converge in {max_iterations} iterations")


def logistic(rng, k, sample_size):
    """Draw binary outcomes from independent normal predictors, of which the first half have an effect."""
    theta = 0.5 * (np.arange(k) < k / 2)
    design = rng.normal(size=(sample_size, k))
    return {"theta": theta, "design": design, "response": rng.binomial(1, special.expit(design @ theta))}


def logistic_ridge(design, response, penalty):
    """Maximise the penalised likelihood by Newton's method. With separated data and no penalty, it fails."""
    estimate = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEP_COUNT):
        means = special.expit(design @ estimate)
        information = (design.T * means * (1 - means)) @ design + penalty * np.eye(estimate.size)
        step = np.linalg.solve(information, design.T @ (response - means) - penalty * estimate)
        estimate += step
        if abs(step).max() < NEWTON_TOLERANCE:
            return estimate
    raise RuntimeError("Newton's method did not converge")


def calibration_slope(estimate, theta):
    """Return the population slope of the true linear predictor on the fitted one. The ideal is 1."""
    return theta @ estimate / (estimate @ estimate)
