"""Binning of observations with nearly equal z = |x|/σ and σ, which makes the fit of a prior cheaper.

Each bin is replaced by at most four points whose weights (multiplicities) sum to its size, and which
have its means and covariance of u = log(1 + z) and w = log(σ/min σ). They lie at mean ± sd in both u and w.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.observations import WeightedObservations
from riskmc.numerics.elementary import log
from riskmc.numerics.sorting import count_unique
from riskmc.numerics.vectors import find_magnitude_range

MAX_UNPOOLED_COUNT = 2000
"""The number of observations up to which none is pooled. Pooling changes an estimate by up to 1e-4σ."""

BINS_PER_UNIT = 16.0
"""The initial number of bins in an interval of length 1, in w and in u + ½min(z, MAX_REFINED_Z)."""

MAX_REFINED_Z = 8.0
"""The value of z below which bins are narrower, because a likelihood has most curvature there."""

MIN_BINS_PER_UNIT = 0.01
"""The resolution below which bins are not widened further, because any finite data then fit in a few."""

MAX_LIKELIHOOD_COUNT = 2**24
"""The maximum size of a fit's likelihood matrix, points × components. Bins are widened to meet it."""

MAX_POINTS_PER_BIN = 4
MIN_POINT_FRACTION = 1e-9
"""The fraction of its bin's size at or below which a point is dropped."""

KEY_STRIDE = 2.0**16
"""The multiplier of the bin index of w, which combines it with that of z into one key."""

# The columns of `sums`, by bin. The deviations are taken about one member of the bin, its origin.
ORIGIN_U, ORIGIN_W, SUM_U, SUM_W, SUM_UU, SUM_WW, SUM_UW = range(7)
COLUMN_COUNT = 7


def pool_observations(x: FloatArray, sigma: FloatArray, component_count: int) -> WeightedObservations:
    """Replace each bin of observations by at most four points with the same two moments of (u, w).

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        component_count: The number of mixture components, which limits the number of points.

    Returns:
        The points, which discard the sign of x; or `x` and `sigma` themselves if k ≤ MAX_UNPOOLED_COUNT.
    """
    k = x.size
    if k <= MAX_UNPOOLED_COUNT:
        multiplicities = np.empty(k)
        for i in range(k):
            multiplicities[i] = 1.0
        return WeightedObservations(x, sigma, multiplicities)

    min_sigma = find_magnitude_range(sigma)[0]
    u = np.empty(k)
    w = np.empty(k)
    keys = np.empty(k)
    for i in range(k):
        u[i] = log(1.0 + abs(x[i]) / sigma[i])
        w[i] = log(sigma[i] / min_sigma)
    bins_per_unit = BINS_PER_UNIT
    while True:
        for i in range(k):
            transformed_z = u[i] + 0.5 * min(abs(x[i]) / sigma[i], MAX_REFINED_Z)
            keys[i] = np.floor(bins_per_unit * transformed_z) + KEY_STRIDE * np.rint(bins_per_unit * w[i])
        _, bin_sizes, bin_indices = count_unique(keys)
        likelihood_count = min(MAX_POINTS_PER_BIN * bin_sizes.size, k) * component_count
        if likelihood_count <= MAX_LIKELIHOOD_COUNT or bins_per_unit < MIN_BINS_PER_UNIT:
            break
        bins_per_unit *= 0.5

    sums = np.zeros((bin_sizes.size, COLUMN_COUNT))
    for i in range(k):
        sums[bin_indices[i], ORIGIN_U] = u[i]
        sums[bin_indices[i], ORIGIN_W] = w[i]
    for i in range(k):
        bin_index = bin_indices[i]
        deviation_u = u[i] - sums[bin_index, ORIGIN_U]
        deviation_w = w[i] - sums[bin_index, ORIGIN_W]
        sums[bin_index, SUM_U] += deviation_u
        sums[bin_index, SUM_W] += deviation_w
        sums[bin_index, SUM_UU] += deviation_u * deviation_u
        sums[bin_index, SUM_WW] += deviation_w * deviation_w
        sums[bin_index, SUM_UW] += deviation_u * deviation_w

    capacity = MAX_POINTS_PER_BIN * bin_sizes.size
    pooled_x = np.empty(capacity)
    pooled_sigma = np.empty(capacity)
    multiplicities = np.empty(capacity)
    point_count = 0
    for bin_index in range(bin_sizes.size):
        bin_size = bin_sizes[bin_index]
        mean_u = sums[bin_index, SUM_U] / bin_size
        mean_w = sums[bin_index, SUM_W] / bin_size
        sd_u = math.sqrt(max(sums[bin_index, SUM_UU] / bin_size - mean_u * mean_u, 0.0))
        sd_w = math.sqrt(max(sums[bin_index, SUM_WW] / bin_size - mean_w * mean_w, 0.0))
        covariance = sums[bin_index, SUM_UW] / bin_size - mean_u * mean_w
        correlation = covariance / (sd_u * sd_w) if sd_u * sd_w > 0.0 else 1.0
        has_spread = sd_u + sd_w > 0.0
        for corner in range(MAX_POINTS_PER_BIN if has_spread else 1):
            # The corners are (mean ± sd, mean ± sd). Their fractions of the size reproduce the correlation.
            sign_u = 1.0 - 2.0 * (corner % 2)
            sign_w = 1.0 - 2.0 * (corner // 2)
            fraction = 0.25 * (1.0 + sign_u * sign_w * correlation) if has_spread else 1.0
            if fraction > MIN_POINT_FRACTION:
                point_w = sums[bin_index, ORIGIN_W] + mean_w + sign_w * sd_w
                pooled_sigma[point_count] = min_sigma * math.exp(point_w)
                point_u = sums[bin_index, ORIGIN_U] + mean_u + sign_u * sd_u
                pooled_x[point_count] = pooled_sigma[point_count] * math.expm1(point_u)
                multiplicities[point_count] = fraction * bin_size
                point_count += 1
    return WeightedObservations(
        pooled_x[:point_count], pooled_sigma[:point_count], multiplicities[:point_count]
    )
