"""Sample quantiles of the loss, with standard errors from order statistics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray

CRITICAL_VALUE = 1.96
"""The half-width, in standard errors, of the confidence interval from which a standard error is derived."""
MIN_SAMPLE_SIZE = 2


class QuantileEstimates(NamedTuple):
    """The estimates for each probability."""

    quantiles: FloatArray
    standard_errors: FloatArray
    """NaN where the sample is too small for a confidence interval."""


def estimate_quantiles(values: FloatArray, probabilities: Sequence[float]) -> QuantileEstimates:
    """Estimate quantiles from independent, unweighted `values`, in which NaN marks a dropped replicate.

    The number of values below the p quantile is binomial, so the sample quantiles at p ± 1.96·√(p(1 − p)/n)
    are a 95% interval under any distribution. The standard error is its longer side over 1.96. So ± 1.96
    standard errors contain that interval, also in a skewed tail or at a point mass.
    """
    sample = values[~np.isnan(values)]
    probability = np.array(probabilities)
    if sample.size < MIN_SAMPLE_SIZE:
        return QuantileEstimates(*np.full((2, probability.size), np.nan))
    margin = CRITICAL_VALUE * np.sqrt(probability * (1 - probability) / sample.size)
    levels = np.array([probability - margin, probability, probability + margin])
    low, quantiles, high = np.quantile(sample, levels.clip(0, 1), overwrite_input=True)
    errors = np.maximum(quantiles - low, high - quantiles) / CRITICAL_VALUE
    has_interval = margin < np.minimum(probability, 1 - probability)
    return QuantileEstimates(quantiles, np.where(has_interval, errors, np.nan))
