"""The steps that both SIMD paths share: from a variant's sufficient statistics to its sums by group.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A *lane* is one of the
`tile_width` replicates that are processed at once. A *series* has one sum per *group* of replicates.
A *chunk* is the smallest range of replicates that a worker takes. An estimator's *excess* is its loss minus
that of X itself. For a *φ estimator*, (1 − φ(s)/s)X, it is a quadratic in φ with two *loss coefficients*.
"""

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.numba_internals.interleaving import interleave_loops
from riskmc.jit.options import no_inline
from riskmc.kernels.simd.bindings import IS_POISSON
from riskmc.kernels.simd.excess import compute_loss_coefficients
from riskmc.kernels.simd.importance_sampling import (
    compute_log_likelihood_ratio,
    compute_proposal_draw,
)
from riskmc.kernels.simd.layout import (
    IMPORTANCE_WEIGHT,
    LIKELIHOOD_RATIO_SUM,
    LINEAR_COEFFICIENT,
    NOISE_CONTROL,
    QUADRATIC_COEFFICIENT,
    KernelInputs,
    VariantRecord,
    load_statistics,
    store_loss_coefficients,
)
from riskmc.kernels.simd.tile_functions import call_phi_tile
from riskmc.models.base import NOISE_TERM, TOTAL_WEIGHT
from riskmc.models.counts import compute_increment_weight
from riskmc.models.normal import compute_pole_weight
from riskmc.numerics.philox import PURPOSE_IMPORTANCE_SAMPLING
from riskmc.numerics.tile_sampling import draw_bits
from riskmc.numerics.vectors import add_unordered

MIN_VECTORIZED_LOG2_GROUP_SIZE = 3
"""Groups of 2**3 or more replicates are summed by a vectorised reduction, and smaller ones lane by lane."""


@no_inline
def draw_proposals(
    proposal_draws: FloatArray,
    bits: NDArray[np.uint64],
    seed: int,
    first_replicate: int,
    lane_count: int,
    candidate_count: int,
) -> None:
    """Evaluate `compute_proposal_draw` for each lane.

    Args:
        proposal_draws: The output, shape (tile_width,).
        bits: A buffer for random bits, shape (2, tile_width).
        seed: The seed of the study.
        first_replicate: The replicate index of lane 0.
        lane_count: The number of lanes in use.
        candidate_count: The number of Poisson counts that importance sampling may increment.
    """
    draw_bits(bits, seed, first_replicate, lane_count, 0, PURPOSE_IMPORTANCE_SAMPLING)
    for lane in range(lane_count):
        proposal_draws[lane] = compute_proposal_draw(bits[0, lane], bits[1, lane], candidate_count)


@interleave_loops
def _fill_pole_weights(
    state: FloatArray, lane_count: int, is_centred: bool, dimension: int, pole_constant: float
) -> None:
    """Write each lane's importance weight for normal data."""
    weights = state[IMPORTANCE_WEIGHT]
    # Two short loops keep more lanes in the processor's pipeline than one long loop.
    for lane in range(lane_count):
        weights[lane] = compute_log_likelihood_ratio(
            load_statistics(state, lane), is_centred, dimension, pole_constant
        )
    for lane in range(lane_count):
        weights[lane] = compute_pole_weight(weights[lane])


@no_inline
def fill_weights_and_coefficients(
    variant: VariantRecord, state: FloatArray, lane_count: int, candidate_count: int
) -> None:
    """Write each lane's importance weight and loss coefficients to `state`.

    Args:
        variant: The sampling variant. Without importance sampling, every weight is 1.
        state: Its state, with the sufficient statistics complete. Shape (STATE_SIZE, tile_width).
        lane_count: The number of lanes in use.
        candidate_count: The number of Poisson counts that importance sampling may increment.
    """
    is_centred = variant.is_centred
    dimension = variant.dimension
    if not variant.is_importance_sampled:
        for lane in range(lane_count):
            state[IMPORTANCE_WEIGHT, lane] = 1.0
    elif IS_POISSON:
        for lane in range(lane_count):
            state[IMPORTANCE_WEIGHT, lane] = compute_increment_weight(
                state[LIKELIHOOD_RATIO_SUM, lane], candidate_count
            )
    else:
        _fill_pole_weights(state, lane_count, is_centred, dimension, variant.pole_constant)
    for lane in range(lane_count):
        coefficients = compute_loss_coefficients(
            load_statistics(state, lane), is_centred, dimension, state[IMPORTANCE_WEIGHT, lane]
        )
        store_loss_coefficients(state, lane, coefficients)


@no_inline
def _add_to_groups(
    values: FloatArray, lane_count: int, series: FloatArray, tile_start: int, log2_group_size: int
) -> None:
    """Add each lane's value to its group in `series`. Lane 0 is replicate `tile_start` of the chunk."""
    group_size = 1 << log2_group_size
    first_group = tile_start >> log2_group_size
    if log2_group_size < MIN_VECTORIZED_LOG2_GROUP_SIZE:
        for lane in range(lane_count):
            series[np.uint64(first_group + (lane >> log2_group_size))] += values[lane]
        return
    for group in range((lane_count + group_size - 1) >> log2_group_size):
        group_values = values[group * group_size : min((group + 1) * group_size, lane_count)]
        total = 0.0
        for lane in range(group_values.size):
            total = add_unordered(total, group_values[lane])
        series[first_group + group] += total


@no_inline
def add_weighted_to_groups(
    values: FloatArray,
    variant: VariantRecord,
    state: FloatArray,
    lane_count: int,
    series: FloatArray,
    tile_start: int,
    log2_group_size: int,
) -> None:
    """Multiply each lane's value by its importance weight, in place, and add it to its group.

    Args:
        values: Shape (tile_width,).
        variant, state: The variant, and its state of shape (STATE_SIZE, tile_width).
        lane_count: The number of lanes in use.
        series: The accumulator, shape (group_count,).
        tile_start: The index of lane 0 among the replicates of the chunk.
        log2_group_size: The base-2 logarithm of the number of replicates in a group.
    """
    if variant.is_importance_sampled:
        for lane in range(lane_count):
            values[lane] *= state[IMPORTANCE_WEIGHT, lane]
    _add_to_groups(values, lane_count, series, tile_start, log2_group_size)


def _sum_coefficients(state: FloatArray, lane_count: int, summed_state: FloatArray) -> None:
    """Write the loss coefficients, summed over the lanes, to `summed_state`: a state with a single lane."""
    quadratic = 0.0
    linear = 0.0
    for lane in range(lane_count):
        quadratic = add_unordered(quadratic, state[QUADRATIC_COEFFICIENT, lane])
        linear = add_unordered(linear, state[LINEAR_COEFFICIENT, lane])
    summed_state[QUADRATIC_COEFFICIENT] = quadratic
    summed_state[LINEAR_COEFFICIENT] = linear


@no_inline
def score_phi_rows(
    inputs: KernelInputs,
    variant: VariantRecord,
    state: FloatArray,
    lane_buffer: FloatArray,
    lane_count: int,
    sums: FloatArray,
    tile_start: int,
    log2_group_size: int,
) -> None:
    """Add the excess to the series of each φ estimator that is scored from sufficient statistics.

    Args:
        inputs: The source of the rows and their parameter values.
        lane_buffer: Temporary storage, shape (tile_width,).
        sums: The accumulator, shape (series_count, group_count).
        variant, state, lane_count, tile_start, log2_group_size: See `add_weighted_to_groups`.
    """
    rows = inputs.rows
    parameters = inputs.parameters
    k = inputs.k
    is_single_group = lane_count <= 1 << log2_group_size
    has_summed_state = False
    for row_index in range(variant.first_row, variant.end_row):
        row = rows[row_index]
        if row.is_rule:  # A rule is scored elsewhere, coordinate by coordinate.
            continue
        address = row.function_address
        row_parameters = parameters[row.estimator_index]
        if is_single_group and row.has_constant_phi:
            # The excess is linear in the coefficients, so their sums give its sum, for any number of rows.
            if not has_summed_state:
                _sum_coefficients(state, lane_count, lane_buffer)
                has_summed_state = True
            total = call_phi_tile(address, (lane_buffer, row_parameters, lane_buffer, 1, 1, k, True))
        else:
            sizes = (state.shape[1], lane_count, k)
            total = call_phi_tile(address, (state, row_parameters, lane_buffer, *sizes, is_single_group))
        if is_single_group:
            sums[row_index, tile_start >> log2_group_size] += total
        else:
            _add_to_groups(lane_buffer, lane_count, sums[row_index], tile_start, log2_group_size)


def add_control_variates(
    variant: VariantRecord,
    state: FloatArray,
    lane_count: int,
    control_sums: FloatArray,
    tile_start: int,
    log2_group_size: int,
) -> None:
    """Add to their series two control variates: the model's NOISE_TERM, and the importance weight if any.

    Call this after `score_phi_rows`, because it weights `state[NOISE_CONTROL]` in place.

    Args:
        control_sums: The series from the variant's first control variate on, shape (any, group_count).
        variant, state, lane_count, tile_start, log2_group_size: See `add_weighted_to_groups`.
    """
    add_weighted_to_groups(
        state[NOISE_CONTROL],
        variant,
        state,
        lane_count,
        control_sums[NOISE_TERM],
        tile_start,
        log2_group_size,
    )
    if variant.is_importance_sampled:
        _add_to_groups(
            state[IMPORTANCE_WEIGHT], lane_count, control_sums[TOTAL_WEIGHT], tile_start, log2_group_size
        )
