"""The expected rank of each θ, and the probability that it is among the largest or smallest.

Both depend on all the posteriors jointly, so they are averages over seeded draws. The units are sorted before
the draws, so the results do not depend on their order, and units with equal posteriors get equal results.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.families import NORMAL
from riskmc.priors.posterior import Mixtures, Posterior, make_blocks
from riskmc.priors.prior import Components, join_components
from riskmc.threads import map_in_threads

SEED = 1
DRAW_VALUE_COUNT = 10**7
"""The number of draws times the number of units, within the limits on the number of draws."""
MAX_DRAW_COUNT = 40_000
MIN_RANK_DRAW_COUNT = 100
BOUNDARY_VALUE_COUNT = 10**6
MIN_BOUNDARY_DRAW_COUNT = 20
"""The same for a probability, which needs only the boundary of the share, which varies little."""
BOUNDARY_EVALUATION_COUNT = 30_000
"""The number of units times the number of bins of that boundary, within the next two limits."""
MIN_BIN_COUNT = 5
MAX_BIN_COUNT = 100
MIN_STABLE_COUNT = 1000
"""The number of units on each side of the boundary from which it varies so little that one bin suffices."""
CHUNK_VALUE_COUNT = 2 * 10**7
"""The number of drawn values that are held in memory at once, unless that is too few draws."""
MIN_CHUNK_DRAW_COUNT = 20
"""Each chunk recomputes the posteriors, so without this floor the time would be quadratic in the units."""
TIE_BREAKING_SPREAD = 1e-11
"""The spread that replaces a point mass, relative to σ or the means. It breaks ties at random."""


def _break_ties(posterior: Posterior) -> Posterior:
    """Return a posterior in which any point mass is a very narrow normal component."""
    prior = posterior.prior
    weights, locations, spreads = prior.components
    if spreads.all() and not prior.null_weight:
        return posterior
    min_spread = TIE_BREAKING_SPREAD * max(np.nanmin(posterior.units.scale), abs(posterior.mean).max())
    mixtures = [Components(weights * (1 - prior.null_weight), locations, np.maximum(spreads, min_spread))]
    if prior.null_weight:  # Only a prior that is centred on 0 ranks units with its point mass.
        mixtures.append(Components(np.array([prior.null_weight]), np.zeros(1), np.array([min_spread])))
    return Posterior(replace(prior, components=join_components(mixtures), null_weight=0), posterior.units)


def _remove_shared_error(posterior: Posterior) -> Posterior:
    """Return the posteriors of counts without the widening for the errors of the fit that all units share.

    A shared error hardly changes the order of the θ, but the draws would treat it as independent. It widens
    the posteriors of small units the most, which near a bound of θ would rank 1 of 1 above 20 of 20.
    """
    prior = posterior.prior
    if prior.family is NORMAL:
        return posterior
    covariance = prior.covariance.copy()
    # The shared error is the part of the intercept's error that is independent of the other coefficients.
    covariance[0, 0] = covariance[0, 1:] @ np.linalg.lstsq(covariance[1:, 1:], covariance[1:, 0])[0]
    return Posterior(replace(prior, covariance=covariance, variance_factor=1), posterior.units)


def _average_draws(
    posterior: Posterior, draw_count: int, sum_chunk: Callable[[Posterior, FloatArray], FloatArray]
) -> FloatArray:
    """Return the mean over draws of a statistic, whose sum over one chunk of draws `sum_chunk` computes."""
    posterior = _remove_shared_error(posterior)
    # Complex numbers sort by both parts.
    moments = posterior.summarize(lambda mixtures: mixtures.compute_mean() + 1j * mixtures.compute_sd())
    order = np.argsort(moments)
    sorted_posterior = _break_ties(Posterior(posterior.prior, posterior.units.select(order)))
    totals = sum(sum_chunk(sorted_posterior, draws) for draws in _draw_chunks(sorted_posterior, draw_count))
    tie_indices = np.r_[0, np.cumsum(np.diff(moments[order]) != 0)]
    averages = np.empty(order.size)
    averages[order] = (np.bincount(tie_indices, totals) / np.bincount(tie_indices))[tie_indices] / draw_count
    return averages


def _draw_chunks(posterior: Posterior, draw_count: int) -> Iterator[FloatArray]:
    """Yield `draw_count` draws of θ in all, as arrays of shape (draws, k)."""
    rng = np.random.default_rng(SEED)
    chunk_size = max(CHUNK_VALUE_COUNT // posterior.units.x.size, MIN_CHUNK_DRAW_COUNT)
    for start in range(0, draw_count, chunk_size):
        yield posterior.draw(min(chunk_size, draw_count - start), rng)


def compute_expected_ranks(posterior: Posterior) -> FloatArray:
    """Return the posterior mean of each θ's rank, where the largest θ has the rank 1."""
    k = posterior.units.x.size

    def sum_part(draws: FloatArray) -> FloatArray:
        descending_ranks = np.broadcast_to(np.arange(k, 0.0, -1), draws.shape)
        return np.bincount(np.argsort(draws, axis=1).ravel(), descending_ranks.ravel())

    def sum_ranks(_: Posterior, draws: FloatArray) -> FloatArray:
        parts = [draws[block] for block in make_blocks(len(draws), k)]
        return np.asarray(sum(map_in_threads(sum_part, parts)))

    draw_count = min(max(DRAW_VALUE_COUNT // k, MIN_RANK_DRAW_COUNT), MAX_DRAW_COUNT)
    return _average_draws(posterior, draw_count, sum_ranks)


def _bin_values(values: FloatArray, bin_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the means of equally frequent bins of n values, and the 0/1 memberships, of shape (bins, n)."""
    bin_count = min(bin_count, values.size)
    bin_indices = values.argsort().argsort() * bin_count // values.size
    memberships = (bin_indices == np.arange(bin_count)[:, None]).astype(float)
    return memberships @ values / memberships.sum(axis=1), memberships


def compute_extreme_probabilities(posterior: Posterior, count: int, *, is_top: bool) -> FloatArray:
    """Return the probability that each θ is among the `count` largest or smallest.

    Given a draw of the other units, that is the probability of θ beyond the `count`-th most extreme of them.

    Args:
        posterior: The posteriors of k units.
        count: The number of units, from 1 to k − 1.
        is_top: True for the largest, and False for the smallest.
    """
    k = posterior.units.x.size
    rank_index = k - count if is_top else count
    min_bin_count = MIN_BIN_COUNT if min(count, k - count) < MIN_STABLE_COUNT else 1
    bin_count = min(max(BOUNDARY_EVALUATION_COUNT // k, min_bin_count), MAX_BIN_COUNT)

    def sum_probabilities(posterior: Posterior, draws: FloatArray) -> FloatArray:
        # The share ends between two order statistics. A unit above them must exceed only the lower one.
        lower, upper = np.partition(draws, (rank_index - 1, rank_index), axis=1)[
            :, [rank_index - 1, rank_index]
        ].T
        lower_points, lower_bins = _bin_values(lower, bin_count)
        upper_points, upper_bins = _bin_values(upper, bin_count)
        # A draw can round to an end of the range of θ, beyond which there is no probability.
        inner_limits = np.nextafter(posterior.prior.family.support, 0.5)
        points = np.clip(np.r_[lower_points, upper_points], *inner_limits)[:, None]

        def sum_block(mixtures: Mixtures, block: slice) -> FloatArray:
            is_above = draws[:, block] >= upper[:, None]
            frequencies = np.r_[lower_bins @ is_above, upper_bins @ ~is_above]
            tails = mixtures.compute_sf(points) if is_top else mixtures.compute_cdf(points)
            return np.asarray((frequencies * tails).sum(axis=0))

        return posterior.map_blocks(sum_block)

    draw_count = min(max(BOUNDARY_VALUE_COUNT // k, MIN_BOUNDARY_DRAW_COUNT), MAX_DRAW_COUNT)
    probabilities = _average_draws(posterior, draw_count, sum_probabilities)
    total = np.sort(probabilities).sum()  # Its rounding must not depend on the order of the units.
    return np.asarray(np.minimum(probabilities * (count / total), 1))
