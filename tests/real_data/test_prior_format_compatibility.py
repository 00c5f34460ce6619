"""Priors that were saved in earlier format versions keep opening, and keep their meaning.

The expected values are computed from the JSON alone, with NumPy and scipy.stats.
"""

import json
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import riskmc
from support.helpers import DATA_DIRECTORY
from support.naive_posteriors import make_component
from support.prior_samples import SCALE_KEYS

COVARIATES = {"income": np.array([30.0, 52, 48, 75]), "region": np.array(["west", "east", "north", "west"])}
NEW_ROWS = {
    "prior_format_1.json": ([7.0, 1.5, -2, 9], [0.05, 0.6, 1.4, 9]),
    "prior_format_2.json": ([3.0, 1.5, -2, 9], [0.05, 0.6, 1.4, 9]),
    "prior_format_1_ash.json": ([0.1, 1.5, -2, 9], [0.3, 0.6, 1.4, 1]),
    "prior_format_1_percentages.json": ([4.0, 14, 18, 40], [1, 2.5, 4, 3]),
    "prior_format_1_poisson.json": ([0.0, 5, 60, 900], [0.5, 20, 90, 2000]),
    "prior_format_1_binomial.json": ([0.0, 5, 60, 900], [1, 20, 90, 2000]),
}
"""The values and scales of new rows. Some of the scales are beyond the range of each fit."""
VARIANCE_FUNCTIONS = {"constant": np.ones_like, "rate": np.positive, "percentage": lambda x: x * (100 - x)}


def encode_covariates(fit):
    columns = []
    for covariate in fit["covariates"]:
        values = COVARIATES[covariate["name"]]
        columns += [values == level for level in covariate["levels"][1:]] if covariate["levels"] else [values]
    if not columns:
        return []
    return ((np.transpose(columns) - fit["covariate_means"]) @ fit["covariate_matrix"]).T


def compute_components(fit, x, scale):
    """Return the posterior weights and means of the components, each of shape (components, rows)."""
    model = fit["model"]
    prior = fit["priors"]["estimation"]
    compute_variance = VARIANCE_FUNCTIONS[prior["variance_function"]]
    sigma = scale if model == "normal" else scale**-0.5
    sizes = np.clip(np.log(sigma / np.sqrt(compute_variance(x))), *prior["size_limits"])
    basis = [np.interp(sizes, segment, [-0.5, 0.5]) for segment in pairwise(prior["knots"])]
    centres = prior["coefficients"] @ np.array([np.ones(x.size), *encode_covariates(fit), *basis])
    multipliers = np.exp(prior["scale_exponent"] * (sizes - np.mean(prior["size_limits"])))
    locations = centres + np.outer(prior["locations"], multipliers)
    spreads = np.outer(prior["spreads"], multipliers)
    weights = np.array(prior["weights"])[:, None]
    if model == "normal":
        shifts = np.clip(
            sigma**2 / (sigma**2 + prior["residual_variance"]) * (centres - x), -2 * sigma, 2 * sigma
        )
        sigma = sigma * np.clip(np.sqrt(compute_variance(x + shifts) / compute_variance(x)), 0.5, 2)
        densities = (1 - prior["null_weight"]) * stats.norm.pdf(x, locations, np.hypot(sigma, spreads))
        null_density = prior["null_weight"] * stats.norm.pdf(x, 0, sigma)
        means = x + sigma**2 / (sigma**2 + spreads**2) * (locations - x)
    elif model == "poisson":
        shapes = spreads**-2
        rates = shapes / np.exp(locations)
        densities = stats.nbinom.pmf(x, shapes, rates / (rates + scale))
        null_density = 0
        means = (shapes + x) / (rates + scale)
    else:
        alpha, beta = make_component(model, locations, spreads).args
        densities = stats.betabinom.pmf(x, scale, alpha, beta)
        null_density = 0
        means = (alpha + x) / (alpha + beta + scale)
    return weights * densities / (null_density + (weights * densities).sum(axis=0)), means


def predict_rows(file_name):
    """Return the fit in a file as JSON, and riskmc's prediction for the new rows."""
    path = DATA_DIRECTORY / file_name
    document = json.loads(path.read_text())
    assert f"format_{document['format_version']}" in file_name
    (fit,) = document["fits"]
    x, scale = NEW_ROWS[file_name]
    covariates = COVARIATES if fit["covariates"] else None
    return fit, riskmc.load_fit(path).predict(x, covariates=covariates, **{SCALE_KEYS[fit["model"]]: scale})


@pytest.mark.parametrize("file_name", NEW_ROWS)
def test_earlier_prior_gives_the_posterior_means_that_its_fields_define(file_name):
    fit, prediction = predict_rows(file_name)
    weights, means = compute_components(fit, *np.array(NEW_ROWS[file_name]))
    assert_allclose(prediction.estimate, (weights * means).sum(axis=0), rtol=1e-9)
    assert prediction.estimator == fit["estimator"]
    assert prediction.fitted == fit["fitted"]
    assert (prediction.low < prediction.high).all()


def test_format_1_prior_gives_the_null_probabilities_that_its_fields_define():
    fit, prediction = predict_rows("prior_format_1_ash.json")
    weights, _ = compute_components(fit, *np.array(NEW_ROWS["prior_format_1_ash.json"]))
    assert_allclose(prediction.lfdr, 1 - weights.sum(axis=0), atol=1e-12)
