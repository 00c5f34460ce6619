"""Bias and interval coverage of `riskmc.compare`, measured against the risks that `riskmc.run` simulates.

`compare` fits its estimators to a split of the data, with 1.1 times the variance, so the true risks are
simulated at that noise level. The standard errors, exposures and trials are fixed. θ is either drawn once or
redrawn in every replicate.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

import riskmc
from support.helpers import NORMAL_CRITICAL_VALUE

ESTIMATORS_BY_MODEL = {
    "normal": ["eb_adm", "efron_morris_plus", "group_linear", "eb_trend", "npmle", "ash", "soft_threshold"],
    "poisson": ["gamma_eb", "npmle"],
    "binomial": ["beta_eb", "npmle"],
}
SPLIT_VARIANCE_FACTOR = 1.1
FIXED_THETA_SEED = 5
REFERENCE_SEED = 2
REFERENCE_REPLICATE_FACTOR = 20


class CompareAccuracy(NamedTuple):
    """The accuracy of `compare`. Each array has one element for each estimator."""

    excess_z_scores: np.ndarray
    """The bias of `excess`, in Monte Carlo standard errors."""
    ratio_biases: np.ndarray
    """The bias of `risk_ratio`."""
    ratio_coverages: np.ndarray
    """The fraction of data sets in which the 95% interval of `risk_ratio` contains the true ratio."""


def draw_parameters(rng, k, model, prior, is_theta_fixed, has_split_noise):
    """Draw θ, and return it with the noise scale of each observation.

    Args:
        rng: The generator of the replicate.
        k: The number of observations.
        model: "normal", "poisson" or "binomial".
        prior: "smooth", or "spiked", in which a fifth of the means are far from the rest.
        is_theta_fixed: True to draw the same θ in every replicate.
        has_split_noise: True for the noise level of the split on which `compare` fits.
    """
    if is_theta_fixed:
        rng = np.random.default_rng(FIXED_THETA_SEED)
    variance_factor = SPLIT_VARIANCE_FACTOR if has_split_noise else 1.0
    scale_grid = np.linspace(0.1, 1, k)
    is_spike = rng.random(k) < 0.2
    if model == "normal":
        theta = rng.normal(size=k) if prior == "smooth" else 4.0 * is_spike
        return {"theta": theta, "sigma": np.sqrt(scale_grid * variance_factor)}

    theta = rng.beta(3, 12, k) if prior == "smooth" else 0.1 + 0.5 * is_spike
    sizes = np.round(50 * scale_grid)
    if model == "poisson":
        return {"theta": theta, "exposure": sizes / variance_factor}
    held_out_trials = np.maximum(np.round(sizes / 11), 1) if has_split_noise else 0
    return {"theta": theta, "trials": sizes - held_out_trials}


def score_comparison(x, model, true_ratios, sigma=None, exposure=None, trials=None):
    """Run `compare` on one replicate, as a vector-valued metric.

    Returns:
        Three concatenated blocks, each with one element for each estimator: the excess, the risk ratio, and
        an indicator that the ratio's 95% interval contains the element of `true_ratios`.
    """
    estimators = ESTIMATORS_BY_MODEL[model]
    table = riskmc.compare(x, sigma, estimators, exposure=exposure, trials=trials)
    rows_by_estimator = {row["estimator"]: row for row in table.to_pylist()}

    def get_column(name):
        return np.array([rows_by_estimator[estimator][name] for estimator in estimators])

    ratios = get_column("risk_ratio")
    is_covered = abs(ratios - true_ratios) <= NORMAL_CRITICAL_VALUE * get_column("risk_ratio_se")
    return np.concatenate([get_column("excess"), ratios, is_covered])


def measure_accuracy(model, k, prior, is_theta_fixed, replicates):
    """Return the `CompareAccuracy` for the estimators of `model`.

    Args:
        model: A key of ESTIMATORS_BY_MODEL.
        k: The number of observations.
        prior: "smooth" or "spiked".
        is_theta_fixed: True to draw θ once, False to redraw it for every data set.
        replicates: The number of data sets on which `compare` runs.
    """
    data = {"name": draw_parameters, "model": model, "prior": prior, "is_theta_fixed": is_theta_fixed}
    study = {"model": model, "k": k, "loss": "squared"}
    reference = riskmc.run(
        study | {"data": data | {"has_split_noise": True}, "estimator": ESTIMATORS_BY_MODEL[model]},
        replicates=REFERENCE_REPLICATE_FACTOR * replicates,
        seed=REFERENCE_SEED,
    )
    true_ratios = reference["risk_ratio"].to_numpy()

    metric = partial(score_comparison, true_ratios=true_ratios)
    (row,) = riskmc.run(
        study | {"data": data | {"has_split_noise": False}, "estimator": "ordinary", "metric": metric},
        replicates=replicates,
    ).to_pylist()
    excesses, ratios, coverages = np.reshape(row["score_comparison"], (3, -1))
    excess_errors, _, _ = np.reshape(row["score_comparison_se"], (3, -1))
    combined_errors = np.hypot(excess_errors, reference["excess_se"].to_numpy())
    return CompareAccuracy(
        excess_z_scores=(excesses - reference["excess"].to_numpy()) / combined_errors,
        ratio_biases=ratios - true_ratios,
        ratio_coverages=coverages,
    )
