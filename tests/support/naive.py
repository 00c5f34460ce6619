"""Slow NumPy references for the closed-form estimators and for Monte Carlo risk, independent of riskmc."""

import inspect

import numpy as np


def compute_squared_norm(x):
    return (x * x).sum(-1, keepdims=True)


def subtract_mean(x):
    return x - x.mean(-1, keepdims=True)


def compute_oracle_slope(x, theta):
    return (x * theta).sum(-1, keepdims=True) / compute_squared_norm(x)


def efron_morris(x, theta, c):
    residuals = subtract_mean(x)
    return x - c / compute_squared_norm(residuals) * residuals


def efron_morris_plus(x, theta, c):
    residuals = subtract_mean(x)
    return x - np.minimum(1, c / compute_squared_norm(residuals)) * residuals


def oracle_intercept(x, theta):
    residuals = subtract_mean(x)
    centred_theta = subtract_mean(theta)
    return theta - centred_theta + compute_oracle_slope(residuals, centred_theta) * residuals


def oracle_weighted(z, theta):
    total = z.sum(-1, keepdims=True)
    return z * total / np.where(total > 0, (z * z / theta).sum(-1, keepdims=True), 1)


ESTIMATORS = {
    "ordinary": lambda x, theta: x,
    "james_stein": lambda x, theta, c: (1 - c / compute_squared_norm(x)) * x,
    "james_stein_plus": lambda x, theta, c: np.maximum(0, 1 - c / compute_squared_norm(x)) * x,
    "efron_morris": efron_morris,
    "efron_morris_plus": efron_morris_plus,
    "oracle_origin": lambda x, theta: compute_oracle_slope(x, theta) * x,
    "oracle_intercept": oracle_intercept,
    "pretest": lambda x, theta, threshold: x * (compute_squared_norm(x) > threshold),
    "norm_matching": lambda x, theta: np.sqrt(np.maximum(0, 1 - x.shape[-1] / compute_squared_norm(x))) * x,
    "bayes": lambda x, theta, tau, mean: mean + tau**2 / (1 + tau**2) * (x - mean),
    "soft_threshold": lambda x, theta, threshold: np.sign(x) * np.maximum(0, abs(x) - threshold),
    "hard_threshold": lambda x, theta, threshold: x * (abs(x) > threshold),
    "clevenson_zidek": lambda z, theta, c: z * z.sum(-1, keepdims=True) / (z.sum(-1, keepdims=True) + c),
    "oracle_weighted": oracle_weighted,
}


def simulate_coordinate_losses(estimate, theta, replicates, seed, model="normal", loss="squared", sigma=1.0):
    """Return the losses of `estimate(x, theta)`, shape (replicates, k). θ may differ between replicates."""
    rng = np.random.default_rng(seed)
    shape = (replicates, np.shape(theta)[-1])
    x = rng.poisson(theta, shape) if model == "poisson" else theta + sigma * rng.normal(size=shape)
    errors = estimate(x, theta) - theta
    if loss == "absolute":
        return abs(errors)
    if loss == "squared":
        return errors**2
    variance = theta if model == "poisson" else sigma**2
    return errors**2 / variance


def simulate_risk(*arguments, **keywords):
    """Return the mean and standard error of the total of `simulate_coordinate_losses`."""
    losses = simulate_coordinate_losses(*arguments, **keywords).sum(1)
    return losses.mean(), losses.std(ddof=1) / np.sqrt(losses.size)


def make_row_estimator(row):
    """Return the estimator of one row of a result table, as a function of x and θ."""
    function = ESTIMATORS[row["estimator"]]
    parameter_names = list(inspect.signature(function).parameters)[2:]
    parameters = {name: row[name] for name in parameter_names}
    return lambda x, theta: function(x, theta, **parameters)
