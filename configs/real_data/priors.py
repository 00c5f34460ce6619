"""Data functions whose true means come from priors that are unknown to the estimators, and two metrics."""

import numpy as np
from scipy import special

Z = special.ndtri(0.975)


def estimates(rng, k, prior):
    """Draw θ from the named `prior`, with variances that are uniform on (0.1, 1)."""
    variance = rng.uniform(0.1, 1, k)
    is_nonzero = np.arange(k) < k / 10
    theta_by_prior = {
        "normal": rng.normal(size=k),
        "two_point": rng.choice([-1.0, 1.0], k),
        "t3": rng.standard_t(3, k) / np.sqrt(3),
        "sparse": 4.0 * is_nonzero,
        "linked": variance,
    }
    return {"theta": theta_by_prior[prior], "sigma": np.sqrt(variance)}


def published(rng, k, kind):
    """Draw counts, and report them as values with standard errors that are computed from those values."""
    size = rng.lognormal(0, 0.4, k)
    if kind == "percentages":
        trials = np.ceil(100 * size).astype(int)
        theta = rng.beta(45, 255, k)
        x = np.maximum(rng.binomial(trials, theta), 1) / trials
        return {"theta": 100 * theta, "x": 100 * x, "sigma": 100 * np.sqrt(x * (1 - x) / trials)}
    if kind == "odds_ratios":  # Log odds ratios from two arms, with Haldane's correction and Woolf's σ.
        trials = np.ceil(150 * size).astype(int)
        theta = rng.normal(-0.3, 0.3, k)
        events = rng.binomial(trials, [special.expit(special.logit(0.1) + theta), np.full(k, 0.1)]) + 0.5
        others = trials + 1 - events
        treated, control = np.log(events / others)
        return {"theta": theta, "x": treated - control, "sigma": np.sqrt((1 / events + 1 / others).sum(0))}
    if kind == "correlations":  # Pearson's r in samples of 8 to 300, with its large-sample σ.
        pairs = np.exp(rng.uniform(np.log(8), np.log(300), k)).astype(int)
        theta = np.tanh(rng.normal(0.9, 0.15, k))
        signal = rng.normal(theta * np.sqrt(rng.chisquare(pairs - 1) / (1 - theta**2)))
        x = signal / np.sqrt(signal**2 + rng.chisquare(pairs - 2))
        return {"theta": theta, "x": x, "sigma": (1 - x**2) / np.sqrt(pairs - 1)}
    if kind == "lifts":  # Percent changes in A/B tests of a 3% rate, with σ by the delta method.
        users = np.exp(rng.uniform(np.log(500), np.log(2e5), k)).astype(int)
        ratios = rng.lognormal(0.01, 0.06, k)
        treated, control = np.maximum(rng.binomial(users, [0.03 * ratios, np.full(k, 0.03)]), 1)
        sigma = treated / control * np.sqrt(1 / treated + 1 / control - 2 / users)
        return {"theta": 100 * (ratios - 1), "x": 100 * (treated / control - 1), "sigma": 100 * sigma}
    expected = 15 * size
    theta = rng.gamma(0.15**-2, 0.15**2, k)
    count = np.maximum(rng.poisson(expected * theta), 1)
    if kind == "log_ratios":
        return {"theta": np.log(theta), "x": np.log(count / expected), "sigma": count**-0.5}
    # Rates, with σ from their exact 95% limits.
    width = special.gammaincinv(count + 1, 0.975) - special.gammaincinv(count, 0.025)
    return {"theta": theta, "x": count / expected, "sigma": width / expected / (2 * Z)}


def counts(rng, k, prior, events):
    """Draw rates with a mean near 1 from `prior`, and exposures that span a factor of ten around `events`."""
    size = 10 ** rng.uniform(-0.5, 0.5, k)
    theta_by_prior = {
        "conjugate": rng.gamma(4, 1 / 4, k),
        "two_point": np.where(rng.random(k) < 0.1, 3.25, 0.75),
        "t3": np.exp(np.clip(0.3 * rng.standard_t(3, k), -4, 4)),
        "linked": size**0.4 * rng.gamma(25, 1 / 25, k),
    }
    return {"theta": theta_by_prior[prior], "exposure": events * size}


def proportions(rng, k, prior, size):
    """Draw probabilities near 0.2 from `prior`, and trials that span a factor of ten around `size`."""
    relative_size = 10 ** rng.uniform(-0.5, 0.5, k)
    theta_by_prior = {
        "conjugate": rng.beta(3, 12, k),
        "two_point": np.where(rng.random(k) < 0.1, 0.56, 0.16),
        "t3": special.expit(-1.4 + 0.3 * rng.standard_t(3, k)),
        "linked": special.expit(-1.4 + 0.4 * np.log(relative_size) + 0.2 * rng.normal(size=k)),
    }
    return {"theta": theta_by_prior[prior], "trials": np.ceil(size * relative_size)}


def tail_count(x, sigma):
    """Count the rows with |x/σ| > 3."""
    return (abs(x / sigma) > 3).sum()


def tail_covered(low, high, theta, x, sigma):
    """Count those of them whose interval contains θ."""
    return ((abs(x / sigma) > 3) & (low <= theta) & (theta <= high)).sum()
