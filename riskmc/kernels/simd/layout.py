"""The memory layout of a SIMD kernel: its read-only inputs, and the workspace of each thread.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A *tile* is
`tile_width` replicates that are processed at once, one in each *lane*. A *block* is a few coordinates of it.
ε is X − θ, u is the unit vector along 1/σ, and ′ marks the component orthogonal to u. The *ordinary loss* is
that of the estimate X. For normal data, importance sampling draws a fraction of the replicates near the
*pole*, the target of the shrinkage.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.kernels.simd.excess import LossCoefficients
from riskmc.kernels.simd.sufficient_statistics import SufficientStatistics
from riskmc.numerics.count_tables import CountTables
from riskmc.numerics.tile_sampling import RngWorkspace

type RecordArray = NDArray[np.void]


class VariantRecord(Protocol):
    """A sampling variant, as compiled code reads a record of `VARIANT_DTYPE`.

    Attributes:
        first_row, end_row: The half-open range of the variant's rows.
        first_value, last_value_offset: The variant's part of `KernelInputs.theta_values`. Coordinate i has
            its θ at the index first_value + min(i, last_value_offset). A prior stores its parameters there.
        first_coordinate, end_coordinate: The half-open range of the coordinates that the variant sums itself.
            If several θ end in the same repeated value, such as the zeros of sparse means, an extra *tail
            variant* sums those coordinates once for all of them.
        dimension: k, minus 1 if `is_centred`.
        theta_parallel: u·θ. For counts, it is Σθ.
        theta_orthogonal: |θ′|, for normal data.
        theta_concentration: Σθ²/(Σθ)², for counts.
        shift: A number near the mean of θ, subtracted from x before summing to avoid cancellation.
        pole_constant: The constant term in `compute_log_likelihood_ratio`, for importance sampling.
        is_centred: True if the estimators shrink toward a mean.
        is_importance_sampled: True if the replicates are drawn from the proposal distribution.
        needs_second_pass: True if a row needs the whole vector's statistics to compute a coordinate's loss.
        has_coordinatewise_loss: True if a row, or the ordinary loss, is computed coordinate by coordinate.
    """

    first_row: int
    end_row: int
    first_value: int
    last_value_offset: int
    first_coordinate: int
    end_coordinate: int
    dimension: int
    theta_parallel: float
    theta_orthogonal: float
    theta_concentration: float
    shift: float
    pole_constant: float
    is_centred: bool
    is_importance_sampled: bool
    needs_second_pass: bool
    has_coordinatewise_loss: bool


VARIANT_DTYPE = np.dtype(list(VariantRecord.__annotations__.items()), align=True)
"""The fields of `VariantRecord` in order, as int64, float64 and bool."""

ROW_DTYPE = np.dtype(
    [
        ("function_address", np.int64),  # The address of the result of `compile_tile_function`.
        ("is_rule", np.int64),  # 1 if its loss is summed by coordinate, 0 if from `LossCoefficients`.
        ("has_constant_phi", np.int64),  # 1 if φ is the same in every replicate, as James-Stein's is.
        ("tail_row", np.int64),  # The index of the tail variant's row for the same estimator, if any.
        ("estimator_index", np.int64),  # An index into `KernelInputs.parameters`.
    ]
)

# A variant's state has the shape (STATE_SIZE, tile_width). The constants below index its first axis.
STATE_SIZE = 15
ACCUMULATOR_COUNT = 8
"""The number of leading entries of the state that are sums over coordinates."""
# The `SufficientStatistics`. For normal data they are |X′|², X′·ε′, u·X, u·ε and |ε|².
X_SQUARES, CROSS_PRODUCT, X_PARALLEL, NOISE_PARALLEL, NOISE_SQUARES = range(5)
# For counts, whose statistics above carry the loss weights: the unweighted ΣX², and Σ(Xᵢ/θᵢ) for the
# importance weight. Then the ordinary loss, unless it is NOISE_SQUARES.
UNWEIGHTED_SQUARES, LIKELIHOOD_RATIO_SUM, ORDINARY_LOSS_SUM = range(5, ACCUMULATOR_COUNT)
# The `LossCoefficients`, which give the loss of (1 − φ(s)/s)X as a quadratic in φ. PHI_ARGUMENT is s.
# NOISE_CONTROL is a control variate: X·ε about the centre, or Σε for counts.
PHI_ARGUMENT, NOISE_CONTROL, QUADRATIC_COEFFICIENT, LINEAR_COEFFICIENT = range(ACCUMULATOR_COUNT, 12)
# The importance weight, and the scale and offset of `move_statistics_to_pole`.
IMPORTANCE_WEIGHT, POLE_SCALE, POLE_OFFSET = range(12, STATE_SIZE)

# The columns of `KernelInputs.coordinate_table`: the weight of the loss, σ, min(σ)/σ, and that last column
# normalised to the unit vector u.
COORDINATE_COLUMN_COUNT = 4
LOSS_WEIGHT, SIGMA, DIRECTION, UNIT_DIRECTION = range(COORDINATE_COLUMN_COUNT)

UNROLL_FACTOR = 4
"""The number of coordinates in one step of an unrolled loop, and of normal draws from one Philox counter.

The loops are unrolled by hand, so this value cannot be changed alone.
"""


class KernelInputs(NamedTuple):
    """A `RowSet` as arrays for compiled code. `row_count` and `variant_count` include the tail variant.

    Attributes:
        k: The number of coordinates.
        variants: Records of `VARIANT_DTYPE`, shape (variant_count,).
        rows: Records of `ROW_DTYPE`, shape (row_count,).
        parameters: The estimators' parameter values, shape (estimator_count, max_parameter_count).
        theta_values: Each variant's θ/σ or prior parameters, concatenated; or Σθ, if only the total count is
            drawn. Shape (value_count,).
        count_tables: The Poisson inverse-CDF lookup table for each of `theta_values`.
        coordinate_table: Constants by coordinate, shape (k, COORDINATE_COLUMN_COUNT). If σ is constant, it
            has the rows of one block only, which serve every block.
        coordinate_stride: The factor from a coordinate's index to its row in `coordinate_table`: 1, or 0 if σ
            is constant.
        block_edges: The coordinate indices that bound the blocks, shape (block_count + 1,). The array is
            empty if only sufficient statistics are drawn (the *sufficient path*).
        direction_norm: The norm of the DIRECTION column over all k coordinates.
        prior_address: The address of the prior's compiled sampler, or 0 if θ is fixed.
        mean_square_address, mean_square_parameters: The compiled sampler of σ̂²/σ² and its parameters. The
            address is 0 if σ is known.
        is_normalized_loss: True if the loss divides each term by the variance.
        is_absolute_loss: True if the loss is absolute error.
        is_quadratic_loss: True if the statistic NOISE_SQUARES is the ordinary loss.
    """

    k: int
    variants: RecordArray
    rows: RecordArray
    parameters: FloatArray
    theta_values: FloatArray
    count_tables: CountTables
    coordinate_table: FloatArray
    coordinate_stride: int
    block_edges: IntArray
    direction_norm: float
    prior_address: int
    mean_square_address: int
    mean_square_parameters: FloatArray
    is_normalized_loss: bool
    is_absolute_loss: bool
    is_quadratic_loss: bool


class BlockBuffers(NamedTuple):
    """The buffers for one block of one variant. Each array has the shape (max_block_size, tile_width).

    Attributes:
        x: The observations.
        errors: x − θ, if that differs from the shared draws: for counts, and after `move_block_to_pole`.
        theta: The means, for counts and for a prior.
        loss_weights: The weights of the loss, for counts.
    """

    x: FloatArray
    errors: FloatArray
    theta: FloatArray
    loss_weights: FloatArray


class Workspace(NamedTuple):
    """The working memory of one thread. On the sufficient path, `block` and `excess` are empty.

    Attributes:
        rng_workspace: The buffers of the random number generator.
        draws: The draws that all variants share: standard normals, or uniforms for counts. The shape is
            (max_block_size, tile_width), or has at least k rows if a second pass reuses the draws.
        block: The current block of the current variant.
        state: Shape (variant_count, STATE_SIZE, tile_width). The sufficient path reuses a single state.
        excess: Each row's loss minus the ordinary loss so far, if `is_rule`. Shape (row_count, tile_width).
        proposal_draws: The results of `compute_proposal_draw`, shape (tile_width,).
        zero_offsets: Zeros, shape (max_block_size,), for `score_rule_tile` to add to x if x includes θ.
        noise_parallel: u·ε before u is normalised, which every fixed θ shares. Shape (tile_width,).
        noise_squares: |ε|², which every fixed θ shares. Shape (tile_width,).
        mean_squares: σ̂²/σ² if σ is estimated, shape (tile_width,).
        lane_buffer: Temporary values that are about to be summed, shape (tile_width,).
    """

    rng_workspace: RngWorkspace
    draws: FloatArray
    block: BlockBuffers
    state: FloatArray
    excess: FloatArray
    proposal_draws: FloatArray
    zero_offsets: FloatArray
    noise_parallel: FloatArray
    noise_squares: FloatArray
    mean_squares: FloatArray
    lane_buffer: FloatArray


def load_statistics(state: FloatArray, lane: int) -> SufficientStatistics:
    """Return one lane's sufficient statistics from a `state` of shape (STATE_SIZE, tile_width)."""
    return (
        state[X_SQUARES, lane],
        state[CROSS_PRODUCT, lane],
        state[X_PARALLEL, lane],
        state[NOISE_PARALLEL, lane],
        state[NOISE_SQUARES, lane],
    )


def store_statistics(state: FloatArray, lane: int, statistics: SufficientStatistics) -> None:
    """Write one lane's sufficient statistics.

    Args:
        state, lane: A variant's state, shape (STATE_SIZE, tile_width), and an index of its last axis.
        statistics: The values for the entries X_SQUARES to NOISE_SQUARES.
    """
    (
        state[X_SQUARES, lane],
        state[CROSS_PRODUCT, lane],
        state[X_PARALLEL, lane],
        state[NOISE_PARALLEL, lane],
        state[NOISE_SQUARES, lane],
    ) = statistics


def store_loss_coefficients(state: FloatArray, lane: int, coefficients: LossCoefficients) -> None:
    """Write one lane's loss coefficients.

    Args:
        state, lane: A variant's state, shape (STATE_SIZE, tile_width), and an index of its last axis.
        coefficients: The values for the entries PHI_ARGUMENT to LINEAR_COEFFICIENT.
    """
    (
        state[PHI_ARGUMENT, lane],
        state[NOISE_CONTROL, lane],
        state[QUADRATIC_COEFFICIENT, lane],
        state[LINEAR_COEFFICIENT, lane],
    ) = coefficients
