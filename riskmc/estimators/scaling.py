"""Conversion of an estimator's inputs from the data's units of measurement to multiples of σ, and back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Estimator, EstimatorOutput
from riskmc.models.base import Batch

type Inputs = dict[str, NDArray[Any]]
"""A function's array arguments by name. Each has one row per replicate, or one row that all share."""

SIGMA_POWERS = {"x": 1, "theta": 1, "mean": 1, "total": 1, "s2": 2}
"""The power of σ in the units of each input. The last three are the mean, sum and sum of squares of x."""


def get_sigma_or_ones(batch: Batch) -> FloatArray:
    """Return σ, or a row of ones under a model that has no σ."""
    return batch.sigma if batch.model.has_sigma else np.ones((1, batch.x.shape[1]))


def drop_sizes(batch: Batch) -> Batch:
    """Return count data without their sizes (exposures or trials). θ changes from a rate to a mean count."""
    arrays = {"x": batch.x, "sigma": get_sigma_or_ones(batch)}
    if "theta" in batch.arrays:
        arrays["theta"] = batch.theta * batch.sizes
    return replace(batch, model=batch.model.with_inputs(has_exposures_or_trials=False), arrays=arrays)


def _get_divisor(estimator: Estimator, batch: Batch) -> FloatArray | None:
    """Return the σ that the estimator's inputs are divided by, or None if they need no division."""
    if estimator.works_in_data_units or not batch.model.has_sigma:
        return None
    first_sigma = batch.sigma[:1, :1]
    if (batch.sigma != first_sigma).any():
        return batch.sigma
    return None if first_sigma.item() == 1 else first_sigma


def _divide_inputs(inputs: Inputs, divisor: FloatArray, scaled_names: Collection[str]) -> Inputs:
    """Return `inputs`, with each of `scaled_names` divided by its power of `divisor`."""
    scaled = {name: inputs[name] / divisor ** SIGMA_POWERS[name] for name in scaled_names if name in inputs}
    return inputs | scaled


def rescale_inputs(
    estimator: Estimator, batch: Batch, inputs: Inputs, scaled_names: Collection[str]
) -> Inputs:
    """Convert inputs to an estimator's units, for a call whose output needs no conversion.

    Args:
        estimator, batch, inputs, scaled_names: As in `call_rescaled`.
    """
    divisor = _get_divisor(estimator, batch)
    return inputs if divisor is None else _divide_inputs(inputs, divisor, scaled_names)


def call_rescaled(
    estimator: Estimator,
    batch: Batch,
    inputs: Inputs,
    call: Callable[[Inputs], EstimatorOutput],
    scaled_names: Collection[str] = SIGMA_POWERS,
    fitted_powers: Mapping[str, int] | None = None,
) -> EstimatorOutput:
    """Convert inputs to an estimator's units, call it, and convert its output back.

    Args:
        estimator: The estimator, which determines the units.
        batch: The data, which supply σ.
        inputs: The arguments in the units of the data.
        call: The function that applies the estimator to the converted arguments.
        scaled_names: The inputs that have units. Their powers of σ are in `SIGMA_POWERS`.
        fitted_powers: The power of σ that multiplies each fitted value, by name. σ must be constant.

    Returns:
        The output. An estimate that the function left equal to its input is exactly x.
    """
    divisor = _get_divisor(estimator, batch)
    if divisor is None:
        return call(inputs)
    scaled = _divide_inputs(inputs, divisor, scaled_names)
    output = call(scaled)
    estimate = np.where(output.estimate == scaled["x"], batch.x, output.estimate * divisor)
    bounds = None
    if output.bounds:
        low, high = output.bounds
        bounds = (low * divisor, high * divisor)
    fitted = dict(output.fitted)
    for name, power in (fitted_powers or {}).items():
        fitted[name] = fitted[name] * divisor[:, 0] ** power
    return EstimatorOutput(estimate, bounds, fitted)
