"""The timing of each interpreted call of a user's function, without the conversion of its arguments."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class CallTimer:
    """A record of the wall-clock duration of calls."""

    def __init__(self) -> None:
        self.seconds_by_replicate: dict[int, float] = {}
        """The duration of the latest call on each replicate, whether it returned or raised."""
        self.total_seconds = 0.0

    def wrap_function(self, function: Callable[..., Any], replicate: int) -> Callable[..., Any]:
        """Return `function`, with its duration recorded under `replicate`."""

        def call_timed(*positional: object, **keywords: object) -> Any:
            with ACTIVE_CALL_TIMER.set(None):  # The function may itself call riskmc.
                start_time = time.perf_counter()
                try:
                    return function(*positional, **keywords)
                finally:
                    seconds = time.perf_counter() - start_time
                    self.seconds_by_replicate[replicate] = seconds
                    self.total_seconds += seconds

        return call_timed


ACTIVE_CALL_TIMER: ContextVar[CallTimer | None] = ContextVar("active_call_timer", default=None)
"""The timer of this thread's calls, or None if they are not timed."""
