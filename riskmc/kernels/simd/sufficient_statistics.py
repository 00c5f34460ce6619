"""The five statistics of a replicate that determine the quadratic loss of every estimator (1 − φ(s)/s)X.

φ is any scalar function, and s is |X|² (about 0 or the mean) or, for counts, ΣX. IS_POISSON is a compile-time
constant that selects the model.

Let ε = X − θ, and let u be the direction in which the mean is taken. For normal data, in units of σ, u is the
unit vector along 1/σ, and ′ marks the component orthogonal to u. For counts, u is all ones, and w holds the
weights of the loss.

    statistic         normal    Poisson
    x_squares         |X′|²     ΣwX²
    cross_product     X′·ε′     ΣwXε
    x_parallel        u·X       u·X
    noise_parallel    u·ε       u·ε
    noise_squares     |ε|²      Σwε²

A `shift`, a number near the mean of θ, is subtracted from normal coordinates before they are summed, so that
centring causes no catastrophic cancellation. Those partial sums have the same five entries, and
`finalize_statistics` turns them into the statistics. Before it is normalised, u is min(σ)/σ.
"""

import math

from riskmc.kernels.simd.bindings import IS_POISSON

type SufficientStatistics = tuple[float, float, float, float, float]
"""The tuple (x_squares, cross_product, x_parallel, noise_parallel, noise_squares)."""


def compute_normal_statistics(
    theta_parallel: float,
    theta_orthogonal: float,
    noise_parallel: float,
    noise_orthogonal: float,
    chi_square: float,
) -> SufficientStatistics:
    """Return the statistics of normal data, from an orthogonal decomposition of the noise.

    Args:
        theta_parallel: u·θ.
        theta_orthogonal: |θ′|.
        noise_parallel: The component of ε along u.
        noise_orthogonal: The component of ε along θ′.
        chi_square: The squared norm of ε in the other k − 2 directions.
    """
    x_orthogonal = theta_orthogonal + noise_orthogonal
    return (
        x_orthogonal * x_orthogonal + chi_square,
        x_orthogonal * noise_orthogonal + chi_square,
        theta_parallel + noise_parallel,
        noise_parallel,
        noise_parallel * noise_parallel + noise_orthogonal * noise_orthogonal + chi_square,
    )


def compute_poisson_statistics(
    total: float, theta_total: float, theta_concentration: float, k: float, is_normalized: bool
) -> SufficientStatistics:
    """Return the conditional expectation of the Poisson statistics, given the total count.

    Args:
        total: The total count ΣX.
        theta_total: Σθ.
        theta_concentration: Σθ²/(Σθ)².
        k: The number of coordinates.
        is_normalized: True if the weights of the loss are 1/θ, and False if they are 1.
    """
    total_noise = total - theta_total
    # Given the total, X has the mean total·p, where p = θ/Σθ. `weight` is Σwp².
    weight = 1.0 / theta_total if is_normalized else theta_concentration
    # Σw·Var(X | total), where X is multinomial given the total.
    conditional_variance = total * ((k - 1.0) / theta_total if is_normalized else 1.0 - theta_concentration)
    x_squares = weight * total * total + conditional_variance
    cross_product = weight * total * total_noise + conditional_variance
    noise_squares = weight * total_noise * total_noise + conditional_variance
    return x_squares, cross_product, total, total_noise, noise_squares


def add_coordinate(
    partial_sums: SufficientStatistics, x: float, noise: float, weight: float, shift: float
) -> SufficientStatistics:
    """Return `partial_sums` with one more coordinate added.

    Args:
        partial_sums: The sums over the coordinates so far.
        x: The coordinate's observation.
        noise: x − θ.
        weight: For counts, the weight of the loss. For normal data, the coordinate's component of u before u
            is normalised.
        shift: The value about which normal data are summed. Counts ignore it.
    """
    x_squares, cross_product, x_parallel, noise_parallel, noise_squares = partial_sums
    if IS_POISSON:
        return (
            x_squares + weight * x * x,
            cross_product + weight * x * noise,
            x_parallel + x,
            noise_parallel + noise,
            noise_squares + weight * noise * noise,
        )
    x -= shift * weight
    return (
        x_squares + x * x,
        cross_product + x * noise,
        x_parallel + weight * x,
        noise_parallel + weight * noise,
        noise_squares + noise * noise,
    )


def compute_fixed_theta_sums(
    theta_dot_noise: float,
    noise_parallel: float,
    noise_squares: float,
    theta_parallel: float,
    theta_orthogonal: float,
    direction_norm: float,
) -> SufficientStatistics:
    """Return the sums that `add_coordinate` would accumulate for a fixed normal θ, without forming X.

    Args:
        theta_dot_noise: θ·ε, with the shift subtracted from θ.
        noise_parallel: u·ε, before u is normalised.
        noise_squares: |ε|².
        theta_parallel: u·θ, with u normalised and the shift subtracted from θ.
        theta_orthogonal: |θ′|.
        direction_norm: The norm of u before it is normalised.
    """
    theta_squares = theta_parallel * theta_parallel + theta_orthogonal * theta_orthogonal
    return (
        theta_squares + 2.0 * theta_dot_noise + noise_squares,
        theta_dot_noise + noise_squares,
        theta_parallel * direction_norm + noise_parallel,
        noise_parallel,
        noise_squares,
    )


def finalize_statistics(
    partial_sums: SufficientStatistics, shift: float, direction_norm: float
) -> SufficientStatistics:
    """Return the statistics: normalise u, project out the parallel component, and undo the shift.

    Args:
        partial_sums: The sums over all k coordinates. For counts, they are already the statistics.
        shift: The value about which the coordinates were summed.
        direction_norm: The norm of u before it is normalised.
    """
    if IS_POISSON:
        return partial_sums
    x_squares, cross_product, x_parallel, noise_parallel, noise_squares = partial_sums
    x_parallel = x_parallel * (1.0 / direction_norm)
    noise_parallel = noise_parallel * (1.0 / direction_norm)
    x_squares = max(x_squares - x_parallel * x_parallel, 0.0)
    # Rounding must not violate Cauchy-Schwarz, |X′·ε′| ≤ |X′||ε|, or an oracle estimator's loss is unbounded.
    bound = math.sqrt(x_squares * noise_squares)
    cross_product = min(max(cross_product - x_parallel * noise_parallel, -bound), bound)
    return x_squares, cross_product, x_parallel + shift * direction_norm, noise_parallel, noise_squares


def compute_products_about_centre(statistics: SufficientStatistics, is_centred: bool) -> tuple[float, float]:
    """Return |X|² and X·ε, taken about the mean if `is_centred`, and otherwise about zero."""
    x_squares, cross_product, x_parallel, noise_parallel, _ = statistics
    if IS_POISSON or is_centred:
        return x_squares, cross_product
    return x_squares + x_parallel * x_parallel, cross_product + x_parallel * noise_parallel
