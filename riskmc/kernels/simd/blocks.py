"""The steps of `full_path` that process one block: a few consecutive coordinates, in many replicates.

Each replicate is a *lane*, an index of the last axis, whose length is `tile_width`. Normal data are in
units of σ. The noise is ε = x − θ, u is the direction in which the mean is taken, and a variant's *shift* is
a number near the mean of θ, subtracted to avoid cancellation. IS_POISSON is a compile-time constant.
These parameters have the same meaning here and in `full_path`:

    inputs, workspace: The kernel inputs, and the calling thread's working memory.
    variant, state: One θ with its method of sampling, and its sums, shape (STATE_SIZE, tile_width).
    seed, first_replicate: The seed of the study, and the replicate index of lane 0.
    lane_count: The number of lanes in use.
    block_start, block_size: The index of the block's first coordinate, and its number of coordinates.
    coordinate_table: A row of constants, such as σ and u, per coordinate, from the block's first one on.

An array of shape (block_size, tile_width) may have further rows, which are padding.
"""

from riskmc.arrays import FloatArray
from riskmc.kernels.simd.bindings import IS_POISSON
from riskmc.kernels.simd.importance_sampling import move_coordinate_to_pole
from riskmc.kernels.simd.layout import (
    DIRECTION,
    LIKELIHOOD_RATIO_SUM,
    LOSS_WEIGHT,
    POLE_OFFSET,
    POLE_SCALE,
    SIGMA,
    UNIT_DIRECTION,
    UNROLL_FACTOR,
    UNWEIGHTED_SQUARES,
    BlockBuffers,
    KernelInputs,
    VariantRecord,
    Workspace,
    load_statistics,
    store_statistics,
)
from riskmc.kernels.simd.sufficient_statistics import add_coordinate
from riskmc.metrics.losses import compute_coordinate_loss
from riskmc.models.poisson import compute_likelihood_ratio, increment_count
from riskmc.numerics.count_tables import NO_TABLE
from riskmc.numerics.priors import call_prior_tile
from riskmc.numerics.tile_sampling import RngWorkspace, draw_counts, draw_normals, draw_uniforms


def get_theta_value_index(variant: VariantRecord, coordinate: int) -> int:
    """Return the index of a coordinate's θ in `KernelInputs.theta_values`. The rest of its block follows."""
    return variant.first_value + min(coordinate, variant.last_value_offset)


def fill_shared_draws(
    draws: FloatArray,
    rng_workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    lane_count: int,
    block_start: int,
    block_end: int,
) -> None:
    """Draw the standard normals, or for counts the uniforms, that all variants share.

    Args:
        draws: The output, shape (block_size, tile_width).
        rng_workspace: The buffers of the random number generator.
        block_end: The index after the block's last coordinate.
    """
    if IS_POISSON:
        draw_uniforms(draws, rng_workspace.bits, seed, first_replicate, lane_count, block_start, block_end)
    else:
        draw_normals(draws, rng_workspace, seed, first_replicate, lane_count, block_start, block_end)


def draw_observations(
    inputs: KernelInputs,
    workspace: Workspace,
    variant: VariantRecord,
    draws: FloatArray,
    seed: int,
    first_replicate: int,
    lane_count: int,
    block_start: int,
    block_size: int,
) -> None:
    """Write x and θ to `workspace.block`, for counts or for a θ that is drawn from a prior.

    For counts, write the errors x − θ and the loss weights too.

    Args:
        draws: The shared draws, shape (block_size, tile_width).
    """
    block = workspace.block
    proposal_draws = workspace.proposal_draws  # The coordinate that importance sampling increments, by lane.
    for i in range(block_size):
        coordinate = block_start + i
        x = block.x[i]
        theta = block.theta[i]
        coordinate_draws = draws[i]
        value_index = get_theta_value_index(variant, coordinate)
        if inputs.prior_address:  # It is 0 for a fixed θ.
            prior_parameters = inputs.theta_values[variant.first_value :]
            parameter_count = variant.last_value_offset + 1
            call_prior_tile(
                inputs.prior_address,
                (prior_parameters, theta, parameter_count, seed, first_replicate, lane_count, coordinate),
            )
        if IS_POISSON:
            errors = block.errors[i]
            loss_weights = block.loss_weights[i]
            is_importance_sampled = variant.is_importance_sampled
            if inputs.prior_address:
                for lane in range(lane_count):
                    loss_weights[lane] = 1.0 / theta[lane] if inputs.is_normalized_loss else 1.0
            else:
                fixed_theta = inputs.theta_values[value_index]
                loss_weight = 1.0 / fixed_theta if inputs.is_normalized_loss else 1.0
                for lane in range(lane_count):
                    theta[lane] = fixed_theta
                    loss_weights[lane] = loss_weight
            lookup_start = NO_TABLE if inputs.prior_address else inputs.count_tables.offsets[value_index]
            draw_counts(
                x,
                theta,
                coordinate_draws,
                inputs.count_tables,
                lookup_start,
                workspace.rng_workspace,
                seed,
                first_replicate,
                lane_count,
                coordinate,
            )
            for lane in range(lane_count):
                x[lane] = (
                    increment_count(x[lane], theta[lane], proposal_draws[lane], coordinate)
                    if is_importance_sampled
                    else x[lane]
                )
                errors[lane] = x[lane] - theta[lane]
        else:
            inverse_sigma = 1.0 / inputs.coordinate_table[block_start * inputs.coordinate_stride + i, SIGMA]
            for lane in range(lane_count):
                x[lane] = theta[lane] * inverse_sigma + coordinate_draws[lane]


def accumulate_statistics(
    variant: VariantRecord,
    state: FloatArray,
    block: BlockBuffers,
    errors: FloatArray,
    coordinate_table: FloatArray,
    lane_count: int,
    block_size: int,
) -> None:
    """Add a block to the sums in `state`, for counts or for a θ that is drawn from a prior.

    Args:
        block: The output of `draw_observations`.
        errors: x − θ, shape (block_size, tile_width).
    """
    x = block.x
    shift = variant.shift
    for i in range(block_size):
        direction = coordinate_table[i, DIRECTION]
        for lane in range(lane_count):
            weight = block.loss_weights[i, lane] if IS_POISSON else direction
            sums = add_coordinate(load_statistics(state, lane), x[i, lane], errors[i, lane], weight, shift)
            store_statistics(state, lane, sums)
        if IS_POISSON:
            for lane in range(lane_count):
                state[UNWEIGHTED_SQUARES, lane] += x[i, lane] * x[i, lane]
        if IS_POISSON and variant.is_importance_sampled:
            for lane in range(lane_count):
                state[LIKELIHOOD_RATIO_SUM, lane] += compute_likelihood_ratio(
                    x[i, lane], block.theta[i, lane]
                )


def accumulate_noise_sums(
    noise_parallel: FloatArray,
    noise_squares: FloatArray,
    noise: FloatArray,
    coordinate_table: FloatArray,
    lane_count: int,
    block_size: int,
) -> None:
    """Add a block to the two sums that every fixed θ shares. The loop is unrolled to reduce loads and stores.

    Args:
        noise_parallel: The accumulator of u·ε before u is normalised, shape (tile_width,).
        noise_squares: The accumulator of |ε|², shape (tile_width,).
        noise: Shape (block_size, tile_width). It is zero-padded in place to a multiple of UNROLL_FACTOR rows.
    """
    for start in range(0, block_size, UNROLL_FACTOR):
        noise_rows = noise[start:]
        last_offset = block_size - 1 - start
        u0 = coordinate_table[start, DIRECTION]
        u1 = coordinate_table[start + min(1, last_offset), DIRECTION]
        u2 = coordinate_table[start + min(2, last_offset), DIRECTION]
        u3 = coordinate_table[start + min(3, last_offset), DIRECTION]
        for padding_row in range(last_offset + 1, UNROLL_FACTOR):
            for lane in range(lane_count):
                noise_rows[padding_row, lane] = 0.0
        for lane in range(lane_count):
            z0 = noise_rows[0, lane]
            z1 = noise_rows[1, lane]
            z2 = noise_rows[2, lane]
            z3 = noise_rows[3, lane]
            # `+=` would change the order of the additions, and so the rounding.
            noise_parallel[lane] = noise_parallel[lane] + u0 * z0 + u1 * z1 + u2 * z2 + u3 * z3
            noise_squares[lane] = noise_squares[lane] + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3


def _compute_shifted_theta(inputs: KernelInputs, variant: VariantRecord, coordinate: int) -> float:
    """Return one coordinate of θ minus the variant's shift. An index past k − 1 reads the last one."""
    coordinate = min(coordinate, inputs.k - 1)
    theta = inputs.theta_values[get_theta_value_index(variant, coordinate)]
    centre = variant.shift * inputs.coordinate_table[coordinate * inputs.coordinate_stride, DIRECTION]
    return float(theta - centre)


def accumulate_theta_dot_noise(
    inputs: KernelInputs,
    variant: VariantRecord,
    theta_dot_noise: FloatArray,
    noise: FloatArray,
    lane_count: int,
    block_start: int,
    block_size: int,
) -> None:
    """Add a block to θ·ε, the only sum that a fixed normal θ does not share with other variants.

    Args:
        theta_dot_noise: The accumulator, shape (tile_width,).
        noise: Shape (block_size, tile_width), already zero-padded by `accumulate_noise_sums`.
    """
    for start in range(0, block_size, UNROLL_FACTOR):
        noise_rows = noise[start:]
        coordinate = block_start + start
        theta0 = _compute_shifted_theta(inputs, variant, coordinate)
        theta1 = _compute_shifted_theta(inputs, variant, coordinate + 1)
        theta2 = _compute_shifted_theta(inputs, variant, coordinate + 2)
        theta3 = _compute_shifted_theta(inputs, variant, coordinate + 3)
        for lane in range(lane_count):
            theta_dot_noise[lane] = (
                theta_dot_noise[lane]
                + theta0 * noise_rows[0, lane]
                + theta1 * noise_rows[1, lane]
                + theta2 * noise_rows[2, lane]
                + theta3 * noise_rows[3, lane]
            )


def move_block_to_pole(
    state: FloatArray,
    block: BlockBuffers,
    x_base: FloatArray,
    x_offsets: FloatArray,
    noise: FloatArray,
    coordinate_table: FloatArray,
    lane_count: int,
    block_size: int,
) -> None:
    """Apply `move_coordinate_to_pole` to a block, with the scale and offset that `state` records.

    Importance sampling moves some replicates near the *pole*, the point that x is shrunk toward.

    Args:
        block: The output buffers for x and the errors.
        x_base: Shape (block_size, tile_width). Before the move, x is x_base + x_offsets.
        x_offsets: Shape (block_size,).
        noise: x − θ before the move, shape (block_size, tile_width).
    """
    for i in range(block_size):
        unit_direction = coordinate_table[i, UNIT_DIRECTION]
        x_offset = x_offsets[i]
        for lane in range(lane_count):
            block.x[i, lane], block.errors[i, lane] = move_coordinate_to_pole(
                x_base[i, lane] + x_offset,
                noise[i, lane],
                state[POLE_SCALE, lane],
                state[POLE_OFFSET, lane] * unit_direction,
            )


def accumulate_ordinary_loss(
    ordinary_loss: FloatArray,
    errors: FloatArray,
    loss_weights: FloatArray,
    coordinate_table: FloatArray,
    is_absolute_loss: bool,
    lane_count: int,
    block_size: int,
) -> None:
    """Add the ordinary estimator's loss over a block to each lane.

    Args:
        ordinary_loss: The accumulator, shape (tile_width,).
        errors: x − θ, shape (block_size, tile_width).
        loss_weights: Shape (block_size, tile_width). Normal data use those of `coordinate_table` instead.
        is_absolute_loss: True for absolute error, and False for squared error.
    """
    for i in range(block_size):
        fixed_weight = coordinate_table[i, LOSS_WEIGHT]
        for lane in range(lane_count):
            ordinary_loss[lane] += (
                loss_weights[i, lane] if IS_POISSON else fixed_weight
            ) * compute_coordinate_loss(errors[i, lane], is_absolute_loss)
