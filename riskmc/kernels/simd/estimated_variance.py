"""The steps that both SIMD paths add if estimators receive an estimate σ̂ of σ, with `df` degrees of freedom.

Let w = σ̂²/σ², the *mean square*. The estimator (1 − φ(s)/s)X then receives s/w in place of s, so it shrinks
X by the fraction wφ(s/w)/s. Its loss remains a quadratic in φ, whose *loss coefficients* gain the factors w²
and w. A *lane* is one of the `tile_width` replicates that are processed at once.
"""

from riskmc.arrays import FloatArray
from riskmc.kernels.simd.layout import LINEAR_COEFFICIENT, PHI_ARGUMENT, QUADRATIC_COEFFICIENT, KernelInputs
from riskmc.numerics.priors import call_prior_tile


def draw_mean_squares(
    inputs: KernelInputs, mean_squares: FloatArray, seed: int, first_replicate: int, lane_count: int
) -> None:
    """Draw each lane's w, from the same random numbers as `RandomStream.draw_mean_square`.

    Args:
        inputs: The source of the sampler.
        mean_squares: The output, shape (tile_width,).
        seed, first_replicate: The seed of the study, and the replicate index of lane 0.
        lane_count: The number of lanes in use.
    """
    parameters = inputs.mean_square_parameters
    arguments = (parameters, mean_squares, parameters.size, seed, first_replicate, lane_count, inputs.k)
    call_prior_tile(inputs.mean_square_address, arguments)


def rescale_loss_coefficients(state: FloatArray, mean_squares: FloatArray, lane_count: int) -> None:
    """Convert the loss coefficients of a known σ to those of its estimate, in place.

    Args:
        state: A variant's state, shape (STATE_SIZE, tile_width).
        mean_squares: Each lane's w, shape (tile_width,).
        lane_count: The number of lanes in use.
    """
    for lane in range(lane_count):
        mean_square = mean_squares[lane]
        state[PHI_ARGUMENT, lane] /= mean_square
        state[QUADRATIC_COEFFICIENT, lane] *= mean_square * mean_square
        state[LINEAR_COEFFICIENT, lane] *= mean_square
