"""Bindings: globals that receive their value when a function is compiled.

    IS_POISSON: bool = declare_binding("IS_POISSON")      # in the module that reads it
    compile_function(kernel, IS_POISSON=True)

numba treats a global as a constant, so a branch on a binding costs nothing at run time. A binding has no
default: omitting or misspelling one is an error.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_declared_names: set[str] = set()


class BindingError(Exception):
    """A misuse of a binding, which is a bug in riskmc and never a user's error."""


@dataclass(frozen=True, eq=False)
class Binding:
    """A placeholder that `Linker` replaces. Testing or comparing it in interpreted code raises an error."""

    name: str

    def __bool__(self) -> bool:
        raise BindingError(
            f"binding {self.name} has a value only in compiled code. Compile the function that reads it."
        )

    def __eq__(self, other: object) -> bool:
        return bool(self)


def declare_binding(name: str) -> Any:
    """Declare a binding and return its placeholder, typed `Any` so that the global can be annotated."""
    _declared_names.add(name)
    return Binding(name)


def check_bindings_declared(names: Iterable[str]) -> None:
    """Raise BindingError if any of `names` has not been declared with `declare_binding`."""
    for name in names:
        if name not in _declared_names:
            raise BindingError(
                f"binding {name} is not declared. Check its spelling, or import the module that declares it."
            )
