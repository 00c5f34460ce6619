"""The excess of one replicate: an estimator's loss minus the ordinary loss, that of X.

The excess is computed from the noise, not as a difference of losses, so it stays accurate when θ is huge.
A *φ estimator* is (1 − φ(s)/s)X, where s, `phi_argument`, is the squared norm of X about its centre, or the
total count. A *rule* estimates one coordinate at a time. The noise is ε = X − θ. `x_parallel` is u·X and
`noise_parallel` is u·ε, where u is the unit vector along 1/σ or, for Poisson data, all ones.

The imported upper-case flags are compile-time constants, and so is `estimate`: the estimator's φ or rule.
"""

from riskmc.arrays import FloatArray
from riskmc.estimators.forms.function import estimate
from riskmc.kernels.simd.bindings import (
    ABSOLUTE,
    IN_DATA_UNITS,
    IS_BUILTIN,
    IS_PHI,
    IS_POISSON,
    TO_MEAN,
    TO_TRUE_MEAN,
)
from riskmc.kernels.simd.sufficient_statistics import SufficientStatistics, compute_products_about_centre
from riskmc.metrics.losses import compute_coordinate_excess
from riskmc.numerics.vectors import add_unordered

type LossCoefficients = tuple[float, float, float, float]
"""The tuple (phi_argument, noise_control, quadratic, linear), which all φ estimators share.

The importance-weighted excess is φ·(φ·quadratic − linear). `noise_control` is a control variate: X·ε about
the centre, or Σε for Poisson data. It is also passed to φ, where only an oracle reads it.
"""


def compute_loss_coefficients(
    statistics: SufficientStatistics, is_centred: bool, dimension: int, importance_weight: float
) -> LossCoefficients:
    """Return the excess of a replicate as a quadratic in φ.

    The estimate (1 − h)X has the excess h·(h·x_squares − 2·cross_product), where h = φ/phi_argument, and
    x_squares and cross_product are X·X and X·ε about the centre, with the weights of the loss.

    Args:
        statistics: The replicate's sufficient statistics.
        is_centred: True to shrink toward the mean, and False to shrink toward zero.
        dimension: k, minus 1 if `is_centred`.
        importance_weight: A factor that multiplies both coefficients.
    """
    x_squares, cross_product = compute_products_about_centre(statistics, is_centred)
    _, _, x_parallel, noise_parallel, _ = statistics
    phi_argument = x_parallel if IS_POISSON else x_squares
    # If X equals its centre, nothing can shrink: the coefficients are 0, and φ receives 1 instead of 0.
    can_shrink = (phi_argument > 0.0) & (dimension > 0)
    phi_argument = phi_argument if can_shrink else 1.0
    inverse = (1.0 if can_shrink else 0.0) / phi_argument
    quadratic = importance_weight * inverse * (x_squares * inverse if IS_POISSON else 1.0)
    noise_control = noise_parallel if IS_POISSON else cross_product
    linear = 2.0 * importance_weight * inverse * cross_product
    return phi_argument, noise_control, quadratic, linear


def compute_phi_excess(
    coefficients: LossCoefficients,
    noise_parallel: float,
    importance_weight: float,
    k: float,
    parameters: FloatArray,
) -> float:
    """Return the weighted excess of a φ estimator under a quadratic loss.

    Args:
        coefficients: The replicate's loss coefficients.
        noise_parallel: u·ε, which an estimator that knows the mean of θ removes from its error.
        importance_weight: The weight that `coefficients` already include.
        k: The number of coordinates.
        parameters: The estimator's parameter values, shape (parameter_count,).
    """
    phi_argument, noise_control, quadratic, linear = coefficients
    phi: float = estimate(phi_argument, k, noise_control, parameters)
    excess = phi * (phi * quadratic - linear)
    return excess - importance_weight * noise_parallel * noise_parallel if TO_TRUE_MEAN else excess


def _subtract_observation(estimated: float, x: float, sigma: float) -> float:
    """Return `estimated` − `x` in units of σ, which is exactly 0 if they are equal."""
    if IN_DATA_UNITS:
        return 0.0 if estimated == x else (estimated - x) * (1.0 / sigma)
    # Reassociation simplifies (x − threshold) − x to −threshold. A user's rule must round as written.
    return add_unordered(estimated, -x) if IS_BUILTIN else estimated - x


def compute_displacement(
    x: float,
    statistics: SufficientStatistics,
    unweighted_squares: float,
    sigma: float,
    unit_direction: float,
    k: float,
    parameters: FloatArray,
) -> float:
    """Return one coordinate's estimate minus `x`, in units of σ, for a rule or a φ estimator.

    Args:
        x: The coordinate's observation, in units of σ.
        statistics: The replicate's sufficient statistics.
        unweighted_squares: ΣX², without the weights of the loss. Only rules for counts read it.
        sigma: The coordinate's σ.
        unit_direction: The coordinate's component of the unit vector u.
        k: The number of coordinates.
        parameters: The estimator's parameter values, shape (parameter_count,).
    """
    _, _, x_parallel, noise_parallel, _ = statistics
    if IS_PHI:
        dimension = int(k) - int(TO_MEAN)
        coefficients = compute_loss_coefficients(statistics, TO_MEAN, dimension, 1.0)
        phi_argument, noise_control, quadratic, _ = coefficients
        phi: float = estimate(phi_argument, k, noise_control, parameters)
        # For normal data with a weight of 1, `quadratic` is 1/phi_argument, or 0 if nothing can shrink.
        factor = -phi * (1.0 / phi_argument if IS_POISSON else quadratic)
        displacement = factor * (x - x_parallel * unit_direction if TO_MEAN else x)
        return displacement - noise_parallel * unit_direction if TO_TRUE_MEAN else displacement
    # A rule's arguments are (x, sum of squares, mean, total, k, σ, parameters).
    if IS_POISSON:
        rate: float = estimate(x, unweighted_squares, x_parallel / k, x_parallel, k, sigma, parameters)
        return rate - x
    scale = sigma if IN_DATA_UNITS else 1.0
    x_squares = compute_products_about_centre(statistics, False)[0] * scale * scale
    mean = x_parallel * unit_direction * scale
    estimated = estimate(x * scale, x_squares, mean, mean * k, k, sigma, parameters)
    return _subtract_observation(estimated, x * scale, sigma)


def compute_rule_excess(
    loss_weight: float,
    noise: float,
    x: float,
    statistics: SufficientStatistics,
    unweighted_squares: float,
    sigma: float,
    unit_direction: float,
    k: float,
    parameters: FloatArray,
) -> float:
    """Return one coordinate's term of the excess.

    Args:
        loss_weight: The coordinate's weight in the loss.
        noise: x − θ.
        x, statistics, unweighted_squares, sigma, unit_direction, k, parameters: See `compute_displacement`.
    """
    displacement = compute_displacement(
        x, statistics, unweighted_squares, sigma, unit_direction, k, parameters
    )
    return loss_weight * compute_coordinate_excess(displacement, noise, ABSOLUTE)
