"""Simulations of the Poisson model with exposures."""

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows
from support.model_checks import assert_distribution, assert_run_rejects, draw_batch

POSTERIOR_MEAN_RULE = {"rule": "(x + 2) / (exposure + 1)"}
"""The Bayes rule under a gamma prior with alpha = 2."""
UNEQUAL_EXPOSURES = {"model": "poisson", "exposure": make_fixed_theta([1, 2, 3, 4, 5])}


def draw_rates_and_exposures(rng, k):
    return {"theta": rng.gamma(2, size=k), "exposure": rng.choice([0.5, 8], k)}


def test_exposures_give_poisson_and_negative_binomial_draws():
    exposures = [0.01, 3, 4e6]
    config = {"model": "poisson", "exposure": make_fixed_theta(exposures)}
    fixed_counts = draw_batch(config | {"theta": make_fixed_theta([2, 2, 2])}).x
    mixed_counts = draw_batch(config | {"theta": {"shape": "gamma", "alpha": 3}}).x
    for index, exposure in enumerate(exposures):
        assert_distribution(fixed_counts[:, index], stats.poisson(2 * exposure))
        assert_distribution(mixed_counts[:, index], stats.nbinom(3, 1 / (1 + exposure)))


def test_exposures_give_bayes_risk_equal_to_mean_posterior_variance():
    exposures = np.array([0.001, 1, 30])
    row = run_one_row(
        model="poisson",
        exposure=make_fixed_theta(exposures),
        theta={"shape": "gamma", "alpha": 2},
        estimator=POSTERIOR_MEAN_RULE,
        loss="squared",
    )
    assert row["ordinary_risk"] == pytest.approx(np.sum(2 / exposures))
    assert_risk_close(row, np.sum(2 / (1 + exposures)))
    assert row["sigmas"] == "exposure=values(0.001, 1, 30)"


@pytest.mark.parametrize("replicate_count", [1000, 20_000])
def test_importance_sampling_finds_two_events_in_tiny_exposure(replicate_count):
    """Use a rule whose whole risk comes from two or more events, which have a probability of 5e-7."""
    row = run_one_row(
        model="poisson",
        exposure=make_fixed_theta([1e-3, *[10] * 30]),
        theta=make_fixed_theta(np.ones(31)),
        estimator={"rule": "1 + max(x - 1, 0) / exposure if exposure < 1 else 1"},
        loss="squared",
        replicates=replicate_count,
    )
    z = np.arange(9)
    assert_risk_close(row, stats.poisson.pmf(z, 1e-3) @ (np.maximum(z - 1, 0) / 1e-3) ** 2)
    assert row["risk_se"] < 0.1


def test_common_exposure_changes_only_units():
    config = {
        "model": "poisson",
        "estimator": ["clevenson_zidek", "robbins", "gamma_eb", "npmle", "oracle_weighted"],
        "loss": ["squared", "normalized"],
        "method": "full",
        "replicates": 2000,
    }
    means = np.linspace(1, 9, 12)
    count_rows = run_rows(**config, theta=make_fixed_theta(means))
    rate_rows = run_rows(**config, theta=make_fixed_theta(means / 64), exposure=64)
    for count_row, rate_row in zip(count_rows, rate_rows, strict=True):
        factor = 64**2 if rate_row["loss"] == "squared" else 1
        assert rate_row["risk"] * factor == pytest.approx(count_row["risk"], rel=1e-6)


def test_exposures_can_come_from_data_function():
    config = {"model": "poisson", "k": 5, "data": draw_rates_and_exposures, "estimator": POSTERIOR_MEAN_RULE}
    assert_risk_close(run_one_row(**config, loss="squared", replicates=4000), 5 * np.mean([2 / 1.5, 2 / 9]))
    assert set(riskmc.draw(config)) == {"x", "theta", "exposure"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            UNEQUAL_EXPOSURES | {"estimator": "robbins"},
            "unequal exposures. Use one of: auto, gamma_eb, location_scale, npmle",
        ),
        (UNEQUAL_EXPOSURES | {"estimator": {"rule": "x + 1"}}, 'must have the parameter "exposure"'),
        (UNEQUAL_EXPOSURES | {"exposure": 0}, "0 cannot be an exposure"),
        ({"model": "poisson", "estimator": {"rule": "x / exposure"}}, "which is not set"),
    ],
)
def test_exposure_validation_rejects_invalid_config(overrides, message):
    assert_run_rejects(overrides, message)
