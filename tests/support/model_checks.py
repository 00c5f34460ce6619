"""Checks of samplers and of config validation, shared by the tests of the models."""

import numpy as np
import pytest
from scipy import stats

import riskmc
from riskmc.api.loading import load_study
from riskmc.kernels import sampling

DRAW_COUNT = 2_000_000
TAIL_PROBABILITIES = np.array([1e-5, 1e-4, 1e-3, 0.01, *np.linspace(0.05, 0.5, 10)])
MIN_P_VALUE = 1e-6


def assert_distribution(draws, distribution):
    """Apply an exact binomial test to the number of draws in each tail."""
    quantiles = np.unique([distribution.ppf(TAIL_PROBABILITIES), distribution.isf(TAIL_PROBABILITIES)])
    for quantile in quantiles:
        count = np.count_nonzero(draws <= quantile)
        probability = distribution.cdf(quantile)
        assert stats.binom.cdf(count, draws.size, probability) > MIN_P_VALUE
        assert stats.binom.sf(count - 1, draws.size, probability) > MIN_P_VALUE


def draw_batch(config):
    (problem,) = load_study({"estimator": "ordinary", "loss": "squared", **config}).problems
    return sampling.draw_batch(problem, 0, 1, DRAW_COUNT)


def assert_run_rejects(overrides, message):
    config = {
        "k": 5,
        "theta": {"shape": "constant", "value": 0.5},
        "estimator": "ordinary",
        "replicates": 200,
    }
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.run(config | overrides)
