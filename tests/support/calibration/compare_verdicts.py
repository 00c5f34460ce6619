"""The verdicts of `riskmc.compare`, against the true θ, if the standard errors depend on the values."""

from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import stats

import riskmc
from support.helpers import NORMAL_CRITICAL_VALUE

SEED = 43
ESTIMATOR_NAMES = ("eb_adm", "eb_trend", "group_linear", "sure_linear", "efron_morris_plus", "npmle")
SIZE_LOG_SD = 0.4
RATE_SD = 0.15


class NormalSample(NamedTuple):
    theta: np.ndarray
    x: np.ndarray
    sigma: np.ndarray


class VerdictRates(NamedTuple):
    """Fractions of the simulated data sets."""

    wrong: float
    """An estimator is clearly behind the first, whose true loss is larger."""
    corrected: float
    """The standard errors were recomputed on the splits."""


def _draw_counts(rng, k):
    """Draw rates near 1, exposures near 15, and their Poisson counts."""
    exposure = 15 * rng.lognormal(0, SIZE_LOG_SD, k)
    rates = rng.gamma(RATE_SD**-2, RATE_SD**2, k)
    return rates, exposure, rng.poisson(exposure * rates)


def draw_rates(rng, k):
    """Draw rates whose σ comes from the width of their exact 95% bounds."""
    rates, exposure, counts = _draw_counts(rng, k)
    width = stats.gamma.ppf(0.975, counts + 1) - np.nan_to_num(stats.gamma.ppf(0.025, counts))
    return NormalSample(rates, counts / exposure, width / exposure / (2 * NORMAL_CRITICAL_VALUE))


def draw_percentages(rng, k):
    """Draw percentages near 15, of about 100 trials, with Wald standard errors."""
    trials = np.ceil(100 * rng.lognormal(0, SIZE_LOG_SD, k)).astype(int)
    probabilities = rng.beta(45, 255, k)
    x = 100 * np.maximum(rng.binomial(trials, probabilities), 1) / trials
    return NormalSample(100 * probabilities, x, np.sqrt(x * (100 - x) / trials))


def draw_log_counts(rng, k):
    """Draw the logs of rates, with σ = 1/√count."""
    rates, exposure, counts = _draw_counts(rng, k)
    counts = np.maximum(counts, 1)
    return NormalSample(np.log(rates), np.log(counts / exposure), counts**-0.5)


def draw_real_trend(rng, k):
    """Draw data with θ = σ², in which σ is independent of the noise."""
    variances = rng.uniform(0.1, 1, k)
    sigma = np.sqrt(variances)
    return NormalSample(variances, rng.normal(variances, sigma), sigma)


DESIGNS = {
    "rates": draw_rates,
    "percentages": draw_percentages,
    "log counts": draw_log_counts,
    "real trend": draw_real_trend,
}


@patch("riskmc.real_data.fit.FUNCTION_CALL_SECONDS", 0)  # Hundreds of fits are faster compiled.
def measure_verdicts(design, k, replicates, names=ESTIMATOR_NAMES, **options):
    """Return the `VerdictRates` of one design.

    Args:
        design: A key of DESIGNS.
        k: The number of observations.
        replicates: The number of data sets.
        names: The built-in estimators to compare.
        options: Further arguments of `riskmc.compare`.
    """
    rng = np.random.default_rng(SEED)
    outcomes = []
    for _ in range(replicates):
        theta, x, sigma = DESIGNS[design](rng, k)
        table = riskmc.compare(x, sigma, list(names), **options)
        losses = np.array(
            [np.sum((riskmc.shrink(x, sigma, name) - theta) ** 2) for name in table["estimator"].to_pylist()]
        )
        is_wrong = np.array(table["clearly_behind"].to_pylist()) & (losses < losses[0])
        outcomes.append([is_wrong.any(), b"recomputed" in table.schema.metadata[b"conclusion"]])
    return VerdictRates(*np.mean(outcomes, axis=0))
