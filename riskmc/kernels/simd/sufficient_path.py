"""The sufficient path: each replicate's sufficient statistics are drawn directly, in O(1) for any k.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A *tile* of replicates
is processed at once, one in each *lane*. For normal data, ε = X − θ, u is the unit vector along 1/σ, and θ′
is the part of θ orthogonal to u. The *loss coefficients* give the loss of (1 − φ(s)/s)X as a quadratic in φ.
IS_POISSON is a compile-time constant.
"""

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.options import no_inline
from riskmc.kernels.simd.bindings import IS_POISSON
from riskmc.kernels.simd.estimated_variance import draw_mean_squares, rescale_loss_coefficients
from riskmc.kernels.simd.excess import compute_loss_coefficients
from riskmc.kernels.simd.importance_sampling import move_statistics_to_pole
from riskmc.kernels.simd.layout import (
    LIKELIHOOD_RATIO_SUM,
    NOISE_SQUARES,
    KernelInputs,
    VariantRecord,
    Workspace,
    load_statistics,
    store_loss_coefficients,
    store_statistics,
)
from riskmc.kernels.simd.scoring import (
    add_control_variates,
    add_weighted_to_groups,
    draw_proposals,
    fill_weights_and_coefficients,
    score_phi_rows,
)
from riskmc.kernels.simd.sufficient_statistics import compute_normal_statistics, compute_poisson_statistics
from riskmc.models.base import CONTROL_COUNT, ORDINARY_LOSS
from riskmc.models.poisson import compute_likelihood_ratio, increment_count
from riskmc.numerics.gamma import draw_gamma, try_draw_gamma
from riskmc.numerics.philox import PURPOSE_CHI_SQUARE, PURPOSE_SUFFICIENT_STATISTICS, RETRY_STRIDE
from riskmc.numerics.tile_sampling import (
    RngWorkspace,
    draw_bits,
    draw_counts,
    draw_uniforms,
    transform_bits_to_normals,
)

# The indices into `Workspace.draws` for normal data: the noise along u, the noise along θ′, the squared norm
# of the noise in the other directions, and the discarded half of a pair of normals.
PARALLEL_DRAW, ORTHOGONAL_DRAW, CHI_SQUARE_DRAW, UNUSED_DRAW = range(4)
# The indices for counts: the uniform that all variants share, and one variant's total count and its mean.
TOTAL_UNIFORM, TOTAL_COUNT, TOTAL_MEAN = range(3)


@no_inline
def _draw_noise_components(
    draws: FloatArray, rng_workspace: RngWorkspace, seed: int, first_replicate: int, lane_count: int, k: int
) -> None:
    """Draw two standard normals, and a χ² with k − 2 degrees of freedom, for each lane."""
    bits = rng_workspace.bits
    draw_bits(bits, seed, first_replicate, lane_count, 0, PURPOSE_SUFFICIENT_STATISTICS)
    transform_bits_to_normals(rng_workspace, 0, draws[PARALLEL_DRAW], draws[ORTHOGONAL_DRAW], lane_count)
    chi_square = draws[CHI_SQUARE_DRAW]
    gamma_shape = (k - 2) / 2
    if k > 3:
        draw_bits(bits, seed, first_replicate, lane_count, 0, PURPOSE_CHI_SQUARE)
        for lane in range(lane_count):
            chi_square[lane] = 2.0 * try_draw_gamma(gamma_shape, bits[0, lane], bits[1, lane])
        for lane in range(lane_count):
            if chi_square[lane] < 0.0:  # The vectorised first attempt was rejected.
                chi_square[lane] = 2.0 * draw_gamma(
                    gamma_shape, seed, first_replicate + lane, 0, PURPOSE_CHI_SQUARE + RETRY_STRIDE
                )
        return
    # χ² is a squared normal for k = 3, and 0 for k ≤ 2. For k = 1, no direction is orthogonal to u.
    transform_bits_to_normals(rng_workspace, 1, chi_square, draws[UNUSED_DRAW], lane_count)
    for lane in range(lane_count):
        chi_square[lane] = chi_square[lane] * chi_square[lane] if k == 3 else 0.0
        draws[ORTHOGONAL_DRAW, lane] = draws[ORTHOGONAL_DRAW, lane] if k > 1 else 0.0


def _fill_poisson_statistics(
    inputs: KernelInputs,
    workspace: Workspace,
    variant: VariantRecord,
    seed: int,
    first_replicate: int,
    lane_count: int,
) -> None:
    """Draw each lane's total count, and write its statistics and total/Σθ, for the importance weight."""
    state = workspace.state[0]
    draws = workspace.draws
    proposal_draws = workspace.proposal_draws
    table_start = inputs.count_tables.offsets[variant.first_value]
    theta_total = variant.theta_parallel
    theta_concentration = variant.theta_concentration
    totals = draws[TOTAL_COUNT]
    means = draws[TOTAL_MEAN]
    for lane in range(lane_count):
        means[lane] = theta_total
    draw_counts(
        totals,
        means,
        draws[TOTAL_UNIFORM],
        inputs.count_tables,
        table_start,
        workspace.rng_workspace,
        seed,
        first_replicate,
        lane_count,
        0,
    )
    is_importance_sampled = variant.is_importance_sampled
    k = float(inputs.k)
    is_normalized = inputs.is_normalized_loss
    for lane in range(lane_count):
        if is_importance_sampled:
            total = increment_count(totals[lane], theta_total, proposal_draws[lane], 0)
        else:
            total = totals[lane]
        statistics = compute_poisson_statistics(total, theta_total, theta_concentration, k, is_normalized)
        store_statistics(state, lane, statistics)
        state[LIKELIHOOD_RATIO_SUM, lane] = compute_likelihood_ratio(total, theta_total)


@no_inline
def _fill_normal_statistics(
    variant: VariantRecord, state: FloatArray, draws: FloatArray, lane_count: int
) -> None:
    """Write each lane's statistics, before any importance sampling."""
    theta_parallel = variant.theta_parallel
    theta_orthogonal = variant.theta_orthogonal
    for lane in range(lane_count):
        statistics = compute_normal_statistics(
            theta_parallel,
            theta_orthogonal,
            draws[PARALLEL_DRAW, lane],
            draws[ORTHOGONAL_DRAW, lane],
            draws[CHI_SQUARE_DRAW, lane],
        )
        store_statistics(state, lane, statistics)


def _list_moved_lanes(radii: FloatArray, lane_count: int, moved_lanes: IntArray) -> int:
    """Write the indices of the lanes that importance sampling moves to the pole, and return their number."""
    moved_count = 0
    for lane in range(lane_count):
        moved_lanes[moved_count] = lane
        moved_count += radii[lane] > 0.0
    return moved_count


@no_inline
def _move_lanes_to_pole(state: FloatArray, lanes: IntArray, radii: FloatArray, is_centred: bool) -> None:
    """Update the statistics of these `lanes`. They are few, so this is faster than a SIMD loop over all."""
    for i in range(lanes.size):
        lane = lanes[i]
        statistics, _, _ = move_statistics_to_pole(load_statistics(state, lane), radii[lane], is_centred)
        store_statistics(state, lane, statistics)


@no_inline
def _fill_unweighted_coefficients(
    variant: VariantRecord, state: FloatArray, draws: FloatArray, lane_count: int
) -> None:
    """Write the loss coefficients directly from the draws, for a variant without importance sampling."""
    theta_parallel = variant.theta_parallel
    theta_orthogonal = variant.theta_orthogonal
    is_centred = variant.is_centred
    dimension = variant.dimension
    for lane in range(lane_count):
        statistics = compute_normal_statistics(
            theta_parallel,
            theta_orthogonal,
            draws[PARALLEL_DRAW, lane],
            draws[ORTHOGONAL_DRAW, lane],
            draws[CHI_SQUARE_DRAW, lane],
        )
        coefficients = compute_loss_coefficients(statistics, is_centred, dimension, 1.0)
        store_loss_coefficients(state, lane, coefficients)


def _copy_ordinary_loss(inputs: KernelInputs, control_sums: FloatArray) -> None:
    """Copy the first variant's sums of |ε|², the loss of X, to each variant without importance sampling."""
    for variant_index in range(1, inputs.variants.size):
        if not inputs.variants[variant_index].is_importance_sampled:
            for group in range(control_sums.shape[1]):
                ordinary_loss = control_sums[ORDINARY_LOSS, group]
                control_sums[CONTROL_COUNT * variant_index + ORDINARY_LOSS, group] = ordinary_loss


def simulate_sufficient_chunk(
    inputs: KernelInputs,
    workspace: Workspace,
    seed: int,
    first_replicate: int,
    replicate_count: int,
    log2_group_size: int,
    sums: FloatArray,
    coordinate_losses: FloatArray,
) -> None:
    """Simulate a range of replicates from their sufficient statistics, and add them to `sums`.

    Args:
        inputs, workspace: The read-only inputs, and the calling thread's working memory.
        seed, first_replicate, replicate_count: The seed of the random stream, and the range of replicates.
        log2_group_size: The base-2 logarithm of the number of replicates in each sum.
        sums: The accumulator, shape (series_count, group_count): each row's loss minus that of X, then each
            variant's control variates.
        coordinate_losses: Unused. It matches the signature of `simulate_full_chunk`.
    """
    state = workspace.state[0]
    draws = workspace.draws
    proposal_draws = workspace.proposal_draws
    lane_buffer = workspace.lane_buffer
    moved_lanes = workspace.rng_workspace.source_lanes  # The samplers use this buffer only for counts.
    moved_count = 0
    for tile_start in range(0, replicate_count, proposal_draws.size):
        lane_count = min(proposal_draws.size, replicate_count - tile_start)
        replicate = first_replicate + tile_start
        if IS_POISSON:
            draw_uniforms(draws, workspace.rng_workspace.bits, seed, replicate, lane_count, 0, 1)
        else:
            _draw_noise_components(draws, workspace.rng_workspace, seed, replicate, lane_count, inputs.k)
        if inputs.mean_square_address:
            draw_mean_squares(inputs, workspace.mean_squares, seed, replicate, lane_count)
        if inputs.variants[-1].is_importance_sampled:  # Importance-sampled variants are sorted last.
            draw_proposals(proposal_draws, workspace.rng_workspace.bits, seed, replicate, lane_count, 1)
            if not IS_POISSON:
                moved_count = _list_moved_lanes(proposal_draws, lane_count, moved_lanes)
        for variant_index in range(inputs.variants.size):
            variant = inputs.variants[variant_index]
            # The first variant has written importance weights of 1, and the statistics independent of θ.
            reuses_state = variant_index > 0 and not (IS_POISSON or variant.is_importance_sampled)
            if IS_POISSON:
                _fill_poisson_statistics(inputs, workspace, variant, seed, replicate, lane_count)
            elif reuses_state:
                _fill_unweighted_coefficients(variant, state, draws, lane_count)
            else:
                _fill_normal_statistics(variant, state, draws, lane_count)
                if variant.is_importance_sampled:
                    _move_lanes_to_pole(state, moved_lanes[:moved_count], proposal_draws, variant.is_centred)
            control_sums = sums[inputs.rows.size + CONTROL_COUNT * variant_index :]
            if not reuses_state:
                fill_weights_and_coefficients(variant, state, lane_count, 1)
                add_weighted_to_groups(
                    state[NOISE_SQUARES],
                    variant,
                    state,
                    lane_count,
                    control_sums[ORDINARY_LOSS],
                    tile_start,
                    log2_group_size,
                )
            if inputs.mean_square_address:
                rescale_loss_coefficients(state, workspace.mean_squares, lane_count)
            score_phi_rows(inputs, variant, state, lane_buffer, lane_count, sums, tile_start, log2_group_size)
            add_control_variates(variant, state, lane_count, control_sums, tile_start, log2_group_size)
    if not IS_POISSON:
        _copy_ordinary_loss(inputs, sums[inputs.rows.size :])
