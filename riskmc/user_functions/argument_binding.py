"""Bind each parameter of a user's function to a value, by its name.

A scope (see `Scope`) is a source of named values. Data are a replicate's arrays, such as x and theta, and
outputs are the arrays that an estimator returns. The run's *settings* are `k`, `rng`, the confidence `level`
and the model's degrees of freedom `df`. Estimators, data functions, losses and metrics all follow:

1. A value in the function's TOML table in the config, or in a `functools.partial`, is used as given.
2. A parameter with no default receives the value of that name. Conflicting values are an error.
3. A parameter with a default keeps it, except `rng` and `Namespace.stated_settings`. A default of None is
   also replaced by data, outputs, `level` and `df`. Any other default for data or outputs is an error, and so
   is any default for an estimator's `theta`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from riskmc.errors import RiskmcError
from riskmc.user_functions.function import UserFunction


class Scope(Enum):
    """The origin of a value. Each member's value is its description in messages."""

    DATA = "the data"
    OUTPUTS = "the estimator's outputs"
    THETA_PARAMETERS = "the theta or data table"
    ESTIMATOR_PARAMETERS = "the estimator's parameters"
    RUN = "the run's settings"
    FUNCTION_TABLE = "its own table"


PER_REPLICATE_SCOPES = (Scope.DATA, Scope.OUTPUTS)
QUALIFIERS = {Scope.THETA_PARAMETERS: "theta_", Scope.ESTIMATOR_PARAMETERS: "param_"}
"""Prefixes that qualify a name with its scope, as in `theta_sd` and in the columns of a result table."""
OPTIONAL_SETTINGS = ("level", "df")
"""The run's settings that replace a default of None."""
BOUND_NAMES = ("low", "high")
"""The outputs that hold an interval's bounds."""


class Source(NamedTuple):
    """The scope of a value, and its key in that scope."""

    scope: Scope
    key: str


RNG = Source(Scope.RUN, "rng")
OBSERVATIONS = Source(Scope.DATA, "x")
AUXILIARY_X_KEY = "auxiliary x"
"""The key of a data function's x that lacks θ's shape, so is no estimate of θ. Functions receive it as x."""


@dataclass(frozen=True)
class Namespace:
    """The values that a function may receive, by scope."""

    data: Collection[str] = ()
    returned_data: Collection[str] = ()
    """The names in `data` that a user's data function returns."""
    outputs: Collection[str] = ()
    """The names of the estimator's outputs. Only a loss or a metric has these."""
    theta_parameters: Mapping[str, object] = field(default_factory=dict)
    estimator_parameters: Mapping[str, object] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    """The run's settings, except `rng`: that is available to every function without being listed."""
    stated_settings: Collection[str] = ()
    """The names in `settings` whose values replace any default, such as a `level` that the user set."""
    count_data: Collection[str] = ()
    """The names in `data` whose arrays hold whole numbers, such as Poisson observations."""

    @cached_property
    def _constants(self) -> dict[Scope, Mapping[str, object]]:
        """The values that are the same in every replicate, by scope."""
        return {
            Scope.THETA_PARAMETERS: self.theta_parameters,
            Scope.ESTIMATOR_PARAMETERS: self.estimator_parameters,
            Scope.RUN: self.settings,
        }

    @property
    def names(self) -> set[str]:
        """The unqualified names in all scopes."""
        return {
            *(name for name in self.data if name != AUXILIARY_X_KEY),
            *self.outputs,
            *self.theta_parameters,
            *self.estimator_parameters,
            *self.settings,
            "rng",
        }

    @property
    def x_source(self) -> Source:
        """The source of a parameter that receives x."""
        return Source(Scope.DATA, AUXILIARY_X_KEY) if AUXILIARY_X_KEY in self.data else OBSERVATIONS

    def get_constant(self, source: Source) -> Any:
        """Return the value of a source for which `is_constant` is true."""
        return self._constants[source.scope][source.key]

    def is_constant(self, source: Source) -> bool:
        """Return whether a source has the same value in every replicate."""
        return source.scope in self._constants and source != RNG

    def _is_shadowed(self, source: Source) -> bool:
        """Return whether a parameter of θ or of the estimator is visible only with its prefix in QUALIFIERS.

        An array that an estimator or data function returns shadows that function's parameter of the same
        name. The setting `k` shadows an estimator's parameter `k`. In a loss or metric, `low` and `high`
        always mean the interval's bounds, even if a prior or an estimator has parameters with those names.
        """
        if self.outputs and source.scope in QUALIFIERS and source.key in BOUND_NAMES:
            return True
        if source.scope is Scope.ESTIMATOR_PARAMETERS:
            return source.key in (*self.outputs, "k")
        return source.scope is Scope.THETA_PARAMETERS and source.key in self.returned_data

    def find_sources(self, name: str) -> list[Source]:
        """Return every source of `name`."""
        keys = {Scope.DATA: self.data, Scope.OUTPUTS: self.outputs, **self._constants}
        sources = [Source(scope, name) for scope in keys if name in keys[scope]]
        sources = [source for source in sources if not self._is_shadowed(source)]
        sources = [self.x_source if source == OBSERVATIONS else source for source in sources]
        for scope, prefix in QUALIFIERS.items():
            if name.startswith(prefix) and name.removeprefix(prefix) in keys[scope]:
                sources.append(Source(scope, name.removeprefix(prefix)))
        return [*sources, RNG] if name == "rng" else sources

    def _is_same_constant(self, first: Source, second: Source) -> bool:
        """Return whether two sources are constants with equal values."""
        if not (self.is_constant(first) and self.is_constant(second)):
            return False
        return np.array_equal(self.get_constant(first), self.get_constant(second))

    def resolve_name(self, name: str, subject: str) -> Source | None:
        """Return the one source of `name`, or None. `subject` names the user's code in error messages."""
        sources = self.find_sources(name)
        for other in sources[1:]:
            if not self._is_same_constant(sources[0], other):
                raise RiskmcError(_describe_ambiguity(name, subject, sources[0], other))
        return sources[0] if sources else None


def _describe_ambiguity(name: str, subject: str, first: Source, second: Source) -> str:
    """Return the error message for a name that has two sources."""
    message = (
        f'"{name}" in {subject} is ambiguous: it is in both {first.scope.value} and {second.scope.value}.'
    )
    for source in (first, second):
        if source.scope in QUALIFIERS:
            message += f' Write "{QUALIFIERS[source.scope]}{source.key}" for the one in {source.scope.value}.'
    return f"{message} Renaming one of the two removes the ambiguity."


@dataclass(frozen=True)
class BoundFunction:
    """A function with the source of each argument. A parameter with no source keeps its default."""

    function: UserFunction
    sources: Mapping[str, Source]
    constants: Mapping[str, object]
    """The arguments that are the same in every replicate."""
    missing: tuple[str, ...]
    """The required parameters that no scope has. The function cannot be called if there are any."""
    count_valued_parameters: tuple[str, ...]
    """The parameters that receive whole numbers."""

    @cached_property
    def array_sources(self) -> dict[str, Source]:
        """The parameters that receive data or outputs."""
        return {name: source for name, source in self.sources.items() if source.scope in PER_REPLICATE_SCOPES}

    @property
    def data_keys(self) -> tuple[str, ...]:
        """The keys of the data that the function receives."""
        return tuple(source.key for source in self.sources.values() if source.scope is Scope.DATA)

    @cached_property
    def uses_rng(self) -> bool:
        return RNG in self.sources.values()

    def describe_sources(self) -> dict[str, str]:
        """Describe the source of each argument, for `--dry-run`."""
        descriptions = dict.fromkeys(self.function.defaults, "its default")
        descriptions |= dict.fromkeys(self.missing, "missing")
        for name, source in self.sources.items():
            key = "" if source.key == name else f"{source.key} in "
            descriptions[name] = key + source.scope.value
        return {
            name: descriptions[name] for name in dict.fromkeys([*self.function.parameters, *descriptions])
        }


def _should_replace_default(function: UserFunction, name: str, namespace: Namespace) -> bool:
    """Return whether a parameter that has a default receives a value from `namespace` instead."""
    if function.is_set_by_partial(name):
        return False
    default = function.defaults[name]
    if name == "level" and name in namespace.stated_settings and not _is_valid_level_default(default):
        raise RiskmcError(
            f'{function.name} has the default "level={_format_default(default)}", which is not between 0 '
            "and 1 like the config's level. Remove the default to receive that, or rename the parameter."
        )
    if name == "rng" or name in namespace.stated_settings:
        return True
    for source in namespace.find_sources(name):
        if source.scope is Scope.RUN and name in OPTIONAL_SETTINGS:
            return default is None
        if source.scope in PER_REPLICATE_SCOPES:
            # An optional theta would silently turn an estimator into an oracle.
            if default is None and (name != "theta" or namespace.outputs):  # A loss or metric has outputs.
                return True
            raise RiskmcError(
                f'{function.name} has a default for "{name}", which is also in {source.scope.value}. '
                f'To receive that, change "{name}={_format_default(default)}" to "{name}" in its signature. '
                "To keep the default, rename the parameter."
            )
    return False


def _is_valid_level_default(default: object) -> bool:
    """Return whether a default is None, or a float strictly between 0 and 1."""
    return default is None or (isinstance(default, float) and 0 < default < 1)


def _format_default(default: object) -> str:
    """Format a scalar default as source code, and any other as an ellipsis."""
    return repr(default) if isinstance(default, int | float | str | None) else "..."


def bind_arguments(
    function: UserFunction,
    namespace: Namespace,
    table_keys: Collection[str] = (),
    observations_parameter: str | None = None,
) -> BoundFunction:
    """Find the source of each parameter of `function`.

    Args:
        function: The user's function.
        namespace: The values that it may receive, by scope.
        table_keys: The parameters that its config table sets. The caller adds their values to `constants`.
        observations_parameter: A parameter that receives x whatever its name is.

    Raises:
        RiskmcError: If a name is ambiguous.
    """
    sources = {observations_parameter: namespace.x_source} if observations_parameter else {}
    missing = []
    for name in dict.fromkeys([*function.parameters, *table_keys]):
        if name in sources:
            continue
        if name in table_keys:
            if name in namespace.data:
                raise RiskmcError(
                    f'"{name}" is set in the table of {function.name}, and is also in {Scope.DATA.value}. '
                    "Remove it from the table to receive the data, or rename the parameter."
                )
            sources[name] = Source(Scope.FUNCTION_TABLE, name)
        elif name not in function.defaults or _should_replace_default(function, name, namespace):
            source = namespace.resolve_name(name, function.name)
            if source:
                sources[name] = source
            else:
                missing.append(name)
    constants = {
        name: namespace.get_constant(source)
        for name, source in sources.items()
        if namespace.is_constant(source)
    }
    count_sources = {Source(Scope.DATA, key) for key in namespace.count_data}
    count_valued_parameters = tuple(name for name, source in sources.items() if source in count_sources)
    return BoundFunction(function, sources, constants, tuple(missing), count_valued_parameters)
