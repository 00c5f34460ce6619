"""Estimators of the form centre + (1 − φ/S)(x − centre), where φ is a scalar function of the statistic S.

Under the normal model S is the sum of squares Σ((x − centre)/σ)². For counts it is their total.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput, Tags
from riskmc.estimators.forms.function import ScalarEstimator, estimate
from riskmc.estimators.solvers.linear.regression import fit_weighted_regressions
from riskmc.jit.interpreter import is_interpreting
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
from riskmc.models.base import Batch, Model
from riskmc.numerics.vectors import add_unordered, broadcast_row_index
lazy from riskmc.jit.linker import compile_function

ZERO, MEAN, TRUE_MEAN = range(3)
TARGET_CODES = {"zero": ZERO, "mean": MEAN, "true_mean": TRUE_MEAN}
"""The values of `Tags.target` as integers, for compiled code."""


def _compute_weighted_means(x: FloatArray, theta: FloatArray, sigma: FloatArray) -> tuple[float, float]:
    """Return the precision-weighted means of x and of x − θ.

    Each is accumulated relative to its first value, so that the mean of equal values is exactly that value.
    """
    weight_sum = x_sum = noise_sum = 0.0
    for i in range(x.size):
        weight = (sigma[0] / sigma[i]) ** 2
        weight_sum = add_unordered(weight_sum, weight)
        x_sum = add_unordered(x_sum, weight * (x[i] - x[0]))
        noise_sum = add_unordered(noise_sum, weight * ((x[i] - theta[i]) - (x[0] - theta[0])))
    return x[0] + x_sum / weight_sum, x[0] - theta[0] + noise_sum / weight_sum


def _shrink_replicates(
    x_rows: FloatArray,
    theta_rows: FloatArray,
    sigma_rows: FloatArray,
    target: int,
    statistic_power: int,
    parameters: FloatArray,
    out: FloatArray,
) -> None:
    """Write x − (φ/S)(x − centre) for each replicate to `out`, where S = Σ((x − centre)/σ)^statistic_power.

    `estimate` is bound at compile time to the estimator's *adapter*: its φ, with a fixed signature.
    For TRUE_MEAN, the mean of x − θ is also subtracted, which moves the estimates' mean to that of θ.
    """
    for row in range(len(out)):
        x = x_rows[row]
        theta = theta_rows[broadcast_row_index(theta_rows, row)]
        sigma = sigma_rows[broadcast_row_index(sigma_rows, row)]
        centre, noise_mean = (0.0, 0.0) if target == ZERO else _compute_weighted_means(x, theta, sigma)
        statistic = cross = 0.0
        for i in range(x.size):
            inverse_sigma = 1.0 / sigma[i]
            z = (x[i] - centre) * inverse_sigma
            statistic = add_unordered(statistic, z * z if statistic_power == 2 else z)
            cross = add_unordered(cross, z * (x[i] - theta[i] - noise_mean) * inverse_sigma)
        # If S is 0, x equals its centre and any finite shrinkage gives the same estimate.
        statistic = statistic if statistic != 0.0 else 1.0
        shrinkage = estimate(statistic, float(x.size), cross, parameters) / statistic
        target_offset = noise_mean * (target == TRUE_MEAN)
        for i in range(x.size):
            out[row, i] = x[i] - (shrinkage * (x[i] - centre) + target_offset)


@lru_cache(maxsize=256)
def _compile_loop(estimator: PhiEstimator) -> Callable[..., None]:
    """Compile `_shrink_replicates` for one estimator."""
    loop: Callable[..., None] = compile_function(
        _shrink_replicates, NO_ALLOCATION_OPTIONS, estimate=estimator.link_adapter()
    )
    return loop


@dataclass(frozen=True, eq=False, kw_only=True)
class PhiEstimator(ScalarEstimator):
    """An estimator whose function is φ(S, ...).

    An oracle, which knows θ, may read `cross`: Σ(x − centre)ε/σ², where ε is x − θ, centred as x is.
    """

    ADAPTER_INPUTS = ("k", "cross")

    excess_given_total: Callable[..., FloatArray] | None = None
    """The closed form, if any, of a function of the total count whose mean is risk − ordinary risk."""

    def _apply_function(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        if not self.tags.uses_covariates:
            return EstimatorOutput(
                self._shrink_rows(configured, batch, batch.x, TARGET_CODES[self.tags.target])
            )
        # Shrinking toward a regression is shrinking its residuals toward 0.
        prior_variance = np.zeros(1)  # The weights are then 1/σ².
        residuals = fit_weighted_regressions(batch.x, batch.sigma, batch.regressors, prior_variance)[0]
        return EstimatorOutput(batch.x + (self._shrink_rows(configured, batch, residuals, ZERO) - residuals))

    def _shrink_rows(
        self, configured: ConfiguredEstimator, batch: Batch, x: FloatArray, target: int
    ) -> FloatArray:
        """Shrink each replicate in `x` toward `target`, which is one of TARGET_CODES."""
        # Real data have no θ, so x is a placeholder. Only an oracle's result depends on it.
        theta = batch.arrays.get("theta", x)
        arrays = map(np.ascontiguousarray, (x, theta, batch.sigma))
        estimates = np.empty(x.shape)
        loop = self.bind_loop(_shrink_replicates, configured) if is_interpreting() else _compile_loop(self)
        loop(*arrays, target, batch.model.phi_power, configured.parameter_array, estimates)
        return estimates

    def supports_model(self, model: Model) -> bool:
        return super().supports_model(model) and bool(model.phi_argument)

    @property
    def is_user_code(self) -> bool:
        """False even for a user's φ, because the analytic results for this form hold for any φ."""
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinaryEstimator(PhiEstimator):
    """The unbiased estimator of any model: x, or counts divided by their exposures or trials. Its φ is 0."""

    def compute_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        return EstimatorOutput(batch.ordinary_estimates)

    def get_output_names(self, configured: ConfiguredEstimator, batch: Batch) -> tuple[str, ...] | None:
        if batch.model.compute_interval(batch, configured.level) is None:
            return ()
        return super().get_output_names(configured, batch)

    def supports_model(self, model: Model) -> bool:
        return True

    @property
    def supports_unequal_sizes(self) -> bool:
        """True: the exposures or trials may differ between coordinates."""
        return True


def add_equal_sigma_specialization[Form: Estimator](estimator: Form, phi: Callable[..., float]) -> Form:
    """Declare that, if all σ are equal, `estimator` is the φ estimator that shrinks toward the mean by `phi`.

    Studies then have exact risks, and draw only sufficient statistics.
    """
    specialization = PhiEstimator(
        name=estimator.name,
        title=estimator.title,
        formula=estimator.formula,
        citation=estimator.citation,
        function=phi,
        tags=Tags(target="mean", min_k=estimator.tags.min_k),
    )
    return replace(estimator, specializations={**estimator.specializations, "equal sigma": specialization})
