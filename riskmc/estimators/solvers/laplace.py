"""Maximum marginal likelihood for the spike-and-slab prior (1 − w)δ₀ + w·Laplace(rate a), with σ = 1.

Let φ be the standard normal density and R the Mills ratio. The density of x is φ(x) under the spike, and
φ(x)(a/2)[R(a − x) + R(a + x)] under the slab. Every density here is divided by φ(x)exp(½max(0, |x| − a)²),
so that none overflows. The threshold is the |x| up to which the posterior median is 0, and k is `x.size`.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation
from riskmc.numerics.elementary import exp_or_zero
from riskmc.numerics.roots import make_maximiser, make_root_finder
from riskmc.numerics.special import mills_ratio

SQRT_2PI = math.sqrt(2.0 * math.pi)

# The search for a covers [MIN_RATE, MAX_RATE], at points whose distances from SCAN_ORIGIN grow by SCAN_RATIO.
MIN_RATE = 0.04
MAX_RATE = 3.0
SCAN_ORIGIN = -0.5
SCAN_RATIO = 1.25


class LaplaceWorkspace(NamedTuple):
    """The observations, and their densities at the current rate a. All arrays have shape (k,)."""

    x: FloatArray
    spike_densities: FloatArray
    slab_densities: FloatArray
    slab_derivatives: FloatArray
    """The derivatives of the slab's densities with respect to a."""


def compute_density_terms(magnitude: float, rate: float) -> tuple[float, float, float]:
    """Return the terms of the density at |x| = `magnitude` for θ = 0, θ of x's sign, and θ of the other sign.

    The last two omit the factor a/2.
    """
    spike = exp_or_zero(-0.5 * max(magnitude - rate, 0.0) ** 2)
    tail = mills_ratio(abs(magnitude - rate))
    same_sign = SQRT_2PI - spike * tail if magnitude > rate else tail
    opposite_sign = spike * mills_ratio(magnitude + rate)
    return spike, same_sign, opposite_sign


def _compute_min_weight(k: int, rate: float) -> tuple[float, float]:
    """Return the w whose threshold is t = √(2 ln k), from 1/w = 1 + (a/2)[R(a − t) − R(a + t)], and dw/da."""
    t = math.sqrt(2.0 * math.log(k))
    spike, same_sign, opposite_sign = compute_density_terms(t, rate)
    difference = same_sign - opposite_sign
    weight = spike / (spike + 0.5 * rate * difference)
    difference_derivative = (rate - t) * same_sign - (rate + t) * opposite_sign
    reciprocal_derivative = 0.5 * (difference + rate * difference_derivative) / spike
    return weight, -weight * weight * reciprocal_derivative


@no_allocation
def _compute_weight_score(weight: float, workspace: LaplaceWorkspace) -> float:
    """Return w times the derivative of the log likelihood with respect to w."""
    spike = workspace.spike_densities
    slab = workspace.slab_densities
    total = 0.0
    for i in range(spike.size):
        total += (slab[i] - spike[i]) / (spike[i] + weight * (slab[i] - spike[i]))
    return weight * total


_find_weight_root = make_root_finder(_compute_weight_score)


@no_allocation
def _fill_densities(rate: float, workspace: LaplaceWorkspace) -> None:
    """Write the densities and derivatives at this rate to `workspace`."""
    x, spike_densities, slab_densities, slab_derivatives = workspace
    for i in range(x.size):
        magnitude = abs(x[i])
        spike, same_sign, opposite_sign = compute_density_terms(magnitude, rate)
        spike_densities[i] = spike
        slab_densities[i] = 0.5 * rate * (same_sign + opposite_sign)
        sum_derivative = (rate - magnitude) * same_sign + (rate + magnitude) * opposite_sign - 2.0 * spike
        slab_derivatives[i] = 0.5 * (same_sign + opposite_sign + rate * sum_derivative)


@no_allocation
def _fit_weight(rate: float, workspace: LaplaceWorkspace) -> tuple[float, float]:
    """Fill `workspace`, and return the best w at this a and the profile log likelihood's derivative in a."""
    _fill_densities(rate, workspace)
    x, spike, slab, slab_derivatives = workspace
    min_weight, min_weight_derivative = _compute_min_weight(x.size, rate)
    score_at_min = _compute_weight_score(min_weight, workspace)
    score_at_one = _compute_weight_score(1.0, workspace)
    derivative = 0.0
    if score_at_min <= 0.0:  # The lower bound on w is active, and depends on a.
        weight = min_weight
        derivative = score_at_min / min_weight * min_weight_derivative
    elif score_at_one >= 0.0:
        weight = 1.0
    else:
        weight = _find_weight_root(1.0, score_at_one, min_weight, score_at_min, workspace)
    for i in range(x.size):
        derivative += weight * slab_derivatives[i] / (spike[i] + weight * (slab[i] - spike[i]))
    return weight, derivative


@no_allocation
def _compute_rate_score(rate: float, workspace: LaplaceWorkspace) -> float:
    """Return a times the derivative of the profile log likelihood with respect to a."""
    return rate * _fit_weight(rate, workspace)[1]


@no_allocation
def _compute_profile_log_likelihood(rate: float, workspace: LaplaceWorkspace) -> float:
    """Return the log likelihood maximised over w, up to a constant."""
    weight = _fit_weight(rate, workspace)[0]
    x, spike, slab, _ = workspace
    total = 0.0
    for i in range(x.size):
        clipped_magnitude = min(abs(x[i]), rate)
        # The log of φ(x)exp(½max(0, |x| − a)²), by which the densities were divided, up to a constant.
        log_divisor = -clipped_magnitude * (abs(x[i]) - 0.5 * clipped_magnitude)
        total += math.log(spike[i] + weight * (slab[i] - spike[i])) + log_divisor
    return total


_maximize_profile_likelihood = make_maximiser(_compute_profile_log_likelihood, _compute_rate_score)


def fit_laplace_prior(x: FloatArray) -> tuple[float, float]:
    """Return the maximum-likelihood w and a, subject to a posterior-median threshold of at most √(2 ln k)."""
    workspace = LaplaceWorkspace(x, np.empty(x.size), np.empty(x.size), np.empty(x.size))
    rate = _maximize_profile_likelihood(MIN_RATE, MAX_RATE, SCAN_ORIGIN, SCAN_RATIO, workspace)
    weight = _fit_weight(rate, workspace)[0]
    return weight, rate
