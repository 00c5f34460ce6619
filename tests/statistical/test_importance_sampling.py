"""Importance sampling near poles and of rare counts: its error distribution, and the cases that it covers."""

import numpy as np
import pytest

from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
)
from support.pole_estimators import shrink_to_mean_with_epsilon


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "full"])
@pytest.mark.parametrize(
    "config",
    [
        {"k": 3, "theta": make_spike_theta(0), "estimator": "james_stein"},
        {"k": 4, "theta": make_spike_theta(0), "estimator": "efron_morris"},
        {"model": "poisson", "theta": make_fixed_theta([1e-6, 2, 2, 2, 2]), "estimator": "clevenson_zidek"},
        {"model": "poisson", "theta": make_fixed_theta([1e-6] * 5), "estimator": "clevenson_zidek"},
    ],
)
def test_importance_sampling_gives_standard_normal_z_scores(config, method):
    seed_count = 300
    rows = [run_one_row(**config, method=method, replicates=10_000, seed=seed) for seed in range(seed_count)]
    z_scores = np.array([(row["risk"] - row["exact_risk"]) / row["risk_se"] for row in rows])
    assert abs(z_scores.mean()) < MAX_STANDARD_ERRORS / np.sqrt(seed_count)
    assert abs(z_scores.std() - 1) < MAX_STANDARD_ERRORS / np.sqrt(2 * seed_count)
    assert {row["flags"] for row in rows} == {""}


def test_importance_sampling_applies_to_a_pole_bounded_by_an_epsilon():
    estimator = {"name": shrink_to_mean_with_epsilon, "epsilon": 1e-12}
    row = run_one_row(theta=make_fixed_theta([0] * 4), estimator=estimator)
    assert row["flags"] == ""
    assert_risk_close(row, 3)


def test_importance_sampling_is_replaced_by_a_flag_for_a_pole_at_equal_z_values():
    """Importance sampling cannot target this pole if the σ differ."""
    sigma = np.array([1, 2, 4, 8])
    estimator = {"name": shrink_to_mean_with_epsilon, "epsilon": 0.0, "units": "sigma"}
    for seed in range(5):
        row = run_one_row(
            theta=make_fixed_theta(3 * sigma),
            sigma=make_fixed_theta(sigma),
            estimator=estimator,
            seed=seed,
            replicates=300,
        )
        assert row["flags"] == "heavy_tail"
