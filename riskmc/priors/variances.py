"""Moderated standard errors, for values that are each the mean of a small sample (Smyth 2004).

A mean of n observations has the sample variance s², on d = n − 1 degrees of freedom. The true variances of
the observations have a scaled inverse χ² prior, so s²/s₀² has the F distribution with (d, d₀) degrees of
freedom. Given s², the error of the mean is Student's t with d₀ + d degrees of freedom, and the scale

    √[(d₀s₀² + ds²)/(d₀ + d)/n].
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize, special

from riskmc.arrays import FloatArray
from riskmc.errors import InsufficientDataError
from riskmc.numerics.special import normal_upper_quantile

MATCHED_TAIL_PROBABILITY = 0.025
"""The tail probability at which the normal noise that replaces Student's t has the same quantile."""
REWEIGHTING_STEP_COUNT = 4
CENSORING_FRACTION = 0.1
"""The fraction of the median positive s² below which the fit uses only the fact that s² is so small.

Discrete observations, such as ratings, can give an s² of 0, which has no likelihood under the model.
"""
MIN_PRIOR_DF = 0.25
MAX_PRIOR_DF = 1e4
MAX_FITTED_SAMPLE_COUNT = 4000
TREND_PENALTY = 1
"""The gain in log likelihood that a non-zero `VariancePrior.trend` requires."""
MAX_TREND = 10
INITIAL_PARAMETERS = (0, 1.5, 0.5)
"""The start of the search: log s₀² (relative to the median s²), log d₀ and the trend."""
PARAMETER_BOUNDS = [(-20, 20), (math.log(MIN_PRIOR_DF), math.log(MAX_PRIOR_DF)), (0, MAX_TREND)]


class VariancePrior(NamedTuple):
    """The distribution of the variances of the observations, over the rows."""

    variance: float
    """The typical variance s₀² of a large sample."""
    df: float
    """The degrees of freedom d₀. They are large if the rows have nearly the same variance."""
    trend: float = 0
    """The b ≥ 0 for which the s₀² of n observations is `variance`·exp(b/√n).

    A negative b is not fitted, because skewed or discrete data would suggest one without cause.
    """

    def compute_typical_variances(self, sample_sizes: FloatArray) -> FloatArray:
        """Return s₀² for each sample size. A size of 1 has no s² to fit, so it is treated as 2."""
        return np.asarray(self.variance * np.exp(self.trend / np.sqrt(np.maximum(sample_sizes, 2))))

    def compute_noise_df(self, sample_sizes: FloatArray) -> FloatArray:
        """Return the degrees of freedom d₀ + d of the error in each mean."""
        return self.df + sample_sizes - 1

    def moderate_sigma(self, sigma: FloatArray, sample_sizes: FloatArray) -> FloatArray:
        """Return the σ of normal noise that allows for the error in each standard error `sigma`."""
        sample_df = sample_sizes - 1
        total_df = self.compute_noise_df(sample_sizes)
        prior_squares = self.df * self.compute_typical_variances(sample_sizes)
        variances = (prior_squares + sample_df * sample_sizes * sigma**2) / total_df
        t_quantiles = -special.stdtrit(total_df, MATCHED_TAIL_PROBABILITY)
        t_to_z_ratios = t_quantiles / normal_upper_quantile(MATCHED_TAIL_PROBABILITY)
        return np.asarray(t_to_z_ratios * np.sqrt(variances / sample_sizes))


def inflate_outlier_sigma(
    residuals: FloatArray, sigma: FloatArray, noise_df: FloatArray, prior_variance: float
) -> FloatArray:
    """Increase each moderated σ whose noise is probably beyond the matched quantile, as Student's t implies.

    These are EM steps for the variance of the noise. Without them, a flexible prior would take the heavy tail
    of the noise for a heavy tail of θ.

    Args:
        residuals: The values minus the centres of their priors.
        sigma, noise_df: The results of `VariancePrior.moderate_sigma` and `compute_noise_df`.
        prior_variance: The variance of θ about its centre.
    """
    matched_z = normal_upper_quantile(MATCHED_TAIL_PROBABILITY)
    variances = sigma**2
    for _ in range(REWEIGHTING_STEP_COUNT):
        noise = variances / (variances + prior_variance) * residuals
        variances = np.maximum(sigma**2, (noise_df * sigma**2 + noise**2) / (noise_df + matched_z**2))
    return np.asarray(np.sqrt(variances))


def _compute_log_likelihood(prior: VariancePrior, variances: FloatArray, sample_sizes: FloatArray) -> float:
    """Return the log likelihood up to a constant, for variances in units of their positive median."""
    is_censored = variances <= CENSORING_FRACTION
    sample_df = sample_sizes - 1
    ratios = np.maximum(variances, CENSORING_FRACTION) / prior.compute_typical_variances(sample_sizes)
    probabilities = special.fdtr(sample_df[is_censored], prior.df, ratios[is_censored])
    a = sample_df[~is_censored] / 2
    b = prior.df / 2
    odds = a / b * ratios[~is_censored]
    log_densities = a * np.log(odds) - (a + b) * np.log1p(odds) - special.betaln(a, b)
    return float(log_densities.sum() + np.log(np.maximum(probabilities, np.finfo(float).tiny)).sum())


def _maximize_likelihood(
    variances: FloatArray, sample_sizes: FloatArray, parameter_count: int
) -> tuple[VariancePrior, float]:
    """Fit the first `parameter_count` fields of the prior, and return it with its log likelihood."""

    def build_prior(parameters: FloatArray) -> VariancePrior:
        log_variance, log_df, *trend = parameters.tolist()
        return VariancePrior(math.exp(log_variance), math.exp(log_df), *trend)

    solution = optimize.minimize(
        lambda parameters: -_compute_log_likelihood(build_prior(parameters), variances, sample_sizes),
        INITIAL_PARAMETERS[:parameter_count],
        method="L-BFGS-B",
        jac="3-point",
        bounds=PARAMETER_BOUNDS[:parameter_count],
    )
    return build_prior(solution.x), -solution.fun


def fit_variance_prior(sigma: FloatArray, sample_sizes: FloatArray) -> VariancePrior:
    """Fit the prior by maximum likelihood, to the standard errors `sigma` of means of `sample_sizes`.

    d₀ is at most the total degrees of freedom of the samples but the largest, as s₀² is estimated from them.
    """
    variances = sample_sizes * sigma**2
    is_informative = sample_sizes > 1
    positive_variances = variances[is_informative & (variances > 0)]
    if not positive_variances.size:
        raise InsufficientDataError("no row has a sample size above 1 and a positive standard error.")
    median = np.median(positive_variances)
    order = np.lexsort((variances, sample_sizes))
    indices = order[is_informative[order]]
    indices = indices[:: 1 + indices.size // MAX_FITTED_SAMPLE_COUNT]
    relative_variances = variances[indices] / median
    sizes = sample_sizes[indices]

    prior, log_likelihood = _maximize_likelihood(relative_variances, sizes, parameter_count=2)
    trend_prior, trend_log_likelihood = _maximize_likelihood(relative_variances, sizes, parameter_count=3)
    if trend_log_likelihood > log_likelihood + TREND_PENALTY:
        prior = trend_prior
    other_df = max(float((sizes[:-1] - 1).sum()), MIN_PRIOR_DF)
    return prior._replace(variance=float(median * prior.variance), df=min(prior.df, other_df))
