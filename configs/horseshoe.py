"""A Gibbs sampler for the horseshoe prior, and metrics of variable selection."""

import numpy as np


def gibbs(x, rng, burn_in, draws):
    """Return the posterior mean when θᵢ ~ N(0, λᵢ²τ²), and each λᵢ and τ is half-Cauchy.

    A half-Cauchy's square is inverse gamma given an inverse gamma auxiliary, so each step is conjugate.
    The sampler discards `burn_in` steps and averages the next `draws`. A mean is selected if the
    posterior mean of its weight on x exceeds 0.5.
    """
    k = x.size
    lambda_squared = np.ones(k)
    tau_squared = 1.0
    mean_weight = np.zeros(k)
    for step in range(burn_in + draws):
        weight = lambda_squared * tau_squared / (1 + lambda_squared * tau_squared)
        theta = weight * x + np.sqrt(weight) * rng.normal(size=k)
        local_auxiliary = (1 + 1 / lambda_squared) / rng.exponential(size=k)
        lambda_squared = (1 / local_auxiliary + theta**2 / (2 * tau_squared)) / rng.exponential(size=k)
        global_auxiliary = (1 + 1 / tau_squared) / rng.exponential()
        global_scale = 1 / global_auxiliary + np.sum(theta**2 / lambda_squared) / 2
        tau_squared = global_scale / rng.gamma((k + 1) / 2)
        if step >= burn_in:
            # Averaging E[θ | λ, τ] has lower variance than averaging θ.
            mean_weight += weight / draws
    return {"estimate": mean_weight * x, "selected": mean_weight > 0.5}


def true_positive_rate(estimate, theta, selected=None):
    """Return the fraction of nonzero means that are selected. `selected` defaults to estimate != 0."""
    if selected is None:
        selected = estimate != 0
    return np.mean(selected[theta != 0])


def true_negative_rate(estimate, theta, selected=None):
    """Return the fraction of zero means that are not selected. `selected` defaults to estimate != 0."""
    if selected is None:
        selected = estimate != 0
    return 1 - np.mean(selected[theta == 0])
