"""Simulated total and per-coordinate risks, compared with exact values and with NumPy simulations."""

import numpy as np
import pytest
from scipy import stats

from riskmc.api.loading import load_study
from riskmc.kernels.dispatch import build_kernel
from riskmc.models.base import CONTROL_COUNT, ORDINARY_LOSS
from support import naive
from support.exact_cases import REFERENCE_CASES, make_reference_config
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    plan_jobs,
    run_one_row,
    run_rows,
)

POISSON_ESTIMATORS = ["clevenson_zidek", "oracle_weighted"]
NORMAL_ESTIMATORS = [name for name in naive.ESTIMATORS if name not in POISSON_ESTIMATORS]
LOSS_NAMES = ["normalized", "squared", "absolute"]
NORMAL_MEANS = np.linspace(-1, 2.5, 11)
POISSON_MEANS = np.array([0.3, 1, 2, 4, 12.5])
NUMPY_REPLICATES = 200_000


def simulate_numpy_risk(row, theta, seed, **settings):
    """Return the risk and standard error of the NumPy reference for the estimator of `row`."""
    return naive.simulate_risk(naive.make_row_estimator(row), theta, NUMPY_REPLICATES, seed, **settings)


def assert_coordinate_risks_match_numpy(row, theta, seed, **settings):
    estimator = naive.make_row_estimator(row)
    losses = naive.simulate_coordinate_losses(estimator, theta, NUMPY_REPLICATES, seed, **settings)
    standard_errors = losses.std(axis=0) * np.sqrt(1 / NUMPY_REPLICATES + 1 / row["replicates"])
    assert (abs(row["coordinate_risks"] - losses.mean(axis=0)) < MAX_STANDARD_ERRORS * standard_errors).all()


@pytest.mark.parametrize("method", ["auto", "full"])
def test_risks_match_the_high_precision_reference_values(method):
    for seed, case in enumerate(REFERENCE_CASES):
        is_expensive = int(case["k"]) > 100 and method == "full"
        replicates = 64 if is_expensive else 20_000
        row = run_one_row(**make_reference_config(case), method=method, replicates=replicates, seed=seed)
        assert_risk_close(row, row["ordinary_risk"] + float(case["excess"]))


@pytest.mark.parametrize(
    ("method", "loss"), [("auto", "squared"), ("full", "normalized"), ("auto", "absolute")]
)
def test_normal_risks_match_numpy(method, loss):
    sigma = 2.5
    loss_unit = sigma ** {"squared": 2, "normalized": 0, "absolute": 1}[loss]
    estimators = [{"name": "bayes", "tau": sigma} if name == "bayes" else name for name in NORMAL_ESTIMATORS]
    rows = run_rows(
        theta=make_fixed_theta(sigma * NORMAL_MEANS),
        sigma=sigma,
        estimator=estimators,
        method=method,
        loss=loss,
    )
    for row in rows:
        # The reference is simulated in units of σ, in which tau is 1.
        risk, error = simulate_numpy_risk(row | {"tau": 1}, NORMAL_MEANS, seed=1, loss=loss)
        assert_risk_close(row, loss_unit * risk, loss_unit * error)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_normal_risks_with_unequal_variances_match_numpy(loss):
    k = NORMAL_MEANS.size
    sigma = np.geomspace(0.5, 4, k)

    def james_stein_plus(x, theta):
        return x * np.maximum(0, 1 - (k - 2) / naive.compute_squared_norm(x / sigma))

    def efron_morris(x, theta):
        residuals = x - np.average(x, axis=1, weights=sigma**-2)[:, None]
        return x - (k - 3) / naive.compute_squared_norm(residuals / sigma) * residuals

    references = {
        "james_stein_plus": james_stein_plus,
        "efron_morris": efron_morris,
        "hard_threshold": lambda x, theta: x * (abs(x / sigma) > np.sqrt(2 * np.log(k))),
        "bayes": lambda x, theta: x / (1 + sigma**2),
    }
    rows = run_rows(
        theta=make_fixed_theta(NORMAL_MEANS),
        sigma=make_fixed_theta(sigma),
        estimator=list(references),
        loss=loss,
    )
    for row in rows:
        risk, error = naive.simulate_risk(
            references[row["estimator"]], NORMAL_MEANS, NUMPY_REPLICATES, seed=3, loss=loss, sigma=sigma
        )
        assert_risk_close(row, risk, error)
        if row["exact_risk"] is not None:
            assert_risk_close(row, row["exact_risk"])


@pytest.mark.parametrize("method", ["auto", "full"])
def test_poisson_risks_match_numpy(method):
    rows = run_rows(
        model="poisson",
        theta=make_fixed_theta(POISSON_MEANS),
        estimator=["ordinary", *POISSON_ESTIMATORS],
        method=method,
        loss=LOSS_NAMES,
    )
    for row in rows:
        risk, error = simulate_numpy_risk(row, POISSON_MEANS, seed=2, model="poisson", loss=row["loss"])
        assert_risk_close(row, risk, error)


@pytest.mark.parametrize("method", ["auto", "full"])
def test_poisson_means_of_zero_are_valid_under_squared_loss(method):
    theta = [make_fixed_theta([0, 0, 0]), make_fixed_theta([0, 1e-3, 2])]
    all_zero_row, one_zero_row = run_rows(
        model="poisson", loss="squared", theta=theta, estimator="clevenson_zidek", method=method
    )
    assert (all_zero_row["risk"], all_zero_row["risk_ratio"], all_zero_row["flags"]) == (0, 1, "")
    assert_risk_close(one_zero_row, one_zero_row["exact_risk"])


def test_bayes_risks_match_numpy():
    rng = np.random.default_rng(4)

    normal_means = rng.laplace(1, 2, (NUMPY_REPLICATES, 6))
    laplace_prior = {"shape": "laplace", "mean": 1, "scale": 2}
    estimators = ["efron_morris_plus", "soft_threshold", "oracle_origin"]
    for row in run_rows(k=6, theta=laplace_prior, estimator=estimators):
        assert (row["theta_draw"], row["theta_norm"]) == ("redrawn", None)
        assert_risk_close(row, *simulate_numpy_risk(row, normal_means, seed=5))

    poisson_means = rng.gamma(3, 2, (NUMPY_REPLICATES, 6))
    gamma_prior = {"shape": "gamma", "alpha": 3, "scale": 2}
    for row in run_rows(
        model="poisson", k=6, theta=gamma_prior, estimator="clevenson_zidek", loss=LOSS_NAMES
    ):
        settings = {"seed": 6, "model": "poisson", "loss": row["loss"]}
        assert_risk_close(row, *simulate_numpy_risk(row, poisson_means, **settings))
        ordinary_risk, error = simulate_numpy_risk({"estimator": "ordinary"}, poisson_means, **settings)
        assert abs(row["ordinary_risk"] - ordinary_risk) < MAX_STANDARD_ERRORS * error


def test_theta_drawn_once_does_not_depend_on_the_seed():
    prior = {"shape": "normal", "sd": 2, "redraw": False, "draw": [1, 2]}
    first_draw_row, second_draw_row = run_rows(k=9, theta=prior, estimator="james_stein", seed=1)
    reseeded_row, _ = run_rows(k=9, theta=prior, estimator="james_stein", seed=2)
    assert first_draw_row["theta_draw"] == "once"
    assert first_draw_row["theta_norm"] == reseeded_row["theta_norm"] != second_draw_row["theta_norm"]
    assert_risk_close(reseeded_row, first_draw_row["exact_risk"])


@pytest.mark.parametrize(("k", "expected_max"), [(3, 1.238), (10, 2.927)])
def test_coordinate_risk_of_james_stein_reaches_its_known_maximum(k, expected_max):
    """The expected values are maxima over all θ. The risk is flat near its maximum, so a grid suffices."""
    rows = run_rows(
        k=k,
        theta=make_spike_theta({"from": 2, "to": 5, "steps": 16}),
        estimator="james_stein",
        coordinates=True,
    )
    row = max(rows, key=lambda row: row["max_coordinate_risk"])
    standard_error = expected_max * np.sqrt(3 / row["replicates"])
    assert abs(row["max_coordinate_risk"] - expected_max) < MAX_STANDARD_ERRORS * standard_error
    assert row["coordinate_risks"][0] == row["max_coordinate_risk"]


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_coordinate_losses_sum_to_the_total_loss_before_rescaling(loss):
    """A table's coordinate risks are rescaled to sum to its risk, so the test reads the kernel's sums."""
    config = {
        "theta": make_fixed_theta(NORMAL_MEANS[:4]),
        "sigma": make_fixed_theta([1, 2, 3, 1]),
        "estimator": ["james_stein", "soft_threshold", "eb_ml"],
        "loss": loss,
    }
    for job in plan_jobs(load_study(config, coordinates=True)):
        row_set = job.row_set
        sums = build_kernel(row_set).run(0, 1000, 10)
        first_group_sums = sums.group_sums[:, 0]
        excess_sums = first_group_sums[row_set.layout.rows]
        control_sums = first_group_sums[row_set.layout.controls]
        ordinary_loss_sums = control_sums[CONTROL_COUNT * row_set.variant_indices + ORDINARY_LOSS]
        assert sums.coordinate_sums.sum(axis=1) == pytest.approx(excess_sums + ordinary_loss_sums)


def test_coordinate_risks_of_normal_data_match_numpy():
    estimators = ["james_stein", "efron_morris_plus", "hard_threshold"]
    for row in run_rows(theta=make_fixed_theta(NORMAL_MEANS), estimator=estimators, coordinates=True):
        assert_coordinate_risks_match_numpy(row, NORMAL_MEANS, seed=8)


def test_coordinate_risks_of_poisson_data_match_numpy():
    rows = run_rows(
        model="poisson", theta=make_fixed_theta(POISSON_MEANS), estimator=POISSON_ESTIMATORS, coordinates=True
    )
    for row in rows:
        assert_coordinate_risks_match_numpy(row, POISSON_MEANS, seed=7, model="poisson", loss="normalized")


def test_max_coordinate_risk_is_not_inflated_by_many_equal_coordinates():
    threshold = 3
    config = {"k": 500, "theta": {"shape": "constant", "value": 0}, "coordinates": True, "replicates": 2000}
    row = run_one_row(**config, estimator={"name": "hard_threshold", "threshold": threshold})
    expected = stats.chi2.sf(threshold**2, 3)  # E[X²; |X| > t] for a standard normal X.
    assert abs(row["max_coordinate_risk"] - expected) < MAX_STANDARD_ERRORS * row["risk_se"] / config["k"]
