"""The full path: every coordinate is drawn, one block at a time, so that memory does not grow with k.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A row's *excess* is its
loss minus the *ordinary* loss, that of the unshrunk estimator. A *rule* estimates one coordinate at a time,
whereas a *φ row*, (1 − φ/|x|²)x, is scored (its excess is computed) from the sufficient statistics alone.

If several θ end in a run of the same value, an extra *tail variant*, stored last, sums those coordinates
once. Blocks run from last to first, so that the other variants can start from its sums.

The first pass accumulates the sufficient statistics and scores each variant whose rules do not need them. A
second pass scores the rest. A *block* is a few consecutive coordinates, and a *tile* is the replicates that
are processed at once, one in each *lane*. `errors` is x − θ, and IS_POISSON is a compile-time constant. The
module `blocks` documents the other common parameters, such as `state` and `coordinate_table`.
"""

from riskmc.arrays import FloatArray
from riskmc.kernels.simd.bindings import IS_POISSON
from riskmc.kernels.simd.blocks import (
    accumulate_noise_sums,
    accumulate_ordinary_loss,
    accumulate_statistics,
    accumulate_theta_dot_noise,
    draw_observations,
    fill_shared_draws,
    get_theta_value_index,
    move_block_to_pole,
)
from riskmc.kernels.simd.estimated_variance import draw_mean_squares, rescale_loss_coefficients
from riskmc.kernels.simd.importance_sampling import move_statistics_to_pole
from riskmc.kernels.simd.layout import (
    ACCUMULATOR_COUNT,
    CROSS_PRODUCT,
    IMPORTANCE_WEIGHT,
    NOISE_PARALLEL,
    NOISE_SQUARES,
    ORDINARY_LOSS_SUM,
    POLE_OFFSET,
    POLE_SCALE,
    X_PARALLEL,
    KernelInputs,
    Workspace,
    load_statistics,
    store_statistics,
)
from riskmc.kernels.simd.scoring import (
    add_control_variates,
    add_weighted_to_groups,
    draw_proposals,
    fill_weights_and_coefficients,
    score_phi_rows,
)
from riskmc.kernels.simd.sufficient_statistics import compute_fixed_theta_sums, finalize_statistics
from riskmc.kernels.simd.tile_functions import call_rule_tile
from riskmc.models.base import CONTROL_COUNT, MEAN_TERM, ORDINARY_LOSS


def _has_shared_noise_sums(inputs: KernelInputs) -> bool:
    """Return True for a fixed normal θ, whose statistics follow from sums of the noise without forming x."""
    return not (IS_POISSON or inputs.prior_address)  # The address of the prior's sampler is 0 for a fixed θ.


def _copy_or_clear(target: FloatArray, source: FloatArray, should_copy: bool, lane_count: int) -> None:
    """Set the lanes of `target` to those of `source` if `should_copy`, and otherwise to 0."""
    for lane in range(lane_count):
        target[lane] = source[lane] if should_copy else 0.0


def _initialize_accumulators(
    inputs: KernelInputs, workspace: Workspace, variant_index: int, lane_count: int
) -> None:
    """Set a variant's sums to those of the tail variant if it shares the tail, and otherwise to 0."""
    variant = inputs.variants[variant_index]
    shares_tail = variant.end_coordinate < inputs.k
    for sum_index in range(ACCUMULATOR_COUNT):
        # A second pass scores all k coordinates itself, so its losses start at 0.
        should_copy = shares_tail and not (sum_index == ORDINARY_LOSS_SUM and variant.needs_second_pass)
        _copy_or_clear(
            workspace.state[variant_index, sum_index], workspace.state[-1, sum_index], should_copy, lane_count
        )
    for row_index in range(variant.first_row, variant.end_row):
        tail_excess = workspace.excess[inputs.rows[row_index].tail_row]
        _copy_or_clear(
            workspace.excess[row_index],
            tail_excess,
            shares_tail and not variant.needs_second_pass,
            lane_count,
        )


def _accumulate_block(
    inputs: KernelInputs,
    workspace: Workspace,
    variant_index: int,
    errors: FloatArray,
    lane_count: int,
    block_start: int,
    block_size: int,
) -> None:
    """Add a block to the partial sums of a variant's sufficient statistics."""
    variant = inputs.variants[variant_index]
    state = workspace.state[variant_index]
    if block_start + block_size == variant.end_coordinate:  # This is the first block that it processes.
        _initialize_accumulators(inputs, workspace, variant_index, lane_count)
    if _has_shared_noise_sums(inputs):
        # CROSS_PRODUCT holds θ·ε until `_finalize_variant`.
        accumulate_theta_dot_noise(
            inputs, variant, state[CROSS_PRODUCT], errors, lane_count, block_start, block_size
        )
    else:
        coordinate_table = inputs.coordinate_table[block_start * inputs.coordinate_stride :]
        accumulate_statistics(
            variant, state, workspace.block, errors, coordinate_table, lane_count, block_size
        )


def _score_block(
    inputs: KernelInputs,
    workspace: Workspace,
    variant_index: int,
    x_base: FloatArray,
    x_offsets: FloatArray,
    errors: FloatArray,
    lane_count: int,
    block_start: int,
    block_size: int,
    coordinate_losses: FloatArray,
) -> None:
    """Apply a variant's rules to a block, and add to `coordinate_losses` unless it is empty."""
    variant = inputs.variants[variant_index]
    state = workspace.state[variant_index]
    lane_losses = workspace.lane_buffer
    loss_weights = workspace.block.loss_weights
    coordinate_table = inputs.coordinate_table[block_start * inputs.coordinate_stride :]
    if not inputs.is_quadratic_loss:
        accumulate_ordinary_loss(
            state[ORDINARY_LOSS_SUM],
            errors,
            loss_weights,
            coordinate_table,
            inputs.is_absolute_loss,
            lane_count,
            block_size,
        )
    for row_index in range(variant.first_row, variant.end_row):
        row = inputs.rows[row_index]
        excess = workspace.excess[row_index]
        if not row.is_rule:
            continue
        parameters = inputs.parameters[row.estimator_index]
        sizes = (lane_losses.size, lane_count, inputs.k)
        block_arrays = (x_base, x_offsets, errors, loss_weights, coordinate_table, state, parameters, excess)
        call_rule_tile(row.function_address, (*block_arrays, *sizes, block_size))
        if not coordinate_losses.size:
            continue
        for i in range(block_size):
            # A coordinate's loss is its ordinary loss plus its excess, each for a block of size 1.
            _copy_or_clear(lane_losses, lane_losses, False, lane_count)
            accumulate_ordinary_loss(
                lane_losses,
                errors[i:],
                loss_weights[i:],
                coordinate_table[i:],
                inputs.is_absolute_loss,
                lane_count,
                1,
            )
            coordinate_arrays = (
                x_base[i],
                x_offsets[i:],
                errors[i],
                loss_weights[i],
                coordinate_table[i],
                state,
                parameters,
                lane_losses,
            )
            call_rule_tile(row.function_address, (*coordinate_arrays, *sizes, 1))
            for lane in range(lane_count):
                coordinate_losses[row_index, block_start + i] += (
                    state[IMPORTANCE_WEIGHT, lane] * lane_losses[lane]
                )


def _process_block(
    inputs: KernelInputs,
    workspace: Workspace,
    draws: FloatArray,
    seed: int,
    first_replicate: int,
    lane_count: int,
    block_start: int,
    block_size: int,
    is_second_pass: bool,
    coordinate_losses: FloatArray,
) -> None:
    """Accumulate and score one block for each variant that needs it in this pass."""
    for variant_index in range(inputs.variants.size):
        variant = inputs.variants[variant_index]
        if not (
            variant.needs_second_pass
            if is_second_pass
            else variant.first_coordinate <= block_start < variant.end_coordinate
        ):
            continue
        should_score = variant.has_coordinatewise_loss and variant.needs_second_pass == is_second_pass
        # Importance sampling moves some replicates near the pole, the point toward which x is shrunk.
        should_move_to_pole = is_second_pass and variant.is_importance_sampled and not IS_POISSON
        # x is x_base + x_offsets.
        x_base = draws
        x_offsets = inputs.theta_values[get_theta_value_index(variant, block_start) :]
        if not _has_shared_noise_sums(inputs):
            draw_observations(
                inputs, workspace, variant, draws, seed, first_replicate, lane_count, block_start, block_size
            )
            x_base = workspace.block.x
            x_offsets = workspace.zero_offsets
        if should_move_to_pole:
            coordinate_table = inputs.coordinate_table[block_start * inputs.coordinate_stride :]
            move_block_to_pole(
                workspace.state[variant_index],
                workspace.block,
                x_base,
                x_offsets,
                draws,
                coordinate_table,
                lane_count,
                block_size,
            )
            x_base = workspace.block.x
            x_offsets = workspace.zero_offsets
        errors = workspace.block.errors if IS_POISSON or should_move_to_pole else draws
        if not is_second_pass:
            _accumulate_block(inputs, workspace, variant_index, errors, lane_count, block_start, block_size)
        if should_score:
            _score_block(
                inputs,
                workspace,
                variant_index,
                x_base,
                x_offsets,
                errors,
                lane_count,
                block_start,
                block_size,
                coordinate_losses,
            )


def _run_pass(
    inputs: KernelInputs,
    workspace: Workspace,
    seed: int,
    first_replicate: int,
    lane_count: int,
    is_second_pass: bool,
    coordinate_losses: FloatArray,
) -> None:
    """Draw and process every block. The second pass reuses the draws if the workspace holds them all."""
    stores_all_draws = workspace.draws.shape[0] >= inputs.k
    for edge_index in range(inputs.block_edges.size - 1, 0, -1):
        block_start = inputs.block_edges[edge_index - 1]
        block_end = inputs.block_edges[edge_index]
        draws = workspace.draws[block_start if stores_all_draws else 0 :]
        block_size = block_end - block_start
        if not (is_second_pass and stores_all_draws):
            fill_shared_draws(
                draws, workspace.rng_workspace, seed, first_replicate, lane_count, block_start, block_end
            )
        if _has_shared_noise_sums(inputs) and not is_second_pass:
            coordinate_table = inputs.coordinate_table[block_start * inputs.coordinate_stride :]
            accumulate_noise_sums(
                workspace.noise_parallel,
                workspace.noise_squares,
                draws,
                coordinate_table,
                lane_count,
                block_size,
            )
        _process_block(
            inputs,
            workspace,
            draws,
            seed,
            first_replicate,
            lane_count,
            block_start,
            block_size,
            is_second_pass,
            coordinate_losses,
        )


def _finalize_variant(
    inputs: KernelInputs, workspace: Workspace, variant_index: int, lane_count: int
) -> None:
    """Turn a variant's partial sums into its statistics, importance weights and loss coefficients."""
    variant = inputs.variants[variant_index]
    state = workspace.state[variant_index]
    direction_norm = inputs.direction_norm
    if not IS_POISSON:
        shift = variant.shift
        noise_parallel = workspace.noise_parallel
        noise_squares = workspace.noise_squares
        shifted_theta_parallel = variant.theta_parallel - shift * direction_norm
        theta_orthogonal = variant.theta_orthogonal
        is_centred = variant.is_centred
        if _has_shared_noise_sums(inputs):
            for lane in range(lane_count):
                partial_sums = compute_fixed_theta_sums(
                    state[CROSS_PRODUCT, lane],
                    noise_parallel[lane],
                    noise_squares[lane],
                    shifted_theta_parallel,
                    theta_orthogonal,
                    direction_norm,
                )
                store_statistics(state, lane, partial_sums)
        for lane in range(lane_count):
            statistics = finalize_statistics(load_statistics(state, lane), shift, direction_norm)
            store_statistics(state, lane, statistics)
        if variant.is_importance_sampled:
            for lane in range(lane_count):
                statistics, state[POLE_SCALE, lane], state[POLE_OFFSET, lane] = move_statistics_to_pole(
                    load_statistics(state, lane), workspace.proposal_draws[lane], is_centred
                )
                store_statistics(state, lane, statistics)
    fill_weights_and_coefficients(variant, state, lane_count, inputs.k)


def _add_variant_to_sums(
    inputs: KernelInputs,
    workspace: Workspace,
    variant_index: int,
    lane_count: int,
    sums: FloatArray,
    tile_start: int,
    log2_group_size: int,
) -> None:
    """Add the excess of a variant's rows, and its control variates, to `sums`, by group of replicates."""
    variant = inputs.variants[variant_index]
    state = workspace.state[variant_index]
    lane_buffer = workspace.lane_buffer
    if inputs.mean_square_address:
        rescale_loss_coefficients(state, workspace.mean_squares, lane_count)
    score_phi_rows(inputs, variant, state, lane_buffer, lane_count, sums, tile_start, log2_group_size)
    for row_index in range(variant.first_row, variant.end_row):
        if inputs.rows[row_index].is_rule:
            excess = workspace.excess[row_index]
            add_weighted_to_groups(
                excess, variant, state, lane_count, sums[row_index], tile_start, log2_group_size
            )
    ordinary_loss = state[NOISE_SQUARES if inputs.is_quadratic_loss else ORDINARY_LOSS_SUM]
    control_sums = sums[inputs.rows.size + CONTROL_COUNT * variant_index :]
    add_weighted_to_groups(
        ordinary_loss, variant, state, lane_count, control_sums[ORDINARY_LOSS], tile_start, log2_group_size
    )
    add_control_variates(variant, state, lane_count, control_sums, tile_start, log2_group_size)
    if not IS_POISSON:
        for lane in range(lane_count):
            lane_buffer[lane] = state[X_PARALLEL, lane] * state[NOISE_PARALLEL, lane]
        add_weighted_to_groups(
            lane_buffer, variant, state, lane_count, control_sums[MEAN_TERM], tile_start, log2_group_size
        )


def simulate_full_chunk(
    inputs: KernelInputs,
    workspace: Workspace,
    seed: int,
    first_replicate: int,
    replicate_count: int,
    log2_group_size: int,
    sums: FloatArray,
    coordinate_losses: FloatArray,
) -> None:
    """Simulate a range of replicates coordinate by coordinate, and add them to `sums`.

    Args:
        inputs, workspace: The read-only inputs, and the calling thread's working memory.
        seed, first_replicate, replicate_count: The seed of the random stream, and the range of replicates.
        log2_group_size: The base-2 logarithm of the number of replicates in each sum.
        sums: The accumulator, shape (series_count, group_count): the rows, then each variant's controls.
        coordinate_losses: The accumulator of each coordinate's weighted loss, shape (row_count, k). Pass the
            shape (row_count, 0) to skip it.
    """
    variants = inputs.variants
    proposal_draws = workspace.proposal_draws
    has_importance_sampling = False
    has_second_pass = False
    for variant_index in range(variants.size):
        has_importance_sampling |= variants[variant_index].is_importance_sampled
        has_second_pass |= variants[variant_index].needs_second_pass
    for tile_start in range(0, replicate_count, proposal_draws.size):
        lane_count = min(proposal_draws.size, replicate_count - tile_start)
        replicate = first_replicate + tile_start
        if inputs.mean_square_address:
            draw_mean_squares(inputs, workspace.mean_squares, seed, replicate, lane_count)
        if has_importance_sampling:
            draw_proposals(
                proposal_draws, workspace.rng_workspace.bits, seed, replicate, lane_count, inputs.k
            )
        for lane in range(lane_count):
            workspace.noise_parallel[lane] = 0.0
            workspace.noise_squares[lane] = 0.0
        # Both passes share one call site, because each call site is inlined and compiled separately.
        for pass_index in range(1 + has_second_pass):
            _run_pass(inputs, workspace, seed, replicate, lane_count, pass_index == 1, coordinate_losses)
            if pass_index == 0:
                for variant_index in range(variants.size):
                    _finalize_variant(inputs, workspace, variant_index, lane_count)
        for variant_index in range(variants.size):
            _add_variant_to_sums(
                inputs, workspace, variant_index, lane_count, sums, tile_start, log2_group_size
            )
