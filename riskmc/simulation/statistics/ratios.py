"""The ratio of two mean losses, with its standard error, if either omits some replicates."""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.simulation.statistics.differences import compute_difference_error, compute_difference_inflation
from riskmc.simulation.statistics.jackknife import summarize_influences
from riskmc.simulation.statistics.skipped_replicates import MIN_RETAINED_GROUP_COUNT


class RatioEstimate(NamedTuple):
    """A ratio of means. Both fields are NaN if it is undefined."""

    ratio: float = np.nan
    standard_error: float = np.nan


def estimate_ratio(
    losses: FloatArray, baseline_losses: FloatArray, inflation: float = 0.0, baseline_inflation: float = 0.0
) -> RatioEstimate:
    """Estimate E[losses] / E[baseline_losses] from the replicates in which neither is NaN (dropped).

    Args:
        losses, baseline_losses: The loss of each replicate.
        inflation, baseline_inflation: The term that a flag added in quadrature to the error of each mean.
    """
    is_paired = ~np.isnan(losses + baseline_losses)
    numerators = losses[is_paired]
    denominators = baseline_losses[is_paired]
    total = denominators.sum()
    if numerators.size < MIN_RETAINED_GROUP_COUNT or not total > 0:
        return RatioEstimate()
    ratio = numerators.sum() / total
    # By the delta method, the ratio varies like this paired difference.
    summary = summarize_influences((numerators - ratio * denominators)[None] / total)
    error = math.hypot(
        compute_difference_error(summary, numerators.size)[0],
        compute_difference_inflation(summary, numerators.size)[0],
        inflation / denominators.mean(),
        baseline_inflation * ratio / denominators.mean(),
    )
    return RatioEstimate(float(ratio), error)
