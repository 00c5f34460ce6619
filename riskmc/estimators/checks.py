"""Checks that a user's estimator has one well-defined result for each replicate.

The result must not depend on the order of the calls, on the other replicates, or, unless the config
states `units`, on whether the function receives x or x/σ. The *ordinary* estimate is the unshrunken one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.function import FunctionEstimator
from riskmc.estimators.forms.user import SCALED_INPUTS, ConfiguredUserEstimator, is_user_function
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE
from riskmc.models.base import Batch
from riskmc.user_functions.checks import (
    CallBudget,
    Check,
    Comparison,
    RepeatabilityCheck,
    Tolerance,
    check_user_function,
)
from riskmc.user_functions.return_values import flatten_numbers

DISPLACEMENT_TOLERANCE = 1e-6
"""The permitted difference between two estimates, relative to σ + |estimate − ordinary estimate|."""
MAGNITUDE_TOLERANCE = 1e-12
"""An additional permitted difference, relative to |ordinary estimate|."""
OUTPUT_RELATIVE_TOLERANCE = 1e-6
"""The permitted relative difference in an output other than the estimates."""
OUTPUT_SCALE_TOLERANCE = 1e-9
"""An additional permitted difference in such an output, relative to its largest finite magnitude."""


def describe_estimator(configured: ConfiguredEstimator) -> str:
    """Return the phrase that names an estimator in error messages, which checks receive as `subject`."""
    return f'estimator "{configured}"'


def compute_unbatched_output(configured: ConfiguredUserEstimator, batch: Batch) -> EstimatorOutput:
    """Run a user's function as Python on one replicate at a time. A failure leaves a row of NaN estimates."""
    output = configured.estimator.compute_unbatched_output(configured, batch)
    is_valid = (abs(output.estimate) < MAX_ESTIMATE_MAGNITUDE).all(axis=1)
    output.estimate[~is_valid] = np.nan
    return output


def flatten_outputs(configured: ConfiguredUserEstimator, batch: Batch) -> FloatArray:
    """Return all outputs of a user's function as one vector, with estimates as (estimate − ordinary)/σ."""
    arrays = configured.estimator.compute_unbatched_output(configured, batch).arrays
    displacements = (arrays.pop("estimate") - batch.ordinary_estimates) / batch.sigma
    return flatten_numbers([displacements, *arrays.values()])


def _mask_failed_replicates(estimates: FloatArray) -> FloatArray:
    """Return a copy in which each row that has a non-finite value is all NaN."""
    return np.where(np.isfinite(estimates).all(axis=-1, keepdims=True), estimates, np.nan)


def compare_estimates(batch: Batch, actual: FloatArray, expected: FloatArray) -> Comparison:
    """Compare two sets of estimates up to rounding. A replicate that fails in both counts as agreeing.

    Args:
        batch: The data, whose σ and ordinary estimates determine the tolerance.
        actual: Estimates or interval bounds, of shape (replicates, k).
        expected: The values that they must equal, of the same shape.
    """
    ordinary = batch.ordinary_estimates
    displacement_scale = batch.sigma + abs(expected - ordinary)
    tolerance = Tolerance(
        absolute=DISPLACEMENT_TOLERANCE * displacement_scale + MAGNITUDE_TOLERANCE * abs(ordinary)
    )
    return Comparison(_mask_failed_replicates(actual), _mask_failed_replicates(expected), tolerance)


def _compare_outputs(actual: object, expected: object) -> Comparison:
    """Compare all the numbers in two values of an output other than the estimates."""
    expected_numbers = flatten_numbers([expected])
    scale = abs(expected_numbers[np.isfinite(expected_numbers)]).max(initial=0)
    tolerance = Tolerance(relative=OUTPUT_RELATIVE_TOLERANCE, absolute=OUTPUT_SCALE_TOLERANCE * scale)
    return Comparison(flatten_numbers([actual]), expected_numbers, tolerance)


@dataclass(frozen=True)
class EstimateRepeatabilityCheck(RepeatabilityCheck):
    """The property that estimates are the same when the replicates are evaluated again, in reverse order."""

    configured: ConfiguredUserEstimator
    batch: Batch

    def collect_evidence(self) -> list[Comparison]:
        forward = compute_unbatched_output(self.configured, self.batch).estimate
        backward = compute_unbatched_output(self.configured, self.batch[::-1]).estimate
        return [compare_estimates(self.batch, forward, backward[::-1])]


@dataclass(frozen=True)
class BatchIndependenceCheck(Check[Comparison]):
    """The property that a replicate's outputs are the same in a call with many replicates as alone."""

    configured: ConfiguredUserEstimator
    batch: Batch

    def collect_evidence(self) -> list[Comparison]:
        unbatched = compute_unbatched_output(self.configured, self.batch)
        is_valid = np.isfinite(unbatched.estimate).all(axis=1)
        if not is_valid.any():
            return []
        valid_batch = self.batch[is_valid]
        try:
            batched = self.configured.estimate_interpreted(valid_batch)
        except RiskmcError:  # The simulation raises this error too, and reports which replicate failed.
            return []
        comparisons = [compare_estimates(valid_batch, batched.estimate, unbatched.estimate[is_valid])]
        for name in self.configured.requested_outputs:
            comparisons.append(_compare_outputs(batched.arrays[name], unbatched.arrays[name][is_valid]))
        return comparisons

    def create_error(self, subject: str, violation: Comparison | None) -> RiskmcError:
        return RiskmcError(
            f"{subject} has batched = true, but its output for one replicate depends on the others. "
            "Each row of x is a replicate, so sums and means require axis=-1, keepdims=True, and k is "
            "x.shape[-1]. Otherwise, or if it draws random numbers, remove batched = true."
        )


def has_unstated_units(configured: ConfiguredEstimator) -> bool:
    """Return whether the user has not said if the estimator's function is to receive x or x/σ."""
    estimator = configured.estimator
    return isinstance(estimator, FunctionEstimator) and estimator.units == "unstated"


@lru_cache(maxsize=64)
def _copy_with_sigma_units(estimator: FunctionEstimator) -> FunctionEstimator:
    """Return a copy with units = "sigma". It is cached, because compiled code is cached by estimator."""
    return replace(estimator, units="sigma")


def _compute_estimates_and_bounds(configured: ConfiguredEstimator, batch: Batch) -> list[FloatArray]:
    """Return the estimates and any requested bounds, with NaN where the function fails."""
    if not is_user_function(configured):  # A formula, which has no bounds.
        return [configured.compute_estimates(batch)]
    output = configured.estimator.compute_unbatched_output(configured, batch)
    return [output.estimate, *(output.bounds or ())]


class UnitIndependenceCheck(Check[Comparison]):
    """The property that an estimator gives the same results on x as on x/σ, once multiplied by σ."""

    def __init__(
        self, configured: ConfiguredEstimator, batch: Batch, scales: FloatArray | float = 1.0
    ) -> None:
        """Prepare the check.

        Args:
            configured: An estimator for which `has_unstated_units` is true.
            batch: The data, before they are multiplied by `scales`.
            scales: The multipliers of x and θ, but not σ: a number, or an array of shape (replicates, 1).
        """
        assert isinstance(configured.estimator, FunctionEstimator)
        self._in_data_units = configured
        self._in_sigma_units = replace(configured, estimator=_copy_with_sigma_units(configured.estimator))
        self._batch = batch
        self._scaled_batch = batch.with_arrays(
            **{name: scales * batch.arrays[name] for name in SCALED_INPUTS if name in batch.arrays}
        )

    def get_budget(self) -> CallBudget | None:
        if not is_user_function(self._in_data_units):
            return None
        return CallBudget(
            calibration_call=lambda: _compute_estimates_and_bounds(self._in_data_units, self._batch[:1]),
            call_count=2 * len(self._batch),
        )

    def collect_evidence(self) -> Iterable[Comparison]:
        batch = self._scaled_batch
        data_unit_outputs = _compute_estimates_and_bounds(self._in_data_units, batch)
        sigma_unit_outputs = _compute_estimates_and_bounds(self._in_sigma_units, batch)
        # A generator, so that these arrays are allocated outside the memory limit on the user's function.
        return (
            compare_estimates(batch, actual, expected)
            for actual, expected in zip(data_unit_outputs, sigma_unit_outputs, strict=True)
        )

    def create_error(self, subject: str, violation: Comparison | None) -> RiskmcError:
        message = (
            f"sigma or its estimate may differ from 1, and the results of {subject} depend on the "
            "units of x. "
            'Add units = "data" (--units data) to pass x unchanged, '
            'or units = "sigma" (--units sigma) to pass x/sigma and multiply the result by sigma.'
        )
        if self._batch.auxiliary:
            message += " Auxiliary data are never rescaled."
        return RiskmcError(message)


def validate_units(configured: ConfiguredEstimator, batch: Batch) -> None:
    """Raise if `units` is unstated, and the results for `batch` depend on the choice of x or x/σ."""
    if has_unstated_units(configured):
        check_user_function(describe_estimator(configured), [UnitIndependenceCheck(configured, batch)])
