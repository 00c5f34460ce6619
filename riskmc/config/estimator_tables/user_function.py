"""An [[estimator]] TOML table that names a user's function.

The table's `grids` are its values to sweep, by parameter name. An `EstimatorContext` describes the data to
which the estimator is applied. A *data function* is a user's function that simulates those data.
"""

from collections.abc import Iterator
from dataclasses import replace
from inspect import Parameter as SignatureParameter
from pathlib import Path

import numpy as np

from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.estimator_tables.base import UserDefinedTable
from riskmc.config.expressions import MAX_MAGNITUDE
from riskmc.config.formatting import format_value
from riskmc.config.function_loading import load_table_function
from riskmc.config.grid_expansion import GridPoint, find_grid_identifiers, iterate_combinations
from riskmc.config.user_parameters import count_user_combinations, expand_user_grid
from riskmc.config.validation import MAX_EXACT_INTEGER, RawTable, RawValue, parse_boolean, reject_unknown_keys
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator, Estimator, Parameter, Tags
from riskmc.estimators.forms.user import UserEstimator
from riskmc.models.base import Model
from riskmc.user_functions.argument_binding import BoundFunction, Scope, Source, bind_arguments
from riskmc.user_functions.function import UserFunction

FUNCTION_KEYS = ("name", "label", "units", "batched", "compile")
"""The table keys that configure the estimator, and are not passed to the function."""
MODEL_DATA_NAMES = ("x", "theta", "sigma")
ALL_MODELS = ()  # An empty `Tags.models` means no restriction.


def _is_exact_float(value: RawValue) -> bool:
    """Return whether `value` is a finite int or float that conversion to a float leaves unchanged."""
    limit = MAX_EXACT_INTEGER if isinstance(value, int) else MAX_MAGNITUDE
    return type(value) in (int, float) and abs(value) <= limit


def _get_cache_key(value: object) -> object:
    """Return a key that identifies `value`. Functions and other objects may differ despite equal labels."""
    is_numeric_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
    if is_numeric_array or isinstance(value, str | bool | None):
        return type(value), format_value(value)
    return id(value)


def _find_parameter_keys(table: RawTable, function: UserFunction) -> list[str]:
    """Return the keys that `table` may use to pass values to `function`."""
    keys = [name for name in function.parameters if name != "x"]
    if function.accepts_any_keyword:
        keys += [key for key in sorted(table) if key.isidentifier() and key not in MODEL_DATA_NAMES]
    return keys


def _build_estimator(table: RawTable, function: UserFunction, is_batched: bool) -> UserEstimator:
    """Return the estimator for `function`, before its arguments are bound."""
    compile_setting = None  # The run decides, from the number of calls.
    if "compile" in table or function.is_jitted:
        compile_setting = parse_boolean("compile", table.get("compile", True))
    return UserEstimator(
        name=function.name,
        function=function.function,
        user_function=function,
        compile=compile_setting,
        tags=Tags(
            models=ALL_MODELS, supports_unequal_variances=True, is_builtin=False, is_batched=is_batched
        ),
    )


class UserFunctionTable(UserDefinedTable):
    """A table such as `name = "mine.py:shrink"`."""

    user_function: UserFunction

    def __init__(self, table: RawTable, directory: Path, model: Model) -> None:
        """Load the function and validate the table.

        Args:
            table: The table as the user supplied it.
            directory: The directory against which the reference to the function is resolved.
            model: The config's model.
        """
        is_batched = parse_boolean("batched", table.get("batched", False))
        function, table = load_table_function(table, directory, FUNCTION_KEYS, takes_rng=not is_batched)
        if not function.signature or function.signature[0].kind is SignatureParameter.VAR_KEYWORD:
            raise RiskmcError(
                f"{function.name} must take x as its first argument, but has no such parameter."
            )
        reject_unknown_keys(table, (*FUNCTION_KEYS, *_find_parameter_keys(table, function)))
        self.user_function = function
        self._observations_parameters: set[str | None] = set()  # Those that received x in any context.
        self._estimator_cache: dict[object, UserEstimator] = {}
        input_names = [name for name in function.parameters if not function.is_set_by_partial(name)]
        super().__init__(table, _build_estimator(table, function, is_batched), model, input_names)

    def _get_grids(self) -> RawTable:
        keys = _find_parameter_keys(self._table, self.user_function)
        return {key: self._table[key] for key in keys if key in self._table and key not in FUNCTION_KEYS}

    def _count_combinations(self) -> int:
        return count_user_combinations(self.grids)

    @property
    def _first_parameter(self) -> str:
        """The name of the function's first parameter that `functools.partial` has not set."""
        names = [parameter.name for parameter in self.user_function.signature]
        return next((name for name in names if not self.user_function.is_set_by_partial(name)), names[0])

    def _find_referenced_names(self) -> set[str]:
        """Return the names in the grids' expressions, and the parameters that [[theta]] could supply.

        `df` is included even if it has a default, since it may be either the model's or a t prior's.
        """
        function = self.user_function
        names = function.parameters.keys() - self.grids.keys() - (function.defaults.keys() - {"df"})
        if "x" not in names:
            names.discard(self._first_parameter)
        return names | super()._find_referenced_names()

    def _find_observations_parameter(self, context: EstimatorContext) -> str | None:
        """Return the parameter that receives x: `x`, or else the first.

        None means that the function reads auxiliary data (keys that a data function adds) instead of x.
        """
        function = self.user_function
        if "x" in function.parameters:
            return "x"
        first = self._first_parameter
        scopes = {source.scope for source in context.namespace.find_sources(first)}  # Where it is defined.
        reads_auxiliary_data = not function.parameters.keys().isdisjoint(context.auxiliary_keys)
        if reads_auxiliary_data and (first in self.grids or not scopes.isdisjoint((Scope.DATA, Scope.RUN))):
            return None
        if first in (*self.grids, "rng") or Scope.DATA in scopes or (reads_auxiliary_data and scopes):
            raise RiskmcError(
                f'the first parameter of {function.name}, "{first}", is ambiguous: a function with no '
                "parameter x receives the observations there. Name the parameter for the observations x, or "
                "put a key of the data function first."
            )
        return first

    def _bind_arguments(self, context: EstimatorContext) -> BoundFunction:
        """Determine the source of each of the function's arguments in `context`."""
        function = self.user_function
        observations_parameter = self._find_observations_parameter(context)
        self._observations_parameters.add(observations_parameter)
        if len(self._observations_parameters) > 1:
            raise RiskmcError(
                f'"{self._first_parameter}" in {function.name} is ambiguous: it would receive x for some '
                "data, and auxiliary data for others. Run those data in separate studies."
            )
        if context.has_auxiliary_x and self._table.get("units") == "sigma":
            raise RiskmcError('units = "sigma" requires an x with the shape of theta. Remove it.')
        if observations_parameter is None and self._table.get("units") == "sigma":
            raise RiskmcError(f'units = "sigma" rescales x, which {function.name} does not read. Remove it.')
        bound = bind_arguments(function, context.namespace, self.grids, observations_parameter)
        if bound.missing:
            raise RiskmcError(
                f'"{bound.missing[0]}" is missing: {function.name} has no default for it. Set it in this '
                f"table, or use a name that this {context.model.name} study has: "
                f"{', '.join(sorted(context.namespace.names))}."
            )
        if self.estimator.tags.is_batched and bound.uses_rng:
            raise RiskmcError(
                f"{function.name} has the parameter `rng`, which is not supported with batched = true. "
                "Remove `rng`, or set batched = false."
            )
        return bound

    def _expand_parameters(
        self, bound: BoundFunction, context: EstimatorContext
    ) -> dict[str, list[GridPoint[RawValue]]]:
        """Return the values of each parameter that results report: grids, numeric defaults, and k if read."""
        axes = {}
        for name in dict.fromkeys([*self.user_function.parameters, *self.grids]):
            default = self.user_function.defaults.get(name)
            if name in self.grids:
                variables = context.get_expression_values(find_grid_identifiers(self.grids[name]))
                axes[name] = expand_user_grid(
                    self.user_function, name, self.grids[name], context.stated_k, variables
                )
            elif bound.sources.get(name) == Source(Scope.RUN, "k"):
                axes[name] = [GridPoint(context.stated_k, "k")]
            elif name not in bound.sources and _is_exact_float(default):
                axes[name] = expand_user_grid(self.user_function, name, default, context.stated_k, {})
        return axes

    def _get_bound_estimator(
        self, base: UserEstimator, bound: BoundFunction, arguments: RawTable, context: EstimatorContext
    ) -> UserEstimator:
        """Return the cached estimator for `arguments`. Numbers stay parameters; the rest become constants."""
        is_integer = {
            name: isinstance(value, int) for name, value in arguments.items() if _is_exact_float(value)
        }
        constants = {name: value for name, value in arguments.items() if name not in is_integer}
        data_keys = set(bound.data_keys)
        units = base.units
        # "unstated" units (x or x/σ) are checked later to make no difference. A function that does not
        # read x, or that receives σ under another name, needs no such check: it works on x ("data").
        if units == "unstated" and ("x" not in data_keys or not data_keys.isdisjoint(context.scale_aliases)):
            units = "data"
        cache_key = (
            units,
            context.has_sigma_per_replicate,
            context.layout.is_flat,
            tuple(bound.sources.items()),
            bound.count_valued_parameters,
            tuple(is_integer.items()),
            tuple((name, _get_cache_key(value)) for name, value in constants.items()),
        )
        if cache_key not in self._estimator_cache:
            requires_python = (
                base.tags.is_batched
                or bound.uses_rng
                or not context.layout.is_flat
                or not data_keys.isdisjoint(context.auxiliary_keys)
            )
            self._estimator_cache[cache_key] = replace(
                base,
                units=units,
                parameters={name: Parameter(is_integer=flag) for name, flag in is_integer.items()},
                constants=constants,
                binding=bound,
                has_sigma_per_replicate=context.has_sigma_per_replicate,
                compile=False if requires_python else base.compile,
            )
        return self._estimator_cache[cache_key]

    def _configure_estimators(
        self, estimator: Estimator, context: EstimatorContext
    ) -> Iterator[ConfiguredEstimator]:
        assert isinstance(estimator, UserEstimator)
        bound = self._bind_arguments(context)
        for parameters, labels in iterate_combinations(self._expand_parameters(bound, context)):
            arguments = {**parameters, **bound.constants}
            bound_estimator = self._get_bound_estimator(estimator, bound, arguments, context)
            numeric_values = {name: float(arguments[name]) for name in bound_estimator.parameters}
            yield ConfiguredEstimator(bound_estimator, self.label, labels, numeric_values)
