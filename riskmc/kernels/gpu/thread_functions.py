"""The code that one GPU thread runs. It simulates a segment of consecutive replicates, in registers.

Each `run_*_thread` is an undecorated function of the thread index, so the tests can run it on a CPU. The GPU
compiler supports less of Python than numba does, and evaluates `math.log(2)` as 0: pass `math` only floats.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A row's *excess* is its
loss minus the *ordinary loss*, that of X itself. A *rule* estimates one coordinate at a time, and a φ
estimator is (1 − φ(s)/s)X for a statistic s. The *sufficient path* draws only the sufficient statistics, not
the coordinates. For normal data, u is the unit vector along 1/σ, and θ′ is the part of θ/σ orthogonal to u.
All the variants of one launch have the same ROW_COUNT estimators. Their threads take these arguments:

    partial_sums: The output, shape (variant_count · (ROW_COUNT + CONTROL_COUNT), segment_count). Each variant
        has a series (an index of axis 0) for each row, followed by one for each control variate.
    variant_integers: Shape (variant_count, len(VARIANT_INTEGER_FIELDS)).
    variant_floats: Shape (variant_count, len(VARIANT_FLOAT_FIELDS)).
    arrays, chunk: See `DeviceInputs` and `Chunk`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from riskmc.jit.bindings import declare_binding
from riskmc.kernels.simd.bindings import ABSOLUTE, IS_POISSON
from riskmc.kernels.simd.excess import compute_loss_coefficients
from riskmc.kernels.simd.importance_sampling import (
    compute_log_likelihood_ratio,
    compute_proposal_draw,
    move_coordinate_to_pole,
    move_statistics_to_pole,
)
from riskmc.kernels.simd.layout import DIRECTION, LOSS_WEIGHT, SIGMA, UNIT_DIRECTION
from riskmc.kernels.simd.sufficient_statistics import (
    SufficientStatistics,
    add_coordinate,
    compute_normal_statistics,
    compute_poisson_statistics,
    finalize_statistics,
)
from riskmc.metrics.losses import compute_coordinate_loss
from riskmc.models.base import CONTROL_COUNT, MEAN_TERM, NOISE_TERM, ORDINARY_LOSS, TOTAL_WEIGHT
from riskmc.models.counts import compute_increment_weight
from riskmc.models.normal import compute_pole_weight
from riskmc.models.poisson import compute_likelihood_ratio, increment_count
from riskmc.numerics.count_tables import NO_TABLE, look_up_count
from riskmc.numerics.gamma import draw_gamma
from riskmc.numerics.normal import box_muller
from riskmc.numerics.philox import (
    PURPOSE_CHI_SQUARE,
    PURPOSE_COUNT,
    PURPOSE_IMPORTANCE_SAMPLING,
    PURPOSE_NOISE,
    PURPOSE_SUFFICIENT_STATISTICS,
    bits_to_uniform,
    generate_bits,
)
from riskmc.numerics.poisson import draw_poisson
from riskmc.numerics.priors import draw_prior

type DeviceArray = Any
"""An array in device memory. Its class belongs to the untyped CUDA package."""
type DeviceInputs = tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray, DeviceArray, DeviceArray]
"""The tuple (theta_values, table_starts, cumulative, guide, coordinate_table, parameters).

`table_starts`, `cumulative` and `guide` are the `CountTables`. `parameters` has the shape
(ROW_COUNT, max_parameter_count), and the other shapes are those of `KernelInputs`.
"""
type Chunk = tuple[int, int, int, int]
"""The tuple (seed, first_replicate, replicate_count, segment_size): the replicates of one launch."""
type ReplicateContext = tuple[int, int, int, int, int, float, float]
"""The tuple (seed, replicate, k, first_value, last_value_offset, shift, proposal_draw).

Coordinate i has its θ at `theta_values[first_value + min(i, last_value_offset)]`. `shift` is a number near
the mean of θ, subtracted from x before summing to avoid cancellation.
"""
type RowExcess = tuple[float, ...]
"""The accumulated excess of each of the ROW_COUNT rows."""
type Accumulators = tuple[SufficientStatistics, float, float, float, RowExcess]
"""The tuple (statistics, unweighted_squares = Σx², likelihood_ratio_sum, ordinary_loss, excess)."""

# The compile-time constants of a launch. `riskmc.kernels.gpu.kernel` gives them their values.
HAS_PRIOR: bool = declare_binding("HAS_PRIOR")
"""True if θ is drawn from a prior in each replicate."""
COMMON_SIGMA: bool = declare_binding("COMMON_SIGMA")
"""True if all coordinates have the same σ."""
NORMALIZED: bool = declare_binding("NORMALIZED")
"""True if the loss divides each term by the variance."""
NOISE_IS_LOSS: bool = declare_binding("NOISE_IS_LOSS")
"""True if the statistic `noise_squares`, the weighted sum of (X − θ)², is the ordinary loss."""
ALL_TABLES: bool = declare_binding("ALL_TABLES")
"""True if every Poisson mean has an inversion table."""
SHARES_TAIL: bool = declare_binding("SHARES_TAIL")
"""True if several θ end in a run of the same value: a tail, whose coordinates are summed once for all."""
IS_IMPORTANCE_SAMPLED: bool = declare_binding("IS_IMPORTANCE_SAMPLED")
"""True if the replicates are drawn from the proposal distribution of importance sampling."""
NEEDS_SECOND_PASS: bool = declare_binding("NEEDS_SECOND_PASS")
"""True if the rules are scored in a second pass, after the sufficient statistics are complete."""
ROW_COUNT: int = declare_binding("ROW_COUNT")
"""The number of rows of each variant."""
ZERO_EXCESS: RowExcess = declare_binding("ZERO_EXCESS")
"""A tuple of ROW_COUNT zeros."""
add_phi_rows: Callable[..., RowExcess] = declare_binding("add_phi_rows")
"""The generated function that adds `compute_phi_excess` to each row that is not scored by coordinate."""
add_rule_rows: Callable[..., RowExcess] = declare_binding("add_rule_rows")
"""The generated function that adds `compute_rule_excess` to each row that is scored by coordinate."""

# The fields of `VariantRecord` that form `variant_integers` and `variant_floats`, and their column indices.
VARIANT_INTEGER_FIELDS = ("first_value", "last_value_offset", "end_coordinate", "dimension")
VARIANT_FLOAT_FIELDS = ("theta_parallel", "theta_orthogonal", "theta_concentration", "shift", "pole_constant")
FIRST_VALUE, LAST_VALUE_OFFSET, END_COORDINATE, DIMENSION = range(len(VARIANT_INTEGER_FIELDS))
THETA_PARALLEL, THETA_ORTHOGONAL, THETA_CONCENTRATION, SHIFT, POLE_CONSTANT = range(len(VARIANT_FLOAT_FIELDS))

# The columns of the draws that all variants share on the sufficient path: the noise along u (for counts, the
# uniform that gives the total), the noise along θ′, its squared norm in the other directions, and the result
# of `compute_proposal_draw`.
SHARED_DRAW_COUNT = 4
PARALLEL_DRAW, ORTHOGONAL_DRAW, CHI_SQUARE_DRAW, PROPOSAL_DRAW = range(SHARED_DRAW_COUNT)


def _draw_count(
    arrays: DeviceInputs,
    value_index: int,
    mean: float,
    uniform_draw: float,
    seed: int,
    replicate: int,
    coordinate: int,
) -> float:
    """Draw a Poisson count, by table inversion if the mean at `value_index` has a table."""
    _, table_starts, cumulative, guide, _, _ = arrays
    table_start = NO_TABLE if HAS_PRIOR else table_starts[np.uint64(value_index)]
    if not ALL_TABLES and table_start == NO_TABLE:
        return draw_poisson(mean, uniform_draw, seed, replicate, coordinate)
    min_count = cumulative[table_start]  # Each table starts with a header of two values.
    table_size = cumulative[table_start + 1]
    return look_up_count(cumulative, guide, table_start, min_count, table_size, uniform_draw)


def _draw_proposal(seed: int, replicate: int, candidate_count: int) -> float:
    """Return `compute_proposal_draw` for a replicate, or 0 without importance sampling.

    The Poisson proposal may increment one of `candidate_count` counts: k, or 1 if only the total is drawn.
    """
    if not IS_IMPORTANCE_SAMPLED:
        return 0.0
    first_word, second_word = generate_bits(seed, replicate, 0, PURPOSE_IMPORTANCE_SAMPLING)
    return compute_proposal_draw(first_word, second_word, candidate_count)


def _apply_importance_sampling(
    statistics: SufficientStatistics,
    likelihood_ratio_sum: float,
    proposal_draw: float,
    candidate_count: int,
    k: int,
    dimension: int,
    pole_constant: float,
) -> tuple[SufficientStatistics, float, float, float]:
    """Return the statistics, the importance weight, and the scale and offset of `move_statistics_to_pole`."""
    if not IS_IMPORTANCE_SAMPLED:
        return statistics, 1.0, 0.0, 0.0
    if IS_POISSON:
        return statistics, compute_increment_weight(likelihood_ratio_sum, candidate_count), 0.0, 0.0
    is_centred = dimension < k
    moved_statistics, scale, offset = move_statistics_to_pole(statistics, proposal_draw, is_centred)
    log_ratio = compute_log_likelihood_ratio(moved_statistics, is_centred, dimension, pole_constant)
    return moved_statistics, compute_pole_weight(log_ratio), scale, offset


def _clear_partial_sums(partial_sums: DeviceArray, variant: int, segment: int) -> None:
    """Set every series of one variant to 0 in one segment."""
    for series in range(ROW_COUNT + CONTROL_COUNT):
        partial_sums[variant * (ROW_COUNT + CONTROL_COUNT) + series, segment] = 0.0


def _add_to_partial_sums(
    partial_sums: DeviceArray,
    variant: int,
    segment: int,
    excess: RowExcess,
    weight: float,
    ordinary_loss: float,
    noise_control: float,
    weight_control: float,
    mean_control: float,
) -> None:
    """Add `weight` times the excess of each row, and times each control variate, to a variant's series."""
    first_series = variant * (ROW_COUNT + CONTROL_COUNT)
    for row in range(ROW_COUNT):
        partial_sums[first_series + row, segment] += weight * excess[row]
    partial_sums[first_series + ROW_COUNT + ORDINARY_LOSS, segment] += weight * ordinary_loss
    partial_sums[first_series + ROW_COUNT + NOISE_TERM, segment] += weight * noise_control
    partial_sums[first_series + ROW_COUNT + TOTAL_WEIGHT, segment] += weight * weight_control
    partial_sums[first_series + ROW_COUNT + MEAN_TERM, segment] += weight * mean_control


def run_shared_draws_thread(
    thread_index: int, shared_draws: DeviceArray, k: int, seed: int, first_replicate: int
) -> None:
    """Store the draws of one replicate that all the variants of the sufficient path share.

    Args:
        thread_index: The replicate's index in the chunk.
        shared_draws: The output, shape (replicate_count, SHARED_DRAW_COUNT).
        k: The number of coordinates.
        seed: The seed of the study.
        first_replicate: The index of the chunk's first replicate.
    """
    replicate = first_replicate + thread_index
    first_word, second_word = generate_bits(
        seed, replicate, 0, PURPOSE_COUNT if IS_POISSON else PURPOSE_SUFFICIENT_STATISTICS
    )
    shared_draws[thread_index, PROPOSAL_DRAW] = _draw_proposal(seed, replicate, 1)
    if IS_POISSON:
        shared_draws[thread_index, PARALLEL_DRAW] = bits_to_uniform(first_word)
    else:
        noise_parallel, noise_orthogonal = box_muller(first_word)
        # χ² has k − 2 degrees of freedom: it is 0 for k ≤ 2, and a squared normal for k = 3.
        chi_square = 2.0 * draw_gamma((k - 2) / 2, seed, replicate, 0, PURPOSE_CHI_SQUARE) if k > 3 else 0.0
        shared_draws[thread_index, PARALLEL_DRAW] = noise_parallel
        shared_draws[thread_index, ORTHOGONAL_DRAW] = noise_orthogonal if k > 1 else 0.0
        shared_draws[thread_index, CHI_SQUARE_DRAW] = (
            box_muller(second_word)[0] ** 2 if k == 3 else chi_square
        )


def run_sufficient_thread(
    thread_index: int,
    partial_sums: DeviceArray,
    variant_integers: DeviceArray,
    variant_floats: DeviceArray,
    arrays: DeviceInputs,
    k: int,
    shared_draws: DeviceArray,
    chunk: Chunk,
) -> None:
    """Simulate one segment of one variant from the sufficient statistics.

    Args:
        thread_index: segment · variant_count + variant.
        k: The number of coordinates.
        shared_draws: The output of `run_shared_draws_thread`, shape (replicate_count, SHARED_DRAW_COUNT).
        partial_sums, variant_integers, variant_floats, arrays, chunk: See the module docstring.
    """
    seed, first_replicate, replicate_count, segment_size = chunk
    _, _, _, _, _, parameters = arrays
    segment = thread_index // variant_integers.shape[0]
    variant = thread_index - segment * variant_integers.shape[0]
    theta_parallel = variant_floats[variant, THETA_PARALLEL]
    theta_orthogonal = variant_floats[variant, THETA_ORTHOGONAL]
    pole_constant = variant_floats[variant, POLE_CONSTANT]
    dimension = variant_integers[variant, DIMENSION]
    excess = ZERO_EXCESS
    ordinary_loss = 0.0
    noise_control = 0.0
    total_weight = 0.0
    for i in range(segment * segment_size, min((segment + 1) * segment_size, replicate_count)):
        draws = shared_draws[np.uint64(i)]
        likelihood_ratio = 0.0
        if IS_POISSON:  # Here theta_parallel is Σθ.
            value_index = variant_integers[variant, FIRST_VALUE]
            total = _draw_count(
                arrays, value_index, theta_parallel, draws[PARALLEL_DRAW], seed, first_replicate + i, 0
            )
            total = (
                increment_count(total, theta_parallel, draws[PROPOSAL_DRAW], 0)
                if IS_IMPORTANCE_SAMPLED
                else total
            )
            statistics = compute_poisson_statistics(
                total, theta_parallel, variant_floats[variant, THETA_CONCENTRATION], float(k), NORMALIZED
            )
            likelihood_ratio = compute_likelihood_ratio(total, theta_parallel)
        else:
            statistics = compute_normal_statistics(
                theta_parallel,
                theta_orthogonal,
                draws[PARALLEL_DRAW],
                draws[ORTHOGONAL_DRAW],
                draws[CHI_SQUARE_DRAW],
            )
        statistics, weight, _, _ = _apply_importance_sampling(
            statistics, likelihood_ratio, draws[PROPOSAL_DRAW], 1, k, dimension, pole_constant
        )
        _, _, _, noise_parallel, noise_squares = statistics
        coefficients = compute_loss_coefficients(statistics, dimension < k, dimension, weight)
        _, noise_term, _, _ = coefficients
        excess = add_phi_rows(excess, parameters, coefficients, noise_parallel, weight, float(k))
        ordinary_loss = ordinary_loss + weight * noise_squares
        noise_control = noise_control + weight * noise_term
        total_weight = total_weight + weight
    _clear_partial_sums(partial_sums, variant, segment)
    _add_to_partial_sums(
        partial_sums, variant, segment, excess, 1.0, ordinary_loss, noise_control, total_weight, 0.0
    )


def _accumulate_coordinate(
    sums: Accumulators,
    draw: float,
    i: int,
    value_index: int,
    arrays: DeviceInputs,
    context: ReplicateContext,
    pole_move: tuple[float, float],
    is_second_pass: bool,
) -> Accumulators:
    """Add coordinate `i` to `sums`. `pole_move` is the scale and offset of `move_statistics_to_pole`."""
    theta_values, _, _, _, coordinate_table, parameters = arrays
    seed, replicate, k, first_value, last_value_offset, shift, proposal_draw = context
    statistics, unweighted_squares, likelihood_ratio_sum, ordinary_loss, excess = sums
    constants_index = 0 if COMMON_SIGMA else i
    sigma = coordinate_table[constants_index, SIGMA]
    unit_direction = coordinate_table[constants_index, UNIT_DIRECTION]
    theta = (
        draw_prior(seed, replicate, i, theta_values[first_value:], last_value_offset + 1)
        if HAS_PRIOR
        else theta_values[np.uint64(value_index)]
    )
    if IS_POISSON:
        x = _draw_count(arrays, value_index, theta, draw, seed, replicate, i)
        x = increment_count(x, theta, proposal_draw, i) if IS_IMPORTANCE_SAMPLED else x
        noise = x - theta
        loss_weight = 1.0 / theta if NORMALIZED else 1.0
        statistics_weight = loss_weight
    else:
        x = (theta * (1.0 / sigma) if HAS_PRIOR else theta) + draw  # A fixed θ is already in units of σ.
        noise = draw
        loss_weight = 1.0 if COMMON_SIGMA else coordinate_table[i, LOSS_WEIGHT]
        statistics_weight = 1.0 if COMMON_SIGMA else coordinate_table[i, DIRECTION]
        if is_second_pass and IS_IMPORTANCE_SAMPLED:
            x, noise = move_coordinate_to_pole(x, noise, pole_move[0], pole_move[1] * unit_direction)
    if not is_second_pass:
        statistics = add_coordinate(statistics, x, noise, statistics_weight, shift)
        unweighted_squares = unweighted_squares + x * x
        if IS_POISSON and IS_IMPORTANCE_SAMPLED:
            likelihood_ratio_sum = likelihood_ratio_sum + compute_likelihood_ratio(x, theta)
    if is_second_pass == NEEDS_SECOND_PASS:  # The last pass scores the rules.
        ordinary_loss += loss_weight * compute_coordinate_loss(noise, ABSOLUTE)
        excess = add_rule_rows(
            excess,
            parameters,
            loss_weight,
            noise,
            x,
            statistics,
            unweighted_squares,
            sigma,
            unit_direction,
            float(k),
        )
    return statistics, unweighted_squares, likelihood_ratio_sum, ordinary_loss, excess


def _draw_four_values(seed: int, replicate: int, start: int) -> tuple[float, float, float, float]:
    """Return the standard normals, or for counts the uniforms, of the four coordinates from `start`."""
    if IS_POISSON:
        word0, word1 = generate_bits(seed, replicate, start >> 1, PURPOSE_COUNT)
        word2, word3 = generate_bits(seed, replicate, (start >> 1) + 1, PURPOSE_COUNT)
        return bits_to_uniform(word0), bits_to_uniform(word1), bits_to_uniform(word2), bits_to_uniform(word3)
    word0, word1 = generate_bits(seed, replicate, start >> 2, PURPOSE_NOISE)
    z0, z1 = box_muller(word0)
    z2, z3 = box_muller(word1)
    return z0, z1, z2, z3


def _accumulate_range(
    sums: Accumulators,
    start: int,
    end: int,
    arrays: DeviceInputs,
    context: ReplicateContext,
    pole_move: tuple[float, float],
    is_second_pass: bool,
) -> Accumulators:
    """Add the coordinates in range(start, end) to `sums`. `start` must be a multiple of 4."""
    seed, replicate, _, first_value, last_value_offset, _, _ = context
    while start + 4 <= end:  # The loop is unrolled by hand, because the GPU compiler does not unroll it.
        draw0, draw1, draw2, draw3 = _draw_four_values(seed, replicate, start)
        value_index = first_value + min(start, last_value_offset)
        sums = _accumulate_coordinate(
            sums, draw0, start, value_index, arrays, context, pole_move, is_second_pass
        )
        sums = _accumulate_coordinate(
            sums, draw1, start + 1, value_index + 1, arrays, context, pole_move, is_second_pass
        )
        sums = _accumulate_coordinate(
            sums, draw2, start + 2, value_index + 2, arrays, context, pole_move, is_second_pass
        )
        sums = _accumulate_coordinate(
            sums, draw3, start + 3, value_index + 3, arrays, context, pole_move, is_second_pass
        )
        start += 4
    if start < end:
        # At most three coordinates remain. Each step consumes draw0, and shifts the others down.
        draw0, draw1, draw2, draw3 = _draw_four_values(seed, replicate, start)
        for i in range(start, end):
            value_index = first_value + min(i, last_value_offset)
            sums = _accumulate_coordinate(
                sums, draw0, i, value_index, arrays, context, pole_move, is_second_pass
            )
            draw0 = draw1
            draw1 = draw2
    return sums


def run_full_thread(
    segment: int,
    partial_sums: DeviceArray,
    variant_integers: DeviceArray,
    variant_floats: DeviceArray,
    arrays: DeviceInputs,
    k: int,
    direction_norm: float,
    chunk: Chunk,
) -> None:
    """Simulate one segment of every variant, coordinate by coordinate.

    The variants must be in descending order of `end_coordinate`, so that each extends the sums over the
    shared tail that the previous one used.

    Args:
        segment: The thread index.
        k: The number of coordinates.
        direction_norm: The norm of min(σ)/σ, which normalises that vector to u.
        partial_sums, variant_integers, variant_floats, arrays, chunk: See the module docstring.
    """
    seed, first_replicate, replicate_count, segment_size = chunk
    _, _, _, _, _, parameters = arrays
    for variant in range(variant_integers.shape[0]):
        _clear_partial_sums(partial_sums, variant, segment)
    segment_start = first_replicate + segment * segment_size
    segment_end = first_replicate + min((segment + 1) * segment_size, replicate_count)
    for replicate in range(segment_start, segment_end):
        proposal_draw = _draw_proposal(seed, replicate, k)
        tail_start = k
        tail_sums = ((0.0, 0.0, 0.0, 0.0, 0.0), 0.0, 0.0, 0.0, ZERO_EXCESS)
        for variant in range(variant_integers.shape[0]):
            end_coordinate = variant_integers[variant, END_COORDINATE]
            dimension = variant_integers[variant, DIMENSION]
            shift = variant_floats[variant, SHIFT]
            first_value = variant_integers[variant, FIRST_VALUE]
            last_value_offset = variant_integers[variant, LAST_VALUE_OFFSET]
            context = (seed, replicate, k, first_value, last_value_offset, shift, proposal_draw)
            if SHARES_TAIL:
                tail_sums = _accumulate_range(
                    tail_sums, end_coordinate, tail_start, arrays, context, (0.0, 0.0), False
                )
                tail_start = end_coordinate
            statistics, unweighted_squares, likelihood_ratio_sum, ordinary_loss, excess = _accumulate_range(
                tail_sums, 0, end_coordinate, arrays, context, (0.0, 0.0), False
            )
            statistics = finalize_statistics(statistics, shift, direction_norm)
            pole_constant = variant_floats[variant, POLE_CONSTANT]
            statistics, weight, scale, offset = _apply_importance_sampling(
                statistics, likelihood_ratio_sum, proposal_draw, k, k, dimension, pole_constant
            )
            if NEEDS_SECOND_PASS:
                sums = (statistics, unweighted_squares, likelihood_ratio_sum, ordinary_loss, excess)
                _, _, _, ordinary_loss, excess = _accumulate_range(
                    sums, 0, k, arrays, context, (scale, offset), True
                )
            _, _, x_parallel, noise_parallel, noise_squares = statistics
            coefficients = compute_loss_coefficients(statistics, dimension < k, dimension, 1.0)
            _, noise_control, _, _ = coefficients
            excess = add_phi_rows(excess, parameters, coefficients, noise_parallel, 1.0, float(k))
            ordinary_loss = noise_squares if NOISE_IS_LOSS else ordinary_loss
            mean_control = x_parallel * noise_parallel
            _add_to_partial_sums(
                partial_sums,
                variant,
                segment,
                excess,
                weight,
                ordinary_loss,
                noise_control,
                1.0,
                mean_control,
            )


def run_reduction_thread(thread_index: int, source: DeviceArray, target: DeviceArray, fan_in: int) -> None:
    """Add `fan_in` consecutive values in a fixed order, so that the result is reproducible.

    Args:
        thread_index: The index in `target` to write.
        source: Shape (thread_count · fan_in,).
        target: The output, shape (thread_count,).
        fan_in: The number of values in each sum.
    """
    total = 0.0
    for i in range(fan_in):
        total += source[thread_index * fan_in + i]
    target[thread_index] = total
