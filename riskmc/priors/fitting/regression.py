"""The regression of link(θ) on a design matrix, by iteratively reweighted least squares.

The weights are 1/(A + v), where v is a unit's sampling variance and A is the variance of link(θ) about the
regression. The fit estimates the mean, whatever the shape of the prior, so skewness causes no false trend.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.families import Family
from riskmc.priors.fitting.sample import Sample

MIN_ITERATIONS = 3
MAX_ITERATIONS = 40
STEP_TOLERANCE = 0.05
"""The length of a step, in standard errors, at which the iteration stops."""
RELATIVE_RIDGE = 1e-10
"""The regularisation of an information matrix, because a covariate may itself be a measure of size."""
OUTLIER_QUANTILE = 0.9
OUTLIER_FACTOR = 6
"""An outlier's |residual| exceeds this multiple of its standard deviation, and of that quantile."""
MAX_LEVERAGE = 0.9
"""The limit on a leverage in the sandwich covariance, which divides by 1 − leverage."""


class Regression(NamedTuple):
    """A fit of p coefficients."""

    coefficients: FloatArray
    inverse_information: FloatArray
    """The covariance of the coefficients if the weights are the inverse variances, of shape (p, p)."""
    sandwich_covariance: FloatArray
    """Their covariance whatever the variances are (HC3)."""
    prior_variance: float
    """The moment estimate of A."""


class ScoringStep(NamedTuple):
    """One step of Fisher scoring for p coefficients."""

    coefficients: FloatArray
    """The coefficients after the step."""
    inverse_information: FloatArray
    squared_length: float
    """The squared length of the step, in standard errors."""


def build_slope_penalty(sample: Sample, coefficient_count: int) -> FloatArray:
    """Return the prior precision matrix of the coefficients, which is 0 for the intercept.

    The family's weak prior applies to each unit's offset from the intercept, weighted by its leverage. So an
    indicator's slope stays near 0 if its data are uninformative, however few its rows.
    """
    covariates = sample.units.covariates
    leverages = np.vecdot(covariates, covariates) / len(covariates)
    penalty = np.diag(np.r_[0, np.ones(coefficient_count - 1)])
    slopes = slice(1, 1 + covariates.shape[1])
    penalty[slopes, slopes] = (covariates.T * leverages) @ covariates
    penalty *= sample.family.slope_precision
    penalty[slopes, slopes] += sample.category_precision
    return penalty


def invert_information(design: FloatArray, information: FloatArray, penalty: FloatArray) -> FloatArray:
    """Return the inverse of the coefficients' information matrix, which includes the slopes' prior.

    Args:
        design, information, penalty: As in `take_scoring_step`.
    """
    matrix = (design.T * information) @ design
    return np.linalg.inv(matrix + np.diag(RELATIVE_RIDGE * matrix.diagonal()) + penalty)


def take_scoring_step(
    family: Family,
    design: FloatArray,
    penalty: FloatArray,
    coefficients: FloatArray,
    scores: FloatArray,
    information: FloatArray,
) -> ScoringStep:
    """Update the coefficients of the centre, by no more than the family's `max_link_step` for any unit.

    Args:
        family: The likelihood.
        design: The design matrix, of shape (k, p), whose first column is the intercept.
        penalty: The result of `build_slope_penalty`.
        coefficients: The current coefficients.
        scores, information: Each unit's score and information for its centre, of shape (k,).
    """
    inverse = invert_information(design, information, penalty)
    gradient = scores @ design - penalty @ coefficients
    step = inverse @ gradient
    fraction = 1 / max(abs(design @ step).max() / family.max_link_step, 1)
    return ScoringStep(coefficients + fraction * step, inverse, float(step @ gradient))


def _compute_outlier_weights(
    sample: Sample, residuals: FloatArray, total_variances: FloatArray
) -> FloatArray:
    """Return 1 for each unit but an outlier, whose influence then decreases with its residual.

    Most units share one threshold, because one that varied with σ would turn skewness into a trend.
    """
    squares = residuals**2
    thresholds = OUTLIER_FACTOR**2 * np.maximum(
        sample.compute_quantile(squares, OUTLIER_QUANTILE), total_variances
    )
    return np.asarray(thresholds / np.maximum(squares, thresholds))


def fit_regression(sample: Sample, design: FloatArray) -> Regression:
    """Fit the coefficients and A alternately. The first column of `design` is the intercept."""
    family, (x, scale, *_), multiplicities, _ = sample
    values = family.transform_data(x, scale).values
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = sample.compute_quantile(values, 0.5)
    prior_variance = float(sample.compute_quantile((values - coefficients[0]) ** 2, 0.5))
    residual_fraction = 1 - design.shape[1] / sample.unit_count
    penalty = build_slope_penalty(sample, coefficients.size)
    leverages = np.zeros(x.size)
    for iteration in range(1, MAX_ITERATIONS + 1):
        residuals, variances = family.linearize(x, scale, design @ coefficients, leverages)
        outlier_weights = _compute_outlier_weights(sample, residuals, prior_variance + variances)
        moment_weights = (
            multiplicities * ((prior_variance + variances.min()) / (prior_variance + variances)) ** 2
        )
        excesses = outlier_weights * residuals**2 / residual_fraction - variances
        prior_variance = min(max(moment_weights @ excesses / moment_weights.sum(), 0), family.max_spread**2)

        weights = outlier_weights / (prior_variance + variances)
        information = multiplicities * weights
        coefficients, inverse_information, squared_step = take_scoring_step(
            family, design, penalty, coefficients, information * residuals, information
        )
        leverages = weights * np.vecdot(design @ inverse_information, design)
        residual_fraction = 1 - sample.count_parameters(inverse_information) / sample.unit_count
        if iteration >= MIN_ITERATIONS and squared_step < STEP_TOLERANCE**2:
            break
    scores = np.sqrt(multiplicities) * weights * residuals / (1 - np.minimum(leverages, MAX_LEVERAGE))
    influences = (design * scores[:, None]) @ inverse_information
    return Regression(coefficients, inverse_information, influences.T @ influences, prior_variance)
