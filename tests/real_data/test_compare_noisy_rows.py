"""`compare` on data in which a few rows carry nearly all of the squared error."""

import numpy as np
import pandas as pd
import pytest

import riskmc
from riskmc.real_data.noisy_units import find_noisy_units
from support.helpers import MAX_STANDARD_ERRORS

K = 1000


def draw_normal_data(noisy_sigmas):
    """Draw θ ~ N(0, 1) with σ = 1, apart from `noisy_sigmas`, which gives σ by index."""
    rng = np.random.default_rng(44)
    sigma = np.ones(K)
    sigma[list(noisy_sigmas)] = list(noisy_sigmas.values())
    return rng.normal(rng.normal(size=K), sigma), sigma


def assert_best_risk_ratio(table, expected):
    best, ordinary = table.to_pylist()
    assert abs(best["risk_ratio"] - expected) < MAX_STANDARD_ERRORS * best["risk_ratio_se"] < 0.2
    assert ordinary["clearly_behind"]


@pytest.mark.parametrize(
    ("noisy_sigmas", "note"),
    [
        ({7: 700}, "1 row whose noise would dominate the squared error: sigma[7]."),
        ({3: 50, 5: 1e6, 8: 60, 9: 70, 11: 50}, ": sigma[5]; sigma[9]; sigma[8]; and 2 others."),
    ],
)
def test_noisy_rows_are_named_and_the_others_are_scored(noisy_sigmas, note):
    """At the variance 1.1, the Bayes rule has the risk ratio 1/2.1."""
    table = riskmc.compare(*draw_normal_data(noisy_sigmas), "eb_adm")
    assert note in table.schema.metadata[b"conclusion"].decode()
    assert f"on {K - len(noisy_sigmas)} units" in table.schema.metadata[b"noise"].decode()
    assert_best_risk_ratio(table, 1 / 2.1)


@pytest.mark.parametrize("count", [0, 1])
def test_tiny_exposure_is_not_scored(count):
    rng = np.random.default_rng(45)
    x = np.r_[np.nan, count, rng.poisson(rng.gamma(10, 1, K))]
    table = riskmc.compare(x, exposure=np.r_[1, 1e-3, np.ones(K)], estimators="gamma_eb")
    assert b": exposure[1]." in table.schema.metadata[b"conclusion"]
    assert_best_risk_ratio(table, 1 / 2.1)


def test_command_names_the_row_of_the_file(cli):
    x, sigma = draw_normal_data({900: 700})
    pd.DataFrame({"x": x, "se": sigma, "group": np.arange(K) % 2}).to_csv("data.csv", index=False)
    command = "compare data.csv --value x --se se --by group -e eb_adm"
    assert cli(*command.split()).stdout.count('data.csv, row 902, column "se"') == 1


@pytest.mark.parametrize(
    "variances",
    [np.ones(5), np.r_[np.ones(4), 1e6], np.linspace(0.01, 1, 300), np.repeat([1, 1e6], 50), np.zeros(9)],
    ids=["equal", "too few remain", "no gap", "half", "unsplittable"],
)
def test_no_unit_is_noisy(variances):
    assert not find_noisy_units(variances, min_remaining_count=5).any()
