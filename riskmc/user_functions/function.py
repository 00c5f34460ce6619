"""A user's function, with its signature."""

import inspect
import re
import uuid
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import Parameter
from pathlib import Path
from typing import Any

from riskmc.errors import RiskmcError, truncate_text
from riskmc.user_functions.loader import load_function
from riskmc.user_functions.r.references import is_r_reference
lazy from riskmc.user_functions.r.adapter import RInterface
lazy from riskmc.user_functions.r.loader import load_r_function

VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def _read_signature(function: Callable[..., Any], follow_wrapped: bool) -> list[Parameter] | None:
    """Return the parameters, or None if unavailable. Annotations stay text, as evaluating one may fail."""
    try:
        signature = inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING
        )
    except TypeError, ValueError:
        return None
    return list(signature.parameters.values())


def _merge_signatures(wrapper: list[Parameter], wrapped: list[Parameter]) -> list[Parameter]:
    """Combine a decorator's named parameters with those that its *args or **kwargs forward."""
    named = {parameter.name: parameter for parameter in wrapper if parameter.kind not in VARIADIC_KINDS}
    positional = [parameter for parameter in named.values() if parameter.kind in POSITIONAL_KINDS]
    keyword_only = [parameter for parameter in named.values() if parameter.kind not in POSITIONAL_KINDS]
    # In wrapper(x, **kwargs) around f(z, h), the wrapper supplies z itself.
    supplies_first_argument = positional and all(
        parameter.name != positional[0].name for parameter in wrapped
    )
    forwarded = wrapped[1:] if supplies_first_argument else wrapped
    return [
        *positional,
        *(parameter for parameter in forwarded if parameter.name not in named),
        *keyword_only,
    ]


@dataclass(eq=False)
class UserFunction:
    """A user's callable, with its signature and the state that riskmc records about it."""

    name: str
    """The text that locates it, such as "mine.py:linex", or the name of a function that was passed in."""
    function: Callable[..., Any]
    digest: str = ""
    """A digest of its source, the user's modules that it imports, and the files that they read on import.

    It is empty for a function that was passed in as a callable.
    """
    files: set[Path] = field(default_factory=set, repr=False)
    """The files that `digest` covers, and the files that its calls have read so far."""
    is_jitted: bool = False
    """True if the user decorated it with numba. `function` is then the undecorated function."""
    uses_global_generators: bool = field(default=False, repr=False)
    """True if a call so far has used NumPy's or Python's global random generator."""
    has_been_called: bool = field(default=False, repr=False)
    call_durations: dict[tuple[str, int], float] = field(default_factory=dict, repr=False)
    """The seconds of a typical call as an estimator, by its full label and the size of the data."""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)
    """A key for this function that, unlike `id()`, is the same in the copies sent to worker processes."""

    @staticmethod
    def from_reference(reference: object, directory: Path) -> UserFunction:
        """Wrap a callable, or load a Python or R function, such as "file.py:function", from `directory`."""
        if callable(reference):
            unwrapped = getattr(reference, "func", reference)  # A `functools.partial` has no `__name__`.
            name = getattr(unwrapped, "__name__", "function")
            user_function = UserFunction(name, reference)
        elif is_r_reference(reference):
            user_function = UserFunction(reference, *load_r_function(reference, directory, RInterface()))
        elif isinstance(reference, str) and ":" in reference:
            user_function = UserFunction(reference, *load_function(reference, directory))
        else:
            raise RiskmcError(
                'expected a file and a function, as in "mine.py:my_function"; '
                f'got "{truncate_text(reference)}".'
            )
        undecorated = getattr(user_function.function, "py_func", None)
        if undecorated:
            user_function.function = undecorated
            user_function.is_jitted = True
        return user_function

    @property
    def short_name(self) -> str:
        """The name without its file or module, and without the angle brackets of `<lambda>`."""
        if is_r_reference(self.name) and "(" in self.name:  # An anonymous R function.
            return "function"
        return self.name.rpartition(":")[2].strip("<>")

    @cached_property
    def _wrapper_signature(self) -> list[Parameter] | None:
        """The signature of the outermost callable, which differs from `signature` under a decorator."""
        return _read_signature(self.function, follow_wrapped=False)

    @cached_property
    def signature(self) -> list[Parameter]:
        """The parameters that a call may set, including those that a decorator forwards."""
        wrapper = self._wrapper_signature
        if wrapper is not None and not any(parameter.kind in VARIADIC_KINDS for parameter in wrapper):
            return wrapper
        wrapped = _read_signature(self.function, follow_wrapped=True)
        if wrapped is None:
            raise RiskmcError(f"the signature of {self.name} is not available. Wrap it in a Python function.")
        return _merge_signatures(wrapper or [], wrapped)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters by name, without *args and **kwargs."""
        return {
            parameter.name: parameter for parameter in self.signature if parameter.kind not in VARIADIC_KINDS
        }

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The default values, by parameter name."""
        return {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if parameter.default is not Parameter.empty
        }

    @cached_property
    def positional_names(self) -> tuple[str, ...]:
        """The parameters to pass by position: the first, and those that cannot be passed by keyword."""
        wrapper_kinds = {parameter.kind for parameter in self._wrapper_signature or self.signature}
        if wrapper_kinds == {Parameter.VAR_KEYWORD}:
            return ()
        rejects_keywords = (
            Parameter.VAR_POSITIONAL in wrapper_kinds and Parameter.VAR_KEYWORD not in wrapper_kinds
        )
        by_position_kinds = POSITIONAL_KINDS if rejects_keywords else (Parameter.POSITIONAL_ONLY,)
        # Kinds are ordered, so `<= VAR_POSITIONAL` excludes only keyword-only parameters and **kwargs.
        return tuple(
            parameter.name
            for index, parameter in enumerate(self.signature)
            if parameter.kind in by_position_kinds
            or (index == 0 and parameter.kind <= Parameter.VAR_POSITIONAL)
        )

    @property
    def accepts_any_keyword(self) -> bool:
        """True if the signature has **kwargs."""
        return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in self.signature)

    def is_set_by_partial(self, name: str) -> bool:
        """Return whether the function is a `functools.partial` that sets this keyword."""
        return isinstance(self.function, partial) and name in self.function.keywords

    def get_annotated_types(self, name: str) -> set[str]:
        """Return which of "int", "float" and "str" a parameter's annotation allows, alone or in a union."""
        annotation = getattr(self.parameters.get(name), "annotation", None)
        if not isinstance(annotation, str):
            return set()
        annotation = re.sub(r"""(\w+\.)?Literal\[['"][^\]]*\]""", "str", annotation)
        annotation = re.sub(r"^(?:\w+\.)?(?:Optional|Union)\[(.*)\]$", r"\1", annotation)
        annotation = re.sub(r"\[.*\]", "", annotation)  # The item types of a container do not count.
        return {"int", "float", "str"}.intersection(map(str.strip, re.split("[|,]", annotation)))
