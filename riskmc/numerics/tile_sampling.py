"""Vectorised samplers that draw for many consecutive replicates at once, one in each SIMD *lane*.

A *tile* is an array whose last axis is the lanes. A draw's *address* is its arguments of `generate_bits`:
the seed, the replicate, the `position` (index within the replicate) and the `purpose` (kind of draw).
Generating the bits and transforming them are separate loops, which is faster than one combined loop.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.numba_internals.interleaving import interleave_loops
from riskmc.numerics import REJECTED_DRAW
from riskmc.numerics.count_tables import NO_TABLE, CountTables, find_search_start, search_count
from riskmc.numerics.elementary import exp
from riskmc.numerics.normal import compute_direction, compute_radius, polar_to_cartesian
from riskmc.numerics.philox import PURPOSE_COUNT, PURPOSE_NOISE, RETRY_STRIDE, bits_to_uniform, generate_bits
from riskmc.numerics.poisson import (
    MIN_REJECTION_MEAN,
    SEARCH_STEPS_PER_PASS,
    advance_sequential_search,
    is_search_active,
    try_ptrs,
)
from riskmc.numerics.vectors import allocate_aligned

BLOCK_SIZE = 8
"""The number of coordinates that are processed at a time, so that their tile stays in the L1 cache."""
SIMD_WIDTH = 8
"""The multiple to which the lanes of a rejection attempt are padded, so that they fill whole vectors."""


class RngWorkspace(NamedTuple):
    """The working memory of the samplers, for tiles of up to `width` lanes."""

    bits: NDArray[np.uint64]
    """Two random words for each lane, of shape (2, width)."""
    half_words: NDArray[np.uint32]
    """A view of `bits`, of shape (2, 2·width), with the low and then the high half of each word."""
    polar: NDArray[np.float32]
    """The radius, cosine and sine of the Box-Muller transform, of shape (3, width)."""
    residuals: FloatArray
    """Each uniform minus P(Z < count) in sequential search. Rejection sampling reuses the array."""
    probabilities: FloatArray
    """Each P(Z = count) in sequential search."""
    source_lanes: IntArray
    """The original lane of each pending draw, as rejection sampling moves these to the front."""


def allocate_rng_workspace(width: int) -> RngWorkspace:
    """Return a workspace for tiles of up to `width` lanes."""
    bits = allocate_aligned((2, width), np.uint64)
    polar = allocate_aligned((3, width), np.float32)
    residuals, probabilities = allocate_aligned((2, width))
    source_lanes = allocate_aligned((width,), np.int64)
    return RngWorkspace(bits, bits.view(np.uint32), polar, residuals, probabilities, source_lanes)


@interleave_loops
def draw_bits(
    bits: NDArray[np.uint64], seed: int, first_replicate: int, lane_count: int, position: int, purpose: int
) -> None:
    """Compute `generate_bits` for consecutive replicates.

    Args:
        bits: The output, of shape (2, width).
        seed, first_replicate, position, purpose: The address of the draw in lane 0.
        lane_count: The number of replicates.
    """
    for lane in range(lane_count):
        bits[0, lane], bits[1, lane] = generate_bits(seed, first_replicate + lane, position, purpose)


@interleave_loops
def transform_bits_to_normals(
    workspace: RngWorkspace, word_index: int, first_out: FloatArray, second_out: FloatArray, lane_count: int
) -> None:
    """Compute `normal.box_muller` of each word in `workspace.bits[word_index]`.

    Args:
        workspace: The workspace that holds the words.
        word_index: 0 or 1.
        first_out, second_out: The outputs for the two variates of each lane, each of shape (width,).
        lane_count: The number of lanes.
    """
    half_words = workspace.half_words[word_index]
    radii = workspace.polar[0]
    cosines = workspace.polar[1]
    sines = workspace.polar[2]
    for lane in range(lane_count):  # This loop has no float64, so each vector holds twice as many lanes.
        low_bits = half_words[np.uint64(2 * lane)]
        high_bits = half_words[np.uint64(2 * lane + 1)]
        radii[lane] = compute_radius(high_bits, low_bits)
        cosines[lane], sines[lane] = compute_direction(low_bits)
    for lane in range(lane_count):
        first_out[lane], second_out[lane] = polar_to_cartesian(radii[lane], cosines[lane], sines[lane])


def draw_normals(
    out: FloatArray,
    workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    lane_count: int,
    start: int,
    stop: int,
) -> None:
    """Draw N(0, 1) variates for a range of coordinates. Each Philox counter gives four.

    Args:
        out: The output, of shape (stop − start rounded up to even, width).
        workspace: The working memory.
        seed, first_replicate: The address of lane 0.
        lane_count: The number of replicates.
        start, stop: The half-open range of coordinates. `start` is a multiple of 4.
    """
    for row in range(0, stop - start, 2):
        position, word_index = divmod((start + row) // 2, 2)
        if word_index == 0:
            draw_bits(workspace.bits, seed, first_replicate, lane_count, position, PURPOSE_NOISE)
        transform_bits_to_normals(workspace, word_index, out[row], out[row + 1], lane_count)


def draw_uniforms(
    out: FloatArray,
    bits: NDArray[np.uint64],
    seed: int,
    first_replicate: int,
    lane_count: int,
    start: int,
    stop: int,
) -> None:
    """Draw uniform variates for a range of coordinates. Each Philox counter gives two.

    Args:
        out: The output, of shape (stop − start, width).
        bits: Working memory, of shape (2, width).
        seed, first_replicate: The address of lane 0.
        lane_count: The number of replicates.
        start, stop: The half-open range of coordinates. `start` is even.
    """
    for row in range(stop - start):
        position, word_index = divmod(start + row, 2)
        if word_index == 0:
            draw_bits(bits, seed, first_replicate, lane_count, position, PURPOSE_COUNT)
        for lane in range(lane_count):
            out[row, lane] = bits_to_uniform(bits[word_index, lane])


def _draw_counts_by_search(
    counts: FloatArray, means: FloatArray, uniforms: FloatArray, workspace: RngWorkspace, lane_count: int
) -> None:
    """Invert the Poisson CDF by sequential search where the mean is small. Mark other lanes REJECTED_DRAW."""
    residuals = workspace.residuals
    probabilities = workspace.probabilities
    for lane in range(lane_count):
        counts[lane] = 0.0 if means[lane] < MIN_REJECTION_MEAN else REJECTED_DRAW
        residuals[lane] = uniforms[lane]
    for lane in range(lane_count):
        probabilities[lane] = exp(-means[lane]) * (means[lane] < MIN_REJECTION_MEAN)
    first_step = 1
    active_count = lane_count
    while active_count:
        active_count = 0
        for lane in range(lane_count):
            count = counts[lane]
            residual = residuals[lane]
            probability = probabilities[lane]
            for offset in range(SEARCH_STEPS_PER_PASS):
                count, residual, probability = advance_sequential_search(
                    count, residual, probability, means[lane] * (1.0 / (first_step + offset))
                )
            counts[lane] = count
            residuals[lane] = residual
            probabilities[lane] = probability
            active_count += is_search_active(residual, probability)
        first_step += SEARCH_STEPS_PER_PASS


def _draw_counts_by_rejection(
    counts: FloatArray,
    means: FloatArray,
    workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    lane_count: int,
    position: int,
) -> None:
    """Run Hörmann's PTRS sampler on the lanes marked REJECTED_DRAW, compacted to fill SIMD vectors."""
    bits = workspace.bits
    compacted = workspace.residuals  # Each entry is a mean before an attempt, and a count after it.
    source_lanes = workspace.source_lanes
    pending_count = 0
    purpose = PURPOSE_COUNT
    for lane in range(lane_count):
        source_lanes[np.uint64(pending_count)] = lane
        compacted[np.uint64(pending_count)] = means[lane]
        pending_count += counts[lane] < 0.0
    while pending_count:
        padded_count = min((pending_count + (SIMD_WIDTH - 1)) // SIMD_WIDTH * SIMD_WIDTH, compacted.size)
        purpose += RETRY_STRIDE
        for i in range(pending_count, padded_count):
            compacted[i] = MIN_REJECTION_MEAN
        for i in range(padded_count):
            bits[0, i], bits[1, i] = generate_bits(seed, first_replicate + source_lanes[i], position, purpose)
        for i in range(padded_count):
            compacted[i] = try_ptrs(compacted[i], bits[0, i], bits[1, i])
        attempted_count = pending_count
        pending_count = 0
        for i in range(attempted_count):
            source_lane = np.uint64(source_lanes[i])
            count = compacted[i]
            mean = means[source_lane]
            free_index = np.uint64(pending_count)
            counts[source_lane] = count
            source_lanes[free_index] = source_lane
            compacted[free_index] = mean
            pending_count += count < 0.0


def draw_counts(
    counts: FloatArray,
    means: FloatArray,
    uniforms: FloatArray,
    tables: CountTables,
    table_offset: int,
    workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    lane_count: int,
    position: int,
) -> None:
    """Draw one coordinate's count in each lane, from a CDF table or else as `poisson.draw_poisson` does.

    Args:
        counts: The output, of shape (width,).
        means: The Poisson means, of shape (width,). They are not read if there is a table.
        uniforms: The coordinate's variates from `draw_uniforms`, of shape (width,).
        tables: The concatenated CDF tables of all coordinates.
        table_offset: The offset of this coordinate's table, or NO_TABLE.
        workspace: The working memory.
        seed, first_replicate, position: The address of the draw in lane 0.
        lane_count: The number of replicates.
    """
    if table_offset != NO_TABLE:
        cdf = tables.cdf
        guide = tables.guide
        min_count = cdf[table_offset]
        entry_count = cdf[table_offset + 1]
        indices = workspace.source_lanes
        for lane in range(lane_count):  # This loop has no branch, so its cache misses overlap.
            indices[lane] = find_search_start(cdf, guide, table_offset, entry_count, uniforms[lane])
        for lane in range(lane_count):
            counts[lane] = search_count(cdf, table_offset, min_count, indices[lane], uniforms[lane])
        return
    large_mean_count = 0
    for lane in range(lane_count):
        counts[lane] = REJECTED_DRAW
        large_mean_count += means[lane] >= MIN_REJECTION_MEAN
    if large_mean_count < lane_count:
        _draw_counts_by_search(counts, means, uniforms, workspace, lane_count)
    if large_mean_count:
        _draw_counts_by_rejection(counts, means, workspace, seed, first_replicate, lane_count, position)
