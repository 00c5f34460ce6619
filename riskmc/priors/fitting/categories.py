"""Random effects for categorical covariates: the levels of each have a normal prior, whose variance is B.

With a flat prior, a level of few rows would take the noise of those rows as its effect. B maximises B times
its restricted likelihood, as A does in `eb_adm`, so it is never 0 and the levels are never fully pooled.
`models.covariates.build_effect_forms` defines the *effect forms*.
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.fitting.regression import fit_regression
from riskmc.priors.fitting.sample import Sample

ROUND_COUNT = 3
"""The number of times that the regression, and with it the variance within levels, is fitted."""
MAX_ITERATIONS = 30
VARIANCE_TOLERANCE = 0.01
"""The relative change in each B at which its iteration stops."""


def _fit_category_precision(sample: Sample, effect_forms: FloatArray) -> FloatArray:
    """Fit each B by the iteration of MacKay (1992), and return the prior precision of the slopes.

    The likelihood of the slopes is approximated as normal, about a regression under the sample's own prior.
    """
    regression = fit_regression(sample, np.c_[np.ones(sample.units.x.size), sample.units.covariates])
    slopes = regression.coefficients[1:]
    covariance = regression.inverse_information[1:, 1:]
    posterior_precision = np.linalg.inv(covariance)
    weighted_slopes = posterior_precision @ slopes
    data_precision = posterior_precision - sample.category_precision
    effect_counts = np.linalg.matrix_rank(effect_forms, hermitian=True)
    variances = np.tensordot(effect_forms, np.outer(slopes, slopes) + covariance) / effect_counts
    for _ in range(MAX_ITERATIONS):
        covariance = np.linalg.inv(data_precision + np.tensordot(1 / variances, effect_forms, 1))
        slopes = covariance @ weighted_slopes
        effective_counts = effect_counts - np.tensordot(effect_forms, covariance) / variances
        ratios = (effect_forms @ slopes @ slopes / variances + 2) / effective_counts
        variances *= ratios
        if abs(ratios - 1).max() < VARIANCE_TOLERANCE:
            break
    return np.tensordot(1 / variances, effect_forms, 1)


def add_category_prior(sample: Sample, effect_forms: FloatArray) -> Sample:
    """Return `sample` with the `category_precision` that is fitted for `effect_forms`, if there are any."""
    if not effect_forms.size:
        return sample
    for _ in range(ROUND_COUNT):
        sample = sample._replace(category_precision=_fit_category_precision(sample, effect_forms))
    return sample
