"""The decorator for compiled functions that Python calls. Importing this module does not import numba."""

from collections.abc import Callable
from typing import Any

from riskmc.jit.interpreter import is_interpreting
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
lazy from riskmc.jit.linker import compile_function


class entry_point:
    """Decorator for a function that Python calls with arrays, and that is compiled on first use.

    The function must not allocate arrays. Inside `call_interpreted`, it runs as Python.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self._dispatcher: Callable[..., Any] | None = None

    def get_dispatcher(self) -> Callable[..., Any]:
        """Return numba's dispatcher for the function, compiling or loading it on the first call."""
        if self._dispatcher is None:
            self._dispatcher = compile_function(self.function, NO_ALLOCATION_OPTIONS)
        return self._dispatcher

    def __call__(self, *arguments: object) -> Any:
        if is_interpreting():
            return self.function(*arguments)
        return (self._dispatcher or self.get_dispatcher())(*arguments)
