"""Counts with sizes, an estimated variance, `eb_trend` and `numpy_priors`, against batched NumPy and SciPy.

`speedups` describes the measurement.
"""

from functools import partial

import numpy as np
import numpy_priors
from families import RNG, SPARSE_THETA, VALUES_PER_BATCH, make_linear_spec, simulate_losses
from numpy_estimators import dot_rows, find_roots, fit_mixture_weights, sum_rows
from scipy import special
from speedups import Row, Table, print_table

K_VALUES = 10, 300, 10**4


def eb_trend(x, sigma, theta):
    """Shrink toward a line in t = log σ, at a local maximum of the adjusted likelihood."""
    v = sigma**2
    t = np.log(sigma) - np.log(sigma).mean()
    k = x.shape[1]
    powers = np.column_stack([np.ones(k), t, t * t])

    def fit_line(variance):
        """Return the weights, the residuals, and the entries and determinant of ZᵀWZ = [[a, b], [b, c]]."""
        w = 1 / (variance + v)
        a, b, c = (w @ powers).T[:, :, None]
        sum_wx, sum_wxt = ((w * x) @ powers[:, :2]).T[:, :, None]
        determinant = a * c - b * b
        intercept = (c * sum_wx - b * sum_wxt) / determinant
        slope = (a * sum_wxt - b * sum_wx) / determinant
        return w, x - intercept - slope * t, a, b, c, determinant

    def compute_scoring_step(variance):
        w, residuals, a, b, c, determinant = fit_line(variance)
        weighted_residuals = w * residuals
        sum_w2, sum_w2t, sum_w2t2 = ((w * w) @ powers).T[:, :, None]
        trace = (c * sum_w2 - 2 * b * sum_w2t + a * sum_w2t2) / determinant
        return (dot_rows(weighted_residuals, weighted_residuals) - a + trace + 2 / variance) / sum_w2

    high = 2 * (k * x.var(axis=1, keepdims=True) + 2 * v.max()) / (k - 4) + v.max()
    w, residuals, *_ = fit_line(find_roots(compute_scoring_step, 2 * v.min() / (k - 4), high, len(x)))
    return x - v * w * residuals


def _count_exceedances(z):
    """Return #{i: zᵢ > j} for each replicate and each j from 0 to max z."""
    width = int(z.max()) + 1
    flat_indices = z.astype(np.int64) + width * np.arange(len(z))[:, None]
    frequencies = np.bincount(flat_indices.ravel(), minlength=width * len(z)).reshape(-1, width)
    return z.shape[1] - frequencies.cumsum(axis=1)


def gamma_eb(z, exposure):
    """Use a local maximum of the profile likelihood, with two Newton steps in the mean per step in 1/α."""
    exceedances = _count_exceedances(z)
    mean = sum_rows(z) / exposure.sum()

    def compute_scaled_score(dispersion):
        for _ in range(2):
            w = 1 / (1 + dispersion * mean * exposure)
            mean[:] += dot_rows(w, z - mean * exposure) / dot_rows(w * w, exposure * (1 + dispersion * z))
        shape = 1 / dispersion
        score = sum_rows(np.log1p(dispersion * mean * exposure))
        score -= sum_rows(exceedances / (shape + np.arange(exceedances.shape[1])))
        return score * (shape + mean * exposure.mean()) ** 2

    dispersion = find_roots(compute_scaled_score, 1e-7, np.full((len(z), 1), 10.0), len(z))
    return mean * (1 + dispersion * z) / (1 + dispersion * mean * exposure)


def beta_eb(z, trials):
    """Use the method of `gamma_eb`, with the dispersion 1/(α + β)."""
    success_exceedances = _count_exceedances(z)
    failure_exceedances = _count_exceedances(trials - z)
    trial_exceedances = _count_exceedances(trials[None])
    mean = sum_rows(z) / trials.sum()

    def compute_derivatives(exceedances, a):
        """Return the first derivative and minus the second derivative of Σᵢ log Γ(a + zᵢ)/Γ(a) in a."""
        reciprocals = 1 / (a + np.arange(exceedances.shape[1]))
        terms = exceedances * reciprocals
        return sum_rows(terms), dot_rows(terms, reciprocals)

    def compute_scaled_score(dispersion):
        concentration = 1 / dispersion
        for _ in range(2):
            alpha_score, alpha_curvature = compute_derivatives(success_exceedances, concentration * mean)
            beta_score, beta_curvature = compute_derivatives(failure_exceedances, concentration * (1 - mean))
            alpha_step = (alpha_score - beta_score) / (alpha_curvature + beta_curvature)
            mean[:] += alpha_step * dispersion
        trial_score, _ = compute_derivatives(trial_exceedances, concentration)
        return (trial_score - alpha_score + alpha_curvature * alpha_step) * (
            concentration + trials.mean()
        ) ** 2

    concentration = 1 / find_roots(compute_scaled_score, 1e-7, np.full((len(z), 1), 3.0), len(z))
    return (concentration * mean + z) / (concentration + trials)


def npmle(z, sizes, is_binomial):
    """Pool identical units, and fit on a grid with 16 points per minimum standard error."""
    estimates = np.empty_like(z)
    for row, row_estimates in zip(z, estimates, strict=True):
        pairs, labels, counts = np.unique(row + 1j * sizes, return_inverse=True, return_counts=True)
        bounds = np.sqrt([min(row / sizes), max(row / sizes)])
        low, high = np.arcsin(bounds) if is_binomial else bounds
        positions = np.arange(low, high + 1e-9, 1 / 32 / np.sqrt(sizes.max()))
        if is_binomial:
            grid = np.clip(np.sin(positions) ** 2, 1e-12, 1 - 1e-12)
        else:
            grid = np.clip(positions**2, 1e-12, np.inf)
        log_likelihoods = np.outer(np.log(grid), pairs.real)
        if is_binomial:
            log_likelihoods += np.outer(np.log1p(-grid), pairs.imag - pairs.real)
        else:
            log_likelihoods -= np.outer(grid, pairs.imag)
        likelihoods = special.softmax(log_likelihoods, axis=0)
        weights = fit_mixture_weights(likelihoods, counts, 1e-6)
        row_estimates[:] = ((weights * grid) @ likelihoods / (weights @ likelihoods))[labels]
    return estimates


def james_stein(x, sizes):
    """Apply James-Stein with a variance estimate on 5 degrees of freedom, which is drawn here."""
    estimated_variance = RNG.chisquare(5, (len(x), 1)) / 5
    return x * (1 - (x.shape[1] - 2) * 5 / 7 * estimated_variance / dot_rows(x, x))


def _simulate_losses_with_sizes(estimate, config, replicates):
    """Return the total loss of `estimate(x, sizes)` in the study that `config` describes."""
    k = config["k"]
    theta_spec = config["theta"]
    model = config.get("model")
    size_spec = config.get("trials") or config.get("exposure") or make_linear_spec(1, 1)
    sizes = np.linspace(size_spec["low"], size_spec["high"], k)
    if model == "binomial":
        sizes = sizes.round()
    theta = np.linspace(theta_spec.get("low", 0), theta_spec.get("high", 0), k)

    total_loss = 0
    batch_size = max(1, VALUES_PER_BATCH // k)
    for start in range(0, replicates, batch_size):
        shape = min(batch_size, replicates - start), k
        if theta_spec["shape"] == "beta":
            theta = RNG.beta(theta_spec["alpha"], theta_spec["beta"], shape)
        elif theta_spec["shape"] == "gamma":
            theta = RNG.gamma(theta_spec["alpha"], 1, shape)
        if model == "binomial":
            x = RNG.binomial(sizes.astype(int), theta, shape)
        elif model == "poisson":
            x = RNG.poisson(theta * sizes, shape)
        else:
            x = theta + RNG.standard_normal(shape)
        errors = estimate(x.astype(float), sizes) - theta
        total_loss += np.einsum("ij,ij", errors, errors)
    return total_loss


def build_model_table():
    """Return the studies of the samplers and estimators for counts, and then those for normal priors."""
    poisson = {
        "model": "poisson",
        "exposure": make_linear_spec(0.5, 10),
        "theta": {"shape": "gamma", "alpha": 2},
        "loss": "squared",
    }
    binomial = {
        "model": "binomial",
        "trials": make_linear_spec(5, 50),
        "theta": {"shape": "beta", "alpha": 2, "beta": 6},
    }
    fixed_theta = {"theta": make_linear_spec(0.1, 0.9)}
    many_trials = {"trials": make_linear_spec(1e3, 1e5)}
    cases = {
        "draws: exposures": (np.divide, poisson | fixed_theta),
        "draws: exposures, gamma prior": (np.divide, poisson),
        "draws: binomial": (np.divide, binomial | fixed_theta),
        "draws: binomial, beta prior": (np.divide, binomial),
        "draws: 1e3 to 1e5 trials": (np.divide, binomial | fixed_theta | many_trials),
        "draws: the same, beta prior": (np.divide, binomial | many_trials),
        "draws: df, with james_stein": (james_stein, fixed_theta | {"df": 5, "estimator": "james_stein"}),
        "gamma_eb, exposures": (gamma_eb, poisson | {"estimator": "gamma_eb"}),
        "beta_eb": (beta_eb, binomial | {"estimator": "beta_eb"}),
        "npmle, exposures": (partial(npmle, is_binomial=False), poisson | {"estimator": "npmle"}),
        "npmle, binomial": (partial(npmle, is_binomial=True), binomial | {"estimator": "npmle"}),
    }
    rows = [
        Row(
            title,
            {"estimator": "ordinary", "method": "full"} | config,
            partial(_simulate_losses_with_sizes, estimate),
        )
        for title, (estimate, config) in cases.items()
    ]
    for name, estimate in (numpy_priors.ESTIMATORS | {"eb_trend": eb_trend}).items():
        config = {"estimator": name, "theta": SPARSE_THETA, "method": "full"}
        simulate_peer = partial(simulate_losses, estimate)
        if name != "eb_trend":
            rows.append(Row(name, config, simulate_peer))
        rows.append(Row(f"{name}, unequal", config | {"sigma": make_linear_spec(0.5, 2)}, simulate_peer))
    return Table(rows, K_VALUES)


def compare_models(directory):
    """Print the speedups of the studies of `build_model_table`."""
    print_table(build_model_table())
