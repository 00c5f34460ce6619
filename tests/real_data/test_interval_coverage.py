"""The critical values and the average coverage of the intervals of `fit`."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import riskmc
from riskmc.estimators.intervals.critical_values import compute_robust_critical_values
from support.helpers import ROOT

STUDY_DIRECTORY = ROOT / "configs" / "real_data"
REPLICATE_COUNT = 40


class Sample(NamedTuple):
    theta: np.ndarray
    ordinary_estimates: np.ndarray
    fit_arguments: dict


def simulate_coverage_and_risk_ratio(draw_sample, estimator=None):
    rng = np.random.default_rng(3)
    results = []
    for _ in range(REPLICATE_COUNT):
        theta, ordinary_estimates, fit_arguments = draw_sample(rng)
        fit = riskmc.fit(**fit_arguments, estimator=estimator)
        is_covered = (fit.low <= theta) & (theta <= fit.high)
        loss = np.sum((fit.estimate - theta) ** 2)
        ordinary_loss = np.sum((ordinary_estimates - theta) ** 2)
        results.append([is_covered.mean(), loss, ordinary_loss])
    coverage, risk, ordinary_risk = np.mean(results, axis=0)
    return coverage, risk / ordinary_risk


@pytest.mark.parametrize("trial_range", [(200, 201), (150, 300), (25, 30)])
def test_wald_standard_errors_preserve_coverage_and_are_recomputed_by_compare(trial_range):
    def draw_wald_sample(rng):
        theta = rng.beta(40, 160, 200)
        trials = rng.integers(*trial_range, 200)
        x = np.maximum(rng.binomial(trials, theta), 1) / trials
        return Sample(theta, x, {"x": x, "sigma": np.sqrt(x * (1 - x) / trials)})

    coverage, _ = simulate_coverage_and_risk_ratio(draw_wald_sample)
    assert coverage > 0.93
    sample = draw_wald_sample(np.random.default_rng(4))
    table = riskmc.compare(**sample.fit_arguments, estimators=["eb_adm", "eb_trend"])
    assert b"recomputed on each split" in table.schema.metadata[b"conclusion"]


@pytest.mark.slow
def test_intervals_cover_when_only_the_precise_units_are_homogeneous():
    is_noisy = np.arange(300) % 3 == 0

    def draw_normal_sample(rng):
        theta = 2 * is_noisy * rng.normal(size=300)
        sigma = np.where(is_noisy, 1, 0.1)
        x = rng.normal(theta, sigma)
        return Sample(theta, x, {"x": x, "sigma": sigma})

    def draw_binomial_sample(rng):
        theta = np.where(is_noisy, 0.12, 0.27)
        trials = np.where(is_noisy, 50, 500)
        successes = rng.binomial(trials, theta)
        return Sample(theta, successes / trials, {"x": successes, "trials": trials})

    for draw_sample, default_estimator in ((draw_normal_sample, "eb_adm"), (draw_binomial_sample, "beta_eb")):
        coverage, risk_ratio = simulate_coverage_and_risk_ratio(draw_sample)
        assert coverage > 0.93
        assert risk_ratio < 1.1
        default_coverage, _ = simulate_coverage_and_risk_ratio(draw_sample, default_estimator)
        assert default_coverage > 0.93


def test_critical_values_match_the_reference_method():
    """The expected values are from the method of Armstrong, Kolesár and Plagborg-Møller."""
    assert_allclose(
        compute_robust_critical_values(np.array([0.25, 1, 4, 25]), 0.95),
        [2.2267, 3.2592, 7.2163, 20.158],
        rtol=1e-4,
    )


def test_critical_values_attain_the_level_under_the_least_favourable_bias():
    for level in (0.3, 0.8, 0.999):
        for mean_square in (1e-4, 0.3, 2, 500):
            chi = compute_robust_critical_values(np.array(mean_square), level)
            biases = np.append(np.linspace(0, chi + 6, 3000), np.sqrt(mean_square))
            noncoverage = stats.norm.cdf(biases - chi) + stats.norm.cdf(-biases - chi)
            solution = optimize.linprog(-noncoverage, A_eq=[biases**0, biases**2], b_eq=[1, mean_square])
            assert -solution.fun == pytest.approx(1 - level, rel=2e-3)


@pytest.mark.parametrize("name", ["intervals", "intervals_counts", "intervals_proportions"])
@pytest.mark.parametrize("k", [10, pytest.param(60, marks=pytest.mark.slow)])
def test_intervals_cover_on_average_and_are_shorter_than_ordinary_intervals(name, k):
    path = STUDY_DIRECTORY / f"{name}.toml"
    rows = riskmc.run(path, k=k, replicates=150, estimator=["auto", "ordinary"]).to_pylist()
    for shrunk_row, ordinary_row in zip(rows[::2], rows[1::2], strict=True):
        if "correlations" in shrunk_row["theta"]:  # These are far from normal, so no interval has 95%.
            assert shrunk_row["coverage"] > ordinary_row["coverage"]
        else:
            assert shrunk_row["coverage"] > 0.93
        assert shrunk_row["width"] < ordinary_row["width"]


@pytest.mark.parametrize("k", [19, 20, 500])
@pytest.mark.parametrize("size_key", ["exposure", "trials"])
def test_upper_bound_without_events_covers_under_every_two_point_prior(k, size_key):
    """The worst prior has the rates 0 and just above `high`. Its probability of a miss is exact."""
    size = 100
    high = riskmc.fit(np.zeros(k), **{size_key: np.full(k, size)}).high[0]
    zero_probability = np.exp(-size * high) if size_key == "exposure" else (1 - high) ** size
    weights = np.geomspace(1e-4, 1, 1000)
    miss_probabilities = weights * zero_probability * (1 - weights * (1 - zero_probability)) ** (k - 1)
    assert 0.025 / 5 < miss_probabilities.max() <= 0.025
    assert high > -np.log(0.025) / (k * size)  # This is the exact bound for a common rate.


def test_bounds_without_failures_mirror_those_without_successes_and_apply_to_new_rows(tmp_path):
    trials = np.arange(10, 40)
    fit = riskmc.fit(np.zeros(30), trials=trials)
    assert_allclose(1 - riskmc.fit(trials, trials=trials).low, fit.high)
    fit.save(tmp_path / "prior.json")
    assert_allclose(riskmc.load_fit(tmp_path / "prior.json").predict([0], trials=[10]).high, fit.high[0])
