"""The Poisson estimators of Stigler (1990), section 4.

Z ~ Poisson(λ), and T = ΣZ is the total count. In the code, Z is `x` and λ is `theta`.
"""

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Parameter, Tags
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.models.vector import Vector


def clevenson_zidek(total: float, c: float) -> float:
    """Return the shrinkage function φ(T) = cT/(T + c), for which the estimate (1 − φ/T)Z is TZ/(T + c)."""
    return c * total / (total + c)


def oracle_weighted(x: FloatArray, theta: FloatArray) -> FloatArray:
    """Overwrite x with bZ, where b = T/Σ(Z²/λ) is the slope of λ on Z in a regression weighted by 1/λ."""
    total = weighted_squares = 0.0
    for i in range(x.size):
        total += x[i]
        weighted_squares += x[i] * x[i] / theta[i] if x[i] > 0 else 0.0
    slope = total / weighted_squares if total > 0 else 0.0
    for i in range(x.size):
        x[i] *= slope
    return x


def compute_excess_given_total(
    totals: FloatArray, theta: Vector, is_normalized: bool, c: float
) -> FloatArray:
    """Evaluate a function of T whose expectation is the risk of `clevenson_zidek` minus that of Z.

    The function is arranged to avoid cancellation when T is large.

    Args:
        totals: The values of T.
        theta: The means λ.
        is_normalized: True for the loss Σ(estimate − λ)²/λ, and False for squared error.
        c: The constant in the estimate TZ/(T + c).

    Returns:
        An array with the shape of `totals`.
    """
    if c == 0:
        return 0 * totals
    if is_normalized:
        k = theta.k
        constant_term = k * c * (c + 2)
        quadratic = ((c - 2 * (k - 1)) * totals + c * (c + 2 - 3 * k) - 2 * (k - 1)) * totals - constant_term
        return c * quadratic / ((totals + c) * (totals + 1 + c) ** 2)
    # Given T, Z is multinomial with the probabilities p = λ/Σλ. The concentration is Σp².
    concentration = theta.sum_of_squared_shares
    phi = c * totals / (totals + c)
    multinomial_term = (c / (totals + c) - 2) * (1 - concentration)
    # This is Σλ·[φ(T + 1) − φ(T)], whose expectation is Cov(T, φ).
    covariance_term = c * c * theta.total / ((totals + 1 + c) * (totals + c))
    return phi * (phi * concentration + multinomial_term) - 2 * concentration * covariance_term


ESTIMATORS = [
    PhiEstimator(
        name="clevenson_zidek",
        title="Clevenson-Zidek",
        function=clevenson_zidek,
        formula="T/(T + c) Z",
        citation="Clevenson and Zidek (1975)",
        parameters={"c": Parameter("k-1", low=0)},
        excess_given_total=compute_excess_given_total,
        tags=Tags(models=("poisson",), dominance_offset=1),  # It dominates Z for 0 < c < 2(k − 1).
    ),
    VectorEstimator(
        name="oracle_weighted",
        title="Oracle (weighted)",
        function=oracle_weighted,
        formula="b Z, with b = T / sum(Z^2/lambda)",
        citation="Stigler (1990), section 4",
        tags=Tags(models=("poisson",)),
    ),
]
