"""The limited translation estimator: shrinkage toward the mean, with a limit on |estimate − x|."""

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Parameter
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.numerics.vectors import compute_mean, sum_squared_deviations


def limited_translation(x: FloatArray, cap: float, c: float) -> EstimatesAndFit:
    """Return x̄ + max(0, 1 − c/S′²)(x − x̄), clipped to x ± cap, where S′² = Σ(x − x̄)².

    Args:
        x: The observations in units of σ, shape (k,), which are overwritten with the estimates.
        cap: The maximum distance of an estimate from its x, in units of σ.
        c: The shrinkage constant. With 0 the factor is 1, even if S′² = 0.

    Returns:
        The array `x`, and the pair of the factor max(0, 1 − c/S′²) and the mean x̄.
    """
    mean = compute_mean(x)
    sum_of_squares = sum_squared_deviations(x, mean)
    factor = 1.0 - c / max(sum_of_squares, c) if c else 1.0
    for i in range(x.size):
        shift = (1.0 - factor) * (x[i] - mean)
        x[i] = x[i] - min(max(shift, -cap), cap)
    return x, (factor, mean)


ESTIMATORS = [
    VectorEstimator(
        name="limited_translation",
        title="Limited translation",
        function=limited_translation,
        formula="efron_morris_plus, clipped to X +- cap sigma",
        citation="after Efron and Morris (1972), but with a fixed cap",
        parameters={"cap": Parameter(1, low=0), "c": Parameter("max(0, k-3)", low=0)},
        fitted_names=("factor", "mean"),
        fitted_sigma_powers=(0, 1),
    ),
]
