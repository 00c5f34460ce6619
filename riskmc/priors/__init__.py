"""Fitted priors, and the posteriors that they give. This package uses NumPy and SciPy, and compiles nothing.

A *unit* is one observation x with its true mean θ. Every prior has the form

    link(θᵢ) ≈ centreᵢ + multiplierᵢ·τᵢ,    τᵢ ~ a finite mixture,

where the centre is a regression on covariates and size, and the multiplier is a power of size.

families    the conjugate pairs: normal-normal, gamma-Poisson and beta-binomial
size        the measures of a unit's size, and the trend of the prior on them
prior       `Prior`, the record of one fit
posterior   `Posterior`: means, tail probabilities, quantiles and draws
quantiles   the search for the quantiles of mixtures
inference   the priors of one estimator, and which of them answers each question
ranks       expected ranks, and the probability of being among the largest
standalone_sampler  draws of θ from a prior, in a file that each saved study gets a copy of
fitting/    the empirical Bayes fit of `location_scale`
"""
