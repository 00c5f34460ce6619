"""Importance sampling for rare draws, applied to a replicate's sufficient statistics.

The normal model moves some replicates near the pole, where X equals the point that it is shrunk toward (its
centre) and 1/|X|² diverges. The Poisson model increments one random count in half of the replicates.
docs/method.md gives the weights. IS_POISSON is a compile-time constant.

ε = X − θ is the noise, u is the unit vector along 1/σ, and ′ marks the component orthogonal to u.
"""

import math

from riskmc.kernels.simd.bindings import IS_POISSON
from riskmc.kernels.simd.sufficient_statistics import SufficientStatistics, compute_products_about_centre
from riskmc.models.counts import draw_increment_index
from riskmc.models.normal import compute_pole_log_ratio, draw_pole_radius
from riskmc.numerics.elementary import Word

MIN_NOISE_SQUARES = 1e-30
"""The lower bound on a squared norm of the noise that is used as a divisor."""


def compute_proposal_draw(first_word: Word, second_word: Word, candidate_count: int) -> float:
    """Return a replicate's draw from the proposal distribution of its model.

    Args:
        first_word, second_word: 64 random bits each.
        candidate_count: The number of counts that may be incremented: k, or 1 if only the total is drawn.

    Returns:
        For counts, the index of the count to increment, which is out of range if there is none. For normal
        data, the distance from the pole, which is 0 if the replicate is not moved.
    """
    if IS_POISSON:
        return draw_increment_index(second_word, candidate_count)
    return draw_pole_radius(first_word, second_word)


def move_statistics_to_pole(
    statistics: SufficientStatistics, radius: float, is_centred: bool
) -> tuple[SufficientStatistics, float, float]:
    """Move X to the distance `radius` from its centre, in the direction of the noise.

    Args:
        statistics: The replicate's statistics before the move.
        radius: The distance, or 0 to leave the statistics unchanged.
        is_centred: True if the centre is the mean of X, and False if it is zero.

    Returns:
        The new statistics, and the `scale` and `offset` for which the new X is scale·ε + offset·u.
    """
    # |X′|², X′·ε′, u·X, u·ε and |ε|².
    x_squares, cross_product, x_parallel, noise_parallel, noise_squares = statistics
    # These three are |ε′|², θ′·ε′ and |θ′|².
    orthogonal_noise_squares = max(noise_squares - noise_parallel * noise_parallel, 0.0)
    theta_dot_noise = cross_product - orthogonal_noise_squares
    orthogonal_theta_squares = x_squares - 2.0 * cross_product + orthogonal_noise_squares

    noise_squares_about_centre = orthogonal_noise_squares if is_centred else noise_squares
    scale = radius / math.sqrt(max(noise_squares_about_centre, MIN_NOISE_SQUARES))
    new_x_parallel = x_parallel if is_centred else scale * noise_parallel
    new_noise_parallel = noise_parallel + (new_x_parallel - x_parallel)
    new_x_squares = scale * scale * orthogonal_noise_squares
    new_noise_squares = (
        new_x_squares
        - 2.0 * scale * theta_dot_noise
        + orthogonal_theta_squares
        + new_noise_parallel * new_noise_parallel
    )
    new_cross_product = new_x_squares - scale * theta_dot_noise
    moved = (new_x_squares, new_cross_product, new_x_parallel, new_noise_parallel, new_noise_squares)
    new_statistics = moved if radius > 0.0 else statistics
    offset = new_x_parallel - scale * noise_parallel
    return new_statistics, scale, offset


def move_coordinate_to_pole(x: float, noise: float, scale: float, offset: float) -> tuple[float, float]:
    """Return one coordinate's x and noise after `move_statistics_to_pole`.

    Args:
        x, noise: The values before the move.
        scale: The scale of the move, which is 0 if the replicate is not moved.
        offset: The offset of the move, multiplied by the coordinate's component of u.
    """
    new_x = scale * noise + offset if scale > 0.0 else x
    return new_x, noise + (new_x - x)


def compute_log_likelihood_ratio(
    statistics: SufficientStatistics, is_centred: bool, dimension: int, pole_constant: float
) -> float:
    """Return the log of the density of X for a moved replicate over its density under the model.

    Args:
        statistics: The replicate's statistics after any move.
        is_centred: True if the pole is at the mean of X, and False if it is at zero.
        dimension: k, minus 1 if `is_centred`.
        pole_constant: The log of the normalising constant for `dimension`.
    """
    _, _, _, noise_parallel, noise_squares = statistics
    x_squares = compute_products_about_centre(statistics, is_centred)[0]
    if is_centred:
        orthogonal_noise_squares = noise_squares - noise_parallel * noise_parallel
        return compute_pole_log_ratio(x_squares, orthogonal_noise_squares, dimension, pole_constant)
    return compute_pole_log_ratio(x_squares, noise_squares, dimension, pole_constant)
