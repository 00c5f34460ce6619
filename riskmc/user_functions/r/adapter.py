"""A Python callable that calls an R function, with a signature that is built from the function's formals."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Literal, NamedTuple

import numpy as np

from riskmc.errors import RiskmcError, make_unknown_name_error
from riskmc.user_functions.r.process import GENERATOR_STATE_BYTES
from riskmc.user_functions.r.session import FIXED_GENERATOR_STATE, CallerDefinition, RSource, get_session
from riskmc.user_functions.r.values import Node, encode_integer, encode_value, to_python_name

DOTS = "..."
MAX_R_INTEGER = 2**31 - 1
RANDOM_WORD_COUNT = GENERATOR_STATE_BYTES // 8


class Formal(NamedTuple):
    """A parameter of an R function."""

    name: str
    kind: Literal["required", "literal", "expression"]
    """Whether it has no default, a literal one, or one that only R can evaluate."""
    value: object
    """A literal default. It is None for NULL, and if the function tests for the argument with missing()."""


class RInterface(NamedTuple):
    """The settings of a config table that determine how an R function is called."""

    inputs: tuple[tuple[str, str], ...] = ()
    """Pairs of an argument's name in R, and the name of the value that it receives."""
    outputs: tuple[tuple[str, str], ...] = ()
    """Pairs of an output's name, and the R expression that computes it from the result."""
    table_keys: tuple[str, ...] = ()
    """The table's parameters, by their names in R."""
    takes_rng: bool = True
    """False for a batched estimator, which must not draw random numbers."""


class _RParameter(Parameter):
    """A parameter whose name need not be valid in Python, as `lambda` is not."""

    def __init__(self, name: str, kind: Any, default: object) -> None:
        super().__init__("placeholder", kind, default=default)
        self._r_parameter_name = name

    @property
    def name(self) -> str:
        return self._r_parameter_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.kind, self.default)


@dataclass(frozen=True, eq=False, repr=False)
class RFunction:
    """An R function. Its extra parameter `rng` seeds R's generator, so each replicate has its own stream."""

    reference: str
    source: RSource
    code: str
    """The R expression whose value is the function."""
    formals: tuple[Formal, ...]
    interface: RInterface

    def __post_init__(self) -> None:
        formal_names = [formal.name for formal in self.formals]
        for r_name, _ in self.interface.inputs:
            if r_name not in formal_names and DOTS not in formal_names:
                raise make_unknown_name_error(
                    f"parameter of {self.reference} in inputs:", r_name, formal_names
                )
        names = [name for name, _ in self._named_formals]
        if "rng" in names:
            raise RiskmcError(
                f'{self.reference} has the parameter "rng". Remove it: R\'s own generator is seeded for each '
                "replicate."
            )
        for name, count in Counter(names).items():
            if count > 1:
                raise RiskmcError(f'more than one parameter of {self.reference} would receive "{name}".')

    @cached_property
    def _named_formals(self) -> list[tuple[str, Formal]]:
        """Each formal but `...`, with its Python name. One in `inputs` is required, whatever its default."""
        inputs = dict(self.interface.inputs)
        formals = {formal.name: formal for formal in self.formals if formal.name != DOTS}
        formals |= {r_name: Formal(r_name, "required", None) for r_name in inputs}
        return [(inputs.get(r_name, to_python_name(r_name)), formal) for r_name, formal in formals.items()]

    @cached_property
    def _formals_by_name(self) -> dict[str, Formal]:
        """The formal for each Python name, including the table's keys that `...` receives."""
        table_formals = {
            to_python_name(key): Formal(key, "required", None) for key in self.interface.table_keys
        }
        return table_formals | dict(self._named_formals)

    @cached_property
    def _omitted_defaults(self) -> dict[str, object]:
        """The defaults that riskmc may pass back. They are omitted from a call, so that missing() is true."""
        stated_names = set(map(to_python_name, self.interface.table_keys))
        return {
            name: formal.value
            for name, formal in self._named_formals
            if formal.kind == "literal" and name not in stated_names
        }

    @cached_property
    def _definition(self) -> CallerDefinition:
        outputs = dict(self.interface.outputs)
        key = hashlib.sha256(repr((self.code, outputs)).encode()).hexdigest()
        return CallerDefinition(key, self.code, tuple(outputs), tuple(outputs.values()))

    @property
    def __signature__(self) -> Signature:
        """The formals, then `rng`, and **kwargs for `...`. Only the first can be passed by position."""
        parameters: list[Parameter] = []
        for name, formal in self._named_formals:
            default = {"required": Parameter.empty, "literal": formal.value, "expression": ...}[formal.kind]
            kind = Parameter.KEYWORD_ONLY if parameters else Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(_RParameter(name, kind, default))
        if self.interface.takes_rng:
            parameters.append(Parameter("rng", Parameter.KEYWORD_ONLY))
        if any(formal.name == DOTS for formal in self.formals):
            parameters.append(_RParameter(DOTS, Parameter.VAR_KEYWORD, Parameter.empty))
        return Signature(parameters)

    def _is_omitted(self, name: str, value: object) -> bool:
        """Return whether an argument only repeats the function's default."""
        if name not in self._omitted_defaults or not isinstance(value, int | float | str | None):
            return value is ...
        return value == self._omitted_defaults[name]

    def _encode_argument(self, name: str, value: object) -> Node:
        """Encode an argument. A whole number is an R integer only if the default is one, such as 10L."""
        has_integer_default = type(self._formals_by_name[name].value) is int
        if has_integer_default and type(value) is int and abs(value) <= MAX_R_INTEGER:
            return encode_integer(value)
        return encode_value(value)

    def __call__(
        self, /, *positional: object, rng: np.random.Generator | None = None, **named: object
    ) -> Any:
        """Call the function. An R error raises RError, and each R warning issues an RWarning."""
        if positional:
            (first_value,) = positional
            named = {self._named_formals[0][0]: first_value} | named
        arguments = {
            self._formals_by_name[name].name: self._encode_argument(name, value)
            for name, value in named.items()
            if not self._is_omitted(name, value)
        }
        # set.seed takes only 32 bits, so replicates would share streams. The whole state is set instead.
        generator_state = FIXED_GENERATOR_STATE
        if rng is not None:
            generator_state = rng.bit_generator.random_raw(RANDOM_WORD_COUNT).tobytes()
        return get_session(self.source).call_function(self._definition, generator_state, arguments)
