"""Tile functions, which apply one estimator to a tile of `tile_width` replicates, each called a *lane*.

Kernels call them by address, so a new combination of estimators does not recompile a kernel. Every array
argument arrives as a pointer to contiguous floats. The *excess* is the estimator's loss minus the ordinary
loss. A *φ estimator* is (1 − φ(s)/s)X for a scalar statistic s, and a *rule* estimates one coordinate at a
time. A sampling *variant* is one θ with a method of sampling, and its `state` holds each lane's statistics.
"""

from functools import lru_cache

from numba import carray

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Estimator
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.jit.function_pointers import FunctionPointer, Pointer, make_indirect_call
from riskmc.jit.linker import compile_function_pointer
from riskmc.kernels.simd.bindings import IS_POISSON, get_estimator_bindings
from riskmc.kernels.simd.excess import compute_phi_excess, compute_rule_excess
from riskmc.kernels.simd.layout import (
    COORDINATE_COLUMN_COUNT,
    IMPORTANCE_WEIGHT,
    LINEAR_COEFFICIENT,
    LOSS_WEIGHT,
    NOISE_CONTROL,
    NOISE_PARALLEL,
    PHI_ARGUMENT,
    QUADRATIC_COEFFICIENT,
    SIGMA,
    STATE_SIZE,
    UNIT_DIRECTION,
    UNROLL_FACTOR,
    UNWEIGHTED_SQUARES,
    load_statistics,
)
from riskmc.numerics.vectors import add_unordered


def _compute_lane_excess(state: FloatArray, lane: int, k: int, parameters: Pointer) -> float:
    """Return one lane's importance-weighted excess for a φ estimator."""
    coefficients = (
        state[PHI_ARGUMENT, lane],
        state[NOISE_CONTROL, lane],
        state[QUADRATIC_COEFFICIENT, lane],
        state[LINEAR_COEFFICIENT, lane],
    )
    return compute_phi_excess(
        coefficients, state[NOISE_PARALLEL, lane], state[IMPORTANCE_WEIGHT, lane], float(k), parameters
    )


def score_phi_tile(
    state_pointer: Pointer,
    parameters: Pointer,
    excess: Pointer,
    tile_width: int,
    lane_count: int,
    k: int,
    should_sum: int,
) -> float:
    """Compute the importance-weighted excess of a φ estimator in each lane, as a quadratic in φ.

    Args:
        state_pointer: The variant's state, shape (STATE_SIZE, tile_width).
        parameters: The estimator's parameter values, shape (parameter_count,).
        excess: The output, shape (tile_width,). It is written only if `should_sum` is 0.
        tile_width, lane_count: The number of lanes, and the number that are in use.
        k: The number of coordinates.
        should_sum: 1 to return the sum over the lanes instead of writing each value.

    Returns:
        The sum if `should_sum` is 1, and otherwise 0.
    """
    state = carray(state_pointer, (STATE_SIZE, tile_width))
    total = 0.0
    if should_sum:
        for lane in range(lane_count):
            total = add_unordered(total, _compute_lane_excess(state, lane, k, parameters))
    else:
        for lane in range(lane_count):
            excess[lane] = _compute_lane_excess(state, lane, k, parameters)
    return total


def score_rule_tile(
    x_base: Pointer,
    x_offsets: Pointer,
    errors: Pointer,
    loss_weights: Pointer,
    coordinate_table_pointer: Pointer,
    state_pointer: Pointer,
    parameters: Pointer,
    excess: Pointer,
    tile_width: int,
    lane_count: int,
    k: int,
    block_size: int,
) -> float:
    """Add a rule's excess over a block of coordinates to each lane. Unrolling reduces loads and stores.

    x is x_base + x_offsets. For a fixed normal θ these are the noise and θ, so x is never stored.

    Args:
        x_base: The part of x that varies by lane, shape (block_size, tile_width).
        x_offsets: The part of x that all lanes share, shape (block_size,).
        errors: x − θ, shape (block_size, tile_width).
        loss_weights: Shape (block_size, tile_width). Read only if IS_POISSON, a compile-time constant.
        coordinate_table_pointer: The block's constants, shape (block_size, COORDINATE_COLUMN_COUNT).
        state_pointer: The variant's state, shape (STATE_SIZE, tile_width).
        parameters: The estimator's parameter values, shape (parameter_count,).
        excess: The accumulator, shape (tile_width,).
        tile_width, lane_count: The number of lanes, and the number that are in use.
        k: The number of coordinates of θ.
        block_size: The number of coordinates in the block.

    Returns:
        0, because a function that is called by address must return a float.
    """
    state = carray(state_pointer, (STATE_SIZE, tile_width))
    coordinate_table = carray(coordinate_table_pointer, (block_size, COORDINATE_COLUMN_COUNT))
    for start in range(0, block_size, UNROLL_FACTOR):
        for lane in range(lane_count):
            statistics = load_statistics(state, lane)
            unweighted_squares = state[UNWEIGHTED_SQUARES, lane]  # ΣX², for counts.
            total = excess[lane]
            for step in range(UNROLL_FACTOR):
                # A step past the end of the block repeats its last coordinate, with a weight of 0.
                i = min(start + step, block_size - 1)
                sigma = coordinate_table[i, SIGMA]
                unit_direction = coordinate_table[i, UNIT_DIRECTION]
                flat_index = i * tile_width + lane
                loss_weight = loss_weights[flat_index] if IS_POISSON else coordinate_table[i, LOSS_WEIGHT]
                loss_weight *= 1.0 if start + step < block_size else 0.0
                x = x_base[flat_index] + x_offsets[i]
                total += compute_rule_excess(
                    loss_weight,
                    errors[flat_index],
                    x,
                    statistics,
                    unweighted_squares,
                    sigma,
                    unit_direction,
                    float(k),
                    parameters,
                )
            excess[lane] = total
    return 0.0


call_phi_tile = make_indirect_call(score_phi_tile)
call_rule_tile = make_indirect_call(score_rule_tile)


@lru_cache(maxsize=256)
def compile_tile_function(
    estimator: Estimator, is_rule: bool, is_poisson_model: bool, is_absolute_loss: bool
) -> FunctionPointer:
    """Compile the tile function of one estimator.

    Args:
        estimator: A φ estimator or a coordinate rule.
        is_rule: True for `score_rule_tile`, which also accepts a φ estimator, or False for `score_phi_tile`.
        is_poisson_model, is_absolute_loss: The values of the compile-time constants IS_POISSON and ABSOLUTE.
    """
    bindings = {"IS_POISSON": is_poisson_model, "ABSOLUTE": is_absolute_loss}
    bindings |= get_estimator_bindings(estimator)
    function = score_rule_tile if is_rule else score_phi_tile
    assert isinstance(estimator, ScalarEstimator)
    return compile_function_pointer(function, estimate=estimator.link_adapter(), **bindings)
