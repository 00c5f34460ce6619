"""Maximum likelihood for the dispersion of identically distributed negative binomial counts.

The counts are z ~ Poisson(θ), with no exposures, and θ has a gamma prior. The fitted mean is then z̄ and the
likelihood is unimodal, so the global search of `conjugate.gamma` is unnecessary. The prior has shape r and
variance A = z̄²/r, and ψ is the digamma function.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.estimators.solvers.count_statistics import COUNT_TABLE_SIZE, tabulate_frequencies
from riskmc.jit.options import no_allocation
from riskmc.numerics.rising_factorial import digamma_series
from riskmc.numerics.roots import make_root_finder
from riskmc.numerics.vectors import compute_mean, find_magnitude_range, sum_squared_deviations

MIN_DIGAMMA_SERIES_ARGUMENT = 16
"""The smallest y for which `digamma_series`, the series for log y − 1/(2y) − ψ(y), has double precision."""
MAX_LOG_SERIES_ARGUMENT = 0.1
"""The largest |t| for which t − log(1 + t) is computed by a series."""
OVERDISPERSION_TOLERANCE = 1e-12
"""The moment estimate of A/z̄ at or below which the counts are treated as not overdispersed."""
MAX_BRACKETING_STEPS = 100


class CountSample(NamedTuple):
    """The counts z and their statistics."""

    counts: FloatArray
    mean: float
    tail_frequencies: IntArray
    """The values #{z > j} for j = 0, 1, …, or an empty array if any count is too large to tabulate."""


def _compute_digamma_remainder(y: float) -> float:
    """Return log y − 1/(2y) − ψ(y) for any y > 0, by the recurrence ψ(y + 1) = ψ(y) + 1/y if y is small."""
    if y >= MIN_DIGAMMA_SERIES_ARGUMENT:
        return digamma_series(y)
    step_count = MIN_DIGAMMA_SERIES_ARGUMENT
    total = digamma_series(y + step_count) - math.log1p(step_count / y) + 0.5 / (y + step_count) - 0.5 / y
    for j in range(step_count):
        total += 1.0 / (y + j)
    return total


def _compute_log1p_remainder(t: float, one_plus_t: float) -> float:
    """Return t − log(1 + t), accurately near t = 0 and, by using `one_plus_t`, near t = −1."""
    if abs(t) > MAX_LOG_SERIES_ARGUMENT:
        return t - math.log(one_plus_t)
    u = t / (2.0 + t)  # Then log(1 + t) = 2 artanh u.
    s = u * u
    return u * (t - 2.0 * s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s / 13))))))


@no_allocation
def _compute_shape_score(shape: float, sample: CountSample) -> float:
    """Return the score Σ[ψ(z + r) − ψ(r) − log(1 + z̄/r)], with its terms of order 1/r cancelled exactly."""
    z, mean, tail_frequencies = sample
    total = 0.0
    if tail_frequencies.size > 0:
        for j in range(tail_frequencies.size):
            total += j * tail_frequencies[j] / (shape + j)
        return z.size * _compute_log1p_remainder(mean / shape, 1.0 + mean / shape) - total / shape
    shape_remainder = _compute_digamma_remainder(shape)
    for i in range(z.size):
        total -= _compute_log1p_remainder((z[i] - mean) / (shape + mean), (shape + z[i]) / (shape + mean))
        if z[i] > 0.0:
            remainder_difference = shape_remainder - _compute_digamma_remainder(shape + z[i])
            total += 0.5 * z[i] / (shape * (shape + z[i])) + remainder_difference
    return total


@no_allocation
def _compute_variance_score(variance: float, sample: CountSample) -> float:
    """Return the score for the prior variance A, scaled to be nearly linear."""
    shape = sample.mean * sample.mean / variance
    return -_compute_shape_score(shape, sample) * (shape + sample.mean) ** 2


_find_variance_root = make_root_finder(_compute_variance_score)


def fit_negative_binomial(counts: FloatArray) -> tuple[float, float]:
    """Return the gamma prior's variance A, which is 0 unless `counts` are overdispersed, and its mean z̄."""
    mean = compute_mean(counts)
    max_count = find_magnitude_range(counts)[1]
    variance = sum_squared_deviations(counts, mean) / counts.size - mean  # The moment estimate of A.
    if not variance > OVERDISPERSION_TOLERANCE * mean:
        return 0.0, mean

    if max_count < COUNT_TABLE_SIZE:
        tail_frequencies = tabulate_frequencies(counts, max_count)[1:]
    else:
        tail_frequencies = np.empty(0, np.int64)
    for j in range(tail_frequencies.size - 2, -1, -1):
        tail_frequencies[j] += tail_frequencies[j + 1]
    sample = CountSample(counts, mean, tail_frequencies)

    # The score has one root. Double or halve the moment estimate until the root is bracketed.
    previous_variance = variance
    previous_score = 0.0
    for _ in range(MAX_BRACKETING_STEPS):
        score = _compute_variance_score(variance, sample)
        if score * previous_score < 0.0:
            return _find_variance_root(previous_variance, previous_score, variance, score, sample), mean
        if score == 0.0:
            break
        previous_variance = variance
        previous_score = score
        variance *= 2.0 if score > 0.0 else 0.5
    return variance, mean
