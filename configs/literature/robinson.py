"""Batting averages under a fitted beta prior, with control of the false discovery rate."""

import numpy as np
from scipy.special import betainc, betaincinv

DISCOVERY_THRESHOLD = 0.3  # A discovery is true if the batter's true average exceeds this.
TARGET_FDR = 0.1


def careers(rng, k):
    """Draw p ~ Beta(80, 230) and binomial hits. σ is the standard error at the pooled average."""
    log_at_bats = np.random.default_rng(20).uniform(1, 4, k)  # Fixed across replicates.
    at_bats = np.ceil(10**log_at_bats).astype(int)
    p = rng.beta(80, 230, k)
    hits = rng.binomial(at_bats, p)
    pooled_average = hits.sum() / at_bats.sum()
    sigma = np.sqrt(pooled_average * (1 - pooled_average) / at_bats)
    return {"theta": p, "x": hits / at_bats, "sigma": sigma, "hits": hits, "at_bats": at_bats}


def beta_binomial(x, sigma, hits, at_bats, level):
    """Fit a beta prior by moments, and return posterior means, intervals and discoveries.

    The discoveries are the largest set of batters whose mean posterior probability of
    p ≤ DISCOVERY_THRESHOLD is at most TARGET_FDR.
    """
    mean = hits.sum() / at_bats.sum()
    variance = max(1e-8, np.average((x - mean) ** 2 - sigma**2, weights=at_bats))
    concentration = mean * (1 - mean) / variance - 1
    alpha = concentration * mean + hits
    beta = concentration * (1 - mean) + at_bats - hits

    null_probability = betainc(alpha, beta, DISCOVERY_THRESHOLD)
    order = np.argsort(null_probability)
    discovered = np.empty(x.size, bool)
    discovered[order] = np.cumsum(null_probability[order]) <= TARGET_FDR * np.arange(1, x.size + 1)
    low = betaincinv(alpha, beta, (1 - level) / 2)
    high = betaincinv(alpha, beta, (1 + level) / 2)
    return {"estimate": alpha / (alpha + beta), "low": low, "high": high, "discovered": discovered}


def false_discovery_share(discovered, theta):
    """Return the false discovery proportion, whose mean over replicates is the false discovery rate."""
    return np.sum(theta[discovered] <= DISCOVERY_THRESHOLD) / max(1, np.sum(discovered))
