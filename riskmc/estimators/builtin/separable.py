"""The oracle separable rule: the best estimator that applies one function to each coordinate separately.

The oracle receives θ, so its risk under squared error is a lower bound for such estimators.
"""

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.estimators.solvers.posterior_mean import compute_posterior_means
from riskmc.numerics.sorting import count_unique, shell_sort, take


def oracle_separable(x: FloatArray, sigma: FloatArray, theta: FloatArray) -> FloatArray:
    """Return Σθⱼp(x | θⱼ)/Σp(x | θⱼ), the posterior mean under the empirical distribution of θ.

    Args:
        x: The observations, shape (n,). Replicates may be concatenated, so n is a multiple of k.
        sigma: Their standard deviations (for counts, on the variance-stabilising scale), shape (n,).
        theta: The true means, shape (k,).
    """
    atoms, frequencies, _ = count_unique(theta)
    order = shell_sort(atoms)  # This sorts `atoms` in place.
    return compute_posterior_means(x, sigma, atoms, take(frequencies, order))


ESTIMATORS = [
    VectorEstimator(
        name="oracle_separable",
        title="Oracle (separable)",
        function=oracle_separable,
        formula="posterior mean under the distribution of theta",
        citation="Robbins (1951)",
        tags=Tags(
            models=("normal", "poisson", "binomial"),
            supports_unequal_variances=True,
            is_separable_given_theta=True,  # This allows replicates with one θ to be concatenated.
            nanoseconds_per_coordinate=250,
        ),
    ),
]
