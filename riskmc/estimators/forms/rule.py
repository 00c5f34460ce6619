"""Estimators that apply one scalar function, a rule, to each coordinate.

`estimate` is a placeholder that is bound at compile time to the rule's *adapter*: a wrapper with a fixed
signature, which passes on only the inputs that the rule declares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.function import ScalarEstimator, estimate, get_adapter_parameter
from riskmc.estimators.scaling import Inputs, call_rescaled, get_sigma_or_ones
from riskmc.jit.interpreter import is_interpreting
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
from riskmc.models.base import Batch
lazy from riskmc.jit.linker import compile_function


def compute_weighted_total(values: FloatArray, sigma: FloatArray) -> FloatArray:
    """Sum each replicate with weights proportional to 1/σ² that average 1. The shape is (replicates, 1)."""
    precisions = (sigma.min(axis=1, keepdims=True) / sigma) ** 2
    weights = precisions / precisions.mean(axis=1, keepdims=True)
    return np.asarray((weights * values).sum(axis=1, keepdims=True))


def _compute_sum_of_squares(x: FloatArray, sigma: FloatArray) -> FloatArray:
    """Return σᵢ²·Σⱼ(xⱼ/σⱼ)² for each coordinate i, which is Σ(x/σ)² once `call_rescaled` divides by σᵢ²."""
    return np.asarray(sigma**2 * np.square(x / sigma).sum(axis=1, keepdims=True))


STATISTICS: dict[str, Callable[[FloatArray, FloatArray], FloatArray]] = {
    "s2": _compute_sum_of_squares,
    "total": compute_weighted_total,
    "mean": lambda x, sigma: compute_weighted_total(x, sigma) / x.shape[1],
    "k": lambda x, sigma: np.full((1, 1), float(x.shape[1])),
}
"""The statistics of the whole vector that a rule may declare as inputs, as functions of x and σ."""


def _apply_to_coordinates(
    x: FloatArray,
    s2: FloatArray,
    mean: FloatArray,
    total: FloatArray,
    k: FloatArray,
    sigma: FloatArray,
    parameters: FloatArray,
    out: FloatArray,
) -> None:
    """Write the rule's value for each element of the flat input arrays to `out`."""
    for i in range(out.size):
        out[i] = estimate(x[i], s2[i], mean[i], total[i], k[i], sigma[i], parameters)


@lru_cache(maxsize=256)
def _compile_loop(estimator: RuleEstimator) -> Callable[..., None]:
    """Compile `_apply_to_coordinates` for one estimator."""
    adapter = estimator.link_adapter()
    loop: Callable[..., None] = compile_function(
        _apply_to_coordinates, NO_ALLOCATION_OPTIONS, estimate=adapter
    )
    return loop


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleEstimator(ScalarEstimator):
    """An estimator whose function is rule(x, ...), the estimate of one coordinate."""

    ADAPTER_INPUTS = ("s2", "mean", "total", "k", "sigma")

    def _apply_function(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        # `ordinary_estimates` is x, divided by the exposures or trials if the model has them.
        inputs = {"x": batch.ordinary_estimates if "sigma" in self.input_names else batch.x}
        for name in self.input_names:
            if name in STATISTICS:
                inputs[name] = STATISTICS[name](batch.x, get_sigma_or_ones(batch))
            else:
                inputs[name] = batch.arrays[name]
        return call_rescaled(self, batch, inputs, partial(self._run_loop, configured))

    def _run_loop(self, configured: ConfiguredEstimator, inputs: Inputs) -> EstimatorOutput:
        """Apply the rule to inputs that `call_rescaled` has converted to the rule's units (x or x/σ)."""
        estimates = np.empty(inputs["x"].shape)
        flat_inputs = {
            get_adapter_parameter(name): np.broadcast_to(values, estimates.shape).flatten()
            for name, values in inputs.items()
        }
        # x is passed as a dummy for the inputs that the rule does not read.
        arguments = [flat_inputs.get(name, flat_inputs["x"]) for name in ("x", *self.ADAPTER_INPUTS)]
        loop = self.bind_loop(_apply_to_coordinates, configured) if is_interpreting() else _compile_loop(self)
        loop(*arguments, configured.parameter_array, estimates.ravel())
        return EstimatorOutput(estimates)

    @property
    def is_separable(self) -> bool:
        return {"s2", "mean", "total"}.isdisjoint(self.input_names)
