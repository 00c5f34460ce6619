"""The user-defined functions of `studies.py`, and the loops that a user would write instead of using riskmc.

    python user_functions.py STUDY K REPLICATES

prints the mean squared error of the study's last estimator.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
lazy import numpy_estimators


def draw_linked_means(rng, k):
    """Draw example (c) of Xie, Kou and Brown (2012), in which θ = σ²."""
    v = rng.uniform(0.1, 1, k)
    return {"theta": v, "sigma": np.sqrt(v)}


def draw_normal_means(rng, k):
    return {"theta": rng.normal(size=k)}


def run_gibbs_sampler(x, rng):
    """Return the posterior mean under θ ~ N(0, τ²), with an inverse-gamma prior on τ²."""
    variance = 1.0
    slope_sum = 0.0
    for _ in range(1000):
        slope = variance / (variance + 1)
        theta = rng.normal(slope * x, np.sqrt(slope))
        variance = (1 + theta @ theta / 2) / rng.gamma(1 + x.size / 2)
        slope_sum += slope
    return slope_sum / 1000 * x


def shrink_by_half(x):
    return x / 2


def _simulate_linked_study(k, replicates, rng):
    """Return the sum over replicates of the mean squared error of `npmle`, after scoring both estimators."""
    mse_sums = np.zeros(2)
    for _ in range(replicates):
        data = draw_linked_means(rng, k)
        theta = data["theta"]
        sigma = data["sigma"]
        x = (theta + sigma * rng.normal(size=k))[None]
        estimates = numpy_estimators.sure_linear(x, sigma, None), numpy_estimators.npmle(x, sigma, None, 1e-4)
        mse_sums += [np.mean((estimate - theta) ** 2) for estimate in estimates]
    return mse_sums[-1]


def _simulate_slow_study(k, replicates, rng):
    """Return the sum over replicates of the mean squared error of `run_gibbs_sampler`."""
    mse_sum = 0.0
    for _ in range(replicates):
        theta = draw_normal_means(rng, k)["theta"]
        errors = run_gibbs_sampler(theta + rng.normal(size=k), rng) - theta
        mse_sum += errors @ errors / k
    return mse_sum


def _simulate_trivial_study(k, replicates, rng):
    """Return the sum over replicates of the mean squared error of `shrink_by_half`."""
    mse_sum = 0.0
    for _ in range(replicates):
        theta = draw_normal_means(rng, k)["theta"]
        errors = shrink_by_half(theta + rng.normal(size=k)) - theta
        mse_sum += errors @ errors / k
    return mse_sum


def main():
    study = sys.argv[1]
    k = int(sys.argv[2])
    replicates = int(sys.argv[3])
    rng = np.random.default_rng(1)
    if study == "trivial":  # A serial loop, on one core.
        print(_simulate_trivial_study(k, replicates, rng) / replicates)
        return
    simulate = {"linked": _simulate_linked_study, "slow": _simulate_slow_study}[study]
    core_count = len(os.sched_getaffinity(0))
    replicates_per_core = replicates // core_count
    with ProcessPoolExecutor(core_count) as pool:
        sums = pool.map(simulate, [k] * core_count, [replicates_per_core] * core_count, rng.spawn(core_count))
    print(sum(sums) / (replicates_per_core * core_count))


if __name__ == "__main__":
    main()
