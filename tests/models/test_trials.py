"""Simulations of the binomial model."""

import numpy as np
import pytest
from scipy import integrate, stats

from riskmc.numerics.stream import RandomStream
from support.helpers import MAX_STANDARD_ERRORS, assert_risk_close, make_fixed_theta, run_one_row, run_rows
from support.model_checks import DRAW_COUNT, assert_distribution, assert_run_rejects, draw_batch

BINOMIAL = {"model": "binomial", "trials": 9}


def apply_laplace_rule(x, trials):
    return (x + 1) / (trials + 2)


def draw_rates_and_trials(rng, k):
    return {"theta": rng.random(k), "trials": rng.integers(1, 4, k)}


@pytest.mark.parametrize(
    ("trials", "probability"),
    [
        (1, 0.3),
        (5, 0.97),
        (19, 0.5),
        (20, 0.5),
        (21, 0.52),
        (400, 0.026),
        (1e9, 3e-9),
        (1e5, 0.9),
        (1e12, 0.4),
    ],
)
def test_binomial_draws_have_correct_distribution_with_and_without_tables(trials, probability):
    distribution = stats.binom(int(trials), probability)
    batch = draw_batch({"model": "binomial", "trials": trials, "theta": make_fixed_theta([probability])})
    assert_distribution(batch.x, distribution)

    stream = RandomStream(2, 0, DRAW_COUNT // 4, 4)
    draws = stream.draw_binomial(np.full((1, 4), probability), np.full((1, 4), float(trials)))
    assert_distribution(draws, distribution)
    assert abs(np.corrcoef(draws.T)[0, 1:]).max() < MAX_STANDARD_ERRORS / np.sqrt(len(draws))


def test_binomial_draws_depend_only_on_seed_replicate_and_coordinate():
    rng = np.random.default_rng(1)
    probabilities = rng.random((300, 7))
    trials = rng.integers(1, 200, (300, 7)).astype(float)
    probabilities[0] = [0, 1, 0, 1, 0, 1, 0]
    all_draws = RandomStream(1, 0, 300, 7).draw_binomial(probabilities, trials)
    assert (all_draws[0] == probabilities[0] * trials[0]).all()
    rows = slice(123, 173)
    assert (
        RandomStream(1, 123, 50, 7).draw_binomial(probabilities[rows], trials[rows]) == all_draws[rows]
    ).all()


@pytest.mark.parametrize(("alpha", "beta"), [(0.3, 0.7), (2, 14), (500, 1)])
def test_binomial_draws_under_beta_prior_are_beta_binomial(alpha, beta):
    prior = {"shape": "beta", "alpha": alpha, "beta": beta}
    batch = draw_batch({"model": "binomial", "k": 1, "trials": 60, "theta": prior})
    assert_distribution(batch.theta, stats.beta(alpha, beta))
    assert_distribution(batch.x, stats.betabinom(60, alpha, beta))


@pytest.mark.parametrize(
    "probabilities",
    [[0.2, 0.5, 0.9], [1e-6, 0.5, 1 - 1e-5]],
    ids=["moderate", "importance_sampled_at_both_boundaries"],
)
def test_binomial_risks_match_direct_sums(probabilities):
    trials = [3, 40, 1]
    rows = run_rows(
        model="binomial",
        trials=make_fixed_theta(trials),
        theta=make_fixed_theta(probabilities),
        estimator=[apply_laplace_rule, {"rule": "(x + 1) / (trials + 2)"}, "ordinary"],
        loss=["squared", "normalized", "absolute"],
    )
    for row in rows:
        expected = 0
        for n, p in zip(trials, probabilities, strict=True):
            z = np.arange(n + 1)
            estimates = z / n if row["estimator"] == "ordinary" else apply_laplace_rule(z, n)
            errors = abs(estimates - p)
            losses = {"squared": errors**2, "normalized": errors**2 * n / (p * (1 - p)), "absolute": errors}
            expected += stats.binom.pmf(z, n, p) @ losses[row["loss"]]
        assert_risk_close(row, expected, 1e-9 * expected)
        assert row["risk_se"] < 0.02 * expected


def test_binomial_bayes_risk_is_mean_posterior_variance():
    prior = {"shape": "beta", "alpha": 1, "beta": 1}
    for row in run_rows(model="binomial", k=3, trials=[2, 50], theta=prior, estimator=apply_laplace_rule):
        assert row["ordinary_risk"] == pytest.approx(3 / 6 / row["trials"])
        assert_risk_close(row, 3 / 6 / (row["trials"] + 2))


def test_binomial_ordinary_risk_is_simulated_without_closed_form():
    z = np.arange(6)
    deviation, _ = integrate.quad(lambda p: stats.binom.pmf(z, 5, p) @ abs(z / 5 - p), 0, 1, points=z / 5)
    theta = [{"shape": "uniform", "low": 0, "high": 1}, make_fixed_theta([0.5, 0.5])]
    redrawn, fixed = run_rows(model="binomial", trials=5, theta=theta, estimator="ordinary", loss="absolute")
    assert redrawn["exact_risk"] is None
    assert_risk_close(redrawn, 2 * deviation)
    assert fixed["exact_risk"] == pytest.approx(0.375)


def test_binomial_normalized_risk_is_infinite_if_prior_has_density_at_either_boundary():
    priors = [{"shape": "beta", "alpha": a, "beta": b} for a, b in ((1, 5), (5, 1), (5, 5))]
    rows = run_rows(
        **BINOMIAL, k=4, theta=priors, estimator=apply_laplace_rule, loss="normalized", replicates=999
    )
    assert [row["risk"] == np.inf for row in rows] == [True, True, False]


def test_trials_can_come_from_data_function():
    row = run_one_row(
        model="binomial", k=5, data=draw_rates_and_trials, estimator=apply_laplace_rule, replicates=4000
    )
    assert_risk_close(row, 5 / 6 * np.mean([1 / 3, 1 / 4, 1 / 5]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "binomial"}, '"trials" is missing'),
        (BINOMIAL | {"trials": 2.5}, "2.5 cannot be a number of trials"),
        (BINOMIAL | {"trials": make_fixed_theta([1, 2, 0, 4, 5])}, "unit 3: 0 cannot be"),
        (BINOMIAL | {"theta": {"shape": "constant", "value": 1.5}}, r"in \[0, 1\].*a maximum of 1.5"),
        (BINOMIAL | {"theta": {"shape": "constant", "value": -0.5}}, r"in \[0, 1\].*a minimum of -0.5"),
        (BINOMIAL | {"theta": {"shape": "gamma", "alpha": 2, "scale": 0.01}}, r"in \[0, 1\].*no upper bound"),
        (
            BINOMIAL | {"theta": {"shape": "constant", "value": 1}, "loss": "normalized"},
            "probability of 0 or 1",
        ),
        (
            BINOMIAL | {"estimator": "gamma_eb"},
            "not the binomial model. Use one of: auto, beta_eb, location_scale, npmle",
        ),
        (BINOMIAL | {"estimator": lambda x: x}, 'must have the parameter "trials"'),
        (BINOMIAL | {"df": 3}, '"df" is for the normal model'),
        ({"trials": 5}, '"trials" is for the binomial model'),
    ],
)
def test_trials_validation_rejects_invalid_config(overrides, message):
    assert_run_rejects(overrides, message)
