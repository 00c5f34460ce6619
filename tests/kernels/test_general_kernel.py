"""The general kernel shares only its random numbers with the SIMD kernels, so each checks the other."""

from dataclasses import replace

import numpy as np
import pytest
from kernel_configs import ALL_CONFIGS

import riskmc
from riskmc.api.loading import load_study
from riskmc.kernels.general import GeneralKernel
from riskmc.kernels.simd.kernel import SimdKernel
from riskmc.models.base import CONTROL_COUNT, TOTAL_WEIGHT
from support.helpers import (
    DATA_DIRECTORY,
    MAX_STANDARD_ERRORS,
    make_fixed_theta,
    make_spike_theta,
    plan_jobs,
    run_rows,
)

LOSSES = ["squared", "normalized", "absolute"]
CONFIGS = (
    ALL_CONFIGS
    | {path.stem: path for path in sorted((DATA_DIRECTORY / "stream_1").glob("*.toml"))}
    | {
        "coordinates": {
            "theta": make_fixed_theta([0, 1, -2, 0.5]),
            "sigma": make_fixed_theta([1, 2, 0.5, 3]),
            "estimator": [
                "james_stein",
                "efron_morris",
                "bayes",
                {"rule": "x - (x - mean) / (1 + s2) + total / 99", "units": "data"},
            ],
            "loss": LOSSES,
            "coordinates": True,
        },
        "estimated variance": {
            "k": [3, 12],
            "df": [1, 7],
            "theta": [make_spike_theta([0, 4]), {"shape": "laplace"}],
            "estimator": ["james_stein", "efron_morris_plus", "pretest", "eb_ml", "oracle_origin"],
        },
        "rare counts": {
            "model": "poisson",
            "theta": make_fixed_theta([1e-3, 0.2, 3, 50, 1e9]),
            "estimator": ["clevenson_zidek", {"rule": "x + 1 / (1 + mean)"}],
            "loss": LOSSES,
            "coordinates": True,
        },
    }
)


@pytest.mark.parametrize("config_name", CONFIGS)
def test_general_kernel_matches_simd_kernel(config_name):
    study = load_study(CONFIGS[config_name], method="full", replicates=301)
    jobs = [job for job in plan_jobs(study) if not job.row_set.uses_general_kernel.all()]
    assert jobs
    for job in jobs:
        simd_rows = np.flatnonzero(~job.row_set.uses_general_kernel)
        row_set = replace(job.row_set.select_rows(simd_rows), first_replicate=2**33)
        simd_sums = SimdKernel(row_set).run(64, 301, 3)
        general_sums = GeneralKernel(row_set).run(64, 301, 3)

        unweighted_variants = np.flatnonzero(~row_set.uses_importance_sampling[row_set.variant_first_rows])
        weight_series = row_set.theta_indices.size + CONTROL_COUNT * unweighted_variants + TOTAL_WEIGHT
        assert not simd_sums.group_sums[weight_series].any()
        for expected, actual in zip(simd_sums[:2], general_sums[:2], strict=True):
            # The general kernel forms x = θ + ε, which rounds away the low digits of ε if θ is huge.
            scale = abs(expected).max(axis=1, keepdims=True, initial=0) + row_set.problem.k
            difference = abs(expected - actual)
            assert (difference <= 1e-8 * scale).all(), (difference / scale).max()


def shrink_by_half(x):
    return x / 2


@pytest.mark.parametrize("k", [pytest.param(3, marks=pytest.mark.slow), 33, 3000])
@pytest.mark.parametrize("should_compile", [True, False])
def test_general_kernel_is_bit_identical_for_any_batch_size(k, should_compile, monkeypatch):
    config = {
        "k": k,
        "theta": [make_spike_theta(1), {"shape": "laplace"}],
        "estimator": {"name": shrink_by_half, "compile": should_compile},
        "replicates": (3_000_003 if should_compile else 200_003) // k,
    }
    expected = riskmc.run(config, threads=1)
    monkeypatch.setattr("riskmc.kernels.row_set.BATCH_ELEMENT_COUNT", 1)
    # Stay in this process, because a worker process would not see the patched batch size.
    monkeypatch.setattr("riskmc.simulation.execution.local_executor.PROCESS_POOL_THRESHOLD_SECONDS", np.inf)
    assert riskmc.run(config, threads=3).equals(expected)


def james_stein(x):
    return x * (1 - (x.size - 2) / np.sum(x * x))


@pytest.mark.parametrize(("sigma", "theta_value"), [(1, 3e5), (3, 2.7e6), (0.1, 9e4)])
def test_general_kernel_standard_error_includes_rounding_at_huge_theta(sigma, theta_value):
    estimators = [{"name": james_stein, "units": "sigma", "label": "user_defined"}, "james_stein"]
    user_row, builtin_row = run_rows(
        k=6, sigma=sigma, theta={"shape": "constant", "value": theta_value}, estimator=estimators
    )
    assert abs(user_row["excess"] - builtin_row["exact_excess"]) < MAX_STANDARD_ERRORS * user_row["risk_se"]
    assert user_row["verdict"] != "worse"
