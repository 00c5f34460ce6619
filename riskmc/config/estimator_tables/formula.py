"""An [[estimator]] TOML table that defines an estimator by a formula.

The key `phi` gives φ(S) in the shrinkage factor 1 − φ/S, where S is a sum of squares or a total count. The
key `rule` gives the estimate of one coordinate as a function of its x.
"""

import inspect
import keyword
from collections.abc import Collection, Iterator
from typing import cast

from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.estimator_tables.base import COMMON_KEYS, UserDefinedTable
from riskmc.config.expressions import FORMULA_FUNCTIONS, compile_expression
from riskmc.config.grid_expansion import find_grid_identifiers
from riskmc.config.validation import RawTable, add_key_context, parse_choice
from riskmc.errors import RiskmcError, make_unknown_name_error
from riskmc.estimators.base import ConfiguredEstimator, Estimator, Parameter, ShrinkageTarget, Tags
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.models import format_matching_models
from riskmc.models.base import Model

FORMULA_KEYS = (*COMMON_KEYS, "toward")
"""The keys that are not parameters of the formula."""


def _parse_target(table: RawTable, model: Model) -> ShrinkageTarget:
    """Return the shrinkage target that the key `toward` specifies."""
    target = parse_choice("toward", table.get("toward", "zero"), ("zero", "mean"))
    # An additive model has x = θ + σ·noise.
    if "toward" in table and not ("phi" in table and model.has_additive_noise):
        supporting_models = format_matching_models(lambda other: other.has_additive_noise)
        raise RiskmcError(f'"toward" is for a phi formula under {supporting_models}. Remove it.')
    return cast(ShrinkageTarget, target)


def _get_statistic_name(table: RawTable, model: Model) -> str:
    """Return the formula's first variable: x for a rule, or the model's statistic for φ."""
    if "rule" in table:
        return "x"
    if not model.phi_argument:
        supporting_models = format_matching_models(lambda other: other.phi_argument)
        raise RiskmcError(
            f'"phi" is for {supporting_models}, not the {model.name} model. Write a rule or a function.'
        )
    return model.phi_argument


def _check_parameter_name(name: str, reserved_names: Collection[str]) -> None:
    """Raise unless `name` can be a parameter of the generated function."""
    if keyword.iskeyword(name) or name in reserved_names:
        raise RiskmcError(f'"{name}" cannot be the name of a parameter, as it is reserved. Rename it.')
    if not (name.isidentifier() and name.isascii()) or name.startswith("_"):
        raise RiskmcError(
            f'"{name}" cannot be the name of a parameter. Use an ASCII identifier that starts with a letter.'
        )


def _build_estimator(table: RawTable, model: Model) -> ScalarEstimator:
    """Compile the table's formula to an estimator, whose parameters are the table's other keys."""
    formula_key = "phi" if "phi" in table else "rule"
    estimator_class = PhiEstimator if formula_key == "phi" else RuleEstimator
    target = _parse_target(table, model)
    statistic_name = _get_statistic_name(table, model)

    parameter_names = sorted(key for key in table if key not in FORMULA_KEYS)
    # "first" and ADAPTER_INPUTS, the values that riskmc supplies (such as k), are parameters of the wrapper
    # that `estimators.forms.function` generates.
    reserved_names = {statistic_name, "params", "first", *estimator_class.ADAPTER_INPUTS, *FORMULA_FUNCTIONS}
    for name in parameter_names:
        _check_parameter_name(name, reserved_names)

    # `cross` is x·(x − θ)/σ², so only an oracle, which knows θ, may read it.
    hidden_inputs = ("cross",) if model.has_sigma else ("cross", "sigma")
    input_names = [name for name in estimator_class.ADAPTER_INPUTS if name not in hidden_inputs]
    if (
        formula_key == "rule"
        and model.exposure_or_trials_key
        and model.exposure_or_trials_key not in parameter_names
    ):
        input_names.append(model.exposure_or_trials_key)  # "exposure" or "trials".

    expression = table[formula_key]
    with add_key_context(formula_key, expression):
        if not isinstance(expression, str):
            raise RiskmcError("expected a formula, in quotes.")
        if "df" in find_grid_identifiers([expression]) and "df" not in table:
            raise RiskmcError('a formula cannot read df directly. Give it a parameter, such as nu = "df".')
        function = compile_expression(expression, statistic_name, [*input_names, *parameter_names])

    used_names = [name for name in parameter_names if name in inspect.signature(function).parameters]
    for name in parameter_names:
        if name not in used_names:
            raise make_unknown_name_error("key", name, (*FORMULA_KEYS, *used_names))

    formula = " ".join(expression.split())
    suffix = ", toward the mean" if target == "mean" else ""
    return estimator_class(
        name=f"{formula_key}: {formula}{suffix}",
        function=function,
        formula=formula,
        parameters=dict.fromkeys(parameter_names, Parameter()),
        tags=Tags(models=(model.name,), target=target, supports_unequal_variances=True, is_builtin=False),
    )


class FormulaTable(UserDefinedTable):
    """A table such as `phi = "k - 2"` or `rule = "x / 2"`."""

    def __init__(self, table: RawTable, model: Model) -> None:
        estimator = _build_estimator(table, model)
        super().__init__(table, estimator, model, estimator.input_names)

    def _configure_estimators(
        self, estimator: Estimator, context: EstimatorContext
    ) -> Iterator[ConfiguredEstimator]:
        return self._configure_numeric_parameters(estimator, context, option_labels={})
