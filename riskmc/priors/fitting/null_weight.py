"""Adds a point mass at θ = 0 to a fitted prior, for its false sign rates."""

from dataclasses import replace

import numpy as np

from riskmc.priors.fitting.sample import build_sample
from riskmc.priors.fitting.shape import ShapeFitter
from riskmc.priors.fitting.weights import fit_weights
from riskmc.priors.posterior import normalize_log_weights
from riskmc.priors.prior import Prior, Units, join_components

NULL_PSEUDOCOUNT = 5
"""The number of pseudo-observations at θ = 0, which decide for 0 what the data cannot distinguish from it.

It is multiplied by the fraction of the units that are compatible with 0, so data far from 0 get none.
"""
MIN_NULL_PSEUDOCOUNT = 1e-6


def add_null_weight(prior: Prior, units: Units) -> Prior:
    """Refit the weights of a prior for normal data together with a point mass at θ = 0.

    A continuous prior gives every θ a sign, so it understates the false sign rate if many θ are exactly 0.
    """
    sample = build_sample(prior.family, units).thin(prior.apply(units).centres)
    weights, locations, _ = prior.components
    # The units that are not null may need wider components than the prior has.
    wider = ShapeFitter(sample, prior).build_pseudo_observations(float(weights @ locations))
    components = join_components([prior.components, wider])
    unit_priors = prior.apply(sample.units)
    log_likelihoods = unit_priors.compute_log_likelihoods(components.locations, components.spreads)
    null_log_likelihoods = unit_priors.compute_null_log_likelihoods()
    _, log_densities = normalize_log_weights(log_likelihoods[:, : weights.size] + np.log(weights))
    null_fraction = sample.compute_mean(np.exp(np.minimum(null_log_likelihoods[:, 0] - log_densities, 0)))
    pseudocounts = np.r_[components.weights, max(NULL_PSEUDOCOUNT * null_fraction, MIN_NULL_PSEUDOCOUNT)]
    fit = fit_weights(np.c_[log_likelihoods, null_log_likelihoods], sample.multiplicities, pseudocounts)
    mixture_weights = fit.weights[:-1]
    return replace(
        prior,
        components=components._replace(weights=mixture_weights / mixture_weights.sum()),
        null_weight=float(fit.weights[-1]),
    )
