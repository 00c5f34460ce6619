"""The shape and the trend that `location_scale` fits, its equivariance, and degenerate data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from real_data_samples import SIGMA, SPARSE_X
from scipy import special

import riskmc
from riskmc.real_data.fit_result import get_fitted_model
from support.data_files import FIXTURE_DIRECTORY, parse_csv_output
from support.helpers import MAX_STANDARD_ERRORS
from support.prior_samples import (
    MODEL_NAMES,
    Sample,
    draw_computed_sigma_sample,
    draw_linked_sample,
    draw_named_sample,
    draw_normal_sample,
    draw_sigma,
)

PRIOR_ESTIMATOR_NAMES = ["location_scale", "ash", "npmle", "horseshoe", "eb_adm", "eb_ml"]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def stack_outputs(fit):
    return np.array([fit.estimate, fit.low, fit.high, fit.sd])


def assert_outputs_are_valid(fit):
    assert np.isfinite(stack_outputs(fit)).all()
    assert (fit.low <= fit.estimate).all()
    assert (fit.estimate <= fit.high).all()
    assert (fit.low < fit.high).all()


def compute_bayes_loss(sample, prior_means, prior_sds):
    x, sigma = sample.data.values()
    return sample.compute_loss(prior_means + prior_sds**2 / (prior_sds**2 + sigma**2) * (x - prior_means))


def test_normal_prior_is_recovered_without_a_trend(rng):
    sample = draw_normal_sample(rng, rng.normal(3, 1, 2000), draw_sigma(rng, 2000))
    fit = riskmc.fit(**sample.data, level=None)
    assert fit.reason == "auto chose location_scale. It fitted a normal prior."
    assert fit.fitted == pytest.approx({"mean": 3, "spread": 1}, abs=0.12)
    assert sample.compute_loss(fit.estimate) < 1.01 * compute_bayes_loss(sample, 3, 1)


def test_two_point_prior_gives_nearly_the_bayes_rule(rng):
    sample = draw_normal_sample(rng, rng.choice([-1.0, 1.0], 3000), np.ones(3000))
    fit = riskmc.fit(**sample.data, level=None)
    assert "skewed or multimodal" in fit.reason
    assert sample.compute_loss(fit.estimate) < 1.05 * sample.compute_loss(np.tanh(sample.data["x"]))


def test_linear_trend_gives_nearly_the_bayes_rule(rng):
    sigma = draw_sigma(rng, 1000)
    centres = 10 * np.log(sigma)
    sample = draw_normal_sample(rng, rng.normal(centres, 0.5), sigma)
    fit = riskmc.fit(**sample.data, level=None, independent_se=True)
    assert "whose centre rises as the standard error increases" in fit.reason
    assert sample.compute_loss(fit.estimate) < 1.03 * compute_bayes_loss(sample, centres, 0.5)


def test_curved_trend_gives_nearly_the_bayes_rule(rng):
    sigma = np.exp(rng.uniform(-1, 1, 2000))
    centres = 3 * abs(np.log(sigma))
    sample = draw_normal_sample(rng, rng.normal(centres, 0.5), sigma)
    fit = riskmc.fit(**sample.data, level=None)
    assert "whose centre varies as the standard error increases" in fit.reason
    assert sample.compute_loss(fit.estimate) < 1.05 * compute_bayes_loss(sample, centres, 0.5)


@pytest.mark.parametrize("exponent", [0.5, 1, 1.5])
def test_scale_exponent_is_recovered(rng, exponent):
    sigma = np.exp(rng.uniform(-1.5, 1.5, 1500))
    sample = draw_normal_sample(rng, rng.normal(0, 2 * sigma**exponent), sigma)
    fit = riskmc.fit(**sample.data, level=None)
    assert "whose spread rises as the standard error increases" in fit.reason
    assert get_fitted_model(fit).priors.estimation.trend.scale_exponent == exponent
    assert sample.compute_loss(fit.estimate) < 1.02 * compute_bayes_loss(sample, 0, 2 * sigma**exponent)


@pytest.mark.parametrize(
    ("flags", "expected_note"),
    [
        ("--se size", ""),
        ("--trials size -e beta_eb", ""),
        ("--exposure size", "spread is on the log scale)"),
        ("--trials size", "spread is on the logit scale)"),
        ("--trials size -e location_scale --independent-se", "spread is on the logit scale)"),
        ("--trials size --covariate age", "spread and slopes are on the logit scale)"),
    ],
)
def test_summary_names_the_link_scale_for_counts(flags, expected_note, rng, run_shrink):
    frame = pd.DataFrame({"x": rng.binomial(50, rng.beta(4, 8, 30)), "size": 50, "age": rng.normal(size=30)})
    summary = run_shrink(f"--value x {flags}", frame).stderr
    (headline,) = [line for line in summary.splitlines() if " on 30 rows: " in line]
    assert headline.partition(" (")[2] == expected_note


def test_trend_that_log_counts_could_cause_requires_independent_se(rng, run_shrink):
    # Over this range of σ, the data look like the logarithms of counts with similar expected values.
    sigma = np.geomspace(0.1, 0.6, 300)
    sample = draw_normal_sample(rng, -2 * np.log(sigma), sigma)
    frame = pd.DataFrame(sample.data)
    declined = run_shrink("--value x --se sigma --interval 0.9", frame)
    trusted = run_shrink("--value x --se sigma --independent-se", frame)
    assert "It ignored that trend" in declined.stderr
    assert "add --independent-se" in declined.stderr
    assert "whose centre falls as the standard error increases" in trusted.stderr
    trusted_estimates = parse_csv_output(trusted).estimate
    assert_allclose(trusted_estimates, riskmc.shrink(**sample.data, independent_se=True))
    assert (
        sample.compute_loss(trusted_estimates) < sample.compute_loss(parse_csv_output(declined).estimate) / 3
    )


def test_excess_zeros_do_not_raise_the_mean_of_the_prior(rng):
    exposure = rng.uniform(1, 8, 1000)
    rates = rng.gamma(6, 0.5, 1000) * (np.arange(1000) >= 200)
    counts = rng.poisson(rates * exposure)
    prediction = riskmc.fit(counts, exposure=exposure).predict([0], exposure=[0]).estimate[0]
    raw_rates = counts / exposure
    assert abs(prediction - rates.mean()) < MAX_STANDARD_ERRORS * raw_rates.std() / np.sqrt(1000)


@pytest.mark.parametrize("kind", ["correlation", "cohen_d"])
def test_standard_errors_of_effect_sizes_give_no_trend(rng, kind):
    sizes = np.maximum(np.exp(rng.uniform(np.log(6), np.log(300), 6000)).astype(int), 8)
    theta = rng.normal(0.7, 0.15, sizes.size)
    if kind == "correlation":
        x = np.tanh(rng.normal(theta, (sizes - 3) ** -0.5))
        sigma = (1 - x**2) / np.sqrt(sizes - 1)
    else:
        x = rng.normal(theta, np.sqrt(2 / sizes + theta**2 / (4 * sizes)))
        sigma = np.sqrt(2 / sizes + x**2 / (4 * sizes))
    assert "whose centre" in riskmc.fit(x, sigma, independent_se=True, level=None).reason
    assert "whose centre" not in riskmc.fit(x, sigma, level=None).reason


@pytest.mark.parametrize("unit", [1, 100])
def test_relative_changes_are_shrunk_as_accurately_as_their_log_ratios(rng, unit):
    expected_counts = np.exp(rng.uniform(np.log(15), np.log(6000), 2000))
    true_ratios = rng.lognormal(0, 0.06, 2000)
    treated, control = rng.poisson([expected_counts * true_ratios, expected_counts])
    ratios = treated / control
    log_variances = 1 / treated + 1 / control
    fit = riskmc.fit(unit * (ratios - 1), unit * ratios * np.sqrt(log_variances), level=None)
    oracle_estimates = ratios ** (0.06**2 / (0.06**2 + log_variances))
    assert "relative changes" in fit.reason
    loss = np.sum((1 + fit.estimate / unit - true_ratios) ** 2)
    assert loss < 1.2 * np.sum((oracle_estimates - true_ratios) ** 2)


@pytest.mark.parametrize("kind", ["rate", "percentage", "log_ratio"])
def test_trend_from_computed_standard_errors_is_declined(rng, kind):
    sample = draw_computed_sigma_sample(rng, kind, 1000)
    fit = riskmc.fit(**sample.data, level=None)
    assert "It ignored that trend" in fit.reason
    assert "whose centre" not in fit.reason
    assert sample.compute_loss(fit.estimate) < 1.05 * sample.compute_loss(
        riskmc.shrink(**sample.data, estimator="eb_adm")
    )


@pytest.mark.parametrize(("model", "noun"), [("binomial", "number of trials"), ("poisson", "exposure")])
def test_counts_follow_a_trend_on_size(rng, model, noun):
    sizes = np.exp(rng.uniform(0, np.log(600), 800)).round()
    theta = special.expit(-2.4 + 0.23 * np.log(sizes) + rng.normal(0, 0.08, 800))
    if model == "binomial":
        sample = Sample(theta, {"x": rng.binomial(sizes.astype(int), theta), "trials": sizes})
    else:
        sample = Sample(theta, {"x": rng.poisson(sizes * theta), "exposure": sizes})
    fit = riskmc.fit(**sample.data, level=None)
    assert "whose centre rises" in fit.reason
    assert f"as the {noun} increases" in fit.reason
    assert sample.compute_relative_loss(fit.estimate) < 0.04
    assert fit.estimate[sizes < 4].mean() == pytest.approx(theta[sizes < 4].mean(), abs=0.03)


def test_sparse_signals_keep_their_estimates_and_are_covered_by_intervals(rng):
    theta = np.where(np.arange(2000) < 100, rng.normal(0, 4, 2000), 0)
    sample = draw_normal_sample(rng, theta, draw_sigma(rng, 2000))
    fit = riskmc.fit(**sample.data)
    assert_array_equal(fit.estimate, riskmc.shrink(**sample.data))
    assert sample.compute_relative_loss(fit.estimate) < 0.15
    is_extreme = abs(sample.data["x"] / sample.data["sigma"]) > 4
    assert ((fit.low <= theta) & (theta <= fit.high))[is_extreme].mean() > 0.8


@pytest.mark.parametrize(("x", "sigma"), [(-14, 700), (1e6, 1e6), (0, 1e30)])
def test_one_noisy_row_has_no_effect_on_the_others(x, sigma):
    expected = riskmc.shrink(SPARSE_X, SIGMA)
    estimates = riskmc.shrink(np.r_[SPARSE_X, x], np.r_[SIGMA, sigma])
    assert_allclose(estimates[:-1], expected, atol=0.05)
    assert estimates[-1] == pytest.approx(SPARSE_X.mean(), abs=0.1)


def test_one_outlying_proportion_does_not_prevent_shrinkage(cli):
    result = cli("shrink", FIXTURE_DIRECTORY / "one_outlier.csv", "--value", "deaths", "--trials", "cases")
    table = parse_csv_output(result)
    proportions = table.deaths / table.cases
    # Posterior means vary at most as much as θ, whose variance is that of the proportions less their noise.
    others = proportions[1:]
    noise_variance = (others.mean() * (1 - others.mean()) / table.cases[1:]).mean()
    standard_error = others.var() * np.sqrt(2 / others.size)
    max_variance = others.var() - noise_variance + 2 * standard_error
    assert table.estimate[1:].var() < max_variance < others.var()
    assert table.estimate[1:].max() < table.estimate[0] < proportions[0]


@pytest.mark.parametrize("outlier", [50, -1e4, 1e12])
def test_gross_outlier_is_kept_and_the_other_rows_are_still_shrunk(rng, outlier):
    sample = draw_named_sample(rng, "normal", 200)
    x, sigma = sample.data.values()
    fit = riskmc.fit(np.r_[x, outlier], np.r_[sigma, 0.5])
    assert_outputs_are_valid(fit)
    assert fit.estimate[-1] == pytest.approx(outlier, abs=0.5)
    assert sample.compute_loss(fit.estimate[:-1]) < 1.1 * compute_bayes_loss(sample, 0, 1)


@pytest.mark.parametrize("model", ["poisson", "binomial"])
def test_gross_outlier_in_counts_is_kept_and_the_other_rows_are_still_shrunk(rng, model):
    x = np.r_[rng.binomial(1000, 0.005, 100), 900]
    fit = riskmc.fit(x, **{"exposure" if model == "poisson" else "trials": np.full(101, 1000)})
    assert_outputs_are_valid(fit)
    assert fit.estimate[-1] == pytest.approx(0.9, abs=0.03)
    assert Sample(0.005, {"x": x[:-1] / 1000}).compute_relative_loss(fit.estimate[:-1]) < 0.25


@pytest.mark.parametrize("factor", [1e-40, -1, 1e40])
@pytest.mark.parametrize("name", PRIOR_ESTIMATOR_NAMES)
def test_posterior_is_equivariant_under_extreme_rescaling(name, factor):
    # With an odd number of rows, the median that a fit starts from is symmetric under reflection.
    x = SPARSE_X[:61]
    fit = riskmc.fit(x, SIGMA[:61], name)
    scaled = riskmc.fit(factor * x, abs(factor) * SIGMA[:61], name)
    assert_allclose(scaled.estimate / factor, fit.estimate, atol=1e-6)
    bounds = np.sort([scaled.low / factor, scaled.high / factor], axis=0)
    assert_allclose(bounds, [fit.low, fit.high], atol=1e-6)
    assert_allclose(scaled.sd / abs(factor), fit.sd, atol=1e-6)
    assert_allclose(scaled.lfsr, fit.lfsr, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-40, 1e40])
def test_rates_are_equivariant_under_extreme_rescaling_of_the_exposures(rng, factor):
    x, exposure = draw_linked_sample(rng, "poisson", rng.standard_t(3, 60) / 3).data.values()
    expected = stack_outputs(riskmc.fit(x, exposure=exposure))
    assert_allclose(stack_outputs(riskmc.fit(x, exposure=exposure * factor)) * factor, expected, rtol=1e-6)


@pytest.mark.parametrize("shift", [-7, 1e6])
@pytest.mark.parametrize("prior_name", ["normal", "student", "sparse", "variance"])
def test_fit_is_shift_equivariant_with_independent_se(rng, prior_name, shift):
    x, sigma = draw_named_sample(rng, prior_name, 100).data.values()
    expected = stack_outputs(riskmc.fit(x, sigma, independent_se=True))
    outputs = stack_outputs(riskmc.fit(x + shift, sigma, independent_se=True))
    assert_allclose(outputs - shift * np.c_[[1, 1, 1, 0]], expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["rate", "percentage", "log_ratio"])
def test_fit_with_computed_standard_errors_does_not_depend_on_the_row_order(rng, kind):
    x, sigma = draw_computed_sigma_sample(rng, kind, 200).data.values()
    order = rng.permutation(200)
    expected = stack_outputs(riskmc.fit(x, sigma))[:, order]
    assert_allclose(stack_outputs(riskmc.fit(x[order], sigma[order])), expected, atol=1e-8)


@pytest.mark.parametrize("sigma", [1.0, SIGMA[:30]], ids=["equal", "unequal"])
@pytest.mark.parametrize("value", [0, 0.5, -3e8])
def test_constant_values_are_unchanged(value, sigma):
    fit = riskmc.fit(np.full(30, value), sigma)
    assert_outputs_are_valid(fit)
    assert_allclose(fit.estimate - value, 0, atol=1e-6)
    assert (fit.sd < sigma).all()


@pytest.mark.parametrize("name", [*PRIOR_ESTIMATOR_NAMES, "efron_morris_plus"])
def test_zero_values_have_a_posterior_under_every_prior(name):
    fit = riskmc.fit(np.zeros(30), 1, name)
    assert_outputs_are_valid(fit)
    assert_allclose(fit.estimate, 0, atol=1e-9)
    assert (fit.lfsr > 0.499).all()


@pytest.mark.parametrize("k", [5, 30])
@pytest.mark.parametrize("key", ["exposure", "trials"])
def test_zero_counts_give_rates_below_one_event_in_all_rows(key, k):
    sizes = np.arange(10, 10 + k)
    fit = riskmc.fit(np.zeros(k), **{key: sizes})
    assert_outputs_are_valid(fit)
    assert_array_equal(fit.low, 0)
    assert (fit.estimate < 1 / sizes.sum()).all()
    # An exact upper bound for the pooled rate is 3.69/Σ size.
    assert (fit.high > 1 / sizes.sum()).all()


def test_all_successes_mirror_no_successes():
    trials = np.arange(10, 41)
    fit = riskmc.fit(trials, trials=trials)
    mirrored = riskmc.fit(np.zeros(31), trials=trials)
    assert_allclose(
        [1 - fit.estimate, 1 - fit.low, 1 - fit.high],
        [mirrored.estimate, mirrored.high, mirrored.low],
        rtol=1e-4,
    )


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_frequency_weights_equal_repeated_rows(rng, model):
    data = draw_linked_sample(rng, model, rng.normal(size=15)).data
    weights = rng.integers(1, 5, 15)
    expected = riskmc.fit(**{name: values.repeat(weights) for name, values in data.items()})
    assert_allclose(
        stack_outputs(riskmc.fit(**data, weights=weights)).repeat(weights, axis=1), stack_outputs(expected)
    )


@pytest.mark.parametrize("offset", [-1, 0], ids=["lift", "ratio"])
def test_relative_lifts_get_no_false_curve_on_their_standard_errors(offset):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        trials = np.exp(rng.uniform(np.log(1e3), np.log(1e5), 400)).astype(int)
        true_ratios = rng.normal(1, 0.02, 400)
        control = rng.binomial(trials, 0.03)
        treated = rng.binomial(trials, 0.03 * true_ratios)
        ratios = treated / control
        sigma = ratios * np.sqrt(1 / control + 1 / treated - 2 / trials)
        assert "whose centre" not in riskmc.fit(ratios + offset, sigma, level=None).reason


def test_real_curve_without_a_slope_is_kept():
    rng = np.random.default_rng(1)
    log_sigma = rng.uniform(-3.5, -1.5, 400)
    sigma = np.exp(log_sigma)
    x = rng.normal(0.3 * (log_sigma + 2.7) ** 2, np.hypot(sigma, 0.02))
    assert "whose centre" in riskmc.fit(x, sigma, level=None).reason


@pytest.mark.parametrize("df", [None, 30])
def test_posterior_of_a_very_noisy_row_is_about_the_prior(df):
    rng = np.random.default_rng(11)
    sigma = np.geomspace(0.1, 1000, 400)
    fit = riskmc.fit(rng.normal(0, np.hypot(1, sigma)), sigma, df=df)
    is_noisy = sigma > 100
    assert np.median((fit.high - fit.low)[is_noisy]) < 1.5 * 2 * 1.96  # The true prior is N(0, 1).
    assert fit.prob_top(0.1)[is_noisy].max() < 0.2


def test_chance_deviation_of_a_very_noisy_row_does_not_widen_the_prior():
    rng = np.random.default_rng(12)
    sigma = np.geomspace(0.1, 1e4, 300)
    x = rng.normal(0, np.hypot(1, sigma))
    x[-20] = 3.8 * sigma[-20]
    fit = riskmc.fit(x, sigma)
    assert abs(fit.estimate[-20]) < 1
    assert fit.fitted["spread"] < 2  # The true prior is N(0, 1).
