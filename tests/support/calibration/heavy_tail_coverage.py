"""Interval coverage under heavy-tailed data functions, whose tails riskmc can detect only from the sample.

The estimator is x/2 at k = 10. Either the noise or θ has a t distribution.
"""

from typing import NamedTuple

import numpy as np

import riskmc
from support.helpers import NORMAL_CRITICAL_VALUE

K = 10


class MissRates(NamedTuple):
    """Fractions of all runs. A miss is an unflagged run whose interval excludes the true value."""

    flag_rate: float
    risk_miss_rate: float
    excess_miss_rate: float


def draw_t_noise(rng, n, df):
    """Draw n replicates in which every mean is 1 and the noise has a t distribution."""
    return {"theta": np.ones((n, K)), "x": 1 + rng.standard_t(df, (n, K))}


def draw_t_means(rng, n, df):
    """Draw n replicates of θ from a t distribution. riskmc adds standard normal noise."""
    return {"theta": rng.standard_t(df, (n, K))}


def measure_miss_rates(data_function, df, replicates, seed_count):
    """Return the `MissRates` of one run for each seed.

    Args:
        data_function: `draw_t_noise` or `draw_t_means`.
        df: The degrees of freedom of the t distribution, above 2.
        replicates: The number of replicates in each run.
        seed_count: The number of runs. Their seeds count from 0.
    """
    t_variance = df / (df - 2)
    noise_variance = t_variance if data_function is draw_t_noise else 1
    true_risk = K * (t_variance + 1) / 4
    true_excess = true_risk - K * noise_variance

    config = {
        "k": K,
        "data": {"name": data_function, "df": df, "batched": True},
        "estimator": {"rule": "x / 2"},
    }
    rows = [
        riskmc.run(config, replicates=replicates, seed=seed, threads=1).to_pylist()[0]
        for seed in range(seed_count)
    ]
    unflagged_rows = [row for row in rows if not row["flags"]]
    risk_miss_count = sum(not row["risk_low"] <= true_risk <= row["risk_high"] for row in unflagged_rows)
    excess_miss_count = sum(
        abs(row["excess"] - true_excess) > NORMAL_CRITICAL_VALUE * row["excess_se"] for row in unflagged_rows
    )
    return MissRates(
        flag_rate=1 - len(unflagged_rows) / seed_count,
        risk_miss_rate=risk_miss_count / seed_count,
        excess_miss_rate=excess_miss_count / seed_count,
    )
