"""Slow SciPy references for the estimators that fit a prior, independent of riskmc.

A function that has an estimator's name returns that estimator's estimates.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special, stats


def _minimize_on_log_scale(objective, low, high):
    """Return the minimiser on [low, high], by a geometric grid search and then a local search."""
    grid = np.linspace(np.log(low), np.log(high), 200)
    best = grid[np.argmin([objective(np.exp(point)) for point in grid])]
    step = grid[1] - grid[0]
    result = optimize.minimize_scalar(
        lambda point: objective(np.exp(point)), bounds=(best - step, best + step), options={"xatol": 1e-10}
    )
    return np.exp(result.x)


def apply_linear_rule(name, x, sigma, design):
    """Return the estimates of the linear rule `name`. `design` has shape (k, p), and p may be 0."""
    v = sigma**2
    k, p = design.shape
    hat = design @ np.linalg.pinv(design)

    def compute_residuals(a):
        if name == "sure_linear":
            return x - hat @ x
        weighted_design = design / (a + v)[:, None]
        return x - design @ np.linalg.solve(weighted_design.T @ design, weighted_design.T @ x)

    def compute_objective(a):
        if name == "sure_linear":  # |x − Sx|² + 2 tr(SV), for the smoother S.
            smoother = np.eye(k) - (v / (a + v))[:, None] * (np.eye(k) - hat)
            return np.sum((x - smoother @ x) ** 2) + 2 * smoother.diagonal() @ v
        deviance = np.sum(np.log(a + v) + compute_residuals(a) ** 2 / (a + v))
        if name != "eb_ml":
            deviance += np.linalg.slogdet(design.T @ (design / (a + v)[:, None]))[1]
        if name == "eb_adm":
            deviance -= 2 * np.log(a)
        return deviance

    if name == "eb_moments":
        a = max(0, (np.sum((x - hat @ x) ** 2) - v @ (1 - hat.diagonal())) / (k - p))
    else:
        a = _minimize_on_log_scale(compute_objective, 1e-10 * v.min(), 1e3 * (v.max() + x @ x))
    return x - v / (a + v) * compute_residuals(a)


def _maximize_profile_likelihood(log_likelihood, location_bounds, low, high):
    """Return the maximum-likelihood concentration in [low, high], and the location at it."""

    def fit_location(concentration):
        return optimize.minimize_scalar(
            lambda location: -log_likelihood(concentration, location),
            bounds=location_bounds,
            options={"xatol": 1e-11},
        )

    concentration = _minimize_on_log_scale(lambda value: fit_location(value).fun, low, high)
    return concentration, fit_location(concentration).x


def gamma_eb(z, exposure):
    def compute_log_likelihood(shape, log_mean):
        return stats.nbinom._logpmf(z, shape, shape / (shape + np.exp(log_mean) * exposure)).sum()

    log_rate = np.log(z.sum() / exposure.sum())
    bounds = (log_rate - 8, log_rate + 8)
    shape, log_mean = _maximize_profile_likelihood(compute_log_likelihood, bounds, 1e-3, 1e5 * z.max())
    return (shape + z) / (shape / np.exp(log_mean) + exposure)


def beta_eb(z, trials):
    def compute_log_likelihood(concentration, mean):
        return stats.betabinom._logpmf(z, trials, concentration * mean, concentration * (1 - mean)).sum()

    bounds = (1e-9, 1 - 1e-9)
    concentration, mean = _maximize_profile_likelihood(
        compute_log_likelihood, bounds, 1e-3, 1e5 * trials.max()
    )
    return (concentration * mean + z) / (concentration + trials)


def npmle(likelihoods, atoms):
    """Return the posterior means, by sequential non-negative least squares, for `likelihoods` (k, atoms)."""
    k = len(likelihoods)
    weights = np.full(atoms.size, 1 / atoms.size)
    for _ in range(300):
        ratios = likelihoods / (likelihoods @ weights)[:, None]
        if ratios.mean(axis=0).max() < 1 + 1e-7:
            break
        system = np.vstack([ratios - 2, np.ones(atoms.size)])
        target = optimize.nnls(system, np.arange(k + 1) == k, maxiter=10**5)[0]
        proposals = [weights + step * (target / target.sum() - weights) for step in 0.5 ** np.arange(12)]
        weights = max(proposals, key=lambda w: np.log(likelihoods @ w + 1e-300).sum())
    return likelihoods @ (weights * atoms) / (likelihoods @ weights)


def group_linear(x, sigma):
    bin_count = max(count for count in range(1, 102) if count**3 <= len(x))
    log_variances = np.log(sigma**2)
    edges = np.linspace(log_variances.min(), log_variances.max(), bin_count + 1)
    labels = np.digitize(log_variances, edges[1:-1])
    estimates = x.copy()
    for label in set(labels):
        is_member = labels == label
        values = x[is_member]
        v = sigma[is_member] ** 2
        n = is_member.sum()
        if n > 1 and np.ptp(values) > 0:
            c = max(0, 1 - 2 * (v.max() / v.mean()) / (n - 1))
            estimates[is_member] -= min(1, c * v.mean() / values.var(ddof=1)) * (values - values.mean())
    return estimates


def fit_ash(x, sigma):
    """Return the estimates and π₀. SLSQP finds the support, and MINPACK solves the score equations on it."""
    max_excess = (x**2 - sigma**2).max()
    sds = [2 * math.sqrt(max_excess) if max_excess > 0 else 0.8 * sigma.min()]
    while sds[-1] > sigma.min() / 10:
        sds.append(sds[-1] / math.sqrt(2))
    sds = np.array([0.0, *sds])
    log_likelihoods = stats.norm.logpdf(x[:, None], 0, np.hypot(sigma[:, None], sds))
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    is_null = np.arange(sds.size) == 0
    total_count = x.size + 9

    def compute_gradient(pi):
        """Return the gradient of the penalised likelihood. `pi` is optimal if no entry is positive."""
        penalty_term = 9 * is_null / (pi[0] + 1e-100)
        return (likelihoods.T @ (1 / (likelihoods @ pi + 1e-100)) + penalty_term) / total_count - 1

    def compute_objective(pi):
        log_likelihood = np.log(likelihoods @ pi + 1e-100).sum() + 9 * np.log(pi[0] + 1e-100)
        return pi.sum() - log_likelihood / total_count

    def expand_weights(values, mask):
        weights = np.zeros(sds.size)
        weights[mask] = values
        return weights

    pi = np.full(sds.size, 1 / sds.size)
    for _ in range(300):  # EM steps, which prune a grid that is too large for SLSQP.
        pi *= 1 + compute_gradient(pi)
    is_active = (pi > 1e-30) | (sds.size <= 100)
    result = optimize.minimize(
        lambda p: compute_objective(expand_weights(p, is_active)),
        pi[is_active],
        jac=lambda p: -compute_gradient(expand_weights(p, is_active))[is_active],
        method="SLSQP",
        bounds=[(0, 1)] * is_active.sum(),
        options={"ftol": 1e-16, "maxiter": 2000},
    )
    pi = expand_weights(result.x, is_active)

    support = pi > 1e-9
    result = optimize.root(
        lambda p: compute_gradient(expand_weights(p, support))[support], pi[support], tol=1e-13
    )
    pi = expand_weights(result.x, support)
    assert pi.min() >= 0
    assert compute_gradient(pi).max() < 1e-9
    slopes = sds**2 / (sds**2 + sigma[:, None] ** 2)
    return x * ((likelihoods * slopes) @ pi) / (likelihoods @ pi), pi[0]


class HorseshoeIntegrals(NamedTuple):
    """The quantities of each x under the horseshoe prior. The score is the derivative in log τ."""

    log_density: np.ndarray
    score: np.ndarray
    posterior_mean: np.ndarray


def integrate_horseshoe(x, sigma, scale):
    """Integrate over y = log τλσ̄, whose density is sech(y − log `scale`)/π, by adaptive quadrature."""
    log_scale = math.log(scale)
    log_sigma = np.log(sigma)

    def compute_log_joint(y):
        log_variance = np.logaddexp(2 * y, 2 * log_sigma)
        log_prior = -np.logaddexp(y - log_scale, log_scale - y)
        return log_prior - log_variance / 2 - (x * np.exp(-log_variance / 2)) ** 2 / 2

    low = min(log_scale, log_sigma.min()) - 35
    high = math.log(max(scale, sigma.max(), abs(x).max())) + 20
    max_log_joint = compute_log_joint(np.arange(low, high)[:, None]).max(axis=0)

    def compute_integrands(y):
        joint = np.exp(compute_log_joint(y) - max_log_joint)
        return np.array([joint, joint * math.tanh(y - log_scale), joint * special.expit(2 * (y - log_sigma))])

    (mass, score_integral, slope_integral), _ = integrate.quad_vec(
        compute_integrands, low, high, epsrel=1e-11, norm="max", points=np.arange(low, high, 5)
    )
    return HorseshoeIntegrals(
        np.log(mass) + max_log_joint, score_integral / mass, x * (slope_integral / mass)
    )


def fit_horseshoe(x, sigma):
    """Return the estimates and τ, which is the best of the likelihood's local maxima and the two bounds."""
    unit = stats.gmean(sigma)
    k = x.size

    def compute_log_likelihood(log_tau):
        return integrate_horseshoe(x, sigma, unit * math.exp(log_tau)).log_density.sum()

    def compute_score(log_tau):
        return integrate_horseshoe(x, sigma, unit * math.exp(log_tau)).score.sum()

    grid = np.linspace(-math.log(k), 0, 2 + int(math.log(k)))
    scores = np.array([compute_score(point) for point in grid])
    sign_changes = np.flatnonzero((scores[:-1] > 0) & (scores[1:] < 0))
    maxima = [optimize.brentq(compute_score, grid[i], grid[i + 1], xtol=1e-10) for i in sign_changes]
    tau = math.exp(max([grid[0], 0, *maxima], key=compute_log_likelihood))
    return integrate_horseshoe(x, sigma, unit * tau).posterior_mean, tau
