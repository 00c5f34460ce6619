"""The interface of a config's [[estimator]] TOML tables, and the logic that their kinds share.

A table names a built-in or a user's function, or has a formula: `phi` for the φ of the shrinkage factor
1 − φ/S, where S is the sum of squares of x/σ or the total count, or `rule` for the estimate of one
coordinate. Sizes are the exposures or trials of count data. A grid is a number, expression, range or list.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import cast

from riskmc.config.estimator_context import ENTRY_COUNT_NAME, EstimatorContext
from riskmc.config.grid_expansion import (
    count_combinations,
    expand_parameter_grids,
    find_grid_identifiers,
    get_parameter_grids,
    iterate_combinations,
)
from riskmc.config.study import MAX_K
from riskmc.config.user_parameters import select_numbers
from riskmc.config.validation import RawTable, parse_choice, parse_text
from riskmc.errors import InsufficientDataError, RiskmcError, format_alternatives
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator, Estimator
from riskmc.estimators.forms.function import FunctionEstimator, Units
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.estimators.forms.user import UserEstimator
from riskmc.models import format_matching_models
from riskmc.models.base import Model
from riskmc.models.noise import Noise
from riskmc.models.vector import Vector
from riskmc.parameters import ParameterLabels
from riskmc.user_functions.argument_binding import QUALIFIERS, Scope
from riskmc.user_functions.function import UserFunction

KIND_KEYS = ("name", "phi", "rule")
"""The keys that determine the kind of a table. A table has exactly one."""
COMMON_KEYS = (*KIND_KEYS, "label", "units")


def _check_supported(estimator: Estimator, context: EstimatorContext) -> None:
    """Raise unless `estimator` is defined for the model, k and variances of `context`."""
    reason = context.explain_unsupported(estimator)
    if not reason:
        return
    is_k_too_small = estimator.supports_model(context.model) and context.k < context.get_min_k(estimator)
    error_class = InsufficientDataError if is_k_too_small else RiskmcError
    raise error_class(
        f"{estimator.name} {reason}.{format_alternatives(context.find_builtins_using_all_data())}"
    )


def _check_data_shapes(estimator: Estimator, context: EstimatorContext) -> None:
    """Raise if a built-in or a formula, which takes the entries of x as a vector, cannot read these data."""
    if isinstance(estimator, UserEstimator):
        return
    theta_shape = context.layout.get_shape(context.k)
    if context.has_auxiliary_x:
        raise RiskmcError(
            f"{estimator.name} requires an x with the shape of theta, {theta_shape}, but the data function "
            "returns x in another shape. Correct that shape, or list other data tables in this table's data."
        )
    if not (estimator.tags.is_builtin or context.layout.is_flat) and "k" in estimator.input_names:
        raise RiskmcError(
            f'"k" in a formula is ambiguous, as k = {context.stated_k} and theta has shape {theta_shape}. '
            f'Use a parameter instead, such as m = "{ENTRY_COUNT_NAME}" or m = "k".'
        )


def _adapt_default(default: float | str | None, context: EstimatorContext) -> float | str | None:
    """Return a built-in parameter's default, in which `k` is replaced if it is not the coordinate count."""
    if isinstance(default, str) and not context.layout.is_flat:
        return re.sub(r"\bk\b", ENTRY_COUNT_NAME, default)
    return default


def _check_size_parameter(configured: ConfiguredEstimator, context: EstimatorContext) -> None:
    """Raise if an estimator has a parameter for sizes that do not exist, or lacks one that it requires.

    A user's rule or function that does not receive the sizes would return counts, to be scored as rates.
    """
    model = context.model
    estimator = configured.estimator
    key = model.exposure_or_trials_key
    if (
        isinstance(estimator, RuleEstimator)
        and key in estimator.input_names
        and not model.has_exposures_or_trials
    ):
        raise RiskmcError(
            f'the rule uses "{key}", which is not set. Add {key} = ... at the top of the config.'
        )
    receives_sizes = not {key, *context.scale_aliases}.isdisjoint(estimator.input_names)
    scale = context.noise.scale
    are_sizes_one = scale.min == scale.max == 1
    requires_sizes = (
        model.has_exposures_or_trials and estimator.is_user_code and estimator.reads_x and not are_sizes_one
    )
    if requires_sizes and not receives_sizes:
        raise RiskmcError(
            f'{configured.label} must have the parameter "{key}": it receives the counts as x, and '
            f"must return rates, such as x / {key}."
        )


class EstimatorTable(ABC):
    """A validated [[estimator]] table, which `expand` converts to configured estimators for any k and θ.

    Attributes:
        estimator: The estimator, before `_select_estimator` adapts it to a context.
        label: The estimator's label in results.
        grids: The grid of each parameter.
        combination_count: The size of the Cartesian product of `grids`.
        user_function: The user's function, or None for a built-in or a formula.
        regresses_on_covariates: True for a built-in that shrinks toward a regression if there are covariates.
    """

    user_function: UserFunction | None = None
    regresses_on_covariates = False

    def __init__(self, table: RawTable, estimator: Estimator, model: Model) -> None:
        """Validate the keys that every kind of table has.

        Args:
            table: The table as the user supplied it.
            estimator: The estimator that the table specifies.
            model: The model that `estimator` must support.
        """
        if not estimator.supports_model(model):
            # This raises. At MAX_K, the alternatives in the message are not limited by their minimum k.
            _check_supported(estimator, EstimatorContext(Noise(model, Vector(MAX_K, rest=1))))
        self._table = table
        self.estimator = estimator
        self.label = parse_text("label", table["label"]) if "label" in table else estimator.name
        self.grids = self._get_grids()
        self.combination_count = self._count_combinations()

    @abstractmethod
    def _select_estimator(self, context: EstimatorContext) -> Estimator:
        """Return the estimator with the specialisation or the units of measurement that `context` needs."""

    @abstractmethod
    def _configure_estimators(
        self, estimator: Estimator, context: EstimatorContext
    ) -> Iterator[ConfiguredEstimator]:
        """Yield the selected estimator with each combination of parameter values."""

    def expand(self, context: EstimatorContext) -> Iterator[ConfiguredEstimator]:
        """Yield a configured estimator for each combination of parameter values in `context`."""
        if not self.regresses_on_covariates:
            context = replace(context, covariate_count=0)
        estimator = self._select_estimator(context)
        _check_data_shapes(estimator, context)
        _check_supported(estimator, context)
        for configured in self._configure_estimators(estimator, context):
            _check_size_parameter(configured, context)
            yield configured

    @property
    def requested_names(self) -> set[str]:
        """The names that the table may take from the parameters of a [[theta]] or [[data]] table."""
        names = self._find_referenced_names()
        return names | {name.removeprefix(QUALIFIERS[Scope.THETA_PARAMETERS]) for name in names}

    def _find_referenced_names(self) -> set[str]:
        """Return the names that the table refers to, as they are written."""
        return find_grid_identifiers(list(self.grids.values()))

    def _get_grids(self) -> RawTable:
        """Return the grid of each parameter."""
        return get_parameter_grids(self._table, self.estimator.parameters)

    def _count_combinations(self) -> int:
        """Return the size of the Cartesian product of the grids."""
        return count_combinations(self.grids)

    def _configure_numeric_parameters(
        self, estimator: Estimator, context: EstimatorContext, option_labels: ParameterLabels
    ) -> Iterator[ConfiguredEstimator]:
        """Implement `_configure_estimators` for numeric parameters. `option_labels` has the other keys."""
        identifiers = find_grid_identifiers(list(self.grids.values()))
        variables = select_numbers(context.get_expression_values(identifiers))
        if estimator.tags.uses_covariates:
            variables["covariates"] = context.covariate_count
        grids = {}
        for key, parameter in estimator.parameters.items():
            has_df_default = context.model.df and parameter.default_with_df  # df is set if σ is estimated.
            default = parameter.default_with_df if has_df_default else parameter.default
            grids[key] = self._table.get(key, _adapt_default(default, context))
        axes = expand_parameter_grids(grids, estimator.parameters, context.stated_k, variables=variables)
        level = context.level or DEFAULT_LEVEL
        for values, labels in iterate_combinations(axes):
            yield ConfiguredEstimator(estimator, self.label, {**labels, **option_labels}, values, level=level)


def _parse_units(table: RawTable, model: Model, input_names: Collection[str], *, is_phi: bool) -> Units:
    """Return whether a formula or function works on x/σ ("sigma") or on x ("data" or "unstated").

    "unstated" means that `units` is omitted; `estimators.checks` then verifies that x and x/σ give the same
    result. An estimator with the input `sigma` receives x, although it keeps the default, "sigma".
    """
    has_fixed_units = is_phi or not model.has_sigma
    if "units" not in table:
        return "sigma" if has_fixed_units or "sigma" in input_names else "unstated"
    units = parse_choice("units", table["units"], ("data", "sigma"))
    if has_fixed_units:
        supporting_models = format_matching_models(lambda other: other.has_sigma)
        raise RiskmcError(f'"units" is for a rule or a function under {supporting_models}. Remove it.')
    if units == "sigma" and "sigma" in input_names:
        raise RiskmcError(
            'units = "sigma" is not supported for an estimator that receives sigma, as that works in the '
            'units of the data. Remove "units".'
        )
    return cast(Units, units)


class UserDefinedTable(EstimatorTable):
    """The base class of the tables that have the key `units`: formulas and users' functions."""

    def __init__(
        self, table: RawTable, estimator: FunctionEstimator, model: Model, input_names: Collection[str]
    ) -> None:
        """Validate the units, and the keys that every kind of table has.

        Args:
            table: The table as the user supplied it.
            estimator: The estimator, with the default units.
            model: The model that `estimator` must support.
            input_names: The names of the values that the formula or function receives.
        """
        units = _parse_units(table, model, input_names, is_phi=isinstance(estimator, PhiEstimator))
        with_units = replace(estimator, units=units)
        # At σ = 1, x/σ is x, so the estimator can keep its default units.
        self._estimator_at_sigma_one = estimator
        self._estimator_at_unknown_sigma = (
            replace(with_units, units="data") if units == "unstated" else with_units
        )
        super().__init__(table, with_units, model)

    def _select_estimator(self, context: EstimatorContext) -> Estimator:
        if context.noise.is_scale_unknown:  # σ is unspecified and has no default.
            return self._estimator_at_unknown_sigma
        sigma = context.noise.sigma
        # σ may differ from this value if a data function returns it, it is estimated, or real data are split.
        can_sigma_vary = "sigma" in context.returned_keys or context.model.df or context.is_real_data
        if sigma.min == sigma.max == 1 and not can_sigma_vary:
            return self._estimator_at_sigma_one
        return self.estimator
