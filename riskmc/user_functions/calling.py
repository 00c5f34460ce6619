"""Call a user's function without compiling it, once for each of a sequence of replicates.

The global generators are those behind `np.random` and `random`, which the function may use instead of `rng`.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.user_functions.argument_binding import BoundFunction
from riskmc.user_functions.call_timer import ACTIVE_CALL_TIMER
from riskmc.user_functions.errors import USER_ERRORS, CallError, describe_exception
from riskmc.user_functions.file_tracking import track_file_reads
from riskmc.user_functions.return_values import copy_value
from riskmc.user_functions.rng import (
    Purpose,
    ReplicateGenerator,
    get_global_state,
    reserve_python_generator,
    seed_global_generators,
    set_global_state,
    use_seeded_global_generators,
)

USER_CODE_LOCK = threading.RLock()
"""The lock for the global generators, and for per-replicate user code, which may not be thread-safe."""
SCALE_ARGUMENT_NAMES = ("sigma", "exposure", "trials")

type Arguments = dict[str, Any]
"""The keyword arguments of one call."""


def build_row_selector(arrays: Mapping[str, NDArray[Any]]) -> Callable[[int], Arguments]:
    """Return a function that copies `array[index]` of each array. An array of length 1 is broadcast."""
    entries: list[tuple[str, NDArray[Any], bool, Callable[[Any], object]]] = []
    for name, array in arrays.items():
        has_array_rows = array.ndim > 1 and array.dtype != object
        entries.append((name, array, len(array) > 1, np.ndarray.copy if has_array_rows else copy_value))

    def select_row(index: int) -> Arguments:
        return {
            name: copy(array[index if has_many_rows else 0]) for name, array, has_many_rows, copy in entries
        }

    return select_row


@dataclass(frozen=True)
class CallSequence:
    """A sequence of calls of a user's function, one for each of `replicates`."""

    bound: BoundFunction
    """The user's function, with the source of each argument. An *unbound* parameter has no source."""
    purpose: Purpose
    """The function's role, which selects its random numbers together with `seed` and the replicate."""
    seed: int
    replicates: Sequence[int]
    """The index of each call's replicate, which selects its random numbers."""
    get_arguments: Callable[[int], Arguments]
    """A callback that returns new copies of the array arguments of the call with this index."""
    store_result: Callable[[int, object, Arguments], None]
    """A callback that validates and stores a result. It receives the index, the result and the arguments."""
    ignore_errors: bool = False
    """True if a failed call stores nothing, instead of raising CallError."""
    is_batched: bool = False
    """True if each call covers many replicates, in a function that is not allowed to draw random numbers."""
    record_error: Callable[[int, BaseException], None] | None = None
    """A callback that receives the index and the exception of each failed call."""

    def run(self) -> None:
        """Make all the calls, and record the files that they read."""
        function = self.bound.function
        with track_file_reads() as files, np.errstate(all="ignore"), ExitStack() as stack:
            if self.is_batched and function.has_been_called and not function.uses_global_generators:
                run_calls: Callable[[], None] = partial(self._call_all, seed_globals=False)
            else:
                run_calls = self._run_with_global_generators
            # The first call may cache a random draw that a repeated call would reuse, so it must be seeded.
            if not function.has_been_called:
                function.has_been_called = True
                stack.enter_context(USER_CODE_LOCK)
                stack.enter_context(use_seeded_global_generators(self.seed, 0, self.purpose))
            try:
                run_calls()
            finally:
                function.files.update(filter(Path.is_file, files - function.files))  # Skips temporary files.

    def _run_with_global_generators(self) -> None:
        """Run the calls as if the global generators were seeded before each, and then restore their state.

        Seeding takes longer than a call of a fast function, so the calls first run without it. If they change
        the generators' state, they are repeated with seeding, as are all later calls of the function.
        """
        function = self.bound.function
        with USER_CODE_LOCK:
            initial_state = get_global_state()
        if not function.uses_global_generators:
            error = None
            try:
                self._call_all(seed_globals=False)
            except CallError as failure:
                error = failure
            with USER_CODE_LOCK:
                function.uses_global_generators |= get_global_state() != initial_state
            if not function.uses_global_generators:
                if error:
                    raise error
                return
        with USER_CODE_LOCK, reserve_python_generator():
            try:
                self._call_all(seed_globals=True)
            finally:
                set_global_state(initial_state)

    def _call_all(self, seed_globals: bool) -> None:
        """Make each call. After TypeError or IndexError, retry it with any count data cast to integers."""
        for index, replicate in enumerate(self.replicates):
            try:
                try:
                    self._call_once(index, self.get_arguments(index), seed_globals)
                except TypeError, IndexError:
                    if not self.bound.count_valued_parameters:
                        raise
                    self._call_once(index, self._get_integer_arguments(index), seed_globals)
            except USER_ERRORS as error:
                if self.record_error:
                    self.record_error(index, error)
                if not self.ignore_errors:
                    cause = describe_exception(error) + self._suggest_fix(error, index, seed_globals)
                    raise CallError(replicate, cause) from error

    @cached_property
    def _generator(self) -> ReplicateGenerator:
        """The source of the argument `rng`."""
        return ReplicateGenerator(self.seed, self.purpose)

    @cached_property
    def _constants(self) -> Arguments:
        """The constant arguments, with the defaults of unbound parameters that are passed by position."""
        function = self.bound.function
        unbound = (set(function.positional_names) & function.defaults.keys()) - self.bound.sources.keys()
        return {**{name: function.defaults[name] for name in unbound}, **self.bound.constants}

    def _call_once(self, index: int, arguments: Arguments, seed_globals: bool) -> None:
        """Make the call with this index, and store its result."""
        function = self.bound.function
        keywords = self._constants | arguments
        if self.bound.uses_rng:
            keywords["rng"] = self._generator.reset_stream(self.replicates[index])
        if seed_globals:
            seed_global_generators(self.seed, self.replicates[index], self.purpose)
        positional = [keywords.pop(name) for name in function.positional_names if name in keywords]
        timer = ACTIVE_CALL_TIMER.get()
        call = timer.wrap_function(function.function, self.replicates[index]) if timer else function.function
        self.store_result(index, call(*positional, **keywords), arguments)

    def _get_integer_arguments(self, index: int) -> Arguments:
        """Return the arguments with count data as integers, as `np.bincount(x)` and `array[x]` require.

        Floats are tried first, because `np.empty_like(x)` would silently truncate estimates to integers.
        """
        arguments = self.get_arguments(index)
        return arguments | {
            name: arguments[name].astype(np.int64) for name in self.bound.count_valued_parameters
        }

    def _suggest_fix(self, error: BaseException, index: int, seed_globals: bool) -> str:
        """Return advice to append to the description of a failed call, or an empty string."""
        if isinstance(error, TypeError) and not self.bound.function.parameters:
            return ". Its signature names no parameters. If it has a decorator, add functools.wraps"
        return self._suggest_scalar(index, seed_globals)

    def _suggest_scalar(self, index: int, seed_globals: bool) -> str:
        """Return advice if a failed call succeeds when a constant sigma, exposure or trials is one number."""
        arguments = self.get_arguments(index)
        for name in SCALE_ARGUMENT_NAMES:
            value = arguments.get(name)
            if isinstance(value, np.ndarray) and value.size > 1 and not np.ptp(value):
                try:
                    self._call_once(index, arguments | {name: value.flat[0]}, seed_globals)
                except USER_ERRORS:
                    return ""
                first_index = ", ".join("0" * value.ndim)
                return (
                    f". {name} is an array with a number for each coordinate. Here they are equal, so "
                    f'if the function needs one number, start it with "{name} = {name}[{first_index}]"'
                )
        return ""
