"""Binomial variates, exact for any probability and up to 1e12 trials.

The sampler counts the rarer outcome. If its mean is below MIN_REJECTION_MEAN, it uses inversion by sequential
search (BINV). Otherwise it uses the transformed rejection of algorithm BTRS (Hörmann 1993), without its
squeeze (fast acceptance test). Each method's draws are queued, one per *lane*, so that its loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.entry_points import entry_point
from riskmc.jit.options import no_inline
from riskmc.numerics import REJECTED_DRAW
from riskmc.numerics.elementary import Word, exp, log, log_ratio
from riskmc.numerics.philox import PURPOSE_COUNT, RETRY_STRIDE, bits_to_uniform, generate_bits
from riskmc.numerics.poisson import (
    MIN_REJECTION_MEAN,
    SEARCH_STEPS_PER_PASS,
    advance_sequential_search,
    is_search_active,
)
from riskmc.numerics.vectors import allocate_aligned, broadcast_row_index

QUEUE_CAPACITY = 256


class DrawQueue(NamedTuple):
    """The draws in progress. The last axis of each array has QUEUE_CAPACITY lanes, one for each draw."""

    output_indices: NDArray[np.uint64]
    """The index of each draw in the flat output array."""
    replicate_offsets: NDArray[np.uint64]
    """The replicate of each draw, counted from the first one requested."""
    attempts: NDArray[np.uint64]
    """The number of each draw's rejected attempts so far."""
    trials: FloatArray
    probabilities: FloatArray
    """The probability of the rarer outcome."""
    counts: FloatArray
    """The variate from the latest attempt, or REJECTED_DRAW, which is negative."""
    scratch: FloatArray
    """Two rows of working memory."""
    bits: NDArray[np.uint64]
    """Two rows of random words."""


def allocate_queue() -> DrawQueue:
    """Return an empty queue."""
    output_indices, replicate_offsets, attempts = allocate_aligned((3, QUEUE_CAPACITY), np.uint64)
    floats = allocate_aligned((5, QUEUE_CAPACITY))
    return DrawQueue(
        output_indices=output_indices,
        replicate_offsets=replicate_offsets,
        attempts=attempts,
        trials=floats[0],
        probabilities=floats[1],
        counts=floats[2],
        scratch=floats[3:],
        bits=allocate_aligned((2, QUEUE_CAPACITY), np.uint64),
    )


def _compute_stirling_error(count: float) -> float:
    """Return log count! − [(count + ½)log(count + 1) − (count + 1) + ½log 2π], to within 1e-9."""
    reciprocal = 1.0 / (count + 1.0)
    t = reciprocal * reciprocal
    error = reciprocal * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t * (1 / 1188)))))
    error = 0.0276779256849983 if count == 2.0 else error
    error = 0.0413406959554093 if count == 1.0 else error
    return 0.0810614667953273 if count == 0.0 else error


def _compute_log_factorial_remainder(count: float, mode: float) -> float:
    """Return log(count!/mode!) − (count − mode)(log(mode + 1) − 1), in which no large terms cancel."""
    leading_term = (count + 0.5) * log_ratio(count - mode, mode + 1.0)
    return leading_term + _compute_stirling_error(count) - _compute_stirling_error(mode)


def _propose_btrs(n: float, p: float, u_bits: Word, v_bits: Word) -> tuple[float, float]:
    """Return a proposed count and its acceptance threshold log(vα/(a/us² + b)), in Hörmann's symbols."""
    sd = math.sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * sd
    a = -0.0873 + 0.0248 * b + 0.01 * p
    u = bits_to_uniform(u_bits) - 0.5
    us_reciprocal = 1.0 / (0.5 - abs(u))
    count: float = np.floor((2.0 * a * us_reciprocal + b) * u + n * p + 0.5)
    numerator = bits_to_uniform(v_bits) * (2.83 * b + 5.1) * sd  # α = (2.83 + 5.1/b)·sd
    return count, log(numerator / (b * (a * us_reciprocal * us_reciprocal + b)))


@no_inline
def _try_btrs(queue: DrawQueue, queue_size: int) -> None:
    """Make one attempt for each draw, accepting it if log(P(count)/P(mode)) is at least its threshold."""
    counts = queue.counts
    thresholds = queue.scratch[0]
    modes = queue.scratch[1]
    trials = queue.trials
    probabilities = queue.probabilities
    for lane in range(queue_size):
        counts[lane], thresholds[lane] = _propose_btrs(
            trials[lane], probabilities[lane], queue.bits[0, lane], queue.bits[1, lane]
        )
    # The next three loops each subtract one term of log(P(count)/P(mode)) from the threshold.
    for lane in range(queue_size):
        n = trials[lane]
        p = probabilities[lane]
        mode = np.floor((n + 1.0) * p)
        modes[lane] = mode
        thresholds[lane] -= (counts[lane] - mode) * log(p * (n - mode + 1.0) / ((1.0 - p) * (mode + 1.0)))
    for lane in range(queue_size):
        thresholds[lane] += _compute_log_factorial_remainder(counts[lane], modes[lane])
    for lane in range(queue_size):
        count = counts[lane]
        n = trials[lane]
        is_accepted = thresholds[lane] + _compute_log_factorial_remainder(n - count, n - modes[lane]) <= 0.0
        counts[lane] = count if is_accepted & (count >= 0.0) & (count <= n) else REJECTED_DRAW


@no_inline
def _invert_by_search(queue: DrawQueue, queue_size: int) -> None:
    """Complete every draw by sequential search, overwriting `queue.probabilities` with the odds."""
    counts = queue.counts
    residuals = queue.scratch[0]
    pmf_values = queue.scratch[1]
    trials = queue.trials
    odds = queue.probabilities
    for lane in range(queue_size):
        residuals[lane] = bits_to_uniform(queue.bits[0, lane])
        counts[lane] = 0.0
        pmf_values[lane] = exp(trials[lane] * log_ratio(-odds[lane], 1.0))  # (1 − p)ⁿ
        odds[lane] /= 1.0 - odds[lane]
    first_step = 1
    active_count = queue_size
    while active_count:
        active_count = 0
        for lane in range(queue_size):
            n = trials[lane]
            count = counts[lane]
            residual = residuals[lane]
            pmf_value = pmf_values[lane]
            for offset in range(SEARCH_STEPS_PER_PASS):
                step = first_step + offset
                ratio = (n - (step - 1)) * odds[lane] * (1.0 / step)
                count, residual, pmf_value = advance_sequential_search(count, residual, pmf_value, ratio)
            counts[lane] = min(count, n)
            residuals[lane] = residual
            pmf_values[lane] = pmf_value
            active_count += is_search_active(residual, pmf_value)
        first_step += SEARCH_STEPS_PER_PASS


@no_inline
def _enqueue_draws(
    queue: DrawQueue,
    queue_size: int,
    output_index: int,
    output_size: int,
    probabilities: FloatArray,
    trials: FloatArray,
    uses_rejection: bool,
) -> tuple[int, int]:
    """Enqueue the draws for one method from `output_index` on, and return the new size and output index."""
    k = probabilities.shape[1]
    lane = np.uint64(queue_size)
    row, start = divmod(output_index, k)
    while row * k + start < output_size and lane < QUEUE_CAPACITY:
        row_probabilities = probabilities[broadcast_row_index(probabilities, row)]
        row_trials = trials[broadcast_row_index(trials, row)]
        stop = min(k, start + QUEUE_CAPACITY - np.int64(lane))
        for i in range(np.uint64(start), np.uint64(stop)):
            # To avoid a branch, each draw is written, and the lane advances only if the method matches.
            p = min(row_probabilities[i], 1.0 - row_probabilities[i])
            queue.output_indices[lane] = np.uint64(row * k) + i
            queue.replicate_offsets[lane] = row
            queue.trials[lane] = row_trials[i]
            queue.probabilities[lane] = p
            lane += np.uint64((row_trials[i] * p >= MIN_REJECTION_MEAN) == uses_rejection)
        if stop == k:
            row += 1
            start = 0
        else:
            start = stop
    for new_lane in range(queue_size, np.int64(lane)):
        queue.attempts[new_lane] = 0
    return int(np.int64(lane)), row * k + start


@no_inline
def _generate_queue_bits(queue: DrawQueue, queue_size: int, seed: int, first_replicate: int, k: int) -> None:
    """Generate the two random words for the current attempt of each draw."""
    output_indices = queue.output_indices
    replicate_offsets = queue.replicate_offsets
    attempts = queue.attempts
    u_bits = queue.bits[0]
    v_bits = queue.bits[1]
    for lane in range(queue_size):
        coordinate = output_indices[lane] - replicate_offsets[lane] * np.uint64(k)
        # PURPOSE_COUNT selects the random stream for count data, and each retry gets a separate stream.
        purpose = np.uint64(PURPOSE_COUNT) + np.uint64(RETRY_STRIDE) * attempts[lane]
        replicate = np.uint64(first_replicate) + replicate_offsets[lane]
        u_bits[lane], v_bits[lane] = generate_bits(seed, replicate, coordinate, purpose)


@no_inline
def _dequeue_accepted(queue: DrawQueue, queue_size: int, out: FloatArray) -> int:
    """Write the counts to `out`, keep the rejected draws for another attempt, and return their number."""
    rejected_count = 0
    for lane in range(queue_size):
        out[queue.output_indices[lane]] = queue.counts[lane]
    for lane in range(queue_size):
        if queue.counts[lane] < 0.0:
            queue.output_indices[rejected_count] = queue.output_indices[lane]
            queue.replicate_offsets[rejected_count] = queue.replicate_offsets[lane]
            queue.trials[rejected_count] = queue.trials[lane]
            queue.probabilities[rejected_count] = queue.probabilities[lane]
            queue.attempts[rejected_count] = queue.attempts[lane] + np.uint64(1)
            rejected_count += 1
    return rejected_count


@entry_point
def fill_binomial(
    out: FloatArray,
    probabilities: FloatArray,
    trials: FloatArray,
    queue: DrawQueue,
    seed: int,
    first_replicate: int,
) -> None:
    """Fill `out` with k binomial variates for each of some consecutive replicates.

    Args:
        out: The flat output, of shape (replicate_count·k,).
        probabilities: The probabilities of success, of shape (replicate_count, k) or (1, k).
        trials: The numbers of trials, of shape (replicate_count, k) or (1, k).
        queue: Working memory from `allocate_queue`.
        seed, first_replicate: The study's seed, and the index of the replicate at the start of `out`.
    """
    k = probabilities.shape[1]
    for uses_rejection in (False, True):
        output_index = 0
        queue_size = 0
        while output_index < out.size or queue_size:
            queue_size, output_index = _enqueue_draws(
                queue, queue_size, output_index, out.size, probabilities, trials, uses_rejection
            )
            _generate_queue_bits(queue, queue_size, seed, first_replicate, k)
            if uses_rejection:
                _try_btrs(queue, queue_size)
            else:
                _invert_by_search(queue, queue_size)
            queue_size = _dequeue_accepted(queue, queue_size, out)
    # Convert the counts of the rarer outcome to counts of successes.
    for row in range(out.size // k):
        counts = out[row * k :]
        row_probabilities = probabilities[broadcast_row_index(probabilities, row)]
        row_trials = trials[broadcast_row_index(trials, row)]
        for i in range(k):
            counts[i] = row_trials[i] - counts[i] if row_probabilities[i] > 0.5 else counts[i]
