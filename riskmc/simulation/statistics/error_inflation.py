"""Tests of a sample's kurtosis and tails, and the resulting corrections to its standard error.

A *series* is a simulated quantity, such as a loss, summed in groups of replicates. A group's *influence* is
its effect on the estimated mean. An *error inflation* is a term that is added in quadrature to a standard
error.
"""

import math

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.simulation import calibration
from riskmc.simulation.calibration import KurtosisLimit
from riskmc.simulation.statistics.jackknife import JackknifeSummary


def exceeds_kurtosis(summary: JackknifeSummary, limit: KurtosisLimit, replicate_count: float) -> BoolArray:
    """Return a mask of the series whose variance is concentrated in too few replicates.

    Args:
        summary: The jackknife statistics of each series.
        limit: The limit on the excess kurtosis of the estimated mean, which is about 1/m if m replicates
            account for the variance. Its second term allows for a kurtosis of order 1/`replicate_count`.
        replicate_count: The number of replicates in each series.
    """
    return summary.excess_kurtosis > limit.asymptotic + limit.small_sample / replicate_count


def compute_skew_corrected_error(summary: JackknifeSummary) -> FloatArray:
    """Return errors enlarged for skewness, as a skewed sample has probably missed part of its variance."""
    return summary.standard_error * (1 + calibration.SKEW_ERROR_COEFFICIENT * summary.skewness**2)


def compute_outlier_inflation(summary: JackknifeSummary) -> FloatArray:
    """Return the error inflation for outliers not yet drawn: a multiple of the largest influence seen."""
    return calibration.LARGEST_INFLUENCE_MULTIPLE * summary.max_influence


def _exceeds_light_tail_shape(values: FloatArray, margin: float) -> bool:
    """Fit a generalised Pareto distribution to the largest `values` by L-moments, and test its shape.

    Return whether the shape parameter exceeds MAX_LIGHT_TAIL_SHAPE + margin/√(number of exceedances), or
    False if there are too few exceedances to fit.
    """
    tail_size = min(
        calibration.TAIL_SIZE_COEFFICIENT * np.sqrt(values.size), values.size / calibration.TAIL_SIZE_DIVISOR
    )
    tail = np.sort(values)[-int(tail_size) - 1 :]
    threshold = tail[0]
    exceedances = tail[tail > threshold + calibration.EXCEEDANCE_RTOL * abs(threshold)] - threshold
    if exceedances.size < calibration.MIN_EXCEEDANCE_COUNT:
        return False
    # The fitted shape is 2 − mean / L-scale. The L-scale is the second L-moment of the sorted exceedances.
    l_scale = np.mean(exceedances * np.linspace(-1, 1, exceedances.size))
    min_ratio = 2 - calibration.MAX_LIGHT_TAIL_SHAPE - margin / math.sqrt(exceedances.size)
    return bool(exceedances.mean() < l_scale * min_ratio)


def has_heavy_tail(influences: FloatArray) -> bool:
    """Return whether the largest |influences| clearly decay so slowly that the variance may be infinite.

    This needs no analytic result on which moments are finite, and no single dominant replicate.
    """
    return _exceeds_light_tail_shape(abs(influences), calibration.TAIL_SHAPE_MARGIN)


def has_light_upper_tail(values: FloatArray) -> bool:
    """Return whether the upper tail's Pareto shape is at most MAX_LIGHT_TAIL_SHAPE, or cannot be fitted."""
    return not _exceeds_light_tail_shape(values, margin=0)
