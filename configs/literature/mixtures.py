"""Maximum likelihood for the weights of a mixture, which several of these studies need."""

import numpy as np
from scipy.optimize import nnls

MAX_ITERATIONS = 200


def find_step_size(relative_change):
    """Halve the step until it satisfies the Armijo condition and no density decreases by more than 90%.

    `relative_change` holds the relative change in each observation's density under a step of 1.
    """
    step = 1.0
    while step > 1e-9:
        is_feasible = step * relative_change.min() >= -0.9
        min_increase = step * relative_change.sum() / 3
        if is_feasible and np.log1p(step * relative_change).sum() >= min_increase:
            break
        step /= 2
    return step


def fit_weights(likelihood):
    """Return the w on the simplex that maximises Σᵢ log Σⱼ likelihood[i, j]·w[j].

    The method is active-set Newton iteration. `likelihood` has shape (n, m), for n observations and m
    components, and w has shape (m,).
    """
    n, m = likelihood.shape
    likelihood = likelihood / likelihood.max(axis=1, keepdims=True)
    weights = np.full(m, 1 / m)
    is_active = np.arange(m) % max(1, m // 30) == 0
    for _ in range(MAX_ITERATIONS):
        density = likelihood @ weights
        gradient = (1 / density) @ likelihood / n
        if gradient.max() < 1 + 1e-6:  # Then the mean log likelihood is within 1e-6 of its maximum.
            return weights
        padded = np.pad(gradient, 1)
        is_local_maximum = (gradient >= padded[:-2]) & (gradient >= padded[2:])
        is_active |= (gradient > 1) & is_local_maximum

        # To second order, the optimal w minimises |Sw − 2|², where S is likelihood/density. On the simplex
        # that is |(S − 2)w|², so one more row, for Σw = 1, gives the solution up to its scale.
        data_rows = (likelihood[:, is_active] / density[:, None] - 2) / np.sqrt(n)
        system = np.vstack([data_rows, np.ones(is_active.sum())])
        right_hand_side = np.append(np.zeros(n), 1)
        target = np.zeros(m)
        target[is_active] = nnls(system, right_hand_side, maxiter=100 * m)[0]
        direction = target / target.sum() - weights

        step = find_step_size(likelihood @ direction / density)
        weights = weights + step * direction
        is_active = (target > 0) | (is_active & (weights > 1e-12))
    raise RuntimeError(f"the mixture weights did not converge in {MAX_ITERATIONS} iterations")


def compute_posterior(likelihood, weights):
    """Return the posterior probabilities of the components, with one row per observation."""
    joint = likelihood * weights
    return joint / joint.sum(axis=1, keepdims=True)


def fit_normal_npmle(x, sigma, grid_size=300):
    """Fit the maximum likelihood prior on an evenly spaced grid over the range of x.

    Args:
        x: Observations, of shape (k,).
        sigma: Standard errors, of shape (k,).
        grid_size: Number of grid points.

    Returns:
        The atoms with positive weight, and their posterior probabilities, of shape (k, atom count).
    """
    grid = np.linspace(x.min(), x.max(), grid_size)
    likelihood = np.exp(-0.5 * ((x[:, None] - grid) / sigma[:, None]) ** 2)
    weights = fit_weights(likelihood)
    is_atom = weights > 0
    return grid[is_atom], compute_posterior(likelihood[:, is_atom], weights[is_atom])
