"""Converts a user's specification of an estimator to a `ConfiguredEstimator` for one data set."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskmc.config.estimator_tables.parsing import parse_estimator_table
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.checks import validate_units
from riskmc.real_data.dataset import CompleteCases

type EstimatorConfig = Mapping[str, Any]
"""The unvalidated keys of a config's [[estimator]] table, which include the estimator's parameters."""
type EstimatorSpec = str | Callable[..., object] | EstimatorConfig
"""An estimator as the Python API accepts it: a name, a function, or an [[estimator]] table as a dict."""


def build_estimator_config(spec: EstimatorSpec | None, parameters: Mapping[str, object]) -> EstimatorConfig:
    """Merge `spec` and `parameters` into an [[estimator]] table, which has no `name` if `spec` is None."""
    if isinstance(spec, Mapping):
        return {**spec, **parameters}
    if spec is None:
        return dict(parameters)
    return {"name": spec, **parameters}


def configure_estimator(
    config: EstimatorConfig, cases: CompleteCases, level: float | None = None
) -> ConfiguredEstimator:
    """Validate an estimator against real data, and bind its parameters.

    Args:
        config: The [[estimator]] table, with one value for each parameter.
        cases: The rows without missing values, to which the estimator will be applied.
        level: The confidence level of the intervals, or None if none are requested.
    """
    context = cases.context if level is None else replace(cases.context, level=level)
    table = parse_estimator_table(config, Path(), context.model)
    user_function = table.user_function
    if table.estimator.is_oracle or (user_function and "theta" in user_function.parameters):
        raise RiskmcError(
            f"{table.label} requires the true means, which are unknown for real data. Use another estimator."
        )
    if table.combination_count > 1:
        raise RiskmcError(
            f"each parameter of {table.label} must have one value; "
            f"got a grid of {table.combination_count:,} points."
        )
    configured = next(table.expand(context))
    validate_units(configured, cases.batch)  # Without the key `units`, x and x/σ must give the same result.
    return configured


def uses_covariates(configured: ConfiguredEstimator) -> bool:
    """Return whether a built-in regresses on the covariates, or a user's function receives them."""
    estimator = configured.estimator
    return estimator.tags.uses_covariates or "covariates" in estimator.input_names
