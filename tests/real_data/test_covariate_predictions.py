"""Covariates under each model, and the estimates of rows that have no observation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import riskmc
from support.data_files import FIXTURE_DIRECTORY, parse_csv_output
from support.helpers import MAX_STANDARD_ERRORS
from support.naive_posteriors import INVERSE_LINKS
from support.prior_samples import MODEL_NAMES, SCALE_KEYS, draw_linked_sample

K = 400
RESIDUAL_SD = 0.15
INTERCEPTS = {"normal": 0, "poisson": -2, "binomial": -1}
"""The constants that `draw_linked_sample` adds to link(θ)."""
MAX_NOISE_SD = 0.5
"""A bound on the typical standard error of link(θ) in those samples."""


def draw_regression_sample(model, k=K):
    rng = np.random.default_rng(1)
    covariates = pd.DataFrame(
        {"income": rng.normal(5e4, 1e4, k), "region": ["east", "west", "west", "east"] * (k // 4)}
    )
    offsets = 4e-5 * (covariates.income - 5e4) + 0.6 * (covariates.region == "west")
    sample = draw_linked_sample(rng, model, rng.normal(offsets, RESIDUAL_SD))
    return sample, covariates, INVERSE_LINKS[model](offsets.to_numpy() + INTERCEPTS[model])


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_slopes_are_recovered_on_the_link_scale(model):
    sample, covariates, _ = draw_regression_sample(model)
    fit = riskmc.fit(**sample.data, covariates=covariates, level=None)
    tolerance = MAX_STANDARD_ERRORS * MAX_NOISE_SD / np.sqrt(K)
    assert fit.fitted["[income]"] * 1e4 == pytest.approx(0.4, abs=tolerance)
    assert fit.fitted["[region=west]"] == pytest.approx(0.6, abs=2 * tolerance)
    assert sample.compute_loss(fit.estimate) < sample.compute_loss(riskmc.shrink(**sample.data))


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_estimates_depend_only_on_the_span_of_the_covariates(model):
    sample, covariates, _ = draw_regression_sample(model, 60)
    design = np.c_[covariates.region == "east", 1e-9 * covariates.income + 3 * (covariates.region == "east")]
    expected = riskmc.shrink(**sample.data, covariates=covariates)
    assert_allclose(riskmc.shrink(**sample.data, covariates=design), expected, atol=1e-6)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_rows_without_a_value_get_the_regression_and_a_predictive_interval(model):
    sample, covariates, centres = draw_regression_sample(model)
    is_missing = np.arange(K) % 2 == 0
    data = {name: np.where(is_missing, np.nan, values) for name, values in sample.data.items()}
    fit = riskmc.fit(**data, covariates=covariates, level=0.9)
    observed_data = {name: values[~is_missing] for name, values in data.items()}
    assert_allclose(
        fit.estimate[~is_missing], riskmc.shrink(**observed_data, covariates=covariates[~is_missing])
    )
    assert fit.unit_count == K // 2
    # The error of the regression is smaller than the variation of θ about it.
    assert np.square(fit.estimate - centres)[is_missing].mean() < np.square(sample.theta - centres).mean()
    assert ((fit.low <= sample.theta) & (sample.theta <= fit.high))[is_missing].mean() > 0.75
    assert fit.sd[is_missing].mean() > fit.sd[~is_missing].mean()


def test_unsampled_areas_get_the_weighted_least_squares_prediction(cli):
    flags = [
        "--value",
        "direct",
        "--se",
        "se",
        "--covariate",
        "census",
        "--interval",
        0.95,
        "--summary",
        "sd",
    ]
    result = cli("shrink", FIXTURE_DIRECTORY / "unsampled_areas.csv", *flags)
    table = parse_csv_output(result)
    sampled = table.dropna()
    unsampled = table[table.direct.isna()]
    prior_variance = riskmc.fit(sampled.direct, sampled.se, covariates=sampled.census).fitted["A"]
    line = np.polyfit(sampled.census, sampled.direct, 1, w=(prior_variance + sampled.se**2) ** -0.5)
    assert_allclose(unsampled.estimate, np.polyval(line, unsampled.census))
    assert_allclose(unsampled.estimate, [0.2527, 0.1835], atol=5e-5)
    assert (unsampled.high - unsampled.low > 2 * 1.96 * np.sqrt(prior_variance)).all()
    assert "Used the prior's mean for 2 rows with no data." in result.stderr
    assert "Could not estimate" not in result.stderr


@pytest.mark.parametrize("k", [8, 60])
@pytest.mark.parametrize("model", ["poisson", "binomial"])
def test_row_with_a_size_of_zero_gets_the_mean_of_the_prior(model, k):
    rng = np.random.default_rng(1)
    x, sizes = draw_linked_sample(rng, model, rng.normal(0, 0.5, k)).data.values()
    fit = riskmc.fit(np.r_[x, 0], **{SCALE_KEYS[model]: np.r_[sizes, 0]})
    assert_array_equal(fit.estimate[:-1], riskmc.shrink(x, **{SCALE_KEYS[model]: sizes}))
    assert fit.estimate[-1] == pytest.approx(fit.fitted["mean"])
    assert 0 < fit.low[-1] < np.quantile(x / sizes, 0.25)
    assert fit.high[-1] > np.quantile(x / sizes, 0.75)


def test_row_with_a_size_of_zero_has_an_interval_among_few_rows():
    fit = riskmc.fit([1, 5, 2, 0], trials=[10, 10, 10, 0])
    assert fit.low[-1] < fit.estimate[-1] < fit.high[-1]


@pytest.mark.parametrize("k", [9, 60])
@pytest.mark.parametrize("key", ["exposure", "trials"])
def test_category_without_events_has_a_small_positive_rate(key, k):
    is_empty = np.arange(k) % 3 == 0
    x = np.where(is_empty, 0, np.random.default_rng(1).binomial(50, 0.2, k))
    fit = riskmc.fit(x, covariates={"group": np.where(is_empty, "a", "b")}, **{key: np.full(k, 50)})
    pooled_size = 50 * is_empty.sum()
    assert (fit.estimate[is_empty] > 0.05 / pooled_size).all()
    assert (fit.estimate[is_empty] < 1 / pooled_size).all()
    assert_array_equal(fit.low[is_empty], 0)
    assert (fit.high[is_empty] > 1 / pooled_size).all()
    assert fit.estimate[~is_empty].mean() == pytest.approx(x[~is_empty].mean() / 50, rel=0.05)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_category_with_one_row_keeps_its_value_and_its_uncertainty(model):
    rng = np.random.default_rng(1)
    sample = draw_linked_sample(rng, model, np.r_[1.5, rng.normal(0, 0.1, 59)])
    x, scale = (values[0] for values in sample.data.values())
    error = {"normal": scale, "poisson": x**0.5 / scale, "binomial": (x * abs(1 - x / scale)) ** 0.5 / scale}
    fit = riskmc.fit(**sample.data, covariates={"group": ["lone"] + ["other"] * 59})
    assert fit.estimate[0] == pytest.approx(sample.ordinary_estimates[0], abs=error[model] / 2)
    assert fit.sd[0] == pytest.approx(error[model], rel=0.25)


def test_row_without_a_value_has_no_estimate_unless_its_covariates_occur_in_the_fit():
    sample, covariates, _ = draw_regression_sample("normal", 32)
    sample.data["x"][:3] = np.nan
    covariates.loc[0, "income"] = np.nan
    covariates.loc[1, "region"] = "north"
    fit = riskmc.fit(**sample.data, covariates=covariates)
    for values in (fit.estimate, fit.low, fit.sd, fit.lfsr):
        assert np.isnan(values).tolist() == [True] * 2 + [False] * 30
    assert np.isnan(riskmc.shrink(**sample.data)[:3]).all()
